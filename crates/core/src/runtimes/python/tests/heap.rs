//! `record --heap` under the interpreter.

use crate::harness::{Run, Workdir};

const SCRIPT: &str = "import leaky
def forgetful():
    for _ in range(10):
        leaky.reserve(50 << 20)
def careful():
    for _ in range(20):
        bytes(50 << 20)
careful()
forgetful()";

#[test]
fn a_leak_in_an_extension_is_under_the_function_that_caused_it() {
    let workdir = Workdir::with(&["leaky.so"]);
    let run = Run::with(
        &["record", "--heap", "--", "/usr/bin/python3", "-c", SCRIPT],
        |it| {
            it.env("PYTHONPATH", workdir.path(""));
        },
    );
    let leaks = run.weighed_by("inuse_space");
    let caused = leaks.in_order(&["<module> (<string>:9)", "forgetful (<string>:4)", "reserve"]);
    assert_eq!(caused.total(), 500 << 20, "{leaks}");
    assert_eq!(leaks.under("careful").total(), 0, "{leaks}");
    assert!(run.stacks.under("careful").total() >= 1000 << 20);
    assert!(
        run.stderr()
            .contains("objects in the python runtime's own heap")
    );
}
