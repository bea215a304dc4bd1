//! What each key stands for.

mod release;
mod samples;

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

use rootward_kernel::abi::{
    KEY_EXCLUDED, KEY_LOST_HOOK, KEY_LOST_RING, KEY_LOST_SCRATCH, KEY_NONE, KEY_RECORDED,
    UserRecord,
};
use rootward_unwind::Ending;
use rootward_unwind::state::{EXACT_FRAMES, FRAME_RECURSION};
use rustc_hash::{FxHashMap, FxHashSet};
pub(crate) use samples::{LocatedBranch, Site};

use crate::lock;
use crate::process::{Moment, Watcher};
use crate::support::memory::{KEY_COST, LIMIT_REACHED, MemoryBudget, cost_of_stack};

/// Frames that have not been seen before.
pub(crate) enum NewFrames {
    /// Packed frames.
    User(Vec<u64>),
    /// Addresses, and when they were seen by `CLOCK_BOOTTIME`, or `u64::MAX`.
    Kernel(Arc<[u64]>, u64),
}

/// The frames that a runtime's key stands for, leaf first.
pub(crate) type Answer = Arc<[Arc<rootward_symbols::Frame>]>;

/// Where a walk was finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum FinishedBy {
    Bpf,
    Snapshot,
    /// After a deferral, whether in BPF or in user space.
    Deferral,
}

/// A user stack, or the part of one up to where its walk was parked.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct UserFrames {
    /// Packed, leaf first.
    pub(crate) frames: Box<[u64]>,
    pub(crate) ending: Ending,
    pub(crate) finished_by: FinishedBy,
    /// The frame at which the walk was parked, with which the rest will begin. 0 if there is none.
    pub(crate) pending_frame: u64,
}

impl UserFrames {
    pub(crate) fn new(frames: Box<[u64]>, ending: Ending, finished_by: FinishedBy) -> Self {
        Self {
            frames,
            ending,
            finished_by,
            pending_frame: 0,
        }
    }
}

/// A key's frames. A task with no user stack has no user half.
pub(crate) struct StackFrames {
    /// Addresses, leaf first. A caller's is its return address less one, and so inside the call.
    pub(crate) kernel: Arc<[u64]>,
    pub(crate) user: Option<Arc<UserFrames>>,
    /// Where and when the user half was taken.
    pub(crate) moment: Moment,
}

#[derive(Default)]
struct Known {
    /// User stacks by key. One that was parked has the key of its remaining part, and others 0.
    user: FxHashMap<u64, (Arc<UserFrames>, u64, Moment)>,
    /// Many provisional keys stand for the same frames.
    distinct: FxHashSet<Arc<UserFrames>>,
    /// Kernel frames, and the key of the user half under them.
    joined: FxHashMap<u64, (Arc<[u64]>, u64)>,
    kernel: FxHashSet<Arc<[u64]>>,
    frames: FxHashSet<u64>,
    bytes: FxHashMap<u64, Vec<u8>>,
    answers: FxHashMap<u64, Answer>,
    /// The keys that have not been sent since the last release.
    doomed: FxHashSet<u64>,
    samples: samples::Samples,
    /// About how much memory all this will take at its peak, in bytes.
    cost: usize,
    has_shut_out: bool,
    /// Is sent each new frame, so that symbolization is nearly done when the recording ends.
    symbolizer: Option<Sender<NewFrames>>,
}

pub(crate) struct Stacks {
    known: Mutex<Known>,
    pub(crate) watcher: Arc<dyn Watcher>,
    pub(crate) budget: MemoryBudget,
}

impl Stacks {
    pub(crate) fn new(symbolizer: Sender<NewFrames>, watcher: Arc<dyn Watcher>) -> Self {
        let known = Known {
            symbolizer: Some(symbolizer),
            ..Known::default()
        };
        Self {
            known: Mutex::new(known),
            watcher,
            budget: MemoryBudget::default(),
        }
    }

    pub(crate) fn add_user(&self, header: &UserRecord, half: UserFrames) {
        self.add_parked(header, half, 0);
    }

