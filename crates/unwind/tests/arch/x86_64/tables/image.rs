//! Small ELF files, assembled around given CFI.

use rootward_elf::{ElfFile, FileOffset};

/// Each function has this much room, of which its FDE covers a part.
const FUNCTION_ROOM: u64 = 0x300;
const TEXT: u64 = 0x1000;
const LOAD_BIAS: u64 = 0x40_0000;
/// `def_cfa rsp+8; offset rip, -8`.
const CIE_PROGRAM: [u8; 5] = [0x0c, 7, 8, 0x90, 1];

#[derive(Clone, Debug)]
pub struct Fde {
    pub function: u64,
    pub size: u32,
    pub program: Vec<u8>,
}

pub fn function_start(function: u64) -> FileOffset {
    FileOffset(TEXT + function * FUNCTION_ROOM)
}

pub struct Image {
    pub bytes: Vec<u8>,
    /// Where each FDE of `.eh_frame` lies in the file.
    pub entries: Vec<std::ops::Range<usize>>,
}

impl Image {
    /// A file with both sections, and an `.eh_frame_hdr`.
    pub fn new(eh_frame: &[Fde], debug_frame: &[Fde]) -> Self {
        let last = eh_frame
            .iter()
            .chain(debug_frame)
            .map(|fde| fde.function)
            .max();
        let mut bytes = vec![0xcc; function_start(last.unwrap_or(0) + 1).0 as usize];
        let address = |fde: &Fde| LOAD_BIAS + function_start(fde.function).0;

        let eh_start = bytes.len();
        entry(
            &mut bytes,
            &[&[0; 4], b"\x01zR\0\x01\x78\x10\x01\x03", &CIE_PROGRAM],
        );
        let mut entries = Vec::new();
        for fde in eh_frame {
            let start = bytes.len();
            let words = [(start + 4 - eh_start) as u32, address(fde) as u32, fde.size];
            entry(
                &mut bytes,
                &[
                    words.map(u32::to_le_bytes).as_flattened(),
                    &[0],
                    &fde.program,
                ],
            );
            entries.push(start..bytes.len());
        }
        bytes.extend([0; 4]);

        let header_start = bytes.len();
        let loaded = |offset: usize| LOAD_BIAS + offset as u64;
        let mut listed: Vec<_> = (eh_frame.iter().zip(&entries))
            .map(|(fde, at)| [address(fde), loaded(at.start)])
            .collect();
        listed.sort_unstable();
        bytes.extend([1, 4, 4, 4]);
        put(&mut bytes, &[loaded(eh_start), listed.len() as u64]);
        put(&mut bytes, listed.as_flattened());

        let debug_start = bytes.len();
        entry(
            &mut bytes,
            &[&[0xff; 4], b"\x01\0\x01\x78\x10", &CIE_PROGRAM],
        );
        for fde in debug_frame {
            let range = [address(fde), fde.size.into()].map(u64::to_le_bytes);
            entry(&mut bytes, &[&[0; 4], range.as_flattened(), &fde.program]);
        }

        let names_start = bytes.len();
        bytes.extend(b"\0.eh_frame\0.debug_frame\0");
        let sections_start = bytes.len();
        for (name, start, end) in [
            (0, names_start, sections_start),
            (1, eh_start, header_start),
            (11, debug_start, names_start),
        ] {
            let size = (end - start) as u64;
            put(
                &mut bytes,
                &[
                    1 << 32 | name,
                    0,
                    loaded(start),
                    start as u64,
                    size,
                    0,
                    0,
                    0,
                ],
            );
        }

        let mut headers = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0\x3e\0\x01\0\0\0".to_vec();
        put(&mut headers, &[0, 64, sections_start as u64]);
        headers.extend(
            [0, 0, 64, 56, 2, 64, 3, 0]
                .map(u16::to_le_bytes)
                .as_flattened(),
        );
        for (kind, start, end) in [
            (5 << 32 | 1, 0, debug_start),
            (0x6474_e550, header_start, debug_start),
        ] {
            let size = (end - start) as u64;
            put(
                &mut headers,
                &[kind, start as u64, loaded(start), 0, size, size, 1],
            );
        }
        bytes[..headers.len()].copy_from_slice(&headers);
        Self { bytes, entries }
    }

    pub fn parse(&self) -> ElfFile {
        ElfFile::parse(self.bytes.clone()).unwrap()
    }
}

fn put(bytes: &mut Vec<u8>, words: &[u64]) {
    bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
}

fn entry(bytes: &mut Vec<u8>, parts: &[&[u8]]) {
    let body = parts.concat();
    bytes.extend((body.len() as u32).to_le_bytes());
    bytes.extend(body);
}
