//! A run's figures in Prometheus' text format. `docs/operations.md` lists them.

use std::fmt::Display;

use super::cached::Seen;
use crate::client::{Status, StoreStatus};
use crate::deployment::Deployment;
use crate::metrics::{Detail, Phase, Summed, Timings};
use crate::plan::Plan;
use crate::time::Time;

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) fn render(deployment: &Deployment, status: &Seen<Status>) -> String {
    let (metrics, mut page) = (deployment.metrics(), Page { deployment: deployment.name(), text: String::new() });
    let detail = metrics.detail.lock().clone();
    let owns = detail.phase == Phase::Owner;
    page.single("owner", "Whether this process owns the deployment.", Some(u8::from(owns)));
    page.single("awaiting_peers", "Whether a process of the cluster is away.", Some(u8::from(detail.awaits_peers)));
    page.single("epoch", "The last epoch that this process committed.", (detail.epoch > 0).then_some(detail.epoch));
    page.single("lag", "Offsets left to read: records in Kafka, bytes in files.", metrics.lag());
    page.single("watermark_timestamp_seconds", "The least partition clock.", detail.watermark.map(seconds));
    page.histogram("commit_duration_seconds", "How long an epoch took to commit.", &detail.commits);
    page.histogram("apply_duration_seconds", "How long an epoch took to reach the stores and beams.", &detail.applies);
    page.flows(deployment.plan(), &detail);
    page.batches(status);
    page.text
}

/// Label values need no escaping, since a name has only letters, digits, `_` and `-`.
struct Page<'p> {
    deployment: &'p str,
    text: String,
}

impl Page<'_> {
    /// Counters are there from the start, so that a rate includes their first increase.
    fn flows(&mut self, plan: &Plan, detail: &Detail) {
        let spouts = |figure: fn((u64, u64)) -> u64| {
            plan.spouts.iter().map(move |it| (&it.name, detail.spouts.get(&it.name).copied().map_or(0, figure)))
        };
        self.by("spout", "records_total", "Records read, dead letters included.", spouts(|(records, _)| records));
        self.by("spout", "dead_letters_total", "Records that could not be counted.", spouts(|(_, letters)| letters));

        let stores = |figure: fn(Summed) -> Option<f64>| {
            let summed = |name| detail.stores.get(name).copied().unwrap_or_default();
            plan.stores.iter().filter_map(move |store| Some((&store.name, figure(summed(&store.name))?)))
        };
        self.by("store", "pairs_total", "Pairs summed.", stores(|it| Some(it.pairs as f64)));
        self.by("store", "cells_total", "Cells written.", stores(|it| Some(it.cells as f64)));
        let ratio = stores(|it| (it.cells > 0).then(|| it.pairs as f64 / it.cells as f64));
        self.by("store", "combining_ratio", "Pairs summed for each cell written.", ratio);
        let hits = stores(|it| Some(it.cells.saturating_sub(it.misses) as f64));
        self.by("store", "cache_hits_total", "Cells that were summed without reading the store.", hits);
        self.by(
            "store",
            "cache_misses_total",
            "Cells that were looked for in the store.",
            stores(|it| Some(it.misses as f64)),
        );

        let beams = plan.beams.iter().map(|beam| (&beam.name, detail.beams.get(&beam.name).copied().unwrap_or(0)));
        self.by("beam", "messages_total", "Messages written.", beams);
        self.by("counter", "user_total", "The topology's own counters, since the deployment began.", &detail.counters);
    }

    fn batches(&mut self, status: &Seen<Status>) {
        let up = status.value.is_some() && status.failure.is_none();
        self.single("stores_up", "Whether the ledger and the stores answered when last asked.", Some(u8::from(up)));
        let stores = |figure: fn(&StoreStatus) -> Option<f64>| {
            let stores = status.value.iter().flat_map(|status| &status.stores);
            stores.filter_map(move |(name, store)| Some((name, figure(store)?)))
        };
        let frontiers = stores(|store| store.frontier_time.map(seconds));
        self.by("store", "frontier_timestamp_seconds", "The time up to which the snapshot covers.", frontiers);
        self.by(
            "store",
            "online_batches",
            "Batches that have online cells.",
            stores(|it| Some(it.online_batches as f64)),
        );
        let complete = stores(|store| Some(store.complete_batches as f64));
        self.by("store", "complete_batches", "Online batches that an offline run could cover.", complete);
    }

    fn single(&mut self, name: &str, help: &str, value: Option<impl Display>) {
        self.family(name, "gauge", help);
        value.into_iter().for_each(|value| self.sample(name, "", value));
    }

    fn by(
        &mut self,
        label: &str,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        self.family(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        for (which, value) in values {
            self.sample(name, &format!(r#",{label}="{which}""#), value);
        }
    }

    fn histogram(&mut self, name: &str, help: &str, timings: &Timings) {
        self.family(name, "histogram", help);
        let (bounds, mut count) = (Timings::BOUNDS.map(|millis| (millis as f64 / 1000.0).to_string()), 0);
        for (bound, within) in bounds.into_iter().chain(["+Inf".into()]).zip(timings.counts) {
            count += within;
            self.sample(&format!("{name}_bucket"), &format!(r#",le="{bound}""#), count);
        }
        self.sample(&format!("{name}_sum"), "", timings.sum.as_secs_f64());
        self.sample(&format!("{name}_count"), "", count);
    }

    fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.text += &format!("# HELP summerhouse_{name} {help}\n# TYPE summerhouse_{name} {kind}\n");
    }

    fn sample(&mut self, name: &str, more_labels: &str, value: impl Display) {
        self.text += &format!("summerhouse_{name}{{deployment=\"{}\"{more_labels}}} {value}\n", self.deployment);
    }
}

fn seconds(time: Time) -> f64 {
    time.millis() as f64 / 1000.0
}
