//! Presents the frames of an interpreter whose steps use the walker's `sources.h`.

#![allow(dead_code, reason = "any runtime may be removed")]

use std::sync::{Arc, Mutex};

use rootward_profile::Language;
use rootward_unwind::Frame;
use rootward_unwind::state::{SOURCE_EVALUATOR, SOURCE_FRAME, SOURCE_RUN_END, Source};
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use super::{PresentContext, PresentedFrame, Setup};
use crate::lock;

/// What differs between such interpreters.
pub(super) struct Dialect {
    pub(super) language: Language,
    /// A function's name, from its class's or package's, its own, and the `kind` that the steps gave.
    pub(super) spell: fn(&str, &str, u32) -> String,
    /// The starts of the names of the interpreter's functions that only relay calls.
    pub(super) plumbing: &'static str,
    /// The most frames that a run has before its evaluator starts.
    pub(super) entry_frames: usize,
    /// The function that evaluates the main program, if that has a frame even where it does not run.
    pub(super) runs_main: Option<&'static str>,
    /// The name of a block that stands at its caller's line whenever its evaluator is not running.
    pub(super) block: Option<&'static str>,
}

pub(super) struct Sources {
    setup: Setup,
    dialect: Dialect,
    frames: Mutex<FxHashMap<u64, Arc<rootward_symbols::Frame>>>,
}

impl Sources {
    pub(super) fn new(setup: Setup, dialect: Dialect) -> Self {
        Self {
            setup,
            dialect,
            frames: Mutex::default(),
        }
    }

    pub(super) fn present(
        &self,
        stack: &mut Vec<PresentedFrame>,
        context: &mut PresentContext<'_>,
    ) {
        let (mut runs, mut natives) = (vec![Vec::new()], vec![Vec::new()]);
        for shown in std::mem::take(stack) {
            let is_in_runs = natives.len() == 1 && runs.iter().any(|run| !run.is_empty());
            let (list, shown) = match shown.value_of(self.setup.number) {
                Some((SOURCE_FRAME, key)) => (&mut runs, Some(self.named(key, context))),
                Some((SOURCE_RUN_END, _)) => (&mut runs, None),
                Some((SOURCE_EVALUATOR, _)) => (&mut natives, None),
                _ if is_in_runs => (&mut runs, Some(shown)),
                _ => (&mut natives, Some(shown)),
            };
            match shown {
                Some(shown) => list
                    .last_mut()
                    .into_iter()
                    .for_each(|last| last.push(shown.clone())),
                None => list.push(Vec::new()),
            }
        }
        runs.pop_if(|run| run.is_empty());
        if let Some(runs_main) = self.dialect.runs_main {
            let mut outermost = natives.last().into_iter().flatten();
            if !context.symbolizer.names_user_frames() {
                runs = vec![runs.concat()];
            } else if !outermost.any(|it| {
                self.name_of(it, context)
                    .flatten()
                    .is_some_and(|it| it == runs_main)
            }) {
                let joined = runs.split_off(runs.len().saturating_sub(2));
                runs.push(joined.concat());
            }
        }
        if runs.len() == natives.len() {
            self.drop_stale_line(&mut runs);
        }
        *stack = interleave(runs, natives, self.dialect.entry_frames, |run, natives| {
            self.count_placed(run, natives, context)
        });
        if !self.setup.keeps_plumbing && context.symbolizer.names_user_frames() {
            self.drop_plumbing(stack, context);
        }
    }

    pub(super) fn release(&self) {
        lock(&self.frames).clear();
    }

    /// A block that is being entered may still have the calling line of an earlier one.
    fn drop_stale_line(&self, runs: &mut [Vec<PresentedFrame>]) {
        if let [first, second, ..] = runs
            && let [PresentedFrame::Source(block, _)] = &first[..]
            && self.dialect.block == Some(&block.name)
            && let Some(PresentedFrame::Source(caller, _)) = second.first_mut()
            && (&caller.file, caller.line) != (&block.file, block.line)
        {
            let caller = Arc::make_mut(caller);
            caller.line = 0;
            if caller.file != block.file {
                caller.file.clear();
            }
        }
    }

    fn named(&self, key: u64, context: &PresentContext<'_>) -> PresentedFrame {
        let read = || {
            let source = Source::read_from_bytes(&context.stacks.bytes(key)?).ok()?;
            let text = |key| match key {
                0 => Some(String::new()),
                _ => Some(String::from_utf8_lossy(&context.stacks.bytes(key)?).into()),
            };
            Some(Arc::new(rootward_symbols::Frame {
                name: (self.dialect.spell)(&text(source.owner)?, &text(source.name)?, source.kind),
                file: text(source.file)?,
                line: source.line,
                ..Default::default()
            }))
        };
        let (mut frames, language) = (lock(&self.frames), self.dialect.language);
        let Some(frame) = frames.get(&key).cloned().or_else(read) else {
            return PresentedFrame::Unnamed(language);
        };
        frames.insert(key, frame.clone());
        PresentedFrame::Source(frame, language)
    }

