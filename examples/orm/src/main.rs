//! SeaORM over two wrapped pools: a transfer between two banks commits, and another is undone.

use anyhow::{Context, ensure};
use sea_orm::{ExprTrait, TransactionSession, TransactionTrait, entity::prelude::*};
use sqlx::{Sqlite, SqlitePool};
use tutti_rm::{AtPool, OrmPool};
use tutti_tm::{Client, global_transactional};

mod account {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "accounts")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub balance: i64,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

async fn add(db: &impl ConnectionTrait, amount: i64) -> Result<(), DbErr> {
    let sum = Expr::col(account::Column::Balance).add(amount);
    let update = account::Entity::update_many().col_expr(account::Column::Balance, sum);
    update.filter(account::Column::Id.eq(1)).exec(db).await.map(drop)
}

async fn balance(db: &impl ConnectionTrait) -> anyhow::Result<i64> {
    Ok(account::Entity::find_by_id(1).one(db).await?.context("no such account")?.balance)
}

#[global_transactional]
async fn transfer(from: &OrmPool<Sqlite>, to: &OrmPool<Sqlite>, amount: i64) -> anyhow::Result<()> {
    add(to, amount).await?;
    let tx = from.begin().await?;
    add(&tx, -amount).await?;
    ensure!(balance(&tx).await? >= 0, "not enough money");
    Ok(tx.commit().await?)
}

async fn bank(tc: &Client, file: &std::path::Path) -> anyhow::Result<OrmPool<Sqlite>> {
    let pool = SqlitePool::connect(&format!("sqlite:{}?mode=rwc", file.display())).await?;
    let schema = "CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance INTEGER NOT NULL);
                  INSERT INTO accounts VALUES (1, 100)";
    sqlx::raw_sql(schema).execute(&pool).await?;
    Ok(AtPool::new(tc, pool).await?.orm())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let mut config = tutti_tc::Config::new(folder.path());
    config.listen.set_port(0);
    let coordinator = tutti_tc::Server::start(config).await?;
    let tc = Client::connect(coordinator.url()).await?;
    tc.set_default();
    let north = bank(&tc, &folder.path().join("north.db")).await?;
    let south = bank(&tc, &folder.path().join("south.db")).await?;

    for amount in [30, 500] {
        let outcome = transfer(&north, &south, amount).await.map_err(|error| error.to_string());
        let balances = (balance(&north).await?, balance(&south).await?);
        println!("transfer of {amount}: {outcome:?}, leaving {balances:?}");
        ensure!(balances == (70, 130), "the balances are wrong");
    }
    coordinator.stop().await;
    Ok(())
}

#[test]
fn one_transfer_commits_and_one_is_undone() {
    main().unwrap();
}
