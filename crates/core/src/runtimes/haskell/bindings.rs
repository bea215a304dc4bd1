//! Names an address in Haskell code after the source binding that it was compiled from.

use std::cell::OnceCell;
use std::path::Path;

use rootward_elf::FileOffset;
use rootward_elf::flow::stg::{Origin, Origins};
use rootward_symbols::{FileNames, Frame, Names};
use rustc_hash::FxHashSet;

use super::symbol::Symbol;

const THUNK: &str = ".{thunk}";

/// The entry of the procedure that contains an address. Finding it takes the program's machine
/// code, which a debug file lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Start {
    pub(super) entry: FileOffset,
    pub(super) is_thunk: bool,
}

impl Start {
    /// A placeholder name, such as `app+0x1e3178.{thunk}`. It encodes this `Start`, so that the
    /// frame can be symbolized later from a debug file alone.
    pub(super) fn stand_in(self, path: &Path) -> Names {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let name = format!("{file}+{:#x}{}", self.entry.0, self.suffix());
        Names {
            function_start: Some(self.entry),
            ..only(Frame {
                name,
                ..Frame::default()
            })
        }
    }

    pub(super) fn of_stand_in(name: &str) -> Option<Self> {
        let bare = name.strip_suffix(THUNK);
        let (_, entry) = bare.unwrap_or(name).rsplit_once("+0x")?;
        Some(Self {
            entry: FileOffset(u64::from_str_radix(entry, 16).ok()?),
            is_thunk: bare.is_some(),
        })
    }

    fn suffix(self) -> &'static str {
        if self.is_thunk { THUNK } else { "" }
    }
}

pub(super) fn only(frame: Frame) -> Names {
    Names {
        frames: vec![frame],
        function_start: None,
    }
}

/// Names the addresses in one file, and caches that file's info-table maps and modules.
#[derive(Default)]
pub(super) struct Bindings {
    origins: Option<Origins>,
    modules: OnceCell<FxHashSet<String>>,
}

impl Bindings {
    pub(super) fn name(
        &mut self,
        file: &mut FileNames,
        place: FileOffset,
        start: Option<Start>,
    ) -> Option<Frame> {
        if self.origins.is_none() {
            self.origins = file.program().map(Origins::read);
        }
        let origin_of = |code| self.origins.as_ref()?.get(code);
        let origin = start.and_then(|start| origin_of(start.entry));
        let mut frame = file.name(place).frames.pop().unwrap_or_default();
        // From LLVM, a procedure's symbol covers only its first block.
        if let Some(start) = start.filter(|_| frame.system_name.is_empty()) {
            let first = file.name(start.entry).frames.pop().unwrap_or_default();
            (frame.name, frame.system_name) = (first.name, first.system_name);
        }
        let mut sources = origin_of(place).into_iter().chain(origin.clone());
        if let Some(source) = sources.find(|source| frame.line == 0 && source.line != 0) {
            (frame.file, frame.line) = (source.file, source.line);
        }
        if let Some(Symbol { module, name, .. }) = Symbol::parse(&frame.system_name) {
            let name = format!("{module}.{name}");
            return Some(Frame { name, ..frame });
        }
        // A non-Haskell symbol that starts exactly at the entry names hand-written Cmm code. One
        // that starts earlier is unrelated, and matched only because it has no size.
        let entry = start?.entry;
        let has_symbol =
            file.symbol_after(FileOffset(entry.0.saturating_sub(1))) != file.symbol_after(entry);
        if has_symbol
            && !frame.name.is_empty()
            && !frame.name.ends_with("_info")
            && !is_label(&frame.name)
        {
            return Some(frame);
        }
        let described = file.described(entry).unwrap_or_default();
        let name = name_local(file, &self.modules, start?, origin, &described)?;
        if frame.line == 0 {
            (frame.file, frame.line) = (described.file, described.line);
        }
        Some(Frame {
            system_name: name.clone(),
            name,
            ..frame
        })
    }
}

