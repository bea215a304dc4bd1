//! Names for code that is generated at run time, from the perf maps and jitdumps of JIT compilers.
//! It claims no frames: they are walked by their frame pointers.

mod fingerprint;
#[cfg(fuzzing)]
mod fuzzing;
mod history;
mod jitdump;
mod kind;
mod listing;
mod names;
mod perf_map;
mod process;
mod spelling;

use std::sync::Arc;

use rootward_kernel::MappedCode;
use rootward_profile::{Function, Line, Profile};

use self::process::JitProcess;
use super::{Runtime, RuntimeProcess, Setup};
use crate::process::Lifetime;

struct Jit;

pub(super) fn new(_setup: Setup) -> Box<dyn Runtime> {
    Box::new(Jit)
}

impl Runtime for Jit {
    fn wants(&self, code: &MappedCode) -> bool {
        jitdump::is_announced_by(&code.path)
    }

    fn follow(&self, lifetime: &Arc<Lifetime>, tid: u32) -> Option<Arc<dyn RuntimeProcess>> {
        Some(Arc::new(JitProcess::open(lifetime.clone(), tid)))
    }

    fn warnings(&self, profile: &Profile) -> Vec<String> {
        // Even with --interpreted-frames-native-stack, a few of node's own functions use this
        // trampoline. So warn only if it is in over 5% of the events that have a V8 builtin.
        let interpreted = events_under(profile, "Builtins_InterpreterEntryTrampoline");
        let is_common = interpreted > 0 && interpreted * 20 > events_under(profile, "Builtins_");
        Vec::from_iter(is_common.then(|| {
            "JavaScript that is interpreted shows as Builtins_InterpreterEntryTrampoline: \
             run node with --perf-basic-prof --interpreted-frames-native-stack"
                .into()
        }))
    }

    #[cfg(fuzzing)]
    fn fuzz(&self, kind: u8, path: &std::path::Path, bytes: &[u8]) {
        fuzzing::fuzz(kind, path, bytes);
    }
}

/// How many events have, anywhere in their stack, a function whose name begins with `start`.
fn events_under(profile: &Profile, start: &str) -> i64 {
    let is_named = |it: &Function| it.name.starts_with(start);
    if !profile.functions.iter().any(is_named) {
        return 0;
    }
    let has_name = |it: &Line| is_named(&profile.functions[it.function as usize]);
    let locations = profile.locations.iter();
    let is_wanted = Vec::from_iter(locations.map(|it| it.lines.iter().any(has_name)));
    let samples = profile.samples.iter();
    let under = samples.filter(|it| it.stack.iter().any(|&frame| is_wanted[frame as usize]));
    under.map(|sample| sample.values[0]).sum()
}
