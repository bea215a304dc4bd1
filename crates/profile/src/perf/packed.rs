//! Decompresses the records of `perf record -z`. They form one zstd frame that is never ended,
//! split into pieces at points that need not be the boundary of a block or a record.

use rootward_perf::{Bytes, Header};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use super::damaged;
use crate::Error;
use crate::error::at_most;
use crate::input::MAX_BYTES;

/// An empty last block, which ends the frame so that the decoder releases its window's bytes.
const LAST_BLOCK: [u8; 3] = [1, 0, 0];
const REPEATED_BYTE_BLOCK: usize = 1;
/// A limit against decompression bombs. Real copies of one stack compress some hundredfold.
const MAX_RATIO: usize = 2000;

type Visit<'a> = &'a mut dyn FnMut(Header, Bytes) -> Result<(), Error>;

#[derive(Default)]
pub(super) struct Unpacker {
    /// `None` between frames.
    decoder: Option<FrameDecoder>,
    /// The incomplete block at the end of the input so far. `unpacked` has the incomplete record.
    packed: Vec<u8>,
    unpacked: Vec<u8>,
    packed_total: usize,
    unpacked_total: usize,
}

fn bad_data<E>(_: E) -> Error {
    damaged("its zstd data does not unpack")
}

impl Unpacker {
    pub fn add(&mut self, piece: &[u8], visit: Visit) -> Result<(), Error> {
        self.packed_total += piece.len();
        let mut packed = std::mem::take(&mut self.packed);
        packed.extend_from_slice(piece);
        let mut rest = &packed[..];
        while !rest.is_empty() {
            let Some(decoder) = &mut self.decoder else {
                self.decoder
                    .insert(FrameDecoder::new())
                    .init(&mut rest)
                    .map_err(bad_data)?;
                continue;
            };
            if block_bytes(rest).is_none_or(|size| size > rest.len()) {
                break;
            }
            let one = BlockDecodingStrategy::UptoBlocks(1);
            let is_finished = decoder.decode_blocks(&mut rest, one).map_err(bad_data)?;
            self.unpacked_total += decoder.collect_to_writer(&mut self.unpacked)?;
            if is_finished {
                self.decoder = None;
            }
            let most = MAX_BYTES + self.packed_total * MAX_RATIO;
            at_most(self.unpacked_total, most, "bytes once unpacked")?;
            self.pass_on(visit)?;
        }
        let used = packed.len() - rest.len();
        packed.drain(..used);
        self.packed = packed;
        Ok(())
    }

    pub fn finish(mut self, visit: Visit) -> Result<(), Error> {
        if self.decoder.is_some() && self.packed.is_empty() {
            self.add(&LAST_BLOCK, visit)?;
        }
        match self.packed.is_empty() && self.unpacked.is_empty() {
            true => Ok(()),
            false => Err(damaged("its zstd data ends too soon")),
        }
    }

    fn pass_on(&mut self, visit: Visit) -> Result<(), Error> {
        let mut rest = Bytes(&self.unpacked);
        while let Some((header, body)) = rest.record()? {
            visit(header, body)?;
        }
        let used = self.unpacked.len() - rest.0.len();
        self.unpacked.drain(..used);
        Ok(())
    }
}

/// The size of the block that `packed` opens with, header and all.
fn block_bytes(packed: &[u8]) -> Option<usize> {
    let &[low, middle, high] = packed.first_chunk()?;
    let header = u32::from_le_bytes([low, middle, high, 0]) as usize;
    Some(
        3 + if header >> 1 & 3 == REPEATED_BYTE_BLOCK {
            1
        } else {
            header >> 3
        },
    )
}
