//! Damaged, foreign and oversized files get an error that names the cause.

use std::io::{Read, Write};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use rootward_profile::{Format, Profile};

use crate::profiles::{mixed, text, written};
use crate::round_trip::seeded;

fn unpacked() -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(&written(&mixed(), Format::Pprof)[..])
        .read_to_end(&mut bytes)
        .unwrap();
    bytes
}

#[track_caller]
pub fn assert_refused(mut bytes: &[u8], cause: &str) {
    let message = Profile::read(&mut bytes).unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

/// A length-delimited protobuf field.
pub fn field(tag: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(tag, &content.to_vec(), &mut bytes);
    bytes
}

#[test]
fn gzip_is_optional() {
    assert_eq!(Profile::read(&mut &unpacked()[..]).unwrap(), mixed());
}

#[test]
fn foreign_and_cut_files_are_refused() {
    assert_refused(b"", "empty");
    assert_refused(b"main;work 12\nmain;wo", "line 2 ends in \"main;wo\"");
    assert_refused(b"\x7fELF\x02\x01", "a program");
    assert_refused(b"\xfd7zXZ\0", "unpack it first");
    for drawn in [Format::Html, Format::Svg] {
        assert_refused(&written(&mixed(), drawn), "pass the .pb.gz");
    }
    let whole = written(&mixed(), Format::Pprof);
    for length in 1..whole.len() {
        assert_refused(&whole[..length], "cut short");
    }
}

#[test]
fn every_reference_is_checked() {
    for (tag, content, cause) in [
        (2, &[8, 99, 16, 1, 16, 1][..], "no location 99"),
        (2, &[8, 0, 16, 1, 16, 1], "no location 0"),
        (2, &[16, 1], "1 values for 2 sample types"),
        (2, &[16, 1, 16, 1, 26, 2, 8, 99], "no string 99"),
        (4, &[8, 50, 16, 99], "no mapping 99"),
        (4, &[8, 50, 34, 2, 8, 99], "no function 99"),
        (4, &[8, 1], "location ID 1 is reserved or used twice"),
        (5, &[8, 50, 16, 99], "no string 99"),
    ] {
        assert_refused(&[unpacked(), field(tag, content)].concat(), cause);
    }
}

#[test]
fn scattered_ids_and_names_that_are_not_utf8_are_read() {
    let file = [
        field(6, b""),
        field(6, b"f\xff"),
        field(1, &[]),
        field(5, &[8, 70, 16, 1]),
        field(4, &[8, 90, 34, 2, 8, 70]),
        field(4, &[8, 1, 24, 16]),
        field(2, &[8, 90, 8, 1, 16, 5]),
    ];
    let profile = Profile::read(&mut &file.concat()[..]).unwrap();
    assert_eq!(
        text(&profile, Format::Folded),
        "[unknown]+0x10;f\u{fffd} 5\n"
    );
}

#[test]
fn small_files_that_would_fill_memory_are_refused() {
    let mebibytes = |pattern: &[u8], count| {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(&pattern.repeat((1 << 20) / pattern.len()))
            .unwrap();
        gzip.finish().unwrap().repeat(count)
    };
    assert_refused(&mebibytes(&[0], 1000), "bytes once unpacked");
    assert_refused(&mebibytes(&field(2, &[]), 70), "entries");
    assert_refused(
        ("a;".repeat(2_000_000) + "a 1").as_bytes(),
        "frames in one stack",
    );

    let long_name = [
        field(6, b""),
        field(6, &[b'x'; 1 << 20]),
        field(1, &[]),
        field(5, &[8, 1, 16, 1]),
    ];
    let used_often = [vec![8, 1], field(4, &[8, 1]).repeat(3000)].concat();
    assert_refused(
        &[long_name.concat(), field(4, &used_often)].concat(),
        "bytes of frame names",
    );

    let many_inlines = [vec![8, 50], field(4, &[8, 1]).repeat(20_000)].concat();
    let long_stack = [field(1, &[50; 20_000]), vec![16, 1, 16, 1]].concat();
    assert_refused(
        &[unpacked(), field(4, &many_inlines), field(2, &long_stack)].concat(),
        "frames",
    );
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn no_text_that_opens_like_perf_script_panics(
        words in proptest::collection::vec(select(&[
            "\n", "\n\t", " ", "é", "7", "7/8", "-1", "[001]", "1.000001:", "cpu-clock:", ":", "#",
            "ffffffffffffffff", "f+0x1", "(inlined)", "([unknown])", "(/a", "(", ")", "()",
        ][..]), 0..24),
    ) {
        let script = format!("app 7 1.000001: {}", words.join(" "));
        if let Ok(profile) = Profile::read(&mut script.as_bytes()) {
            prop_assert!(text(&profile, Format::Svg).ends_with("</svg>\n"));
        }
    }

    #[test]
    fn whatever_is_read_can_be_written(at in any::<Index>(), byte in any::<u8>()) {
        let mut bytes = unpacked();
        *at.get_mut(&mut bytes) = byte;
        if let Ok(profile) = Profile::read(&mut &bytes[..]) {
            prop_assert!(profile.hottest(profile.default_sample_type, 3).len() <= 3);
            prop_assert!(text(&profile, Format::Svg).ends_with("</svg>\n"));
            prop_assert_eq!(Profile::read(&mut &written(&profile, Format::Pprof)[..]).unwrap(), profile);
        }
    }
}
