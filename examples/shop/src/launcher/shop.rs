//! The shop's four processes and three tables.

use std::path::Path;

use anyhow::{Context, Result};
use reqwest::StatusCode;

use super::{Process, database::query};

/// Each service's name, and the SQL that makes its table afresh.
const TABLES: [(&str, &str); 3] = [
    (
        "order",
        "DROP TABLE IF EXISTS shop_orders;
         CREATE TABLE shop_orders (
           id VARCHAR(36) NOT NULL PRIMARY KEY, customer TEXT NOT NULL, item TEXT NOT NULL,
           quantity BIGINT NOT NULL)",
    ),
    (
        "stock",
        "DROP TABLE IF EXISTS shop_stock;
         CREATE TABLE shop_stock (
           item VARCHAR(64) NOT NULL PRIMARY KEY, price BIGINT NOT NULL, quantity BIGINT NOT NULL);
         INSERT INTO shop_stock VALUES ('violin', 100, 10)",
    ),
    (
        "account",
        "DROP TABLE IF EXISTS shop_accounts;
         CREATE TABLE shop_accounts (customer VARCHAR(64) NOT NULL PRIMARY KEY, balance BIGINT NOT NULL);
         INSERT INTO shop_accounts VALUES ('ada', 500), ('bob', 50)",
    ),
];

/// A running shop. Dropping it kills its processes.
pub struct Shop {
    /// Takes `POST /orders`.
    pub order: Process,
    /// Serves [`crate::proto`].
    pub stock: Process,
    /// Takes `POST /charge`.
    pub account: Process,
    /// Runs `tutti serve`.
    pub coordinator: Process,
    pub(super) databases: [String; 3],
    http: reqwest::Client,
}

impl Shop {
    /// Makes the tables in the order, stock and account `databases`, and starts the processes from `program`,
    /// whose `main` is [`crate::main`]. The coordinator keeps its store in `folder`.
    pub async fn start(program: &Path, folder: &Path, databases: [String; 3]) -> Result<Self> {
        for (url, (service, sql)) in databases.iter().zip(TABLES) {
            query(url, sql)
                .await
                .with_context(|| format!("cannot set up the {service} service's database"))?;
        }
        let store = folder.join("tutti-data");
        let log_level = std::env::var("TUTTI_LOG").unwrap_or_else(|_| "warn".into());
        let coordinator = Process::start(
            program,
            &["tutti", "serve", "--data-dir", &store.to_string_lossy()],
            &[("TUTTI_LOG", &log_level)],
        )?;
        let service = |index: usize, callees: &[&str]| {
            let url = coordinator.url();
            let args = ["service", TABLES[index].0, "--coordinator", &url];
            Process::start(program, &[&args, callees].concat(), &[("SHOP_DATABASE_URL", &databases[index])])
        };
        let (stock, account) = (service(1, &[])?, service(2, &[])?);
        let order = service(0, &["--stock", &stock.url(), "--account", &account.url()])?;
        Ok(Self {
            order,
            stock,
            account,
            coordinator,
            databases,
            http: reqwest::Client::builder().no_proxy().build()?,
        })
    }

    /// Orders violins, and returns the order service's answer.
    pub fn buy(
        &self,
        customer: &str,
        quantity: u32,
    ) -> impl Future<Output = Result<(StatusCode, String)>> + use<> {
        let order = serde_json::json!({ "customer": customer, "item": "violin", "quantity": quantity });
        let request = self.http.post(format!("{}/orders", self.order.url())).json(&order);
        async {
            let response = request.send().await?;
            Ok((response.status(), response.text().await?.trim_end().to_owned()))
        }
    }
}
