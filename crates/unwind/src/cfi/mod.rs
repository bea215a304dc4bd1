//! What a file itself says of its frames: `.eh_frame`, Go's function table and `.debug_frame`.

mod evaluate;
mod go;
mod greenlet;
mod landing;
pub(crate) mod libc;
mod outline;
mod reduce;
pub(crate) mod section;
pub(crate) mod span;

use std::fmt;
use std::sync::OnceLock;

use gimli::RegisterRule;
use rootward_elf::{Abi, Architecture, ElfFile, FileOffset};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use self::go::GoFunctions;
pub use self::go::{FoundGoFunction, find_go_functions, is_go};
use self::outline::Outline;
use self::reduce::reduce;
use self::section::{Context, FrameSection};
use self::span::{CodeMap, Fixed, Origin, Span};
use crate::Ending;
use crate::arch::libc_signatures;
use crate::rule::{RULE_UNKNOWN, Rule};
use crate::table::{Builder, Table};

/// The largest section that is read.
const SECTION_LIMIT: u64 = 256 << 20;
/// The most functions that are taken from one section.
const FUNCTION_LIMIT: usize = 1 << 22;
/// The most rows that are decoded for one table, whether or not they are kept.
const WORK_LIMIT: usize = 1 << 25;

/// A file's call frame information. It holds no descriptor of the file.
///
/// Whatever is malformed or past a limit is left out, so that its code has no rule. The limits are
/// 256 MiB and four million functions to a section, 1 MiB to an FDE, and those of [`Table`].
pub struct Cfi {
    abi: Abi,
    /// Another architecture's can only be evaluated.
    is_native: bool,
    code: CodeMap,
    eh_frame: FrameSection,
    debug_frame: FrameSection,
    go: Option<GoFunctions>,
    /// The code whose CFI is known to mislead.
    corrections: Vec<Span>,
    /// Made on first use, which a file whose table is cached may never see.
    spans: OnceLock<Vec<Span>>,
}

/// The frame that a step by the full DWARF rules leads to.
#[derive(Debug, PartialEq, Eq)]
pub struct Caller {
    /// By their DWARF numbers, with the pc last. One that cannot be had is `None`.
    pub registers: Vec<Option<u64>>,
    /// Whether its pc is an instruction that a signal interrupted, and not a return address.
    pub is_interrupted: bool,
}

impl Cfi {
    /// Reads the sections that hold CFI.
    pub fn read(file: &ElfFile) -> Self {
        let is_go = go::is_go(file);
        let architecture = file.architecture().unwrap_or(Architecture::NATIVE);
        let mut cfi = Self {
            abi: architecture.abi(),
            is_native: architecture == Architecture::NATIVE,
            code: CodeMap::of(file),
            eh_frame: FrameSection::eh_frame(file).unwrap_or_default(),
            debug_frame: FrameSection::default(),
            go: is_go.then(|| GoFunctions::read(file)).flatten(),
            corrections: Vec::new(),
            spans: OnceLock::new(),
        };
        // Go's `.debug_frame` is wrong where stacks are switched, and only its table says where.
        if !is_go || cfi.go.is_some() {
            cfi.debug_frame = FrameSection::debug_frame(file).unwrap_or_default();
        }
        let signatures = libc_signatures(architecture);
        if cfi.eh_frame.has_signal_frames() || libc::may_be_in(file) {
            cfi.corrections = libc::find(file, signatures, &cfi.eh_frame, &cfi.find_spans());
        }
        cfi.corrections
            .extend(libc::find_at_entry(file, signatures, &cfi.code));
        if cfi.is_native {
            let landings = landing::find(file, &cfi.eh_frame, &cfi.code);
            cfi.corrections.extend(landings);
        } else {
            // Only our own kind of signal frame has a fixed rule. Another's is read by its CFI.
            (cfi.corrections).retain(|it| !matches!(it.origin, Origin::Fixed(Fixed::Signal)));
        }
        cfi.corrections.extend(greenlet::find(file, &cfi.code));
        cfi
    }

    /// Reduces every row to a rule. Code that no function covers is [`RULE_UNKNOWN`].
    pub fn table(&self) -> Table {
        let mut builder = Builder::default();
        let mut context = Context::new_in();
        let mut rows = Vec::new();
        let mut work = 0;
        for span in self.spans().iter().filter(|_| self.is_native) {
            rows.clear();
            let is_sound = self.decode(span, &mut context, &mut rows).is_some();
            work += rows.len();
            if work > WORK_LIMIT {
                break;
            }
            if !is_sound {
                continue;
            }
            let gap = (span.address + span.size, Rule::of_kind(RULE_UNKNOWN));
            rows.push(gap);
            let mut add = |&(address, rule)| builder.push(span.offset_of(address), rule);
            if rows.iter().try_for_each(&mut add).is_err() {
                break;
            }
        }
        builder.finish()
    }

