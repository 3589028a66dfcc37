//! Leader changes and logins, against stand-ins for Druid's Overlords. Kafka is the real one.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use summerhouse::Sender;
use summerhouse::druid::Druid;

use crate::druid::{add, counting, plan};
use crate::support::kafka::{PATIENCE, Topic};
use crate::support::*;

const LOGIN: &str = "username=admin&password=hunter2";

/// A request's method, whether it had the login, and its body.
type Heard = Arc<Mutex<Vec<(Method, bool, String)>>>;

async fn stand_in(
    answer: impl Fn(&Method, &Uri, bool, usize) -> Response + Clone + Send + Sync + 'static,
) -> (String, Heard) {
    let (listener, heard) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Heard::default());
    let (address, log) = (listener.local_addr().unwrap().to_string(), Arc::clone(&heard));
    let handle = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
        let logged_in = headers.get("authorization").is_some_and(|value| value == "Basic YWRtaW46aHVudGVyMg==");
        let mut log = log.lock().unwrap();
        log.push((method.clone(), logged_in, String::from_utf8(body.into()).unwrap()));
        answer(&method, &uri, logged_in, log.iter().filter(|(seen, ..)| *seen == method).count())
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
    (address, heard)
}

/// It knows no supervisor, and is still being elected when the first spec comes, and busy at the second.
async fn leader() -> (String, Heard) {
    stand_in(|method, uri, logged_in, nth| match (method.as_str(), nth) {
        _ if !logged_in => StatusCode::UNAUTHORIZED.into_response(),
        ("POST", 1) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        ("POST", 2) => StatusCode::TOO_MANY_REQUESTS.into_response(),
        ("POST", _) => "{}".into_response(),
        _ if uri.path().ends_with("/supervisor") => "[]".into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    })
    .await
}

async fn standby(leader: String) -> String {
    stand_in(move |_, uri, _, _| axum::response::Redirect::temporary(&format!("http://{leader}{uri}")).into_response())
        .await
        .0
}

async fn open(hosts: &str, options: &str) -> summerhouse::Result<Sender> {
    Sender::builder("s")
        .druid(Druid::new())
        .open(&format!("druid://{hosts}/{}?kafka={}:9092&{options}", fresh_name(), host()))
        .await
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_spec_sent_to_a_standby_reaches_the_leader_whole() {
    let (leader, heard) = leader().await;
    let dead = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let hosts = format!("{dead},{},{leader}", standby(leader.clone()).await);
    open(&hosts, &format!("{LOGIN}&druid-kafka.sasl.jaas.config=druid-env:JAAS")).await.unwrap();
    let specs: Vec<String> = heard
        .lock()
        .unwrap()
        .iter()
        .filter(|(method, ..)| method == Method::POST)
        .map(|(.., body)| body.clone())
        .collect();
    assert!(specs.len() == 3 && specs[0] == specs[2], "two refusals and one acceptance were due: {specs:?}");
    assert_says(&specs[1], r#"{"type":"environment","variables":{"sasl.jaas.config":"JAAS"}}"#);
    assert!(!specs[1].contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn the_login_goes_only_to_the_hosts_that_were_given() {
    let (leader, heard) = leader().await;
    assert_fails(open(&standby(leader.clone()).await, LOGIN).await, &format!("the leader is http://{leader}"));
    assert!(heard.lock().unwrap().iter().all(|(_, logged_in, _)| !logged_in));
    assert_fails(open(&leader, "username=admin&password=wrong").await, "check `username` and `password`");
    assert_fails(
        open(&leader, "druid-kafka.sasl.jaas.config=hunter2").await,
        "would store `sasl.jaas.config` in clear",
    );
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn an_overlord_behind_tls_is_verified() {
    use std::io::{Read, Write};

    use openssl::{asn1::Asn1Time, hash::MessageDigest, pkey::PKey, ssl, x509};

    let (key, mut certificate) =
        (PKey::from_rsa(openssl::rsa::Rsa::generate(2048).unwrap()).unwrap(), x509::X509::builder().unwrap());
    let mut name = x509::X509Name::builder().unwrap();
    name.append_entry_by_text("CN", "overlord").unwrap();
    let address = x509::extension::SubjectAlternativeName::new()
        .ip("127.0.0.1")
        .build(&certificate.x509v3_context(None, None))
        .unwrap();
    let name = name.build();
    certificate
        .set_version(2)
        .and(certificate.set_subject_name(&name))
        .and(certificate.set_issuer_name(&name))
        .unwrap();
    certificate
        .set_not_before(&Asn1Time::from_unix(0).unwrap())
        .and(certificate.set_not_after(&Asn1Time::days_from_now(1).unwrap()))
        .unwrap();
    certificate
        .set_pubkey(&key)
        .and(certificate.append_extension(address))
        .and(certificate.sign(&key, MessageDigest::sha256()))
        .unwrap();
    let (certificate, site) = (certificate.build(), Site::embedded());
    std::fs::write(site.path("ca.pem"), certificate.to_pem().unwrap()).unwrap();

    let mut acceptor = ssl::SslAcceptor::mozilla_intermediate_v5(ssl::SslMethod::tls()).unwrap();
    acceptor.set_private_key(&key).and(acceptor.set_certificate(&certificate)).unwrap();
    let (acceptor, listener) = (acceptor.build(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().take(2).filter_map(|stream| acceptor.accept(stream.unwrap()).ok()) {
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            stream.write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n").unwrap();
        }
    });
    assert_fails(open(&address, "tls=true").await, "certificate is not trusted");
    assert_fails(open(&address, &format!("tls.ca={}", site.path("ca.pem").display())).await, "403 Forbidden");
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_topic_that_is_recreated_under_a_live_run_is_not_read_at_the_old_offsets() {
    let (site, topic, submitted) =
        (Site::embedded(), Topic::new(1).await, Arc::new(std::sync::OnceLock::<String>::new()));
    let running = Arc::clone(&submitted);
    let (overlord, heard) = stand_in(move |method, uri, _, _| match (uri.path().rsplit('/').next(), running.get()) {
        _ if method == Method::POST => "{}".into_response(),
        (Some("supervisor"), _) => "[]".into_response(),
        (Some("rows"), Some(spec)) => spec.clone().into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    })
    .await;
    let specs = || -> Vec<String> {
        heard.lock().unwrap().iter().filter(|(method, ..)| method == Method::POST).map(|it| it.2.clone()).collect()
    };
    let deployment = site.deploy_with(&plan(counting()), |settings| {
        settings.beams.bind(&format!("druid://{overlord}/rows?kafka={}&topic={}", topic.broker, topic.name)).unwrap();
        settings.until_end = false;
    });
    let script = async {
        eventually("the spec was submitted", async || !specs().is_empty()).await;
        submitted.set(specs().remove(0)).unwrap();
        topic.recreate().await;
        for _ in 0..PATIENCE.as_secs() {
            add(&site, "new", 0, 1);
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
    };
    assert_fails(deployment.run(script).await, "offsets of an earlier topic");
    assert_eq!(specs().len(), 1);
}
