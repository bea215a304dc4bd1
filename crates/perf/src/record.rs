//! The kernel's records, read in place.

use std::ops::Range;

use crate::{Bytes, Damaged};

const MMAP: u32 = 1;
const LOST: u32 = 2;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const THROTTLE: u32 = 5;
const UNTHROTTLE: u32 = 6;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;
const LOST_SAMPLES: u32 = 13;
const SWITCH: u32 = 14;
const KSYMBOL: u32 = 17;

const CPU_MODE: u16 = 7;
/// `PERF_RECORD_MISC_KERNEL`
pub const IN_KERNEL: u16 = 1;
/// `PERF_RECORD_MISC_USER`
pub const IN_USER: u16 = 2;
/// One bit with three names: `PERF_RECORD_MISC_MMAP_DATA` (the mapping is not executable), and
/// `_COMM_EXEC` and `_FORK_EXEC` (the process starts with no mappings).
const DATA_OR_EXEC: u16 = 1 << 13;
const HAS_BUILD_ID: u16 = 1 << 14;
const SWITCHED_OUT: u16 = 1 << 13;
const PREEMPTED: u16 = 1 << 14;
const FILTERED_OUT: u16 = 1 << 15;
const UNREGISTER: u16 = 1;

/// `perf_event_header`
#[derive(Clone, Copy)]
pub struct Header {
    /// `PERF_RECORD_*`
    pub kind: u32,
    /// `PERF_RECORD_MISC_*`
    pub misc: u16,
    /// The size of the rest of the record.
    pub body_bytes: u64,
}

impl Header {
    /// Its own size.
    pub const BYTES: u64 = 8;

    /// Takes a header off the front of `bytes`.
    pub fn parse(bytes: &mut Bytes) -> Result<Self, Damaged> {
        let (kind, misc, size) = (bytes.u32()?, bytes.u16()?, bytes.u16()?);
        let body_bytes = u64::from(size).checked_sub(Self::BYTES);
        let body_bytes = body_bytes.ok_or(Damaged("a record is smaller than its header"))?;
        Ok(Self {
            kind,
            misc,
            body_bytes,
        })
    }

    /// [`IN_KERNEL`], [`IN_USER`], or a mode of a guest or a hypervisor.
    pub fn cpu_mode(self) -> u16 {
        self.misc & CPU_MODE
    }
}

impl Bytes<'_> {
    /// The next record's header and body. If it is not all here, nothing is taken.
    pub fn record(&mut self) -> Result<Option<(Header, Self)>, Damaged> {
        if self.0.len() < Header::BYTES as usize {
            return Ok(None);
        }
        let mut rest = *self;
        let header = Header::parse(&mut rest)?;
        let Ok(body) = rest.take(header.body_bytes) else {
            return Ok(None);
        };
        *self = rest;
        Ok(Some((header, Bytes(body))))
    }
}

/// The device and inode numbers of a mapped file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileNumbers {
    /// Its device's major and minor numbers.
    pub device: (u32, u32),
    /// Its number. 0 for memory with no file.
    pub inode: u64,
    /// Its generation, if known.
    pub generation: Option<u32>,
}

/// How a record identifies a mapped file.
pub enum FileId<'a> {
    /// The older `PERF_RECORD_MMAP` has only a path.
    Absent,
    /// The default.
    Numbers(FileNumbers),
    /// For an event that asks for build IDs.
    BuildId(&'a [u8]),
}

/// A new executable mapping.
pub struct Mmap<'a> {
    /// The process.
    pub pid: u32,
    /// The thread that made it.
    pub tid: u32,
    /// Its addresses.
    pub range: Range<u64>,
    /// The file offset of its first byte.
    pub offset: u64,
    /// Its file.
    pub file: FileId<'a>,
    /// That file's path as the process sees it, or a name such as `[vdso]`.
    pub path: &'a [u8],
}

/// A thread that starts or ends, and its parent.
#[allow(missing_docs)]
pub struct Task {
    pub pid: u32,
    pub parent_pid: u32,
    pub tid: u32,
    pub parent_tid: u32,
}

/// A record's contents. Its time is found by its event's [`Attr`](crate::Attr).
#[allow(missing_docs)]
pub enum Record<'a> {
    /// Only its event's [`Attr::sample`](crate::Attr::sample) can read the body.
    Sample,
    Mmap(Mmap<'a>),
    /// A thread has a new name.
    Comm {
        pid: u32,
        tid: u32,
        name: Bytes<'a>,
        is_exec: bool,
    },
    /// perf's made-up forks of processes that were already running share no code.
    Fork {
        task: Task,
        shares_code: bool,
    },
    Exit(Task),
    /// The thread at the record's end gets a CPU, or leaves it.
    Switch {
        is_out: bool,
        is_preempted: bool,
    },
    /// The kernel has made a function, such as a BPF program.
    Ksymbol {
        range: Range<u64>,
        name: Bytes<'a>,
    },
    /// Records for which a ring had no room.
    Lost(u64),
    /// Samples that the hardware lost. Newer perfs also write a total here that includes `Lost`.
    LostSamples(u64),
    /// The kernel has stopped an event that samples too fast, or has started it again.
    Throttle {
        time_ns: u64,
        stream_id: u64,
        is_stopped: bool,
    },
}

