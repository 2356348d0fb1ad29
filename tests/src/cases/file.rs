//! Reads a file of cases. The header of `tests/cases/rollback.toml` describes the format.

use std::{fs, path::Path};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use toml::{Table, Value};

use crate::{Host, Kind};

/// Some tables, and the local transactions of one global transaction over them.
#[derive(Debug)]
pub struct Case {
    /// What the verdict calls it.
    pub name: String,
    /// The servers that it runs on.
    pub hosts: Vec<Host>,
    pub(super) setup: Vec<String>,
    pub(super) branches: Vec<Vec<String>>,
    pub(super) may_be_refused: bool,
    pub(super) volatile: bool,
    pub(super) ignore_columns: Vec<String>,
}

/// A case as it is written. Other keys, such as `why`, are for people.
#[derive(Deserialize)]
struct Entry {
    name: String,
    db: String,
    setup: Vec<String>,
    branches: Vec<Vec<String>>,
    expect: String,
    #[serde(default)]
    volatile: bool,
    #[serde(default)]
    ignore_columns: Vec<String>,
}

/// Reads every case, or says what is wrong with the file.
pub fn read(path: &Path) -> Result<Vec<Case>> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    parse(&text).with_context(|| path.display().to_string())
}

/// As [`read`], for a file's text.
pub fn parse(text: &str) -> Result<Vec<Case>> {
    let mut file = lower_keys(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").parse()?)?;
    let entries: Vec<Table> = match file.remove("case") {
        Some(entries) => entries.try_into().context("each case must begin with [[case]]")?,
        None => Vec::new(),
    };
    ensure!(!entries.is_empty(), "it has no [[case]]");
    // A misspelt [[case]] must not go unrun.
    if let Some((key, _)) = file.iter().find(|(_, value)| value.get(0).is_some_and(Value::is_table)) {
        bail!("[[{key}]] is not [[case]]");
    }
    let numbered = entries.into_iter().zip(1..);
    numbered.map(|(entry, number)| case(entry).with_context(|| format!("case {number}"))).collect()
}

fn case(entry: Table) -> Result<Case> {
    let Entry { name, db, setup, branches, expect, volatile, ignore_columns } =
        lower_keys(entry)?.try_into()?;
    let hosts = match db.to_lowercase().as_str() {
        "postgres" => vec![Kind::Postgres.into(), Host::POSTGRES15],
        "mysql" => vec![Kind::MySql.into(), Kind::MariaDb.into()],
        "sqlite" => vec![Kind::Sqlite.into()],
        _ => bail!("{name} has db = {db:?}, which is not postgres, mysql or sqlite"),
    };
    let may_be_refused = match expect.to_lowercase().as_str() {
        "restored" => false,
        "restored-or-refused" => true,
        _ => bail!("{name} has expect = {expect:?}, which is not restored or restored-or-refused"),
    };
    ensure!(branches.iter().any(|branch| !branch.is_empty()), "{name} has no statement in its branches");
    Ok(Case { name, hosts, setup, branches, may_be_refused, volatile, ignore_columns })
}

fn lower_keys(table: Table) -> Result<Table> {
    let mut lowered = Table::new();
    for (key, value) in table {
        ensure!(lowered.insert(key.to_lowercase(), value).is_none(), "{key} is spelt in two letter cases");
    }
    Ok(lowered)
}
