//! All that this crate knows of a CPU. Each architecture's folder has the same files.

mod x86_64;

pub(crate) use x86_64::*;
