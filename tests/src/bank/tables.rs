//! A database's tables, and the changes that legs make in them. No change is harmless if it is made twice.

use anyhow::{Result, ensure};
use sqlx::Executor;
use tutti_rm::FenceDatabase;

use super::order::{Leg, Mode};
use crate::{Arg::Int, Driver};

pub const ADD: &str = "UPDATE accounts SET balance = balance + ?, last_order = ? WHERE id = ?";
pub const RECORD: &str = "INSERT INTO ledger (order_id, leg, account, amount) VALUES (?, ?, ?, ?)";
const ERASE: &str = "DELETE FROM ledger WHERE order_id = ? AND leg = ?";
const HOLD: &str = "UPDATE accounts SET held = held + ? WHERE id = ?";

/// A driver whose bare connections run queries, with no bound to repeat.
pub trait Backend: Driver + FenceDatabase {
    fn plainly(connection: &mut Self::Connection) -> impl Executor<'_, Database = Self>;
}

impl<DB: Driver + FenceDatabase> Backend for DB
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    fn plainly(connection: &mut Self::Connection) -> impl Executor<'_, Database = Self> {
        connection
    }
}

/// Makes the tables, with so many accounts of each mode, and every balance at zero.
pub fn schema(accounts: i64) -> String {
    let rows: Vec<_> = (0..accounts * Mode::ALL.len() as i64).map(|id| format!("({id}, 0, 0, 0)")).collect();
    format!(
        "CREATE TABLE accounts (
           id BIGINT NOT NULL PRIMARY KEY, balance BIGINT NOT NULL, held BIGINT NOT NULL, last_order BIGINT NOT NULL);
         CREATE TABLE ledger (
           order_id BIGINT NOT NULL, leg BIGINT NOT NULL, account BIGINT NOT NULL, amount BIGINT NOT NULL,
           PRIMARY KEY (order_id, leg), FOREIGN KEY (account) REFERENCES accounts (id));
         CREATE TABLE seen (name VARCHAR(200) NOT NULL PRIMARY KEY);
         INSERT INTO accounts VALUES {}",
        rows.join(", ")
    )
}

/// What a handler does.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Change {
    /// A try.
    Hold,
    /// Its confirm.
    Settle,
    /// Its cancel.
    Release,
    /// A saga's step, or a message.
    Book,
    /// A compensation.
    Unbook,
}

impl Change {
    pub fn statements(self, leg: &Leg) -> Vec<(&'static str, Vec<i64>)> {
        let (&Leg { order, amount, .. }, number, row) = (leg, leg.number as i64, leg.row());
        match self {
            Self::Hold => vec![(HOLD, vec![amount, row])],
            Self::Settle => [Self::Release.statements(leg), Self::Book.statements(leg)].concat(),
            Self::Release => vec![(HOLD, vec![-amount, row])],
            Self::Book => vec![(ADD, vec![amount, order, row]), (RECORD, vec![order, number, row, amount])],
            Self::Unbook => vec![(ADD, vec![-amount, order, row]), (ERASE, vec![order, number])],
        }
    }

    pub async fn make<DB: Backend>(self, connection: &mut DB::Connection, leg: &Leg) -> Result<()> {
        for (sql, values) in self.statements(leg) {
            change_one(DB::plainly(connection), sql, &values).await?;
        }
        Ok(())
    }
}

pub async fn change_one<'c, DB: Backend>(
    on: impl Executor<'c, Database = DB>,
    sql: &str,
    values: &[i64],
) -> Result<()> {
    let arguments: Vec<_> = values.iter().copied().map(Int).collect();
    let rows = DB::rows_affected(&DB::query(sql, &arguments).execute(on).await?);
    ensure!(rows == 1, "{rows} rows were changed by: {sql}");
    Ok(())
}
