//! The formats of other viewers. Each shows threads over time.

pub(crate) mod firefox;
pub(crate) mod perfetto;
pub(crate) mod speedscope;

use std::collections::BTreeMap;
use std::io;

use crate::stacks::NO_STACK;
use crate::time::microseconds;
use crate::{DisplayFrame, Label, Occurrence, Profile, Sample, State};

/// A thread's samples and waits, in order of time.
struct Track<'a> {
    pid: u32,
    tid: u32,
    name: &'a str,
    events: Vec<Event>,
}

struct Event {
    /// An index into the profile's samples.
    sample: usize,
    occurrence: Occurrence,
    weight: i64,
}

impl Track<'_> {
    fn title(&self) -> String {
        match self.tid {
            0 => self.name.into(),
            tid => format!("{} ({tid})", self.name),
        }
    }
}

/// Weighs events by the sample type `column`. Those that have no time are laid end to end.
fn tracks(profile: &Profile, column: usize) -> io::Result<Vec<Track<'_>>> {
    if profile.is_differential() {
        return Err(io::Error::other(
            "this format cannot hold a comparison; write .html, .svg, .folded or .pb.gz",
        ));
    }
    let (ids, mut tracks) = (profile.ids(), BTreeMap::new());
    for (index, sample) in profile.samples.iter().enumerate() {
        let [pid, tid] = ids[sample.labels as usize];
        let name = Label::thread_name(&profile.label_sets[sample.labels as usize]).unwrap_or("all");
        let (track, untimed, named_at) = tracks
            .entry((pid, tid, if tid == 0 { name } else { "" }))
            .or_insert_with(|| {
                (
                    Track {
                        pid,
                        tid,
                        name,
                        events: Vec::new(),
                    },
                    Vec::new(),
                    i64::MIN,
                )
            });
        let event = |(occurrence, weight)| Event {
            sample: index,
            occurrence,
            weight,
        };
        match sample.times.all.last() {
            // A thread goes by its last name.
            Some(last) if last.start_us > *named_at => {
                (track.name, *named_at) = (name, last.start_us)
            }
            Some(_) => {}
            None => untimed.push(event((Occurrence::default(), sample.values[column]))),
        }
        track.events.extend(
            sample
                .times
                .share(sample.values[column], profile.is_count(column))
                .map(event),
        );
    }
    let tracks = tracks.into_values().map(|(mut track, untimed, _)| {
        let step_us = (microseconds(profile.duration) / untimed.len().max(1) as i64).max(1000);
        let mut next_us = 0;
        for mut event in untimed {
            let (_, length_us) = wait_of(profile, &profile.samples[event.sample]);
            (event.occurrence.start_us, event.occurrence.length_us) = (next_us, length_us as u64);
            next_us = next_us.saturating_add(step_us.max(length_us));
            track.events.push(event);
        }
        track.events.sort_by_key(|it| it.occurrence.start_us);
        track
    });
    Ok(tracks.collect())
}

/// A sample's state, and how long it waited in all. Without times, only its values tell the state.
fn wait_of(profile: &Profile, sample: &Sample) -> (State, i64) {
    let mut values = profile.sample_types.iter().zip(&sample.values);
    let found = values.find_map(|(kind, &value)| {
        let state = [State::Blocked, State::Runnable]
            .into_iter()
            .find(|it| it.name() == kind.name)?;
        (value > 0).then_some((state, value / 1000))
    });
    found.unwrap_or((sample.times.state, 0))
}

/// A sample's locations from the root, without its waker's.
fn own_stack<'a>(profile: &'a Profile, sample: &'a Sample) -> impl Iterator<Item = u32> {
    let locations = sample.stack.iter().rev().copied();
    locations.take_while(|&at| !profile.is_waker_divider(at))
}

/// A sample's frames from the root, without its waker's. There is at least one.
fn own_frames<'a>(profile: &'a Profile, sample: &'a Sample) -> Vec<DisplayFrame<'a>> {
    let mut frames =
        Vec::from_iter(own_stack(profile, sample).flat_map(|at| profile.frames(at).rev()));
    if frames.is_empty() {
        frames.push(DisplayFrame {
            name: NO_STACK.into(),
            ..DisplayFrame::default()
        });
    }
    frames
}

/// The name of a wait's waker, and then its frames from the root. Empty if it has none.
fn waker(profile: &Profile, sample: &Sample) -> String {
    let own = own_stack(profile, sample).count();
    let locations = &sample.stack[..sample.stack.len().saturating_sub(own + 1)];
    let frames = locations.iter().flat_map(|&at| profile.frames(at).rev());
    Vec::from_iter(frames.map(|frame| frame.name)).join(" > ")
}
