//! The kernel's records that a profile needs.

use super::bytes::Bytes;
use super::damaged;
use super::event::PerfSample;
use super::facts::Facts;
use super::mappings::{MappedFile, Mapping, kernel_module};
use crate::{Branch, CodeKind, Error};

const MMAP: u32 = 1;
const LOST: u32 = 2;
const COMM: u32 = 3;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;
const LOST_SAMPLES: u32 = 13;
const KSYMBOL: u32 = 17;

pub(super) const CPU_MODE: u16 = 7;
pub(super) const IN_KERNEL: u16 = 1;
pub(super) const IN_USER: u16 = 2;
/// One bit with three names: `PERF_RECORD_MISC_MMAP_DATA` (the mapping is not executable), and
/// `_COMM_EXEC` and `_FORK_EXEC` (the process starts with no mappings).
const DATA_OR_EXEC: u16 = 1 << 13;
const HAS_BUILD_ID: u16 = 1 << 14;
const FILTERED_OUT: u16 = 1 << 15;
const UNREGISTER: u16 = 1;

/// `perf_event_header`
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub kind: u32,
    pub misc: u16,
    pub body_bytes: u64,
}

impl Header {
    pub const BYTES: u64 = 8;

    pub fn parse(bytes: &mut Bytes) -> Result<Self, Error> {
        let (kind, misc, size) = (bytes.u32()?, bytes.u16()?, bytes.u16()?);
        let body_bytes = u64::from(size).checked_sub(Self::BYTES);
        let body_bytes =
            body_bytes.ok_or_else(|| damaged("a record is smaller than its header"))?;
        Ok(Self {
            kind,
            misc,
            body_bytes,
        })
    }
}

pub(super) enum Record {
    Sample(PerfSample),
    /// `pid` is ignored for kernel mappings.
    Map {
        pid: u32,
        start: u64,
        mapping: Mapping<Box<MappedFile>>,
    },
    Name {
        pid: u32,
        tid: u32,
        name: String,
        is_exec: bool,
    },
    Fork {
        pid: u32,
        parent_pid: u32,
        tid: u32,
        parent_tid: u32,
        shares_code: bool,
    },
    /// Records for which a buffer had no room.
    Overflow(u64),
    /// Samples that the hardware lost. Newer perfs also write a total here that includes overflows.
    Lost(u64),
}

impl Record {
    /// The record and its time, unless it is of no use.
    pub fn parse(
        header: Header,
        mut body: Bytes,
        facts: &Facts,
    ) -> Result<Option<(Self, Option<u64>)>, Error> {
        let whole = body;
        let is_marked = header.misc & DATA_OR_EXEC != 0;
        let cpu_mode = header.misc & CPU_MODE;
        let record = match header.kind {
            SAMPLE => {
                let (index, event) = facts.event(|first| first.sample_id(whole))?;
                let (sample, time) = event.sample(index, cpu_mode, body)?;
                return Ok(Some((Self::Sample(sample), time)));
            }
            MMAP | MMAP2 if !is_marked && [IN_KERNEL, IN_USER].contains(&cpu_mode) => {
                map(header, body)?
            }
            COMM => Self::Name {
                pid: body.u32()?,
                tid: body.u32()?,
                name: body.text(),
                is_exec: is_marked,
            },
            FORK => Self::Fork {
                pid: body.u32()?,
                parent_pid: body.u32()?,
                tid: body.u32()?,
                parent_tid: body.u32()?,
                shares_code: !is_marked,
            },
            LOST => Self::Overflow(body.after(8)?.u64()?),
            LOST_SAMPLES if header.misc & FILTERED_OUT == 0 => Self::Lost(body.u64()?),
            KSYMBOL if body.after(14)?.u16()? & UNREGISTER == 0 => {
                let (start, size) = (body.u64()?, body.u32()?);
                let file = MappedFile {
                    function: Some(body.after(4)?.text()),
                    ..MappedFile::new("[bpf]".into(), CodeKind::Kernel)
                };
                let end = start.saturating_add(size.into());
                Self::Map {
                    pid: 0,
                    start,
                    mapping: Mapping {
                        end,
                        offset: 0,
                        file: file.into(),
                    },
                }
            }
            _ => return Ok(None),
        };
        let (_, event) = facts.event(|first| first.trailing_id(whole))?;
        Ok(Some((record, event.trailing_time(whole))))
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Sample(sample) => {
                    8 * sample.chain.len() + size_of::<Branch>() * sample.branches.len()
                }
                Self::Map { mapping, .. } => {
                    let MappedFile { path, function, .. } = &*mapping.file;
                    size_of::<MappedFile>() + path.len() + function.as_ref().map_or(0, String::len)
                }
                Self::Name { name, .. } => name.len(),
                _ => 0,
            }
    }
}

fn map(header: Header, mut body: Bytes) -> Result<Record, Error> {
    let (pid, _tid) = (body.u32()?, body.u32()?);
    let (mut start, size, mut offset) = (body.u64()?, body.u64()?, body.u64()?);
    let end = start.saturating_add(size);
    let (mut inode, mut build_id) = (0, String::new());
    if header.kind == MMAP2 {
        let identity = body.take(32)?;
        match header.misc & HAS_BUILD_ID {
            0 => inode = Bytes(identity).after(8)?.u64()?,
            _ => build_id = hex::encode(&identity[4..][..usize::from(identity[0]).min(20)]),
        }
    }
    let path = body.text();
    let file = if header.misc & CPU_MODE == IN_KERNEL {
        // For the kernel proper, the offset is the address of `_text`.
        if path.starts_with("[kernel.kallsyms]") && offset != 0 {
            start = offset;
        }
        offset = 0;
        MappedFile::new(kernel_module(&path), CodeKind::Kernel)
    } else if [
        "//anon",
        "[anon",
        "[heap]",
        "[stack",
        "/anon_hugepage",
        "/dev/zero",
    ]
    .iter()
    .any(|name| path.starts_with(name))
    {
        offset = start;
        MappedFile::new("[anon]".into(), CodeKind::Jit)
    } else {
        MappedFile {
            inode,
            ..MappedFile::new(path, CodeKind::Native)
        }
    };
    let file = Box::new(MappedFile { build_id, ..file });
    Ok(Record::Map {
        pid,
        start,
        mapping: Mapping { end, offset, file },
    })
}
