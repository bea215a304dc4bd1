//! The entry point for `fuzz/`.

use std::fs::File;
use std::path::Path;

use rootward_core::Naming;
use rootward_core::internal::ProbedFile;
use rootward_elf::ElfFile;
use rootward_kernel::branches::abi::{BranchHit, BranchSnapshot};
use zerocopy::FromZeros;

use super::condition::Filter;
use super::follow::Follower;
use super::hardware::Snapshots;
use super::paths::Paths;
use super::plan::Plan;
use super::text::UserCode;

/// Plans the probes for a function of `elf`, and follows the hits and records that `events` choose.
pub fn branch_paths(elf: &ElfFile, path: &Path, function: &str, events: &[[u8; 4]]) -> Option<()> {
    let file = ProbedFile {
        path: path.into(),
        elf: elf.clone(),
        file: File::open(path).ok()?.into(),
    };
    let (mut text, found) = UserCode::new(file, function, &Naming::new()).ok()?;
    let &[depth, refused, hears_returns, _] = events.first()?;
    let mut plan = Plan::new(&mut text, found.entries, depth % 4, 256).ok()?;
    plan.forgo(&[refused.into()]);

    let mut paths = Paths::new(Filter::new(None, None).ok()?);
    let mut follower = Follower::new(&plan, hears_returns % 2 == 1);
    let mut snapshot = BranchSnapshot::new_zeroed();
    let site = |number: u8| usize::from(number) % (plan.sites.len() + 1);
    let address = |number| plan.sites.get(site(number)).map_or(0, |it| it.address());
    for (index, &[from, to, flags, depth]) in events.iter().enumerate() {
        snapshot.hit = BranchHit {
            site: if from == u8::MAX {
                u32::MAX
            } else {
                site(from) as u32
            },
            flags: flags.into(),
            strand: (depth >> 7).into(),
            sp: 0x1000 - 8 * u64::from(depth % 16),
            target: address(to),
            ..BranchHit::default()
        };
        follower.hear(&snapshot.hit, &mut paths);
        if let Some(entry) = snapshot.entries.get_mut(index) {
            *entry = zerocopy::transmute!([address(from), address(to), flags.into()]);
            snapshot.size += entry.len() as i64;
        }
    }
    Snapshots::new(&plan, &text).hear(&snapshot, &mut paths);
    Some(())
}
