//! Reads which methods a piece of compiled code has inlined where: see scopeDesc.cpp.

use std::ops::Range;

use rootward_elf::flow::{Flow, Instruction as _, Recent};
use zerocopy::FromBytes;

use super::stream::Stream;
use super::structs::Vm;
use crate::runtimes::functions::decode_bytes;

/// Real tables are at most a few hundred kilobytes.
const TABLE_LIMIT: u64 = 16 << 20;
/// Safepoints that are further apart are taken to have a return between them.
const STRETCH_LIMIT: u64 = 16 << 10;
/// C2 inlines at most 100 deep, even where it is forced to.
const DEPTH_LIMIT: usize = 256;

/// A method in a chain of inlined calls, by its index in the code's metadata, and its bytecode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Scope {
    pub(super) method: u32,
    /// `None` if it is not known.
    pub(super) bytecode: Option<u32>,
}

/// An `nmethod`'s tables.
pub(super) struct Tables {
    /// The address of its first instruction.
    code: u64,
    metadata: u64,
    /// From its `PcDesc`s: offsets in the code, ascending, each with its offset in `scopes`.
    places: Vec<(u32, u32)>,
    scopes: Vec<u8>,
    release: u64,
}

impl Tables {
    pub(super) fn read(vm: &Vm, blob: u64, release: u64) -> Option<Self> {
        let from = |base: u64, name| Some(base.wrapping_add(vm.get(blob, name)?));
        let (places, scopes) = match vm.get(blob, "nmethod::_immutable_data") {
            Some(data) => {
                let scopes = from(data, "nmethod::_scopes_data_offset")?;
                let end = from(data, "nmethod::_immutable_data_size")?;
                (
                    from(data, "nmethod::_scopes_pcs_offset")?..scopes,
                    scopes..end,
                )
            }
            None => {
                let places = from(blob, "nmethod::_scopes_pcs_offset")?;
                let scopes = (vm.get(blob, "CompiledMethod::_scopes_data_begin"))
                    .or_else(|| from(blob, "nmethod::_scopes_data_offset"))?;
                (
                    places..from(blob, "nmethod::_dependencies_offset")?,
                    scopes..places,
                )
            }
        };
        let metadata = match vm.get(blob, "CodeBlob::_mutable_data") {
            Some(data) => from(data, "CodeBlob::_relocation_size")?,
            None if vm.has("nmethod::_immutable_data") => from(
                from(blob, "CodeBlob::_data_offset")?,
                "nmethod::_metadata_offset",
            )?,
            None => from(blob, "nmethod::_metadata_offset")?,
        };
        let [places, scopes] = [places, scopes].map(|range| {
            let size = range
                .end
                .checked_sub(range.start)
                .filter(|&it| it <= TABLE_LIMIT)?;
            vm.memory.bytes(range.start, size)
        });
        let code = vm
            .get(blob, "CodeBlob::_code_begin")
            .or_else(|| from(blob, "CodeBlob::_code_offset"))?;
        Some(Self::new(code, metadata, &places?, scopes?, release))
    }

    pub(super) fn new(
        code: u64,
        metadata: u64,
        places: &[u8],
        scopes: Vec<u8>,
        release: u64,
    ) -> Self {
        let places = places.as_chunks::<16>().0.iter().filter_map(|place| {
            let [offset, scope, ..] = <[u32; 4]>::read_from_bytes(place).ok()?;
            // The first and the last are sentinels, with no scope.
            (scope != 0).then_some((offset, scope))
        });
        Self {
            code,
            metadata,
            places: places.collect(),
            scopes,
            release,
        }
    }

    /// The address of the pointer to a scope's `Method`.
    pub(super) fn slot_of(&self, method: u32) -> u64 {
        self.metadata
            .wrapping_add(8 * u64::from(method))
            .wrapping_sub(8)
    }

