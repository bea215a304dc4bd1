//! Off-CPU mode, which records the time that threads are blocked, and wall mode, which adds samples
//! of their time on a CPU.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use rootward_kernel::abi::{
    KEY_LOST_HOOK, KEY_NONE, KEY_PROVISIONAL, KEY_RECORDED, RECORD_WEIGHT, Sleeper, WeightRecord,
};
use rootward_kernel::event::Plan;
use rootward_kernel::{
    MORE_THREADS, Settings, SleeperHook, WaitHooks, WaitSettings, has_kprobes, tracepoints,
};
use rootward_profile::Profile;
use rootward_symbols::KernelNames;
use rootward_unwind::Ending;
use rustc_hash::FxHashMap;

use super::{Mode, total};
use crate::arch::kernel::INTERRUPT_STUBS;
use crate::assemble::Assembler;
use crate::assemble::waits::{WaitLayout, sample_types};
use crate::config::is_forced;
use crate::pipeline::{Batch, Pipeline, Request, Stillness};
use crate::process::live_stack;
use crate::source::bpf::Engine;
use crate::store::{FinishedBy, UserFrames};
use crate::summary::hottest;
use crate::target::OpenTarget;
use crate::{Error, ErrorKind, Summary};

/// Marks the keys that user space makes for open waits. BPF's provisional keys have a scratch
/// slot's number in their high bits, which never reaches bit 62, so the two cannot collide.
const OUR_KEYS: u64 = KEY_RECORDED | 1 << 62 | KEY_PROVISIONAL;

/// The indexes of two sample types: all recorded time, and time on a CPU.
const TIME: usize = 1;
const RUNNING: usize = 4;

/// The part of a recorder's settings that concerns waits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WaitOptions {
    pub(crate) wakers: bool,
    pub(crate) shortest: Duration,
}

pub(crate) struct OffCpu {
    /// `None` if the waits come from perf.
    settings: Option<WaitSettings>,
    /// For wall time, the clock that samples running threads.
    clock: Option<Plan>,
    hooks: Option<WaitHooks>,
    page_in: bool,
}

impl OffCpu {
    pub(crate) fn new(
        options: WaitOptions,
        clock: Option<Plan>,
        page_in: bool,
    ) -> Result<Self, Error> {
        Ok(Self {
            settings: Some(settings(options, clock.is_some())?),
            clock,
            hooks: None,
            page_in,
        })
    }

    pub(crate) fn without_hooks(clock: Option<Plan>) -> Self {
        Self {
            settings: None,
            clock,
            hooks: None,
            page_in: false,
        }
    }
}

impl Mode for OffCpu {
    fn sampled_event(&self) -> Option<&Plan> {
        self.clock.as_ref()
    }

    fn configure(&self, settings: &mut Settings) {
        settings.waits.clone_from(&self.settings);
    }

    fn attach(&mut self, engine: &mut Engine, _target: &OpenTarget) -> Result<(), Error> {
        let start = |settings| WaitHooks::start(engine.bpf.clone(), settings);
        self.hooks = self.settings.as_ref().map(start).transpose()?;
        Ok(())
    }

    fn warning(&self) -> Option<String> {
        self.hooks.as_ref()?.left_threads_out().then(|| {
            format!(
                "some threads' waits are missing: over {MORE_THREADS} threads began after the \
                 start and lived at once. Attach with -p once they have begun."
            )
        })
    }

    fn held_keys(&self) -> Result<Vec<u64>, Error> {
        Ok(self
            .hooks
            .as_ref()
            .map_or(Ok(Vec::new()), WaitHooks::held_keys)?)
    }

    fn detach(&mut self, engine: &Engine) -> Result<Vec<WeightRecord>, String> {
        let close = |hooks| close(hooks, &engine.pipeline, self.page_in);
        let open = self.hooks.take().map_or(Ok(Vec::new()), close);
        open.map_err(|error| format!("waits that had not ended are missing: {error}"))
    }

    fn lay_out(&self, batch: &Batch, sampled: Option<&Plan>) -> (Profile, Summary) {
        let wall = self.clock.is_some();
        let mut assembler = Assembler::new(sample_types(wall), &batch.resolver);
        let waits = WaitLayout::add_all(
            &mut assembler,
            &batch.events,
            batch.losses,
            self.clock.as_ref(),
        );
        let (mut profile, mut summary) = assembler.finish(batch.warnings.clone());
        profile.default_sample_type = TIME;
        summary.waits = Some(waits.summarise(&profile));
        summary.cpu_seconds = wall.then(|| total(&profile, RUNNING) as f64 / 1e9);
        summary.hottest = hottest(&profile, TIME, 10);
        summary.event = match sampled {
            Some(plan) => format!("wall time, with {plan} while running"),
            None => "blocked time".into(),
        };
        if self
            .settings
            .as_ref()
            .is_some_and(|it| it.interrupt_entries.is_some())
        {
            summary.event.push_str(", with wakers");
        }
        (profile, summary)
    }
}

