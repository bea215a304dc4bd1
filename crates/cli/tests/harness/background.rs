//! A recording that a test acts on while it runs.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;

use super::Run;

/// What rootward says once it records a target that it did not start, if there is no `-d`.
pub const RECORDING: &str = "Ctrl-C stops";

/// Waits for a condition, for as long as a loaded or emulated machine may need.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let limit = std::env::var_os("ROOTWARD_PATIENT").map_or(90, |_| 900);
    let begun = Instant::now();
    while !condition() {
        assert!(
            begun.elapsed().as_secs() < limit,
            "waited in vain for {what}"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// rootward and its command, in a process group of their own that ends with the test.
pub struct Background {
    pub child: Child,
    folder: Option<TempDir>,
}

impl Background {
    /// As [`Run::of`], but it returns once `text` is on standard error.
    pub fn until(text: &str, words: &[&str]) -> Self {
        Self::start(Run::prepare(words)).after(text)
    }

    /// Starts a command from [`Run::prepare`], with a pipe for its input.
    pub fn start((mut command, folder): (Command, TempDir)) -> Self {
        // Files, since a command that is left running would hold a pipe open.
        let stream = |name| File::create(folder.path().join(name)).unwrap();
        command.stdout(stream("stdout")).stderr(stream("stderr"));
        let child = command.stdin(Stdio::piped()).process_group(0).spawn();
        Self {
            child: child.unwrap(),
            folder: Some(folder),
        }
    }

    /// Waits for `text` on standard error.
    pub fn after(mut self, text: &str) -> Self {
        wait_until(text, || {
            let ended = self.child.try_wait().unwrap().is_some();
            let said = self.stream("stderr");
            assert!(!ended || said.contains(text), "no `{text}` in: {said}");
            said.contains(text)
        });
        self
    }

    /// What is in `stdout` or `stderr` so far.
    pub fn stream(&self, name: &str) -> String {
        let bytes = fs::read(self.folder.as_ref().unwrap().path().join(name));
        String::from_utf8_lossy(&bytes.unwrap()).into_owned()
    }

    /// Signals rootward alone.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Signals rootward and its command, as a terminal does.
    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for rootward to end, and gives the most memory that it was seen to have had, in bytes.
    pub fn peak_memory(&self) -> u64 {
        let mut peak = 0;
        wait_until("rootward's end", || {
            let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
            let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
            let kibibytes = line.map(|it| it.trim_end_matches("kB").trim().parse::<u64>().unwrap());
            peak = kibibytes.map_or(peak, |it| it << 10);
            kibibytes.is_none()
        });
        peak
    }

    /// Waits for rootward to end by itself, with any status.
    pub fn finish(mut self) -> Run {
        wait_until("rootward's end", || {
            self.child.try_wait().unwrap().is_some()
        });
        let output = Output {
            status: self.child.wait().unwrap(),
            stdout: self.stream("stdout").into(),
            stderr: self.stream("stderr").into(),
        };
        Run::read(self.folder.take().unwrap(), output)
    }

    /// Ends the recording as Ctrl-C does.
    pub fn interrupt(self) -> Run {
        self.signal_group(Signal::INT);
        self.finish()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}
