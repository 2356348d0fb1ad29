//! Many rows as one, with a blob for each column. sqlx passes rows between threads one by one, which
//! costs far more than reading them.
//!
//! Each value is followed by a comma: `N` for NULL, a number's digits, or a length and then the bytes
//! after `'` for text and after `#` for a blob. A column that is left out is NULL in place of a blob.

use bytes::Bytes;

use super::value::Datum;
use crate::rows::Value;

/// A select list that packs all the rows' `values`. It loses the sign of a zero, which only a column
/// without affinity can hold.
pub(super) fn list<'a>(values: impl Iterator<Item = &'a str>) -> String {
    let pack = |sql| match sql {
        "NULL" => sql.to_owned(),
        _ => format!(
            "CAST(group_concat(CASE typeof({sql}) WHEN 'integer' THEN {sql} \
             WHEN 'text' THEN octet_length({sql}) || '''' || {sql} WHEN 'null' THEN 'N' \
             WHEN 'real' THEN format('%!.20e', {sql}) ELSE octet_length({sql}) || '#' || {sql} END) || ',' AS BLOB)"
        ),
    };
    values.map(pack).collect::<Vec<_>>().join(", ")
}

/// Hands over each row in `row`: itself, or if it `is_packed`, those that [`list`] put in it, which share
/// its memory. `None` if they do not add up.
pub(super) fn rows(
    row: Vec<Value>,
    is_packed: bool,
    mut take: impl FnMut(Vec<Value>) -> Option<()>,
) -> Option<()> {
    if !is_packed {
        return take(row);
    }
    // Each starts after the mark of its own blob.
    let mut columns: Vec<_> = row.into_iter().map(|blob| (blob.unwrap_or_default(), 1)).collect();
    while columns.iter().any(|(blob, at)| *at < blob.len()) {
        // With room for a key's probe or two.
        let mut row = Vec::with_capacity(columns.len() + 2);
        for (blob, at) in &mut columns {
            row.push(if blob.is_empty() { None } else { next(blob, at)? });
        }
        take(row)?;
    }
    Some(())
}

fn next(blob: &Bytes, at: &mut usize) -> Option<Value> {
    let start = *at;
    let mark = start + blob.get(start..)?.iter().position(|byte| matches!(byte, b',' | b'\'' | b'#'))?;
    let head = &blob[start..mark];
    if blob[mark] == b',' {
        *at = mark + 1;
        return Some(match head {
            b"N" => None,
            _ if head.iter().all(|&byte| byte.is_ascii_digit() || byte == b'-') => {
                Some(blob.slice(start..mark))
            }
            _ => Some(Datum::Real(str::from_utf8(head).ok()?.parse().ok()?).encode()),
        });
    }
    let end = (mark + 1).checked_add(str::from_utf8(head).ok()?.parse().ok()?)?;
    blob.get(end).filter(|&&byte| byte == b',')?;
    *at = end + 1;
    let stands_alone = blob[mark] == b'\'' && blob[mark + 1].is_ascii_alphabetic();
    Some(Some(blob.slice(mark + usize::from(stands_alone)..end)))
}
