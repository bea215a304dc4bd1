//! Compiling and linking users' locators, and tracing a verifier error back to their source.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{env, fs};

use rootward_elf::ElfFile;
use rootward_unwind::state::LOCATOR_LIMIT;

use crate::error::{During, Error};
use crate::{abilities, loops};

/// What a locator may include, by path.
const HEADERS: [(&str, &str); 3] = [
    (
        "rootward_locator.h",
        include_str!("../include/rootward_locator.h"),
    ),
    (
        "rootward/arch.h",
        include_str!("../include/rootward/arch.h"),
    ),
    crate::arch::PUBLIC_HEADER,
];
/// The name that every locator's function is compiled with. Linking changes the last byte to the
/// locator's index.
const ENTRY: &[u8] = b"rootward__locator_0";
const SECTION_LIMIT: u64 = 16 << 20;

/// A compiled locator.
#[derive(Clone, Debug)]
pub struct LocatorObject {
    /// What to call it in messages.
    pub name: String,
    /// The BPF object.
    pub bytes: Arc<[u8]>,
}

/// A line of a locator's source that gave some instruction.
struct SourceLine {
    /// The index of the line's first instruction.
    instruction: usize,
    file: String,
    number: u32,
    text: String,
}

/// Compiles a locator with the user's clang, and gives the object.
pub fn compile_locator(source: &Path) -> Result<Vec<u8>, Error> {
    let folder = tempfile::tempdir().during("make a folder to compile the locator in")?;
    for (name, text) in HEADERS {
        let path = folder.path().join(name);
        let made = path.parent().map_or(Ok(()), fs::create_dir_all);
        made.and_then(|()| fs::write(path, text))
            .during("write the locator header")?;
    }
    let object = folder.path().join("locator.o");
    let run = |clang: String| {
        let mut command = Command::new(clang);
        command.args("-target bpf -mcpu=v3 -O2 -g -ffreestanding -Wall".split(' '));
        command.args([
            "-Werror=implicit-function-declaration",
            "-Werror=return-type",
        ]);
        // Without this macro, libc's headers lay out the target's structures for a 32-bit machine.
        command.arg(format!("-D__{}__", env::consts::ARCH));
        let libc = format!("/usr/include/{}-linux-gnu", env::consts::ARCH);
        command.args(["-idirafter", &libc, "-I"]);
        command.arg(folder.path()).arg("-o").arg(&object);
        // The `./` prefix keeps clang from reading a path as an option.
        let source = Path::new(".").join(source);
        command.args(["-x", "c", "-c"]).arg(source);
        command.stdin(Stdio::null()).output()
    };
    let versioned = (14..=24).rev().map(|version| format!("clang-{version}"));
    let names = match env::var("BPF_CLANG") {
        Ok(chosen) => vec![chosen],
        Err(_) => ["clang".into()].into_iter().chain(versioned).collect(),
    };
    let is_missing = |error: &io::Error| error.kind() == ErrorKind::NotFound;
    let mut runs = names.into_iter().map(run);
    let output = runs.find(|run| !run.as_ref().is_err_and(is_missing));
    let refuse =
        |cause: &str| Error::Locator(format!("cannot compile {}: {cause}", source.display()));
    let missing = "there is no clang; install it, name one in BPF_CLANG, or give a compiled object";
    let output = output.ok_or_else(|| refuse(missing))?.during("run clang")?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        let first = said.lines().find(|line| line.contains("error: "));
        return Err(match first {
            // clang's message already starts with the file and the line.
            Some(first) => Error::Locator(format!("cannot compile the locator: {first}")),
            None => refuse(said.trim()),
        });
    }
    fs::read(object).during("read the compiled locator")
}

/// Refuses locators that must not be linked.
pub(crate) fn check(all: &[LocatorObject]) -> Result<(), Error> {
    if all.len() > LOCATOR_LIMIT as usize {
        return Err(Error::Locator(format!(
            "a recording may have at most {LOCATOR_LIMIT} locators"
        )));
    }
    all.iter().try_for_each(LocatorObject::check_loops)
}

/// Attributes a failure of the linker to the locators, if there are any.
pub(crate) fn blame_for_linking(all: &[LocatorObject], error: Error) -> Error {
    match error {
        Error::Unlinkable(log) if !all.is_empty() => {
            let cause = log.lines().next().unwrap_or("libbpf gave no reason");
            let names = names(all);
            Error::Locator(format!("cannot link {names} (it needs `-O2 -g`): {cause}"))
        }
        other => other,
    }
}

impl LocatorObject {
    /// The object, with its function renamed to that of the locator with this index.
    pub(crate) fn numbered(&self, index: usize) -> Vec<u8> {
        let mut bytes = self.bytes.to_vec();
        for (at, window) in self.bytes.windows(ENTRY.len()).enumerate() {
            if window == ENTRY {
                bytes[at + ENTRY.len() - 1] += index as u8;
            }
        }
        bytes
    }

