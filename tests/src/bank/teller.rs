//! A service of the bank: it takes orders, and books legs for the other tellers.

use std::{io, sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use axum::{Json, Router, extract::State, http::StatusCode, routing::post};
use futures_util::future::try_join_all;
use tokio::{net::TcpListener, time::sleep};
use tracing_subscriber::EnvFilter;
use tutti_rm::{Saga, Tcc};
use tutti_tm::{Client, HttpClient, JoinLayer, Progress, TxError};

use super::{
    external::{CREDIT, Providers},
    gate::{self, Moment},
    order::{Leg, Mode, Order, Script, Told, Work},
    provider::Call,
    till::{self, InDoubt, Till},
};

/// The arguments of a teller's process.
#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    number: usize,
    #[arg(long)]
    port: u16,
    #[arg(long)]
    coordinator: String,
    #[arg(long, env = "BANK_DATABASE_URL")]
    database: String,
    /// The URL of each teller, in order
    #[arg(long, num_args = 1..)]
    tellers: Vec<String>,
    /// How long it waits for the coordinator, or for a provider
    #[arg(long)]
    patience_ms: u64,
    #[arg(long)]
    bare: bool,
}

struct Teller {
    number: usize,
    tc: Client,
    till: Box<dyn Till>,
    tcc: Tcc<Providers>,
    saga: Saga<Providers>,
    http: HttpClient,
    tellers: Vec<String>,
}

/// Serves until it is killed. Its standard output is a journal: the id and XID of each transfer that it begins.
#[tokio::main(worker_threads = 2)]
pub async fn serve(options: Options) -> Result<bool> {
    let filter = EnvFilter::try_from_env("BANK_LOG").unwrap_or_else(|_| "warn".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).with_ansi(false).init();
    let patience = Duration::from_millis(options.patience_ms);
    let tc = Client::builder(&options.coordinator).patience(patience).connect_lazy()?;
    let till = loop {
        match till::open(&tc, &options.database, options.bare).await {
            Ok(till) => break till,
            Err(error) => tracing::warn!("cannot open the database yet: {error:#}"),
        }
        sleep(Duration::from_millis(200)).await;
    };
    let providers = Providers::new(&options.tellers, patience)?;
    let (tcc, saga) = (Tcc::external(&tc, providers.clone())?, Saga::external(&tc, providers.clone())?);
    let _serving = CREDIT.handle(&tc, move |delivery| providers.clone().deliver(delivery))?;
    let http = tutti_tm::http_client(reqwest::Client::builder().no_proxy())?;
    let teller =
        Teller { number: options.number, tc: tc.clone(), till, tcc, saga, http, tellers: options.tellers };
    let routes = Router::new()
        .route("/order", post(take_order))
        .route("/leg", post(take_leg))
        .route("/provider", post(provide));
    let app = routes.with_state(Arc::new(teller)).layer(JoinLayer::new(&tc));
    axum::serve(TcpListener::bind(("127.0.0.1", options.port)).await?, app).await?;
    Ok(true)
}

async fn take_order(State(teller): State<Arc<Teller>>, Json(order): Json<Order>) -> Json<Told> {
    let (till, leg) = (&teller.till, &order.legs[0]);
    let last_order = async { till.sql(leg.mode)?.last_order(leg).await };
    let options = tutti_tm::Options::new("order").timeout(order.timeout);
    let told = match order.work {
        Work::Transfer(script) => {
            return Json(outcome(
                &order,
                teller.tc.transaction(options, teller.transfer(&order, script)).await,
            ));
        }
        Work::Deposit => till.book(leg).await.map(|()| Told::Committed),
        Work::Touch => async { till.sql(leg.mode)?.touch(leg).await }.await.map(|()| Told::Committed),
        Work::Inquiry { global: false } => last_order.await.map(Told::Saw),
        Work::Inquiry { global: true } => {
            let seen = teller.tc.transaction(options, last_order).await;
            seen.map(Told::Saw).map_err(anyhow::Error::new)
        }
    };
    Json(told.unwrap_or_else(|error| {
        tracing::info!(order.id, "{error:#}");
        if error.is::<InDoubt>() { Told::Unknown } else { Told::Refused }
    }))
}

fn outcome(order: &Order, result: Result<(), TxError<anyhow::Error>>) -> Told {
    let Err(error) = result else { return Told::Committed };
    tracing::info!(order.id, "{error:#}");
    match (error.rollback().map(|rollback| rollback.progress), error) {
        (Some(Progress::Done), _) => Told::RolledBack,
        (Some(Progress::NeedsAttention), _) => Told::NeedsAttention,
        (Some(_), _) => Told::RollingBack,
        (None, TxError::NotBegun(_)) => Told::Refused,
        (None, _) => Told::Unknown,
    }
}

async fn take_leg(State(teller): State<Arc<Teller>>, Json(leg): Json<Leg>) -> StatusCode {
    status(&leg, teller.book(&leg).await)
}

async fn provide(State(teller): State<Arc<Teller>>, Json(call): Json<Call>) -> StatusCode {
    status(&call.leg, teller.till.answer(&call).await)
}

fn status(leg: &Leg, result: Result<()>) -> StatusCode {
    let result = result.inspect_err(|error| tracing::info!(leg.order, "{error:#}"));
    if result.is_ok() { StatusCode::OK } else { StatusCode::CONFLICT }
}

impl Teller {
    async fn transfer(&self, order: &Order, script: Script) -> Result<()> {
        // Before any write, so that the audit can ask about it even if this process is killed.
        println!("{} {}", order.id, tutti_tm::current().expect("it runs in a transaction").xid());
        if script == Script::Parallel {
            return try_join_all(order.legs.iter().map(|leg| self.route(leg))).await.map(drop);
        }
        for leg in &order.legs {
            let booked = self.route(leg).await;
            if leg.teller == self.number || !matches!(script, Script::Careless | Script::CalleeFails) {
                booked?;
            }
        }
        gate::reach(order.pause, Moment::Deciding).await?;
        match script {
            Script::Fails => bail!("it was made to fail"),
            Script::Oversleeps => std::future::pending().await,
            _ => Ok(()),
        }
    }

    async fn route(&self, leg: &Leg) -> Result<()> {
        if leg.teller == self.number {
            return self.book(leg).await;
        }
        let url = format!("{}/leg", self.tellers[leg.teller]);
        self.http.post(url).json(leg).send().await?.error_for_status()?;
        Ok(())
    }

    async fn book(&self, leg: &Leg) -> Result<()> {
        if !leg.delay.is_zero() {
            sleep(leg.delay).await;
        }
        leg.reach(Moment::Before).await?;
        match leg.mode {
            Mode::ExternalTcc => self.tcc.call(leg.clone()).await.map(drop)?,
            Mode::ExternalSaga => self.saga.call(leg.clone()).await.map(drop)?,
            Mode::Message => CREDIT.send(leg).await?,
            _ => self.till.book(leg).await?,
        }
        leg.reach(Moment::After).await?;
        ensure!(!leg.then_fail, "it was made to fail");
        Ok(())
    }
}
