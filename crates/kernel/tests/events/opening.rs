//! What opens on each vendor's CPUs, and what the user is told of the rest.

use perf_event_open_sys::bindings::{PERF_SAMPLE_BRANCH_STACK, PERF_SAMPLE_CALLCHAIN};
use rootward_kernel::event::{Choice, Rate};
use rootward_kernel::sample_abi::{EXCLUDES_KERNEL, EXCLUDES_USER};

use crate::machines::Machine::{Arm, Hybrid, Intel, IntelWithFilterHeld, NoPmu, Zen3, Zen4};
use crate::machines::{ATOM, choice};

fn with_branches(spelling: &str) -> Choice {
    Choice {
        branches: true,
        ..choice(spelling)
    }
}

#[test]
fn each_machine_gets_the_most_precise_event_that_it_has() {
    let cases = [
        (NoPmu, "", "cpu-clock"),
        (Intel(3), "", "cpu-clock"),
        (Intel(0), "cycles:P", "cycles"),
        (Intel(1), "cycles:P", "cycles:p"),
        (Intel(3), "cycles:P", "cycles:ppp"),
        (Intel(3), "instructions:up", "instructions:up"),
        (
            Hybrid,
            "cycles:P",
            "cpu_atom/cycles/pp and cpu_core/cycles/ppp",
        ),
        (Hybrid, "cpu_atom/cycles/P", "cpu_atom/cycles/pp"),
        (Zen3, "cycles:P", "cycles:pp"),
        (Zen4, "rc1:P", "rc1:pp"),
        (Zen4, "cache-misses:P", "cache-misses"),
        (Zen4, "cycles:uP", "cycles:upp"),
        (Arm, "cycles:P", "cycles:ppp"),
    ];
    for (machine, asked, got) in cases {
        let plan = machine.plan(&choice(asked)).unwrap();
        assert_eq!(plan.spelling(), got, "{machine:?}");
        assert!(plan.warnings.is_empty(), "{:?}", plan.warnings);
        for event in plan.opened.iter().map(|opened| opened.attributes) {
            // Anything less is EPROTO or batched records, and anything more replaces registers.
            let early = if event.precise_ip() > 0 {
                PERF_SAMPLE_CALLCHAIN
            } else {
                0
            };
            assert_eq!(event.sample_type, u64::from(early), "{got}");
            assert_eq!(event.sample_max_stack, 0);
        }
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let cases = [
        (NoPmu, choice("cycles"), "has no PMU"),
        (NoPmu, with_branches(""), "no branch records"),
        (Intel(0), choice("cycles:p"), "leave out `p`"),
        (Intel(2), choice("cycles:ppp"), "opens here with `pp`"),
        (
            Intel(3),
            with_branches("cpu-clock"),
            "need a hardware event",
        ),
        (
            IntelWithFilterHeld,
            with_branches("cycles:k"),
            "another program holds",
        ),
        (Hybrid, choice("cpu_atom/bus-cycles/"), "does not have it"),
        (Zen3, with_branches(""), "Zen 4 or later"),
        (Zen4, choice("cycles:ppp"), "opens here with `pp`"),
        (Zen4, choice("instructions:p"), "leave out `p`"),
        (Arm, with_branches(""), "no branch records"),
    ];
    for (machine, choice, cause) in cases {
        let said = machine.plan(&choice).err().expect(cause).to_string();
        assert!(said.contains(cause), "{machine:?}: {said}");
    }
}

#[test]
fn each_kind_of_core_gets_its_own_event() {
    let opened = |spelling| {
        let all = Hybrid.plan(&choice(spelling)).unwrap().opened.into_iter();
        Vec::from_iter(all.map(|it| (it.attributes.type_, it.attributes.config, it.cpus)))
    };
    let (atoms, cores) = (|| vec![2, 3], || vec![0, 1]);
    let generic = [(0, 1 | 10 << 32, atoms()), (0, 1 | 4 << 32, cores())];
    assert_eq!(opened("instructions"), generic);
    assert_eq!(
        opened("r1a8"),
        [(ATOM, 0x1a8, atoms()), (4, 0x1a8, cores())]
    );
    assert_eq!(
        opened("mem-loads"),
        [(ATOM, 0x1cd, atoms()), (4, 0x1cd, cores())]
    );
    assert_eq!(opened("page-faults"), [(1, 2, vec![0, 1, 2, 3])]);

    let partial = Hybrid.plan(&choice("bus-cycles")).unwrap();
    assert_eq!(partial.spelling(), "cpu_core/bus-cycles/");
    assert!(partial.warnings[0].contains("cpu_atom are not sampled"));
}

#[test]
fn bpf_leaves_out_the_mode_that_ibs_cannot() {
    let cases = [
        (Zen4, "cycles:upp", EXCLUDES_KERNEL, 0),
        (Zen4, "ibs_op//k", EXCLUDES_USER, 0),
        (Zen4, "cycles:u", 0, 1),
        (Intel(3), "cycles:upp", 0, 1),
    ];
    for (machine, spelling, in_bpf, in_kernel) in cases {
        let plan = machine.plan(&choice(spelling)).unwrap();
        let event = plan.opened[0].attributes;
        let excludes = event.exclude_user() + event.exclude_kernel();
        assert_eq!((plan.excluded, excludes), (in_bpf, in_kernel), "{spelling}");
        assert_eq!(plan.is_precise(), spelling != "cycles:u");
    }
}

#[test]
fn branch_records_come_before_precision_and_share_a_filter() {
    let cases = [
        (Intel(3), "cycles:ppp", 0),
        (Zen4, "cycles", 0),
        (IntelWithFilterHeld, "cycles:ppp", 1),
    ];
    for (machine, got, warnings) in cases {
        let plan = machine.plan(&with_branches("")).unwrap();
        assert_eq!(
            (plan.spelling().as_str(), plan.warnings.len()),
            (got, warnings)
        );
        let sampled = plan.opened[0].attributes.sample_type;
        assert!(plan.has_branches() && sampled & u64::from(PERF_SAMPLE_BRANCH_STACK) != 0);
    }
}

#[test]
fn rates_are_checked_and_a_clock_gets_a_fixed_period() {
    let period = |spelling, rate| {
        let plan = Intel(3).plan(&Choice {
            rate,
            ..choice(spelling)
        });
        plan.map(|plan| plan.period()).ok()
    };
    assert_eq!(period("cycles", None), Some(None));
    assert_eq!(period("cpu-clock", None), Some(Some(1_001_001)));
    assert_eq!(period("mem:0x1000", None), Some(Some(1)));
    assert_eq!(
        period("cycles/period=7/", Some(Rate::Frequency(99))),
        Some(Some(7))
    );
    assert_eq!(period("cycles", Some(Rate::Frequency(4001))), None);
    assert_eq!(period("cycles", Some(Rate::Period(1 << 63))), None);
    assert_eq!(period("cpu-clock", Some(Rate::Period(9999))), None);
}

#[test]
fn a_clock_is_slowed_to_leave_half_of_each_cpu() {
    for (spelling, rate, period) in [
        ("", Rate::Frequency(100_000), 25_000),
        ("task-clock", Rate::Period(24_999), 25_000),
        ("cpu-clock", Rate::Period(25_001), 25_001),
        ("page-faults", Rate::Period(1), 1),
    ] {
        let mut choice = choice(spelling);
        choice.rate = Some(rate);
        let plan = NoPmu.plan(&choice).unwrap();
        assert_eq!(plan.period(), Some(period));
        let is_told = plan.warnings.iter().any(|it| it.contains("at 40000 Hz"));
        assert_eq!(is_told, period == 25_000);
    }
}
