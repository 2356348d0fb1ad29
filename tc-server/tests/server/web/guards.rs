//! Who may read and act.

use super::*;

const SECRET: &str = "4111-1111";

#[tokio::test]
async fn row_values_and_actions_need_an_operator_of_the_resource() {
    let site = Site::new();
    let [shop, ann, bob, viewer] = [
        "shop",
        "ann --role operator --resource db",
        "bob --role operator --resource other",
        "eve --role viewer",
    ]
    .map(|t| site.token(t));
    let tc = site.serve("--tokens tokens");
    let mut service = Stream::open(&tc, &shop).await;
    let xid = service.get_stuck("pay", "db/1", vec![conflict(SECRET, SECRET)]).await;
    let retry =
        async || json!({"action": "retry", "difference": Api(&tc, &ann).difference(&xid).await["id"]});
    let stay_stuck = async {
        let order = service.order().await;
        service.answer(&order, stuck(vec![conflict(SECRET, SECRET)]));
    };
    let (api, action) = (Api(&tc, &ann), retry().await);
    assert_eq!(tokio::join!(api.act(&xid, action), stay_stuck).0.0, 200);

    let with_values = [&format!("transactions/{xid}"), "locks", "audit"];
    for path in with_values.into_iter().chain(["transactions", "resources"]) {
        assert_eq!(Api(&tc, "").ask(path, None).await.0, 401, "{path}");
        assert_eq!(Api(&tc, &shop).ask(path, None).await.0, 403, "{path}");
        for (token, sees) in [(&viewer, false), (&bob, false), (&ann, with_values.contains(&path))] {
            assert_eq!(Api(&tc, token).get(path).await.to_string().contains(SECRET), sees, "{path}");
        }
    }
    for path in ["transactions", "locks"].map(|path| format!("{path}?key={SECRET}")) {
        assert_eq!(Api(&tc, &viewer).ask(&path, None).await.0, 403);
        assert_eq!(Api(&tc, &bob).get(&path).await["matched"], 0);
        assert_eq!(api.get(&path).await["matched"], 1);
    }

    let (active, discard) =
        (service.begin().await.xid, json!({"resource": "db/1", "branch": uuid::Uuid::nil().to_string()}));
    for token in [&shop, &viewer, &bob] {
        assert_eq!(Api(&tc, token).act(&xid, retry().await).await.0, 403);
        assert_eq!(Api(&tc, token).act(&active, json!({"action": "roll_back"})).await.0, 403);
        assert_eq!(Api(&tc, token).ask("orphans/discard", Some(&discard)).await.0, 403);
    }
    assert_eq!(api.get("audit").await["entries"].as_array().unwrap().len(), 1);
    assert!(!tc.log().contains(SECRET));
}

#[tokio::test]
async fn a_request_from_another_site_is_refused_even_without_tokens() {
    let site = Site::new();
    let tc = site.serve("");
    let mut service = Stream::open(&tc, "").await;
    let (api, xid) = (Api(&tc, ""), service.begin().await.xid);
    let (actions, roll_back) =
        (format!("/api/v1/transactions/{xid}/actions"), json!({"action": "roll_back"}));
    for (name, value) in [
        ("origin", "https://other.example"),
        ("origin", "null"),
        ("origin", "http://127.0.0.1:1"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("host", "other.example"),
        ("host", "127.0.0.1.other.example"),
    ] {
        for (path, body) in [("/api/v1/transactions", None), ("/metrics", None), (&actions, Some(&roll_back))]
        {
            let response = api.request(path, body).header(name, value).send().await.unwrap();
            assert_eq!(response.status(), 403, "{path} with {name}: {value}");
            assert!(!response.headers().contains_key("access-control-allow-origin"));
        }
    }
    // What a form can send, in a browser too old to say where it comes from.
    let form = api
        .request(&actions, Some(&roll_back))
        .headers([(http::header::CONTENT_TYPE, "text/plain".parse().unwrap())].into_iter().collect());
    assert_eq!(form.send().await.unwrap().status(), 415);
    let mut call = tonic::Request::new(v1::DoomRequest { xid: xid.clone(), reason: String::new() });
    call.metadata_mut().insert("origin", tc.url.parse().unwrap());
    let refusal =
        v1::coordinator_client::CoordinatorClient::new(channel(&tc).await).doom(call).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::PermissionDenied);
    assert_eq!(service.status(&xid).await.state(), v1::State::Active);

    let own = api.request(&actions, Some(&roll_back)).header("origin", &tc.url).send().await.unwrap();
    assert_eq!(own.status(), 200);
    assert!(own.headers()["content-security-policy"].to_str().unwrap().contains("frame-ancestors 'none'"));
}
