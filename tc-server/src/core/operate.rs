//! What an operator can do to a transaction.

use tutti_proto::v1::{Fault, FaultCode, Mode, RowConflict, Ruling};

use super::{
    Caller, Core, TxId,
    history::What,
    limits::{MAX_NAME_BYTES, at_most, invalid, shorten, tx_id},
    open,
    outbox::ACK,
    record::{Audited, Change, Ruled, Stuck},
    transaction::{not_active, unknown},
    view::{Action, ActionKind},
};

/// An action by somebody who has been allowed it.
#[derive(Debug, Clone)]
pub struct Operation {
    /// Who.
    pub operator: String,
    /// On which transaction.
    pub xid: String,
    /// For `discard`, which only stores its entry in the audit trail: the orphan's database.
    pub resource: String,
    /// What.
    pub action: Action,
}

impl Stuck {
    /// What an action names it by.
    pub fn name(&self) -> String {
        format!("{:016x}", self.id)
    }

    /// What may be done about it.
    pub(super) fn actions(&self) -> Vec<ActionKind> {
        let can = |kind| self.conflicts.iter().any(|row| fits(kind, row));
        let (whole, mut actions) = (!self.fingerprint.is_empty(), vec![ActionKind::Retry]);
        actions.extend((whole || can(ActionKind::Keep)).then_some(ActionKind::Keep));
        actions.extend((!whole && can(ActionKind::Restore)).then_some(ActionKind::Restore));
        actions
    }

    /// The rows that `action` applies to, and its rulings. A retry has none.
    fn judge(&self, action: &Action) -> Result<(Vec<RowConflict>, Vec<Ruling>), Fault> {
        let kind = action.action;
        if !self.actions().contains(&kind) {
            return Err(invalid(format!("{kind} cannot be done about this difference: {}", self.message)));
        }
        let ruling = |fingerprint: &[u8]| Ruling {
            fingerprint: fingerprint.into(),
            restore: kind == ActionKind::Restore,
        };
        let by_row = kind != ActionKind::Retry && self.fingerprint.is_empty();
        let rows = match &action.rows {
            None => self.conflicts.clone(),
            Some(_) if !by_row => {
                return Err(invalid("this action applies to the whole branch, so it takes no rows"));
            }
            Some(chosen) if chosen.is_empty() || chosen.iter().any(|&at| at >= self.conflicts.len()) => {
                return Err(invalid(format!(
                    "rows must be among the {} of the difference",
                    self.conflicts.len()
                )));
            }
            Some(chosen) => (0..)
                .zip(&self.conflicts)
                .filter(|(at, _)| chosen.contains(at))
                .map(|(_, row)| row.clone())
                .collect(),
        };
        if by_row && !rows.iter().all(|row| fits(kind, row)) {
            return Err(invalid(format!(
                "{kind} does not fit every one of these rows: choose those that it fits"
            )));
        }
        let rulings = match kind {
            ActionKind::Retry => Vec::new(),
            _ if by_row => rows.iter().map(|row| ruling(&row.fingerprint)).collect(),
            _ => vec![ruling(&self.fingerprint)],
        };
        Ok((rows, rulings))
    }
}

fn fits(kind: ActionKind, row: &RowConflict) -> bool {
    !row.fingerprint.is_empty() && (kind == ActionKind::Keep || row.restorable)
}

impl Core {
    /// The resources that `action` would affect, each perhaps more than once.
    pub fn resources_affected(&self, xid: &str, action: &Action) -> Vec<&str> {
        let Some(tx) = tx_id(xid).ok().and_then(|id| self.transactions.get(&id)) else { return Vec::new() };
        match &action.difference {
            Some(name) => {
                let named = tx.stuck.iter().filter(|stuck| stuck.name() == *name);
                named.map(|stuck| &*tx.branches[stuck.branch as usize].resource).collect()
            }
            None => {
                let all = tx.branches.iter().map(|branch| &*branch.resource);
                all.filter(|resource| action.resource.as_deref().is_none_or(|named| named == *resource))
                    .collect()
            }
        }
    }

    /// It is answered once it is durable, together with its entry in the audit trail.
    pub(super) fn operate(&mut self, caller: Caller, operation: Operation) -> Result<(), Fault> {
        let Operation { operator, xid, resource, action } = operation;
        let note = action.note.clone().unwrap_or_default();
        at_most(note.len(), MAX_NAME_BYTES, "bytes in a note")?;
        at_most(operator.len(), MAX_NAME_BYTES, "bytes in an operator's name")?;
        let (at_unix_ms, word) = (self.now.unix_ms, action.action.to_string());
        let mut entry =
            Audited { at_unix_ms, operator, action: word, xid, resource, note, ..Audited::default() };
        if action.action != ActionKind::Discard {
            self.act(&action, &mut entry)?;
        }
        let position = self.audit(entry);
        self.outbox.reply(position, caller, ACK);
        Ok(())
    }

