//! Loads and faults. Each is just large enough to meet its limit, unless `scripts/stress` runs it.

mod crowds;
mod faults;
mod pressure;
mod unruly;

use crate::harness::{Loaded, MAIN, Run, Workdir, in_guest, program};

fn size<T>(small: T, full: T) -> T {
    match std::env::var_os("ROOTWARD_FULL_SIZE") {
        Some(_) => full,
        None => small,
    }
}

fn loaded(words: &[&str]) -> Loaded {
    assert!(
        in_guest(),
        "this loads the whole machine: use scripts/stress"
    );
    Loaded::start(words)
}

fn crowded(kind: &str, count: u64) -> Loaded {
    loaded(&[&program("crowded"), kind, &count.to_string()])
}

fn probe_in(name: &str) -> String {
    format!("uprobe:{}:probed", program(name))
}

fn lost(run: &Run, reason: &str) -> u64 {
    run.stacks.with(&format!("[lost: {reason}]")).total()
}

/// Demands that the samples and the ticks that are told to be missing cover this much CPU time.
#[track_caller]
fn assert_covers(run: &Run, seconds: f64) {
    let covered = run.figure("/cpu_seconds");
    let missed = run.figure("/sampling/missed_ticks") / 999.0;
    assert!(
        covered + missed > 0.85 * seconds,
        "{covered} s and {missed} s missed, of {seconds}"
    );
}

/// Programs that differ in their build IDs, which are also their names.
struct Binaries {
    workdir: Workdir,
    count: u64,
}

impl Binaries {
    const SECONDS_EACH: f64 = 0.01;

    fn new(count: u64) -> Self {
        let workdir = Workdir::with(&["twin-a"]);
        let mut bytes = std::fs::read(program("twin-a")).unwrap();
        let id = bytes.windows(8).position(|it| it == [0xaa; 8]).unwrap();
        for number in 0..count {
            bytes[id..id + 8].copy_from_slice(&number.to_be_bytes());
            std::fs::write(workdir.path(&format!("{number:016x}")), &bytes).unwrap();
        }
        workdir.run("chmod +x 0*");
        Self { workdir, count }
    }

    /// A target that runs each in turn.
    fn runner(&self) -> Loaded {
        let script = format!(
            "echo ready; read cue; for each in ./0*; do $each {}; done; echo done; read end || :",
            Self::SECONDS_EACH
        );
        loaded(&self.workdir.words(&script).each_ref().map(String::as_str))
    }

    /// Demands all their time, and no frame under another's identity. Gives the share of them
    /// whose work is named.
    #[track_caller]
    fn judge(&self, run: &Run) -> f64 {
        assert_covers(run, self.count as f64 * Self::SECONDS_EACH);
        let chain = format!("{MAIN};enter;a_outer;a_inner");
        run.stacks.judge_chain(&chain);
        let mut named = std::collections::BTreeSet::new();
        for frame in run.frames(|frame| frame.name == "a_inner") {
            assert!(frame.file.ends_with(&frame.build_id), "{frame:?}");
            named.insert(frame.build_id);
        }
        named.len() as f64 / self.count as f64
    }
}
