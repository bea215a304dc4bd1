use std::path::Path;

use crate::harness::program::{program, recipes};

/// It runs first and without root, and a guest, which has no compiler, gets what it built.
#[test]
fn build_all() {
    // It holds the library, so only cargo knows whether it is out of date.
    let _ = std::fs::remove_file(concat!(env!("CARGO_TARGET_TMPDIR"), "/programs/unfreed"));
    let wanted = std::env::var("ROOTWARD_PROGRAMS").ok();
    let names = wanted.map(|it| Vec::from_iter(it.split_whitespace().map(String::from)));
    for name in &names.unwrap_or_else(|| recipes().into_keys().collect()) {
        // These come from the examples, whose changes the recipes do not see.
        if name.contains("-vm") {
            let _ = std::fs::remove_file(
                Path::new(env!("CARGO_TARGET_TMPDIR"))
                    .join("programs")
                    .join(name),
            );
        }
        assert!(
            Path::new(&program(name)).exists(),
            "the recipe for {name} makes nothing"
        );
    }
}