    /// Adds a part of a stack whose rest may come under another key.
    pub(crate) fn add_parked(&self, header: &UserRecord, half: UserFrames, rest: u64) {
        let UserRecord {
            key,
            pid,
            tid,
            time_ns,
            ..
        } = *header;
        let moment = Moment { pid, time_ns };
        self.watcher.sampled(moment, tid, &half.frames);
        let known = &mut *lock(&self.known);
        if !known.admits(key, &self.budget) {
            return;
        }
        let shared = known.distinct.get(&half).cloned().unwrap_or_else(|| {
            known.cost += cost_of_stack(&half.frames);
            let frames = half.frames.iter().copied();
            let new: Vec<_> = frames.filter(|&frame| known.frames.insert(frame)).collect();
            if let Some(symbolizer) = known.symbolizer.as_ref().filter(|_| !new.is_empty()) {
                let _ = symbolizer.send(NewFrames::User(new));
            }
            let shared = Arc::new(half);
            known.distinct.insert(shared.clone());
            shared
        });
        known.user.insert(key, (shared, rest, moment));
    }

    pub(crate) fn add_kernel(
        &self,
        key: u64,
        mut addresses: Vec<u64>,
        user_key: u64,
        seen_ns: u64,
    ) {
        for caller in addresses.iter_mut().skip(1) {
            *caller = caller.wrapping_sub(1);
        }
        let known = &mut *lock(&self.known);
        if !known.admits(key, &self.budget) {
            return;
        }
        let shared = known
            .kernel
            .get(addresses.as_slice())
            .cloned()
            .unwrap_or_else(|| {
                known.cost += cost_of_stack(&addresses);
                let shared = Arc::<[u64]>::from(addresses);
                let _ = known
                    .symbolizer
                    .as_ref()
                    .map(|symbolizer| symbolizer.send(NewFrames::Kernel(shared.clone(), seen_ns)));
                known.kernel.insert(shared.clone());
                shared
            });
        known.joined.insert(key, (shared, user_key));
    }

    /// A text that a runtime read. It is missing only if the ring had no room for it.
    pub(crate) fn text(&self, key: u64) -> Arc<str> {
        let known = lock(&self.known);
        let text = known
            .bytes
            .get(&key)
            .and_then(|it| it.split(|&byte| byte == 0).next());
        String::from_utf8_lossy(text.unwrap_or(b"[unknown]")).into()
    }

    /// Keeps a key's bytes or answer from being forgotten, as sending them again would. Returns
    /// whether it has either.
    pub(crate) fn keep_bytes(&self, key: u64) -> bool {
        let mut known = lock(&self.known);
        known.doomed.remove(&key);
        known.bytes.contains_key(&key) || known.answers.contains_key(&key)
    }

    /// Parts come in order, and may come again.
    pub(crate) fn add_bytes(&self, key: u64, offset: u64, part: &[u8]) {
        let known = &mut *lock(&self.known);
        known.doomed.remove(&key);
        if known.cost > self.budget.stacks() && !known.bytes.contains_key(&key) {
            return;
        }
        let bytes = known.bytes.entry(key).or_default();
        if bytes.len() as u64 == offset {
            bytes.extend_from_slice(part);
            known.cost += KEY_COST + part.len();
        }
    }

    /// What a runtime's key stands for, as far as the ring had room for it.
    pub(crate) fn bytes(&self, key: u64) -> Option<Vec<u8>> {
        lock(&self.known).bytes.get(&key).cloned()
    }

    pub(crate) fn add_answer(&self, key: u64, answer: Answer) {
        let known = &mut *lock(&self.known);
        if known.admits(key, &self.budget) {
            known.answers.insert(key, answer);
        }
    }

    pub(crate) fn answer(&self, key: u64) -> Option<Answer> {
        lock(&self.known).answers.get(&key).cloned()
    }

    /// Lets the symbolizer's thread end.
    pub(crate) fn close(&self) {
        lock(&self.known).symbolizer = None;
    }

    /// Whether a key's stack is not here, and there is no room for it.
    pub(crate) fn is_shut_out(&self, key: u64) -> bool {
        let known = lock(&self.known);
        key & KEY_RECORDED != 0 && known.cost > self.budget.stacks() && !known.has(key)
    }

