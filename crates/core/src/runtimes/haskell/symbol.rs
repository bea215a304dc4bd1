//! GHC's symbols: `[unit_]Module_name_info`, with each part Z-encoded.

/// The characters that `z` or `Z` and one letter stand for.
const LOWER: (&str, &str) = ("abcdeghilmnpqrstuvz", "&|^$=>#.<-!+'\\/*_%z");
const UPPER: (&str, &str) = ("LRMNCZ", "()[]:Z");
/// GHC's widest tuple has 64 fields.
const TUPLE_LIMIT: usize = 64;

/// A top-level name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Symbol {
    pub(super) module: String,
    pub(super) name: String,
    /// Whether it is the worker that the optimiser split from the function of this name.
    pub(super) is_worker: bool,
}

impl Symbol {
    /// `None` for a symbol of any other shape, such as the runtime's.
    pub(super) fn parse(spelling: &str) -> Option<Self> {
        let endings = ["_con_info", "_info", "_entry", "_slow"];
        endings.iter().find_map(|ending| {
            let parts = Vec::from_iter(spelling.strip_suffix(ending)?.split('_'));
            let (module, name) = match parts[..] {
                ["stg", ..] => return None,
                // `-fexpose-internal-symbols` gives `_Module_name_unique_entry`.
                [module, name] | [_, module, name] | ["", module, name, _] => (module, name),
                _ => return None,
            };
            let (module, name) = (decode(module)?, decode(name)?);
            let is_module = module.starts_with(|c: char| c.is_uppercase() || c == ':');
            (is_module && !name.is_empty()).then(|| Self::new(module, &name))
        })
    }

    pub(super) fn new(module: String, name: &str) -> Self {
        let function = name.strip_prefix("$w").filter(|rest| !rest.is_empty());
        Self {
            module,
            name: function.unwrap_or(name).into(),
            is_worker: function.is_some(),
        }
    }

    /// Whether this and `wrapper` are the worker and wrapper that GHC split one function into.
    pub(super) fn works_for(&self, wrapper: &Self) -> bool {
        (self.is_worker && !wrapper.is_worker)
            && (&self.module, &self.name) == (&wrapper.module, &wrapper.name)
    }
}

/// Undoes GHC's Z-encoding: see zDecodeString in `GHC.Utils.Encoding`.
fn decode(encoded: &str) -> Option<String> {
    let (mut rest, mut decoded) = (encoded, String::new());
    while let Some(at) = rest.find(['z', 'Z']) {
        decoded.push_str(&rest[..at]);
        let is_lower = rest[at..].starts_with('z');
        rest = &rest[at + 1..];
        let first = rest.chars().next()?;
        if !first.is_ascii_digit() {
            let (letters, meanings) = if is_lower { LOWER } else { UPPER };
            decoded.push(meanings.chars().nth(letters.find(first)?)?);
            rest = &rest[1..];
            continue;
        }
        let (number, after) = rest.split_at(rest.find(['U', 'T', 'H'])?);
        let fields = || number.parse().ok().filter(|&count| count <= TUPLE_LIMIT);
        let commas = || fields().map(|count: usize| ",".repeat(count.saturating_sub(1)));
        match (is_lower, &after[..1]) {
            (true, "U") => decoded.push(char::from_u32(u32::from_str_radix(number, 16).ok()?)?),
            (false, "T") => decoded += &format!("({})", commas()?),
            (false, "H") => decoded += &format!("(#{}#)", commas()?),
            _ => return None,
        }
        rest = &after[1..];
    }
    Some(decoded + rest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn encode(name: &str) -> String {
        let escape = |prefix, (letters, meanings): (&str, &str), c| {
            Some(format!("{prefix}{}", &letters[meanings.find(c)?..][..1]))
        };
        let plain = |c: char| match c.is_ascii_alphanumeric() {
            true => c.to_string(),
            false => format!("z0{:x}U", u32::from(c)),
        };
        let encode = |c| (escape('z', LOWER, c).or(escape('Z', UPPER, c))).unwrap_or(plain(c));
        name.chars().map(encode).collect()
    }

    fn shown(spelling: &str) -> Option<String> {
        Symbol::parse(spelling).map(|symbol| format!("{}.{}", symbol.module, symbol.name))
    }

    #[test]
    fn real_symbols_read_as_their_source() {
        for (spelling, name) in [
            ("base_GHCziBase_zpzp_info", "GHC.Base.++"),
            ("base_GHCziBase_zgzgze_info", "GHC.Base.>>="),
            ("base_GHCziList_zdwlenAcc_info", "GHC.List.lenAcc"),
            ("base_GHCziList_zzipWith_info", "GHC.List.zipWith"),
            ("base_DataziFoldable_foldlzq_info", "Data.Foldable.foldl'"),
            ("ghczmprim_GHCziTuple_Z3T_con_info", "GHC.Tuple.(,,)"),
            ("ghczmprim_GHCziTypes_ZC_con_info", "GHC.Types.:"),
            ("ZCMain_main_info", ":Main.main"),
            ("Main_con_info", "Main.con"),
            ("Main_z3bbU_slow", "Main.λ"),
        ] {
            assert_eq!(shown(spelling).as_deref(), Some(name));
        }
        for other in ["stg_ap_p_info", "stg_IND_info", "get_cpu_info", "StgRun"] {
            assert_eq!(shown(other), None);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_name_comes_back(
            unit in "([a-r][a-z0-9.-]{0,9})?",
            module in "[A-Z][a-zA-Z.']{0,9}",
            name in "[ -~λ→]{1,12}",
        ) {
            let parts = [&unit, &module, &name].map(|part| encode(part)).join("_");
            let spelling = format!("{}_info", parts.trim_start_matches('_'));
            prop_assert_eq!(Symbol::parse(&spelling), Some(Symbol::new(module, &name)));
        }

        #[test]
        fn no_spelling_grows_without_bound(encoded in "[zZ0-9a-fUTHé]{0,12}") {
            let size = decode(&encoded).map_or(0, |decoded| decoded.len());
            prop_assert!(size <= TUPLE_LIMIT * encoded.len());
        }
    }
}
