//! TLS and logins, and servers that go down, on a secured Kafka and Cassandra of their own.

use nix::sys::signal::Signal;

use crate::support::druid::http;
use crate::support::kafka::Topic;
use crate::support::process::{Outcome, program, servers};
use crate::support::*;

const PASSWORD: &str = "summerhouse-test";

/// The outage test must have the secured servers to itself.
static SERVERS: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

fn secure_host() -> String {
    env("SUMMERHOUSE_TEST_SECURE_HOST")
}

fn kafka(topic: &str, mechanism: &str, password: &str) -> String {
    let (host, ca) = (secure_host(), env("SUMMERHOUSE_TEST_CA"));
    let login = format!("sasl.mechanism={mechanism}&sasl.username=summerhouse&sasl.password={password}");
    format!("kafka://{host}/{topic}?security.protocol=SASL_SSL&{login}&ssl.ca.location={ca}")
}

fn cassandra(password: &str) -> String {
    format!(
        "cassandra://{}/secured?username=cassandra&password={password}&tls.ca={}",
        secure_host(),
        env("SUMMERHOUSE_TEST_CA")
    )
}

fn generate(topic: &str) {
    Outcome::of(program("summerhouse").args([
        "generate",
        "ads",
        "--events",
        "300",
        "--to",
        &kafka(topic, "PLAIN", PASSWORD),
    ]))
    .ok();
}

