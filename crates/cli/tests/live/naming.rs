//! Names that come from elsewhere, or later, or not at all.

use std::fs;
use std::net::{TcpListener, TcpStream};

use crate::harness::{Background, MAIN, Run, Stacks, Workdir, program, wait_until, wrapped};

const SPLIT: &str = "mkdir debug; objcopy --only-keep-debug app debug/any-name; strip app";

/// A folder with the stripped program `app`, whose debug file is in `debug`.
fn stripped(name: &str) -> Workdir {
    let workdir = Workdir::with(&[name, "twin-b"]);
    workdir.run(&format!("mv {name} app; {SPLIT}"));
    workdir
}

fn written(run: &Run, name: &str) -> Vec<u8> {
    fs::read(run.folder.path().join(name)).unwrap()
}

fn assert_unnamed(run: &Run, file: &str) {
    let frames = run.frames(|frame| frame.file.ends_with(file));
    assert!(!frames.is_empty());
    for frame in frames.iter().filter(|frame| !frame.name.ends_with("@plt")) {
        assert!(frame.name.starts_with(&format!("{file}+0x")), "{frame:?}");
    }
}

#[test]
fn a_debug_file_alone_names_a_deleted_program_as_naming_at_once_does() {
    for name in ["twin-a", "twin-id-16", "twin-id-32"] {
        let workdir = stripped(name);
        let (app, debug) = (workdir.path("app"), workdir.path("debug"));
        let at_once = Run::of(&["record", "--debug-dir", &debug, "--", &app, "0.1"]);
        let later = Run::of(&["record", "--no-symbols", "--", &app, "0.1"]);
        assert_unnamed(&later, "app");
        workdir.run("rm app");
        later.name_again(&["--debug-dir", &debug, "-o", "named.folded"]);

        let named = Stacks::parse(&String::from_utf8(written(&later, "named.folded")).unwrap());
        named.assert_chain(&format!("{MAIN};enter;a_outer;a_inner"));
        // Two runs are sure to share only the calls that lead to the loop.
        let calls = |run: &Run| {
            let profile = run.profile();
            let mut stacks = Vec::from_iter(profile.stacks());
            stacks.sort_by_key(|stack| stack.weight);
            let frames = stacks.pop().unwrap().frames.into_iter();
            Vec::from_iter(frames.skip_while(|frame| frame.name != "a_outer"))
        };
        assert_eq!(calls(&later), calls(&at_once));
        assert!(calls(&later)[0].source.ends_with("twin.c") && calls(&later)[0].line > 0);
    }
}

#[test]
fn a_debug_file_of_another_build_is_never_used() {
    let workdir = stripped("twin-a");
    workdir.run(
        "mkdir -p other/.build-id/aa; objcopy --only-keep-debug twin-b app.debug
         objcopy --add-gnu-debuglink=app.debug app
         cp app.debug other/; cp app.debug other/.build-id/aa/aaaaaaaaaaaaaa.debug",
    );
    let (app, other) = (workdir.path("app"), workdir.path("other"));
    let run = Run::of(&["record", "--debug-dir", &other, "--", &app, "0.1"]);
    assert_unnamed(&run, "app");
    assert!(run.stderr().contains("is from another build"));

    workdir.run("cp twin-b app");
    let said = run.name_again(&["--debug-dir", &other]);
    assert_unnamed(&run, "app");
    assert!(said.contains("no longer the one that ran"), "{said}");
}

#[test]
fn a_debug_file_is_found_by_build_id_in_the_targets_own_root() {
    let run = stripped("twin-a").record(
        "mkdir -p debug/.build-id/aa; mv debug/any-name debug/.build-id/aa/aaaaaaaaaaaaaa.debug
         unshare -m sh -ec 'mount --bind debug /usr/lib/debug; ./app 0.2'",
    );
    run.stacks.assert_chain("...;main;enter;a_outer;a_inner");
}

#[test]
fn hidden_functions_never_take_the_name_of_the_export_before_them() {
    let (loader, library) = (program("loader"), program("twin-stripped.so"));
    let run = Run::of(&["record", "--", &loader, "plain", "1", "0.2", &library]);
    let called = run.stacks.with("call_a");
    let exact = called.filter(|frames| {
        let below = Vec::from_iter(frames.iter().skip_while(|frame| *frame != "call_a").take(4));
        let is_unnamed = |frame: &str| frame.starts_with("twin-stripped.so+0x");
        matches!(below[..], [_, enter, outer, inner]
            if enter == "enter" && is_unnamed(outer) && is_unnamed(inner) && outer != inner)
    });
    assert!(called.share(&exact) >= 0.99, "{called}");

    let unnamed = &run.summary["frames"]["unnamed"][0];
    assert_eq!(unnamed["path"], library);
    let advice = unnamed["advice"].as_str().unwrap();
    assert!(advice.contains("stripped") && advice.contains("--debug-dir"));
    assert!(run.stderr().contains(advice) && run.report(&[]).contains(advice));
}

#[test]
fn the_summary_says_which_package_has_the_names() {
    let run = Run::of(&["record", "--", "xz", "-9kc", &program("remap-low")]);
    assert!(run.stderr().contains("install liblzma5-dbgsym"));
}

#[test]
fn report_gives_the_files_that_the_recording_did() {
    let workdir = stripped("twin-a");
    let run = Run::with(
        &["record", "-o", "out.svg", "-o", "out.html", "--"],
        |command| {
            command.args(workdir.words("./app 0.1; ./twin-b 0.1; ls -R /usr/include >/dev/null"));
        },
    );
    for format in ["folded", "svg", "html", "pb.gz"] {
        let again = format!("again.{format}");
        run.report(&["-o", &again]);
        let is_same = written(&run, &again) == written(&run, &format!("out.{format}"));
        assert!(is_same, "{again} differs");
    }
}

