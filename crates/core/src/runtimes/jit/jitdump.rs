//! perf's jitdump format: a header, then records that each open with a kind, a size and a time.

use std::io::{self, BufRead, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::history::{Entries, Period, name_from};
use crate::modules::without_deleted;

pub(super) const SIZE_LIMIT: u64 = 4 << 30;
const MAGIC: u32 = 0x4a69_5444;
/// The flag which says that times are the processor's ticks.
const OWN_CLOCK: u64 = 1;
const LOAD: u32 = 0;
const MOVE: u32 = 1;
/// How much of a record is looked at. The machine code that follows a name is not needed.
const BODY_LIMIT: u64 = 2048;

#[repr(C)]
#[derive(FromBytes, IntoBytes)]
struct Header {
    magic: u32,
    _version: u32,
    size: u32,
    _machine_padding_and_pid: [u32; 3],
    _time: u64,
    flags: u64,
}

#[repr(C)]
#[derive(FromBytes, IntoBytes)]
struct Prefix {
    kind: u32,
    size: u32,
    time_ns: u64,
}

/// Whether a mapped file is a jitdump. A JIT compiler announces one by mapping it as executable.
pub(super) fn is_announced_by(path: &Path) -> bool {
    let name = without_deleted(path).file_name();
    let name = name.unwrap_or_default().as_bytes();
    name.starts_with(b"jit-") && name.ends_with(b".dump")
}

/// Reads one file, a part at a time.
#[derive(Default)]
pub(super) struct Reader {
    /// `None` until the header has been read.
    flags: Option<u64>,
    /// By code index, since a move does not repeat the name.
    names: FxHashMap<u64, Arc<str>>,
}

impl Reader {
    /// Reads the complete records among the `available` bytes, and returns how many bytes they
    /// took. A record whose timestamp is outside `credible` is dated `listed` instead.
    pub(super) fn read(
        &mut self,
        mut from: impl BufRead,
        available: u64,
        [listed, credible]: [&Period; 2],
        into: &mut Entries,
    ) -> io::Result<u64> {
        let mut used = 0;
        if self.flags.is_none() {
            let Some(header) = fixed::<Header>(&mut from)? else {
                return Ok(0);
            };
            used = header.size.into();
            if header.magic != MAGIC || used < size_of::<Header>() as u64 {
                return Err(io::Error::other("it is no jitdump of this machine's"));
            } else if used > available {
                return Ok(0);
            }
            skip(&mut from, used - size_of::<Header>() as u64)?;
            self.flags = Some(header.flags);
        }
        let is_monotonic = self.flags.is_some_and(|flags| flags & OWN_CLOCK == 0);
        let mut body = Vec::new();
        while let Some(Prefix {
            kind,
            size,
            time_ns,
        }) = fixed(&mut from)?
        {
            // A size of zero is space that the writer has reserved and not yet filled.
            if size == 0 || used + u64::from(size) > available || into.is_overfull() {
                break;
            }
            let rest = u64::from(size).checked_sub(size_of::<Prefix>() as u64);
            let rest = rest.ok_or_else(|| io::Error::other("a record in it is damaged"))?;
            body.clear();
            (&mut from)
                .take(rest.min(BODY_LIMIT))
                .read_to_end(&mut body)?;
            skip(&mut from, rest - body.len() as u64)?;
            used += u64::from(size);
            if let Some((start, size, name)) = self.code_in(kind, &body) {
                let is_dated = is_monotonic && credible.contains(&time_ns);
                let when = if is_dated {
                    time_ns..time_ns
                } else {
                    listed.clone()
                };
                into.add(start, size, name, when);
            }
        }
        Ok(used)
    }

    /// The start, size and name of the code that a record places.
    fn code_in(&mut self, kind: u32, body: &[u8]) -> Option<(u64, u64, Arc<str>)> {
        match kind {
            LOAD => {
                let ([_thread, _, start, size, index], rest) =
                    <[u64; 5]>::read_from_prefix(body).ok()?;
                let name = name_from(rest.split(|&byte| byte == 0).next()?);
                self.names.insert(index, name.clone());
                Some((start, size, name))
            }
            MOVE => {
                let ([_thread, _, _old, start, size, index], _) =
                    <[u64; 6]>::read_from_prefix(body).ok()?;
                Some((start, size, self.names.get(&index)?.clone()))
            }
            _ => None,
        }
    }
}

/// `None` if too little has been written so far.
fn fixed<T: FromBytes + IntoBytes>(from: &mut impl Read) -> io::Result<Option<T>> {
    let mut value = <T as FromZeros>::new_zeroed();
    match from.read_exact(value.as_mut_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        read => read.map(|()| Some(value)),
    }
}

fn skip(from: &mut impl Read, count: u64) -> io::Result<u64> {
    io::copy(&mut from.take(count), &mut io::sink())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn dump() -> Vec<u8> {
        let record = |kind: u32, time: u64, fields: &[u64], rest: &[u8]| {
            let size = (16 + 8 * fields.len() + rest.len()) as u32;
            [
                [kind, size].as_bytes(),
                time.as_bytes(),
                fields.as_bytes(),
                rest,
            ]
            .concat()
        };
        [
            [MAGIC, 1, 48, 62, 0, 7, 0, 0, 0, 0, 0, 0]
                .as_bytes()
                .to_vec(),
            record(LOAD, 10, &[7, 100, 100, 8, 1], b"first\0machine code"),
            record(2, 15, &[1, 2], b"lines"),
            record(MOVE, 20, &[7, 200, 100, 200, 8, 1], b""),
            record(LOAD, 30, &[7, 100, 100, 8, 2], b"second\0"),
        ]
        .concat()
    }

    #[test]
    fn a_dump_reads_the_same_wherever_its_writer_has_paused() {
        let dump = dump();
        for pause in 0..dump.len() {
            let (mut reader, mut entries, mut used) = (Reader::default(), Entries::default(), 0);
            for end in [pause, dump.len()] {
                let (part, times) = (&dump[used..end], [&(0..99); 2]);
                used += reader
                    .read(part, part.len() as u64, times, &mut entries)
                    .unwrap() as usize;
            }
            let name = |address, time| {
                let history = entries.history(address, Some(0), &[]).unwrap();
                history.name_during(&(time..time + 1)).unwrap().to_string()
            };
            assert_eq!(
                [name(100, 12), name(207, 25), name(100, 31)],
                ["first", "first", "second"]
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn damage_never_takes_the_reader_past_the_end(
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6),
        ) {
            let (mut dump, mut entries) = (dump(), Entries::default());
            for (place, byte) in damage {
                *place.get_mut(&mut dump) = byte;
            }
            let size = dump.len() as u64;
            let used = Reader::default().read(&dump[..], size, [&(0..99); 2], &mut entries);
            prop_assert!(used.unwrap_or(0) <= size);
            let _ = entries.history(100, Some(0), &[]);
        }
    }
}
