//! Each export is read by its own tool, or by that tool's schema, and has our totals.
//! `scripts/setup --versions` installs the readers.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::browser::Browser;
use crate::harness::{Run, installed, program};
use crate::times::json;

fn recorded(options: &[&str], file: &str) -> (Run, String) {
    let run = Run::of(
        &[
            &["record", "-o", file],
            options,
            &["--", &program("phases")],
        ]
        .concat(),
    );
    let path = run.folder.path().join(file).display().to_string();
    (run, path)
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// A function's total in the main thread.
fn our_total(run: &Run, function: &str) -> f64 {
    let report = json(run, &["--thread", "phases", "--sort", "total", "-n", "0"]);
    let mut functions = report["functions"].as_array().unwrap().iter();
    functions.find(|it| it["name"] == function).unwrap()["total"]["weight"]
        .as_f64()
        .unwrap()
}

#[test]
fn the_firefox_profiler_reads_ours_like_other_versions() {
    for (options, functions, unit) in [
        (&[][..], ["first", "third"], 1.0),
        (&["--wall", "--wakers"], ["second", "stall"], 1e6),
    ] {
        let (run, path) = recorded(options, "out.json.gz");
        let tool = |words: &[&str]| {
            let mut command = Command::new(installed("node24/bin/node"));
            command
                .arg(installed("viewers/node_modules/.bin/profiler-cli"))
                .args(words);
            command
                .env("PROFILER_CLI_NO_SYMBOLICATE", "1")
                .env("PROFILER_CLI_SESSION_DIR", run.folder.path());
            String::from_utf8(command.output().unwrap().stdout).unwrap()
        };
        tool(&["load", &path]);
        // Its daemon must be stopped whatever it answers, so nothing here may panic.
        (0..20).find(|_| tool(&["thread", "select", "t-0"]).contains("phases"));
        let [found, markers] = ["functions", "markers"].map(|it| tool(&["thread", it, "--json"]));
        tool(&["stop"]);
        let found: Value = serde_json::from_str(&found).unwrap();
        for function in functions {
            let theirs = found["functions"]
                .as_array()
                .unwrap()
                .iter()
                .find(|it| it["name"] == function);
            let theirs = theirs.unwrap()["totalSamples"].as_f64().unwrap();
            assert!(
                (theirs - our_total(&run, function) / unit).abs() < 0.001,
                "{function}: {found}"
            );
        }
        assert_eq!(
            markers.contains("blocked"),
            !options.is_empty(),
            "{markers}"
        );
    }
}

#[test]
fn speedscope_reads_ours_like_other_versions() {
    let (run, path) = recorded(&[], "out.speedscope.json");
    let loader = run.folder.path().join("load.js");
    let data = output(Command::new("base64").args(["-w0", &path]));
    fs::write(
        &loader,
        format!("speedscope.loadFileFromBase64('out.speedscope.json', '{data}')"),
    )
    .unwrap();
    let page = installed("viewers/node_modules/speedscope/dist/release/index.html");
    let text = Browser::text_of(
        &format!(
            "file://{page}#localProfilePath={}&view=sandwich",
            loader.display()
        ),
        "third",
    );
    for function in ["first", "second", "third"] {
        // A row reads `TOTAL (SHARE) SELF (SHARE) NAME`.
        let at = text.iter().position(|it| it == function).unwrap();
        assert_eq!(
            text[at - 4].parse::<f64>().unwrap(),
            our_total(&run, function),
            "{text:?}"
        );
    }
}

#[test]
fn perfettos_schema_reads_ours_like_other_versions() {
    const READER: &str = r#"
import json, sys
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
trace = Trace.FromString(open(sys.argv[1], "rb").read())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size, "it has fields that the schema lacks"
tables = trace.packet[0].interned_data
names = {it.iid: it.str.decode() for it in tables.function_names}
files = {it.iid: it.str.decode() for it in tables.source_paths}
frames = {it.iid: it for it in tables.frames}
stacks = {it.iid: {names[frames[at].function_name_id] for at in it.frame_ids} for it in tables.callstacks}
assert all(files[it.source_path_iid].endswith("phases.c") and it.line_number
           for it in tables.frames if names[it.function_name_id] == "stall")
sums = {"samples": 0, "first": 0, "blocked": 0, "runnable": 0, "wakers": ""}
for packet in trace.packet:
    event = packet.track_event
    if packet.HasField("perf_sample"):
        sums["samples"] += 1
        sums["first"] += "first" in stacks[packet.perf_sample.callstack_iid]
    elif event.type == event.TYPE_SLICE_BEGIN:
        begun = packet
        if "stall" in stacks[event.callstack_iid]:
            sums["wakers"] += "".join(it.string_value for it in event.debug_annotations)
    elif event.type == event.TYPE_SLICE_END:
        sums[begun.track_event.name] += packet.timestamp - begun.timestamp
print(json.dumps(sums))"#;
    let (run, path) = recorded(&["--wall", "--wakers"], "out.pftrace");
    let mut reader = Command::new("/usr/bin/python3");
    reader
        .args(["-c", READER, &path])
        .env("PYTHONPATH", installed("perfetto"));
    let theirs: Value = serde_json::from_str(&output(&mut reader)).unwrap();
    let profile = run.model();
    let running = profile
        .samples
        .iter()
        .filter(|it| it.times.state.name() == "running");
    assert_eq!(
        theirs["samples"],
        running.map(|it| it.values[0]).sum::<i64>()
    );
    assert!(theirs["first"].as_i64().unwrap() > 250, "{theirs}");
    // Each wait is rounded to a microsecond.
    let waits: usize = profile.samples.iter().map(|it| it.times.all.len()).sum();
    for (state, column) in [("blocked", 2), ("runnable", 3)] {
        assert!(
            theirs[state]
                .as_i64()
                .unwrap()
                .abs_diff(profile.total(column).now)
                <= 1000 * waits as u64,
            "{theirs}"
        );
    }
    assert!(
        theirs["wakers"]
            .as_str()
            .unwrap()
            .contains("relay > deliver"),
        "{theirs}"
    );
}
