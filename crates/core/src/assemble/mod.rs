//! Turns stack keys and their weights into a profile, and counts whole, truncated and lost stacks.

mod generated;
mod locations;
pub(crate) mod perf_data;
mod runtimes;
mod samples;
mod splice;
mod stored;
#[cfg(test)]
mod tests;
pub(crate) mod waits;

use std::collections::BTreeMap;
use std::sync::MutexGuard;

use rootward_kernel::abi::{Thread, ThreadStack, Weight};
use rootward_profile::{Builder, CodeKind, Label, Profile, Times, ValueType};
use rootward_unwind::FileId;
use rustc_hash::FxHashMap;

pub(crate) use self::splice::CallGraph;
pub(crate) use self::stored::name_stored;
use crate::arch::kernel::INTERRUPT_ENTRIES;
use crate::pipeline::Resolver;
use crate::runtimes::{Programs, RuntimeSet};
use crate::store::{FinishedBy, Losses, Stacks};
use crate::summary::share;
use crate::symbolize::{Symbolizer, coverage};
use crate::{Reason, Summary, lock};

/// Prefixes of the kernel functions between a hook and its BPF program. They are dropped from
/// stacks, and are looked for only in the `HOOK_DEPTH` frames nearest the leaf.
const HOOK_FRAMES: [&str; 7] = [
    "bpf_prog_",
    "bpf_trampoline",
    "bpf_get_stack",
    "bpf_trace_run",
    "__bpf_trace_",
    "__traceiter_",
    "perf_trace_",
];
const HOOK_DEPTH: usize = 8;

/// Builds one profile from stack keys.
pub struct Assembler<'a> {
    builder: Builder,
    stacks: &'a Stacks,
    symbolizer: MutexGuard<'a, Symbolizer>,
    runtimes: &'a RuntimeSet,
    programs: &'a Programs,
    /// Costly to build, so a caller that assembles often can carry it from one profile to the next.
    pub(crate) call_graph: CallGraph,
    /// Locations, by packed frame and by kernel address.
    user_frames: FxHashMap<u64, u32>,
    kernel_frames: FxHashMap<u64, u32>,
    kernel_roles: FxHashMap<u64, Role>,
    modules: FxHashMap<FileId, u32>,
    presented: runtimes::Presented,
    /// Whether the call graph has been given this profile's stacks.
    knows_calls: bool,
    generated: generated::Generated,
    /// The key that was added last, and its stack.
    last: Option<((u64, Origin), Resolved)>,
    summary: Summary,
    whole: u64,
    truncated: BTreeMap<&'static str, u64>,
    lost: BTreeMap<&'static str, u64>,
}

/// What captured a stack. This decides which of its kernel frames are kept.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Sample,
    Hook,
    /// A hook in a wake-up. If an interrupt did the waking, the stack ends at the interrupt's
    /// entry, since the interrupted code had no part in it.
    Waker,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Hook,
    InterruptEntry,
    Other,
}

