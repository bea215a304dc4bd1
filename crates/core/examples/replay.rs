//! Replays a large machine into the pipeline, and prints what came of it as JSON.
//!
//! usage: replay CPUS HERTZ STACKS SECONDS

use std::error::Error;
use std::time::Duration;

use rootward_core::replay::Machine;
use rootward_profile::Format;

/// The peak of our memory in megabytes, and our CPU time in seconds.
fn footprint() -> Result<(f64, f64), procfs::ProcError> {
    let myself = procfs::process::Process::myself()?;
    let (stat, kibibytes) = (myself.stat()?, myself.status()?.vmhwm.unwrap_or(0));
    let seconds = (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64;
    Ok((kibibytes as f64 * 1024e-6, seconds))
}

fn main() -> Result<(), Box<dyn Error>> {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|it| it.parse()).collect();
    let [cpus, hertz, stacks, seconds] = numbers?[..] else {
        return Err("usage: replay CPUS HERTZ STACKS SECONDS".into());
    };
    let machine = Machine {
        cpus,
        hertz,
        stacks,
    };
    let mut recording = None;
    let (traffic, profile, summary) = machine.replay(Duration::from_secs(seconds), || {
        recording = footprint().ok()
    })?;
    profile.write(Format::Pprof, &mut std::io::sink())?;
    let found = serde_json::json!({
        "samples": traffic.samples,
        "dropped": traffic.dropped,
        "fullest": traffic.fullest,
        "whole": summary.whole_share * summary.events as f64,
        "distinct": profile.samples.len(),
        "resolution": profile.resolution.as_secs_f64(),
        "recording": recording,
        "in_all": footprint()?,
    });
    println!("{found}");
    Ok(())
}
