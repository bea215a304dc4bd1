//! What runs on every kernel.

use super::run;
use crate::harness::script;

#[test]
fn ruby_is_walked_and_named() {
    let chains = script("ruby", "chains.rb");
    let run = run(&[
        "record",
        "-F",
        "199",
        "--",
        "/usr/bin/ruby",
        "--disable-gems",
        &chains,
        "2",
    ]);
    run.assert_told(
        &["chains.rb", "red.rb", "tan.rb"],
        &["work", "in_fiber"],
        &["tell"],
        0.98,
    );
}
