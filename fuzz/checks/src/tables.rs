//! The tables that statements and undo records are planned against.

use std::sync::{Arc, LazyLock};

use tutti_sql::{
    mysql,
    postgres::{Facts, Home, Relation, Routines},
    rows::TableName,
    sqlite,
};

/// Each has as many of [`COLUMNS`] as its name says.
pub const NAMES: [&str; 4] = ["t2", "t3", "t4", "t5"];
pub const COLUMNS: [&str; 5] = ["id", "a", "b", "c", "d"];

pub struct Tables {
    pub home: Home,
    pub postgres: [Arc<Relation>; 4],
    pub mysql: [Arc<mysql::Layout>; 4],
    pub sqlite: sqlite::Schema,
}

pub static TABLES: LazyLock<Tables> = LazyLock::new(|| {
    let file: toml::Table = include_str!("tables.toml").parse().unwrap();
    let postgres = |name: &str| {
        let rows: Vec<String> = file["postgres"][name].clone().try_into().unwrap();
        let (facts, mut routines) = (Facts::read(&rows).unwrap(), Routines::default());
        let called: Vec<_> = facts.calls().iter().map(|(name, _)| name.last().to_owned()).collect();
        routines.learn(&called, &Facts::default());
        Arc::new(Relation::new(position(name) as u32, 1, &facts, &routines).unwrap())
    };
    let mysql = |name: &str| {
        let collation = mysql::Collation { charset: "utf8mb3".into(), name: "utf8mb3_general_ci".into() };
        let description = mysql::Description {
            home: "fuzz".into(),
            name: TableName::bare(name),
            definition: file["mysql"][name].as_str().unwrap().into(),
            collations: vec![("a".into(), collation)],
            ..Default::default()
        };
        Arc::new(mysql::Layout::new(description).unwrap())
    };
    let answer = |name: &str| file["sqlite"][name].clone().try_into().unwrap();
    Tables {
        home: Home::new("fuzz"),
        postgres: NAMES.map(postgres),
        mysql: NAMES.map(mysql),
        sqlite: sqlite::Schema::new(1, &["objects", "columns", "indexes", "references"].map(answer), true),
    }
});

/// The table that `name` stands for. Any name stands for one, so that few statements are turned away early.
pub fn position(name: &str) -> usize {
    let name = name.trim_end_matches('"');
    NAMES.iter().position(|known| name.ends_with(known)).unwrap_or(name.len() % NAMES.len())
}
