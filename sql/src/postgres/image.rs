//! Reads PostgreSQL's record text, in which images and catalogue facts arrive.

use bytes::Bytes;

use crate::rows::{Change, Image};

/// Stands in a report for an image that there is not.
pub(super) const NO_IMAGE: char = '-';
/// Ends one part of a report.
pub(super) const END_OF_PART: char = ';';
/// Says that the schema is not as the statement expected.
pub(super) const STALE: char = '!';

/// Says that the statement saw the catalogue as it was when its transaction began.
pub(super) const FROZEN: char = '~';

/// Says that the statement has stored its own undo row.
pub(super) const STORED: char = '+';

/// Text that is not what Tutti asked the server for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the server's row images cannot be read")]
pub struct Garbled;

/// Records that follow one another, with marks between them.
pub(super) struct Records<'a> {
    text: &'a str,
    /// The same text, for values to share.
    shared: Bytes,
    at: usize,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, shared: Bytes::copy_from_slice(text.as_bytes()), at: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.at >= self.text.len()
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn take(&mut self, mark: char) -> bool {
        let found = self.peek() == Some(mark as u8);
        self.at += usize::from(found);
        found
    }

    pub fn record(&mut self) -> Result<Option<Image>, Garbled> {
        if self.take(NO_IMAGE) {
            return Ok(None);
        }
        let mut fields = Vec::new();
        while self.take(if fields.is_empty() { '(' } else { ',' }) {
            fields.push(if self.take('"') { Some(self.quoted()?) } else { self.bare() });
        }
        if !fields.is_empty() && self.take(')') { Ok(Some(fields)) } else { Err(Garbled) }
    }

    fn bare(&mut self) -> Option<Bytes> {
        let start = self.at;
        while !matches!(self.peek(), None | Some(b',' | b')')) {
            self.at += 1;
        }
        (self.at > start).then(|| self.shared.slice(start..self.at))
    }

    /// The server doubles each quote and each backslash.
    fn quoted(&mut self) -> Result<Bytes, Garbled> {
        let start = self.at;
        loop {
            self.at += self.text[self.at..].find('"').ok_or(Garbled)? + 1;
            if !self.take('"') {
                break;
            }
        }
        let inner = &self.text[start..self.at - 1];
        if !inner.contains('"') && !inner.contains('\\') {
            return Ok(self.shared.slice(start..self.at - 1));
        }
        Ok(undouble(&undouble(inner, '"'), '\\').into())
    }
}

fn undouble(mut text: &str, mark: char) -> String {
    let mut single = String::with_capacity(text.len());
    while let Some(at) = text.find(mark) {
        single += &text[..=at];
        text = text.get(at + 2..).unwrap_or_default();
    }
    single + text
}

/// What a rewritten statement says that it did.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The schema was not as the statement expected.
    pub stale: bool,
    /// The guard could not see a change made since the transaction began.
    pub frozen: bool,
    /// It has stored its own undo row.
    pub stored: bool,
    /// The rows of each part, in the order of the statement's parts. Empty ones at the end may be missing.
    pub parts: Vec<Vec<Change>>,
    current: usize,
}

impl Report {
    /// Reads more of the report: whole pairs of images, and marks.
    pub fn read(&mut self, text: &str) -> Result<(), Garbled> {
        let mut records = Records::new(text);
        while !records.is_done() {
            if records.take(STALE) {
                self.stale = true;
            } else if records.take(FROZEN) {
                self.frozen = true;
            } else if records.take(STORED) {
                self.stored = true;
            } else if records.take(END_OF_PART) {
                self.current += 1;
            } else {
                let change = Change { before: records.record()?, after: records.record()? };
                self.parts.resize_with(self.current + 1, Vec::new);
                self.parts[self.current].push(change);
            }
        }
        Ok(())
    }

    /// Takes the rows of one part.
    pub fn take(&mut self, part: usize) -> Vec<Change> {
        self.parts.get_mut(part).map(std::mem::take).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Writes a record as the server's `record_out` does.
    fn record_text(fields: &[Option<String>]) -> String {
        let field = |field: &Option<String>| match field {
            None => String::new(),
            Some(text) if !text.is_empty() && !text.contains(['"', '\\', '(', ')', ',', ' ']) => text.clone(),
            Some(text) => format!("\"{}\"", text.replace('"', "\"\"").replace('\\', "\\\\")),
        };
        format!("({})", fields.iter().map(field).collect::<Vec<_>>().join(","))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn reads_what_the_server_writes(fields in prop::collection::vec(prop::option::of("[\"\\\\(), aé;!-]{0,6}"), 1..5)) {
            let mut report = Report::default();
            report.read(&format!(";-{}", record_text(&fields))).unwrap();
            let after = Some(fields.into_iter().map(|field| field.map(Bytes::from)).collect());
            prop_assert!(!report.stale);
            prop_assert_eq!(report.parts, [vec![], vec![Change { before: None, after }]]);
        }

        #[test]
        fn text_cut_short_is_an_error(cut in 1..14usize) {
            prop_assert_eq!(Report::default().read(&r#"(1,"a""b")(1,)"#[..cut]), Err(Garbled));
        }
    }
}
