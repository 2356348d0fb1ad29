//! Text as a flat list of tokens with matched brackets. Nothing recurses, so nesting costs no stack.

use std::{ops::Range, sync::Arc};

use sqlparser::tokenizer::{Token as Lexeme, Whitespace};

use super::{
    scan::{WINDOW_BYTES, scan},
    syntax::{Flavor, Syntax},
};
use crate::Refusal;

/// The longest SQL text that is read.
pub const MAX_SQL_BYTES: usize = 64 << 20;

/// The deepest nesting of brackets that is read. No database goes deeper.
pub const MAX_NESTING: usize = 10_000;
/// The most parts of a dotted name, which planners may read again from each part.
const MAX_NAME_PARTS: usize = 100;

/// A range of token positions.
pub type Span = Range<usize>;

/// What a token is. Comments and white space are not tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword or an unquoted name.
    Word,
    /// A quoted name.
    Quoted,
    /// A string, in any spelling.
    String,
    /// A number.
    Number,
    /// A placeholder for an argument.
    Parameter,
    /// An operator or punctuation.
    Symbol,
    /// MySQL's `/*! … */` or MariaDB's `/*M! … */`, whose content the server may run.
    LiveComment,
}

#[derive(Debug, Clone, Copy)]
struct Token {
    kind: TokenKind,
    start: u32,
    end: u32,
    /// The position after this token, or after its closing bracket.
    skip: u32,
}

/// SQL text with its tokens. A position past the end is allowed everywhere, and matches nothing.
#[derive(Debug, Clone)]
pub struct Tokens {
    text: Arc<str>,
    syntax: Syntax,
    tokens: Vec<Token>,
}

impl Tokens {
    /// Reads `text`, refusing an unclosed string, comment or bracket.
    pub fn read(text: &str, syntax: Syntax) -> Result<Self, Refusal> {
        if text.len() > MAX_SQL_BYTES {
            let cause = format!("the SQL text is longer than {} MiB", MAX_SQL_BYTES >> 20);
            return Err(Refusal::new(cause, "bind large values as arguments, or split the statement"));
        }
        if syntax.flavor != Flavor::MySql && text.contains('\0') {
            return Err(Refusal::new(
                "the SQL text holds a NUL character",
                "bind such a value as an argument",
            ));
        }
        let mut tokens: Vec<Token> = Vec::with_capacity(text.len().min(WINDOW_BYTES) / 4);
        let (mut open, mut escapes, mut parts) = (Vec::new(), false, 0);
        scan(text, syntax, WINDOW_BYTES, |lexeme, place| {
            let Some(kind) = kind_of(lexeme, syntax.flavor) else { return Ok(()) };
            let skip = tokens.len() as u32 + 1;
            match lexeme {
                Lexeme::LParen | Lexeme::LBracket if open.len() == MAX_NESTING => {
                    let cause = format!("the SQL text has more than {MAX_NESTING} nested brackets");
                    return Err(Refusal::new(cause, "flatten the expression"));
                }
                Lexeme::LParen | Lexeme::LBracket => open.push(tokens.len()),
                Lexeme::RParen | Lexeme::RBracket => {
                    let opening =
                        open.pop().ok_or_else(|| Refusal::unreadable("a bracket closes nothing"))?;
                    tokens[opening].skip = skip;
                }
                Lexeme::Period => {
                    let goes_on = tokens
                        .iter()
                        .nth_back(1)
                        .is_some_and(|it| &text[it.start as usize..it.end as usize] == ".");
                    parts = if goes_on { parts + 1 } else { 2 };
                    if parts > MAX_NAME_PARTS {
                        return Err(Refusal::unreadable(format!(
                            "a name has more than {MAX_NAME_PARTS} parts"
                        )));
                    }
                }
                _ => {}
            }
            let (start, end, source) = (place.start as u32, place.end as u32, &text[place]);
            // PostgreSQL joins strings across a line break, and then the first one's `E` holds for all.
            escapes = kind == TokenKind::String && (escapes || source.starts_with(['e', 'E']));
            if escapes && source.starts_with('\'') && source.contains('\\') && !syntax.backslash_escapes {
                let cause = "an E'…' string is continued by one that holds a backslash";
                return Err(Refusal::new(cause, "join them with ||"));
            }
            match word_after_number(source).filter(|_| kind == TokenKind::Word) {
                Some(length) => {
                    let middle = start + length as u32;
                    tokens.push(Token { kind: TokenKind::Number, start, end: middle, skip });
                    tokens.push(Token { kind, start: middle, end, skip: skip + 1 });
                }
                None => tokens.push(Token { kind, start, end, skip }),
            }
            Ok(())
        })?;
        if !open.is_empty() {
            return Err(Refusal::unreadable("a bracket is not closed"));
        }
        Ok(Self { text: text.into(), syntax, tokens })
    }

    /// The whole text, with its comments.
    pub fn source(&self) -> &Arc<str> {
        &self.text
    }

    /// The rules that it was read by.
    pub fn syntax(&self) -> Syntax {
        self.syntax
    }

    /// Every token.
    pub fn all(&self) -> Span {
        0..self.tokens.len()
    }

    /// What the token at `at` is.
    pub fn kind(&self, at: usize) -> Option<TokenKind> {
        self.tokens.get(at).map(|token| token.kind)
    }

    /// The token at `at`, as written.
    pub fn token(&self, at: usize) -> &str {
        self.tokens.get(at).map_or("", |token| &self.text[token.start as usize..token.end as usize])
    }

    /// The text from the first token of `span` to its last, with the comments between them.
    pub fn text(&self, span: Span) -> &str {
        &self.text[self.bytes(span)]
    }

