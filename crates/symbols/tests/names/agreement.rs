//! Function, inline chain and line against llvm-symbolizer. See docs/reference/names.md.

use std::collections::BTreeMap;
use std::ops::Range;

use rootward_elf::ElfAddress;
use rootward_symbols::Frame;

use crate::workshop::{LIBC, Workshop, base_name, load, spread};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Same,
    Alias,
    Padding,
    PltStub,
}

/// A function as the file spells it, and `file:line`.
pub type Position = (String, String);

pub fn position(function: &str, file: &str, line: &str) -> Position {
    let place = format!("{}:{line}", base_name(file));
    let function = function.split('@').next().unwrap();
    (
        function.into(),
        if line == "0" { String::new() } else { place },
    )
}

pub fn ask_llvm(shop: &Workshop, file: &str, addresses: &[u64]) -> Vec<Vec<Position>> {
    let input: String = addresses.iter().map(|a| format!("{a:#x}\n")).collect();
    std::fs::write(shop.path("addresses"), input).unwrap();
    let output = shop.run(&format!(
        "llvm-symbolizer --no-demangle -e {file} < addresses"
    ));
    let answers = output.split_terminator("\n\n").map(|answer| {
        let lines: Vec<_> = answer.lines().collect();
        let frames = lines.chunks(2).map(|frame| {
            let place: Vec<_> = frame[1].rsplitn(3, ':').collect();
            position(frame[0], place[2], place[1])
        });
        frames.filter(|frame| frame.0 != "??").collect()
    });
    answers.collect()
}

fn judge(
    address: u64,
    frames: &[Frame],
    theirs: &[Position],
    symbols: &[(Range<u64>, String)],
) -> Option<Outcome> {
    let ours = frames
        .iter()
        .map(|f| position(&f.system_name, &f.file, &f.line.to_string()));
    let ours: Vec<_> = ours.collect();
    let mut covering = symbols
        .iter()
        .filter(|(extent, _)| extent.contains(&address));
    let Some((outer, inlined)) = ours.split_last() else {
        return covering.next().is_none().then_some(Outcome::Padding);
    };
    if frames[0].name.ends_with("@plt") {
        return covering.next().is_none().then_some(Outcome::PltStub);
    }
    let is_label = || {
        symbols
            .iter()
            .any(|(e, name)| e.is_empty() && *name == outer.0)
    };
    if !covering.any(|(_, name)| *name == outer.0) && !is_label() {
        return None;
    }
    let (their_outer, their_inlined) = theirs.split_last()?;
    let outcome = if outer.0 == their_outer.0 {
        Outcome::Same
    } else {
        Outcome::Alias
    };
    let starts = |name| {
        symbols
            .iter()
            .filter(move |s| s.1 == name)
            .map(|s| s.0.start)
    };
    let is_alias = || starts(&*outer.0).any(|a| starts(&*their_outer.0).any(|b| a == b));
    (inlined == their_inlined && outer.1 == their_outer.1 && is_alias()).then_some(outcome)
}

/// Compares 10,000 addresses. llvm-symbolizer and nm read `oracle`.
fn compare(shop: &Workshop, file: &str, oracle: &str) {
    let subject = shop.live(file);
    let elf = subject.elf.as_ref().unwrap();
    let addresses = spread(elf, 10_000);
    let (answers, symbols) = (ask_llvm(shop, oracle, &addresses), shop.symbols(oracle));
    assert_eq!(answers.len(), addresses.len());
    let mut names = load(&subject);
    let (mut outcomes, mut unexplained, mut inlined) = (BTreeMap::new(), Vec::new(), 0);
    for (&address, theirs) in addresses.iter().zip(answers) {
        let ours = names
            .name(elf.offset_of(ElfAddress(address)).unwrap())
            .frames;
        inlined += usize::from(ours.len() > 1);
        match judge(address, &ours, &theirs, &symbols) {
            Some(outcome) => *outcomes.entry(outcome).or_insert(0) += 1,
            None => unexplained.push(format!("{address:#x}\n  {ours:?}\n  {theirs:?}")),
        }
    }
    println!("{outcomes:?}; {inlined} in inlined calls");
    let first = unexplained[..unexplained.len().min(4)].join("\n");
    assert!(
        unexplained.is_empty(),
        "{} differ:\n{first}",
        unexplained.len()
    );
    assert!(outcomes[&Outcome::Same] > 5_000 && inlined > 1_000);
    assert_eq!(names.advice(), None);
}

#[test]
fn libc() {
    let shop = Workshop::new("");
    compare(&shop, LIBC, &shop.libc_debug_file());
}

#[test]
fn cpp_from_gcc() {
    compare(
        &Workshop::new("g++ -O2 -g containers.cc -o app"),
        "app",
        "app",
    );
}

#[test]
fn cpp_from_clang() {
    let shop = Workshop::new("clang++ -O2 -g -fuse-ld=lld containers.cc -o app");
    compare(&shop, "app", "app");
}

#[test]
fn rust() {
    compare(&Workshop::new("rustc -O -g words.rs -o app"), "app", "app");
}
