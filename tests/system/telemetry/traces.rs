//! Traces and logs. A subscriber and the `OTEL_` variables belong to a whole process, so each test runs itself
//! again as the traced program, and judges what that exports and prints.

use std::{convert::Infallible, env, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderMap, StatusCode},
    middleware::{Next, from_fn},
    routing::post,
};
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use sqlx::{ConnectOptions, Pool, Sqlite, sqlite::SqliteConnectOptions};
use tokio::{net::TcpListener, process::Command, time::timeout};
use tonic::transport::{Channel, Identity, Server, server::TcpIncoming};
use tonic_prost::ProstCodec;
use tower::service_fn;
use tracing::{Instrument, info, info_span, level_filters::LevelFilter};
use tracing_subscriber::{fmt, prelude::*};
use tutti_rm::{AtOptions, AtPool};
use tutti_tests::{Kind, PATIENCE, TestDb, TestTc};
use tutti_tm::{
    Call, HttpClient, JoinLayer, Propagate, otlp,
    participant::{BranchOutcome, Resource, Results},
    v1,
};

use super::collector::{Collector, text};

const CHILD: &str = "TUTTI_TEST_TRACED";
/// It is in SQL text, in rows and in a URL's path.
const SECRET: &str = "zq7marker";
const USERS_TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

/// Runs the test `name` as a process, and returns what it printed.
async fn run_again(name: &str, collector: &Collector, variables: &[(&str, &str)]) -> String {
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", &format!("telemetry::traces::{name}"), "--nocapture"]).kill_on_drop(true);
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"OTEL_")) {
        child.env_remove(name);
    }
    child
        .envs([(CHILD, "1"), ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url)])
        .envs(variables.iter().copied());
    let output = timeout(PATIENCE, child.output()).await.unwrap().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
    printed
}

fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

async fn traced(program: impl Future<Output = ()>) {
    let (layer, exporter) = match otlp::layer() {
        Ok(made) => made,
        Err(error) => return println!("no layer: {error}"),
    };
    let lines = fmt::layer().with_ansi(false).with_filter(LevelFilter::INFO);
    tracing_subscriber::registry().with(layer).with(lines).init();
    Box::pin(program).await;
    if let Err(error) = exporter.shutdown().await {
        println!("not flushed: {error}");
    }
}

/// A caller, and services over HTTP and gRPC that write to its database.
struct Shop {
    tc: TestTc,
    db: TestDb,
    pool: AtPool<Sqlite>,
    http: HttpClient,
    url: String,
    channel: Channel,
}

async fn write(pool: &AtPool<Sqlite>, who: &str) -> sqlx::Result<()> {
    info!("{who} writes");
    let sql = format!("UPDATE notes SET body = body || '{SECRET}' WHERE id = 1");
    sqlx::query(sqlx::AssertSqlSafe(sql)).execute(pool).await.map(drop)
}

