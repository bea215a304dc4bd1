//! Rewrites two profiles of different builds so that frames of the same code compare as equal.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{CodeKind, Function, Label, LabelValue, Line, Profile};

/// The kernel names a thread after this much of its program's name.
const THREAD_NAME_BYTES: usize = 15;
/// A function that more files than this define, such as `_start`, is no help in pairing files.
const MOST_DEFINERS: usize = 8;

/// A set of build IDs or function names for each base name of a file.
type ByFile<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

pub(super) fn align(new: &mut Profile, base: &mut Profile) {
    let renamed = renamed_files(new, base);
    for module in &mut base.modules {
        if let Some(name) = renamed.get(module.base_name()) {
            let folder = module.path.len() - module.base_name().len();
            module.path.replace_range(folder.., name);
        }
    }
    let threads = HashMap::<_, _>::from_iter(
        renamed
            .iter()
            .map(|(old, new)| (thread_of(old), thread_of(new))),
    );
    for label in base
        .label_sets
        .iter_mut()
        .flatten()
        .filter(|label| label.key == Label::THREAD)
    {
        if let LabelValue::Text(name) = &mut label.value
            && let Some(&new_name) = threads.get(name.as_str())
        {
            *name = new_name.into();
        }
    }

    let (ours, theirs) = (build_ids(new), build_ids(base));
    let differs = |(name, ids): &(&&str, &BTreeSet<&str>)| {
        theirs.get(**name).is_some_and(|other| other != *ids)
    };
    let rebuilt = BTreeSet::from_iter(
        ours.iter()
            .filter(differs)
            .map(|(name, _)| name.to_string()),
    );
    for profile in [new, base] {
        blur_offsets(profile, &rebuilt);
        profile.functions.iter_mut().for_each(drop_line);
    }
}

fn thread_of(program: &str) -> &str {
    &program[..program.floor_char_boundary(THREAD_NAME_BYTES)]
}

fn build_ids(profile: &Profile) -> ByFile<'_> {
    let mut ids = ByFile::new();
    for module in &profile.modules {
        ids.entry(module.base_name())
            .or_default()
            .insert(&module.build_id);
    }
    ids
}

/// The functions of each native file whose base name does not occur in `other`.
fn functions_of_own_files<'a>(profile: &'a Profile, other: &Profile) -> ByFile<'a> {
    let (shared, mut functions) = (build_ids(other), ByFile::new());
    for location in &profile.locations {
        let module = location
            .module
            .map(|index| &profile.modules[index as usize]);
        let module = module
            .filter(|each| each.kind == CodeKind::Native && !shared.contains_key(each.base_name()));
        if let (Some(module), Some(line)) = (module, location.lines.last()) {
            let function = &profile.functions[line.function as usize];
            functions
                .entry(module.base_name())
                .or_default()
                .insert(&function.name);
        }
    }
    functions
}

/// Pairs files such as `app-1.0` and `app-1.1`: each is in only one profile, and they share most of
/// their functions. Maps the base's name to the new one.
fn renamed_files(new: &Profile, base: &Profile) -> BTreeMap<String, String> {
    let (ours, theirs) = (
        functions_of_own_files(new, base),
        functions_of_own_files(base, new),
    );
    let mut definers = HashMap::<&str, Vec<&str>>::new();
    for (&file, functions) in &ours {
        functions
            .iter()
            .for_each(|&name| definers.entry(name).or_default().push(file));
    }
    definers.retain(|_, files| files.len() <= MOST_DEFINERS);
    let pair = |(&old, functions): (&&str, &BTreeSet<&str>)| {
        let mut votes = BTreeMap::<&str, usize>::new();
        for &file in functions
            .iter()
            .filter_map(|name| definers.get(name))
            .flatten()
        {
            *votes.entry(file).or_default() += 1;
        }
        let (file, shared) = votes
            .into_iter()
            .min_by_key(|&(_, shared)| Reverse(shared))?;
        (2 * shared > functions.len().min(ours[file].len()))
            .then(|| (old.to_owned(), file.to_owned()))
    };
    theirs.iter().filter_map(pair).collect()
}

/// Offsets cannot be compared between builds, so all unsymbolized frames of a rebuilt
/// file become one `FILE+?`.
fn blur_offsets(profile: &mut Profile, rebuilt: &BTreeSet<String>) {
    let mut stand_ins = HashMap::new();
    for location in &mut profile.locations {
        let file = location
            .module
            .map(|index| profile.modules[index as usize].base_name());
        let Some(file) = file.filter(|&file| rebuilt.contains(file)) else {
            continue;
        };
        let is_offset = |line: &Line| {
            let rest = profile.functions[line.function as usize]
                .name
                .strip_prefix(file);
            rest.is_some_and(|rest| rest.starts_with("+0x"))
        };
        if location.lines.iter().all(is_offset) {
            let function = *stand_ins.entry(file).or_insert_with(|| {
                profile.functions.push(Function {
                    name: format!("{file}+?"),
                    ..Function::default()
                });
                profile.functions.len() as u32 - 1
            });
            location.lines = vec![Line { function, line: 0 }];
        }
    }
}

/// Edits shift line numbers, so the folded `function (file.py:LINE)` becomes `function (file.py)`.
fn drop_line(function: &mut Function) {
    if let Some((start, line)) = function
        .name
        .strip_suffix(')')
        .and_then(|rest| rest.rsplit_once(':'))
        && line.parse::<u32>().is_ok()
        && (start.ends_with(".py") || start.ends_with('>'))
    {
        function.name = format!("{start})");
    }
}
