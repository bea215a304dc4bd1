//! The perf.data container: a header, records and feature sections. It is read once from start to
//! end, so that it may come through a pipe.

use std::io::{self, Read};

use rootward_perf::{Bytes, Header};

use super::damaged;
use super::facts::Facts;
use super::held::Held;
use super::packed::Unpacker;
use crate::Error;
use crate::error::at_most;
use crate::input::{MAX_BYTES, read_all};

pub(crate) const MAGIC: &[u8] = b"PERFILE2";
const PIPE_HEADER_BYTES: u64 = 16;
pub(super) const FILE_HEADER_BYTES: u64 = 104;
const SECTION_BYTES: u64 = 16;

// The records that perf adds to the kernel's.
const ATTR: u32 = 64;
const TRACING_DATA: u32 = 66;
const BUILD_ID: u32 = 67;
const AUXTRACE: u32 = 71;
const EVENT_UPDATE: u32 = 78;
const FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;
const COMPRESSED2: u32 = 83;

/// perf copies out one CPU's buffer at a time, so a sample can come before the mapping that it lies
/// in. This much is held back to be sorted: twice the default buffers of 256 CPUs.
const HELD_BYTES: usize = 256 << 20;

/// The most that is read of a file that has to be in memory all at once.
const MAX_UNSTREAMED_BYTES: usize = 2 << 30;

type Visit<'a> = &'a mut dyn FnMut(Held) -> Result<(), Error>;

/// Passes the records to `visit` in the order of their times.
pub(super) fn read(input: &mut dyn Read, visit: Visit) -> Result<Facts, Error> {
    let mut head = Vec::new();
    read_more(input, PIPE_HEADER_BYTES, &mut head)?;
    if !head.starts_with(MAGIC) {
        return Err(damaged("it lacks perf's signature"));
    }
    let mut reader = Reader {
        facts: Facts::default(),
        held: Vec::new(),
        held_bytes: 0,
        last_time: 0,
        visit,
    };
    match Bytes(&head).after(8)?.u64()? {
        PIPE_HEADER_BYTES => reader.read_records(input)?,
        _ => reader.read_sections(head, input)?,
    }
    reader.release(reader.held.len())?;
    Ok(reader.facts)
}

fn cut_short() -> Error {
    damaged("it ends too soon")
}

fn read_more(input: &mut dyn Read, count: u64, bytes: &mut Vec<u8>) -> Result<(), Error> {
    let read = input.take(count).read_to_end(bytes)?;
    (read as u64 == count).then_some(()).ok_or_else(cut_short)
}

/// Reads the next (offset, size) entry of `table` and returns that section. `bytes` is the part of
/// the file that begins at offset `start`.
fn section<'a>(table: &mut Bytes, bytes: &'a [u8], start: u64) -> Result<Bytes<'a>, Error> {
    let (offset, size) = (table.u64()?, table.u64()?);
    let rest = Bytes(bytes).after(offset.wrapping_sub(start));
    let found = if size == 0 {
        Ok(&[][..])
    } else {
        rest.and_then(|mut rest| rest.take(size))
    };
    found
        .map(Bytes)
        .map_err(|_| damaged("a section is missing or out of its place"))
}

struct Reader<'a> {
    facts: Facts,
    held: Vec<(u64, Held)>,
    held_bytes: usize,
    last_time: u64,
    visit: Visit<'a>,
}