    /// Refuses a loop that neither we nor the kernel's verifier would keep within bounds.
    fn check_loops(&self) -> Result<(), Error> {
        // An object that does not parse will not link either, and the linker says why.
        let Ok(elf) = ElfFile::parse(self.bytes.to_vec()) else {
            return Ok(());
        };
        let section = |name| elf.section_bytes(elf.section(name)?, SECTION_LIMIT).ok();
        let code = section(".text").unwrap_or_default();
        let found = loops::counted_by_the_kernel(&code)
            .or_else(|| loops::unbounded(&code).filter(|_| !abilities::refuses_endless_loops()));
        let Some(instruction) = found else {
            return Ok(());
        };
        let lines = self.lines().unwrap_or_default();
        let line = lines.iter().rfind(|line| line.instruction <= instruction);
        let place = line.map_or(self.name.clone(), |it| format!("{}:{}", it.file, it.number));
        Err(Error::Locator(format!(
            "{place}: this loop may never end: bound it with a constant, as in `i < 16`, or return \
             ROOTWARD_AGAIN for each round"
        )))
    }

    /// The line records of `.BTF.ext`, whose strings are in `.BTF`.
    fn lines(&self) -> Option<Vec<SourceLine>> {
        let elf = ElfFile::parse(self.bytes.to_vec()).ok()?;
        let section = |name| elf.section_bytes(elf.section(name)?, SECTION_LIMIT).ok();
        let (types, extension) = (section(".BTF")?, section(".BTF.ext")?);
        let word = |bytes: &[u8], at: usize| {
            Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
        };
        let strings = types.get(word(&types, 4)? + word(&types, 16)?..)?;
        let string = |at: usize| {
            let text = strings.get(at..)?.split(|&byte| byte == 0).next()?;
            Some(String::from_utf8_lossy(text).trim().to_owned())
        };
        let records = extension.get(word(&extension, 4)? + word(&extension, 16)?..)?;
        // A record's size, then the first section's name and count. A locator has only that one.
        let (size, count) = (word(records, 0)?.max(16), word(records, 8)?);
        let records = records.get(12..)?.chunks_exact(size).take(count);
        let lines = records.filter_map(|record| {
            Some(SourceLine {
                instruction: word(record, 0)? / 8,
                file: string(word(record, 4)?)?,
                text: string(word(record, 8)?)?,
                number: (word(record, 12)? >> 10) as u32,
            })
        });
        Some(lines.filter(|line| line.number != 0).collect())
    }
}

impl SourceLine {
    /// Whether a line of the verifier's log quotes this one. Quotes start with `; `, and recent
    /// kernels add the file and the line number.
    fn is_quoted_by(&self, logged: &str) -> bool {
        let Some(quoted) = logged.strip_prefix(';').map(str::trim) else {
            return false;
        };
        let base_name = self.file.rsplit('/').next().unwrap_or_default();
        quoted.ends_with(&format!("@ {base_name}:{}", self.number))
            || !quoted.is_empty() && quoted == self.text
    }
}

/// Says which line of which locator the verifier refused, and why, from libbpf's warnings.
pub(crate) fn blame(locators: &[LocatorObject], log: &str) -> Error {
    // Recent kernels follow the error with a long explanation, which is dropped here.
    let ends = ["\nVerification failed: ", "-- END PROG LOAD LOG"];
    let verified = &log[..ends
        .iter()
        .find_map(|end| log.find(end))
        .unwrap_or(log.len())];
    let is_tally = |line: &&str| line.starts_with("processed ") || line.trim().is_empty();
    let logged = verified.lines().rev().skip_while(is_tally);
    let in_log = logged.take_while(|line| !line.contains("-- BEGIN PROG LOAD LOG"));
    let logged = Vec::from_iter(in_log.take(2000));
    // The error message follows the last instruction, whose line starts with its number.
    let is_message = |line: &&&str| {
        !line.starts_with(|c: char| c.is_ascii_digit() || c == ';') && !line.starts_with("Func#")
    };
    let mut cause = Vec::from_iter(logged.iter().take_while(is_message).take(3).copied());
    cause.reverse();
    let cause = if cause.is_empty() {
        logged.first().copied().unwrap_or_default().into()
    } else {
        cause.join("; ")
    };

    let lines = Vec::from_iter(locators.iter().filter_map(LocatorObject::lines).flatten());
    let mut in_last_function = logged
        .iter()
        .take_while(|line| !line.contains(" is safe for any args"));
    let blamed =
        in_last_function.find_map(|logged| lines.iter().find(|it| it.is_quoted_by(logged)));
    Error::Locator(match blamed {
        Some(SourceLine {
            file, number, text, ..
        }) => {
            format!("{file}:{number}: the kernel's verifier refuses `{text}`: {cause}")
        }
        None => format!(
            "the BPF programs do not load with {}: {cause}",
            names(locators)
        ),
    })
}

fn names(locators: &[LocatorObject]) -> String {
    Vec::from_iter(locators.iter().map(|locator| &*locator.name)).join(" and ")
}