    /// How many of the native frames that a run has called, from the leaf, are surely below all of
    /// it. Where one built-in has called another, the rest may be the caller's.
    fn count_placed(
        &self,
        run: &[PresentedFrame],
        natives: &[PresentedFrame],
        context: &mut PresentContext<'_>,
    ) -> usize {
        let is_built_in =
            |it: &PresentedFrame| matches!(it, PresentedFrame::Source(it, _) if it.file.is_empty());
        if !run.get(..2).is_some_and(|it| it.iter().all(is_built_in)) {
            return natives.len();
        }
        let mut first_native = None;
        for (count, frame) in (1..).zip(natives) {
            let Some(name) = self.name_of(frame, context) else {
                continue;
            };
            if name.is_none_or(|it| self.is_plumbing(&it)) {
                return count;
            }
            first_native.get_or_insert(count);
        }
        first_native.unwrap_or(0)
    }

    fn is_plumbing(&self, name: &str) -> bool {
        let mut starts = self.dialect.plumbing.split(' ');
        starts.any(|it| name.starts_with(it))
    }

    /// In a stripped build, nameless code is plumbing if it leads to more of the language's frames,
    /// or if the evaluator has called it to carry out an instruction.
    fn drop_plumbing(&self, stack: &mut Vec<PresentedFrame>, context: &mut PresentContext<'_>) {
        let is_own = |it: &PresentedFrame| matches!(it, PresentedFrame::Source(_, its) if *its == self.dialect.language);
        let Some(first) = stack.iter().position(is_own) else {
            return;
        };
        let mut places = 0..;
        stack.retain(|shown| {
            let is_relay = places.next().is_some_and(|place| place + 1 >= first);
            match self.name_of(shown, context) {
                Some(Some(name)) => !self.is_plumbing(&name),
                Some(None) => !is_relay,
                None => true,
            }
        });
    }

    /// For a frame in the interpreter's own code, the name of its function, if that has one.
    fn name_of(
        &self,
        shown: &PresentedFrame,
        context: &mut PresentContext<'_>,
    ) -> Option<Option<String>> {
        let PresentedFrame::Native(Frame::File(id, offset)) = *shown else {
            return None;
        };
        let file = context.symbolizer.catalog.get(id);
        let file = file.filter(|it| it.runtime() == Some(self.setup.number))?;
        Some(
            context
                .symbolizer
                .names(&file, offset)
                .frames
                .last()
                .map(|it| it.name.clone()),
        )
    }
}

/// Puts each run between the native frames that came before and after its evaluator. All are leaf
/// first.
///
/// An evaluator starts a moment after its run, and ends a moment after it. Then the counts differ,
/// and nothing says which native frames go where, so those between evaluators are left out.
/// `count_placed` says how many of those that a run has called are kept.
fn interleave<T>(
    mut runs: Vec<Vec<T>>,
    mut natives: Vec<Vec<T>>,
    entry_frames: usize,
    mut count_placed: impl FnMut(&[T], &[T]) -> usize,
) -> Vec<T> {
    let evaluators = natives.len() - 1;
    if runs.len() == evaluators + 1 && evaluators > 0 && (1..=entry_frames).contains(&runs[0].len())
    {
        runs.remove(0);
    }
    if runs.len() != evaluators {
        natives.drain(1..evaluators.max(1));
        runs = vec![runs.into_iter().flatten().collect()];
    }
    for (run, called) in runs.iter().zip(&mut natives).take(evaluators) {
        called.truncate(count_placed(run, called));
    }
    let mut runs = runs.into_iter();
    natives
        .into_iter()
        .flat_map(|native| native.into_iter().chain(runs.next().unwrap_or_default()))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn runs_take_their_evaluators_places_only_if_the_counts_agree() {
        let parts =
            |text: &str| Vec::from_iter(text.split('|').map(|it| Vec::from_iter(it.chars())));
        for (runs, natives, shown) in [
            ("AB|C", "x|yz|w", "xAByzCw"),
            ("N|AB|C", "x|yz|w", "xAByzCw"),
            ("C", "x|yz|w", "xCw"),
            ("AB|C|D", "x|yz|w", "xABCDw"),
            ("AB|C", "x", "xABC"),
        ] {
            assert_eq!(
                String::from_iter(super::interleave(
                    parts(runs),
                    parts(natives),
                    1,
                    |_, all| all.len()
                )),
                shown
            );
        }
    }
}
