//! Probes: how they are spelt, and finding what they name.

mod entries;
mod hits;
mod kernel;
mod search;
mod usdt;
mod user;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use rootward_kernel::ProbeSite;

pub(crate) use self::hits::Hits;
pub use self::kernel::{copies, no_such_function};
#[cfg(fuzzing)]
pub use self::usdt::fuzz_usdt;
pub use self::user::{Function, Language, ProbedFile};
use crate::support::suggestions;
use crate::target::OpenTarget;
use crate::{Error, Naming};

const FORMS: &str =
    "uprobe:PATH:FUNCTION, usdt:PATH:PROVIDER:NAME, tracepoint:GROUP:NAME or kprobe:FUNCTION";

/// A place whose hits are counted by stack. It is parsed from the spellings that bpftrace uses:
/// `uprobe:PATH:FUNCTION`, `usdt:PATH:PROVIDER:NAME`, `tracepoint:GROUP:NAME`, `kprobe:FUNCTION`.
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
                    "a return has the same stack as its call: probe the entry",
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

/// What a probe names.
struct Located {
    site: ProbeSite,
    file: Option<PathBuf>,
    warnings: Vec<String>,
}

impl Probe {
    fn locate(&self, target: &OpenTarget, naming: &Naming) -> Result<Located, Error> {
        let in_kernel = |site, warnings| Located {
            site,
            file: None,
            warnings,
        };
        let (file, sites, warnings) = match &self.kind {
            Kind::Tracepoint { group, name } => {
                return Ok(in_kernel(kernel::tracepoint(group, name)?, Vec::new()));
            }
            Kind::KernelFunction(name) => {
                return kernel::function(name).map(|(site, warnings)| in_kernel(site, warnings));
            }
            Kind::Uprobe { file, function } => {
                let file = ProbedFile::find(file, target)?;
                let function = file.function(function, &mut file.names(naming))?;
                let sites = file.sites(&function);
                (file, sites, function.warnings)
            }
            Kind::Usdt { file, name } => {
                let file = ProbedFile::find(file, target)?;
                let sites = usdt::sites(&file, name)?;
                (file, sites, Vec::new())
            }
        };
        Ok(Located {
            file: Some(file.path.clone()),
            site: file.into_site(sites)?,
            warnings,
        })
    }
}
