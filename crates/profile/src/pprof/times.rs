//! The times of all samples, as columns of varints in order of time. Close times and repeated
//! stacks then pack into a few bytes each.

use prost::encoding::{decode_varint, encode_varint};

use super::message;
use crate::error::at_most;
use crate::{Error, Occurrence, Profile};

/// Twice what a profile that we make can have.
const MAX_OCCURRENCES: usize = 2 * crate::builder::MOST_OCCURRENCES;

/// `number` gives what to store for a sample's index.
pub(crate) fn pack(profile: &Profile, number: impl Fn(usize) -> u64) -> Option<message::Times> {
    let numbered = (0..profile.samples.len()).map(number).zip(&profile.samples);
    let all = numbered.flat_map(|(index, it)| it.times.all.iter().map(move |it| (it, index)));
    let mut all = Vec::from_iter(all);
    all.sort_unstable();
    let mut times = message::Times {
        first_us: all.first()?.0.start_us,
        resolution_us: crate::time::microseconds(profile.resolution) as u64,
        ..message::Times::default()
    };
    let mut last_us = times.first_us;
    let has_amounts = all.iter().any(|it| it.0.amount != 0);
    for (occurrence, sample) in all {
        encode_varint(sample, &mut times.sample);
        encode_varint(occurrence.start_us.abs_diff(last_us), &mut times.gap_us);
        encode_varint(occurrence.length_us, &mut times.length_us);
        encode_varint(occurrence.count.into(), &mut times.count);
        encode_varint(occurrence.waker.into(), &mut times.waker);
        if has_amounts {
            let amount = occurrence.amount;
            encode_varint((amount << 1 ^ amount >> 63) as u64, &mut times.amount);
        }
        last_us = occurrence.start_us;
    }
    Some(times)
}

pub(super) fn unpack(times: &message::Times, profile: &mut Profile) -> Result<(), Error> {
    let count = times.sample.iter().filter(|&&byte| byte < 0x80).count();
    at_most(count, MAX_OCCURRENCES, "times")?;
    let damaged = || Error::Damaged("its times do not fit its samples".into());
    let mut columns = [
        &times.sample,
        &times.gap_us,
        &times.length_us,
        &times.count,
        &times.waker,
    ]
    .map(Vec::as_slice);
    let (mut start_us, mut amounts) = (times.first_us, &times.amount[..]);
    for _ in 0..count {
        let row = columns.each_mut().map(|column| decode_varint(column).ok());
        let [
            Some(sample),
            Some(gap_us),
            Some(length_us),
            Some(count),
            Some(waker),
        ] = row
        else {
            return Err(damaged());
        };
        let zigzag = match times.amount.is_empty() {
            true => 0,
            false => decode_varint(&mut amounts).map_err(|_| damaged())?,
        };
        start_us = start_us.checked_add_unsigned(gap_us).ok_or_else(damaged)?;
        let sample = profile
            .samples
            .get_mut(sample as usize)
            .ok_or_else(damaged)?;
        sample.times.all.push(Occurrence {
            start_us,
            length_us,
            count: count.try_into().map_err(|_| damaged())?,
            waker: waker.try_into().map_err(|_| damaged())?,
            amount: (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64),
        });
    }
    profile.resolution = std::time::Duration::from_micros(times.resolution_us);
    Ok(())
}
