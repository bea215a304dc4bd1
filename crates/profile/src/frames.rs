//! Turns a location into the frames that are displayed for it.

use std::borrow::Cow;

use crate::{CodeKind, Language, Location, Module, Profile};

/// One frame as it is shown. Its text is raw: see [`printable`](crate::printable).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DisplayFrame<'a> {
    /// The function, a marker's text, or `FILE+0xOFFSET`.
    pub name: Cow<'a, str>,
    /// Its name as its file spells it, or empty.
    pub system_name: &'a str,
    /// What sort of code it is; `None` for a marker.
    pub kind: Option<CodeKind>,
    /// Its language, if that is known.
    pub language: Option<Language>,
    /// Whether it was inlined into the next frame.
    pub inlined: bool,
    /// Its source file, or empty.
    pub file: &'a str,
    /// Its source line, or 0.
    pub line: u32,
    /// The module that it lies in.
    pub module: Option<&'a Module>,
}

impl<'a> DisplayFrame<'a> {
    /// The base name of its module, or empty. A Python file also keeps its directory's name.
    pub fn module_name(&self) -> &'a str {
        match (self.module, self.language) {
            (Some(module), Some(Language::Python)) => last_parts(&module.path, 2),
            (module, _) => module.map_or("", Module::base_name),
        }
    }

    /// Its name, which in a managed language is `function (FILE:LINE)`.
    pub fn name_with_line(&self) -> Cow<'a, str> {
        let file = match self.language {
            Some(Language::Python) => python_file_name(self.file),
            Some(Language::JavaScript) if self.file.starts_with("node:") => self.file,
            Some(language) if language != Language::Haskell && !self.file.is_empty() => {
                last_parts(self.file, 1)
            }
            _ => return self.name.clone(),
        };
        let name = self.name.strip_suffix(crate::LIKELY).unwrap_or(&self.name);
        let mark = &self.name[name.len()..];
        match self.line {
            0 => format!("{name} ({file}){mark}").into(),
            line => format!("{name} ({file}:{line}){mark}").into(),
        }
    }
}

/// An installed Python file, from its package down. Of any other the path does not tell where the
/// package starts, so only `__init__.py` and `__main__.py` keep their folder.
fn python_file_name(path: &str) -> &str {
    let in_library = || Some(path.rsplit_once("/lib/python3")?.1.split_once('/')?.1);
    let installed = ["/site-packages/", "/dist-packages/"].map(|it| path.rsplit_once(it));
    let installed = installed.into_iter().find_map(|it| Some(it?.1));
    let is_common = path.ends_with("/__init__.py") || path.ends_with("/__main__.py");
    (installed.or_else(in_library))
        .unwrap_or_else(|| last_parts(path, if is_common { 2 } else { 1 }))
}

fn last_parts(path: &str, count: usize) -> &str {
    let slash = path.rmatch_indices('/').nth(count - 1);
    slash.map_or(path, |(at, _)| &path[at + 1..])
}

/// Guesses whether a name is a marker's, for formats that do not flag markers.
pub(crate) fn looks_like_marker(name: &str) -> bool {
    name == "--" || (name.starts_with('[') && name.ends_with(']'))
}

impl Module {
    /// The last part of its path.
    pub fn base_name(&self) -> &str {
        self.path
            .rsplit_once('/')
            .map_or(&self.path, |(_, name)| name)
    }
}

impl Profile {
    /// The frames to show for one location, innermost first. There is always at least one.
    pub fn frames(
        &self,
        location: u32,
    ) -> impl DoubleEndedIterator<Item = DisplayFrame<'_>> + ExactSizeIterator {
        let location = &self.locations[location as usize];
        let module = location.module.map(|index| &self.modules[index as usize]);
        let kind = module.map_or(CodeKind::Native, |module| module.kind);
        let count = location.lines.len().max(1);
        (0..count).map(move |index| {
            let Some(line) = location.lines.get(index) else {
                let file = module.map_or("[unknown]", Module::base_name);
                return DisplayFrame {
                    name: format!("{file}+{:#x}", location.offset).into(),
                    system_name: "",
                    kind: Some(kind),
                    language: None,
                    inlined: false,
                    file: "",
                    line: 0,
                    module,
                };
            };
            let function = &self.functions[line.function as usize];
            // Other profilers omit the module of real code too, but then give a symbol or a file.
            let is_marker = module.is_none()
                && count == 1
                && function.system_name.is_empty()
                && function.file.is_empty();
            let name = if function.name.is_empty() {
                &function.system_name
            } else {
                &function.name
            };
            DisplayFrame {
                name: name.into(),
                system_name: &function.system_name,
                kind: (!is_marker).then_some(kind),
                language: function.language,
                inlined: index + 1 < count,
                file: &function.file,
                line: line.line,
                module,
            }
        })
    }

    /// Whether `location` has a true name, and not a stand-in such as `FILE+0xOFFSET`.
    pub fn is_named(&self, location: &Location) -> bool {
        let mut functions =
            (location.lines.iter()).map(|line| &self.functions[line.function as usize]);
        functions.any(|function| !function.system_name.is_empty() || !function.file.is_empty())
    }

    /// Whether `location` is the `--` between a sleeper's frames and its waker's.
    pub(crate) fn is_waker_divider(&self, location: u32) -> bool {
        self.locations[location as usize].module.is_none()
            && self
                .frames(location)
                .all(|frame| frame.kind.is_none() && frame.name == "--")
    }
}
