//! Writes to a terminal. Whatever passes through here stays text: it cannot move the cursor, start a line,
//! reorder what is around it, or hide.

use std::{
    fmt::Write as _,
    io::{self, Write},
};

use comfy_table::{Table, presets::NOTHING};
use serde::Serialize;

use super::failure::{Exit, Result};

/// Controls, every blank but the space, and Unicode's default-ignorable characters, which include the
/// bidirectional ones.
fn is_unprintable(c: char) -> bool {
    let is_invisible = matches!(c,
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}'..='\u{1160}' | '\u{17b4}'..='\u{17b5}'
        | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}'
        | '\u{fff0}'..='\u{fff8}' | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}'
        | '\u{e0000}'..='\u{e0fff}');
    c.is_control() || (c.is_whitespace() && c != ' ') || is_invisible
}

pub(super) fn escape(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match is_unprintable(c) {
            true => safe.extend(c.escape_default()),
            false => safe.push(c),
        }
    }
    safe
}

/// JSON that parses to exactly `value`.
pub(super) fn json(value: &impl Serialize) -> Result<String> {
    let text = serde_json::to_string_pretty(value).map_err(|error| Exit::Failed.because(error))?;
    let mut safe = String::with_capacity(text.len() + 1);
    for c in text.chars() {
        // Line ends within strings are escaped already.
        if c == '\n' || !is_unprintable(c) {
            safe.push(c);
            continue;
        }
        for unit in c.encode_utf16(&mut [0; 2]) {
            let _ = write!(safe, "\\u{unit:04x}");
        }
    }
    Ok(safe + "\n")
}

/// A reader that has had enough, as `head` does, is no failure.
pub(super) fn print(text: impl AsRef<[u8]>) -> Result {
    match io::stdout().write_all(text.as_ref()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Exit::Failed.because(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Text for a person.
#[derive(Default)]
pub(super) struct Page(String);

impl Page {
    pub fn of(write: impl FnOnce(&mut Self)) -> String {
        let mut page = Self::default();
        write(&mut page);
        page.0
    }

    pub fn line(&mut self, text: impl AsRef<str>) {
        self.0 += &escape(text.as_ref());
        self.0.push('\n');
    }

    /// A line that starts a paragraph.
    pub fn heading(&mut self, text: impl AsRef<str>) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        self.line(text);
    }

    /// Labels and their values. Empty values are left out.
    pub fn facts<const N: usize>(&mut self, facts: [(&str, String); N]) {
        let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
        self.columns(known.map(|(label, value)| [format!("{label}:"), value]));
    }

    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        self.columns(std::iter::once(header.map(String::from)).chain(rows));
    }

    pub fn columns<const N: usize>(&mut self, rows: impl IntoIterator<Item = [String; N]>) {
        let mut table = Table::new();
        table.load_style(NOTHING).add_rows(rows.into_iter().map(|row| row.map(|cell| escape(&cell))));
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        self.0 += &table.trim_fmt();
        self.0.push('\n');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_control_and_bidirectional_character_is_escaped_and_json_keeps_it() {
        let ranges = ['\0'..='\x1f', '\x7f'..='\u{a0}', '\u{200b}'..='\u{200f}', '\u{2028}'..='\u{202e}'];
        let others = ['\u{61c}', '\u{2066}', '\u{2067}', '\u{2068}', '\u{2069}', '\u{feff}', '\u{e0041}'];
        for c in ranges.into_iter().flatten().chain(others) {
            let text = format!("a{c}b");
            let (plain, json) = (escape(&text), json(&text).ok().unwrap());
            assert!((plain + json.trim_end()).bytes().all(|byte| byte.is_ascii_graphic()), "{c:?}");
            assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }
    }

    #[test]
    fn words_of_any_script_are_left_alone() {
        let text = "O'Neil \"Zoë\" e\u{301} 订单 हिन्दी שלום 🎻 a\\b";
        assert_eq!(escape(text), text);
    }
}
