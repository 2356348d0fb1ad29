//! Sets up one case's coordinator, databases and services, runs it, and checks what it wrote.

use std::{
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tempfile::TempDir;
use tokio::task::JoinSet;
use tutti_tm::Client;

use super::{
    cases::{Case, Network, Route},
    database::{Database, Statement},
    relay,
    shop::Service,
};
use crate::{
    tutti::Tutti,
    workloads::slices::{self, Contest, Side},
};

const SUM: &str = "SELECT CAST(sum(n) AS CHAR(20)) FROM items";
const UNDO_ROWS: &str = "SELECT CAST(count(*) AS CHAR(20)) FROM tutti_undo";

pub async fn compare(case: Arc<Case>, duration: Duration) -> Result<[f64; 2]> {
    let (mut tasks, folder) = (JoinSet::new(), TempDir::new()?);
    let tutti = coordinator(case.network, &folder, &mut tasks).await?;
    let mut site = Site { case, tutti, databases: Vec::new(), services: Default::default(), serial: 0 };
    let times = site.measure(duration, &mut tasks).await;
    for database in site.databases {
        database.remove().await?;
    }
    times
}

async fn coordinator(network: Network, folder: &TempDir, tasks: &mut JoinSet<Result<()>>) -> Result<Tutti> {
    if network == Network::Tls {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
        let [cert, key] = ["tc.pem", "tc.key"].map(|name| folder.path().join(name));
        fs::write(&cert, made.cert.pem())?;
        fs::write(&key, made.signing_key.serialize_pem())?;
        let flags = vec![format!("--tls-cert={}", cert.display()), format!("--tls-key={}", key.display())];
        return Tutti::start_with(flags, |client| client.ca_file(cert)).await;
    }
    let mut tutti = Tutti::start().await?;
    if network == Network::Delayed {
        tutti.client = Client::connect(relay::delayed(&tutti.url(), tasks).await?).await?;
    }
    Ok(tutti)
}

struct Site {
    case: Arc<Case>,
    tutti: Tutti,
    /// The caller's, then each service's.
    databases: Vec<Arc<dyn Database>>,
    /// For each side.
    services: [Vec<Service>; 2],
    /// How many statements have run in each database.
    serial: i64,
}

impl Site {
    async fn measure(&mut self, duration: Duration, tasks: &mut JoinSet<Result<()>>) -> Result<[f64; 2]> {
        let (case, client) = (self.case.clone(), self.tutti.client.clone());
        for _ in 0..if matches!(case.route, Route::Http | Route::Grpc) { 3 } else { 1 } {
            self.databases.push(case.engine.create(&case.setup(), case.network, &client, tasks).await?);
        }
        for side in [Side::Bare, Side::Tutti] {
            for database in &self.databases[1..] {
                let service = Service::start(case.clone(), side, database.clone(), &client, tasks).await?;
                self.services[side as usize].push(service);
            }
        }
        let before = self.databases[0].integer(SUM).await?;
        let times = slices::compare(self, duration).await?;
        let expected = before + self.serial * case.gain;
        for database in &self.databases {
            let (sum, undo_rows) = (database.integer(SUM).await?, database.integer(UNDO_ROWS).await?);
            ensure!(sum == expected, "the items add up to {sum}, not {expected}");
            ensure!(undo_rows == 0, "{undo_rows} undo rows are left");
        }
        Ok(times)
    }

    async fn operate(&self, side: Side, serial: i64, statements: Vec<Statement>) -> Result<()> {
        let expected = statements.len() * self.case.yields;
        let rows = self.databases[0].run(side, self.case.route, statements).await?;
        ensure!(rows == expected, "it returned {rows} rows, not {expected}");
        for service in &self.services[side as usize] {
            service.call(serial).await?;
        }
        Ok(())
    }
}

impl Contest for Site {
    async fn slice(&mut self, side: Side, count: u32) -> Result<Duration> {
        let (case, each) = (&self.case, self.case.statements);
        let serials = self.serial..self.serial + i64::from(count) * each;
        self.serial = serials.end;
        if let Some(sql) = case.preparation(serials.clone()) {
            self.databases[0].script(&sql).await?;
        }
        let statements =
            |first| (first, (first..first + each).map(|serial| case.statement(serial)).collect());
        let operations: Vec<_> = serials.step_by(each as usize).map(statements).collect();

        let (start, mut xids) = (Instant::now(), Vec::new());
        for (serial, statements) in operations {
            let operation = self.operate(side, serial, statements);
            match (side, case.route) {
                (Side::Bare, _) => operation.await?,
                (Side::Tutti, Route::Local) => tutti_tm::local(operation).await?,
                (Side::Tutti, _) => xids.push(self.tutti.transaction(operation).await?),
            }
        }
        let time = start.elapsed();
        self.tutti.settled(&xids).await?;
        Ok(time)
    }
}
