//! The users' code that confirms, undoes and handles messages. Some of it fails.

use tutti_proto::v1::{Action, Verdict};

use super::Kind;
use crate::{
    oracle::BranchId,
    situations::Situation,
    world::{World, trace},
};

/// What is wrong with the handler of one branch. It outlasts the other faults.
#[derive(Debug, Clone, Copy)]
pub enum Ailment {
    FailsTimes(u32),
    /// Until an operator has it mended.
    FailsForEver,
    /// As when it cannot decode its payload.
    Refuses,
}

impl World {
    pub(super) fn draw_ailment(&mut self, branch: BranchId, kind: Kind) {
        if kind.has_handler() && self.strikes(self.scenario.ailing_handlers) {
            let times = self.rng.u32(1..=2 * self.scenario.limits.failures_for_attention);
            let ailment = match self.rng.u8(..4) {
                0 => Ailment::Refuses,
                1 => Ailment::FailsForEver,
                _ => Ailment::FailsTimes(times),
            };
            trace!(self, "FAULT the handler of B{branch} {ailment:?}");
            self.ailments.insert(branch, ailment);
        }
    }

    /// Confirms, delivers or compensates. For XA, which has no ailments, it commits or rolls back.
    pub(super) fn run_handler(&mut self, branch: BranchId, action: Action) -> Verdict {
        match self.ailments.get_mut(&branch) {
            None | Some(Ailment::FailsTimes(0)) => {}
            Some(Ailment::FailsTimes(left)) => {
                *left -= 1;
                return Verdict::Retry;
            }
            Some(Ailment::FailsForEver) => return Verdict::Retry,
            Some(Ailment::Refuses) => {
                self.reach(Situation::HandlerRefused);
                self.oracle.spoil(branch);
                return Verdict::Stuck;
            }
        }
        trace!(self, "{action:?} takes effect for B{branch}");
        let judgement = self.oracle.took_effect(branch, action, &mut self.reached);
        self.judge(judgement);
        Verdict::Done
    }
}
