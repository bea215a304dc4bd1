//! Tells apart Python functions that would look alike: one name, in files of one name.

use rootward_profile::{Language, Profile, python_file_name};
use rustc_hash::FxHashMap;

/// Puts before each such name as many of its packages as it takes.
pub(super) fn qualify(profile: &mut Profile) {
    let mut alike = FxHashMap::<_, Vec<usize>>::default();
    for (index, function) in profile.functions.iter().enumerate() {
        if function.language == Some(Language::Python) {
            let shown = (&function.name, python_file_name(&function.file));
            alike.entry(shown).or_default().push(index);
        }
    }
    let groups = Vec::from_iter(alike.into_values().filter(|group| group.len() > 1));
    for group in groups {
        let files = Vec::from_iter(group.iter().map(|&it| profile.functions[it].file.as_str()));
        for (index, packages) in group.iter().zip(distinct_packages(&files)) {
            let name = &mut profile.functions[*index].name;
            *name = format!("{packages}.{name}").trim_start_matches('.').into();
        }
    }
}

fn distinct_packages(files: &[&str]) -> Vec<String> {
    let folders = files
        .iter()
        .map(|file| Vec::from_iter(file.rsplit('/').skip(1)));
    let folders = Vec::from_iter(folders);
    let mut sorted = Vec::from_iter(&folders);
    sorted.sort_unstable();
    let shared = |pair: &[&Vec<&str>]| {
        pair[0]
            .iter()
            .zip(pair[1])
            .take_while(|(a, b)| a == b)
            .count()
    };
    let depth = sorted.windows(2).map(shared).max().unwrap_or(0) + 1;
    let packages =
        |folders: &Vec<&str>| Vec::from_iter(folders.iter().take(depth).rev().copied()).join(".");
    folders.iter().map(packages).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn as_few_packages_are_named_as_tell_them_apart() {
        let of = super::distinct_packages;
        assert_eq!(
            of(&["/app/shop/views.py", "/app/blog/views.py"]),
            ["shop", "blog"]
        );
        assert_eq!(
            of(&["/a/api/views.py", "/b/api/views.py"]),
            ["a.api", "b.api"]
        );
        assert_eq!(of(&["views.py", "api/views.py"]), ["", "api"]);
    }
}
