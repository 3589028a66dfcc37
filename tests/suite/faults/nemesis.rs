//! The faults of one lane: how they are drawn, and how each is done.

use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::Signal;
use summerhouse::Time;

use super::Tally;
use super::lane::{Lane, OFFLINE, READER, WRITERS};
use super::link::{Fate, Moment, Weather};
use super::wire::Step::{self, *};

/// A fault whose step has not come by then is left out, and not counted.
const STEP_PATIENCE: Duration = Duration::from_secs(5);
/// A little longer than a standby waits for a silent owner.
const TAKEOVER: Duration = Duration::from_secs(5);

const LEDGER_STEPS: &[Step] = &[PutOutputs, SwapHead, SwapHead, SwapHead, PutEntries, SweepOutputs];
const KAFKA_STEPS: &[Step] = &[Fetch, Fence, Produce, Produce, EndTransaction, EndTransaction];
const APPLY_STEPS: &[Step] = &[BeginEpoch, ListBatch, PutCells, PutCells, PutCells, EndEpoch];
const OFFLINE_STEPS: &[Step] =
    &[SwapManifest, SwapManifest, SwapManifest, ReadCells, PutCells, PutCells, EndEpoch, DropCells, UnlistBatches];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Victim {
    Writer,
    Offline,
    Reader,
}

