//! Names in the running kernel, its modules and BPF programs, from `/proc/kallsyms`.

use std::ops::Range;
use std::path::{Path, PathBuf};

use rootward_elf::Identity;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::param::page_size;

use crate::demangle::shown_name;
use crate::kallsyms::{self, Line, OwnText, rank};
use crate::range_map::RangeMap;

const KERNEL: &str = "[kernel]";
const BPF: &str = "[bpf]";
/// BPF programs are packed into areas of this size.
const BPF_PACK: u64 = 2 << 20;

/// A symbolized kernel address, in a form that stays valid after a reboot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelFrame {
    /// `[kernel]`, a module such as `[ext4]`, `[bpf]`, or `[unknown]` outside all known code.
    pub module: String,
    /// The build ID of the kernel or module, or a BPF program's tag.
    pub identity: Option<Identity>,
    /// The distance from `_stext`, or from the start of the module or program. Else 0.
    pub offset: u64,
    /// The function.
    pub name: Option<String>,
}

/// A function of a module, a BPF program or a trampoline.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Loaded {
    start: u64,
    name: String,
    module: u32,
}

#[derive(Clone, PartialEq, Eq)]
struct Module {
    name: String,
    identity: Option<Identity>,
    base: u64,
}

/// Symbolizes addresses in the running kernel.
#[derive(Default)]
pub struct KernelNames {
    /// The directory that holds `proc` and `sys`.
    root: PathBuf,
    identity: Option<Identity>,
    own: OwnText,
    modules: Vec<Module>,
    /// Oldest first. Unloaded code stays listed, for the samples that were taken while it ran.
    loaded: Vec<(Range<u64>, Loaded)>,
    loaded_at: RangeMap<u32>,
    refreshed_for: FxHashSet<u64>,
    advice: Option<String>,
}

impl KernelNames {
    /// Reads the kernel's symbols. The kernel takes some 50 ms to list them.
    pub fn load() -> Self {
        Self::load_under(Path::new("/"))
    }

    /// As [`load`](Self::load), from `proc` and `sys` under another directory.
    pub fn load_under(root: &Path) -> Self {
        let notes = std::fs::read(root.join("sys/kernel/notes"));
        let mut names = Self {
            root: root.into(),
            identity: identity_in(notes),
            ..Self::default()
        };
        let mut own = OwnText::default();
        match kallsyms::read(root, |line| own.add(&line)) {
            Ok(loaded) => {
                names.own = own.sorted();
                names.read_loaded(&loaded);
                names.advice = names.own.extent.is_empty().then(|| {
                    "the kernel hides its addresses: run as root or with CAP_SYSLOG, \
                     and `sysctl kernel.kptr_restrict=1`"
                        .into()
                });
            }
            Err(error) => {
                names.advice = Some(format!(
                    "cannot read /proc/kallsyms ({error}): mount /proc, \
                     and use a kernel built with CONFIG_KALLSYMS"
                ));
            }
        }
        names
    }

    /// The address and spelling of each function of the kernel proper.
    pub fn functions(&self) -> impl Iterator<Item = (u64, &str)> {
        self.own.all()
    }

    /// The addresses and spelling of each function of a module, a BPF program or a trampoline.
    pub fn loaded_functions(&self) -> impl Iterator<Item = (Range<u64>, &str)> {
        (self.loaded.iter()).map(|(extent, function)| (extent.clone(), function.name.as_str()))
    }

    /// Why the kernel's frames have no names, and the fix.
    pub fn advice(&self) -> Option<String> {
        self.advice.clone()
    }

    /// Rereads kallsyms if one of `addresses` may lie in code that was loaded since the
    /// last reading.
    ///
    /// Pass a whole batch before symbolizing it, since a call reads at most once. Addresses in the
    /// kernel proper, in a known module or passed before cause no reading.
    pub fn refresh(&mut self, addresses: impl IntoIterator<Item = u64>) {
        let mut stale = false;
        for address in addresses {
            // kallsyms gives no sizes, so what seems the tail of one BPF program may be a new one.
            let in_module = self
                .find_loaded(address)
                .is_some_and(|(_, m)| m.name != BPF);
            if !self.own.extent.is_empty() && !self.own.extent.contains(&address) && !in_module {
                stale |= self.refreshed_for.insert(address);
            }
        }
        if stale && let Ok(loaded) = kallsyms::read(&self.root, |_| {}) {
            self.read_loaded(&loaded);
        }
    }

