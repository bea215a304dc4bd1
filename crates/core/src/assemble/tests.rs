//! Runs scripted events through the pipeline and the store, to a finished profile.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, mpsc};

use rootward_kernel::abi::{
    Event, KEY_LOST_RING, KEY_RECORDED, MemoryRecord, Thread, ThreadStack, Weight, WeightRecord,
};
use rootward_kernel::{Change, Record, SideBandEvent};
use rootward_profile::{Profile, ValueType};
use rootward_unwind::Ending;
use rootward_unwind::state::{BLOCK_SIZE, CURSOR_AT_INSTRUCTION, Cursor, REGISTER_PC, REGISTER_SP};
use zerocopy::FromZeros;

use super::Assembler;
use super::waits::{WaitLayout, sample_types};
use crate::pipeline::{Batch, Pipeline, PipelineOptions, Workload};
use crate::process::{live_stack, read_maps};
use crate::runtimes::RuntimeSet;
use crate::source::scripted::Script;
use crate::{Naming, Summary, lock, monotonic_ns};

/// No process has this ID, so nothing is read from `/proc` in place of the script.
const PID: u32 = 1 << 23;

fn key(number: u64) -> u64 {
    KEY_RECORDED | number << 1
}

fn on_thread(stack: u64, name: u8) -> ThreadStack {
    let thread = Thread {
        pid: PID,
        tid: PID + u32::from(name),
        name: [name.into(), 0],
    };
    ThreadStack { stack, thread }
}

impl Script {
    fn hits(&mut self, key: u64, count: u64) {
        let event = Event {
            place: on_thread(key, b't'),
            ..Event::default()
        };
        let weight = Weight {
            count,
            ..Weight::default()
        };
        self.weights.push(WeightRecord {
            event,
            weight,
            ..Default::default()
        });
    }

    fn change(&mut self, change: Change) {
        let time_ns = monotonic_ns();
        self.changes.push(SideBandEvent {
            time_ns,
            pid: PID,
            change,
        });
    }

    /// Sends a copy of one of our own threads' stacks, as if it were the scripted process's.
    fn snapshot(&mut self, key: u64, (tid, cursor): (u32, Cursor)) {
        let end = cursor.registers[REGISTER_SP] + 2 * BLOCK_SIZE as u64;
        let mut begun = live_stack::begin(key, (PID, tid), cursor, end);
        let pages = live_stack::copy(&begun.header, true);
        for address in (begun.header.stack_start..end).step_by(BLOCK_SIZE) {
            let mut page = vec![0; BLOCK_SIZE];
            let header = MemoryRecord {
                key,
                address,
                ..MemoryRecord::new_zeroed()
            };
            self.records.extend(
                pages
                    .read(address, &mut page)
                    .map(|()| Record::Memory(header, page)),
            );
        }
        begun.header.tid = PID;
        self.records.push(Record::Snapshot(begun));
    }
}

fn start(write: impl FnOnce(&mut Script)) -> (Pipeline, Arc<Mutex<Script>>) {
    let script = Arc::<Mutex<Script>>::default();
    write(&mut lock(&script));
    let options = PipelineOptions {
        naming: Some(Naming::new().cache_dir(None)),
        ..PipelineOptions::default()
    };
    let runtimes = Arc::new(RuntimeSet::new(&options.runtimes));
    let pipeline = Pipeline::start(script.clone(), &options, runtimes, &Workload::default());
    (pipeline.unwrap(), script)
}

/// Each stack's weight, keyed by its frames' names, root first.
fn folded(profile: &Profile, sample_type: usize) -> BTreeMap<String, i64> {
    let mut weights = BTreeMap::new();
    for sample in profile
        .samples
        .iter()
        .filter(|it| it.values[sample_type] != 0)
    {
        let frames = sample.stack.iter().flat_map(|&it| profile.frames(it));
        let mut names = Vec::from_iter(frames.filter(|it| !it.inlined).map(|it| it.name));
        names.reverse();
        *weights.entry(names.join(";")).or_default() += sample.values[sample_type];
    }
    weights
}

