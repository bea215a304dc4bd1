//! Where events come from. Each source implements [`Source`](crate::pipeline::Source).

pub(crate) mod bpf;
#[cfg(test)]
pub(crate) mod scripted;
