//! `--fail-above` on real recordings. `scripts/bench gate` does the same twenty times over.

use std::fs;

use serde_json::Value;

use crate::harness::{Run, program, rootward};

#[test]
fn a_regression_fails_the_gate_and_the_same_program_does_not() {
    let folder = tempfile::tempdir().unwrap();
    for (side, seconds) in [("base", "0.05"), ("same", "0.05"), ("slow", "0.1")] {
        fs::create_dir(folder.path().join(side)).unwrap();
        for index in 0..3 {
            let run = Run::of(&[
                "record",
                "-F",
                "4999",
                "--",
                &program("phases"),
                "0.45",
                seconds,
            ]);
            fs::copy(
                run.folder.path().join("out.pb.gz"),
                folder.path().join(format!("{side}/{index}.pb.gz")),
            )
            .unwrap();
        }
    }
    let gate = |now: &str, base: &str| {
        let mut command = rootward();
        command.args([
            "report",
            now,
            "--diff",
            base,
            "--fail-above",
            "5%",
            "--json",
        ]);
        let output = command.current_dir(&folder).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let grown = report["grown"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["name"].as_str().unwrap());
        (
            output.status.code().unwrap(),
            Vec::from_iter(grown).join(" "),
        )
    };
    fs::write(folder.path().join("empty.folded"), "main;first 0\n").unwrap();
    let mut empty = rootward();
    empty.args([
        "report",
        "empty.folded",
        "--diff",
        "base",
        "--fail-above",
        "5%",
    ]);
    assert_eq!(
        empty.current_dir(&folder).output().unwrap().status.code(),
        Some(1)
    );
    for run in ["", "/0.pb.gz"] {
        let base = format!("base{run}");
        assert_eq!(gate(&format!("same{run}"), &base), (0, String::new()));
        assert_eq!(gate(&format!("slow{run}"), &base), (3, "second".into()));
    }
}
