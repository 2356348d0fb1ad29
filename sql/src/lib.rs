//! Turns SQL text and table descriptions into Tutti's capture and undo plans. Nothing here does I/O.
//!
//! - [`text`] reads a statement as tokens, classifies it, and splices it. It never prints a syntax tree,
//!   since that changes the meaning of valid SQL.
//! - [`rows`] describes tables and changed rows, and derives lock keys and undo records from them.
//! - [`postgres`], [`mysql`] and [`sqlite`] hold each database's plans, and the DDL of Tutti's tables.
//! - [`fence`] holds the statements of the modes other than AT.
//! - [`xa`] names prepared transactions, and tells what a user's text means for one.

pub mod fence;
pub mod mysql;
pub mod postgres;
mod refusal;
pub mod rows;
pub mod sqlite;
pub mod text;
pub mod xa;

pub use refusal::Refusal;

/// Tutti's own tables, which no global transaction may write.
pub const OWN_TABLES: [&str; 3] = ["tutti_undo", "tutti_fence", "tutti_resource"];
