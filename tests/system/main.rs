//! Whole-system tests: a real coordinator, real databases, real sockets. `tests/run` runs them all.

mod cases;
mod console;
mod differential;
mod engine;
mod kit;
mod mysql;
mod mysql_guards;
mod mysql_statements;
mod postgres;
mod postgres_guards;
mod postgres_locks;
mod postgres_statements;
mod rig;
mod shop;
mod size;
mod sqlite;
mod sqlite_guards;
mod sqlite_tangles;
mod telemetry;
mod tm;
mod tpcc;
mod undo_fixtures;
