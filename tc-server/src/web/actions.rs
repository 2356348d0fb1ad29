//! An operator's actions.

use std::time::{Duration, Instant};

use axum::{
    Extension, Json,
    extract::{
        Path, State,
        rejection::{JsonRejection, PathRejection},
    },
};
use http::StatusCode;
use tutti_proto::{
    Xid,
    v1::{Fault, FaultCode},
};

use super::{Answer, Refusal, Shared, Web, Who, stored};
use crate::{
    access::{Caller, Role},
    core::{
        Core, Operation,
        view::{Action, ActionKind, Transaction},
    },
};

/// How long the answer waits for the orders that an action has started.
const ORDER_PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);

pub(super) async fn act(
    State(web): Shared,
    Extension(caller): Who,
    xid: Result<Path<String>, PathRejection>,
    action: Result<Json<Action>, JsonRejection>,
) -> Answer<Transaction> {
    let (Path(xid), Json(action)) = (xid?, action?);
    if action.action == ActionKind::Discard {
        return Err(Refusal::new(StatusCode::BAD_REQUEST, "only an orphan can be discarded"));
    }
    let (id, started) = (Xid::id_of(&xid)?, Instant::now());
    web.operate(&caller, xid.clone(), String::new(), action).await?;
    while started.elapsed() < ORDER_PATIENCE && web.node.read(|core| core.is_finishing(id))? {
        tokio::time::sleep(POLL).await;
    }
    web.describe(&caller.principal, xid).await
}

impl Web {
    /// Returns once the action and its entry in the audit trail are durable.
    pub(super) async fn operate(
        &self,
        caller: &Caller,
        xid: String,
        resource: String,
        action: Action,
    ) -> Result<(), Refusal> {
        let principal = &caller.principal;
        let operator = match (principal.role, action.by.as_deref().map(str::trim)) {
            (Role::Unchecked, Some(by)) if !by.is_empty() => format!("{by} (unverified)"),
            _ => principal.name.clone(),
        };
        let permit = |core: &Core, Operation { xid, resource, action, .. }: &Operation| match action.action {
            // The body may have come long after the token was checked.
            _ if caller.revoked.is_cancelled() => Err(Fault::new(FaultCode::Denied, Caller::REVOKED)),
            ActionKind::RollBack => principal.permit_acting(None),
            ActionKind::Discard => principal.permit_acting(Some(&[resource])),
            _ => principal.permit_acting(Some(&core.resources_affected(xid, action))),
        };
        let (kind, shown_xid) = (action.action, xid.escape_debug().to_string());
        let operation = Operation { operator: operator.clone(), xid, resource, action };
        stored(self.node.operate(operation, permit)).await??;
        tracing::info!(xid = shown_xid, operator, action = %kind, "an operator acted");
        Ok(())
    }
}
