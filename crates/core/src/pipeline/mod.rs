//! The threads and queues between a source of events and the store.

mod capture;
mod collector;
mod copied;
mod deferred;
mod flush;
mod locate;
mod snapshot;
mod source;
mod unwinder;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rootward_kernel::abi::{Thread, WeightRecord};
use rootward_profile::Process;
use rootward_unwind::{TableCache, Walker};

pub(crate) use self::capture::{Capturer, Sighting};
pub(crate) use self::collector::Request;
use self::collector::{Collector, SLOW_TURN_NS, TURN_NS};
pub(crate) use self::copied::{Copied, Unkeyed};
use self::deferred::DeferredWalks;
pub(crate) use self::snapshot::Stillness;
pub(crate) use self::source::{RuleSink, Source};
use self::unwinder::{Job, Queue, Unwinder};
use crate::modules::OpenedFile;
use crate::process::{KnownFiles, Moment, ProcessLabels, ProcessTable, Processes, Watcher};
use crate::runtimes::{Programs, RuntimeOptions, RuntimeSet};
use crate::store::{Counted, HeapLedger, HeapSampling, Losses, Stacks, Weights};
use crate::support::Bell;
use crate::support::memory::MemoryBudget;
use crate::symbolize::Symbolizer;
use crate::{Error, Naming, Overhead, lock, monotonic_ns, spawn};

/// Tables that are not ready after this long are built while recording.
const PREPARATION_LIMIT: Duration = Duration::from_secs(3);
/// A file system that does not answer must not hold up the caller for good.
const PATIENCE: Duration = Duration::from_secs(10);

/// Sends requests to the collector. Dropping it stops that thread, and then the others.
struct Requests(mpsc::Sender<Request>, Arc<Bell>);

impl Requests {
    fn send(&self, request: Request) {
        let _ = self.0.send(request);
        self.1.ring();
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        self.send(Request::Stop);
    }
}

/// How far a recording has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// How long it has run.
    pub elapsed: Duration,
    /// How many events it has counted. This lags by up to two seconds.
    pub events: u64,
    /// How many of the targets' files it holds.
    pub files: usize,
    /// How many stacks it holds.
    pub stacks: usize,
    /// The bytes of kernel memory in unwind tables at the last [flush](crate::Recording::cut).
    pub table_bytes: usize,
}

/// The pipeline's part of a recorder's settings.
#[derive(Clone, Debug, Default)]
pub(crate) struct PipelineOptions {
    pub(crate) cache_dir: Option<PathBuf>,
    pub(crate) naming: Option<Naming>,
    pub(crate) is_continuous: bool,
    pub(crate) lists_processes: bool,
    pub(crate) page_in: bool,
    pub(crate) runtimes: RuntimeOptions,
}

/// What is known of a recording's targets before it begins.
#[derive(Default)]
pub(crate) struct Workload {
    /// The threads that are running already.
    pub(crate) threads: Vec<Thread>,
    /// Files that are likely to be mapped, whose tables are wanted from the start.
    pub(crate) expected_files: Vec<PathBuf>,
    /// Whether there are so few processes that every file that they map is worth a table.
    pub(crate) is_narrow: bool,
    /// Whether there will be so few events that weights can be taken less often.
    pub(crate) is_sparse: bool,
}

/// All that it takes to turn a key into named frames.
#[derive(Clone)]
pub(crate) struct Resolver {
    pub(crate) stacks: Arc<Stacks>,
    pub(crate) symbolizer: Arc<Mutex<Symbolizer>>,
    pub(crate) runtimes: Arc<RuntimeSet>,
    pub(crate) programs: Arc<Programs>,
}

/// The events of a whole recording, or of one interval of it.
pub(crate) struct Batch {
    pub(crate) resolver: Resolver,
    pub(crate) events: Vec<Counted>,
    pub(crate) losses: Losses,
    pub(crate) heap: Arc<Mutex<HeapLedger>>,
    /// How exact the events' times are.
    pub(crate) resolution: Duration,
    pub(crate) processes: Vec<Process>,
    /// Only a continuous recording has them.
    pub(crate) process_labels: Option<Arc<Mutex<ProcessLabels>>>,
    pub(crate) overhead: Overhead,
    pub(crate) warnings: Vec<String>,
}