    /// Where `span` is in the text. An empty span lies just after the token before it.
    pub(super) fn bytes(&self, span: Span) -> Range<usize> {
        let last = span.end.min(self.tokens.len()).checked_sub(1);
        let end = last.map_or(0, |last| self.tokens[last].end as usize);
        let first = self.tokens.get(span.start).filter(|_| !span.is_empty());
        first.map_or(end, |token| token.start as usize)..end
    }

    /// Whether the tokens from `at` spell `phrase`: keywords or symbols, with a space between each two.
    /// A word after `.` or `@` is a name, so it never matches.
    pub fn is(&self, at: usize, phrase: &str) -> bool {
        // Nearly every call ends at the first byte.
        let first = self.tokens.get(at).and_then(|token| self.text.as_bytes().get(token.start as usize));
        first.zip(phrase.as_bytes().first()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
            && phrase.split(' ').zip(at..).all(|(word, at)| self.token(at).eq_ignore_ascii_case(word))
            && !(self.kind(at) == Some(TokenKind::Word) && self.is_qualified(at))
    }

    /// Whether the tokens from `at` spell one of `phrases`.
    pub fn is_any(&self, at: usize, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.is(at, phrase))
    }

    fn is_qualified(&self, at: usize) -> bool {
        match self.token(at.wrapping_sub(1)) {
            "." => true,
            "@" | "@@" => self.syntax.flavor == Flavor::MySql,
            _ => false,
        }
    }

    /// The position after `phrase` if it stands at `at`; otherwise `at`.
    pub fn past(&self, at: usize, phrase: &str) -> usize {
        if self.is(at, phrase) { at + phrase.split(' ').count() } else { at }
    }

    /// The position after the token at `at`, or after the whole bracket that it opens.
    pub fn skip(&self, at: usize) -> usize {
        self.tokens.get(at).map_or(at + 1, |token| token.skip as usize)
    }

    /// What is inside the round bracket that opens at `at`.
    pub fn inside(&self, at: usize) -> Option<Span> {
        self.is(at, "(").then(|| at + 1..self.skip(at) - 1)
    }

    /// The positions in `span` that are outside its brackets; a bracket counts as its opening token.
    pub fn outer(&self, span: Span) -> impl Iterator<Item = usize> + '_ {
        std::iter::successors(Some(span.start), |&at| Some(self.skip(at)))
            .take_while(move |&at| at < span.end)
    }

    /// The first of `phrases` in `span`, outside its brackets.
    pub fn find(&self, span: Span, phrases: &[&str]) -> Option<usize> {
        self.outer(span).find(|&at| self.is_any(at, phrases))
    }

    /// The non-empty parts of `span` between each `separator` token that is outside its brackets.
    pub fn split(&self, span: Span, separator: &str) -> Vec<Span> {
        let ends = self.outer(span.clone()).filter(|&at| self.is(at, separator)).chain([span.end]);
        ends.scan(span.start, |start, end| Some(std::mem::replace(start, end + 1)..end))
            .filter(|part| !part.is_empty())
            .collect()
    }

    /// The positions of the placeholders in `span`, at any depth.
    pub fn parameters(&self, span: Span) -> impl Iterator<Item = usize> + '_ {
        span.filter(|&at| self.kind(at) == Some(TokenKind::Parameter))
    }

    /// The name at `at` as the catalogue would hold it: unquoted, and folded if PostgreSQL folds it.
    pub fn ident(&self, at: usize) -> Option<String> {
        let text = self.token(at);
        match self.kind(at)? {
            TokenKind::Word if self.syntax.flavor == Flavor::Postgres => Some(text.to_ascii_lowercase()),
            TokenKind::Word => Some(text.to_owned()),
            // Where only a name can stand, SQLite takes a string as one.
            TokenKind::String if self.syntax.flavor != Flavor::Sqlite || !text.starts_with('\'') => None,
            TokenKind::Quoted | TokenKind::String => {
                let (inner, quote) = text.get(1..)?.split_at_checked(text.len().checked_sub(2)?)?;
                Some(inner.replace(&quote.repeat(2), quote))
            }
            _ => None,
        }
    }
}

fn kind_of(lexeme: &Lexeme, flavor: Flavor) -> Option<TokenKind> {
    Some(match lexeme {
        Lexeme::Whitespace(Whitespace::MultiLineComment(comment))
            if flavor == Flavor::MySql && (comment.starts_with('!') || comment.starts_with("M!")) =>
        {
            TokenKind::LiveComment
        }
        Lexeme::Whitespace(_) | Lexeme::EOF => return None,
        Lexeme::Word(word) if word.quote_style.is_some() => TokenKind::Quoted,
        Lexeme::Word(_) => TokenKind::Word,
        Lexeme::Number(..) => TokenKind::Number,
        Lexeme::Placeholder(text) if flavor == Flavor::Postgres && text.starts_with('?') => TokenKind::Symbol,
        Lexeme::Placeholder(_) => TokenKind::Parameter,
        Lexeme::SingleQuotedString(_)
        | Lexeme::DoubleQuotedString(_)
        | Lexeme::DollarQuotedString(_)
        | Lexeme::SingleQuotedByteStringLiteral(_)
        | Lexeme::DoubleQuotedByteStringLiteral(_)
        | Lexeme::NationalStringLiteral(_)
        | Lexeme::EscapedStringLiteral(_)
        | Lexeme::HexStringLiteral(_) => TokenKind::String,
        _ => TokenKind::Symbol,
    })
}

/// Where a keyword starts in MySQL's `1.5WHERE`, which the tokenizer takes for one name.
fn word_after_number(word: &str) -> Option<usize> {
    word.find(|c: char| c != '.' && !c.is_ascii_digit()).filter(|&at| word[..at].contains('.'))
}
