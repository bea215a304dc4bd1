//! What a locator's object declares, through the macros of `rootward_locator.h`.

use std::path::Path;

use rootward_elf::ElfFile;
use rootward_kernel::abi::LOCATOR_NAMES;

/// A record is a kind, an index, and a text padded with zeros.
const RECORD_SIZE: usize = 256;
const SECTION_LIMIT: u64 = 1 << 20;
/// The offset of `e_machine` in the ELF header, and its bytes for EM_BPF.
const BPF_MACHINE: (usize, [u8; 2]) = (18, [247, 0]);

#[derive(Clone, Debug)]
pub(super) enum Name {
    Symbol(String),
    ThreadLocal(String),
    ByAddress,
    ByString,
    ByMap(String),
    Label(String),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Declarations {
    pub(super) files: Vec<String>,
    pub(super) functions: Vec<String>,
    pub(super) code_without_cfi: bool,
    pub(super) names: [Option<Name>; LOCATOR_NAMES],
    has_function: bool,
}

impl Declarations {
    pub(super) fn read(object: &[u8]) -> Result<Self, &'static str> {
        let is_bpf =
            object.get(BPF_MACHINE.0..).and_then(<[u8]>::first_chunk) == Some(&BPF_MACHINE.1);
        let elf = ElfFile::parse(object.to_vec()).ok();
        let unfit = "it is no BPF object with types; compile it with `clang -target bpf -O2 -g`";
        let elf = elf.filter(|_| is_bpf).ok_or(unfit)?;
        let section = elf.section(".rootward_locator");
        let records = section.and_then(|section| elf.section_bytes(section, SECTION_LIMIT).ok());
        let mut declared = Self::default();
        for record in records.unwrap_or_default().as_chunks::<RECORD_SIZE>().0 {
            declared.add(record)?;
        }
        if !declared.has_function {
            Err("it has no ROOTWARD_LOCATOR function")
        } else if elf.section(".BTF").is_none() {
            Err(unfit)
        } else if declared.files.is_empty() {
            Err("it names no file; add ROOTWARD_FILE")
        } else if declared.functions.is_empty() && !declared.code_without_cfi {
            Err("it asks about no code; add ROOTWARD_FUNCTION or ROOTWARD_CODE_WITHOUT_CFI")
        } else {
            Ok(declared)
        }
    }

    pub(super) fn applies_to(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        self.files.iter().any(|pattern| matches(pattern, &name))
    }

    fn add(&mut self, record: &[u8; RECORD_SIZE]) -> Result<(), &'static str> {
        const UNKNOWN: &str = "it declares something that this release of rootward does not know";
        let word = |index: usize| u32::from_le_bytes(record.as_chunks().0[index]);
        let text = record[8..].split(|&byte| byte == 0).next();
        let text = String::from_utf8_lossy(text.unwrap_or_default()).into_owned();
        let name = self.names.get_mut(word(1) as usize).ok_or(UNKNOWN)?;
        match word(0) {
            1 => self.has_function = true,
            2 if text.contains('/') => return Err("ROOTWARD_FILE takes a base name, with no /"),
            2 => self.files.push(text),
            3 => self.functions.push(text),
            4 => self.code_without_cfi = true,
            5 => *name = Some(Name::Symbol(text)),
            6 => *name = Some(Name::ThreadLocal(text)),
            7 => *name = Some(Name::ByAddress),
            8 => *name = Some(Name::ByString),
            9 => *name = Some(Name::ByMap(text)),
            10 if ["", "thread", "pid", "tid"].contains(&&*text) => {
                return Err("a label's key may not be empty, thread, pid or tid");
            }
            10 => *name = Some(Name::Label(text)),
            _ => return Err(UNKNOWN),
        }
        Ok(())
    }
}

/// In the pattern, `*` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(rest) = name.strip_prefix(parts.next().unwrap_or_default()) else {
        return false;
    };
    let Some(last) = parts.next_back() else {
        return rest.is_empty();
    };
    let rest = parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_stands_for_any_text() {
        for pattern in ["libvm.so.1", "libvm.so*", "*", "lib*.so.*", "*vm*1"] {
            assert!(matches(pattern, "libvm.so.1"), "{pattern}");
        }
        for pattern in ["", "libvm.so", "vm*", "*.so", "libvm.so.1*1", "*so*vm*"] {
            assert!(!matches(pattern, "libvm.so.1"), "{pattern}");
        }
    }
}
