//! Help, man pages, completions and the manual.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use crate::Desk;

const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The README and the manual's pages, each with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let list = |folder| fs::read_dir(Path::new(PROJECT).join(folder)).unwrap();
    let entries = ["docs", "docs/reference"].into_iter().flat_map(list);
    let paths = entries.map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let read = |path: PathBuf| (path.clone(), fs::read_to_string(path).unwrap());
    Vec::from_iter(
        paths
            .chain([Path::new(PROJECT).join("README.md")])
            .map(read),
    )
}

/// What the first group of `pattern` takes, at each match.
fn found<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    let regex = Regex::new(pattern).unwrap();
    let matches = regex.captures_iter(text);
    Vec::from_iter(matches.map(|groups| groups.get(1).unwrap().as_str()))
}

#[test]
fn the_manual_has_every_option_and_its_examples_have_no_others() {
    let (desk, manual) = (
        Desk::new(),
        String::from_iter(pages().into_iter().map(|it| it.1)),
    );
    let told = found(r"[ `\[](--?[a-zA-Z][a-z-]*)", &manual);
    for verb in [
        "record", "top", "trace", "branches", "report", "agent", "doctor",
    ] {
        let help = desk.print(&format!("rootward {verb} --help"));
        let options = found(r"(?m)^(?:  | {6})((?:-\w, )?--[a-z-]+)", &help);
        assert!(options.len() >= 2, "{help}");
        for option in options.iter().filter(|&&it| it != "-h, --help") {
            let is_told = option.split(", ").any(|spelling| told.contains(&spelling));
            assert!(is_told, "the manual lacks `{verb} {option}`");
        }
        for example in found(&format!(r"(?m)^    .*rootward {verb} (.*)"), &manual) {
            let ours = example
                .split(' ')
                .take_while(|&word| !["--", "#"].contains(&word));
            for word in ours.filter(|word| word.starts_with("--")) {
                let is_known = options.iter().any(|option| option.ends_with(word));
                assert!(is_known, "`{verb}` has no {word}");
            }
        }
    }
}

#[test]
fn the_manuals_links_lead_somewhere() {
    let anchor = |heading: &str| {
        let is_dropped = |it: char| !it.is_alphanumeric() && !" -_".contains(it);
        heading
            .to_lowercase()
            .replace(is_dropped, "")
            .replace(' ', "-")
    };
    let mut broken = Vec::new();
    for (page, text) in pages() {
        for link in found(r"\]\(([^):]+)\)", &text) {
            let (name, wanted) = link.split_once('#').unwrap_or((link, ""));
            let path = match name {
                "" => page.clone(),
                _ => page.with_file_name(name),
            };
            let there = fs::read_to_string(&path).unwrap_or_default();
            let mut anchors = found("(?m)^#+ (.*)", &there).into_iter().map(anchor);
            if !path.exists() || !(wanted.is_empty() || anchors.any(|it| it == wanted)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_command_has_examples_in_its_help_and_its_man_page() {
    let desk = Desk::new();
    let help = desk.print("rootward --help; rootward man man1");
    let listed = help
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .lines()
        .take_while(|line| !line.is_empty());
    let verbs = listed.filter_map(|line| line[2..].split(' ').next());
    let verbs = Vec::from_iter(verbs.filter(|verb| !["", "help"].contains(verb)));
    assert!(verbs.contains(&"report"));
    for verb in verbs {
        let help = desk.print(&format!("rootward {verb} --help"));
        let (_, examples) = help.split_once("Examples:\n").expect(verb);
        let page = desk.print(&format!(
            "LC_ALL=C MANWIDTH=200 man --warnings -l man1/rootward-{verb}.1"
        ));
        let first = examples.lines().next().unwrap().trim();
        assert!(page.lines().any(|line| line.trim() == first), "{page}");
    }
}

#[test]
fn bash_completes_an_option_and_the_other_shells_know_it() {
    let desk = Desk::new();
    let completed = desk.print(
        "source <(rootward completions bash); COMP_WORDS=(rootward report --foc) COMP_CWORD=2
         _rootward rootward --foc report; echo ${COMPREPLY[*]}",
    );
    assert_eq!(completed, "--focus\n");
    assert!(desk.print("rootward completions zsh").contains("--focus="));
    assert!(desk.print("rootward completions fish").contains("-l focus"));
}
