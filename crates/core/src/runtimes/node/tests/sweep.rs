//! What runs on every kernel.

use super::run;
use crate::harness::{Told, script};

#[test]
fn node_is_walked_and_named() {
    let run = run(&[
        "record",
        "-F",
        "199",
        "--",
        "/usr/bin/node",
        &script("node", "chains.js"),
        "3",
    ]);
    let stacks = run
        .stacks
        .under("round")
        .filter(|it| !it.join(";").contains(";tell ("));
    Told::parse(&run.stdout(), &["chains.js", "red.js", "tan.js"]).assert_exact(&stacks, 0.98);
}
