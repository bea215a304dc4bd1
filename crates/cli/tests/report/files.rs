//! What is read: several files, folders, pipes, other tools' files and bad ones.

use std::time::{Duration, UNIX_EPOCH};

use rootward_profile::{Format, Label, Profile};

use crate::{Desk, STACKS};

#[test]
fn files_of_any_format_are_merged_and_read_from_a_pipe() {
    let desk = Desk::new();
    desk.print("rootward report a.folded -o a.pb.gz");
    let sum = desk.print("gzip <a.folded | rootward report a.folded - a.pb.gz -o -");
    assert_eq!(sum.lines().count(), STACKS.lines().count());
    assert!(sum.contains("app;main;pack;hash 150\n"), "{sum}");
}

#[test]
fn names_that_another_profiler_left_mangled_are_demangled() {
    let desk = Desk::new();
    desk.write("m.folded", "main;_ZN4shop4Cart3addEi;_Zebra 3\n");
    assert_eq!(
        desk.print("rootward report m.folded -o -"),
        "main;shop::Cart::add;_Zebra 3\n"
    );
}

#[test]
fn a_folder_is_merged_by_time_and_by_label() {
    let desk = Desk::new();
    for minute in 0..4 {
        let mut profile = Profile::read(&mut format!("minute{minute} 1\n").as_bytes()).unwrap();
        // 2001-09-09T01:00:00Z
        profile.start = Some(UNIX_EPOCH + Duration::from_secs(999_997_200 + 60 * minute));
        profile.duration = Duration::from_secs(60);
        profile.label_sets[0] = vec![
            Label::number("pid", minute as i64),
            Label::text("zone", "a"),
        ];
        let mut bytes = Vec::new();
        profile.write(Format::Pprof, &mut bytes).unwrap();
        desk.write(&format!("{minute}.pb.gz"), bytes);
    }
    desk.write(".draft.pb.gz", "half");
    for (options, expected) in [
        ("", "0123"),
        (
            "--since 2001-09-09T01:01:00Z --until 2001-09-09T01:03:00Z",
            "12",
        ),
        ("--since '2001-09-09 03:02:59+02:00'", "23"),
        ("--until 2001-09-08T19:30:01-05:30", "0"),
        (
            "--until 1h --label pid=1 --label pid=3 --label zone=a",
            "13",
        ),
    ] {
        let folded = desk.print(&format!("rootward report . {options} -o -"));
        assert_eq!(
            String::from_iter(folded.lines().map(|line| &line[6..7])),
            expected,
            "{options}"
        );
    }
    let twice = "rootward report . -o sum.pb.gz; rootward report . -o sum.pb.gz";
    let sum = desk.print(&format!("{twice}; rootward report sum.pb.gz"));
    assert!(sum.contains("merged: 4 files\nsamples: 4\n"), "{sum}");
    desk.assert_refuses(". --since 1h", &["no file covers"]);
    desk.assert_refuses(". --since 2001-09-09T01:01:00", &["with its zone"]);
    desk.assert_refuses("a.folded --since 1h", &["a.folded", "does not say when"]);
}

#[test]
fn a_bad_file_is_named_with_its_cause() {
    let desk = Desk::new();
    desk.print(
        "rootward report a.folded -o a.pb.gz -o a.html; head -c 60 a.pb.gz >cut.pb.gz
         head -c 30 a.folded >cut.folded; touch empty; mkdir bare; printf PERFILE2h >perf.data
         head -c 1M /dev/zero | gzip >zeros; cat $(yes zeros | head -300) >bomb.gz",
    );
    for (file, cause) in [
        ("absent", "No such file"),
        ("empty", "it is empty"),
        ("bare", "no .pb.gz files"),
        ("a.html", "pass the .pb.gz"),
        ("cut.pb.gz", "cut short"),
        ("cut.folded", "line 2"),
        ("perf.data", "cut short"),
        ("bomb.gz", "more than 268435456 bytes"),
        ("/dev/zero", "more than 268435456 bytes"),
        ("/bin/sh", "a program"),
    ] {
        desk.assert_refuses(&format!("a.folded {file} -o out.svg"), &[file, cause]);
    }
    desk.print("test ! -e out.svg");
}

#[test]
fn gos_own_profile_has_the_figures_that_go_pprof_prints() {
    let desk = Desk::new();
    let source = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../profile/tests/fixtures/allocate.go"
    );
    desk.print(&format!("go run '{source}' >heap"));
    // Each function with its own and total weight, from these columns.
    let rows = |script: &str, columns: [usize; 3]| {
        let table = desk.print(script);
        let rows = table
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace()));
        let rows = rows
            .filter(|cells| cells.len() > columns[0] && cells[columns[1]].parse::<u64>().is_ok());
        let mut rows = Vec::from_iter(rows.map(|cells| columns.map(|at| cells[at].to_owned())));
        rows.sort();
        rows
    };
    let ours = rows(
        "rootward report heap --sample-type alloc_objects --sort total -n 0",
        [4, 1, 3],
    );
    let theirs = rows(
        "go tool pprof -top -nodefraction=0 -sample_index=alloc_objects heap",
        [5, 0, 3],
    );
    assert!(
        ours.contains(&["main.large", "8", "8"].map(String::from)),
        "{ours:?}"
    );
    assert_eq!(ours, theirs);
    desk.assert_refuses("a.folded heap", &["cannot merge heap", "alloc_space"]);
    desk.assert_refuses("heap --waits", &["no waits"]);
}

#[test]
fn another_profilers_format_is_named_with_the_way_to_convert_it() {
    let desk = Desk::new();
    let gperftools = [0u64, 3, 0, 10_000, 0].map(u64::to_le_bytes).concat();
    for (bytes, name, way) in [
        (&gperftools[..], "gperftools CPU", "pprof -proto"),
        (
            b"heap profile: 1: 64 [1: 64] @ heap/1\n",
            "legacy",
            "pprof -proto",
        ),
        (b"goroutine profile: total 4\n", "legacy", "pprof -proto"),
        (b"heap_v2/524288\n", "jemalloc", "jeprof"),
        (b"FLR\0\0\x02\0\x01", "JFR", "jfrconv"),
        (
            b"{\n \"$schema\": \"speedscope\"\n}",
            "speedscope",
            "folded",
        ),
        (b"{\"nodes\":[{\"callFrame\":{}}]}", "V8", "folded"),
        (b"[{\"a\": 1}]", "JSON", "folded"),
    ] {
        desk.write("p", bytes);
        desk.assert_refuses("p", &[name, way]);
        desk.assert_refuses("<(gzip <p)", &[name, way]);
    }
    desk.write("p", "{\"a\"};b 1\n");
    assert_eq!(desk.folded("p"), "{\"a\"};b 1\n");
}

#[test]
fn it_says_which_files_it_wrote() {
    let desk = Desk::new();
    let said = |outputs| {
        desk.print(&format!(
            "rootward report a.folded {outputs} 2>&1 >/dev/null"
        ))
    };
    assert_eq!(said("-o a.svg -o - -o a.pb.gz"), "Wrote a.svg, a.pb.gz\n");
    assert_eq!(said("-o -"), "");
}
