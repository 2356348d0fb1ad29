//! Measures the embedded store alone, on Linux, in a new folder: `store_costs FOLDER [MINUTES]`.
//!
//! The clock is simulated: 60,000 transactions make a second. Ten minutes of them take 500 MB.

use std::{env, error::Error, fs, path::Path, time::Instant};

use tutti_proto::v1::{LockSet, Outcome, State};
use tutti_tc::{
    core::record::{Change, Decided, Opened, Record, Registered},
    store::{EmbeddedStore, Store},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Fallible<T = ()> = Result<T, Box<dyn Error>>;

const PER_SECOND: u64 = 60_000;
const KEEP_MS: u64 = 600_000;

fn id(serial: u64) -> i64 {
    fastrand::Rng::with_seed(serial).i64(1..)
}

fn opening(serial: u64, keys_per_branch: u64) -> impl Iterator<Item = Record> {
    let tx = id(serial);
    let opened = Opened { xid: format!("127.0.0.1:7091:{tx}"), secret: vec![7; 16], ..Default::default() };
    let branch = move |number| {
        let keys = (0..keys_per_branch).map(|key| format!("id={serial}-{number}-{key}")).collect();
        Change::Registered(Registered {
            branch_id: vec![number; 16],
            resource: "bank/7b6a5c1e-4a53-4d0e-9f43-0c1f6d6a2b11".into(),
            client_id: vec![9; 16],
            locks: vec![LockSet { table: "accounts".into(), keys, ..Default::default() }],
            ..Default::default()
        })
    };
    [Change::Opened(opened), branch(0), branch(1)]
        .into_iter()
        .map(move |change| Record { tx, change: Some(change) })
}

fn settled(serial: u64) -> Record {
    let outcome = Outcome { state: State::Committed.into(), settled: true, ..Default::default() };
    Record { tx: id(serial), change: Some(Change::Settled(outcome)) }
}

fn whole(serial: u64) -> impl Iterator<Item = Record> {
    let decided = Change::Decided(Decided { commit: true, ..Default::default() });
    opening(serial, 1).chain([Record { tx: id(serial), change: Some(decided) }, settled(serial)])
}

/// Runs `work` `count` times, and prints what each took.
fn measure(what: &str, count: u64, mut work: impl FnMut(u64) -> Fallible) -> Fallible {
    let cpu_ns = || -> Fallible<u64> {
        Ok(fs::read_to_string("/proc/thread-self/schedstat")?
            .split(' ')
            .next()
            .unwrap_or_default()
            .parse()?)
    };
    let (before, mut times) = (cpu_ns()?, Vec::new());
    for turn in 0..count {
        let started = Instant::now();
        work(turn)?;
        times.push(started.elapsed());
    }
    let cpu_us = (cpu_ns()? - before) as f64 / 1000.0 / count as f64;
    times.sort_unstable();
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default().trim();
    let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
    println!(
        "{what}: {cpu_us:.0} µs of CPU; median {median:.1?}, worst {worst:.1?}; peak memory so far {peak}"
    );
    Ok(())
}

fn start(what: &str, folder: &Path, now_ms: u64) -> Fallible<EmbeddedStore> {
    let mut store = None;
    measure(what, 1, |_| Ok(store.insert(EmbeddedStore::open(folder, now_ms)?).load().map(drop)?))?;
    Ok(store.ok_or("it did not start")?)
}

fn main() -> Fallible {
    let folder = env::args().nth(1).ok_or("name a new folder")?;
    let (folder, minutes) =
        (Path::new(&folder), env::args().nth(2).map_or(Ok(10), |text| text.parse::<u64>())?);
    fs::create_dir(folder)?;
    let (mut store, mut next) = (start("first start", folder, 0)?, 0);
    let mut write = |count: u64, records: fn(u64) -> Vec<Record>| -> Fallible {
        next += count;
        store.write((next - count..next).flat_map(records).collect())?;
        if next % PER_SECOND < count {
            store.expire(next / PER_SECOND * 1000, KEEP_MS)?;
        }
        Ok(())
    };
    measure("build the records of 30 transactions", 20_000, |turn| {
        std::hint::black_box(
            (turn..turn + 30).flat_map(|serial| Vec::from_iter(whole(serial))).collect::<Vec<_>>(),
        );
        Ok(())
    })?;
    measure("build and write 1 transaction", 6000, |_| write(1, |serial| whole(serial).collect()))?;
    measure("build and write 30 transactions", 39_800, |_| write(30, |serial| whole(serial).collect()))?;
    // As many outcomes to a checkpoint as whole transactions would give.
    let filler = |serial| {
        let tx = id(serial);
        let opened = Opened { name: "x".repeat(25_000), ..Default::default() };
        let padding = (serial % 100 == 0).then(|| Record { tx, change: Some(Change::Opened(opened)) });
        padding.into_iter().chain([settled(serial)]).collect()
    };
    measure("write 2,000 outcomes", (minutes * 60).saturating_sub(20).max(1) * 30, |_| write(2000, filler))?;
    drop(store);

    let now_ms = next / PER_SECOND * 1000;
    let mut store = start(&format!("start with {next} outcomes"), folder, now_ms)?;
    measure("find an outcome", 1000, |turn| {
        store.outcome(id(next - 1 - turn * (next.min(KEEP_MS * 60) / 1000)))?.ok_or("an outcome is gone")?;
        Ok(())
    })?;
    measure("find none", 1000, |turn| Ok(store.outcome(id(next + turn)).map(drop)?))?;
    for first in (next..next + 100_000).step_by(1000) {
        store.write((first..first + 1000).flat_map(|serial| opening(serial, 5)).collect())?;
    }
    drop(store);
    start("start with 100,000 open transactions and 1,000,000 locks", folder, now_ms).map(drop)
}
