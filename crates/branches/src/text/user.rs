//! The code of a program or library.

use std::ops::Range;

use rootward_core::internal::{Function, ProbedFile, sure_instructions};
use rootward_core::{Error, Naming};
use rootward_elf::flow::{Code, Instruction as _, SPAN_LIMIT};
use rootward_elf::{ElfAddress, FileOffset};
use rootward_symbols::{Defined, FileNames, Piece};
use rustc_hash::FxHashMap;

use super::{Text, Thunk};
use crate::CodePlace;
use crate::arch::Instruction;
use crate::source_lines::SourceLines;

pub(crate) struct UserCode {
    pub(crate) file: ProbedFile,
    names: FileNames,
    code: Code,
    thunks: FxHashMap<u64, Thunk>,
    cold_parts: FxHashMap<u64, Vec<u64>>,
    /// Code that is not followed: PLT stubs, and Go's `runtime.morestack`, which does not return.
    unfollowed: Vec<Range<u64>>,
    sources: SourceLines,
}

impl UserCode {
    /// The code, and the functions of this name.
    pub(crate) fn new(
        file: ProbedFile,
        function: &str,
        naming: &Naming,
    ) -> Result<(Self, Function), Error> {
        let mut names = file.names(naming);
        let address = |offset| Some(file.elf.address_of(offset)?.0);
        let function = file.function(function, &mut names)?;

        let symbols = names.functions();
        let symbols = Vec::from_iter(symbols.filter_map(|it| Some((address(it.offset)?, it))));
        let mut cold: FxHashMap<&str, Vec<u64>> = FxHashMap::default();
        let stubs = file
            .elf
            .sections()
            .iter()
            .filter(|it| it.name.contains("plt"));
        let mut unfollowed =
            Vec::from_iter(stubs.map(|it| it.address.0..it.address.0.saturating_add(it.size)));
        for (address, defined) in &symbols {
            let symbol = &defined.system_name;
            if defined.piece == Piece::Cold
                && let Some((function, _)) = symbol.rsplit_once(".cold")
            {
                cold.entry(function).or_default().push(*address);
            } else if symbol.starts_with("runtime.morestack") {
                unfollowed.extend(names.extent(*address));
            }
        }
        let with_cold =
            |(at, it): &(u64, Defined)| Some((*at, cold.get(&*it.system_name)?.clone()));
        let as_thunk = |(at, it): &(u64, Defined)| Some((*at, Thunk::named(&it.system_name)?));
        let code = Self {
            cold_parts: symbols.iter().filter_map(with_cold).collect(),
            thunks: symbols.iter().filter_map(as_thunk).collect(),
            code: Code::new(&file.elf),
            sources: SourceLines::of_program(&file.file),
            unfollowed,
            names,
            file,
        };
        Ok((code, function))
    }
}

impl Text for UserCode {
    fn extent(&self, address: u64) -> Option<Range<u64>> {
        let is_followed = !self.unfollowed.iter().any(|it| it.contains(&address));
        (self.names.extent(address)).filter(|it| is_followed && it.end - it.start <= SPAN_LIMIT)
    }

    fn instructions(&mut self, part: &Range<u64>, from: u64) -> Vec<(u64, Instruction)> {
        let nodes = sure_instructions(&mut self.code, part, from).into_iter();
        nodes.map(|it| (it.start().0, it.instruction)).collect()
    }

    fn instruction(&self, address: u64) -> Option<Instruction> {
        let mut bytes = [0; Instruction::LONGEST];
        let offset = FileOffset(self.probe_place(address)?);
        self.file.elf.source().read_into(offset, &mut bytes).ok()?;
        Instruction::decode(&bytes, address)
    }

    fn cold_parts(&self, function: u64) -> &[u64] {
        self.cold_parts.get(&function).map_or(&[], Vec::as_slice)
    }

    fn thunk(&self, address: u64) -> Option<Thunk> {
        self.thunks.get(&address).copied()
    }

    fn probe_place(&self, address: u64) -> Option<u64> {
        Some(self.file.elf.offset_of(ElfAddress(address))?.0)
    }

    fn describe(&mut self, address: u64) -> CodePlace {
        let offset = self.probe_place(address).unwrap_or_default();
        let names = self.names.name(FileOffset(offset));
        let mut place =
            CodePlace::of_names(&self.file.path.to_string_lossy(), offset, names.frames);
        place.function_offset = self.extent(address).map(|part| address - part.start);
        place.text = self.sources.line(&place.source, place.line);
        place
    }
}
