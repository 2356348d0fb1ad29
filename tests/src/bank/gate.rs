//! Holds a transfer at a chosen step, inside the tellers' own code, so that a test can strike just then.

use std::{collections::HashMap, io};

use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};

/// A moment in a transfer. Legs count from zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Moment {
    /// The leg's teller has been called, and has done nothing.
    Before(usize),
    /// The leg has made its change. If that is in a local transaction, the branch is not registered yet.
    Inside(usize),
    /// The leg's phase one is over, and its teller has not answered.
    After(usize),
    /// Every leg is booked, and the owner has not decided.
    Deciding,
    /// The leg's confirm, cancel, compensation or message handler has made its change, and has not returned.
    Finishing(usize),
}

/// Where an order is to wait. It travels with the order, and is stored with its branches.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pause {
    moment: Moment,
    order: i64,
    port: u16,
}

/// In a teller: waits until the gate lets it pass, if this is the moment of the `pause`.
pub async fn reach(pause: Option<Pause>, moment: Moment) -> io::Result<()> {
    let Some(Pause { order, port, .. }) = pause.filter(|pause| pause.moment == moment) else { return Ok(()) };
    let mut gate = TcpStream::connect(("127.0.0.1", port)).await?;
    gate.write_i64(order).await?;
    gate.read_to_end(&mut Vec::new()).await.map(drop)
}

/// It lasts as long as the runtime.
pub struct Gate {
    port: u16,
    /// Those who wait, for each order that is held. Closing a connection lets its teller pass.
    held: watch::Sender<HashMap<i64, Vec<TcpStream>>>,
}

impl Gate {
    pub async fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let gate = Self { port: listener.local_addr()?.port(), held: watch::Sender::default() };
        let held = gate.held.clone();
        tokio::spawn(async move {
            while let Ok((mut teller, _)) = listener.accept().await {
                let Ok(order) = teller.read_i64().await else { continue };
                held.send_modify(|held| {
                    if let Some(waiting) = held.get_mut(&order) {
                        waiting.push(teller);
                    }
                });
            }
        });
        Ok(gate)
    }

    pub fn hold(&self, order: i64, moment: Moment) -> Pause {
        self.held.send_modify(|held| drop(held.insert(order, Vec::new())));
        Pause { moment, order, port: self.port }
    }

    pub async fn reached_by(&self, order: i64) {
        let mut held = self.held.subscribe();
        let reached = held.wait_for(|held| held.get(&order).is_some_and(|waiting| !waiting.is_empty()));
        drop(reached.await.expect("the gate has the sender"));
    }

    /// Lets every order that is held pass, now and when a handler is run again.
    pub fn open(&self) {
        self.held.send_modify(HashMap::clear);
    }
}
