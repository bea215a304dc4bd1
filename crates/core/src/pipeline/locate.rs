//! Finds the files behind the bare addresses of a sample: its branch records, and a leaf in code
//! that BPF does not know yet.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rootward_elf::FileOffset;
use rootward_kernel::abi::UserRecord;
use rootward_kernel::is_kernel_address;
use rootward_kernel::sample_abi::{LEAF_ADDRESS, LEAF_FRAME, LEAF_KERNEL, SampleRecord};
use rootward_profile::Branch;
use rootward_unwind::Frame;
use rootward_unwind::state::FRAME_OFFSET_BITS;
use zerocopy::FromZeros;

use super::unwinder::{Job, Queue, Unwinder};
use crate::process::{AddressSpace, Moment, Processes};
use crate::store::{LocatedBranch, Site, Stacks};

/// A sample as BPF sent it.
pub(super) struct Unlocated {
    pub(super) record: Box<SampleRecord>,
    pub(super) branches: Vec<u8>,
}

impl Unlocated {
    /// Stores a sample that needs no mapping lookup, and returns any other.
    pub(super) fn keep_if_located(self, stacks: &Stacks) -> Option<Self> {
        if self.record.leaf_kind == LEAF_ADDRESS || !self.branches.is_empty() {
            return Some(self);
        }
        self.keep_bare(stacks);
        None
    }

    /// Hands the sample to the unwinder. `processes` must be as of the sample's time.
    pub(super) fn pass_on(self, processes: &mut Processes, unwinder: &Queue, stacks: &Stacks) {
        if !unwinder.reserve(self.size()) {
            return self.keep_bare(stacks);
        }
        let record = &self.record;
        let moment = UserRecord {
            pid: record.pid,
            tid: record.tid,
            time_ns: record.time_ns,
            vma: record.vma,
            ..UserRecord::new_zeroed()
        };
        let is_user = |it: Branch| !is_kernel_address(it.from) || !is_kernel_address(it.to);
        let space = match record.leaf_kind == LEAF_ADDRESS || self.real_branches().any(is_user) {
            true => processes.space_of(&moment, record.leaf),
            false => Arc::default(),
        };
        unwinder.send(Job::Locate(self, space));
    }

    fn keep_bare(&self, stacks: &Stacks) {
        let leaf = self.leaf(|_| Site::Unknown);
        self.keep(stacks, leaf, Vec::new());
    }

    fn keep(&self, stacks: &Stacks, leaf: Option<Site>, branches: Vec<LocatedBranch>) {
        let SampleRecord {
            key,
            stack,
            pid,
            tid,
            time_ns,
            ..
        } = *self.record;
        if let Some(Site::User(frame)) = leaf {
            stacks
                .watcher
                .sampled(Moment { pid, time_ns }, tid, &[frame]);
        }
        stacks.add_sample(key, stack, leaf, branches);
    }

    fn leaf(&self, locate: impl FnOnce(u64) -> Site) -> Option<Site> {
        let leaf = self.record.leaf;
        match self.record.leaf_kind {
            LEAF_FRAME => Some(Site::User(leaf)),
            LEAF_KERNEL => Some(Site::Kernel(leaf)),
            LEAF_ADDRESS => Some(locate(leaf)),
            _ => None,
        }
    }

    fn real_branches(&self) -> impl Iterator<Item = Branch> {
        Branch::decode_all(&self.branches).filter(Branch::is_real)
    }

    fn size(&self) -> usize {
        size_of::<SampleRecord>() + self.branches.len()
    }
}

impl Unwinder {
    pub(super) fn locate(&mut self, sample: &Unlocated, space: &AddressSpace) {
        let record = &sample.record;
        let thread = [record.pid, record.tid];
        let leaf = sample.leaf(|address| {
            self.publish_code_at(address, space, thread);
            self.site(address, space, thread)
        });
        let branches = sample.real_branches().map(|branch| {
            let ends = [branch.from, branch.to].map(|it| self.site(it, space, thread));
            (ends, branch)
        });
        sample.keep(&self.resolver.stacks, leaf, branches.collect());
        self.backlog.fetch_sub(sample.size(), Relaxed);
    }

    /// Tells BPF about the mapping at `address`, so that it can resolve later leaves there itself.
    fn publish_code_at(&mut self, address: u64, space: &AddressSpace, thread: [u32; 2]) {
        // Generated code is left to a snapshot, which finds out whether a runtime claims it.
        if let Some(mapping) = space.get(address)
            && let Some(owner) = self.known_files.owner(mapping, thread)
        {
            self.known_files.rules(&owner.contents);
            self.tell_sink(|sink| sink.publish_mapping(mapping, Some(&owner), false));
        }
    }

    fn site(&self, address: u64, space: &AddressSpace, thread: [u32; 2]) -> Site {
        if is_kernel_address(address) {
            return Site::Kernel(address);
        }
        let frame = space.get(address).and_then(|mapping| {
            let Some(owner) = self.known_files.owner(mapping, thread) else {
                return Some(Frame::Anonymous(address));
            };
            let offset = address.wrapping_sub(owner.base);
            let frame = Frame::File(owner.contents.id, FileOffset(offset));
            (offset >> FRAME_OFFSET_BITS == 0).then_some(frame)
        });
        frame.map_or(Site::Unknown, |frame| Site::User(frame.pack()))
    }
}
