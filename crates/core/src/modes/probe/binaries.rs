//! The files that get probes, and the instructions by which their functions return.
//!
//! A uretprobe would replace the return address, which breaks Go's stacks and C++'s unwinding. So
//! a return is probed at each `ret` of the function and of all that it jumps to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use rootward_elf::ElfAddress;
use rootward_elf::flow::{Code, Flow, Instruction as _, Node, Recent, SPAN_LIMIT};
use rootward_symbols::FileNames;

use super::code::{has_table_to, reachable_instructions, sure_instructions};
use super::{ProbedFile, search};
use crate::arch::Instruction;
use crate::arch::probes::is_safe_to_probe;
use crate::runtimes::{Symbols, mentions};
use crate::target::OpenTarget;
use crate::{Error, Naming};

/// The most functions and cold parts that are followed from one entry.
const MOST_PARTS: usize = 64;

pub(crate) struct Binary {
    pub(crate) file: ProbedFile,
    pub(crate) names: FileNames,
    code: Option<Code>,
}

impl Binary {
    /// The instructions of the function or cold part that is entered at `from`.
    fn instructions(&mut self, from: u64) -> Vec<Node> {
        let extent = self.extent(from);
        let code = self.code.get_or_insert_with(|| Code::new(&self.file.elf));
        match extent {
            Some(part) => sure_instructions(code, &part, from),
            None => reachable_instructions(code, from),
        }
    }

    /// The same for a function's own part, and for each cold part that it jumps to.
    pub(super) fn parts(&mut self, entry: u64) -> Vec<Vec<Node>> {
        let mut parts = vec![self.instructions(entry)];
        let targets = BTreeSet::from_iter(parts[0].iter().filter_map(Node::jump_target));
        for target in targets {
            let holds =
                |part: &Vec<Node>| part.binary_search_by_key(&target, Node::address).is_ok();
            if parts.len() < MOST_PARTS && !parts.iter().any(holds) {
                // In a stripped file, a cold part has no name.
                let name = self.function_at(target);
                if name.is_none() || name == self.function_at(ElfAddress(entry)) {
                    parts.push(self.instructions(target.0));
                }
            }
        }
        parts
    }

    /// Whether a jump table of the function at `entry` leads to an address.
    pub(super) fn switches_to(&mut self, entry: u64, address: u64) -> bool {
        let extent = self.extent(entry).zip(self.code.as_mut());
        extent.is_some_and(|(part, code)| has_table_to(code, &part, address))
    }

    fn function_at(&mut self, address: ElfAddress) -> Option<String> {
        let offset = self.file.elf.offset_of(address)?;
        Some(self.names.name(offset).frames.pop()?.name)
    }

    fn extent(&self, address: u64) -> Option<Range<u64>> {
        let extent = self.names.extent(address);
        extent.filter(|it| it.end - it.start <= SPAN_LIMIT)
    }
}

/// An index into [`Binaries::all`], and an ELF address.
pub(crate) type Place = (usize, u64);

/// Each file is opened once, by however many names it is asked for.
pub(crate) struct Binaries<'a> {
    pub(crate) all: Vec<Binary>,
    target: &'a OpenTarget,
    naming: &'a Naming,
    /// All the target's files, once a tail call has led to an import.
    others: Option<Vec<ProbedFile>>,
}

impl<'a> Binaries<'a> {
    pub(crate) fn new(target: &'a OpenTarget, naming: &'a Naming) -> Self {
        Self {
            all: Vec::new(),
            target,
            naming,
            others: None,
        }
    }

    pub(crate) fn find(&mut self, name: &str) -> Result<usize, Error> {
        Ok(self.add(ProbedFile::find(name, self.target)?))
    }

    pub(crate) fn add(&mut self, file: ProbedFile) -> usize {
        let inode = |it: &ProbedFile| it.file.metadata().ok().map(|it| (it.dev(), it.ino()));
        let known = (self.all.iter()).position(|it| inode(&it.file) == inode(&file));
        known.unwrap_or_else(|| {
            let names = file.names(self.naming);
            self.all.push(Binary {
                file,
                names,
                code: None,
            });
            self.all.len() - 1
        })
    }

