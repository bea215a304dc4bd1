//! Splits an interval's stored request into requests that are small enough for receivers.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::ops::Range;

use flate2::read::GzDecoder;
use prost::Message;

use super::excerpt::{Scale, excerpt};
use super::message::{KeyValue, Profile, Request, ResourceProfiles, ScopeProfiles};
use super::request::{give_period_types, gzipped};
use crate::spool::Progress;

/// Pyroscope's default limit on the samples in one profile.
const SAMPLE_LIMIT: usize = 16_000;
/// Profiles in one request, so that an error that lists them all stays within what we read of it.
const PROFILE_LIMIT: usize = 1000;
/// The bytes allowed for a profile, apart from its resource and its samples.
const HEADING_SIZE: usize = 200;
/// An attribute that numbers the pieces of a split profile, after the first. Pyroscope keeps only
/// one of the profiles that have the same labels and time (`DedupeProfileRowIterator`).
const PIECE: &str = "rootward.piece";

/// An interval's request.
pub(crate) struct Parcel {
    pub(crate) stored: Vec<u8>,
    request: Request,
    is_as_stored: bool,
}

/// One request, with at most one piece of each profile.
pub(crate) struct Part {
    pub(crate) body: Vec<u8>,
    /// Its size in bytes, as [`Scale`] estimates it.
    pub(crate) size: usize,
    /// In the request's order: the number of a profile in the parcel, and its samples.
    pub(crate) pieces: Vec<(usize, Range<usize>)>,
}

impl Parcel {
    /// `None` if it is damaged.
    pub(crate) fn open(stored: Vec<u8>) -> Option<Self> {
        let mut plain = Vec::new();
        GzDecoder::new(&stored[..]).read_to_end(&mut plain).ok()?;
        let mut request = Request::decode(&plain[..]).ok()?;
        // A request that was spooled without period types gains them here.
        let is_as_stored = !give_period_types(&mut request);
        Some(Self {
            stored,
            request,
            is_as_stored,
        })
    }

    pub(crate) fn is_settled(&self, progress: &Progress) -> bool {
        (self.profiles().enumerate())
            .all(|(number, (.., profile))| progress.of(number).samples >= profile.samples.len())
    }

    /// The next request: the first samples still to be sent, within `limit` bytes but at least one.
    /// The same arguments give the same request. `None` if the parcel is damaged.
    pub(crate) fn next(&self, progress: &Progress, limit: usize) -> Option<Part> {
        let tables = self.request.dictionary.as_ref()?;
        let (mut size, mut pieces, mut resources) = (0, Vec::new(), Vec::new());
        let mut is_all = self.is_as_stored;
        for (number, (owner, scope, profile)) in self.profiles().enumerate() {
            let done = progress.of(number);
            let rest = profile.samples.get(done.samples..).unwrap_or_default();
            let heading = HEADING_SIZE + owner.resource.as_ref().map_or(0, Message::encoded_len);
            let (mut scale, mut grown, mut count) = (Scale::new(tables), size + heading, 0);
            let before = size;
            for sample in rest.iter().take(SAMPLE_LIMIT) {
                grown += scale.add(sample)?;
                if (grown > limit && size > 0) || pieces.len() == PROFILE_LIMIT {
                    break;
                }
                (size, count) = (grown, count + 1);
            }
            is_all &= count == profile.samples.len();
            // A profile that may fit the next request is not split to fill this one.
            if count < rest.len().min(SAMPLE_LIMIT) && !pieces.is_empty() {
                size = before;
                break;
            }
            if count > 0 {
                let samples = done.samples..done.samples + count;
                resources.push(piece(owner, scope, profile, &samples, done.pieces));
                pieces.push((number, samples));
            }
        }
        let body = match is_all {
            true => self.stored.clone(),
            false => {
                let scopes = resources.iter_mut().flat_map(|it| &mut it.scope_profiles);
                let dictionary = excerpt(tables, scopes.flat_map(|it| &mut it.profiles))?;
                gzipped(&Request {
                    resource_profiles: resources,
                    dictionary: Some(dictionary),
                })
            }
        };
        (!pieces.is_empty()).then_some(Part { body, size, pieces })
    }

    fn profiles(&self) -> impl Iterator<Item = (&ResourceProfiles, &ScopeProfiles, &Profile)> {
        self.request.resource_profiles.iter().flat_map(|owner| {
            (owner.scope_profiles.iter())
                .flat_map(move |scope| scope.profiles.iter().map(move |it| (owner, scope, it)))
        })
    }
}

fn piece(
    owner: &ResourceProfiles,
    scope: &ScopeProfiles,
    profile: &Profile,
    samples: &Range<usize>,
    pieces_before: u32,
) -> ResourceProfiles {
    let mut profile_id = profile.profile_id.clone();
    if samples.len() < profile.samples.len() {
        let mut hasher = DefaultHasher::new();
        samples.hash(&mut hasher);
        for (byte, mask) in profile_id.iter_mut().zip(hasher.finish().to_be_bytes()) {
            *byte ^= mask;
        }
    }
    let mut scope = scope.scope.clone().unwrap_or_default();
    scope
        .attributes
        .extend((pieces_before > 0).then(|| KeyValue {
            key: PIECE.into(),
            value: Some(i64::from(pieces_before).into()),
        }));
    ResourceProfiles {
        resource: owner.resource.clone(),
        scope_profiles: vec![ScopeProfiles {
            scope: Some(scope),
            profiles: vec![Profile {
                samples: profile.samples[samples.clone()].to_vec(),
                sample_type: profile.sample_type.clone(),
                period_type: profile.period_type.clone(),
                profile_id,
                ..*profile
            }],
        }],
    }
}
