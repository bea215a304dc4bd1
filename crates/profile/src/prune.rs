//! pprof's `drop_frames` and `keep_frames`, with which a heap profiler hides its allocator.

use regex_lite::{Regex, RegexBuilder};
use rustc_hash::FxHashMap;

use crate::Profile;

/// The time for a match is proportional to both the compiled pattern's size and the name's length.
const MAX_COMPILED_BYTES: usize = 256 << 10;
const MAX_NAME_BYTES: usize = 4096;

/// Patterns that match a function's whole name, less its parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pruning {
    /// The functions to drop, with all that they call.
    pub drop: String,
    /// The exceptions, or empty.
    pub keep: String,
}

impl Profile {
    /// Applies [`Profile::pruning`] to the frames that have names, as pprof's `Prune` does.
    pub fn prune(&mut self) {
        let Some(Pruning { drop, keep }) = &self.pruning else {
            return;
        };
        let (drop, keep) = match (whole(drop), whole(keep)) {
            (Ok(drop), Ok(keep)) => (drop, keep),
            (Err(error), _) | (_, Err(error)) => {
                let text = format!("not applied, as its pattern is not understood ({error})");
                self.notes.push(("drop_frames".into(), text));
                self.pruning = None;
                return;
            }
        };
        let mut verdicts = FxHashMap::default();
        let is_dropped = Vec::from_iter(self.functions.iter().map(|function| {
            let name = without_parameters(&function.name);
            *verdicts.entry(name).or_insert_with(|| {
                (1..=MAX_NAME_BYTES).contains(&name.len())
                    && drop.is_match(name)
                    && !keep.is_match(name)
            })
        }));

        // `Some` for each location that matches: true if only inlined frames match, which are
        // removed here while the location stays.
        let hosts_stay = Vec::from_iter(self.locations.iter_mut().map(|location| {
            let lines = &mut location.lines;
            let outermost = (lines.iter()).rposition(|line| is_dropped[line.function as usize])?;
            let host_stays = outermost + 1 < lines.len();
            if host_stays {
                lines.drain(..=outermost);
            }
            Some(host_stays)
        }));
        for sample in &mut self.samples {
            let root_first = sample.stack.iter().enumerate().rev();
            // Matching frames at the root stay, or nothing would be left of the stack.
            let first_dropped = root_first
                .map(|(depth, &location)| (depth, hosts_stay[location as usize]))
                .skip_while(|(_, found)| found.is_some())
                .find_map(|(depth, found)| Some(depth + usize::from(!found?)));
            sample.stack.drain(..first_dropped.unwrap_or(0));
        }
    }
}

fn whole(pattern: &str) -> Result<Regex, regex_lite::Error> {
    let mut builder = RegexBuilder::new(&format!("^(?:{pattern})$"));
    builder.size_limit(MAX_COMPILED_BYTES).build()
}

/// The name without its parameters, and without the leading dot that 64-bit PowerPC adds.
fn without_parameters(name: &str) -> &str {
    let name = name.strip_prefix('.').unwrap_or(name);
    let opens_parameters = |&at: &usize| {
        let (before, after) = name.split_at(at);
        let is_call_operator = before.ends_with("operator") && after.starts_with("()");
        !is_call_operator && !after.starts_with("(anonymous namespace)")
    };
    let mut brackets = name.match_indices('(').map(|(at, _)| at);
    &name[..brackets.find(opens_parameters).unwrap_or(name.len())]
}
