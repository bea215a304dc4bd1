//! What every kind of recording runs on: the loaded programs, and the threads that turn their keys
//! into named stacks.

mod cut;
mod told;

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rootward_kernel::abi::{Event, Weight};
use rootward_kernel::{
    Bpf, Confinement, Counts, Follow, Hotplug, Parking, Records, Settings, SideBand,
    SyscallFinisher, Tables, Watched,
};
use rootward_unwind::{TableCache, Walker};
use rustix::event::{EventfdFlags, eventfd};

use crate::collector::{Collector, Request, SLOW_TURN_NS, TURN_NS};
use crate::files::{Catalog, OpenedFile, Opener};
use crate::finisher::{Finisher, Job, Queue};
use crate::jit::Jit;
use crate::known_files::KnownFiles;
use crate::memory::Room;
use crate::names::Namer;
use crate::processes::{Census, Processes};
use crate::publisher::Publisher;
use crate::recorder::is_forced;
use crate::runtimes::Runtimes;
use crate::stacks::Stacks;
use crate::sweeper::Sweeper;
use crate::target::Followed;
use crate::weights::{Losses, Weights};
use crate::{Error, Overhead, Recorder, descriptors, lock, spawn};

/// Tables that are not ready after this long are built while recording.
const PREPARATION_LIMIT: Duration = Duration::from_secs(3);
/// A file system that does not answer must not hold up the caller for good.
const PATIENCE: Duration = Duration::from_secs(10);

/// The way to the collector. Dropping it stops that thread, and the others follow.
struct Requests(mpsc::Sender<Request>, Arc<OwnedFd>);

impl Requests {
    fn send(&self, request: Request) {
        let _ = self.0.send(request);
        let _ = rustix::io::write(&self.1, &1u64.to_ne_bytes());
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        self.send(Request::Stop);
    }
}

pub(crate) struct Engine {
    pub(crate) bpf: Arc<Bpf>,
    pub(crate) stacks: Arc<Stacks>,
    pub(crate) weights: Arc<Mutex<Weights>>,
    pub(crate) namer: Arc<Mutex<Namer>>,
    pub(crate) warnings: Vec<String>,
    pub(crate) opener: Arc<Mutex<Opener>>,
    /// A key means a file only while the file is open.
    _prepared: Vec<Arc<OpenedFile>>,
    pub(crate) catalog: Arc<Catalog>,
    /// The kernel memory that tables took at the last release, in bytes.
    pub(crate) table_bytes: usize,
    census: Option<Arc<Mutex<Census>>>,
    told: told::Told,
    jobs: mpsc::Sender<Job>,
    requests: Requests,
    collecting: JoinHandle<Result<(), Error>>,
    finishing: JoinHandle<Option<rootward_kernel::Error>>,
    naming: JoinHandle<()>,
}

/// All that an engine gathered.
pub(crate) struct Harvest {
    pub(crate) stacks: Arc<Stacks>,
    pub(crate) events: Vec<(Event, Weight)>,
    pub(crate) losses: Losses,
    pub(crate) census: Option<Arc<Mutex<Census>>>,
    pub(crate) namer: Arc<Mutex<Namer>>,
    pub(crate) overhead: Overhead,
    pub(crate) warnings: Vec<String>,
}

