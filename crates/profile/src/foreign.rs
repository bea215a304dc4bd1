//! Formats that we recognize but cannot read, each with advice for the user.

const UNPACK: &str = "an archive, or packed in a way other than gzip; unpack it first";
const DRAWN: &str = "a page or a graph; pass the .pb.gz file of the same recording";
const GPERFTOOLS: &str = "a gperftools CPU profile; convert it with \
    `go tool pprof -proto -output out.pb.gz PROGRAM FILE`";
const LEGACY_HEAP: &str = "a heap profile in pprof's legacy text format, from gperftools or Go; \
    convert it with `go tool pprof -proto -output out.pb.gz PROGRAM FILE`";
const LEGACY_TEXT: &str = "a profile in pprof's legacy text format; convert it with \
    `go tool pprof -proto -output out.pb.gz PROGRAM FILE`";

/// Formats recognized by their first bytes, in any letter case.
const SIGNATURES: &[(&[u8], &str)] = &[
    (b"\xfd7zXZ", UNPACK),
    (b"\x28\xb5\x2f\xfd", UNPACK),
    (b"BZh91AY", UNPACK),
    (b"PK\x03\x04", UNPACK),
    (b"<!doctype", DRAWN),
    (b"<?xml", DRAWN),
    (b"<svg ", DRAWN),
    (
        b"\x7fELF",
        "a program; pass only profiles, and the directory of programs as --debug-dir",
    ),
    (
        b"2ELIFREP",
        "perf.data from a big-endian machine, which is not read; pass what `perf script` prints",
    ),
    (
        b"PERFFILE",
        "perf.data from before 2012, which is not read; pass what `perf script` prints",
    ),
    // A gperftools header starts with the words 0 and 3, which are 64 or 32 bits wide.
    (b"\0\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0", GPERFTOOLS),
    (b"\0\0\0\0\x03\0\0\0\0\0\0\0", GPERFTOOLS),
    (b"heap profile:", LEGACY_HEAP),
    (b"--- contention", LEGACY_TEXT),
    (b"--- mutex:", LEGACY_TEXT),
    (b"--- threadz ", LEGACY_TEXT),
    (b"--- heapz ", LEGACY_TEXT),
    (b"goroutine profile: total ", LEGACY_TEXT),
    (b"threadcreate profile: total ", LEGACY_TEXT),
    (
        b"heap_v2/",
        "a jemalloc heap profile; convert it with `jeprof --collapsed PROGRAM FILE >out.folded`",
    ),
    (
        b"FLR\0",
        "a Java Flight Recorder (JFR) file; convert it with async-profiler's \
         `jfrconv -o collapsed FILE out.folded`",
    ),
];

/// JSON formats, recognized by a word near their start. The last entry matches any JSON.
const JSON: &[(&str, &str)] = &[
    (
        "speedscope",
        "a speedscope JSON profile; convert it to folded stacks, or have its profiler write \
         them, as `py-spy record -f raw` and `rbspy record --format collapsed` do",
    ),
    (
        "\"traceEvents\"",
        "a Chrome JSON trace; convert it to folded stacks with FlameGraph's \
         stackcollapse-chrome-tracing.py",
    ),
    (
        "\"callFrame\"",
        "a V8 JSON profile (.cpuprofile or .heapprofile); convert it to folded stacks or pprof, \
         or record `node --perf-basic-prof` with rootward",
    ),
    (
        "\"meta\"",
        "a Firefox Profiler JSON profile; convert it to folded stacks or pprof, or pass the \
         perf.data that it was made from",
    ),
    (
        "",
        "JSON, which is not read; convert it to folded stacks or pprof",
    ),
];

/// Describes the file that starts with `head`, if its signature is of a format that we cannot read.
pub(crate) fn by_signature(head: &[u8]) -> Option<&'static str> {
    let opens_with =
        |start: &[u8]| (head.get(..start.len())).is_some_and(|own| own.eq_ignore_ascii_case(start));
    let mut known = SIGNATURES.iter();
    known.find_map(|&(start, what)| opens_with(start).then_some(what))
}

/// Describes the file if it is JSON. Call it only for text that is not folded stacks.
pub(crate) fn by_text(head: &[u8]) -> Option<&'static str> {
    let text = String::from_utf8_lossy(head);
    let mut signs = (text.chars()).filter(|&sign| !sign.is_whitespace() && sign != '\u{feff}');
    let is_json = matches!(
        (signs.next()?, signs.next()?),
        ('{', '"' | '}') | ('[', '{' | '"' | ']')
    );
    let mut known = JSON.iter().filter(|_| is_json);
    known.find_map(|&(word, what)| text.contains(word).then_some(what))
}
