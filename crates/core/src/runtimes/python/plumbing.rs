//! Tells the interpreter's plumbing from C code that does real work. Plumbing only relays calls or
//! serves the evaluation loop, and showing it would split one Python function into many boxes.

use rootward_elf::flow::direct_calls;
use rootward_elf::{ElfAddress, FileOffset};
use rootward_unwind::FileId;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::modules::ModuleFile;
use crate::symbolize::Symbolizer;

/// The starts of the names of functions that relay calls, or that set frames up and take them down.
const PREFIXES: &str = "_PyEval_Eval _PyEval_Vector _PyEval_Frame _PyEvalFrame PyEval_Eval \
    _PyFrame_ _PyThreadState_PushFrame _PyThreadState_PopFrame _TAIL_CALL_ \
    PyObject_Call _PyObject_Call _PyObject_FastCall _PyObject_MakeTpCall PyCFunction_Call \
    PyGen_am_send PyIter_Send";
/// Whole names, since a program that embeds Python may have functions that begin alike.
const STATICS: &str = "initialize_locals object_vacall call_function do_call_core cfunction_call \
    slot_tp_call slot_tp_init type_call gen_send_ex gen_send_ex2 gen_iternext \
    py_trampoline_evaluator run_eval_code_obj run_mod";
/// So do functions with this in their name, in any letter case.
const RELAY: &str = "_vectorcall";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Plumbing,
    /// It has no name to go by. It is plumbing if it leads to more Python code.
    Nameless,
    /// The same, and the evaluation loop calls it directly.
    Helper,
    Work,
}

#[derive(Default)]
pub(super) struct Plumbing {
    kinds: FxHashMap<(FileId, FileOffset), Kind>,
    /// Where the functions start that each interpreter's evaluation function calls directly.
    helpers: FxHashMap<FileId, FxHashSet<FileOffset>>,
}

impl Plumbing {
    /// What a frame of an interpreter's file is.
    pub(super) fn kind(
        &mut self,
        symbolizer: &mut Symbolizer,
        file: &ModuleFile,
        offset: FileOffset,
    ) -> Kind {
        *self.kinds.entry((file.id, offset)).or_insert_with(|| {
            let names = symbolizer.names(file, offset);
            if let Some(function) = names.frames.last() {
                return if is_plumbing(&function.name) {
                    Kind::Plumbing
                } else {
                    Kind::Work
                };
            }
            // Builtins and the operations of types are reached through pointers. What the loop
            // calls directly, with no exported name, may be a part of it that was not inlined.
            let helpers = self
                .helpers
                .entry(file.id)
                .or_insert_with(|| helpers_of(file));
            let is_helper = names.function_start.is_some_and(|it| helpers.contains(&it));
            let is_loop = file.rules_in_use().is_some_and(|it| it.is_claimed(offset));
            match (is_loop, is_helper) {
                (true, _) => Kind::Plumbing,
                (_, true) => Kind::Helper,
                _ => Kind::Nameless,
            }
        })
    }

    pub(super) fn release(&mut self, gone: &FxHashSet<FileId>) {
        self.kinds.clear();
        self.helpers.retain(|id, _| !gone.contains(id));
    }
}

fn is_plumbing(name: &str) -> bool {
    let lowercase = name.to_lowercase().replace("pyvectorcall", RELAY);
    PREFIXES.split(' ').any(|it| name.starts_with(it))
        || STATICS.split(' ').any(|it| name == it)
        || lowercase.contains(RELAY)
        || lowercase.starts_with("vectorcall_")
}

fn helpers_of(file: &ModuleFile) -> FxHashSet<FileOffset> {
    let descriptor = file.rules_in_use().and_then(|it| it.descriptor());
    let Some((elf, descriptor)) = file.intact().zip(descriptor) else {
        return FxHashSet::default();
    };
    let calls = descriptor.claims.iter().flat_map(|part| {
        let start = part.start.wrapping_add(descriptor.code_shift);
        direct_calls(
            elf,
            ElfAddress(start)..ElfAddress(start.saturating_add(part.size)),
        )
    });
    calls
        .filter_map(|(_, callee)| elf.offset_of(callee))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_embedding_programs_functions_are_no_plumbing() {
        for name in [
            "run_mod",
            "_PyVectorcall_Call",
            "vectorcall_method",
            "_PyFunction_Vectorcall",
        ] {
            assert!(super::is_plumbing(name), "{name}");
        }
        for name in ["run_model", "type_callback", "call_function_table"] {
            assert!(!super::is_plumbing(name), "{name}");
        }
    }
}
