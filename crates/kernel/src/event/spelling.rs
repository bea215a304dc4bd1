//! Reads an event as perf spells it.

use perf_event_open_sys::bindings::{
    HW_BREAKPOINT_R, HW_BREAKPOINT_RW, HW_BREAKPOINT_W, HW_BREAKPOINT_X, PERF_TYPE_BREAKPOINT,
    PERF_TYPE_RAW,
};

use super::pmus::{Pmu, number, rate_term, raw_code};
use super::{Counter, Event, NO_PMU, ONLY_SOFTWARE, Pmus, Precision, generic};
use crate::arch::pmu::{CODE_WATCHPOINT_LENGTH, EXAMPLE_TERM, EXAMPLE_TERMS};

const LONGEST_SPELLING: usize = 1024;
const ONE_EVENT: &str = "a recording samples one event: record each apart";
/// PMUs that cannot be sampled here, since their events need another type of BPF program.
const PROBE_PMUS: [&str; 3] = ["tracepoint", "kprobe", "uprobe"];

/// The event, or what is wrong with its spelling.
pub(super) fn parse(spelling: &str, pmus: &Pmus) -> Result<Event, String> {
    let spelling = spelling.trim();
    if spelling.len() > LONGEST_SPELLING {
        return Err(format!("it is over {LONGEST_SPELLING} bytes long"));
    }
    // A comma between a PMU's slashes separates terms. Anywhere else, it separates events.
    let mut outside_terms = spelling.split('/').step_by(2);
    if spelling.starts_with('{') || outside_terms.any(|part| part.contains(',')) {
        return Err(ONE_EVENT.into());
    }
    let (counters, modifiers) = if let Some(rest) = spelling.strip_prefix("mem:") {
        watchpoint(rest)?
    } else if let Some((pmu, rest)) = spelling.split_once('/') {
        let (terms, modifiers) = rest
            .split_once('/')
            .ok_or_else(|| format!("its terms must end in a slash, as in {EXAMPLE_TERM}"))?;
        let modifiers = modifiers.trim_start_matches(':');
        (with_terms(pmu, terms, pmus)?, modifiers)
    } else {
        let (name, modifiers) = spelling.split_once(':').unwrap_or((spelling, ""));
        let is_tracepoint = modifiers.len() > 2 && !modifiers.chars().all(is_modifier);
        let counters = by_name(name, "", pmus).map_err(|why| match is_tracepoint {
            true => format!("for a tracepoint, use `rootward trace tracepoint:{spelling}`"),
            false => why,
        });
        (counters?, modifiers)
    };
    let name = spelling[..spelling.len() - modifiers.len()].trim_end_matches(':');
    modified(name, counters, modifiers)
}

fn is_modifier(letter: char) -> bool {
    "ukpP".contains(letter)
}

fn modified(name: &str, counters: Vec<Counter>, modifiers: &str) -> Result<Event, String> {
    if let Some(other) = modifiers.chars().find(|&it| !is_modifier(it)) {
        return Err(format!(
            "`{other}` is not one of the modifiers u, k, p, pp, ppp and P"
        ));
    }
    let (user, kernel) = (modifiers.contains('u'), modifiers.contains('k'));
    Ok(Event {
        name: name.into(),
        counters,
        user: user || !kernel,
        kernel: kernel || !user,
        precision: match modifiers.matches('p').count() {
            4.. => return Err("the most precise is ppp".into()),
            _ if modifiers.contains('P') => Precision::Best,
            level => Precision::Exactly(level as u64),
        },
    })
}

