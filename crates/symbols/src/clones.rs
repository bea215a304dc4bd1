//! The suffixes by which compilers name a function's copies and parts.

/// How a symbol's code relates to the function in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Piece {
    /// The function, or a copy that takes some of its calls.
    Whole,
    /// The rest of a call that began elsewhere: what follows an early return or a suspension.
    Continuation,
    /// Code that is seldom run. It is jumped to.
    Cold,
}

/// These are always followed by a number.
const NUMBERED: [(&str, Piece); 9] = [
    ("cold", Piece::Cold),
    ("__part", Piece::Cold),
    ("part", Piece::Continuation),
    ("constprop", Piece::Whole),
    ("isra", Piece::Whole),
    ("llvm", Piece::Whole),
    ("lto_priv", Piece::Whole),
    ("specialized", Piece::Whole),
    ("__uniq", Piece::Whole),
];
const OF_COROUTINES: [&str; 4] = ["resume", "destroy", "cleanup", "actor"];

/// The function's own symbol, and which piece of it this is. Other languages join names with dots,
/// so a suffix counts only at the end and in the form that compilers give it.
pub fn split_clone(mut symbol: &str) -> (&str, Piece) {
    let mut piece = Piece::Whole;
    while let Some((rest, kind)) = last_suffix(symbol).filter(|(rest, _)| !rest.is_empty()) {
        (symbol, piece) = (rest, piece.max(kind));
    }
    (symbol, piece)
}

/// Whether the symbol is a copy from which the compiler may have dropped or split parameters.
pub fn has_other_parameters(symbol: &str) -> bool {
    let suffixes = &symbol[split_clone(symbol).0.len()..];
    (suffixes.split('.')).any(|it| matches!(it, "constprop" | "isra" | "part" | "specialized"))
}

fn last_suffix(symbol: &str) -> Option<(&str, Piece)> {
    let is_number = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_digit());
    match symbol.rsplit_once('.')? {
        (rest, "warm") if rest.starts_with('_') => Some((rest, Piece::Cold)),
        (rest, "cold") => Some((rest, Piece::Cold)),
        (rest, "localalias") => Some((rest, Piece::Whole)),
        (rest, word) if rest.starts_with("_Z") && OF_COROUTINES.contains(&word) => {
            Some((rest, Piece::Continuation))
        }
        (rest, number) if is_number(number) => {
            let (rest, word) = rest.rsplit_once('.')?;
            let (_, piece) = NUMBERED.iter().find(|(known, _)| *known == word)?;
            Some((rest, *piece))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Piece::{Cold, Continuation, Whole};

    #[test]
    fn only_a_compilers_suffixes_are_taken_off() {
        for (symbol, own, piece) in [
            ("scan.constprop.0.isra.0", "scan", Whole),
            ("scan.part.0.isra.1", "scan", Continuation),
            ("scan.part.0.cold", "scan", Cold),
            ("scan.cold.1", "scan", Cold),
            ("scan.__uniq.123.llvm.456", "scan", Whole),
            ("_Z4taski.resume", "_Z4taski", Continuation),
            ("main.part", "main.part", Whole),
            ("main.coldStart", "main.coldStart", Whole),
            ("pool.cold.drain", "pool.cold.drain", Whole),
            ("std.llvm.emit", "std.llvm.emit", Whole),
            ("job.resume", "job.resume", Whole),
            (".cold", ".cold", Whole),
        ] {
            assert_eq!(super::split_clone(symbol), (own, piece));
        }
    }
}
