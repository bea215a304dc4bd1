//! Probes: how they are spelt, and finding what they name.

pub(crate) mod binaries;
mod code;
mod entries;
pub(crate) mod expression;
mod fields;
mod hits;
mod kernel;
mod plan;
mod rounds;
pub(crate) mod search;
mod usdt;
mod user;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

pub use self::code::sure_instructions;
pub use self::expression::Expression;
pub(crate) use self::hits::Hits;
pub use self::kernel::{copies, no_such_function};
#[cfg(fuzzing)]
pub use self::usdt::fuzz_usdt;
pub use self::user::{Function, Language, ProbedFile};
use crate::Error;
use crate::support::suggestions;

const FORMS: &str =
    "uprobe:PATH:FUNCTION, usdt:PATH:PROVIDER:NAME, tracepoint:GROUP:NAME or kprobe:FUNCTION";

/// A place whose hits are counted by stack. It is parsed from the spellings that bpftrace uses:
/// `uprobe:PATH:FUNCTION`, `usdt:PATH:PROVIDER:NAME`, `tracepoint:GROUP:NAME`, `kprobe:FUNCTION`.
/// A name may hold the wildcards `*` and `?`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    text: String,
    kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Kind {
    Uprobe {
        file: String,
        function: String,
    },
    /// The name is `PROVIDER:NAME`, or `NAME` alone.
    Usdt {
        file: String,
        name: String,
    },
    Tracepoint {
        group: String,
        name: String,
    },
    KernelFunction(String),
}

impl FromStr for Probe {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let (kind, rest) = text.split_once(':').unwrap_or((text, ""));
        let pair = |form| {
            let parts = rest
                .split_once(':')
                .filter(|(a, b)| !a.is_empty() && !b.is_empty());
            let (a, b) = parts.ok_or_else(|| Error::input(format!("write it as {form}")))?;
            Ok::<_, Error>((a.to_owned(), b.trim_matches('"').to_owned()))
        };
        let kind = match kind.to_ascii_lowercase().as_str() {
            lower if lower == "usdt" || kind == "U" => {
                pair("usdt:PATH:PROVIDER:NAME").map(|(file, name)| Kind::Usdt { file, name })?
            }
            "uprobe" | "u" => pair("uprobe:PATH:FUNCTION")
                .map(|(file, function)| Kind::Uprobe { file, function })?,
            "tracepoint" | "t" => pair("tracepoint:GROUP:NAME")
                .map(|(group, name)| Kind::Tracepoint { group, name })?,
            "kprobe" | "k" | "fentry" if !rest.is_empty() => Kind::KernelFunction(rest.into()),
            "uretprobe" | "kretprobe" | "fexit" => {
                return Err(Error::input(
                    "probe the entry, and use retval or --latency to count a call at its return",
                ));
            }
            other => {
                let kinds = ["uprobe", "usdt", "tracepoint", "kprobe"]
                    .into_iter()
                    .filter(|k| *k != other);
                let hint = suggestions(other, kinds);
                return Err(Error::input(format!("a probe is {FORMS}{hint}")));
            }
        };
        let text = text.to_owned();
        Ok(Self { text, kind })
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Which hits count, and how.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "the builder's methods describe the fields")]
pub struct Query {
    pub filter: Option<Expression>,
    pub weight: Option<Expression>,
    pub label: Option<Expression>,
    pub slower_than: Option<Duration>,
}

impl Query {
    pub(crate) fn expressions(&self) -> impl Iterator<Item = &Expression> {
        [&self.filter, &self.weight, &self.label]
            .into_iter()
            .flatten()
    }
}

fn is_pattern(name: &str) -> bool {
    name.contains(['*', '?'])
}

/// Compiles an expression for a function, in each of its roles.
#[cfg(fuzzing)]
pub fn fuzz_expression(text: &str) {
    let parsed = text.parse().ok();
    for (weight, label) in [(parsed.clone(), None), (None, parsed.clone())] {
        let query = Query {
            filter: parsed.clone().filter(|_| label.is_none()),
            weight,
            label,
            slower_than: None,
        };
        _ = expression::compile(&query, &fields::Scope::of_function("", None, false));
    }
}
