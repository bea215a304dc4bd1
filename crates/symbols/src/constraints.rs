//! Rewrites the mangling of C++20 constraints, which Clang emits since version 18 and
//! the demangler cannot parse.
//!
//! A template parameter's declaration (`Tk`, `Tn`) cannot just be dropped, since later parts of the
//! symbol refer to earlier ones by number. So it becomes a template argument between two sentinel
//! numbers, and is removed from the demangled name.

use cpp_demangle::Symbol;

const OPEN: (&str, &str) = ("Li1999999998E", "1999999998");
const CLOSE: (&str, &str) = ("Li1999999999E", "1999999999");
/// Finding where a declaration ends takes a parse for each byte.
const LONGEST_DECLARATION: usize = 256;
const MOST_DECLARATIONS: usize = 8;

/// The symbol in the older grammar, as far as the end of its name.
pub(crate) fn in_older_grammar(symbol: &str) -> Option<String> {
    let (mut older, mut rest) = (String::new(), symbol.get(..).filter(|it| it.is_ascii())?);
    let mut declarations = 0..MOST_DECLARATIONS;
    while !rest.is_empty() {
        let (token, after) = rest.split_at(token_length(rest));
        rest = after;
        match token {
            // A requires-clause ends the arguments, and so the name.
            "Q" => return Some(older + "EEE"),
            "Ty" | "Tp" => {}
            "Tk" | "Tn" => {
                declarations.next()?;
                let (argument, after) = as_argument(rest, token == "Tk")?;
                older.extend([OPEN.0, &argument, CLOSE.0]);
                rest = after;
            }
            _ => older.push_str(token),
        }
    }
    Some(older)
}

/// Removes the declarations, with their sentinels, from a demangled name.
pub(crate) fn without_declarations(mut name: String) -> String {
    while let Some(start) = name.find(OPEN.1)
        && let Some(length) = name[start..].find(CLOSE.1)
    {
        let rest = name[start + length + CLOSE.1.len()..].trim_start_matches([',', ' ']);
        name = format!("{}{rest}", &name[..start]);
    }
    name
}

/// The concept or type at the start of `text` as a template argument, and what follows it.
fn as_argument(text: &str, is_concept: bool) -> Option<(String, &str)> {
    let earlier = "1a".repeat(64);
    let (mut declared, mut rest) = (String::new(), text);
    while !rest.is_empty() && declared.len() < LONGEST_DECLARATION {
        let (token, after) = rest.split_at(token_length(rest));
        // A reference to a template parameter cannot be resolved yet, so use a dummy type.
        let is_parameter = token.starts_with('T') && token.ends_with('_');
        declared.push_str(if is_parameter { "1T" } else { token });
        rest = after;
        let argument = match is_concept {
            true => format!("L_Z{declared}E"),
            false => declared.clone(),
        };
        let is_unfinished = rest.starts_with('I') || declared == "St";
        if !is_unfinished && Symbol::new(format!("_Z1fI{earlier}{argument}E")).is_ok() {
            return Some((argument, rest));
        }
    }
    None
}

/// Keeps identifiers and numbers together, so that no letter or digit in them is taken for a code.
fn token_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let run = |from: usize, test: fn(&u8) -> bool| {
        from + bytes[from..].iter().take_while(|byte| test(byte)).count()
    };
    let to_underscore = |end: usize| (bytes.get(end) == Some(&b'_')).then_some(end + 1);
    let length = match bytes {
        [b'1'..=b'9', ..] => {
            let digits = run(0, u8::is_ascii_digit);
            let length = text[..digits].parse::<usize>().ok();
            to_underscore(digits)
                .filter(|_| length.is_some_and(|it| it > text.len()))
                .or(length.and_then(|it| it.checked_add(digits)))
        }
        [b'S', ..] => to_underscore(run(1, |b| b.is_ascii_digit() || b.is_ascii_uppercase())),
        [b'T', b'k' | b'n' | b'y' | b'p', ..] | [b'C' | b'D', b'0'..=b'5', ..] => Some(2),
        [b'T' | b'A', ..] => to_underscore(run(1, u8::is_ascii_digit)),
        [b'L', b'a'..=b'z', ..] => text.find('E'),
        _ => None,
    };
    length.filter(|&it| it <= text.len()).unwrap_or(1)
}
