//! A transfer with a branch of every kind survives `kill -9` of each process at each step.
//!
//! The processes are the bank test's. Each scene holds many transfers at once, every one at another moment, so one
//! kill strikes them all. The bank's audit then finds any effect that happened twice, or never, or in part.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use tutti_tc::core::view;
use tutti_tests::{
    Kind, PATIENCE, TestDb,
    bank::drill::{
        Drill, Link, Mode, Moment, Script, Transfer,
        Victim::{self, Coordinator, Teller},
    },
    eventually, on_databases,
    relay::Line,
};
use tutti_tm::{Xid, v1::State};

on_databases!([mysql, mariadb], kind: every_mode_survives_each_kill_beside_postgres);

// Each has a twin, with the next number: another instance on the same database.
const ON_POSTGRES: usize = 0;
const ON_MYSQL: usize = 2;
const OWNER: usize = 4;

/// The owner's own leg comes first, and the others alternate between the two services. AT comes last, so that its
/// undo begins with the decision.
const MODES: [Mode; 8] = [
    Mode::At,
    Mode::Tcc,
    Mode::Saga,
    Mode::ExternalTcc,
    Mode::ExternalSaga,
    Mode::Xa,
    Mode::Message,
    Mode::At,
];

/// Those with the owner come last: what it leaves undecided times out while the others go on.
const VICTIMS: [&[Victim]; 7] = [
    &[],
    &[Coordinator],
    &[Teller(ON_POSTGRES)],
    &[Teller(ON_MYSQL)],
    &[Teller(0), Teller(1), Teller(2), Teller(3)],
    &[Coordinator, Teller(0), Teller(1), Teller(2), Teller(3), Teller(4), Teller(5)],
    &[Teller(OWNER)],
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scene {
    /// The kill comes while each transfer waits at its moment.
    Waiting,
    /// The coordinator has stored a branch, and its teller has not heard so.
    Registered,
    /// The decision is stored, and its owner has not heard so. What phase two sends to the databases, such as
    /// XA's commit or AT's undo, arrives only after the kill.
    Decided,
    /// A handler of phase two has committed, and the coordinator has not heard so.
    Finished,
}

impl Scene {
    /// Where its transfers wait, and whether their owner means to commit.
    fn moments(self) -> Vec<(Moment, bool)> {
        let mut moments = Vec::new();
        if matches!(self, Self::Waiting | Self::Decided) {
            moments.extend([(Moment::Deciding, true), (Moment::Deciding, false)]);
        }
        for (leg, mode) in MODES.into_iter().enumerate() {
            let registers_first = matches!(mode, Mode::ExternalTcc | Mode::ExternalSaga | Mode::Message);
            let phase_one = match self {
                Self::Waiting if mode == Mode::Message => vec![Moment::Before(leg), Moment::After(leg)],
                Self::Waiting => vec![Moment::Before(leg), Moment::Inside(leg), Moment::After(leg)],
                Self::Registered if registers_first => vec![Moment::Before(leg)],
                Self::Registered => vec![Moment::Inside(leg)],
                Self::Decided | Self::Finished => Vec::new(),
            };
            // The owner's SQLite has one writer at a time, so a wait there would hold up every transfer.
            let phase_one = phase_one.into_iter().filter(|&moment| moment != Moment::Inside(0));
            moments.extend(phase_one.map(|moment| (moment, true)));
            let endings_with_a_handler: &[bool] = match mode {
                Mode::Tcc | Mode::ExternalTcc => &[true, false],
                Mode::Saga | Mode::ExternalSaga => &[false],
                Mode::Message => &[true],
                Mode::At | Mode::Xa => &[],
            };
            if matches!(self, Self::Waiting | Self::Finished) {
                moments
                    .extend(endings_with_a_handler.iter().map(|&commits| (Moment::Finishing(leg), commits)));
            }
        }
        moments
    }

    /// The lines that break before its transfers go on from their moments.
    fn broken_lines(self) -> Vec<(Link, Line)> {
        let to_coordinator = |line| (0..6).map(move |teller| (Link::Coordinator(teller), line)).collect();
        match self {
            Self::Waiting => Vec::new(),
            Self::Registered => to_coordinator(Line::OneWay),
            Self::Decided => vec![
                (Link::Coordinator(OWNER), Line::OneWay),
                (Link::Database(ON_POSTGRES), Line::Stalled),
                (Link::Database(ON_MYSQL), Line::Stalled),
            ],
            Self::Finished => to_coordinator(Line::Stalled),
        }
    }
}

/// One transfer of a scene.
struct Case {
    name: String,
    scene: Scene,
    moment: Moment,
    means_to_commit: bool,
    /// The owner dies before it decides, so the time-out ends it, unless a service that it was calling does.
    is_orphan: bool,
    /// The coordinator dies before it has a branch, and so before anything of it is stored.
    is_forgotten: bool,
    commits: bool,
    transfer: Transfer,
}

impl Case {
    /// `mirrored` swaps the services, so that each mode meets both databases.
    fn new(
        drill: &Drill,
        scene: Scene,
        victims: &[Victim],
        (moment, means_to_commit): (Moment, bool),
        mirrored: bool,
        orphans_timeout: Duration,
    ) -> Self {
        let teller = |leg: usize| match leg {
            0 => OWNER,
            _ if leg.is_multiple_of(2) == mirrored => ON_POSTGRES,
            _ => ON_MYSQL,
        };
        let (is_decided, is_call_broken) = match moment {
            Moment::Before(leg) | Moment::Inside(leg) | Moment::After(leg) => {
                (false, victims.contains(&Teller(teller(leg))))
            }
            Moment::Deciding => (scene == Scene::Decided, false),
            Moment::Finishing(_) => (true, false),
        };
        let is_orphan = !is_decided && victims.contains(&Teller(OWNER));
        let is_forgotten = moment == Moment::Before(0) && victims.contains(&Coordinator);
        let legs: Vec<_> = MODES.into_iter().enumerate().map(|(leg, mode)| (teller(leg), mode)).collect();
        let script = if means_to_commit { Script::Careful } else { Script::Fails };
        let timeout = if is_orphan { orphans_timeout } else { PATIENCE * 2 };
        Self {
            name: format!("{scene:?}, {moment:?}, {script:?}, mirrored: {mirrored}, killing {victims:?}"),
            scene,
            moment,
            means_to_commit,
            is_orphan,
            is_forgotten,
            commits: means_to_commit && !is_orphan && !is_forgotten && !is_call_broken,
            transfer: drill.prepare(OWNER, &legs, script, moment, timeout),
        }
    }

    /// Waits until it is where the kill is to find it, as the coordinator or the database shows.
    async fn await_window(&self, drill: &Drill, http: &reqwest::Client, xid: &Xid) {
        let decided = if self.means_to_commit { State::Committed } else { State::RollingBack };
        let is_in = async |state| {
            let outcome = drill.status(xid).await;
            (outcome.state(), outcome.settled) == (state, false)
        };
        let is_there = async || match (self.scene, self.moment) {
            (Scene::Registered, Moment::Before(leg) | Moment::Inside(leg)) => {
                let url = format!("{}/api/v1/transactions/{xid}", drill.coordinator());
                let shown = http.get(url).send().await.unwrap();
                shown.json::<view::Transaction>().await.unwrap().branches.len() == leg + 1
                    && is_in(State::Active).await
            }
            (Scene::Finished, Moment::Finishing(leg)) => {
                drill.account(&self.transfer, leg).await == [self.commits.into(), 0] && is_in(decided).await
            }
            (Scene::Decided, _) | (_, Moment::Finishing(_)) => is_in(decided).await,
            _ => is_in(State::Active).await,
        };
        eventually(&format!("it is in its window: {}", self.name), is_there).await;
    }

    async fn assert_ends(&self, drill: &Drill, xid: &Xid) {
        if self.is_forgotten {
            return assert_eq!(drill.status(xid).await.state(), State::Unknown, "{}", self.name);
        }
        eventually(&format!("{xid} is settled: {}", self.name), async || drill.status(xid).await.settled)
            .await;
        let outcome = drill.status(xid).await;
        let expected = if self.commits { State::Committed } else { State::RolledBack };
        assert_eq!(outcome.state(), expected, "{}: {outcome:?}", self.name);
        assert!(self.is_orphan || !outcome.timed_out, "{}: {outcome:?}", self.name);
    }
}

/// Returns its transfers, once each owner has answered or died.
async fn play(
    drill: &Drill,
    scene: Scene,
    victims: &[Victim],
    orphans_timeout: Duration,
) -> Vec<(Case, Xid)> {
    let both_ways = |moment| {
        [false, true].map(|mirrored| Case::new(drill, scene, victims, moment, mirrored, orphans_timeout))
    };
    let mut cases: Vec<_> = scene.moments().into_iter().flat_map(both_ways).collect();
    // The short time-outs start last.
    cases.sort_by_key(|case| case.is_orphan);
    let mut answers = FuturesUnordered::new();
    // A few at a time, so that none waits long for a connection.
    for cases in cases.chunks(4) {
        answers.extend(cases.iter().map(|case| async move { (case, drill.send(&case.transfer).await) }));
        let too_early = async {
            while let Some((case, told)) = answers.next().await {
                assert!(matches!(case.moment, Moment::Finishing(_)), "{} was told {told:?}", case.name);
            }
            std::future::pending().await
        };
        let reached = join_all(cases.iter().map(|case| drill.reached(&case.transfer)));
        tokio::select! {
            reached = tokio::time::timeout(PATIENCE, reached) => drop(reached.expect("a moment was not reached")),
            () = too_early => {}
        }
    }
    let xids = join_all(cases.iter().map(|case| drill.xid(&case.transfer))).await;

    for (link, line) in scene.broken_lines() {
        drill.set(link, line).await;
    }
    if scene != Scene::Waiting {
        drill.release();
    }
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    for (case, xid) in cases.iter().zip(&xids) {
        case.await_window(drill, &http, xid).await;
    }
    drill.kill(victims).await;
    let mut still_down = Vec::new();
    for (link, _) in scene.broken_lines() {
        if let Link::Coordinator(teller) = link {
            drill.set(link, Line::Down).await;
            // Or its transfers would go on to a service that is still starting.
            if scene == Scene::Registered && !victims.contains(&Teller(teller)) {
                still_down.push(link);
                continue;
            }
        }
        drill.set(link, Line::Up).await;
    }
    drill.revive().await;
    for link in still_down {
        drill.set(link, Line::Up).await;
    }
    drill.release();
    answers.count().await;
    cases.into_iter().zip(xids).collect()
}

async fn every_mode_survives_each_kill_beside_postgres(kind: Kind) {
    let databases = join_all([Kind::Postgres, kind, Kind::Sqlite].map(TestDb::new)).await;
    let drill = Drill::start(Path::new(env!("CARGO_BIN_EXE_tutti-tests")), &databases).await;
    let (mut orphans, mut longest_scene) = (Vec::new(), Duration::ZERO);
    for victims in VICTIMS {
        for scene in [Scene::Waiting, Scene::Registered, Scene::Decided, Scene::Finished] {
            // An orphan must not time out before its kill, however slow the machine is.
            let began = Instant::now();
            let cases = play(&drill, scene, victims, longest_scene * 2 + Duration::from_secs(5)).await;
            longest_scene = longest_scene.max(began.elapsed());
            println!("{} transfers in {scene:?}, killing {victims:?}", cases.len());
            for (case, xid) in cases {
                if case.is_orphan { orphans.push((case, xid)) } else { case.assert_ends(&drill, &xid).await }
            }
            // Now, since the next restart might clear up what this one left.
            if orphans.is_empty() {
                drill.assert_tidy(&format!("{scene:?}, killing {victims:?}")).await;
            }
        }
    }
    for (case, xid) in orphans {
        case.assert_ends(&drill, &xid).await;
    }
    drill.audit().await;
}