pub(crate) struct Pipeline {
    pub(crate) resolver: Resolver,
    pub(crate) files: KnownFiles,
    pub(crate) capturer: Capturer,
    weights: Arc<Mutex<Weights>>,
    heap: Arc<Mutex<HeapLedger>>,
    /// Keeps the expected files open, since BPF's key for a file is valid only while it is open.
    _prepared: Vec<Arc<OpenedFile>>,
    /// The memory that the source's tables took at the last release, in bytes.
    table_bytes: usize,
    process_labels: Option<Arc<Mutex<ProcessLabels>>>,
    process_table: Option<Arc<Mutex<ProcessTable>>>,
    jobs: mpsc::Sender<Job>,
    requests: Requests,
    collecting: JoinHandle<Result<(), Error>>,
    unwinding: JoinHandle<Option<rootward_kernel::Error>>,
    symbolizing: JoinHandle<()>,
}

impl Pipeline {
    /// Readies the workload's tables, and starts the threads.
    pub(crate) fn start(
        source: impl Source,
        options: &PipelineOptions,
        runtimes: Arc<RuntimeSet>,
        workload: &Workload,
    ) -> Result<Self, Error> {
        let cache = TableCache::new(options.cache_dir.clone());
        let files = KnownFiles::new(source.file_locator(), cache, runtimes.clone());
        let is_slow = options.is_continuous && workload.is_sparse;
        let programs = Programs::start(runtimes.clone(), files.catalog.clone(), is_slow)?;
        let mut processes = Processes::new(files.opener.clone(), Some(programs.clone()));
        for (pid, tid) in read_mappings(&workload.threads, &mut processes) {
            // Until a runtime has examined its process, snapshots lack what it would capture.
            if workload.is_narrow {
                let moment = Moment {
                    pid,
                    time_ns: monotonic_ns(),
                };
                programs.generated(moment, tid, &processes.space_at(pid, tid));
            }
        }

        let (to_symbolizer, new_frames) = mpsc::channel();
        let stacks = Arc::new(Stacks::new(to_symbolizer, programs.clone()));
        let (naming, advises) = (options.naming.as_ref(), !options.is_continuous);
        let symbolizer = Arc::new(Mutex::new(Symbolizer::new(
            files.catalog.clone(),
            naming,
            advises,
        )));
        let resolver = Resolver {
            stacks: stacks.clone(),
            symbolizer: symbolizer.clone(),
            runtimes,
            programs,
        };
        let weights = Arc::<Mutex<Weights>>::default();
        let capturer = Capturer::new(files.clone(), resolver.clone(), options.page_in);
        let mut unwinder = Unwinder {
            known_files: files.clone(),
            sink: source.rule_sink(),
            resolver: resolver.clone(),
            backlog: Arc::default(),
            eager: workload.is_narrow && !options.is_continuous,
            walker: Walker::default(),
            capturer: capturer.clone(),
            weights: weights.clone(),
            trouble: None,
        };
        let (jobs, queue) = mpsc::channel();
        let prepared = prepare(&mut unwinder, &workload.expected_files, &jobs);
        resolver.programs.catch_up(PREPARATION_LIMIT);
        let to_unwinder = Queue {
            jobs: jobs.clone(),
            backlog: unwinder.backlog.clone(),
            backlog_limit: MemoryBudget::snapshots(),
        };

        let heap = Arc::<Mutex<HeapLedger>>::default();
        let process_labels = options.is_continuous.then(Arc::default);
        let process_table = (options.lists_processes).then(|| {
            Arc::new(Mutex::new(ProcessTable::new(
                &workload.threads,
                options.page_in,
            )))
        });
        let collector = Collector {
            deferred: DeferredWalks::start(source.parking()?, to_unwinder.clone())?,
            source: Box::new(source),
            turn_ns: if is_slow { SLOW_TURN_NS } else { TURN_NS },
            process_labels: process_labels.clone(),
            process_table: process_table.clone(),
            processes,
            opener: files.opener.clone(),
            stacks,
            programs: resolver.programs.clone(),
            weights: weights.clone(),
            heap: heap.clone(),
            unwinder: to_unwinder,
            waiting: Default::default(),
        };
        let (bell, (requests, requested)) = (Arc::new(Bell::new()?), mpsc::channel());
        let requests = Requests(requests, bell.clone());
        Ok(Self {
            collecting: spawn("collector", move || collector.run(&requested, &bell))?,
            unwinding: spawn("unwinder", move || unwinder.run(&queue))?,
            symbolizing: spawn("symbolizer", move || {
                Symbolizer::run(&symbolizer, &new_frames)
            })?,
            resolver,
            files,
            capturer,
            weights,
            heap,
            _prepared: prepared,
            table_bytes: 0,
            process_labels,
            process_table,
            jobs,
            requests,
        })
    }

