//! Each of the library's layers imports only those that `lib.rs` lists after it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

fn code_of(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    String::from_iter(text.lines().map(|line| line.split("//").next().unwrap()))
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        // A runtime's live tests are a part of the command's.
        _ if path.ends_with("tests") => Vec::new(),
        Ok(entries) => Vec::from_iter(entries.flat_map(|it| sources(it.unwrap().path()))),
        Err(_) => {
            Vec::from_iter(Some(path).filter(|it| it.extension().is_some_and(|it| it == "rs")))
        }
    }
}

fn first_word(text: &str) -> &str {
    let mut words = text
        .trim_start()
        .split(|c: char| !c.is_alphanumeric() && c != '_');
    words.next().unwrap()
}

/// What follows a `::`: `a` of `a::b`, or `a` and `d` of `{a::{b, c}, d}`.
fn heads(path: &str) -> Vec<&str> {
    if !path.starts_with('{') {
        return vec![first_word(path)];
    }
    let (mut depth, mut heads) = (0, Vec::new());
    for (at, mark) in path.match_indices(['{', '}', ',']) {
        depth += i32::from(mark == "{") - i32::from(mark == "}");
        match (depth, mark) {
            (0, _) => break,
            (1, "{" | ",") => heads.push(first_word(&path[at + 1..])),
            _ => {}
        }
    }
    heads.retain(|head| !head.is_empty());
    heads
}

/// The names in the crate's root that a file reaches, from this many modules below it.
fn imports(code: &str, depth: usize) -> Vec<&str> {
    let (above_tests, _) = code.split_once("mod tests {").unwrap_or((code, ""));
    let to_root = "super::".repeat(depth);
    let climbed = above_tests.split(&to_root).skip(1);
    let paths = Vec::from_iter(code.split("crate::").skip(1).chain(climbed));
    Vec::from_iter(paths.into_iter().flat_map(heads))
}

#[test]
fn every_way_to_spell_an_import_is_seen() {
    let code = "use crate::{a::{b, c}, D,}; crate::e::f(); super::super::g; super::h;";
    assert_eq!(imports(code, 2), ["a", "D", "e", "g"]);
}

#[test]
fn no_import_points_upward() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = code_of(&root.join("lib.rs"));
    let layers = Vec::from_iter(lib.split("mod ").skip(1).map(first_word));
    let mut ranks = HashMap::<_, _>::from_iter(layers.iter().copied().zip(0..));
    for export in lib.split("use ").skip(1) {
        let (layer, names) = export.split_once("::").unwrap();
        let names = names.split(';').next().unwrap();
        let last = names.rsplit("::").next().unwrap();
        let rank = ranks[layer];
        ranks.extend(heads(last).into_iter().map(|name| (name, rank)));
    }

    let mut upward = Vec::new();
    for file in sources(root.clone()) {
        let module = file.strip_prefix(&root).unwrap().with_extension("");
        let parts = Vec::from_iter(module.iter().filter(|part| *part != "mod"));
        let layer = parts[0].to_str().unwrap();
        if layer != "lib" {
            let code = code_of(&file);
            let above = imports(&code, parts.len())
                .into_iter()
                .filter(|it| ranks[it] < ranks[layer]);
            upward.extend(above.map(|name| format!("{} imports {name}", module.display())));
        }
    }
    assert!(layers.len() > 10 && upward.is_empty(), "{upward:#?}");
}