/// Names a procedure that has no symbol. GHC puts a binding's closures just before the binding, so
/// the next symbol gives their module. It is also the guess at the binding, if neither an
/// info-table map nor DWARF names one.
fn name_local(
    file: &mut FileNames,
    modules: &OnceCell<FxHashSet<String>>,
    start: Start,
    origin: Option<Origin>,
    described: &Frame,
) -> Option<String> {
    let suffix = start.suffix();
    if let Some(origin) = origin.as_ref().filter(|origin| !origin.binding.is_empty()) {
        return Some(format!("{}.{}{suffix}", origin.module, origin.binding));
    }
    let sort = if start.is_thunk { "thunk" } else { "local" };
    let next = file.symbol_after(start.entry);
    let Some(Symbol { module, name, .. }) = next.as_deref().and_then(Symbol::parse) else {
        let Origin { module, table, .. } = origin?;
        let table = table.strip_suffix("_info").unwrap_or(&table);
        return Some(format!("{module}.{{{sort} {table}}}"));
    };
    if described.name.is_empty() || is_label(&described.name) {
        return Some(format!("{module}.{{{sort} near {name}}}"));
    }
    let unit = file.unit_path(start.entry);
    let is_known = |module: &str| modules.get_or_init(|| modules_of(file)).contains(module);
    let inlined = unit.and_then(|unit| module_inlined(&described.file, &unit, is_known));
    let module = inlined.unwrap_or(module);
    Some(format!("{module}.{}{suffix}", described.name))
}

fn modules_of(file: &FileNames) -> FxHashSet<String> {
    let symbols = file
        .functions()
        .filter_map(|it| Symbol::parse(&it.system_name));
    symbols.map(|it| it.module).collect()
}

/// The module of a source file, unless it is the one that was being compiled. A path does not say
/// which of its folders are part of the module's name, so only those of a known module count.
fn module_inlined(source: &str, unit: &str, is_known: impl Fn(&str) -> bool) -> Option<String> {
    let source = Path::new(source);
    (source != Path::new(unit)).then_some(())?;
    let source = source.with_extension("");
    let parts = source.iter().rev().map_while(|it| it.to_str());
    let mut parts = Vec::from_iter(parts.take_while(|it| it.starts_with(char::is_uppercase)));
    parts.reverse();
    let mut endings = (0..parts.len()).map(|first| parts[first..].join("."));
    let known = endings.find(|it| is_known(it));
    known.or_else(|| parts.last().map(|&it| it.into()))
}

/// Whether a name is one that the code generator made up, such as `c3mn` or `sat_s3kX_info`.
fn is_label(name: &str) -> bool {
    let unique = match name.strip_suffix("_info") {
        Some(stem) if stem.starts_with(char::is_uppercase) => return true,
        Some(stem) => stem.rsplit('_').next().and_then(|it| it.get(1..)),
        None => name.strip_prefix('c'),
    };
    let unique = unique.unwrap_or_default();
    (3..=5).contains(&unique.len())
        && unique.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && (unique.starts_with(|c: char| c.is_ascii_digit()) || unique.len() == 3)
        && !unique.bytes().all(|byte| byte.is_ascii_lowercase())
}

#[test]
fn an_inlined_binding_s_module_takes_no_folder_that_is_not_its_own() {
    let is_known = |it: &str| ["Inlined", "A.Internal", "B.Internal"].contains(&it);
    for (source, unit, module) in [
        ("/Programs/Inlined.hs", "/Programs/Main.hs", Some("Inlined")),
        (
            "/App/A/Internal.hs",
            "/App/B/Internal.hs",
            Some("A.Internal"),
        ),
        ("/App/A/Internal.hs", "/App/Internal.hs", Some("A.Internal")),
        ("/App/B/Internal.hs", "/App/./B/Internal.hs", None),
        ("/App/Gone/Away.hs", "/App/Main.hs", Some("Away")),
        ("/App/script.hs", "/App/Main.hs", None),
    ] {
        assert_eq!(module_inlined(source, unit, is_known).as_deref(), module);
    }
}
