//! Phase one's end: store the undo record, register the branch, commit locally, report.

use std::{sync::Arc, time::Duration};

use tracing::Instrument;
use tutti_proto::v1;
use tutti_sql::rows::UndoRecord;
use tutti_tm::Context;
use uuid::Uuid;

use crate::{
    Error,
    connection::Held,
    dialect::{CHUNK_BYTES, Dialect, Fence, NewUndo},
    locks::{Claim, Turn, millis},
    resource::Resource,
    telemetry,
};

/// How long a registration may take, beyond its lock wait, before the server may free the fence.
pub(crate) const REGISTRATION_ALLOWANCE: Duration = Duration::from_secs(20);

impl<'a> Fence<'a> {
    /// For a new branch, whose registration may `wait` for locks.
    pub(crate) fn new(context: &'a Context, wait: Duration) -> Self {
        // Ordered by time, so that the undo table's index grows at one end.
        Self {
            branch: Uuid::now_v7(),
            xid: context.xid().as_str(),
            idle_limit: wait + REGISTRATION_ALLOWANCE,
        }
    }
}

/// A local transaction that is ready to become a branch.
pub(crate) struct Branch<DB: Dialect> {
    pub resource: Arc<Resource<DB>>,
    pub context: Context,
    pub record: UndoRecord,
    /// Its id, if its statement has stored the record already.
    pub stored_as: Option<Uuid>,
    pub locks: Vec<v1::LockSet>,
    pub turn: Turn,
}

impl<DB: Dialect> Branch<DB> {
    /// Commits `held`'s transaction as this branch; after an error it is still open. Run it in a task of
    /// its own, so that cancellation cannot come between the registration and the commit.
    pub async fn commit(self, held: &mut Held<DB>) -> sqlx::Result<()> {
        let span = self.context.branch_span(&self.resource.id, v1::Mode::At);
        let result = self.register_and_commit(held).instrument(span.clone()).await;
        telemetry::branch_outcome(&result).record(&span);
        result
    }

    async fn register_and_commit(self, held: &mut Held<DB>) -> sqlx::Result<()> {
        let Self { resource, context, record, stored_as, locks, turn } = self;
        let xid = context.xid().as_str();
        let id = match stored_as {
            Some(id) => id,
            None => {
                let (fence, bytes) = (Fence::new(&context, turn.wait), record.to_bytes());
                drop(record);
                let chunks =
                    if bytes.is_empty() { vec![&bytes[..]] } else { bytes.chunks(CHUNK_BYTES).collect() };
                DB::store_undo(&mut resource.session(held, &resource.schema()), NewUndo { fence, chunks })
                    .await?;
                fence.branch
            }
        };

        context.ensure_open().map_err(Error::from)?;
        context.note_branch();
        let registration = resource.client.register(v1::RegisterRequest {
            xid: xid.to_owned(),
            branch_id: id.into(),
            resource: resource.id.clone(),
            mode: v1::Mode::At.into(),
            locks,
            wait_ms: millis(turn.wait),
            reservation: Claim::hand_over(turn.reservation),
            trace: String::new(),
            ..Default::default()
        });
        let result = match registration.await.inspect_err(|error| context.note_refusal(error)) {
            // A deferred constraint can make the commit wait for a row lock.
            Ok(()) => resource.watched(Some(&context), held.commit()).await,
            Err(refusal @ tutti_tm::Error::Refused(_)) => return Err(Error::from(refusal).into()),
            Err(unknown) => Err(Error::from(unknown).into()),
        };
        if result.is_err() {
            context.doom_now("a branch may have been registered, and its local commit was not confirmed");
        }
        let report = v1::ReportRequest {
            xid: xid.to_owned(),
            branch_id: id.into(),
            committed: result.is_ok(),
            ..Default::default()
        };
        context.report(report);
        result
    }
}
