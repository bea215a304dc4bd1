//! How good a recording is, and what stands out in it.

use rootward_profile as model;
use serde::Serialize;

/// How events are taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Engine {
    /// BPF where that is allowed and safe, and else perf. No [`Summary`] has this.
    Auto,
    /// Stacks are walked in the kernel.
    #[default]
    Bpf,
    /// perf copies registers and stacks, which are walked in user space. It needs no privilege for
    /// a command or the user's own processes, and records neither probes, heaps nor wakers.
    Perf,
}

/// How good a recording is, and what stands out in it. Shares run from 0 to 1.
///
/// Its text comes from the target: pass it through [`printable`](crate::printable) for a terminal.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// What was recorded.
    pub target: String,
    /// What made an event, such as `cpu-clock at 999 Hz`.
    pub event: String,
    /// What took the events.
    pub engine: Engine,
    /// How long the recording ran.
    pub seconds: f64,
    /// How many events needed a stack, lost ones included.
    pub events: u64,
    /// The CPU time that the profile covers.
    pub cpu_seconds: Option<f64>,
    /// The CPU time that the kernel charged to a command that ended, and to the children it reaped.
    pub command_cpu_seconds: Option<f64>,
    /// The share of events whose stack reaches its root.
    pub whole_share: f64,
    /// Whether the target runs a language whose frames are missing even from whole stacks, as its
    /// runtime was left out or is not understood.
    pub lacks_a_language: bool,
    /// Why stacks were truncated, commonest first.
    pub cut: Vec<Reason>,
    /// Why events have no stack at all, commonest first.
    pub lost: Vec<Reason>,
    /// Where walks were finished.
    pub finished: Finished,
    /// What the walks cost the target.
    pub overhead: Overhead,
    /// How many frames have an identity and a name.
    pub frames: Frames,
    /// The functions with the most weight of their own.
    pub hottest: Vec<HotFunction>,
    /// How this kernel lets a walk go on past an absent page: `task work`, `syscall exit`,
    /// `uprobes only`, or `off` where that was asked for.
    pub paging_in: String,
    /// How the samples were taken, if any were to be.
    pub sampling: Option<Sampling>,
    /// The waits, if they were recorded.
    pub waits: Option<Waits>,
    /// The heap, if that was recorded.
    pub heap: Option<Heap>,
    /// How many probed calls were to be counted at their return, and were not seen to return.
    pub unreturned_calls: u64,
    /// Problems that did not make the recording fail.
    pub warnings: Vec<String>,
    /// OpenTelemetry's hashes of a continuous recording's files, by path and identity.
    #[doc(hidden)]
    #[serde(skip)]
    pub head_tail_hashes: Vec<((String, String), [u8; 16])>,
}

/// The time that the target's threads spent in our walks. The kernel's own cost of getting to each,
/// such as an interrupt or a trap, comes on top.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Overhead {
    /// How many walks there were. A deferred part counts as one.
    pub walks: u64,
    /// How long they took.
    pub seconds: f64,
    /// That as a share of the target's CPU time, where that is known.
    pub share: Option<f64>,
    /// The longest walk in a hook that may not sleep, and so holds up its CPU.
    pub longest_hook_seconds: f64,
}

/// One cause of truncated stacks or lost events.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Reason {
    /// The cause, as the profile's marker gives it.
    pub reason: String,
    /// How many events it affected.
    pub count: u64,
    /// Their share of all events.
    pub share: f64,
}

/// How many events had their walk finished in each way.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Finished {
    /// At once, in BPF.
    pub in_bpf: u64,
    /// Later, after a page of the stack was brought in.
    pub deferred: u64,
    /// In user space, from a copy of the stack.
    pub snapshot: u64,
}

/// How many frames have an identity and a name. A frame counts once for each event that has it.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Frames {
    /// How many frames there are, markers aside.
    pub count: u64,
    /// The share that carry a build ID or a hash, of those that are not code made at run time.
    pub identified_share: f64,
    /// The share that have a name.
    pub named_share: f64,
    /// The files that lack the most names.
    pub unnamed: Vec<UnnamedFile>,
}

/// A file whose frames lack names.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct UnnamedFile {
    /// Its path as the target saw it.
    pub path: String,
    /// Its identity, or empty.
    pub build_id: String,
    /// Its unnamed frames' share of all frames, weighed by time where the profile has that.
    pub share: f64,
    /// Why, and what to install or pass.
    pub advice: String,
}

/// A function and its shares of the profile's weight.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HotFunction {
    /// Its name.
    pub name: String,
    /// The base name of its file, or empty.
    pub file: String,
    /// The share of the stacks that end in it.
    pub self_share: f64,
    /// The share of the stacks that hold it.
    pub total_share: f64,
}

/// The time that threads spent off their CPUs.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Waits {
    /// How long they were blocked.
    pub blocked_seconds: f64,
    /// How long they waited for a CPU.
    pub runnable_seconds: f64,
    /// How many waits were too short for a stack.
    pub short_count: u64,
    /// How long those took. It is a part of the totals.
    pub short_seconds: f64,
    /// The waits in which a thread was blocked longest at one go.
    pub longest: Vec<Wait>,
}

