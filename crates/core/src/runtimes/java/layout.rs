//! Derives the steps' constants from a JVM's description of itself. Layouts are chosen by which
//! fields exist, so a release that keeps its fields needs no change here.

use super::abi::{JAVA_HEAPS, JAVA_RUNNING, JavaHeap, JavaLayout};
use super::structs::Vm;

/// Fields that the steps do not use, but naming does.
const FOR_NAMES: [&str; 8] = [
    "nmethod::_method|CompiledMethod::_method",
    "nmethod::_scopes_pcs_offset",
    "nmethod::_scopes_data_offset|CompiledMethod::_scopes_data_begin",
    "nmethod::_metadata_offset|CodeBlob::_mutable_data",
    "CodeBlob::_code_offset|CodeBlob::_code_begin",
    "ConstMethod::_code_size",
    "Symbol::_length",
    "Symbol::_body",
];

/// The size of a `ContinuationEntry` from JDK 21 until its tables list that.
const UNLISTED_ENTRY_SIZE: u32 = 56;

/// What a JVM has chosen as it started, and its tables do not say.
#[derive(Clone, Copy, Default)]
pub(super) struct Options {
    pub(super) compresses_references: bool,
    /// Whether references are shifted, to make room for the colours of the generational ZGC.
    pub(super) shifts_references: bool,
    /// Where an array's length is.
    pub(super) array_length: u64,
    /// Whether every collection that can unload classes is counted as it begins.
    pub(super) counts_collections: bool,
}

/// `NMethodSweeper::_traversals`, which only the full symbol table has.
pub(super) const SWEEPS_SYMBOL: &str = "_ZN14NMethodSweeper11_traversalsE";

impl Options {
    pub(super) fn read(vm: &Vm) -> Option<Self> {
        let flags = vm.flags()?;
        let flag = |name| Some(vm.memory.read::<u8>(*flags.get(name)?)? != 0);
        let is_on = |name| flag(name) == Some(true);
        Some(Self {
            compresses_references: is_on("UseCompressedOops"),
            shifts_references: is_on("UseZGC")
                && flag("ZGenerational").unwrap_or(release(vm)? > 21),
            array_length: match flag("UseCompressedClassPointers") {
                _ if is_on("UseCompactObjectHeaders") => 8,
                Some(false) => 16,
                _ => 12,
            },
            counts_collections: ["UseG1GC", "UseParallelGC", "UseSerialGC", "UseZGC"]
                .into_iter()
                .any(is_on),
        })
    }
}

/// The JDK's release. Before 9, HotSpot had version numbers of its own.
pub(super) fn release(vm: &Vm) -> Option<u64> {
    match vm.has("CodeCache::_heap") {
        true => Some(8),
        false => vm.global("Abstract_VM_Version::_vm_major_version"),
    }
}

/// Whether the JVM has made its interpreter. From JDK 10 it then gives back the rest of that blob:
/// see StubQueue::deallocate_unused_tail().
pub(super) fn has_interpreter(vm: &Vm) -> bool {
    let queue = vm
        .global("AbstractInterpreter::_code")
        .filter(|&it| it != 0);
    let sizes = ["StubQueue::_buffer_limit", "StubQueue::_queue_end"];
    let [limit, used] = sizes.map(|name| vm.get(queue?, name).filter(|&it| it != 0));
    has_started(vm) || (used.is_some() && (limit == used || release(vm) == Some(8)))
}

/// Whether it has loaded its first classes, and started a second thread.
pub(super) fn has_started(vm: &Vm) -> bool {
    vm.global("Threads::_number_of_threads")
        .is_none_or(|it| it > 1)
}

