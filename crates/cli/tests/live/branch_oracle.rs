//! Software branch history against single-stepping, with objdump to tell what each instruction is.

use std::collections::BTreeMap;
use std::process::Command;

use crate::branches::Traced;
use crate::harness::{Flow, arch, program};

const DEPTH: usize = 2;
/// Where a program that is not position-independent is linked.
const FIXED_BASE: u64 = 0x40_0000;

/// Each taken branch's depth, offset and target, and then the value.
type Path = (Vec<(u64, u64, Option<u64>)>, i64);

struct Instruction {
    function: String,
    flow: Flow,
    next: u64,
}

fn output(words: &[&str]) -> String {
    let output = Command::new(words[0]).args(&words[1..]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim(), 16).unwrap()
}

fn disassemble(program: &str) -> BTreeMap<u64, Instruction> {
    let (mut code, mut function) = (BTreeMap::new(), "");
    let listing = std::fs::read_to_string(format!("{program}.listing")).unwrap();
    for line in listing.lines() {
        if let [address, bytes, text] = Vec::from_iter(line.splitn(3, '\t'))[..] {
            let offset = hex(address.trim_end_matches(':')) % FIXED_BASE;
            let instruction = Instruction {
                function: function.into(),
                flow: arch::flow_of(text),
                next: offset + bytes.replace(' ', "").len() as u64 / 2,
            };
            code.insert(offset, instruction);
        } else if let Some((_, name)) = line.split_once(" <") {
            function = name.trim_end_matches(">:");
        }
    }
    code
}

/// The path of the call whose first instruction opens the trace, unless it is thrown out of.
fn path_of(trace: &[[u64; 3]], code: &BTreeMap<u64, Instruction>) -> Option<Path> {
    let (mut frames, mut branches) = (vec![(trace[0][1], 0)], Vec::new());
    for pair in trace.windows(2) {
        let ([offset, sp, value], [next, next_sp, _]) = (pair[0], pair[1]);
        // A call need not move the stack pointer, so its end may show only in the pc.
        frames.retain(|&frame| frame.0 >= sp && frame != (sp, offset));
        let (depth, instruction) = (frames.len().checked_sub(1)?, &code[&offset]);
        if instruction.flow == Flow::Return && depth == 0 {
            branches.push((0, offset, None));
            return Some((branches, (value as i32).into()));
        }
        let is_taken = match instruction.flow {
            Flow::Next => false,
            Flow::Conditional => next != instruction.next,
            _ => true,
        };
        if is_taken && depth <= DEPTH && !instruction.function.contains("plt") {
            branches.push((depth as u64, offset, Some(next)));
        }
        // A library that does not return has thrown, and a handler in some frame goes on.
        let is_library =
            instruction.function.contains("plt") && !code[&next].function.contains("plt");
        if is_library
            && instruction.flow == Flow::Jump
            && frames.last().is_some_and(|frame| frame.1 != next)
        {
            frames.retain(|frame| frame.0 > next_sp);
        }
        frames.extend((instruction.flow == Flow::Call).then_some((next_sp, instruction.next)));
    }
    None
}

/// How many calls took each path, and how many never returned.
fn oracle(program: &str) -> (BTreeMap<Path, u64>, u64) {
    let (code, steps) = (disassemble(program), output(&[program, "steps"]));
    let words = Vec::from_iter(steps.split_whitespace().map(hex));
    let trace = words.as_chunks().0;
    let (entry, _) = code.iter().find(|(_, it)| it.function == "parse").unwrap();
    let (mut paths, mut unfinished) = (BTreeMap::new(), 0);
    for start in (0..trace.len()).filter(|&index| trace[index][0] == *entry) {
        match path_of(&trace[start..], &code) {
            Some(path) => *paths.entry(path).or_default() += 1,
            None => unfinished += 1,
        }
    }
    (paths, unfinished)
}

fn assert_equal_to_single_stepping(name: &str) {
    let parser = program(name);
    let (expected, unfinished) = oracle(&parser);
    assert!(expected.len() > 100 && unfinished == 3, "{unfinished}");
    for mode in ["run", "threads"] {
        let options = ["--depth", &DEPTH.to_string(), "--", &parser, mode];
        let traced = Traced::of(&format!("{parser}:parse"), &options);
        assert!(traced.stdout.starts_with(&output(&[&parser, mode])));
        let mut found = BTreeMap::<Path, u64>::new();
        for path in traced.paths() {
            let offset = |end| traced.place(end)["offset"].as_u64();
            let steps = path["steps"].as_array().unwrap().iter();
            let branches = steps.filter(|step| step["kind"] != "gap").map(|step| {
                let depth = step["depth"].as_u64().unwrap();
                (depth, offset(&step["from"]).unwrap(), offset(&step["to"]))
            });
            let key = (branches.collect(), path["value"].as_i64().unwrap());
            *found.entry(key).or_default() += path["count"].as_u64().unwrap();
            assert!(Traced::stack(path).contains("parse;parse_input;"), "{path}");
            assert_eq!(
                Traced::gaps(path).contains(&"unwound"),
                path["error"] == "EPROTO"
            );
            assert!(!Traced::gaps(path).contains(&"unprobed"), "{path}");
        }
        for (path, count) in &expected {
            assert_eq!(found.get(path), Some(count), "{mode}: {path:x?}");
        }
        assert_eq!(found.len(), expected.len());
        assert_eq!(traced.json["unfinished"], unfinished);
    }
}

#[test]
fn gcc_s_parser_takes_the_paths_that_single_stepping_shows() {
    assert_equal_to_single_stepping("parser-gcc");
}

#[test]
fn so_does_clang_s() {
    assert_equal_to_single_stepping("parser-clang");
}
