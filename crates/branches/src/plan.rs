//! Which branches are probed: those of the function, its cold parts, its tail callees, and its
//! callees to a depth.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rootward_core::Error;
use rootward_core::internal::is_safe_to_probe;
use rootward_core::internal::only_goes_on;
use rootward_elf::flow::Instruction as _;
use rootward_profile::BranchKind;
use rustc_hash::FxHashSet;

use super::site::{Site, Target};
use super::text::Text;
use crate::arch::Instruction;
use crate::arch::branches::{frameless, stack_growth, uses_stack};

/// An instruction, with the no-ops before it.
struct Piece {
    end: u64,
    part: u64,
    is_outermost: bool,
    /// The next site in a straight line.
    site: Option<usize>,
    /// The most that the stack grows on the way there.
    growth: u64,
}

#[derive(Default)]
pub(super) struct Plan {
    /// A site's index is its probe's cookie.
    pub(super) sites: Vec<Site>,
    pub(super) entries: Vec<u64>,
    pub(super) depth: u8,
    /// Whether some code was left out because the limit on probes was reached.
    pub(super) is_cut: bool,
    pieces: BTreeMap<u64, Piece>,
    cold_parts: FxHashSet<u64>,
}

impl Plan {
    pub(super) fn new(
        text: &mut dyn Text,
        mut entries: Vec<u64>,
        depth: u8,
        most_sites: usize,
    ) -> Result<Self, Error> {
        entries.sort_unstable();
        entries.dedup();
        let mut plan = Self {
            depth,
            ..Self::default()
        };
        // Nearer code comes first, so each part gets the least depth at which it runs.
        let mut open = VecDeque::new();
        for &entry in &entries {
            plan.add(text, (entry, 0), true, &mut open);
            if !plan.covers(entry) {
                return Err(Error::input(
                    "where the function ends is unknown, or its code cannot be read: it needs a \
                     symbol with a size, or unwind information",
                ));
            }
            if plan.sites.len() > most_sites {
                return Err(Error::input(format!(
                    "that names code with over {most_sites} branches, which is the most that is \
                     probed: name one overload by its mangled name, or a smaller function"
                )));
            }
        }
        let mut tried = FxHashSet::default();
        while let Some((address, level)) = open.pop_front() {
            if level > depth.into() || plan.covers(address) || !tried.insert(address) {
                continue;
            }
            plan.is_cut = plan.sites.len() >= most_sites;
            if plan.is_cut {
                break;
            }
            plan.add(text, (address, level), false, &mut open);
        }
        plan.entries = entries;
        plan.mark_exits();
        Ok(plan)
    }

    pub(super) fn covers(&self, address: u64) -> bool {
        self.piece(address).is_some()
    }

    /// Whether the code at this address is probed as running in the traced function's own frame.
    pub(super) fn is_outermost(&self, address: u64) -> bool {
        self.piece(address).is_some_and(|piece| piece.is_outermost)
    }

    /// The first site from an address on, and the most that the stack grows on the way.
    pub(super) fn site_after(&self, address: u64) -> Option<(&Site, u64)> {
        let piece = self.piece(address)?;
        Some((&self.sites[piece.site?], piece.growth))
    }

    /// Takes note of the probes that the kernel refused. A function left with none is not followed.
    pub(super) fn forgo(&mut self, refused: &[u32]) {
        for &index in refused {
            if let Some(site) = self.sites.get_mut(index as usize) {
                site.probe = None;
            }
        }
        let probed = self.sites.iter().filter(|site| site.probe.is_some());
        let parts = FxHashSet::from_iter(probed.map(|site| site.part.start));
        self.pieces.retain(|_, piece| parts.contains(&piece.part));
        self.mark_exits();
    }

    fn piece(&self, address: u64) -> Option<&Piece> {
        let (_, piece) = self.pieces.range(..=address).next_back()?;
        (address < piece.end).then_some(piece)
    }

    fn add(
        &mut self,
        text: &mut dyn Text,
        (address, level): (u64, u32),
        is_entry: bool,
        open: &mut VecDeque<(u64, u32)>,
    ) {
        let Some(part) = text.extent(address) else {
            return;
        };
        let mut code = text.instructions(&part, address);
        code.retain(|(_, instruction)| !self.covers(instruction.address()));
        let entry = is_entry.then(|| entry_probe(&code, address)).flatten();
        let first_new = self.sites.len();
        self.add_sites(text, &code, &part, level == 0, entry);
        let is_function = address == part.start && !self.cold_parts.contains(&address);
        let frameless = frameless(&code, (is_entry || is_function).then_some(address));
        for site in &mut self.sites[first_new..] {
            site.is_frameless = frameless.binary_search(&site.address()).is_ok();
        }

        for &cold in text.cold_parts(part.start) {
            self.cold_parts.insert(cold);
            open.push_front((cold, level));
        }
        for site in &self.sites[first_new..] {
            match site.target {
                Target::Direct(callee) if site.is_call() => open.push_back((callee, level + 1)),
                Target::Direct(target) => open.push_front((target, level)),
                _ => {}
            }
        }
    }

    fn add_sites(
        &mut self,
        text: &dyn Text,
        code: &[(u64, Instruction)],
        part: &Range<u64>,
        is_outermost: bool,
        entry: Option<u64>,
    ) {
        let (mut next_site, mut growth, mut next_start) = (None, 0u64, 0);
        for (index, (start, instruction)) in code.iter().enumerate().rev() {
            let before = index.checked_sub(1).map(|index| &code[index].1);
            let before = before.filter(|before| entry != Some(before.address()));
            let mut site = Site::new(instruction, before, part, |address| text.thunk(address));
            (site.is_entry, site.is_outermost) =
                (entry == Some(instruction.address()), is_outermost);
            growth = growth.saturating_add(stack_growth(instruction));
            if site.is_entry || site.kind != BranchKind::Unknown {
                (next_site, growth) = (Some(self.sites.len()), 0);
                self.sites.push(site);
            } else if instruction.end() != next_start {
                next_site = None;
            }
            next_start = *start;
            let piece = Piece {
                end: instruction.end(),
                part: part.start,
                is_outermost,
                site: next_site,
                growth,
            };
            self.pieces.insert(*start, piece);
        }
    }

    fn mark_exits(&mut self) {
        for index in 0..self.sites.len() {
            let site = &self.sites[index];
            let stays = matches!(site.target, Target::Direct(target) if self.is_outermost(target));
            let is_jump = matches!(
                site.kind,
                BranchKind::Conditional | BranchKind::Jump | BranchKind::IndirectJump
            );
            self.sites[index].may_exit = site.is_outermost && is_jump && !stays;
        }
    }
}

/// Picks the instruction for the entry probe, up to the first that branches or uses the stack.
/// Pushes, branches and no-ops are preferred: the kernel emulates them (see
/// `arch_uprobe_analyze_insn()`), and takes ten times as long to single-step others.
fn entry_probe(code: &[(u64, Instruction)], entry: u64) -> Option<u64> {
    let from_entry = code.iter().map(|(_, instruction)| instruction);
    let mut opening = Vec::new();
    for instruction in from_entry.skip_while(|instruction| instruction.address() < entry) {
        let is_last = !only_goes_on(instruction) || uses_stack(instruction);
        let is_cheap = is_last || instruction.is_nop();
        opening.extend(is_safe_to_probe(instruction).then_some((!is_cheap, instruction.address())));
        if is_last {
            break;
        }
    }
    opening.into_iter().min().map(|(_, address)| address)
}
