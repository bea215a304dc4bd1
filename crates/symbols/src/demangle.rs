//! From a symbol's spelling to the name that a programmer wrote.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use crate::clones::split_clone;
use crate::constraints::{in_older_grammar, without_declarations};

/// Names are truncated to this length. A short C++ symbol can expand without bound.
const SHOWN_LIMIT: usize = 2048;
const NESTING_LIMIT: u32 = 192;
/// What may follow a method's parameters, in order.
const QUALIFIERS: [&str; 4] = [" const", " volatile", " &&", " &"];

/// The name to show for a symbol.
pub(crate) fn shown_name(symbol: &str) -> String {
    let (symbol, _) = split_clone(without_version(symbol));
    // glibc calls its own functions through hidden aliases with this prefix.
    demangle(symbol).unwrap_or_else(|| symbol.strip_prefix("__GI_").unwrap_or(symbol).into())
}

/// `name` from `name@VERSION` or `name@@VERSION`.
pub(crate) fn without_version(symbol: &str) -> &str {
    symbol.split_once('@').map_or(symbol, |(name, _)| name)
}

/// Whether rustc mangled the symbol. Its older scheme is that of C++, with a hash at the end.
pub fn is_rust(symbol: &str) -> bool {
    rustc_demangle::try_demangle(symbol).is_ok_and(|it| format!("{it}") != format!("{it:#}"))
        || symbol.starts_with("_R") && demangle(symbol).is_some()
}

/// A Rust name without its hash, or a C++ name without parameters and return type.
pub fn demangle(symbol: &str) -> Option<String> {
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return None;
    }
    let mut shown = Bounded::default();
    let written = if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        write!(shown, "{rust:#}")
    } else {
        let parse = ParseOptions::default().recursion_limit(NESTING_LIMIT);
        let show = DemangleOptions::new().no_params().no_return_type();
        let read = |symbol: &str| {
            readings(symbol).find_map(|part| Symbol::new_with_options(part.to_owned(), &parse).ok())
        };
        let cpp = read(symbol).or_else(|| read(&in_older_grammar(symbol)?))?;
        cpp.structured_demangle(&mut shown, &show.recursion_limit(NESTING_LIMIT))
    };
    (written.is_ok() || shown.full)
        .then(|| without_outer_parameters(&without_declarations(shown.text)))
}

/// The symbol, and then those of its prefixes that may end a name. The demangler rejects some
/// return types that GCC writes. They come after the name, so a prefix can still be parsed.
fn readings(symbol: &str) -> impl Iterator<Item = &str> {
    let prefixes = symbol.match_indices('E').map(|(at, _)| &symbol[..=at]);
    std::iter::once(symbol).chain(prefixes.take(32))
}

/// A lambda or local class is qualified by its function, whose parameters the demangler keeps:
/// `run(int) const::Local::step const` becomes `run::Local::step`.
fn without_outer_parameters(name: &str) -> String {
    let mut kept = String::with_capacity(name.len());
    let mut open = Vec::new();
    let mut rest = name;
    while let Some(at) = rest.find(['(', ')']) {
        let (part, after) = rest.split_at(at + 1);
        kept.push_str(part);
        rest = after;
        if part.ends_with('(') {
            open.push(kept.len() - 1);
        } else if let Some(start) = open.pop() {
            let unqualified = (QUALIFIERS.iter()).fold(rest, |r, q| r.strip_prefix(q).unwrap_or(r));
            if unqualified.starts_with("::") && &kept[start..] != "(anonymous namespace)" {
                kept.truncate(start);
                rest = unqualified;
            }
        }
    }
    let last = QUALIFIERS.iter().rev();
    kept + last.fold(rest, |r, q| r.strip_suffix(q).unwrap_or(r))
}

#[derive(Default)]
struct Bounded {
    text: String,
    full: bool,
}

impl Write for Bounded {
    fn write_str(&mut self, part: &str) -> fmt::Result {
        if self.full {
            return Err(fmt::Error);
        }
        self.text.push_str(part);
        self.full = shorten(&mut self.text);
        if self.full { Err(fmt::Error) } else { Ok(()) }
    }
}

/// Truncates a name that is over the limit, and returns whether it did.
pub(crate) fn shorten(name: &mut String) -> bool {
    let too_long = name.len() > SHOWN_LIMIT;
    if too_long {
        name.truncate(name.floor_char_boundary(SHOWN_LIMIT));
        name.push_str("...");
    }
    too_long
}

#[cfg(test)]
mod tests {
    use super::{SHOWN_LIMIT, shown_name};

    #[test]
    fn names_are_as_written() {
        for (symbol, shown) in [
            ("main", "main"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("__GI___libc_free", "__libc_free"),
            ("scan.constprop.0.isra.0", "scan"),
            ("camlList.partition_12", "camlList.partition_12"),
            ("_ZN2ns5Shape4areaEi.cold", "ns::Shape::area"),
            ("_ZNK2ns5Shape4areaEi", "ns::Shape::area"),
            ("_Z3maxIiET_S0_S0_", "max<int>"),
            ("_Z5applyIPFviEEvT_", "apply<void (*)(int)>"),
            ("_ZZ3runiENKUlvE_clEv", "run::{lambda()#1}::operator()"),
            ("_ZZNK1A1fEPFviEEN1B1gEv", "A::f::B::g"),
            (
                "_ZN2wi3negIiEENS_1bIT_XsrNS_1tIS2_EE1pEXsrS4_1pEE1rERKS2_",
                "wi::neg<int>",
            ),
            ("_ZN12_GLOBAL__N_14stepEv", "(anonymous namespace)::step"),
            ("_ZN4demo4main17h0123456789abcdefE.llvm.42", "demo::main"),
            ("_RNvCs1234_4demo4main", "demo::main"),
            ("_Zebra", "_Zebra"),
            ("pool.cold.drain", "pool.cold.drain"),
            ("_ZN4shop1fITkSt8integraliEEvT_", "shop::f<int>"),
            (
                "_ZN4shop1fITkNS_5SmallENS_5PointES1_EEvT_",
                "shop::f<shop::Point, shop::Point>",
            ),
            (
                "_Z1fITkSt7same_asIlElTkSt8integralcEvT_T0_",
                "f<long, char>",
            ),
            ("_ZN4shop1fITnDaLi3EEEvv", "shop::f<3>"),
            ("_ZN4shop5QTkTnIiQgtstT_Li2EEEvS1_", "shop::QTkTn<int>"),
            ("_Z1fIiQgtstT_Li2EEvS0_", "f<int>"),
            (
                "_ZN4shop1fIiTnNSt9enable_ifIXsr3stdE13is_integral_vIT_EEiE4typeELi0EEEvS2_",
                "shop::f<int, 0>",
            ),
        ] {
            assert_eq!(shown_name(symbol), shown);
        }
    }

    #[test]
    fn a_name_that_doubles_at_each_step_is_cut() {
        let digits = "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars();
        let pairs: String = digits.map(|n| format!("S0_IS{n}_S{n}_E")).collect();
        let name = shown_name(&format!("_Z1fI1PIiiE{pairs}Evv"));
        assert!(name.starts_with("f<P<int, int>, P<P<int, int>, "), "{name}");
        assert_eq!(name.len(), SHOWN_LIMIT + 3);
    }

    #[test]
    fn deep_nesting_is_left_mangled() {
        for part in ["P", "1aI", "Z", "N1aI", "Xsr1aI", "DTcl", "F"] {
            let symbol = format!("_Z1fI{}", part.repeat(2000));
            assert_eq!(shown_name(&symbol), symbol);
        }
    }
}
