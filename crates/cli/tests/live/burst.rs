//! A burst of large new code loses no stacks.

use crate::harness::{Run, Workdir};

/// rustc maps 300 MB of libraries, and is deep in them before they have tables.
#[test]
fn a_compiler_with_a_cold_cache_is_whole_and_all_its_time_is_there() {
    let workdir = Workdir::with(&[]);
    let function =
        |n| format!("pub fn f{n}(v: &mut Vec<String>) {{ v.sort_by_key(|s| s.len() % {n}); }}");
    let source = String::from_iter((1..40).map(function));
    std::fs::write(workdir.path("big.rs"), source).unwrap();
    let script = format!(
        "cd {} && rustc -O --crate-type lib big.rs",
        workdir.path("")
    );
    let run = Run::of(&["record", "--", "sh", "-c", &script]);
    run.stacks.assert_whole(0.99);
    let covered = run.figure("/cpu_seconds") / run.figure("/command_cpu_seconds");
    assert!((0.9..1.1).contains(&covered), "{covered} of its time");
}
