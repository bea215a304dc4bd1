//! The target's processes that have generated code, and what each runtime keeps of them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rootward_kernel::MappedCode;
use rootward_kernel::abi::{QuestionRecord, UserRecord};
use rootward_unwind::state::{CLAIMANT_LIMIT, Descriptor};
use rustc_hash::FxHashMap;

use super::sightings::Sightings;
use super::{CodeNames, RuntimeProcess, RuntimeSet};
use crate::modules::{Catalog, is_shared_memory};
use crate::process::{AddressSpace, Backing, LINGER_NS, Lifetime, Moment, Watcher, address_of};
use crate::store::Stacks;
use crate::support::Urgency;
use crate::{Error, lock, monotonic_ns, spawn};

/// How often runtimes look at their processes, and how often where events are sparse.
const TEND_EVERY: Duration = Duration::from_millis(50);
const TEND_SLOWLY: Duration = Duration::from_millis(250);
/// More questions than this are dropped, should a process's memory be slow to read.
const MOST_QUESTIONS: usize = 1 << 15;
/// A question that a runtime may yet answer is put once more after this time, or for a profile.
const ASK_AGAIN_NS: u64 = 1_000_000_000;
const MOST_UNANSWERED: usize = 1 << 12;

/// What a runtime's steps have asked, with what it takes to find the runtime and keep its answer.
pub(crate) struct Question {
    pub(crate) record: QuestionRecord,
    pub(crate) bytes: Vec<u8>,
    pub(crate) space: Arc<AddressSpace>,
    pub(crate) stacks: Arc<Stacks>,
}

enum Job {
    Answer(Box<Question>),
    /// Have runtimes read what their claims need, so that no snapshots pile up while they do.
    Prepare(Moment, u32, Arc<AddressSpace>),
    /// Drop this sender once runtimes have read all that a profile needs.
    CatchUp(Sender<()>),
}

/// What one process runs, from when it is met to its exit or exec.
pub(crate) struct Program {
    lifetime: Arc<Lifetime>,
    /// What each runtime keeps of it, with the runtime's number.
    parts: Mutex<Vec<(u32, Arc<dyn RuntimeProcess>)>>,
    is_sampled: AtomicBool,
    is_prepared: AtomicBool,
    /// When it last mapped a file.
    mapped_ns: AtomicU64,
    /// Its files have been searched for runtimes as they were at this time.
    searched_ns: Mutex<u64>,
    /// The address space under which its claims were last given out, or 0.
    address_space: AtomicU64,
    sightings: Mutex<Sightings>,
}

impl Program {
    /// What can name its generated code, as far as that is known now. A runtime that was found by
    /// its file knows best, and those come last.
    pub(crate) fn code_names(&self) -> Option<Box<dyn CodeNames>> {
        self.parts()
            .into_iter()
            .rev()
            .find_map(|(_, part)| part.code_names())
    }

    pub(crate) fn has_kept_since(&self, time_ns: u64) -> bool {
        self.parts()
            .iter()
            .all(|(_, part)| part.has_kept_since(time_ns))
    }

    /// Whether what is now at an address, given by its hash, is known to have been there at a time.
    pub(crate) fn was_there(&self, address: u64, hash: u64, time_ns: u64) -> bool {
        let from_ns = lock(&self.sightings).note(address, hash, monotonic_ns());
        from_ns.is_some_and(|it| it <= time_ns)
    }

    fn parts(&self) -> Vec<(u32, Arc<dyn RuntimeProcess>)> {
        lock(&self.parts).clone()
    }
}

pub(crate) struct Programs {
    runtimes: Arc<RuntimeSet>,
    catalog: Arc<Catalog>,
    /// The programs that have run under each PID, oldest first.
    by_pid: Mutex<FxHashMap<u32, Vec<Arc<Program>>>>,
    /// The address spaces of ended programs, whose claims have yet to be withdrawn.
    ended: Mutex<Vec<u64>>,
    /// When the last release was.
    released_ns: AtomicU64,
    /// Dropping it ends the thread.
    jobs: SyncSender<Job>,
}

impl Programs {
    pub(crate) fn start(
        runtimes: Arc<RuntimeSet>,
        catalog: Arc<Catalog>,
        is_slow: bool,
    ) -> Result<Arc<Self>, Error> {
        let (jobs, queue) = mpsc::sync_channel(MOST_QUESTIONS);
        let programs = Arc::new(Self {
            runtimes,
            catalog,
            by_pid: Mutex::default(),
            ended: Mutex::default(),
            released_ns: AtomicU64::new(0),
            jobs,
        });
        let weak = Arc::downgrade(&programs);
        let pause = if is_slow { TEND_SLOWLY } else { TEND_EVERY };
        spawn("runtimes", move || Self::run(&weak, &queue, pause))?;
        Ok(programs)
    }

    pub(crate) fn ask(&self, question: Question) {
        if !question.stacks.keep_bytes(question.record.key) {
            let _ = self.jobs.try_send(Job::Answer(question.into()));
        }
    }

