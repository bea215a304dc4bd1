//! A folder with copies of test programs, which a test may move, change and delete.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use super::{Background, RECORDING, Run, Running, program};

/// A script that runs while rootward, its parent, is stopped.
pub fn while_we_are_stopped(script: &str) -> String {
    // Each thread stops in its own time.
    let await_stop = "for thread in /proc/$PPID/task/*; do \
        while read -r _ _ state _ <$thread/stat && [ $state != T ]; do :; done; done";
    format!("trap 'kill -CONT $PPID' EXIT; kill -STOP $PPID; {await_stop}; {script}")
}

pub struct Workdir(TempDir);

impl Workdir {
    pub fn with(programs: &[&str]) -> Self {
        let workdir = Self(tempfile::tempdir().unwrap());
        fs::set_permissions(&workdir.0, fs::Permissions::from_mode(0o755)).unwrap();
        for name in programs {
            fs::copy(program(name), workdir.path(name)).unwrap();
        }
        workdir
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.0.path().display())
    }

    /// The words that run a script in this folder.
    pub fn words(&self, script: &str) -> [String; 3] {
        let script = format!("cd '{}'; {script}", self.path(""));
        ["sh".into(), "-ec".into(), script]
    }

    pub fn run(&self, script: &str) {
        let status = self.shell(script).status().unwrap();
        assert!(status.success(), "{script}");
    }

    /// Records a script, in which `$PPID` is rootward.
    pub fn record(&self, script: &str) -> Run {
        self.record_with(script, |_| ())
    }

    pub fn record_with(&self, script: &str, adjust: impl FnOnce(&mut Command)) -> Run {
        Run::with(&["record", "--"], |command| {
            adjust(command.args(self.words(script)));
        })
    }

    /// Starts a script, and waits for it to ask for its cue.
    pub fn start(&self, script: &str) -> Running {
        Running::ready(&mut self.shell(script))
    }

    fn shell(&self, script: &str) -> Command {
        let [shell, arguments @ ..] = self.words(script);
        let mut command = Command::new(shell);
        command.args(arguments);
        command
    }
}

impl Running {
    /// Attaches to a program that waits for its cue, gives it, and records to the program's end.
    pub fn record_from_cue(mut self) -> Run {
        let recording = Background::until(RECORDING, &["record", "-p", &self.pid()]);
        writeln!(self.0.stdin.as_mut().unwrap()).unwrap();
        let run = recording.finish();
        assert!(self.0.wait().unwrap().success() && run.output.status.success());
        run
    }
}
