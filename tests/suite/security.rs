//! TLS and logins, and servers that go down, on a secured Kafka and Cassandra of their own.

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
