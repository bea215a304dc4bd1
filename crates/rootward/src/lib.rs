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

#[cfg(fuzzing)]
pub use rootward_core::fuzzing;
pub use rootward_core::{
    BranchHistory, BranchPath, BranchQuery, BranchRecorder, BranchSource, BranchStep, BranchTrace,
    Check, CodePlace, Download, Error, ErrorKind, Finished, Format, Frame, FrameKind, Frames, Gap,
    HotFunction, Interpreter, Locator, Mode, Named, Naming, Overhead, Party, Probe, Profile,
    Progress, Reason, Recorder, Recording, ReturnCondition, Runtimes, Sampling, SourceTree, Stack,
    StackKeys, Summary, TakenBranch, Target, UnnamedFile, User, Verdict, Wait, Waits, diagnose,
    printable,
};

// Users move these between threads, so no new field may prevent it.
const _: () = {
    const fn is_send<T: Send>() {}
    const fn is_shared<T: Send + Sync>() {}
    is_send::<(Recording, StackKeys, BranchTrace, BranchRecorder)>();
    is_shared::<(Recorder, Profile, Summary, BranchHistory, SourceTree, Error)>();
};
