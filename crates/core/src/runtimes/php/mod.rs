//! PHP.

mod abi;
mod arch;

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rootward_elf::ElfFile;
use rootward_profile::Language;
use rootward_unwind::state::Descriptor;
use rootward_unwind::{FileId, Item};
use rustc_hash::FxHashSet;

use self::abi::{PHP_FUNCTION, PHP_INCLUDED, PHP_MAIN, PHP_REGEXP, PhpLayout};
use super::sources::{Dialect, Sources};
use super::symbols::{Symbols, mentions};
use super::{
    ItemRole, OpenResult, PresentContext, PresentedFrame, Runtime, RuntimeFile, RuntimeProcess,
    Setup,
};
use crate::modules::is_shared_memory;
use crate::process::{AddressSpace, Lifetime};
use crate::runtimes::functions::{decode, decode_parts};

const EVALUATOR: &str = "execute_ex";
const FILE_GETTER: &str = "zend_get_executed_filename_ex";
/// What calls the JIT's code, in a PHP that has PCRE built in.
const BUNDLED_MATCHER: &str = "php_pcre2_jit_match";
const DIALECT: Dialect = Dialect {
    language: Language::Php,
    spell,
    plumbing: "zend_call_function zend_call_known zend_execute ZEND_DO_ zend_generator_resume",
    entry_frames: 1,
    runs_main: None,
    block: None,
};

struct Php {
    number: u32,
    sources: Sources,
    regexp: Arc<rootward_symbols::Frame>,
}

struct Interpreter {
    descriptor: Descriptor,
    layout: PhpLayout,
}

struct Process {
    layout: PhpLayout,
    load_bias: u64,
}

pub(super) fn new(setup: Setup) -> Box<dyn Runtime> {
    let regexp = rootward_symbols::Frame {
        name: "[regular expression]".into(),
        ..Default::default()
    };
    Box::new(Php {
        number: setup.number,
        sources: Sources::new(setup, DIALECT),
        regexp: regexp.into(),
    })
}

impl Runtime for Php {
    fn recognises(&self, _path: &Path, elf: &ElfFile) -> bool {
        mentions(elf, &[FILE_GETTER])
    }

    fn open(&self, _path: &Path, elf: &ElfFile) -> OpenResult {
        let symbols = Symbols::read(elf);
        if symbols.address(FILE_GETTER).is_err() {
            return Ok(None);
        }
        Ok(Some(Arc::new(describe(elf, &symbols)?)))
    }

    fn role_of(&self, _item: Item) -> ItemRole {
        ItemRole::Generated
    }

    fn present(&self, stack: &mut Vec<PresentedFrame>, context: &mut PresentContext<'_>) {
        self.sources.present(stack, context);
        for shown in stack
            .iter_mut()
            .filter(|it| it.value_of(self.number) == Some((PHP_REGEXP, 0)))
        {
            *shown = PresentedFrame::Source(self.regexp.clone(), Language::Php);
        }
    }

    fn release(&self, _gone: &FxHashSet<FileId>) {
        self.sources.release();
    }
}

fn spell(class: &str, name: &str, kind: u32) -> String {
    // An anonymous class's name goes on with a zero and where it was declared.
    match (kind, class.split('\0').next().unwrap_or_default()) {
        (PHP_MAIN, _) => "{main}".into(),
        (PHP_INCLUDED, _) => "{include}".into(),
        (PHP_FUNCTION, class) if !class.is_empty() => format!("{class}::{name}"),
        _ => name.into(),
    }
}

fn describe(elf: &ElfFile, symbols: &Symbols<'_>) -> Result<Interpreter, String> {
    let globals = symbols
        .address("executor_globals")
        .map_err(|_| "it is a thread-safe build (ZTS)")?;
    // PHP 7.4 brought weak references, and the flags of frames that the steps know.
    symbols
        .address("zend_ce_weakref")
        .map_err(|_| "it is older than PHP 7.4")?;
    let getter = decode(elf, &symbols.function(FILE_GETTER)?[0]);
    let loaded = arch::offsets_loaded(&getter.unwrap_or_default(), globals);
    // `current_execute_data` in the globals, and a function's `filename`, move between releases.
    let find = |range: Range<u64>| loaded.iter().copied().find(|it| range.contains(it));
    let offsets = find(400..800).zip(find(112..256));
    let (current, file_name) = offsets.ok_or("its code does not show where its frames are")?;

    let mut parts = symbols.whole_function(EVALUATOR)?;
    let code = decode_parts(elf, &mut parts).ok_or("its evaluator cannot be read")?;
    let (evaluator_return, evaluator_fp) = arch::frame(&code);
    let bundled = symbols.object(BUNDLED_MATCHER).unwrap_or_default();
    let layout = PhpLayout {
        current: globals.wrapping_add(current),
        file_name: file_name as u32,
        evaluator_return,
        evaluator_fp,
        pcre_start: bundled.start,
        pcre_size: bundled.end - bundled.start,
        ..PhpLayout::default()
    };
    Ok(Interpreter {
        descriptor: Descriptor::of_evaluator(elf, &parts, &layout),
        layout,
    })
}

impl RuntimeFile for Interpreter {
    fn descriptor(&self) -> Descriptor {
        self.descriptor
    }

    fn follow(
        &self,
        _lifetime: &Arc<Lifetime>,
        _tid: u32,
        load_bias: u64,
    ) -> Option<Arc<dyn RuntimeProcess>> {
        let layout = self.layout;
        Some(Arc::new(Process { layout, load_bias }))
    }
}

impl RuntimeProcess for Process {
    fn claims(&self, space: &AddressSpace) -> Option<Descriptor> {
        let mut layout = self.layout;
        layout.pcre_start = layout.pcre_start.wrapping_add(self.load_bias);
        for mapping in space.iter() {
            let path = mapping.backing.path().unwrap_or(Path::new(""));
            let name = path.file_name().unwrap_or_default();
            let extent = (mapping.range.start, mapping.range.end - mapping.range.start);
            // The JIT's buffer is a part of opcache's shared memory.
            if is_shared_memory(path) {
                (layout.jit_start, layout.jit_size) = extent;
            } else if name.as_bytes().starts_with(b"libpcre2-8") {
                (layout.pcre_start, layout.pcre_size) = extent;
            }
        }
        let mut descriptor = Descriptor::of_process(self.load_bias);
        descriptor.claims_without_cfi = 1;
        descriptor.set_constants(&layout);
        Some(descriptor)
    }
}
