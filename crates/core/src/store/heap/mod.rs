//! The blocks that each process has live, and the sums by the stack that allocated them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rootward_kernel::abi::{ThreadStack, Weight};
use rootward_kernel::heap_abi::{
    HEAP_ALLOCATED, HEAP_BYPASSED, HEAP_EXECUTED, HEAP_EXITED, HEAP_FREED, HEAP_KEPT, HEAP_MAPPED,
    HEAP_MOVING, HEAP_REMAPPED, HEAP_UNMAPPED, HEAP_WATCHED,
};
use rootward_kernel::probe_abi::HeapRecord;
use rootward_profile::{Occurrence, Timeline};
use rustc_hash::FxHashMap;

use super::weights::MOST_OCCURRENCES;

/// A block takes a quarter of the memory that an event is allowed.
const BLOCKS_PER_EVENT: usize = 4;
const MOST_UNWATCHED: usize = 64;
/// The life of a block whose free cannot be seen.
const INSTANT_NS: u64 = 1000;

/// How blocks were chosen, which tells how many each stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum HeapSampling {
    #[default]
    All,
    /// Those that hold a point of a Poisson process, with this mean gap in bytes.
    Poisson(u64),
    /// Each with a chance of its size over this.
    BySize(u64),
}

impl HeapSampling {
    fn chance(self, size: u64) -> f64 {
        match self {
            Self::All => 1.0,
            Self::Poisson(gap) => -(-(size.max(1) as f64) / gap as f64).exp_m1(),
            Self::BySize(interval) => (size.max(1) as f64 / interval as f64).min(1.0),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amount {
    pub(crate) objects: u64,
    pub(crate) bytes: u64,
}

/// One thread's allocations under one key.
#[derive(Default)]
pub(crate) struct AllocationSite {
    pub(crate) place: ThreadStack,
    pub(crate) samples: u64,
    pub(crate) allocated: Amount,
    pub(crate) unfreed: Amount,
    /// The unrounded estimate of `allocated.objects`.
    objects: f64,
}

#[derive(Clone, Copy)]
struct Block {
    site: u32,
    objects: u32,
    bytes: u64,
}

#[derive(Default)]
struct ProcessHeap {
    blocks: FxHashMap<u64, Block>,
    mappings: BTreeMap<u64, Block>,
    /// By thread, the block that it is reallocating, with its address and the time.
    moving: FxHashMap<u32, (u64, Block, u64)>,
    /// The threads whose last unmapping took memory that was counted.
    unmappers: BTreeSet<u32>,
    /// The program's name, until the preloaded library says that it sees its allocations.
    unwatched: Option<String>,
    /// Whether some of its frees may pass the preloaded library by.
    is_bypassed: bool,
}

/// Why a block leaves the heap.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Freed,
    /// Its process ended.
    Leaked,
    /// Its free may be missed.
    Unknown,
}

/// What is left of a recording's blocks once their addresses no longer matter.
#[derive(Default)]
pub(crate) struct HeapTotals {
    pub(crate) sites: Vec<AllocationSite>,
    times: Timeline,
    live_bytes: u64,
    pub(crate) peak_bytes: u64,
    pub(crate) peak_ns: u64,
    pub(crate) unknown_bytes: u64,
    /// What there was no memory to follow.
    pub(crate) unkept: Weight,
    pub(crate) unwatched: BTreeSet<String>,
    pub(crate) was_bypassed: bool,
    live_blocks: usize,
    /// How many sites there is memory for.
    room: usize,
}

#[derive(Default)]
pub(crate) struct HeapLedger {
    pub(crate) sampling: HeapSampling,
    totals: HeapTotals,
    site_numbers: FxHashMap<ThreadStack, u32>,
    heaps: FxHashMap<u32, ProcessHeap>,
    epoch: u64,
    last_ns: u64,
}

impl HeapLedger {
    /// Events must come in the order sent. There is memory for `room` sites.
    pub(crate) fn add(&mut self, record: &HeapRecord, room: usize) {
        self.totals.room = room;
        self.enter_epoch(record.epoch);
        let HeapRecord {
            address,
            size,
            time_ns,
            place,
            ..
        } = *record;
        let (pid, tid) = (place.thread.pid, place.thread.tid);
        self.last_ns = self.last_ns.max(time_ns);
        let (heap, totals) = (self.heaps.entry(pid).or_default(), &mut self.totals);
        match heap.moving.remove(&tid) {
            Some((old, block, _)) if record.event == HEAP_KEPT && old == address => {
                heap.blocks.insert(old, block);
            }
            Some((_, block, time_ns)) => totals.release(block, Fate::Freed, time_ns),
            None => {}
        }
        let was_unmapping = heap.unmappers.remove(&tid);
        match record.event {
            // If a new block finds one in its place, that was freed in a way that we do not see.
            HEAP_ALLOCATED | HEAP_FREED => {
                if let Some(block) = heap.blocks.remove(&address) {
                    totals.release(block, Fate::Freed, time_ns);
                }
            }
            HEAP_MOVING => {
                let block = heap.blocks.remove(&address);
                heap.moving
                    .extend(block.map(|it| (tid, (address, it, time_ns))));
            }
            HEAP_MAPPED | HEAP_UNMAPPED | HEAP_REMAPPED => {
                let was_counted = heap.unmap(address, size, totals, time_ns);
                heap.unmappers.extend(was_counted.then_some(tid));
            }
            HEAP_WATCHED => heap.unwatched = (size == 0).then(|| place.thread.name()),
            HEAP_BYPASSED => {
                (heap.is_bypassed, totals.was_bypassed) = (true, true);
                heap.empty(totals, Fate::Unknown, time_ns);
            }
            HEAP_EXECUTED => {
                heap.is_bypassed = false;
                heap.end(totals, Fate::Freed, time_ns);
                heap.unwatched = Some(place.thread.name());
            }
            HEAP_EXITED => {
                heap.end(totals, Fate::Leaked, time_ns);
                self.heaps.remove(&pid);
            }
            _ => {}
        }
        match record.event {
            HEAP_ALLOCATED => self.allocate(record, self.sampling),
            HEAP_MAPPED => self.allocate(record, HeapSampling::All),
            HEAP_REMAPPED if was_unmapping => self.allocate(record, HeapSampling::All),
            _ => {}
        }
    }

    /// `epoch` is the last, and the recording ended in it.
    pub(crate) fn finish(mut self, epoch: u64) -> HeapTotals {
        self.enter_epoch(epoch);
        for heap in self.heaps.values_mut() {
            heap.settle(&mut self.totals);
        }
        if self.totals.was_bypassed {
            (self.totals.peak_bytes, self.totals.peak_ns) = (0, 0);
        }
        self.totals
    }

    /// A free may have been missed unless the epoch is the same, and odd.
    fn enter_epoch(&mut self, epoch: u64) {
        if std::mem::replace(&mut self.epoch, epoch) != epoch || epoch.is_multiple_of(2) {
            for heap in self.heaps.values_mut() {
                heap.empty(&mut self.totals, Fate::Unknown, self.last_ns + INSTANT_NS);
            }
        }
    }

    fn allocate(&mut self, record: &HeapRecord, sampling: HeapSampling) {
        let (totals, worth) = (&mut self.totals, 1.0 / sampling.chance(record.size));
        let bytes = (record.size as f64 * worth).round() as u64;
        let known = self.site_numbers.get(&record.place).copied();
        let is_full = known.is_none() && totals.sites.len() >= totals.room;
        if is_full || totals.live_blocks >= BLOCKS_PER_EVENT * totals.room {
            totals.unkept.count += worth.round() as u64;
            totals.unkept.total = totals.unkept.total.saturating_add(bytes);
            return;
        }
        let number = known.unwrap_or_else(|| {
            totals.sites.push(AllocationSite {
                place: record.place,
                ..AllocationSite::default()
            });
            let number = totals.sites.len() as u32 - 1;
            self.site_numbers.insert(record.place, number);
            number
        });
        let site = &mut totals.sites[number as usize];
        (site.objects, site.samples) = (site.objects + worth, site.samples + 1);
        let block = Block {
            site: number,
            objects: (site.objects.round() as u64).saturating_sub(site.allocated.objects) as u32,
            bytes,
        };
        for amount in [&mut site.allocated, &mut site.unfreed] {
            amount.objects += u64::from(block.objects);
            amount.bytes = amount.bytes.saturating_add(bytes);
        }
        totals.note(block, 1, record.time_ns);
        (totals.live_bytes, totals.live_blocks) = (
            totals.live_bytes.saturating_add(bytes),
            totals.live_blocks + 1,
        );
        if totals.live_bytes > totals.peak_bytes {
            (totals.peak_bytes, totals.peak_ns) = (totals.live_bytes, record.time_ns);
        }
        let heap = self.heaps.entry(record.place.thread.pid).or_default();
        if heap.is_bypassed {
            return totals.release(block, Fate::Unknown, record.time_ns + INSTANT_NS);
        }
        match record.event {
            HEAP_ALLOCATED => heap.blocks.insert(record.address, block),
            _ => heap.mappings.insert(record.address, block),
        };
    }
}

impl ProcessHeap {
    /// Frees the pages of a range. A mapping stays one object while any of it is left. Returns
    /// whether any were counted.
    fn unmap(&mut self, start: u64, size: u64, totals: &mut HeapTotals, time_ns: u64) -> bool {
        let page = rustix::param::page_size() as u64;
        // The kernel refuses any other start.
        let size = size
            .checked_next_multiple_of(page)
            .filter(|_| start.is_multiple_of(page));
        let end = start.saturating_add(size.unwrap_or(0));
        let below = self
            .mappings
            .range(..end)
            .rev()
            .map(|(&at, &block)| (at, block));
        let hit = below.take_while(|(at, block)| at.saturating_add(block.bytes.max(1)) > start);
        let hit = Vec::from_iter(hit.filter(|_| start < end));
        for &(at, mut block) in &hit {
            self.mappings.remove(&at);
            let rest = [
                (at, start.saturating_sub(at)),
                (end, at.saturating_add(block.bytes).saturating_sub(end)),
            ];
            for (at, bytes) in rest.into_iter().filter(|it| it.1 > 0) {
                let objects = std::mem::take(&mut block.objects);
                self.mappings.insert(
                    at,
                    Block {
                        objects,
                        bytes,
                        ..block
                    },
                );
                (block.bytes, totals.live_blocks) = (block.bytes - bytes, totals.live_blocks + 1);
            }
            totals.release(block, Fate::Freed, time_ns);
        }
        !hit.is_empty()
    }

    /// Concludes what waits for a later event.
    fn settle(&mut self, totals: &mut HeapTotals) {
        self.finish_moves(totals);
        if totals.unwatched.len() < MOST_UNWATCHED {
            totals.unwatched.extend(self.unwatched.take());
        }
    }

    fn finish_moves(&mut self, totals: &mut HeapTotals) {
        for (_, block, time_ns) in std::mem::take(&mut self.moving).into_values() {
            totals.release(block, Fate::Freed, time_ns);
        }
    }

    fn empty(&mut self, totals: &mut HeapTotals, fate: Fate, time_ns: u64) {
        self.finish_moves(totals);
        let blocks = std::mem::take(&mut self.blocks).into_values();
        for block in blocks.chain(std::mem::take(&mut self.mappings).into_values()) {
            totals.release(block, fate, time_ns);
        }
    }

    fn end(&mut self, totals: &mut HeapTotals, fate: Fate, time_ns: u64) {
        self.settle(totals);
        self.empty(totals, fate, time_ns);
    }
}

impl HeapTotals {
    fn release(&mut self, block: Block, fate: Fate, time_ns: u64) {
        self.note(block, -1, time_ns);
        (self.live_bytes, self.live_blocks) = (
            self.live_bytes.saturating_sub(block.bytes),
            self.live_blocks - 1,
        );
        if fate != Fate::Leaked {
            let unfreed = &mut self.sites[block.site as usize].unfreed;
            unfreed.objects -= u64::from(block.objects);
            unfreed.bytes = unfreed.bytes.saturating_sub(block.bytes);
        }
        if fate == Fate::Unknown {
            self.unknown_bytes = self.unknown_bytes.saturating_add(block.bytes);
        }
    }

    /// An empty block has no time, since an amount of 0 could not tell its free from its allocation.
    fn note(&mut self, block: Block, sign: i64, time_ns: u64) {
        let occurrence = Occurrence {
            amount: sign * block.bytes.min(i64::MAX as u64) as i64,
            ..Occurrence::at(time_ns, block.objects.into())
        };
        if block.bytes > 0 {
            self.times
                .add(block.site, occurrence, self.room.min(MOST_OCCURRENCES));
        }
    }

    /// By site, its allocations and frees. With them comes how exact their times are.
    pub(crate) fn take_times(&mut self) -> (Vec<Vec<Occurrence>>, Duration) {
        let (resolution, times) = (self.times.resolution(), std::mem::take(&mut self.times));
        (times.finish(self.sites.len()), resolution)
    }
}

#[cfg(test)]
mod tests;