fn settings(options: WaitOptions, for_cpu: bool) -> Result<WaitSettings, Error> {
    let names = std::cell::LazyCell::new(KernelNames::load);
    let hook = if is_forced("switch-out") {
        SleeperHook::SwitchOut
    } else if tracepoints().iter().any(|name| name == "sched_exit_tp") {
        SleeperHook::Tracepoint
    } else {
        let mut spellings = names
            .functions()
            .map(|(_, name)| name)
            .filter(|name| !name.ends_with(".cold"));
        let function = spellings.find(|name| name.split('.').next() == Some("finish_task_switch"));
        function
            .filter(|_| has_kprobes())
            .map_or(SleeperHook::SwitchOut, |name| {
                SleeperHook::Kprobe(name.into())
            })
    };
    Ok(WaitSettings {
        for_cpu,
        shortest: options.shortest,
        interrupt_entries: options
            .wakers
            .then(|| interrupt_entries(&names))
            .transpose()?,
        hook,
    })
}

/// The addresses of the kernel's interrupt entry stubs. Those of exceptions are left out,
/// because an exception is the thread's own doing.
fn interrupt_entries(names: &KernelNames) -> Result<Vec<Range<u64>>, Error> {
    let address = |wanted| {
        names
            .functions()
            .find(|(_, name)| *name == wanted)
            .map(|(address, _)| address)
    };
    let entries = INTERRUPT_STUBS
        .iter()
        .map(|&[start, end]| Some(address(start)?..address(end)?));
    Option::from_iter(entries).ok_or_else(|| {
        let cause = names
            .advice()
            .unwrap_or("its interrupt entries have unknown names".into());
        let message =
            format!("wakers need the kernel's symbols, to tell interrupts from threads: {cause}");
        Error::new(ErrorKind::Unsupported, message)
    })
}

/// Ends the recording of waits, and gives those that were still open.
fn close(hooks: WaitHooks, pipeline: &Pipeline, page_in: bool) -> Result<Vec<WeightRecord>, Error> {
    // The walks come before the waits are closed. A wait that is still open then shows that its
    // thread has not run, and so that the walk read the stack and the heap as the thread left them.
    let holds = Arc::new(AtomicBool::new(true));
    let stillness = Stillness { holds, page_in };
    let sleepers = hooks.stop_clock()?.into_iter();
    let keys = sleepers.map(|it| (u64::from(it.task), walk_sleeper(pipeline, &it, &stillness)));
    let keys = FxHashMap::from_iter(keys);
    pipeline.catch_up();
    stillness.holds.store(false, SeqCst);

    let open = hooks.close()?.into_iter().map(|mut open| {
        if open.event.place.stack == KEY_NONE {
            open.event.place.stack = keys.get(&open.task).copied().unwrap_or(KEY_LOST_HOOK);
        }
        WeightRecord {
            kind: RECORD_WEIGHT.into(),
            time_ns: open.time_ns,
            event: open.event,
            weight: open.weight,
        }
    });
    Ok(open.collect())
}

/// Returns the key that the thread's stack will have.
fn walk_sleeper(pipeline: &Pipeline, sleeper: &Sleeper, stillness: &Stillness) -> u64 {
    let (key, stacks) = (
        OUR_KEYS | u64::from(sleeper.task) << 2,
        &pipeline.resolver.stacks,
    );
    let thread = (sleeper.pid, sleeper.tid);
    let begun = live_stack::begin(key, thread, sleeper.cursor, sleeper.stack_end);
    match Ending::from_code(sleeper.ending) {
        _ if sleeper.has_user_stack == 0 => {}
        Some(Ending::Stepped) | None => {
            let pages = live_stack::copy(&begun.header, stillness.page_in);
            pipeline.request(Request::Walk(begun, pages, stillness.clone()));
        }
        Some(ending) => stacks.add_user(
            &begun.header,
            UserFrames::new([].into(), ending, FinishedBy::Bpf),
        ),
    }
    let user_key = if sleeper.has_user_stack == 0 {
        KEY_NONE
    } else {
        key
    };
    let frames = sleeper.kernel.iter().take(sleeper.kernel_count as usize);
    stacks.add_kernel(key | 2, frames.copied().collect(), user_key, u64::MAX);
    key | 2
}
