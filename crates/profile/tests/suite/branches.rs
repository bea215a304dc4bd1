//! Branch records, as the kernel lays them out and as a profile keeps them.

use std::process::Command;

use rootward_profile::{
    Branch, BranchCount, BranchKind, BranchTally, Builder, Format, Profile, ValueType,
};

use crate::profiles::{text, written};

#[test]
fn entries_that_the_kernels_header_lays_out_are_decoded() {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("entries");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/entries.c");
    let built = Command::new("cc")
        .args([source, "-o"])
        .arg(&program)
        .status();
    assert!(built.unwrap().success());
    let entries = Command::new(program).output().unwrap().stdout;

    let blank = Branch::default();
    let expected = [
        Branch {
            from: 0xffff_ffff_8100_0000,
            to: 2,
            mispredicted: Some(true),
            cycles: Some(65_535),
            ..blank
        },
        Branch {
            from: 3,
            to: 6,
            mispredicted: Some(false),
            kind: BranchKind::Return,
            cycles: Some(1),
            ..blank
        },
        Branch {
            from: 4,
            to: 7,
            in_transaction: true,
            kind: BranchKind::Exception,
            ..blank
        },
        Branch {
            from: 5,
            to: 8,
            aborted: true,
            wrong_path: true,
            ..blank
        },
        Branch {
            from: 9,
            kind: BranchKind::Syscall,
            ..blank
        },
        Branch {
            to: 10,
            kind: BranchKind::ExceptionReturn,
            ..blank
        },
        blank,
    ];
    assert_eq!(Vec::from_iter(Branch::decode_all(&entries)), expected);
    assert_eq!(
        expected.map(|b| b.is_real()),
        [true, true, true, false, false, false, false]
    );
    assert_eq!(expected.iter().position(Branch::is_empty), Some(6));
}

#[test]
fn branches_are_summed_and_stored_and_weigh_nothing() {
    let mut builder = Builder::new(vec![ValueType::new("samples", "count")]);
    let [leaf, from, to] = ["leaf", "from", "to"].map(|name| builder.marker(name));
    let labels = builder.label_set(Vec::new());
    for (mispredicted, cycles) in [(Some(true), Some(30)), (Some(false), Some(4)), (None, None)] {
        let record = Branch {
            kind: BranchKind::Call,
            mispredicted,
            cycles,
            ..Branch::default()
        };
        builder.add_with(
            &[leaf],
            labels,
            &[1],
            [BranchCount::of(&record, from, to)],
            &Default::default(),
        );
    }
    let profile = builder.finish();
    let tally = BranchTally {
        taken: 3,
        predicted: 1,
        mispredicted: 1,
        timed: 2,
        cycles: 34,
    };
    let kind = BranchKind::Call;
    assert_eq!(
        profile.samples[0].branches,
        [BranchCount {
            from,
            to,
            kind,
            tally
        }]
    );
    assert_eq!(text(&profile, Format::Folded), "leaf 3\n");
    let stored = written(&profile, Format::Pprof);
    assert_eq!(Profile::read(&mut &stored[..]).unwrap(), profile);
    let by_go = crate::go_pprof::weights_by_go(&stored, &["-symbolize=none"]);
    assert_eq!(Vec::from_iter(by_go), [("leaf".to_owned(), (3, 3))]);
}
