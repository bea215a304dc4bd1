//! Spans, the timeline, processes and the switches that hide frames.

use rootward_profile::Profile;

use crate::browser::Browser;
use crate::profiles::mixed;
use crate::times::timed;

const NAMES: &str = "#list td.name";

/// Two threads parse for the first half, and draw for the second, when a third sleeps 4 s.
fn halves() -> Profile {
    let samples = (0..1000).map(|at| {
        (
            1 + at % 2,
            usize::from(at >= 500),
            i64::from(at) * 10_000,
            0,
        )
    });
    timed(&Vec::from_iter(
        samples.chain([(4, 2, 5_500_000, 4_000_000)]),
    ))
}

#[test]
fn a_span_holds_for_every_tab_and_a_second_one_is_compared_with_it() {
    let mut page = Browser::showing(&halves());
    page.drag([0.1, 0.4], false);
    page.press(&["2"]);
    assert_eq!(page.texts(NAMES), ["parse", "main"]);
    page.reload();
    assert_eq!(page.texts(NAMES), ["parse", "main"]);

    page.drag([0.96, 1.0], true);
    assert!(page.text("unspan").contains("against 9."));
    let rows = page.texts("#list tbody tr");
    let row = |name: &str| rows.iter().find(|it| it.contains(name)).unwrap();
    assert!(
        row("parse").contains("+100.00%") && row("round").contains("−100.00%"),
        "{rows:?}"
    );
    for tab in ["1", "3", "4", "5"] {
        page.press(&[tab]);
    }
    page.press(&["1", "Escape", "Escape"]);
    assert_eq!(page.text("status"), "5 s (100.00%) all");
}

#[test]
fn the_timeline_has_each_threads_stack_and_a_flame_chart_in_a_span() {
    let mut page = Browser::showing(&halves());
    page.press(&["4"]);
    // Its rows: a process, its two threads, another process, and its thread.
    assert_eq!(
        page.hover_in_time(0.7, 90.0),
        "worker-4 4 was blocked for 4 s, from 5.500 s to 9.500 s schedule main"
    );
    assert_eq!(page.hover_in_time(0.2, 90.0), "");
    page.click_in_time(0.7, 90.0);
    assert!(page.text("chain").starts_with("worker-4 4 was blocked"));
    assert!(page.hover_in_time(0.7, 108.0).ends_with(" s main"));
    assert!(page.hover_in_time(0.7, 124.0).ends_with(" s schedule main"));
}

#[test]
fn processes_are_listed_and_lead_to_their_stacks() {
    let mut page = Browser::showing(&halves());
    page.press(&["5"]);
    let rows = [
        "4 s 80.00% 4 1 2.000 s over 8 s app <child>",
        "1 s 20.00% 1 over 10 s app --serve",
    ];
    assert_eq!(page.texts("#list tbody tr"), rows);
    page.follow("#list button", "--serve");
    assert_eq!(page.text("status"), "1 s (100.00%) all");
}

#[test]
fn switches_hide_frames_and_merge_a_pool() {
    let mut page = Browser::showing(&halves());
    page.follow("#merge", "");
    assert!(page.hover(0.5, 1).starts_with("worker-* thread Total 5 s"));
    page.press(&["2"]);
    for (switch, names) in [
        ("inlined", &["schedule", "draw", "parse", "main"][..]),
        ("kernel", &["main", "draw", "parse"]),
        ("idle", &["draw", "parse", "main"]),
        ("native", &[]),
    ] {
        page.follow("#hiding button", switch);
        assert_eq!(page.texts(NAMES), names);
    }
}

#[test]
fn a_profile_of_sums_says_why_it_has_no_timeline() {
    let mut page = Browser::showing(&mixed());
    assert!(
        page.text("hint")
            .starts_with("No timeline: this profile has only sums")
    );
    page.press(&["4"]);
    assert_eq!(page.text("timeline"), "");
}
