//! The HTTP side of the port: the API, its guards, the webhook, metrics, health and logs.

mod guards;
mod telemetry;

use reqwest::{RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tutti_proto::v1;

use crate::{process::Process, stage::*};

/// A caller of the API. An empty token stands for none.
struct Api<'a>(&'a Process, &'a str);

impl Api<'_> {
    fn request(&self, path: &str, body: Option<&Value>) -> RequestBuilder {
        let (client, url) =
            (reqwest::Client::builder().no_proxy().build().unwrap(), format!("{}{path}", self.0.url));
        let request = match body {
            Some(body) => client.post(url).json(body),
            None => client.get(url),
        };
        if self.1.is_empty() { request } else { request.bearer_auth(self.1) }
    }

    async fn ask(&self, path: &str, body: Option<&Value>) -> (StatusCode, Value) {
        let response = in_time(self.request(&format!("/api/v1/{path}"), body).send()).await.unwrap();
        (response.status(), response.json().await.unwrap())
    }

    async fn get(&self, path: &str) -> Value {
        let (status, body) = self.ask(path, None).await;
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    async fn act(&self, xid: &str, action: Value) -> (StatusCode, Value) {
        self.ask(&format!("transactions/{xid}/actions"), Some(&action)).await
    }

    async fn difference(&self, xid: &str) -> Value {
        self.get(&format!("transactions/{xid}")).await["differences"][0].take()
    }
}

#[tokio::test]
async fn a_stuck_rollback_is_found_read_and_resolved_and_the_action_outlives_a_kill() {
    let site = Site::new();
    let [shop, ann] = ["shop", "ann --role operator"].map(|t| site.token(t));
    let tc = site.serve("--tokens tokens");
    let xid = Stream::open(&tc, &shop).await.get_stuck("pay", "db/1", vec![conflict("7", "55")]).await;
    let shown = Api(&tc, &ann).difference(&xid).await;
    assert_eq!(
        shown["rows"][0]["columns"],
        json!([{"name": "balance", "before": "100", "written": "70", "now": "55"}])
    );
    drop(tc);

    let tc = site.serve("--tokens tokens");
    let (api, mut service) = (Api(&tc, &ann), Stream::open(&tc, &shop).await);
    service.ask(offer("db/1")).await.unwrap();
    assert_eq!(
        api.get("transactions?state=needs_attention&table=t&key=7").await["transactions"][0]["xid"],
        xid
    );
    let restore =
        json!({"action": "restore", "difference": shown["id"], "note": "a typo", "by": "somebody else"});
    let ((status, answer), order) = tokio::join!(api.act(&xid, restore.clone()), service.obey());
    assert_eq!((status, &answer["state"]), (StatusCode::OK, &json!("resolved")));
    assert_eq!(order.rulings, [v1::Ruling { fingerprint: conflict("7", "55").fingerprint, restore: true }]);
    assert_eq!(api.act(&xid, restore).await.0, 409);
    service.obey().await;
    eventually(async || service.status(&xid).await.settled).await;
    drop(tc);

    let tc = site.serve("--tokens tokens");
    let api = Api(&tc, &ann);
    assert_eq!(api.get(&format!("transactions/{xid}")).await["state"], "resolved");
    let entry = api.get("audit").await["entries"][0].take();
    assert_eq!([&entry["operator"], &entry["action"], &entry["note"]], ["ann", "restore", "a typo"]);
    assert_eq!(entry["rows"], shown["rows"]);
}

#[tokio::test]
async fn a_mistake_is_refused_with_its_cause() {
    let site = Site::new();
    let tc = site.serve("");
    let xid = Stream::open(&tc, "").await.begin().await.xid;
    let actions = format!("transactions/{xid}/actions");
    for (path, body, expected, cause) in [
        ("transactions?stat=active", None, 400, "stat"),
        ("transactions?state=stuck", None, 400, "needs_attention"),
        ("transactions/nonsense", None, 400, "XID"),
        ("transactions/tc:1:5", None, 404, "does not know"),
        ("orphans?resource=db/1", None, 404, "no connected service"),
        ("nothing", None, 404, "no such path"),
        (&actions, Some(json!({"action": "commit"})), 422, "roll_back"),
        (&actions, Some(json!({"action": "keep"})), 400, "must name the difference"),
        (&actions, Some(json!({"action": "roll_back", "note": "n".repeat(1025)})), 400, "note"),
    ] {
        let (status, answer) = Api(&tc, "").ask(path, body.as_ref()).await;
        assert!(
            status == expected && answer["error"].as_str().unwrap().contains(cause),
            "{path}: {status} {answer}"
        );
    }
    let (_, answer) = Api(&tc, "").act(&xid, json!({"action": "roll_back", "by": "ann"})).await;
    assert_eq!(answer["reason"], "stopped by the operator ann (unverified)");
}
