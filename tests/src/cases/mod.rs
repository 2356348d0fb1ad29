//! `tests/run cases FILE`: a verdict on each case in a file.

mod file;
mod trial;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, thread};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};

pub use self::{
    file::{Case, parse, read},
    trial::{Verdict, judge},
};
use crate::Kind;

/// Which cases to run.
#[derive(clap::Args)]
pub struct Options {
    /// A file in the format of tests/cases/rollback.toml
    file: PathBuf,
    /// Run only the cases whose names hold one of these
    names: Vec<String>,
    /// Only name the database servers that the cases need
    #[arg(long, hide = true)]
    list_servers: bool,
}

/// Prints the verdicts, and returns whether every case passed.
pub async fn run(Options { file, names, list_servers }: Options) -> Result<bool> {
    let mut cases = read(&file)?;
    cases.retain(|case| names.is_empty() || names.iter().any(|name| case.name.contains(name)));
    ensure!(!cases.is_empty(), "no case's name holds {}", names.join(" or "));
    if list_servers {
        let hosts = cases.iter().flat_map(|case| &case.hosts).filter(|host| host.kind != Kind::Sqlite);
        let servers: BTreeSet<_> = hosts.map(|host| host.name).collect();
        println!("{}", Vec::from_iter(servers).join(" "));
        return Ok(true);
    }

    // Much of a case's time is spent waiting.
    let at_once = (2 * thread::available_parallelism()?.get()).min(8);
    let mut reports = stream::iter(cases).map(|case| tokio::spawn(report(Arc::new(case)))).buffered(at_once);
    let (mut passed, mut failed) = (0, 0);
    while let Some(report) = reports.next().await {
        let (has_passed, text) = report?;
        println!("{text}");
        *(if has_passed { &mut passed } else { &mut failed }) += 1;
    }
    println!("{passed} passed, {failed} failed");
    Ok(failed == 0)
}

/// Whether a case passes on all its servers; and its line, with the reasons under it.
async fn report(case: Arc<Case>) -> (bool, String) {
    let (mut passed, mut verdicts, mut reasons) = (true, Vec::new(), String::new());
    for &host in &case.hosts {
        let verdict = judge(case.clone(), host).await;
        passed &= !matches!(verdict, Verdict::Failed(_));
        let (word, reason) = match &verdict {
            Verdict::Restored => ("restored", None),
            Verdict::Refused(reason) => ("refused", Some(reason)),
            Verdict::PassedOver(reason) => ("passed over", Some(reason)),
            Verdict::Failed(reason) => ("FAILED", Some(reason)),
        };
        verdicts.push(format!("{}: {word}", host.name));
        if let Some(reason) = reason {
            reasons += &format!("\n       {}: {}", host.name, reason.trim_end().replace('\n', "\n         "));
        }
    }
    let word = if passed { "PASS" } else { "FAIL" };
    (passed, format!("{word} {} ({}){reasons}", case.name, verdicts.join(", ")))
}
