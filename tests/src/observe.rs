//! All that a caller can see of a statement, so that plain sqlx and an `AtPool` can be compared.

use std::fmt;

use futures_util::StreamExt;
use sqlx::{Column, Either, Execute, Executor, Row};

use crate::Values;

/// What a statement, or a text of several, gave its caller.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observed {
    /// Each row, with its columns' names, types and raw values.
    pub rows: Vec<String>,
    /// `rows_affected` of each statement.
    pub rows_affected: Vec<u64>,
    /// The insert id of each statement, except on PostgreSQL.
    pub insert_ids: Vec<i128>,
    /// The error that ended it.
    pub failure: Option<Failure>,
}

/// An error. Two are equal if their codes are, since a message may name the database.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The SQLSTATE or SQLite's code, and MySQL's number.
    pub code: String,
    /// The error's text.
    pub message: String,
    /// Whether it is Tutti's refusal.
    pub refused: bool,
}

/// Runs a query, prepared or not, on any executor.
pub async fn observe<'e, 'q: 'e, DB: Values>(
    on: impl Executor<'e, Database = DB>,
    query: impl Execute<'q, DB> + 'q,
) -> Observed {
    let mut seen = Observed::default();
    let mut items = on.fetch_many(query);
    while let Some(item) = items.next().await {
        match item {
            Ok(Either::Left(result)) => {
                seen.rows_affected.push(DB::rows_affected(&result));
                seen.insert_ids.extend(DB::insert_id(&result));
            }
            Ok(Either::Right(row)) => seen.rows.push(spell::<DB>(&row)),
            Err(error) => {
                seen.failure = Some(error.into());
                break;
            }
        }
    }
    seen
}

fn spell<DB: Values>(row: &DB::Row) -> String {
    let spell_column = |(at, column): (usize, &DB::Column)| {
        let value = match DB::cell(row, at).unwrap() {
            Some(bytes) => format!("'{}'", bytes.escape_ascii()),
            None => "NULL".into(),
        };
        format!("{:?} {} = {value}", column.name(), DB::type_name(row, at))
    };
    row.columns().iter().enumerate().map(spell_column).collect::<Vec<_>>().join(", ")
}

impl Observed {
    /// Rows that have been fetched already.
    pub fn of_rows<DB: Values>(rows: &[DB::Row]) -> Self {
        Self { rows: rows.iter().map(spell::<DB>).collect(), ..Self::default() }
    }

    /// The same with its rows sorted, for a statement that promises no order.
    pub fn unordered(mut self) -> Self {
        self.rows.sort_unstable();
        self
    }

    /// Whether Tutti refused the statement.
    pub fn refused(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.refused)
    }
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        let code = error.as_database_error().map(|error| {
            let number = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>();
            let number = number.map(|error| format!("/{}", error.number())).unwrap_or_default();
            format!("{}{number}", error.code().unwrap_or_default())
        });
        Self {
            code: code.unwrap_or_else(|| error.to_string()),
            message: error.to_string(),
            refused: matches!(tutti_rm::Error::of(&error), Some(tutti_rm::Error::Refused(_))),
        }
    }
}

impl PartialEq for Failure {
    fn eq(&self, other: &Self) -> bool {
        (&self.code, self.refused) == (&other.code, other.refused)
    }
}

impl Eq for Failure {}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message.trim_start_matches("error returned from database: "))
    }
}
