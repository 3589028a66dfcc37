//! The cases, with their sizes and baselines.

use self::Size::{Events, Fixed};
use super::events::Layout::{Csv, Gzip, Json, Text};
use super::trial::{Pass, Trial};
use super::{beams, files, kafka, objects, offline, reads, sketches, state, views};
use crate::rig::{Rig, cores};

pub(super) struct Case {
    pub name: &'static str,
    pub usual: Size,
    pub baseline: &'static str,
    pub run: fn(&Trial, u64) -> Pass,
}

pub(super) enum Size {
    /// So many at the default `BENCH_EVENTS`, and in proportion at another.
    Events(u64),
    /// So many of something else.
    Fixed(u64, &'static str),
}

impl Size {
    pub(super) fn of(&self, rig: &Rig) -> u64 {
        match self {
            Events(usual) => rig.scaled(*usual).max(1000),
            Fixed(usual, _) => *usual,
        }
    }

    pub(super) fn unit(&self) -> &'static str {
        match self {
            Events(_) => "events",
            Fixed(_, unit) => unit,
        }
    }
}

const fn case(name: &'static str, usual: Size, baseline: &'static str, run: fn(&Trial, u64) -> Pass) -> Case {
    Case { name, usual, baseline, run }
}

const FULL: Size = Events(200_000);
/// For the cases in which an event costs more.
const HALF: Size = Events(100_000);
const LOOP: &str = "A loop";
const WRITING: &str = "A loop that writes the lines";
const SKETCHING: &str = "A loop on DataSketches";

pub(super) const CASES: &[Case] = &[
    case("first-result", FULL, "", files::first_result),
    case("recovery", HALF, "The same after a clean stop", files::recovery),
    case("json-one-worker", FULL, LOOP, |trial, size| files::sum(trial, size, Json, 1)),
    case("json-all-workers", FULL, LOOP, |trial, size| files::sum(trial, size, Json, cores())),
    case("csv-one-worker", FULL, LOOP, |trial, size| files::sum(trial, size, Csv, 1)),
    case("csv-all-workers", FULL, LOOP, |trial, size| files::sum(trial, size, Csv, cores())),
    case("text-one-worker", FULL, LOOP, |trial, size| files::sum(trial, size, Text, 1)),
    case("text-all-workers", FULL, LOOP, |trial, size| files::sum(trial, size, Text, cores())),
    case("gzip-one-worker", FULL, LOOP, |trial, size| files::sum(trial, size, Gzip, 1)),
    case("gzip-all-workers", FULL, LOOP, |trial, size| files::sum(trial, size, Gzip, cores())),
    case("offline", FULL, LOOP, offline::recompute),
    case("fold", HALF, "A loop over the input", offline::fold),
    case("rebuild", FULL, LOOP, offline::rebuild),
    case("archive-run", FULL, "A loop, and zstd to a file", offline::run_with_archive),
    case("archive-rebuild", FULL, "A loop over a zstd file", offline::rebuild_from_archive),
    case("get-command", HALF, "`--help`", reads::get_command),
    case("get-client", HALF, "A SQLite table", reads::get_client),
    case("dump", HALF, "A SQLite table", reads::dump),
    case("serve", HALF, "axum on a SQLite table", reads::serve),
    case("file-beam", HALF, WRITING, beams::events),
    case("closed", FULL, WRITING, beams::closed),
    case("totals", HALF, WRITING, beams::totals),
    case("sketch-distinct", FULL, SKETCHING, sketches::distinct),
    case("sketch-theta", FULL, SKETCHING, sketches::theta),
    case("sketch-quantiles", FULL, SKETCHING, sketches::quantiles),
    case("sketch-frequent", FULL, SKETCHING, sketches::frequent),
    case("sketch-count-min", FULL, SKETCHING, sketches::count_min),
    case("sketch-bloom", FULL, SKETCHING, sketches::bloom),
    case("lookup-table", HALF, LOOP, state::table),
    case("lookup-store", HALF, LOOP, state::stored),
    case("lookup-service", HALF, LOOP, state::service),
    case("sessions", FULL, LOOP, state::sessions),
    case("long-keys-same-start", Events(20_000), LOOP, |trial, size| state::long_keys(trial, size, [1008, 0])),
    case("long-keys-same-end", Events(20_000), LOOP, |trial, size| state::long_keys(trial, size, [0, 1008])),
    case("stores", Fixed(5, "stores"), LOOP, state::stores),
    case("view-top-few-groups", HALF, LOOP, views::top_of_few),
    case("view-top-many-groups", HALF, LOOP, views::top_of_many),
    case("view-join", HALF, LOOP, views::join),
    case("view-restart", HALF, "Ranking a dump of the store", views::restart),
    case("objects-insert", Fixed(10_000, "objects"), "A SQLite table", objects::insert),
    case("objects-list", Fixed(10_000, "objects"), "A SQLite table", objects::list),
    case("kafka-idle-cpu", Fixed(10, "partitions"), "An idle rdkafka consumer", kafka::idle),
    case("kafka-partitions", Fixed(100, "partitions"), "The bare rdkafka loop", kafka::partitions),
];
