//! Perfetto's trace: a `perf_sample` for each sample, and a slice for each wait.

mod message;

use std::borrow::Cow;
use std::io::{self, Write};

use self::message::*;
use super::{Track, own_frames, tracks, wait_of, waker};
use crate::builder::intern;
use crate::{CodeKind, IndexSet, Profile, Sample, State};

/// Its samples have no weight, so one that stands for many is written that many times.
const MOST_SAMPLES: i128 = 20_000_000;
/// `SEQ_INCREMENTAL_STATE_CLEARED` and `SEQ_NEEDS_INCREMENTAL_STATE`.
const STARTS_TABLES: u32 = 1;
const USES_TABLES: u32 = 2;

pub(crate) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let tracks = tracks(profile, 0)?;
    let is_sampled = |it: &&Sample| wait_of(profile, it).0 == State::Running;
    let samples = profile.samples.iter().filter(is_sampled);
    if samples
        .map(|it| i128::from(it.values[0].max(0)))
        .sum::<i128>()
        > MOST_SAMPLES
    {
        return Err(io::Error::other(format!(
            "Perfetto's samples have no weight, and this would take over {MOST_SAMPLES} of them; \
             keep less with --from, --to or --focus, or open the .pb.gz there"
        )));
    }
    let mut bytes = Vec::new();
    let mut send = |mut packet: Packet| {
        packet.trusted_packet_sequence_id = 1;
        packet.sequence_flags = if packet.interned_data.is_some() {
            STARTS_TABLES
        } else {
            USES_TABLES
        };
        bytes.clear();
        prost::encoding::message::encode(1, &packet, &mut bytes);
        out.write_all(&bytes)
    };
    send(Packet {
        interned_data: Some(tables(profile)),
        ..Packet::default()
    })?;
    let describe = |it| Packet {
        track_descriptor: Some(it),
        ..Packet::default()
    };
    for (uuid, process) in (1 + tracks.len() as u64..).zip(&profile.processes) {
        let process = Some(Process {
            pid: process.pid,
            name: process.command.clone(),
        });
        send(describe(TrackDescriptor {
            uuid,
            process,
            thread: None,
        }))?;
    }
    let starts = tracks.iter().filter_map(|it| it.events.first());
    let zero_us = starts.map(|it| it.occurrence.start_us).fold(0, i64::min);
    for (uuid, track) in (1..).zip(&tracks) {
        let (pid, tid, name) = (track.pid, track.tid, track.name.into());
        send(describe(TrackDescriptor {
            uuid,
            process: None,
            thread: Some(Thread { pid, tid, name }),
        }))?;
        send_events(profile, track, uuid, zero_us, &mut send)?;
    }
    Ok(())
}

fn send_events(
    profile: &Profile,
    track: &Track,
    track_uuid: u64,
    zero_us: i64,
    send: &mut impl FnMut(Packet) -> io::Result<()>,
) -> io::Result<()> {
    let mut free_ns = 0;
    for event in &track.events {
        let (sample, callstack_iid) = (&profile.samples[event.sample], event.sample as u64 + 1);
        let time_ns = event
            .occurrence
            .start_us
            .abs_diff(zero_us)
            .saturating_mul(1000);
        let (state, _) = wait_of(profile, sample);
        if state == State::Running {
            let leaf = sample
                .stack
                .first()
                .and_then(|&at| profile.frames(at).next()?.kind);
            let cpu_mode = if leaf == Some(CodeKind::Kernel) { 1 } else { 2 };
            for repeat in 0..event.weight.max(0) as u64 {
                let sample = PerfSample {
                    cpu: 0,
                    pid: track.pid,
                    tid: track.tid,
                    callstack_iid,
                    cpu_mode,
                };
                let timestamp = Some(time_ns.saturating_add(repeat));
                send(Packet {
                    timestamp,
                    perf_sample: Some(sample),
                    ..Packet::default()
                })?;
            }
            continue;
        }
        // Summed waits can overlap others, which the slices of one track must not.
        let start_ns = time_ns.max(free_ns);
        free_ns = start_ns.saturating_add(event.occurrence.length_us.saturating_mul(1000));
        let waker = Annotation {
            name: "woken by".into(),
            string_value: waker(profile, sample),
        };
        let begin = TrackEvent {
            debug_annotations: Vec::from_iter(Some(waker).filter(|it| !it.string_value.is_empty())),
            kind: 1,
            track_uuid,
            category: "wait".into(),
            name: state.name().into(),
            callstack_iid,
        };
        let end = TrackEvent {
            kind: 2,
            track_uuid,
            ..TrackEvent::default()
        };
        for (time_ns, event) in [(start_ns, begin), (free_ns, end)] {
            send(Packet {
                timestamp: Some(time_ns),
                track_event: Some(event),
                ..Packet::default()
            })?;
        }
    }
    Ok(())
}

/// IDs start at 1. A sample's call stack has the sample's number.
fn tables(profile: &Profile) -> InternedData {
    let [mut names, mut modules, mut files] = <[IndexSet<Cow<str>>; 3]>::default();
    let mut frames = IndexSet::default();
    let callstacks = (1..).zip(&profile.samples).map(|(iid, sample)| {
        let ids = own_frames(profile, sample).into_iter().map(|frame| {
            let module = frame
                .module
                .map_or("", |it| it.path.trim_start_matches('/'));
            let strings = [
                intern(&mut names, frame.name),
                intern(&mut modules, module.into()),
                intern(&mut files, frame.file.into()),
            ];
            u64::from(intern(
                &mut frames,
                (strings.map(|it| u64::from(it) + 1), frame.line),
            )) + 1
        });
        Callstack {
            iid,
            frame_ids: ids.collect(),
        }
    });
    let callstacks = callstacks.collect();
    let frames = (1..)
        .zip(frames)
        .map(|(iid, ([name, module, file], line))| Frame {
            iid,
            function_name_id: name,
            mapping_id: module,
            // Its reader needs an address to tell frames apart, and inlined ones share theirs.
            rel_pc: iid,
            source_path_iid: file,
            line_number: line,
        });
    let strings = |all: IndexSet<Cow<str>>| {
        Vec::from_iter((1..).zip(all).map(|(iid, text)| InternedString {
            iid,
            text: text.into(),
        }))
    };
    InternedData {
        callstacks,
        frames: frames.collect(),
        mappings: Vec::from_iter((1..=modules.len() as u64).map(|iid| Mapping {
            iid,
            path_string_id: iid,
        })),
        function_names: strings(names),
        mapping_paths: strings(modules),
        source_paths: strings(files),
    }
}