/// `PMU/TERMS/`, or `EVENT/TERMS/`.
fn with_terms(name: &str, terms: &str, pmus: &Pmus) -> Result<Vec<Counter>, String> {
    if PROBE_PMUS.contains(&name) {
        return Err("`rootward trace` counts the hits of probes".into());
    }
    if let Some(pmu) = pmus.iter().find(|pmu| pmu.name == name) {
        return Ok(vec![pmu.counter(terms)?]);
    }
    let mut counters = by_name(name, "", pmus).map_err(|_| {
        let names = Vec::from_iter(pmus.iter().map(|pmu| pmu.name.as_str()));
        match pmus.has_core() {
            true => format!("this machine has no such PMU, only {}", names.join(", ")),
            false => format!("{NO_PMU}, {ONLY_SOFTWARE}"),
        }
    })?;
    if generic::find(name).is_none() && raw_code(name).is_none() {
        return by_name(name, terms, pmus);
    }
    for term in terms.split(',').filter(|term| !term.is_empty()) {
        let rate = rate_term(term)?;
        let rate = rate.ok_or("the terms of this event are period and freq")?;
        counters.iter_mut().for_each(|it| it.rate = Some(rate));
    }
    Ok(counters)
}

/// A generic event, an event that sysfs lists for some PMUs, or a raw code.
fn by_name(name: &str, terms: &str, pmus: &Pmus) -> Result<Vec<Counter>, String> {
    if let Some((kind, config)) = generic::find(name) {
        return Ok(pmus.on_every_core(kind, config));
    }
    let has_it = |pmu: &&Pmu| pmu.events().any(|it| it.eq_ignore_ascii_case(name));
    let listed = pmus.iter().filter(has_it);
    let listed = listed.map(|pmu| pmu.counter(&format!("{name},{terms}")));
    let listed: Vec<_> = listed.collect::<Result<_, _>>()?;
    match raw_code(name) {
        _ if !listed.is_empty() => Ok(listed),
        Some(code) => Ok(pmus.on_every_core(PERF_TYPE_RAW, code)),
        None => Err(unknown(name, pmus)),
    }
}

fn unknown(name: &str, pmus: &Pmus) -> String {
    let known = generic::names().chain(pmus.iter().flat_map(Pmu::events));
    let nearest = known
        .map(|known| (strsim::damerau_levenshtein(name, &known), known))
        .min()
        .filter(|(distance, _)| *distance <= 2.min(name.len() / 2));
    match nearest {
        Some((_, known)) => format!("there is no such event; did you mean {known}?"),
        None if !pmus.has_core() => {
            format!("there is no such event here: {NO_PMU}, {ONLY_SOFTWARE}")
        }
        None => format!(
            "there is no such event here; for one from a vendor's tables, give the terms \
                 that `perf list --details` prints, as in {EXAMPLE_TERMS}"
        ),
    }
}

/// `ADDRESS[/LENGTH][:ACCESSES][:MODIFIERS]`.
fn watchpoint(text: &str) -> Result<(Vec<Counter>, &str), String> {
    let (place, rest) = text.split_once(':').unwrap_or((text, ""));
    let count = rest.find(|it| !"rwx".contains(it)).unwrap_or(rest.len());
    let (letters, modifiers) = rest.split_at(count);
    let flag = |letter, flag| if letters.contains(letter) { flag } else { 0 };
    let accesses = match flag('r', HW_BREAKPOINT_R)
        | flag('w', HW_BREAKPOINT_W)
        | flag('x', HW_BREAKPOINT_X)
    {
        0 => HW_BREAKPOINT_RW,
        accesses => accesses,
    };
    let usual_length = if accesses == HW_BREAKPOINT_X {
        CODE_WATCHPOINT_LENGTH
    } else {
        "4"
    };
    let (address, length) = place.split_once('/').unwrap_or((place, usual_length));
    let (Some(address), Some(length)) = (number(address), number(length)) else {
        return Err("a watchpoint is mem:ADDRESS[/LENGTH][:rwx], as in mem:0x404040/8:w".into());
    };
    let counter = Counter {
        kind: PERF_TYPE_BREAKPOINT,
        config: [0, address, length, 0],
        accesses,
        ..Counter::default()
    };
    Ok((vec![counter], modifiers.trim_start_matches(':')))
}
