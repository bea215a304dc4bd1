//! The PMUs that sysfs lists, with their events and the layout of their terms.

use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_RAW};

use super::{Counter, Rate, generic};
use crate::arch::pmu::CONFIG_NAMES_PMU;

const CONFIGS: [&str; 4] = ["config", "config1", "config2", "config3"];
/// Where a generic event's config says which PMU of a hybrid CPU is meant.
const PMU_TYPE_SHIFT: u32 = 32;

/// The PMUs of a machine.
#[derive(Debug)]
pub struct Pmus(Vec<Pmu>);

#[derive(Debug)]
pub(super) struct Pmu {
    pub(super) name: String,
    folder: PathBuf,
    kind: u32,
    /// The CPUs that have this PMU. Only the core PMUs of a hybrid CPU list them.
    cpus: Option<Vec<u32>>,
}

impl Pmus {
    /// Those of this machine.
    pub fn here() -> Self {
        Self::under(Path::new("/sys/bus/event_source/devices"))
    }

    /// The PMUs that have a directory under `devices`.
    pub fn under(devices: &Path) -> Self {
        let pmus = file_names(devices).into_iter().filter_map(|name| {
            let folder = devices.join(&name);
            let cpus = read(&folder.join("cpus"));
            Some(Pmu {
                kind: read(&folder.join("type"))?.parse().ok()?,
                cpus: cpus.map(|list| ranges(&list).flatten().collect()),
                name,
                folder,
            })
        });
        Self(pmus.collect())
    }

    /// Whether there is a PMU for the CPU's own counters. Most virtual machines have none.
    pub fn has_core(&self) -> bool {
        self.0.iter().any(Pmu::is_core)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Pmu> {
        self.0.iter()
    }

    /// One counter per kind of core, for a generic or raw event. On a hybrid CPU, the kernel would
    /// otherwise count it on one kind only.
    pub(super) fn on_every_core(&self, kind: u32, config: u64) -> Vec<Counter> {
        let kinds_of_core = self.0.iter().filter(|pmu| pmu.cpus.is_some());
        let counters = Vec::from_iter(kinds_of_core.map(|pmu| pmu.generic(kind, config)));
        if is_for_cores(kind) && !counters.is_empty() {
            return counters;
        }
        vec![Counter {
            kind,
            config: [config, 0, 0, 0],
            ..Counter::default()
        }]
    }
}

impl Pmu {
    /// The names of its events. The files with a dot give their units and scales.
    pub(super) fn events(&self) -> impl Iterator<Item = String> {
        let files = file_names(&self.folder.join("events"));
        files.into_iter().filter(|name| !name.contains('.'))
    }

    /// The counter that a list of terms describes, such as `mem-loads,ldlat=30`.
    pub(super) fn counter(&self, terms: &str) -> Result<Counter, String> {
        let mut counter = self.generic(PERF_TYPE_RAW, 0);
        // A named event's terms are applied first, so that the user's terms can override them.
        let mut expanded = Vec::new();
        let mut own = Vec::new();
        for term in terms.split(',').map(str::trim) {
            let name = term.strip_prefix("event=").unwrap_or(term);
            let listed = self.events().find(|it| it.eq_ignore_ascii_case(name));
            let common = generic::find(term).filter(|it| self.is_core() && is_for_cores(it.0));
            match (listed, common) {
                (Some(name), _) => expanded.extend(read(&self.folder.join("events").join(name))),
                (None, Some((kind, config))) => counter = self.generic(kind, config),
                (None, None) => own.push(term),
            }
        }
        for term in expanded.iter().flat_map(|terms| terms.split(',')) {
            match term.strip_suffix("=?") {
                Some(name) if own.iter().any(|it| it.split('=').next() == Some(name)) => {}
                Some(name) => return Err(format!("it needs a value for `{name}`")),
                None => self.apply(term, &mut counter)?,
            }
        }
        for term in own.into_iter().filter(|term| !term.is_empty()) {
            self.apply(term, &mut counter)?;
        }
        Ok(counter)
    }

    fn is_core(&self) -> bool {
        self.name == "cpu" || self.cpus.is_some()
    }

    fn generic(&self, kind: u32, config: u64) -> Counter {
        let (kind, config) = match kind {
            PERF_TYPE_RAW => (self.kind, config),
            _ if self.cpus.is_none() || !CONFIG_NAMES_PMU => (kind, config),
            _ => (kind, config | u64::from(self.kind) << PMU_TYPE_SHIFT),
        };
        Counter {
            pmu: self.name.clone(),
            cpus: self.cpus.clone(),
            kind,
            config: [config, 0, 0, 0],
            ..Counter::default()
        }
    }

    fn apply(&self, term: &str, counter: &mut Counter) -> Result<(), String> {
        let (name, text) = term.split_once('=').unwrap_or((term, "1"));
        let (name, text) = (name.trim(), text.trim());
        let formats = file_names(&self.folder.join("format"));
        if let Some(word) = CONFIGS.iter().position(|config| *config == name) {
            counter.config[word] = value(text)?;
        } else if formats.iter().any(|format| format == name) {
            let format = read(&self.folder.join("format").join(name)).unwrap_or_default();
            spread(value(text)?, &format, &mut counter.config)
                .ok_or_else(|| format!("{text} does not fit `{name}`, which is {format}"))?;
        } else if let Some(code) = raw_code(term) {
            counter.config[0] = code;
        } else if let Some(rate) = rate_term(term)? {
            counter.rate = Some(rate);
        } else if name != "name" {
            let terms = formats.iter().map(String::as_str);
            let terms = Vec::from_iter(terms.chain(["config", "period", "freq"]));
            return Err(format!(
                "{} has no event or term `{name}`; its terms are {}",
                self.name,
                terms.join(", ")
            ));
        }
        Ok(())
    }
}

pub(super) fn is_for_cores(kind: u32) -> bool {
    [PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_RAW].contains(&kind)
}

/// Decimal, or hexadecimal after `0x`.
pub(super) fn number(text: &str) -> Option<u64> {
    match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

fn value(text: &str) -> Result<u64, String> {
    number(text).ok_or_else(|| format!("`{text}` is not a number"))
}

/// The rate that a term gives, if it is `period=N` or `freq=N`.
pub(super) fn rate_term(term: &str) -> Result<Option<Rate>, String> {
    Ok(match term.split_once('=') {
        Some(("period", text)) => Some(Rate::Period(value(text)?)),
        Some(("freq", text)) => Some(Rate::Frequency(value(text)?.try_into().unwrap_or(u32::MAX))),
        _ => None,
    })
}

/// `r1a8` or `r0x1a8`.
pub(super) fn raw_code(text: &str) -> Option<u64> {
    let digits = text.strip_prefix('r')?;
    u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
}

/// Puts a value's bits, lowest first, where a format such as `config:0-7,32-35` says.
fn spread(mut value: u64, format: &str, config: &mut [u64; 4]) -> Option<()> {
    let (word, bits) = format.split_once(':')?;
    let word = &mut config[CONFIGS.iter().position(|name| *name == word)?];
    for bit in ranges(bits).flatten() {
        *word = *word & !1u64.checked_shl(bit)? | (value & 1) << bit;
        value >>= 1;
    }
    (value == 0).then_some(())
}

/// A list such as `0-7,32`.
pub(crate) fn ranges(list: &str) -> impl Iterator<Item = RangeInclusive<u32>> {
    list.split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    })
}

fn read(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn file_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.flat_map(|entry| entry.file_name().into_string()));
    names.sort_unstable();
    names
}
