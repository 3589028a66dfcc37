//! The real Druid stays exact through re-ingestion, kills and restarts.

use std::time::Duration;

use serde_json::Value;
use summerhouse::druid::{Aggregator, Granularity};
use summerhouse::*;

use crate::beams::beaming;
use crate::druid::{DAY, HOUR, START, add, counting, plan, plan_with};
use crate::support::druid::{DRUID, Datasource, Sums, sums};
use crate::support::process::servers;
use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers: run scripts/test"]
async fn re_ingestion_is_exact_while_the_stream_runs_and_through_kills() {
    let (_shared, site, datasource) = (DRUID.read().await, Site::embedded(), Datasource::new());
    let fix = |mut event: Value| {
        event["kind"] = event["kind"].as_str()?.to_lowercase().into();
        (event["kind"] != "spam").then_some(event)
    };
    [("A", 0, 3), ("A", DAY, 2), ("spam", 2 * DAY, 4), ("A", 5, 1)]
        .iter()
        .for_each(|(kind, at, count)| add(&site, kind, *at, *count));
    finish(&beaming(&site, &plan(counting()), &datasource.url())).await.unwrap();
    std::fs::create_dir(site.path("staging")).unwrap();
    let deploy = |options: &str| {
        let url = datasource.url() + options;
        site.deploy_with(&plan_with(counting(), fix).unwrap(), |it| {
            (_, it.until_end) = (it.beams.bind(&url).unwrap(), false)
        })
    };
    let (fixed, day) = (deploy(""), |day| at(START + day * DAY)..at(START + (day + 1) * DAY));
    assert_fails(fixed.replace_beam("druid", at(START)..at(START + HOUR)).await, "segments are replaced whole");

    let hourly = plan_with(counting().segment_granularity(Granularity::Hour), fix).unwrap();
    assert_fails(
        beaming(&site, &hourly, &datasource.url()).replace_beam("druid", at(START)..at(START + HOUR)).await,
        "is within one (Day",
    );

    let late = std::cell::Cell::new(0);
    let trickle = async {
        loop {
            add(&site, "Late", 7, 1);
            late.set(late.get() + 1);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let is_suspended = async || datasource.overlord("GET", "supervisor/$").await["suspended"] == true;
    let replace = async {
        // Killed with the supervisor held: the running topology must let it go again.
        tokio::select! {
            ended = fixed.replace_beam("druid", day(0)) => panic!("{ended:?}"),
            () = eventually("it was suspended", is_suspended) => {}
        }
        eventually("it was resumed", async || !is_suspended().await).await;
        // Killed with its task submitted: the next replacement must wait for that task.
        tokio::select! {
            ended = fixed.replace_beam("druid", day(0)) => panic!("{ended:?}"),
            () = eventually("its task ran", async || !datasource.tasks("index_parallel").await.is_empty()) => {}
        }
        deploy(&format!("&staging={}", site.path("staging").display())).replace_beam("druid", day(0)).await.unwrap();
        assert_eq!(fixed.replace_beam("druid", day(2)).await.unwrap().rows, 0);
    };
    during(&fixed, async {
        tokio::select! { () = replace => {}, never = trickle => never }
        add(&site, "After", 2 * DAY, 1);
        datasource
            .await_sums("kind", &["n"], &sums(&[("A", [2]), ("a", [4]), ("after", [1]), ("late", [late.get()])]))
            .await;
    })
    .await;
    datasource.terminate().await;
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn a_successors_re_ingestion_counts_no_row_of_its_predecessor_twice() {
    let (_shared, first, second, datasource) =
        (DRUID.read().await, Site::embedded(), Site::embedded(), Datasource::new());
    [&first, &second].iter().for_each(|site| add(site, "k", 0, 3));
    finish(&beaming(&first, &plan(counting()), &datasource.url())).await.unwrap();
    let optional =
        Plan::new(|t| t.spout("events", json(|_: &Value| START)).write(t.beam("druid").druid(counting()).optional()))
            .unwrap();
    second.run(&optional).await.unwrap();
    let successor = beaming(&second, &optional, &datasource.url());
    finish(&successor).await.unwrap();
    assert_eq!(successor.replace_beam("druid", at(START)..at(START + DAY)).await.unwrap().rows, 1);
    datasource.await_sums("kind", &["n"], &sums(&[("k", [3])])).await;
    datasource.terminate().await;
}

/// `wikipedia`'s own beam with one more dimension.
fn wider_wikipedia() -> Plan {
    summerhouse::semigroup! {
        #[derive(serde::Serialize, serde::Deserialize)]
        struct Activity { edits: u64, added: u64, deleted: u64 }
    }
    let metrics = [
        Aggregator::count("edits"),
        Aggregator::long_sum("added", "added"),
        Aggregator::long_sum("deleted", "deleted"),
    ];
    let druid = counting().dimensions(["channel", "namespace", "isRobot", "countryName", "isNew"]).aggregators(metrics);
    Plan::new(|t| {
        let text = |edit: &Value, field: &str| edit[field].as_str().unwrap().to_owned();
        let number = |edit: &Value, field: &str| edit[field].as_u64().unwrap();
        let edits = t.spout("edits", json(move |edit: &Value| text(edit, "timestamp")));
        let activity = move |edit: Value| {
            (
                text(&edit, "channel"),
                Activity { edits: 1, added: number(&edit, "added"), deleted: number(&edit, "deleted") },
            )
        };
        edits.clone().map(activity).sum_by_key(t.store("channels", Batcher::hours(1)));
        edits.clone().map(move |edit| (text(&edit, "page"), 1u64)).sum_by_key(t.store("pages", Batcher::hours(1)));
        let editor = move |edit: Value| (text(&edit, "channel"), algebra::Distinct::of(edit["user"].as_str()));
        edits.clone().map(editor).sum_by_key(t.store("editors", Batcher::hours(1)));
        let pages = edits.clone().map(move |edit| (text(&edit, "channel"), text(&edit, "page")));
        let pages = pages.count(t.store("channel_pages", Batcher::hours(1)));
        pages.top(10, |(channel, page), edits| (channel, page, edits), t.view("top_pages"));
        edits.write(t.beam("druid").druid(druid));
    })
    .unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the edits: set SUMMERHOUSE_TEST_DATA and run scripts/test"]
async fn public_data_stays_exact_through_kills_a_restart_a_rollover_and_a_re_ingestion() {
    let (_alone, site, datasource, edits) =
        (DRUID.write().await, Site::embedded(), Datasource::new(), crate::wikipedia::edits());
    let (url, mut random, mut wanted) = (datasource.url(), fastrand::Rng::with_seed(seed()), Sums::new());
    let mut parts = edits.chunks(edits.len().div_ceil(8));
    let mut feed = || {
        let part = parts.next().unwrap();
        site.append("in", lines(part));
        for edit in part.iter().map(|edit| serde_json::from_str::<Value>(edit).unwrap()) {
            let sums = wanted.entry(edit["channel"].as_str().unwrap().into()).or_insert(vec![0, 0]);
            (sums[0], sums[1]) = (sums[0] + 1, sums[1] + edit["added"].as_i64().unwrap());
        }
        wanted.clone()
    };
    let check = async |wanted: Sums| datasource.await_sums("channel", &["edits", "added"], &wanted).await;
    let (run, reader) =
        (["run", "--spout", "input", "--beam", &url, "--epoch", "5ms"], site.deploy(&wider_wikipedia()));
    let epoch = async || {
        reader
            .status()
            .await
            .map_or(0, |status| status.beams.get("druid").map_or(0, |it| it["epoch"].as_u64().unwrap()))
    };

    for _ in 0..3 {
        let (before, _, _killed) = (epoch().await, feed(), site.spawn("wikipedia", &run));
        eventually("rows were committed", async || epoch().await > before).await;
        tokio::time::sleep(Duration::from_millis(random.u64(..30))).await;
    }
    let running = site.spawn("wikipedia", &run);
    check(feed()).await;

    let task = datasource.tasks("index_kafka").await.remove(0);
    datasource.overlord("POST", &format!("task/{task}/shutdown")).await;
    eventually("the task had gone", async || !datasource.tasks("index_kafka").await.contains(&task)).await;
    check(feed()).await;

    servers(&host(), false, ["kill", "druid"]);
    let while_down = feed();
    servers(&host(), false, ["start", "druid"]);
    check(while_down).await;

    feed();
    drop(running);
    let wider = site.deploy_with(&wider_wikipedia(), |it| (_, it.until_end) = (it.beams.bind(&url).unwrap(), false));
    let all = feed();
    during(&wider, check(all.clone())).await;
    assert!(datasource.sums("isNew", &["edits"]).await.keys().eq(["false", "null", "true"]));

    let replace = [
        "offline",
        "--replace-beam",
        "druid",
        "--from",
        "2016-06-27",
        "--to",
        "2016-06-28",
        "--spout",
        "input",
        "--beam",
        &url,
    ];
    site.call("wikipedia", &replace).fails("does not run this code's spec");
    site.call("wikipedia", &["run", "--until-end", "--spout", "input", "--beam", &url]).ok();
    assert_eq!(site.call("wikipedia", &replace).ok().json()[0]["records"], 24_433);
    eventually("the old rows had gone", async || datasource.sums("isNew", &["edits"]).await.len() == 1).await;
    check(all.clone()).await;
    let total = |column: usize| all.values().map(|sums| sums[column]).sum::<i64>();
    assert_eq!((all.len(), total(0), total(1), all["#en.wikipedia"][0]), (51, 24_433, 11_774_265, 6650));
    datasource.terminate().await;
}
