//! Expressions over a probe's arguments: C's integer operators, casts and `str()`.

mod compile;
mod parse;
mod steps;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use rootward_elf::ValueKind;
use rootward_kernel::probe_abi::Operation;
use rootward_profile::printable;

pub(super) use self::compile::{Shown, compile};
pub(crate) use self::steps::Steps;
use crate::Error;

/// A value that is computed at each hit of a probe, such as `args.fd == 2 && arg2 > 4096`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expression {
    text: String,
    root: Node,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Node {
    /// Its bytes in the text.
    span: Range<usize>,
    form: Form,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Form {
    Number(u64),
    Text(Vec<u8>),
    Name(String),
    Cast(ValueKind, Box<Node>),
    /// An address, and perhaps the most bytes to read.
    String(Box<Node>, Option<Box<Node>>),
    /// Unary operators are written as these too.
    Binary(Operation, Box<Node>, Box<Node>),
}

/// What is wrong, and with which bytes of the text.
#[derive(Debug)]
struct Fault(Range<usize>, String);

impl Node {
    /// Whether it, or any part of it, passes the test.
    fn has(&self, test: &dyn Fn(&Form) -> bool) -> bool {
        test(&self.form)
            || match &self.form {
                Form::Cast(_, inner) | Form::String(inner, None) => inner.has(test),
                Form::String(a, Some(b)) | Form::Binary(_, a, b) => a.has(test) || b.has(test),
                _ => false,
            }
    }
}

impl Expression {
    /// Whether it names a field, as in `args.fd`.
    pub(super) fn has_field(&self) -> bool {
        (self.root).has(&|form| matches!(form, Form::Name(name) if name.starts_with("args.")))
    }
}

impl Fault {
    fn shown_in(self, text: &str) -> Error {
        let Self(span, cause) = self;
        let width = |part: &str| printable(part).chars().count();
        let (before, marks) = (width(&text[..span.start]), width(&text[span]).max(1));
        Error::input(format!(
            "{cause}\n    {}\n    {:before$}{}",
            printable(text),
            "",
            "^".repeat(marks)
        ))
    }
}

impl FromStr for Expression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        Ok(Self {
            root: parse::parse(text)?,
            text: text.into(),
        })
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
