//! `branches`.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::harness::{Running, force, program, refusal, rootward};

const EDGES: &str = "c3900074 ffff 5 1978\n";

/// A run of `branches` that has succeeded.
pub struct Traced {
    pub json: Value,
    pub stdout: String,
    pub stderr: String,
}

impl Traced {
    pub fn of(function: &str, words: &[&str]) -> Self {
        Self::forcing("", function, &[&["--from", "software"], words].concat())
    }

    fn forcing(paths: &str, function: &str, words: &[&str]) -> Self {
        let (mut command, folder) = (rootward(), tempfile::tempdir().unwrap());
        command
            .args(["branches", function, "-n", "0", "-o", "paths.json"])
            .args(words);
        force(&mut command, paths).current_dir(&folder);
        let output = command
            .env("ROOTWARD_CACHE_DIR", folder.path())
            .output()
            .unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        eprintln!("{stdout}{stderr}");
        assert!(output.status.success());
        let json = std::fs::read(folder.path().join("paths.json")).unwrap();
        let json = serde_json::from_slice(&json).unwrap();
        Self {
            json,
            stdout,
            stderr,
        }
    }

    pub fn paths(&self) -> &[Value] {
        self.json["paths"].as_array().unwrap()
    }

    pub fn place(&self, index: &Value) -> &Value {
        index
            .as_u64()
            .map_or(&Value::Null, |index| &self.json["places"][index as usize])
    }

    /// Its names, leaf first.
    pub fn stack(path: &Value) -> String {
        let frames = path["stack"].as_array().unwrap().iter();
        frames
            .map(|frame| format!("{};", frame["name"].as_str().unwrap()))
            .collect()
    }

    pub fn gaps(path: &Value) -> Vec<&str> {
        let steps = path["steps"].as_array().unwrap().iter();
        steps.filter_map(|step| step["gap"].as_str()).collect()
    }

    fn counts(&self) -> Vec<(u64, Option<i64>)> {
        let paths = self.paths().iter();
        paths
            .map(|path| (path["count"].as_u64().unwrap(), path["value"].as_i64()))
            .collect()
    }
}

fn in_branchy(function: &str) -> String {
    format!("{}:{function}", program("branchy"))
}

/// Traces one of the awkward functions, and demands that the program's results are unchanged.
fn edge(function: &str, options: &[&str]) -> Traced {
    let branchy = program("branchy");
    let traced = Traced::of(
        &in_branchy(function),
        &[options, &["--", &branchy, "edges"]].concat(),
    );
    assert!(traced.stdout.contains(EDGES));
    traced
}

#[test]
fn a_path_shows_its_lines_its_callees_and_its_whole_stack() {
    let parser = program("parser-gcc");
    let words = ["--returns", "ERANGE", "--", &parser, "run"];
    let traced = Traced::of(&format!("{parser}:parse"), &words);
    assert!(traced.paths().iter().all(|path| path["value"] == -34));
    assert!(traced.json["matched"].as_u64() < traced.json["returns"].as_u64());
    for wanted in [
        "Source: software (",
        " returned -34 (ERANGE)\n",
        "\n  call   parse+0x",
        "\n      call   number+0x",
        "\n          [not followed]\n",
        " parser.cc:42 ",
        "  if ((part = number(text)) < 0)\n",
        "    _start\n",
    ] {
        assert!(traced.stdout.contains(wanted), "{wanted}");
    }
}

#[test]
fn every_condition_is_judged_as_the_cpu_judges_it() {
    let traced = edge("conditions", &[]);
    assert_eq!(traced.json["returns"], 32);
    for path in traced.paths() {
        let steps = path["steps"].as_array().unwrap().iter();
        let taken = steps
            .filter(|step| step["kind"] == "conditional")
            .map(|step| {
                1 << (traced.place(&step["from"])["function_offset"]
                    .as_u64()
                    .unwrap()
                    / 8
                    - 1)
            });
        assert_eq!(path["value"], 0xf_ffff - taken.sum::<u64>());
    }
}

#[test]
fn data_and_vector_instructions_get_no_probe() {
    assert_eq!(edge("data_inside", &[]).counts(), [(1, Some(0xc390_0074))]);
    assert_eq!(edge("vector_first", &[]).counts(), [(1, Some(0xffff))]);
}

#[test]
fn what_cannot_be_seen_is_marked() {
    assert_eq!(Traced::gaps(&edge("hinted", &[]).paths()[0]), ["unprobed"]);

    let left = edge("leaves", &["--returns", "-2"]);
    assert_eq!(left.counts(), [(1, Some(-2)), (1, None)]);
    assert!(left.stdout.contains("-> puts@plt") && left.stderr.contains("1 call left by a tail"));
    assert!(Traced::stack(&left.paths()[1]).starts_with("leaves;main;"));

    let long = edge("check", &["--returns", "2000"]);
    assert_eq!(Traced::gaps(&long.paths()[0]), ["earlier"]);
    assert!(long.stdout.contains(" times:\n") && long.stdout.lines().count() < 25);
}

