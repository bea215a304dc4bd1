//! Reads the stack of a blocked thread. Without privileges perf samples no context switch, but
//! `/proc/PID/syscall` gives such a thread's stack pointer and pc.

use rootward_kernel::UserStack;
use rootward_unwind::Walker;
use rootward_unwind::state::{Cursor, REGISTER_COUNT, REGISTER_PC, REGISTER_SP};

use crate::monotonic_ns;
use crate::pipeline::Capturer;
use crate::process::{Pages, live_stack};

/// It holds only if the thread has not run by `read_until_ns`.
pub(super) struct Sleeper {
    pub(super) begun: Box<UserStack>,
    pub(super) pages: Pages,
    pub(super) read_until_ns: u64,
    /// Whether a trial walk has found all that the real one needs.
    pub(super) is_whole: bool,
}

/// `None` if it runs, or we may not read it.
pub(super) fn read(
    pid: u32,
    tid: u32,
    capturer: &Capturer,
    walker: &mut Walker,
) -> Option<Sleeper> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")).ok()?;
    let mut words = text.split_whitespace().rev();
    let mut number = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let mut registers = [None; REGISTER_COUNT];
    (registers[REGISTER_PC], registers[REGISTER_SP]) = (Some(number()?), Some(number()?));
    let mut begun = live_stack::begin(0, (pid, tid), Cursor::of_some(registers), 0);

    let (mut pages, sighting) = (Pages::default(), capturer.sighting(pid));
    let is_whole = capturer.capture(walker, sighting.as_deref(), &mut begun, &mut pages)?;
    Some(Sleeper {
        begun,
        pages,
        read_until_ns: monotonic_ns(),
        is_whole,
    })
}
