//! Reads files that may hold secrets. No error repeats what a file says.

use std::{
    fs::File,
    io::{self, Read},
    ops::Range,
    path::Path,
};

use toml::de::DeTable;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// A file's text, without a byte-order mark.
pub(crate) fn read(path: &Path) -> Result<String, String> {
    let (mut bytes, unreadable) = (Vec::new(), |error: io::Error| format!("cannot read it: {error}"));
    File::open(path).map_err(unreadable)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err("it is larger than the limit of 1 MiB".into());
    }
    let text = String::from_utf8(bytes).map_err(|_| "it is not UTF-8 text; save it as UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// Puts the number of the line where `span` starts before a problem.
pub(crate) fn at(text: &str, span: Range<usize>, problem: &str) -> String {
    let line = 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
    format!("line {line}: {problem}")
}

/// The library's own message would quote the faulty line.
pub(crate) fn parse_toml(text: &str) -> Result<DeTable<'_>, String> {
    DeTable::parse(text).map(toml::Spanned::into_inner).map_err(|error| {
        at(text, error.span().unwrap_or_default(), &format!("it is not TOML: {}", error.message().trim()))
    })
}
