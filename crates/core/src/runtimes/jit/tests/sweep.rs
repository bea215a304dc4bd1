//! What runs on every kernel.

use super::run;
use crate::harness::{MAIN, program};

#[test]
fn generated_code() {
    let stacks = run(&[
        "record",
        "-F",
        "199",
        "--",
        &program("generator"),
        "dump",
        "1",
    ])
    .stacks;
    stacks.assert_chain(&format!("{MAIN};run;*;under_second"));
    let named = stacks.with("second_[j]");
    assert!(named.with("under_second").total() > 0 && named.with("under_first").total() == 0);
}
