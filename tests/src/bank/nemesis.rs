//! Strikes processes and connections, in an order that a seed fixes.

use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{sleep, timeout};

use super::{
    audit::Progress,
    customers::Customers,
    world::{Role, Target, World},
};
use crate::{PATIENCE, relay::Line};

/// The most faults that are in force at once.
const AT_ONCE: usize = 4;
/// How long a fault waits for traffic. One that strikes while every customer is stuck interrupts nothing.
const AMBUSH: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy)]
enum Blow {
    Kill,
    Pause,
    Break(Line),
}

const BLOWS: [Blow; 5] =
    [Blow::Kill, Blow::Pause, Blow::Break(Line::Down), Blow::Break(Line::Stalled), Blow::Break(Line::OneWay)];

struct Fault {
    /// The least time since the one before.
    after: Duration,
    length: Duration,
    blow: Blow,
    role: Role,
    /// Chooses among the targets of that role.
    choice: usize,
}

/// Strikes for `length`, and at least once in each way. On a slow machine it goes on for somewhat longer,
/// until the `required` transfers have been made meanwhile.
/// Returns the kind of each fault, once all are healed.
pub async fn run(
    world: &World,
    customers: &Customers,
    rng: Rng,
    length: Duration,
    required: Progress,
) -> Result<Vec<String>> {
    let began = Instant::now();
    let enough = || customers.progress().reaches(&required);
    let goes_on = || began.elapsed() < if enough() { length } else { length + PATIENCE * 2 };
    let roles: Vec<_> = [Role::Coordinator, Role::Service, Role::Database]
        .into_iter()
        .filter(|&role| world.processes.iter().any(|process| process.role == role))
        .collect();
    let ways = roles.len() * BLOWS.len();
    let due = stream::iter(schedule(rng, roles, length)).then(async |fault| {
        sleep(fault.after).await;
        let _ = timeout(AMBUSH, customers.next_commit()).await;
        fault
    });
    let due = due.enumerate().take_while(|&(number, _)| std::future::ready(number < ways || goes_on()));
    let struck = due.map(|(_, fault)| fault.strike(world, began));
    let kinds = struck.buffer_unordered(AT_ONCE).try_collect().await?;
    for process in &world.processes {
        process.it.lock().await.revive()?;
    }
    Ok(kinds)
}

/// Deals every kind of fault once before any comes again, so that a short run meets them all.
fn schedule(mut rng: Rng, roles: Vec<Role>, run: Duration) -> impl Iterator<Item = Fault> {
    let mut deck = Vec::new();
    std::iter::repeat_with(move || {
        if deck.is_empty() {
            deck.extend(roles.iter().flat_map(|&role| BLOWS.map(|blow| (blow, role))));
            rng.shuffle(&mut deck);
        }
        let (blow, role) = deck.pop().expect("it has just been filled");
        let millis = match rng.u8(..100) {
            0..40 => rng.u64(..300),
            40..85 => rng.u64(300..2_000),
            85..98 => rng.u64(2_000..6_000),
            // Past the pings' limit, and that of an idle branch.
            _ => rng.u64(16_000..30_000),
        };
        let after = Duration::from_millis(rng.u64(..2_400));
        Fault { after, length: Duration::from_millis(millis).min(run / 8), blow, role, choice: rng.usize(..) }
    })
}

impl Fault {
    async fn strike(self, world: &World, began: Instant) -> Result<String> {
        let kind = self.kind();
        let announce = |name: &str| {
            println!("{:7.1}s  {kind}: {name}, {:.1?}", began.elapsed().as_secs_f64(), self.length)
        };
        if let Blow::Break(line) = self.blow {
            let target = self.choose(&world.relays);
            let relay = target.it.lock().await;
            announce(&target.name);
            relay.set(line).await;
            sleep(self.length).await;
            if line == Line::OneWay {
                // TCP never carries on after a gap.
                relay.set(Line::Down).await;
            }
            relay.set(Line::Up).await;
            return Ok(kind);
        }
        let target = self.choose(&world.processes);
        let mut process = target.it.lock().await;
        announce(&target.name);
        match self.blow {
            Blow::Kill => process.kill().await,
            _ => drop(process.pause()),
        }
        sleep(self.length).await;
        process.resume();
        process.revive()?;
        Ok(kind)
    }

    fn choose<'a, T>(&self, targets: &'a [Target<T>]) -> &'a Target<T> {
        let fitting: Vec<_> = targets.iter().filter(|target| target.role == self.role).collect();
        fitting[self.choice % fitting.len()]
    }

    fn kind(&self) -> String {
        let verb = match self.blow {
            Blow::Kill => "kill",
            Blow::Pause => "pause",
            Blow::Break(Line::Stalled) => "stall the line to",
            Blow::Break(Line::OneWay) => "lose the replies of",
            Blow::Break(_) => "cut the line to",
        };
        format!("{verb} a {:?}", self.role).to_lowercase()
    }
}
