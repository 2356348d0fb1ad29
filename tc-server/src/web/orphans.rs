//! Undo rows and fence rows that no open transaction accounts for. Only a service can read them, so one is asked.

use std::time::Duration;

use axum::{
    Extension, Json,
    extract::{State, rejection::JsonRejection},
};
use foldhash::HashSet;
use http::StatusCode;
use serde::Deserialize;
use tokio::time::timeout;
use tutti_proto::{
    MAX_UNDO_ENTRIES, Xid,
    v1::{self, Order, UndoEntry, Verdict},
};
use uuid::Uuid;

use super::{Answer, Refusal, Shared, Web, Who, queries::Asked, stored};
use crate::core::view::{Action, ActionKind, Discard, Mode, Orphan, OrphanList};

const MAX_ORPHANS: usize = 1000;
const MAX_PAGES: usize = 100;
const SERVICE_PATIENCE: Duration = Duration::from_secs(40);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OrphanQuery {
    resource: String,
}

pub(super) async fn list(
    State(web): Shared,
    Extension(caller): Who,
    query: Asked<OrphanQuery>,
) -> Answer<OrphanList> {
    caller.principal.permit_looking()?;
    let (resource, _turn) = (query?.0.resource, web.questioning.lock().await);
    let (mut orphans, mut after) = (Vec::new(), Some(Uuid::nil()));
    for _ in 0..MAX_PAGES {
        let Some(last) = after.filter(|_| orphans.len() < MAX_ORPHANS) else { break };
        after = web.add_orphans(&resource, last, &mut orphans).await?;
    }
    let more = after.is_some() || orphans.len() > MAX_ORPHANS;
    orphans.truncate(MAX_ORPHANS);
    Ok(Json(OrphanList { mode: Mode::of_resource(&resource).0, orphans, more }))
}

pub(super) async fn discard(
    State(web): Shared,
    Extension(caller): Who,
    body: Result<Json<Discard>, JsonRejection>,
) -> Answer<Orphan> {
    let Json(Discard { resource, branch, note, by }) = body?;
    caller.principal.permit_acting(Some(&[&resource]))?;
    let id: Uuid =
        branch.parse().map_err(|_| Refusal::new(StatusCode::BAD_REQUEST, "the branch is not a UUID"))?;
    let (mut orphans, _turn) = (Vec::new(), web.questioning.lock().await);
    web.add_orphans(&resource, Uuid::from_u128(id.as_u128().saturating_sub(1)), &mut orphans).await?;
    let Some(orphan) = orphans.into_iter().find(|orphan| orphan.branch == id.to_string()) else {
        let cause = "the branch is no orphan: it has no rows in this resource, or its transaction is open";
        return Err(Refusal::new(StatusCode::CONFLICT, cause));
    };
    let note = Some(format!("branch {id}{}", note.map(|note| format!(": {note}")).unwrap_or_default()));
    let action =
        Action { action: ActionKind::Discard, difference: None, rows: None, resource: None, note, by };
    web.operate(&caller, orphan.xid.clone(), resource.clone(), action).await?;
    web.question(&resource, v1::Action::Forget, id).await?;
    Ok(Json(orphan))
}

impl Web {
    /// Adds the orphans of one page, and returns where the next page starts.
    async fn add_orphans(
        &self,
        resource: &str,
        after: Uuid,
        orphans: &mut Vec<Orphan>,
    ) -> Result<Option<Uuid>, Refusal> {
        let mut page = self.question(resource, v1::Action::List, after).await?;
        let next = page.last().filter(|_| page.len() >= MAX_UNDO_ENTRIES).map(|(id, _)| *id);
        // In whichever resource: a database that was renamed has another id, and its branches still need their rows.
        self.node.read(|core| {
            page.retain(|(_, entry)| !Xid::id_of(&entry.xid).is_ok_and(|tx| core.is_open(tx)));
        })?;
        if !page.is_empty() {
            // A transaction may have settled since its rows were listed. But then they were deleted first.
            stored(self.node.durable()).await?;
            let again = self.question(resource, v1::Action::List, after).await?;
            let remaining: HashSet<_> = again.into_iter().map(|(id, _)| id).collect();
            page.retain(|(id, _)| remaining.contains(id));
        }
        orphans.extend(page.into_iter().map(|(id, UndoEntry { xid, created_unix_ms, undone, .. })| Orphan {
            branch: id.to_string(),
            xid: xid[..xid.floor_char_boundary(256)].into(),
            created_ms: created_unix_ms,
            undone,
        }));
        Ok(next)
    }

    async fn question(
        &self,
        resource: &str,
        action: v1::Action,
        branch: Uuid,
    ) -> Result<Vec<(Uuid, UndoEntry)>, Refusal> {
        let order = Order {
            branch_id: branch.into(),
            resource: resource.into(),
            action: action.into(),
            ..Order::default()
        };
        let unserved =
            || Refusal::new(StatusCode::NOT_FOUND, "no connected service serves a resource with this id");
        let failed = |cause: &str| {
            Refusal::new(StatusCode::BAD_GATEWAY, format!("the resource's service failed: {cause}"))
        };
        match timeout(SERVICE_PATIENCE, self.node.question(order).ok_or_else(unserved)?).await {
            Ok(Ok(result)) if result.verdict() == Verdict::Done => {
                let entries = result.entries.into_iter().take(MAX_UNDO_ENTRIES);
                Ok(entries
                    .filter_map(|entry| Some((Uuid::from_slice(&entry.branch_id).ok()?, entry)))
                    .collect())
            }
            Ok(Ok(result)) => Err(failed(&result.message)),
            Ok(Err(_)) => Err(failed("it went away")),
            Err(_) => Err(failed("it did not answer in time")),
        }
    }
}
