//! Shortens the names that V8 and the JVM list, and gives all tiers of a function the same one.

use rootward_symbols::Frame;

/// What V8 puts before a function, in one release or another.
const V8_TAGS: [&str; 6] = [
    "JS:",
    "LazyCompile:",
    "Function:",
    "InterpretedFunction:",
    "Script:",
    "Eval:",
];
/// Interpreted, baseline, Maglev and TurboFan code.
const V8_TIERS: [char; 4] = ['~', '^', '+', '*'];

pub(crate) fn spell(listed: &str) -> Frame {
    javascript(listed).unwrap_or_else(|| Frame {
        name: java(listed).unwrap_or(listed).into(),
        system_name: listed.into(),
        ..Frame::default()
    })
}

/// `JS:*name /folder/file.js:LINE:COLUMN`. The name may be empty, and either may hold spaces.
fn javascript(listed: &str) -> Option<Frame> {
    let rest = V8_TAGS.iter().find_map(|tag| listed.strip_prefix(tag))?;
    // From Node 26, an `o` comes first if the code is entered in the middle of a loop.
    let rest = (rest.strip_prefix(V8_TIERS))
        .or_else(|| rest.strip_prefix('o')?.strip_prefix(V8_TIERS))
        .unwrap_or(rest)
        .trim_start_matches('\'');
    let (rest, number) = without_number(rest)?;
    // Older releases give no column.
    let (rest, line) = without_number(rest).unwrap_or((rest, number));
    let path_start = [" /", " file:"].iter().find_map(|start| rest.find(start));
    let (name, file) = rest.split_at(path_start.or_else(|| rest.rfind(' '))?);
    let name = if name.is_empty() { "(anonymous)" } else { name };
    let file = &file[1..];
    let short = match file.starts_with("node:") {
        true => file,
        false => file.rsplit('/').next()?,
    };
    let name = format!("{name} ({short}:{line})");
    Some(Frame {
        system_name: name.clone(),
        name,
        file: file.into(),
        line,
    })
}

fn without_number(text: &str) -> Option<(&str, u32)> {
    let (rest, number) = text.rsplit_once(':')?;
    Some((rest, number.parse().ok()?))
}

/// `RESULT package.Class.method(PARAMETERS)`
fn java(listed: &str) -> Option<&str> {
    let (head, _) = listed.strip_suffix(')')?.split_once('(')?;
    let (_, method) = head.split_once(' ')?;
    (method.contains('.') && !method.contains(' ')).then_some(method)
}

#[cfg(test)]
mod tests {
    #[test]
    fn known_forms_are_shortened_and_others_kept() {
        for (listed, shown) in [
            ("JS:*inner /my app/chain.js:12:15", "inner (chain.js:12)"),
            (
                "LazyCompile:~get size file:///a/b.mjs:3",
                "get size (b.mjs:3)",
            ),
            (
                "JS:^ node:internal/util:7:1",
                "(anonymous) (node:internal/util:7)",
            ),
            ("int[] a.B.<init>(int, java.lang.String)", "a.B.<init>"),
            ("StubRoutines (1)", "StubRoutines (1)"),
            ("py::main:/a/b.py", "py::main:/a/b.py"),
            ("JS:o*mid /a.js:1:2", "mid (a.js:1)"),
            ("JS:o+'mid /a.js:1:2", "mid (a.js:1)"),
            ("JS:open /a.js:1:2", "open (a.js:1)"),
            ("JS:", "JS:"),
        ] {
            assert_eq!(super::spell(listed).name, shown);
        }
    }
}
