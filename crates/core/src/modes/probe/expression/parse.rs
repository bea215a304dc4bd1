//! From an expression's text to its tree.

use std::ops::Range;

use rootward_elf::ValueKind;
use rootward_kernel::probe_abi::{LONGEST_STRING, Operation};

use super::{Fault, Form, Node};
use crate::Error;

/// These bound the recursion here and in all that walks the tree.
const LONGEST_TEXT: usize = 1024;
const MOST_DEPTH: usize = 32;

/// With C's precedences. Each comes before those that are a prefix of it.
const OPERATORS: [(&str, u8, Operation); 18] = [
    ("||", 1, Operation::Either),
    ("&&", 2, Operation::Both),
    ("==", 6, Operation::Equal),
    ("!=", 6, Operation::Unequal),
    ("<<", 8, Operation::ShiftLeft),
    (">>", 8, Operation::ShiftRight),
    ("<=", 7, Operation::LessOrEqual),
    (">=", 7, Operation::GreaterOrEqual),
    ("|", 3, Operation::Or),
    ("^", 4, Operation::Xor),
    ("&", 5, Operation::And),
    ("<", 7, Operation::Less),
    (">", 7, Operation::Greater),
    ("+", 9, Operation::Add),
    ("-", 9, Operation::Subtract),
    ("*", 10, Operation::Multiply),
    ("/", 10, Operation::Divide),
    ("%", 10, Operation::Remainder),
];

struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

pub(super) fn parse(text: &str) -> Result<Node, Error> {
    if text.len() > LONGEST_TEXT {
        let message = format!("an expression may have {LONGEST_TEXT} bytes at most");
        return Err(Error::input(message));
    }
    let mut parser = Parser {
        text,
        at: 0,
        depth: 0,
    };
    let root = parser.binary(0).and_then(|root| match parser.rest() {
        "" => Ok(root),
        rest if rest.starts_with('=') => Err(parser.expected("== to compare")),
        _ => Err(parser.expected("an operator, such as && or >")),
    });
    root.map_err(|fault| fault.shown_in(text))
}

