//! Faults that take exact timing, and that a random run therefore seldom brings about.

use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::Signal;
use summerhouse::Settings;
use summerhouse::connectors::{Access, Database};
use tokio::sync::oneshot;

use super::lane::{KEYSPACE, Lane, Layout};
use super::link::{Caught, Fate, Link, Moment, Trap};
use super::records::Script;
use super::servers::Servers;
use super::wire::Step;

async fn catch(lane: &Lane<'_>, mut trap: oneshot::Receiver<Caught>) -> Caught {
    lane.until("a request", async || !trap.is_empty()).await;
    trap.try_recv().unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers: run scripts/test"]
async fn a_commit_request_that_arrives_after_its_repeat_commits_nothing_of_the_next_transaction() {
    let servers = Servers::find();
    servers.create_keyspace(KEYSPACE).await;
    let layout = Layout { script: Script::SLOW, rough: true, on_disk: false, druid: false };
    let mut lane = Lane::new("late commit".into(), &servers, layout, Rng::with_seed(1)).await;
    lane.start().await;

    let commit = catch(&lane, lane.traps[0].arm(Moment::Before, Step::EndTransaction, 0)).await;
    let (next_messages, (release, released)) = (lane.traps[0].arm(Moment::After, Step::Produce, 0), oneshot::channel());
    commit.meet(Fate::Straggle(Box::pin(async { released.await.unwrap() })));
    // The broker now has messages of the next transaction, but not its marker.
    let next_messages = catch(&lane, next_messages).await;
    release.send(()).unwrap();
    lane.rest(Duration::from_secs(1)).await;
    lane.signal(next_messages.link, Signal::SIGKILL);
    next_messages.meet(Fate::Lose);
    lane.finish().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the servers: run scripts/test"]
async fn a_keyspace_is_not_taken_for_missing_when_the_first_look_at_the_cluster_fails() {
    let (servers, trap) = (Servers::find(), Trap::default());
    servers.create_keyspace(KEYSPACE).await;
    let link = Link::new(&servers.nodes, 0, &trap).await;
    let (place, settings) = (servers.keyspace_url(KEYSPACE, link.ports).parse().unwrap(), Settings::new(KEYSPACE));
    let look = trap.arm(Moment::Before, Step::ReadSchema, 0);
    let lose = async { look.await.unwrap().meet(Fate::Lose) };
    let (opened, ()) = tokio::join!(Database::open(&place, &settings, Access::Existing), lose);
    opened.unwrap();
}
