//! Phase one of the branches that have no database: external steps and messages.

use tutti_proto::v1::{RegisterRequest, ReportRequest, reply, request::Body};

use super::{Kind, Resource};
use crate::{
    client::ProcessId,
    situations::Situation,
    tasks::Sim,
    tm::Ending,
    wire,
    world::{World, trace},
};

/// The branch is registered first, since nothing else could tell that the step has started.
pub async fn run(sim: &Sim, process: ProcessId, xid: &str, resource: Resource) -> Ending {
    let branch = sim.with(|w| w.open_branch(xid, resource, &[]));
    let register = RegisterRequest {
        xid: xid.into(),
        branch_id: wire::branch_id(branch),
        resource: wire::resource(resource),
        mode: resource.kind.mode().into(),
        payload: wire::payload(branch, false).into(),
        ..Default::default()
    };
    match sim.ask(process, Body::Register(register), 0).await {
        Ok(reply::Body::Ack(_)) if resource.kind == Kind::Message => return Ending::Done,
        Ok(reply::Body::Ack(_)) => {}
        Ok(_) => return Ending::Failed,
        Err(_) => return Ending::InDoubt,
    }
    sim.sleep(World::latency).await;
    sim.with(|w| {
        trace!(w, "the external step B{branch} takes effect");
        w.oracle.ran_externally(branch, &mut w.reached);
    });
    sim.sleep(World::latency).await;
    let report = ReportRequest { xid: xid.into(), branch_id: wire::branch_id(branch), ..Default::default() };
    if sim.with(|w| w.strikes(w.scenario.bad_commits)) {
        sim.with(|w| w.reach(Situation::ExternalStepInDoubt));
        sim.with(|w| w.tell(process, Body::Report(report)));
        return Ending::InDoubt;
    }
    let report = ReportRequest { committed: true, payload: wire::payload(branch, true).into(), ..report };
    match sim.ask(process, Body::Report(report), 0).await {
        Ok(reply::Body::Ack(_)) => Ending::Done,
        _ => Ending::InDoubt,
    }
}