impl<'a> Parser<'a> {
    fn rest(&mut self) -> &'a str {
        let rest = self.text[self.at..].trim_start();
        self.at = self.text.len() - rest.len();
        rest
    }

    fn eat(&mut self, token: &str) -> bool {
        let is_there = self.rest().starts_with(token);
        self.at += if is_there { token.len() } else { 0 };
        is_there
    }

    fn close(&mut self) -> Result<(), Fault> {
        (self.eat(")").then_some(())).ok_or_else(|| self.expected("a closing parenthesis"))
    }

    fn word(&mut self) -> &'a str {
        let rest = self.rest();
        let end = rest.find(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        let word = &rest[..end.unwrap_or(rest.len())];
        self.at += word.len();
        word
    }

    fn expected(&mut self, what: &str) -> Fault {
        let next = self.rest().chars().next().map_or(0, char::len_utf8);
        Fault(self.at..self.at + next, format!("expected {what}"))
    }

    fn binary(&mut self, above: u8) -> Result<Node, Fault> {
        let mut left = self.unary()?;
        loop {
            let rest = self.rest();
            let next = OPERATORS.iter().find(|it| rest.starts_with(it.0));
            let Some(&(token, precedence, operation)) = next.filter(|it| it.1 > above) else {
                return Ok(left);
            };
            self.at += token.len();
            let right = self.binary(precedence)?;
            left = Node {
                span: left.span.start..right.span.end,
                form: Form::Binary(operation, left.into(), right.into()),
            };
        }
    }

    fn unary(&mut self) -> Result<Node, Fault> {
        self.depth += 1;
        if self.depth > MOST_DEPTH {
            return Err(self.expected("less nesting"));
        }
        self.rest();
        let start = self.at;
        let number = |value| {
            let (span, form) = (start..start + 1, Form::Number(value));
            Box::new(Node { span, form })
        };
        let form = if self.eat("-") {
            Form::Binary(Operation::Subtract, number(0), self.unary()?.into())
        } else if self.eat("!") {
            Form::Binary(Operation::Equal, self.unary()?.into(), number(0))
        } else if self.eat("~") {
            let ones = Form::Binary(Operation::Subtract, number(0), number(1));
            let ones = Node {
                form: ones,
                ..*number(0)
            };
            Form::Binary(Operation::Xor, self.unary()?.into(), ones.into())
        } else if self.eat("(") {
            self.parenthesized()?
        } else {
            self.leaf()?
        };
        self.depth -= 1;
        let span = start..self.text[..self.at].trim_end().len();
        Ok(Node { span, form })
    }

    fn parenthesized(&mut self) -> Result<Form, Fault> {
        let inside = self.rest().split_once(')').map(|it| it.0);
        if let Some((inside, kind)) = inside.and_then(|it| Some((it, integer_type(it.trim())?))) {
            self.at += inside.len() + 1;
            return Ok(Form::Cast(kind, self.unary()?.into()));
        }
        let inner = self.binary(0)?;
        self.close()?;
        Ok(inner.form)
    }

    fn leaf(&mut self) -> Result<Form, Fault> {
        let start = self.at;
        if let Some(quote) = ["\"", "'"].into_iter().find(|it| self.eat(it)) {
            return self.text_up_to(quote, start);
        }
        match self.word() {
            "" => Err(self.expected("a value, such as arg0 or 4096")),
            "str" if self.eat("(") => {
                let address = self.binary(0)?;
                let most = self.eat(",").then(|| self.binary(0)).transpose()?;
                self.close()?;
                Ok(Form::String(address.into(), most.map(Box::new)))
            }
            "args" if self.eat(".") || self.eat("->") => {
                Ok(Form::Name(format!("args.{}", self.word())))
            }
            word if word.starts_with(|it: char| it.is_ascii_digit()) => {
                number(word, start..self.at)
            }
            word => Ok(Form::Name(word.into())),
        }
    }

    fn text_up_to(&mut self, quote: &str, start: usize) -> Result<Form, Fault> {
        let (mut text, mut characters) = (String::new(), self.text[self.at..].chars());
        while !characters.as_str().starts_with(quote) {
            let next = characters.next().and_then(|next| match next {
                '\\' => characters.next().map(|escaped| match escaped {
                    'n' => '\n',
                    't' => '\t',
                    other => other,
                }),
                other => Some(other),
            });
            text.push(next.ok_or(Fault(
                start..self.text.len(),
                "this string has no end".into(),
            ))?);
        }
        self.at = self.text.len() - characters.as_str().len() + 1;
        if text.len() > LONGEST_STRING as usize {
            let cause = format!("only a string's first {LONGEST_STRING} bytes are read");
            return Err(Fault(start..self.at, cause));
        }
        Ok(Form::Text(text.into()))
    }
}

fn number(word: &str, span: Range<usize>) -> Result<Form, Fault> {
    let lower = word.to_ascii_lowercase();
    let parsed = match lower.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None if lower.starts_with('0') => u64::from_str_radix(&lower, 8),
        None => lower.parse(),
    };
    let cause = "expected a number of up to 64 bits, such as 4096, 0x1000 or, in octal, 0644";
    parsed
        .map(Form::Number)
        .map_err(|_| Fault(span, cause.into()))
}

/// The names of C, of bpftrace and of the kernel.
fn integer_type(name: &str) -> Option<ValueKind> {
    let (bytes, is_signed) = match name.trim_end_matches("_t") {
        "char" | "int8" | "s8" => (1, true),
        "short" | "int16" | "s16" => (2, true),
        "int" | "int32" | "s32" => (4, true),
        "long" | "int64" | "s64" | "ssize" => (8, true),
        "unsigned char" | "uint8" | "u8" => (1, false),
        "unsigned short" | "uint16" | "u16" => (2, false),
        "unsigned" | "unsigned int" | "uint32" | "u32" => (4, false),
        "unsigned long" | "uint64" | "u64" | "size" => (8, false),
        _ => return None,
    };
    Some(ValueKind::integer(bytes, is_signed))
}
