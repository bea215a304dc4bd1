//! Turns an interval into a request: a resource for each process, with one profile.

use std::io::Write;
use std::time::UNIX_EPOCH;

use flate2::{Compression, write::GzEncoder};
use indexmap::IndexMap;
use prost::Message;
use rootward_profile::{self as model, Label, LabelValue};

use super::Origin;
use super::dictionary::Dictionary;
use super::message::{Profile, Request, ResourceProfiles, Sample, Scope, ScopeProfiles, ValueType};
use super::resource::Process;
use crate::interval::Finished;

/// What back ends call blocked time.
const OFF_CPU: &str = "off_cpu";

/// The gzipped body, or `None` if there are no samples.
pub(crate) fn request(interval: &Finished, origin: &Origin) -> Option<Vec<u8>> {
    let mut dictionary = Dictionary::default();
    let processes = samples_by_process(interval, &mut dictionary);
    if processes.is_empty() {
        return None;
    }
    let heading = heading(interval, &mut dictionary);
    let resources = processes
        .into_iter()
        .map(|(process, samples)| ResourceProfiles {
            resource: Some(origin.resource(&process)),
            scope_profiles: vec![ScopeProfiles {
                scope: Some(Scope {
                    name: "rootward".into(),
                    version: env!("CARGO_PKG_VERSION").into(),
                    attributes: Vec::new(),
                }),
                profiles: vec![Profile {
                    samples,
                    // The ID is spooled with the request, so a receiver can recognize a retry.
                    profile_id: fastrand::u128(1..).to_be_bytes().into(),
                    ..heading.clone()
                }],
            }],
        });
    let mut request = Request {
        resource_profiles: resources.collect(),
        dictionary: Some(dictionary.finish()),
    };
    give_period_types(&mut request);
    Some(gzipped(&request))
}

/// Uses the sample type as the period type where there is none, and returns whether any changed.
/// Pyroscope names a profile after its period type and refuses an empty name. `off_cpu` is left
/// alone, since Pyroscope recognizes it only without a period type.
pub(super) fn give_period_types(request: &mut Request) -> bool {
    let mut strings = request.dictionary.iter().flat_map(|it| &it.strings);
    let off_cpu = strings.position(|it| it == OFF_CPU).map(|it| it as i32);
    let scopes = (request.resource_profiles.iter_mut()).flat_map(|it| &mut it.scope_profiles);
    let mut has_changed = false;
    for profile in scopes.flat_map(|it| &mut it.profiles) {
        let name = profile.sample_type.as_ref().map(|it| it.name);
        if profile.period_type.is_none() && name != off_cpu {
            profile.period_type = profile.sample_type.clone();
            has_changed = true;
        }
    }
    has_changed
}

pub(super) fn gzipped(request: &Request) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::new(2));
    let body = gzip
        .write_all(&request.encode_to_vec())
        .and_then(|()| gzip.finish());
    body.expect("writing to memory does not fail")
}

fn samples_by_process<'a>(
    interval: &'a Finished,
    dictionary: &mut Dictionary,
) -> IndexMap<Process<'a>, Vec<Sample>> {
    let profile = &interval.profile;
    let mut described = vec![None; profile.label_sets.len()];
    let mut processes = IndexMap::<_, Vec<_>>::new();
    for sample in &profile.samples {
        let weight = sample.values[profile.default_sample_type];
        if weight == 0 {
            continue;
        }
        let labels = &profile.label_sets[sample.labels as usize];
        let (process, attributes) =
            described[sample.labels as usize].get_or_insert_with(|| describe(labels, dictionary));
        processes.entry(*process).or_default().push(Sample {
            stack: dictionary.stack(interval, &sample.stack, process.program()),
            attributes: attributes.clone(),
            values: vec![weight],
        });
    }
    processes
}

/// The process, and the attributes that the other labels become.
fn describe<'a>(labels: &'a [Label], dictionary: &mut Dictionary) -> (Process<'a>, Vec<i32>) {
    let mut process = Process::default();
    let others = labels.iter().filter(|label| !process.take(label));
    let attributes = Vec::from_iter(others.map(|label| {
        let key = match label.key.as_str() {
            Label::THREAD => "thread.name",
            Label::TID => "thread.id",
            other => other,
        };
        match &label.value {
            LabelValue::Text(text) => dictionary.attribute(key, text.as_str()),
            LabelValue::Number(number) => dictionary.attribute(key, *number),
        }
    }));
    (process, attributes)
}

/// A profile with only the fields that all of the interval's profiles share.
fn heading(interval: &Finished, dictionary: &mut Dictionary) -> Profile {
    let profile = &interval.profile;
    let mut value_type = |measure: &model::ValueType| ValueType {
        name: dictionary.string(if measure.name == "blocked" {
            OFF_CPU
        } else {
            &measure.name
        }),
        unit: dictionary.string(&measure.unit),
    };
    let start = interval
        .start()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    Profile {
        sample_type: Some(value_type(
            &profile.sample_types[profile.default_sample_type],
        )),
        period_type: profile
            .period
            .as_ref()
            .map(|(measure, _)| value_type(measure)),
        // Pyroscope refuses 0.
        period: profile.period.as_ref().map_or(1, |(_, period)| *period),
        time_unix_nano: start.as_nanos() as u64,
        duration_nano: profile.duration.as_nanos() as u64,
        ..Profile::default()
    }
}
