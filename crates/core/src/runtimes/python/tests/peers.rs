//! Agreement with py-spy.

use std::collections::HashMap;
use std::process::Command;

use super::{DEBIAN, TOOLS, python_frames};
use crate::harness::{Background, RECORDING, Running, Stacks, Workdir, script};

/// Each function's share of the stacks whose innermost Python frame it is, by bare name and file.
fn own_shares(
    stacks: &Stacks,
    innermost: impl Fn(&[String]) -> Option<&str>,
) -> HashMap<String, f64> {
    let mut shares = HashMap::new();
    for (frames, weight) in &stacks.0 {
        let (name, place) = innermost(frames)
            .and_then(|it| it.split_once(" ("))
            .unwrap_or_default();
        let name = name.rsplit('.').next().unwrap();
        let file = place
            .split([':', ')'])
            .next()
            .unwrap()
            .rsplit('/')
            .next()
            .unwrap();
        *shares.entry(format!("{name} {file}")).or_default() +=
            *weight as f64 / stacks.total() as f64;
    }
    shares
}

#[test]
fn the_hottest_functions_of_pygments_agree_with_py_spy() {
    let target = Running::ready(Command::new(DEBIAN).arg(script("python", "highlight.py")));
    let (workdir, pid) = (Workdir::with(&[]), target.pid());
    let recording = Background::until(RECORDING, &["record", "-p", &pid]);
    workdir.run(&format!(
        "{TOOLS}/py-spy/bin/py-spy record -r 400 -d 4 -f raw -o spied -p {pid}"
    ));
    let ours = recording.interrupt().stacks;
    let theirs = std::fs::read_to_string(workdir.path("spied")).unwrap();
    let theirs = Stacks::parse(&theirs);
    // The kernel's work of stopping the target for py-spy is no part of the workload.
    let ours = ours.filter(|frames| !frames.last().unwrap().ends_with("_[k]"));
    ours.assert_whole(0.99);

    let rarity = 1.0 / ours.total() as f64 + 1.0 / theirs.total() as f64;
    let ours = own_shares(&ours, |frames| python_frames(frames).pop());
    let theirs = own_shares(&theirs, |frames| frames.last().map(String::as_str));
    for (one, other) in [(&ours, &theirs), (&theirs, &ours)] {
        let mut hottest = Vec::from_iter(one);
        hottest.sort_by(|a, b| b.1.total_cmp(a.1));
        for (name, share) in hottest.into_iter().take(10) {
            let second = other.get(name).copied().unwrap_or(0.0);
            let mean = (share + second) / 2.0;
            let error = (mean * (1.0 - mean) * rarity).sqrt();
            eprintln!("{share:.3} {second:.3} ± {error:.3} {name}");
            assert!((share - second).abs() <= 4.5 * error, "{name}");
        }
    }
}
