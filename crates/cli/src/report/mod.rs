//! Reads stored profiles, symbolizes and filters them, and prints or converts them.

mod branches;
mod build_ids;
mod filters;
mod gate;
mod inputs;
mod json;
mod measure;
mod options;
mod page;
mod quality;
mod scaling;
mod tables;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use rootward::{Naming, User, printable};
use rootward_profile::Profile;

use self::filters::{filtered, simplified};
use self::inputs::{Forms, Span};
pub use self::measure::Measure;
pub use self::options::Options;
use self::page::Page;
use self::scaling::Scaling;
use crate::destination::is_standard_output;
use crate::output::Outputs;
use crate::{summary, terminal};

pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let viewer = options
        .viewing
        .prepare(&options.output, "rootward-report.html")?;
    inputs::check_apart(options.files.iter().chain(&options.diff), &viewer.outputs)?;
    anyhow::ensure!(
        !options.tables.json || !viewer.outputs.iter().any(|it| is_standard_output(it)),
        "--json and -o - both write to standard output; give -o a file"
    );
    let outputs = Outputs::new(&viewer.outputs, User::behind_sudo().as_ref())?;
    let naming = options.names.naming(false)?;
    let (since, until) = (options.choice.since, options.choice.until);
    let (mut advice, mut forms) = (String::new(), Forms::default());
    let mut read = |paths, span| {
        let (profile, files) = inputs::read(paths, span, options, &naming, &mut forms)?;
        anyhow::Ok((named(profile, &naming, &mut advice), files))
    };
    let (mut profile, new_runs) = read(&options.files, Span { since, until })?;
    quality::note(&mut profile);
    let (mut scaling, mut runs) = (None, None);
    if let Some(path) = &options.diff {
        let (base, base_runs) = read(std::slice::from_ref(path), Span::default())?;
        let failure = || format!("cannot compare {} with the rest", path.display());
        profile = profile.against(base).with_context(failure)?;
        runs = Some([new_runs, base_runs]);
        let how = scaling.insert(match options.absolute {
            true => Scaling::SameRuns {
                new: new_runs,
                base: base_runs,
            },
            false => Scaling::SameTotal,
        });
        let note = format!("{}, {}", path.display(), how.words());
        profile.notes.push(("base".into(), note));
    }
    profile.default_sample_type = sample_type(&profile, options)?;

    // Take the totals before filtering, so that shares are of the whole profile.
    let scale = scaling.map(|scaling| scaling.scale(&profile));
    let mut measure = Measure::new(&profile, scaling);
    anyhow::ensure!(
        options.fail_above.is_none() || measure.whole.now > 0,
        "the new side holds no samples, so nothing can be said of it; check that its program ran"
    );
    let wholes = runs.map(|runs| profile.wholes(runs, options.absolute));
    let mut profile = filtered(profile, &options.choice)?;
    advice += &summary::warnings(weight_elsewhere(&profile).as_slice());
    if forms.are_mixed() {
        profile = profile.flattened();
    }
    let profile = simplified(profile, &options.shape)?;
    measure.noise = wholes.map(|wholes| profile.noise(&wholes));
    let mut profile = profile.without_runs();

    let grown = options
        .fail_above
        .map(|most| gate::grown(&profile, &measure, most));
    let text = if options.tables.json {
        format!(
            "{:#}\n",
            json::tables(&profile, &measure, &options.tables, grown.as_deref())
        )
    } else {
        let (mut page, by_default) = (Page::new(), viewer.outputs.is_empty());
        tables::print(&mut page, &profile, &measure, &options.tables, by_default)?;
        page.finish()?
    };
    terminal::print(&text).context("cannot write to standard output")?;
    let has_grown = grown.as_ref().is_some_and(|it| !it.is_empty());
    advice.extend(
        grown
            .zip(options.fail_above)
            .map(|(grown, most)| gate::verdict(&grown, most)),
    );
    terminal::say(&advice);

    if let Some(scale) = &scale {
        profile.scale_base(scale);
        if matches!(scaling, Some(Scaling::SameTotal)) {
            profile.note_base_scale(scale);
        }
    }
    let mut profile = profile.into();
    terminal::say(&summary::warnings(&viewer.embed_source(&mut profile)));
    let written = outputs.write(&profile);
    say_written(&written);
    viewer.open(&written);
    Ok(match terminal::complain_of_failures(&written) {
        true => ExitCode::FAILURE,
        false if has_grown => gate::STATUS.into(),
        false => ExitCode::SUCCESS,
    })
}

fn say_written(written: &[anyhow::Result<&Path>]) {
    let files = written.iter().flatten().filter(|path| path.is_file());
    let files = files.filter(|&&path| path != "-");
    let names = Vec::from_iter(files.map(|path| path.to_string_lossy()));
    if !names.is_empty() {
        terminal::say(&format!("Wrote {}\n", printable(&names.join(", "))));
    }
}

/// A warning, if the chosen sample type weighs nothing and others do.
fn weight_elsewhere(profile: &Profile) -> Option<String> {
    let has_weight = |column: usize| profile.samples.iter().any(|it| it.values[column] != 0);
    if has_weight(profile.default_sample_type) {
        return None;
    }
    let name = |column: usize| profile.sample_types[column].name.as_str();
    let others = (0..profile.sample_types.len()).filter(|&column| has_weight(column));
    let others = Vec::from_iter(others.map(name));
    Some(format!(
        "{} is 0 in every stack; the weight is in {}: pass --sample-type {}",
        name(profile.default_sample_type),
        others.join(", "),
        others.last()?
    ))
}

fn named(profile: Profile, naming: &Naming, advice: &mut String) -> Profile {
    let mut profile = rootward::Profile::from(profile);
    let named = profile.name_frames(naming);
    let more = summary::missing_names(&named.frames) + &summary::warnings(&named.warnings);
    // Keep only the first advice, since a base mostly lacks the same symbols as the new side.
    if advice.is_empty() {
        *advice = more;
    }
    profile.into()
}

fn sample_type(profile: &Profile, options: &Options) -> anyhow::Result<usize> {
    let names = Vec::from_iter(profile.sample_types.iter().map(|each| each.name.as_str()));
    if let Some(wanted) = &options.sample_type {
        let found = names
            .iter()
            .position(|name| name.eq_ignore_ascii_case(wanted));
        return found.with_context(|| {
            format!(
                "there is no sample type {wanted:?}; choose from {}",
                names.join(", ")
            )
        });
    }
    // Folded stacks always have the type `samples`, even when they hold waits.
    if options.tables.waits && names != ["samples"] {
        let found = (0..names.len()).find(|&column| profile.is_waiting(column));
        return found.context("the profile holds no waits; record them with --off-cpu or --wall");
    }
    Ok(profile.default_sample_type)
}
