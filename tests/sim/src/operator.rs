//! An operator, who attends to the branches that ask for it, and meddles with the rest.

use tutti_tc::core::{
    Operation,
    view::{Action, ActionKind},
};

use crate::{
    oracle::{BranchId, Sighting},
    scenario::pick,
    tasks::Sim,
    wire,
    world::{World, trace},
};

/// What failing handlers hold up never comes to rest by itself. What has stopped may be left.
async fn attend(sim: Sim, branch: BranchId) {
    loop {
        let longest_ms = sim.with(|w| pick(&mut w.rng, [50, 8000]));
        sim.sleep(|w| 1 + w.span(longest_ms)).await;
        if !sim.with(|w| w.oracle.asks_for_attention(branch)) {
            return;
        }
        sim.with(|w| w.look_at(branch));
    }
}

impl World {
    /// The disk says that the branch needs attention.
    pub fn page_operator(&mut self, branch: BranchId, failing: bool) {
        if failing || (self.scenario.operator_meddles && !self.one_in(4)) {
            self.spawn(None, |sim| attend(sim, branch));
        }
    }

    fn look_at(&mut self, branch: BranchId) {
        let sighting = self.oracle.sighting(branch);
        let mut shown = self.coordinator.node.iter().flat_map(|node| node.core.stuck_branches(sighting.tx));
        let difference = shown.find(|stuck| stuck.branch == sighting.number).map(|stuck| stuck.name());
        match self.rng.u8(..6) {
            _ if difference.is_none() => {}
            0 => {
                trace!(self, "the handler of B{branch} is mended");
                self.ailments.remove(&branch);
            }
            1 => self.act(sighting, ActionKind::Abandon, None),
            2 | 3 => self.act(sighting, ActionKind::Retry, difference),
            _ => self.act(sighting, ActionKind::Keep, difference),
        }
    }

    /// Acts on some open transaction, with or without reason. The coordinator refuses much of it.
    pub fn meddle(&mut self) {
        if let Some(branch) = self.rng.choice(self.oracle.open_branches()) {
            let kinds = [ActionKind::RollBack, ActionKind::Retry, ActionKind::Abandon, ActionKind::Abandon];
            let kind = pick(&mut self.rng, kinds);
            self.act(self.oracle.sighting(branch), kind, None);
        }
    }

    fn act(
        &mut self,
        Sighting { xid, resource, .. }: Sighting,
        kind: ActionKind,
        difference: Option<String>,
    ) {
        let id = self.unique();
        let resource = (kind == ActionKind::Abandon).then(|| wire::resource(resource));
        // The note finds the action's entry in the audit trail.
        let action =
            Action { action: kind, difference, rows: None, resource, note: Some(id.to_string()), by: None };
        self.take_operation(id, Operation { operator: "op".into(), xid, resource: String::new(), action });
    }
}
