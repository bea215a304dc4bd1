//! Starts and ends the recording of waits.

use std::ops::Range;

use rootward_kernel::abi::{
    Event, KEY_LOST_HOOK, KEY_NONE, KEY_PROVISIONAL, KEY_RECORDED, Sleeper, Weight,
};
use rootward_kernel::{
    MORE_THREADS, SleeperHook, WaitHooks, WaitSettings, has_kprobes, tracepoints,
};
use rootward_symbols::KernelNames;
use rootward_unwind::Ending;
use rustc_hash::FxHashMap;

use crate::collector::Request;
use crate::engine::Engine;
use crate::recorder::is_forced;
use crate::runtimes::Blocked;
use crate::snapshot::Pages;
use crate::stacks::{FinishedBy, UserHalf};
use crate::{Error, ErrorKind, Mode, Recorder, live_stack};

/// BPF's provisional keys hold a scratch slot's number here, and no slot has this one.
const OUR_KEYS: u64 = KEY_RECORDED | 1 << 62 | KEY_PROVISIONAL;

pub(crate) fn settings(recorder: &Recorder) -> Result<WaitSettings, Error> {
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
        for_cpu: recorder.mode == Mode::Wall,
        shortest: recorder.min_wait,
        interrupt_entries: recorder
            .wakers
            .then(|| interrupt_entries(&names))
            .transpose()?,
        hook,
    })
}

/// The kernel's entry stubs: first those of exceptions, which are a thread's own, then these.
fn interrupt_entries(names: &KernelNames) -> Result<Range<u64>, Error> {
    let address = |wanted| {
        names
            .functions()
            .find(|(_, name)| *name == wanted)
            .map(|(address, _)| address)
    };
    let entries = address("asm_common_interrupt").zip(address("__irqentry_text_end"));
    entries.map(|(start, end)| start..end).ok_or_else(|| {
        let cause = names
            .advice()
            .unwrap_or("its interrupt entries have unknown names".into());
        let message =
            format!("wakers need the kernel's symbols, to tell interrupts from threads: {cause}");
        Error::new(ErrorKind::Unsupported, message)
    })
}

/// What the user must be told of the waits that were left out, if any were.
pub(crate) fn warning(hooks: &WaitHooks) -> Option<String> {
    hooks.left_threads_out().then(|| {
        format!(
            "some threads' waits are missing: over {MORE_THREADS} threads began after the start \
             and lived at once. Attach with -p once they have begun."
        )
    })
}

/// Ends the recording of waits, and gives those that were still open.
pub(crate) fn close(
    hooks: WaitHooks,
    engine: &Engine,
    page_in: bool,
) -> Result<Vec<(Event, Weight)>, Error> {
    let mut blocked = Blocked::new(&engine.catalog, &engine.opener).filter(|_| page_in);
    let copies = hooks.stop_clock()?.into_iter().map(|sleeper| {
        let key = OUR_KEYS | u64::from(sleeper.task) << 2;
        let mut begun = live_stack::begin(
            key,
            (sleeper.pid, sleeper.tid),
            sleeper.cursor,
            sleeper.stack_end,
        );
        let pages = match sleeper.has_user_stack != 0 && sleeper.ending == 0 {
            true => {
                blocked.iter_mut().for_each(|it| it.keep_ahead(&mut begun));
                live_stack::copy(&begun.header, page_in)
            }
            false => Pages::default(),
        };
        (u64::from(sleeper.task), (sleeper, begun, pages))
    });
    let mut copies = FxHashMap::from_iter(copies);

    let open = hooks.close()?.into_iter().map(|mut open| {
        if open.event.place.stack == KEY_NONE {
            open.event.place.stack =
                copies
                    .remove(&open.task)
                    .map_or(KEY_LOST_HOOK, |(sleeper, begun, pages)| {
                        let key = begun.header.key;
                        match Ending::from_code(sleeper.ending) {
                            _ if sleeper.has_user_stack == 0 => {
                                return join(engine, &sleeper, key, KEY_NONE);
                            }
                            Some(Ending::Stepped) | None => {
                                engine.request(Request::Walk(begun, pages))
                            }
                            Some(ending) => engine.stacks.add_user(
                                &begun.header,
                                UserHalf::new([].into(), ending, FinishedBy::Bpf),
                            ),
                        }
                        join(engine, &sleeper, key, key)
                    });
        }
        (open.event, open.weight)
    });
    Ok(open.collect())
}

fn join(engine: &Engine, sleeper: &Sleeper, key: u64, user_key: u64) -> u64 {
    let frames = sleeper.kernel.iter().take(sleeper.kernel_count as usize);
    engine
        .stacks
        .add_kernel(key | 2, frames.copied().collect(), user_key);
    key | 2
}