fn counted(batch: &Batch) -> (BTreeMap<String, i64>, Summary) {
    let mut assembler = Assembler::new(vec![ValueType::new("hits", "count")], &batch.resolver);
    for it in &batch.events {
        assembler.add_hits(
            &it.event.place,
            Vec::new(),
            it.weight.count,
            &[it.weight.count],
            &it.times,
        );
    }
    assembler.add_losses(batch.losses, |lost| vec![lost.count]);
    let (profile, summary) = assembler.finish(Vec::new());
    (folded(&profile, 0), summary)
}

fn stacks<const N: usize>(weights: [(&str, i64); N]) -> BTreeMap<String, i64> {
    weights.map(|(stack, weight)| (stack.into(), weight)).into()
}

#[test]
fn every_event_is_whole_truncated_or_lost_with_its_reason() {
    let (pipeline, _) = start(|script| {
        script.stack(key(1), "ba", Ending::Whole, 0);
        script.stack(key(2), "ba", Ending::Whole, 0);
        script.stack(key(3), "c", Ending::NoRules, 0);
        for (key, count) in [
            (key(1), 30),
            (key(2), 20),
            (key(3), 25),
            (key(4), 12),
            (KEY_LOST_RING, 8),
        ] {
            script.hits(key, count);
        }
        script.overflow.count = 5;
    });
    let (weights, summary) = counted(&pipeline.stop());
    let expected = [
        ("a;b", 50),
        ("[incomplete: no unwind rules];c", 25),
        ("[lost: walk never finished]", 12),
        ("[lost: ring buffer full]", 8),
        ("[lost: count map full]", 5),
    ];
    assert_eq!(weights, stacks(expected));
    assert_eq!((summary.events, summary.whole_share), (100, 0.5));
    assert_eq!((summary.cut[0].share, summary.lost.len()), (0.25, 3));
}

#[test]
fn a_deferred_walk_is_whole_only_once_its_rest_has_come() {
    let (pipeline, _) = start(|script| {
        script.stack(key(2), "ba", Ending::Whole, 0);
        script.stack(key(1), "dc", Ending::PageAbsent, key(2));
        script.stack(key(3), "dc", Ending::PageAbsent, key(4));
        script.hits(key(1), 2);
        script.hits(key(3), 1);
    });
    let (weights, summary) = counted(&pipeline.stop());
    let expected = [
        ("a;b;c;d", 2),
        ("[incomplete: stack page not in memory];c;d", 1),
    ];
    assert_eq!(weights, stacks(expected));
    assert_eq!(summary.finished.deferred, 2);
}

#[test]
fn more_records_than_one_reading_takes_all_arrive() {
    let (pipeline, _) = start(|script| {
        for number in 0..10_000 {
            script.stack(key(number), "a", Ending::Whole, 0);
            script.hits(key(number), 1);
        }
    });
    assert_eq!(counted(&pipeline.stop()).0, stacks([("a", 10_000)]));
}

#[test]
fn each_event_is_in_one_batch_and_only_unused_stacks_are_released() {
    let (mut pipeline, script) = start(|script| {
        for (number, letter) in [(1, "a"), (2, "b"), (3, "c")] {
            script.stack(key(number), letter, Ending::Whole, 0);
        }
        script.hits(key(1), 7);
    });
    let held = [key(3)];
    let next_batch = |pipeline: &mut Pipeline| {
        let (weights, _) = counted(&pipeline.flush().unwrap().0);
        pipeline.release(&held, || Ok(())).unwrap();
        weights
    };
    assert_eq!(next_batch(&mut pipeline), stacks([("a", 7)]));
    lock(&script).stack(key(2), "b", Ending::Whole, 0);
    lock(&script).hits(key(2), 3);
    assert_eq!(next_batch(&mut pipeline), stacks([("b", 3)]));
    assert_eq!(pipeline.resolver.stacks.count(), 2);

    lock(&script).hits(held[0], 1);
    assert_eq!(counted(&pipeline.stop()).0, stacks([("c", 1)]));
}

