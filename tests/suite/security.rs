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
