//! The dashboard: a fixed page, and the JSON that its script asks for. `page.js` has the types.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::header;
use axum::routing::get;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::MissedTickBehavior;

use super::cached::Cached;
use crate::cli::output::dead_letter;
use crate::client::Status;
use crate::deployment::Deployment;
use crate::ledger::DeadLetter;
use crate::metrics::Detail;
use crate::plan::StorePlan;
use crate::plan::graph::{Role, Step};
use crate::time::Time;

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
const POINTS_KEPT: usize = 300;
/// A rate is taken across this many samples, which span several epochs.
const RATE_OVER: usize = 4;
const LETTERS_EVERY: Duration = Duration::from_secs(5);
const BATCHES_SHOWN: usize = 60;

/// The page holds no data, so a browser can load it before it has been given the token.
pub(super) fn page() -> Router {
    let file = |kind: &'static str, text: &'static str| get(([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("page.html")))
        .route("/dashboard/page.css", file("text/css; charset=utf-8", include_str!("page.css")))
        .route("/dashboard/page.js", file("text/javascript; charset=utf-8", include_str!("page.js")))
        .route("/dashboard/icon.svg", file("image/svg+xml", include_str!("icon.svg")))
}

pub(super) struct Dashboard {
    deployment: Arc<Deployment>,
    status: Arc<Cached<Status>>,
    letters: Arc<Cached<Vec<DeadLetter>>>,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    points: VecDeque<Point>,
    /// The present rate of each step of the plan, where it is counted.
    rates: Vec<Option<f64>>,
}

#[derive(Serialize)]
struct Point {
    time: i64,
    rate: f64,
    lag: Option<u64>,
}

impl Dashboard {
    pub(super) fn new(deployment: &Arc<Deployment>, status: &Arc<Cached<Status>>) -> Arc<Self> {
        let letters = Cached::new(LETTERS_EVERY, deployment, |it| async move { it.recent_dead_letters().await });
        Arc::new(Self {
            deployment: Arc::clone(deployment),
            status: Arc::clone(status),
            letters,
            history: Mutex::default(),
        })
    }

    pub(super) fn routes(self: &Arc<Self>) -> Router {
        let routes = Router::new().route("/dashboard/state", get(state)).route("/dashboard/letters", get(letters));
        routes.with_state(Arc::clone(self))
    }

    /// So that a page which has just been opened has something to plot.
    pub(super) async fn keep_history(self: Arc<Self>) {
        let (metrics, steps) = (self.deployment.metrics(), &self.deployment.plan().steps);
        let (mut ticks, mut samples) = (tokio::time::interval(SAMPLE_EVERY), VecDeque::new());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let detail = metrics.detail.lock().clone();
            if let Some((then, before)) = samples.back() {
                let seconds = Instant::elapsed(then).as_secs_f64();
                let rate_of = |step| Some(count(step, &detail)?.saturating_sub(count(step, before)?) as f64 / seconds);
                let history = &mut *self.history.lock();
                history.rates = steps.iter().map(rate_of).collect();
                let rate = steps.iter().filter(|step| step.role == Role::Spout).filter_map(rate_of).sum();
                history.points.push_front(Point { time: Time::now().millis(), rate, lag: metrics.lag() });
                history.points.truncate(POINTS_KEPT);
            }
            samples.push_front((Instant::now(), detail));
            samples.truncate(RATE_OVER);
        }
    }
}

/// How much has passed `step`. Operators are not counted, since that would cost every record.
fn count(step: &Step, detail: &Detail) -> Option<u64> {
    match step.role {
        Role::Spout => Some(detail.spouts.get(&step.name).map_or(0, |(records, _)| *records)),
        Role::Store => Some(detail.stores.get(&step.name).map_or(0, |summed| summed.pairs)),
        Role::Beam => Some(detail.beams.get(&step.name).copied().unwrap_or(0)),
        _ => None,
    }
}

async fn state(State(dashboard): State<Arc<Dashboard>>) -> Json<Value> {
    let (deployment, seen) = (&dashboard.deployment, dashboard.status.get().await);
    let (plan, metrics, status) = (deployment.plan(), deployment.metrics(), seen.value.as_deref());
    let (detail, history) = (metrics.detail.lock().clone(), dashboard.history.lock());
    let steps = plan.steps.iter().enumerate().map(|(index, Step { role, name, detail, inputs, .. })| {
        let (role, rate) = (format!("{role:?}").to_lowercase(), history.rates.get(index));
        json!({"role": role, "name": name, "detail": detail, "inputs": inputs, "rate": rate})
    });
    // A standby has no figures of its own, so it shows the ledger's.
    Json(json!({
        "deployment": deployment.name(),
        "phase": detail.phase,
        "problem": seen.failure.as_ref().map(ToString::to_string),
        "epoch": status.map_or(0, |status| status.epoch).max(detail.epoch),
        "lag": metrics.lag().or(status.map(|status| status.lag)),
        "watermark": detail.watermark.or(status.and_then(|status| status.watermark)).map(Time::millis),
        "records": status.map(|status| status.spouts.values().map(|spout| spout.records).sum::<u64>()),
        "deadLetters": status.map(|status| status.dead_letters),
        "counters": status.map(|status| &status.counters),
        "steps": steps.collect::<Value>(),
        "history": history.points,
        "stores": plan.stores.iter().map(|store| strip(store, status)).collect::<Value>(),
    }))
}

fn strip(plan: &StorePlan, status: Option<&Status>) -> Value {
    let batches = status.and_then(|status| status.stores.get(&plan.name)).map(|store| {
        let shown = &store.batch_starts[store.batch_starts.len().saturating_sub(BATCHES_SHOWN)..];
        json!({
            "frontier": store.frontier_time.map(Time::millis),
            "complete": store.complete_batches,
            "open": store.online_batches - store.complete_batches,
            "lastStarts": shown.iter().map(|start| start.millis()).collect::<Value>(),
            "incomplete": store.incomplete,
        })
    });
    json!({"name": plan.name, "keyType": plan.schema.key.to_string(), "batches": batches})
}

async fn letters(State(dashboard): State<Arc<Dashboard>>) -> Json<Value> {
    let seen = dashboard.letters.get().await;
    let letters = seen.value.map(|letters| letters.iter().cloned().map(dead_letter).collect::<Value>());
    Json(json!({"letters": letters, "problem": seen.failure.map(|error| error.to_string())}))
}
