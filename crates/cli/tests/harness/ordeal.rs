//! A recording under load or with a fault. It must end with a valid profile whose losses are
//! counted, an unharmed target, and nothing left in the kernel.

use std::io::Write;
use std::process::Command;
use std::time::Instant;

use rustix::process::Signal;

use super::{Background, KernelObjects, RECORDING, Run, Running, wrapped};

/// A target that keeps to the steps in `programs/loaded.h`.
pub struct Loaded(Running);

impl Loaded {
    pub fn start(words: &[&str]) -> Self {
        Self(Running::ready(Command::new(words[0]).args(&words[1..])))
    }

    pub fn pid(&self) -> String {
        self.0.pid()
    }

    /// Lets it work, until it has said its next line.
    pub fn work(&mut self) {
        self.cue();
        self.await_line();
    }

    pub fn cue(&mut self) {
        writeln!(self.0.0.stdin.as_mut().unwrap()).unwrap();
    }

    #[track_caller]
    pub fn await_line(&mut self) {
        assert_ne!(self.0.line(), "", "the target ended early");
    }

    #[track_caller]
    pub fn assert_unharmed(mut self) {
        let status = self.0.0.wait().unwrap();
        assert!(status.success(), "the target ended with {status}");
    }

    /// Records its work from start to end.
    #[track_caller]
    pub fn record(self, words: &[&str]) -> Run {
        self.record_under("", words)
    }

    /// The same, after this shell command has set rootward's surroundings.
    #[track_caller]
    pub fn record_under(mut self, setting: &str, words: &[&str]) -> Run {
        let ordeal = Ordeal::under(setting, words, &self);
        self.work();
        ordeal.end_with(self)
    }
}

pub struct Ordeal {
    pub recording: Background,
    objects: KernelObjects,
    begun: Instant,
}

impl Ordeal {
    /// Attaches `rootward WORDS...` to a target.
    pub fn begin(words: &[&str], target: &Loaded) -> Self {
        Self::under("", words, target)
    }

    /// The same in a mount namespace of its own, after a shell command.
    pub fn under(setting: &str, words: &[&str], target: &Loaded) -> Self {
        let (command, folder) = Run::prepare(&[words, &["-p", &target.pid()]].concat());
        let script = format!("{setting}\nexec \"$@\"");
        let command = wrapped(&["unshare", "-m", "sh", "-ec", &script, "sh"], &command);
        let begun = Instant::now();
        let recording = Background::start((command, folder)).after(RECORDING);
        Self {
            objects: KernelObjects::held_by(recording.child.id()),
            recording,
            begun,
        }
    }

    /// Keeps rootward stopped meanwhile.
    pub fn while_stopped(&self, act: impl FnOnce()) {
        self.recording.signal(Signal::STOP);
        act();
        self.recording.signal(Signal::CONT);
    }

    pub fn kill(self) {
        self.recording.signal(Signal::KILL);
        self.objects.assert_gone();
    }

    /// Ends a recording that must succeed, and then its target.
    #[track_caller]
    pub fn end_with(self, target: Loaded) -> Run {
        let run = self.end();
        assert!(run.output.status.success());
        target.assert_unharmed();
        run
    }

    /// Ends it while its target lives, and prints its figures.
    #[track_caller]
    pub fn end(self) -> Run {
        let ending = Instant::now();
        self.recording.signal(Signal::INT);
        let peak = self.recording.peak_memory();
        let (recorded, finished) = (ending - self.begun, ending.elapsed());
        let run = self.recording.finish();
        self.objects.assert_gone();
        run.assert_losses_counted();
        println!(
            "{} events in {recorded:.1?}, finished in {finished:.1?}, {} MiB at most; \
             cut {:?}, lost {:?}",
            run.figure("/events"),
            peak >> 20,
            run.reasons("cut"),
            run.reasons("lost"),
        );
        run
    }
}

impl Run {
    /// The summary's `cut` or `lost` stacks: each reason, and its count.
    pub fn reasons(&self, fate: &str) -> Vec<(&str, u64)> {
        let reasons = self.summary[fate].as_array().unwrap().iter();
        reasons
            .map(|it| {
                (
                    it["reason"].as_str().unwrap(),
                    it["count"].as_u64().unwrap(),
                )
            })
            .collect()
    }

    /// Demands that the profile has the events, the cuts and the losses that the summary tells of.
    #[track_caller]
    pub fn assert_losses_counted(&self) {
        let stacks = self.by_count();
        let walked = stacks.total() - stacks.with("[short waits]").total();
        assert_eq!(walked as f64, self.figure("/events"));
        let incomplete = stacks.incomplete();
        let mut told = 0;
        for (fate, marker) in [("cut", "incomplete"), ("lost", "lost")] {
            for (reason, count) in self.reasons(fate) {
                // Where both sides of a wake-up are incomplete, the sleeper's reason counts.
                let marked = incomplete.filter(|frames| {
                    let is_reason =
                        |it: &&String| it.starts_with("[incomplete: ") || it.starts_with("[lost: ");
                    frames.iter().find(is_reason) == Some(&format!("[{marker}: {reason}]"))
                });
                assert_eq!(marked.total(), count, "{reason}");
                told += count;
            }
        }
        assert_eq!(incomplete.total(), told);
    }
}
