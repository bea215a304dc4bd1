//! Undoes a system-wide change when this process ends, even if it is killed.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{self, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, setsid, waitpid};
use rustix::thread::{Timespec, nanosleep};

const STACK_BYTES: usize = 64 << 10;
/// How often to retry on EBUSY. After we die, a probe stays in use until the kernel has closed all
/// our descriptors.
const BUSY_ATTEMPTS: u32 = 3000;
const BUSY_PAUSE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 20_000_000,
};

/// A helper process that writes some text to a file once this is dropped, or this process has died.
///
/// It shares our memory (`CLONE_VM`), so it is cheap to start. For the same reason, it must not
/// touch the C library's state.
pub(crate) struct Guardian {
    pid: Pid,
    lifeline: Option<PipeWriter>,
    _orders: Box<Orders>,
    _stack: Box<[MaybeUninit<u128>]>,
}

struct Orders {
    lifeline: c_int,
    file: c_int,
    text: String,
}

impl Guardian {
    pub(crate) fn new(file: &File, text: String) -> io::Result<Self> {
        let (watched, lifeline) = io::pipe()?;
        let orders = Box::new(Orders {
            lifeline: watched.as_raw_fd(),
            file: file.as_raw_fd(),
            text,
        });
        let mut stack = Box::new_uninit_slice(STACK_BYTES / size_of::<u128>());
        let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: the stack and the orders outlive the process, since `drop` waits for it. It
        // starts with every signal blocked, so no handler of ours runs in it. It has no exit
        // signal, so an ordinary `wait` elsewhere in the program does not reap it.
        let pid = unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
            let top = stack.as_mut_ptr_range().end.cast();
            let argument = std::ptr::from_ref(&*orders).cast_mut().cast();
            let pid = libc::clone(guard, top, libc::CLONE_VM, argument);
            libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
            pid
        };
        Ok(Self {
            pid: Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?,
            lifeline: Some(lifeline),
            _orders: orders,
            _stack: stack,
        })
    }

    /// Kills the helper, so that it writes nothing.
    pub(crate) fn dismiss(self) {
        let _ = kill_process(self.pid, Signal::KILL);
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        // Closing the pipe is not enough, since a forked child holds it open until its exec.
        let _ = self.lifeline.take().map(|it| rustix::io::write(it, &[0]));
        let any_child = WaitOptions::from_bits_retain(libc::__WALL as u32);
        let _ = rustix::io::retry_on_intr(|| waitpid(Some(self.pid), any_child));
    }
}

extern "C" fn guard(orders: *mut c_void) -> c_int {
    // SAFETY: `Guardian::new` passes its orders, which do not change.
    let orders = unsafe { &*orders.cast::<Orders>() };
    // Leave our process group, so that Ctrl-C and other group signals do not kill the guardian.
    let _ = setsid();
    let _ = rustix::thread::set_name(c"rw-guardian");
    let (low, high) = (
        orders.lifeline.min(orders.file),
        orders.lifeline.max(orders.file),
    );
    for (first, last) in [(0, low - 1), (low + 1, high - 1), (high + 1, c_int::MAX)] {
        if first <= last {
            // SAFETY: these descriptors are this process's own copies, and it uses none of them.
            unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
        }
    }
    // SAFETY: both stay open until this process ends.
    let [lifeline, file] =
        [orders.lifeline, orders.file].map(|it| unsafe { BorrowedFd::borrow_raw(it) });
    let _ = rustix::io::retry_on_intr(|| rustix::io::read(lifeline, &mut [0u8]));
    for _ in 0..BUSY_ATTEMPTS {
        if rustix::io::write(file, orders.text.as_bytes()) != Err(Errno::BUSY) {
            break;
        }
        let _ = nanosleep(&BUSY_PAUSE);
    }
    0
}
