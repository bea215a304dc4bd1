//! Trims a snapshot of the CPU's branch records to its valid entries, and then to one call.

use rootward_kernel::branches::abi::BranchSnapshot;
use rootward_kernel::is_kernel_address;
use rootward_profile::{Branch, BranchKind};

use super::Gap;
use super::paths::{Event, Step, foreign};
use super::plan::Plan;

/// The most bytes that code is assumed to run without taking a branch.
const LONGEST_RUN: u64 = 16 << 10;

/// The branches that led to a function's return, newest first, each with its entry's index.
///
/// x86 may fill the buffer however few entries are valid, so its tail may hold zeros, stale entries
/// or duplicates. The newest entries are the branches from the function to the hook.
pub(super) fn trim(
    entries: &[u8],
    in_kernel: bool,
    is_function: impl Fn(u64) -> bool,
) -> Vec<(usize, Branch)> {
    let is_ours = |it: &Branch| [it.from, it.to].map(is_kernel_address) == [in_kernel; 2];
    let filled = Branch::decode_all(entries)
        .enumerate()
        .take_while(|(_, it)| !it.is_empty());
    let candidates = filled
        // A user path skips over entries into the kernel, but a kernel path starts at one.
        .filter(|(_, it)| !it.wrong_path && (in_kernel || it.is_real() && is_ours(it)))
        .skip_while(|(_, it)| !is_function(it.from) && !is_function(it.to))
        .take_while(|(_, it)| is_ours(it));
    let mut kept: Vec<(usize, Branch)> = Vec::new();
    for (index, older) in candidates {
        if let Some((_, newer)) = kept.last() {
            let leads_on = newer.from.wrapping_sub(older.to) <= LONGEST_RUN;
            let may_be_loop = leads_on && is_function(older.from) == is_function(older.to);
            // Intel's recorder often holds its newest entry twice.
            if (newer.from, newer.to) == (older.from, older.to) && !may_be_loop {
                continue;
            } else if !leads_on {
                break;
            }
        }
        kept.push((index, older));
    }
    kept
}

/// A snapshot's branches, newest first, with addresses that are unbiased or [`foreign`].
pub(super) fn branches_of(
    snapshot: &BranchSnapshot,
    plan: &Plan,
    is_probed_code: impl Fn(u64) -> bool,
) -> Vec<Branch> {
    let all = snapshot.entries.as_flattened();
    let entries = &all[..(snapshot.size.max(0) as usize).min(all.len())];
    let in_kernel = plan.entries.iter().any(|&entry| is_kernel_address(entry));
    let unbiased = |address: u64| address.wrapping_sub(snapshot.bias);
    let trimmed = trim(entries, in_kernel, |at| plan.is_outermost(unbiased(at)));
    let branches = trimmed.into_iter().map(|(index, branch)| {
        let place = |address, end: usize| match is_probed_code(unbiased(address)) {
            true => unbiased(address),
            false => foreign(snapshot.frames[index][end]),
        };
        Branch {
            from: place(branch.from, 0),
            to: place(branch.to, 1),
            ..branch
        }
    });
    branches.collect()
}

/// The steps of one call, oldest first. `branches` are newest first, have their kinds, and end in
/// the call's own frame.
pub(super) fn one_call(branches: impl Iterator<Item = Branch>, plan: &Plan) -> Vec<Step> {
    let (mut steps, mut depth) = (Vec::new(), 0);
    for branch in branches {
        let enters = plan.entries.contains(&branch.to) && !plan.is_outermost(branch.from);
        match branch.kind {
            BranchKind::Return => depth += 1,
            BranchKind::Call | BranchKind::IndirectCall if depth > 0 => depth -= 1,
            kind if depth == 0
                && (enters || matches!(kind, BranchKind::Call | BranchKind::IndirectCall)) =>
            {
                // This call of another function has no recorded return, so the depth is off and the
                // traced call's start is unknown.
                if !plan.is_outermost(branch.to) {
                    break;
                }
                steps.reverse();
                return steps;
            }
            _ => {}
        }
        let event = Event::Taken(branch);
        steps.push(Step { depth, event });
    }
    steps.push(Step::gap(0, Gap::Earlier));
    steps.reverse();
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_path_goes_on_past_the_halves_of_a_system_call() {
        use BranchKind::{Call, Conditional, ExceptionReturn, Syscall, Unknown};
        let newest_first = [
            (0x130, 0x140, Conditional),
            (0, 0x124, ExceptionReturn),
            (0x120, 0, Syscall),
            (0x40, 0x100, Call),
            (0, 0, Unknown),
            (0x20, 0x30, Conditional),
        ];
        let entries = newest_first
            .map(|(from, to, kind)| [from, to, (kind as u64) << 20].map(u64::to_le_bytes));
        let kept = trim(entries.as_flattened().as_flattened(), false, |at| {
            at >= 0x100
        });
        assert_eq!(Vec::from_iter(kept.iter().map(|it| it.0)), [0, 3]);
    }
}
