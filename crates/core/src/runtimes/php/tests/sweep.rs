//! What runs on every kernel.

use super::run;
use crate::harness::script;

#[test]
fn php_is_walked_and_named() {
    let run = run(&[
        "record",
        "-F",
        "199",
        "--",
        "/usr/bin/php",
        "-n",
        &script("php", "chains.php"),
        "2",
    ]);
    run.assert_told(&["chains.php"], &["work"], &["tell"], 0.98);
}