    /// Symbolizes an offset from `_stext` in the kernel proper.
    pub fn name_offset(&self, offset: u64) -> KernelFrame {
        let extent = &self.own.extent;
        let address = extent
            .start
            .checked_add(offset)
            .filter(|address| extent.contains(address));
        KernelFrame {
            module: KERNEL.into(),
            identity: self.identity.clone().filter(|_| !extent.is_empty()),
            offset,
            name: address
                .and_then(|address| self.own.function(address))
                .map(shown_name),
        }
    }

    /// Symbolizes an address. For a caller, pass an address inside the call instruction.
    pub fn name(&self, address: u64) -> KernelFrame {
        if self.own.extent.contains(&address) {
            return self.name_offset(address - self.own.extent.start);
        }
        let Some((function, module)) = self.find_loaded(address) else {
            return KernelFrame {
                module: if self.own.extent.is_empty() {
                    KERNEL
                } else {
                    "[unknown]"
                }
                .into(),
                identity: None,
                offset: 0,
                name: None,
            };
        };
        let (identity, base) = match module.name == BPF {
            true => (bpf_tag(&function.name), function.start),
            false => (module.identity.clone(), module.base),
        };
        KernelFrame {
            module: module.name.clone(),
            identity,
            offset: address - base,
            name: Some(shown_name(&function.name)),
        }
    }

    fn find_loaded(&self, address: u64) -> Option<(&Loaded, &Module)> {
        let (_, function) = &self.loaded[self.loaded_at.get(address)? as usize];
        Some((function, &self.modules[function.module as usize]))
    }

    fn read_loaded(&mut self, listing: &str) {
        let mut lines: Vec<_> = listing.lines().filter_map(Line::parse).collect();
        lines.sort_by_key(|line| (line.address, !line.is_text, rank(line.name)));
        lines.dedup_by_key(|line| line.address);
        let present = self.loaded.iter().zip(0..);
        let present =
            present.filter(|((extent, _), i)| self.loaded_at.get(extent.start) == Some(*i));
        let present: FxHashSet<Loaded> = present.map(|((_, known), _)| known.clone()).collect();
        let mut modules = FxHashMap::default();
        for (index, line) in lines.iter().enumerate().filter(|(_, line)| line.is_text) {
            let function = Loaded {
                start: line.address,
                name: line.name.into(),
                module: *(modules.entry(line.module)).or_insert_with(|| self.add_module(line)),
            };
            if !present.contains(&function) {
                let end = end_of(line, lines.get(index + 1));
                self.loaded.push((line.address..end, function));
            }
        }
        let extents: Vec<_> = self.loaded.iter().map(|l| l.0.clone()).zip(0..).collect();
        self.loaded_at = RangeMap::new(&extents);
    }

    /// A module's text starts on the page of its first function.
    fn add_module(&mut self, first: &Line<'_>) -> u32 {
        let name = first.module.trim_matches(['[', ']']);
        let notes = format!("sys/module/{name}/notes/.note.gnu.build-id");
        let module = Module {
            name: first.module.into(),
            identity: identity_in(std::fs::read(self.root.join(notes))),
            base: if first.module == BPF {
                0
            } else {
                first.address & !(page_size() as u64 - 1)
            },
        };
        let known = self.modules.iter().position(|known| *known == module);
        known.unwrap_or_else(|| {
            self.modules.push(module);
            self.modules.len() - 1
        }) as u32
    }
}

/// Estimates where a function ends, since kallsyms gives no sizes. A module's last function is
/// taken to end with its page.
fn end_of(function: &Line<'_>, next: Option<&Line<'_>>) -> u64 {
    let is_followed = next.is_some_and(|next| next.is_text && next.module == function.module);
    let limit = match function.module {
        BPF => function.address.saturating_add(BPF_PACK / 2),
        module if is_followed && !module.starts_with("[__builtin__") => u64::MAX,
        _ => (function.address | (page_size() as u64 - 1)).saturating_add(1),
    };
    next.map_or(limit, |next| next.address.min(limit))
}

fn identity_in(notes: std::io::Result<Vec<u8>>) -> Option<Identity> {
    Identity::in_notes(&notes.ok()?)
}

/// The tag in `bpf_prog_TAG_name`.
fn bpf_tag(name: &str) -> Option<Identity> {
    let tag = name.strip_prefix("bpf_prog_")?.get(..16)?;
    hex::decode(tag).ok().map(Identity::Gnu)
}