#[derive(Clone, Copy)]
enum Outcome {
    Whole,
    Truncated(&'static str),
    Lost(&'static str),
}

/// The stack that a key resolves to. A truncated or lost one ends in a marker that says why.
struct Resolved {
    /// Leaf first.
    locations: Vec<u32>,
    /// The labels that runtimes attached, such as a Haskell thread's ID.
    labels: Vec<Label>,
    outcome: Outcome,
    finished_by: FinishedBy,
    is_interrupt: bool,
    sampled: samples::Sampled,
}

impl Resolved {
    fn new(locations: Vec<u32>, outcome: Outcome) -> Self {
        Self {
            locations,
            labels: Vec::new(),
            outcome,
            finished_by: FinishedBy::Bpf,
            is_interrupt: false,
            sampled: Default::default(),
        }
    }
}

impl<'a> Assembler<'a> {
    /// The first sample type must count events.
    pub(crate) fn new(sample_types: Vec<ValueType>, resolver: &'a Resolver) -> Self {
        let mut symbolizer = lock(&resolver.symbolizer);
        symbolizer.check_kernel_code();
        Self {
            builder: Builder::new(sample_types),
            stacks: &resolver.stacks,
            symbolizer,
            runtimes: &resolver.runtimes,
            programs: &resolver.programs,
            call_graph: CallGraph::default(),
            user_frames: FxHashMap::default(),
            kernel_frames: FxHashMap::default(),
            kernel_roles: FxHashMap::default(),
            modules: FxHashMap::default(),
            presented: Default::default(),
            knows_calls: false,
            generated: Default::default(),
            last: None,
            summary: Summary::default(),
            whole: 0,
            truncated: BTreeMap::new(),
            lost: BTreeMap::new(),
        }
    }

    /// Adds `count` samples that a thread had under one key.
    pub(crate) fn add_samples(
        &mut self,
        place: &ThreadStack,
        count: u64,
        values: &[u64],
        times: &Times,
    ) {
        self.add(place, Origin::Sample, Vec::new(), count, values, times);
    }

    /// Adds `count` probe hits that a thread had under one key.
    pub(crate) fn add_hits(
        &mut self,
        place: &ThreadStack,
        labels: Vec<Label>,
        count: u64,
        values: &[u64],
        times: &Times,
    ) {
        self.add(place, Origin::Hook, labels, count, values, times);
    }

    /// The locations of a hook's stack, leaf first. It adds no sample.
    pub fn locations_of(&mut self, stack: u64) -> Vec<u32> {
        let place = ThreadStack {
            stack,
            ..ThreadStack::default()
        };
        self.stack(&place, Origin::Hook).locations
    }

    /// Adds the events that there was no room to count by stack.
    pub(crate) fn add_losses(&mut self, losses: Losses, values_of: impl Fn(Weight) -> Vec<u64>) {
        for (reason, weight) in losses {
            let values = values_of(weight);
            if values.iter().any(|&value| value > 0) {
                let lost = self.lost_stack(reason);
                self.tally(&lost, None, weight.count);
                self.add_stack(
                    &lost.locations,
                    &Thread::default(),
                    &[],
                    &values,
                    &Times::default(),
                );
            }
        }
    }

    /// The profile, and a summary of its stacks and names.
    pub fn finish(self, warnings: Vec<String>) -> (Profile, Summary) {
        let (profile, mut summary) = (self.builder.finish(), self.summary);
        let total = self.whole
            + self
                .truncated
                .values()
                .chain(self.lost.values())
                .sum::<u64>();
        let reasons = |counts: BTreeMap<&str, u64>| {
            let reasons = counts.into_iter().map(|(reason, count)| Reason {
                reason: reason.into(),
                count,
                share: share(count, total),
            });
            let mut reasons = Vec::from_iter(reasons);
            reasons.sort_by_key(|reason| std::cmp::Reverse(reason.count));
            reasons
        };
        summary.events = total;
        summary.whole_share = share(self.whole, total);
        summary.cut = reasons(self.truncated);
        summary.lost = reasons(self.lost);

        let symbolizer = &*self.symbolizer;
        let files: FxHashMap<_, _> = self
            .modules
            .into_iter()
            .map(|(id, module)| (module, id))
            .collect();
        summary.frames = coverage(&profile, |module| match files.get(&module) {
            Some(&id) => symbolizer.advice(id),
            None if profile.modules[module as usize].kind == CodeKind::Kernel => {
                symbolizer.kernel_advice()
            }
            None if profile.modules[module as usize].path == locations::ANONYMOUS => {
                self.generated.advice()
            }
            None if profile.modules[module as usize].path == locations::UNREAD => {
                Some("the code or its process was gone before it could be read".into())
            }
            None => None,
        });
        summary.lacks_a_language = self.runtimes.lacks_a_language();
        summary.warnings = warnings;
        summary.warnings.extend(symbolizer.warnings());
        summary.warnings.extend(self.generated.warnings());
        summary.warnings.extend(self.runtimes.warnings(&profile));
        (profile, summary)
    }

    fn add(
        &mut self,
        place: &ThreadStack,
        origin: Origin,
        mut labels: Vec<Label>,
        count: u64,
        values: &[u64],
        times: &Times,
    ) {
        let key = (place.stack, origin);
        let stack = match self.last.take() {
            Some((last, stack)) if last == key => stack,
            _ => self.stack(place, origin),
        };
        self.tally(&stack, None, count);
        let thread = if matches!(stack.outcome, Outcome::Lost(_)) {
            Thread::default()
        } else {
            place.thread
        };
        self.tally_sample(&stack.sampled, count);
        labels.extend_from_slice(&stack.labels);
        let labels = self.label_set(&thread, &labels);
        let branches = stack.sampled.branches.iter().copied();
        self.builder
            .add_with(&stack.locations, labels, &signed(values), branches, times);
        self.last = Some((key, stack));
    }

    fn add_stack(
        &mut self,
        stack: &[u32],
        thread: &Thread,
        more: &[Label],
        values: &[u64],
        times: &Times,
    ) {
        if values.iter().any(|&value| value > 0) {
            let labels = self.label_set(thread, more);
            self.builder
                .add_with(stack, labels, &signed(values), [], times);
        }
    }

    /// A runtime may know more of a thread's name than the kernel's 15 bytes.
    fn thread_name(&self, thread: &Thread) -> String {
        let name = thread.name();
        let whole = self.programs.thread_name(thread.pid, thread.tid, &name);
        whole.unwrap_or(name)
    }

    fn label_set(&mut self, thread: &Thread, more: &[Label]) -> u32 {
        let labels = (*thread != Thread::default()).then(|| {
            vec![
                Label::text(Label::THREAD, self.thread_name(thread)),
                Label::number(Label::PID, thread.pid.into()),
                Label::number(Label::TID, thread.tid.into()),
            ]
        });
        let mut labels = labels.unwrap_or_default();
        labels.extend_from_slice(more);
        self.builder.label_set(labels)
    }

    /// A wait is whole only if its waker's stack is too.
    fn tally(&mut self, stack: &Resolved, waker: Option<&Resolved>, count: u64) {
        let outcome = match (stack.outcome, waker) {
            (Outcome::Whole, Some(waker)) => waker.outcome,
            (outcome, _) => outcome,
        };
        match outcome {
            Outcome::Whole => self.whole += count,
            Outcome::Truncated(reason) => *self.truncated.entry(reason).or_default() += count,
            Outcome::Lost(reason) => return *self.lost.entry(reason).or_default() += count,
        }
        let finished = &mut self.summary.finished;
        *match waker.map_or(stack.finished_by, |waker| {
            stack.finished_by.max(waker.finished_by)
        }) {
            FinishedBy::Bpf => &mut finished.in_bpf,
            FinishedBy::Snapshot => &mut finished.snapshot,
            FinishedBy::Deferral => &mut finished.deferred,
        } += count;
    }

    fn stack(&mut self, place: &ThreadStack, origin: Origin) -> Resolved {
        let mut halves = match self.stacks.resolve(place.stack) {
            Ok(halves) => halves,
            Err(reason) => return self.lost_stack(reason),
        };
        let sampled = self.go_back_to_sample(place.stack, &mut halves);
        let mut kernel = &halves.kernel[..];
        if origin != Origin::Sample {
            let top = &kernel[..kernel.len().min(HOOK_DEPTH)];
            let last = top
                .iter()
                .rposition(|&address| self.role(address) == Role::Hook);
            kernel = &kernel[last.map_or(0, |last| last + 1)..];
            // Linux 6.1 may list no symbol for the trampoline that calls an fexit program.
            if let [first, callers @ ..] = kernel
                && last.is_some()
                && self.symbolizer.kernel_frame(*first).module == "[unknown]"
            {
                kernel = callers;
            }
        }
        let is_entry =
            |&address: &u64| origin == Origin::Waker && self.role(address) == Role::InterruptEntry;
        let entry = kernel.iter().rposition(is_entry);
        kernel = entry.map_or(kernel, |entry| &kernel[..=entry]);

        let mut locations = self.skid_locations(&sampled, halves.moment);
        locations.extend(kernel.iter().map(|&address| self.kernel_location(address)));
        let mut stack = Resolved {
            sampled,
            is_interrupt: entry.is_some(),
            ..Resolved::new(locations, Outcome::Whole)
        };
        if let Some(user) = halves.user.filter(|_| entry.is_none()) {
            stack.finished_by = user.finished_by;
            let epoch = self
                .generated
                .epoch(self.programs, &user.frames, halves.moment);
            let (frames, doubt) = self.generated.trusted(epoch.as_ref(), &user.frames);
            self.add_user_frames(&mut stack, frames, halves.moment.pid, epoch.as_ref());
            if let Some(reason) = doubt.or(user.ending.reason()) {
                stack.outcome = Outcome::Truncated(reason);
                stack
                    .locations
                    .push(self.builder.marker(&format!("[incomplete: {reason}]")));
            }
        }
        stack
    }

    fn lost_stack(&mut self, reason: &'static str) -> Resolved {
        let marker = self.builder.marker(&format!("[lost: {reason}]"));
        Resolved::new(vec![marker], Outcome::Lost(reason))
    }

    fn role(&mut self, address: u64) -> Role {
        *self.kernel_roles.entry(address).or_insert_with(|| {
            let frame = self.symbolizer.kernel_frame(address);
            let name = frame.name.unwrap_or_default();
            if frame.module == "[bpf]" || HOOK_FRAMES.iter().any(|start| name.starts_with(start)) {
                Role::Hook
            } else if INTERRUPT_ENTRIES
                .iter()
                .any(|start| name.starts_with(start))
            {
                Role::InterruptEntry
            } else {
                Role::Other
            }
        })
    }

    fn has_kernel_function(&mut self, key: u64, functions: &[&str]) -> bool {
        let kernel = self
            .stacks
            .resolve(key)
            .map(|halves| halves.kernel)
            .unwrap_or_default();
        let mut names = kernel
            .iter()
            .filter_map(|&address| self.symbolizer.kernel_frame(address).name);
        names.any(|name| functions.contains(&name.as_str()))
    }
}

fn signed(values: &[u64]) -> Vec<i64> {
    Vec::from_iter(
        values
            .iter()
            .map(|&value| value.try_into().unwrap_or(i64::MAX)),
    )
}
