//! Gives generated code the names that it had when each stack was taken.

use std::sync::Arc;

use rootward_profile::{Function, Line, Profile};
use rustc_hash::FxHashMap;

use super::Assembler;
use crate::process::jit::{History, JitKind, JitProcess, Moment, Period, address_of, spell};

const MOST_ADVICE: usize = 3;
const NO_FRAME_POINTERS: &str = "JVM keeps no frame pointers";

/// The processes with generated code seen so far, keyed by the address of their `JitProcess`.
#[derive(Default)]
pub(super) struct Generated(FxHashMap<usize, Met>);

struct Met {
    process: Arc<JitProcess>,
    addresses: FxHashMap<u64, Known>,
    unnamed: u64,
}

struct Known {
    history: Option<History>,
    /// The last name given, and its location.
    last: Option<(Arc<str>, u32)>,
}

/// For a stack with generated code: its process's key in `Generated`, and when it was captured.
pub(super) struct JitEpoch(usize, Period);

impl Assembler<'_> {
    pub(super) fn epoch(&mut self, packed: &[u64], moment: Moment) -> Option<JitEpoch> {
        packed.iter().find_map(|&frame| address_of(frame))?;
        let process = self.stacks.jit().process(moment)?;
        let key = Arc::as_ptr(&process).addr();
        self.generated.0.entry(key).or_insert_with(|| {
            process.catch_up();
            Met {
                process,
                addresses: FxHashMap::default(),
                unnamed: 0,
            }
        });
        Some(JitEpoch(key, moment.generation()))
    }

    /// As [`Self::user_location`], for a frame of a stack with this epoch.
    pub(super) fn location_on(&mut self, epoch: Option<&JitEpoch>, packed: u64) -> u32 {
        let named = epoch.and_then(|it| self.named_location(it, address_of(packed)?));
        named.unwrap_or_else(|| self.user_location(packed))
    }

    fn named_location(&mut self, JitEpoch(key, period): &JitEpoch, address: u64) -> Option<u32> {
        let met = self.generated.0.get_mut(key)?;
        let known = met.addresses.entry(address).or_insert_with(|| Known {
            history: met.process.history(address),
            last: None,
        });
        let Some(name) = known.history.as_ref().and_then(|it| it.name_during(period)) else {
            met.unnamed += 1;
            return None;
        };
        if let Some((_, location)) = known.last.as_ref().filter(|(last, _)| last == name) {
            return Some(*location);
        }
        let (frame, name) = (spell(name), name.clone());
        let function = Function {
            name: frame.name,
            system_name: frame.system_name,
            file: frame.file,
            ..Function::default()
        };
        let location = self.generated_location("[jit]", function, frame.line, Some(address));
        let known = self.generated.0.get_mut(key)?.addresses.get_mut(&address)?;
        known.last = Some((name, location));
        Some(location)
    }
}

impl Generated {
    /// The frames that can be trusted, and the reason if that is not all of them. In a JVM without
    /// frame pointers, trust ends at the first generated frame: a stray rbp often leads to a real
    /// frame further up, so the walk skips callers without noticing.
    pub(super) fn trusted<'a>(
        &self,
        epoch: Option<&JitEpoch>,
        packed: &'a [u64],
    ) -> (&'a [u64], Option<&'static str>) {
        let met = epoch.and_then(|JitEpoch(key, _)| self.0.get(key));
        let frameless = met.filter(|met| met.process.kind == JitKind::FramelessJvm);
        match frameless.and_then(|_| packed.iter().position(|&it| address_of(it).is_some())) {
            Some(first) => (&packed[..=first], Some(NO_FRAME_POINTERS)),
            None => (packed, None),
        }
    }

    /// Why frames of generated code have no names, and the fixes.
    pub(super) fn advice(&self) -> Option<String> {
        let mut weights = FxHashMap::<String, u64>::default();
        for met in self.0.values().filter(|met| met.unnamed > 0) {
            *weights.entry(met.process.advice()).or_default() += met.unnamed;
        }
        let mut all = Vec::from_iter(weights.into_iter().map(|(text, weight)| (weight, text)));
        all.sort_unstable();
        let weightiest = all
            .into_iter()
            .rev()
            .take(MOST_ADVICE)
            .map(|(_, text)| text);
        weightiest.reduce(|text, more| format!("{text}. Elsewhere: {more}"))
    }

    pub(super) fn warnings(&self, profile: &Profile) -> Vec<String> {
        let mut warnings = Vec::new();
        if self
            .0
            .values()
            .any(|met| met.process.kind == JitKind::FramelessJvm)
        {
            let fix = "run java with -XX:+PreserveFramePointer, before the class or jar";
            warnings.push(format!("Java's stacks are cut: {fix}"));
        }
        // Even with --interpreted-frames-native-stack, a few of node's own functions use this
        // trampoline. So warn only if it is in over 5% of the events that have a V8 builtin.
        let interpreted = events_under(profile, "Builtins_InterpreterEntryTrampoline");
        if interpreted > 0 && interpreted * 20 > events_under(profile, "Builtins_") {
            warnings.push(
                "JavaScript that is interpreted shows as Builtins_InterpreterEntryTrampoline: \
                 run node with --perf-basic-prof --interpreted-frames-native-stack"
                    .into(),
            );
        }
        warnings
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
