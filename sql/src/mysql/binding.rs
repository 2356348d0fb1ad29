//! Passes row values beside a statement's text, since sqlx logs the text.

use super::{Layout, encoding::Encoding};
use crate::rows::Value;

/// Each of the first values has a variable to itself, so that the text for a few rows is always the same.
const OWN_VARIABLES: usize = 64;
const PACKED_BYTES: usize = 2048;

/// An argument of one of Tutti's own queries.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Argument {
    /// A signed integer.
    Signed(i64),
    /// An integer too large for that.
    Unsigned(u64),
    /// Bytes, in hexadecimal.
    Hex(String),
}

/// One of Tutti's own queries. Its text will come again.
#[derive(Debug, Clone, Default)]
pub struct Bound {
    /// Its text.
    pub sql: String,
    /// Its arguments.
    pub arguments: Vec<Argument>,
}

/// The user's statement with values added. No argument can go among the user's, so they are in variables.
#[derive(Debug, Clone, Default)]
pub struct Amended {
    /// Its text.
    pub sql: String,
    /// Binary strings that it expects in `@tutti_0`, `@tutti_1` and so on.
    pub variables: Vec<Vec<u8>>,
}

impl Layout {
    /// SQL for a value of column `at`, given how to pass its bytes.
    fn passed(&self, at: usize, value: &Value, pass: impl FnOnce(&[u8]) -> String) -> String {
        let encoding = self.encoding(at);
        match value.as_deref().filter(|bytes| encoding.special(bytes).is_none()) {
            Some(bytes) => encoding.decode(bytes, &pass(encoding.payload(bytes))),
            None => self.literal(at, value),
        }
    }

    /// The argument for an ordinary value of column `at`.
    pub(super) fn argument(&self, at: usize, value: &Value) -> Option<Argument> {
        let bytes = value.as_deref().filter(|bytes| self.encoding(at).special(bytes).is_none())?;
        if !matches!(self.encoding(at), Encoding::Integer { .. }) {
            return Some(Argument::Hex(hex::encode(bytes)));
        }
        let digits = str::from_utf8(bytes).ok()?;
        digits.parse().map(Argument::Signed).or_else(|_| digits.parse().map(Argument::Unsigned)).ok()
    }

    /// SQL that takes an [`argument`](Self::argument) for column `at`.
    pub(super) fn placeholder(&self, at: usize) -> String {
        match self.encoding(at) {
            Encoding::Integer { .. } => "?".to_owned(),
            encoding => encoding.decode(b"", "UNHEX(?)"),
        }
    }
}

impl Bound {
    /// Adds a value of column `at`, and gives the SQL for it.
    pub(super) fn add(&mut self, layout: &Layout, at: usize, value: &Value) -> String {
        let Some(argument) = layout.argument(at, value) else { return layout.literal(at, value) };
        self.arguments.push(argument);
        layout.placeholder(at)
    }
}

impl Amended {
    /// Adds a value of column `at`, and gives the SQL for it.
    pub(super) fn add(&mut self, layout: &Layout, at: usize, value: &Value) -> String {
        layout.passed(at, value, |bytes| {
            let count = self.variables.len();
            let is_shared = |last: &&mut Vec<u8>| count > OWN_VARIABLES && last.len() < PACKED_BYTES;
            let (number, start) = match self.variables.last_mut().filter(is_shared) {
                Some(last) => {
                    last.extend_from_slice(bytes);
                    (count - 1, last.len() - bytes.len())
                }
                None => {
                    self.variables.push(bytes.to_vec());
                    (count, 0)
                }
            };
            match number < OWN_VARIABLES {
                true => format!("@tutti_{number}"),
                false => format!("SUBSTRING(@tutti_{number}, {}, {})", start + 1, bytes.len()),
            }
        })
    }
}
