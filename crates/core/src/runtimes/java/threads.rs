//! Reads the names of a JVM's threads from their `java.lang.Thread` objects.

use rustc_hash::FxHashMap;

use super::layout::{Options, release};
use super::method::{in_pool, symbol};
use super::stream::Stream;
use super::structs::Vm;

const MOST_THREADS: usize = 1 << 16;
/// Longer names are cut to this many characters.
const NAME_LIMIT: u64 = 256;
/// What the main thread is called while it waits for the others. With two names it would get neither.
const AFTER_MAIN: &str = "DestroyJavaVM";
/// In a field's flags, those that each add a number to its entry: see FieldInfoReader.
const OPTIONAL_ITEMS: u32 = 0b10101;

/// How to get from a thread's object to its name.
pub(super) struct Objects {
    options: Options,
    /// What a compressed reference is shifted by, and added to.
    shift: u32,
    base: u64,
    name: u64,
    value: u64,
    /// A string's field that says whether it is Latin-1. JDK 8's never are.
    coder: Option<u64>,
}

impl Objects {
    pub(super) fn read(vm: &Vm, options: Options) -> Option<Self> {
        let class = |name| {
            let newer =
                format!("vmClasses::_klasses[static_cast<int>(vmClassID::{name}_klass_knum)]");
            let older = format!(
                "SystemDictionary::_well_known_klasses[SystemDictionary::{name}_klass_knum]"
            );
            fields(vm, vm.global(&format!("{newer}|{older}"))?)
        };
        let compression = |part| {
            let owners = [
                "CompressedOops::",
                "CompressedOops::_narrow_oop.",
                "Universe::_narrow_oop.",
            ];
            owners
                .iter()
                .find_map(|owner| vm.global(&format!("{owner}_{part}")))
        };
        let string = class("String")?;
        Some(Self {
            options,
            shift: compression("shift")? as u32,
            base: compression("base")?,
            name: *class("Thread")?.get("name")?,
            value: *string.get("value")?,
            coder: string.get("coder").copied(),
        })
    }

    /// Each thread's ID in the JVM's own namespace, and its name.
    pub(super) fn threads(&self, vm: &Vm) -> Vec<(u32, String)> {
        let named = list(vm)
            .unwrap_or_default()
            .into_iter()
            .filter_map(|thread| {
                let read = || {
                    let native = vm.get(thread, "JavaThread::_osthread|Thread::_osthread")?;
                    let tid = vm
                        .memory
                        .read(native.checked_add(vm.place("OSThread::_thread_id")?)?)?;
                    Some((tid, self.name_of(vm, thread)?))
                };
                // The collector may move the objects meanwhile, and the thread may end.
                read().filter(|first| read().as_ref() == Some(first))
            });
        named.collect()
    }

    fn name_of(&self, vm: &Vm, thread: u64) -> Option<String> {
        let mut handle = thread.checked_add(vm.place("JavaThread::_threadObj")?)?;
        if vm.kind("JavaThread::_threadObj")? == "OopHandle" {
            handle = vm.memory.read(handle)?;
        }
        let object = self.uncolored(vm.memory.read(handle)?);
        let string = self.reference(vm, object.checked_add(self.name)?)?;
        let array = self.reference(vm, string.checked_add(self.value)?)?;
        let at = array.checked_add(self.options.array_length)?;
        let length = u64::from(vm.memory.read::<u32>(at)?);
        // Before JDK 23, elements start at a whole word.
        let start = (at + 4).next_multiple_of(if release(vm)? < 23 { 8 } else { 4 });
        let (is_latin, size) = match self.coder {
            Some(coder) => (
                vm.memory.read::<u8>(string.checked_add(coder)?)? == 0,
                length,
            ),
            None => (false, 2 * length),
        };
        let bytes = vm
            .memory
            .bytes(start, size.min(NAME_LIMIT << u32::from(!is_latin)))?;
        let name = match is_latin {
            true => bytes.into_iter().map(char::from).collect(),
            false => String::from_utf16_lossy(&Vec::from_iter(
                bytes.as_chunks().0.iter().copied().map(u16::from_ne_bytes),
            )),
        };
        Some(name).filter(|it: &String| !it.is_empty() && it != AFTER_MAIN)
    }

    fn reference(&self, vm: &Vm, at: u64) -> Option<u64> {
        Some(match self.options.compresses_references {
            true => self
                .base
                .wrapping_add(vm.memory.number(at, 4)?.unbounded_shl(self.shift)),
            false => self.uncolored(vm.memory.read(at)?),
        })
    }

    fn uncolored(&self, reference: u64) -> u64 {
        match self.options.shifts_references {
            true => super::arch::without_color(reference),
            false => reference,
        }
    }
}

fn list(vm: &Vm) -> Option<Vec<u64>> {
    let Some(list) = vm.global("ThreadsSMRSupport::_java_thread_list") else {
        let next = |&thread: &u64| vm.get(thread, "JavaThread::_next").filter(|&it| it != 0);
        let all = std::iter::successors(vm.global("Threads::_thread_list"), next);
        return Some(all.take(MOST_THREADS).collect());
    };
    let count = vm
        .get(list, "ThreadsList::_length")?
        .min(MOST_THREADS as u64);
    let bytes = vm
        .memory
        .bytes(vm.get(list, "ThreadsList::_threads")?, 8 * count)?;
    Some(
        bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_ne_bytes)
            .collect(),
    )
}

/// The offsets of a class's fields, by name.
fn fields(vm: &Vm, class: u64) -> Option<FxHashMap<String, u64>> {
    // An `Array` has its length in four bytes, and then its elements.
    let elements = |array: u64, size: u64| {
        let count = vm.memory.read::<u32>(array)?.min(u16::MAX.into());
        vm.memory.bytes(array + 4, u64::from(count) * size)
    };
    let mut found = Vec::new();
    if let Some(array) = vm.get(class, "InstanceKlass::_fieldinfo_stream") {
        let bytes = elements(array, 1)?;
        let mut stream = Stream::new(&bytes, release(vm)?);
        let (count, _injected) = (stream.number()?, stream.number()?);
        for _ in 0..count {
            let [name, _signature, offset, _access, flags] = [(); 5].map(|()| stream.number());
            for _ in 0..(flags? & OPTIONAL_ITEMS).count_ones() {
                stream.number()?;
            }
            found.push((name?, offset?));
        }
    } else {
        let bytes = elements(vm.get(class, "InstanceKlass::_fields")?, 2)?;
        let count = vm.get(class, "InstanceKlass::_java_fields_count")?;
        for entry in bytes.as_chunks::<12>().0.iter().take(count as usize) {
            // Its access, name, signature and initial value, and then its offset above a tag.
            let [_, name, _, _, low, high]: [u16; 6] = zerocopy::transmute!(*entry);
            found.push((name.into(), (u32::from(high) << 16 | u32::from(low)) >> 2));
        }
    }
    let pool = vm.get(class, "InstanceKlass::_constants")?;
    let name = |index: u32| symbol(vm, in_pool(vm, pool, index.into())?);
    found
        .into_iter()
        .map(|(index, offset)| Some((name(index)?, offset.into())))
        .collect()
}
