//! Targets, files, processes and runtimes, from stack keys to profiles.
//!
//! Internal to rootward, but for what the `rootward` crate exports.

// The layers, highest first. Each imports only those after it, which tests/layers.rs checks.
#[cfg(fuzzing)]
pub mod fuzzing;

#[cfg(feature = "replay")]
pub mod replay;

#[doc(hidden)]
pub mod internal;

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

mod arch;

pub use api::{
    Format, Frame, FrameKind, Mode, Named, Profile, Recording, SourceTree, Stack, StackKeys,
    printable,
};
pub use config::{Download, Naming};
pub use modes::probe::{Expression, Probe};
pub use pipeline::Progress;
pub use runtimes::{Locator, Runtimes};
pub use summary::{
    Engine, Finished, Frames, Heap, HotFunction, Overhead, Party, Reason, Sampling, Summary,
    UnnamedFile, Wait, Waits,
};
pub use support::{Error, ErrorKind};
use support::{lock, monotonic_ns, spawn};
pub use target::{Target, User};