    pub(crate) fn progress(&self, elapsed: Duration) -> Progress {
        Progress {
            elapsed,
            events: lock(&self.weights).events,
            files: self.files.catalog.count(),
            stacks: self.resolver.stacks.count(),
            table_bytes: self.table_bytes,
        }
    }

    /// Adds events that did not come through the source.
    pub(crate) fn count(&self, records: &[WeightRecord]) {
        let mut weights = lock(&self.weights);
        for record in records {
            weights.add(record, &self.resolver.stacks);
        }
    }

    /// Says how a heap's blocks are sampled.
    pub(crate) fn weigh_heap(&self, sampling: HeapSampling) {
        lock(&self.heap).sampling = sampling;
    }

    /// Keeps each hit's own weight with its time.
    pub(crate) fn keep_amounts(&self) {
        lock(&self.weights).keeps_amounts = true;
    }

    pub(crate) fn request(&self, request: Request) {
        self.requests.send(request);
    }

    /// Waits until the stacks that the source has sent so far are known.
    pub(crate) fn catch_up(&self) {
        self.await_request(Request::CatchUp);
        self.resolver.programs.catch_up(PATIENCE);
    }

    fn await_request(&self, request: fn(mpsc::Sender<()>) -> Request) {
        let (done, dropped) = mpsc::channel();
        self.request(request(done));
        let _ = dropped.recv_timeout(PATIENCE);
    }

    /// Takes all that the source has left. It must have stopped taking samples.
    pub(crate) fn stop(self) -> Batch {
        drop((self.requests, self.jobs));
        let collected = (self.collecting.join()).unwrap_or_else(|_| Err(Error::thread_failed()));
        let failure = collected.err();
        let mut warnings =
            Vec::from_iter(failure.map(|error| format!("the recording ended early: {error}")));
        let published = self.unwinding.join().unwrap_or_default();
        warnings.extend(published.map(|error| format!("{error}; snapshots were used instead")));
        self.resolver.programs.catch_up(PATIENCE);
        self.resolver.stacks.close();
        let _ = self.symbolizing.join();

        warnings.extend(lock(&self.files.opener).descriptors.take_warning());
        let (events, losses, resolution) = lock(&self.weights).take();
        Batch {
            resolver: self.resolver,
            events,
            losses,
            heap: self.heap,
            resolution,
            processes: ProcessTable::take(self.process_table.as_deref()),
            process_labels: self.process_labels,
            overhead: Overhead::default(),
            warnings,
        }
    }
}

/// Reads each process through the first of its threads that is still there, and returns those.
fn read_mappings(threads: &[Thread], processes: &mut Processes) -> HashMap<u32, u32> {
    let mut read = HashMap::new();
    for thread in threads.iter().filter(|thread| thread.pid != 0) {
        if !read.contains_key(&thread.pid) && processes.read_live(thread.pid, thread.tid) {
            read.insert(thread.pid, thread.tid);
        }
    }
    read
}

/// Gives the source the tables of the files opened so far and of `expected`, or queues them.
fn prepare(
    unwinder: &mut Unwinder,
    expected: &[PathBuf],
    jobs: &mpsc::Sender<Job>,
) -> Vec<Arc<OpenedFile>> {
    let mut opener = lock(&unwinder.known_files.opener);
    let expected = expected
        .iter()
        .filter_map(|path| opener.open_path(path))
        .collect();
    let files = opener.take_newly_opened();
    drop(opener);

    unwinder.prepare_vdso();
    let begun = Instant::now();
    for file in files {
        if begun.elapsed() < PREPARATION_LIMIT {
            unwinder.prepare(&file);
        } else {
            let _ = jobs.send(Job::Meet(file));
        }
    }
    expected
}
