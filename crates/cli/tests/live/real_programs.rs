//! Debian's own stripped programs, and code that has no CFI.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::harness::arch::MUSL_MAIN;
use crate::harness::{MAIN, Run, Stacks, in_guest, program};

/// With fewer, half a percent would be a single sample.
const ENOUGH_SAMPLES: u64 = 300;

fn record(command: &[&str], cache: &Path) -> Run {
    let words = [&["record", "-F", "1999", "--"], command].concat();
    let run = Run::with(&words, |rootward| {
        rootward.env("ROOTWARD_CACHE_DIR", cache);
    });
    assert!(run.stacks.total() >= ENOUGH_SAMPLES);
    run
}

/// A stack that is called whole must start where a thread does: in the C library or the loader.
fn assert_true_roots(stacks: &Stacks) {
    let false_roots = stacks.filter(|frames| {
        let root = frames[1].as_str();
        let is_true = ["_start", "_dl_start_user", "clone3", "clone"].contains(&root)
            || frames.get(2).is_some_and(|f| f.starts_with("__libc_start_main"))
            // A stripped program's entry point, before it has called anything.
            || frames[2..].iter().all(|frame| frame.ends_with("_[k]"));
        !is_true && !root.starts_with('[')
    });
    assert_eq!(false_roots.total(), 0, "{false_roots}");
}

fn is_whole_cold_and_in_bpf_warm(command: &[&str]) {
    let cache = tempfile::tempdir().unwrap();
    let cache = cache.path().join("cache");
    let (cold, warm) = (record(command, &cache), record(command, &cache));
    for run in [&cold, &warm] {
        run.stacks.assert_whole(0.995);
        assert_true_roots(&run.stacks);
    }
    let in_bpf = warm.figure("/finished/in_bpf") / warm.figure("/events");
    // Derived rules are not cached, and an emulated guest takes tenths of a second over them.
    assert!(
        in_bpf >= if in_guest() { 0.75 } else { 0.99 },
        "{:#}",
        warm.summary
    );
}

#[test]
fn xz() {
    let input = crate::harness::LIBC;
    is_whole_cold_and_in_bpf_warm(&["xz", "-6", "--stdout", input]);
}

#[test]
fn perl() {
    let script = r#"while ((times)[0] < 0.6) {
        my %seen = map { ("key$_" => $_ x 3) } 1 .. 2000;
        s/(\d)\1+/<$1>/g for sort { $a cmp $b } values %seen;
    }"#;
    is_whole_cold_and_in_bpf_warm(&["perl", "-e", script]);
}

#[test]
fn python() {
    let script = "import json, re, time, zlib
while time.process_time() < 0.8:
    text = json.dumps([{'n': n, 's': str(n) * 3} for n in range(2000)])
    sorted(json.loads(text), key=lambda each: each['s'])
    zlib.compress(re.sub(r'(\\d)\\1', 'x', text).encode())";
    is_whole_cold_and_in_bpf_warm(&["/usr/bin/python3", "-c", script]);
}

#[test]
fn gxx() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("match.cc");
    let text = "#include <regex>\nbool f(char *s) { return std::regex_match(s, std::regex(s)); }";
    fs::write(&source, text).unwrap();
    // The compiler's table is loaded only once the driver starts it, which takes up to 90 ms. So
    // it must run for over 9 s.
    let source = source.to_str().unwrap();
    is_whole_cold_and_in_bpf_warm(&["g++", "-O2", "-c", source, source, source]);
}

#[test]
fn openssl_speed() {
    let command = "openssl speed -seconds 1 -bytes 8192 sha256 rsa2048";
    is_whole_cold_and_in_bpf_warm(&Vec::from_iter(command.split(' ')));
}

#[test]
fn gmp_factorial() {
    let stacks = Run::of(&["record", "--", &program("assembly"), "gmp"]).stacks;
    stacks.assert_whole(0.98);
    let multiplying = stacks.filter(|frames| frames.iter().any(|f| f.starts_with("__gmpn_")));
    assert!(stacks.share(&multiplying) > 0.5, "{stacks}");
    let callers = multiplying.with("__gmpz_fac_ui");
    assert!(multiplying.share(&callers) >= 0.98, "{multiplying}");
    callers.assert_chain(&format!("{MAIN};repeat;factorial;__gmpz_fac_ui"));
}

#[test]
fn x264() {
    // Any bytes are raw video.
    let command = "x264 --quiet --no-progress --threads 1 --preset slow --demuxer raw --muxer raw \
                   --input-res 352x288 --frames 40 -o /dev/null /usr/bin/python3";
    let words = [vec!["record", "--"], command.split(' ').collect()].concat();
    let stacks = Run::of(&words).stacks;
    stacks.assert_whole(0.98);
    assert_true_roots(&stacks);
    let in_library = stacks.filter(|frames| frames.iter().any(|f| f.starts_with("libx264")));
    assert!(stacks.share(&in_library) > 0.5, "{stacks}");
    let encoding = in_library.filter(|frames| frames.iter().any(|f| f.contains("_encoder_")));
    assert!(in_library.share(&encoding) >= 0.98, "{in_library}");
}

#[test]
fn static_musl() {
    let stacks = Run::of(&["record", "--", &program("musl-work")]).stacks;
    stacks.assert_whole(0.98);
    for chain in [
        "format;snprintf;vsnprintf;vfprintf",
        "parse;sscanf;vsscanf;vfscanf",
        "sort;qsort_r",
        "match;regexec",
    ] {
        stacks.assert_chain(&format!("{MUSL_MAIN};{chain}"));
    }
}

#[test]
fn a_damaged_cache_is_rebuilt() {
    let folder = tempfile::tempdir().unwrap();
    let cache = folder.path().join("cache");
    let record = || {
        let stacks = record(&[&program("chain")], &cache).stacks;
        stacks.assert_chain(&format!("{MAIN};outer;middle;inner"));
    };
    record();
    let paths = fs::read_dir(&cache)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let sound = Vec::from_iter(paths.map(|path| (fs::read(&path).unwrap(), path)));
    assert!(sound.len() >= 3, "the program, libc and the loader");

    for (index, (bytes, path)) in sound.iter().enumerate() {
        let (mut damaged, middle) = (bytes.clone(), bytes.len() / 2);
        match index % 3 {
            0 => damaged[middle] ^= 1,
            1 => damaged.truncate(middle),
            _ => damaged.clear(),
        }
        fs::write(path, damaged).unwrap();
    }
    record();
    for (bytes, path) in sound {
        assert!(fs::read(&path).unwrap() == bytes, "{path:?} is not mended");
    }
}

#[test]
fn go_pprof_reads_a_recording_with_equal_totals() {
    let run = Run::of(&["record", "--", &program("chain")]);
    let mut pprof = Command::new("go");
    pprof.args([
        "tool",
        "pprof",
        "-top",
        "-sample_index=samples",
        "out.pb.gz",
    ]);
    let output = pprof.current_dir(&run.folder).output().unwrap();
    let table = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{output:?}");

    let total = format!("of {} total", run.stacks.total());
    assert!(table.contains(&total), "{table}");
    for function in ["main", "outer", "inner"] {
        let row = table
            .lines()
            .find(|row| row.ends_with(&format!(" {function}")));
        let cumulative = row.and_then(|row| row.split_whitespace().nth(3)?.parse().ok());
        assert_eq!(
            cumulative,
            Some(run.stacks.with(function).total()),
            "{table}"
        );
    }
}
