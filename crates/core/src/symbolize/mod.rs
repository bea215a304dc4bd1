//! Symbolizes frames, and counts those that stay unnamed.

mod coverage;
mod kernel;
mod symbolizer;

pub(crate) use coverage::coverage;
use rootward_profile::{Function, Line, Module};
use rootward_symbols::Names;
pub(crate) use symbolizer::Symbolizer;

/// What is shown in place of a function that has no name.
pub(crate) fn stand_in(name: String) -> Function {
    Function {
        name,
        ..Function::default()
    }
}

/// A frame's lines in a profile. Code with no name goes by its function's start, if that is known.
pub(crate) fn lines_of(
    names: Names,
    module: &Module,
    mut intern: impl FnMut(Function) -> u32,
) -> Vec<Line> {
    // A runtime may supply its own placeholder name, which gets no system name.
    let is_stand_in = names.function_start.is_some();
    let unnamed = names.function_start.filter(|_| names.frames.is_empty());
    let unnamed = unnamed.map(|start| {
        (
            stand_in(format!("{}+{:#x}", module.base_name(), start.0)),
            0,
        )
    });
    let named = names.frames.into_iter().map(|frame| {
        let function = Function {
            system_name: match frame.system_name.is_empty() && !is_stand_in {
                true => frame.name.clone(),
                false => frame.system_name,
            },
            name: frame.name,
            file: frame.file,
            language: None,
        };
        (function, frame.line)
    });
    let lines = named.chain(unnamed).map(|(function, line)| Line {
        function: intern(function),
        line,
    });
    lines.collect()
}
