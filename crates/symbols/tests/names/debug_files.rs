//! Each place where users keep names.

use std::fs::File;
use std::sync::Arc;

use rootward_elf::ElfAddress;
use rootward_symbols::Subject;

use crate::workshop::{NESTED, STRIP, Workshop, assert_advice, chain, load, spread};

const LINK: &str = "objcopy --add-gnu-debuglink=app.debug app";
const OTHER_BUILD: &str = "gcc -O1 -g nested.c -o other; objcopy --only-keep-debug other app.debug";

fn chain_at_trap(shop: &Workshop) -> Vec<String> {
    let mut names = shop.with_debug_dir("debug").load(&shop.live("app"));
    chain(&mut names, shop.trap("app"))
}

/// Moves `app.debug` to its place in the build-ID directory under `dir`.
fn file_by_build_id(shop: &Workshop, dir: &str) {
    let id = shop.live("app").identity.unwrap().to_string();
    let (dir, rest) = (format!("{dir}/.build-id/{}", &id[..2]), &id[2..]);
    shop.run(&format!("mkdir -p {dir}; mv app.debug {dir}/{rest}.debug"));
}

#[test]
fn dwarf_in_the_program() {
    for flags in [
        "-gdwarf-2",
        "-gdwarf-4",
        "-gdwarf64",
        "-gz",
        "-flto",
        "-static",
        "-no-pie",
    ] {
        assert_eq!(
            chain_at_trap(&Workshop::nested(flags, "")),
            NESTED,
            "{flags}"
        );
    }
}

#[test]
fn debug_link() {
    for flags in ["", "-Wl,--build-id=none"] {
        for dir in [".debug", "debug", "debug$PWD"] {
            let script = format!("{STRIP}; {LINK}; mkdir -p {dir}; mv app.debug {dir}");
            assert_eq!(chain_at_trap(&Workshop::nested(flags, &script)), NESTED);
        }
    }
}

#[test]
fn a_stale_debug_link_costs_only_its_own_names() {
    for flags in ["", "-Wl,--build-id=none"] {
        let script = format!("objcopy --only-keep-debug app app.debug; strip -g app; {LINK}");
        let shop = Workshop::nested(flags, &format!("{script}; {OTHER_BUILD}"));
        assert_eq!(chain_at_trap(&shop), ["hidden"]);
        assert_advice(&load(&shop.live("app")), "from another build");
    }
}

#[test]
fn build_id_directory() {
    for id in [
        "0x0123456789abcdef",
        "md5",
        &format!("0x{}", "ab".repeat(32)),
    ] {
        let shop = Workshop::nested(&format!("-Wl,--build-id={id}"), STRIP);
        file_by_build_id(&shop, "debug");
        assert_eq!(chain_at_trap(&shop), NESTED);
    }
}

#[test]
fn any_name_under_a_debug_directory() {
    let script = format!("{STRIP}; mkdir -p debug/a/b; mv app.debug debug/a/b/symbols");
    assert_eq!(chain_at_trap(&Workshop::nested("", &script)), NESTED);
}

#[test]
fn another_build_id_is_never_used() {
    let shop = Workshop::nested("", &format!("strip app; {OTHER_BUILD}; cp app.debug copy"));
    file_by_build_id(&shop, "debug");
    shop.run("cp copy app.debug; cp other debug/app");
    assert_eq!(chain_at_trap(&shop), [""; 0]);
}

#[test]
fn a_missing_debug_directory_is_a_warning() {
    let warnings = Workshop::new("").with_debug_dir("absent").warnings();
    assert!(matches!(&warnings[..], [one] if one.contains("absent")));
}

#[test]
fn mini_debug_info() {
    let pack =
        "strip -g app.debug; xz app.debug; objcopy --add-section .gnu_debugdata=app.debug.xz app";
    assert_eq!(
        chain_at_trap(&Workshop::nested("", &format!("{STRIP}; {pack}"))),
        ["hidden"]
    );
}

#[test]
fn the_targets_own_root() {
    let shop = Workshop::nested("", STRIP);
    file_by_build_id(&shop, "root/store");
    shop.run("mkdir -p root/usr/lib; ln -s /store root/usr/lib/debug");
    let subject = Subject {
        path: "/bin/true".into(),
        root: Some(Arc::new(rootward_symbols::Root::new(
            File::open(shop.path("root")).unwrap(),
        ))),
        ..shop.live("app")
    };
    assert_eq!(chain(&mut load(&subject), shop.trap("app")), NESTED);
}

