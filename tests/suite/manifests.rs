//! Changed code and changed places either fit what is stored, or are refused.

use serde::{Deserialize, Serialize};
use summerhouse::*;

use crate::support::*;

fn lengths<V: Value>(batcher: Batcher, value: fn() -> V) -> Plan {
    Plan::new(|t| _ = t.spout("lines", text()).map(move |line| (line.len(), value())).sum_by_key(t.store("s", batcher)))
        .unwrap()
}

/// What `plan --check` prints, without its padding.
async fn verdicts(deployment: &Deployment) -> String {
    let check = deployment.check().await.unwrap();
    lines(check.findings.iter().map(|finding| finding.to_string().split_whitespace().collect::<Vec<_>>().join(" ")))
}

/// Both the check and the run refuse, and for the same reason.
async fn assert_refused(deployment: Deployment, reason: &str) {
    let check = deployment.check().await.unwrap();
    assert_says(&check.refusals().next().unwrap_or_else(|| panic!("no refusal says `{reason}`")).advice, reason);
    assert_fails(finish(&deployment).await, reason);
}

/// The check says `verdict` and refuses nothing, and then the run works.
async fn assert_accepted(deployment: Deployment, verdict: &str) -> Deployment {
    assert_eq!(deployment.check().await.unwrap().refusals().next(), None);
    assert_says(verdicts(&deployment).await, verdict);
    finish(&deployment).await.unwrap();
    deployment
}

async fn total(deployment: Deployment) -> String {
    deployment.get("s", "1", ..).await.unwrap().remove(0).value
}

async fn other_types_windows_and_batchers_are_refused(site: Site) {
    site.append("in", "a\n");
    site.run(&lengths(Batcher::hours(1), || 1u64)).await.unwrap();
    site.append("in", "b\n");
    let text_keys = Plan::new(|t| {
        _ = t.spout("lines", text()).map(|line| (line, 1u64)).sum_by_key(t.store("s", Batcher::hours(1)))
    });
    let windowed = Plan::new(|t| {
        t.spout("lines", text())
            .map(|line| (line.len(), 1u64))
            .window(Tumbling::hours(1))
            .sum_by_key(t.store("s", Batcher::hours(1)));
    });
    assert_refused(site.deploy(&text_keys.unwrap()), "has keys of u64, but this code has string").await;
    assert_refused(site.deploy(&windowed.unwrap()), "has no windows, but this code has 1h windows").await;
    assert_refused(site.deploy(&lengths(Batcher::hours(1), || 1f64)), "has values of u64, but this code has f64").await;
    assert_refused(site.deploy(&lengths(Batcher::hours(1), || 1u8)), "has values of u64").await;
    assert_refused(site.deploy(&lengths(Batcher::minutes(1), || 1u64)), "OLD.until(TIME, NEW)").await;
    assert_refused(
        site.deploy(&lengths(Batcher::hours(1).until(at(0), Batcher::minutes(1)), || 1u64)),
        "at a time after",
    )
    .await;
    assert_fails(site.deploy(&lengths(Batcher::hours(1), || 1f64)).get("s", "1", ..).await, "has values of u64");

    let cutover = Batcher::hours(1).until(at(Time::now().millis() + 60_000), Batcher::minutes(1));
    let widened = site.deploy(&lengths(cutover, || 1u128));
    let widened = assert_accepted(widened, "compatible store s: its values go from u64 to u128; it goes from").await;
    assert_eq!(total(widened).await, "2");
}

