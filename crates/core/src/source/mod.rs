//! Where events come from. Each source implements [`Source`](crate::pipeline::Source).

pub(crate) mod bpf;
pub(crate) mod perf;
#[cfg(any(test, feature = "replay"))]
pub(crate) mod scripted;

use std::path::PathBuf;

use rootward_kernel::RuntimeObject;

use crate::Error;
use crate::runtimes::RuntimeSet;
use crate::target::OpenTarget;

/// Adds to `files` those that a command is likely to map, and gives the runtimes that they hold.
fn expected_files(
    target: &OpenTarget,
    runtimes: &RuntimeSet,
    mut files: Vec<PathBuf>,
) -> (Vec<PathBuf>, Vec<RuntimeObject>) {
    files.extend(target.launch().iter().flat_map(|it| it.expected_files()));
    // A runtime's stacks are truncated until it is ready, where native ones only cost more.
    let mut behind = target
        .launch()
        .map(|it| it.files_behind())
        .unwrap_or_default();
    if !runtimes.expect(&mut behind).is_empty() {
        files.extend(behind);
    }
    let objects = runtimes.expect(&mut files);
    (files, objects)
}

/// Files are found through `/proc/PID`, so `/proc` must belong to our PID namespace.
fn check_proc() -> Result<(), Error> {
    let ours = PathBuf::from(std::process::id().to_string());
    if std::fs::read_link("/proc/self").is_ok_and(|shown| shown == ours) {
        return Ok(());
    }
    Err(Error::new(
        crate::ErrorKind::Unsupported,
        "/proc is missing, or belongs to another PID namespace: mount it (`mount -t proc proc /proc`)",
    ))
}
