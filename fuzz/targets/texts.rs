//! The small formats. An input's first byte chooses one.

#![no_main]

#[path = "../../crates/cli/src/times.rs"]
mod times;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use perf_event_open_sys::bindings::perf_event_attr;
use rootward::{BranchRecorder, Probe, ReturnCondition, fuzzing};
use rootward_fuzz::{SCRATCH, empty_elf, names_of, write};
use rootward_kernel::event::{Choice, Counters, Pmus};
use rootward_symbols::KernelNames;

fuzz_target!(|input: &[u8]| {
    let Some((kind, bytes)) = input.split_first() else {
        return;
    };
    let text = &*String::from_utf8_lossy(bytes);
    match kind {
        b'a' => rootward_agent::fuzzing::export(bytes),
        b'b' => _ = BranchRecorder::decode(bytes, 0x1000..0x2000),
        b'c' => _ = text.parse::<ReturnCondition>(),
        b'd' => _ = rootward_symbols::demangle(text),
        b'e' => event(text),
        b'f' => package(bytes),
        b'i' => fuzzing::linking(&write("script", bytes)),
        b'k' => kallsyms(bytes),
        b'l' => fuzzing::locator_map(write("map", bytes).to_str().unwrap()),
        b'o' => fuzzing::proc_maps(bytes),
        b'p' => _ = text.parse::<Probe>(),
        b'r' => rootward_kernel::fuzzing::records(bytes),
        b's' => spool(bytes),
        b't' => {
            _ = (
                times::positive(text),
                times::with_unit(text),
                times::moment(text),
            )
        }
        b'w' => fuzzing::expression(text),
        b'v' => rootward_kernel::fuzzing::blame(&[], text),
        _ => fuzzing::runtime_bytes(*kind, &SCRATCH.join("listing"), bytes),
    }
});

fn spool(ledger: &[u8]) {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| write("spool/.lock", ""));
    rootward_agent::fuzzing::spool(FOLDER.parent().unwrap(), ledger);
}

fn package(list: &[u8]) {
    write("var/lib/dpkg/info/libpython3.11:amd64.list", list);
    names_of(&empty_elf(), "/usr/lib/a").advice();
}

fn kallsyms(listing: &[u8]) {
    write("proc/kallsyms", listing);
    let mut names = KernelNames::load_under(&SCRATCH);
    let loaded = names.loaded_functions().map(|(extent, _)| extent.start);
    let starts = names.functions().map(|(start, _)| start).chain(loaded);
    let addresses = Vec::from_iter(starts.take(16).flat_map(|at| [at, at.wrapping_add(5000)]));
    names.refresh(addresses.iter().copied());
    for address in addresses {
        names.name(address);
    }
}

fn event(spelling: &str) {
    static PMUS: LazyLock<Pmus> = LazyLock::new(|| {
        write("pmus/software/type", "1");
        write("pmus/cpu/type", "4");
        write("pmus/cpu/format/event", "config:0-7,32-35");
        write("pmus/cpu/format/ldlat", "config1:0-15");
        write("pmus/cpu/events/mem-loads", "event=0xcd,ldlat=?");
        Pmus::under(&SCRATCH.join("pmus"))
    });
    let choice = Choice {
        event: Some(spelling.into()),
        rate: None,
        branches: spelling.len().is_multiple_of(4),
    };
    if let Ok(plan) = choice.plan(&Machine, &PMUS) {
        let _ = (plan.to_string(), plan.frequency());
    }
}

/// It opens nothing, and accepts all but the highest precision.
struct Machine;

impl Counters for Machine {
    fn try_open(&self, attributes: &perf_event_attr, _cpu: u32) -> Result<(), i32> {
        const EOPNOTSUPP: i32 = 95;
        (attributes.precise_ip() < 3)
            .then_some(())
            .ok_or(EOPNOTSUPP)
    }

    fn cpus(&self) -> Range<u32> {
        0..2
    }

    fn rate_limit(&self) -> u32 {
        100_000
    }

    fn tick_cost(&self) -> std::time::Duration {
        std::time::Duration::from_micros(10)
    }
}
