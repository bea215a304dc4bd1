//! What runs on every kernel.

use super::run;
use crate::harness::script;

#[test]
fn luajit_is_walked_and_named() {
    let chains = script("luajit", "chains.lua");
    let run = run(&["record", "-F", "199", "--", "/usr/bin/luajit", &chains, "2"]);
    run.assert_told(&["chains.lua"], &["work"], &["tell", "frames_from"], 0.98);
}
