//! Stores whose past comes from the user's own log files.

use summerhouse::*;

use crate::offline::{state, timed};
use crate::support::*;

fn plan() -> Plan {
    Plan::new(|t| {
        let lines = t.spout("lines", text().timed_by(|line| line.split(' ').next().unwrap_or_default().to_owned()));
        let words = lines.map(|line| (line.split(' ').nth(1).unwrap_or_default(), 1u64));
        words.clone().sum_by_key(t.store("live", Batcher::minutes(1)));
        words.sum_by_key(t.store("counts", Batcher::minutes(1)).with_file_history());
    })
    .unwrap()
}

fn history(site: &Site, logs: &[(i64, &str)], until_minute: i64) -> Offline {
    std::fs::write(site.path("logs"), timed(logs) + "a line without a time\n").unwrap();
    let mut request = Offline { until: Some(at(until_minute * 60_000)), ..Offline::default() };
    request.history.default = Some(Place::Path(site.path("logs")));
    request
}

async fn the_files_replace_the_batches_that_they_cover(site: Site) {
    site.append("in", timed(&[(3, "three"), (1, "online"), (2, "online")]));
    let deployment = site.deploy_with(&plan(), |settings| (settings.until_end, settings.keep_batches) = (false, 0));
    let logs = [(2, "logged"), (1, "logged"), (3, "three"), (5, "five")];
    during(&deployment, async {
        await_counts(&deployment, "online=2 three=1").await;
        assert_fails(
            deployment.offline(&Offline { stores: vec!["counts".into()], ..by(Method::Fold) }).await,
            "has file history",
        );
        assert_fails(deployment.offline(&history(&site, &logs[..1], 3)).await, "no event from 1970-01-01T00:01:00Z");
        deployment.offline(&history(&site, &logs, 3)).await.unwrap();
        assert_eq!(
            (counts(&deployment).await, state(&deployment, "counts").await),
            ("logged=2 three=1".into(), (Some(3), 1))
        );

        eventually("a late event was a dead letter", async || {
            site.append("in", timed(&[(2, "late")]));
            dead_letters(&deployment).await.iter().any(|letter| letter.reason.starts_with("late"))
        })
        .await;
        assert_fails(deployment.offline(&history(&site, &logs, 6)).await, "no event from 1970-01-01T00:04:00Z");
        deployment.offline(&Offline { allow_gaps: true, ..history(&site, &logs, 6) }).await.unwrap();
    })
    .await;
    assert_eq!(
        (counts(&deployment).await, state(&deployment, "counts").await),
        ("five=1 logged=2 three=1".into(), (Some(6), 0))
    );
    assert_eq!(dead_letters(&deployment).await.iter().filter(|letter| letter.source.ends_with("logs")).count(), 1);
}

async fn history_may_come_first_and_be_rebuilt(site: Site) {
    let deployment = site.deploy(&plan());
    deployment.offline(&history(&site, &[(0, "a"), (1, "a")], 2)).await.unwrap();
    site.append("in", timed(&[(1, "a"), (2, "b")]));
    finish(&deployment).await.unwrap();
    assert_eq!(counts(&deployment).await, "a=2 b=1");
    assert_eq!(dump(&deployment, "live").await, expected(&wordcount(), "lines", ["a b"], "counts"));
    assert_fails(
        deployment.offline(&Offline { method: Method::Rebuild, ..history(&site, &[(1, "a")], 2) }).await,
        "no event from 1970-01-01T00:00:00Z",
    );
    deployment.offline(&Offline { method: Method::Rebuild, ..history(&site, &[(0, "c"), (1, "a")], 2) }).await.unwrap();
    assert_eq!(counts(&deployment).await, "a=1 b=1 c=1");
}

on_both_stores!(the_files_replace_the_batches_that_they_cover, history_may_come_first_and_be_rebuilt);
