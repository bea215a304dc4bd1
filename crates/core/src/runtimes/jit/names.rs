//! Gives generated code the names that it had when each stack was taken.

use std::sync::Arc;

use rootward_symbols::Frame;
use rustc_hash::FxHashMap;

use super::history::History;
use super::kind::JitKind;
use super::process::JitProcess;
use super::spelling::spell;
use crate::process::Period;
use crate::runtimes::{CodeNames, Doubt};

pub(super) struct ListedNames {
    process: Arc<JitProcess>,
    addresses: FxHashMap<u64, Known>,
}

struct Known {
    history: Option<History>,
    /// The last name given, as it is listed and as it is shown.
    last: Option<(Arc<str>, Arc<Frame>)>,
}

impl ListedNames {
    pub(super) fn new(process: Arc<JitProcess>) -> Self {
        let addresses = FxHashMap::default();
        Self { process, addresses }
    }
}

impl CodeNames for ListedNames {
    fn name(&mut self, address: u64, period: &Period) -> Option<Arc<Frame>> {
        let known = self.addresses.entry(address).or_insert_with(|| Known {
            history: self.process.history(address),
            last: None,
        });
        let listed = known.history.as_ref()?.name_during(period)?;
        known.last.take_if(|(last, _)| last != listed);
        let spelled = || (listed.clone(), Arc::new(spell(listed)));
        Some(known.last.get_or_insert_with(spelled).1.clone())
    }

    fn advice(&self) -> String {
        self.process.advice()
    }

    /// In a JVM without frame pointers, a stray value in that register often leads to a real frame
    /// further up, so the walk skips callers without noticing.
    fn doubt(&self) -> Option<Doubt> {
        (self.process.kind == JitKind::FramelessJvm).then_some(Doubt {
            reason: "JVM keeps no frame pointers",
            warning: "Java's stacks are cut: let `--runtime` include java",
        })
    }
}
