//! SQL as text: tokens, statements, clauses and edits.

mod outline;
mod routine;
mod scan;
mod select;
mod splice;
mod statement;
mod syntax;
#[cfg(test)]
mod tests;
mod tokens;

pub use outline::{Clauses, Cte, Name, TableRef};
pub use routine::Routine;
pub use select::{RowLock, Select, Source};
pub use splice::Splice;
pub use statement::{Control, Kind, Statement};
pub use syntax::{Flavor, Syntax};
pub use tokens::{MAX_NESTING, MAX_SQL_BYTES, Span, TokenKind, Tokens};