impl Reader<'_> {
    fn read_sections(&mut self, mut head: Vec<u8>, input: &mut dyn Read) -> Result<(), Error> {
        read_more(input, FILE_HEADER_BYTES - PIPE_HEADER_BYTES, &mut head)?;
        let mut data = Bytes(&head).after(40)?;
        let (data_start, data_size) = (data.u64()?, data.u64()?);
        if data_size == 0 {
            return Err(damaged(
                "it has no data, as when `perf record` was killed or still runs",
            ));
        }
        at_most(data_start as usize, MAX_BYTES, "bytes of header")?;
        read_more(
            input,
            data_start.saturating_sub(FILE_HEADER_BYTES),
            &mut head,
        )?;

        // From a pipe, `perf inject` learns the events late, and writes them after the records.
        let records_start = head.len();
        let are_events_last = Bytes(&head).after(24)?.u64()? > data_start;
        if are_events_last {
            (input.take(MAX_UNSTREAMED_BYTES as u64 + 1)).read_to_end(&mut head)?;
            let what = "bytes of records before its events";
            at_most(head.len(), MAX_UNSTREAMED_BYTES, what)?;
        }
        let input = &mut (&head[records_start..]).chain(input);

        let mut fields = Bytes(&head).after(16)?;
        let attr_bytes = fields.u64()?.saturating_sub(SECTION_BYTES);
        let mut attrs = section(&mut fields, &head, 0)?;
        let mut id_bytes = 0;
        while !attrs.0.is_empty() {
            let attr = attrs.take(attr_bytes)?;
            let ids = section(&mut attrs, &head, 0)?;
            id_bytes += ids.0.len();
            if id_bytes > head.len() {
                return Err(damaged("its events share their IDs"));
            }
            self.facts.add_event(attr, ids)?;
        }

        let mut records = input.take(data_size);
        self.read_records(&mut records)?;
        if records.limit() > 0 {
            return Err(cut_short());
        }

        let tail = read_all(input, Error::Read)?;
        let mut table = Bytes(&tail);
        let present = Bytes(&head).after(72)?.take(32)?;
        for feature in (0..256).filter(|bit| present[bit / 8] >> (bit % 8) & 1 != 0) {
            let body = section(&mut table, &tail, data_start.saturating_add(data_size));
            self.facts
                .add_feature(feature as u64, body.map_err(|_| cut_short())?)?;
        }
        Ok(())
    }

    fn read_records(&mut self, input: &mut dyn Read) -> Result<(), Error> {
        let (mut bytes, mut unpacker) = (Vec::new(), Unpacker::default());
        while input.take(Header::BYTES).read_to_end(&mut bytes)? > 0 {
            if bytes.len() < Header::BYTES as usize {
                return Err(cut_short());
            }
            let header = Header::parse(&mut Bytes(&bytes))?;
            bytes.clear();
            read_more(input, header.body_bytes, &mut bytes)?;
            let mut body = Bytes(&bytes);
            let mut add = |header, body: Bytes| self.add(header, body);
            match header.kind {
                COMPRESSED => unpacker.add(body.0, &mut add)?,
                COMPRESSED2 => {
                    let size = body.u64()?;
                    unpacker.add(body.take(size)?, &mut add)?;
                }
                // These two are followed by a payload that the size in their header leaves out.
                TRACING_DATA => skip(input, body.u32()?.into())?,
                AUXTRACE => skip(input, body.u64()?)?,
                _ => add(header, body)?,
            }
            bytes.clear();
        }
        unpacker.finish(&mut |header, body| self.add(header, body))
    }

    fn add(&mut self, header: Header, mut body: Bytes) -> Result<(), Error> {
        match header.kind {
            ATTR => {
                let attr = body.take(body.after(4)?.u32()?.into())?;
                return self.facts.add_event(attr, body);
            }
            BUILD_ID => return self.facts.add_build_id(header, body),
            EVENT_UPDATE => return self.facts.update_event(body),
            FEATURE => return self.facts.add_feature(body.u64()?, body),
            _ => {}
        }
        if let Some((record, time)) = Held::parse(header, body, &self.facts)? {
            self.last_time = time.unwrap_or(self.last_time);
            self.held_bytes += record.bytes();
            self.held.push((self.last_time, record));
            if self.held_bytes > HELD_BYTES {
                self.release(self.held.len().div_ceil(2))?;
            }
        }
        Ok(())
    }

    /// Passes on the `count` oldest records.
    fn release(&mut self, count: usize) -> Result<(), Error> {
        self.held.sort_by_key(|(time, _)| *time);
        self.held.drain(..count).try_for_each(|(_, record)| {
            self.held_bytes -= record.bytes();
            (self.visit)(record)
        })
    }
}

fn skip(input: &mut dyn Read, count: u64) -> Result<(), Error> {
    let skipped = io::copy(&mut input.take(count), &mut io::sink())?;
    (skipped == count).then_some(()).ok_or_else(cut_short)
}
