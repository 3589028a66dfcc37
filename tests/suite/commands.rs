//! The command line, through the bundled programs.

use std::io::Write;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::process::{Outcome, program};
use crate::support::*;

#[test]
fn words_are_counted_into_the_default_folder() {
    let site = Site::embedded();
    site.append("book", "The cat\tthe  cat 42 null -1\n\"quoted\" cat");
    let call = |args: &[&str]| Outcome::of(program("wordcount").args(args).current_dir(site.folder.path())).ok();
    let run = call(&["run", "--until-end", "--spout", "lines=input/book"]);
    assert_says(&run.err, "read 2 records");
    assert_eq!(run.out, "");
    assert!(site.path("summerhouse-data").is_dir());
    for (key, word, count) in
        [("cat", "cat", 3), (r#""The""#, "The", 1), ("42", "42", 1), ("null", "null", 1), ("-1", "-1", 1)]
    {
        assert_eq!(call(&["get", "counts", key]).json(), [json!({"key": word, "value": count})]);
    }
    assert_eq!(call(&["get", "counts", "dog"]).out, "");
    assert_eq!(call(&["dump", "counts"]).json().len(), 7);
}

#[test]
fn windows_status_and_dead_letters_are_shown() {
    let site = Site::embedded();
    site.append("in", lines([view("a", 0), "oops".into(), view("a", 10_000), view("a", 75_000)]));
    site.append("in", b"\xff\n");
    assert_says(site.call("adstats", &["run", "--until-end", "--spout", "input"]).ok().err, "2 dead letters");

    let range = ["get", "views", "a", "--from", "1970-01-01T00:00:10Z", "--to", "70000"];
    assert_eq!(
        site.call("adstats", &range).ok().json(),
        [json!({"key": "a", "window": "1970-01-01T00:00:10Z", "value": 1})]
    );
    assert_eq!(site.call("adstats", &["get", "views", "a", "--from", "1970", "--to", "1971"]).ok().json().len(), 3);
    let letters = site.call("adstats", &["dead-letters"]).ok().json();
    let fields = ["spout", "partition", "offset", "payload"].map(|field| letters[0][field].clone());
    assert_eq!(fields, [json!("events"), json!(0), json!(view("a", 0).len() + 1), json!("oops")]);
    assert_eq!(letters[1]["payload_base64"], "/w==");

    site.append("in", "123\n");
    site.append("new", "4\n");
    let status = site.call("adstats", &["status", "--json", "--spout", "input"]).ok().json().remove(0);
    assert_eq!(
        (&status["stores"]["views"]["frontier"], &status["stores"]["views"]["online_batches"]),
        (&json!(null), &json!(2))
    );
    assert_eq!((&status["owner"], &status["lag"]), (&json!(null), &json!(6)));
    assert_says(site.call("adstats", &["status"]).ok().out, "spout events: 5 records, 2 dead letters");
    assert_says(
        site.call("adstats", &["plan"]).ok().out,
        "sum_by_key into views (string → u64, 10s windows, 1m batches)",
    );
}

#[tokio::test]
async fn standard_input_is_read_as_it_comes_and_ends_the_run() {
    let site = Site::embedded();
    let mut running = site.spawn("wordcount", &["run", "--spout", "-"]);
    let mut input = running.child.stdin.take().unwrap();
    input.write_all(b"a b\na").unwrap();
    await_counts(&site.deploy(&wordcount()), "a=1 b=1").await;
    drop(input);
    assert!(running.end().await.success());
    assert_eq!(counts(&site.deploy(&wordcount())).await, "a=2 b=1");
}

#[tokio::test]
async fn an_interrupt_commits_and_exits() {
    let site = Site::embedded();
    let mut running = site.spawn("wordcount", &["run", "--spout", "-", "--epoch", "1m"]);
    // The write returns only once nearly all of it has been read.
    running.child.stdin.as_mut().unwrap().write_all("a\n".repeat(400_000).as_bytes()).unwrap();
    assert_eq!(counts(&site.deploy(&wordcount())).await, "");
    running.signal(Signal::SIGINT);
    assert!(running.end().await.success());
    assert_eq!(counts(&site.deploy(&wordcount())).await, "a=400000");
}

#[test]
fn flags_override_the_environment_which_overrides_the_file() {
    let site = Site::embedded();
    ["file", "environment", "flag"].iter().for_each(|word| site.append(word, word));
    std::fs::write(
        site.path("s.toml"),
        "\u{feff}workers = 3\r\ncache-size = '1MiB'\r\n[spout]\r\nlines = 'input/file'\r\n",
    )
    .unwrap();
    let run = || site.command("wordcount", &["run", "--until-end", "--config", "s.toml"]);
    let words = || {
        site.call("wordcount", &["dump", "counts"]).ok().json().iter().map(|row| row["key"].clone()).collect::<Vec<_>>()
    };
    Outcome::of(run().env("SUMMERHOUSE_SPOUT_LINES", "input/environment").args(["--spout", "input/flag"])).ok();
    assert_eq!(words(), ["flag"]);
    Outcome::of(run().env("SUMMERHOUSE_SPOUT_LINES", "input/environment")).ok();
    assert_eq!(words(), ["environment", "flag"]);
    Outcome::of(&mut run()).ok();
    assert_eq!(words(), ["environment", "file", "flag"]);
}

#[test]
fn each_mistake_gets_one_clear_line() {
    let site = Site::embedded();
    std::fs::write(site.path("typo.toml"), "wokers = 2").unwrap();
    std::fs::write(site.path("broken.toml"), "[kafka]\nsasl.password = hunter2").unwrap();
    std::fs::write(site.path("low.toml"), "[cassandra]\nusername = 'me'\nstore = 'elsewhere'").unwrap();
    // A port that was just ours, so that nothing listens on it.
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mistakes = [
        ("run", "spout `lines` is not bound"),
        ("run --spout missing.txt", "no such file or folder"),
        ("run --until-end --spout *.none", "no file with content matches"),
        ("run --spout line=input", "no spout `line`; it has `lines`"),
        ("run --spout input --spout input", "binds one name both"),
        ("run --spout kafak://x/y", "`kafak://` is not a known kind"),
        ("run --spout kafka://me:hunter2@CLOSED/t", "credentials before its host"),
        ("run --spout kafka:/CLOSED/t?sasl.password=hunter2", "looks like a URL"),
        ("run --spout input --store CLOSED/k?password=hunter2", "looks like a URL"),
        ("run kafka://CLOSED/t?sasl.password=hunter2", "unexpected argument"),
        ("run kafka://me:hunter2@CLOSED/t", "unexpected argument"),
        ("run --config kafka://CLOSED/t?sasl.password=hunter2", "No such file"),
        ("run --spout input --store me:hunter2@localhost/k", "looks like a URL"),
        ("run --spout kafka://CLOSED;sasl.password=hunter2/t", "no `?` comes before"),
        ("run --spout input --schema-registry http://CLOSED/&password=hunter2", "no `?` comes before"),
        ("run --spout kafka://CLOSED/t?bootstrap.servers=me:hunter2@CLOSED", "credentials before its host"),
        ("run --spout kafka://CLOSED", "needs one name"),
        ("run --spout kafka://CLOSED/t?sasl.pasword=hunter2", "sasl.pasword"),
        ("run --spout kafka://CLOSED/t?sasl.password=env:UNSET_HERE", "UNSET_HERE, which is not set"),
        ("run --spout kafka://CLOSED/t?isolation.level=read_uncommitted", "is always `read_committed`"),
        ("run --spout kafka://CLOSED/t?sasl.password=hunter2 --connect-timeout 1s", "Connection refused"),
        ("run --spout kafka://CLOSED/t --connect-timeout 100ms", "check its address"),
        (
            "run --spout input --store cassandra://CLOSED/k?username=u&password=hunter2 --connect-timeout 1s",
            "Connection refused",
        ),
        ("run --spout input --store cassandra://CLOSED/k?pasword=hunter2", "no option `pasword`"),
        ("run --spout input --store cassandra://CLOSED/k?consistency=one", "could lose counts"),
        ("run --spout input --store cassandra://CLOSED/a\"b", "a keyspace's name"),
        ("run --spout input --store kafka://CLOSED/t", "cannot hold a store"),
        ("run --spout input --deployment ../up", "cannot be a name"),
        ("run --config typo.toml", "line 1: unknown field `wokers`"),
        ("run --config low.toml", "`store` is no option of a client; move it above"),
        ("run --config broken.toml", "line 2"),
        ("get count x", "no store `count`; it has `counts`"),
        ("get counts x", "`run` it first"),
        ("get counts x --from 2020-01-01", "has no windows"),
    ];
    for (args, says) in mistakes {
        let args = args.replace("CLOSED", &closed.to_string());
        let outcome = site.call("wordcount", &args.split(' ').collect::<Vec<_>>()).fails(says);
        assert!(!outcome.err.contains("hunter2"), "{}", outcome.err);
    }
    assert!(!site.path("data").exists(), "a mistaken command left a store behind");
}

#[test]
fn a_misspelt_variable_is_pointed_out() {
    let site = Site::embedded();
    site.append("in", "word\n");
    let mut run = site.command("wordcount", &["run", "--until-end"]);
    run.envs([("SUMMERHOUSE_SPOUT_LINES", "input"), ("SUMMERHOUSE_WORKERS", "1"), ("SUMMERHOUSE_LOG_LEVEL", "warn")]);
    let said = Outcome::of(run.envs([("SUMMERHOUSE_STROE", "hunter2"), ("SUMMERHOUSE_STORE_COUNT", "x")])).ok().err;
    assert_says(&said, "SUMMERHOUSE_STROE is no setting");
    assert_says(&said, "SUMMERHOUSE_STORE_COUNT is no setting");
    assert!(said.matches("is no setting").count() == 2 && !said.contains("hunter2"), "{said}");
}

#[test]
#[ignore = "needs the servers: run scripts/test"]
fn another_servers_port_is_suspected() {
    let spout = format!("kafka://{}:9042/t", crate::support::host());
    let args = ["run", "--spout", &spout, "--connect-timeout", "2s"];
    Site::embedded().call("wordcount", &args).fails("the port or `security.protocol` may be wrong");
}

#[test]
fn the_generator_is_seeded() {
    let generate = |seed| {
        Outcome::of(program("summerhouse").args(["generate", "ads", "--events", "3000", "--ads", "7", "--seed", seed]))
            .ok()
    };
    let events = generate("1");
    assert_eq!(events.out, generate("1").out);
    assert_ne!(events.out, generate("2").out);
    let totals = expected(&adstats(), "events", events.out.lines(), "views");
    let views: u64 = totals.iter().map(|row| row.value.parse::<u64>().unwrap()).sum();
    assert_eq!(totals.len(), 7);
    assert!((900..1100).contains(&views));
    assert_says(events.err, &format!("with {} views", indicatif::HumanCount(views)));
}

fn generated(args: &str) -> String {
    Outcome::of(program("summerhouse").arg("generate").args(args.split(' '))).ok().out
}

#[test]
fn generated_ads_and_words_follow_zipfs_law() {
    let (ads, words) =
        (generated("ads --events 20000 --ads 4 --zipf"), generated("words --events 2000 --vocabulary 4"));
    let ads = ads.lines().map(|line| line.split_once("ad_id").unwrap().1.split_once(',').unwrap().0);
    for mut keys in [ads.collect::<Vec<_>>(), words.split_whitespace().collect()] {
        keys.sort_unstable();
        let mut shares: Vec<_> = keys.chunk_by(|a, b| a == b).map(|run| run.len() as f64 / keys.len() as f64).collect();
        shares.sort_by(f64::total_cmp);
        assert_eq!(shares.len(), 4);
        let is_near = shares.iter().zip([0.12, 0.16, 0.24, 0.48]).all(|(share, due)| (share - due).abs() < 0.012);
        assert!(is_near, "{shares:?}");
    }
    let words = generated("words --events 5000 --vocabulary 150");
    assert_eq!(words.split_whitespace().collect::<std::collections::HashSet<_>>().len(), 150);
}

#[test]
fn generated_bids_favour_hot_auctions() {
    #[derive(serde::Deserialize)]
    struct Bid {
        auction: u64,
        price: u64,
        date_time: i64,
    }
    let lines = generated("bids --events 4600 --from 50000 --per-second 1000");
    let bids: Vec<Bid> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(bids.iter().map(|bid| bid.date_time).eq(50_000..54_600));
    assert!((1290..1300).contains(&bids.iter().map(|bid| bid.auction).max().unwrap()));
    assert!((2200..2550).contains(&bids.iter().filter(|bid| bid.auction % 100 == 0).count()));
    assert!((1400..1700).contains(&bids.iter().filter(|bid| bid.price < 10_000).count()));
}

#[test]
fn new_makes_a_crate_and_overwrites_nothing() {
    let site = Site::embedded();
    site.call("summerhouse", &["new", "shop-visits", "--git", "file:///a \"b\""]).ok();
    let read = |file: &str| std::fs::read_to_string(site.path("shop-visits").join(file)).unwrap();
    let manifest: toml::Table = read("Cargo.toml").parse().unwrap();
    assert_eq!(manifest["package"]["name"].as_str(), Some("shop-visits"));
    assert_eq!(manifest["dependencies"]["summerhouse"]["git"].as_str(), Some("file:///a \"b\""));
    assert_says(read("Dockerfile"), "ARG PROGRAMS=\"shop-visits\"\n");
    assert_says(read("Dockerfile"), r#"CMD ["shop-visits", "run"]"#);
    summerhouse::Settings::new("test").read_file(&site.path("shop-visits/settings.toml")).unwrap();

    site.call("summerhouse", &["new", "shop-visits"]).fails("is not empty");
    site.call("summerhouse", &["new", "2nd"]).fails("cannot name a crate");
    assert_says(read("Cargo.toml"), "git = ");
}

#[test]
fn completions_name_the_program_and_its_flags() {
    for (program, flag) in [("wordcount", "--until-end"), ("summerhouse", "--git")] {
        let script = Site::embedded().call(program, &["completions", "bash"]).ok().out;
        assert_says(&script, &format!("complete -F _{program}"));
        assert_says(&script, flag);
    }
}

#[test]
fn times_that_look_like_seconds_are_pointed_out() {
    let site = Site::embedded();
    site.append("in", lines([view("a", 1_466_985_600)]));
    assert_says(site.call("adstats", &["run", "--until-end", "--spout", "input"]).ok().err, "if they are seconds");
}
