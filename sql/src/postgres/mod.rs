//! PostgreSQL's plans.
//!
//! A write becomes one statement that checks the schema, writes, and returns each row's old and new record
//! text. An undo is one statement for each of the user's.

mod bystanders;
mod capture;
mod checks;
mod columns;
mod facts;
mod guard;
mod home;
mod image;
mod keys;
mod merge;
mod outline;
mod own_undo;
mod relation;
mod restore;
mod returning;
mod routines;
mod rows;
mod triggers;
mod types;
mod write;

pub use bystanders::{Bystanders, Moment};
pub use capture::{Capture, Part, RETURNS_OLD_ROWS, Rewritten, TAKE_REPORT};
pub use columns::Columns;
pub use facts::Facts;
pub use guard::{Guard, Sighting};
pub(crate) use home::DURABLE;
pub use home::{DDL, Home, LAYOUT};
pub use image::{Garbled, Report};
pub use outline::Outline;
pub use own_undo::{OwnUndo, read_undo};
pub use relation::Relation;
pub use restore::{Restore, repairs};
pub use routines::{Routines, Verdict, Watch};
pub use rows::RowQuery;

use crate::text::Flavor;

/// Lists the user's tables.
pub const TABLES: &str = "SELECT n.nspname::text, c.relname::text \
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace \
    WHERE c.relkind IN ('r', 'p', 'f') AND NOT c.relispartition AND n.nspname !~ '^(pg_|information_schema$)' \
    AND pg_catalog.has_schema_privilege(n.oid, 'USAGE')";

fn quote(name: &str) -> String {
    Flavor::Postgres.quote(name)
}

/// A string constant that reads the same under any setting.
fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

fn join(items: impl IntoIterator<Item = impl AsRef<str>>, separator: &str) -> String {
    items.into_iter().enumerate().fold(String::new(), |text, (index, item)| {
        text + if index == 0 { "" } else { separator } + item.as_ref()
    })
}

fn text_array(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("ARRAY[{}]::text[]", join(items.into_iter().map(|item| literal(item.as_ref())), ", "))
}