fn generated(times: usize) -> Vec<summerhouse::Row> {
    let events =
        Outcome::of(program("summerhouse").args(["generate", "ads", "--events", "300"])).ok().out.repeat(times);
    expected(&adstats(), "events", events.lines(), "views")
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn logins_and_certificates_are_checked_and_secrets_stay_unprinted() {
    let _alone = SERVERS.lock().await;
    let (site, topic) = (Site { store: cassandra("cassandra"), ..Site::embedded() }, fresh_name());
    std::fs::write(site.path("secret"), "cassandra\n").unwrap();
    let run = |spout: &str, store: &str| {
        let args = ["run", "--until-end", "--connect-timeout", "8s", "--spout", spout, "--store", store];
        let outcome = Outcome::of(site.command("adstats", &args).env("SECRET", PASSWORD));
        assert!(!outcome.err.contains(PASSWORD) && !outcome.err.contains("hunter2"), "{}", outcome.err);
        outcome
    };
    let (spout, store) = (kafka(&topic, "PLAIN", "env:SECRET"), cassandra("file:secret"));
    for mechanism in ["PLAIN", "SCRAM-SHA-256"] {
        generate(&topic);
        run(&kafka(&topic, mechanism, "env:SECRET"), &store).ok();
    }
    assert_eq!(dump(&site.deploy(&adstats()), "views").await, generated(2));

    run(&kafka(&topic, "PLAIN", "hunter2"), &store).fails("Invalid username or password");
    run(spout.split_once("&ssl.ca").unwrap().0, &store).fails("certificate verify failed");
    run(&spout, &cassandra("hunter2")).fails("password are incorrect");
    run(&spout, &store.replace("username=cassandra&password=file:secret&", "")).fails("it wants a login");
    run(&spout, &format!("{}&tls=true", store.split_once("&tls.ca").unwrap().0)).fails("certificate is not trusted");
    run(&spout, store.split_once("&tls.ca").unwrap().0).fails("`tls`");
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_server_that_is_down_is_waited_for() {
    let _alone = SERVERS.lock().await;
    let servers = |verb, name| servers(&secure_host(), true, [verb, name]);
    let (site, topic) = (Site { store: cassandra("cassandra"), ..Site::embedded() }, fresh_name());
    let await_totals = async |times| {
        let (wanted, reader) = (generated(times), site.deploy(&adstats()));
        eventually("the totals were right", async || try_dump(&reader, "views").await.is_ok_and(|rows| rows == wanted))
            .await;
    };
    generate(&topic);
    let running = site.spawn("adstats", &["run", "--spout", &kafka(&topic, "PLAIN", PASSWORD)]);
    await_totals(1).await;

    servers("stop", "cassandra");
    generate(&topic);
    running.await_log("waiting for cassandra://").await;
    servers("start", "cassandra");
    await_totals(2).await;

    servers("stop", "kafka");
    running.await_log("waiting for kafka://").await;
    servers("start", "kafka");
    generate(&topic);
    await_totals(3).await;
}

/// The ordinary servers ask for no login, so they let a run go on with these.
#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn secrets_reach_no_log_status_metric_or_stored_record() {
    // The usual name would put S3's secret in the consumer group's.
    let (site, topic) = (Site { name: format!("secrets-{}", fresh_name()), ..Site::embedded() }, Topic::new(1).await);
    let secrets = ["sasl.password", "ssl.key.password", "ssl.keystore.password"].map(|it| format!("{it}=hunter2"));
    let spout = format!("{}?debug=all&sasl.username=me&{}", topic.url(), secrets.join("&"));
    let store = format!("{}?username=me&password=hunter2", Site::cassandra().await.store);
    let archive = format!(
        "s3://summerhouse/secrets?endpoint=http://{}:8333&access_key_id=summerhouse&secret_access_key={PASSWORD}",
        host()
    );
    let places =
        ["--spout", &spout, "--store", &store, "--ledger", "ledger", "--archive", &archive, "--log-level", "trace"];
    topic.send([view("a", 1), "garbage".into(), view("b", 200_000)]);

    let mut command = site.command("adstats", &[&["run", "--listen", "127.0.0.1:0"], &places[..]].concat());
    let mut run = site.start(command.env("SUMMERHOUSE_TOKEN", "hunter2"));
    let url = run.url().await;
    let fetch = async |path: &str| {
        let response = http().get(format!("{url}{path}")).bearer_auth("hunter2").send().await.unwrap();
        response.text().await.unwrap()
    };
    eventually("the records were counted", async || fetch("/stores/views?key=b").await.contains(r#""value":1"#)).await;
    let mut shown = Vec::new();
    for path in ["/metrics", "/dashboard/state", "/dashboard/letters"] {
        shown.push(fetch(path).await);
    }
    run.signal(Signal::SIGTERM);
    assert!(run.end().await.success());
    shown.push(run.log());
    for args in ["status", "status --json", "dead-letters", "plan", "plan --check", "offline --rebuild"] {
        let outcome = site.call("adstats", &[&args.split(' ').collect::<Vec<_>>(), &places[..]].concat()).ok();
        shown.push(outcome.out + &outcome.err);
    }
    let ledger = rusqlite::Connection::open(site.path("ledger").join(format!("{}.sqlite", site.name))).unwrap();
    let mut select = ledger.prepare("SELECT value FROM registers UNION ALL SELECT value FROM entries").unwrap();
    let unpack = |record: Vec<u8>| lz4_flex::block::decompress_size_prepended(&record[1..record.len() - 4]).unwrap();
    let records = select.query_map([], |row| row.get(0).map(unpack)).unwrap();
    shown.push(records.map(|record| String::from_utf8_lossy(&record.unwrap()).into_owned()).collect());
    assert_says(shown.last().unwrap(), "garbage");

    let leaks = shown.iter().flat_map(|text| text.lines()).filter(|it| it.contains("hunter2") || it.contains(PASSWORD));
    assert_eq!(leaks.collect::<Vec<_>>(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_user_without_rights_is_refused_and_not_kept_waiting() {
    let _alone = SERVERS.lock().await;
    let (site, topic) = (Site::embedded(), fresh_name());
    generate(&topic);
    let url = kafka(&topic, "PLAIN", PASSWORD).replace("username=summerhouse", "username=nobody");
    site.call("adstats", &["run", "--until-end", "--spout", &url]).fails("TopicAuthorizationFailed");
    site.append("in", "a\n");
    assert_fails(finish(&crate::topic_changes::copying(&site, &url, true)).await, "TopicAuthorizationFailed");
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_beam_logs_in_too_and_a_real_login_reaches_no_log() {
    let _alone = SERVERS.lock().await;
    let (source, topic) = (Site::embedded(), fresh_name());
    // The second run must read the first one's marker.
    for line in ["a\n", "a b\n"] {
        source.append("in", line);
        finish(&crate::topic_changes::copying(&source, &kafka(&topic, "SCRAM-SHA-256", PASSWORD), true)).await.unwrap();
    }
    // The usual name and the CA's path have the password in them.
    let site = Site { name: format!("logs-{}", fresh_name()), store: cassandra("cassandra"), ..Site::embedded() };
    let ca = env("SUMMERHOUSE_TEST_CA");
    std::fs::copy(&ca, site.path("ca.pem")).unwrap();
    let store = site.store.replace(&ca, "ca.pem");
    for mechanism in ["PLAIN", "SCRAM-SHA-512"] {
        let spout = kafka(&topic, mechanism, PASSWORD).replace(&ca, "ca.pem") + "&debug=all";
        let args = ["run", "--until-end", "--log-level", "trace", "--spout", &spout, "--store", &store];
        let log = site.call("wordcount", &args).ok().err;
        assert_eq!(Vec::from_iter(log.lines().filter(|line| line.contains(PASSWORD))), [""; 0]);
    }
    assert_eq!(counts(&site.deploy(&wordcount())).await, "a=2 b=1");
}

/// A file that the servers script has made for the secured servers.
fn beside_ca(name: &str) -> String {
    std::path::Path::new(&env("SUMMERHOUSE_TEST_CA")).with_file_name(name).to_str().unwrap().into()
}

/// Only shakes hands, with their certificate, and tells of each client that has shown one too.
fn handshaker(host: &str) -> (String, std::sync::mpsc::Receiver<()>) {
    use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod, SslVerifyMode};

    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).unwrap();
    acceptor.set_certificate_chain_file(beside_ca("server.pem")).unwrap();
    acceptor.set_private_key_file(beside_ca("server.key"), SslFiletype::PEM).unwrap();
    acceptor.set_ca_file(beside_ca("ca.pem")).unwrap();
    acceptor.set_verify(SslVerifyMode::PEER);
    let (acceptor, listener) = (acceptor.build(), std::net::TcpListener::bind((host, 0)).unwrap());
    let (address, (tell, told)) = (listener.local_addr().unwrap().to_string(), std::sync::mpsc::channel());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            if acceptor.accept(stream).is_ok_and(|stream| stream.ssl().peer_certificate().is_some()) {
                let _ = tell.send(());
            }
        }
    });
    (address, told)
}

#[test]
#[ignore = "needs the servers: run scripts/test"]
fn a_certificate_must_be_for_its_address_and_a_clients_own_is_shown() {
    let site = Site::embedded();
    let run = |spout: &str, store: &str| {
        site.call("wordcount", &["run", "--connect-timeout", "2s", "--spout", spout, "--store", store])
    };
    let moved = |url: String, to: &str| url.replacen(&secure_host(), to, 1);
    let (elsewhere, _) = handshaker("127.0.0.1");
    run(&moved(kafka("t", "PLAIN", "x"), &elsewhere), "data").fails("certificate verify failed");
    run("input", &moved(cassandra("x"), &elsewhere)).fails("not for its address");

    let (address, told) = handshaker(&secure_host());
    let own = format!("&tls.certificate={}&tls.key={}", beside_ca("server.pem"), beside_ca("server.key"));
    run("input", &(moved(cassandra("x"), &address) + &own));
    assert!(told.try_recv().is_ok(), "no client certificate was shown");
}
