//! The Schema Registry, and what can go wrong with it.

use std::io::Write;
use std::time::{Duration, Instant};

use super::{assert_read, framed, read, record_of, registry_of_words, words};
use crate::support::registry::Registry;
use crate::support::*;

#[tokio::test]
async fn unknown_ids_do_not_hammer_the_registry() {
    let (registry, [good]) = registry_of_words();
    let repeated: Vec<_> = (0..2000).flat_map(|_| [framed(9, b""), good.clone()]).collect();
    let (counts, reasons) = read(&words(), Some(&registry.url()), &repeated).await.unwrap();
    assert_eq!((&*counts, reasons.len()), ("hi=2000", 2000));
    assert!(registry.contents().requests < 10);

    let (all_different, began): (Vec<_>, _) = ((2..212).map(|id| framed(id, b"")).collect(), Instant::now());
    assert_eq!(read(&words(), Some(&registry.url()), &all_different).await.unwrap().1.len(), 210);
    assert!(began.elapsed() >= Duration::from_secs(2), "over 100 requests a second");
}

/// An address on which nothing listens, for as long as the socket is kept.
fn closed_port() -> (tokio::net::TcpSocket, std::net::SocketAddr) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

#[tokio::test]
async fn a_registry_in_trouble_is_waited_for_or_passed_over() {
    let ((registry, records), lagging, (_socket, closed)) = (registry_of_words(), Registry::start(), closed_port());
    // These outlast the connect timeout.
    registry.contents().failures = vec![500, 429, 503, 502, 503, 500];
    assert_read(read(&words(), Some(&registry.url()), &records).await.unwrap(), "hi=1", &[]);
    let hosts = format!("http://{closed},{},{}", lagging.address, registry.address);
    let records = [records[0].clone(), framed(5, b"")];
    assert_read(read(&words(), Some(&hosts), &records).await.unwrap(), "hi=1", &["no schema 5"]);
}

#[tokio::test]
async fn a_registry_that_is_wrongly_given_stops_the_run() {
    let ((registry, records), (_socket, closed)) = (registry_of_words(), closed_port());
    let url = registry.url();
    assert_fails(read(&words(), None, &records).await, "pass --schema-registry");
    assert_fails(read(&words(), Some(&format!("{url}/api")), &records).await, "is not a registry's");
    assert_fails(read(&words(), Some(&format!("http://{closed}")), &records).await, "never answered");
    assert_fails(read(&words(), Some(&format!("{url}?user=me")), &records).await, "no option `user`");
    assert_fails(read(&words(), Some(&format!("{url},{url}")), &records).await, "share one scheme");

    *registry.contents() = Default::default();
    registry.add("words-value", &record_of("Word", &[("word", r#""string""#)]), &[]);
    registry.contents().login = Some("me:sesame".into());
    let many: Vec<_> = (1..50).map(|id| framed(id, b"")).collect();
    let refusal = read(&words(), Some(&format!("{url}?username=me&password=barley")), &many).await.unwrap_err();
    assert_says(&refusal, "check `username` and `password`");
    assert!(!format!("{refusal} {refusal:?}").contains("barley"));
    assert_eq!(registry.contents().requests, 1);
    assert_read(
        read(&words(), Some(&format!("{url}?username=me&password=sesame")), &records).await.unwrap(),
        "hi=1",
        &[],
    );
}

/// Answers each request over TLS with the schema of words. Returns its port and its certificate.
fn registry_with_tls() -> (u16, Vec<u8>) {
    use openssl::{asn1, ec, hash, nid, pkey, ssl, x509};
    use std::io::{BufRead, BufReader};

    let curve = ec::EcGroup::from_curve_name(nid::Nid::X9_62_PRIME256V1).unwrap();
    let key = pkey::PKey::from_ec_key(ec::EcKey::generate(&curve).unwrap()).unwrap();
    let mut certificate = x509::X509::builder().unwrap();
    let mut name = x509::X509Name::builder().unwrap();
    name.append_entry_by_text("CN", "registry").unwrap();
    let name = name.build();
    let address =
        x509::extension::SubjectAlternativeName::new().ip("127.0.0.1").build(&certificate.x509v3_context(None, None));
    certificate.set_version(2).and(certificate.append_extension(address.unwrap())).unwrap();
    certificate.set_subject_name(&name).and(certificate.set_issuer_name(&name)).unwrap();
    certificate.set_not_before(&asn1::Asn1Time::from_unix(0).unwrap()).unwrap();
    certificate.set_not_after(&asn1::Asn1Time::days_from_now(1).unwrap()).unwrap();
    certificate.set_pubkey(&key).and(certificate.sign(&key, hash::MessageDigest::sha256())).unwrap();
    let (certificate, mut tls) =
        (certificate.build(), ssl::SslAcceptor::mozilla_intermediate_v5(ssl::SslMethod::tls()).unwrap());
    tls.set_certificate(&certificate).and(tls.set_private_key(&key)).unwrap();

    let (tls, listener) = (tls.build(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    let body = serde_json::json!({"schema": record_of("Word", &[("word", r#""string""#)])}).to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().filter_map(|stream| tls.accept(stream.ok()?).ok()) {
            BufReader::new(&mut stream).lines().map_while(|line| line.ok()).find(String::is_empty);
            write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        }
    });
    (port, certificate.to_pem().unwrap())
}

#[tokio::test]
async fn a_registrys_certificate_is_verified() {
    let ((port, certificate), site, records) = (registry_with_tls(), Site::embedded(), [framed(1, b"\x04hi")]);
    site.append("ca.pem", certificate);
    let url = format!("https://127.0.0.1:{port}");
    assert_fails(read(&words(), Some(&url), &records).await, "not trusted");
    let url = format!("{url}?tls.ca={}", site.input("ca.pem").display());
    assert_read(read(&words(), Some(&url), &records).await.unwrap(), "hi=1", &[]);
}