async fn a_value_may_gain_a_defaulted_field(site: Site) {
    semigroup! {
        #[derive(Serialize, Deserialize)]
        struct Old { a: u64 }
        #[derive(Serialize, Deserialize)]
        struct Required { a: u64, b: u64 }
        #[derive(Serialize, Deserialize)]
        struct Defaulted { #[serde(default)] b: u64, a: u64 }
    }
    site.append("in", "a\n");
    site.run(&lengths(Batcher::unit(), || Old { a: 1 })).await.unwrap();
    site.append("in", "b\n");
    assert_refused(site.deploy(&lengths(Batcher::unit(), || Required { a: 1, b: 1 })), "#[serde(default)]").await;
    let deployment = site.deploy(&lengths(Batcher::unit(), || Defaulted { a: 1, b: 1 }));
    let deployment =
        assert_accepted(deployment, "compatible store s: its values go from {a: u64} to {b: u64, a: u64}").await;
    assert_eq!(total(deployment).await, r#"{"b":1,"a":2}"#);
    assert_refused(site.deploy(&lengths(Batcher::unit(), || Old { a: 1 })), "has values of {b: u64, a: u64}").await;
}

async fn a_store_and_its_ledger_belong_together(site: Site) {
    site.append("in", "a\n");
    site.run(&wordcount()).await.unwrap();
    let other_ledger =
        site.deploy_with(&wordcount(), |settings| settings.ledger = Some(Place::Path(site.path("other"))));
    assert_refused(other_ledger, "belongs to another ledger").await;
    let other_store = site.deploy_with(&wordcount(), |settings| {
        _ = settings.stores.named.insert("counts".into(), Place::Path(site.path("new")))
    });
    assert_refused(other_store, "is not the one that the ledger has written to").await;
}

async fn a_renamed_spout_is_refused(site: Site) {
    site.append("in", "a\n");
    site.run(&wordcount()).await.unwrap();
    let renamed = Plan::new(|t| {
        _ = t.spout("text", text()).map(|line| (line, 1u64)).sum_by_key(t.store("counts", Batcher::hours(1)))
    });
    assert_refused(site.deploy(&renamed.unwrap()), "which was read as spout `lines`").await;
}

pub(crate) fn with_second_store(starts_now: bool) -> Plan {
    Plan::new(|t| {
        let words = t.spout("lines", text()).flat_map(str::split_whitespace).map(|word| (word, 1u64));
        words.clone().sum_by_key(t.store("counts", Batcher::hours(1)));
        let added = t.store("added", Batcher::hours(1));
        words.sum_by_key(if starts_now { added.starting_now() } else { added });
    })
    .unwrap()
}

async fn an_added_store_does_not_pass_off_short_totals(site: Site) {
    site.append("in", "a\n");
    site.run(&wordcount()).await.unwrap();
    site.append("in", "a\n");
    let deployment = assert_accepted(
        site.deploy(&with_second_store(false)),
        "compatible store added: new; it lacks the earlier input",
    )
    .await;
    assert_eq!(deployment.get("added", "a", ..).await, Err(Error::Incomplete("added".into())));
    assert_eq!(counts(&deployment).await, "a=2");
    let deployment =
        assert_accepted(site.deploy(&with_second_store(true)), "compatible store added: it becomes readable").await;
    assert_eq!(deployment.get("added", "a", ..).await.unwrap()[0].value, "1");

    site.append("in", "a\n");
    assert_accepted(
        site.deploy(&wordcount()),
        "removed store added: it cannot be continued later, and keeps its data until `delete-store added`",
    )
    .await;
    assert_refused(site.deploy(&with_second_store(true)), "missed records while it was left out").await;
}

#[tokio::test]
async fn a_store_or_ledger_from_an_older_backup_is_refused() {
    for (restored, says) in [("data", "it has lost writes"), ("ledger", "the ledger has lost commits")] {
        let site = Site::embedded();
        let deploy =
            || site.deploy_with(&wordcount(), |settings| settings.ledger = Some(Place::Path(site.path("ledger"))));
        let run = async || {
            site.append("in", "a\n");
            finish(&deploy()).await
        };
        let file = site.path(restored).join(format!("{}.sqlite", site.name));
        run().await.unwrap();
        rusqlite::Connection::open(&file).unwrap().execute("VACUUM INTO ?", [site.path("backup").to_str()]).unwrap();
        run().await.unwrap();
        std::fs::remove_dir_all(site.path(restored)).unwrap();
        std::fs::create_dir(site.path(restored)).unwrap();
        std::fs::rename(site.path("backup"), file).unwrap();
        site.append("in", "a\n");
        assert_refused(deploy(), says).await;
    }
}

async fn an_added_store_is_filled_as_the_check_advises(site: Site) {
    site.append("in", "a a\n");
    site.run(&wordcount()).await.unwrap();
    site.append("in", "a\n");
    let deployment = assert_accepted(site.deploy(&with_second_store(false)), "`offline --rebuild added`").await;
    assert_says(verdicts(&deployment).await, "unchanged store added: it lacks the earlier input");
    deployment.offline(&Offline { stores: vec!["added".into()], ..by(Method::Rebuild) }).await.unwrap();
    assert_eq!(deployment.get("added", "a", ..).await.unwrap()[0].value, "3");
    assert_says(verdicts(&deployment).await, "unchanged store added\n");
}

async fn a_spout_a_view_and_a_beam_may_come_and_go(site: Site) {
    let grown = Plan::new(|t| {
        let words = t.spout("lines", text()).merge(t.spout("more", text())).flat_map(str::split_whitespace);
        words.clone().write(t.beam("out"));
        let counts = words.map(|word| (word, 1u64)).sum_by_key(t.store("counts", Batcher::hours(1)));
        counts.top(1, |word, count| ("all", word, count), t.view("best"));
    })
    .unwrap();
    let deploy = |beam: bool| {
        site.deploy_with(&grown, |settings| {
            settings.spouts.named.insert("more".into(), Place::Path(site.path("more")));
            settings.beams.default = beam.then(|| Place::Path(site.path("out")));
        })
    };
    site.append("in", "a a b\n");
    site.run(&wordcount()).await.unwrap();
    std::fs::write(site.path("more"), "b b\n").unwrap();
    assert_refused(deploy(false), "beam `out` is not bound").await;
    let with_store_only = site.deploy_with(&grown, |settings| settings.spouts.default = None);
    assert_says(verdicts(&with_store_only).await, "compatible beam out: new; it needs --beam out=URL");

    let verdict = "unchanged spout lines\ncompatible spout more: new; it begins where --start says\nunchanged store counts\n\
        compatible view best: new; the run fills it from its stores\ncompatible beam out: new; it gets what is read from now on\n";
    let deployment = assert_accepted(deploy(true), verdict).await;
    assert_eq!(counts(&deployment).await, "a=2 b=3");
    assert_eq!(deployment.get("best", "all", ..).await.unwrap()[0].value, r#"[{"key":"b","value":3}]"#);
    assert_eq!(crate::beams::lines_in(&site.path("out")), [r#""b""#; 2]);
    assert!(deployment.check().await.unwrap().findings.iter().all(|finding| finding.verdict == Verdict::Unchanged));

    site.append("in", "a\n");
    let shrunk = site.deploy(&wordcount());
    assert_says(verdicts(&shrunk).await, "removed spout more");
    assert_says(verdicts(&shrunk).await, "removed view best");
    assert_eq!(counts(&assert_accepted(shrunk, "removed beam out").await).await, "a=3 b=3");
    assert_refused(deploy(true), "missed records while it was left out").await;
}

async fn checking_leaves_a_running_topology_alone(site: Site) {
    let live = site.deploy_with(&wordcount(), |settings| {
        (settings.until_end, settings.epoch) = (false, std::time::Duration::from_millis(1));
    });
    site.append("in", "a\n");
    // Boxed, since a debug build copies a future onto the stack at every call that it passes through.
    let script = Box::pin(async {
        await_counts(&live, "a=1").await;
        let (next, owner) = (site.deploy(&with_second_store(true)), live.status().await.unwrap().owner.unwrap());
        for _ in 0..30 {
            site.append("in", "a\n");
            let verdict =
                "unchanged spout lines\nunchanged store counts\ncompatible store added: new; it counts from now on\n";
            assert_eq!(verdicts(&next).await, verdict);
        }
        await_counts(&live, "a=31").await;
        assert_eq!(live.status().await.unwrap().owner.unwrap().since, owner.since);
        assert_fails(next.get("added", "a", ..).await, "no run has created store `added`");
    });
    during(&live, script).await;
}

/// A beam that fails after the commit, as if the run had crashed there.
struct Refusing;

#[async_trait::async_trait]
impl beam::Beam for Refusing {
    async fn open(&mut self) -> Result<Option<beam::Receipt>> {
        Ok(None)
    }

    async fn write(&mut self, _: std::sync::Arc<[beam::Messages]>, _: beam::Receipt) -> Result<()> {
        Err(Error::Usage("it is full".into()))
    }
}

async fn a_beam_with_unapplied_messages_cannot_be_removed(site: Site) {
    let with_beam = Plan::new(|t| {
        let words = t.spout("lines", text()).flat_map(str::split_whitespace);
        words.clone().write(t.beam("out").custom(|| Ok(Refusing)));
        words.map(|word| (word, 1u64)).sum_by_key(t.store("counts", Batcher::hours(1)));
    });
    site.append("in", "a\n");
    assert_fails(site.run(&with_beam.unwrap()).await, "it is full");
    assert_refused(site.deploy(&wordcount()), "waiting").await;
}

#[tokio::test]
async fn plan_check_fails_only_if_a_run_would_and_creates_nothing() {
    let site = Site::embedded();
    let check = || site.call("wordcount", &["plan", "--check"]);
    assert_says(check().ok().err, "nothing is deployed there yet");
    assert!(!site.path("data").exists());

    site.append("in", "a\n");
    let by_length =
        Plan::new(|t| _ = t.spout("lines", text()).map(str::len).count(t.store("counts", Batcher::hours(1))));
    site.run(&by_length.unwrap()).await.unwrap();
    let refused = check().fails("a run of this code would be refused, because of store `counts`");
    assert_eq!(refused.code, Some(1));
    assert_says(refused.out, "unchanged     spout lines\nincompatible  store counts: store `counts` has keys of u64");
}

#[test]
fn a_mermaid_chart_keeps_labels_as_text() {
    let plan = Plan::new(|t| {
        let lines = t.spout("lines", text()).map(str::len).name("\"]\n`<b>#1");
        lines.count(t.store("sizes", Batcher::hours(1)));
    });
    assert_says(plan.unwrap().mermaid(), "#34;#93;#10;#96;#60;b#62;#35;1");
    let chart = Site::embedded().call("wordcount", &["plan", "--mermaid"]).ok().out;
    assert!(chart.starts_with("flowchart LR\n    n0([\"spout lines (text)\"])\n"), "{chart}");
    assert_eq!(chart.matches(" --> ").count(), 3);
}

on_both_stores!(
    a_renamed_spout_is_refused,
    an_added_store_is_filled_as_the_check_advises,
    a_spout_a_view_and_a_beam_may_come_and_go,
    checking_leaves_a_running_topology_alone,
    a_beam_with_unapplied_messages_cannot_be_removed,
    other_types_windows_and_batchers_are_refused,
    a_value_may_gain_a_defaulted_field,
    a_store_and_its_ledger_belong_together,
    an_added_store_does_not_pass_off_short_totals,
);
