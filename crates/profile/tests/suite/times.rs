//! Times through storing, spans, merging and exports; simpler stacks; and noise.

use std::io::Read;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rootward_profile::{
    Builder, CodeKind, Format, Label, Merger, Name, Occurrence, Process, Profile, State, Times,
    ValueType,
};
use serde_json::Value;

use crate::profiles::{changed, code, hostile, mixed, read, text, woken, written};

/// Ten seconds. An event is a thread, a function, a start, and a length if it is a wait.
pub fn timed(events: &[(u32, usize, i64, u64)]) -> Profile {
    let types = [
        ("events", "count"),
        ("wall", "nanoseconds"),
        ("blocked", "nanoseconds"),
    ];
    let mut builder = Builder::new(types.map(|(name, unit)| ValueType::new(name, unit)).into());
    let main = code(&mut builder, "/bin/app", CodeKind::Native, &["main"]);
    let leaves = [
        code(&mut builder, "/bin/app", CodeKind::Native, &["parse"]),
        code(
            &mut builder,
            "/bin/app",
            CodeKind::Native,
            &["round", "draw"],
        ),
        code(&mut builder, "[kernel]", CodeKind::Kernel, &["schedule"]),
    ];
    for &(tid, function, start_us, length_us) in events {
        let labels = builder.label_set(vec![
            Label::text(Label::THREAD, format!("worker-{tid}")),
            Label::number(Label::PID, 1 + i64::from(tid) / 3 * 3),
            Label::number(Label::TID, tid.into()),
        ]);
        let (state, values) = match length_us as i64 * 1000 {
            0 => (State::Running, [1, 1_000_000, 0]),
            length => (State::Blocked, [1, length, length]),
        };
        let all = vec![Occurrence {
            start_us,
            length_us,
            count: 1,
            ..Occurrence::default()
        }];
        builder.add_with(
            &[leaves[function], main],
            labels,
            &values,
            [],
            &Times { state, all },
        );
    }
    let process = |pid, parent, start_us, command: &str| Process {
        pid,
        parent,
        command: command.into(),
        start_us,
        end_us: None,
    };
    Profile {
        default_sample_type: 1,
        duration: Duration::from_secs(10),
        processes: vec![
            process(1, 0, None, "app --serve"),
            process(4, 1, Some(2_000_000), "app <child>"),
        ],
        ..builder.finish()
    }
}

fn events() -> impl Strategy<Value = Vec<(u32, usize, i64, u64)>> {
    let length = prop_oneof![Just(0), 1..3_000_000u64];
    prop::collection::vec((1..6u32, 0..3usize, -1000..10_001_000i64, length), 1..60)
}

fn totals(profile: &Profile) -> [i64; 3] {
    [0, 1, 2].map(|column| profile.total(column).now)
}

fn sum_of(columns: &Value, key: &str) -> f64 {
    let numbers = columns
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it.pointer(key).unwrap().as_array().unwrap());
    numbers.map(|it| it.as_f64().unwrap()).sum()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(19), cases: 64, ..Default::default() })]

    #[test]
    fn times_and_processes_are_stored_whole(events in events()) {
        let profile = timed(&events);
        prop_assert_eq!(Profile::read(&mut &written(&profile, Format::Pprof)[..]).unwrap(), profile);
    }

    #[test]
    fn spans_that_meet_add_up_and_hold_what_happened_in_them(events in events(), cut_us in 1..10_000_000i64) {
        let (profile, cut) = (timed(&events), Some(Duration::from_micros(cut_us as u64)));
        let [before, after] = [(None, cut), (cut, None)].map(|(from, to)| profile.clone().during(from, to).unwrap());
        let blocked_us = events.iter().map(|&(_, _, start, length)| (cut_us - start).clamp(0, length as i64));
        prop_assert_eq!(totals(&before)[2], 1000 * blocked_us.sum::<i64>());
        let mut merger = Merger::new(&before);
        merger.add(&after).unwrap();
        let sum = merger.finish();
        prop_assert_eq!((totals(&sum), sum.duration), (totals(&profile), profile.duration));
        prop_assert_eq!(&sum.processes, &profile.processes);
        prop_assert_eq!(totals(&sum.during(None, cut).unwrap())[1], totals(&before)[1]);
    }

    #[test]
    fn exports_have_our_total(events in events(), is_timed: bool) {
        let mut profile = timed(&events);
        if !is_timed {
            profile.forget_times();
        }
        let total = totals(&profile)[1] as f64;
        let speedscope: Value = serde_json::from_str(&text(&profile, Format::Speedscope)).unwrap();
        prop_assert_eq!(sum_of(&speedscope["profiles"], "/weights"), total);
        let mut json = String::new();
        flate2::read::GzDecoder::new(&written(&profile, Format::Firefox)[..]).read_to_string(&mut json).unwrap();
        let firefox: Value = serde_json::from_str(&json).unwrap();
        prop_assert!((sum_of(&firefox["threads"], "/samples/weight") - total / 1e6).abs() < 1e-6);
    }
}

