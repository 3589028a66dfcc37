//! One topology on several processes, here played by deployments that meet on loopback.

use std::time::Duration;

use fastrand::Rng;
use summerhouse::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::laws::{add_events, random_plan, random_settings};
use crate::support::kafka::Topic;
use crate::support::*;

pub(crate) const SECRET: &str = "a secret that peers share";

/// Free ports, on a loopback address that nothing else uses.
fn addresses(count: usize) -> String {
    let host = format!("127.77.{}.{}:0", fastrand::u8(..), fastrand::u8(1..255));
    let listeners: Vec<_> = (0..count).map(|_| std::net::TcpListener::bind(&host).unwrap()).collect();
    Vec::from_iter(listeners.iter().map(|it| it.local_addr().unwrap().to_string())).join(",")
}

fn member(site: &Site, plan: &Plan, (all, process): (&str, usize), change: impl FnOnce(&mut Settings)) -> Deployment {
    site.deploy_with(plan, |settings| {
        settings.cluster = Some(Cluster::new(all, process, SECRET).unwrap());
        change(settings);
    })
}

async fn random_graphs_on_a_cluster_equal_the_reference(site: Site) {
    for seed in 0..if site.is_embedded() { 6 } else { 2 } {
        let (site, mut random) = (site.another(), Rng::with_seed(seed));
        let (plan, stores) = random_plan(&mut random);
        let mut reference = Reference::new(&plan);
        for (round, count) in [3, 2].into_iter().enumerate() {
            add_events(&site, &mut random, &mut reference, round as i64 * 30_000);
            let all = addresses(count);
            let members: Vec<_> = (0..count)
                .map(|process| member(&site, &plan, (&all, process), |it| random_settings(&site, &mut random, it)))
                .collect();
            futures::future::try_join_all(members.iter().map(finish)).await.unwrap();
            let request = by([Method::Recompute, Method::Rebuild][round]);
            futures::future::try_join_all(members.iter().map(|member| member.offline(&request))).await.unwrap();
            for store in &stores {
                assert_eq!(
                    dump(&members[0], store).await,
                    sorted(reference.totals(store).unwrap()),
                    "seed {seed}, {store}\n{plan}"
                );
            }
        }
    }
}