#[test]
fn a_signal_handler_s_branches_are_not_taken_for_the_call_s() {
    let traced = edge("interrupted", &[]);
    assert_eq!(Traced::gaps(&traced.paths()[0]), ["not_followed"]);
    assert!(traced.paths()[0]["steps"].as_array().unwrap().len() < 9);
}

#[test]
fn a_goroutine_is_followed_while_its_stack_moves() {
    let go = program("branchy-go");
    let traced = Traced::of(
        &format!("{go}:main.judge"),
        &["--returns", "-1", "--max-rate", "9000000", "--", &go],
    );
    assert!(traced.stderr.contains("sum 20\n"));
    assert!(traced.json["returns"] == 40 && traced.json["matched"] == 10);
    for path in traced.paths() {
        assert!(Traced::gaps(path).iter().all(|gap| *gap == "not_followed"));
        assert!(Traced::stack(path).starts_with("main.judge;main.main.func"));
    }
}

#[test]
fn a_hot_function_loses_its_probes_and_runs_on() {
    let words = ["--max-rate", "2000", "--", &program("branchy"), "hot"];
    let traced = Traced::of(&in_branchy("check"), &words);
    assert!(traced.stdout.starts_with("-11750000\n") && traced.stderr.contains("--max-rate"));
    assert!((100..1_000_000).contains(&traced.json["returns"].as_u64().unwrap()));
    assert!(
        traced
            .paths()
            .iter()
            .all(|path| Traced::gaps(path).is_empty())
    );
}

#[test]
fn a_running_program_is_left_as_it_was() {
    let mut running = Running::ready(Command::new(program("branchy")).args(["hot", "cued"]));
    let traced = Traced::of("branchy:check", &["-d", "10ms", "-p", &running.pid()]);
    assert!(traced.stderr.contains("No call was seen"));
    writeln!(running.0.stdin.as_mut().unwrap()).unwrap();
    assert_eq!(running.line(), "-11750000\n");
}

/// Without a recorder in the CPU, the programs still load, attach, filter and take stacks.
#[test]
fn the_hardware_s_program_runs_at_a_user_function_s_returns() {
    let words = ["--returns", "error", "--", &program("branchy"), "edges"];
    let traced = Traced::forcing("branch-hardware", &in_branchy("check"), &words);
    assert!(traced.stdout.contains(EDGES) && traced.stdout.contains("Source: hardware"));
    assert_eq!(traced.counts(), [(1, Some(-22))]);
    assert_eq!(traced.json["returns"], 4);
    assert!(
        traced
            .stderr
            .contains("--from software reaches further back")
    );
    assert!(Traced::stack(&traced.paths()[0]).starts_with("check;main;"));
}

#[test]
fn a_kernel_function_s_two_einvals_are_two_paths_or_it_is_refused_with_the_cause() {
    let (function, branchy) = ("array_map_alloc_check", program("branchy"));
    if !Path::new("/sys/bus/event_source/devices/kprobe").exists() {
        let words = ["branches", function, "--from", "software", "--", "true"];
        return assert!(refusal(&words, 1).contains("no kprobes"));
    }
    let words = ["--returns", "EINVAL", "--", &branchy, "maps"];
    let probed = Traced::of(function, &words);
    assert_eq!(probed.counts(), [(3, Some(-22)), (2, Some(-22))]);
    assert_ne!(probed.paths()[0]["steps"], probed.paths()[1]["steps"]);
    assert!(
        probed
            .paths()
            .iter()
            .all(|path| Traced::gaps(path).is_empty())
    );

    let by_fexit = Traced::forcing("branch-hardware", function, &words);
    assert_eq!(by_fexit.json["source"], "hardware");
    for traced in [probed, by_fexit] {
        assert!(traced.json["returns"] == 6 && traced.json["matched"] == 5);
        let stack = Traced::stack(&traced.paths()[0]);
        assert!(
            stack.contains(crate::harness::arch::SYSTEM_CALL) && stack.contains(";make_map;main;"),
            "{stack}"
        );
        assert!(
            stack.ends_with("_start;") && !stack.contains("bpf_prog"),
            "{stack}"
        );
    }
}

#[test]
fn a_question_that_cannot_be_answered_is_refused() {
    let check = in_branchy("check");
    for (words, cause) in [
        (&[&*in_branchy("chekc")][..], "did you mean check"),
        (&["vfs_raed"], "did you mean vfs_read"),
        (&["Parser::next"], "PATH:FUNCTION"),
        (&[&check, "-o", "paths.svg"], "end the name in .json"),
        (&[&check, "--return-bits", "7"], "8, 16, 32 or 64"),
        (
            &[&check, "--from", "hardware", "--depth", "1"],
            "software only",
        ),
    ] {
        let said = refusal(&[&["branches"], words, &["--", "true"]].concat(), 1);
        assert!(said.contains(cause), "{said}");
    }
}
