//! TLS and mutual TLS.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use tutti_tm::{ClientBuilder, Error};
use uuid::Uuid;

use super::*;

pub const TLS: &str = "--tls-cert tc.pem --tls-key tc.key";

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, Uuid::new_v4().to_string());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// Writes `FILE.pem` and `FILE.key`, for `name`.
    pub fn issue(&self, site: &Site, file: &str, name: &str) {
        self.issue_until(site, file, name, 4000);
    }

    fn issue_until(&self, site: &Site, file: &str, name: &str, year: i32) {
        let (mut params, key) =
            (CertificateParams::new([name.into()]).unwrap(), KeyPair::generate().unwrap());
        params.not_after = date_time_ymd(year, 1, 1);
        site.write(&format!("{file}.pem"), &params.signed_by(&key, &self.0).unwrap().pem());
        site.write(&format!("{file}.key"), &key.serialize_pem());
    }

    /// A client that trusts this authority alone.
    pub fn client(&self, tc: &Process) -> ClientBuilder {
        Client::builder(&tc.url).ca(self.0.pem())
    }
}

/// A site whose coordinator has a certificate from the authority, and the authority's own in `ca.pem`.
pub fn certified() -> (Site, Authority) {
    let (site, ca) = (Site::new(), Authority::new());
    ca.issue(&site, "tc", "127.0.0.1");
    site.write("ca.pem", &ca.0.pem());
    (site, ca)
}

fn showing(client: ClientBuilder, site: &Site, file: &str) -> ClientBuilder {
    client.identity_files(site.path(&format!("{file}.pem")), site.path(&format!("{file}.key")))
}

async fn refusal(client: ClientBuilder) -> String {
    client.connect().await.unwrap_err().to_string()
}

#[tokio::test]
async fn a_client_talks_only_to_the_coordinator_that_it_trusts() {
    let (site, ca) = certified();
    let token = site.token("shop");
    let tc = site.serve(&format!("{TLS} --tokens tokens"));
    assert!(tc.url.starts_with("https://127.0.0.1:"));
    commits(&Client::builder(&tc.url).ca_file(site.path("ca.pem")).token(&token).connect().await.unwrap())
        .await;
    assert!(refusal(ca.client(&tc)).await.contains("token is needed"));
    assert!(refusal(Authority::new().client(&tc).token(&token)).await.contains("UnknownIssuer"));
    let cleartext = tc.url.replace("https", "http");
    refusal(Client::builder(&cleartext).token(&token)).await;
    assert!(refusal(Client::builder(&cleartext).ca(ca.0.pem())).await.contains("not https://"));
    drop(tc);

    for (name, year, cause) in [("tc.example", 4000, "not valid for name"), ("127.0.0.1", 2000, "expired")] {
        ca.issue_until(&site, "tc", name, year);
        let error = refusal(ca.client(&site.serve(TLS))).await;
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn mutual_tls_admits_only_live_certificates_of_its_authority() {
    let (site, ca) = certified();
    ca.issue(&site, "shop", "shop");
    ca.issue_until(&site, "expired", "shop", 2000);
    Authority::new().issue(&site, "foreign", "shop");
    let mutual = format!("{TLS} --tls-client-ca ca.pem");
    for (file, cause) in [("foreign", "UnknownIssuer"), ("expired", "expired")] {
        let tc = site.serve(&mutual);
        commits(&showing(ca.client(&tc), &site, "shop").connect().await.unwrap()).await;
        refusal(showing(ca.client(&tc), &site, file)).await;
        logs(&tc, cause).await;
        assert!(refusal(ca.client(&tc)).await.contains("client certificate is needed"));
    }

    let token = site.token("shop");
    let tc = site.serve(&format!("{mutual} --tokens tokens"));
    assert!(refusal(ca.client(&tc).token(&token)).await.contains("client certificate is needed"));
    let client = || ca.client(&tc).identity(site.read("shop.pem"), site.read("shop.key"));
    assert!(refusal(client()).await.contains("token is needed"));
    commits(&client().token(&token).connect().await.unwrap()).await;
}

#[tokio::test]
async fn a_new_certificate_is_served_once_its_key_is_there_too() {
    let ((site, old), new) = (certified(), Authority::new());
    let tc = site.serve(TLS);
    let live = old.client(&tc).connect().await.unwrap();
    new.issue(&site, "next", "127.0.0.1");

    site.write("tc.pem", &site.read("next.pem"));
    logs(&tc, "tc.key: it is not the key of the first certificate in tc.pem").await;
    commits(&old.client(&tc).connect().await.unwrap()).await;

    site.write("tc.key", &site.read("next.key"));
    logs(&tc, "read the certificates again").await;
    commits(&new.client(&tc).connect().await.unwrap()).await;
    assert!(refusal(old.client(&tc)).await.contains("UnknownIssuer"));
    // It could not connect again, so it has kept its connection.
    commits(&live).await;
}

#[tokio::test]
async fn dropping_an_authority_cuts_off_its_clients_and_a_renewed_one_comes_back() {
    let ((site, old), new) = (certified(), Authority::new());
    old.issue(&site, "stale", "stale");
    old.issue(&site, "renewed", "renewed");
    let tc = site.serve(&format!("{TLS} --tls-client-ca ca.pem"));
    let hasty = old.client(&tc).patience(Duration::from_secs(1));
    let stale = showing(hasty, &site, "stale").connect().await.unwrap();
    let renewed = showing(old.client(&tc), &site, "renewed").connect().await.unwrap();
    let tx = renewed.begin("long").await.unwrap();

    new.issue(&site, "renewed", "renewed");
    site.write("ca.pem", &new.0.pem());
    logs(&tc, "refused the TLS handshake").await;
    assert!(matches!(stale.begin("late").await, Err(Error::Unreachable(_))));
    tx.commit().await.unwrap();
}
