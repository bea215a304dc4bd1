//! CRuby.

mod abi;
mod arch;

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use rootward_elf::ElfFile;
use rootward_profile::Language;
use rootward_symbols::FunctionBounds;
use rootward_unwind::state::Descriptor;
use rootward_unwind::{FileId, Item};
use rustc_hash::FxHashSet;

use self::abi::{RUBY_INSTANCE, RUBY_SINGLETON, RubyLayout};
use super::sources::{Dialect, Sources};
use super::symbols::{Symbols, initial_value, mentions};
use super::{
    ItemRole, OpenResult, PresentContext, PresentedFrame, Runtime, RuntimeFile, RuntimeProcess,
    Setup,
};
use crate::process::Lifetime;
use crate::runtimes::functions::{decode, decode_parts, part_at, tail_call};

const VERSION: &str = "ruby_api_version";
const VERSIONS: RangeInclusive<[u32; 2]> = [3, 1]..=[4, 0];
/// The offset of `classpath` in a class, in Ruby 3.4 and 4.0.
const CLASS_PATH: u32 = 152;
const DIALECT: Dialect = Dialect {
    language: Language::Ruby,
    spell,
    plumbing: "vm_ rb_vm_ invoke_ rb_yield rb_call0 rb_funcall jit_exec",
    entry_frames: 1,
    runs_main: None,
    block: None,
};

struct Ruby(Sources);

struct Interpreter(Descriptor);

pub(super) fn new(setup: Setup) -> Box<dyn Runtime> {
    Box::new(Ruby(Sources::new(setup, DIALECT)))
}

impl Runtime for Ruby {
    fn recognises(&self, _path: &Path, elf: &ElfFile) -> bool {
        mentions(elf, &[VERSION])
    }

    fn open(&self, _path: &Path, elf: &ElfFile) -> OpenResult {
        let symbols = Symbols::read(elf);
        let Some(version) = symbols
            .address(VERSION)
            .ok()
            .and_then(|at| initial_value(elf, at))
        else {
            return Ok(None);
        };
        Ok(Some(Arc::new(Interpreter(describe(
            elf, &symbols, version,
        )?))))
    }

    fn role_of(&self, _item: Item) -> ItemRole {
        ItemRole::Generated
    }

    fn present(&self, stack: &mut Vec<PresentedFrame>, context: &mut PresentContext<'_>) {
        self.0.present(stack, context);
    }

    fn release(&self, _gone: &FxHashSet<FileId>) {
        self.0.release();
    }
}

/// A block's label is `block in method`, and the class goes before the method.
fn spell(class: &str, label: &str, kind: u32) -> String {
    let (within, method) = label.split_at(label.rfind(" in ").map_or(0, |at| at + 4));
    // Such as `<main>` or `<class:Item>`, but not the operator `<=>`.
    let is_body = method.starts_with('<') && method.len() > 3;
    let is_named = !class.is_empty() && !class.starts_with('#') && !is_body;
    match kind {
        RUBY_INSTANCE if is_named => format!("{within}{class}#{method}"),
        RUBY_SINGLETON if is_named => format!("{within}{class}.{method}"),
        _ => label.into(),
    }
}

fn describe(elf: &ElfFile, symbols: &Symbols<'_>, version: [u32; 2]) -> Result<Descriptor, String> {
    if !VERSIONS.contains(&version) {
        let [major, minor] = version;
        return Err(format!(
            "it is Ruby {major}.{minor}, and rootward knows 3.1 to 4.0"
        ));
    }
    let bounds = FunctionBounds::read([elf].into_iter());
    let code_of = |name| decode(elf, &part_at(elf, &bounds, symbols.address(name).ok()?)?);
    let lacks = |what| format!("its code does not show where {what}");

    let requested = || arch::context(&code_of("rb_profile_frames")?, elf);
    let context = symbols
        .thread_local("ruby_current_ec")
        .ok()
        .or_else(requested);
    let (context_kind, context) = context.ok_or_else(|| lacks("a thread's frames are"))?;
    let names = || {
        let lookup = code_of("rb_id2str")?;
        let callee = tail_call(&lookup).and_then(|at| decode(elf, &part_at(elf, &bounds, at)?));
        arch::last_operator(&lookup).zip(arch::table_of_ids(&callee.unwrap_or(lookup)))
    };
    let (last_operator, ids) = names().ok_or_else(|| lacks("its symbols are"))?;
    let attached = || arch::field_loaded(&code_of("rb_class_attached_object")?);
    let attached = (version >= [3, 4]).then(attached).flatten();
    let layout = RubyLayout {
        context,
        context_kind,
        ids,
        last_operator,
        frame_size: if version < [3, 3] { 64 } else { 56 },
        instructions: if version < [3, 2] { 120 } else { 112 },
        packs_lengths: u32::from(version < [3, 2]),
        class_path: attached.map_or(0, |_| CLASS_PATH),
        attached: attached.unwrap_or(0),
        pushes_early: u32::from(version < [3, 2]),
    };

    let evaluator = symbols
        .address("rb_vm_exec")
        .ok()
        .or_else(|| tail_call(&code_of("rb_iseq_eval")?));
    let evaluator = evaluator.and_then(|at| part_at(elf, &bounds, at));
    let mut parts = vec![evaluator.ok_or_else(|| lacks("its evaluator is"))?];
    decode_parts(elf, &mut parts).ok_or("its evaluator cannot be read")?;
    Ok(Descriptor::of_evaluator(elf, &parts, &layout))
}

impl RuntimeFile for Interpreter {
    fn descriptor(&self) -> Descriptor {
        self.0
    }

    fn follow(
        &self,
        _: &Arc<Lifetime>,
        _tid: u32,
        load_bias: u64,
    ) -> Option<Arc<dyn RuntimeProcess>> {
        Some(Arc::new(Descriptor {
            claims_without_cfi: 1,
            ..Descriptor::of_process(load_bias)
        }))
    }
}
