//! Edits of the user's own text, at token boundaries.

use std::{collections::BTreeMap, ops::Range};

use super::{Span, Tokens};

/// Replacements to make in some tokens' text. They may not overlap; those at one place keep their order.
#[derive(Debug, Clone)]
pub struct Splice<'a> {
    tokens: &'a Tokens,
    /// By first byte, end, and order of arrival.
    edits: BTreeMap<(usize, usize, usize), String>,
}

impl<'a> Splice<'a> {
    /// Starts with no edits.
    pub fn new(tokens: &'a Tokens) -> Self {
        Self { tokens, edits: BTreeMap::new() }
    }

    /// Puts `text` in the place of `span`.
    pub fn replace(&mut self, span: Span, text: impl AsRef<str>) -> &mut Self {
        let Range { start, end } = self.tokens.bytes(span);
        // The spaces keep it from joining a neighbouring token.
        self.edits.insert((start, end, self.edits.len()), format!(" {} ", text.as_ref()));
        self
    }

    /// Puts `text` before position `at`: straight after the previous token, so never inside a comment.
    pub fn insert(&mut self, at: usize, text: impl AsRef<str>) -> &mut Self {
        self.replace(at..at, text)
    }

    /// The text of `span`, with the edits that lie in it or at its ends.
    pub fn render(&self, span: Span) -> String {
        let from = self.tokens.bytes(span.start..span.start).start;
        let Range { start: mut done, end } = self.tokens.bytes(span);
        let edits = self.edits.range((from, 0, 0)..).map(|(&(start, end, _), text)| (start..end, text));
        let edits = edits.take_while(|(at, _)| at.start <= end).filter(|(at, _)| at.end <= end);
        let source = self.tokens.source();
        let mut text = String::new();
        for (at, replacement) in edits {
            text += &source[done..at.start.max(done)];
            text += replacement;
            done = at.end.max(done);
        }
        text + &source[done..end]
    }
}
