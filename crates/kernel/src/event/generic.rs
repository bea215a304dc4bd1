//! The events that have the same name on every machine.

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_SOFTWARE};

/// In each table, a row's index is the kernel's number for it, and the row lists its names.
type Table = &'static [&'static [&'static str]];

const HARDWARE: Table = &[
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];
const SOFTWARE: Table = &[
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &[],
    &[],
    &["cgroup-switches"],
];
const CACHES: Table = &[
    &["L1-dcache", "L1-data", "l1-d", "l1d"],
    &["L1-icache", "L1-instruction", "l1-i", "l1i"],
    &["LLC", "L2"],
    &["dTLB", "d-tlb", "Data-TLB"],
    &["iTLB", "i-tlb", "Instruction-TLB"],
    &["branch", "bpu", "btb", "bpc"],
    &["node"],
];
const OPERATIONS: Table = &[
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &[
        "prefetch",
        "prefetches",
        "speculative-read",
        "speculative-load",
    ],
];
const RESULTS: Table = &[&["refs", "Reference", "ops", "access"], &["misses", "miss"]];

/// The type and config of a generic name, in any letter case.
pub(super) fn find(name: &str) -> Option<(u32, u64)> {
    let whole = |table| Some(take(table, name).filter(|(_, rest)| rest.is_empty())?.0);
    (whole(HARDWARE).map(|config| (PERF_TYPE_HARDWARE, config)))
        .or_else(|| Some((PERF_TYPE_SOFTWARE, whole(SOFTWARE)?)))
        .or_else(|| Some((PERF_TYPE_HW_CACHE, cache_event(name)?)))
}

/// The usual spelling of each.
pub(super) fn names() -> impl Iterator<Item = String> {
    let plain = HARDWARE.iter().chain(SOFTWARE).flat_map(|row| row.first());
    let caches = CACHES.iter().flat_map(|cache| {
        OPERATIONS.iter().flat_map(|operation| {
            [
                format!("{}-{}", cache[0], operation[1]),
                format!("{}-{}-misses", cache[0], operation[0]),
            ]
        })
    });
    plain.map(ToString::to_string).chain(caches)
}

/// A cache, then an operation and a result in either order. They default to loads and accesses.
fn cache_event(name: &str) -> Option<u64> {
    let (cache, mut rest) = take(CACHES, name)?;
    let (mut operation, mut result) = (None, None);
    while !rest.is_empty() {
        let (part, (number, after)) = match take(OPERATIONS, rest) {
            Some(found) => (&mut operation, found),
            None => (&mut result, take(RESULTS, rest)?),
        };
        part.replace(number).is_none().then_some(())?;
        rest = after;
    }
    Some(cache | operation.unwrap_or(0) << 8 | result.unwrap_or(0) << 16)
}

/// Finds the row with a name that starts `text`. Returns its index, and the text after the dash.
fn take(table: Table, text: &str) -> Option<(u64, &str)> {
    (0..).zip(table).find_map(|(number, names)| {
        names.iter().find_map(|name| {
            let (start, rest) = text.split_at_checked(name.len())?;
            let after = rest.strip_prefix('-').filter(|after| !after.is_empty());
            let rest = after.or(rest.is_empty().then_some(""))?;
            start.eq_ignore_ascii_case(name).then_some((number, rest))
        })
    })
}
