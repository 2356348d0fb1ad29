//! Judges the world once it has healed and nothing moves any more.

use std::collections::BTreeSet;

use tutti_proto::v1::State;

use super::{Effect, Judgement, Oracle, Stored, require};
use crate::{
    coordinator::Node,
    rm::{Database, Kind},
};

impl Oracle {
    pub fn at_rest(&self, node: &Node, databases: &[Database]) -> Judgement {
        if let Some(request) = node.unanswered() {
            require!(NothingLeft, false, "{} is never answered", self.request_text(request));
        }
        require!(NothingLeft, node.operations.is_empty(), "an operator is never answered");
        self.outcomes_hold()?;
        self.rows_hold(databases)?;
        self.compare_locks(&node.core)?;

        let stuck = (0..self.transactions.len()).filter(|&tx| self.needs_attention(tx)).count();
        let holding = self.branches.iter().filter(|branch| self.holds_locks(branch));
        let locks: BTreeSet<_> = holding.flat_map(|b| b.locks.iter().map(|lock| (b.db, lock.row))).collect();
        let stats = node.core.stats();
        let clean = [stats.open_transactions, stats.needs_attention, stats.locks]
            == [stuck, stuck, locks.len()]
            && [stats.waiters, stats.reservations, stats.backlog, stats.orders] == [0; 4]
            && stats.sessions + 1 == node.sessions.len()
            && (stuck > 0 || stats.lock_bytes == 0);
        require!(
            NothingLeft,
            clean,
            "{stuck} need attention, with {} locks; the core has {stats:?}",
            locks.len()
        );
        Ok(())
    }

    fn outcomes_hold(&self) -> Judgement {
        for (number, tx) in self.transactions.iter().enumerate() {
            let ended =
                tx.settled || self.needs_attention(number) || (tx.restarted && tx.branches.is_empty());
            require!(NothingLeft, ended, "T{number} never settles");
            if let Some(told) = tx.told.filter(|&told| told != State::Unknown) {
                let holds = (told == State::Committed) == self.is_committed(number);
                require!(
                    Truthful,
                    holds,
                    "T{number}'s caller was told {told:?}; stored is {:?}",
                    tx.decision
                );
            }
        }
        for (id, branch) in self.branches.iter().enumerate() {
            let holds = match branch.stored {
                Stored::No if branch.kind == Kind::Message => branch.effect == Effect::Applied,
                Stored::No => matches!(branch.effect, Effect::Pending | Effect::Aborted),
                _ if self.has_duty(branch) => self.owes_nothing(branch) || self.awaits_a_person(id),
                _ => branch.effect == Effect::Applied,
            };
            require!(Atomic, holds, "B{id} of T{} ends {:?}", branch.tx, branch.effect);
        }
        Ok(())
    }

    fn rows_hold(&self, databases: &[Database]) -> Judgement {
        for (&(db, row), history) in &self.histories {
            let (found, due) = (databases[db].values[row], history.last().map_or(0, |write| write.value));
            require!(NoLostWrite, found == due, "db{db} r{row} ends as {found}, not {due}");
        }
        for &id in databases.iter().flat_map(|db| db.undo_rows.keys()) {
            // A skipped branch may have committed locally after it was forgotten.
            let branch = &self.branches[id];
            let excused = branch.abandoned || branch.skipped || self.awaits_a_person(id);
            require!(NothingLeft, excused, "the undo row of B{id} is left");
        }
        Ok(())
    }
}