    /// Where calls that begin at these places can end: at a return, or at a jump to one of `lasts`,
    /// for which it gives true. A tail call through a pointer is not followed.
    pub(crate) fn exits(
        &mut self,
        entries: impl IntoIterator<Item = Place>,
        lasts: &[&str],
    ) -> BTreeMap<Place, bool> {
        let mut open = VecDeque::from_iter(entries);
        let most = MOST_PARTS * open.len();
        let (mut exits, mut parts) = (BTreeMap::new(), BTreeSet::new());
        while let Some((index, from)) = open.pop_front().filter(|_| parts.len() < most) {
            let extent = self.all[index].extent(from);
            let stub = slot_of_stub(&self.all[index].file, from);
            let start = extent
                .as_ref()
                .filter(|_| stub.is_none())
                .map_or(from, |it| it.start);
            if !parts.insert((index, start)) {
                continue;
            }
            if let Some(slot) = stub {
                open.extend(self.imported(index, slot));
                continue;
            }
            let nodes = self.all[index].instructions(from);
            let is_inside = |to: ElfAddress| match &extent {
                Some(part) => part.contains(&to.0),
                None => nodes.iter().any(|it| (it.start()..it.end()).contains(&to)),
            };
            for node in &nodes {
                let (place, is_safe) = (
                    (index, node.address().0),
                    is_safe_to_probe(&node.instruction),
                );
                match node.flow {
                    Flow::Return if is_safe => _ = exits.insert(place, false),
                    Flow::Jump(to) | Flow::Branch(to) if is_inside(to) => {}
                    Flow::Jump(to) if is_safe && self.is_one_of(lasts, index, to) => {
                        _ = exits.insert(place, true)
                    }
                    Flow::Jump(to) | Flow::Branch(to) => open.push_back((index, to.0)),
                    Flow::JumpThroughSlot(slot) => open.extend(self.imported(index, slot)),
                    _ => {}
                }
            }
        }
        exits
    }

    fn is_one_of(&mut self, functions: &[&str], index: usize, address: ElfAddress) -> bool {
        let name = (!functions.is_empty()).then(|| self.all[index].function_at(address));
        (name.flatten()).is_some_and(|it| functions.contains(&it.trim_end_matches("@plt")))
    }

    /// Each function that the dynamic loader may put in a slot. A wrong one does no harm, since a
    /// return counts only with the stack pointer and the return address of an entry.
    fn imported(&mut self, index: usize, slot: ElfAddress) -> Vec<Place> {
        let name = match Symbols::read(&self.all[index].file.elf).bound_to(slot) {
            Some(Ok(name)) => name,
            Some(Err(address)) => return vec![(index, address)],
            None => return Vec::new(),
        };
        let target = self.target;
        let others = self.others.get_or_insert_with(|| search::all(target));
        let files = others.iter().chain([&self.all[index].file]);
        let definers = files
            .filter(|it| mentions(&it.elf, &[&name]))
            .filter_map(|file| Some((file.clone(), Symbols::read(&file.elf).entry(&name)?)));
        let definers = Vec::from_iter(definers).into_iter();
        definers
            .map(|(file, address)| (self.add(file), address))
            .collect()
    }
}

/// The slot that the PLT stub at this address jumps through, if it is one.
fn slot_of_stub(file: &ProbedFile, address: u64) -> Option<ElfAddress> {
    let mut stubs = file
        .elf
        .sections()
        .iter()
        .filter(|it| it.name.contains("plt"));
    stubs.find(|it| address.wrapping_sub(it.address.0) < it.size)?;
    let opening = file.opening(address);
    let mut flows = Instruction::decode_all(&opening, address).map(|it| it.flow(Recent::default()));
    match flows.find(|it| *it != Flow::Next)? {
        Flow::JumpThroughSlot(slot) => Some(slot),
        _ => None,
    }
}
