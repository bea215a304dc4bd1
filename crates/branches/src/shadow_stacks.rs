//! On older kernels, a uprobe on a call leaves a shadow stack without the return address, so the
//! return kills the process.

use std::{env, fs};

use rootward_core::{Error, ErrorKind, Target};
use rootward_kernel::Bpf;

use crate::arch::probes::{FIRST_SAFE_KERNEL, SHADOW_STACK_TUNABLE, has_shadow_stack};

/// Where to look for a target's shadow stacks.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    /// It has not started, so only what it will inherit can tell.
    Command,
    Machine,
    Threads,
}

impl Scope {
    pub(super) fn of(target: &Target) -> Self {
        match target {
            Target::Command(_) => Self::Command,
            Target::Machine => Self::Machine,
            _ => Self::Threads,
        }
    }
}

/// Refuses a target that probes on its calls would kill.
pub(super) fn check(scope: Scope, bpf: &Bpf) -> Result<(), Error> {
    if is_safe(&rustix::system::uname().release().to_string_lossy()) {
        return Ok(());
    }
    let has_one = |folder: &str| has_shadow_stack(&read(&format!("/proc/{folder}/status")));
    let is_at_risk = match scope {
        // Most C libraries enable a shadow stack only if this variable asks for one.
        Scope::Command => {
            let tunables = env::var("GLIBC_TUNABLES").unwrap_or_default();
            has_one("self")
                || tunables
                    .split([':', '=', ','])
                    .any(|it| it == SHADOW_STACK_TUNABLE)
        }
        Scope::Machine => {
            let mut folders = fs::read_dir("/proc").into_iter().flatten().flatten();
            folders.any(|folder| has_one(&folder.file_name().to_string_lossy()))
        }
        Scope::Threads => {
            (bpf.target_threads()?.iter()).any(|thread| has_one(&thread.tid.to_string()))
        }
    };
    if !is_at_risk {
        return Ok(());
    }
    let [major, minor] = FIRST_SAFE_KERNEL;
    Err(Error::new(
        ErrorKind::Unsupported,
        format!(
            "a target has a shadow stack, and before Linux {major}.{minor} a probe on a call would \
             kill it: run it without one, or use --from hardware"
        ),
    ))
}

fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn is_safe(release: &str) -> bool {
    let numbers = release
        .split(['.', '-'])
        .map_while(|it| it.parse::<u32>().ok());
    numbers.ge(FIRST_SAFE_KERNEL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_release_is_read() {
        let releases = [
            "6.12.9+deb13-amd64",
            "6.17.12",
            "7.2-rc3",
            "7.10.0",
            "10.0.1",
        ];
        assert_eq!(releases.map(is_safe), [false, false, true, true, true]);
    }
}