    /// Whether nothing more can come for this key.
    pub(crate) fn is_settled(&self, key: u64) -> bool {
        let known = lock(&self.known);
        let key = known.samples.stack_of(key);
        let user_key = known
            .joined
            .get(&key)
            .map_or(key, |(_, user_key)| *user_key);
        user_key & KEY_RECORDED == 0 || known.parts(user_key).any(|(_, rest, _)| *rest == 0)
    }

    /// The frames of a key, or why its event was lost.
    pub(crate) fn resolve(&self, key: u64) -> Result<StackFrames, &'static str> {
        let known = lock(&self.known);
        let key = known.samples.stack_of(key);
        let (kernel, user_key) = known
            .joined
            .get(&key)
            .cloned()
            .unwrap_or((Arc::default(), key));
        let user = match user_key {
            KEY_NONE => None,
            KEY_LOST_SCRATCH => return Err("too many walks at once"),
            KEY_LOST_RING => return Err("ring buffer full"),
            KEY_EXCLUDED => return Err("in a mode that the event leaves out"),
            KEY_LOST_HOOK => return Err("the kernel skipped the walk"),
            _ => Some(known.user_half(user_key).ok_or(match known.has_shut_out {
                true => LIMIT_REACHED,
                false => "walk never finished",
            })?),
        };
        let moment = known.user.get(&user_key).map(|(_, _, moment)| *moment);
        Ok(StackFrames {
            kernel,
            user,
            moment: moment.unwrap_or_default(),
        })
    }
}

impl Known {
    fn has(&self, key: u64) -> bool {
        self.user.contains_key(&key) || self.joined.contains_key(&key) || self.samples.has(key)
    }

    /// Whether a key that has been sent is to be kept.
    fn admits(&mut self, key: u64, budget: &MemoryBudget) -> bool {
        self.doomed.remove(&key);
        let (is_new, is_full) = (!self.has(key), self.cost > budget.stacks());
        self.has_shut_out |= is_new && is_full;
        if is_new && !is_full {
            self.cost += KEY_COST;
        }
        !is_new || !is_full
    }

    /// A stack's parts that have arrived, leaf first. Each has a new key, so there is no cycle.
    fn parts(&self, key: u64) -> impl Iterator<Item = &(Arc<UserFrames>, u64, Moment)> {
        std::iter::successors(self.user.get(&key), |(_, rest, _)| self.user.get(rest))
    }

    fn user_half(&self, key: u64) -> Option<Arc<UserFrames>> {
        let (first, rest, _) = self.user.get(&key)?;
        if *rest == 0 {
            return Some(first.clone());
        }
        let (mut frames, mut pending_frame) = (Vec::new(), 0);
        let (mut ending, mut finished_by) = (first.ending, FinishedBy::Bpf);
        for (index, (part, ..)) in self.parts(key).enumerate() {
            frames.extend_from_slice(&part.frames);
            if !part.frames.is_empty() || part.pending_frame != 0 {
                pending_frame = part.pending_frame;
            }
            (ending, finished_by) = (
                part.ending,
                if index == 0 {
                    part.finished_by
                } else {
                    FinishedBy::Deferral
                },
            );
        }
        frames.extend(Some(pending_frame).filter(|&frame| frame != 0));
        Some(Arc::new(UserFrames::new(
            fold_repeats(frames).into(),
            ending,
            finished_by,
        )))
    }
}

/// Folds recursion across a stack's parts, as the walker does within one: past the first
/// `EXACT_FRAMES`, each distinct frame is kept once.
fn fold_repeats(mut frames: Vec<u64>) -> Vec<u64> {
    let mut kept = FxHashSet::default();
    for frame in frames.split_off(frames.len().min(EXACT_FRAMES)) {
        if frame != FRAME_RECURSION && kept.insert(frame) {
            frames.push(frame);
        } else if frames.last() != Some(&FRAME_RECURSION) {
            frames.push(FRAME_RECURSION);
        }
    }
    frames
}
