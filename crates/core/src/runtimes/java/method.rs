//! Reads a method's names and lines.

use std::sync::{Arc, Mutex};

use rootward_profile::LIKELY;
use rootward_symbols::Frame;
use rustc_hash::FxHashMap;

use super::abi::JavaLayout;
use super::layout::release;
use super::stream::Stream;
use super::structs::Vm;
use crate::lock;

/// `ConstMethodFlags::_misc_has_linenumber_table`, the same in every release.
const HAS_LINES: u64 = 1;
/// In a table of lines, an entry that is too large for one byte follows this.
const LONG_ENTRY: u8 = 0xff;
/// A method has at most 65,535 entries, of at most 11 bytes.
const LINES_LIMIT: u64 = 1 << 20;

pub(super) struct Method {
    /// As `JavaQuestion::marks`.
    pub(super) marks: [u64; 2],
    /// The address of its first bytecode, and how many there are.
    pub(super) bytecodes: (u64, u64),
    name: String,
    file: String,
    /// Each line, and the index of its first bytecode, in order of that.
    lines: Vec<(u32, u32)>,
    frames: Mutex<FxHashMap<(u32, bool), Arc<Frame>>>,
}

/// The structures that a method's names are in.
pub(super) struct Parts {
    constant: u64,
    pool: u64,
    class: u64,
    /// The `Symbol`s of its class's name and its own.
    names: [u64; 2],
    pub(super) marks: [u64; 2],
}

impl Parts {
    pub(super) fn find(vm: &Vm, layout: &JavaLayout, method: u64) -> Option<Self> {
        let constant = vm.get(method, "Method::_constMethod")?;
        let pool = vm.get(constant, "ConstMethod::_constants")?;
        let class = vm.get(pool, "ConstantPool::_pool_holder")?;
        let name = in_pool(vm, pool, vm.get(constant, "ConstMethod::_name_index")?)?;
        let names = [vm.get(class, "Klass::_name")?, name];
        let mark = |symbol| Some(vm.memory.read::<u64>(symbol)? & layout.symbol_mask);
        let marks = [mark(names[0])?, mark(names[1])?];
        Some(Self {
            constant,
            pool,
            class,
            names,
            marks,
        })
    }

    pub(super) fn bytecodes(&self, vm: &Vm) -> Option<u64> {
        self.constant.checked_add(vm.size_of("ConstMethod")?)
    }
}

impl Method {
    pub(super) fn read(vm: &Vm, parts: &Parts) -> Option<Self> {
        let Parts {
            constant,
            pool,
            class,
            names,
            marks,
        } = *parts;
        let source = (vm.get(pool, "ConstantPool::_source_file_name_index"))
            .or_else(|| vm.get(class, "InstanceKlass::_source_file_name_index"));
        let source = source
            .filter(|&it| it != 0)
            .and_then(|it| symbol(vm, in_pool(vm, pool, it)?));
        let class = symbol(vm, names[0])?;
        let package = &class[..class.rfind('/').map_or(0, |at| at + 1)];

        let (start, size) = (
            parts.bytecodes(vm)?,
            vm.get(constant, "ConstMethod::_code_size")?,
        );
        let words = vm.get(constant, "ConstMethod::_constMethod_size")?;
        let end = start.checked_add(size)?;
        let rest = constant
            .wrapping_add(words.wrapping_mul(8))
            .checked_sub(end)?;
        let table =
            match vm.get(constant, "ConstMethod::_flags|ConstMethod::_flags._flags")? & HAS_LINES {
                0 => Vec::new(),
                _ => vm.memory.bytes(end, rest.min(LINES_LIMIT))?,
            };
        Some(Self {
            marks,
            bytecodes: (start, size),
            name: format!("{}.{}", class_name(&class), symbol(vm, names[1])?),
            file: source.map_or(String::new(), |it| format!("{package}{it}")),
            lines: lines(Stream::new(&table, release(vm)?)),
            frames: Mutex::default(),
        })
    }

