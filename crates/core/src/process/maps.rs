//! Reading a live process's mappings from `/proc`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rootward_kernel::{FileNumbers, MappedCode};

/// Every mapping of a thread's process, with whether it is executable. Empty if it has gone.
///
/// Paths are bytes of the target's choosing, which procfs parsers that want UTF-8 refuse.
pub(crate) fn read_maps(tid: u32) -> Vec<(MappedCode, bool)> {
    let text = std::fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
    text.split(|&byte| byte == b'\n')
        .filter_map(parse_line)
        .collect()
}

fn parse_line(line: &[u8]) -> Option<(MappedCode, bool)> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let (range, access, offset, device, inode) = (field()?, field()?, field()?, field()?, field()?);
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
    let code = MappedCode {
        range: hex(start)?..hex(end)?,
        offset: hex(offset)?,
        numbers: FileNumbers {
            device: (hex(major)? as u32, hex(minor)? as u32),
            inode: inode.parse().ok()?,
            generation: None,
        },
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    };
    Some((code, access.contains('x')))
}

/// Reads a line of `/proc/PID/maps`.
#[cfg(fuzzing)]
pub fn fuzz_maps(line: &[u8]) {
    parse_line(line);
}
