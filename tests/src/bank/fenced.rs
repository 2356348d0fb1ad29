//! The TCC action and the saga step whose phases run in the teller's own database.

use std::marker::PhantomData;

use anyhow::{Error, Result, ensure};
use tutti_rm::{SagaStep, Step, TccAction};

use super::{
    order::Leg,
    tables::{Backend, Change},
};

pub struct Fenced<DB>(pub PhantomData<fn() -> DB>);

async fn start<DB: Backend>(step: &mut Step<DB>, leg: &Leg, change: Change) -> Result<i64> {
    change.make::<DB>(step.db(), leg).await?;
    leg.started().await
}

async fn finish<DB: Backend>(
    step: &mut Step<DB>,
    leg: &Leg,
    change: Change,
    output: Option<&i64>,
) -> Result<()> {
    // It is called only if phase one committed, and the output is part of that.
    ensure!(output.is_some(), "the output of phase one is lost");
    change.make::<DB>(step.db(), leg).await?;
    leg.finished(output).await
}

impl<DB: Backend> TccAction for Fenced<DB> {
    const NAME: &str = "hold";
    type On = DB;
    type Args = Leg;
    type Output = i64;
    type Error = Error;

    async fn attempt(&self, step: &mut Step<DB>, leg: &Leg) -> Result<i64> {
        start(step, leg, Change::Hold).await
    }

    async fn confirm(&self, step: &mut Step<DB>, leg: &Leg, output: &i64) -> Result<()> {
        finish(step, leg, Change::Settle, Some(output)).await
    }

    async fn cancel(&self, step: &mut Step<DB>, leg: &Leg, output: Option<&i64>) -> Result<()> {
        finish(step, leg, Change::Release, output).await
    }
}

impl<DB: Backend> SagaStep for Fenced<DB> {
    const NAME: &str = "book";
    type On = DB;
    type Args = Leg;
    type Output = i64;
    type Error = Error;

    async fn run(&self, step: &mut Step<DB>, leg: &Leg) -> Result<i64> {
        start(step, leg, Change::Book).await
    }

    async fn compensate(&self, step: &mut Step<DB>, leg: &Leg, output: Option<&i64>) -> Result<()> {
        finish(step, leg, Change::Unbook, output).await
    }
}