    /// Waits until the questions so far have their answers.
    pub(crate) fn catch_up(&self, patience: Duration) {
        let (done, dropped) = mpsc::channel();
        if self.jobs.try_send(Job::CatchUp(done)).is_ok() {
            let _ = dropped.recv_timeout(patience);
        }
    }

    /// The name that a runtime has for a thread.
    pub(crate) fn thread_name(&self, pid: u32, tid: u32, kernel_name: &str) -> Option<String> {
        let programs = lock(&self.by_pid).get(&pid)?.clone();
        let mut parts = programs.iter().rev().flat_map(|it| it.parts());
        parts.find_map(|(_, part)| part.thread_name(tid, kernel_name))
    }

    pub(crate) fn get(&self, moment: Moment) -> Option<Arc<Program>> {
        let by_pid = lock(&self.by_pid);
        let mut programs = by_pid.get(&moment.pid)?.iter();
        programs
            .find(|it| it.lifetime.lasts_until(moment.time_ns))
            .cloned()
    }

    /// What runtimes claim of the generated code in a snapshot's process, whose mappings were
    /// `space`. Runtimes that claim all of it come last.
    pub(crate) fn claims(
        &self,
        snapshot: &UserRecord,
        address_space: u64,
        space: &AddressSpace,
    ) -> Vec<Descriptor> {
        let UserRecord {
            pid, tid, time_ns, ..
        } = *snapshot;
        let program = self.search(Moment { pid, time_ns }, tid, space);
        let claims = program.parts().into_iter().filter_map(|(number, part)| {
            let mut claims = part.claims(space)?;
            claims.runtime = number;
            Some(claims)
        });
        let mut claims = Vec::from_iter(claims);
        claims.sort_by_key(|it| it.claims_without_cfi);
        claims.truncate(CLAIMANT_LIMIT);
        let before = program.address_space.swap(address_space, Relaxed);
        lock(&self.ended).extend(Some(before).filter(|&it| it != 0 && it != address_space));
        claims
    }

    /// The address spaces whose claims no longer hold.
    pub(crate) fn take_ended(&self) -> Vec<u64> {
        std::mem::take(&mut lock(&self.ended))
    }

    /// Forgets the programs that had ended by the last call.
    pub(crate) fn release(&self) {
        let last_ns = self.released_ns.swap(monotonic_ns(), Relaxed);
        self.keep_only(|program| program.lifetime.lasts_until(last_ns));
        let parts = self.all().into_iter().flat_map(|it| it.parts());
        parts.for_each(|(_, part)| part.release());
    }

