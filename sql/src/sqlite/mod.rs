//! SQLite's plans.
//!
//! A write runs inside a [`Script`] whose other statements image its rows. The transaction holds the
//! database's one write lock, so nothing can change between them.

mod catalog;
mod direct;
mod journal;
mod layout;
mod locking;
mod packed;
mod plan;
mod reach;
mod schema;
mod script;
mod undo;
mod value;
mod watched;
mod write;

pub use catalog::{Answer, CATALOG_SQL};
pub use journal::Journal;
pub use layout::Layout;
pub use plan::check_pragma;
pub use schema::Schema;
pub use script::{ABANDON_SQL, Script, Step};
use sha2::{Digest, Sha256};
pub use undo::Bound;
pub use value::Datum;

use crate::{
    Refusal,
    text::{Flavor, Name, Syntax},
};

/// Lists the user's tables. The pragma alone would answer from the connection's old copy of the schema.
pub const TABLES: &str = "SELECT name FROM main.sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*' \
    AND name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow')";

/// How SQLite reads text; no setting changes it.
pub const SYNTAX: Syntax = Flavor::Sqlite.syntax();

/// The version of the tables that [`DDL`] creates.
pub const LAYOUT_VERSION: i64 = 1;

/// Creates Tutti's tables. They have no rowid, so that writing to them leaves `last_insert_rowid()` alone.
pub const DDL: &[&str] = &[
    "CREATE TABLE IF NOT EXISTS main.tutti_undo (
    branch BLOB NOT NULL,
    chunk INTEGER NOT NULL,
    xid TEXT NOT NULL,
    format INTEGER NOT NULL,
    done INTEGER NOT NULL DEFAULT 0,
    created TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    bytes BLOB NOT NULL,
    PRIMARY KEY (branch, chunk)
) WITHOUT ROWID",
    crate::fence::SQLITE_DDL,
    "CREATE TABLE IF NOT EXISTS main.tutti_resource (
    one INTEGER PRIMARY KEY CHECK (one = 1),
    id TEXT NOT NULL,
    layout INTEGER NOT NULL
) WITHOUT ROWID",
    "INSERT OR IGNORE INTO main.tutti_resource VALUES (1, lower(hex(randomblob(16))), 1)",
];

/// A short name for the database at `path`. Copies of one file in different folders get different names.
pub fn database_name(path: &str) -> String {
    match path.rsplit(['/', '\\']).next().filter(|file| !file.is_empty()) {
        Some(file) => format!("{file:.32}~{}", hex::encode(&Sha256::digest(path)[..4])),
        None => "memory".to_owned(),
    }
}

fn quote(name: &str) -> String {
    Flavor::Sqlite.quote(name)
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The table's own name, unless its qualifier names another database.
fn main_table(name: &Name) -> Result<&str, Refusal> {
    match name.qualifier() {
        Some(database) if !database.eq_ignore_ascii_case("main") => Err(schema::outside(name)),
        _ => Ok(name.last()),
    }
}
