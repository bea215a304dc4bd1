//! The layout of V8's objects, from the `v8dbg_*` constants that it exports for debuggers: see
//! gen-postmortem-metadata.py.

use std::collections::BTreeMap;
use std::ops::Range;

use rootward_elf::{ElfAddress, ElfFile};
use rootward_symbols::FunctionBounds;

use super::abi::NodeLayout;
use super::maglev;
use crate::runtimes::symbols::{Symbols, initial_value};

pub(super) const PREFIX: &str = "v8dbg_";
const MAJOR: &str = "_ZN2v88internal7Version6major_E";
const BYTECODE_SIZES: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";
/// Node 18's.
const OLDEST_MAJOR: u32 = 10;
/// The builtins take over a megabyte. No other code without CFI comes near that.
const SMALLEST_BUILTINS: u64 = 512 << 10;
/// The types of frame that C++ may have called, or that end a stack of their own.
const OUTER_TYPES: [&str; 5] = ["Entry", "Irregexp", "Native", "StackSwitch", "Jspi"];

/// The constants, without their prefix.
struct Constants(BTreeMap<String, u64>);

/// The instance types that are told apart.
pub(super) struct Types {
    pub(super) first_non_string: u64,
    pub(super) shared: u64,
    pub(super) script: u64,
    pub(super) scope_info: u64,
    pub(super) bytecode: u64,
    pub(super) code: u64,
    /// From Node 20, instructions lie in one of these, and no longer in their `Code`.
    pub(super) instructions: Option<u64>,
    pub(super) debug_info: u64,
    pub(super) interpreter_data: u64,
}

/// Offsets are from an object's start.
pub(super) struct Layout {
    pub(super) steps: NodeLayout,
    pub(super) major: u32,
    pub(super) types: Types,
    pub(super) map_type: u64,
    pub(super) shared_name: u64,
    pub(super) script_source: u64,
    pub(super) script_name: u64,
    pub(super) scope_locals: u64,
    pub(super) scope_variables: u64,
    pub(super) bytecode_data: u64,
    pub(super) bytecode_positions: u64,
    /// How far an object's instructions are from its start.
    pub(super) code_header: u64,
    pub(super) code_size: u64,
    /// In a `Code`: its deoptimisation data or bytecode, and after that its table of positions.
    pub(super) code_data: u64,
    /// For a version whose Maglev keeps no positions: the offset of a `Code`'s flags, and the kind
    /// in those that is Maglev's.
    pub(super) unplaced_maglev: Option<[u64; 2]>,
    /// Indexes in deoptimisation data.
    pub(super) literals: u64,
    pub(super) outer: u64,
    pub(super) inlinings: u64,
    /// The size of each bytecode, for each of three scales of operands. It may be empty.
    pub(super) bytecode_sizes: Vec<u8>,
}

impl Constants {
    /// A name may go on with a type, which changes between versions. `|` splits its spellings.
    fn find(&self, names: &str) -> Option<u64> {
        names.split('|').find_map(|name| {
            let (found, value) = self.0.range(name.to_owned()..).next()?;
            (found == name || (name.ends_with("__") && found.starts_with(name))).then_some(*value)
        })
    }

    fn get(&self, names: &str) -> Result<u64, String> {
        let lacking = || format!("it has no {PREFIX}{}", names.replace('|', " or "));
        self.find(names).ok_or_else(lacking)
    }
}

