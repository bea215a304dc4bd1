//! Makes stacks shorter and fewer: hides frames, folds recursion, and merges pools of threads.

use std::collections::{HashMap, HashSet};

use crate::builder::intern;
use crate::{DisplayFrame, IndexSet, Label, LabelValue, Merger, Profile, Sample};

/// The most frames in a cycle of calls that is folded.
const LONGEST_CYCLE: usize = 8;

impl Profile {
    /// Drops frames, so that their weight goes to their callers. What tells a waker's stack from
    /// its sleeper's stays.
    pub fn hiding(mut self, is_hidden: &dyn Fn(&DisplayFrame) -> bool) -> Self {
        let all = 0..self.locations.len() as u32;
        let divides = Vec::from_iter(all.clone().map(|at| self.is_waker_divider(at)));
        let is_gone = Vec::from_iter(all.map(|at| {
            let shown = Vec::from_iter(self.frames(at).map(|frame| !is_hidden(&frame)));
            let is_gone = !shown.contains(&true);
            let mut shown = shown.into_iter();
            let lines = &mut self.locations[at as usize].lines;
            lines.retain(|_| is_gone || shown.next() == Some(true));
            is_gone && !divides[at as usize]
        }));
        for Sample { stack, .. } in &mut self.samples {
            let mut is_wakers_name = stack.iter().any(|&at| divides[at as usize]);
            stack.retain(|&at| std::mem::take(&mut is_wakers_name) || !is_gone[at as usize]);
        }
        Merger::new(&self).finish()
    }

    /// By sample, whether it is the kernel's idle task or, in a wall-clock profile, blocked.
    pub(crate) fn idle_samples(&self) -> Vec<bool> {
        let column = |name| self.sample_types.iter().position(|it| it.name == name);
        let blocked = column("wall").and(column("blocked"));
        let is_idle_task = Vec::from_iter(self.label_sets.iter().map(|labels| {
            Label::number_of(labels, Label::TID) == Some(0)
                && Label::thread_name(labels).is_some_and(|name| name.starts_with("swapper"))
        }));
        let is_idle = |it: &Sample| {
            is_idle_task[it.labels as usize] || blocked.is_some_and(|at| it.values[at] != 0)
        };
        self.samples.iter().map(is_idle).collect()
    }

    /// Drops the kernel's idle task and, from a wall-clock profile, the time that was blocked.
    pub fn drop_idle(&mut self) {
        let mut are_idle = self.idle_samples().into_iter();
        self.samples.retain(|_| are_idle.next() == Some(false));
    }

    /// Shows a run of recursive calls once, by its innermost round.
    pub fn folding_recursion(mut self) -> Self {
        let mut distinct = IndexSet::default();
        let functions = Vec::from_iter(self.locations.iter_mut().map(|location| {
            location.lines.dedup_by_key(|line| line.function);
            let functions = Vec::from_iter(location.lines.iter().map(|line| line.function));
            let offset = functions.is_empty().then_some(location.offset);
            intern(&mut distinct, (location.module, functions, offset))
        }));
        let function = |at: &u32| functions[*at as usize];
        for sample in &mut self.samples {
            let stack = &mut sample.stack;
            for location in std::mem::take(stack) {
                stack.push(location);
                let repeats = |&length: &usize| {
                    let (inner, outer) = stack[stack.len() - 2 * length..].split_at(length);
                    inner.iter().map(function).eq(outer.iter().map(function))
                };
                let cycle = (1..=LONGEST_CYCLE.min(stack.len() / 2)).find(repeats);
                stack.truncate(stack.len() - cycle.unwrap_or(0));
            }
        }
        Merger::new(&self).finish()
    }

    /// For each thread whose name differs from another's only in numbers, the name of their pool,
    /// such as `worker-*`.
    pub(crate) fn pools(&self) -> HashMap<String, String> {
        let mut members = HashMap::<_, HashSet<_>>::new();
        for name in self
            .label_sets
            .iter()
            .filter_map(|it| Label::thread_name(it))
        {
            let mut letters = Vec::from_iter(
                name.chars()
                    .map(|it| if it.is_ascii_digit() { '*' } else { it }),
            );
            letters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
            members
                .entry(String::from_iter(letters))
                .or_default()
                .insert(name);
        }
        let pools = members.iter().filter(|(_, names)| names.len() > 1);
        let pairs =
            pools.flat_map(|(pool, names)| names.iter().map(|&it| (it.into(), pool.clone())));
        pairs.collect()
    }

    /// Gives the threads of a pool one name.
    pub fn merge_threads(&mut self) {
        let pools = self.pools();
        for label in self
            .label_sets
            .iter_mut()
            .flatten()
            .filter(|it| it.key == Label::THREAD)
        {
            if let LabelValue::Text(name) = &mut label.value
                && let Some(pool) = pools.get(name)
            {
                name.clone_from(pool);
            }
        }
    }
}
