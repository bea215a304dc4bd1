//! The viewer's tables of functions and lines, in a real browser.

use rootward_profile::{Builder, CodeKind, Label, Line, Profile, ValueType};

use crate::browser::Browser;
use crate::profiles::{code, mixed};

const ROWS: &str = "#list tbody tr";

#[test]
fn functions_sort_and_lead_to_callers_callees_and_lines() {
    let mut profile = mixed();
    // The 10 samples in which `parse` reads are at another of its lines.
    let mut reading = profile.locations[profile.samples[2].stack[1] as usize].clone();
    reading.lines = vec![Line {
        line: 20,
        ..reading.lines[0]
    }];
    profile.samples[2].stack[1] = profile.locations.len() as u32;
    profile.locations.push(reading);
    let source = [
        (6, "// first"),
        (7, "parse();"),
        (12, "far();"),
        (20, "read();"),
    ];
    profile.sources = [(
        "app.c".into(),
        source.map(|(line, text)| (line, text.into())).into(),
    )]
    .into();

    let mut page = Browser::showing(&profile);
    page.follow("#tabs button", "Functions");
    assert_eq!(
        page.texts(ROWS)[..2],
        [
            "40 40.00% 40 40.00% hash app",
            "20 20.00% 50 50.00% parse app"
        ]
    );
    page.follow("th button", "Total");
    assert_eq!(page.texts("td.name")[..2], ["main", "parse"]);
    page.follow("th button", "Function");
    page.follow("th button", "Function");
    page.reload();
    assert_eq!(page.texts("td.name")[..3], ["vfs_read", "parse", "pack"]);
    assert_eq!(page.search("in:libz"), "Matched 6 samples (6.00%)");
    assert_eq!(page.texts("td.name"), ["libz.so.1+0x15a40"]);
    page.press(&["Escape"]);

    page.follow("td button", "parse");
    assert_eq!(
        page.texts("#details dd"),
        ["20 samples (20.00%)", "50 samples (50.00%)"]
    );
    assert_eq!(
        page.texts("#callers tbody tr"),
        ["30 30.00% main", "20 20.00% parse"]
    );
    assert_eq!(
        page.texts("#callees tbody tr"),
        [
            "20 20.00% hot loop",
            "20 20.00% parse",
            "10 10.00% vfs_read"
        ]
    );
    assert_eq!(
        page.texts("#lines tbody tr"),
        [
            "6 // first",
            "20 20.00% 40 40.00% 7 parse();",
            "10 10.00% 20 read();"
        ]
    );

    page.follow("#callees .action", "graph");
    assert_eq!(page.text("status"), "50 samples (50.00%) all in focus");
    assert!(
        page.hover(0.1, 2)
            .starts_with("hot loop JIT · [jit] Total 20 ")
    );
    page.follow("#callers .action", "graph");
    assert!(
        page.hover(0.1, 1)
            .starts_with("parse native · app Total 50 ")
    );
    page.press(&["Escape", "d"]);
    assert_eq!(page.text("status"), "100 samples (100.00%) all");
    assert_eq!(page.text("details"), "");
}

/// 2,000 seeded stacks of 40 functions, with recursion and inlining.
fn tangled() -> Profile {
    let mut builder = Builder::new(vec![ValueType::new("samples", "count")]);
    let mut state = 1u32;
    let mut below = |limit: u32| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 16) % limit
    };
    for _ in 0..2000 {
        let stack = Vec::from_iter((0..=below(12)).map(|_| {
            let names = [below(40), below(40)].map(|number| format!("f{number}"));
            code(
                &mut builder,
                "/bin/app",
                CodeKind::Native,
                &[&*names[0], &names[1]][below(2) as usize..],
            )
        }));
        let labels = builder.label_set(vec![Label::number(Label::TID, below(3).into())]);
        builder.add(&stack, labels, &[1 + i64::from(below(9))]);
    }
    builder.finish()
}

#[test]
fn the_table_agrees_with_the_ranking_of_functions() {
    let profile = tangled();
    let mut page = Browser::showing(&profile);
    page.press(&["2"]);
    let figures = page.texts(ROWS).into_iter().map(|row| {
        let cells = Vec::from_iter(row.split(' ').map(|cell| cell.replace(',', "")));
        (
            cells[4].clone(),
            cells[0].parse().unwrap(),
            cells[2].parse().unwrap(),
        )
    });
    let ranked = profile
        .hottest(0, 99)
        .into_iter()
        .map(|each| (each.name.text.into_owned(), each.own.now, each.total.now));
    assert_eq!(Vec::from_iter(figures), Vec::from_iter(ranked));
}
