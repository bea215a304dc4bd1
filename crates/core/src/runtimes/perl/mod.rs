//! Perl 5.

mod abi;
mod arch;

use std::path::Path;
use std::sync::Arc;

use rootward_elf::ElfFile;
use rootward_profile::Language;
use rootward_unwind::state::Descriptor;
use rootward_unwind::{FileId, Item};
use rustc_hash::FxHashSet;

use self::abi::{PERL_EVAL, PERL_MAIN, PERL_SORT, PERL_SUB, PerlLayout};
use super::sources::{Dialect, Sources};
use super::symbols::{Symbols, initial_value, mentions};
use super::{ItemRole, OpenResult, PresentContext, PresentedFrame, Runtime, Setup};
use crate::runtimes::functions::decode;

const EVALUATOR: &str = "Perl_runops_standard";
const SORT: &str = "(sort)";
const VERSIONS: std::ops::RangeInclusive<u8> = 36..=44;
const DIALECT: Dialect = Dialect {
    language: Language::Perl,
    spell,
    plumbing: "Perl_call_ Perl_pp_entersub S_sortcv",
    // C may put an `eval` around its call.
    entry_frames: 2,
    runs_main: Some("perl_run"),
    block: Some(SORT),
};

struct Perl(Sources);

pub(super) fn new(setup: Setup) -> Box<dyn Runtime> {
    Box::new(Perl(Sources::new(setup, DIALECT)))
}

impl Runtime for Perl {
    fn recognises(&self, _path: &Path, elf: &ElfFile) -> bool {
        mentions(elf, &[EVALUATOR])
    }

    fn open(&self, _path: &Path, elf: &ElfFile) -> OpenResult {
        let symbols = Symbols::read(elf);
        if symbols.address(EVALUATOR).is_err() {
            return Ok(None);
        }
        Ok(Some(Arc::new(describe(elf, &symbols)?)))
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

fn spell(package: &str, name: &str, kind: u32) -> String {
    match kind {
        PERL_MAIN => "(main)".into(),
        PERL_EVAL => "(eval)".into(),
        PERL_SORT => SORT.into(),
        PERL_SUB if !package.is_empty() => format!("{package}::{name}"),
        _ => name.into(),
    }
}

fn describe(elf: &ElfFile, symbols: &Symbols<'_>) -> Result<Descriptor, String> {
    let version = initial_value(elf, symbols.address("PL_version")?).unwrap_or(0);
    if !VERSIONS.contains(&version) {
        return Err(format!(
            "it is Perl 5.{version}, and rootward knows 5.36 to 5.44"
        ));
    }
    let (context_kind, context) = symbols
        .thread_local("PL_current_context")
        .map_err(|_| "it is built without threads")?;
    let caller = decode(elf, &symbols.function("Perl_caller_cx")?[0]);
    let stack_info = caller.and_then(|code| arch::stack_info(&code));
    let stack_info = stack_info.ok_or("its code does not show where its frames are")?;
    let layout = PerlLayout {
        context,
        context_kind,
        stack_info,
    };
    Ok(Descriptor::of_evaluator(
        elf,
        &symbols.function(EVALUATOR)?,
        &layout,
    ))
}