impl Victim {
    /// Those that are listed twice are drawn twice as often.
    fn steps(self, on_disk: bool) -> Vec<Step> {
        match self {
            Self::Writer if on_disk => [LEDGER_STEPS, KAFKA_STEPS].concat(),
            Self::Writer => [LEDGER_STEPS, KAFKA_STEPS, APPLY_STEPS].concat(),
            Self::Offline => OFFLINE_STEPS.to_vec(),
            Self::Reader => Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Blow {
    Kill,
    Pause,
    LoseRequest,
    LoseReply,
    Straggle,
    TimeOut,
    /// The request waits, while snapshots are published and batches dropped.
    Hold,
}

#[derive(Debug, Clone, Copy)]
enum Fault {
    /// At the first request of `step` after `skip` others.
    At {
        blow: Blow,
        moment: Moment,
        step: Step,
        skip: usize,
    },
    Weather(Weather),
    Terminate,
    /// By so many seconds.
    Jump(i64),
    FullDisk,
}

/// All that is random about a fault. It does not depend on how earlier ones went, so a seed gives one schedule.
#[derive(Debug)]
struct Draw {
    victim: Victim,
    fault: Fault,
    length: Duration,
    /// Whether the next fault comes at once, and so may hit the recovery from this one.
    overlaps: bool,
}

impl Draw {
    fn new(random: &mut Rng, victim: Victim, on_disk: bool) -> Self {
        let fault = match random.u8(..100) {
            _ if victim == Victim::Reader => {
                let blow = random.choice([Blow::Hold, Blow::Hold, Blow::LoseRequest]).unwrap();
                Fault::At { blow, moment: Moment::Before, step: ReadCells, skip: random.usize(..3) }
            }
            ..12 => {
                let slow = Weather::Slow(Duration::from_millis(random.u64(5..40)));
                Fault::Weather(random.choice([Weather::Cut, Weather::Silent, slow]).unwrap())
            }
            12..15 => Fault::Terminate,
            15..21 => Fault::Jump(random.choice([5, 3600, 3 * 86_400]).unwrap() * random.choice([-1, 1]).unwrap()),
            21..35 if on_disk => Fault::FullDisk,
            _ => Self::at_a_step(random, victim, on_disk),
        };
        Self { victim, fault, length: Duration::from_millis(random.u64(100..2000)), overlaps: random.bool() }
    }

    fn at_a_step(random: &mut Rng, victim: Victim, on_disk: bool) -> Fault {
        let (step, either) =
            (random.choice(victim.steps(on_disk)).unwrap(), random.choice([Moment::Before, Moment::After]).unwrap());
        let (blow, moment) = match random.u8(..20) {
            ..5 => (Blow::Kill, either),
            5..8 => (Blow::Pause, either),
            8..10 => (Blow::LoseRequest, Moment::Before),
            10..14 => (Blow::Straggle, Moment::Before),
            14..17 if matches!(step, SwapHead | SwapManifest) => (Blow::TimeOut, Moment::After),
            _ => (Blow::LoseReply, Moment::After),
        };
        let repeats = matches!(step, SwapManifest | PutCells | DropCells | ReadCells | Produce);
        Fault::At { blow, moment, step, skip: if repeats { random.usize(..6) } else { 0 } }
    }

    fn kind(&self) -> String {
        let kind = match self.fault {
            Fault::At { blow: Blow::Kill, .. } => return format!("{:?} killed", self.victim).to_lowercase(),
            Fault::At { blow: Blow::Pause, .. } => return format!("{:?} paused", self.victim).to_lowercase(),
            Fault::At { blow: Blow::LoseRequest, .. } => "request lost",
            Fault::At { blow: Blow::Straggle, .. } => "request delivered late",
            Fault::At { blow: Blow::LoseReply, step: SwapHead | SwapManifest, .. } => "compare-and-set's reply lost",
            Fault::At { blow: Blow::LoseReply, .. } => "other reply lost",
            Fault::At { blow: Blow::TimeOut, .. } => "compare-and-set said to time out",
            Fault::At { blow: Blow::Hold, .. } => "read held up",
            Fault::Weather(Weather::Cut) => "link cut",
            Fault::Weather(Weather::Silent) => "link silent",
            Fault::Weather(_) => "link slowed",
            Fault::Terminate => "sigterm",
            Fault::Jump(_) => "clock jumped",
            Fault::FullDisk => "disk full",
        };
        kind.into()
    }
}

/// Injects faults until the run has had enough. Writers, offline runs and reads suffer side by side.
pub(super) async fn torment(lane: &Lane<'_>, mut random: Rng, tally: &Tally) {
    // An embedded store makes no requests to catch.
    let victims =
        [Victim::Writer, Victim::Offline, Victim::Reader].into_iter().take(if lane.layout.on_disk { 1 } else { 3 });
    futures::future::join_all(victims.map(|victim| pursue(lane, victim, random.fork(), tally))).await;
}

/// A kill before and after each of the victim's steps.
fn every_kill(victim: Victim, on_disk: bool) -> Vec<Fault> {
    let mut steps = victim.steps(on_disk);
    steps.dedup();
    let kill = |step, moment| Fault::At { blow: Blow::Kill, moment, step, skip: 0 };
    steps.into_iter().flat_map(|step| [kill(step, Moment::Before), kill(step, Moment::After)]).collect()
}

async fn pursue(lane: &Lane<'_>, victim: Victim, mut random: Rng, tally: &Tally) {
    let mut owed = if tally.is_long() { every_kill(victim, lane.layout.on_disk) } else { Vec::new() };
    while !tally.is_done() {
        let draw = match owed.last() {
            Some(&fault) => Draw { victim, fault, length: Duration::ZERO, overlaps: false },
            None => Draw::new(&mut random, victim, lane.layout.on_disk),
        };
        let note = || {
            owed.pop();
            tally.note(&lane.name, &draw.kind(), &format!("{draw:?}"));
        };
        inject(lane, &draw, note).await;
        match victim {
            Victim::Reader => lane.rest(draw.length * 4).await,
            _ if draw.overlaps => {}
            Victim::Writer => lane.await_progress().await,
            Victim::Offline => {
                let before = lane.published();
                lane.wait(STEP_PATIENCE, async || lane.published() > before).await;
            }
        }
    }
    assert!(owed.is_empty(), "{}: the run ended before these had struck: {owed:?}", lane.name);
}

/// Calls `note` when the fault strikes.
async fn inject(lane: &Lane<'_>, draw: &Draw, note: impl FnOnce()) {
    // A process that has just been killed is replaced first, or the fault would be wasted on it.
    lane.rest(Duration::from_millis(50)).await;
    let (trap, number) = match draw.victim {
        Victim::Writer if matches!(draw.fault, Fault::At { step, .. } if step != Fence) => (0, WRITERS[0]),
        Victim::Writer => {
            lane.until("an owner", async || lane.owner().is_some()).await;
            (0, lane.owner().unwrap_or(WRITERS[0]))
        }
        Victim::Offline => (1, OFFLINE),
        Victim::Reader => (2, READER),
    };
    match draw.fault {
        Fault::At { blow, moment, step, skip } => {
            let mut trap = lane.traps[trap].arm(moment, step, skip);
            // Only a new owner fences the beam.
            if step == Fence {
                lane.signal(number, Signal::SIGTERM);
            }
            let mut caught = None;
            lane.wait(STEP_PATIENCE, async || {
                caught = trap.try_recv().ok();
                caught.is_some()
            })
            .await;
            let Some(caught) = caught else {
                return eprintln!("{} {}: no step came for {draw:?}", Time::now(), lane.name);
            };
            note();
            let fate = strike(lane, caught.link, blow, draw.length).await;
            caught.meet(fate);
        }
        Fault::Weather(weather) => {
            note();
            lane.links[number].set(weather);
            // Some outlast the lease.
            lane.rest(draw.length * 2).await;
            lane.links[number].set(Weather::Clear);
        }
        Fault::Terminate => {
            note();
            lane.signal(number, Signal::SIGTERM);
        }
        Fault::Jump(seconds) => {
            let shift = lane.clocks[number].jump(seconds);
            let has_jumped = |time: Time| (time.millis() - Time::now().millis() - shift * 1000).abs() < 2000;
            let shows = async || number == OFFLINE || lane.seen.lock().owner_time.is_some_and(has_jumped);
            if lane.wait(STEP_PATIENCE, shows).await {
                note();
            }
        }
        Fault::FullDisk => {
            let _ballast = lane.disk.as_ref().unwrap().fill();
            note();
            lane.rest(draw.length).await;
        }
    }
}

async fn strike(lane: &Lane<'_>, number: usize, blow: Blow, length: Duration) -> Fate {
    match blow {
        Blow::Kill => {
            lane.signal(number, Signal::SIGKILL);
            Fate::Lose
        }
        Blow::Pause => {
            lane.signal(number, Signal::SIGSTOP);
            if number != OFFLINE {
                lane.wait(TAKEOVER, async || lane.owner().is_some_and(|owner| owner != number)).await;
            }
            lane.rest(length).await;
            lane.signal(number, Signal::SIGCONT);
            Fate::Pass
        }
        Blow::Hold => {
            lane.rest(length).await;
            Fate::Pass
        }
        Blow::LoseRequest | Blow::LoseReply => Fate::Lose,
        Blow::Straggle => Fate::Straggle(Box::pin(tokio::time::sleep(length))),
        Blow::TimeOut => Fate::TimeOut,
    }
}
