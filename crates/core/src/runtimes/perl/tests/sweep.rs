//! What runs on every kernel.

use super::run;

#[test]
fn perl_is_walked_and_named() {
    let code = "sub inner { 1 until time > $^T + 2 } sub outer { inner() } outer()";
    let stacks = run(&["record", "-F", "199", "--", "/usr/bin/perl", "-e", code]).stacks;
    stacks.assert_order(
        "main::inner",
        &[
            "perl_run",
            "(main) (-e:1)",
            "main::outer (-e:1)",
            "main::inner",
        ],
    );
}
