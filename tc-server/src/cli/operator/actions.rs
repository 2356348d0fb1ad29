//! `tutti rollback`, `tutti retry` and `tutti resolve`.
//!
//! The coordinator checks every action. The checks here only spare a confirmation that could lead nowhere.

use std::num::NonZeroUsize;

use clap::{ArgGroup, Args};
use tutti_proto::Xid;

use super::{
    Desk,
    consent::{self, Consent},
    difference, transactions,
};
use crate::{
    cli::failure::{Exit, Result},
    core::view::{Action, ActionKind, Difference, State, Transaction},
};

#[derive(Args)]
pub(super) struct Rollback {
    /// The transaction
    xid: Xid,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Args)]
pub(super) struct Retry {
    /// The transaction
    xid: Xid,
    /// The difference, as `tutti show` names it; needed if there are several
    #[arg(long, value_name = "ID")]
    difference: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Args)]
#[command(group = ArgGroup::new("choice").required(true).args(["keep", "restore"]))]
pub(super) struct Resolve {
    /// The transaction
    xid: Xid,
    /// Leave the rows as they are now, and undo the rest
    #[arg(long)]
    keep: bool,
    /// Put the old values back over the outside change
    #[arg(long)]
    restore: bool,
    /// Only these rows, numbered from 1 as `tutti show` numbers them: 1,3
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',')]
    rows: Option<Vec<NonZeroUsize>>,
    /// The difference, as `tutti show` names it; needed with --yes, or if there are several
    #[arg(long, value_name = "ID", required_if_eq("yes", "true"))]
    difference: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

/// An action, and all that is shown before it is taken.
struct Proposal<'a> {
    tx: &'a Transaction,
    action: ActionKind,
    difference: Option<&'a Difference>,
    rows: Option<Vec<usize>>,
    plan: &'a str,
}

impl Rollback {
    pub fn run(self, desk: &Desk) -> Result {
        let tx = &desk.api.transaction(&self.xid)?;
        if tx.summary.state != State::Active {
            return Err(Exit::Conflict
                .because(format!("the transaction is decided already: its state is {}", tx.summary.state)));
        }
        let plan = "This rolls the transaction back, and undoes all of its branches.";
        Proposal { tx, action: ActionKind::RollBack, difference: None, rows: None, plan }.put(
            desk,
            &self.xid,
            self.consent,
        )
    }
}

impl Retry {
    pub fn run(self, desk: &Desk) -> Result {
        let tx = &desk.api.transaction(&self.xid)?;
        let difference = choose(tx, self.difference.as_deref())?;
        let plan = match difference {
            Some(_) => {
                "This tries the undo again, and forgets earlier choices to keep or restore in this branch."
            }
            None if tx.summary.problem.is_some() => {
                "This sends the transaction's failed orders again at once."
            }
            None => {
                return Err(Exit::Conflict.because(format!(
                    "there is nothing to retry: the transaction's state is {}",
                    tx.summary.state
                )));
            }
        };
        Proposal { tx, action: ActionKind::Retry, difference, rows: None, plan }.put(
            desk,
            &self.xid,
            self.consent,
        )
    }
}

impl Resolve {
    pub fn run(self, desk: &Desk) -> Result {
        let tx = &desk.api.transaction(&self.xid)?;
        let Some(difference) = choose(tx, self.difference.as_deref())? else {
            return Err(Exit::Conflict.because(format!(
                "there is nothing to resolve: the transaction's state is {}",
                tx.summary.state
            )));
        };
        let (action, plan) = match (self.restore, difference.whole_branch) {
            (true, _) => (
                ActionKind::Restore,
                "This overwrites the values under NOW with those under BEFORE. The outside change is lost.",
            ),
            (false, false) => {
                (ActionKind::Keep, "This leaves these rows as they are now, and undoes the rest.")
            }
            (false, true) => (
                ActionKind::Keep,
                "This leaves all of the branch's changes in place, and undoes the other branches.",
            ),
        };
        let rows: Option<Vec<_>> =
            self.rows.map(|numbers| numbers.iter().map(|number| number.get() - 1).collect());
        check_fit(difference, action, rows.as_deref()).map_err(|cause| Exit::Usage.because(cause))?;
        Proposal { tx, action, difference: Some(difference), rows, plan }.put(desk, &self.xid, self.consent)
    }
}

/// The difference with this id, or else the only one, if there is one.
fn choose<'a>(tx: &'a Transaction, id: Option<&str>) -> Result<Option<&'a Difference>> {
    let stale = || {
        Exit::Conflict.because("that is not the transaction's difference now: look again with `tutti show`")
    };
    let chosen = match (id, &tx.differences[..]) {
        (Some(id), all) => all.iter().find(|it| it.id.eq_ignore_ascii_case(id.trim())).ok_or_else(stale)?,
        (None, []) => return Ok(None),
        (None, [only]) => only,
        (None, all) => {
            let ids: Vec<_> = all.iter().map(|it| &*it.id).collect();
            return Err(Exit::Usage
                .because(format!("choose one of its differences with --difference: {}", ids.join(", "))));
        }
    };
    if chosen.actions.is_empty() {
        return Err(
            Exit::Denied.because(format!("this needs the token of an operator of {}", chosen.resource))
        );
    }
    Ok(Some(chosen))
}

fn check_fit(
    difference: &Difference,
    action: ActionKind,
    chosen: Option<&[usize]>,
) -> std::result::Result<(), String> {
    let rows = difference.rows.as_deref().unwrap_or_default();
    if !difference.actions.contains(&action) {
        return Err(format!("--{action} cannot be done about this difference: {}", difference.cause));
    }
    if difference.whole_branch && chosen.is_some() {
        return Err("this difference concerns the whole branch, so it takes no --rows".into());
    }
    for at in chosen.map_or_else(|| (0..rows.len()).collect(), Vec::from) {
        let row = rows
            .get(at)
            .ok_or_else(|| format!("there is no row {}: the difference has {}", at + 1, rows.len()))?;
        if action == ActionKind::Restore && !row.restorable {
            return Err(format!("row {} cannot be restored: choose the others with --rows", at + 1));
        }
    }
    Ok(())
}

impl Proposal<'_> {
    fn put(self, desk: &Desk, xid: &Xid, consent: Consent) -> Result {
        let Self { tx, action, difference, rows, plan } = self;
        consent.obtain(plan, |page| {
            transactions::summarize(page, tx);
            match difference {
                Some(difference) => difference::describe(page, difference, rows.as_deref()),
                None => transactions::branches(page, tx),
            }
        })?;
        let difference = difference.map(|shown| shown.id.clone());
        let after = desk.api.act(
            xid,
            &Action {
                resource: None,
                action,
                difference,
                rows,
                note: consent.note,
                by: Some(consent::user()),
            },
        )?;
        desk.print(&after, |page, tx| {
            page.line(format!("The state of {xid} is now {}.", tx.summary.state));
            difference::offer(page, tx);
        })?;
        match (after.summary.state, after.summary.problem) {
            (State::NeedsAttention, _) => {
                Err(Exit::NeedsAttention.because("the action was taken, but the transaction needs attention"))
            }
            (State::RollingBack, None) => {
                Err(Exit::Unfinished.because("the action was taken, and the undo is under way"))
            }
            (_, Some(problem)) => {
                Err(Exit::Unfinished.because(format!("the action was taken, but so far {problem}")))
            }
            _ => Ok(()),
        }
    }
}
