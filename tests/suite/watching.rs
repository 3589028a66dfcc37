//! Metrics, health checks, logs and the dashboard.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value as Json, json};
use summerhouse::*;

use crate::support::browser::{Browser, ENTER};
use crate::support::druid::http;
use crate::support::process::{Outcome, Running};
use crate::support::*;

async fn watched(site: &Site, args: &[&str]) -> (Running, String) {
    let run = site.spawn("adstats", &[&["run", "--spout", "input", "--listen", "127.0.0.1:0"], args].concat());
    let url = run.url().await;
    (run, url)
}

async fn fetch(url: &str, path: &str) -> (u16, String) {
    let response = http().get(format!("{url}{path}")).timeout(Duration::from_secs(30)).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

/// Each sample's value, by its name and labels, less the prefix and the label that all have.
async fn scrape(site: &Site, url: &str) -> BTreeMap<String, f64> {
    let text = fetch(url, "/metrics").await.1.replace(&format!(r#"deployment="{}""#, site.name), "");
    let samples = text.lines().filter_map(|line| line.strip_prefix("summerhouse_")?.rsplit_once(' '));
    samples.map(|(name, value)| (name.replace("{,", "{").replace("{}", ""), value.parse().unwrap())).collect()
}

async fn await_sample(site: &Site, url: &str, name: &str, value: f64) {
    eventually(&format!("{name} was {value}"), async || scrape(site, url).await.get(name) == Some(&value)).await;
}

async fn metrics_follow_the_run_and_its_offline_frontier(site: Site) {
    site.append("in", lines([view("a", 0), view("a", 1), view("a", 2), "garbage".into(), view("b", 130_000)]));
    let (_run, url) = watched(&site, &[]).await;
    await_sample(&site, &url, r#"complete_batches{store="views"}"#, 1.0).await;
    site.deploy(&adstats()).offline(&Offline::default()).await.unwrap();
    await_sample(&site, &url, r#"frontier_timestamp_seconds{store="views"}"#, 120.0).await;
    await_sample(&site, &url, r#"online_batches{store="views"}"#, 1.0).await;

    let samples = scrape(&site, &url).await;
    let wanted = [
        ("owner", 1.0),
        ("stores_up", 1.0),
        ("lag", 0.0),
        ("watermark_timestamp_seconds", 130.0),
        (r#"records_total{spout="events"}"#, 5.0),
        (r#"dead_letters_total{spout="events"}"#, 1.0),
        (r#"pairs_total{store="views"}"#, 4.0),
        (r#"cells_total{store="views"}"#, 2.0),
        (r#"combining_ratio{store="views"}"#, 2.0),
        (r#"cache_hits_total{store="views"}"#, 2.0),
    ];
    wanted.iter().for_each(|(name, value)| assert_eq!(samples.get(*name), Some(value), "{name}"));
    for histogram in ["commit_duration_seconds", "apply_duration_seconds"] {
        assert!(samples[&format!("{histogram}_sum")] > 0.0);
        assert_eq!(samples[&format!(r#"{histogram}_bucket{{le="+Inf"}}"#)], samples[&format!("{histogram}_count")]);
    }
}

#[tokio::test]
async fn a_standby_is_ready_and_has_no_figures_until_it_takes_over() {
    let site = Site::embedded();
    site.append("in", lines([view("a", 0)]));
    let (first, first_url) = watched(&site, &[]).await;
    await_sample(&site, &first_url, "lag", 0.0).await;
    let (second, url) = watched(&site, &[]).await;
    second.await_log("standing by").await;
    assert_eq!(fetch(&url, "/readyz").await, (200, "ok\n".into()));
    let samples = scrape(&site, &url).await;
    assert_eq!((samples["owner"], samples.get("lag")), (0.0, None));
    first.signal(Signal::SIGTERM);
    await_sample(&site, &url, "owner", 1.0).await;
}

#[tokio::test]
async fn a_silent_store_leaves_a_run_unready_but_answering() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let site = Site { store: format!("cassandra://{}/k", silent.local_addr().unwrap()), ..Site::embedded() };
    let (_run, url) = watched(&site, &["--connect-timeout", "1h"]).await;
    assert_eq!(fetch(&url, "/healthz").await, (200, "ok\n".into()));
    assert_eq!(fetch(&url, "/readyz").await, (503, "starting\n".into()));
    assert_eq!(scrape(&site, &url).await["stores_up"], 0.0);
    assert_says(fetch(&url, "/dashboard/state").await.1, r#""phase":"starting""#);

    let server = site.spawn("adstats", &["serve", "--listen", "0"]);
    for probe in ["/healthz", "/readyz"] {
        assert_eq!(fetch(&server.url().await, probe).await, (200, "ok\n".into()));
    }
}

#[tokio::test]
async fn all_that_tells_of_the_deployment_is_guarded() {
    let site = Site::embedded();
    site.append("in", lines([view("a", 0)]));
    let mut exposed = site.command("adstats", &["run", "--spout", "input", "--listen", "0.0.0.0:0"]);
    Outcome::of(exposed.env_remove("SUMMERHOUSE_TOKEN")).fails("needs a token");

    std::fs::write(site.path("token"), "open sesame").unwrap();
    let (_local, local) = watched(&site, &[]).await;
    await_sample(&site, &local, r#"online_batches{store="views"}"#, 1.0).await;
    let (run, url) = watched(&site, &["--token-file", "token"]).await;
    run.await_log("standing by").await;
    for path in ["/metrics", "/dashboard/state", "/dashboard/letters", "/stores/views?key=a"] {
        let status = async |request: reqwest::RequestBuilder| request.send().await.unwrap().status();
        let get = |url| http().get(format!("{url}{path}"));
        assert_eq!(status(get(&url)).await, 401, "{path}");
        assert_eq!(status(get(&url).bearer_auth("open")).await, 401, "{path}");
        assert_eq!(status(get(&url).bearer_auth("open sesame")).await, 200, "{path}");
        assert_eq!(status(get(&local).header("host", "elsewhere.example")).await, 403, "{path}");
    }
    for path in ["/healthz", "/readyz", "/"] {
        let (status, text) = fetch(&url, path).await;
        assert!(status == 200 && !text.contains(&site.name), "{path}");
    }
    assert!(!run.log().contains("sesame"));
}

async fn the_recent_dead_letters_are_each_partitions_last(site: Site) {
    let good = |count| (0..count).map(|millis| view("a", millis));
    let bad = |file: &'static str, count| (0..count).map(move |number| format!("{file} {number}"));
    site.append("early", lines(bad("early", 3000).chain(good(3000))));
    site.append("late", lines(good(100).chain(bad("late", 3000))));
    site.append("scattered", lines(bad("scattered", 100).flat_map(|line| good(20).chain([line]))));
    site.append("few", lines(bad("few", 2).chain(["x".repeat(100_000)])));
    site.append("none", lines(good(10)));
    site.call("adstats", &["run", "--spout", "input", "--until-end", "--keep-going"]).ok();

    let (_run, url) = watched(&site, &[]).await;
    let read = async || serde_json::from_str::<Json>(&fetch(&url, "/dashboard/letters").await.1).unwrap();
    eventually("the letters were read", async || read().await["letters"].is_array()).await;
    let answer = read().await;
    let mut shown: Vec<_> =
        answer["letters"].as_array().unwrap().iter().map(|it| it["payload"].as_str().unwrap()).collect();
    let last = [("early", 3000), ("late", 3000), ("scattered", 100), ("few", 2)];
    let mut wanted: Vec<_> = last.into_iter().flat_map(|(file, count)| bad(file, count).rev().take(8)).collect();
    wanted.push("x".repeat(400));
    shown.sort();
    wanted.sort();
    assert_eq!(shown, wanted);
}

#[tokio::test]
#[ignore = "needs Chromium: run scripts/test"]
async fn the_dashboard_works_in_a_browser_and_keeps_text_as_text() {
    const MARKUP: &str =
        "</code><img src=x onerror=document.title='owned'><script>document.title='owned'</script>&amp;";
    let site = Site::embedded();
    let bad_time = json!({"ad_id": "a", "event_type": "view", "event_time": "<u>noon</u>"}).to_string();
    site.append("in", lines([view(MARKUP, 0), view(MARKUP, 1), MARKUP.into(), bad_time, view("a", 70_000)]));
    site.run(&adstats()).await.unwrap().offline(&Offline::default()).await.unwrap();
    site.append("in", lines([view("a", 130_000)]));
    std::fs::write(site.path("token"), "open sesame").unwrap();
    let (run, url) = watched(&site, &["--token-file", "token"]).await;

    let browser = Browser::start().await;
    browser.open(&url).await;
    browser.await_text("#login", "token").await;
    browser.type_into("#token", &format!("wrong{ENTER}")).await;
    browser.await_text("#problem", "That is not the token").await;
    browser.type_into("#token", &format!("open sesame{ENTER}")).await;
    browser.await_text("#phase", "running").await;
    assert_says(browser.complaints().await, "401");

    browser.await_text("#graph .spout", "records/s").await;
    browser.await_text("#graph .store", "views").await;
    browser.await_text("#stores", "1 complete, 1 open").await;
    let strip = browser.evaluate("[...document.querySelectorAll('.strip > *')].map(it => it.className)").await;
    assert_eq!(strip, json!(["snapshot", "complete", "open"]));
    browser.await_text("#letters code", MARKUP).await;
    browser.await_text("#letters .bad", "<u>noon</u>").await;
    browser.type_into("#key", &format!("{MARKUP}{ENTER}")).await;
    browser.await_text("#totals", "1970-01-01T00:00:00Z2").await;
    browser.type_into("#key", &format!("{MARKUP}?{ENTER}")).await;
    browser.await_text("#totals", &format!("no total for {MARKUP}?")).await;
    site.append("in", lines([view("a", 130_001)]));
    browser.await_text("#figures", "Records in all7").await;
    let plotted = "['throughput', 'lag'].every(id => document.querySelector(`#${id} polyline`).points.length > 1)";
    eventually("the charts had lines", async || browser.evaluate(plotted).await == true).await;

    assert_eq!(browser.evaluate("document.querySelectorAll('main :is(img, script, u)').length").await, 0);
    assert_eq!(browser.evaluate("document.title").await, format!("{} · Summerhouse", site.name));
    assert_eq!(browser.complaints().await, json!([]));
    let markup = "(() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.message } })()";
    assert_says(browser.evaluate(markup).await, "TrustedHTML");

    browser.open(&url).await;
    browser.await_text("#phase", "running").await;
    drop(run);
    browser.await_text("#phase", "unreachable").await;
}

fn json_lines(log: &str) -> Vec<(String, String)> {
    let parse = |line| serde_json::from_str::<Json>(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    let text = |field: &Json| field.as_str().unwrap().to_owned();
    let lines = log.lines().map(parse).inspect(|line| _ = text(&line["timestamp"]).parse::<Time>().unwrap());
    lines.map(|line| (text(&line["level"]), text(&line["message"]))).collect()
}

#[test]
fn in_json_mode_the_logs_the_summary_and_the_error_are_json() {
    let site = Site::embedded();
    site.append("in", "a b\n");
    let args = ["run", "--until-end", "--spout", "input", "--listen", "0", "--log-format", "json"];
    let log = json_lines(&site.call("wordcount", &args).ok().err);
    assert!(log[0].0 == "INFO" && log[0].1.starts_with("listening on"), "{log:?}");
    assert!(log.last().unwrap().1.starts_with("read 1 record in"), "{log:?}");

    let missing = site.path("no \"such\"\nfile").display().to_string();
    let mut run = site.command("wordcount", &["run", "--spout", &missing]);
    let failed = Outcome::of(run.env("SUMMERHOUSE_LOG_FORMAT", "json").env("SUMMERHOUSE_LOG_LEVEL", "off"));
    assert_eq!(failed.code, Some(1));
    assert_eq!(json_lines(&failed.err), [("ERROR".into(), format!("{missing}: there is no such file or folder"))]);
}

#[test]
fn the_level_filters_logs_but_not_the_summary() {
    let site = Site::embedded();
    site.append("in", "a b\n");
    let log = |level| {
        site.call("wordcount", &["--log-level", level, "run", "--until-end", "--spout", "input", "--listen", "0"])
            .ok()
            .err
    };
    let (info, warn) = (log("info"), log("warn"));
    assert_says(&info, "INFO listening on");
    assert!(!info.contains('\x1b'), "{info:?}");
    assert!(warn.starts_with("read 0 records") && warn.lines().count() == 1, "{warn}");
}

on_both_stores!(metrics_follow_the_run_and_its_offline_frontier, the_recent_dead_letters_are_each_partitions_last);