    fn run(programs: &Weak<Self>, queue: &Receiver<Job>, pause: Duration) -> Option<()> {
        // Even under load, code must be read before its runtime frees it.
        let _urgency = Urgency::begin();
        let mut next_look = Instant::now() + pause;
        let mut unanswered = VecDeque::new();
        loop {
            match queue.recv_timeout(next_look.saturating_duration_since(Instant::now())) {
                Ok(Job::Answer(question)) => {
                    let may_come = programs.upgrade()?.answer(&question);
                    if may_come && unanswered.len() < MOST_UNANSWERED {
                        unanswered.push_back(question);
                    }
                }
                Ok(Job::Prepare(moment, tid, space)) => {
                    for (_, part) in programs.upgrade()?.search(moment, tid, &space).parts() {
                        part.claims(&space);
                    }
                }
                Ok(Job::CatchUp(_done)) => {
                    programs.upgrade()?.ask_again(&mut unanswered, u64::MAX);
                    let all = programs.upgrade()?.all();
                    let parts = all.iter().flat_map(|it| it.parts());
                    parts.for_each(|(_, part)| part.catch_up());
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return None,
            }
            if Instant::now() >= next_look {
                let due_ns = monotonic_ns().saturating_sub(ASK_AGAIN_NS);
                programs.upgrade()?.ask_again(&mut unanswered, due_ns);
                programs.upgrade()?.tend();
                next_look = Instant::now() + pause;
            }
        }
    }

    fn ask_again(&self, unanswered: &mut VecDeque<Box<Question>>, until_ns: u64) {
        while let Some(question) = unanswered.pop_front_if(|it| it.record.time_ns <= until_ns) {
            self.answer(&question);
        }
    }

    /// Returns whether there is no answer now, but may be one later.
    fn answer(&self, question: &Question) -> bool {
        let QuestionRecord {
            runtime,
            key,
            pid,
            tid,
            time_ns,
            ..
        } = question.record;
        if question.stacks.keep_bytes(key) {
            return false;
        }
        let program = self.search(Moment { pid, time_ns }, tid, &question.space);
        program.is_sampled.store(true, Relaxed);
        let Some((_, part)) = program.parts().into_iter().find(|it| it.0 == runtime) else {
            return false;
        };
        let Some(answer) = part.answer(tid, &question.bytes) else {
            return part.may_answer_later();
        };
        question.stacks.add_answer(key, answer);
        false
    }

    /// Meets a program, and the runtimes whose files it has mapped.
    fn search(&self, moment: Moment, tid: u32, space: &AddressSpace) -> Arc<Program> {
        let program = self.meet(moment, tid);
        let mut searched_ns = lock(&program.searched_ns);
        if *searched_ns <= program.mapped_ns.load(Relaxed) && space.iter().next().is_some() {
            *searched_ns = moment.time_ns.max(*searched_ns);
            self.find_runtimes(&program, tid, space);
        }
        drop(searched_ns);
        program
    }

    fn find_runtimes(&self, program: &Program, tid: u32, space: &AddressSpace) {
        for mapping in space.iter() {
            let Backing::File(file) = &mapping.backing else {
                continue;
            };
            let Some((number, file)) = self.runtimes.file(&self.catalog.contents(file)) else {
                continue;
            };
            if lock(&program.parts).iter().all(|part| part.0 != number) {
                let load_bias = mapping.base().wrapping_sub(file.descriptor().code_shift);
                let part = file.follow(&program.lifetime, tid, load_bias);
                lock(&program.parts).extend(part.map(|part| (number, part)));
            }
        }
    }

    fn all(&self) -> Vec<Arc<Program>> {
        Vec::from_iter(lock(&self.by_pid).values().flatten().cloned())
    }

    fn meet(&self, moment: Moment, tid: u32) -> Arc<Program> {
        self.get(moment).unwrap_or_else(|| {
            let lifetime = Arc::new(Lifetime::new(moment));
            let runtimes = self.runtimes.iter();
            let parts =
                runtimes.filter_map(|(number, it)| Some((number, it.follow(&lifetime, tid)?)));
            let new = Arc::new(Program {
                parts: Mutex::new(parts.collect()),
                lifetime,
                is_sampled: false.into(),
                is_prepared: false.into(),
                mapped_ns: 0.into(),
                searched_ns: 0.into(),
                address_space: 0.into(),
                sightings: Mutex::default(),
            });
            let mut by_pid = lock(&self.by_pid);
            let programs = by_pid.entry(moment.pid).or_default();
            // Another thread may have met it meanwhile.
            let known = programs
                .iter()
                .find(|it| it.lifetime.lasts_until(moment.time_ns));
            known.cloned().unwrap_or_else(|| {
                programs.push(new.clone());
                new
            })
        })
    }

    fn tend(&self) {
        for program in self.all() {
            if !program.lifetime.is_running() {
                self.end_claims(&program);
            }
            program.parts().iter().for_each(|(_, part)| part.tend());
        }
        let long_ago_ns = monotonic_ns().saturating_sub(LINGER_NS);
        self.keep_only(|it| it.is_sampled.load(Relaxed) || it.lifetime.lasts_until(long_ago_ns));
    }

    fn end_claims(&self, program: &Program) {
        let address_space = program.address_space.swap(0, Relaxed);
        lock(&self.ended).extend(Some(address_space).filter(|&it| it != 0));
    }

    fn keep_only(&self, is_wanted: impl Fn(&Program) -> bool) {
        lock(&self.by_pid).retain(|_, programs| {
            let gone = programs.extract_if(.., |program| !is_wanted(program));
            gone.for_each(|program| self.end_claims(&program));
            !programs.is_empty()
        });
    }
}

impl Watcher for Programs {
    /// A process is met as it maps generated code, so that runtimes can open what they will need
    /// while it is alive.
    fn mapped(&self, moment: Moment, tid: u32, code: &MappedCode) {
        let path = code.path.as_os_str();
        let is_kernels = ["[vdso]", "[vsyscall]", "[uprobes]"]
            .iter()
            .any(|it| path == *it);
        let is_generated = (code.numbers.inode == 0 && !is_kernels) || is_shared_memory(&code.path);
        let is_wanted = is_generated || self.runtimes.iter().any(|(_, it)| it.wants(code));
        let met = is_wanted.then(|| self.meet(moment, tid));
        if let Some(program) = met.or_else(|| self.get(moment)) {
            if !is_generated {
                program.mapped_ns.fetch_max(moment.time_ns, Relaxed);
            }
            program
                .parts()
                .iter()
                .for_each(|(_, part)| part.mapped(tid, code));
        }
    }

    fn generated(&self, moment: Moment, tid: u32, space: &Arc<AddressSpace>) {
        if (self.get(moment)).is_some_and(|it| !it.is_prepared.swap(true, Relaxed)) {
            let _ = self.jobs.try_send(Job::Prepare(moment, tid, space.clone()));
        }
    }

    fn replaced(&self, moment: Moment) {
        if let Some(program) = self.get(moment) {
            program.lifetime.end_at(moment.time_ns);
        }
    }

    fn sampled(&self, moment: Moment, tid: u32, frames: &[u64]) {
        if frames.iter().any(|&frame| address_of(frame).is_some()) {
            let program = self.meet(moment, tid);
            program.is_sampled.store(true, Relaxed);
            program
                .parts()
                .iter()
                .for_each(|(_, part)| part.sampled(frames));
        }
    }
}