impl<'a> Record<'a> {
    /// `None` if the record is of no use.
    pub fn parse(header: Header, mut body: Bytes<'a>) -> Result<Option<Self>, Damaged> {
        let is_marked = header.misc & DATA_OR_EXEC != 0;
        Ok(Some(match header.kind {
            SAMPLE => Self::Sample,
            MMAP | MMAP2 if !is_marked && [IN_KERNEL, IN_USER].contains(&header.cpu_mode()) => {
                Self::Mmap(mmap(header, body)?)
            }
            COMM => Self::Comm {
                pid: body.u32()?,
                tid: body.u32()?,
                name: body,
                is_exec: is_marked,
            },
            FORK => Self::Fork {
                task: task(body)?,
                shares_code: !is_marked,
            },
            EXIT => Self::Exit(task(body)?),
            SWITCH => Self::Switch {
                is_out: header.misc & SWITCHED_OUT != 0,
                is_preempted: header.misc & PREEMPTED != 0,
            },
            KSYMBOL if body.after(14)?.u16()? & UNREGISTER == 0 => {
                let (start, size) = (body.u64()?, body.u32()?);
                Self::Ksymbol {
                    range: start..start.saturating_add(size.into()),
                    name: body.after(4)?,
                }
            }
            LOST => Self::Lost(body.after(8)?.u64()?),
            LOST_SAMPLES if header.misc & FILTERED_OUT == 0 => Self::LostSamples(body.u64()?),
            THROTTLE | UNTHROTTLE => Self::Throttle {
                time_ns: body.u64()?,
                stream_id: body.after(8)?.u64()?,
                is_stopped: header.kind == THROTTLE,
            },
            _ => return Ok(None),
        }))
    }
}

fn task(mut body: Bytes) -> Result<Task, Damaged> {
    Ok(Task {
        pid: body.u32()?,
        parent_pid: body.u32()?,
        tid: body.u32()?,
        parent_tid: body.u32()?,
    })
}

fn mmap(header: Header, mut body: Bytes) -> Result<Mmap, Damaged> {
    let (pid, tid) = (body.u32()?, body.u32()?);
    let (start, size, offset) = (body.u64()?, body.u64()?, body.u64()?);
    let mut id = Bytes(body.take(if header.kind == MMAP2 { 32 } else { 0 })?);
    let file = match (header.kind, header.misc & HAS_BUILD_ID) {
        (MMAP, _) => FileId::Absent,
        (_, 0) => FileId::Numbers(FileNumbers {
            device: (id.u32()?, id.u32()?),
            inode: id.u64()?,
            generation: Some(id.u32()?),
        }),
        _ => {
            let size = id.take(4)?[0].min(20);
            FileId::BuildId(id.take(size.into())?)
        }
    };
    Ok(Mmap {
        pid,
        tid,
        range: start..start.saturating_add(size),
        offset,
        file,
        path: body.until_nul(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_live_mapping_is_read_once_it_is_all_there() {
        let path = u64::from_le_bytes(*b"/a\xffb\0\0\0\0");
        let (header, task) = (96 << 48 | 2 << 32 | 10, 8 << 32 | 7);
        let words = [
            header,
            task,
            16,
            32,
            64,
            2 << 32 | 1,
            3,
            4,
            5,
            path,
            task,
            99,
        ];
        let bytes = words.map(u64::to_le_bytes).concat();
        assert!((0..96).all(|size| Bytes(&bytes[..size]).record().unwrap().is_none()));
        let (header, body) = Bytes(&bytes).record().unwrap().unwrap();
        assert_eq!(crate::Attr::side_band(2 | 4).trailing_time(body), Some(99));
        let Ok(Some(Record::Mmap(it))) = Record::parse(header, body) else {
            panic!("no mapping");
        };
        assert_eq!((it.pid, it.tid, it.range, it.offset), (7, 8, 16..48, 64));
        assert_eq!(it.path, b"/a\xffb");
        let FileId::Numbers(it) = it.file else {
            panic!("no numbers");
        };
        assert_eq!((it.device, it.inode, it.generation), ((1, 2), 3, Some(4)));
    }
}
