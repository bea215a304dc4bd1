//! Follows the address spaces of processes through mmap, fork and exec.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{AddressSpace, Mapping};

/// What is known of one process.
#[derive(Clone)]
pub struct Process<M, X> {
    /// Its mappings. A clone stays as it is while the process goes on.
    pub space: Arc<AddressSpace<M>>,
    /// The caller's own notes, which a child inherits and an exec keeps.
    pub extra: X,
}

impl<M, X: Default> Default for Process<M, X> {
    fn default() -> Self {
        Self {
            space: Arc::default(),
            extra: X::default(),
        }
    }
}

/// Processes by PID, as of the last change. Changes must come in order of time.
///
/// An exit record does not end a process: its other threads, and its last samples, may follow. So
/// one stays until its PID is used again, or the caller drops it.
pub struct Tracker<M, X = ()>(FxHashMap<u32, Process<M, X>>);

impl<M, X> Default for Tracker<M, X> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<M: Clone, X: Clone + Default> Tracker<M, X> {
    /// A process, if it is known.
    pub fn get(&self, pid: u32) -> Option<&Process<M, X>> {
        self.0.get(&pid)
    }

    /// A process, which starts with no mappings if it is not known.
    pub fn entry(&mut self, pid: u32) -> &mut Process<M, X> {
        self.0.entry(pid).or_default()
    }

    /// A process has mapped code.
    pub fn map(&mut self, pid: u32, mapping: Mapping<M>) {
        Arc::make_mut(&mut self.entry(pid).space).insert(mapping);
    }

    /// A new process has started, as a copy of `parent` if that is given and known.
    pub fn fork(&mut self, pid: u32, parent: Option<u32>) {
        self.remove(pid);
        let inherited = parent.and_then(|parent| self.get(parent)).cloned();
        self.0.insert(pid, inherited.unwrap_or_default());
    }

    /// A process has started a new program.
    pub fn exec(&mut self, pid: u32) {
        self.entry(pid).space = Arc::default();
    }

    /// Drops a process.
    pub fn remove(&mut self, pid: u32) -> Option<Process<M, X>> {
        self.0.remove(&pid)
    }

    /// Visits every process, and drops those for which `keep` is false.
    pub fn retain(&mut self, mut keep: impl FnMut(u32, &mut Process<M, X>) -> bool) {
        self.0.retain(|&pid, process| keep(pid, process));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_starts_as_its_parent_and_then_goes_its_own_way() {
        let mut tracker = Tracker::<char>::default();
        tracker.map(1, Mapping::new(0..9, 0, 'a'));
        (2..5).for_each(|pid| tracker.fork(pid, Some(1)));
        tracker.map(2, Mapping::new(3..4, 0, 'b'));
        tracker.exec(1);
        tracker.fork(4, None);
        let mapped = |pid| String::from_iter(tracker.entry(pid).space.iter().map(|it| it.memory));
        assert_eq!([1, 2, 3, 4].map(mapped), ["", "aba", "a", ""]);
    }
}
