//! perf.data in the layouts that no recording here can give.

use rootward_profile::Profile;

use crate::Desk;

const USER_FRAMES: u64 = -512i64 as u64;
const TASK: u64 = 7 << 32 | 7;
/// `PERF_SAMPLE_IP`, `_TID` and `_PERIOD`.
const FIELDS: u64 = 1 | 2 | 256;
const CALLCHAIN: u64 = 32;
const RAW: u64 = 1024;
const BPF_OUTPUT: u64 = 10;

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn padded(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((bytes.len() + 1).next_multiple_of(8), 0);
    bytes
}

fn record(kind: u64, misc: u64, body: &[u8]) -> Vec<u8> {
    let size = 8 + body.len() as u64;
    [&words(&[kind | misc << 32 | size << 48]), body].concat()
}

/// With a build ID of twenty times this byte.
fn mapping(path: &str, start: u64, id: u8) -> Vec<u8> {
    let place = words(&[TASK, start, 0x9000, 0x1000]);
    let identity = [&[20, 0, 0, 0][..], &[id; 20], &[0; 8]].concat();
    record(10, 2 | 1 << 14, &[place, identity, padded(path)].concat())
}

fn sample(address: u64) -> Vec<u8> {
    record(9, 2, &words(&[address, TASK, 1_000_000]))
}

/// One software event, in the thread `sleeper` of a program that lies at 0x401000.
fn file(name: &str, [config, fields]: [u64; 2], records: &[u8], attrs_last: bool) -> Vec<u8> {
    let mut attr = words(&[1 | 128 << 32, config, 1, fields]);
    attr.resize(128, 0);
    let thread = record(3, 0, &[words(&[TASK]), padded("sleeper")].concat());
    let data = [&thread, &mapping("/gone/app", 0x40_1000, 1), records].concat();
    let name = padded(name);
    let lengths = words(&[(name.len() as u64) << 32]);
    let names = [words(&[1 | 128 << 32]), attr.clone(), lengths, name].concat();
    let attrs = [attr, words(&[0, 0])].concat();

    let [attrs_size, data_size, names_size] = [&attrs, &data, &names].map(|it| it.len() as u64);
    let data_start = 104 + if attrs_last { 0 } else { attrs_size };
    let names_start = data_start + data_size + 16;
    let attrs_start = if attrs_last {
        names_start + names_size
    } else {
        104
    };
    let sections = [
        104,
        attrs_size,
        attrs_start,
        attrs_size,
        data_start,
        data_size,
        0,
        0,
    ];
    let header = [
        b"PERFILE2".to_vec(),
        words(&sections),
        words(&[1 << 12, 0, 0, 0]),
    ];
    let mut parts = [
        attrs,
        [data, words(&[names_start, names_size]), names].concat(),
    ];
    parts.rotate_left(attrs_last.into());
    [header.concat(), parts.concat()].concat()
}

/// A sample of the kernel's, as a BPF program's output is.
fn output(raw: &[u64]) -> Vec<u8> {
    let size = (8 * raw.len() as u32 + 4).to_le_bytes().to_vec();
    let outer = words(&[0xffff_ffff_8100_0100, 0, 1]);
    record(9, 1, &[outer, size, words(raw), vec![0; 4]].concat())
}

#[test]
fn events_may_follow_the_records() {
    let desk = Desk::new();
    for (name, attrs_last) in [("first", false), ("last", true)] {
        desk.write(
            name,
            file("cpu-clock", [0, FIELDS], &sample(0x40_1100), attrs_last),
        );
    }
    let expected = "sleeper;[incomplete: recorded without -g];app+0x1100 1\n";
    for input in ["first", "last", "<(gzip <last)"] {
        assert_eq!(desk.folded(input), expected);
    }
    let whole = file("cpu-clock", [0, FIELDS], &sample(0x40_1100), true);
    for length in 8..whole.len() {
        let error = Profile::read(&mut &whole[..length]).unwrap_err();
        assert!(error.to_string().contains("cut short"), "{error}");
    }
}

#[test]
fn off_cpu_time_is_read_in_both_of_perfs_layouts() {
    let desk = Desk::new();
    let wait = [TASK, 2_000_000_000, 3, USER_FRAMES, 0x40_1100, 0x40_1201];
    let in_raw = output(&[&wait[..], &[0]].concat());
    let in_fields = record(9, 2, &words(&[&[0x40_1100], &wait[..]].concat()));
    for (field, sample) in [(RAW, in_raw), (CALLCHAIN, in_fields)] {
        desk.write(
            "p",
            file("offcpu-time", [BPF_OUTPUT, FIELDS | field], &sample, false),
        );
        assert_eq!(desk.folded("p"), "sleeper;app+0x1200;app+0x1100 2000000\n");
        assert_eq!(
            desk.functions("p"),
            ["100.00% 2.00 s 100.00% 2.00 s app+0x1100"]
        );
    }
    let other = output(&[TASK, 5, 1, 2, 3]);
    desk.write(
        "p",
        file("bpf-output", [BPF_OUTPUT, FIELDS | RAW], &other, false),
    );
    let folded = desk.folded("p");
    assert!(
        folded.starts_with("swapper;") && folded.ends_with(" 1\n"),
        "{folded}"
    );
}

#[test]
fn go_names_a_converted_file_whose_program_was_absent() {
    let desk = Desk::new();
    for (flags, bias) in [("-no-pie", 0), ("-fPIE -pie", 0x5555_0000_0000)] {
        let hot = desk.build_app(flags) + bias;
        let records = [
            mapping(
                "/gone/app",
                if bias == 0 { 0x40_1000 } else { bias + 0x1000 },
                1,
            ),
            mapping("/gone/libc.so.6", 0x7f00_0000_1000, 2),
            mapping("/gone/launcher", 0x7f00_1000_1000, 3),
            sample(0x7f00_0000_1200),
            sample(0x7f00_1000_1200),
            sample(hot).repeat(8),
        ];
        desk.write(
            "p",
            file("cpu-clock", [0, FIELDS], &records.concat(), false),
        );
        desk.print("rootward report p -o p.pb.gz 2>/dev/null");
        let top = desk.print("go tool pprof -top bin/app p.pb.gz 2>&1");
        let is_hot = |row: &str| row.ends_with(" hot") && row.contains("80.00%");
        assert!(top.lines().any(is_hot), "{flags}: {top}");
        let raw = desk.print("go tool pprof -raw -symbolize=none p.pb.gz 2>&1");
        assert!(bias != 0 || raw.contains(&format!("{hot:#x} M=1")), "{raw}");
        assert!(desk.folded("p.pb.gz --debug-dir bin").contains(";hot 8\n"));
    }
}
