//! A bad file costs its own names and nothing else.

use std::fs::File;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use rootward_elf::{ElfFile, FileOffset};
use rootward_symbols::Subject;

use crate::workshop::{NESTED, TRAP, Workshop, assert_advice, chain, load};

/// `root/app` keeps its symbols and links to `app.debug`, which lies outside the root.
fn container() -> (Workshop, Subject) {
    let shop = Workshop::nested(
        "",
        "objcopy --only-keep-debug app app.debug; mkdir root
         objcopy -g --add-gnu-debuglink=app.debug app root/app",
    );
    let subject = Subject {
        path: "/app".into(),
        root: Some(Arc::new(rootward_symbols::Root::new(
            File::open(shop.path("root")).unwrap(),
        ))),
        ..shop.live("root/app")
    };
    (shop, subject)
}

#[test]
fn a_debug_file_must_be_a_regular_file_inside_the_root() {
    let (shop, subject) = container();
    let trap = shop.trap("app");
    for plant in [
        "ln -s $PWD/app.debug root/app.debug",
        "ln -s ../app.debug root/app.debug",
        "ln -s app.debug root/app.debug",
        "mkfifo root/app.debug",
        "mkdir root/app.debug",
        "cp app.debug root; truncate -s 1T root/app.debug",
        "head -c 1000 app.debug > root/app.debug",
        "touch root/app.debug",
    ] {
        shop.run(&format!("rm -rf root/app.debug; {plant}"));
        assert_eq!(chain(&mut load(&subject), trap), ["hidden"], "{plant}");
    }
    shop.run("cp app.debug root");
    assert_eq!(chain(&mut load(&subject), trap), NESTED);
}

#[test]
fn a_file_that_changes_after_loading_keeps_its_symbols() {
    for change in ["truncate -s 100 app", "cat other > app"] {
        let shop = Workshop::nested(
            "",
            "gcc -O2 -g -Dinner=other nested.c -o other; touch -d @1 app",
        );
        let (mut names, trap) = (load(&shop.live("app")), shop.trap("app"));
        shop.run(change);
        assert_eq!(chain(&mut names, trap), ["hidden"]);
        assert_advice(&names, "changed while it was read");
    }
}

#[test]
fn a_file_overwritten_before_loading_gives_no_names() {
    let shop = Workshop::nested("", "gcc -O2 -g -Dhidden=others nested.c -o other");
    let (subject, trap) = (shop.live("app"), shop.trap("app"));
    shop.run("cat other > app");
    assert_eq!(chain(&mut load(&subject), trap), [""; 0]);
    assert_advice(&load(&subject), "no longer the one that ran");
}

#[test]
fn a_section_that_claims_a_gigabyte_is_refused() {
    let shop = Workshop::nested("-gz", "");
    let trap = shop.trap("app");
    let info = shop
        .live("app")
        .elf
        .unwrap()
        .section(".debug_info")
        .unwrap()
        .offset
        .0 as usize;
    let mut bytes = std::fs::read(shop.path("app")).unwrap();
    bytes[info + 8..][..8].copy_from_slice(&(1_u64 << 30).to_le_bytes());
    std::fs::write(shop.path("app"), bytes).unwrap();
    let mut names = load(&shop.live("app"));
    assert_eq!(chain(&mut names, trap), ["hidden"]);
    assert_advice(&names, "over the limit");
}

#[test]
fn compressed_sections_are_limited_one_by_one_and_together() {
    let shop = Workshop::nested("-gz", "");
    let (elf, trap) = (shop.live("app").elf.unwrap(), shop.trap("app"));
    let claiming = |size: u64, names: &[&str]| {
        let mut bytes = std::fs::read(shop.path("app")).unwrap();
        for section in names.iter().map(|name| elf.section(name).unwrap()) {
            assert!(elf.inflated_size(section).is_some(), "{}", section.name);
            bytes[section.offset.0 as usize + 8..][..8].copy_from_slice(&size.to_le_bytes());
        }
        ElfFile::parse(bytes).unwrap()
    };

    let large = claiming(100 << 20, &[".debug_info"]);
    let read = large.section_bytes(large.section(".debug_info").unwrap(), u64::MAX);
    assert!(read.unwrap_err().to_string().contains("over the limit"));

    let mut names = load(&Subject {
        elf: Some(claiming(10 << 20, &[".debug_info", ".debug_abbrev"])),
        ..Subject::default()
    });
    assert_eq!(chain(&mut names, trap), ["hidden"]);
    assert_advice(&names, "over the limit");
}

