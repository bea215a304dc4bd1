//! What the live and guest tests share: test programs, runs of rootward, and their results.

#![allow(
    dead_code,
    unused_imports,
    unused_macros,
    reason = "each test binary uses a part"
)]

#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
pub mod arch;
mod background;
mod cgroup;
mod forgeries;
mod identities;
mod interpreter;
mod kernel_objects;
mod ordeal;
pub mod program;
mod run;
mod stacks;
mod told;
mod unprivileged;
mod workdir;

pub use arch::LIBC;
pub use background::{Background, RECORDING, wait_until};
pub use cgroup::Cgroup;
pub use forgeries::assert_forgeries_cut;
pub use interpreter::Interpreter;
pub(crate) use interpreter::with_interpreters;
pub use kernel_objects::KernelObjects;
pub use ordeal::{Loaded, Ordeal};
pub use program::{java_in_its_jdk, program, script};
pub use run::{Run, Running, force, refusal, rootward, wrapped};
pub use stacks::Stacks;
pub use told::{Told, function, installed};
pub use unprivileged::{NOBODY, PARANOID, as_nobody, record_unprivileged};
pub use workdir::{Workdir, while_we_are_stopped};

pub fn in_guest() -> bool {
    std::env::var_os("ROOTWARD_IN_GUEST").is_some()
}

/// What an instruction does to the flow of control.
#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    Next,
    Conditional,
    Jump,
    Call,
    Return,
}

/// The frames from the root to `main` under glibc.
pub const MAIN: &str = "_start;__libc_start_main;*;main";

/// A chain on a new thread.
pub fn on_thread(chain: &str) -> String {
    format!("*;start_thread;{chain}")
}
