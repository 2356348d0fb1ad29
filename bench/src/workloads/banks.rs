//! The two databases of a transfer, and the balances that they should have.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering::Relaxed},
};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::databases::{ACCOUNTS, Bank, Server};

/// What a transfer adds to its account in each database.
pub const AMOUNTS: [i64; 2] = [-1, 1];

/// The kind of branch that changes an account. Seata's driver reads these names as its `BranchType`.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Mode {
    At,
    Tcc,
    Xa,
}

impl Mode {
    pub const ALL: [Self; 3] = [Self::At, Self::Tcc, Self::Xa];

    /// Counts the branches that began and did not end, where the balances alone would not show them.
    fn unfinished(self) -> Option<&'static str> {
        match self {
            Self::At => None,
            Self::Tcc => Some("SELECT count(*) FROM accounts WHERE pending <> 0"),
            Self::Xa => Some("SELECT count(*) FROM pg_prepared_xacts WHERE database = current_database()"),
        }
    }
}

pub struct Banks<DB: Server> {
    pub mode: Mode,
    pub sides: [Bank<DB>; 2],
    pub ledger: Arc<Ledger>,
}

impl<DB: Server> Banks<DB> {
    pub async fn create(mode: Mode, connections: u32) -> Result<Self> {
        let (debit, credit) = tokio::try_join!(Bank::create(connections), Bank::create(connections))?;
        let sides = [debit, credit];
        if mode == Mode::Tcc {
            for bank in &sides {
                DB::script(&bank.pool, "ALTER TABLE accounts ADD pending BIGINT NOT NULL DEFAULT 0").await?;
            }
        }
        Ok(Self { mode, sides, ledger: Arc::new(Ledger::new()) })
    }

    /// Passes a result on if every balance matches the ledger, and no branch is left unfinished.
    pub async fn check_and_remove<T>(self, result: Result<T>) -> Result<T> {
        let checked = self.check().await;
        let removed = self.remove().await;
        let value = result?;
        checked.and(removed).map(|()| value)
    }

    async fn check(&self) -> Result<()> {
        for (bank, expected) in self.sides.iter().zip(&self.ledger.0) {
            let expected = expected.iter().map(|balance| balance.load(Relaxed));
            ensure!(
                expected.eq(bank.balances().await?),
                "the balances do not match the transfers that succeeded"
            );
            if let Some(sql) = self.mode.unfinished() {
                ensure!(DB::integers(&bank.pool, sql).await? == [0], "a branch is left unfinished: {sql}");
            }
        }
        Ok(())
    }

    pub async fn remove(self) -> Result<()> {
        for bank in self.sides {
            bank.remove().await?;
        }
        Ok(())
    }
}

/// The balance that every account should have.
pub struct Ledger([Vec<AtomicI64>; 2]);

impl Ledger {
    pub fn new() -> Self {
        Self(AMOUNTS.map(|_| (0..ACCOUNTS).map(|_| AtomicI64::new(0)).collect()))
    }

    pub fn record(&self, ids: [usize; 2]) {
        for side in 0..2 {
            self.0[side][ids[side]].fetch_add(AMOUNTS[side], Relaxed);
        }
    }

    /// How many have been recorded.
    pub fn transfers(&self) -> i64 {
        self.0[1].iter().map(|balance| balance.load(Relaxed)).sum::<i64>() / AMOUNTS[1]
    }
}
