//! The same chains from every compiler, linker and layout, and from damaged files.

use std::fs;
use std::process::Command;

use crate::chains::record_shapes;
use crate::harness::arch::MUSL_MAIN;
use crate::harness::{MAIN, Run, Stacks, program};

macro_rules! same_chains {
    ($($test:ident: $build:literal under $main:ident,)*) => {$(
        #[test]
        fn $test() {
            let (run, chains) = record_shapes($build, $main, "");
            chains.iter().for_each(|each| run.stacks.assert_chain(each));
        }
    )*};
}

same_chains! {
    unoptimized: "shapes-O0" under MAIN,
    hardened: "shapes-hardened" under MAIN,
    static_glibc: "shapes-static" under MAIN,
    static_pie: "shapes-static-pie" under MAIN,
    no_pie: "shapes-no-pie" under MAIN,
    dynamic_musl: "shapes-musl" under MUSL_MAIN,
    static_musl: "shapes-musl-static" under MUSL_MAIN,
    gold: "shapes-gold" under MAIN,
    clang_and_lld: "shapes-lld" under MAIN,
    lld_without_a_read_only_segment: "shapes-lld-no-rosegment" under MAIN,
    code_joined_to_headers: "shapes-joined" under MAIN,
    segments_aligned_for_huge_pages: "shapes-huge-pages" under MAIN,
    two_text_segments: "shapes-two-texts" under MAIN,
    no_eh_frame_hdr: "shapes-no-index" under MAIN,
    debug_frame_only: "shapes-debug-frame" under MAIN,
    compressed_debug_frame: "shapes-debug-frame-zlib" under MAIN,
    no_cfi: "shapes-no-cfi" under MAIN,
}

/// Names the frames that have only an offset, by `nm` on an intact build. In a PIE that GNU ld
/// linked, the addresses of code are its offsets.
fn named_by_nm(mut stacks: Stacks, file: &str, intact: &str) -> Stacks {
    let listing = Command::new("nm")
        .args(["-n", "--defined-only", intact])
        .output();
    let listing = String::from_utf8(listing.unwrap().stdout).unwrap();
    let number = |text: &str| u64::from_str_radix(text, 16).unwrap();
    for frame in stacks.0.iter_mut().flat_map(|(frames, _)| frames) {
        if let Some(offset) = frame.strip_prefix(&format!("{file}+0x")).map(number) {
            let symbol = listing.lines().rfind(|line| number(&line[..16]) <= offset);
            *frame = symbol.unwrap()[19..].to_owned();
        }
    }
    stacks
}

#[test]
fn no_section_headers() {
    let (run, chains) = record_shapes("shapes-no-sections", MAIN, "");
    let stacks = named_by_nm(run.stacks, "shapes-no-sections", &program("shapes"));
    chains.iter().for_each(|each| stacks.assert_chain(each));
}

/// Overwrites a part of a library with noise, and records a program that calls through it.
fn record_damaged(part: impl Fn(&[u8]) -> std::ops::Range<usize>, seed: u64) -> Stacks {
    let intact = program("librelay.so");
    let mut bytes = fs::read(&intact).unwrap();
    let (damaged, mut noise) = (part(&bytes), seed);
    for byte in &mut bytes[damaged] {
        noise = noise.wrapping_mul(6364136223846793005).wrapping_add(1);
        *byte = (noise >> 56) as u8;
    }
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("damaged.so");
    fs::write(&library, bytes).unwrap();

    let run = Run::of(&["record", "--", &program("relay"), library.to_str().unwrap()]);
    let stacks = named_by_nm(run.stacks, "damaged.so", &intact);
    stacks.assert_chain(&format!("{MAIN};beside_library"));
    let chain = format!("{MAIN};relay;called_back;under_library");
    let (_, under) = stacks.judge_chain(&chain);
    assert!(under.share(&under.with("called_back")) >= 0.99, "{under}");
    stacks
}

fn section(name: &str) -> std::ops::Range<usize> {
    let listing = Command::new("readelf")
        .args(["-SW", &program("librelay.so")])
        .output();
    let listing = String::from_utf8(listing.unwrap().stdout).unwrap();
    let mut fields = listing
        .split_whitespace()
        .skip_while(|word| *word != name)
        .skip(3);
    let mut number = || usize::from_str_radix(fields.next().unwrap(), 16).unwrap();
    let start = number();
    start..start + number()
}

#[test]
fn garbage_cfi_costs_only_that_files_frames() {
    let (index, frames) = (section(".eh_frame_hdr"), section(".eh_frame"));
    record_damaged(|_| index.start..frames.end, 1);
    record_damaged(|_| frames.start + 24..frames.end, 2);
    // The index is not needed.
    record_damaged(|_| index.clone(), 3).assert_whole(0.99);
}

#[test]
fn garbage_section_headers_cost_no_frames() {
    const E_SHOFF: std::ops::Range<usize> = 40..48;
    const E_SHENTSIZE_TO_E_SHSTRNDX: std::ops::Range<usize> = 58..64;
    let table = |file: &[u8]| usize::from_le_bytes(file[E_SHOFF].try_into().unwrap())..file.len();
    record_damaged(table, 1).assert_whole(0.99);
    record_damaged(|_| E_SHOFF, 2).assert_whole(0.99);
    record_damaged(|_| E_SHENTSIZE_TO_E_SHSTRNDX, 3).assert_whole(0.99);
}
