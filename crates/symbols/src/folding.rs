//! Detects identical code folding: several symbols at one address that are not just aliases.

use rootward_elf::ElfFile;

use crate::demangle::shown_name;

const LARGEST_COMMENT: u64 = 1 << 16;
/// Names are compared in pairs, and more would not change what is shown.
const MOST_COMPARED: usize = 64;

/// Whether the file's linker has `--icf`.
pub(crate) fn linker_may_fold(file: &ElfFile) -> bool {
    let comment = file.section(".comment");
    let comment = comment.and_then(|section| file.section_bytes(section, LARGEST_COMMENT).ok());
    let comment = String::from_utf8_lossy(&comment.unwrap_or_default()).into_owned();
    comment.contains("LLD ")
        || comment.contains("mold ")
        || file.section(".note.gnu.gold-version").is_some()
}

/// The shown names of the other functions that were folded into the address of `chosen`.
///
/// ELF does not mark aliases, so this guesses. C aliases are commonly weak, versioned, or named
/// like the function. C++ and Rust aliases demangle to the same name as the function.
pub(crate) fn rivals(
    chosen: &str,
    strong_symbols: impl Iterator<Item = impl AsRef<str>>,
    linker_may_fold: bool,
) -> Vec<String> {
    let is_mangled = |symbol: &str| symbol.starts_with("_Z") || symbol.starts_with("_R");
    let mut names = vec![shown_name(chosen)];
    for symbol in strong_symbols.take(MOST_COMPARED) {
        let (symbol, name) = (symbol.as_ref(), shown_name(symbol.as_ref()));
        let is_rival = |known: &String| match (is_mangled(chosen), is_mangled(symbol)) {
            // A Rust shim only forwards its call, so it does not count as another function.
            (true, true) => *known != name && !name.contains("{shim"),
            (false, false) => linker_may_fold && !are_akin(known, &name),
            _ => false,
        };
        if names.iter().all(is_rival) {
            names.push(name);
        }
    }
    names.split_off(1)
}

/// Whether two names look like aliases, as `free` and `__libc_free` do, or `open` and `open64`.
fn are_akin(one: &str, other: &str) -> bool {
    let is_inner_name = |inner: &str, public: &str| {
        inner.starts_with('_') && inner.ends_with(public.trim_start_matches('_'))
    };
    let [one, other] = [one, other].map(|name| name.trim_end_matches("64"));
    one == other || is_inner_name(one, other) || is_inner_name(other, one)
}

/// The name to show for folded code, which may be any of several functions.
pub(crate) fn doubtful_name(name: String, rivals: &[String]) -> String {
    match rivals {
        [] => name,
        [other] => format!("{name} or {other}"),
        _ => format!("{name} or identical code"),
    }
}

#[cfg(test)]
mod tests {
    use super::rivals;

    #[test]
    fn aliases_are_no_rivals() {
        let of = |chosen, others: &[&str], folds| rivals(chosen, others.iter(), folds);
        assert_eq!(of("decode", &["decode", "encode"], true), ["encode"]);
        assert_eq!(of("read", &["read_all"], true), ["read_all"]);
        assert!(of("memcpy", &["memmove"], false).is_empty());
        assert!(of("free", &["__libc_free", "free.localalias"], true).is_empty());
        assert!(of("_ZN1AC1Ev", &["_ZN1AC2Ev"], true).is_empty());
        assert_eq!(of("_ZN1A1fEv", &["_ZN1B1fEv"], false), ["B::f"]);
    }
}