impl Shop {
    async fn open() -> Self {
        // Or a slow report would add a probe to the trace.
        let tc = TestTc::start_with(|config| config.limits.probe_grace_ms = 60_000).await;
        let db = TestDb::new(Kind::Sqlite).await;
        db.execute("CREATE TABLE notes (id BIGINT PRIMARY KEY, body TEXT); INSERT INTO notes VALUES (1, '')")
            .await;
        // As sqlx logs any statement that is slow.
        let logged = db.url.parse::<SqliteConnectOptions>().unwrap().log_statements("warn".parse().unwrap());
        let options = AtOptions::new().lock_wait(Duration::from_millis(500));
        let pool = options.wrap(&tc.client, Pool::connect_with(logged).await.unwrap()).await.unwrap();

        let join = JoinLayer::new(&tc.connect().await);
        let web = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let grpc = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let [url, grpc_url] = [&web, &grpc].map(|it| format!("http://{}", it.local_addr().unwrap()));
        let writes = async |State(pool): State<AtPool<Sqlite>>| write(&pool, "the handler").await.unwrap();
        let echo = async |headers: HeaderMap| format!("{:?}", headers.get("traceparent"));
        // A layer of the user's, whose span knows nothing of the caller.
        let unaware =
            async |request: Request, next: Next| next.run(request).instrument(info_span!("request")).await;
        let routes = Router::new()
            .route("/write/{key}", post(writes))
            .route("/refuse", post(StatusCode::PAYMENT_REQUIRED))
            .route("/echo", post(echo));
        let routes = routes.with_state(pool.clone()).layer(join.clone()).layer(from_fn(unaware));
        tokio::spawn(axum::serve(web, routes).into_future());
        let served = pool.clone();
        let methods = service_fn(move |request| serve_grpc(served.clone(), request));
        tokio::spawn(Server::builder().layer(join).serve_with_incoming(methods, TcpIncoming::from(grpc)));

        let http = tutti_tm::http_client(reqwest::Client::builder().no_proxy()).unwrap();
        Self { tc, db, pool, http, url, channel: Channel::from_shared(grpc_url).unwrap().connect_lazy() }
    }

    async fn write_everywhere(&self) -> anyhow::Result<()> {
        write(&self.pool, "the owner").await?;
        self.http.post(format!("{}/write/{SECRET}", self.url)).send().await?;
        let mut grpc = tonic::client::Grpc::new(Propagate::new(self.channel.clone()));
        grpc.ready().await.unwrap();
        let codec = ProstCodec::<(), ()>::default();
        grpc.unary(tonic::Request::new(()), "/Notes/Write".parse()?, codec).await?;
        let pool = self.pool.clone();
        Ok(tutti_tm::spawn(async move { write(&pool, "the task").await }).await??)
    }

    /// Runs `body` as a transaction under a span of the user's named `root`, until all has settled.
    async fn play(&self, root: &str, body: impl Future<Output = anyhow::Result<()>>) -> bool {
        let span = info_span!(parent: None, "root", otel.name = root);
        let result = self.tc.client.transaction(root, body).instrument(span).await;
        self.tc.settled(&[&self.db]).await;
        result.is_ok()
    }
}

/// It writes in its response's body, after the handler has returned.
async fn serve_grpc(
    pool: AtPool<Sqlite>,
    request: Request<tonic::body::Body>,
) -> Result<axum::http::Response<tonic::body::Body>, Infallible> {
    let method = service_fn(|_: tonic::Request<()>| {
        let pool = pool.clone();
        let reply =
            async move { write(&pool, "the stream").await.map_err(|e| tonic::Status::from_error(e.into())) };
        std::future::ready(Ok(tonic::Response::new(futures_util::stream::once(reply))))
    });
    Ok(tonic::server::Grpc::new(ProstCodec::<(), ()>::default()).server_streaming(method, request).await)
}

