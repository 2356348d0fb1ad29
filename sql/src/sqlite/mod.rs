//! Plans for SQLite.
