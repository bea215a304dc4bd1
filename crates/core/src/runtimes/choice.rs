//! Which runtimes a user wants.

use std::str::FromStr;

use super::Locator;
use super::built_in::BUILT_IN;
use crate::Error;
use crate::support::suggestions;

/// Which language runtimes have their own frames shown. It is parsed from `auto`, `none`, or a list
/// of [names](Self::names) such as `python,go`.
///
/// `auto`, the default, takes each runtime that the target turns out to hold. A list takes just
/// those, and readies them from the start. With `auto` in the list, others are taken too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Runtimes {
    pub(super) named: Vec<&'static str>,
    pub(super) excludes_others: bool,
}

impl Runtimes {
    /// The name of every runtime that can be chosen.
    pub fn names() -> impl Iterator<Item = &'static str> {
        let walking = BUILT_IN.iter().filter(|it| it.steps.is_some());
        walking.map(|it| it.name)
    }

    pub(crate) fn add(&mut self, name: &'static str) {
        self.named.push(name);
    }
}

impl FromStr for Runtimes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.to_ascii_lowercase();
        let words = Vec::from_iter(text.split(',').map(str::trim));
        let mut chosen = Self {
            named: Vec::new(),
            excludes_others: !words.contains(&"auto"),
        };
        for &word in &words {
            match (word, Self::names().find(|&name| name == word)) {
                (_, Some(name)) => chosen.add(name),
                ("none", _) if words.iter().any(|&other| other != "none") => {
                    return Err(Error::input("`none` cannot go with another runtime"));
                }
                ("auto" | "none", _) => {}
                _ => {
                    let names = Vec::from_iter(Self::names()).join(", ");
                    let hint = suggestions(word, Self::names());
                    return Err(Error::input(format!(
                        "`{word}` is no runtime: give auto, none, or any of {names}{hint}"
                    )));
                }
            }
        }
        Ok(chosen)
    }
}

/// Which runtimes a recording has, and how they show their frames.
#[derive(Clone, Debug, Default)]
pub(crate) struct RuntimeOptions {
    pub(crate) chosen: Runtimes,
    pub(crate) locators: Vec<Locator>,
    /// Whether every runtime keeps its plumbing frames.
    pub(crate) is_native: bool,
    /// The name of one that does anyway.
    pub(crate) native_for: Option<&'static str>,
}

#[cfg(test)]
mod tests {
    use super::Runtimes;

    #[test]
    fn a_choice_is_read_however_it_is_typed() {
        let parse = |text: &str| text.parse::<Runtimes>().map_err(|error| error.to_string());
        assert_eq!(parse("Auto"), Ok(Runtimes::default()));
        let (none, name) = (parse("none").unwrap(), Runtimes::names().next().unwrap());
        assert!(none.excludes_others && none.named.is_empty());
        let list = parse(&format!(" {} ,auto", name.to_uppercase())).unwrap();
        assert_eq!((list.named, list.excludes_others), (vec![name], false));
        assert!(parse(name).unwrap().excludes_others);
        assert!(
            parse(&format!("none,{name}"))
                .unwrap_err()
                .contains("`none`")
        );
        assert!(parse("cobol").unwrap_err().contains(name));
    }
}
