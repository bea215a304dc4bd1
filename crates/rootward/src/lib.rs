//! Whole stacks, rightly named, for any Linux program: no rebuild, no frame pointers, no restart.
//!
//! A [`Recorder`] starts a [`Recording`] of a [`Target`], and finishing that gives a [`Profile`].
//! Recording needs root, and Linux 6.1 or later on x86-64.
//!
//! ```no_run
//! use std::fs::File;
//! use std::process::Command;
//!
//! use rootward::{Format, Recorder, Target};
//!
//! let mut command = Command::new("xz");
//! command.args(["-6", "-k", "some-file"]);
//! let mut recording = Recorder::new().start(Target::Command(command))?;
//! recording.wait(None)?;
//! let (profile, summary) = recording.finish()?;
//!
//! profile.write(Format::Html, &mut File::create("xz.html")?)?;
//! println!("{:.1}% of stacks are whole", summary.whole_share * 100.0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! What this reference shows is the public interface. Hidden items serve the `rootward` command, and
//! any release may change them, as it may the `rootward-*` crates.

mod assemble;
mod branches;
mod collector;
mod command;
mod descriptors;
mod doctor;
mod engine;
mod error;
mod files;
mod finisher;
#[cfg(fuzzing)]
pub mod fuzzing;
mod jit;
mod keys;
mod known_files;
mod live_stack;
mod memory;
mod names;
mod probe;
mod processes;
mod profile;
mod publisher;
mod recorder;
mod recording;
mod runtimes;
mod sampling;
mod snapshot;
mod source_tree;
mod stacks;
mod suggestions;
mod summary;
mod sweeper;
mod target;
mod user;
mod waits;
mod weights;

use rootward_kernel::monotonic_ns;

pub use branches::{
    BranchHistory, BranchPath, BranchQuery, BranchRecorder, BranchSource, BranchStep, BranchTrace,
    CodePlace, Gap, ReturnCondition, TakenBranch,
};
pub use doctor::{Check, Verdict, diagnose};
pub use error::{Error, ErrorKind};
pub use keys::StackKeys;
pub use names::{Download, Naming};
pub use probe::Probe;
pub use profile::{Format, Frame, FrameKind, Named, Profile, Stack};
pub use recorder::{Interpreter, Mode, Recorder};
pub use recording::{Progress, Recording};
pub use runtimes::Locator;
pub use sampling::Sampling;
pub use source_tree::SourceTree;
pub use summary::{
    Finished, Frames, HotFunction, Overhead, Party, Reason, Summary, UnnamedFile, Wait, Waits,
};
pub use target::Target;
pub use user::User;

/// Makes text from a target safe for a terminal, by spelling out control characters as `\n` or
/// `\u{1b}`.
pub fn printable(text: &str) -> std::borrow::Cow<'_, str> {
    rootward_profile::printable(text)
}

// Users move these between threads, so no new field may prevent it.
const _: () = {
    const fn is_send<T: Send>() {}
    const fn is_shared<T: Send + Sync>() {}
    is_send::<(Recording, StackKeys, BranchTrace, BranchRecorder)>();
    is_shared::<(Recorder, Profile, Summary, BranchHistory, SourceTree, Error)>();
};

fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<std::thread::JoinHandle<T>, Error> {
    let thread = std::thread::Builder::new()
        .name(format!("rw-{name}"))
        .spawn(work);
    thread.map_err(|error| Error::system("start a thread", error))
}

/// No lock here guards an invariant that a panic could leave broken.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
