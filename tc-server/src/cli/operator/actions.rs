//! `tutti rollback`, `tutti retry`, `tutti resolve` and `tutti abandon`.
//!
//! The coordinator checks every action. The checks here only spare a confirmation that could lead nowhere.

use std::{collections::BTreeSet, num::NonZeroUsize};

use clap::{ArgGroup, Args};
use tutti_proto::Xid;

use super::{
    Desk, cells,
    consent::{self, Consent},
    difference, offers, transactions,
};
use crate::{
    cli::failure::{Exit, Failure, Result},
    core::view::{Action, ActionKind, BranchState, Difference, State, Transaction},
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
#[command(group = ArgGroup::new("choice").required(true).args(["keep", "restore", "skip"]))]
pub(super) struct Resolve {
    /// The transaction
    xid: Xid,
    /// Leave the rows as they are now, and undo the rest
    #[arg(long)]
    keep: bool,
    /// Put the old values back over the outside change
    #[arg(long)]
    restore: bool,
    /// Go on without this confirm, cancel, compensation, XA branch or message
    #[arg(long, conflicts_with = "rows")]
    skip: bool,
    /// Only these rows, numbered from 1 as `tutti show` numbers them: 1,3
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',')]
    rows: Option<Vec<NonZeroUsize>>,
    /// The difference, as `tutti show` names it; needed with --yes, or if there are several
    #[arg(long, value_name = "ID", required_if_eq("yes", "true"))]
    difference: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Args)]
pub(super) struct Abandon {
    /// The transaction
    xid: Xid,
    /// The resource's name or id; no connected service may serve it
    resource: String,
    #[command(flatten)]
    consent: Consent,
}

/// An action, and all that is shown before it is taken.
struct Proposal<'a> {
    tx: &'a Transaction,
    action: ActionKind,
    difference: Option<&'a Difference>,
    rows: Option<Vec<usize>>,
    resource: Option<String>,
    plan: String,
}

impl Rollback {
    pub fn run(self, desk: &Desk) -> Result {
        let tx = &desk.api.transaction(&self.xid)?;
        if tx.summary.state != State::Active {
            return Err(not_now("the transaction is decided already", tx));
        }
        let plan = "This rolls the transaction back: its branches are undone, and its messages are dropped.";
        Proposal::new(tx, ActionKind::RollBack, plan).put(desk, &self.xid, self.consent)
    }
}

impl Retry {
    pub fn run(self, desk: &Desk) -> Result {
        let tx = &desk.api.transaction(&self.xid)?;
        let difference = choose(tx, self.difference.as_deref())?;
        let plan = match difference {
            Some(Difference { work, if_skipped: Some(_), .. }) => {
                &format!("This tries {work} again at once.")
            }
            Some(_) => {
                "This tries the undo again, and forgets earlier choices to keep or restore in this branch."
            }
            None if tx.summary.problem.is_some() => {
                "This sends the transaction's failed orders again at once."
            }
            None => return Err(not_now("there is nothing to retry", tx)),
        };
        Proposal { difference, ..Proposal::new(tx, ActionKind::Retry, plan) }.put(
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
            return Err(not_now("there is nothing to resolve", tx));
        };
        let Difference { work, if_skipped, whole_branch, .. } = difference;
        let plan = match if_skipped {
            Some(loss) if self.skip => &format!("This skips {work}. {loss}"),
            Some(_) => {
                return Err(Exit::Usage.because(format!("{work} has no rows to keep or restore: see --skip")));
            }
            None if self.skip => return Err(Exit::Usage.because("an AT branch is not skipped: see --keep")),
            None if self.restore => {
                "This overwrites the values under NOW with those under BEFORE. The outside change is lost."
            }
            None if *whole_branch => {
                "This leaves all of the branch's changes in place, and undoes the other branches."
            }
            None => "This leaves these rows as they are now, and undoes the rest.",
        };
        let action = if self.restore { ActionKind::Restore } else { ActionKind::Keep };
        let rows: Option<Vec<_>> =
            self.rows.map(|numbers| numbers.iter().map(|number| number.get() - 1).collect());
        check_fit(difference, action, rows.as_deref()).map_err(|cause| Exit::Usage.because(cause))?;
        let proposal = Proposal { difference: Some(difference), rows, ..Proposal::new(tx, action, plan) };
        proposal.put(desk, &self.xid, self.consent)
    }
}

