//! Splices a leaf onto a user stack in which runtimes have had a part.

use rootward_kernel::python_abi::{PYTHON_FRAME, PYTHON_FRAME_DITTO};
use rootward_unwind::state::{RUNTIME_GHC, RUNTIME_PYTHON};
use rootward_unwind::{Frame, Item};

use super::{Code, KnownCode, Spliced, splice};

/// `stack` is leaf first, and has no labels.
pub(crate) fn splice_user(leaf: u64, stack: &[u64], code: &mut KnownCode<'_>) -> Spliced {
    // What follows such an item is read by rules of its own, and a cut would change its meaning.
    let is_plain = |&frame: &u64| match item(frame) {
        Some(item) if item.runtime() == RUNTIME_PYTHON => is_python_frame(frame),
        Some(item) => item.runtime() != RUNTIME_GHC,
        None => true,
    };
    let (near, far) = stack.split_at(stack.iter().take_while(|it| is_plain(it)).count());
    let spliced = match far {
        [first, running, ..] if item(*first).is_some_and(|it| it.runtime() == RUNTIME_GHC) => {
            match splice_at_haskell(leaf, near, *running, code) {
                Some(top) => Spliced::Placed(top),
                None if near.is_empty() => Spliced::Skid,
                None => splice_in_python(leaf, near, code),
            }
        }
        [_, ..] if near.is_empty() => Spliced::Skid,
        _ => splice_in_python(leaf, near, code),
    };
    match spliced {
        Spliced::Placed(top) => Spliced::Placed([&top, far].concat()),
        Spliced::Skid => Spliced::Skid,
    }
}

fn item(frame: u64) -> Option<Item> {
    match Frame::unpack(frame) {
        Frame::Item(item) => Some(item),
        _ => None,
    }
}

fn has_python_tag(frame: u64, tags: &[u8]) -> bool {
    item(frame).is_some_and(|it| it.runtime() == RUNTIME_PYTHON && tags.contains(&it.tag()))
}

fn is_python_frame(frame: u64) -> bool {
    has_python_tag(frame, &[PYTHON_FRAME, PYTHON_FRAME_DITTO])
}

/// What goes on top of a Haskell thread's frames, if the leaf is its running code or called by that.
/// The running code keeps the interrupt's place, since that says which words of the stack are live.
fn splice_at_haskell(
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

/// Each run of Python's frames stands for a call of the evaluation function, which is put back for
/// as long as the splice takes.
fn splice_in_python(leaf: u64, stack: &[u64], code: &mut KnownCode<'_>) -> Spliced {
    let python_frames = |frames: &[u64]| frames.iter().filter(|&&it| is_python_frame(it)).count();
    if python_frames(stack) == 0 {
        return splice(leaf, stack, code);
    }
    let mut frames = stack.iter().chain([&leaf]);
    let Some(evaluator) = frames.find_map(|&it| code.first_claimed(RUNTIME_PYTHON, it)) else {
        return Spliced::Skid;
    };
    let ends_run = |frames: &[u64], at: usize| {
        is_python_frame(frames[at])
            && frames
                .get(at + 1)
                .is_none_or(|&next| !is_python_frame(next))
    };
    let whole =
        (0..stack.len()).flat_map(|at| [Some(stack[at]), ends_run(stack, at).then_some(evaluator)]);
    let Spliced::Placed(placed) = splice(leaf, &Vec::from_iter(whole.flatten()), code) else {
        return Spliced::Skid;
    };
    // A ditto repeats native frames from nearer the leaf, which may just have been cut off.
    let has_ditto = stack
        .iter()
        .any(|&it| has_python_tag(it, &[PYTHON_FRAME_DITTO]));
    if has_ditto && python_frames(&placed) < python_frames(stack) {
        return Spliced::Skid;
    }
    let shown = (0..placed.len()).filter(|&at| at == 0 || !ends_run(&placed, at - 1));
    Spliced::Placed(shown.map(|at| placed[at]).collect())
}
