//! Which return values are wanted, and how they are read.

use std::fmt;
use std::str::FromStr;

use rootward_core::Error;
use rootward_core::internal::{Language, suggestions};
use rootward_kernel::branches::abi::WantedValues;
use syscalls::Errno;

const MOST_ERRNO: i64 = 4095;
const LOW_HALF: u64 = u32::MAX as u64;
/// If a return value's width is unknown, low 32 bits from this number to -1 are taken for a
/// negative `int`, which is likelier than a size of nearly 4 GiB.
const LEAST_LIKELY_INT: i32 = -(1 << 24);

/// Which return values are wanted. It is parsed from a number, an error's name such as `EINVAL`
/// (which is -22), `error` (-4095 to -1), `null` or `nonzero`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReturnCondition {
    text: String,
    first: i128,
    last: i128,
}

impl FromStr for ReturnCondition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let lower = text.to_ascii_lowercase();
        let (first, last) = match lower.as_str() {
            "error" => (-i128::from(MOST_ERRNO), -1),
            "null" => (0, 0),
            "nonzero" => (1, u64::MAX.into()),
            other => {
                let value = number(other).or_else(|| error_named(other));
                value.map(|value| (value, value)).ok_or_else(|| {
                    let words = ["error", "null", "nonzero"].into_iter();
                    let hint = suggestions(text, words.chain(errors().map(|(name, _)| name)));
                    Error::input(format!(
                        "give a 64-bit number, an error's name such as EINVAL, `error`, `null` or \
                         `nonzero`{hint}"
                    ))
                })?
            }
        };
        let text = text.to_owned();
        Ok(Self { text, first, last })
    }
}

impl ReturnCondition {
    /// Refuses the condition `error` for Go and Rust, whose errors are not negative numbers.
    pub(super) fn check_for(&self, language: Language) -> Result<(), Error> {
        let advice = match language {
            _ if !self.text.eq_ignore_ascii_case("error") => return Ok(()),
            Language::Other => return Ok(()),
            Language::Go => {
                "a Go `error` is no negative number: use `--returns nonzero` if it is the first \
                 result, or else trace the function that makes it, such as errors.New"
            }
            Language::Rust => {
                "a Rust `Err` is no negative number, and its form depends on the type: leave \
                 `--returns` out to see each path with its value, then give the value that fails"
            }
        };
        Err(Error::input(advice))
    }
}

impl fmt::Display for ReturnCondition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn number(text: &str) -> Option<i128> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let size = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.parse(),
    };
    Some(sign * i128::from(size.ok()?)).filter(|&value| value >= i64::MIN.into())
}

fn errors() -> impl Iterator<Item = (&'static str, i64)> {
    let aliases = [
        ("EWOULDBLOCK", Errno::EAGAIN),
        ("ENOTSUP", Errno::EOPNOTSUPP),
    ];
    let named = (1..=MOST_ERRNO).filter_map(|number| Some((error_name(-number)?, -number)));
    named.chain(aliases.map(|(name, error)| (name, (-error.into_raw()).into())))
}

fn error_named(text: &str) -> Option<i128> {
    let text = text.strip_prefix('-').unwrap_or(text);
    let (_, value) = errors().find(|(name, _)| name.eq_ignore_ascii_case(text))?;
    Some(value.into())
}

pub(super) fn error_name(value: i64) -> Option<&'static str> {
    Errno::new(value.checked_neg()?.try_into().ok()?).name()
}

/// A condition, applied to one function's return register.
#[derive(Clone, Copy, Debug)]
pub(super) struct Filter {
    pub(super) wanted: WantedValues,
    /// The value's width: `None` if it is unknown, and 0 if the function returns nothing.
    bits: Option<u32>,
}

impl Filter {
    pub(super) fn new(
        condition: Option<&ReturnCondition>,
        bits: Option<u32>,
    ) -> Result<Self, Error> {
        let width = bits.unwrap_or(64);
        let mask = u64::MAX.checked_shr(64 - width).unwrap_or(0);
        let (first, last) = condition.map_or((0, mask.into()), |it| (it.first, it.last));
        let lowest = -i128::from(mask / 2) - 1;
        if let Some(condition) =
            condition.filter(|_| width == 0 || last < lowest || first > mask.into())
        {
            return Err(Error::input(match width {
                0 => "the function returns nothing, so no condition can be met".into(),
                _ => format!("a value of {width} bits is never {condition}"),
            }));
        }
        let (first, last) = (first.max(lowest), last.min(mask.into()));
        // A negative `int` comes with the register's upper half zeroed, so match that form too.
        let may_be_int = bits.is_none() && (i32::MIN.into()..0).contains(&first);
        let narrow = if may_be_int { LOW_HALF } else { mask };
        let wanted = WantedValues {
            mask,
            first: [first as u64 & mask, first as u64 & narrow],
            more: [(last - first) as u64; 2],
        };
        Ok(Self { wanted, bits })
    }

    pub(super) fn accepts(&self, register: u64) -> bool {
        let WantedValues { mask, first, more } = self.wanted;
        (0..2).any(|range| (register & mask).wrapping_sub(first[range]) <= more[range])
    }

    /// The value in a return register, unless the function returns nothing.
    pub(super) fn value(&self, register: u64) -> Option<i64> {
        let is_int = register <= LOW_HALF
            && (register as i32 >= LEAST_LIKELY_INT
                || self.wanted.first[0] != register && self.wanted.first[1] == register);
        let spare = 64 - self.bits.unwrap_or(if is_int { 32 } else { 64 });
        (spare < 64).then(|| (register << spare) as i64 >> spare)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(text: &str, bits: Option<u32>) -> Result<Filter, Error> {
        Filter::new(Some(&text.parse()?), bits)
    }

    #[test]
    fn a_value_matches_at_either_width_unless_the_width_is_known() {
        for (text, bits, register, value) in [
            ("-22", None, 0xffff_ffea, Some(-22)),
            ("einval", None, -22i64 as u64, Some(-22)),
            ("-EINVAL", Some(32), 0x1234_ffff_ffea, Some(-22)),
            ("EINVAL", Some(64), 0xffff_ffea, None),
            ("EINVAL", None, 22, None),
            ("error", None, 0xffff_f001, Some(-4095)),
            ("error", None, 0xffff_f000, None),
            ("error", Some(8), 0x80, Some(-128)),
            ("null", None, 1 << 32, None),
            ("0", Some(8), 0x7f00, Some(0)),
            ("nonzero", Some(8), 0x7f00, None),
            ("nonzero", None, 3 << 30, Some(3 << 30)),
            ("-0x80000000", None, 1 << 31, Some(i32::MIN.into())),
        ] {
            let filter = filter(text, bits).unwrap();
            let found = filter.value(register).filter(|_| filter.accepts(register));
            assert_eq!(found, value, "{text} {bits:?} {register:#x}");
        }
    }

    #[test]
    fn a_condition_that_nothing_can_meet_is_refused() {
        for (text, bits, cause) in [
            ("EINVALL", None, "did you mean EINVAL"),
            ("", None, "give a 64-bit number"),
            ("18446744073709551616", None, "give a 64-bit number"),
            ("256", Some(8), "never 256"),
            ("null", Some(0), "returns nothing"),
        ] {
            let said = filter(text, bits).unwrap_err().to_string();
            assert!(said.contains(cause), "{said}");
        }
    }
}
