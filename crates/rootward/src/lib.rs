//! Whole stacks, rightly named, for any Linux program: no rebuild, no frame pointers, no restart.
//!
//! A [`Recorder`] starts a [`Recording`] of a [`Target`], and finishing that gives a [`Profile`].
//! Recording needs root, and Linux 6.1 or later on x86-64 or arm64.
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

mod doctor;
#[cfg(fuzzing)]
pub mod fuzzing;
mod recorder;

pub use doctor::{Check, Verdict, diagnose};
pub use recorder::{Interpreter, Recorder};
pub use rootward_branches::{
    BranchHistory, BranchPath, BranchQuery, BranchRecorder, BranchSource, BranchStep, BranchTrace,
    CodePlace, Gap, ReturnCondition, TakenBranch,
};
#[doc(hidden)]
pub use rootward_core::internal::PerfSurroundings;
pub use rootward_core::{
    Download, Engine, Error, ErrorKind, Expression, Finished, Format, Frame, FrameKind, Frames,
    Heap, HotFunction, Locator, Mode, Named, Naming, Overhead, Party, Probe, Profile, Progress,
    Reason, Recording, Runtimes, Sampling, SourceTree, Stack, StackKeys, Summary, Target,
    UnnamedFile, User, Wait, Waits, printable,
};

// Users move these between threads, so no new field may prevent it.
const _: () = {
    const fn is_send<T: Send>() {}
    const fn is_shared<T: Send + Sync>() {}
    is_send::<(Recording, StackKeys, BranchTrace, BranchRecorder)>();
    is_shared::<(Recorder, Profile, Summary, BranchHistory, SourceTree, Error)>();
};
