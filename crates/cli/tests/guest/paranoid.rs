//! A machine that forbids users even their own processes.

use std::fs;

use crate::harness::{PARANOID, as_nobody};

/// Debian's kernels have the level above 2.
#[test]
fn the_error_gives_the_setting_and_the_command() {
    let (mut command, _folder) = as_nobody(&["record", "--", "true"]);
    assert!(crate::harness::in_guest());
    fs::write(PARANOID, "3").unwrap();
    let said = String::from_utf8(command.output().unwrap().stderr).unwrap();
    let fix = "`sudo sysctl kernel.perf_event_paranoid=2`";
    assert!(
        said.contains("kernel.perf_event_paranoid is 3") && said.contains(fix),
        "{said}"
    );
}
