//! What runs on every kernel.

use super::run;
use crate::harness::{Told, program};

#[test]
fn java_is_walked_and_named() {
    let java = crate::harness::java_in_its_jdk();
    let command = [
        "--",
        &java,
        "-XX:+UseSerialGC",
        "-cp",
        &program("java-chains"),
        "Chains",
        "4",
    ];
    let run = run(&[&["record", "-F", "199"], &command[..]].concat());
    run.stacks.assert_whole(0.99);
    let stacks = run
        .stacks
        .under("Chains.round")
        .filter(|it| !it.join(";").contains("Chains.tell "));
    Told::parse(&run.stdout(), &["Chains.java"]).assert_exact(&stacks, 0.98);
}
