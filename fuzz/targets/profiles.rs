//! pprof, folded stacks and perf.data, and all that is then done with a profile.

#![no_main]

use std::io::sink;

use libfuzzer_sys::fuzz_target;
use rootward_profile::{Direction, Filter, Format, Merger, Profile, Weight};

/// Past this, a profile is only read. The rest takes time in proportion, and finds nothing new.
const MOST_FRAMES: usize = 20_000;

fuzz_target!(|bytes: &[u8]| {
    let Ok(profile) = Profile::read(&mut &*bytes) else {
        return;
    };
    let stacks = profile.samples.iter().flat_map(|sample| &sample.stack);
    if stacks.map(|&at| profile.frames(at).len()).sum::<usize>() > MOST_FRAMES {
        return;
    }
    match bytes.len() % 9 {
        0 => store(&profile),
        1 => profile.write(Format::Folded, &mut sink()).unwrap(),
        2 => profile.write(Format::Svg, &mut sink()).unwrap(),
        3 => profile.write(Format::Html, &mut sink()).unwrap(),
        4 => compare(profile),
        5 => merge(profile),
        6 => export(&profile),
        7 => narrow(profile),
        _ => analyze(&profile),
    }
});

fn store(profile: &Profile) {
    let mut stored = Vec::new();
    profile.write(Format::Pprof, &mut stored).unwrap();
    let again = Profile::read(&mut &*stored).unwrap();
    assert_eq!(again.locations, profile.locations);
    assert_eq!(again.functions, profile.functions);
    assert_eq!(again.samples.len(), profile.samples.len());
    for (read, written) in again.samples.iter().zip(&profile.samples) {
        assert_eq!(
            (&read.stack, &read.values),
            (&written.stack, &written.values)
        );
    }
}

fn compare(profile: Profile) {
    let mut base = profile.clone();
    base.samples.truncate(base.samples.len().div_ceil(2));
    if let Some(module) = base.modules.first_mut() {
        module.path.push('2');
        module.build_id.push('2');
    }
    if let Ok(mut change) = profile.against(base) {
        change.scale_base(&change.normal_scale());
        analyze(&change);
        change.write(Format::Svg, &mut sink()).unwrap();
        change.write(Format::Folded, &mut sink()).unwrap();
    }
}

/// Perfetto's is left out, since a small profile may take millions of its samples.
fn export(profile: &Profile) {
    for format in [Format::Firefox, Format::Speedscope] {
        assert_eq!(
            profile.write(format, &mut sink()).is_err(),
            profile.is_differential()
        );
    }
}

fn narrow(profile: Profile) {
    profile.process_weights();
    let profile = profile.hiding(&|frame| frame.inlined).folding_recursion();
    let third = profile.duration / 3;
    let _ = profile.during(Some(third), Some(2 * third));
}

fn merge(profile: Profile) {
    let mut merger = Merger::new(&profile);
    merger.add(&profile).unwrap();
    let is_even = |name: &str| name.len().is_multiple_of(2);
    let filters = [Filter::Focus(&is_even), Filter::Thread(&is_even)];
    merger.finish().filtered(&filters).flattened();
}

fn analyze(profile: &Profile) {
    let size = |weight: Weight| (weight.now as f64 - weight.base as f64).abs();
    profile.hottest(profile.default_sample_type, 20);
    profile.waits(&size, 20);
    profile.branches();
    for direction in [Direction::Callees, Direction::Callers] {
        profile.tree(direction, &size, 0.0).for_each(drop);
    }
}
