//! Waits and wakers in the viewer.

use rootward_profile::{Builder, CodeKind, Label, Profile, ValueType, WaitParty};

use crate::browser::Browser;
use crate::profiles::code;

const ROWS: &str = "#list tbody tr";

/// `consumer` waits 60 ms to read, by two paths in the kernel, and `clock` sleeps 40 ms.
fn waiting() -> Profile {
    let mut builder = Builder::new(vec![
        ValueType::new("waits", "count"),
        ValueType::new("blocked", "nanoseconds"),
    ]);
    let [main, read, write, nap] = ["main", "read", "write", "nap"]
        .map(|name| code(&mut builder, "/bin/app", CodeKind::Native, &[name]));
    let [pipe, socket, wake] = ["pipe_read", "sock_read", "wake_up"]
        .map(|name| code(&mut builder, "[kernel]", CodeKind::Kernel, &[name]));
    let [divider, producer, timer] = ["--", "producer", "[timer]"].map(|text| builder.marker(text));
    for (thread, stack, waits, milliseconds) in [
        (
            "consumer",
            &[producer, main, write, wake, divider, pipe, read, main][..],
            3,
            45,
        ),
        (
            "consumer",
            &[producer, main, write, wake, divider, socket, read, main],
            2,
            15,
        ),
        ("clock", &[timer, wake, divider, nap, main], 1, 40),
    ] {
        let labels = builder.label_set(vec![Label::text(Label::THREAD, thread)]);
        builder.add(stack, labels, &[waits, milliseconds * 1_000_000]);
    }
    builder.finish()
}

#[test]
fn a_row_of_waits_leads_to_its_stacks_in_the_graph() {
    let mut page = Browser::showing(&waiting());
    page.press(&["3"]);
    let rows = [
        "60 ms 60.00% 5 12 ms consumer read ← main producer write ← main",
        "40 ms 40.00% 1 40 ms clock nap ← main [timer] wake_up",
    ];
    assert_eq!(page.texts(ROWS), rows);
    page.follow("th button", "Mean");
    assert_eq!(page.texts(ROWS), [rows[1], rows[0]]);

    page.follow("td button", "producer");
    page.reload();
    assert_eq!(
        page.text("unfocus"),
        "× Waits of consumer in read, woken by producer"
    );
    assert_eq!(page.text("status"), "60 ms (60.00%) read");
    assert!(
        page.hover(0.5, 4)
            .starts_with("pipe_read kernel · [kernel] Total 45 ms 45.00% Self 45 ms")
    );
    assert!(page.hover(0.5, 2).starts_with("main native "));
    assert!(page.hover(0.5, 8).starts_with("main waker "));
    assert_ne!(page.colour(0.5, 2), page.colour(0.5, 8));
    page.press(&["w"]);
    assert_eq!(page.hover(0.5, 5), "");
}

#[test]
fn a_search_keeps_the_rows_in_which_any_stack_matches() {
    let mut page = Browser::showing(&waiting());
    page.press(&["3"]);
    for (query, matched) in [
        ("pipe_read", "Matched 45 ms (45.00%)"),
        ("sock_read", "Matched 15 ms (15.00%)"),
        ("producer", "Matched 60 ms (60.00%) in wakers"),
    ] {
        assert_eq!(page.search(query), matched);
        assert_eq!(page.texts("td.party b"), ["consumer", "producer"]);
    }
}

#[test]
fn the_graph_and_the_tables_give_wakers_the_same_figures() {
    let mut page = Browser::showing(&waiting());
    page.choose("#type", 1);
    assert_eq!(page.hover(0.9, 7), "write waker · app Woke 15 ms 15.00%");
    page.press(&["2"]);
    assert_eq!(page.texts("#list th")[..3], ["Self", "Total", "Woke"]);
    let rows = page.texts(ROWS);
    assert_eq!(rows[3], "100 ms 100.00% 60 ms 60.00% main app");
    assert_eq!(rows[5], "100 ms 100.00% wake_up [kernel]");
    page.follow("td button", "write");
    assert_eq!(page.texts("#details dd")[2], "60 ms (60.00%)");
    page.press(&["d"]);

    page.search("/^(nap|write)$/");
    for key in ["2", "3", "1", "i"] {
        page.press(&[key]);
        assert_eq!(
            page.text("matched"),
            "Matched 40 ms (40.00%), and 60 ms (60.00%) in wakers"
        );
    }
    // The first row of the inverted graph is the table's Self.
    assert_eq!(rows[0], "45 ms 45.00% 45 ms 45.00% pipe_read [kernel]");
    assert_eq!(
        page.hover(0.1, 1),
        "pipe_read kernel · [kernel] Total 45 ms 45.00%"
    );
    assert_eq!(page.hover(0.1, 9), "producer waker Woke 45 ms 45.00%");
}

/// Waits under a C library, under inlined C++, under Go's runtime, and with no code of the user's.
fn buried() -> Profile {
    let mut builder = Builder::new(vec![ValueType::new("blocked", "nanoseconds")]);
    let mut frames = |path, locations: &[&[&str]]| {
        let each = |names: &&[&str]| code(&mut builder, path, CodeKind::Native, names);
        Vec::from_iter(locations.iter().map(each))
    };
    let libc = "/lib/libc.so.6";
    let futex = ["cancel", "futex_wait", "common64", "common", "cancelable64"];
    let wait = frames(libc, &[&futex, &[], &["pthread_cond_wait"]]);
    let start = frames(libc, &[&["start_thread"], &["clone3"]]);
    let c = frames("/bin/app", &[&["take_job"], &["serve"]]);
    let cpp = [
        "std::condition_variable::wait",
        "drain",
        "std::thread::_M_run",
    ];
    let cpp = frames("/bin/app", &[&cpp]);
    let go = [
        "runtime.futex",
        "sync.(*Mutex).Lock",
        "main.pay",
        "runtime.goexit",
    ];
    let go = frames("/bin/app", &[&go]);
    let [c, cpp] = [c, cpp].map(|own| [&wait[..], &own, &start].concat());
    for (thread, tids, stack, milliseconds) in [
        ("pool", 11..16, &c, 20),
        ("log", 21..22, &cpp, 50),
        ("shop", 31..32, &go, 30),
        ("new", 41..42, &start, 20),
    ] {
        for tid in tids {
            let labels = vec![
                Label::text(Label::THREAD, thread),
                Label::number(Label::TID, tid),
            ];
            let labels = builder.label_set(labels);
            builder.add(stack, labels, &[milliseconds * 1_000_000 - tid]);
        }
    }
    builder.finish()
}

#[test]
fn a_row_names_the_thread_its_id_and_the_users_own_frames() {
    let profile = buried();
    let mut page = Browser::showing(&profile);
    page.press(&["3"]);
    let threads = [
        "pool (11, 12, 13 and 2 more)",
        "log (21)",
        "shop (31)",
        "new (41)",
    ];
    assert_eq!(page.texts("td.party b"), threads);
    let places = [
        "pthread_cond_wait ← take_job ← serve",
        "std::condition_variable::wait ← drain",
        "sync.(*Mutex).Lock ← main.pay",
        "start_thread ← clone3",
    ];
    assert_eq!(page.texts("td.party span"), places);

    let place =
        |party: &WaitParty| Vec::from_iter(party.stack.iter().map(|name| &*name.text)).join(" ← ");
    let waits = profile.waits(&|weight| weight.now as f64, 9);
    assert_eq!(
        Vec::from_iter(waits.iter().map(|wait| place(&wait.sleeper))),
        places
    );
}
