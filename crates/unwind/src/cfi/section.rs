//! Finding `.eh_frame` and `.debug_frame`, their FDEs and each FDE's rows.

use gimli::{
    BaseAddresses, CallFrameInstruction, DebugFrame, EhFrame, EhFrameHdr, EndianSlice,
    FrameDescriptionEntry, LittleEndian, Reader, Register, RegisterRule, UnwindContext,
    UnwindContextStorage, UnwindExpression, UnwindOffset, UnwindSection, UnwindTableRow, Vendor,
};
use rootward_elf::{ElfAddress, ElfFile};
use zerocopy::IntoBytes;

use super::span::{CodeMap, Origin, Span};
use super::{FUNCTION_LIMIT, SECTION_LIMIT};
use crate::arch::cfi::SP;

const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
/// The largest CIE accepted, since it is evaluated again for each FDE. Real ones are
/// under 64 bytes.
const CIE_LIMIT: usize = 256;
const FDE_LIMIT: usize = 1 << 20;

pub(crate) type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub(crate) type Context = UnwindContext<usize, Storage>;

/// Room for every integer and vector register, and for deeper `remember_state` than gimli's own.
pub(crate) struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); 64];
    type Stack = Box<[UnwindTableRow<usize, Self>; 16]>;
}

/// One of gimli's rows, with what is needed to read it.
pub(crate) struct Row<'a> {
    pub columns: &'a UnwindTableRow<usize, Storage>,
    pub return_column: Register,
    pub encoding: gimli::Encoding,
    /// Whether its caller was interrupted by a signal, and so made no call.
    pub is_signal_frame: bool,
    section: &'a [u8],
}

impl Row<'_> {
    pub fn expression(&self, at: &UnwindExpression<usize>) -> Option<gimli::Expression<Bytes<'_>>> {
        let bytes = self.section.get(at.offset..)?.get(..at.length)?;
        Some(gimli::Expression(Bytes::new(bytes, LittleEndian)))
    }
}

#[derive(Default)]
pub(crate) struct FrameSection {
    bytes: Vec<u8>,
    /// Where `.eh_frame` is loaded. `.debug_frame` is not.
    address: Option<u64>,
    /// The bytes of `.eh_frame_hdr`, and where they are loaded.
    header: (Vec<u8>, u64),
}

impl FrameSection {
    pub fn eh_frame(file: &ElfFile) -> Option<Self> {
        let segment = file.segments().iter().find(|s| s.kind == PT_GNU_EH_FRAME);
        let header = segment.and_then(|segment| {
            let bytes = file
                .source()
                .read(segment.offset, segment.size, SECTION_LIMIT);
            Some((bytes.ok()?, segment.address.0))
        });
        let header = header.unwrap_or_default();
        let by_section = file.section(".eh_frame").and_then(|section| {
            let bytes = file.section_bytes(section, SECTION_LIMIT).ok()?;
            Some((bytes, section.address.0))
        });
        let (bytes, address) = by_section.or_else(|| read_through_header(file, &header))?;
        Some(Self {
            bytes,
            address: Some(address),
            header,
        })
    }

    pub fn debug_frame(file: &ElfFile) -> Option<Self> {
        let section = file.section(".debug_frame")?;
        Some(Self {
            bytes: file.section_bytes(section, SECTION_LIMIT).ok()?,
            ..Self::default()
        })
    }

    /// Whether some CIE may describe a signal frame, judged without parsing.
    pub fn has_signal_frames(&self) -> bool {
        memchr::memmem::find(&self.bytes, b"zRS\0").is_some()
    }

    pub fn hash(&self, feed: &mut impl FnMut(&[u8])) {
        feed([self.address.unwrap_or(0), self.header.1].as_bytes());
        feed(&self.bytes);
        feed(&self.header.0);
    }

    /// The code that each FDE covers. After an entry with a broken length, it resumes at the next
    /// FDE that `.eh_frame_hdr` lists.
    pub fn spans(&self, code: &CodeMap, origin: fn(u32) -> Origin) -> Vec<Span> {
        let mut listed = self
            .listed_entries()
            .unwrap_or_default()
            .into_iter()
            .peekable();
        let mut spans = Vec::new();
        let mut entry = 0;
        while entry < self.bytes.len() && spans.len() < FUNCTION_LIMIT {
            while listed.next_if(|&next| next as usize <= entry).is_some() {}
            let limit = listed
                .peek()
                .map_or(self.bytes.len(), |&next| next as usize);
            let Some(size) = self.entry_size(entry).filter(|&size| size <= limit - entry) else {
                entry = limit;
                continue;
            };
            spans.extend(self.span(entry as u32, code, origin(entry as u32)));
            entry += size;
        }
        spans
    }

    /// The code of one FDE.
    pub fn span(&self, entry: u32, code: &CodeMap, origin: Origin) -> Option<Span> {
        // Linkers leave the FDEs of discarded functions at address 0.
        let fde = self
            .fde(entry as usize)
            .filter(|fde| fde.initial_address() != 0 && !self.is_for_haskell(fde))?;
        code.span(fde.initial_address(), fde.len(), origin)
    }

