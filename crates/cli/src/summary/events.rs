//! The summary's parts for a heap and for probes.

use rootward::Heap;
use rootward_profile::{Label, Profile, ValueType};

use super::{SHOWN_STACKS, row};
use crate::report::Measure;
use crate::stacks::{self, SHOWN_FRAMES, shortened};

const SHOWN_LABELS: usize = 10;
/// A heap profile's sample types.
const ALLOCATED: usize = 1;
const UNFREED: usize = 3;

fn size(bytes: u64) -> String {
    Measure::amount_of(&ValueType::new("", "bytes"), bytes as i64)
}

pub fn heap_rows(text: &mut String, heap: &Heap) {
    let about = if heap.interval == 0 { "" } else { "about " };
    let amount = |bytes, blocks| match bytes {
        0 if heap.interval > 0 => "none of the sampled blocks".into(),
        _ => format!("{about}{} in {blocks} blocks", size(bytes)),
    };
    row(
        text,
        "Not freed",
        &amount(heap.unfreed_bytes, heap.unfreed_objects),
    );
    if heap.unknown_bytes > 0 {
        let unknown = size(heap.unknown_bytes);
        row(
            text,
            "  unknown",
            &format!("{about}{unknown} more may have been freed unseen"),
        );
    }
    let peak = format!(
        "{about}{}, at {:.6} s",
        size(heap.peak_bytes),
        heap.peak_seconds
    );
    if heap.peak_bytes > 0 {
        row(text, "Peak", &peak);
    }
    row(
        text,
        "Allocated",
        &amount(heap.allocated_bytes, heap.allocated_objects),
    );
    for runtime in &heap.other_heaps {
        let note = format!(
            "objects in the {runtime} runtime's own heap, beyond what it takes from malloc and mmap"
        );
        row(text, "Not shown", &note);
    }
}

pub fn heap_stacks(profile: &Profile) -> String {
    let parts = [("Never freed", UNFREED), ("Allocated most", ALLOCATED)].map(|(title, column)| {
        let lines = stacks::table(profile, column, SHOWN_STACKS, SHOWN_FRAMES);
        (lines.len() > 1).then(|| format!("\n{title}:\n{}\n", lines.join("\n")))
    });
    parts.into_iter().flatten().collect()
}

/// `by` is the key of the label that was asked for.
pub fn hits(profile: &Profile, by: Option<&str>) -> String {
    let column = profile.default_sample_type;
    let (columns, mut text) = (stacks::columns(profile, column), String::new());
    for key in [Label::PROBE].into_iter().chain(by) {
        let rows = profile.label_rows(key, column);
        if rows.len() < 2 && key == Label::PROBE {
            continue;
        }
        text += &format!(
            "\n{}{}\n",
            stacks::headings(profile, &columns),
            shortened(key)
        );
        for (value, sums) in rows.iter().take(SHOWN_LABELS) {
            text += &format!(
                "{}{}\n",
                stacks::amounts(profile, &columns, sums),
                shortened(value)
            );
        }
        if let Some(more @ 1..) = rows.len().checked_sub(SHOWN_LABELS) {
            text += &format!("{:>10}  and {more} more: see `report --by`\n", "");
        }
    }
    let limit = if profile.has_latencies() {
        SHOWN_STACKS
    } else {
        2 * SHOWN_STACKS
    };
    format!(
        "{text}\n{}\n",
        stacks::table(profile, column, limit, SHOWN_FRAMES).join("\n")
    )
}
