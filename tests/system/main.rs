//! Whole-system tests: a real coordinator, real databases, real sockets. `tests/run` runs them all.

mod rig;
mod tm;
mod sqlite;
mod sqlite_guards;
