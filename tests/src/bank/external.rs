//! The TCC action, the saga step and the message that have no database of their own, and call a provider.
//! Every teller serves them all.

use std::{sync::Arc, time::Duration};

use anyhow::{Error, Result};
use tutti_rm::{Delivery, External, SagaStep, Step, TccAction, Topic};

use super::{order::Leg, provider::Call, tables::Change};

pub const CREDIT: Topic<Leg> = Topic::new("credit");

/// The client of the providers. Each teller houses one, for its own database.
#[derive(Clone)]
pub struct Providers {
    http: reqwest::Client,
    tellers: Arc<[String]>,
}

impl Providers {
    pub fn new(tellers: &[String], patience: Duration) -> Result<Self> {
        let http = reqwest::Client::builder().no_proxy().timeout(patience).build()?;
        Ok(Self { http, tellers: tellers.into() })
    }

    pub async fn deliver(self, delivery: Delivery<Leg>) -> Result<()> {
        let (id, leg) = (delivery.id.to_string(), delivery.message);
        self.send(Call { key: id.clone(), payment: id, change: Change::Book, leg: leg.clone() }).await?;
        leg.finished(None).await
    }

    async fn call(&self, step: &mut Step<External>, leg: &Leg, change: Change) -> Result<()> {
        let (key, payment) = (step.idempotency_key(), step.id().to_string());
        self.send(Call { key, payment, change, leg: leg.clone() }).await
    }

    /// To the other instance, which a fault of the leg's teller spares.
    async fn send(&self, call: Call) -> Result<()> {
        let url = format!("{}/provider", self.tellers[call.leg.teller ^ 1]);
        self.http.post(url).json(&call).send().await?.error_for_status()?;
        Ok(())
    }
}

impl TccAction for Providers {
    const NAME: &str = "authorize";
    type On = External;
    type Args = Leg;
    type Output = i64;
    type Error = Error;

    async fn attempt(&self, step: &mut Step<External>, leg: &Leg) -> Result<i64> {
        self.call(step, leg, Change::Hold).await?;
        leg.started().await
    }

    async fn confirm(&self, step: &mut Step<External>, leg: &Leg, output: &i64) -> Result<()> {
        self.call(step, leg, Change::Settle).await?;
        leg.finished(Some(output)).await
    }

    async fn cancel(&self, step: &mut Step<External>, leg: &Leg, output: Option<&i64>) -> Result<()> {
        self.call(step, leg, Change::Release).await?;
        leg.finished(output).await
    }
}

impl SagaStep for Providers {
    const NAME: &str = "charge";
    type On = External;
    type Args = Leg;
    type Output = i64;
    type Error = Error;

    async fn run(&self, step: &mut Step<External>, leg: &Leg) -> Result<i64> {
        self.call(step, leg, Change::Book).await?;
        leg.started().await
    }

    async fn compensate(&self, step: &mut Step<External>, leg: &Leg, output: Option<&i64>) -> Result<()> {
        self.call(step, leg, Change::Unbook).await?;
        leg.finished(output).await
    }
}
