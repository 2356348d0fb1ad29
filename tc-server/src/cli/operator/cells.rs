//! How times, names and values are spelled in tables, and how a resource's spelling is read back.

use std::time::{Duration, SystemTime};

use crate::{
    cli::failure::{Exit, Result},
    core::view::{LockName, Mode, State, Summary},
};

/// The end of the year 9999. A later time has no spelling, and a client may claim any.
const LAST_MS: u64 = 253_402_300_799_999;
const NAME_CHARS: usize = 48;
const UUID_CHARS: usize = 8;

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

/// A resource's name, its mode and the start of its UUID, which is enough for any argument that takes a resource.
pub(super) fn resource(id: &str) -> String {
    let chars = match Mode::of_resource(id).0 {
        Mode::At => UUID_CHARS,
        mode => format!("{mode}-").len() + UUID_CHARS,
    };
    id.rsplit_once('/').map_or_else(|| id.into(), |(name, end)| format!("{name}/{end:.chars$}"))
}

/// Keeps the ids that an argument stands for: itself, or else those with this name or this start.
pub(super) fn narrow(ids: &mut Vec<String>, wanted: &str) {
    let is_whole = ids.iter().any(|id| id == wanted);
    let completes = |rest: &str| match is_whole {
        true => rest.is_empty(),
        false => rest.starts_with('/') || (wanted.contains('/') && !rest.contains('/')),
    };
    ids.retain(|id| id.strip_prefix(wanted).is_some_and(completes));
}

/// The one id that is left after [`narrow`].
pub(super) fn only(ids: Vec<String>) -> Result<String> {
    let several =
        |ids: Vec<_>| Exit::Usage.because(format!("choose one of the resources {}", ids.join(", ")));
    ids.try_into().map(|[id]: [String; 1]| id).map_err(several)
}

/// A commit stands, even while it needs attention.
pub(super) fn state(tx: &Summary) -> String {
    match tx.state {
        State::NeedsAttention if tx.committed => format!("{} (committed)", tx.state),
        state => state.to_string(),
    }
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
