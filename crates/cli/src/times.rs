//! Lengths of time and moments, as they are typed.

use std::time::{Duration, SystemTime};

/// A bare number is seconds.
pub fn length(text: &str) -> Result<Duration, &'static str> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.ok_or("give a time such as 30s, 2m or 500ms")
}

pub fn positive(text: &str) -> Result<Duration, &'static str> {
    Some(length(text)?)
        .filter(|it| !it.is_zero())
        .ok_or("it must be more than 0")
}

/// Parses a duration that must have a unit, unless it is 0, since no default unit is obvious.
pub fn with_unit(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text)
        .map_err(|_| "give a time with its unit, such as 50us or 1ms, or 0")
}

pub fn moment(text: &str) -> Result<SystemTime, &'static str> {
    let ago = humantime::parse_duration(text.trim_end_matches(" ago")).ok();
    let moment = ago.and_then(|ago| SystemTime::now().checked_sub(ago));
    moment.or_else(|| zoned_time(text)).ok_or(
        "give a time ago, such as 90m, or a date and time with its zone, such as \
         2026-01-31T14:00:00Z or what `date -Iseconds -d 14:00` prints",
    )
}

/// RFC 3339. A time with no zone is refused, as it could be meant as local or as UTC.
fn zoned_time(text: &str) -> Option<SystemTime> {
    if text.ends_with('Z') {
        return humantime::parse_rfc3339_weak(text).ok();
    }
    let (local, zone) = text.split_at(text.rfind(['+', '-'])?);
    let local = humantime::parse_rfc3339_weak(local).ok()?;
    let (hours, minutes) = zone[1..].split_once(':')?;
    let [hours, minutes] = [hours, minutes].map(|part| part.parse::<u8>().ok().map(u64::from));
    let offset = Duration::from_mins(hours? * 60 + minutes?);
    match zone.starts_with('+') {
        true => local.checked_sub(offset),
        false => local.checked_add(offset),
    }
}