/// The offsets. An error is the name of a field or a type that this JVM lacks.
pub(super) fn offsets(vm: &Vm) -> Result<JavaLayout, &'static str> {
    if let Some(lacking) = FOR_NAMES.into_iter().find(|it| !vm.has(it)) {
        return Err(lacking);
    }
    let at = |names| vm.place(names).map(|it| it as u32).ok_or(names);
    let size = |kind| vm.size_of(kind).map(|it| it as u32).ok_or(kind);
    // The count of references is 16 bits, alone or in the low half of a word.
    let references = at("Symbol::_refcount|Symbol::_hash_and_refcount")?;
    Ok(JavaLayout {
        symbol_mask: !0xffffu64.unbounded_shl(references.saturating_mul(8)),
        block_size: size("HeapBlock")?,
        block_used: at("HeapBlock::Header::_used")?,
        blob_size: at("CodeBlob::_size")?,
        blob_header_size: at("CodeBlob::_header_size")?,
        blob_frame_size: at("CodeBlob::_frame_size")?,
        blob_name: at("CodeBlob::_name")?,
        nmethod_size: size("nmethod")?,
        compile_id: at("nmethod::_compile_id")?,
        entry_bci: at("nmethod::_entry_bci")?,
        osr_entry: at("nmethod::_osr_entry_point")?,
        verified_entry: at("nmethod::_verified_entry_point|nmethod::_verified_entry_offset")?,
        code_offset: match vm.has("nmethod::_verified_entry_point") {
            true => 0,
            false => at("CodeBlob::_code_offset")?,
        },
        stub_offset: at("nmethod::_stub_offset")?,
        original_pc_offset: at("nmethod::_orig_pc_offset")?,
        method_const: at("Method::_constMethod")?,
        const_pool: at("ConstMethod::_constants")?,
        const_name_index: at("ConstMethod::_name_index")?,
        pool_size: size("ConstantPool")?,
        pool_holder: at("ConstantPool::_pool_holder")?,
        class_name: at("Klass::_name")?,
        has_mirror_slot: u32::from(!vm.has("CodeCache::_heap")),
        entry_size: size("ContinuationEntry")
            .unwrap_or(UNLISTED_ENTRY_SIZE)
            .wrapping_add(15)
            & !15,
        ..JavaLayout::default()
    })
}

/// Adds where a started JVM has its code.
pub(super) fn with_addresses(vm: &Vm, offsets: JavaLayout, options: Options) -> Option<JavaLayout> {
    let mut layout = offsets;
    for (index, heap) in code_heaps(vm)?.into_iter().enumerate() {
        let part = |name| Some(heap.wrapping_add(vm.place(name)?));
        let (memory, map) = (part("CodeHeap::_memory")?, part("CodeHeap::_segmap")?);
        let start = vm.get(memory, "VirtualSpace::_low_boundary")?;
        *layout.heaps.get_mut(index)? = JavaHeap {
            start,
            size: vm
                .get(memory, "VirtualSpace::_high_boundary")?
                .checked_sub(start)?,
            segment_map: vm.get(map, "VirtualSpace::_low_boundary")?,
        };
        layout.segment_shift = vm.get(heap, "CodeHeap::_log2_segment_size")? as u32;
    }
    let heaps = layout.heaps.iter().filter(|it| it.size > 0);
    layout.code_start = heaps.clone().map(|it| it.start).min()?;
    layout.code_size = heaps.map(|it| it.start + it.size).max()? - layout.code_start;

    let interpreter = vm.global("AbstractInterpreter::_code")?;
    layout.interpreter_start = vm.get(interpreter, "StubQueue::_stub_buffer")?;
    layout.interpreter_size = vm.get(interpreter, "StubQueue::_buffer_limit")?;
    layout.call_stub_return = vm.global("StubRoutines::_call_stub_return_address")?;
    let counter = vm
        .global("Universe::_collectedHeap")
        .zip(vm.place("CollectedHeap::_total_collections"));
    let has_sweeper = vm.has("nmethod::_stack_traversal_mark");
    let counter =
        counter.filter(|_| options.counts_collections && (layout.sweeps != 0 || !has_sweeper));
    layout.collections = counter.map_or(0, |(heap, offset)| heap.wrapping_add(offset));
    layout.state = JAVA_RUNNING;

    let is_code = |address: u64| address.wrapping_sub(layout.code_start) < layout.code_size;
    (is_code(layout.interpreter_start) && is_code(layout.call_stub_return)).then_some(layout)
}

fn code_heaps(vm: &Vm) -> Option<Vec<u64>> {
    let Some(list) = vm.global("CodeCache::_heaps") else {
        return Some(vec![vm.global("CodeCache::_heap")?]);
    };
    let count = vm.get(list, "GrowableArrayBase::_len|GenericGrowableArray::_len")?;
    let first = vm.get(list, "GrowableArray<int>::_data")?;
    let indexes = 0..count.min(JAVA_HEAPS as u64 + 1);
    indexes
        .map(|index| vm.memory.read(first.wrapping_add(8 * index)))
        .collect()
}
