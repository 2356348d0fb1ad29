//! The `tutti` program and its data folder: a full disk, damage, backups, and stores of earlier releases.

mod fixtures;

use std::{fs, path::Path, process::Command};

use tempfile::TempDir;
use tonic::{Status, transport::Channel};
use tutti_proto::v1::{coordinator_client::CoordinatorClient, *};

use crate::process::{Process, serve};

type Client = CoordinatorClient<Channel>;

async fn connect(process: &Process) -> Client {
    CoordinatorClient::new(Channel::from_shared(process.url.clone()).unwrap().connect().await.unwrap())
}

async fn start(data_dir: &Path) -> (Process, Client) {
    let process = Process::start(&mut serve(data_dir)).unwrap();
    let client = connect(&process).await;
    (process, client)
}

fn stop(mut process: Process) {
    let id = process.child.id().to_string();
    assert!(Command::new("/bin/sh").args(["-c", "kill -TERM $0", &id]).status().unwrap().success());
    assert!(process.wait().success(), "{}", process.log());
}

fn copy_store(from: &Path) -> TempDir {
    let to = TempDir::new().unwrap();
    fs::create_dir(to.path().join("store")).unwrap();
    for file in fs::read_dir(from.join("store")).unwrap().map(Result::unwrap) {
        fs::write(to.path().join("store").join(file.file_name()), fs::read(file.path()).unwrap()).unwrap();
    }
    to
}

async fn status(client: &mut Client, xid: &str) -> Outcome {
    client.status(StatusRequest { xid: xid.into() }).await.unwrap().into_inner()
}

fn lock_on(key: String) -> Vec<LockSet> {
    vec![LockSet { table: "accounts".into(), keys: vec![key], ..Default::default() }]
}

/// What the coordinator has acknowledged: each XID, and the states that it may now be in.
#[derive(Default)]
struct Told(Vec<(String, Vec<State>)>);

impl Told {
    /// Leaves a transaction open, committed or settled, in turn.
    async fn one_more(&mut self, client: &mut Client) -> Result<(), Status> {
        let turn = self.0.len();
        let begin = BeginRequest { timeout_ms: 3_600_000, ..Default::default() };
        let Begun { xid, secret, .. } = client.begin(begin).await?.into_inner();
        let commit = CommitRequest { xid: xid.clone(), secret };
        if turn % 3 == 2 {
            let state = client.commit(commit).await?.get_ref().state();
            self.0.push((xid, vec![state]));
            return Ok(());
        }
        let (branch_id, locks) = (vec![1; 16], lock_on(format!("{xid:3000}")));
        let report = ReportRequest {
            xid: xid.clone(),
            branch_id: branch_id.clone(),
            committed: true,
            ..Default::default()
        };
        let resource = "bank".into();
        client
            .register(RegisterRequest { xid: xid.clone(), branch_id, resource, locks, ..Default::default() })
            .await?;
        self.0.push((xid, vec![State::Active]));
        if turn % 3 == 1 {
            client.report(report).await?;
            self.0[turn].1.push(State::Committed);
            self.0[turn].1 = vec![client.commit(commit).await?.get_ref().state()];
        }
        Ok(())
    }

    async fn add(&mut self, client: &mut Client, count: usize) {
        for _ in 0..count {
            self.one_more(client).await.unwrap();
        }
    }

    async fn assert_kept(&self, client: &mut Client) {
        for (xid, states) in &self.0 {
            let state = status(client, xid).await.state();
            assert!(states.contains(&state), "{xid} is {state:?}, and should be one of {states:?}");
        }
    }
}

/// `tutti serve`, with writes failing past this many bytes of a file, as they do on a full disk.
fn cramped(data_dir: &Path, bytes: usize) -> Command {
    let (tutti, mut shell) = (serve(data_dir), Command::new("/bin/sh"));
    let script = format!("trap '' XFSZ; ulimit -f {}; exec \"$0\" \"$@\"", bytes / 512);
    shell.env_clear().args(["-c", &script]).arg(tutti.get_program()).args(tutti.get_args());
    shell
}

