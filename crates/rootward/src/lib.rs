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

// The layers, highest first. Each imports only those after it, which tests/layers.rs checks.
#[cfg(fuzzing)]
pub mod fuzzing;

mod doctor;

mod branches;

mod api;

mod modes;

mod assemble;

mod source;

mod pipeline;

mod runtimes;

mod symbolize;

mod store;

mod target;

mod process;

mod modules;

mod summary;

mod config;

mod support;

pub use api::{
    Format, Frame, FrameKind, Interpreter, Mode, Named, Profile, Recorder, Recording, SourceTree,
    Stack, StackKeys, printable,
};
pub use branches::{
    BranchHistory, BranchPath, BranchQuery, BranchRecorder, BranchSource, BranchStep, BranchTrace,
    CodePlace, Gap, ReturnCondition, TakenBranch,
};
pub use config::{Download, Naming};
pub use doctor::{Check, Verdict, diagnose};
pub use modes::probe::Probe;
pub use pipeline::Progress;
pub use runtimes::Locator;
pub use summary::{
    Finished, Frames, HotFunction, Overhead, Party, Reason, Sampling, Summary, UnnamedFile, Wait,
    Waits,
};
pub use support::{Error, ErrorKind};
use support::{lock, monotonic_ns, spawn};
pub use target::{Target, User};

// Users move these between threads, so no new field may prevent it.
const _: () = {
    const fn is_send<T: Send>() {}
    const fn is_shared<T: Send + Sync>() {}
    is_send::<(Recording, StackKeys, BranchTrace, BranchRecorder)>();
    is_shared::<(Recorder, Profile, Summary, BranchHistory, SourceTree, Error)>();
};