#[test]
fn any_profile_but_a_comparison_is_exported() {
    for format in [Format::Firefox, Format::Perfetto, Format::Speedscope] {
        for profile in [mixed(), woken(), hostile(), read("a;b 3\n")] {
            assert!(!written(&profile, format).is_empty());
        }
        let error = changed().write(format, &mut Vec::new()).unwrap_err();
        assert!(error.to_string().contains("cannot hold a comparison"));
    }
}

#[test]
fn waits_that_have_no_times_are_still_exported_as_waits() {
    let mut profile = timed(&[(1, 0, 0, 0), (1, 2, 5, 2000)]);
    profile
        .samples
        .iter_mut()
        .for_each(|it| it.times = Times::default());
    let trace = written(&profile, Format::Perfetto);
    assert_eq!(trace.windows(7).filter(|it| it == b"blocked").count(), 1);
}

#[test]
fn a_span_needs_times_and_must_start_before_the_end() {
    let second = Some(Duration::from_secs(11));
    assert!(
        mixed()
            .during(None, second)
            .unwrap_err()
            .to_string()
            .contains("holds no times")
    );
    let error = timed(&[(1, 0, 0, 0)]).during(second, None).unwrap_err();
    assert!(error.to_string().contains("lasts only 10.000s"));
}

#[test]
fn perf_script_keeps_its_times() {
    let sample =
        |time, name| format!("app 7 {time}: 1000 cpu-clock:\n\t 401000 {name}+0x1 (/bin/app)\n\n");
    let profile = read(&(sample("5000.100000", "early") + &sample("5002.100000", "late")));
    let late = profile.during(Some(Duration::from_secs(2)), None).unwrap();
    assert_eq!(text(&late, Format::Folded), "app;late 1\n");
}

#[test]
fn hidden_frames_leave_their_weight_to_their_callers() {
    let mut profile = timed(&[(1, 1, 0, 0), (2, 1, 0, 0), (1, 2, 5, 2000)]);
    profile.merge_threads();
    let mut profile =
        profile.hiding(&|frame| frame.inlined || frame.kind == Some(CodeKind::Kernel));
    assert_eq!(
        text(&profile, Format::Folded),
        "worker-*;main 2000\nworker-*;main;draw 2000\n"
    );
    profile.drop_idle();
    assert_eq!(text(&profile, Format::Folded), "worker-*;main;draw 2000\n");
    let all_hidden = text(&woken().hiding(&|_| true), Format::Folded);
    assert!(
        all_hidden
            .lines()
            .any(|it| it.split(';').nth(1) == Some("--") && it.split(';').count() == 3),
        "{all_hidden}"
    );
}

#[test]
fn recursion_is_folded_whatever_its_cycle() {
    let profile = read("m;a;a;a;x 1\nm;a;b;a;b;a;x 2\nm;a;x 4\n").folding_recursion();
    assert_eq!(text(&profile, Format::Folded), "m;a;b;a;x 2\nm;a;x 5\n");
}

/// The noise in `a`'s total, where each run has so many samples in `a` and in `b`.
fn noise(now: &[[u32; 2]], base: &[[u32; 2]], is_absolute: bool) -> f64 {
    let [ours, theirs] = [now, base].map(|runs| {
        let mut runs = runs.iter().enumerate().map(|(index, [a, b])| {
            let mut run = read(&format!("a {a}\nb {b}\n"));
            run.mark_run(index);
            run
        });
        let mut merger = Merger::new(&runs.next().unwrap());
        runs.for_each(|run| merger.add(&run).unwrap());
        merger.finish()
    });
    let both = ours.against(theirs).unwrap();
    let wholes = both.wholes([now.len(), base.len()], is_absolute);
    both.noise(&wholes).of(&Name {
        text: "a".into(),
        module: "",
    })[1]
        / 3.5
}

#[test]
fn noise_is_that_of_sampling_or_of_the_runs_if_they_spread_more() {
    let is_near = |found: f64, variance: f64| (found - variance.sqrt()).abs() < 1e-9;
    let even = [[500, 500]];
    assert!(is_near(noise(&even, &even, false), 2.0 * 0.25 / 1000.0));
    assert!(is_near(noise(&even, &even, true), 2.0 * 500.0 / 1e6));
    assert!(is_near(
        noise(&[even[0]; 40], &[even[0]; 40], true),
        2.0 * 500.0 / 40e6
    ));
    assert!(3.5 * noise(&[[3, 0]], &even, false) > 0.5);
    // Shares of 0.3 and 0.7 have a variance of 0.08, and their mean half of that.
    let spread = [[300, 700], [700, 300]];
    assert!(is_near(noise(&spread, &spread, false), 0.04 + 0.04));
    assert!(is_near(noise(&even, &spread, false), 0.08 + 0.04));
}
