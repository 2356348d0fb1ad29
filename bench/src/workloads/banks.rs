//! The two databases of a transfer, and the balances that they should have.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering::Relaxed},
};

use anyhow::{Result, ensure};

use super::databases::{ACCOUNTS, Bank, Server};

/// What a transfer adds to its account in each database.
pub const AMOUNTS: [i64; 2] = [-1, 1];

pub struct Banks<DB: Server> {
    pub sides: [Bank<DB>; 2],
    pub ledger: Arc<Ledger>,
}

impl<DB: Server> Banks<DB> {
    pub async fn create(connections: u32) -> Result<Self> {
        let (debit, credit) = tokio::try_join!(Bank::create(connections), Bank::create(connections))?;
        Ok(Self { sides: [debit, credit], ledger: Arc::new(Ledger::new()) })
    }

    /// Passes a result on if every balance matches the ledger.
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