    /// The line of a bytecode, or 0.
    pub(super) fn line_at(&self, index: u32) -> u32 {
        let after = self.lines.partition_point(|&(start, _)| start <= index);
        self.lines[..after].last().map_or(0, |&(_, line)| line)
    }

    pub(super) fn frame(&self, line: u32, is_likely: bool) -> Arc<Frame> {
        let make = || Frame {
            name: format!("{}{}", self.name, if is_likely { LIKELY } else { "" }),
            file: self.file.clone(),
            line,
            ..Frame::default()
        };
        let mut frames = lock(&self.frames);
        frames
            .entry((line, is_likely))
            .or_insert_with(|| make().into())
            .clone()
    }

    /// About how much memory it takes.
    pub(super) fn size(&self) -> usize {
        3 * (self.name.len() + self.file.len()) + size_of_val(&self.lines[..]) + 512
    }
}

pub(super) fn in_pool(vm: &Vm, pool: u64, index: u64) -> Option<u64> {
    let slots = pool.checked_add(vm.size_of("ConstantPool")?)?;
    vm.memory.read(slots.checked_add(index.checked_mul(8)?)?)
}

pub(super) fn symbol(vm: &Vm, address: u64) -> Option<String> {
    let start = address.checked_add(vm.place("Symbol::_body")?)?;
    let bytes = vm
        .memory
        .bytes(start, vm.get(address, "Symbol::_length")? & 0xffff)?;
    Some(cesu8::from_java_cesu8(&bytes).ok()?.into())
}

/// See CompressedLineNumberReadStream::read_pair().
pub(super) fn lines(mut table: Stream<'_>) -> Vec<(u32, u32)> {
    let (mut index, mut line) = (0u32, 0u32);
    let mut lines = Vec::from_iter(std::iter::from_fn(|| {
        let (further, down) = match table.byte().filter(|&it| it != 0)? {
            LONG_ENTRY => (table.signed()?, table.signed()?),
            short => (i32::from(short >> 3), i32::from(short & 7)),
        };
        (index, line) = (
            index.wrapping_add_signed(further),
            line.wrapping_add_signed(down),
        );
        Some((index, line))
    }));
    lines.sort_by_key(|&(index, _)| index);
    lines
}

/// A class's name as Java spells it, without the numbers that differ from run to run: a hidden
/// class's address, and the counters in the names of lambdas, proxies and reflection's accessors.
fn class_name(internal: &str) -> String {
    let name = internal
        .split_once("+0x")
        .map_or(internal, |(name, _)| name);
    let mut name = name.replace('/', ".");
    for stem in [
        "$$Lambda",
        "$Proxy",
        "reflect.GeneratedMethodAccessor",
        "reflect.GeneratedConstructorAccessor",
    ] {
        let is_counter = |rest: &str| rest.bytes().all(|it| it == b'$' || it.is_ascii_digit());
        if let Some((start, _)) = name.rsplit_once(stem).filter(|(_, rest)| is_counter(rest)) {
            name = format!("{start}{stem}");
        }
    }
    match name.strip_prefix("jdk.proxy") {
        Some(rest) => format!(
            "jdk.proxy{}",
            rest.trim_start_matches(|it: char| it.is_ascii_digit())
        ),
        None => name,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_generated_class_has_the_same_name_in_every_run() {
        for (internal, shown) in [
            ("a/B$$Lambda$14+0x00007f10", "a.B$$Lambda"),
            ("a/B$$Lambda+0x0000000030040210", "a.B$$Lambda"),
            ("a/B$$Lambda$3", "a.B$$Lambda"),
            (
                "java/lang/invoke/LambdaForm$MH+0x01",
                "java.lang.invoke.LambdaForm$MH",
            ),
            ("jdk/proxy2/$Proxy41", "jdk.proxy.$Proxy"),
            (
                "sun/reflect/GeneratedMethodAccessor7",
                "sun.reflect.GeneratedMethodAccessor",
            ),
            ("$Proxy0", "$Proxy"),
            ("a/B$1", "a.B$1"),
            ("a/B$$LambdaLike2", "a.B$$LambdaLike2"),
        ] {
            assert_eq!(super::class_name(internal), shown);
        }
    }
}
