//! The viewer in a real browser, with its figures checked against known profiles.

use std::collections::BTreeSet;

use rootward_profile::{Builder, ValueType, printable};

use crate::browser::{Browser, MATCH_COLOUR};
use crate::profiles::{HOSTILE_NAMES, deep, hostile, mixed, polyglot};

// From left to right, `mixed` has 4% lost, 70% in thread `app` and 26% in `worker`.

#[test]
fn zoom_search_and_the_url() {
    let mut page = Browser::showing(&mixed());
    assert_eq!(page.text("title"), "app --fast");
    assert_eq!(
        page.text("notes"),
        "whole stacks 90% frames with no name 2.78%"
    );
    assert_eq!(
        page.text("legend"),
        "thread native inlined kernel JIT cut stack lost"
    );
    assert_eq!(page.text("status"), "100 samples (100.00%) all");
    let parse = "parse native · app Total 30 samples 30.00% Self 0 samples 0.00%";
    assert_eq!(page.hover(0.6, 3), parse);
    assert!(page.hover(0.42, 3).starts_with("pack "));
    assert_eq!(page.hover(0.6, 7), "");

    assert_eq!(page.search("PARSE"), "Matched 50 samples (50.00%)");
    assert_eq!(page.colour(0.7, 3), MATCH_COLOUR);
    assert_ne!(page.colour(0.4, 3), MATCH_COLOUR);
    assert_eq!(page.search("so.1+0x"), "Matched 6 samples (6.00%)");
    assert_eq!(page.search("/(/"), "Not a valid expression");
    assert_eq!(
        page.search("/^(hash|vfs_.*)$/"),
        "Matched 50 samples (50.00%)"
    );

    page.click(0.6, 3);
    for _ in ["as clicked", "from the URL"] {
        assert_eq!(
            page.text("matched"),
            "Matched 50 samples (50.00%, 33.33% of zoom)"
        );
        assert_eq!(page.hover(0.01, 3), parse);
        assert!(
            page.hover(0.65, 4)
                .starts_with("parse native · app Total 20 ")
        );
        let read = "vfs_read kernel · [kernel] Total 10 samples 10.00% Self 10 samples 10.00%";
        assert_eq!(page.hover(0.68, 4), read);
        page.reload();
    }
    page.back();
    assert!(page.hover(0.1, 3).starts_with("pack "));
}

#[test]
fn inverting_filtering_and_the_keyboard() {
    let mut page = Browser::showing(&mixed());
    page.press(&["ArrowUp", "ArrowUp", "ArrowUp", "ArrowRight"]);
    assert_eq!(page.text("status"), "30 samples (30.00%) parse");
    page.press(&["Enter"]);
    assert!(page.hover(0.1, 3).starts_with("parse "));
    page.press(&["Escape"]);
    assert_eq!(page.text("status"), "100 samples (100.00%) all");

    page.press(&["i"]);
    assert_eq!(
        page.hover(0.39, 1),
        "hash inlined · app Total 40 samples 40.00%"
    );
    assert!(page.hover(0.39, 2).starts_with("pack "));
    page.choose("#type", 1);
    assert_eq!(
        page.hover(0.5, 1),
        "vfs_read kernel · [kernel] Total 100 ms 52.63%"
    );
    page.choose("[name=thread]", 2);
    let light = page.eval("getComputedStyle(document.body).backgroundColor");
    page.press(&["t"]);
    page.reload();
    assert_eq!(
        page.hover(0.7, 1),
        "hot loop JIT · [jit] Total 20 ms 76.92%"
    );
    assert_ne!(
        page.eval("getComputedStyle(document.body).backgroundColor"),
        light
    );
}