#[tokio::test]
async fn a_full_disk_stops_the_program_and_loses_nothing() {
    let (folder, mut told) = (TempDir::new().unwrap(), Told::default());
    let log = Process::start(&mut cramped(folder.path(), 2048)).err().unwrap();
    assert!(log.contains("cannot write") && log.contains("File too large"), "{log}");

    // Writes fail as the log grows, in the middle of a batch, and in a checkpoint.
    for (room, file) in [(100_000, "log"), (30_000, "log"), (300_000, "log"), (20_000, "checkpoint")] {
        let log = match Process::start(&mut cramped(folder.path(), room)) {
            Ok(mut process) => {
                let mut client = connect(&process).await;
                while told.one_more(&mut client).await.is_ok() {
                    assert!(told.0.len() < 2000, "the disk never filled");
                }
                assert_eq!(process.wait().code(), Some(1), "{}", process.log());
                assert!(process.log().contains("stopped, because the store failed"), "{}", process.log());
                process.log()
            }
            Err(log) => log,
        };
        let cause = format!("cannot write {}/store/{file}", folder.path().display());
        assert!(log.contains(&cause) && log.contains("File too large"), "with {room} bytes: {log}");

        let (_killed, mut client) = start(folder.path()).await;
        told.assert_kept(&mut client).await;
    }
    assert!(told.0.len() > 40);
}

#[tokio::test]
async fn damage_to_the_last_decision_before_a_stop_is_refused_by_name() {
    let (folder, mut told) = (TempDir::new().unwrap(), Told::default());
    let (process, mut client) = start(folder.path()).await;
    told.add(&mut client, 3).await;
    drop(client);
    tokio::task::spawn_blocking(|| stop(process)).await.unwrap();

    let path = folder.path().join("store/log");
    let mut log = fs::read(&path).unwrap();
    let id = tutti_proto::Xid::id_of(&told.0[2].0).unwrap().to_le_bytes();
    let at = log.windows(8).rposition(|window| window == id).unwrap();
    log[at] ^= 1;
    fs::write(&path, log).unwrap();
    let refusal = Process::start(&mut serve(folder.path())).err().unwrap();
    assert!(
        refusal.contains(&format!("it is damaged: {} has a broken write at byte", path.display())),
        "{refusal}"
    );
}

#[tokio::test]
async fn a_damaged_outcome_stops_the_program_and_is_never_called_unknown() {
    let (folder, mut told) = (TempDir::new().unwrap(), Told::default());
    let (process, mut client) = start(folder.path()).await;
    told.add(&mut client, 3).await;
    drop(process);
    let (mut process, mut client) = start(folder.path()).await;
    let mut paths = fs::read_dir(folder.path().join("store")).unwrap().map(|file| file.unwrap().path());
    let path = paths.find(|path| path.to_string_lossy().contains("/outcomes-")).unwrap();
    fs::write(&path, vec![0; fs::read(&path).unwrap().len()]).unwrap();

    client.status(StatusRequest { xid: told.0[2].0.clone() }).await.unwrap_err();
    assert_eq!(process.wait().code(), Some(1));
    assert!(process.log().contains(&format!("{} fails its checksum", path.display())), "{}", process.log());
}

#[tokio::test]
async fn a_backup_holds_what_was_acknowledged_before_it_and_nothing_later() {
    let (folder, mut before, mut after) = (TempDir::new().unwrap(), Told::default(), Told::default());
    let (process, mut client) = start(folder.path()).await;
    before.add(&mut client, 30).await;
    drop(process);
    let backup = copy_store(folder.path());
    let (_original, mut client) = start(folder.path()).await;
    after.add(&mut client, 3).await;

    let (_restored, mut client) = start(backup.path()).await;
    before.assert_kept(&mut client).await;
    for (xid, _) in &after.0 {
        assert_eq!(status(&mut client, xid).await.state(), State::Unknown);
    }
}
