//! Which name an address gets, and when it gets none.

use rootward_elf::{ElfFile, FileOffset};
use rootward_symbols::{FileNames, KernelNames, Subject, SymbolLoader};

use crate::workshop::{LIBC, Workshop, assert_advice, chain, hex, load};

fn outermost(names: &mut FileNames, offset: FileOffset) -> String {
    names.name(offset).frames.pop().unwrap_or_default().name
}

#[test]
fn threads_can_share_the_work() {
    fn sent<T: Send>() {}
    fn shared<T: Sync>() {}
    sent::<(FileNames, KernelNames, Subject)>();
    shared::<SymbolLoader>();
}

#[test]
fn libc_has_the_names_that_programmers_know() {
    let shop = Workshop::new("");
    // With another build ID, libc has only its exported symbols.
    let note = shop
        .live(LIBC)
        .elf
        .unwrap()
        .section(".note.gnu.build-id")
        .unwrap()
        .offset;
    let mut bytes = std::fs::read(LIBC).unwrap();
    bytes[note.0 as usize + 16] ^= 1;
    std::fs::write(shop.path("bare.so"), bytes).unwrap();
    let symbols = shop.symbols(&shop.libc_debug_file());
    let public = "__libc_start_main malloc free calloc realloc read write open fopen fclose printf \
                  qsort raise signal fork mmap pthread_mutex_lock clock_nanosleep strtol _exit";
    let local = "__restore_rt clone3 start_thread _int_malloc __libc_start_call_main";
    for (file, expected) in [(LIBC, public), (LIBC, local), ("bare.so", public)] {
        let mut names = load(&shop.live(file));
        for name in expected.split(' ') {
            let (extent, _) = symbols.iter().find(|s| s.1 == name).expect(name);
            assert_eq!(
                outermost(&mut names, shop.offset(file, extent.start + 1)),
                name
            );
        }
    }
}

#[test]
fn a_stripped_library_lends_no_names() {
    let shop = Workshop::nested(
        "-shared -fPIC -fno-reorder-functions",
        "strip app -o stripped",
    );
    let mut names = load(&shop.live("stripped"));
    let symbols = shop.symbols("app");
    let extent = |name| &symbols.iter().find(|s| s.1 == name).unwrap().0;
    let text = shop
        .live("app")
        .elf
        .unwrap()
        .section(".text")
        .unwrap()
        .clone();
    for address in text.address.0..text.address.0 + text.size {
        let found = names.name(shop.offset("app", address));
        assert_eq!(
            found.frames.len(),
            usize::from(extent("main").contains(&address))
        );
        if extent("hidden").contains(&address) {
            assert_eq!(
                found.function_start,
                Some(shop.offset("app", extent("hidden").start))
            );
        }
    }
    assert_advice(&names, "--debug-dir, or set DEBUGINFOD_URLS");
}

#[test]
fn advice_names_the_debian_package() {
    let shop = Workshop::new("");
    let subject = Subject {
        path: "/usr/bin/sleep".into(),
        ..Workshop::nested("-s", "").live("app")
    };
    assert_advice(&load(&subject), "install coreutils-dbgsym");
    let subject = Subject {
        path: LIBC.into(),
        ..subject
    };
    assert_advice(&load(&subject), "install libc6-dbg");
    assert_eq!(load(&shop.live(LIBC)).advice(), None);
}

#[test]
fn labels_end_where_other_code_may_start() {
    let shop = Workshop::new("gcc -shared -nostdlib labels.s -o full; strip full -o stripped");
    let bytes = std::fs::read(shop.path("full")).unwrap();
    let vdso = Subject {
        path: "[vdso]".into(),
        ..shop.live("stripped")
    };
    for (subject, expected) in [
        (shop.live("full"), ["sized", "", "framed", "", "bare", ""]),
        (shop.live("stripped"), ["sized", "", "framed", "", "", ""]),
        (vdso, ["sized", "", "framed", "", "", "stub"]),
    ] {
        let mut names = load(&subject);
        for (mark, name) in [0xf4, 0xf5, 0xf8, 0xf9, 0xfa, 0xfb]
            .into_iter()
            .zip(expected)
        {
            let start = bytes.windows(8).position(|run| run == [mark; 8]).unwrap() as u64;
            for offset in start..start + 8 {
                assert_eq!(outermost(&mut names, FileOffset(offset)), name, "{mark:x}");
            }
        }
    }
}

