//! Symbolizes paths, and merges those whose different keys stand for the same stack.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rootward_core::internal::{Assembler, Stopped};
use rootward_core::{Frame, Profile};
use rootward_profile::{BranchKind, BranchTally, ValueType};
use rustc_hash::FxHashMap;

use super::condition::error_name;
use super::paths::{Event, FOREIGN, Step, add_measures};
use super::text::Text;
use super::watcher::Findings;
use super::{BranchHistory, BranchPath, BranchStep, CodePlace};

/// Limits memory: each reported path has its own copy of its steps and its stack.
const MOST_PATHS: usize = 10_000;

pub(super) fn complete(
    mut history: BranchHistory,
    findings: Findings,
    stopped: &Stopped,
) -> BranchHistory {
    let Findings {
        paths,
        mut text,
        warnings,
    } = findings;
    let mut histories = Vec::from_iter(&paths.histories);
    histories.sort_unstable_by_key(|(_, number)| **number);
    let types = vec![ValueType::new("calls", "count")];
    let mut assembler = stopped.assembler(types);

    let mut merged: BTreeMap<_, (u64, Vec<BranchTally>)> = BTreeMap::new();
    let mut first_alike = FxHashMap::default();
    for (ending, (count, measures)) in &paths.endings {
        let stack = assembler.locations_of(ending.stack);
        // An unrolled loop calls from several addresses, which are one place in the source.
        let in_source = Vec::from_iter(stack.iter().map(|&at| assembler.source_place(at)));
        let stack = first_alike.entry(in_source).or_insert(stack).clone();
        let sums = merged.entry((ending.is_tail_call, ending.history, ending.value, stack));
        let sums = sums.or_default();
        sums.0 += count;
        add_measures(&mut sums.1, measures);
    }
    let mut merged = Vec::from_iter(merged);
    merged.sort_by_key(|((is_tail_call, ..), (count, _))| (*is_tail_call, Reverse(*count)));
    let rarest = merged.split_off(merged.len().min(MOST_PATHS));
    let unkept = paths.unkept + rarest.iter().map(|(_, (count, _))| count).sum::<u64>();

    let in_kernel = text.probe_place(u64::MAX).is_some();
    let mut places = Places::default();
    let mut stacks = Vec::new();
    for ((is_tail_call, number, value, stack), (count, measures)) in merged {
        let steps = histories[number].0.iter().enumerate().map(|(index, step)| {
            let tally = measures.get(index).copied().unwrap_or_default();
            public_step(step, tally, |at| {
                places.index(at, &mut *text, &mut assembler)
            })
        });
        history.paths.push(BranchPath {
            count,
            value,
            // User code returns -1 for any failure, and leaves the cause in errno.
            error: (value.filter(|&it| it != -1 || in_kernel)).and_then(error_name),
            is_tail_call,
            steps: steps.collect(),
            stack: Vec::new(),
        });
        stacks.push(stack);
    }
    let (profile, summary) = assembler.finish(stopped.warnings());
    let profile = Profile::from(profile);
    for (path, stack) in history.paths.iter_mut().zip(stacks) {
        path.stack = profile.frames_of(&stack).collect();
    }
    for (index, location) in places.foreign {
        places.named[index] = foreign_place(profile.frames_of(&[location]).collect());
    }

    history
        .warnings
        .extend(warnings.into_iter().chain(summary.warnings));
    history.warnings.extend((unkept > 0).then(|| {
        format!("there were too many distinct paths, so those of {unkept} calls were not kept")
    }));
    BranchHistory {
        returns: paths.returns,
        matched: paths.matched,
        tail_calls: paths.tail_calls,
        unfinished: paths.unfinished,
        missed: paths.missed,
        places: places.named,
        ..history
    }
}

fn public_step(
    step: &Step,
    tally: BranchTally,
    mut place: impl FnMut(u64) -> Option<usize>,
) -> BranchStep {
    let (kind, from, to, gap) = match step.event {
        Event::Taken(branch) => {
            let is_known = branch.kind != BranchKind::Unknown;
            let kind = if is_known {
                branch.kind.name()
            } else {
                "branch"
            };
            (kind, place(branch.from), place(branch.to), None)
        }
        Event::Gap(gap) => ("gap", None, None, Some(gap)),
    };
    BranchStep {
        depth: step.depth,
        kind,
        from,
        to,
        gap,
        mispredicted: (tally.predicted + tally.mispredicted > 0).then_some(tally.mispredicted),
        cycles: (tally.timed > 0).then(|| tally.cycles as f64 / tally.timed as f64),
    }
}

#[derive(Default)]
struct Places {
    by_address: FxHashMap<u64, Option<usize>>,
    named: Vec<CodePlace>,
    /// Places in other files, which the profile symbolizes: each one's index in `named`, and its
    /// location in the profile.
    foreign: Vec<(usize, u32)>,
}

impl Places {
    fn index(
        &mut self,
        address: u64,
        text: &mut dyn Text,
        assembler: &mut Assembler<'_>,
    ) -> Option<usize> {
        *self.by_address.entry(address).or_insert_with(|| {
            let index = self.named.len();
            if address != 0 && text.probe_place(address).is_some() {
                self.named.push(text.describe(address));
            } else if address & FOREIGN != 0 {
                self.foreign
                    .push((index, assembler.user_location(address & !FOREIGN)));
                self.named.push(CodePlace::default());
            }
            (index < self.named.len()).then_some(index)
        })
    }
}

fn foreign_place(frames: Vec<Frame>) -> CodePlace {
    let (file, offset) = frames
        .first()
        .map(|it| (it.file.clone(), it.offset))
        .unwrap_or_default();
    let names = frames.into_iter().map(|frame| rootward_symbols::Frame {
        name: frame.name,
        file: frame.source,
        line: frame.line,
        ..Default::default()
    });
    CodePlace::of_names(&file, offset, names.collect())
}
