//! What a recording attaches, and what its weights mean. A new mode is a BPF program, a type that
//! implements [`Mode`], and an arm of `Options::open_mode`.

pub(crate) mod cpu;
pub(crate) mod heap;
pub(crate) mod off_cpu;
pub(crate) mod probe;

use std::ffi::OsString;
use std::path::PathBuf;

use rootward_kernel::Settings;
use rootward_kernel::abi::WeightRecord;
use rootward_kernel::event::Plan;
use rootward_profile::Profile;

use crate::pipeline::Batch;
use crate::source::bpf::Engine;
use crate::target::OpenTarget;
use crate::{Error, Summary};

/// A recording calls these in the order given. Dropping a mode detaches its hooks.
pub(crate) trait Mode: Send {
    /// The perf event that it takes samples of, if any.
    fn sampled_event(&self) -> Option<&Plan> {
        None
    }

    /// Asks for its own BPF programs.
    fn configure(&self, _settings: &mut Settings) {}

    /// The files whose unwind tables should be ready before its first event.
    fn expected_files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The library that a command is to preload.
    fn preload(&self) -> Option<OsString> {
        None
    }

    /// Whether its profile can be taken in parts.
    fn can_flush(&self) -> bool {
        true
    }

    fn attach(&mut self, _engine: &mut Engine, _target: &OpenTarget) -> Result<(), Error> {
        Ok(())
    }

    /// What the user must be told of the events that it has left out.
    fn warning(&self) -> Option<String> {
        None
    }

    /// The keys that its programs hold for events that have not ended. Their stacks must be kept.
    fn held_keys(&self) -> Result<Vec<u64>, Error> {
        Ok(Vec::new())
    }

    /// Gives the events that had not ended, or the warning that says why they are missing.
    fn detach(&mut self, _engine: &Engine) -> Result<Vec<WeightRecord>, String> {
        Ok(Vec::new())
    }

    /// Builds the profile. `sampled` is the event as the kernel accepted it, which may be less than
    /// was asked for.
    fn lay_out(&self, batch: &Batch, sampled: Option<&Plan>) -> (Profile, Summary);
}

/// The sum of one sample type.
fn total(profile: &Profile, sample_type: usize) -> i64 {
    profile.samples.iter().fold(0, |sum, sample| {
        sum.saturating_add(sample.values[sample_type])
    })
}
