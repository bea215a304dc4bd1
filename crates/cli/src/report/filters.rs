//! The options that narrow a profile down, and what they keep.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use anyhow::{bail, ensure};
use clap::{Args, ValueHint};
use regex_lite::Regex;
use rootward::printable;
use rootward_profile::{CodeKind, DisplayFrame, Filter, Label, Profile};

use crate::times;

/// How many thread names or label keys an error message suggests.
const MOST_OFFERED: usize = 12;

#[derive(Args)]
#[command(next_help_heading = "Filters (repeat one to give alternatives)")]
pub struct Choice {
    /// Keep the stacks with a frame that matches
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new, value_hint = ValueHint::Other)]
    focus: Vec<Pattern>,
    /// Drop the stacks with a frame that matches
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new, value_hint = ValueHint::Other)]
    ignore: Vec<Pattern>,
    /// Keep the threads whose whole name or ID matches
    #[arg(long, value_name = "REGEX", value_parser = Pattern::whole, value_hint = ValueHint::Other)]
    thread: Vec<Pattern>,
    /// Keep the samples with a label whose whole value matches, such as pid=1234
    #[arg(long, value_name = "KEY=REGEX", value_parser = label, value_hint = ValueHint::Other)]
    label: Vec<(String, Pattern)>,
    /// Keep the files that end after this: 2h for two hours ago, or 2026-01-31T14:00:00Z
    #[arg(long, value_name = "TIME", value_parser = times::moment)]
    pub since: Option<SystemTime>,
    /// Keep the files that begin before this
    #[arg(long, value_name = "TIME", value_parser = times::moment)]
    pub until: Option<SystemTime>,
    /// Keep each recording from this long after its start, such as 2.5s
    #[arg(long, value_name = "TIME", value_parser = times::length)]
    pub from: Option<Duration>,
    /// Keep each recording up to this long after its start
    #[arg(long, value_name = "TIME", value_parser = times::positive)]
    pub to: Option<Duration>,
}

#[derive(Args)]
#[command(next_help_heading = "Simpler stacks")]
pub struct Shape {
    /// Drop the frames that match, or is:kernel, is:native, is:inlined or is:idle; repeatable
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new, value_hint = ValueHint::Other)]
    hide: Vec<Pattern>,
    /// Show a run of recursive calls once
    #[arg(long)]
    fold_recursion: bool,
    /// Give threads whose names differ only in numbers one name, such as worker-*
    #[arg(long)]
    merge_threads: bool,
}

#[derive(Clone)]
struct Pattern {
    text: String,
    /// A syntax error is kept for later, since the text may still be a frame's exact name.
    regex: Result<Regex, String>,
}

fn compile(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| {
        let escaped = regex_lite::escape(text);
        format!("{error}; to match the text itself, write '{escaped}'")
    })
}

impl Pattern {
    fn new(text: &str) -> Result<Self, Infallible> {
        Ok(Self {
            text: text.into(),
            regex: compile(text),
        })
    }

    fn whole(text: &str) -> Result<Self, String> {
        compile(text)?;
        Ok(Self {
            text: text.into(),
            regex: Ok(compile(&format!("^(?:{text})$"))?),
        })
    }

    fn check(&self, profile: &Profile) -> anyhow::Result<()> {
        match &self.regex {
            Err(error) if !profile.functions.iter().any(|each| each.name == self.text) => {
                bail!(
                    "'{}' is no frame's name, and no pattern: {error}",
                    self.text
                )
            }
            _ => Ok(()),
        }
    }

    /// The exact text matches too, so a name pasted from a table works without escaping.
    fn matches(&self, name: &str) -> bool {
        let is_match = |regex: &Regex| !self.is_marker() && regex.is_match(name);
        name == self.text || self.regex.as_ref().is_ok_and(is_match)
    }

    /// Whether it looks like a marker such as `[short waits]`, which is then matched only
    /// literally. As a regex it would be a character class, and match nearly every name.
    fn is_marker(&self) -> bool {
        let inside = self
            .text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        inside.is_some_and(|inside| !inside.contains(['[', ']']))
    }
}

fn label(text: &str) -> Result<(String, Pattern), String> {
    let (key, value) = text
        .split_once('=')
        .ok_or("give a key and a value, such as pid=1234")?;
    Ok((key.into(), Pattern::whole(value)?))
}

