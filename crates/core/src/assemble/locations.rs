//! Symbolizes frames, and interns them as the profile's locations.

use rootward_elf::FileOffset;
use rootward_profile::{CodeKind, Function, Language, Line, Location, Module};
use rootward_symbols::Names;
use rootward_unwind::{FileId, Frame};

use super::Assembler;
use super::stored::stored_segments;
use crate::symbolize::{lines_of, stand_in};

/// The function name and the module name of generated code that has no symbol.
pub(super) const ANONYMOUS: &str = "[anon]";
/// The module name of a runtime's frames whose names could not be read.
pub(super) const UNREAD: &str = "[unread]";

impl Assembler<'_> {
    pub(super) fn kernel_location(&mut self, address: u64) -> u32 {
        *self.kernel_frames.entry(address).or_insert_with(|| {
            let frame = self.symbolizer.kernel_frame(address);
            let module = self.builder.module(Module {
                path: frame.module,
                build_id: frame.identity.map(|id| id.to_string()).unwrap_or_default(),
                kind: CodeKind::Kernel,
            });
            let function = frame.name.map(|name| self.builder.function(named(name)));
            self.builder.location(Location {
                module: Some(module),
                offset: frame.offset,
                lines: Vec::from_iter(function.map(|function| Line { function, line: 0 })),
            })
        })
    }

    /// The location of a user frame, as the walker packs it.
    pub fn user_location(&mut self, packed: u64) -> u32 {
        if let Some(&known) = self.user_frames.get(&packed) {
            return known;
        }
        let location = match Frame::unpack(packed) {
            Frame::Recursion => self.builder.marker("[recursion]"),
            Frame::Anonymous(address) => {
                self.generated_location(ANONYMOUS, stand_in(ANONYMOUS.into()), 0, Some(address))
            }
            Frame::File(id, offset) => self.file_location(id, offset, None, None),
            Frame::Item(_) => self.builder.marker("[unknown]"),
        };
        self.user_frames.insert(packed, location);
        location
    }

    /// A key that is equal for locations that look the same to a reader: their functions and lines,
    /// or the location's own index if it has none.
    pub fn source_place(&self, location: u32) -> (Vec<Line>, Option<u32>) {
        let lines = self.builder.lines(location);
        (lines.to_vec(), lines.is_empty().then_some(location))
    }

    /// A location in JIT-compiled or interpreted code. If it has no address, one is made up from
    /// its function and line, since some tools merge locations that share an address.
    pub(super) fn generated_location(
        &mut self,
        module: &str,
        function: Function,
        line: u32,
        address: Option<u64>,
    ) -> u32 {
        let module = self.builder.module(Module {
            path: module.into(),
            build_id: String::new(),
            kind: CodeKind::Jit,
        });
        let function = self.builder.function(function);
        self.builder.location(Location {
            module: Some(module),
            offset: address.unwrap_or(u64::from(function) << 32 | u64::from(line)),
            lines: vec![Line { function, line }],
        })
    }

    pub(super) fn file_location(
        &mut self,
        id: FileId,
        offset: FileOffset,
        names: Option<Names>,
        language: Option<Language>,
    ) -> u32 {
        let symbolizer = &mut *self.symbolizer;
        let Some(contents) = symbolizer.catalog.get(id) else {
            return self.builder.marker("[unknown]");
        };
        let module = Module {
            path: contents.path.to_string_lossy().into_owned(),
            build_id: contents
                .identity
                .as_ref()
                .map(ToString::to_string)
                .unwrap_or_default(),
            kind: CodeKind::Native,
        };
        let lines = if contents.identity.is_some() {
            let names = names.unwrap_or_else(|| symbolizer.names(&contents, offset));
            lines_of(names, &module, |function| {
                self.builder.function(Function {
                    language,
                    ..function
                })
            })
        } else {
            let name = format!("{}+{:#x} [file unavailable]", module.base_name(), offset.0);
            let function = self.builder.function(stand_in(name));
            vec![Line { function, line: 0 }]
        };
        let module = *self.modules.entry(id).or_insert_with(|| {
            let module = self.builder.module(module);
            self.builder.segments(
                module,
                contents
                    .elf
                    .as_ref()
                    .map(stored_segments)
                    .unwrap_or_default(),
            );
            module
        });
        self.builder.location(Location {
            module: Some(module),
            offset: offset.0,
            lines,
        })
    }
}

/// A function whose display name and system name are the same.
pub(super) fn named(name: String) -> Function {
    Function {
        system_name: name.clone(),
        name,
        ..Function::default()
    }
}
