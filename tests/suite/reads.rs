//! The client and `serve`.

use futures::TryStreamExt;
use reqwest::StatusCode;
use serde_json::{Value as Json, json};
use summerhouse::*;

use crate::support::druid::http;
use crate::support::process::{Outcome, Running};
use crate::support::*;

/// Views of `a` in a snapshot and online, and of `b` in the snapshot.
async fn half_covered(site: &Site) {
    site.append("in", lines([view("a", 0), view("b", 1), view("a", 10_000), view("a", 70_000), view("a", 5)]));
    site.run(&adstats()).await.unwrap().offline(&Offline::default()).await.unwrap();
}

async fn the_client_merges_the_snapshot_with_online_batches(site: Site) {
    half_covered(&site).await;
    let views = Client::<String, u64>::connect(&site.store, &site.name, "views").await.unwrap();
    assert_eq!(views.windows("a", ..).await.unwrap(), [(at(0), 2), (at(10_000), 1), (at(70_000), 1)]);
    assert_eq!(views.windows("a", at(1)..at(70_000)).await.unwrap(), [(at(10_000), 1)]);
    assert_eq!(views.windows("nobody", ..).await.unwrap(), []);
    assert_fails(views.get("a").await, "read it with `windows`");
    let all: Vec<_> = views.scan().try_collect().await.unwrap();
    assert_eq!(all.len(), 4);
    assert!(all.contains(&Total { key: "b".into(), window: Some(at(0)), value: 1 }));
    assert_fails(Client::<u32, u64>::connect(&site.store, &site.name, "views").await, "has keys of string");
    assert_fails(
        Client::<String, u64>::connect(&site.store, &site.name, "vews").await,
        "no run has created store `vews`",
    );
}

async fn the_blocking_client_gives_a_result_for_each_key(site: Site) {
    site.append("in", "a b a\n");
    site.run(&wordcount()).await.unwrap();
    let read = || {
        let counts = BlockingClient::<String, u64>::open(&site.settings(), "counts").unwrap();
        let results = counts.get_many(["b", &"k".repeat(40_000), "nobody", "a"]);
        assert_eq!(
            results.into_iter().map(Result::ok).collect::<Vec<_>>(),
            [Some(Some(1)), None, Some(None), Some(Some(2))]
        );
        assert_eq!(counts.scan().map(|total| total.unwrap().value).sum::<u64>(), 3);
    };
    std::thread::scope(|scope| scope.spawn(read).join().unwrap());
}

async fn serve(site: &Site, args: &[&str]) -> (Running, String) {
    let server = site.spawn("adstats", &[&["serve", "--listen", "127.0.0.1:0"], args].concat());
    server.await_log("listening on ").await;
    let url = server.log().split_once("listening on ").unwrap().1.trim().to_owned();
    (server, url)
}

async fn ask(request: reqwest::RequestBuilder) -> (StatusCode, Json) {
    let response = request.send().await.unwrap();
    (response.status(), response.json().await.unwrap())
}

async fn serve_answers_what_get_prints(site: Site) {
    half_covered(&site).await;
    let (_server, url) = serve(&site, &[]).await;
    let (status, answer) =
        ask(http().get(format!("{url}/stores/views?key=a&from=1970-01-01T01:00:10+01:00&to="))).await;
    assert_eq!(
        (status, &answer["values"]),
        (StatusCode::OK, &json!(site.call("adstats", &["get", "views", "a", "--from", "10000"]).json()))
    );
    assert_eq!(answer["freshness"]["watermark"], "1970-01-01T00:01:10Z");

    let (_, answer) = ask(http()
        .post(format!("{url}/stores/views"))
        .json(&json!({"keys": ["b", "nobody", "k".repeat(40_000)], "to": 10_000})))
    .await;
    assert_eq!(
        answer["results"][0],
        json!({"key": "b", "values": [{"key": "b", "window": "1970-01-01T00:00:00Z", "value": 1}]})
    );
    assert_eq!(answer["results"][1], json!({"key": "nobody", "values": []}));
    assert_says(&answer["results"][2]["error"], "over the limit");
    assert_eq!(ask(http().get(format!("{url}/openapi.json"))).await.1["openapi"], "3.1.0");

    let get = |path: &str| http().get(format!("{url}{path}"));
    let mistakes = [
        (get("/stores/views"), 400, "missing field `key`"),
        (get("/stores/views?key=a&form=1"), 400, "unknown field `form`"),
        (get("/stores/views?key=a&from=noon"), 400, "`from`: `noon` is not a time"),
        (get("/stores/views?key=a&from=2&to=1"), 400, "is after `to`"),
        (get("/stores/vews?key=a"), 404, "it has `views`"),
        (get("/"), 404, "/openapi.json"),
        (get("/stores/views?key=a").header("host", "elsewhere.example"), 403, "localhost"),
        (http().post(format!("{url}/stores/views")).body("{"), 400, "the body"),
        (http().post(format!("{url}/stores/views")).json(&json!({"keys": vec![0; 1001]})), 413, "at most 1000"),
    ];
    for (request, code, says) in mistakes {
        let (status, answer) = ask(request).await;
        assert_eq!(status, code, "{answer}");
        assert_says(answer["error"].as_str().unwrap(), says);
    }
}

#[tokio::test]
async fn serve_needs_a_token_beyond_loopback_and_checks_it() {
    let site = Site::embedded();
    half_covered(&site).await;
    Outcome::of(site.command("adstats", &["serve", "--listen", "0.0.0.0:0"]).env_remove("SUMMERHOUSE_TOKEN"))
        .fails("needs a token");
    std::fs::write(site.path("token"), "open sesame\n").unwrap();
    let (_server, url) = serve(&site, &["--token-file", "token"]).await;
    let get = || http().get(format!("{url}/stores/views?key=a"));
    assert_eq!(ask(get()).await.0, 401);
    assert_eq!(ask(get().bearer_auth("open")).await.0, 401);
    assert_eq!(ask(get().bearer_auth("open sesame")).await.0, 200);
}

#[tokio::test]
async fn serve_says_when_the_store_is_down() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let site = Site { store: format!("cassandra://{closed}/k"), ..Site::embedded() };
    let (_server, url) = serve(&site, &["--connect-timeout", "0s"]).await;
    let (status, answer) = ask(http().get(format!("{url}/stores/views?key=a"))).await;
    assert_eq!(status, 503);
    assert_says(&answer["error"], "is not answering");
}

on_both_stores!(
    the_client_merges_the_snapshot_with_online_batches,
    the_blocking_client_gives_a_result_for_each_key,
    serve_answers_what_get_prints
);