#[tokio::test]
async fn one_trace_covers_the_caller_its_callees_their_branches_and_phase_two() {
    if is_child() {
        return traced(async {
            let shop = Shop::open().await;
            assert!(shop.play("commit", shop.write_everywhere()).await);
            let refused = async {
                shop.write_everywhere().await?;
                shop.http.post(format!("{}/refuse", shop.url)).send().await?;
                Ok(())
            };
            assert!(!shop.play("rollback", refused).await);
        })
        .await;
    }
    let collector = Collector::start(None).await;
    let name = "one_trace_covers_the_caller_its_callees_their_branches_and_phase_two";
    let log = run_again(name, &collector, &[("OTEL_SERVICE_NAME", "orders")]).await;

    let commit = "\
commit
  transaction committed
    branch done
      phase_two commit done
    call
      join
        branch done
          phase_two commit done
    call
      join
        branch done
          phase_two commit done
    branch done
      phase_two commit done
";
    assert_eq!(collector.tree("commit"), commit);
    let rollback = "\
rollback
  transaction rolled_back ERROR
    branch done
      phase_two rollback done
      phase_two forget done
    call
      join
        branch done
          phase_two rollback done
          phase_two forget done
    call
      join
        branch done
          phase_two rollback done
          phase_two forget done
    branch done
      phase_two rollback done
      phase_two forget done
    call ERROR
      join ERROR
";
    assert_eq!(collector.tree("rollback"), rollback);

    let spans = collector.spans();
    for owner in spans.iter().filter(|span| span.name == "transaction") {
        let xid = text(&owner.attributes, "xid").unwrap();
        for span in spans.iter().filter(|it| it.trace_id == owner.trace_id && !it.parent_span_id.is_empty()) {
            assert_eq!(text(&span.attributes, "xid"), Some(xid), "{span:?}");
            let kind = match &*span.name {
                "call" => SpanKind::Client,
                "join" => SpanKind::Server,
                _ => SpanKind::Internal,
            };
            assert_eq!(span.kind(), kind, "{span:?}");
            // The owner's span lasts until the rollback is over.
            let undoes = text(&span.attributes, "action") == Some("rollback");
            assert!(!undoes || span.end_time_unix_nano <= owner.end_time_unix_nano);
        }
        for who in ["the owner", "the handler", "the stream", "the task"] {
            let is_it = |line: &str| line.ends_with(&format!("{who} writes")) && line.contains(xid);
            assert!(log.lines().any(is_it), "no line of {who} has {xid}:\n{log}");
        }
    }
    let received = collector.received();
    assert_eq!(text(&received[0].resource.as_ref().unwrap().attributes, "service.name"), Some("orders"));
    assert!(log.contains(SECRET), "sqlx logged no statement");
    assert!(!format!("{received:?}").contains(SECRET));
}

#[tokio::test]
async fn a_users_own_traceparent_is_left_alone_and_none_goes_outside() {
    if is_child() {
        return traced(async {
            let shop = Shop::open().await;
            let calls = async {
                let echo = || shop.http.post(format!("{}/echo", shop.url));
                for own in [format!("00-{USERS_TRACE}-b7ad6b7169203331-01"), "nonsense".into()] {
                    let seen = echo().header("traceparent", &own).send().await?.text().await?;
                    assert_eq!(seen, format!("Some({own:?})"));
                }
                assert_eq!(echo().with_extension(Call::Outside).send().await?.text().await?, "None");
                // An inner layer finds that the outer one has followed the caller already.
                let nested = Router::new().route("/", post(())).layer(JoinLayer::new(&shop.tc.client));
                let nested = Propagate::new(nested.layer(JoinLayer::new(&shop.tc.client)));
                let request = Request::post("/").body(axum::body::Body::empty())?;
                tower::ServiceExt::oneshot(nested, request).instrument(info_span!("direct")).await.unwrap();
                Ok(())
            };
            assert!(shop.play("own", calls).await);
        })
        .await;
    }
    let collector = Collector::start(None).await;
    run_again("a_users_own_traceparent_is_left_alone_and_none_goes_outside", &collector, &[]).await;
    let tree = "own\n  transaction committed\n    call\n    call\n    direct\n      call\n      join\n        join\n";
    assert_eq!(collector.tree("own"), tree);
    let spans = collector.spans();
    let followers = spans.iter().filter(|span| hex::encode(&span.trace_id) == USERS_TRACE);
    let followers: Vec<_> = followers.map(|span| (&*span.name, hex::encode(&span.parent_span_id))).collect();
    assert_eq!(followers, [("join", "b7ad6b7169203331".into())]);
}

/// A kind of branch that runs the user's code in phase two.
struct Confirmer;

