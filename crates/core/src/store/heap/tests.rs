use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const PAGE: u64 = 1 << 16;

/// Each event is an epoch, a process, a kind, an address and a size.
fn replay(events: &[(u64, u32, u32, u64, u64)], last_epoch: u64) -> HeapTotals {
    let mut ledger = HeapLedger::default();
    for (time, &(epoch, pid, event, address, size)) in (1..).zip(events) {
        let mut record = HeapRecord {
            event,
            time_ns: 1000 * time,
            epoch,
            address,
            size,
            ..HeapRecord::default()
        };
        (record.place.thread.pid, record.place.thread.tid) = (pid, pid);
        ledger.add(&record, 1000);
    }
    ledger.finish(last_epoch)
}

fn unfreed(totals: &HeapTotals) -> (u64, u64) {
    let amounts = totals.sites.iter().map(|it| it.unfreed);
    amounts.fold((0, 0), |sum, it| (sum.0 + it.objects, sum.1 + it.bytes))
}

#[test]
fn a_block_whose_free_may_have_been_missed_is_no_leak() {
    let events = [
        (1, 1, HEAP_ALLOCATED, 16, 100),
        (1, 2, HEAP_ALLOCATED, 16, 7),
        (1, 2, HEAP_EXITED, 0, 0),
        (2, 1, HEAP_ALLOCATED, 32, 200),
        (3, 1, HEAP_ALLOCATED, 48, 400),
    ];
    for (last_epoch, leaked, unknown) in [(3, (2, 407), 300), (4, (1, 7), 700), (5, (1, 7), 700)] {
        let totals = replay(&events, last_epoch);
        assert_eq!((unfreed(&totals), totals.unknown_bytes), (leaked, unknown));
    }
}

#[test]
fn nor_is_it_ever_in_use_once_frees_can_pass_us_by() {
    let events = [
        (1, 1, HEAP_ALLOCATED, 16, 100),
        (1, 1, HEAP_BYPASSED, 0, 0),
        (1, 1, HEAP_ALLOCATED, 32, 200),
        (1, 1, HEAP_MAPPED, PAGE, 400),
        (1, 2, HEAP_WATCHED, 0, 1),
        (1, 2, HEAP_ALLOCATED, 16, 7),
        (1, 1, HEAP_EXITED, 0, 0),
    ];
    let mut totals = replay(&events, 1);
    assert_eq!((unfreed(&totals), totals.unknown_bytes), ((1, 7), 700));
    assert_eq!(totals.peak_bytes, 0);
    let changes = totals.take_times().0.concat();
    let before_exit = changes.iter().filter(|it| it.start_us < 7);
    assert_eq!(before_exit.map(|it| it.amount).sum::<i64>(), 7);
}

#[test]
fn another_thread_may_get_a_block_that_is_being_moved() {
    let mut ledger = HeapLedger::default();
    let events = [
        (1, HEAP_ALLOCATED, 16, 1),
        (1, HEAP_MOVING, 16, 0),
        (2, HEAP_ALLOCATED, 16, 20),
        (1, HEAP_ALLOCATED, 64, 300),
    ];
    for (tid, event, address, size) in events {
        let mut record = HeapRecord {
            event,
            epoch: 1,
            address,
            size,
            ..HeapRecord::default()
        };
        record.place.thread.tid = tid;
        ledger.add(&record, 1000);
    }
    assert_eq!(unfreed(&ledger.finish(1)), (2, 320));
}

#[test]
fn a_sample_stands_for_as_many_blocks_as_it_was_unlikely() {
    assert_eq!(HeapSampling::BySize(1000).chance(10), 0.01);
    assert_eq!(HeapSampling::BySize(1000).chance(5000), 1.0);
    assert!((HeapSampling::Poisson(1000).chance(1000) - 0.632_120_56).abs() < 1e-8);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(20), ..Default::default() })]

    #[test]
    fn mappings_agree_with_a_table_of_pages(
        calls in prop::collection::vec((any::<bool>(), 0..24u64, 1..8u64), 0..40),
    ) {
        let (mut is_mapped, mut peak) = ([false; 32], 0);
        let count = |pages: &[bool]| PAGE * pages.iter().filter(|it| **it).count() as u64;
        let events = Vec::from_iter(calls.iter().map(|&(maps, first, pages)| {
            is_mapped[first as usize..][..pages as usize].fill(maps);
            peak = peak.max(count(&is_mapped));
            (1, 1, if maps { HEAP_MAPPED } else { HEAP_UNMAPPED }, first * PAGE, pages * PAGE)
        }));
        let mut totals = replay(&events, 1);
        prop_assert_eq!((unfreed(&totals).1, totals.peak_bytes), (count(&is_mapped), peak));
        let changes: i64 = totals.take_times().0.iter().flatten().map(|it| it.amount).sum();
        prop_assert_eq!(changes as u64, count(&is_mapped));
    }
}
