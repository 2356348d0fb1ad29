//! Lets a write of one small row store its own undo record, which saves its branch a round trip.
//!
//! Such a record is a zero byte, a [`Heading`] with its length before it, and the row's two images as the server
//! reported them. No other record starts with a zero.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use super::Report;
use crate::{
    rows::{BadRecord, Changes, Column, Key, RecordedStep, Role, Table, TableName, UNDO_FORMAT, UndoRecord},
    text::{TokenKind, Tokens},
};

/// Whole images are stored, so for a larger row its changed columns alone are worth the round trip.
pub(super) const MAX_IMAGE_BYTES: usize = 1500;

/// A rewritten statement that also stores an undo row, if it writes one small row.
#[derive(Debug, Clone)]
pub struct OwnUndo {
    /// Its text. After the user's arguments it takes the branch, the XID, the heading, and the idle limit in ms.
    pub sql: Arc<str>,
    /// How many arguments the user must have given.
    pub arguments: usize,
    /// What goes before the images.
    pub heading: Vec<u8>,
}

/// What is needed to make sense of images after their table has changed.
#[derive(Message)]
struct Heading {
    #[prost(string, tag = 1)]
    schema: String,
    #[prost(string, tag = 2)]
    name: String,
    #[prost(message, repeated, tag = 3)]
    columns: Vec<HeadingColumn>,
    #[prost(uint32, repeated, tag = 4)]
    identity: Vec<u32>,
}

#[derive(Message)]
struct HeadingColumn {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(uint32, tag = 2)]
    id: u32,
    #[prost(string, tag = 3)]
    encoding: String,
    #[prost(bool, tag = 4)]
    generated: bool,
}

pub(super) fn heading(table: &Table) -> Vec<u8> {
    let column = |Column { name, id, encoding, role }: &Column| HeadingColumn {
        name: name.clone(),
        id: *id,
        encoding: encoding.clone(),
        generated: *role == Role::Generated,
    };
    let heading = Heading {
        schema: table.name.schema.clone(),
        name: table.name.name.clone(),
        columns: table.columns.iter().map(column).collect(),
        identity: table.identity.columns.iter().map(|&at| at as u32).collect(),
    };
    [&[0][..], &heading.encode_length_delimited_to_vec()].concat()
}

/// The highest `$n` of a statement, if all can be read and there is room for more.
pub(super) fn count_arguments(tokens: &Tokens) -> Option<usize> {
    let mut placeholders = tokens.all().filter(|&at| tokens.kind(at) == Some(TokenKind::Parameter));
    let number = |at| tokens.token(at).strip_prefix('$')?.parse::<i16>().ok();
    placeholders.try_fold(0, |highest, at| Some(usize::try_from(number(at)?).ok()?.max(highest)))
}

/// Reads an undo record of either kind.
pub fn read_undo(format: i32, bytes: Bytes) -> Result<UndoRecord, BadRecord> {
    let (UNDO_FORMAT, [0, rest @ ..]) = (format, &bytes[..]) else {
        return UndoRecord::from_bytes(format, bytes);
    };
    let changes =
        unfold(rest).ok_or_else(|| BadRecord::Damaged("its images do not fit their heading".into()))?;
    Ok(UndoRecord { steps: Vec::from_iter(RecordedStep::new(&[changes])) })
}

fn unfold(mut bytes: &[u8]) -> Option<Changes> {
    let Heading { schema, name, columns, identity } = Heading::decode_length_delimited(&mut bytes).ok()?;
    let mut report = Report::default();
    report.read(str::from_utf8(bytes).ok()?).ok()?;
    let [row] = report.take(0).try_into().ok()?;
    let identity: Vec<_> = identity.into_iter().map(|at| at as usize).collect();
    let is_named = !identity.is_empty() && identity.iter().all(|&at| at < columns.len());
    let is_whole = row.images().map(Vec::len).min()? >= columns.len();
    let column = |HeadingColumn { name, id, encoding, generated }| Column {
        name,
        id,
        encoding,
        role: if generated { Role::Generated } else { Role::Data },
    };
    let table = Table {
        name: TableName { schema, name },
        columns: columns.into_iter().map(column).collect(),
        identity: Key { columns: identity, ..Key::default() },
        ..Table::default()
    };
    (is_named && is_whole).then(|| Changes { table: Arc::new(table), rows: vec![row] })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{rows::Change, text::Flavor};

    /// Every later release must read these bytes.
    const STORED: &[u8] =
        b"\0\x2d\x0a\x01s\x12\x01t\x1a\x09\x0a\x01k\x10\x01\x1a\x02i8\x1a\x09\x0a\x01n\x10\x02\x1a\x02i8\
          \x1a\x0c\x0a\x02n2\x10\x03\x1a\x02i8\x20\x01\x22\x01\0(7,1,2)(7,,)";

    #[test]
    fn stored_images_give_the_record_that_the_client_would_have_made() {
        let column = |name: &str, id, role| Column { name: name.into(), id, encoding: "i8".into(), role };
        let table = Arc::new(Table {
            name: TableName { schema: "s".into(), name: "t".into() },
            columns: vec![
                column("k", 1, Role::Data),
                column("n", 2, Role::Data),
                column("n2", 3, Role::Generated),
            ],
            identity: Key { columns: vec![0], ..Key::default() },
            ..Table::default()
        });
        assert_eq!([&heading(&table)[..], b"(7,1,2)(7,,)"].concat(), STORED);
        let image =
            |values: [Option<&'static str>; 3]| Some(values.map(|value| value.map(Bytes::from)).into());
        let row = Change { before: image(["7", "1", "2"].map(Some)), after: image([Some("7"), None, None]) };
        let steps = vec![RecordedStep::new(&[Changes { table, rows: vec![row] }]).unwrap()];
        assert_eq!(read_undo(1, STORED.into()).unwrap(), UndoRecord { steps });
    }

    #[test]
    fn a_record_that_is_cut_short_is_refused_and_a_changed_one_is_refused_or_sound() {
        for at in 1..STORED.len() {
            assert!(read_undo(1, STORED[..at].into()).is_err(), "cut at {at}");
            for byte in 0..=u8::MAX {
                if let Ok(record) = read_undo(1, [&STORED[..at], &[byte], &STORED[at + 1..]].concat().into())
                {
                    UndoRecord::from_bytes(1, record.to_bytes().into()).unwrap();
                }
            }
        }
    }

    #[test]
    fn tuttis_arguments_come_after_every_one_that_the_text_names() {
        let count = |sql: &str| count_arguments(&Tokens::read(sql, Flavor::Postgres.syntax()).unwrap());
        assert_eq!(count("UPDATE t SET s = '$9' WHERE a = $3 AND j ? $1"), Some(3));
        assert_eq!((count("DELETE FROM t"), count("DELETE FROM t WHERE a = $65535")), (Some(0), None));
    }
}
