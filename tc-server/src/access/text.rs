//! Reads files that may hold secrets. No error repeats what a file says.

use std::{
    fs::File,
    io::{self, Read},
    ops::Range,
    path::Path,
};

use toml::de::DeTable;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Shorter than any token.
const LONGEST_PLAIN_NAME: usize = 24;

/// A file's text, without a byte-order mark.
pub(crate) fn read(path: &Path) -> Result<String, String> {
    let (mut bytes, unreadable) = (Vec::new(), |error: io::Error| format!("cannot read it: {error}"));
    File::open(path)
        .map_err(unreadable)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(unreadable)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err("it is larger than the limit of 1 MiB".into());
    }
    let text = String::from_utf8(bytes).map_err(|_| "it is not UTF-8 text; save it as UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// Whether a path may be a token or a key, given in place of its file's name. Either would make a long name,
/// or if it has a slash, a folder that is not there.
pub(crate) fn may_be_a_secret(path: &Path) -> bool {
    let is_missing = |path: &Path| !path.as_os_str().is_empty() && !path.exists();
    let is_long = path.file_name().is_some_and(|name| name.len() > LONGEST_PLAIN_NAME);
    is_missing(path) && (is_long || path.parent().is_some_and(is_missing))
}

/// Puts the number of the line where `span` starts before a problem.
pub(crate) fn at(text: &str, span: Range<usize>, problem: &str) -> String {
    format!("line {}: {problem}", line_of(text, &span))
}

fn line_of(text: &str, span: &Range<usize>) -> usize {
    1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count()
}

/// The library's own message would quote the faulty line.
pub(crate) fn parse_toml(text: &str) -> Result<DeTable<'_>, String> {
    DeTable::parse(text).map(toml::Spanned::into_inner).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let line = text.lines().nth(line_of(text, &span) - 1).unwrap_or_default();
        let cause = match line.contains(['\u{a0}', '‘', '’', '“', '”']) {
            true => "; the line has a no-break space or curly quotes, so type it again",
            false => "",
        };
        at(text, span, &format!("it is not TOML: {}{cause}", error.message().trim()))
    })
}
