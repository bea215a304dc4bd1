//! Runs rootward as a user with no capability.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::{Run, in_guest, program};

pub const NOBODY: [&str; 5] = [
    "setpriv",
    "--reuid=65534",
    "--regid=65534",
    "--clear-groups",
    "--inh-caps=-all",
];
pub const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";

impl Run {
    /// Runs rootward as `nobody`. A word `@NAME` stands for a copy of that test program, and
    /// `@/PATH` for a copy of that file, since the originals may be out of that user's reach.
    pub fn unprivileged(words: &[&str]) -> Self {
        let (mut command, folder) = as_nobody(words);
        let run = Run::read(folder, command.output().unwrap());
        assert!(run.output.status.success(), "{}", run.stderr());
        assert_eq!(run.summary["engine"], "perf");
        run
    }
}

pub fn as_nobody(words: &[&str]) -> (Command, tempfile::TempDir) {
    if in_guest() {
        fs::write(PARANOID, "2").unwrap();
    }
    let (root, folder) = Run::prepare(&words[..1]);
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    let copy = |path: &str| {
        let name = format!("./{}", path.rsplit('/').next().unwrap());
        fs::copy(path, folder.path().join(&name)).unwrap();
        name
    };
    let mut command = Command::new(NOBODY[0]);
    command
        .args(&NOBODY[1..])
        .arg(copy(root.get_program().to_str().unwrap()));
    command.args(root.get_args()).current_dir(&folder);
    command.args(words[1..].iter().map(|word| match word.strip_prefix('@') {
        Some(path) if path.starts_with('/') => copy(path),
        Some(name) => copy(&program(name)),
        None => word.to_string(),
    }));
    command.env_remove("SUDO_UID").env_remove("DEBUGINFOD_URLS");
    command.env("ROOTWARD_CACHE_DIR", folder.path().join("cache"));
    (command, folder)
}

/// An emulated CPU would spend its time on the samples.
pub fn record_unprivileged(command: &[&str]) -> Run {
    let rate = if in_guest() { "199" } else { "999" };
    let run = Run::unprivileged(&[&["record", "-F", rate, "--"], command].concat());
    assert!(run.stacks.total() >= 100, "{}", run.stacks);
    run
}
