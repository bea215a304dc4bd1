//! In Node 24, Maglev keeps no source positions. But each call has a point of deoptimisation, whose
//! "translation" lists the interpreted frames that stand there: see frame-translation-builder.cc.

use super::tables::number;

/// The version of V8 whose formats these are.
pub(super) const MAJOR: u32 = 13;
/// Indexes in deoptimisation data: the translations, and the first point's own. Each point has three.
pub(super) const TRANSLATIONS: u64 = 0;
const FIRST_TRANSLATION: u64 = 13;
/// A table of safepoints starts with the frame's size, its length, the widths, and one more word.
pub(super) const HEADER_SIZE: u64 = 16;

/// How many operands each opcode has, as in translation-opcode.h.
const OPERANDS: &[u8] = b"643321343321003311101111111111111111101111121";
/// The opcodes up to this one start an interpreted frame.
const LAST_INTERPRETED: u8 = 1;
const BEGIN: [u8; 2] = [14, 15];
/// It repeats so many operations of an earlier translation. A higher opcode has the count in itself.
const MATCH: u8 = 44;

/// A call: where it returns to, before and after deoptimisation, and its point.
pub(super) struct Safepoint {
    returns: [u64; 2],
    point: u64,
}

/// An opcode and its first three operands.
type Operation = (u8, [u64; 3]);

/// The widths of a safepoint's fields, from its table's header: see MaglevSafepointTable.
pub(super) fn widths(configuration: u32) -> Option<[usize; 5]> {
    let [registers, pc, point] = [1, 4, 7].map(|shift| (configuration >> shift & 7) as usize);
    (configuration & 1 != 0).then_some([pc, point, pc, 1, registers])
}

pub(super) fn safepoints(table: &[u8], widths: [usize; 5]) -> Vec<Safepoint> {
    let entries = table
        .chunks_exact(widths.iter().sum())
        .filter_map(|mut entry| {
            let [pc, point, exit, ..] = widths.map(|width| {
                let bytes = entry.split_off(..width).unwrap_or_default();
                bytes
                    .iter()
                    .rev()
                    .fold(0, |high, &byte| high << 8 | u64::from(byte))
            });
            // The last two are stored plus one.
            Some(Safepoint {
                returns: [pc, exit.wrapping_sub(1)],
                point: point.checked_sub(1)?,
            })
        });
    entries.collect()
}

/// The index, in deoptimisation data, of where the translation starts for a call's return offset.
pub(super) fn translation_index(safepoints: &[Safepoint], offset: u64) -> Option<u64> {
    let found = safepoints.iter().find(|it| it.returns.contains(&offset))?;
    Some(FIRST_TRANSLATION + 3 * found.point)
}

/// Each interpreted frame's function, as an index among the literals, and its offset in that
/// function's bytecode. The outermost is first.
pub(super) fn frames(translations: &[u8], start: usize) -> Option<Vec<(u32, i64)>> {
    let signed = |bits: u64| (bits >> 1) as i64 * if bits & 1 == 0 { 1 } else { -1 };
    let (distance, own) = operations(translations.get(start..)?)?;
    let (_, earlier) = operations(translations.get(start.checked_sub(distance as usize)?..)?)?;
    let mut all = Vec::new();
    for (opcode, operands) in own {
        let end = all.len().checked_add(operands[0] as usize)?;
        match opcode {
            MATCH => all.extend_from_slice(earlier.get(all.len()..end)?),
            _ => all.push((opcode, operands)),
        }
    }
    let frames = all
        .into_iter()
        .filter(|&(opcode, _)| opcode <= LAST_INTERPRETED);
    frames
        .map(|(_, [offset, literal, _])| Some((signed(literal).try_into().ok()?, signed(offset))))
        .collect()
}

/// How far back the translation lies that this one repeats parts of, and its own operations.
fn operations(mut bytes: &[u8]) -> Option<(u64, Vec<Operation>)> {
    let mut all = std::iter::from_fn(|| {
        let (&opcode, mut operands) = (bytes.split_off_first()?, [0; 3]);
        let Some(count) = OPERANDS.get(usize::from(opcode)) else {
            return Some((MATCH, [u64::from(opcode - MATCH - 1), 0, 0]));
        };
        for index in 0..usize::from(count - b'0') {
            let operand = number(&mut bytes)?;
            operands
                .get_mut(index)
                .into_iter()
                .for_each(|it| *it = operand);
        }
        Some((opcode, operands))
    });
    let (_, [distance, ..]) = all.next().filter(|(opcode, _)| BEGIN.contains(opcode))?;
    Some((
        distance,
        all.take_while(|(opcode, _)| !BEGIN.contains(opcode))
            .collect(),
    ))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_translation_repeats_parts_of_an_earlier_one() {
        let first = [14, 0, 4, 4, 1, 20, 0, 0, 2, 37, 38, 6, 1, 8, 2, 2, 2];
        let second = [14, 17, 4, 4, 48, 1, 14, 6, 2, 2];
        let translations = [&first[..], &second].concat();
        assert_eq!(super::frames(&translations, 0).unwrap(), [(0, 10), (1, 4)]);
        assert_eq!(super::frames(&translations, 17).unwrap(), [(0, 10), (3, 7)]);
    }
}
