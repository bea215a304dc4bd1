//! What BPF and user space share beyond the walk itself. The build turns this into a C header.

use rootward_unwind::state::{Cursor, Extent};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::probe_abi::{PREFILTER_STEPS, Step};
pub use crate::record_abi::*;

/// Targets are the processes that are marked in a bitmap of PIDs. Children inherit the mark.
pub const FOLLOW_MARKED: u32 = 0;
/// Targets are the tasks in and under one cgroup.
pub const FOLLOW_CGROUP: u32 = 1;
/// Every task is a target.
pub const FOLLOW_ALL: u32 = 2;

/// A walk that meets a non-resident page can continue only if its hook may sleep.
pub const DEFERRAL_NONE: u32 = 0;
/// Such a walk resumes just before its task returns to user mode.
pub const DEFERRAL_TASK_WORK: u32 = 1;
/// Such a walk resumes when its task next leaves a system call.
pub const DEFERRAL_SYSCALL_EXIT: u32 = 2;

/// Blocked time is recorded.
pub const WAITS_BLOCKED: u32 = 1;
/// Time waiting for a CPU gets stacks too.
pub const WAITS_FOR_CPU: u32 = 2;
/// Every wait's stack is walked at switch-out, because no hook is available at switch-in.
pub const WAITS_WALKED_EARLY: u32 = 4;

/// How many words it takes to have a bit for each system call.
pub const SYSCALL_WORDS: usize = 16;

/// Fixed before loading, so the verifier drops the code that is not needed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, IntoBytes, Immutable)]
pub struct Config {
    /// The ID of the cgroup to follow.
    pub cgroup: u64,
    /// The shortest wait that gets a stack.
    pub min_wait_ns: u64,
    /// The kernel's interrupt entry code.
    pub interrupt_stubs: [Extent; 2],
    /// The bits of a return address that are not its signature.
    pub code_mask: u64,
    /// The time that a thread may spend in walks, on average, per clock tick. Ticks are skipped to
    /// keep to it. With 0, every tick is walked.
    pub tick_allowance_ns: u64,
    /// How many scratch slots all CPUs share, for walks that interrupt or preempt another.
    pub spare_slots: u32,
    /// The size of the machine's pages.
    pub page_size: u32,
    /// A bit for the number of each runtime whose steps are linked in.
    pub runtimes: u32,
    /// 0 for the programs that were loaded first, then one more for each later set.
    pub program_set: u32,
    /// One of the `FOLLOW_*` values.
    pub follow: u32,
    /// Read kernel memory through helpers, as Linux 6.1 must, even where there is a faster way.
    pub helper_reads: u32,
    /// Whether walks may fault in pages that are not resident.
    pub pages_in: u32,
    /// One of the `DEFERRAL_*` values.
    pub deferral: u32,
    /// The `WAITS_*` flags.
    pub waits: u32,
    /// Whether the probes report a heap's blocks, and count no hits.
    pub watches_heap: u32,
    /// The mean bytes between the allocations that BPF samples, or 0 for all.
    pub heap_interval: u64,
    /// A bit for each system call that is probed.
    pub syscalls: [u64; SYSCALL_WORDS],
    /// The steps that every probe's program begins with, if they only filter by the hook's context.
    /// The rest are `Stop`.
    pub prefilter: [Step; PREFILTER_STEPS],
    /// Whether events are sent one by one, with their times.
    pub keeps_times: u64,
    /// How many groups of CPUs have a ring.
    pub ring_groups: u32,
    /// Log2 of the size of the ring of records.
    pub ring_bits: u32,
}

/// Walks may take one part in this many of a thread's time. Counting the timer interrupts too, that
/// keeps the thread's slowdown under 5%.
pub const WALKS_ONE_PART_IN: u32 = 40;
/// Events that are not sent one by one are summed over `1 << TIME_BUCKET_SHIFT` nanoseconds.
pub const TIME_BUCKET_SHIFT: u32 = 26;
/// How many events a CPU may send one by one in that time: about 30,000 a second.
pub const TIMED_PER_BUCKET: u64 = 2048;
/// This many CPUs share a ring for such events. The first group's is the ring of records.
pub const CPUS_PER_RING: u32 = 32;
/// How many groups there can be. CPUs past them join the groups in turn.
pub const RING_GROUPS: u32 = 8;
/// Log2 of the size of each other group's ring: half a second's events at 999 Hz.
pub const GROUP_RING_BITS: u32 = 21;
/// How many deferred walks can be parked (waiting to resume) at once.
pub const PARKING_PLACES: u32 = 2048;