#[test]
fn start_up_code() {
    let shop = Workshop::nested("", "");
    let (mut names, symbols) = (load(&shop.live("app")), shop.symbols("app"));
    for name in ["_start", "_init", "_fini", "frame_dummy"] {
        let (extent, _) = symbols.iter().find(|s| s.1 == name).unwrap();
        assert_eq!(
            chain(&mut names, shop.offset("app", extent.start + 5)),
            [name]
        );
    }
    let plt = shop
        .live("app")
        .elf
        .unwrap()
        .section(".plt")
        .unwrap()
        .offset;
    assert_eq!(chain(&mut names, plt), [""; 0]);
}

#[test]
fn plt_stubs_are_named_as_objdump_names_them() {
    for flags in [
        "",
        "-no-pie",
        "-fuse-ld=lld",
        "-fuse-ld=gold",
        "-fcf-protection -Wl,-z,ibtplt",
    ] {
        let shop = Workshop::nested(flags, "strip app");
        let mut names = load(&shop.live("app"));
        let stubs = shop.run("objdump -d app | grep '^0.*@plt>:'");
        assert!(stubs.contains("<puts@plt>"), "{flags}");
        for line in stubs.lines() {
            let (address, name) = line.trim_end_matches(">:").split_once(" <").unwrap();
            for within in [0, 5] {
                let offset = shop.offset("app", hex(address) + within);
                assert_eq!(chain(&mut names, offset), [name], "{flags}");
            }
        }
    }
}

#[test]
fn a_static_programs_stubs_are_named_by_their_resolvers() {
    let shop = Workshop::nested("-static", "");
    let call = shop
        .run("objdump --disassemble=main app | grep -oP 'call +\\K\\w+(?= <.*(plt|ABS|_init))'");
    let stub = shop.offset("app", hex(call.trim()));
    assert_eq!(chain(&mut load(&shop.live("app")), stub), ["strlen@plt"]);
}

#[test]
fn cpp_names_are_qualified_even_without_linkage_names() {
    let shop = Workshop::new("g++ -O1 -g containers.cc -o app");
    let frames = load(&shop.live("app")).name(shop.trap("app")).frames;
    let [ring, lambda, total] = &frames[..] else {
        panic!("{frames:?}");
    };
    assert_eq!(ring.name, "shop::(anonymous namespace)::Till::ring");
    assert!(total.name.starts_with("shop::total<std::") && total.name.ends_with('>'));
    assert!(lambda.name.starts_with("shop::total<"), "{lambda:?}");
    assert!(lambda.name.contains("::{lambda") && lambda.name.ends_with("::operator()"));
}

#[test]
fn discarded_code_lends_no_names() {
    // The linker moves the entries of `unused` to address 0, from where they cover all real code.
    let unused = "echo 'void unused(void) { __asm__(\".fill 65536\"); }' >> nested.c";
    let shop = Workshop::new(&format!(
        "{unused}; gcc -O2 -g -ffunction-sections -Wl,--gc-sections nested.c -o app"
    ));
    let mut names = load(&shop.live("app"));
    assert_eq!(chain(&mut names, shop.trap("app")), crate::workshop::NESTED);
    for offset in 0..0x2000 {
        let frames = names.name(FileOffset(offset)).frames;
        assert!(
            frames.iter().all(|f| f.name != "unused" && f.line <= 20),
            "{frames:?}"
        );
    }
}

#[test]
fn the_vdso_is_named_live_and_later() {
    let shop = Workshop::new(
        r#"python3 -c '
line = next(line for line in open("/proc/self/maps") if "[vdso]" in line)
start, end = (int(n, 16) for n in line.split()[0].split("-"))
memory = open("/proc/self/mem", "rb", 0)
memory.seek(start)
open("vdso", "wb").write(memory.read(end - start))'"#,
    );
    let entry = shop.run("nm -D vdso | grep __vdso_clock_gettime");
    let offset = shop.offset("vdso", hex(&entry[..16]));
    let in_memory = ElfFile::parse(std::fs::read(shop.path("vdso")).unwrap()).unwrap();
    for elf in [Some(in_memory), None] {
        let path = "[vdso]".into();
        let mut names = load(&Subject {
            path,
            elf,
            ..shop.live("vdso")
        });
        assert_eq!(outermost(&mut names, offset), "__vdso_clock_gettime");
        assert_eq!(names.advice(), None);
    }
}
