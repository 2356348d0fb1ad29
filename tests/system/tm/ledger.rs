//! The smallest resource manager: a row is a branch, and undoing it forgets it.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use tutti_tm::{
    Client, Error,
    participant::{Resource, Results, Serving},
    v1::{self, Action, Verdict},
};
use uuid::Uuid;

#[derive(Clone)]
pub struct Ledger {
    book: Arc<Book>,
    name: String,
    _serving: Arc<Serving>,
}

struct Book {
    rows: Mutex<HashSet<Vec<u8>>>,
    undo: Mutex<Verdict>,
    undo_orders: AtomicUsize,
}

impl Ledger {
    pub fn new(tc: &Client) -> Self {
        let book =
            Arc::new(Book { rows: Mutex::default(), undo: Verdict::Done.into(), undo_orders: 0.into() });
        let name = Uuid::new_v4().to_string();
        Self { _serving: tc.serve(&name, book.clone()).into(), book, name }
    }

    /// The same resource, served through `tc`.
    pub fn also_on(&self, tc: &Client) -> Self {
        Self { _serving: tc.serve(&self.name, self.book.clone()).into(), ..self.clone() }
    }

    pub async fn write(&self) -> Result<(), Error> {
        let context = tutti_tm::current().expect("a global scope");
        context.ensure_open()?;
        let (xid, branch_id) = (context.xid().to_string(), Uuid::new_v4().as_bytes().to_vec());
        let resource = self.name.clone();
        let request = v1::RegisterRequest {
            xid: xid.clone(),
            branch_id: branch_id.clone(),
            resource,
            ..Default::default()
        };
        context.note_branch();
        // Before registering, as an undo may overtake the reply.
        self.book.rows.lock().unwrap().insert(branch_id.clone());
        if let Err(error) = context.client().register(request).await {
            self.book.rows.lock().unwrap().remove(&branch_id);
            return Err(error);
        }
        context.client().report(v1::ReportRequest { xid, branch_id, committed: true, ..Default::default() });
        Ok(())
    }

    pub fn rows(&self) -> usize {
        self.book.rows.lock().unwrap().len()
    }

    pub fn undo_orders(&self) -> usize {
        self.book.undo_orders.load(SeqCst)
    }

    pub fn answer_undo_with(&self, verdict: Verdict) {
        *self.book.undo.lock().unwrap() = verdict;
    }
}

impl Resource for Book {
    fn carry_out(&self, orders: Vec<v1::Order>, results: Results) {
        for order in orders {
            let undo = order.action() == Action::Rollback;
            self.undo_orders.fetch_add(undo.into(), SeqCst);
            let verdict = if undo { *self.undo.lock().unwrap() } else { Verdict::Done };
            if undo && verdict == Verdict::Done {
                self.rows.lock().unwrap().remove(&order.branch_id);
            }
            let v1::Order { xid, branch_id, action, .. } = order;
            let message = "as the test asked".into();
            results.send(v1::OrderResult {
                xid,
                branch_id,
                action,
                verdict: verdict.into(),
                message,
                conflicts: vec![],
                ..Default::default()
            });
        }
    }
}
