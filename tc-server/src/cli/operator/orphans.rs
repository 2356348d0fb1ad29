//! `tutti orphans` and `tutti discard`.

use clap::Args;
use serde::Serialize;
use uuid::Uuid;

use super::{
    Desk, cells,
    consent::{self, Consent},
};
use crate::{
    cli::{
        failure::{Exit, Result},
        terminal::Page,
    },
    core::view::{self, Estate, Mode, Orphan, OrphanList},
};

/// What one resource answered.
#[derive(Serialize)]
struct Finding {
    resource: String,
    #[serde(flatten)]
    list: Option<OrphanList>,
    error: Option<String>,
}

/// The ids of the served resources that have a database: all, or those with this name, or this start of an id.
fn served(desk: &Desk, wanted: Option<&str>) -> Result<Vec<String>> {
    let Estate { resources, .. } = desk.api.get("resources")?;
    let mut ids: Vec<_> =
        resources.into_iter().filter(|it| it.instances > 0 && it.has_database).map(|it| it.id).collect();
    let Some(wanted) = wanted else { return Ok(ids) };
    cells::narrow(&mut ids, wanted);
    if ids.is_empty() {
        return Err(Exit::NotFound.because(
            "no connected service serves this resource, or it has no database: see `tutti resources`",
        ));
    }
    Ok(ids)
}

fn ask(desk: &Desk, resource: &str) -> Result<OrphanList> {
    desk.api.search("orphans", &[("resource", resource)])
}

/// A resource that fails does not hide the others.
pub(super) fn list(desk: &Desk, wanted: Option<&str>) -> Result {
    let (mut findings, mut outcome) = (Vec::new(), Ok(()));
    for resource in served(desk, wanted)? {
        findings.push(match ask(desk, &resource) {
            Ok(list) => Finding { resource, list: Some(list), error: None },
            Err(failure) => {
                outcome = Err(failure.exit.because(format!("{resource}: {}", failure.cause)));
                Finding { resource, list: None, error: Some(failure.cause) }
            }
        });
    }
    desk.print(&findings, |page, findings| {
        if findings.is_empty() {
            page.line("No service is connected that could look for orphans.");
        }
        for Finding { resource, list, error } in findings {
            match list {
                None => page.heading(format!(
                    "{resource}: not known, since {}",
                    error.as_deref().unwrap_or_default()
                )),
                Some(OrphanList { orphans, more: false, .. }) if orphans.is_empty() => {
                    page.heading(format!("{resource}: no orphans"))
                }
                Some(OrphanList { mode, orphans, more }) => {
                    page.heading(format!(
                        "{resource}:{}",
                        if *more { " there may be more than these" } else { "" }
                    ));
                    tabulate(page, *mode, orphans);
                }
            }
        }
    })?;
    outcome
}

fn tabulate(page: &mut Page, mode: Mode, orphans: &[Orphan]) {
    let [title, done, not_done] = match mode {
        Mode::At => ["ITS CHANGES", "undone", "in place"],
        Mode::Xa => ["ITS CHANGES", "committed", "prepared, holding locks"],
        _ => ["PHASE TWO", "done", "not done"],
    };
    let row = |Orphan { branch, xid, created_ms, undone }: &Orphan| {
        [branch.clone(), xid.clone(), cells::time(*created_ms), if *undone { done } else { not_done }.into()]
    };
    page.table(["BRANCH", "XID", "WRITTEN", title], orphans.iter().map(row));
}

#[derive(Args)]
pub(super) struct Discard {
    /// The resource's name or id
    resource: String,
    /// The orphan's branch, as `tutti orphans` lists it
    branch: Uuid,
    #[command(flatten)]
    consent: Consent,
}

impl Discard {
    pub fn run(self, desk: &Desk) -> Result {
        let resource = cells::only(served(desk, Some(&self.resource))?)?;
        let (branch, OrphanList { mode, mut orphans, .. }) = (self.branch.to_string(), ask(desk, &resource)?);
        orphans.retain(|orphan| orphan.branch == branch);
        if orphans.is_empty() {
            return Err(Exit::NotFound.because("the branch is not among those that `tutti orphans` lists"));
        }
        let (rows, are) = if mode == Mode::At { ("undo rows", "are") } else { ("fence row", "is") };
        let plan = format!("This deletes the branch's {rows} for good. The data stays as it is now.");
        self.consent.obtain(&plan, |page| {
            page.line(format!("{resource}:"));
            tabulate(page, mode, &orphans);
        })?;
        let discard = view::Discard { resource, branch, note: self.consent.note, by: Some(consent::user()) };
        desk.print(&desk.api.post("orphans/discard", &discard)?, |page, Orphan { branch, .. }| {
            page.line(format!("The {rows} of branch {branch} {are} deleted."));
        })
    }
}
