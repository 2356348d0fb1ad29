//! `tutti audit`.

use clap::Args;

use super::{Desk, api::Paging, cells, difference};
use crate::{
    cli::{failure::Result, terminal::Page},
    core::view::{AuditEntry, AuditList, AuditQuery},
};

#[derive(Args)]
pub(super) struct Audit {
    /// A part of the XID
    #[arg(long, value_name = "PART")]
    xid: Option<String>,
    /// Also show the rows or the payload that each action applied to
    #[arg(long)]
    rows: bool,
    #[command(flatten)]
    paging: Paging,
}

impl Audit {
    pub fn run(self, desk: &Desk) -> Result {
        let (entries, next) = self.paging.gather(|after, limit| {
            let page: AuditList =
                desk.api.search("audit", &AuditQuery { xid: self.xid.clone(), after, limit })?;
            Ok((page.entries, page.next))
        })?;
        desk.print(&AuditList { entries, next }, |page, AuditList { entries, next }| {
            if entries.is_empty() {
                return page.line("No action matches.");
            }
            page.table(
                ["TIME", "OPERATOR", "ACTION", "XID", "NAME", "RESOURCE", "NOTE"],
                entries.iter().map(line),
            );
            if self.rows {
                entries.iter().for_each(|entry| rows(page, entry));
            }
            if next.is_some() {
                page.heading("There are more; see --limit and --all.");
            }
        })
    }
}

fn line(entry: &AuditEntry) -> [String; 7] {
    [
        cells::time(entry.at_ms),
        entry.operator.clone(),
        verb(entry),
        entry.xid.clone(),
        cells::brief(&entry.name),
        entry.resource.as_deref().map(cells::resource).unwrap_or_default(),
        entry.note.clone(),
    ]
}

/// As it was typed.
fn verb(entry: &AuditEntry) -> String {
    if entry.skipped { "skip".into() } else { entry.action.to_string() }
}

fn rows(page: &mut Page, entry: &AuditEntry) {
    let AuditEntry { at_ms, xid, cause, payload, rows, .. } = entry;
    if !cause.is_empty() || payload.is_some() {
        page.heading(format!("{} {} {xid}: {cause}", cells::time(*at_ms), verb(entry)));
    }
    difference::labelled(page, "Payload", payload);
    for row in rows.iter().flatten() {
        page.line(difference::caption(row));
        difference::columns(page, row);
    }
}