/// The key of an absent user stack.
pub const KEY_NONE: u64 = 0;
/// Set in every key that has, or will have, a record. Other keys say why there is no stack.
pub const KEY_RECORDED: u64 = 0x8000_0000_0000_0000;
/// Set in a key whose walk is finished later.
pub const KEY_PROVISIONAL: u64 = 1;
/// Every scratch slot was taken.
pub const KEY_LOST_SCRATCH: u64 = 2;
/// The ring buffer had no room for a new stack.
pub const KEY_LOST_RING: u64 = 4;
/// The kernel skipped the program that would have walked the stack.
pub const KEY_LOST_HOOK: u64 = 6;
/// The wait was too short for a stack.
pub const KEY_SHORT_WAIT: u64 = 8;
/// The wait has no waker, or its waker has no stack.
pub const KEY_NO_WAKER: u64 = 10;
/// The sample was taken in a mode (user or kernel) that its event excludes.
pub const KEY_EXCLUDED: u64 = 12;

/// How many keys are remembered as sent. Evicting one is harmless: its stack is sent again.
pub const SEEN_KEYS: u32 = 131072;
/// JIT code can be replaced at the same address. So the key of a stack with JIT frames includes the
/// time in nanoseconds, shifted right by this much.
pub const GENERATION_SHIFT: u32 = 28;
/// The most kernel frames that the kernel gives by default.
pub const KERNEL_FRAMES: usize = 127;
/// The most blocks of memory in a snapshot.
pub const SNAPSHOT_BLOCKS: u32 = 256;

/// Unwind tables are stored in chunks of `1 << CHUNK_BITS` 32-bit words.
pub const CHUNK_BITS: u32 = 20;
/// How many words a chunk has.
pub const CHUNK_WORDS: usize = 1 << CHUNK_BITS;
/// The most chunks.
pub const CHUNK_LIMIT: u32 = 512;

/// How many names a locator may declare. Its descriptor has one constant per name, followed by a
/// constant that packs each name's `NAME_*` kind into four bits.
pub const LOCATOR_NAMES: usize = 16;
/// The constant is an ELF address.
pub const NAME_ADDRESS: u32 = 1;
/// A kind of frame whose value is the address of native code.
pub const NAME_FRAME_BY_ADDRESS: u32 = 5;
/// A kind of frame whose value is the address of its name in the target.
pub const NAME_FRAME_BY_STRING: u32 = 6;
/// A kind of frame whose value is looked up in a map file.
pub const NAME_FRAME_BY_MAP: u32 = 7;
/// A label.
pub const NAME_LABEL: u32 = 8;

/// How many processes can have generated code that a runtime claims.
pub const CLAIMED_PROCESSES: u32 = 4096;
/// How many [`RuntimeHint`]s there are.
pub const RUNTIME_HINTS: u32 = 8192;
/// A hint's index is its address space plus its runtime's number times this, modulo their count.
pub const HINT_STRIDE: u32 = 523;

/// Says that a process has a runtime's file, so that the runtime can capture for its snapshots.
#[repr(C)]
#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
pub struct RuntimeHint {
    /// The process.
    pub address_space: u64,
    /// What is added to an ELF address of the file to give an address in the process.
    pub load_bias: u64,
    /// The position of the file's descriptor.
    pub descriptor: u32,
    /// The runtime's number.
    pub runtime: u32,
}

/// The mapping key of the vDSO.
pub const MAPPING_VDSO: u64 = 1;

/// A mapping as BPF sees it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Vma {
    /// Identifies the file's current version, or the mapping itself if it has no file. 0 if the
    /// mapping could not be read.
    pub key: u64,
    /// Its first address.
    pub start: u64,
    /// The address after it.
    pub end: u64,
    /// The file offset of `start`, or 0.
    pub offset: u64,
    /// The kernel's `VM_*` bits.
    pub flags: u64,
    /// The kernel's address of the inode, or 0.
    pub inode: u64,
}

/// In [`DirectoryEntry::first_frame`]: the mapped file holds code copied from other files, so its
/// rules depend on where it is mapped. Look up `key + start - offset` instead.
pub const BY_PLACEMENT: u64 = 0;

/// The file and the unwind rules for a mapping key.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct DirectoryEntry {
    /// The frame at offset 0, or `FRAME_ANONYMOUS` for code that is no file's.
    pub first_frame: u64,
    /// A position in the chunks of tables. Three words there give the positions of the CFI table,
    /// of the list of derived tables, and of a runtime's descriptor. The last two may be 0. The
    /// list is a count, then a first offset and a position for each table, in order.
    pub rules: u64,
    /// `key + first_frame + rules * DIRECTORY_CHECK_FACTOR`. With it, a walk detects an entry that
    /// was evicted and reused while being read.
    pub check: u64,
}

