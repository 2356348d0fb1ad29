//! A payment provider, which knows nothing of Tutti. It has only the keys that its callers give it to tell a
//! repeat, an undo of nothing, or a call that comes after its undo.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use sqlx::{Database, MySql, Pool};

use super::{
    order::Leg,
    tables::{Backend, Change},
};
use crate::Arg::Text;

#[derive(Serialize, Deserialize)]
pub struct Call {
    /// The same in a repeat.
    pub key: String,
    /// The same in a call and its undo.
    pub payment: String,
    pub change: Change,
    pub leg: Leg,
}

pub async fn answer<DB: Backend>(pool: &Pool<DB>, call: &Call) -> Result<()> {
    let mut tx = pool.begin().await?;
    if is_new::<DB>(&mut tx, &format!("call {}", call.key)).await? {
        let is_first = is_new::<DB>(&mut tx, &format!("payment {}", call.payment)).await?;
        match call.change {
            Change::Hold | Change::Book => ensure!(is_first, "the payment has been called off"),
            Change::Settle => ensure!(!is_first, "there is no such payment"),
            Change::Release | Change::Unbook if is_first => return Ok(tx.commit().await?),
            Change::Release | Change::Unbook => {}
        }
        call.change.make::<DB>(&mut tx, &call.leg).await?;
    }
    Ok(tx.commit().await?)
}

async fn is_new<DB: Backend>(connection: &mut DB::Connection, name: &str) -> Result<bool> {
    let sql = match DB::NAME {
        MySql::NAME => "INSERT IGNORE INTO seen VALUES (?)",
        _ => "INSERT INTO seen VALUES (?) ON CONFLICT DO NOTHING",
    };
    Ok(DB::rows_affected(&DB::query(sql, &[Text(name)]).execute(DB::plainly(connection)).await?) == 1)
}
