//! A machine of 64 CPUs. `scripts/check --all` boots one for it.

use std::os::unix::fs::symlink;

use crate::harness::{MAIN, Run, in_guest, program};

const CPUS: usize = 64;

#[test]
fn each_of_64_cpus_gives_its_samples_and_its_mappings() {
    assert!(in_guest(), "run this through scripts/guest");
    assert_eq!(std::thread::available_parallelism().unwrap().get(), CPUS);
    // A process is named after its link, so the profile tells where each ran.
    let folder = tempfile::tempdir().unwrap();
    let mut script = String::new();
    for cpu in 0..CPUS {
        let link = folder.path().join(format!("on-{cpu}"));
        symlink(program("chain"), &link).unwrap();
        let pause = if cpu % 8 == 7 { "wait" } else { "" };
        script += &format!("taskset -c {cpu} {} 1.5 & {pause}\n", link.display());
    }
    let run = Run::of(&["record", "-F", "49", "--", "sh", "-c", &script]);
    assert_eq!(run.summary["lost"], serde_json::json!([]));
    run.stacks
        .assert_chain(&format!("{MAIN};outer;middle;inner"));
    for cpu in 0..CPUS {
        let there = run.stacks.with(&format!("on-{cpu}")).with("inner");
        assert!(there.total() >= 10, "CPU {cpu} has only:\n{there}");
    }
}