impl Engine {
    /// Follows the target and readies its tables, and those of `expected`. No hook is attached.
    pub(crate) fn start(
        recorder: &Recorder,
        settings: &Settings,
        target: &Followed,
        mut expected: Vec<PathBuf>,
    ) -> Result<Self, Error> {
        check_proc()?;
        let told = told::Told::new();
        let making_side_band = spawn("rings", SideBand::new)?;
        let bpf = Arc::new(Bpf::load(settings)?);
        let known_files = KnownFiles {
            surveys: Arc::default(),
            opener: Arc::new(Mutex::new(Opener::new(bpf.clone()))),
            catalog: Arc::new(Catalog::new(Runtimes::new(recorder))),
            cache: Arc::new(TableCache::new(recorder.cache_dir.clone())),
        };
        let mut warnings = Vec::new();
        if !bpf.finds_mappings() && !settings.snapshots_only {
            warnings.push(
                "BPF cannot find mappings on this kernel, so every walk is a snapshot, which costs \
                 more and ends 1 MiB up the stack"
                    .into(),
            );
        }
        let mut side_band = making_side_band
            .join()
            .map_err(|_| Error::thread_failed())??;
        let jit = Jit::start()?;
        let mut processes = Processes::new(known_files.opener.clone(), Some(jit.clone()));
        warnings.extend(watch(target, &bpf, &mut side_band, &mut processes)?);
        if let Followed::Command(launch) = target {
            expected.extend(launch.expected_files());
        }

        let (to_name, unnamed) = mpsc::channel();
        let stacks = Arc::new(Stacks::new(to_name, jit));
        let mut finisher = Finisher {
            known_files: known_files.clone(),
            publisher: Publisher::new(Tables::new(bpf.clone())),
            stacks: stacks.clone(),
            backlog: Arc::default(),
            eager: !recorder.is_continuous
                && matches!(target, Followed::Command(_) | Followed::Processes(_)),
            walker: Walker::default(),
            trouble: None,
        };
        let (jobs, queue) = mpsc::channel();
        let prepared = prepare(&mut finisher, &expected, &jobs);
        let to_finisher = Queue {
            jobs: jobs.clone(),
            backlog: finisher.backlog.clone(),
            backlog_limit: Room::snapshots(),
        };

        let weights = Arc::<Mutex<Weights>>::default();
        let census = recorder.is_continuous.then(Arc::default);
        let is_slow = recorder.is_continuous
            && settings.waits.is_none()
            && settings.frequency.is_some_and(|hertz| hertz < 100);
        let collector = Collector {
            bpf: bpf.clone(),
            turn_ns: if is_slow { SLOW_TURN_NS } else { TURN_NS },
            census: census.clone(),
            records: Records::new(&bpf)?,
            side_band,
            hotplug: Hotplug::watch(),
            sampler: None,
            counts: Counts::new(bpf.clone()),
            processes,
            opener: known_files.opener.clone(),
            stacks: stacks.clone(),
            weights: weights.clone(),
            sweeper: Sweeper::start(Parking::new(bpf.clone())?, to_finisher.clone())?,
            syscall_finisher: SyscallFinisher::new(bpf.clone()),
            finisher: to_finisher,
            waiting: Default::default(),
        };
        let bell =
            eventfd(0, EventfdFlags::CLOEXEC).map_err(|e| Error::system("make an eventfd", e))?;
        let (bell, (requests, requested)) = (Arc::new(bell), mpsc::channel());
        let requests = Requests(requests, bell.clone());
        let namer = Arc::new(Mutex::new(Namer::new(
            known_files.catalog.clone(),
            recorder,
        )));
        let shared_namer = namer.clone();
        Ok(Self {
            collecting: spawn("collector", move || collector.run(&requested, &bell))?,
            finishing: spawn("finisher", move || finisher.run(&queue))?,
            naming: spawn("namer", move || Namer::run(&shared_namer, &unnamed))?,
            bpf,
            stacks,
            weights,
            namer,
            warnings,
            opener: known_files.opener,
            _prepared: prepared,
            catalog: known_files.catalog,
            table_bytes: 0,
            census,
            told,
            jobs,
            requests,
        })
    }

    pub(crate) fn progress(&self, elapsed: Duration) -> crate::Progress {
        crate::Progress {
            elapsed,
            events: lock(&self.weights).events,
            files: self.catalog.count(),
            stacks: self.stacks.count(),
            table_bytes: self.table_bytes,
        }
    }

    /// What keeps a uprobe's breakpoints to the target, where the kernel can tell it from others.
    pub(crate) fn confine_uprobes(&mut self, target: &Followed) -> Option<Confinement> {
        if target.follow() != Follow::Marked || is_forced("uprobes-everywhere") {
            return None;
        }
        let launcher = target.launch().map(|launch| launch.parent_tid);
        let confinement = Confinement::new(self.bpf.clone(), launcher);
        let warning = |fix| format!("the probe slowed every process that maps its file: {fix}");
        self.warnings
            .extend(confinement.as_ref().err().map(warning));
        self.told.confinement = confinement.ok();
        self.told.confinement.clone()
    }

    pub(crate) fn request(&self, request: Request) {
        self.requests.send(request);
    }

    /// Waits until the stacks that BPF has sent so far are known.
    pub(crate) fn catch_up(&self) {
        self.await_request(Request::CatchUp);
    }

    fn await_request(&self, request: fn(mpsc::Sender<()>) -> Request) {
        let (done, dropped) = mpsc::channel();
        self.request(request(done));
        let _ = dropped.recv_timeout(PATIENCE);
    }