/// What was allocated, in all the target's processes. Unless the interval is 0, these are estimates.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Heap {
    /// The bytes that were still allocated when their process or the recording ended.
    pub unfreed_bytes: u64,
    /// How many blocks those were.
    pub unfreed_objects: u64,
    /// The bytes that were allocated, freed or not.
    pub allocated_bytes: u64,
    /// How many blocks those were.
    pub allocated_objects: u64,
    /// The bytes whose free may have been missed. They do not count as unfreed.
    pub unknown_bytes: u64,
    /// The most bytes that were live at once.
    pub peak_bytes: u64,
    /// When that was, from the start.
    pub peak_seconds: f64,
    /// The mean bytes between samples, or 0.
    pub interval: u64,
    /// Whether a preloaded library chose the samples. If not, uprobes followed every call.
    pub is_preloaded: bool,
    /// The share of the time in which allocations were seen.
    pub covered_share: f64,
    /// In how many stretches.
    pub bursts: u64,
    /// The runtimes that were met. The objects in their own heaps are not recorded.
    pub other_heaps: Vec<String>,
}

/// All waits that have the same sleeper and waker, each with the same stack.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Wait {
    /// Who waited, and where.
    pub sleeper: Party,
    /// Who woke it, if wakers were recorded and it was woken before the end.
    pub waker: Option<Party>,
    /// How long the longest of them was blocked.
    pub longest_seconds: f64,
    /// How long all were.
    pub total_seconds: f64,
    /// How many there were.
    pub count: u64,
}

/// A thread on one side of a wake-up, and where it was.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Party {
    /// Its name, or `[timer]` or `[interrupt]`.
    pub thread: String,
    /// Its process, or 0.
    pub pid: u32,
    /// Its own ID, or 0.
    pub tid: u32,
    /// Its functions in the kernel, leaf first.
    pub kernel_stack: Vec<String>,
    /// Its functions in user space, leaf first, without inlined ones.
    pub user_stack: Vec<String>,
}

/// How the samples were taken, and what kept others from being.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Sampling {
    /// The event as it was opened on each PMU, such as `cycles:ppp`.
    pub event: String,
    /// How many occurrences the samples stand for, unless the event is a clock.
    pub occurrences: Option<u64>,
    /// For a precise event, the share of samples that the CPU marked as exact.
    pub exact_share: Option<f64>,
    /// How many precise samples pointed to an instruction from before their interrupt, and had it
    /// spliced onto the interrupt's stack.
    pub spliced: u64,
    /// How many such samples could not be spliced, and have a `[skid]` frame.
    pub skid: u64,
    /// How many samples have branch records.
    pub with_branches: u64,
    /// How many samples were skipped because their threads' stacks were costly to walk. Other
    /// samples carry their weight.
    pub passed_over: u64,
    /// How many of a clock's ticks never came while the target ran, where that can be measured.
    pub missed_ticks: Option<u64>,
    /// How long the kernel kept the event stopped for sampling too fast, summed over the CPUs.
    pub throttled_seconds: Option<f64>,
    /// The share of the time in which the event had a counter.
    pub scheduled_share: f64,
    /// The share of the counted occurrences that no sample stands for, where that can be measured.
    pub unsampled_share: Option<f64>,
}

impl Summary {
    /// Recomputes the overhead's share. Call it whenever one of the CPU times changes.
    pub(crate) fn weigh_overhead(&mut self) {
        let used = self
            .cpu_seconds
            .or(self.command_cpu_seconds)
            .filter(|&it| it > 0.0);
        self.overhead.share = used.map(|used| (self.overhead.seconds / used).min(1.0));
    }

    /// The parts of this summary that are stored in the profile, as notes.
    pub(crate) fn notes(&self) -> Vec<(String, String)> {
        let percent = |share: f64| format!("{:.2}%", share * 100.0);
        let mut notes = vec![
            ("command".to_owned(), self.target.clone()),
            ("event".to_owned(), self.event.clone()),
            ("whole stacks".to_owned(), percent(self.whole_share)),
        ];
        let peaked = self.heap.iter().filter(|heap| heap.peak_bytes > 0);
        notes.extend(peaked.map(|heap| {
            let peak = format!("{} bytes at {:.6}s", heap.peak_bytes, heap.peak_seconds);
            ("peak".to_owned(), peak)
        }));
        for (kind, reasons) in [("cut", &self.cut), ("lost", &self.lost)] {
            let lines = reasons
                .iter()
                .map(|each| format!("{} {}", percent(each.share), each.reason));
            notes.extend(lines.map(|line| (kind.to_owned(), line)));
        }
        notes.extend(
            self.warnings
                .iter()
                .map(|warning| ("warning".to_owned(), warning.clone())),
        );
        notes
    }
}

/// `part / total`, where 0 out of 0 gives 0.
pub fn share(part: u64, total: u64) -> f64 {
    part as f64 / total.max(1) as f64
}

pub(crate) fn hottest(profile: &model::Profile, measure: usize, limit: usize) -> Vec<HotFunction> {
    let weights = profile
        .samples
        .iter()
        .map(|sample| sample.values[measure].unsigned_abs());
    let total = weights.fold(0, u64::saturating_add);
    let by_own = |own: model::Weight, total: model::Weight| [own.now as f64, total.now as f64];
    let hot = (profile.ranked_by_waiter(measure, &by_own))
        .unwrap_or_else(|| profile.hottest(measure, limit))
        .into_iter()
        .take(limit)
        .map(|function| HotFunction {
            name: function.name.text.into_owned(),
            file: function.name.module.to_owned(),
            self_share: share(function.own.now.unsigned_abs(), total),
            total_share: share(function.total.now.unsigned_abs(), total),
        });
    hot.collect()
}