#[test]
fn debuginfod_names_a_stripped_program() {
    // It cannot be told to listen on loopback alone, so it gets a network that has nothing else.
    const SERVE: &str = r#"busybox ip link set lo up
        debuginfod -p 8002 -d :memory: -F "$0" >/dev/null 2>&1 &
        export DEBUGINFOD_URLS=http://127.0.0.1:8002 no_proxy=127.0.0.1
        for try in $(seq 600); do
            busybox wget -Y off -qO/dev/null $DEBUGINFOD_URLS/buildid/aaaaaaaaaaaaaaaa/debuginfo && break
            sleep 0.05
        done 2>/dev/null
        "$@""#;
    let workdir = stripped("twin-a");
    let run = Run::with(&["record", "--", &workdir.path("app"), "0.1"], |command| {
        let served = workdir.path("debug");
        let alone = [
            "unshare",
            "-npf",
            "--mount-proc",
            "sh",
            "-ec",
            SERVE,
            &served,
        ];
        *command = wrapped(&alone, command);
    });
    run.assert_twin("a");
    assert_eq!(run.summary["warnings"], serde_json::json!([]));
}

#[test]
fn a_server_that_is_down_or_hangs_costs_one_warning() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    // The near end of a connection is a port of ours on which nothing listens.
    let closed = TcpStream::connect(silent.local_addr().unwrap()).unwrap();
    let app = stripped("twin-a");
    for address in [closed.local_addr().unwrap(), silent.local_addr().unwrap()] {
        let words = [
            "record",
            "--download-time-limit=1.5s",
            "--",
            &app.path("app"),
            "0.1",
        ];
        let run = Run::with(&words, |command| {
            command.env("DEBUGINFOD_URLS", format!("http://{address}"));
            command
                .env("no_proxy", "127.0.0.1")
                .env("NO_PROXY", "127.0.0.1");
        });
        let warnings = run.summary["warnings"].as_array().unwrap();
        assert_eq!(warnings.len(), 1, "{warnings:?}");
        assert!(warnings[0].as_str().unwrap().contains(&address.to_string()));
        assert_unnamed(&run, "app");
        run.assert_identified();
    }
}

#[test]
fn a_signal_while_finishing_gives_up_the_download_and_keeps_the_profile() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let app = stripped("twin-a");
    let script = "$0 0.1; sleep 0.2; echo spun >&2";
    let (mut command, folder) = Run::prepare(&["record", "sh", "-c", script, &app.path("app")]);
    let url = format!("http://{}", silent.local_addr().unwrap());
    command.env("DEBUGINFOD_URLS", url);
    command.envs([("no_proxy", "127.0.0.1"), ("NO_PROXY", "127.0.0.1")]);
    let recording = Background::start((command, folder));
    wait_until("the command", || {
        recording.stream("stderr").contains("spun")
    });
    wait_until("rootward to hurry", || {
        recording.signal(rustix::process::Signal::INT);
        std::thread::sleep(std::time::Duration::from_millis(200));
        recording.stream("stderr").contains("without downloads")
    });
    let run = recording.finish();
    assert!(run.stderr().contains("the download was interrupted"));
    assert_unnamed(&run, "app");
}

#[test]
fn programs_with_one_build_id_and_other_symbols_keep_their_own_names() {
    let run = Workdir::with(&["twin-a"]).record(
        "objcopy twin-a one; objcopy --redefine-sym a_inner=z_inner twin-a other
         ./one 0.1; ./other 0.1",
    );
    for name in ["a_inner", "z_inner"] {
        assert!(run.stacks.share(&run.stacks.with(name)) > 0.2, "{name}");
    }
}

#[test]
fn a_file_truncated_while_we_read_it_costs_only_its_own_names() {
    let workdir = Workdir::with(&["remap", "twin-b"]);
    // A library can be cut while it is mapped, and a program can if the loader is run by name.
    let run = workdir.record(
        "ulimit -c 0
         for pause in 0.002 0.005 0.01 0.02 0.1; do
             cp remap app; /lib/$(uname -m)-linux-gnu/ld-linux-* ./app elsewhere part &
             sleep $pause; truncate -s 5000 app; wait
         done
         ./twin-b 0.1",
    );
    run.stacks
        .assert_chain(&format!("{MAIN};enter;b_outer;b_inner"));
    assert_eq!(run.summary["warnings"], serde_json::json!([]));
    for frame in run.frames(|frame| frame.file.ends_with("/app")) {
        assert!(
            ["", &"c".repeat(16)].contains(&&*frame.build_id),
            "{frame:?}"
        );
    }
}

#[test]
fn modern_cpp_has_the_names_of_its_source() {
    let names = [
        "constrained<int>",
        "own_concept<shop::Point>",
        "required<int>",
        "enabled<int, 0>",
        "valued<3>",
        "abbreviated<double>",
    ];
    for build in ["modern-gcc", "modern-clang"] {
        let stacks = Run::of(&["record", "--", &program(build)]).stacks;
        for name in names {
            assert!(
                stacks.with(&format!("shop::{name}")).total() > 0,
                "{name}: {stacks}"
            );
        }
    }
}

#[test]
fn folded_functions_show_the_doubt() {
    let stacks = Run::of(&["record", "--", &program("folded")]).stacks;
    assert!(stacks.with("decode or encode").total() > 50, "{stacks}");
}

#[test]
fn a_file_without_sections_has_its_dynamic_names() {
    let stacks = Run::of(&["record", "--", &program("sectionless")]).stacks;
    stacks.assert_chain("_start;__libc_start_main;*;main;encode");
}
