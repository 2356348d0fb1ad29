//! What a caller with a good token may not do.

use tonic::Code;
use v1::{FaultCode, State};

use super::*;

/// Asserts that a request is denied on a session, and as a unary call.
async fn denied(tc: &Process, token: &str, request: Body) {
    let fault = Stream::open(tc, token).await.ask(request.clone()).await.unwrap_err();
    assert_eq!(fault.code(), FaultCode::Denied, "{request:?}: {fault}");
    if let Some(result) = call(&channel(tc).await, token, request.clone()).await {
        assert_eq!(result.unwrap_err().code(), Code::PermissionDenied, "{request:?}");
    }
}

fn answer(stream: &Stream, order: &v1::Order) {
    stream.answer(order, v1::OrderResult { verdict: v1::Verdict::Done.into(), ..Default::default() });
}

#[tokio::test]
async fn operators_and_viewers_take_no_part_in_transactions() {
    let site = Site::new();
    let [shop, ann, bob] = ["shop", "ann --role operator", "bob --role viewer"].map(|t| site.token(t));
    let tc = site.serve("--tokens tokens");
    let begun = Stream::open(&tc, &shop).await.begin().await;
    for token in [ann, bob] {
        for request in every_request(&begun, "db/1") {
            if !matches!(request, Body::Status(_)) {
                denied(&tc, &token, request).await;
            }
        }
        assert_eq!(Stream::open(&tc, &token).await.status(&begun.xid).await.state(), State::Active);
    }
}

#[tokio::test]
async fn a_limited_token_names_only_its_own_resources() {
    let site = Site::new();
    let token = site.token("shop --resource orders");
    let tc = site.serve("--tokens tokens");
    let mut shop = Stream::open(&tc, &token).await;
    let begun = shop.begin().await;
    for request in every_request(&begun, "stock/1") {
        if let Body::Serve(_) | Body::Register(_) | Body::Reserve(_) | Body::Check(_) | Body::Blocked(_) =
            request
        {
            denied(&tc, &token, request).await;
        }
    }
    // Its own database is open to it. A rollback would wait for somebody to undo the branch.
    for request in every_request(&begun, "orders/1") {
        if !matches!(request, Body::Doom(_) | Body::Rollback(_)) {
            shop.ask(request).await.unwrap();
        }
    }
    assert_eq!(shop.status(&begun.xid).await.state(), State::Committed);
}

#[tokio::test]
async fn an_xid_lets_its_holder_doom_and_never_decide() {
    let site = Site::new();
    let [owner, other] = ["owner", "other"].map(|name| site.token(name));
    let tc = site.serve("--tokens tokens");
    let (mut owner, mut joiner) = (Stream::open(&tc, &owner).await, Stream::open(&tc, &other).await);
    let v1::Begun { xid, secret, .. } = owner.begin().await;
    for secret in [vec![], secret[..15].to_vec(), joiner.begin().await.secret] {
        let commit = v1::CommitRequest { xid: xid.clone(), secret: secret.clone() };
        denied(&tc, &other, Body::Commit(commit)).await;
        denied(
            &tc,
            &other,
            Body::Rollback(v1::RollbackRequest { xid: xid.clone(), secret, reason: "".into() }),
        )
        .await;
    }
    assert_eq!(owner.status(&xid).await.state(), State::Active);
    joiner.ask(doom(&xid)).await.unwrap();
    assert_eq!(owner.status(&xid).await.state(), State::RolledBack);
}

#[tokio::test]
async fn nobody_speaks_for_a_branch_or_a_wait_in_a_resource_that_it_may_not_serve() {
    let site = Site::new();
    let [stock, orders] = ["stock --resource stock", "orders --resource orders"].map(|name| site.token(name));
    let tc = site.serve("--tokens tokens");
    let (mut owner, mut outsider) = (Stream::open(&tc, &stock).await, Stream::open(&tc, &orders).await);
    let v1::Begun { xid, secret, .. } = owner.begin().await;
    let register = branch(&xid, "stock/1");
    owner.ask(Body::Register(register.clone())).await.unwrap();
    for committed in [true, false] {
        let report = v1::ReportRequest {
            xid: xid.clone(),
            branch_id: register.branch_id.clone(),
            committed,
            ..Default::default()
        };
        denied(&tc, &orders, Body::Report(report)).await;
    }

    // Behind a branch's lock, so that it waits for as long as the test takes.
    let holder = owner.begin().await.xid;
    owner
        .ask(Body::Register(v1::RegisterRequest { locks: lock("k"), ..branch(&holder, "stock/1") }))
        .await
        .unwrap();
    let (reservation, resource) = (id(), "stock/1".into());
    let wait =
        v1::ReserveRequest { reservation, resource, locks: lock("k"), wait_ms: 600_000, xid: "".into() };
    owner.tell(Body::Reserve(wait.clone()));
    owner.ask(offer("stock/1")).await.unwrap();
    denied(&tc, &orders, Body::Cancel(v1::CancelRequest { id: wait.reservation.clone() })).await;
    let check =
        v1::CheckRequest { resource: "orders/1".into(), reservation: wait.reservation, ..Default::default() };
    denied(&tc, &orders, Body::Check(check)).await;

    // No report has counted, so the commit has to ask the database, and takes only its server's word.
    assert_eq!(outsider.ask(offer("stock/1")).await.unwrap_err().code(), FaultCode::Denied);
    owner.tell(Body::Commit(v1::CommitRequest { xid: xid.clone(), secret }));
    let probe = owner.order().await;
    assert_eq!(probe.action(), v1::Action::Probe);
    answer(&outsider, &probe);
    assert_eq!(outsider.status(&xid).await.state(), State::Active);
    answer(&owner, &probe);
    assert_eq!(owner.order().await.action(), v1::Action::Commit);
    assert_eq!(outsider.status(&xid).await.state(), State::Committed);
    assert!(outsider.orders.is_empty());
}

#[tokio::test]
async fn a_client_id_cannot_be_taken_over_by_another_principal() {
    let site = Site::new();
    let [first, second] = ["first", "second"].map(|name| site.token(name));
    let tc = site.serve("--tokens tokens");
    let (client_id, channel) = (id(), channel(&tc).await);
    let open = async |token| {
        let mut stream = Stream::open_as(channel.clone(), token, client_id.clone()).await.unwrap();
        stream.ask(offer("db/1")).await.unwrap();
        stream
    };
    let mut original = open(&first).await;
    let xid = original.begin().await.xid;
    original.ask(Body::Register(branch(&xid, "db/1"))).await.unwrap();

    // Orders go to the newest session of the client that registered.
    let (mut reconnected, mut namesake) = (open(&first).await, open(&second).await);
    original.ask(doom(&xid)).await.unwrap();
    namesake.status(&xid).await;
    assert!(namesake.orders.is_empty() && original.orders.is_empty());
    assert_eq!(reconnected.order().await.action(), v1::Action::Rollback);
}
