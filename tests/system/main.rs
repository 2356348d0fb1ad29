//! Whole-system tests: a real coordinator, real databases, real sockets. `tests/run` runs them all.

mod cases;
mod differential;
mod engine;
mod rig;
mod shop;
mod tm;
mod sqlite;
mod sqlite_guards;
mod sqlite_tangles;
mod postgres;
mod postgres_guards;
mod postgres_locks;
mod postgres_statements;
mod mysql;
mod mysql_statements;
mod mysql_guards;
mod size;
mod tpcc;
