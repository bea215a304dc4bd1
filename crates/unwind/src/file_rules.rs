//! All of one file's rules: those from its CFI, and those derived where the CFI has gaps.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rootward_elf::{Architecture, ElfFile, FileOffset};

use crate::derive::{Derived, Deriver};
use crate::rule::{RULE_DECLINED, RULE_UNKNOWN, Rule};
use crate::state::Descriptor;
use crate::{Cfi, Table};

/// Rules that were derived for one run of code.
pub struct DerivedTable {
    /// The code that they cover.
    pub range: Range<FileOffset>,
    /// The rules.
    pub table: Table,
    functions: Vec<Range<FileOffset>>,
}

/// All of one file's rules: those from its CFI, and those derived where the CFI has gaps.
pub struct FileRules {
    elf: ElfFile,
    table: Table,
    descriptor: Option<Descriptor>,
    /// Read again only if a rule needs the full evaluator, which few do.
    cfi: OnceLock<Cfi>,
    deriver: OnceLock<Mutex<Deriver>>,
    /// In order of offset.
    derived: Mutex<Vec<Arc<DerivedTable>>>,
}

impl FileRules {
    /// Takes the file, and the table of its CFI.
    pub fn new(elf: ElfFile, table: Table) -> Self {
        Self {
            elf,
            table,
            descriptor: None,
            cfi: OnceLock::new(),
            deriver: OnceLock::new(),
            derived: Mutex::default(),
        }
    }

    /// Sets the descriptor, so that its runtime is asked to unwind the frames that it claims.
    pub fn with_descriptor(self, descriptor: Option<Descriptor>) -> Self {
        Self { descriptor, ..self }
    }

    /// What the file's runtime knows of it, if it has one.
    pub fn descriptor(&self) -> Option<&Descriptor> {
        self.descriptor.as_ref()
    }

    /// Whether the file's runtime is asked about frames at `offset`.
    pub fn is_claimed(&self, offset: FileOffset) -> bool {
        self.descriptor().is_some_and(|descriptor| {
            descriptor.has_in_range(offset.0)
                || descriptor.claims_without_cfi != 0
                    && self.table.lookup(offset).kind == RULE_UNKNOWN
        })
    }

    /// The file.
    pub fn elf(&self) -> &ElfFile {
        &self.elf
    }

    /// The table of the file's CFI.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The tables derived so far, in order of offset.
    pub fn derived(&self) -> Vec<Arc<DerivedTable>> {
        self.lock().clone()
    }

    /// How many tables have been derived so far.
    pub fn derived_count(&self) -> usize {
        self.lock().len()
    }

    /// The rule at `offset`. Where there is no CFI, the code around it is examined, once.
    pub fn rule_at(&self, offset: FileOffset) -> Rule {
        let rule = self.table.lookup(offset);
        if rule.kind != RULE_UNKNOWN {
            return rule;
        }
        let mut derived = self.lock();
        let index = derived.partition_point(|part| part.range.end <= offset);
        if derived
            .get(index)
            .is_none_or(|part| offset < part.range.start)
        {
            let Some(part) = self.derive(offset) else {
                return Rule::of_kind(RULE_DECLINED);
            };
            derived.insert(index, Arc::new(part));
        }
        derived[index].table.lookup(offset)
    }

    /// Where the function at `offset` starts, if deriving rules has shown that.
    pub fn derived_function_start(&self, offset: FileOffset) -> Option<FileOffset> {
        let derived = self.lock();
        let part = derived.get(derived.partition_point(|part| part.range.end <= offset))?;
        let function = part.functions.iter().find(|f| f.contains(&offset))?;
        Some(function.start)
    }

    pub(crate) fn cfi(&self) -> &Cfi {
        self.cfi.get_or_init(|| Cfi::read(&self.elf))
    }

    fn derive(&self, offset: FileOffset) -> Option<DerivedTable> {
        (self.elf.architecture() == Some(Architecture::NATIVE)).then_some(())?;
        let deriver = self
            .deriver
            .get_or_init(|| Mutex::new(Deriver::new(&self.elf)));
        let mut deriver = deriver.lock().unwrap_or_else(PoisonError::into_inner);
        let Derived {
            range,
            rows,
            functions,
        } = deriver.rules_around(&self.table, offset)?;
        let end = (range.end, Rule::of_kind(RULE_UNKNOWN));
        Some(DerivedTable {
            table: Table::from_rows(rows.into_iter().chain([end])).ok()?,
            range,
            functions,
        })
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Arc<DerivedTable>>> {
        self.derived.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
