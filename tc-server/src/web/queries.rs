//! The API's questions.

use axum::{
    Extension, Json,
    extract::{
        Path, Query, State,
        rejection::{PathRejection, QueryRejection},
    },
};
use http::StatusCode;
use serde::Deserialize;
use tutti_proto::{Xid, v1};

use super::{Answer, Refusal, Shared, Web, Who, stored};
use crate::{
    access::Principal,
    core::{
        LockSearch, Search,
        view::{
            self, AuditList, AuditQuery, Estate, LockList, LockQuery, Overview, TransactionList,
            TransactionQuery,
        },
    },
    node::unix_ms,
};

pub(super) type Asked<T> = Result<Query<T>, QueryRejection>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OverviewQuery {
    since_ms: Option<u64>,
}

pub(super) async fn overview(
    State(web): Shared,
    Extension(caller): Who,
    query: Asked<OverviewQuery>,
) -> Answer<Overview> {
    Ok(Json(Overview {
        version: env!("CARGO_PKG_VERSION").into(),
        now_ms: unix_ms(),
        started_ms: web.started_ms,
        caller: caller.principal.name.clone(),
        role: caller.principal.role.to_string(),
        stats: web.node.stats(),
        samples: web.samples.since(query?.since_ms.unwrap_or(0)),
    }))
}

/// Searching for a row would tell whether it exists.
fn permit_search(principal: &Principal, key: &Option<String>) -> Result<(), v1::Fault> {
    if key.is_some() { principal.permit_acting(Some(&[])) } else { principal.permit_looking() }
}

pub(super) async fn transactions(
    State(web): Shared,
    Extension(caller): Who,
    query: Asked<TransactionQuery>,
) -> Answer<TransactionList> {
    let (Query(query), sight) = (query?, |resource: &str| caller.principal.sees(resource));
    permit_search(&caller.principal, &query.key)?;
    let mut search = None;
    web.search(|core| {
        search.get_or_insert_with(|| Search::new(core, query.clone(), &sight)).step(core, &sight)
    })
    .await
}

pub(super) async fn transaction(
    State(web): Shared,
    Extension(caller): Who,
    xid: Result<Path<String>, PathRejection>,
) -> Answer<view::Transaction> {
    caller.principal.permit_looking()?;
    web.describe(&caller.principal, xid?.0).await
}

pub(super) async fn locks(
    State(web): Shared,
    Extension(caller): Who,
    query: Asked<LockQuery>,
) -> Answer<LockList> {
    let Query(query) = query?;
    permit_search(&caller.principal, &query.key)?;
    let mut search = LockSearch::new(query);
    web.search(|core| search.step(core, &|resource| caller.principal.sees(resource))).await
}

pub(super) async fn resources(State(web): Shared, Extension(caller): Who) -> Answer<Estate> {
    caller.principal.permit_looking()?;
    Ok(Json(web.node.estate()?))
}

pub(super) async fn audit(
    State(web): Shared,
    Extension(caller): Who,
    query: Asked<AuditQuery>,
) -> Answer<AuditList> {
    caller.principal.permit_looking()?;
    let Query(query) = query?;
    web.search(|core| Some(core.audit_trail(&query, &|resource| caller.principal.sees(resource)))).await
}

impl Web {
    pub(super) async fn describe(&self, principal: &Principal, xid: String) -> Answer<view::Transaction> {
        let id = Xid::id_of(&xid)?;
        if let Some(known) = self.node.read(|core| core.describe(id, &|resource| principal.sees(resource)))? {
            return self.truly(known).await;
        }
        let outcome = stored(self.node.outcome(xid.clone())).await??;
        let Some(&(state, _)) = view::State::ALL.iter().find(|(state, _)| outcome.state() == (*state).into())
        else {
            let cause = "the coordinator does not know this XID: its outcome has expired, or it never had a branch here";
            return Err(Refusal::new(StatusCode::NOT_FOUND, cause));
        };
        let (application, began_ms, decided_ms, problem) = Default::default();
        let (name, settled) = (String::new(), outcome.settled);
        let summary = view::Summary {
            xid,
            name,
            application,
            state,
            committed: state == view::State::Committed,
            settled,
            began_ms,
            decided_ms,
            branch_count: 0,
            problem,
        };
        let (deadline_ms, branches, timeline, differences, unserved) = Default::default();
        Ok(Json(view::Transaction {
            summary,
            reason: outcome.reason,
            deadline_ms,
            branches,
            timeline,
            differences,
            unserved,
        }))
    }
}
