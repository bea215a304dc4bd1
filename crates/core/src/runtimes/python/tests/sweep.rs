//! What runs on every kernel.

use super::{assert_hits, run};
use crate::harness::{program, script};

/// Every program that walks is here, each with every runtime and as many locators as may be linked.
#[test]
fn the_largest_programs_walk_python() {
    let (locator, script) = (program("array-vm.o"), script("python", "plain.py"));
    let runtimes = Vec::from_iter(rootward::Runtimes::names()).join(",");
    let linked = [
        &[["--locator", &locator]; 4].concat()[..],
        &["--runtime", &runtimes],
    ]
    .concat();
    let options = ["record", "--wall", "--wakers", "-F", "199"];
    let command = ["--", "/usr/bin/python3", "-ISB", &script, "1"];
    let stacks = run(&[&options[..], &linked, &command].concat()).by_count();
    let chain =
        "_start;...;<module> (plain.py:18)_[j];outer (plain.py:15)_[j];inner (plain.py:8)_[j]";
    stacks.assert_chain(chain);
    assert_hits(
        &format!("uprobe:{}:target", program("probed")),
        &linked,
        "target",
    );
}