on_both_stores!(random_graphs_on_a_cluster_equal_the_reference);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers: run scripts/test"]
async fn a_topic_is_read_by_every_process_online_and_offline() {
    let (site, topic, all) = (Site::cassandra().await, Topic::new(4).await, addresses(2));
    let seen = [(); 2].map(|()| std::sync::Arc::new(parking_lot::Mutex::new(0)));
    let [leader, hand] = [0, 1].map(|process| {
        let seen = seen[process].clone();
        let plan = Plan::new(|t| {
            let times = t.spout("times", json(|time: &i64| *time)).inspect(move |_| *seen.lock() += 1).counter("times");
            times.map(|_| "all").count(t.store("counts", Batcher::seconds(1)));
        });
        member(&site, &plan.unwrap(), (&all, process), |settings| {
            (settings.spouts.default, settings.until_end) = (Some(topic.url().parse().unwrap()), false);
        })
    });
    topic.send((0..4000).map(|time| time.to_string()).chain(["garbage".into()]));
    let script = async {
        await_counts(&leader, "all=4000").await;
        assert_eq!(seen.each_ref().map(|seen| *seen.lock()), [2000, 2000]);
        // The hand of a run lends itself to an offline run too.
        assert_eq!(leader.offline(&by(Method::Rebuild)).await.unwrap()[0].records, Some(4001));
        assert_eq!(
            (seen.each_ref().map(|seen| *seen.lock()), counts(&leader).await),
            ([4000, 4000], "all=4000".into())
        );
        assert_eq!((dead_letters(&leader).await.len(), leader.status().await.unwrap().counters["times"]), (1, 4000));
    };
    during(&hand, during(&leader, script)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn strangers_neither_join_nor_stop_a_cluster() {
    let (site, all) = (Site::embedded(), addresses(2));
    let live = |plan: &Plan, process, secret| {
        site.deploy_with(plan, |it| {
            (it.until_end, it.cluster) = (false, Some(Cluster::new(&all, process, secret).unwrap()))
        })
    };
    let (leader, door) = (live(&wordcount(), 0, SECRET), all.split_once(',').unwrap().1);
    let other_plan = Plan::new(|t| _ = t.spout("lines", text()).count(t.store("counts", Batcher::hours(1)))).unwrap();
    site.append("book", "a b\n");
    let script = async {
        for stranger in [live(&wordcount(), 1, "a secret of somebody else"), live(&other_plan, 1, SECRET)] {
            during(&stranger, tokio::time::sleep(Duration::from_millis(1500))).await;
            assert_eq!(counts(&leader).await, "");
        }
        let meddle = async {
            await_counts(&leader, "a=1 b=1").await;
            let since = leader.status().await.unwrap().owner.unwrap().since;
            let mut silent = Vec::new();
            for noise in [&b""[..], b"GET / HTTP/1.1\r\n\r\n", &[0xff; 4096]] {
                silent.push_mut(TcpStream::connect(door).await.unwrap()).write_all(noise).await.unwrap();
            }
            let mut heard = Vec::new();
            let _ = silent[2].read_to_end(&mut heard).await;
            assert!(heard.len() <= 32, "a stranger was told more than a nonce");
            site.append("book", "a\n");
            await_counts(&leader, "a=2 b=1").await;
            assert_eq!(leader.status().await.unwrap().owner.unwrap().since, since, "the run was interrupted");
        };
        during(&live(&wordcount(), 1, SECRET), meddle).await;
    };
    during(&leader, script).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_failure_on_any_process_stops_all_and_commits_no_part() {
    let plan =
        Plan::new(|t| _ = t.spout("lines", json(untimed::<(u8, u8)>())).sum_by_key(t.store("counts", Batcher::unit())))
            .unwrap();
    let mut failed_on_a_hand = 0;
    for key in 0..6 {
        let (site, all) = (Site::embedded(), addresses(2));
        site.append("first", format!("[{key},200]\n"));
        site.run(&plan).await.unwrap();
        site.append("first", lines((0..20).map(|key| format!("[{key},100]"))));
        let [leader, hand] = [0, 1].map(|process| member(&site, &plan, (&all, process), |_| {}));
        let (led, helped) = tokio::join!(finish(&leader), finish(&hand));
        failed_on_a_hand += usize::from(led.as_ref().is_err_and(|error| error.to_string().contains("process 1")));
        [led, helped].into_iter().for_each(|outcome| assert_fails(outcome, "would overflow"));
        assert_eq!(dump(&leader, "counts").await, [Row { key: key.to_string(), window: None, value: "200".into() }]);
    }
    assert!(failed_on_a_hand > 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_process_that_is_set_up_wrongly_is_named() {
    let (site, elsewhere, all) = (Site::embedded(), Site::embedded(), addresses(2));
    let elsewhere = Site { name: site.name.clone(), ..elsewhere };
    elsewhere.run(&wordcount()).await.unwrap();
    let [leader, hand] =
        [(&site, 0), (&elsewhere, 1)].map(|(site, process)| member(site, &wordcount(), (&all, process), |_| {}));
    assert_fails(tokio::join!(finish(&leader), finish(&hand)).0, "its --store or --ledger is not that of process 0");

    assert_fails(Cluster::new("a:1,b", 0, SECRET), "which `b` is not");
    assert_fails(Cluster::new("a:1,b:1", 2, SECRET), "below 2");
    site.call("wordcount", &["run", "--cluster", &all, "--process", "1"]).fails("SUMMERHOUSE_CLUSTER_SECRET");
    let mut piped = site.command("wordcount", &["run", "--spout", "-", "--cluster", &all, "--process", "0"]);
    process::Outcome::of(piped.env("SUMMERHOUSE_CLUSTER_SECRET", SECRET)).fails("is a pipe");
    assert!(!format!("{:?}", Cluster::new(&all, 0, SECRET)).contains(SECRET));
}