pub fn filtered(mut profile: Profile, choice: &Choice) -> anyhow::Result<Profile> {
    fn any_of(patterns: &[Pattern]) -> impl Fn(&str) -> bool {
        move |name| patterns.iter().any(|pattern| pattern.matches(name))
    }
    let [focus, ignore, thread] =
        [&choice.focus, &choice.ignore, &choice.thread].map(|each| any_of(each));
    // A sample must match every key, and for each key any one of its patterns.
    let labels = Vec::from_iter(choice.label.iter().map(|(wanted, _)| {
        move |key: &str, value: &str| {
            let mut given = choice.label.iter();
            key == wanted && given.any(|(own, pattern)| own == key && pattern.matches(value))
        }
    }));

    let (mut filters, mut words) = (Vec::new(), Vec::new());
    for (option, patterns, filter) in [
        ("focus", &choice.focus, Filter::Focus(&focus)),
        ("ignore", &choice.ignore, Filter::Ignore(&ignore)),
        ("thread", &choice.thread, Filter::Thread(&thread)),
    ] {
        filters.extend((!patterns.is_empty()).then_some(filter));
        words.extend(
            patterns
                .iter()
                .map(|pattern| format!("--{option} {}", pattern.text)),
        );
    }
    for (test, (key, pattern)) in labels.iter().zip(&choice.label) {
        filters.push(Filter::Label(test));
        words.push(format!("--label {key}={}", pattern.text));
    }
    if filters.is_empty() {
        return Ok(profile);
    }
    for pattern in choice.focus.iter().chain(&choice.ignore) {
        pattern.check(&profile)?;
    }
    let hint = hint(&profile, choice);
    profile = profile.filtered(&filters);
    ensure!(
        !profile.samples.is_empty(),
        "no stack is left by {}{hint}",
        words.join(" ")
    );
    profile.notes.push(("filter".into(), words.join(" ")));
    Ok(profile)
}

pub fn simplified(mut profile: Profile, shape: &Shape) -> anyhow::Result<Profile> {
    for pattern in &shape.hide {
        pattern.check(&profile)?;
        let kind = pattern
            .text
            .strip_prefix("is:")
            .filter(|it| !it.starts_with(':'));
        ensure!(
            kind.is_none_or(|it| ["kernel", "native", "inlined", "idle"].contains(&it)),
            "--hide knows no {}; choose is:kernel, is:native, is:inlined or is:idle",
            pattern.text
        );
        profile.notes.push(("hidden".into(), pattern.text.clone()));
        if pattern.text == "is:idle" {
            profile.drop_idle();
        }
    }
    if !shape.hide.is_empty() {
        profile = profile.hiding(&|frame: &DisplayFrame| {
            shape.hide.iter().any(|pattern| match &*pattern.text {
                "is:kernel" => frame.kind == Some(CodeKind::Kernel),
                "is:native" => frame.kind == Some(CodeKind::Native) && frame.language.is_none(),
                "is:inlined" => frame.inlined,
                _ => pattern.matches(&frame.name),
            })
        });
    }
    if shape.merge_threads {
        profile.merge_threads();
    }
    Ok(if shape.fold_recursion {
        profile.folding_recursion()
    } else {
        profile
    })
}

/// Lists the threads or label keys in the profile, for the error when the filters keep nothing.
fn hint(profile: &Profile, choice: &Choice) -> String {
    let sets = || profile.label_sets.iter();
    let offer = |what: &str, names: BTreeSet<&str>| {
        let more = if names.len() > MOST_OFFERED {
            ", ..."
        } else {
            ""
        };
        let names = Vec::from_iter(names.into_iter().take(MOST_OFFERED).map(printable));
        match names.is_empty() {
            true => String::new(),
            false => format!("; the {what} are {}{more}", names.join(", ")),
        }
    };
    let mut hint = String::new();
    if !choice.thread.is_empty() {
        let threads = sets().filter_map(|labels| Label::thread_name(labels));
        hint += &offer("threads", threads.collect());
    }
    if !choice.label.is_empty() {
        hint += &offer(
            "labels",
            sets()
                .flatten()
                .map(|label| &*label.key)
                .filter(|&key| key != Label::RUN)
                .collect(),
        );
    }
    hint
}