/// An odd multiplier that spreads `rules` over all 64 bits of the check.
pub const DIRECTORY_CHECK_FACTOR: u64 = 0x1e37_79b9_7f4a_7c15;

/// A thread that waits for a USDT semaphore of its process to be raised.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes)]
pub struct SemaphoreRequest {
    /// Where the semaphore is.
    pub address: u64,
    /// When the thread gives up, by `CLOCK_MONOTONIC`.
    pub until_ns: u64,
    /// The thread, in our namespace.
    pub tid: u32,
    /// The value that the semaphore should have.
    pub count: u32,
}

/// What some events add up to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Weight {
    /// How many events there were.
    pub count: u64,
    /// The sum of the samples' periods, or the nanoseconds that the waits were blocked.
    pub total: u64,
    /// How long the thread was runnable during the waits, waiting for a CPU.
    pub runnable_ns: u64,
    /// How long the thread ran before the waits.
    pub running_ns: u64,
    /// The longest blocked time of a single wait.
    pub longest_ns: u64,
}

impl std::ops::AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.total = self.total.saturating_add(other.total);
        self.runnable_ns += other.runnable_ns;
        self.running_ns += other.running_ns;
        self.longest_ns = self.longest_ns.max(other.longest_ns);
    }
}

/// A thread, with its IDs in rootward's own PID namespace. They are 0 if it is outside that.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
pub struct Thread {
    /// Its process.
    pub pid: u32,
    /// Its thread ID.
    pub tid: u32,
    /// Its name, padded with zeros.
    pub name: [u64; 2],
}

impl Thread {
    /// Its name as text.
    pub fn name(&self) -> String {
        let name = self.name.as_bytes().split(|&byte| byte == 0).next();
        String::from_utf8_lossy(name.unwrap_or_default()).into_owned()
    }
}

/// A thread, and the key of the stack that it had.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
pub struct ThreadStack {
    /// The stack's key.
    pub stack: u64,
    /// The thread.
    pub thread: Thread,
}

/// What tells a probe's hits apart, beside their stacks.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
pub struct Tag {
    /// The value that it is labelled by. That of a string is the key of its bytes.
    pub label: u64,
    /// The number of its probe.
    pub probe: u32,
    /// One more than the bucket of its latency, or 0.
    pub latency: u32,
}

/// A sample, a probe hit or a wait.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
pub struct Event {
    /// Where it happened.
    pub place: ThreadStack,
    /// All 0 for a sample or a wait.
    pub tag: Tag,
    /// The waker of a wait, with an empty thread if that was an interrupt. For a sample or a probe
    /// hit, the stack is [`KEY_NONE`].
    pub waker: ThreadStack,
}

/// A deferred walk, saved until its thread or user space resumes it.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
pub struct Parked {
    /// The key of the rest of the stack. Without [`KEY_RECORDED`], nothing is parked here.
    pub key: u64,
    /// The thread's ID in the initial PID namespace.
    pub task: u32,
    /// Whether the thread is already set to resume the walk itself, as by queued task work.
    pub will_resume: u32,
    /// The process, in our namespace.
    pub pid: u32,
    /// The thread, likewise.
    pub tid: u32,
    /// When user space starts its timeout for the thread to resume the walk, by `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    /// The address that could not be read.
    pub absent: u64,
    /// Whether the thread returns to user mode before the walk resumes. The rest of its stack is
    /// then known to be unchanged only while the page at `absent` stays non-resident.
    pub is_guarded: u64,
    /// How far up user space may read the stack.
    pub stack_end: u64,
    /// What a uretprobe puts in place of a return address, or 0.
    pub trampoline: u64,
    /// Where the walk stands.
    pub cursor: Cursor,
}

/// A thread that is off its CPU when the recording ends.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
pub struct Sleeper {
    /// Its ID in the initial PID namespace.
    pub task: u32,
    /// Its process, in our namespace.
    pub pid: u32,
    /// Its thread ID, in our namespace.
    pub tid: u32,
    /// Whether the next three fields mean anything.
    pub has_user_stack: u32,
    /// Its user-mode registers, from which a walk can start.
    pub cursor: Cursor,
    /// How far up its stack may be read.
    pub stack_end: u64,
    /// The key of its stack, under [`WAITS_WALKED_EARLY`].
    pub early_stack: u64,
    /// Why no walk can start from the cursor, or 0.
    pub ending: u32,
    /// How many kernel frames it has.
    pub kernel_count: u32,
    /// Those frames, leaf first.
    pub kernel: [u64; KERNEL_FRAMES],
}

