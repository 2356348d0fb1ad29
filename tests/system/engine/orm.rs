//! SeaORM over a wrapped pool.

use futures_util::TryStreamExt;
use sea_orm::{
    ActiveValue::Set, IsolationLevel, QueryOrder, QuerySelect, SqlErr, TransactionSession, TransactionTrait,
    entity::prelude::*, sea_query::OnConflict,
};
use tutti_rm::{Error, OrmDatabase};
use tutti_tests::{Driver, Kind, TestDb, on_every_database};

use super::{Bank, undo};

on_every_database!(entities_commit_and_roll_back, errors_keep_their_meaning);

mod cake {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, DeriveEntityModel)]
    #[sea_orm(table_name = "cakes")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub name: String,
        pub slices: i64,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

fn cake(name: &str, slices: i64) -> cake::ActiveModel {
    cake::ActiveModel { name: Set(name.to_owned()), slices: Set(slices), ..Default::default() }
}

async fn bakery<DB: Driver>(db: TestDb) -> Bank<DB> {
    let id = match db.kind {
        Kind::Postgres => "BIGSERIAL",
        Kind::Sqlite => "INTEGER",
        Kind::MySql | Kind::MariaDb => "BIGINT AUTO_INCREMENT",
    };
    let columns = "name VARCHAR(20) NOT NULL UNIQUE, slices BIGINT NOT NULL";
    db.execute(&format!("CREATE TABLE cakes (id {id} PRIMARY KEY, {columns})")).await;
    db.execute("INSERT INTO cakes (name, slices) VALUES ('plum', 8), ('fig', 6)").await;
    Bank::open(db).await
}

async fn bake(db: &(impl ConnectionTrait + TransactionTrait)) -> Result<(), DbErr> {
    let lime = cake("lime", 1).insert(db).await?;
    cake::ActiveModel { slices: Set(2), ..lime.into() }.update(db).await?;
    let upsert = OnConflict::column(cake::Column::Name).update_column(cake::Column::Slices).to_owned();
    cake::Entity::insert_many([cake("plum", 9), cake("pear", 3)]).on_conflict(upsert).exec(db).await?;

    let tx = db.begin_with_config(Some(IsolationLevel::Serializable), None).await?;
    cake::Entity::find_by_id(2).lock_exclusive().one(&tx).await?.unwrap().delete(&tx).await?;
    let dropped = tx.begin().await?;
    cake("burnt", 0).insert(&dropped).await?;
    drop(dropped);
    let failed = tx.transaction::<_, (), DbErr>(|nested| {
        Box::pin(async {
            cake::Entity::delete_many().exec(nested).await?;
            Err(DbErr::Custom("second thoughts".into()))
        })
    });
    assert!(failed.await.is_err());
    tx.transaction(|nested| Box::pin(cake("date", 4).insert(nested))).await.unwrap();
    tx.commit().await
}

async fn entities_commit_and_roll_back<DB: Driver + OrmDatabase>(db: TestDb) {
    let bank = bakery::<DB>(db).await;
    let orm = bank.pool.orm();
    let before = bank.db.snapshot().await;
    let global = bank.begin().await;
    global.scope(bake(&orm)).await.unwrap();
    undo(global).await;
    before.assert_same(&bank.db.snapshot().await);

    bank.tc.client.transaction("bake", bake(&orm)).await.unwrap();
    let cakes = cake::Entity::find().order_by_asc(cake::Column::Name).stream(&orm).await.unwrap();
    let cakes: Vec<_> =
        cakes.map_ok(|cake| format!("{} {}", cake.name, cake.slices)).try_collect().await.unwrap();
    assert_eq!(cakes, ["date 4", "lime 2", "pear 3", "plum 9"]);
    bank.tc.settled(&[&bank.db]).await;
}

async fn errors_keep_their_meaning<DB: Driver + OrmDatabase>(db: TestDb) {
    let bank = bakery::<DB>(db).await;
    let orm = bank.pool.orm();
    let unscoped = cake("lime", 1).insert(&orm).await.unwrap_err();
    assert!(matches!(Error::of_orm(&unscoped), Some(Error::NoScope)), "{unscoped}");
    let twin = cake("plum", 1).insert(&bank.pool.local().orm()).await.unwrap_err();
    assert!(matches!(twin.sql_err(), Some(SqlErr::UniqueConstraintViolation(_))), "{twin}");

    let outer = bank.pool.local().orm().begin().await.unwrap();
    let orphan = outer.begin().await.unwrap();
    drop(outer);
    let late = cake("lime", 1).insert(&orphan).await.unwrap_err();
    assert!(matches!(Error::of_orm(&late), Some(Error::Spoiled(_))), "{late}");
    assert_eq!(bank.db.int("SELECT count(*) FROM cakes").await, 2);
}
