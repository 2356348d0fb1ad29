//! Describes the core's state to operators. Nothing here changes it, or waits for it to be durable.

mod detail;
mod locks;
mod search;
mod words;

pub use self::{locks::LockSearch, search::Search};
use super::{Core, TxId, view};
use tutti_proto::v1::RowConflict;

use super::history::clip;

/// Tells whether the caller may see the row values of a resource.
pub type Sight<'a> = &'a (dyn Fn(&str) -> bool + Sync);

/// How many transactions and locks one step of a search looks at. Requests are served between the steps.
const STEP: usize = 4096;
/// A page of the audit trail ends once it has this many rows, or kilobytes of payloads.
const AUDIT_ROWS: usize = 2000;

fn page_size(limit: Option<usize>) -> usize {
    limit.unwrap_or(100).clamp(1, 1000)
}

/// Whether `text` has `part`, if that is given. Only ASCII letters match their other case.
fn has(text: &str, part: &Option<String>) -> bool {
    let Some(part) = part.as_deref().filter(|part| !part.is_empty()) else { return true };
    text.as_bytes().windows(part.len()).any(|window| window.eq_ignore_ascii_case(part.as_bytes()))
}

/// Whether `wanted` is `key` as it is shown, the value of one of its columns, or those of its first columns.
/// It allocates nothing, since the core serves nobody meanwhile.
fn is_key(key: &str, wanted: &str) -> bool {
    let columns = || {
        let mut escaped = false;
        key.split(move |c| {
            let ends = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            ends
        })
    };
    let mut first = columns();
    key == wanted
        || columns().any(|column| is_value(column, wanted))
        || wanted.split(',').all(|typed| first.next().is_some_and(|column| is_value(column, typed)))
}

/// Compares without a key's escapes, and without the quote that SQLite's text may have.
fn is_value(column: &str, typed: &str) -> bool {
    let reads_as_typed = |spelled: &str| {
        let mut bytes = spelled.bytes().peekable();
        let plain = std::iter::from_fn(|| match bytes.next()? {
            b'\\' => bytes.next_if(|next| matches!(next, b',' | b'\\')).or(Some(b'\\')),
            byte => Some(byte.to_ascii_lowercase()),
        });
        plain.eq(typed.bytes().map(|byte| byte.to_ascii_lowercase()))
    };
    reads_as_typed(column) || column.strip_prefix('\'').is_some_and(reads_as_typed)
}

/// Which locks a query asks for.
struct LockFilter<'a> {
    resource: &'a Option<String>,
    table: &'a Option<String>,
    key: &'a Option<String>,
    sight: Sight<'a>,
}

impl LockFilter<'_> {
    /// A key that the caller may not see matches nothing, or searching would reveal it.
    fn matches(&self, [resource, table, _, key]: [&str; 4]) -> bool {
        self.key.as_ref().is_none_or(|wanted| is_key(key, wanted) && (self.sight)(resource))
            && has(table, self.table)
            && has(resource, self.resource)
    }
}

fn lock_name([resource, table, space, key]: [&str; 4], sight: Sight) -> view::LockName {
    view::LockName {
        table: table.into(),
        space: space.into(),
        key: sight(resource).then(|| clip(key).into()),
    }
}

/// A row value that may be empty.
fn shown(value: &[u8], resource: &str, sight: Sight) -> Option<String> {
    (!value.is_empty() && sight(resource)).then(|| String::from_utf8_lossy(value).into())
}

fn rows(conflicts: &[RowConflict]) -> Vec<view::Row> {
    let row = |RowConflict { table, key, problem, columns, restorable, .. }| {
        let columns = columns.into_iter().map(|c| view::Column {
            name: c.column,
            before: c.before,
            written: c.written,
            now: c.now,
        });
        view::Row { table, key, problem, restorable, columns: columns.collect() }
    };
    conflicts.iter().cloned().map(row).collect()
}

impl Core {
    /// Whether a transaction has begun and not settled.
    pub fn is_open(&self, id: TxId) -> bool {
        self.transactions.contains_key(&id)
    }

    /// What operators have done.
    pub fn audit_trail(&self, query: &view::AuditQuery, sight: Sight) -> view::AuditList {
        let (mut list, mut shown_rows) = (view::AuditList { entries: Vec::new(), next: None }, 0);
        for (at, (_, entry)) in self.audit.entries.iter().enumerate().rev() {
            let number = self.audit.deleted + at as u64;
            if query.after.is_some_and(|after| number >= after) || !has(&entry.xid, &query.xid) {
                continue;
            }
            if list.entries.len() == page_size(query.limit) || shown_rows >= AUDIT_ROWS {
                list.next = Some(number + 1);
                break;
            }
            shown_rows += entry.rows.len() + entry.payload.len() / 1000;
            list.entries.extend(entry.kind().map(|action| view::AuditEntry {
                at_ms: entry.at_unix_ms,
                operator: entry.operator.clone(),
                action,
                skipped: action == view::ActionKind::Keep
                    && view::Mode::of_resource(&entry.resource).0 != view::Mode::At,
                xid: entry.xid.clone(),
                name: entry.name.clone(),
                resource: Some(entry.resource.clone()).filter(|resource| !resource.is_empty()),
                cause: entry.cause.clone(),
                note: entry.note.clone(),
                payload: shown(&entry.payload, &entry.resource, sight),
                rows: sight(&entry.resource).then(|| rows(&entry.rows)),
            }));
        }
        list
    }
}
