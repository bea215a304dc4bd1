//! Tests precise samples and their branch records on a loop whose calls are known. The callee is so
//! short that a sample's interrupt often comes after it has returned.

use std::hint::black_box;
use std::time::{Duration, Instant};

use rootward_core::internal::{own_mapping, share};
use rootward_kernel::NO_PRECISE_EVENTS;
use rootward_kernel::event::{Choice, Pmus, ThisMachine};
use rootward_profile::Profile;

use crate::{Error, Mode, Recorder, Summary, Target};

const ENOUGH_SAMPLES: u64 = 100;
const LONGEST_TRIAL: Duration = Duration::from_secs(3);
/// An upper bound on the size of `caller` and `callee`, however they are compiled.
const FUNCTION_BYTES: u64 = 1024;
const LEAST_RIGHT: f64 = 0.95;
/// Without precise hardware, this event exercises the same code in the kernel and in BPF.
const STAND_IN: &str = "cpu-clock:upp";

#[inline(never)]
fn callee(number: u64) -> u64 {
    u64::MAX / (number | 1)
}

#[inline(never)]
fn caller() {
    let (mut number, mut rounds) = (black_box(3), 0);
    while rounds < 1_000_000 {
        number = callee(number) ^ rounds;
        rounds += 1;
    }
    black_box(number);
}

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Callee,
    Caller,
}

/// A recording of the loop.
struct Trial {
    profile: Profile,
    summary: Summary,
    verified: u32,
    /// The file of the two functions, and their offsets in it.
    file: String,
    starts: [(u64, Function); 2],
}

/// Describes how precise events work here, as an `Err` if they fall short. Adds the largest BPF
/// program's count of verified instructions to `verified`.
pub(crate) fn try_precise_events(
    recorder: &Recorder,
    verified: &mut Vec<u32>,
) -> Result<String, String> {
    let lack = NO_PRECISE_EVENTS.map(String::from);
    let lack = lack.or_else(|| Some(can_open("cycles:p", false).err()?.to_string()));
    let event = if lack.is_some() {
        STAND_IN
    } else {
        "cycles:uP"
    };
    let trial = Trial::run(recorder.clone().event(event)).map_err(|error| error.to_string())?;
    let (right, all) = trial.judge_stacks();
    verified.push(trial.verified);
    let sampling = trial.summary.sampling.unwrap_or_default();
    let found = format!(
        "{} gave {right} of {all} samples of a known loop their true caller",
        sampling.event
    );
    if let Some(lack) = lack {
        return Err(format!("{lack}; {found}"));
    }
    let exact = sampling.exact_share.unwrap_or(0.0);
    let found = format!(
        "{found}; {:.0}% were marked exact, {} were spliced and {} were skid",
        exact * 100.0,
        sampling.spliced,
        sampling.skid
    );
    // Unspliced stacks have true callers too, so also require that some samples were spliced.
    match share(right, all) >= LEAST_RIGHT && exact > 0.0 && sampling.spliced > 0 {
        true => Ok(found),
        false => Err(format!("{found}: report this, with the CPU's model")),
    }
}

/// Describes how `record --branches` works here, as an `Err` if it does not.
pub(crate) fn try_branch_samples(recorder: &Recorder) -> Result<String, String> {
    let recorder = recorder.clone().event("cycles:uP").branch_records(true);
    let trial = can_open("cycles:uP", true).and_then(|()| Trial::run(recorder));
    match trial.map_err(|error| error.to_string())?.recorded_calls() {
        0 => Err("no record shows a known call: report this, with the CPU's model".into()),
        calls => Ok(format!("{calls} records show a known call")),
    }
}

fn can_open(event: &str, branches: bool) -> Result<(), Error> {
    let choice = Choice {
        event: Some(event.into()),
        rate: None,
        branches,
    };
    choice.plan(&ThisMachine, &Pmus::here())?;
    Ok(())
}

impl Trial {
    fn run(recorder: Recorder) -> Result<Self, Error> {
        let pid = std::process::id();
        let recorder = recorder
            .mode(Mode::Cpu)
            .naming(None)
            .frequency(499)
            .engine(crate::Engine::Bpf);
        let recording = recorder.start(Target::Processes(vec![pid]))?;
        let begun = Instant::now();
        while recording.progress().events < ENOUGH_SAMPLES && begun.elapsed() < LONGEST_TRIAL {
            caller();
        }
        let verified = recording
            .bpf()
            .map(|it| it.most_verified_instructions())
            .unwrap_or_default();
        let (profile, summary) = recording.finish()?;

        let addresses = [callee as *const (), caller as *const ()].map(|it| it.addr() as u64);
        let code = own_mapping(addresses[0]);
        let code = code.ok_or_else(|| Error::input("rootward's own code is not in its maps"))?;
        let offsets = addresses.map(|it| it.wrapping_sub(code.range.start) + code.offset);
        Ok(Self {
            profile: profile.into(),
            summary,
            verified,
            file: code.path.to_string_lossy().into_owned(),
            starts: [
                (offsets[0], Function::Callee),
                (offsets[1], Function::Caller),
            ],
        })
    }

    fn function(&self, location: u32) -> Option<Function> {
        let profile = &self.profile;
        let location = &profile.locations[location as usize];
        let is_ours = profile.modules[location.module? as usize].path == self.file;
        let distances = self
            .starts
            .iter()
            .filter_map(|&(start, function)| Some((location.offset.checked_sub(start)?, function)));
        let (distance, nearest) = distances.min_by_key(|(distance, _)| *distance)?;
        (is_ours && distance < FUNCTION_BYTES).then_some(nearest)
    }

    /// Counts the loop's samples: those that have the commonest chain of callers, and all of them.
    fn judge_stacks(&self) -> (u64, u64) {
        let mut by_callers = rustc_hash::FxHashMap::<&[u32], u64>::default();
        let mut all = 0;
        for sample in &self.profile.samples {
            let function = |depth: usize| self.function(*sample.stack.get(depth)?);
            let callers = match (function(0), function(1)) {
                (None, _) => continue,
                (Some(Function::Callee), Some(Function::Caller)) => sample.stack.get(2..),
                (Some(Function::Callee), _) => None,
                (Some(Function::Caller), _) => sample.stack.get(1..),
            };
            let count = sample.values[0].unsigned_abs();
            all += count;
            let is_code = |&it: &u32| self.profile.locations[it as usize].module.is_some();
            if let Some(callers) = callers.filter(|callers| callers.iter().all(is_code)) {
                *by_callers.entry(callers).or_default() += count;
            }
        }
        (by_callers.into_values().max().unwrap_or(0), all)
    }

    fn recorded_calls(&self) -> u64 {
        let samples = self.profile.samples.iter();
        let calls = samples.flat_map(|it| &it.branches).filter(|branch| {
            self.function(branch.from) == Some(Function::Caller)
                && self.function(branch.to) == Some(Function::Callee)
        });
        calls.map(|call| call.tally.taken).sum()
    }
}