impl Abandon {
    pub fn run(self, desk: &Desk) -> Result {
        let tx = &desk.api.transaction(&self.xid)?;
        if tx.summary.state == State::Active {
            return Err(Exit::Conflict.because("the transaction is not decided: roll it back first"));
        }
        // Served ones count too, so that what a name stands for does not depend on who is connected.
        let all = tx.branches.iter().map(|it| &it.resource).chain(tx.unserved.iter().map(|it| &it.resource));
        let mut ids = all.collect::<BTreeSet<_>>().into_iter().cloned().collect();
        cells::narrow(&mut ids, &self.resource);
        if ids.is_empty() {
            return Err(Exit::NotFound.because("the transaction has no branch in this resource"));
        }
        let id = cells::only(ids)?;
        let Some(gone) = tx.unserved.iter().find(|it| it.resource == id) else {
            let is_served = tx.branches.iter().any(|it| it.resource == id && it.served);
            return Err(Exit::Conflict.because(match is_served {
                true => format!("a connected service serves {id}, so it is not gone"),
                false => format!("the transaction does not wait for {id}"),
            }));
        };
        if !gone.may_abandon {
            return Err(needs_operator(&id));
        }
        let plan = format!(
            "This gives up {id} for this transaction, and CANNOT BE TAKEN BACK. \
             If its service is only down, start it instead. {}",
            gone.if_abandoned
        );
        let proposal = Proposal { resource: Some(id), ..Proposal::new(tx, ActionKind::Abandon, &plan) };
        proposal.put(desk, &self.xid, self.consent)
    }
}

fn not_now(cause: &str, tx: &Transaction) -> Failure {
    Exit::Conflict.because(format!("{cause}: its state is {}", cells::state(&tx.summary)))
}

fn needs_operator(resource: &str) -> Failure {
    Exit::Denied.because(format!("this needs the token of an operator of {resource}"))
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
        return Err(needs_operator(&chosen.resource));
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

impl<'a> Proposal<'a> {
    fn new(tx: &'a Transaction, action: ActionKind, plan: &str) -> Self {
        Self { tx, action, difference: None, rows: None, resource: None, plan: plan.into() }
    }

    fn put(self, desk: &Desk, xid: &Xid, consent: Consent) -> Result {
        let Self { tx, action, difference, rows, resource, plan } = self;
        consent.obtain(&plan, |page| {
            transactions::summarize(page, tx);
            match difference {
                Some(difference) => difference::describe(page, difference, rows.as_deref()),
                None => transactions::branches(page, tx),
            }
        })?;
        let difference = difference.map(|shown| shown.id.clone());
        let after = desk.api.act(
            xid,
            &Action { resource, action, difference, rows, note: consent.note, by: Some(consent::user()) },
        )?;
        desk.print(&after, |page, tx| {
            page.line(format!("The state of {xid} is now {}.", cells::state(&tx.summary)));
            offers::describe(page, tx);
        })?;
        let is_committing = after.branches.iter().any(|branch| branch.state == BranchState::Committing);
        match (after.summary.state, after.summary.problem) {
            (State::NeedsAttention, _) => {
                Err(Exit::NeedsAttention.because("the action was taken, but the transaction needs attention"))
            }
            (state, None) if state == State::RollingBack || is_committing => {
                Err(Exit::Unfinished.because("the action was taken, and phase two is under way"))
            }
            (_, Some(problem)) => {
                Err(Exit::Unfinished.because(format!("the action was taken, but so far {problem}")))
            }
            _ => Ok(()),
        }
    }
}