    /// The scopes at an address, outermost first, and whether they are certain.
    ///
    /// The JVM keeps a scope for each safepoint, and so for each call of Java. For any other
    /// instruction, this gives what the safepoints before and after it have in common.
    /// `returns_in` says whether the code at some addresses has a return.
    pub(super) fn scopes_at(
        &self,
        address: u64,
        is_return: bool,
        returns_in: impl FnOnce(Range<u64>) -> bool,
    ) -> (Vec<Scope>, bool) {
        let offset = address.wrapping_sub(self.code);
        let next = self.places.partition_point(|it| u64::from(it.0) < offset);
        let chain = |index: usize| self.chain(self.places.get(index)?.1);
        let is_exact = self
            .places
            .get(next)
            .is_some_and(|it| u64::from(it.0) == offset);
        if is_exact && is_return {
            return (chain(next).unwrap_or_default(), true);
        }
        // The instruction at a call's return address is already after that call.
        let next = next + usize::from(is_exact);
        let around = next.checked_sub(1).and_then(chain).zip(chain(next));
        let (before, after) = around.unwrap_or_default();
        let same = before
            .iter()
            .zip(&after)
            .take_while(|(one, other)| one == other)
            .count();
        // Past the method's return lie the rare paths of what it has inlined. Two safepoints on
        // either side of that enclose its own code.
        let at = |index: usize| self.code.wrapping_add(self.places[index].0.into());
        let is_enclosed = same > 0 && !returns_in(at(next - 1)..at(next));
        let same = if is_enclosed { same } else { 0 };
        let mut common = before[..same].to_vec();
        // Where both are in one call, they are in its callee, though at different bytecodes.
        let parting = before.get(same).zip(after.get(same));
        let parting = parting.filter(|(one, other)| one.method == other.method);
        common.extend(parting.map(|(one, _)| Scope {
            bytecode: None,
            ..*one
        }));
        (common, false)
    }

    pub(super) fn size(&self) -> usize {
        size_of_val(&self.places[..]) + self.scopes.len()
    }

    fn chain(&self, mut offset: u32) -> Option<Vec<Scope>> {
        let mut chain = Vec::new();
        while offset != 0 {
            let bytes = self
                .scopes
                .get(offset as usize..)
                .filter(|_| chain.len() < DEPTH_LIMIT)?;
            let mut stream = Stream::new(bytes, self.release);
            offset = stream.number()?;
            // The index is stored plus one, since a method's entry is -1.
            let (method, bytecode) = (stream.number()?, stream.number()?.saturating_sub(1));
            chain.push(Scope {
                method,
                bytecode: Some(bytecode),
            });
        }
        chain.reverse();
        Some(chain)
    }
}

/// Whether the code at these addresses has a return, or may have.
pub(super) fn returns_in(vm: &Vm, stretch: Range<u64>) -> bool {
    let size = Some(stretch.end.wrapping_sub(stretch.start)).filter(|&it| it <= STRETCH_LIMIT);
    let code = size.and_then(|size| vm.memory.bytes(stretch.start, size));
    code.is_none_or(|code| {
        let mut flows = decode_bytes(&code, 0)
            .into_iter()
            .map(|it| it.flow(Recent::default()));
        flows.any(|it| matches!(it, Flow::Return))
    })
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    #[test]
    fn between_safepoints_only_what_both_share_is_given() {
        // Method 1 calls 2 at bytecode 4, which has safepoints at 0 and 7, and calls 3 at 9.
        let scopes = vec![0xff, 0, 1, 5, 1, 2, 1, 1, 2, 8, 0, 1, 10, 10, 3, 1];
        let places = [[10, 4, 0, 0], [20, 7, 0, 0], [30, 13, 0, 0u32]];
        let tables = Tables::new(1000, 0, places.as_bytes(), scopes, 17);
        let at = |offset: u64, is_return| {
            let (scopes, is_certain) = tables.scopes_at(1000 + offset, is_return, |_| false);
            (
                Vec::from_iter(scopes.iter().map(|it| (it.method, it.bytecode))),
                is_certain,
            )
        };
        assert_eq!(at(20, true), (vec![(1, Some(4)), (2, Some(7))], true));
        assert_eq!(at(15, true), (vec![(1, Some(4)), (2, None)], false));
        assert_eq!(at(10, false), at(15, false));
        assert_eq!(at(20, false), (vec![(1, None)], false));
        assert_eq!(at(5, false), (vec![], false));
        assert_eq!(at(35, false), (vec![], false));

        let (outermost, _) = tables.scopes_at(1015, false, |it| it == (1010..1020));
        assert_eq!(
            Vec::from_iter(outermost.iter().map(|it| (it.method, it.bytecode))),
            [(1, None)]
        );
    }
}
