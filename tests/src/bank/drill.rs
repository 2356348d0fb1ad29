//! The bank, for a test that holds transfers at chosen moments and strikes then. It panics on failure.

use std::{path::Path, thread, time::Duration};

use tempfile::TempDir;
use tutti_tm::{Client, Xid, v1::Outcome};

use super::{
    audit,
    books::Books,
    customers::Customers,
    gate::Gate,
    leftovers::{Leftovers, roll_back_prepared},
    order::{Leg, Order, Work},
    world::{Plan, World, within_patience},
};
pub use super::{
    gate::Moment,
    order::{Mode, Script, Told},
};
use crate::{PATIENCE, TestDb, relay::Line};

/// Each transfer has accounts of its own, so that none waits for another.
const MOST_TRANSFERS: i64 = 800;

/// A coordinator, and for database `n` the tellers `2n` and `2n + 1`, each in its own process.
pub struct Drill {
    world: World,
    customers: Customers,
    gate: Gate,
    tc: Client,
    folder: TempDir,
}

/// One of a drill's processes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victim {
    /// The coordinator.
    Coordinator,
    /// The teller of this number.
    Teller(usize),
}

/// A relay of the teller of this number.
#[derive(Clone, Copy, Debug)]
pub enum Link {
    /// To the coordinator.
    Coordinator(usize),
    /// To its database server.
    Database(usize),
}

/// A transfer that will wait at its moment until the drill lets it go on.
pub struct Transfer(Order);

impl Drill {
    /// `program` is `tutti-tests`. Await this and [`Self::revive`] on the test's own thread: the kernel ends each
    /// child when the thread that started it ends.
    pub async fn start(program: &Path, databases: &[TestDb]) -> Self {
        let folder = TempDir::with_prefix("tutti-drill.").unwrap();
        let plan =
            Plan { program: program.into(), accounts: MOST_TRANSFERS + 1, patience: PATIENCE, bare: false };
        let mut world = World::new(folder.path(), plan);
        for database in databases {
            world.borrow_database(database).await.unwrap();
        }
        world.open().await.unwrap();
        let (customers, tc) =
            (Customers::new(&world).unwrap(), Client::connect(&world.coordinator).await.unwrap());
        Self { world, customers, gate: Gate::start().await.unwrap(), tc, folder }
    }

    /// Writes out a transfer with a leg in each of these tellers and modes.
    pub fn prepare(
        &self,
        owner: usize,
        legs: &[(usize, Mode)],
        script: Script,
        moment: Moment,
        timeout: Duration,
    ) -> Transfer {
        let id = self.customers.next_id();
        assert!(id <= MOST_TRANSFERS);
        let pause = Some(self.gate.hold(id, moment));
        let leg =
            |(number, &(teller, mode))| Leg { pause, ..Leg::new(id, number, teller, mode, id, 1 << number) };
        let legs = legs.iter().enumerate().map(leg).collect();
        Transfer(Order { id, teller: owner, work: Work::Transfer(script), legs, timeout, pause })
    }

    /// Orders it, and waits for the owner's answer.
    pub async fn send(&self, transfer: &Transfer) -> Told {
        self.customers.send(transfer.0.clone()).await
    }

    /// Waits until it is held at its moment.
    pub async fn reached(&self, transfer: &Transfer) {
        self.gate.reached_by(transfer.0.id).await;
    }

    /// Lets every transfer go on.
    pub fn release(&self) {
        self.gate.open();
    }

    /// Breaks or mends a line.
    pub async fn set(&self, link: Link, line: Line) {
        let relay = match link {
            Link::Coordinator(teller) => &self.world.lines[teller].coordinator,
            Link::Database(teller) => {
                self.world.lines[teller].database.as_ref().expect("SQLite has no server")
            }
        };
        relay.set(line).await;
    }

    /// `kill -9`. All are stopped first, so that none sees another die.
    pub async fn kill(&self, victims: &[Victim]) {
        let process = |victim: &Victim| match *victim {
            Victim::Coordinator => self.world.processes[0].it.lock(),
            Victim::Teller(number) => self.world.processes[1 + number].it.lock(),
        };
        for victim in victims {
            process(victim).await.pause();
        }
        for victim in victims {
            process(victim).await.kill().await;
        }
    }

    /// Starts what was killed, and waits until it serves.
    pub async fn revive(&self) {
        for process in &self.world.processes {
            process.it.lock().await.revive().unwrap();
        }
        self.world.listens().await.unwrap();
    }

    /// Its XID, once it has begun.
    pub async fn xid(&self, transfer: &Transfer) -> Xid {
        let begun = self.world.journals().await.unwrap();
        begun.into_iter().find(|(order, _)| *order == transfer.0.id).expect("it has not begun").1
    }

    /// What the coordinator says of a transaction.
    pub async fn status(&self, xid: &Xid) -> Outcome {
        self.tc.status(xid).await.unwrap()
    }

    /// The coordinator's URL.
    pub fn coordinator(&self) -> &str {
        &self.world.coordinator
    }

    /// For the account of one of its legs: the balance, and what a try holds. Both are in multiples of the amount.
    pub async fn account(&self, transfer: &Transfer, leg: usize) -> [i64; 2] {
        let leg = &transfer.0.legs[leg];
        let sql = format!("SELECT balance, held FROM accounts WHERE id = {}", leg.row());
        self.world.databases[leg.database()].integers(&sql).await.unwrap()[0].map(|sum| sum / leg.amount)
    }

    /// Requires that no undo row, fence row, prepared transaction or open local transaction is left.
    pub async fn assert_tidy(&self, context: &str) {
        assert_eq!(Leftovers::find(&self.world).await.unwrap(), Leftovers::default(), "{context}");
    }

    /// The bank test's audit, of every transfer so far. It stops the coordinator.
    pub async fn audit(&self) {
        let books = Books::collect(&self.world, self.customers.receipts()).await.unwrap();
        assert!(audit::print_checks(&audit::of_books(&books)), "the audit failed");
    }
}

impl Drop for Drill {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        self.folder.disable_cleanup(true);
        eprintln!("The processes' logs are in {}", self.folder.path().display());
        self.world.processes.clear();
        // The test's own runtime cannot be entered from here.
        let tidy = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            // MariaDB lets go of a prepared transaction only once it has seen its session end.
            let is_tidy = within_patience(async || roll_back_prepared(&self.world).await.is_ok());
            std::io::Result::Ok(runtime.block_on(is_tidy))
        };
        if !matches!(thread::scope(|scope| scope.spawn(tidy).join()), Ok(Ok(true))) {
            eprintln!("could not roll back the prepared transactions");
        }
    }
}
