//! A shop of three services, each a process with its own database, whose orders commit everywhere or nowhere.
//!
//! The code to copy is in `services/`. The rest starts the processes and checks the result.

#![allow(clippy::duplicate_mod)]

mod launcher;

pub use launcher::{Process, Shop, main};

/// The stock service's gRPC interface.
pub mod proto {
    tonic::include_proto!("shop");
}

// A service of yours is written for one database. These run on any, so they are compiled once for each.

#[path = "services"]
mod postgres {
    pub mod account;
    pub mod order;
    pub mod stock;

    use std::convert::identity as sql;

    use sqlx::Postgres as Db;
}

#[path = "services"]
mod sqlite {
    pub mod account;
    pub mod order;
    pub mod stock;

    use std::convert::identity as sql;

    use sqlx::Sqlite as Db;
}

#[path = "services"]
mod mysql {
    pub mod account;
    pub mod order;
    pub mod stock;

    use sqlx::MySql as Db;

    /// MySQL spells every placeholder `?`.
    fn sql(text: &'static str) -> sqlx::AssertSqlSafe<String> {
        sqlx::AssertSqlSafe((1..=9).fold(text.to_owned(), |text, n| text.replace(&format!("${n}"), "?")))
    }
}
