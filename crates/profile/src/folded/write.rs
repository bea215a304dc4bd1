//! From the model to folded stacks.

use std::io::{self, Write};

use crate::stacks::{NO_STACK, Stacks, Step};
use crate::{CodeKind, DisplayFrame, Label, Profile, ValueType, printable};

/// Limits on the output's size. The format repeats a name at each use, so a small profile could
/// otherwise fill a disk.
const BASE_BYTES: usize = 256 << 20;
const BYTES_PER_STACK: usize = 64 << 10;

pub(crate) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let Some(sample_type) = profile.sample_types.get(profile.default_sample_type) else {
        return Ok(());
    };
    let sides = profile.is_differential().then(|| side_by_side(profile));
    let columns = match sides {
        Some(_) => 0..2,
        None => profile.default_sample_type..profile.default_sample_type + 1,
    };
    let stacks = Stacks::new(sides.as_ref().unwrap_or(profile), |step| {
        spell(step, sides.is_none())
    });
    check_size(&stacks)?;
    let denominator = sample_type.denominator();
    for (stack, values) in stacks.rows() {
        let weights = &values[columns.clone()];
        if weights.iter().all(|&weight| weight == 0) {
            continue;
        }
        for (depth, &frame) in stack.iter().enumerate() {
            if depth > 0 {
                out.write_all(b";")?;
            }
            out.write_all(stacks.frames[frame as usize].as_bytes())?;
        }
        for &weight in weights {
            match (sample_type.unit.as_str(), denominator) {
                ("nanoseconds", _) => {
                    write!(out, " {}", weight.saturating_add(500).div_euclid(1000))?
                }
                (_, Some(parts @ 2..)) => write!(out, " {}", weight as f64 / parts as f64)?,
                _ => write!(out, " {weight}")?,
            }
        }
        writeln!(out)?;
    }
    Ok(())
}

fn check_size(stacks: &Stacks<String>) -> io::Result<()> {
    let frames = stacks.rows().flat_map(|(stack, _)| stack);
    let bytes: usize = frames.map(|&at| stacks.frames[at as usize].len() + 1).sum();
    let limit = BASE_BYTES + BYTES_PER_STACK * stacks.rows().count();
    if bytes > limit {
        let (bytes, limit) = (bytes >> 20, limit >> 20);
        let cause = format!(
            "as folded stacks it would take {bytes} MiB, and the limit for so few stacks is \
             {limit} MiB; write it as .pb.gz or .html"
        );
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    Ok(())
}

/// Turns a differential profile into a plain one with two sample types, base and new, which is the
/// form that flame graph tools take.
fn side_by_side(differential: &Profile) -> Profile {
    let mut profile = differential.clone();
    let weights = differential.weights(differential.default_sample_type);
    for (sample, weight) in profile.samples.iter_mut().zip(weights) {
        sample.values = vec![weight.base, weight.now];
    }
    profile.sample_types = ["base", "now"].map(|name| ValueType::new(name, "")).into();
    profile.default_sample_type = 1;
    for labels in &mut profile.label_sets {
        labels.retain(|label| label.key != Label::BASE);
    }
    profile
}

/// The suffix that a frame had in another tool's folded file, where ours would differ.
fn suffix_as_read(frame: &DisplayFrame) -> Option<&'static str> {
    let rest = frame.system_name.strip_prefix(&*frame.name)?;
    ["_[i]", "_[0]", "_[1]"].into_iter().find(|&it| it == rest)
}

/// A frame's text in a folded file. Comparisons clear `has_lines`, since line numbers
/// shift between versions.
pub(super) fn spell(mut step: Step, has_lines: bool) -> String {
    let with_line;
    let (name, suffix) = match &mut step {
        Step::Thread(name) => (*name, ""),
        Step::Nothing => (NO_STACK, ""),
        Step::Sleeper(frame) | Step::Waker(frame) => match frame.kind {
            _ if suffix_as_read(frame).is_some() => {
                (&*frame.name, suffix_as_read(frame).unwrap_or_default())
            }
            Some(CodeKind::Kernel) => (&*frame.name, "_[k]"),
            Some(CodeKind::Jit) => {
                if !has_lines {
                    frame.line = 0;
                }
                with_line = frame.name_with_line();
                (&*with_line, "_[j]")
            }
            _ if frame.inlined => (&*frame.name, "_[i]"),
            _ => (&*frame.name, ""),
        },
    };
    let name = if name.is_empty() { "[unnamed]" } else { name };
    // The format has no way to escape its separator.
    printable(name).replace(';', ":") + suffix
}
