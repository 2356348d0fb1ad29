//! The table `items` as a SeaORM entity.

use anyhow::Context;
use sea_orm::{ActiveValue::Set, IntoActiveModel, entity::prelude::*};

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "items")]
pub struct Model {
    #[sea_orm(primary_key)]
    id: i64,
    n: i64,
    text0: String,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

/// Finds an item, and saves it with one added.
pub async fn add_one(db: &impl ConnectionTrait, id: i64) -> anyhow::Result<()> {
    let item = Entity::find_by_id(id).one(db).await?.context("the item is missing")?;
    ActiveModel { n: Set(item.n + 1), ..item.into_active_model() }.update(db).await?;
    Ok(())
}
