//! What each kind of branch promises: when its order may come, and how often that takes effect.

use tutti_proto::v1::{Action, Mode};

use super::{Branch, BranchId, Decision, Effect, Judgement, Oracle, Stored, require};
use crate::{
    rm::Kind,
    situations::{Reached, Situation},
};

impl Branch {
    /// Its work shows only once it is confirmed.
    pub(super) fn needs_confirming(&self) -> bool {
        matches!(self.kind.mode(), Mode::Tcc | Mode::Xa)
    }

    fn is_compensated_by_a_user(&self) -> bool {
        matches!(self.kind.mode(), Mode::Tcc | Mode::Saga)
    }
}

impl Oracle {
    /// Whether the stored decision asks more of the branch than tidying up.
    pub(super) fn has_duty(&self, branch: &Branch) -> bool {
        match self.transactions[branch.tx].decision {
            Some(Decision::Commit) => branch.needs_confirming() || branch.kind == Kind::Message,
            Some(Decision::Rollback) => branch.kind != Kind::Message,
            None => false,
        }
    }

    /// Whether it has done that duty in fact, or has been let off.
    pub(super) fn owes_nothing(&self, branch: &Branch) -> bool {
        match branch.effect {
            _ if branch.skipped || !self.has_duty(branch) => true,
            effect if self.is_committed(branch.tx) => effect == Effect::Confirmed,
            effect => matches!(effect, Effect::Aborted | Effect::Undone),
        }
    }

    /// The branches that must have done their duty before this one is ordered to.
    fn forerunners(&self, id: BranchId) -> Vec<BranchId> {
        let branch = &self.branches[id];
        if self.is_committed(branch.tx) {
            let confirmed = self.branches_of(branch.tx).filter(|(_, other)| other.needs_confirming());
            return confirmed.map(|(other, _)| other).filter(|_| branch.kind == Kind::Message).collect();
        }
        let newer = self.branches_of(branch.tx).skip_while(|&(other, _)| other != id).skip(1);
        let mut behind_a_handler = branch.is_compensated_by_a_user();
        let goes_first = |(_, other): &(BranchId, &Branch)| {
            behind_a_handler |= other.is_compensated_by_a_user();
            branch.kind != Kind::Xa && (behind_a_handler || other.resource() == branch.resource())
        };
        newer.filter(goes_first).map(|(other, _)| other).collect()
    }

    pub(super) fn is_its_turn(&self, id: BranchId) -> Judgement {
        for first in self.forerunners(id) {
            let clear = self.owes_nothing(&self.branches[first]);
            if self.is_committed(self.branches[id].tx) {
                require!(MessagesLast, clear, "B{id} is to be delivered before B{first} has committed");
            }
            require!(NewestFirst, clear, "B{id} is to be undone while the newer B{first} stands");
        }
        Ok(())
    }

    /// A branch that has stopped, or one that must wait for such.
    pub(super) fn awaits_a_person(&self, id: BranchId) -> bool {
        self.forerunners(id).into_iter().chain([id]).any(|id| self.branches[id].stored == Stored::Stuck)
    }

    /// Nothing fences an external step, so its undo may have overtaken it. Its report is then refused.
    pub fn ran_externally(&mut self, id: BranchId, reached: &mut Reached) {
        match &mut self.branches[id].effect {
            Effect::Undone => reached.add(Situation::ExternalStepOvertaken),
            effect => *effect = Effect::Applied,
        }
    }

    /// A branch that is not AT has been confirmed, delivered or undone.
    pub fn took_effect(&mut self, id: BranchId, action: Action, reached: &mut Reached) -> Judgement {
        let (decision, effect) = match action {
            Action::Commit => (Decision::Commit, Effect::Confirmed),
            _ => (Decision::Rollback, Effect::Undone),
        };
        let Branch { tx, kind, effect: before, stored, .. } = self.branches[id];
        let called_for = stored != Stored::No
            && self.transactions[tx].decision == Some(decision)
            && self.has_duty(&self.branches[id]);
        require!(Atomic, called_for, "B{id} is {effect:?}, which no stored decision calls for");
        let once = before == Effect::Applied || !kind.is_fenced();
        require!(Atomic, once, "B{id} is {effect:?} when it is {before:?}");
        self.branches[id].effect = effect;
        reached.add(match (kind, before, decision) {
            (Kind::Message, Effect::Confirmed, _) => Situation::MessageDeliveredAgain,
            (Kind::Message, ..) if self.forerunners(id).is_empty() => Situation::MessageDelivered,
            (Kind::Message, ..) => Situation::MessageFollowedConfirm,
            (_, Effect::Confirmed | Effect::Undone, _) => Situation::ExternalHandlerRepeated,
            (_, Effect::Pending, _) => Situation::UnknownStepCompensated,
            (Kind::Xa, _, Decision::Commit) => Situation::XaCommitted,
            (Kind::Xa, _, Decision::Rollback) => Situation::XaRolledBack,
            (.., Decision::Commit) => Situation::Confirmed,
            _ if self.forerunners(id).is_empty() => Situation::Compensated,
            _ => Situation::CompensatedInTurn,
        });
        Ok(())
    }
}
