//! The operator's commands: the real program against a real coordinator.

mod acting;
mod connecting;
mod looking;
mod modes;
mod text;

use std::process::{Command, Output};

use serde_json::{Value, json};
use tutti_proto::v1::{self, request::Body};

use crate::{process::Process, stage::*};

/// How a command ended.
#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Ran {
    async fn of(mut command: Command) -> Self {
        let output = in_time(tokio::task::spawn_blocking(move || command.output())).await;
        let Output { status, stdout, stderr } = output.unwrap().unwrap();
        let [out, err] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: status.code(), out, err }
    }

    /// It must have succeeded, and printed these parts in this order.
    #[track_caller]
    fn prints(&self, parts: &[&str]) -> &Self {
        assert_eq!(self.code, Some(0), "{self:?}");
        assert_has(&self.out, parts);
        self
    }

    #[track_caller]
    fn fails(&self, code: i32, cause: &str) -> &Self {
        assert!(self.code == Some(code) && self.err.contains(cause), "no {code} and {cause:?} in {self:?}");
        self
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// The parts must come in this order. A run of spaces in the text counts as one.
#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let squeezed = text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    parts.iter().fold(&*squeezed, |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("{part:?} is not in its place in:\n{text}")).1
    });
}

/// A coordinator, and the shell of the user `ann`, who has no terminal.
struct Shell {
    tc: Process,
    site: Site,
}

impl Shell {
    fn on(site: Site, flags: &str) -> Self {
        Self { tc: site.serve(flags), site }
    }

    /// Without credentials, and with a service.
    async fn open() -> (Self, Stream) {
        let shell = Self::on(Site::new(), "");
        let service = Stream::open(&shell.tc, "").await;
        (shell, service)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.site.command(line);
        command.env("TUTTI_URL", &self.tc.url).env("USER", "ann");
        command
    }

    async fn run(&self, line: &str) -> Ran {
        Ran::of(self.command(line)).await
    }

    async fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).await.prints(&[]).json()
    }

    /// Runs a command while the service plays its part. One that ends too early fails the test.
    async fn beside<T>(&self, line: &str, part: impl Future<Output = T>) -> (Ran, T) {
        let mut command = std::pin::pin!(self.run(line));
        tokio::select! {
            biased;
            played = part => (command.await, played),
            ran = &mut command => panic!("{line} did not wait for the service: {ran:?}"),
        }
    }

    async fn difference(&self, xid: &str) -> String {
        self.json(&format!("show {xid}")).await["differences"][0]["id"].as_str().unwrap().into()
    }
}

/// Answers every order as a database with these undo rows would, until the command ends. Returns the branches
/// that it was told to forget.
async fn with_undo_rows(
    shell: &Shell,
    service: &mut Stream,
    rows: &[v1::UndoEntry],
    line: &str,
) -> (Ran, Vec<Vec<u8>>) {
    let (mut command, mut forgotten) = (std::pin::pin!(shell.run(line)), Vec::new());
    loop {
        let order = tokio::select! {
            ran = &mut command => return (ran, forgotten),
            order = service.order() => order,
        };
        let mut result = v1::OrderResult { verdict: v1::Verdict::Done.into(), ..Default::default() };
        match (order.action(), &*order.resource) {
            (_, "broken/1") => {
                result = v1::OrderResult { message: "no\x1b[2J table".into(), ..Default::default() }
            }
            (v1::Action::List, "db/1") => result.entries = rows.into(),
            (v1::Action::List, _) => {}
            _ => forgotten.push(order.branch_id.clone()),
        }
        service.answer(&order, result);
    }
}
