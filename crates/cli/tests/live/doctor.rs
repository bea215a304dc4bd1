//! `rootward doctor`.

use serde_json::Value;

use crate::harness::{rootward, wrapped};

/// A quarter of what the kernel allows, since each version's verifier counts differently.
const MOST_VERIFIED_INSTRUCTIONS: u32 = 250_000;

#[test]
fn everything_works_and_no_program_strains_the_verifier() {
    let cache = tempfile::tempdir().unwrap();
    let mut doctor = rootward();
    doctor.env("ROOTWARD_CACHE_DIR", cache.path().join("cache"));
    let output = doctor.args(["doctor", "--json"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let findings: Value = serde_json::from_slice(&output.stdout).unwrap();
    let checks = findings["checks"].as_array().unwrap();
    let detail = |name: &str| {
        let check = checks
            .iter()
            .find(|check| check["name"] == name)
            .expect(name);
        assert_eq!(check["verdict"], "works", "{check}");
        check["detail"].as_str().unwrap()
    };
    for name in ["mapping lookup", "recording", "kernel names", "table cache"] {
        detail(name);
    }
    let precise = checks.iter().find(|it| it["name"] == "precise events");
    let precise = precise.unwrap()["detail"].as_str().unwrap();
    let mut counts = precise.split(' ').flat_map(str::parse::<f64>);
    let (right, all) = (counts.next().expect(precise), counts.next().unwrap());
    assert!(all >= 10.0 && right >= 0.95 * all, "{precise}");

    let programs = detail("BPF programs");
    let largest = programs.split(' ').find_map(|word| word.parse().ok());
    assert!(
        (1..=MOST_VERIFIED_INSTRUCTIONS).contains(&largest.unwrap()),
        "{programs}"
    );
}

#[test]
fn without_privilege_it_fails_and_names_the_fix() {
    let (powerless, cache) = (
        ["setpriv", "--bounding-set=-all"],
        tempfile::tempdir().unwrap(),
    );
    let mut doctor = wrapped(&powerless, rootward().arg("doctor"));
    let output = doctor
        .env("ROOTWARD_CACHE_DIR", cache.path())
        .output()
        .unwrap();
    let findings = String::from_utf8_lossy(&output.stdout);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let failure = findings.lines().find(|line| line.starts_with("FAILS"));
    assert!(
        failure.is_some_and(|line| line.contains("grant them to its container")),
        "{findings}"
    );
}
