//! Forgets the keys that BPF no longer uses.

use std::sync::Arc;

use rootward_unwind::Frame;

use super::{Known, Stacks};
use crate::lock;
use crate::support::memory::{KEY_COST, cost_of_stack};

impl Stacks {
    pub(crate) fn count(&self) -> usize {
        let known = lock(&self.known);
        known.user.len() + known.joined.len()
    }

    /// Forgets the keys that have not been sent since the last call, except those that BPF still
    /// holds (`held`). Returns the user frames of the held keys.
    ///
    /// The caller must then make BPF send every key again, and must have put all earlier weight
    /// into a profile before the next call.
    pub(crate) fn release(&self, held: &[u64]) -> Vec<Frame> {
        let known = &mut *lock(&self.known);
        let frames = Vec::from_iter(held.iter().flat_map(|&key| known.spare(key)));
        let doomed = std::mem::take(&mut known.doomed);
        known.user.retain(|key, _| !doomed.contains(key));
        known.joined.retain(|key, _| !doomed.contains(key));
        known.bytes.retain(|key, _| !doomed.contains(key));
        known.answers.retain(|key, _| !doomed.contains(key));
        known.samples.forget(&doomed);
        known.distinct.retain(|half| Arc::strong_count(half) > 1);
        known.kernel.retain(|half| Arc::strong_count(half) > 1);
        known.frames.clear();

        let keys = known.user.keys().chain(known.joined.keys());
        let keys = keys.chain(known.bytes.keys()).chain(known.answers.keys());
        known.doomed = keys.chain(known.samples.keys()).copied().collect();
        let halves = known.distinct.iter().map(|half| &half.frames[..]);
        let halves = halves.chain(known.kernel.iter().map(|half| &half[..]));
        known.cost = KEY_COST * known.doomed.len() + halves.map(cost_of_stack).sum::<usize>();
        frames
    }
}

impl Known {
    /// Keeps a key, and every key that it refers to, from being forgotten. Returns its user frames.
    fn spare(&mut self, key: u64) -> Vec<Frame> {
        let user_key = self.joined.get(&key).map_or(key, |(_, user_key)| *user_key);
        let (mut keys, mut frames) = (vec![key, user_key], Vec::new());
        for (half, rest, _) in self.parts(user_key) {
            keys.push(*rest);
            frames.extend(half.frames.iter().copied().map(Frame::unpack));
        }
        keys.extend(frames.iter().filter_map(|frame| match frame {
            Frame::Item(item) => Some(item.value()),
            _ => None,
        }));
        while let Some(key) = keys.pop() {
            // Any word of a runtime's bytes may itself be a key.
            if self.doomed.remove(&key)
                && let Some(bytes) = self.bytes.get(&key)
            {
                keys.extend(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes));
            }
        }
        frames
    }
}