#[test]
fn languages_have_their_own_colours_and_labels_filter() {
    let mut page = Browser::showing(&polyglot());
    assert_eq!(page.text("legend"), "thread native Haskell Python JIT");
    let colours = BTreeSet::from([1, 2, 3, 4, 5].map(|row| page.colour(0.1, row).to_string()));
    assert_eq!(colours.len(), 5);
    assert!(page.hover(0.1, 3).starts_with("Main.even Haskell "));
    page.follow("#legend button", "Python");
    assert_eq!(page.text("matched"), "Matched 5 samples (50.00%)");

    assert_eq!(
        page.texts("[name=pid] option"),
        ["All processes", "app 2 (7 samples)", "app 1 (3 samples)"]
    );
    page.choose("[name=pid]", 1);
    assert_eq!(
        page.texts("[name=job] option"),
        ["Any job", "a (5 samples)", "b (2 samples)"]
    );
    page.choose("[name=job]", 2);
    page.reload();
    assert_eq!(page.text("status"), "2 samples (100.00%) all");
    assert_eq!(page.text("matched"), "Matched 2 samples (100.00%)");
}

#[test]
fn recursion_folds_and_keeps_the_leaf() {
    let mut page = Browser::showing(&polyglot());
    let mut column = |keys| {
        page.press(keys);
        let names =
            (2..9).filter_map(|row| Some(page.hover(0.9, row).split_once(' ')?.0.to_owned()));
        Vec::from_iter(names).join(" ")
    };
    assert_eq!(
        column(&[]),
        "main Main.even Main.odd Main.even Main.odd Main.even"
    );
    assert_eq!(column(&["r"]), "main Main.even Main.odd Main.even");
}

#[test]
fn hostile_names_stay_text() {
    let mut page = Browser::showing(&hostile());
    let mut names = HOSTILE_NAMES;
    names.sort_unstable();
    for (index, name) in names.into_iter().enumerate() {
        let tooltip = page.hover((index as f64 + 0.5) / names.len() as f64, 2);
        assert!(tooltip.starts_with(&*printable(name)), "{tooltip}");
    }
    assert_eq!(page.text("title"), printable(&HOSTILE_NAMES.concat()));
    assert_eq!(page.texts("[name=thread] option").len(), 1 + names.len());
    page.press(&["2"]);
    let printed = names.map(|name| printable(name).into_owned());
    assert_eq!(page.texts("td.name"), printed);
    for (row, name) in (1..).zip(&printed) {
        page.follow(&format!("#list tr:nth-child({row}) td button"), "");
        assert_eq!(page.texts("h2"), [name.as_str()]);
        assert_eq!(
            page.texts("#lines code"),
            [printable(&HOSTILE_NAMES.concat())]
        );
    }
    let script = HOSTILE_NAMES[0];
    assert!(page.search(script).starts_with("Matched 1 "));
    page.reload();
    assert_eq!(page.texts("td.name"), [script]);
    assert_eq!(
        page.eval("[typeof broken, document.images.length, document.scripts.length].join()"),
        "undefined,0,4"
    );
}

#[test]
fn a_deep_stack_scrolls_to_its_leaf() {
    let mut page = Browser::showing(&deep(3000));
    assert!(page.hover(0.5, 1).starts_with("f0 "));
    page.eval("new Promise(done => { graph.addEventListener('scroll', () => done()); graph.scrollTop = 0 })");
    let rows = page
        .eval("Math.round(graph.clientHeight / 20)")
        .as_u64()
        .unwrap() as u32;
    let top = [2, 3].map(|down| page.hover(0.5, rows - down));
    assert!(
        top.iter().any(|tooltip| tooltip.starts_with("f2999 ")),
        "{top:?}"
    );
}

#[test]
fn an_empty_profile_says_so() {
    let mut page =
        Browser::showing(&Builder::new(vec![ValueType::new("samples", "count")]).finish());
    for keys in [
        &["ArrowUp", "Enter", "d", "i", "r"][..],
        &["2", "ArrowDown"],
    ] {
        page.press(keys);
        assert_eq!(page.text("message"), "No samples to show.");
    }
}

#[test]
fn a_link_to_another_profile_does_no_harm() {
    let mut page = Browser::showing(&mixed());
    page.eval("location.hash = 'tab=waits&type=9&zoom=99.x.-1&focus=99&details=-1&wait=99&sort=%'");
    page.reload();
    assert_eq!(page.text("status"), "100 samples (100.00%) all");
    page.eval("location.hash = 'only.colour=red'");
    page.reload();
    assert_eq!(page.text("message"), "No samples to show.");
    page.choose("[name=colour]", 0);
    assert_eq!(page.text("status"), "100 samples (100.00%) all");
}
