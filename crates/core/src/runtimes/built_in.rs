//! The table of built-in runtimes, which `build.rs` makes from their folders.

#![allow(unsafe_code)]

use rootward_kernel::RuntimeObject;
use rootward_unwind::Steps;
use rootward_unwind::state::BUILT_IN_LIMIT;

use super::{Runtime, Setup};

pub(super) struct BuiltIn {
    /// The name of its folder, which is also what users call it.
    pub(super) name: &'static str,
    pub(super) number: u32,
    pub(super) new: fn(Setup) -> Box<dyn Runtime>,
    /// Its steps, for BPF and for user space. One that has none only names frames, and is always on.
    pub(super) steps: Option<(RuntimeObject, Steps)>,
}

macro_rules! compiled {
    ($entry:ident, $number:literal, $plain:expr, $task_work:expr) => {{
        unsafe extern "C" {
            fn $entry(walk: *mut rootward_unwind::state::Walk) -> rootward_unwind::Ending;
        }
        let object = RuntimeObject {
            number: $number,
            plain: $plain,
            task_work: $task_work,
        };
        (object, $entry)
    }};
}

pub(super) static BUILT_IN: &[BuiltIn] = include!(concat!(env!("OUT_DIR"), "/built_in.rs"));

const _: () = assert!(BUILT_IN.len() <= BUILT_IN_LIMIT as usize);
