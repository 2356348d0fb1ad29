//! Rows before and after a statement.

use std::sync::Arc;

use bytes::Bytes;

use super::{Event, Table};

/// One value in its dialect's lossless encoding; `None` is NULL. Equal bytes mean an unchanged value.
pub type Value = Option<Bytes>;

/// One row, laid out as [`Table`] says.
pub type Image = Vec<Value>;

/// What a statement did to one row. A row that it matched and left alone has two equal images.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    /// The row before; `None` if it was inserted.
    pub before: Option<Image>,
    /// The row after; `None` if it was deleted.
    pub after: Option<Image>,
}

impl Change {
    /// A row that was locked and not changed.
    pub fn matched(image: Image) -> Self {
        Self { before: Some(image.clone()), after: Some(image) }
    }

    /// Whether the row appeared, disappeared, or differs at one of `positions`.
    pub fn alters(&self, positions: &[usize]) -> bool {
        match (&self.before, &self.after) {
            (Some(before), Some(after)) => positions.iter().any(|&at| before[at] != after[at]),
            (before, after) => before != after,
        }
    }

    /// What happened to the row.
    pub fn event(&self) -> Event {
        match (&self.before, &self.after) {
            (None, _) => Event::Insert,
            (_, None) => Event::Delete,
            _ => Event::Update,
        }
    }

    /// The images that there are.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.before.iter().chain(&self.after)
    }
}

/// What one statement did to one table: each row once, with its net change, in the order of writing.
#[derive(Debug, Clone)]
pub struct Changes {
    /// The table.
    pub table: Arc<Table>,
    /// Its rows.
    pub rows: Vec<Change>,
}

/// The values of `image` at `positions`.
pub fn pick(image: &[Value], positions: &[usize]) -> Vec<Value> {
    positions.iter().map(|&at| image[at].clone()).collect()
}

/// Bytes for a person to read: text as it is, anything else in hexadecimal, cut short after `limit` bytes.
pub fn show(bytes: &[u8], limit: usize) -> String {
    let (text, shown) = match str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => {
            let end = text.floor_char_boundary(limit);
            (text[..end].to_owned(), end)
        }
        _ => {
            let end = bytes.len().min(limit / 2);
            (format!("0x{}", hex::encode(&bytes[..end])), end)
        }
    };
    if shown < bytes.len() { format!("{text}… ({} bytes)", bytes.len()) } else { text }
}
