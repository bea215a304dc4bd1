//! OTLP Profiles over HTTP.

mod answer;
mod client;
mod dictionary;
mod endpoint;
mod excerpt;
mod message;
mod parcel;
#[cfg(test)]
mod receivers;
mod request;
mod resource;
mod tls;
mod variables;

pub(crate) use answer::{Answer, Delay, Fate};
pub(crate) use client::Client;
#[cfg(fuzzing)]
pub(crate) use client::fuzz;
pub(crate) use parcel::{Parcel, Part};
pub(crate) use request::request;
pub(crate) use resource::Origin;
pub(crate) use variables::Variables;
