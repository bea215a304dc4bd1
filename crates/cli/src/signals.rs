//! What signals mean to a recording, and what its command inherits of them.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::terminal;

/// Signals this close together are one request: sudo and `timeout` repeat them.
const ECHO: Duration = Duration::from_secs(1);

/// The signals that our parent left ignored, a bit each.
static IGNORED: LazyLock<u64> = LazyLock::new(|| {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = |line: &str| u64::from_str_radix(line.strip_prefix("SigIgn:\t")?, 16).ok();
    status.lines().find_map(mask).unwrap_or(0)
});

fn was_ignored(signal: i32) -> bool {
    *IGNORED >> (signal - 1) & 1 == 1
}

/// Call this before any other handler is set, since it reads which signals were
/// inherited as ignored.
pub fn prepare() {
    // While SIGCHLD is ignored, the kernel reaps our children and their status is lost: see
    // do_notify_parent().
    if was_ignored(SIGCHLD) {
        let _ = signal_hook::flag::register(SIGCHLD, Arc::default());
    }
    // With a handler, exceeding RLIMIT_FSIZE fails the write and does not kill us, so the temporary
    // file gets removed.
    let _ = signal_hook::flag::register(SIGXFSZ, Arc::default());
}

/// Makes the command ignore the signals that it would have inherited as ignored without us.
#[expect(unsafe_code, reason = "nothing safe runs between fork and exec")]
pub fn restore_in(command: &mut Command) {
    let ignored = [SIGCHLD, SIGINT, SIGTERM, SIGXFSZ].into_iter();
    let ignored = Vec::from_iter(ignored.filter(|&signal| was_ignored(signal)));
    let restore = move || {
        for &signal in &ignored {
            // SAFETY: ignoring a signal involves no handler.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        Ok(())
    };
    // SAFETY: `signal` may be called after a fork, and the closure neither allocates nor locks.
    unsafe { command.pre_exec(restore) };
}

/// The first signal ends the recording, the second abandons downloads, and the third kills us.
#[derive(Default)]
pub struct Interruptions {
    first: AtomicI32,
    /// When the recording was last told to end or to hurry.
    told_at: Mutex<Option<Instant>>,
    pub is_hurried: Arc<AtomicBool>,
}

impl Interruptions {
    pub fn catch(self: &Arc<Self>) -> io::Result<()> {
        // An ignored SIGHUP stays ignored, for `nohup`. SIGINT is always caught: a script's
        // background job inherits it as ignored, but the script may still send it to stop us.
        let hangup = (!was_ignored(SIGHUP)).then_some(SIGHUP);
        let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hangup))?;
        let state = self.clone();
        let heed = move || signals.forever().for_each(|signal| state.heed(signal));
        std::thread::Builder::new()
            .name("rw-signals".into())
            .spawn(heed)
            .map(drop)
    }

    /// The signal that ended the recording.
    pub fn signal(&self) -> Option<i32> {
        Some(self.first.load(Relaxed)).filter(|&signal| signal != 0)
    }

    /// Notes that the recording has ended, so that the next signal abandons downloads.
    pub fn begin_finishing(&self) {
        if let Ok(mut told_at) = self.told_at.lock() {
            told_at.get_or_insert_with(Instant::now);
        }
    }

    fn heed(&self, signal: i32) {
        let Ok(mut told_at) = self.told_at.lock() else {
            return;
        };
        match *told_at {
            None => self.first.store(signal, Relaxed),
            Some(time) if time.elapsed() < ECHO => return,
            Some(_) if self.is_hurried.swap(true, Relaxed) => {
                let _ = emulate_default_handler(signal);
            }
            Some(_) => terminal::say(
                "rootward: finishing without downloads; one more signal gives up the profile\n",
            ),
        }
        *told_at = Some(Instant::now());
    }
}
