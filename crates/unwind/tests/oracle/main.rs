//! The walker against two oracles: a shadow stack kept at every instruction, and elfutils.

mod arch;
#[cfg(target_arch = "x86_64")]
mod elfutils;
#[cfg(target_arch = "x86_64")]
mod faults;
#[cfg(target_arch = "x86_64")]
mod running;
#[cfg(target_arch = "x86_64")]
mod sampled;
mod shadow;
mod stepper;
#[path = "../support/mod.rs"]
mod support;
mod target;
mod verdict;

use std::path::{Path, PathBuf};

use stepper::Run;

/// A guest has no compiler, and gets what `build_all` has built.
fn program(compiler: &str, source: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stepped");
    if std::env::var_os("ROOTWARD_IN_GUEST").is_some() {
        return support::program_path(&folder, compiler, source);
    }
    std::fs::create_dir_all(&folder).unwrap();
    support::compile(&folder, compiler, source)
}

/// Makes a test of each case: no frame is wrong at any instruction, and at least `floor` percent
/// of stacks are whole.
macro_rules! cases {
    ($($(#[$note:meta])* $name:ident: $compiler:literal, $source:literal, $interrupt_every:expr, $floor:literal;)*) => {
        mod stepped {
            $($(#[$note])* #[test]
            fn $name() {
                super::assert_right($compiler, $source, $interrupt_every, $floor);
            })*
        }

        #[test]
        #[ignore = "it only prepares for a guest"]
        fn build_all() {
            $(assert!(program($compiler, $source).exists());)*
        }
    };
}

fn assert_right(compiler: &str, source: &str, interrupt_every: Option<u64>, floor: f64) {
    let tally = verdict::judge(&Run {
        command: vec![program(compiler, source).into()],
        interrupt_every,
        step_limit: None,
    });
    println!("{source} by {compiler}: {tally}");
    assert!(tally.steps() > 1000);
    assert_eq!(tally.wrong, 0);
    assert!(tally.percent_right() >= floor);
}

#[cfg(target_arch = "aarch64")]
include!("arch/aarch64/cases.rs");
#[cfg(target_arch = "x86_64")]
include!("arch/x86_64/cases.rs");
