//! Tutti's resource manager.
#![allow(dead_code)]
mod cascade;
mod dialect;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;
pub use dialect::AtDatabase;
