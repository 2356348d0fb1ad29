//! AT mode on SQLite.
