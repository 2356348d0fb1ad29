//! XA: a withdrawal that nobody sees until it commits. It needs PostgreSQL with `max_prepared_transactions` set.

use sqlx::PgPool;
use tutti_rm::XaPool;
use tutti_test::Coordinator;

const BALANCE: &str = "SELECT balance FROM xa_wallets WHERE owner = 'ada'";

/// Makes one withdrawal that commits and one that rolls back, in the database at `url`.
pub async fn run(tc: &Coordinator, url: &str) -> anyhow::Result<()> {
    let wallets = XaPool::new(&tc.client, PgPool::connect(url).await?).await?;
    sqlx::raw_sql(
        "CREATE TABLE IF NOT EXISTS xa_wallets (owner text PRIMARY KEY, balance bigint NOT NULL);
         INSERT INTO xa_wallets VALUES ('ada', 100) ON CONFLICT (owner) DO UPDATE SET balance = 100",
    )
    .execute(wallets.plain())
    .await?;

    for amount in [30_i64, 500] {
        let withdrawal = tc.client.transaction("withdraw", async {
            let debit = sqlx::query("UPDATE xa_wallets SET balance = balance - $1 WHERE owner = 'ada'");
            debit.bind(amount).execute(&wallets).await?;
            let inside: i64 = sqlx::query_scalar(BALANCE).fetch_one(&wallets).await?;
            let outside: i64 = sqlx::query_scalar(BALANCE).fetch_one(wallets.plain()).await?;
            println!("withdrawing {amount}: the transaction sees {inside}, and everybody else {outside}");
            anyhow::ensure!(inside >= 0, "the balance is too low");
            Ok(())
        });
        match withdrawal.await {
            Ok(()) => println!("committed"),
            Err(error) => println!("not committed: {error}"),
        }
    }
    let balance: i64 = sqlx::query_scalar(BALANCE).fetch_one(wallets.plain()).await?;
    println!("the balance is {balance}");
    Ok(())
}