#[test]
fn a_waker_hangs_upside_down_from_its_sleeper() {
    let (pipeline, _) = start(|script| {
        script.stack(key(1), "ba", Ending::Whole, 0);
        script.stack(key(2), "yx", Ending::Whole, 0);
        let event = Event {
            tag: Default::default(),
            place: on_thread(key(1), b's'),
            waker: on_thread(key(2), b'w'),
        };
        let weight = Weight {
            count: 1,
            total: 900,
            runnable_ns: 40,
            ..Weight::default()
        };
        script.weights.push(WeightRecord {
            event,
            weight,
            ..Default::default()
        });
    });
    let batch = pipeline.stop();
    let mut assembler = Assembler::new(sample_types(false), &batch.resolver);
    WaitLayout::add_all(&mut assembler, &batch.events, batch.losses, None);
    let (profile, _) = assembler.finish(Vec::new());
    assert_eq!(folded(&profile, 1), stacks([("a;b;--;y;x;w", 900)]));
    assert_eq!(
        folded(&profile, 2),
        stacks([("a;b;[waiting for a CPU]", 40)])
    );
}

#[inline(never)]
fn inner(socket: &UnixStream) {
    black_box(rustix::io::read(socket, &mut [0_u8]).is_ok());
}

#[inline(never)]
fn outer(socket: &UnixStream) {
    inner(socket);
    black_box(socket);
}

/// Starts a thread that blocks in `inner` until the socket closes. Also returns its ID, and the
/// stack pointer and PC that `/proc` shows for it.
fn blocked_thread() -> (UnixStream, (u32, Cursor)) {
    let ((ours, theirs), (sender, receiver)) = (UnixStream::pair().unwrap(), mpsc::channel());
    let first_argument = format!("{:#x}", std::os::fd::AsRawFd::as_raw_fd(&theirs));
    std::thread::spawn(move || {
        sender.send(rustix::thread::gettid().as_raw_pid()).unwrap();
        outer(&theirs);
    });
    let tid = receiver.recv().unwrap() as u32;
    loop {
        let call = std::fs::read_to_string(format!("/proc/self/task/{tid}/syscall")).unwrap();
        if let [_, argument, .., sp, pc] = Vec::from_iter(call.split_whitespace())[..]
            && argument == first_argument
        {
            let mut cursor = Cursor {
                flags: CURSOR_AT_INSTRUCTION,
                ..Cursor::new_zeroed()
            };
            for (register, text) in [(REGISTER_SP, sp), (REGISTER_PC, pc)] {
                cursor.registers[register] = u64::from_str_radix(&text[2..], 16).unwrap();
                cursor.known |= 1 << register;
            }
            return (ours, (tid, cursor));
        }
    }
}

#[test]
fn a_snapshot_is_walked_under_the_mappings_of_its_own_moment() {
    let (_socket, thread) = blocked_thread();
    let (pipeline, _) = start(|script| {
        script.change(Change::Executed);
        for (code, _) in read_maps(std::process::id()).into_iter().filter(|it| it.1) {
            script.change(Change::Mapped(PID, code));
        }
        script.snapshot(key(1), thread);
        script.change(Change::Executed);
        script.snapshot(key(2), thread);
        // Each CPU has its own ring, so changes come in any order.
        script.changes.reverse();
        script.hits(key(1), 2);
        script.hits(key(2), 1);
    });
    let (mut weights, summary) = counted(&pipeline.stop());
    assert_eq!(
        weights.remove("[incomplete: address outside any code]"),
        Some(1),
        "{weights:?}"
    );
    let chain = format!("{0}::outer;{0}::inner", module_path!());
    let (stack, weight) = weights.pop_first().unwrap();
    assert!(stack.contains(&chain) && weight == 2, "{stack}");
    assert_eq!(summary.finished.snapshot, 3);
}