    /// Takes all that is left in the kernel. The hooks must have been detached.
    pub(crate) fn stop(mut self) -> Harvest {
        drop((self.requests, self.jobs));
        let mut warnings = self.warnings;
        let collected = self
            .collecting
            .join()
            .unwrap_or_else(|_| Err(Error::thread_failed()));
        warnings.extend(
            collected
                .err()
                .map(|error| format!("the recording ended early: {error}")),
        );
        let published = self.finishing.join().unwrap_or_default();
        warnings.extend(published.map(|error| format!("{error}; snapshots were used instead")));
        self.stacks.close();
        let _ = self.naming.join();

        warnings.extend(self.told.take_warnings(&self.bpf));
        warnings.extend(lock(&self.opener).descriptors.take_warning());
        warnings.extend(lock(&self.weights).take_warning());
        let (events, losses) = lock(&self.weights).take();
        Harvest {
            events,
            losses,
            overhead: self.told.take_overhead(&self.bpf),
            census: self.census,
            stacks: self.stacks,
            namer: self.namer,
            warnings,
        }
    }
}

/// Files are found through `/proc/PID`, so it must number processes as we do.
fn check_proc() -> Result<(), Error> {
    let ours = PathBuf::from(std::process::id().to_string());
    if std::fs::read_link("/proc/self").is_ok_and(|shown| shown == ours) {
        return Ok(());
    }
    Err(Error::new(
        crate::ErrorKind::Unsupported,
        "/proc is missing, or belongs to another PID namespace: mount it (`mount -t proc proc /proc`)",
    ))
}

/// Marks the target, and has perf report its mappings. May give a warning.
fn watch(
    target: &Followed,
    bpf: &Bpf,
    side_band: &mut SideBand,
    processes: &mut Processes,
) -> Result<Option<String>, Error> {
    let mut warning = None;
    match target {
        Followed::Command(launch) => {
            return Ok(side_band
                .watch(Watched::Thread(launch.parent_tid))
                .map(|()| None)?);
        }
        Followed::Machine => return Ok(side_band.watch(Watched::Everyone).map(|()| None)?),
        Followed::Cgroup { directory, .. } => {
            warning = side_band.watch(Watched::Cgroup(directory.as_fd())).err().map(|_| {
                "perf cannot watch this cgroup (is its controller in a v1 hierarchy?), so a short \
                 process that joins it from outside may be gone before its files are found"
                    .to_owned()
            });
        }
        Followed::Processes(running) => {
            for (pid, _) in running {
                bpf.mark_process(*pid)?;
            }
        }
    }
    let mut threads = bpf.target_threads()?;
    let mut unwatched = 0;
    if warning.is_some() || matches!(target, Followed::Processes(_)) {
        // If descriptors run out, each process's first thread is the one most worth having.
        threads.sort_by_key(|thread| thread.pid != thread.tid);
        let spare = descriptors::limit() as usize / 2;
        for thread in &threads {
            if side_band.descriptor_count() < spare {
                side_band.watch(Watched::Thread(thread.tid))?;
            } else {
                unwatched += 1;
            }
        }
    }
    let mut read = HashSet::new();
    for thread in threads.iter().filter(|thread| thread.pid != 0) {
        if !read.contains(&thread.pid) && processes.read_live(thread.pid, thread.tid) {
            read.insert(thread.pid);
        }
    }
    Ok(warning.or((unwatched > 0).then(|| {
        format!(
            "there are too few descriptors to follow what {unwatched} threads map, so their new code \
             is found late: raise `ulimit -n`, or record their cgroup"
        )
    })))
}

/// Gives BPF the tables of the files opened so far and of `expected`, or queues them.
fn prepare(
    finisher: &mut Finisher,
    expected: &[PathBuf],
    jobs: &mpsc::Sender<Job>,
) -> Vec<Arc<OpenedFile>> {
    let mut opener = lock(&finisher.known_files.opener);
    let expected = expected
        .iter()
        .filter_map(|path| opener.open_path(path))
        .collect();
    let files = opener.take_newly_opened();
    drop(opener);

    finisher.prepare_vdso();
    let begun = Instant::now();
    for file in files {
        if begun.elapsed() < PREPARATION_LIMIT {
            finisher.prepare(&file);
        } else {
            let _ = jobs.send(Job::Meet(file));
        }
    }
    expected
}