    /// Whether it describes Haskell's stack, as GHC's `-g` does. The machine's stack pointer then
    /// keeps its value, and another register is given the CFA.
    fn is_for_haskell(&self, fde: &FrameDescriptionEntry<Bytes<'_>>) -> bool {
        use CallFrameInstruction::{SameValue, ValOffset};
        let (section, bases) = (self.instructions(), self.bases());
        let has = |is_it: fn(CallFrameInstruction<usize>) -> bool| {
            let steps = fde.cie().instructions(&section, &bases);
            steps.map_while(Result::ok).any(is_it)
        };
        self.address.is_none()
            && has(|it| matches!(it, ValOffset { .. }))
            && has(|it| matches!(it, SameValue { register: SP }))
    }

    /// The entries in which these bytes occur, found without parsing any.
    pub fn entries_holding(&self, bytes: &'static [u8]) -> impl Iterator<Item = u32> {
        let mut next = 0;
        memchr::memmem::find_iter(&self.bytes, bytes).filter_map(move |found| {
            let mut holder = None;
            while next <= found {
                holder = Some(next as u32);
                next = next.saturating_add(self.entry_size(next).unwrap_or(usize::MAX));
            }
            holder
        })
    }

    /// Visits an FDE's rows in order. On `None` the FDE is malformed, and the rows
    /// must be discarded.
    pub fn visit_rows(
        &self,
        entry: u32,
        context: &mut Context,
        mut visit: impl FnMut(Row<'_>),
    ) -> Option<()> {
        let fde = self.fde(entry as usize)?;
        let (section, bases) = (self.instructions(), self.bases());
        let mut rows = fde.rows(&section, &bases, context).ok()?;
        while let Some(columns) = rows.next_row().ok()? {
            visit(Row {
                columns,
                return_column: fde.cie().return_address_register(),
                encoding: fde.cie().encoding(),
                is_signal_frame: fde.is_signal_trampoline(),
                section: &self.bytes,
            });
        }
        Some(())
    }

    /// Whether an FDE has no instructions, so that its CIE's initial row covers all of its code.
    pub fn is_blank(&self, entry: u32) -> bool {
        let (section, bases) = (self.instructions(), self.bases());
        self.fde(entry as usize).is_some_and(|fde| {
            (fde.instructions(&section, &bases)).all(|step| step == Ok(CallFrameInstruction::Nop))
        })
    }

    /// The two sections differ in their entries' headers, not in their instructions.
    fn instructions(&self) -> EhFrame<Bytes<'_>> {
        let mut section = EhFrame::new(&self.bytes, LittleEndian);
        // That only adds an instruction, which says that the return address is signed.
        section.set_vendor(Vendor::AArch64);
        section
    }

    fn bases(&self) -> BaseAddresses {
        BaseAddresses::default().set_eh_frame(self.address.unwrap_or(0))
    }

    fn entry_size(&self, entry: usize) -> Option<usize> {
        let mut bytes = Bytes::new(self.bytes.get(entry..)?, LittleEndian);
        let (length, format) = bytes.read_initial_length().ok()?;
        length.checked_add(format.initial_length_size().into())
    }

    fn fde(&self, entry: usize) -> Option<FrameDescriptionEntry<Bytes<'_>>> {
        match self.address {
            Some(_) => self.fde_of(EhFrame::new(&self.bytes, LittleEndian), entry),
            None => self.fde_of(DebugFrame::new(&self.bytes, LittleEndian), entry),
        }
    }

    fn fde_of<'a, S: UnwindSection<Bytes<'a>>>(
        &self,
        section: S,
        entry: usize,
    ) -> Option<FrameDescriptionEntry<Bytes<'a>>> {
        let bases = self.bases();
        let fde = section.partial_fde_from_offset(&bases, entry.into()).ok()?;
        let cie_size = self.entry_size(UnwindOffset::into(fde.cie_offset()))?;
        if fde.entry_len() > FDE_LIMIT || cie_size > CIE_LIMIT {
            return None;
        }
        fde.parse(S::cie_from_offset).ok()
    }

    /// The offsets of the FDEs that `.eh_frame_hdr` lists, in order.
    fn listed_entries(&self) -> Option<Vec<u32>> {
        let (bytes, address) = &self.header;
        let bases = BaseAddresses::default().set_eh_frame_hdr(*address);
        let header = EhFrameHdr::new(bytes, LittleEndian).parse(&bases, 8).ok()?;
        let mut entries: Vec<u32> = (header.table()?.iter(&bases).take(FUNCTION_LIMIT))
            .map_while(Result::ok)
            .filter_map(|(_, fde)| fde.pointer().checked_sub(self.address?))
            .filter(|&entry| entry < self.bytes.len() as u64)
            .map(|entry| entry as u32)
            .collect();
        entries.sort_unstable();
        Some(entries)
    }
}

/// The header gives no size for `.eh_frame`, so this reads on to the end of its segment.
fn read_through_header(file: &ElfFile, header: &(Vec<u8>, u64)) -> Option<(Vec<u8>, u64)> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.1);
    let header = EhFrameHdr::new(&header.0, LittleEndian).parse(&bases, 8);
    let address = header.ok()?.eh_frame_ptr().direct().ok()?;
    let bytes = file.rest_of_segment(ElfAddress(address), SECTION_LIMIT)?;
    Some((bytes, address))
}
