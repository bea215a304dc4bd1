//! Feeds the pipeline as a large machine's rings would, in real time, for `scripts/bench replay`.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rootward_kernel::abi::{
    CPUS_PER_RING, Event, GROUP_RING_BITS, KEY_RECORDED, RECORD_WEIGHT, Thread, ThreadStack,
    Weight, WeightRecord,
};
use rootward_kernel::{Record, SideBandEvent};
use rootward_profile::{Profile, ValueType};
use rootward_unwind::Ending;

use crate::assemble::Assembler;
use crate::pipeline::{Pipeline, PipelineOptions, Source, Workload};
use crate::runtimes::RuntimeSet;
use crate::source::scripted::Script;
use crate::{Error, Summary, lock, monotonic_ns};

const PROGRAMS: u64 = 16;
const THREADS_PER_CPU: u64 = 4;
const FRAMES: u32 = 30;
/// A ring wakes the collector when it is an eighth full, which at 999 Hz takes about this long.
const WAKE_NS: u64 = 60_000_000;

/// A machine whose CPUs are all busy with the threads of a few programs.
#[derive(Clone, Copy)]
pub struct Machine {
    /// How many CPUs it has.
    pub cpus: u64,
    /// How often each is sampled.
    pub hertz: u64,
    /// How many distinct stacks each program has. Some are far more common than others.
    pub stacks: u64,
}

/// What the rings have been through.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    /// How many samples there were.
    pub samples: u64,
    /// How many of them found their ring full.
    pub dropped: u64,
    /// The largest share of the rings that was ever in use.
    pub fullest: f64,
}

struct Rings {
    machine: Machine,
    begun: Instant,
    length: Duration,
    is_sent: Vec<bool>,
    traffic: Arc<Mutex<Traffic>>,
}

impl Rings {
    /// Adds the sample with this serial number, after its stack if that is new.
    fn sample(&mut self, serial: u64, script: &mut Script) {
        let mixed = (serial ^ serial >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let dice = (mixed ^ mixed >> 32).wrapping_mul(0x94d0_49bb_1331_11eb);
        let tid = (dice >> 12) % (self.machine.cpus * THREADS_PER_CPU);
        let rank = ((dice >> 40) as f64 / f64::from(1 << 24)).powi(3);
        let number = (rank * self.machine.stacks as f64) as u64 * PROGRAMS + tid % PROGRAMS;
        let stack = KEY_RECORDED | (number + 1) << 1;
        if !std::mem::replace(&mut self.is_sent[number as usize], true) {
            // Stacks share more of their frames nearer the root.
            let name = |depth| 0x4e00 + (number >> (depth / 2)) as u32 % 600 * FRAMES + depth;
            let names = String::from_iter((0..FRAMES).map(name).filter_map(char::from_u32));
            script.stack(stack, &names, Ending::Whole, 0);
        }
        let thread = Thread {
            pid: (1 << 23) + (tid % PROGRAMS) as u32,
            tid: (1 << 23) + tid as u32,
            name: [b't'.into(), 0],
        };
        script.records.push(Record::Weight(Box::new(WeightRecord {
            kind: RECORD_WEIGHT.into(),
            time_ns: monotonic_ns(),
            event: Event {
                place: ThreadStack { stack, thread },
                ..Event::default()
            },
            weight: Weight {
                count: 1,
                ..Weight::default()
            },
        })));
    }
}

impl Source for Rings {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn patience_ns(&self) -> u64 {
        WAKE_NS
    }

    fn take_records(&mut self, limit: usize) -> (Vec<Record>, bool) {
        let Machine { cpus, hertz, .. } = self.machine;
        let rings = cpus.div_ceil(CPUS_PER_RING.into());
        // Each record has a header of eight bytes.
        let room = (rings << GROUP_RING_BITS) / (size_of::<WeightRecord>() as u64 + 8);
        let seconds = self.begun.elapsed().min(self.length).as_secs_f64();
        let due = (seconds * (cpus * hertz) as f64) as u64;

        let mut traffic = *lock(&self.traffic);
        let waiting = (due - traffic.samples).min(room);
        traffic.dropped += due - traffic.samples - waiting;
        traffic.fullest = traffic.fullest.max(waiting as f64 / room as f64);
        let taken = due - waiting..due.min(due - waiting + rings * limit as u64);
        traffic.samples = taken.end;
        *lock(&self.traffic) = traffic;

        let mut script = Script::default();
        taken.for_each(|serial| self.sample(serial, &mut script));
        (script.records, traffic.samples < due)
    }

    fn take_changes(&mut self) -> Vec<SideBandEvent> {
        Vec::new()
    }

    fn take_weights(&mut self) -> Result<(Vec<WeightRecord>, Weight), rootward_kernel::Error> {
        Ok(Default::default())
    }
}

impl Machine {
    /// Records it for so long. `at_end` is called before the profile is made.
    pub fn replay(
        self,
        length: Duration,
        at_end: impl FnOnce(),
    ) -> Result<(Traffic, Profile, Summary), Error> {
        let traffic = Arc::<Mutex<Traffic>>::default();
        let rings = Rings {
            machine: self,
            begun: Instant::now(),
            length,
            is_sent: vec![false; (self.stacks * PROGRAMS) as usize],
            traffic: traffic.clone(),
        };
        let options = PipelineOptions::default();
        let runtimes = Arc::new(RuntimeSet::new(&options.runtimes));
        let pipeline = Pipeline::start(rings, &options, runtimes, &Workload::default())?;
        std::thread::sleep(length);
        at_end();

        let batch = pipeline.stop();
        let types = vec![ValueType::new("samples", "count")];
        let mut assembler = Assembler::new(types, &batch.resolver);
        for it in &batch.events {
            let count = it.weight.count;
            assembler.add_samples(&it.event.place, count, &[count], &it.times);
        }
        assembler.add_losses(batch.losses, |lost| vec![lost.count]);
        let (mut profile, summary) = assembler.finish(Vec::new());
        profile.resolution = profile.resolution.max(batch.resolution);
        let traffic = *lock(&traffic);
        Ok((traffic, profile, summary))
    }
}
