//! What a profile needs of each record, copied out so that it can wait to be sorted by time.

use rootward_perf::{Bytes, FileId, Header, IN_KERNEL, Mapping, Mmap, Record, Task};

use super::event::PerfSample;
use super::facts::Facts;
use super::mapped_file::{MappedFile, kernel_module};
use crate::{Branch, CodeKind, Error};

pub(super) enum Held {
    /// With its time.
    Sample(PerfSample, Option<u64>),
    /// The PID is ignored for kernel mappings.
    Map(u32, Mapping<Box<MappedFile>>),
    Name {
        pid: u32,
        tid: u32,
        name: String,
        is_exec: bool,
    },
    Fork {
        task: Task,
        shares_code: bool,
    },
    Lost(u64),
    LostSamples(u64),
}

impl Held {
    /// The record and its time, unless it is of no use.
    pub fn parse(
        header: Header,
        body: Bytes,
        facts: &Facts,
    ) -> Result<Option<(Self, Option<u64>)>, Error> {
        let held = match Record::parse(header, body)? {
            Some(Record::Sample) => {
                let (index, event) = facts.event(|first| first.sample_id(body))?;
                let sample = event.attr.sample(body)?;
                let held = Self::Sample(
                    event.sample(index, header.cpu_mode(), &sample),
                    sample.time_ns,
                );
                return Ok(Some((held, sample.time_ns)));
            }
            Some(Record::Mmap(mmap)) => Self::Map(mmap.pid, mapping(header, mmap)),
            Some(Record::Comm {
                pid,
                tid,
                name,
                is_exec,
            }) => Self::Name {
                pid,
                tid,
                name: name.text(),
                is_exec,
            },
            Some(Record::Fork { task, shares_code }) => Self::Fork { task, shares_code },
            Some(Record::Lost(count)) => Self::Lost(count),
            Some(Record::LostSamples(count)) => Self::LostSamples(count),
            Some(Record::Ksymbol { range, name }) => {
                let file = MappedFile {
                    function: Some(name.text()),
                    ..MappedFile::new("[bpf]".into(), CodeKind::Kernel)
                };
                Self::Map(0, Mapping::new(range, 0, file))
            }
            _ => return Ok(None),
        };
        let (_, event) = facts.event(|first| first.trailing_id(body))?;
        Ok(Some((held, event.attr.trailing_time(body))))
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Sample(sample, _) => {
                    let copy = sample.copy.as_ref();
                    copy.map_or(0, |it| it.stack.len() + size_of_val(&it.registers[..]))
                        + 8 * sample.chain.len()
                        + size_of::<Branch>() * sample.branches.len()
                }
                Self::Map(_, mapping) => {
                    let MappedFile { path, function, .. } = &*mapping.memory;
                    size_of::<MappedFile>() + path.len() + function.as_ref().map_or(0, String::len)
                }
                Self::Name { name, .. } => name.len(),
                _ => 0,
            }
    }
}

fn mapping(header: Header, mmap: Mmap) -> Mapping<Box<MappedFile>> {
    let (mut range, mut offset) = (mmap.range, mmap.offset);
    let (inode, build_id) = match mmap.file {
        FileId::Absent => (0, String::new()),
        FileId::Numbers(numbers) => (numbers.inode, String::new()),
        FileId::BuildId(id) => (0, hex::encode(id)),
    };
    let path = String::from_utf8_lossy(mmap.path).into_owned();
    let file = if header.cpu_mode() == IN_KERNEL {
        // For the kernel proper, the offset is the address of `_text`.
        if path.starts_with("[kernel.kallsyms]") && offset != 0 {
            range.start = offset;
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
        offset = range.start;
        MappedFile::new("[anon]".into(), CodeKind::Jit)
    } else {
        MappedFile {
            inode,
            ..MappedFile::new(path, CodeKind::Native)
        }
    };
    Mapping::new(range, offset, MappedFile { build_id, ..file })
}