    fn act(&mut self, action: &Action, entry: &mut Audited) -> Result<(), Fault> {
        let id = tx_id(&entry.xid)?;
        let tx = self.transactions.get_mut(&id).ok_or_else(unknown)?;
        (entry.xid, entry.name) = (tx.opened.xid.clone(), tx.opened.name.clone());
        let (now, operator) = (self.now.unix_ms, entry.operator.clone());
        let acted = |branch, verb: &str| What::Acted { branch, text: format!("{operator} {verb}") };
        if action.resource.is_some() != (action.action == ActionKind::Abandon) {
            return Err(invalid("abandon must name a resource, and no other action takes one"));
        }
        match (action.action, &action.difference, &action.rows) {
            (ActionKind::Abandon, None, None) => {
                entry.resource = action.resource.clone().unwrap_or_default();
                entry.payload = self.abandon(id, &entry.resource)?.into();
                open(&mut self.transactions, id).note(
                    now,
                    now,
                    acted(None, &format!("gave up {}", entry.resource)),
                );
            }
            (ActionKind::RollBack, None, None) if tx.is_decided() => return Err(not_active(&tx.outcome())),
            (ActionKind::RollBack, None, None) => {
                tx.note(now, now, acted(None, "asked for a rollback"));
                let why = if entry.note.is_empty() { String::new() } else { format!(": {}", entry.note) };
                self.roll_back(id, shorten(format!("stopped by the operator {operator}{why}")));
            }
            (ActionKind::RollBack | ActionKind::Abandon, ..) => {
                return Err(invalid("this action takes no difference and no rows"));
            }
            (ActionKind::Retry, None, None) => {
                if !self.hurry_failed_orders(id) {
                    let cause =
                        "no order of the transaction has failed; to retry a stuck undo, name its difference";
                    return Err(Fault::new(FaultCode::NotActive, cause));
                }
                open(&mut self.transactions, id).note(
                    now,
                    now,
                    acted(None, "had the failed orders sent again"),
                );
            }
            (_, None, _) => return Err(invalid("the action must name the difference that was shown")),
            (kind, Some(name), _) => {
                let stuck = tx.stuck.iter().find(|stuck| stuck.name() == *name).ok_or_else(|| {
                    Fault::new(
                        FaultCode::NotActive,
                        "that is not the transaction's difference now: look at it again",
                    )
                })?;
                let (job, (rows, rulings)) = (tx.job(stuck.branch as usize), stuck.judge(action)?);
                let branch = &tx.branches[job.branch as usize];
                (entry.cause, entry.rows, entry.resource) =
                    (stuck.message.clone(), rows, branch.resource.to_string());
                // Only an AT branch has rows to rule on. Any other is passed over without being asked.
                let skips = kind == ActionKind::Keep && branch.mode != Mode::At;
                if skips {
                    entry.payload = branch.payload.clone();
                }
                tx.awaited += usize::from(!stuck.failing && tx.awaits(branch));
                let verb = match kind {
                    _ if skips => "chose to skip it",
                    ActionKind::Keep => "chose to keep the current data",
                    ActionKind::Restore => "chose to restore the old data",
                    _ => "had it tried again",
                };
                tx.note(now, now, acted(Some(job.branch), verb));
                let ruled = Ruled { branch: job.branch, rulings };
                let position = self.outbox.append(id, Change::Ruled(ruled.clone()));
                (tx.position, tx.mandate) = (position, position);
                self.finish_job(job);
                self.apply_ruling(id, ruled);
                if skips { self.done(job) } else { self.outbox.start_job(position, job) }
            }
        }
        Ok(())
    }

    /// Makes a stuck branch one that is to carry out the decision.
    pub(super) fn apply_ruling(&mut self, id: TxId, Ruled { branch: number, rulings }: Ruled) {
        self.clear_stuck(id, number);
        let tx = open(&mut self.transactions, id);
        let review = tx.branches[number as usize].review.get_or_insert_default();
        review.round += 1;
        if rulings.is_empty() {
            review.rulings.clear();
        }
        review.overruled |= !rulings.is_empty();
        tx.overruled |= review.overruled;
        review.rulings.extend(rulings);
    }
}
