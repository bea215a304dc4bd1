//! Settings that several layers read.

mod naming;

use std::env;
use std::path::PathBuf;

pub use naming::{Download, Naming};

/// Whether `ROOTWARD_FORCE` names this code path. Tests and benchmarks use it to run the paths that
/// other kernels would take.
pub fn is_forced(path: &str) -> bool {
    env::var("ROOTWARD_FORCE").is_ok_and(|forced| forced.split(',').any(|word| word == path))
}

pub(crate) fn default_cache_dir() -> Option<PathBuf> {
    let variable = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    variable("ROOTWARD_CACHE_DIR").or_else(|| {
        let base = match rustix::process::geteuid().is_root() {
            true => "/var/cache".into(),
            false => {
                variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?
            }
        };
        Some(base.join("rootward"))
    })
}