impl Resource for Confirmer {
    fn carry_out(&self, orders: Vec<v1::Order>, results: Results) {
        for order in orders {
            results.span(&order).in_scope(|| info_span!("confirm").in_scope(|| info!("confirming")));
            let v1::Order { xid, branch_id, action, .. } = order;
            let verdict = v1::Verdict::Done.into();
            results.send(v1::OrderResult { xid, branch_id, action, verdict, ..Default::default() });
        }
    }
}

#[tokio::test]
async fn lock_waits_and_other_kinds_of_branch_are_traced() {
    if is_child() {
        return traced(async {
            let shop = Shop::open().await;
            let _serving = shop.tc.client.serve("custom", Arc::new(Confirmer));
            let body = async {
                let context = tutti_tm::current().unwrap();
                let span = context.branch_span("custom", v1::Mode::At);
                let (xid, branch_id) = (context.xid().to_string(), Vec::from(uuid::Uuid::new_v4()));
                let report = v1::ReportRequest {
                    xid: xid.clone(),
                    branch_id: branch_id.clone(),
                    committed: true,
                    ..Default::default()
                };
                let request =
                    v1::RegisterRequest { xid, branch_id, resource: "custom".into(), ..Default::default() };
                context.client().register(request).instrument(span.clone()).await?;
                context.report(report);
                BranchOutcome::Done.record(&span);
                Ok(())
            };
            assert!(shop.play("custom", body).await);

            let holder = shop.tc.client.begin("holder").await.unwrap();
            holder.scope(write(&shop.pool, "the holder")).await.unwrap();
            let waits = async {
                write(&shop.pool, "the waiter").await.unwrap_err();
                Ok(holder.commit().await?)
            };
            assert!(shop.play("waiter", waits).await);
        })
        .await;
    }
    let collector = Collector::start(None).await;
    let log = run_again("lock_waits_and_other_kinds_of_branch_are_traced", &collector, &[]).await;
    let tree =
        "custom\n  transaction committed\n    branch done\n      phase_two commit done\n        confirm\n";
    assert_eq!(collector.tree("custom"), tree);
    assert!(log.lines().any(|line| line.ends_with("confirming") && line.contains("phase_two{xid=")), "{log}");
    let tree = "waiter\n  transaction committed\n    branch locked\n    lock_wait lock_timeout ERROR\n";
    assert_eq!(collector.tree("waiter"), tree);
}

#[tokio::test]
async fn the_standard_variables_are_obeyed_or_refused_by_name() {
    if is_child() {
        return traced(async { drop(info_span!("lone")) }).await;
    }
    let name = "the_standard_variables_are_obeyed_or_refused_by_name";
    let collector = Collector::start(None).await;
    for (variable, value, complaint) in [
        ("OTEL_SDK_DISABLED", "true", None),
        ("OTEL_TRACES_SAMPLER", "always_off", None),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf", Some("only \"grpc\"")),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://no url", Some("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")),
    ] {
        let log = run_again(name, &collector, &[(variable, value)]).await;
        assert!(complaint.map_or(!log.contains("no layer"), |text| log.contains(text)), "{variable}: {log}");
        assert_eq!(collector.spans(), [], "{variable}");
    }

    let [ours, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let secure =
        Collector::start(Some(Identity::from_pem(ours.cert.pem(), ours.signing_key.serialize_pem()))).await;
    let trusted = tempfile::NamedTempFile::new().unwrap();
    let trust = ("SSL_CERT_FILE", trusted.path().to_str().unwrap());
    std::fs::write(&trusted, other.cert.pem()).unwrap();
    let log = run_again(name, &secure, &[trust, ("OTEL_EXPORTER_OTLP_TIMEOUT", "3000")]).await;
    let complains = |line: &str| line.contains("ERROR") && line.contains("certificate");
    assert!(secure.spans().is_empty() && log.lines().any(complains), "{log}");
    std::fs::write(&trusted, ours.cert.pem()).unwrap();
    run_again(name, &secure, &[trust]).await;
    assert_eq!(secure.tree("lone"), "lone\n");
}