/// A thread's time from its last switch to the recording's end.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
pub struct OpenWait {
    /// Its ID in the initial PID namespace.
    pub task: u64,
    /// When it ended, by `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    /// The wait. Its stack is [`KEY_NONE`] if user space is to supply one.
    pub event: Event,
    /// The time.
    pub weight: Weight,
}

/// Variables that both sides read and write while recording.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct State {
    /// Which of the two count maps takes new weight.
    pub active_counts: u64,
    /// The nesting level of rootward's PID namespace.
    pub pid_level: u64,
    /// The kernel's address of that namespace.
    pub pid_namespace: u64,
    /// The mapping lookup failed its self-test, so every walk is a snapshot.
    pub snapshots_only: u64,
    /// A process that the task iterator marks, with its descendants, as it lists targets. Or 0.
    pub requested: u64,
    /// The thread whose next child is the command to be profiled.
    pub spawner: u64,
    /// That child, until it calls exec.
    pub spawned: u64,
    /// How many walks are parked.
    pub parked_count: u64,
    /// BPF sets this when a walk needs the hooks at syscall exit.
    pub exit_hook_wanted: u64,
    /// Whether they are attached.
    pub exit_hook_attached: u64,
    /// When waits began to be recorded, by `CLOCK_MONOTONIC`, or 0.
    pub started_ns: u64,
    /// When the recording of waits or of a heap ended, or 0.
    pub ended_ns: u64,
    /// When a task was last moved into the target's cgroup, during a recording of waits.
    pub joined_ns: u64,
    /// Whether every probe of the plan is attached.
    pub has_all_probes: u64,
    /// Whether some thread's waits went unrecorded, because too many threads were alive.
    pub lacked_timeline: u64,
    /// How many times a target has executed a set-user-ID or similar program, which makes the
    /// kernel drop its perf events.
    pub privileged_execs: u64,
    /// How many target processes missed a USDT probe, as its semaphore was not raised in time.
    pub unraised_semaphores: u64,
    /// How full user space's queue of snapshots is, in sixteenths.
    pub sixteenths_of_backlog: u64,
    /// The longest walk in a hook that may not sleep, since user space last reset this.
    pub longest_hook_ns: u64,
    /// How many times the set of sent keys has been cleared. Any BPF cache that avoids resending a
    /// record must be invalidated when this changes.
    pub generation: u64,
    /// Grows after each change to the directory or to a process's claims.
    pub publications: u64,
    /// An `EXCLUDES_*` flag, if BPF must filter samples by mode because the PMU cannot.
    pub excluded: u64,
    /// The set of programs that is taking over the uprobe from the one before, or 0.
    pub handing_over_to: u64,
    /// When user space was last woken for a question.
    pub asked_ns: u64,
    /// Odd while every free is seen. It changes whenever one may have been missed.
    pub heap_epoch: u64,
    /// How many of a heap's events found no room in the ring.
    pub lost_heap_events: u64,
    /// Always 0, which the verifier cannot know.
    pub zero: u64,
    /// The events that found room neither in the count map nor in the ring.
    pub overflow: Weight,
}

/// What one CPU's samples and walks add up to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Tally {
    /// The sum of the samples' periods, in any process. It is not kept for a plain clock.
    pub periods: u64,
    /// The longest of those periods.
    pub longest_period: u64,
    /// How many of the target's samples the CPU marked as exact.
    pub exact: u64,
    /// How many of them were skipped to limit overhead. Another sample carries their weight.
    pub passed_over: u64,
    /// The target's time for which a plain clock gave no ticks. Jitter can make it negative.
    pub missed_ns: i64,
    /// The thread ID (high half) and context switch count (low half) at the target's last tick.
    pub last_turn: u64,
    /// When that tick came.
    pub last_tick_ns: u64,
    /// How many walks there were. A deferred part counts as one.
    pub walks: u64,
    /// How long they took.
    pub walks_ns: u64,
    /// The last bucket of time in which an event was sent with its time.
    pub timed_bucket: u64,
    /// How many were sent in it.
    pub timed: u64,
    /// How many probed calls were entered.
    pub calls_begun: u64,
    /// How many of those returned.
    pub calls_ended: u64,
    /// How many values that a probe's steps needed could not be read.
    pub unread_values: u64,
    /// How many times any process has hit a heap's probes.
    pub heap_traps: u64,
}

/// BPF's view of one of rootward's own mappings, as `rw_locate` reports it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Located {
    /// The mapping.
    pub vma: Vma,
    /// Its inode's number.
    pub inode: u64,
    /// Its inode's generation.
    pub generation: u32,
    /// Its device, as the kernel encodes it.
    pub device: u32,
}
