//! Finds the `Code` that holds an address, and reads its tables.

use rootward_unwind::state::BLOCK_SIZE;
use zerocopy::FromBytes;

use super::arch::CODE_ALIGNMENT;
use super::heap::{CONTENTS, Heap, Object};
use super::maglev::{self, Safepoint};
use super::tables::{Position, Positions, bytecode_ends};

/// How far before an address its code may start.
const LARGEST_CODE: u64 = 4 << 20;
/// In an `InstructionStream`, its `Code`; in that, the way back.
const STREAM_CODE: u64 = 8;
const CODE_STREAM: u64 = 32;
/// From Node 24, deoptimisation data has its function in a wrapper.
const WRAPPED: u64 = 8;
const KIND_MASK: u64 = 15;

/// A piece of compiled code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Code {
    /// The address of its first instruction.
    pub(super) start: u64,
    object: Object,
}

/// A call that Maglev or TurboFan has inlined.
#[derive(Clone, Copy)]
pub(super) struct Inlining {
    /// Where it is, in its caller.
    pub(super) call: Position,
    /// The callee's index among the code's literals, or `None` for the outer function itself.
    pub(super) literal: Option<u32>,
}

pub(super) enum Tables {
    /// Sparkplug's: see [`bytecode_ends`].
    Baseline(Vec<(u64, i64)>),
    Optimized(Positions, Vec<Inlining>),
    /// Maglev's safepoints and translations, where it keeps no positions.
    Unplaced(Vec<Safepoint>, Vec<u8>),
}

impl Tables {
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Unplaced(calls, translations) => size_of_val(&calls[..]) + translations.len(),
            Self::Baseline(ends) => size_of_val(&ends[..]),
            Self::Optimized(positions, inlinings) => positions.size() + size_of_val(&inlinings[..]),
        }
    }
}

impl Code {
    /// Looks back for the object's header. The function does not lead there, since it may have other
    /// code by now.
    pub(super) fn find(heap: Heap<'_>, address: u64) -> Option<Self> {
        let (block, header) = (BLOCK_SIZE as u64, heap.layout.code_header);
        let last = (address / CODE_ALIGNMENT * CODE_ALIGNMENT).checked_sub(header)?;
        let (mut bytes, mut held) = (Vec::new(), None);
        for at in (last.saturating_sub(LARGEST_CODE)..=last)
            .rev()
            .step_by(CODE_ALIGNMENT as usize)
        {
            if held.replace(at / block) != Some(at / block) {
                bytes = heap.memory.bytes(at / block * block, block)?;
            }
            let (map, _) = u64::read_from_prefix(&bytes[(at % block) as usize..]).ok()?;
            if map & 7 == 1
                && map >> 47 == 0
                && let Some(code) = Self::at(heap, at + header)
            {
                // If the right header has been moved away, this is the code before it.
                return (address <= code.end(heap)?).then_some(code);
            }
        }
        None
    }

    /// The code whose instructions start at this address.
    pub(super) fn at(heap: Heap<'_>, start: u64) -> Option<Self> {
        let (types, holder) = (
            &heap.layout.types,
            start.checked_sub(heap.layout.code_header)? + 1,
        );
        let object = match types.instructions {
            None => holder,
            Some(kind) => {
                let code = heap.field(heap.of_type(holder, kind)?, STREAM_CODE)?;
                (heap.field(code, CODE_STREAM)? == holder).then_some(code)?
            }
        };
        heap.of_type(object, types.code)
            .map(|object| Self { start, object })
    }

    /// Whether it was compiled from this function.
    pub(super) fn is_of(&self, heap: Heap<'_>, shared: Object) -> Option<bool> {
        let data = self.data(heap)?;
        if let Some(bytecode) = heap.bytecode_in(data) {
            return Some(heap.bytecode_of(shared)? == bytecode);
        }
        let outer = heap.element(data, heap.layout.outer)?;
        Some(
            outer == shared
                || (heap.of_type(outer, heap.layout.types.shared).is_none()
                    && heap.field(outer, WRAPPED)? == shared),
        )
    }

    pub(super) fn tables(&self, heap: Heap<'_>) -> Option<Tables> {
        let (layout, data) = (heap.layout, self.data(heap)?);
        let table = heap.bytes(heap.field(self.object, layout.code_data + 8)?, CONTENTS)?;
        if let Some(bytecode) = heap.bytecode_in(data) {
            let bytecodes = heap.bytes(bytecode, layout.bytecode_data)?;
            return Some(Tables::Baseline(bytecode_ends(
                &table,
                &bytecodes,
                &layout.bytecode_sizes,
            )));
        }
        if let Some(unplaced) = table
            .is_empty()
            .then(|| self.unplaced(heap, data))
            .flatten()
        {
            return Some(unplaced);
        }
        let inlinings = heap.bytes(heap.element(data, layout.inlinings)?, CONTENTS)?;
        let inlinings = inlinings.as_chunks::<16>().0.iter().map(|entry| {
            let [call, literal]: [u64; 2] = zerocopy::transmute!(*entry);
            Inlining {
                call: Position(call),
                literal: u32::try_from(literal as i32).ok(),
            }
        });
        Some(Tables::Optimized(
            Positions::decode(&table, layout.major),
            inlinings.collect(),
        ))
    }

    /// The start of its object, which points to its tables.
    pub(super) fn fingerprint(&self, heap: Heap<'_>) -> Option<[u64; 4]> {
        heap.memory.read(self.object - 1)
    }

    pub(super) fn literal(&self, heap: Heap<'_>, index: u32) -> Option<Object> {
        heap.element(
            heap.element(self.data(heap)?, heap.layout.literals)?,
            index.into(),
        )
    }

    /// A number in its deoptimisation data.
    pub(super) fn datum(&self, heap: Heap<'_>, index: u64) -> Option<usize> {
        usize::try_from(heap.integer(self.data(heap)?, CONTENTS + 8 * index)?).ok()
    }

    /// The table of safepoints follows the instructions.
    fn unplaced(&self, heap: Heap<'_>, data: Object) -> Option<Tables> {
        let [flags, kind] = heap.layout.unplaced_maglev?;
        (heap.field(self.object, flags)? & KIND_MASK == kind).then_some(())?;
        let at = self.end(heap)?;
        let [_, count, configuration, _]: [u32; 4] = heap.memory.read(at)?;
        let widths = maglev::widths(configuration)?;
        let size = u64::from(count) * widths.iter().sum::<usize>() as u64;
        let safepoints =
            maglev::safepoints(&heap.memory.bytes(at + maglev::HEADER_SIZE, size)?, widths);
        Some(Tables::Unplaced(
            safepoints,
            heap.bytes(heap.element(data, maglev::TRANSLATIONS)?, CONTENTS)?,
        ))
    }

    fn end(&self, heap: Heap<'_>) -> Option<u64> {
        Some(self.start + u64::from(heap.field(self.object, heap.layout.code_size)? as u32))
    }

    fn data(&self, heap: Heap<'_>) -> Option<Object> {
        heap.field(self.object, heap.layout.code_data)
    }
}
