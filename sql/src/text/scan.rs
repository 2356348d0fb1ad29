//! Runs sqlparser's tokenizer over a text, a window at a time. Its lexemes are large, and there is one for each
//! space: for a whole text they could take gigabytes, before any limit on them was seen.

use std::ops::Range;

use sqlparser::tokenizer::{Location, Token as Lexeme, Tokenizer, TokenizerError};

use super::syntax::{Flavor, Lexicon, Syntax};
use crate::Refusal;

pub(super) const WINDOW_BYTES: usize = 16 << 10;
/// The tokenizer looks at most three characters ahead, so what ends this long before a window's end is final.
const MARGIN_BYTES: usize = 16;

/// Hands each lexeme of `text` to `take`, with its place, until one is refused.
pub(super) fn scan(
    text: &str,
    syntax: Syntax,
    window_bytes: usize,
    mut take: impl FnMut(&Lexeme, Range<usize>) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let (mut done, mut width, mut lexemes) = (0, window_bytes, Vec::new());
    loop {
        let (start, end, mut taken) = (done, text.ceil_char_boundary(done + width), lexemes.len());
        let read = Tokenizer::new(&Lexicon(syntax), &masked(text, start..end, syntax.flavor))
            .with_unescape(false)
            .tokenize_with_location_into_buf(&mut lexemes);
        let mut offsets = Offsets { rest: text[start..end].chars(), end, at: Location::new(1, 1) };
        while let Some(lexeme) = lexemes.get(taken) {
            let place = offsets.of(lexeme.span.start)..offsets.of(lexeme.span.end);
            if end < text.len() && place.end + MARGIN_BYTES > end {
                break;
            }
            (done, taken) = (place.end, taken + 1);
            take(&lexeme.token, place)?;
        }
        if end == text.len() {
            return read.map_err(|error| unreadable(error, &text[..start]));
        }
        // How a lexeme is read depends on the one before it.
        lexemes.truncate(taken);
        lexemes.drain(..taken.saturating_sub(1));
        width = if done == start { width * 2 } else { window_bytes };
    }
}

/// The tokenizer counts lines and columns from the start of its window, which `before` precedes.
fn unreadable(mut error: TokenizerError, before: &str) -> Refusal {
    if error.location.line == 1 {
        error.location.column += before.chars().rev().take_while(|&c| c != '\n').count() as u64;
    }
    error.location.line += before.matches('\n').count() as u64;
    Refusal::unreadable(error)
}

/// Only the tokenizer's positions are used, so it reads a copy in which each character that it would
/// misread is another. None of them can open or close a string or a comment.
fn masked(text: &str, window: Range<usize>, flavor: Flavor) -> String {
    let mysql = flavor == Flavor::MySql;
    let mask = |(at, c): (usize, char)| {
        let at = window.start + at;
        let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
        match c {
            // It decodes `E'\xc3'`, and rejects valid escapes.
            '0'..='9' | 'x' | 'u' | 'U' if before.ends_with('\\') => 'n',
            // It takes `|/` and `#-` for operators, even where a comment starts.
            '|' if after.starts_with("/*") => '+',
            '#' if !mysql && after.starts_with("--") => '+',
            // It rejects `(a)._b`.
            '_' if before.ends_with('.') => 'a',
            '\u{feff}' if flavor == Flavor::Sqlite && !before.ends_with(char::is_alphanumeric) => ' ',
            // MySQL's `--` needs an ASCII space or control character after it.
            _ if mysql && c != '\n' && c.is_ascii_control() && before.ends_with("--") => ' ',
            _ if mysql && !c.is_ascii() && c.is_whitespace() => 'é',
            _ => c,
        }
    };
    // The end of the text counts as one too.
    text[window.clone()].char_indices().map(mask).chain([' ']).collect()
}

/// Turns ascending lines and columns into byte offsets.
struct Offsets<'a> {
    rest: std::str::Chars<'a>,
    end: usize,
    at: Location,
}

impl Offsets<'_> {
    fn of(&mut self, location: Location) -> usize {
        while self.at < location {
            self.at = match self.rest.next() {
                Some('\n') => Location::new(self.at.line + 1, 1),
                Some(_) => Location::new(self.at.line, self.at.column + 1),
                None => break,
            };
        }
        self.end - self.rest.as_str().len()
    }
}