#[test]
fn later_from_a_debug_file_alone() {
    // With each of these, addresses differ from offsets.
    for flags in [
        "-no-pie",
        "-fuse-ld=lld",
        "-Wl,--section-start=.text=0x5000000",
    ] {
        let shop = Workshop::nested(flags, &format!("{STRIP}; mkdir debug; mv app.debug debug"));
        let (mut subject, trap) = (shop.stored("app"), shop.trap("app"));
        shop.run("gcc -O1 -g nested.c -o app");
        let loader = shop.with_debug_dir("debug");
        assert_eq!(chain(&mut loader.load(&subject), trap), NESTED, "{flags}");

        assert_eq!(chain(&mut load(&subject), trap), [""; 0]);
        assert_advice(&load(&subject), "no longer the one that ran");

        subject.segments.clear();
        assert_eq!(chain(&mut loader.load(&subject), trap), [""; 0]);
        assert_advice(&loader.load(&subject), "the program is needed too");
    }
}

#[test]
fn later_from_a_copy_without_a_build_id() {
    let shop = Workshop::nested("-Wl,--build-id=none", "");
    let (subject, trap) = (shop.stored("app"), shop.trap("app"));
    assert_eq!(chain(&mut load(&subject), trap), NESTED);
    shop.run("mkdir debug; mv app debug");
    assert_eq!(
        chain(&mut shop.with_debug_dir("debug").load(&subject), trap),
        NESTED
    );
}

/// Asserts that `app` has the names of `plain`, which is the same code with ordinary DWARF.
#[track_caller]
fn assert_same_as_plain(shop: &Workshop) {
    let (app, plain) = (shop.live("app"), shop.live("plain"));
    let (mut names, mut expected) = (shop.with_debug_dir("debug").load(&app), load(&plain));
    let (elf, mut deepest) = (app.elf.unwrap(), 0);
    for address in spread(&elf, 5_000) {
        let offset = elf.offset_of(ElfAddress(address)).unwrap();
        let frames = names.name(offset).frames;
        deepest = deepest.max(frames.len());
        assert_eq!(frames, expected.name(offset).frames, "{address:#x}");
    }
    assert!(deepest > 4);
    assert_eq!(names.advice(), None);
}

#[test]
fn dwz() {
    let shop = Workshop::new(
        "g++ -O1 -g containers.cc -o plain; cp plain app; cp plain twin; dwz -m shared -r app twin",
    );
    assert_same_as_plain(&shop);
    shop.run("mkdir debug; mv shared debug/renamed");
    assert_same_as_plain(&shop);

    shop.run("rm debug/renamed");
    let mut names = load(&shop.live("app"));
    let frames = names.name(shop.trap("app")).frames;
    assert!(frames.last().unwrap().name.starts_with("shop::total<"));
    assert_advice(&names, "\"shared\", which is missing");
}

fn split_dwarf(compiler: &str, packer: &str) {
    // Two units, so that the second one's tables do not start at 0.
    let build = format!("{compiler} -O1 -g -x c++ -Dmain=first nested.c -c");
    let shop = Workshop::new(&format!(
        "for kind in plain: app:-gsplit-dwarf; do
             {build} ${{kind#*:}}; {compiler} -O1 -g containers.cc -c ${{kind#*:}}
             g++ nested.o containers.o -o ${{kind%:*}}
         done"
    ));
    assert_same_as_plain(&shop);
    shop.run(&format!(
        "{packer} -o package *.dwo; mkdir debug; mv *.dwo debug"
    ));
    assert_same_as_plain(&shop);
    shop.run("rm debug/*; mv package app.dwp");
    assert_same_as_plain(&shop);

    shop.run(&format!(
        "rm app.dwp; {build} -gsplit-dwarf -Dinner=renamed -Dhidden=other"
    ));
    let mut names = load(&shop.live("app"));
    assert_eq!(chain(&mut names, shop.trap("app")), ["hidden nested.c:6"]);
    assert_advice(&names, "nested.dwo\" is missing or from another build");
}

#[test]
fn split_dwarf_4() {
    split_dwarf("g++ -gdwarf-4", "dwp");
}

#[test]
fn split_dwarf_5() {
    split_dwarf("clang++ -gdwarf-5", "llvm-dwp");
}

#[test]
fn split_dwarf_5_from_gcc() {
    for flags in ["-gsplit-dwarf", "-gsplit-dwarf -fdebug-types-section"] {
        assert_eq!(chain_at_trap(&Workshop::nested(flags, "")), NESTED);
    }
}
