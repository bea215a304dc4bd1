//! Splices a precise leaf onto a user stack that may hold runtimes' items.

use std::collections::HashSet;

use super::{Code, KnownCode, Spliced, splice};
use crate::runtimes::ItemRole;

/// `stack` is leaf first, and has no labels.
pub(crate) fn splice_user(leaf: u64, stack: &[u64], code: &mut KnownCode<'_>) -> Spliced {
    // Only the frames before the first `OwnStack` or `Generated` item may be edited. The rest
    // must stay intact for the runtime to read.
    let role = |frame: u64| code.role(frame).map(|(role, _)| role);
    let is_plain = |&it: &u64| !matches!(role(it), Some(ItemRole::OwnStack | ItemRole::Generated));
    let (near, far) = stack.split_at(stack.iter().take_while(|it| is_plain(it)).count());
    let is_own_stack = far.first().and_then(|&it| role(it)) == Some(ItemRole::OwnStack);
    let spliced = match far {
        [_, running, ..] if is_own_stack => match splice_at_own_stack(leaf, near, *running, code) {
            Some(top) => Spliced::Placed(top),
            None if near.is_empty() => Spliced::Skid,
            None => splice_among_replacements(leaf, near, code),
        },
        [_, ..] if near.is_empty() => Spliced::Skid,
        _ => splice_among_replacements(leaf, near, code),
    };
    match spliced {
        Spliced::Placed(top) => Spliced::Placed([&top, far].concat()),
        Spliced::Skid => Spliced::Skid,
    }
}

/// The frames to put on top of a runtime's own stack, if the leaf is in the `running` function or
/// in one that it calls. `running` keeps the interrupt's address, because the runtime uses that to
/// tell which stack words are live.
fn splice_at_own_stack(
    leaf: u64,
    near: &[u64],
    running: u64,
    code: &mut KnownCode<'_>,
) -> Option<Vec<u64>> {
    if code.same_function(running, leaf) {
        return Some(Vec::new());
    }
    let is_in_c = near.iter().any(|&frame| code.same_function(frame, leaf));
    let is_called =
        !is_in_c && code.claimant(leaf).is_none() && code.call_site(running, leaf).is_some();
    is_called.then(|| vec![leaf])
}

/// Each run of an interpreter's frames replaces a native frame of its evaluation function. Splicing
/// matches native frames, so those are put back for the splice and removed afterwards.
fn splice_among_replacements(leaf: u64, stack: &[u64], code: &mut KnownCode<'_>) -> Spliced {
    let replacements =
        HashSet::<_>::from_iter(stack.iter().filter(|&&it| code.replacer(it).is_some()));
    let is_replacement = |frame: u64| replacements.contains(&frame);
    let count = |frames: &[u64]| frames.iter().filter(|&&it| is_replacement(it)).count();
    let Some(runtime) = stack.iter().find_map(|&it| code.replacer(it)) else {
        return splice(leaf, stack, code);
    };
    let mut frames = stack.iter().chain([&leaf]);
    let Some(evaluator) = frames.find_map(|&it| code.first_claimed(runtime, it)) else {
        return Spliced::Skid;
    };
    let ends_run = |frames: &[u64], at: usize| {
        is_replacement(frames[at]) && frames.get(at + 1).is_none_or(|&next| !is_replacement(next))
    };
    let whole =
        (0..stack.len()).flat_map(|at| [Some(stack[at]), ends_run(stack, at).then_some(evaluator)]);
    let Spliced::Placed(placed) = splice(leaf, &Vec::from_iter(whole.flatten()), code) else {
        return Spliced::Skid;
    };
    // A repeat refers to native frames nearer the leaf, which may just have been dropped.
    let has_repeat = stack
        .iter()
        .any(|&it| code.role(it) == Some((ItemRole::ReplacementAndRepeat, runtime)));
    if has_repeat && count(&placed) < count(stack) {
        return Spliced::Skid;
    }
    let shown = (0..placed.len()).filter(|&at| at == 0 || !ends_run(&placed, at - 1));
    Spliced::Placed(shown.map(|at| placed[at]).collect())
}
