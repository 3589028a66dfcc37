use summerhouse::*;

use crate::support::*;

async fn bad_records_become_dead_letters(site: Site) {
    let good = view("a", 1);
    let bad: [(&[u8], &str); 6] = [
        (b"{\"ad_id\":", "not one JSON value"),
        (b"\xff\xfe\x00", "not UTF-8"),
        (br#"{"ad_id":"a","event_type":"view"}"#, "missing field `event_time`"),
        (br#"{"ad_id":"a","event_type":"view","event_time":"soon"}"#, "`soon` is not a time"),
        (&[br#"{"unused":"#.as_slice(), &[b'['; 100_000]].concat(), "not one JSON value"),
        (&view(&"k".repeat(40_000), 1).into_bytes(), "over the limit of 32768"),
    ];
    let mut offsets = Vec::new();
    for (payload, _) in bad {
        site.append("in", format!("{good}\n"));
        offsets.push(site.input("in").metadata().unwrap().len());
        site.append("in", [payload, b"\n"].concat());
    }
    for _ in 0..2 {
        let deployment = site.run(&adstats()).await.unwrap();
        assert_eq!(dump(&deployment, "views").await, expected(&adstats(), "events", [&good; 6], "views"));
        let letters = dead_letters(&deployment).await;
        assert_eq!(letters.iter().map(|letter| letter.offset).collect::<Vec<_>>(), offsets);
        for (letter, (payload, reason)) in letters.iter().zip(bad) {
            assert_eq!((&*letter.spout, &*letter.payload), ("events", payload));
            assert_says(&letter.reason, reason);
        }
    }
}

#[tokio::test]
async fn a_record_counts_in_all_branches_or_in_none() {
    let plan = Plan::new(|t| {
        let words = t.spout("lines", text()).flat_map(str::split_whitespace);
        words.clone().map(|word| (word, 1u64)).sum_by_key(t.store("counts", Batcher::unit()));
        let risky = words.try_map(|word| if word == "fail" { Err("it says fail") } else { Ok(word) });
        let risky = risky.map(|word| if word == "panic" { panic!("it says {word}") } else { (word, 1u64) });
        risky.sum_by_key(t.store("risky", Batcher::unit()));
    });
    let site = Site::embedded();
    site.append("in", "a b\na fail\nb b panic a\na\n");
    let deployment = site.run(&plan.unwrap()).await.unwrap();
    assert_eq!(counts(&deployment).await, "a=2 b=1");
    assert_eq!(dump(&deployment, "risky").await, dump(&deployment, "counts").await);
    let [failed, panicked] = &dead_letters(&deployment).await[..] else { panic!("expected two dead letters") };
    assert_says(&failed.reason, "it says fail");
    assert_says(&panicked.reason, "panicked at tests/suite/bad_input.rs:");
    assert_says(&panicked.reason, "it says panic");
}

#[tokio::test]
async fn the_wrong_format_stops_the_run_and_spends_no_input() {
    for count in [1, 5000] {
        let site = Site::embedded();
        site.append("in", "plain words\n\n".repeat(count));
        let mistaken = Plan::new(|t| {
            t.spout("lines", json(|_: &&str| RecordTime))
                .map(|word| (word, 1u64))
                .sum_by_key(t.store("counts", Batcher::hours(1)));
        });
        assert_fails(site.run(&mistaken.unwrap()).await, "the first, at offset 0 of");
        let deployment = site.run(&wordcount()).await.unwrap();
        assert_eq!(counts(&deployment).await, format!("plain={count} words={count}"));
        assert_eq!(dead_letters(&deployment).await, []);
    }
}

#[tokio::test]
async fn a_spout_that_has_worked_is_stopped_only_by_a_long_stretch_of_failures() {
    let site = Site::embedded();
    for records in [view("a", 1) + "\n", "bad\n".repeat(50)] {
        site.append("in", records);
        site.run(&adstats()).await.unwrap();
    }
    site.append("in", "bad\n".repeat(2000));
    assert_fails(site.run(&adstats()).await, "--keep-going");
    let deployment = site.deploy_with(&adstats(), |settings| settings.keep_going = true);
    finish(&deployment).await.unwrap();
    assert_eq!(dead_letters(&deployment).await.len(), 2050);
}

#[tokio::test]
async fn overflow_stops_the_run_until_the_type_is_wider() {
    fn sums<V: Value + From<u8>>() -> Plan {
        Plan::new(|t| {
            t.spout("lines", text()).map(|line| (line, V::from(200))).sum_by_key(t.store("counts", Batcher::unit()));
        })
        .unwrap()
    }
    let site = Site::embedded();
    site.append("in", "a\n");
    site.run(&sums::<u8>()).await.unwrap();
    site.append("in", "b\na\n");
    assert_eq!(
        site.run(&sums::<u8>()).await.err(),
        Some(Error::Overflow { store: "counts".into(), key: r#""a""#.into() })
    );
    assert_eq!(counts(&site.deploy(&sums::<u8>())).await, "a=200");
    assert_eq!(counts(&site.run(&sums::<u64>()).await.unwrap()).await, "a=400 b=200");
}

#[tokio::test]
async fn a_panic_in_a_semigroup_commits_nothing() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Brittle(u8);
    impl Semigroup for Brittle {
        fn plus(&mut self, _: Self) -> Result<(), Overflow> {
            panic!("cannot add")
        }
    }
    let plan = Plan::new(|t| {
        t.spout("lines", text()).map(|line| (line, Brittle(1))).sum_by_key(t.store("counts", Batcher::unit()));
    })
    .unwrap();
    let site = Site::embedded();
    site.append("in", "a\n");
    site.run(&plan).await.unwrap();
    site.append("in", "a\nb\nc\nd\ne\n");
    assert_fails(site.run(&plan).await, "cannot add");
    assert_eq!(counts(&site.deploy(&plan)).await, "a=1");
}

#[tokio::test]
async fn an_event_from_the_future_counts_but_moves_no_clock() {
    let (site, tomorrow) = (Site::embedded(), Time::now().millis() + 86_400_000);
    let views = [view("a", tomorrow), view("a", 1000), view("a", 70_000), view("a", 2000)];
    site.append("in", lines(&views));
    let deployment = site.run(&adstats()).await.unwrap();
    assert_eq!(dump(&deployment, "views").await, expected(&adstats(), "events", &views, "views"));
    assert_eq!(deployment.status().await.unwrap().watermark, Some(at(70_000)));
}

on_both_stores!(bad_records_become_dead_letters);
