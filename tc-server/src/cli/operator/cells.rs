//! How times, names and values are spelled in tables.

use std::time::{Duration, SystemTime};

use crate::core::view::LockName;

/// The end of the year 9999. A later time has no spelling, and a client may claim any.
const LAST_MS: u64 = 253_402_300_799_999;
const NAME_CHARS: usize = 48;

fn instant(unix_ms: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(unix_ms.min(LAST_MS))
}

pub(super) fn time(unix_ms: u64) -> String {
    humantime::format_rfc3339_seconds(instant(unix_ms)).to_string()
}

pub(super) fn exact_time(unix_ms: u64) -> String {
    humantime::format_rfc3339_millis(instant(unix_ms)).to_string()
}

pub(super) fn span(ms: u64) -> String {
    humantime::format_duration(Duration::from_millis(ms)).to_string()
}

/// One long name would widen every line of a list.
pub(super) fn brief(name: &str) -> String {
    name.char_indices().nth(NAME_CHARS).map_or_else(|| name.into(), |(end, _)| format!("{}…", &name[..end]))
}

/// A resource's name and the start of its UUID, which is enough for any argument that takes a resource.
pub(super) fn resource(id: &str) -> String {
    id.rsplit_once('/').map_or_else(|| id.into(), |(name, uuid)| format!("{name}/{uuid:.8}"))
}

/// In quotes, so that no text passes for NULL, and blanks at its ends show.
pub(super) fn value(value: Option<&str>) -> String {
    value.map_or_else(
        || "NULL".into(),
        |text| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
    )
}

pub(super) fn lock(LockName { table, space, key }: &LockName) -> String {
    let key = key.as_deref().map_or_else(|| "(hidden)".into(), |key| value(Some(key)));
    if space.is_empty() { format!("{table} {key}") } else { format!("{table} [{space}] {key}") }
}