#[test]
fn endless_inlining_does_not_overflow_the_stack() {
    let shop = Workshop::new(&format!(
        r#"cat > deep.s <<'END'
            .text
            .globl deep
            deep: {TRAP}
            .size deep, 2
            .section .debug_abbrev
            # A unit, a function and an inlined call, each with children and an extent.
            .byte 1, 0x11, 1, 0x11, 1, 0x12, 0x0b, 0, 0
            .byte 2, 0x2e, 1, 0x11, 1, 0x12, 0x0b, 0, 0
            .byte 3, 0x1d, 1, 0x11, 1, 0x12, 0x0b, 0, 0, 0
            .section .debug_info
            .macro entry code; .byte \code; .quad deep; .byte 2; .endm
            .long 2f - 1f
            1: .short 4; .long 0; .byte 8
            entry 1; entry 2
            .rept 100000; entry 3; .endr
            2:
END
        gcc -nostdlib -static -e deep deep.s -o app"#,
    ));
    let mut names = load(&shop.live("app"));
    assert_eq!(chain(&mut names, shop.trap("app")), ["deep"]);
    assert_eq!(names.advice(), None);
}

/// Overwrites runs of bytes in the headers and the sections whose names start with `prefixes`.
fn damage(shop: &Workshop, prefixes: &[&str], cases: u32) {
    let subject = shop.live("app");
    let (elf, sound) = (
        subject.elf.as_ref().unwrap(),
        std::fs::read(&subject.path).unwrap(),
    );
    let chosen = (elf.sections().iter()).filter(|s| prefixes.iter().any(|p| s.name.starts_with(p)));
    let mut areas: Vec<_> = chosen
        .map(|s| (s.offset.0 as usize, s.size.min(1 << 16) as usize))
        .collect();
    let headers = u64::from_le_bytes(sound[40..48].try_into().unwrap()) as usize;
    areas.extend([(headers, elf.sections().len() * 64), (0, 1024)]);
    let code = subject.segments[0];
    let offsets = (code.offset.0..code.offset.0 + code.size.min(1 << 14)).step_by(7);

    let byte = prop_oneof![Just(0), Just(0xff), any::<u8>()];
    let run = (
        prop::sample::select(areas),
        any::<prop::sample::Index>(),
        byte,
        1..10_usize,
    );
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let named = std::cell::Cell::new(0);
    let result = TestRunner::new(config).run(&prop::collection::vec(run, 1..6), |runs| {
        let mut bytes = sound.clone();
        for ((start, size), index, byte, length) in runs {
            bytes[start + index.index(size)..]
                .iter_mut()
                .take(length)
                .for_each(|b| *b = byte);
        }
        let mut names = load(&Subject {
            elf: ElfFile::parse(bytes).ok(),
            ..Subject::default()
        });
        let frames = offsets
            .clone()
            .chain([u64::MAX])
            .flat_map(|o| names.name(FileOffset(o)).frames);
        let frames: Vec<_> = frames.collect();
        prop_assert!(frames.iter().all(|frame| !frame.name.is_empty()));
        named.set(named.get() + u32::from(frames.iter().any(|frame| frame.line != 0)));
        Ok(())
    });
    result.unwrap();
    assert!(
        named.get() > cases / 10,
        "only {} cases reached a line table",
        named.get()
    );
}

#[test]
fn damaged_files_cause_no_panic() {
    let sections = [
        ".debug",
        ".sym",
        ".str",
        ".dyn",
        ".eh_frame",
        ".plt",
        ".rela",
    ];
    for compiler in [
        "gcc",
        "gcc -gdwarf-4",
        "clang -ffunction-sections",
        "gcc -gsplit-dwarf",
    ] {
        let shop = Workshop::new(&format!("{compiler} -O2 -g nested.c -o app"));
        damage(&shop, &sections, 1_500);
    }
}

#[test]
fn damaged_go_tables_cause_no_panic() {
    let shop = Workshop::new("go build -ldflags='-s -w' -o app greet.go");
    damage(&shop, &[".gopclntab", ".noptrdata", ".go.module"], 150);
}
