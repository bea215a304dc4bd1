//! The viewer's menus, history, keyboard and layout, and pages that arrive damaged.

use rootward_profile::{Builder, CodeKind, Format, Label, ValueType};
use serde_json::json;

use crate::browser::{Browser, MATCH_COLOUR};
use crate::profiles::{changed, code, deep, mixed, read, text};

#[test]
fn a_process_goes_by_the_program_that_did_the_work() {
    let mut builder = Builder::new(vec![ValueType::new("samples", "count")]);
    let main = code(&mut builder, "/bin/app", CodeKind::Native, &["main"]);
    for (pid, tid, thread, executable, samples) in [
        (1, 1, "cc1plus", None, 90),
        (1, 1, "g++", None, 1),
        (2, 2, "g++", None, 1),
        (2, 2, "as", None, 70),
        // Only its workers ran after the exec.
        (3, 3, "cargo", Some("/bin/cargo"), 2),
        (3, 4, "opt cgu.0", Some("/bin/rustc"), 50),
        (5, 5, "x86_64-linux-gn", Some("/bin/x86_64-linux-gnu-ld"), 9),
    ] {
        let mut labels = vec![
            Label::text(Label::THREAD, thread),
            Label::number(Label::PID, pid),
            Label::number(Label::TID, tid),
        ];
        labels.extend(executable.map(|path| Label::text(Label::EXECUTABLE, path)));
        let labels = builder.label_set(labels);
        builder.add(&[main], labels, &[samples]);
    }
    let processes = [
        "All processes",
        "cc1plus 1 (91 samples)",
        "as 2 (71 samples)",
        "rustc 3 (52 samples)",
        "x86_64-linux-gnu-ld 5 (9 samples)",
    ];
    let mut page = Browser::showing(&builder.finish());
    assert_eq!(page.texts("[name=pid] option"), processes);
}

#[test]
fn details_and_searches_leave_the_graph_where_it_is() {
    let mut page = Browser::showing(&deep(200));
    for _ in ["wide", "narrow"] {
        page.eval("graph.scrollTop = 1000");
        page.settle();
        let place = "JSON.stringify([canvas.getBoundingClientRect(), graph.scrollTop])";
        let before = page.eval(place);
        assert!(page.search("f1").starts_with("Matched 1 "));
        assert_eq!(page.eval(place), before);
        page.hover(0.5, 2);
        page.press(&["d"]);
        assert_ne!(page.text("details"), "");
        assert_eq!(page.eval(place), before);
        page.press(&["d", "Escape", "t"]);
        assert_eq!(page.eval(place), before);
        page.narrow();
    }
}

#[test]
fn matches_under_a_pixel_are_marked() {
    let stacks = "m;a 500000\nm;b;needle 1\nm;c 500000\nm;z_last 1\n";
    let mut page = Browser::showing(&read(stacks));
    assert_ne!(page.colour(0.5, 2), MATCH_COLOUR);
    page.search("needle");
    assert_eq!(page.colour(0.5, 2), MATCH_COLOUR);
    assert_ne!(page.colour(0.9995, 2), MATCH_COLOUR);
    // What is called by a match is no match.
    page.search("/^m$/");
    assert_ne!(page.colour(0.5, 2), MATCH_COLOUR);
    page.search("z_last");
    assert_eq!(page.colour(0.9995, 2), MATCH_COLOUR);
    page.search("/^b$/");
    page.press(&["i"]);
    assert_eq!(page.colour(0.9995, 1), MATCH_COLOUR);
}

#[test]
fn back_returns_to_each_earlier_search() {
    let mut page = Browser::showing(&mixed());
    page.search("main");
    page.follow("#legend button", "kernel");
    page.search("pack");
    // Typed over, and then erased, without leaving the box.
    page.write("/hash");
    page.eval("search.select()");
    page.write("vfs");
    page.press(&["Backspace"; 3]);
    page.write("hot");
    for earlier in ["vfs", "hash", "pack", "is:kernel", "main", ""] {
        page.back();
        assert_eq!(page.eval("search.value"), earlier);
    }
}

#[test]
fn the_keyboard_alone_reaches_the_details() {
    let mut page = Browser::showing(&mixed());
    let focus = "document.activeElement.id || document.activeElement.innerText.trim()";
    page.press(&["ArrowUp", "ArrowUp", "ArrowUp", "ArrowRight"]);
    assert_eq!(
        page.text("tooltip"),
        "parse native · app Total 30 samples 30.00% Self 0 samples 0.00%"
    );
    page.press(&["d", "ArrowDown", "Enter"]);
    assert_eq!(page.texts("h2"), ["main"]);
    page.press(&["Tab", "Enter"]);
    assert_eq!(page.text("details"), "");
    assert_eq!(page.eval(focus), "canvas");

    // The details keep off the box that they are of.
    page.press(&["ArrowRight", "d"]);
    assert_eq!(page.eval("details.getBoundingClientRect().left"), 0);
    page.press(&["d", "2", "ArrowDown", "ArrowDown"]);
    for key in ["d", "Enter"] {
        page.press(&[key]);
        assert_eq!(page.texts("h2"), ["parse"]);
        assert_eq!(page.eval(focus), "details");
        page.press(&["d"]);
        assert_eq!(page.eval(focus), "parse");
    }
}

/// The visible elements that leave the window sideways, or whose text is cut off.
const CLIPPED: &str = "[...document.querySelectorAll('body *:not(option, select, input)')]
    .filter(e => e.getClientRects().length && (e.getBoundingClientRect().right > innerWidth + 1
        || e.scrollWidth > e.clientWidth + 1 && getComputedStyle(e).overflowX != 'visible'))
    .map(e => e.id || e.outerHTML)";

#[test]
fn a_narrow_window_clips_nothing() {
    let name = "a_function_whose_name_is_much_wider_than_the_window_of_a_phone";
    let mut waits = read(&format!("sleeper;{name};--;{name};waker 1234567\n"));
    waits.notes = vec![("command".into(), format!("{name} --{name}"))];
    let mut page = Browser::showing(&mixed());
    page.narrow();
    for profile in [mixed(), changed(), waits] {
        page.show(&profile);
        page.search("a");
        for keys in [&["ArrowUp", "ArrowUp"][..], &["d"], &["2"], &["d", "3"]] {
            page.press(keys);
            assert_eq!(page.eval(CLIPPED), json!([]), "{keys:?}");
        }
    }
}

#[test]
fn a_page_that_is_cut_short_or_damaged_says_so() {
    let html = text(&mixed(), Format::Html);
    let mut page = Browser::showing(&mixed());
    let stacks = r#"id="stacks">"#;
    for part in ["<style>", "<nav", r#"id="tables">"#, stacks, "class App"] {
        page.open(&html.as_bytes()[..html.find(part).unwrap() + 30]);
        assert!(page.text("message").contains("is cut short"), "{part}");
    }
    let at = html.find(stacks).unwrap() + 40;
    page.open([&html[..at], &html[at + 8..]].concat().as_bytes());
    assert!(page.text("message").contains("may be damaged"));
}
