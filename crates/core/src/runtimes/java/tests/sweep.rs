//! What runs on every kernel.

use super::run;
use crate::harness::{Told, program};

#[test]
fn java_is_walked_and_named() {
    let jdks = std::fs::read_dir("/usr/lib/jvm").unwrap();
    let java = jdks
        .map(|it| it.unwrap().path().join("bin/java"))
        .find(|it| it.exists());
    let java = java.unwrap().into_os_string().into_string().unwrap();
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
    let stacks = run
        .stacks
        .under("Chains.round")
        .filter(|it| !it.join(";").contains("Chains.tell "));
    Told::parse(&run.stdout(), &["Chains.java"]).assert_exact(&stacks, 0.98);
}