impl Layout {
    pub(super) fn read(elf: &ElfFile, symbols: &Symbols<'_>) -> Result<Self, String> {
        // One that is zero has no bytes in the file.
        let value = |address| initial_value::<u32>(elf, address).unwrap_or(0);
        let all = symbols
            .exported(PREFIX)
            .map(|(name, address)| (name, value(address).into()));
        let (all, major) = (Constants(all.collect()), value(symbols.address(MAJOR)?));
        if major < OLDEST_MAJOR {
            return Err(format!("it has V8 {major}, which is older than Node 18's"));
        }
        if all.get("TaggedSize")? != 8 {
            return Err("it compresses pointers".into());
        }
        let tagged = |offset: u64| offset.wrapping_sub(1) as u32;
        let frame_types = |is_wanted: fn(&str) -> bool| {
            let types = all
                .0
                .iter()
                .filter(|(name, _)| name.starts_with("frametype_") && is_wanted(name));
            types.fold(0, |bits, (_, &it)| bits | 1u64.unbounded_shl(it as u32))
        };
        let is_split = all.find("class_Code__wrapper__").is_some();
        let sizes = symbols.object(BYTECODE_SIZES).and_then(|range| {
            let (offset, size) = (
                elf.offset_of(ElfAddress(range.start))?,
                range.end - range.start,
            );
            elf.source().read(offset, size, 3 * 256).ok()
        });
        Ok(Self {
            steps: NodeLayout {
                inner_types: frame_types(|name| !OUTER_TYPES.iter().any(|it| name.contains(it))),
                wasm_types: frame_types(|name| name.contains("Wasm")),
                regexp_type: all.find("frametype_IrregexpFrame").unwrap_or(0) as u32,
                is_understood: 1,
                function_shared: tagged(all.get("class_JSFunction__shared__")?),
                shared_script: tagged(all.get("class_SharedFunctionInfo__script__|class_SharedFunctionInfo__script_or_debug_info__")?),
                // These two are not listed. Each follows a field that is.
                shared_literal: tagged(all.get("class_SharedFunctionInfo__flags__")? + 4),
                script_id: tagged(all.get("class_Script__line_ends__")? + 8),
            },
            major,
            types: Types {
                first_non_string: all.get("FirstNonstringType")?,
                shared: all.get("type_SharedFunctionInfo__")?,
                script: all.get("type_Script__")?,
                scope_info: all.get("type_ScopeInfo__")?,
                bytecode: all.get("type_BytecodeArray__")?,
                code: all.get("type_Code__")?,
                instructions: all.find("type_InstructionStream__"),
                debug_info: all.get("type_DebugInfo__")?,
                interpreter_data: all.get("type_InterpreterData__")?,
            },
            map_type: all.get("class_Map__instance_type__")?,
            shared_name: all.get("class_SharedFunctionInfo__name_or_scope_info__")?,
            script_source: all.get("class_Script__source__")?,
            script_name: all.get("class_Script__name__")?,
            scope_locals: 8 + 8 * all.get("scopeinfo_idx_ncontextlocals")?,
            scope_variables: 8 + 8 * all.get("scopeinfo_idx_first_vars")?,
            bytecode_data: all.get("class_BytecodeArray__data__")?,
            bytecode_positions: if is_split { 24 } else { 32 },
            code_header: all.get("class_InstructionStream__instruction_start__|class_Code__instruction_start__")?,
            // Node 20 does not list it.
            code_size: all.find("class_Code__instruction_size__").unwrap_or(56),
            code_data: if is_split { 8 } else { 16 },
            unplaced_maglev: match major {
                maglev::MAJOR => Some([
                    all.get("class_Code__flags__")?,
                    all.get("CodeKindBaseline")? + 1,
                ]),
                _ => None,
            },
            // Node 18 lists none of these, and has them where 20 does.
            literals: all.find("DeoptimizationDataLiteralArrayIndex").unwrap_or(2),
            outer: all.find("DeoptimizationDataSharedFunctionInfoIndex|DeoptimizationDataWrappedSharedFunctionInfoIndex").unwrap_or(6),
            inlinings: all.find("DeoptimizationDataInliningPositionsIndex").unwrap_or(7),
            bytecode_sizes: sizes.unwrap_or_default(),
        })
    }
}

/// The ELF addresses of the builtins, which V8 compiled when it was built. They have no CFI, so in
/// a stripped file they are the largest gap in that.
pub(super) fn builtins(elf: &ElfFile, symbols: &Symbols<'_>) -> Option<Range<u64>> {
    let named = || {
        let start = symbols.address("v8_Default_embedded_blob_code_").ok()?;
        let size = symbols
            .address("v8_Default_embedded_blob_code_size_")
            .ok()?;
        Some(start..start.checked_add(initial_value::<u32>(elf, size)?.into())?)
    };
    named().or_else(|| {
        let (text, bounds) = (
            elf.section(".text")?,
            FunctionBounds::read([elf].into_iter()),
        );
        let end = text.address.0.checked_add(text.size)?;
        let next = |last: &Range<u64>| {
            Some(bounds.span(last.end)).filter(|it| it.end > last.end && it.end <= end)
        };
        let spans = std::iter::successors(Some(0..text.address.0), next).skip(1);
        let gaps =
            spans.filter(|it| it.start >= text.address.0 && bounds.function(it.start).is_none());
        gaps.max_by_key(|it| it.end - it.start)
            .filter(|it| it.end - it.start >= SMALLEST_BUILTINS)
    })
}