    /// Steps from the frame at `offset` to its caller by the full DWARF rules. Registers go by
    /// their DWARF numbers, with the pc last, and `read` gives the word at an address.
    ///
    /// `is_interrupted` says that the frame is not in a call. There is no step if no FDE covers
    /// `offset`, or if the caller's pc or stack pointer cannot be had.
    pub fn evaluate(
        &self,
        offset: FileOffset,
        registers: &[Option<u64>],
        is_interrupted: bool,
        read: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Result<Caller, Ending> {
        let span = self.span_at(offset).ok_or(Ending::NoRules)?;
        let (section, entry) = match span.origin {
            Origin::EhFrame(entry) => (&self.eh_frame, entry),
            Origin::DebugFrame(entry) => (&self.debug_frame, entry),
            Origin::Fixed(Fixed::Root) => return Err(Ending::Whole),
            Origin::Go(_) | Origin::Fixed(_) => return Err(Ending::NoRules),
        };
        let address = span.address + (offset.0 - span.offset);
        let (mut caller, mut outline) = (Err(Ending::NoRules), Outline::default());
        let visited = section.visit_rows(entry, &mut Context::new_in(), |row| {
            outline.add(&row, &self.abi);
            if !row.columns.contains(address) {
                return;
            }
            caller = match row.columns.register(row.return_column) {
                Some(RegisterRule::Undefined) => Err(Ending::Whole),
                _ if !self.is_native && may_change_stacks(&row, &self.abi) => Err(Ending::NoRules),
                _ => evaluate::step(&row, &self.abi, registers, read)
                    .map(|registers| Caller {
                        registers,
                        is_interrupted: row.is_signal_frame,
                    })
                    .ok_or(Ending::ComplexRule),
            };
        });
        match visited.is_none()
            || (outline.needs_mending() || is_interrupted && outline.is_true_only_at_calls())
        {
            true => Err(Ending::NoRules),
            false => caller,
        }
    }

    /// Whether the next byte starts a trampoline, which is returned to but never called.
    pub(crate) fn is_before_trampoline(&self, offset: FileOffset) -> bool {
        let origin = self.span_at(offset).map(|it| it.origin);
        matches!(
            origin,
            Some(Origin::Fixed(
                Fixed::BeforeRoot | Fixed::BeforeSignal | Fixed::BeforeDeadEnd
            ))
        )
    }

    /// Feeds `hasher` all that the table depends on.
    pub(crate) fn hash(&self, hasher: &mut Sha256) {
        let mut feed = |bytes: &[u8]| {
            hasher.update(bytes.len().to_le_bytes());
            hasher.update(bytes);
        };
        feed(self.code.as_bytes());
        self.eh_frame.hash(&mut feed);
        self.debug_frame.hash(&mut feed);
        if let Some(go) = &self.go {
            go.hash(&mut feed);
        }
        for span in &self.corrections {
            if let Origin::Fixed(fixed) = span.origin {
                feed([span.offset, span.size, fixed as u64].as_bytes());
            }
        }
    }

    fn spans(&self) -> &[Span] {
        self.spans.get_or_init(|| self.find_spans())
    }

    fn span_at(&self, offset: FileOffset) -> Option<&Span> {
        let spans = self.spans();
        let span = spans[..spans.partition_point(|span| span.offset <= offset.0)].last();
        span.filter(|it| offset.0 < it.end())
    }

    fn find_spans(&self) -> Vec<Span> {
        let go = self.go.as_ref().map(|go| go.spans(&self.code));
        span::overlay([
            self.corrections.clone(),
            self.eh_frame.spans(&self.code, Origin::EhFrame),
            go.unwrap_or_default(),
            self.debug_frame.spans(&self.code, Origin::DebugFrame),
        ])
    }

    /// Appends a span's rows, by address. They are void if it gives `None`.
    fn decode(
        &self,
        span: &Span,
        context: &mut Context,
        rows: &mut Vec<(u64, Rule)>,
    ) -> Option<()> {
        // Rows ahead of the span all land on its start, where the last of them counts.
        let mut add = |address: u64, rule| {
            let address = address.clamp(span.address, span.address + span.size);
            rows.push((address, rule));
        };
        let (section, entry) = match span.origin {
            Origin::EhFrame(entry) => (&self.eh_frame, entry),
            Origin::DebugFrame(entry) => (&self.debug_frame, entry),
            Origin::Go(function) => return self.go.as_ref()?.visit_rows(function, add),
            Origin::Fixed(fixed) => {
                add(span.address, fixed.rule());
                return Some(());
            }
        };
        let mut outline = Outline::default();
        section.visit_rows(entry, context, |row| {
            outline.add(&row, &self.abi);
            add(row.columns.start_address(), reduce(&row));
        })?;
        rows.iter_mut().for_each(|row| outline.mend(&mut row.1));
        (!outline.is_true_only_at_calls()).then_some(())
    }
}

/// Whether a row is of code that loads another frame's registers, as a `longjmp` or the jump to an
/// exception's handler does. Only a file of our own architecture is searched for the exact places.
fn may_change_stacks(row: &section::Row<'_>, abi: &Abi) -> bool {
    // Register 0 carries the exception, and ordinary code never saves it.
    let saves_result = row.columns.register(gimli::Register(0)).is_some();
    let is_elsewhere = matches!(row.columns.cfa(), gimli::CfaRule::RegisterAndOffset { register, .. }
        if register.0 != abi.sp && !abi.preserved.contains(&register.0));
    !row.is_signal_frame && (saves_result || is_elsewhere)
}

impl fmt::Debug for Cfi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cfi").finish_non_exhaustive()
    }
}
