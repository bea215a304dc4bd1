//! Reads a receiver's answer, by OTLP's rules.

use std::time::{Duration, SystemTime};

use prost::Message;
use ureq::http::{HeaderMap, StatusCode};

use super::message::{Response, Status};

/// How many characters of a receiver's remark are passed on.
const REMARK_LIMIT: usize = 300;
/// In Pyroscope's errors, this precedes the index of a profile that it did not store.
const BLAME: &str = "push series with index ";

/// What became of a request.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Taken {
        rejected: u64,
        remark: String,
    },
    /// It may be sent again, but not before the receiver's wait is over.
    Later {
        cause: String,
        after: Option<Duration>,
        delay: Delay,
    },
    /// An error that says which profiles of the request were stored, and which may be sent again.
    Each {
        cause: String,
        after: Option<Duration>,
        fates: Vec<Fate>,
    },
    /// It may be sent again in smaller parts.
    TooLarge(String),
    /// It must not be sent again.
    Refused(String),
}

/// How far a request got, when it must be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delay {
    /// None of its body was sent, so the request itself is not the cause.
    Unreached,
    /// The receiver asked for a retry, or broke the connection.
    Failed,
    /// All was sent and the time ran out, so it may have been stored.
    Late,
}

/// What became of one profile in a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Taken,
    Rejected,
    Again,
}

pub(super) fn judge(
    status: StatusCode,
    headers: &HeaderMap,
    body: &[u8],
    secrets: &[String],
) -> Answer {
    let header = |name| headers.get(name).and_then(|it| it.to_str().ok());
    let short = |text: String| {
        let text = secrets
            .iter()
            .fold(text, |text, it| text.replace(it, "***"));
        String::from_iter(text.trim().chars().take(REMARK_LIMIT))
    };
    // A login page or a back end's own interface answers any path with success.
    let is_page = header("Content-Type").is_some_and(|it| it.starts_with("text/html"));
    if status.is_success() && is_page && !body.is_empty() {
        return Answer::Refused(
            "the answer is a web page; give the URL of an OTLP/HTTP receiver".into(),
        );
    }
    if status.is_success() {
        let partial = Response::decode(body)
            .ok()
            .and_then(|it| it.partial_success);
        let partial = partial.unwrap_or_default();
        return Answer::Taken {
            rejected: partial.rejected_profiles.try_into().unwrap_or(0),
            remark: short(partial.error_message),
        };
    }
    let remark =
        Status::decode(body).map_or_else(|_| String::from_utf8_lossy(body).into(), |it| it.message);
    let mut cause = format!("the receiver answered {status}");
    if !remark.is_empty() {
        cause += &format!(" ({})", short(remark));
    }
    match status.as_u16() {
        429 | 502..=504 => Answer::Later {
            cause,
            after: header("Retry-After").and_then(wait_of),
            delay: Delay::Failed,
        },
        413 => Answer::TooLarge(cause),
        // A Collector answers so for a body over its max_request_body_size.
        400 if cause.contains("request body too large") => Answer::TooLarge(cause),
        300..=399 => Answer::Refused(cause + "; give the URL that it redirects to"),
        401 | 403 => Answer::Refused(cause + "; see OTEL_EXPORTER_OTLP_HEADERS"),
        404 => Answer::Refused(cause + "; a Collector needs a pipeline for profiles"),
        _ => Answer::Refused(cause),
    }
}

/// Pyroscope stores a request's good profiles even when it answers with an error, and names each of
/// the others (`Distributor.PushBatch`). To send them all again would count the good ones twice.
pub(super) fn judge_each(answer: Answer, body: &[u8], profiles: usize) -> Answer {
    let (cause, after, may_retry) = match &answer {
        Answer::Later { cause, after, .. } => (cause.clone(), *after, true),
        Answer::Refused(cause) => (cause.clone(), None, false),
        _ => return answer,
    };
    let mut fates = vec![Fate::Taken; profiles];
    for text in String::from_utf8_lossy(body).split(BLAME).skip(1) {
        let index = text.split(' ').next().and_then(|it| it.parse().ok());
        let Some(fate) = index.and_then(|index: usize| fates.get_mut(index)) else {
            return answer;
        };
        let has = |code| text.contains(&format!("failed: {code}"));
        let may_pass = may_retry || has("resource_exhausted") || has("unavailable");
        *fate = match may_pass && !has("invalid_argument") {
            true => Fate::Again,
            false => Fate::Rejected,
        };
    }
    match fates.iter().all(|fate| *fate == Fate::Taken) {
        true => answer,
        false => Answer::Each {
            cause,
            after,
            fates,
        },
    }
}

/// `Retry-After` is seconds, or a date.
pub(super) fn wait_of(text: &str) -> Option<Duration> {
    let until_date = || {
        httpdate::parse_http_date(text)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    text.trim()
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until_date)
}

#[cfg(test)]
mod tests {
    use ureq::http::HeaderValue;

    use super::*;

    #[test]
    fn only_four_statuses_are_tried_again() {
        let judged = |code| {
            judge(
                StatusCode::from_u16(code).unwrap(),
                &HeaderMap::new(),
                b"\xff",
                &[],
            )
        };
        let again = (100..600).filter(|&code| matches!(judged(code), Answer::Later { .. }));
        assert_eq!(Vec::from_iter(again), [429, 502, 503, 504]);
    }

    #[test]
    fn a_web_page_is_no_success() {
        let kind = HeaderValue::from_static("text/html; charset=utf-8");
        let headers = HeaderMap::from_iter([(ureq::http::header::CONTENT_TYPE, kind)]);
        let judged = |body| judge(StatusCode::OK, &headers, body, &[]);
        assert!(matches!(judged(b"<p>Sign in"), Answer::Refused(_)));
        assert!(matches!(judged(b""), Answer::Taken { rejected: 0, .. }));
    }

    #[test]
    fn a_wait_is_seconds_or_a_date() {
        assert_eq!(wait_of("120"), Some(Duration::from_secs(120)));
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(1000));
        assert!((900..=1000).contains(&wait_of(&date).unwrap().as_secs()));
        assert_eq!(
            ["-1", "soon", "Sun, 06 Nov 1994 08:49:37 GMT"].map(wait_of),
            [None; 3]
        );
    }
}
