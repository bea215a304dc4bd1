//! V8's compressed tables, which map code to places in the source.

/// From this version, an entry's code offset has two flags below it, not one in its sign.
const TWO_FLAGS_FROM: u32 = 14;
/// The bytecodes that widen the next one's operands, plain and under a debugger.
const PREFIXES: u8 = 4;

/// A `SourcePosition`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position(pub(super) u64);

impl Position {
    /// Its offset in its script. One with the lowest bit set is in V8's own source.
    pub(super) fn offset(self) -> Option<u32> {
        ((self.0 >> 1) as u32 & 0x3fff_ffff)
            .checked_sub(1)
            .filter(|_| self.0 & 1 == 0)
    }

    /// The number of the inlined call that it is in.
    pub(super) fn inlining(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// V8's numbers are protobuf's varints.
pub(super) fn number(bytes: &mut &[u8]) -> Option<u64> {
    Some(prost::decode_length_delimiter(bytes).ok()? as u64)
}

fn signed(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

/// Each position, with the code offset from which it holds: see source-position-table.cc.
pub(super) struct Positions(Vec<(i64, Position)>);

impl Positions {
    pub(super) fn decode(mut table: &[u8], major: u32) -> Self {
        // A function's entry is at -1.
        let (mut offset, mut position) = (-1i64, 0u64);
        let entries = std::iter::from_fn(|| {
            // With one flag in the sign, dropping the lowest bit gives the magnitude too.
            let further = number(&mut table)? >> if major >= TWO_FLAGS_FROM { 2 } else { 1 };
            offset = offset.saturating_add_unsigned(further);
            position = position.wrapping_add_signed(signed(number(&mut table)?));
            Some((offset, Position(position)))
        });
        Self(entries.collect())
    }

    pub(super) fn at(&self, offset: i64) -> Option<Position> {
        let after = self.0.partition_point(|&(start, _)| start <= offset);
        Some(self.0[..after].last()?.1)
    }

    /// The code offset from which the last one holds.
    pub(super) fn last_start(&self) -> Option<u64> {
        self.0.last()?.0.try_into().ok()
    }

    pub(super) fn size(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

/// For Sparkplug's code: where the code of each bytecode ends, and that bytecode's offset. The
/// table has the size of the prologue, and then of each one's code: see BytecodeOffsetIterator.
pub(super) fn bytecode_ends(mut table: &[u8], bytecodes: &[u8], sizes: &[u8]) -> Vec<(u64, i64)> {
    let count = sizes.len() / 3;
    let Some(mut end) = number(&mut table).filter(|_| count > 0) else {
        return Vec::new();
    };
    let (mut ends, mut next) = (vec![(end, -1)], 0);
    ends.extend(std::iter::from_fn(|| {
        let (offset, first) = (next, *bytecodes.get(next)?);
        let scale = if first < PREFIXES {
            1 + usize::from(first % 2)
        } else {
            0
        };
        next += usize::from(scale > 0);
        let size = sizes.get(scale * count + usize::from(*bytecodes.get(next)?))?;
        next += usize::from(*size).max(1);
        end = end.checked_add(number(&mut table)?)?;
        Some((end, offset as i64))
    }));
    ends
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn encode_varint(number: u64, table: &mut Vec<u8>) {
        prost::encode_length_delimiter(number as usize, table).unwrap();
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(17), ..Default::default() })]

        #[test]
        fn positions_are_read_back(
            entries in prop::collection::vec((1..500i64, 0..1u32 << 29, 0..900usize, any::<bool>()), 0..40),
            major in 10..16u32,
        ) {
            let zigzag = |it: i64| (it << 1 ^ it >> 63) as u64;
            let (mut table, mut last) = (Vec::new(), 0);
            for &(further, offset, inlining, is_statement) in &entries {
                let word = (i64::from(offset) + 1) << 1 | (inlining as i64) << 31;
                encode_varint(match (major, is_statement) {
                    (14.., _) => (further as u64) << 2 | u64::from(is_statement),
                    (_, true) => zigzag(further),
                    (_, false) => zigzag(-further - 1),
                }, &mut table);
                encode_varint(zigzag(word - std::mem::replace(&mut last, word)), &mut table);
            }
            let (positions, mut at) = (Positions::decode(&table, major), -1);
            for (further, offset, inlining, _) in entries {
                at += further;
                let found = positions.at(at).unwrap();
                prop_assert_eq!((found.offset(), found.inlining()), (Some(offset), inlining.checked_sub(1)));
            }
        }
    }

    #[test]
    fn a_prefix_widens_the_bytecode_after_it() {
        let sizes = [[1, 1, 1, 1, 2], [1, 1, 1, 1, 3], [1, 1, 1, 1, 5]].concat();
        let bytecodes = [4, 0, 0, 4, 0, 0, 1, 4, 0, 0, 0, 0, 4, 0];
        let ends = bytecode_ends(&[9, 1, 2, 3, 4], &bytecodes, &sizes);
        assert_eq!(ends, [(9, -1), (10, 0), (12, 2), (15, 6), (19, 12)]);
    }
}
