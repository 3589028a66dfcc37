//! The timely dataflow: partial sums → exchange → summers → worker 0. Its timestamp is the epoch.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::InputHandle;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::Operator;
use timely::worker::Worker;

use super::summer::Summer;
use super::worker::{Outbox, Shared};
use super::{Epoch, Report};
use crate::codec::Cells;
use crate::metrics::Summed;

/// What one worker sends another when it closes an epoch, even if there is nothing in it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Parcel {
    pub to: usize,
    /// By store.
    pub partials: Vec<Cells>,
    /// Only in the parcel that a worker sends to itself.
    #[serde(with = "enveloped")]
    pub report: Option<Report>,
}

/// One summer's part of an epoch.
#[derive(Clone, Serialize, Deserialize)]
struct Share {
    cells: Vec<Cells>,
    summed: Vec<Summed>,
    #[serde(with = "enveloped")]
    report: Option<Report>,
}

/// Between processes timely uses bincode, which cannot read a `Time`.
mod enveloped {
    use serde::{Deserializer, Serializer, de, ser};

    use super::Report;

    pub(super) fn serialize<S: Serializer>(report: &Option<Report>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&rmp_serde::to_vec(report).map_err(ser::Error::custom)?)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Report>, D::Error> {
        rmp_serde::from_slice(&serde_bytes::deserialize::<Vec<u8>, _>(deserializer)?).map_err(de::Error::custom)
    }
}

pub(super) type Input = InputHandle<u64, CapacityContainerBuilder<Vec<Parcel>>>;

/// Builds the dataflow. `closed` follows the last epoch that any worker is known to have closed.
pub(super) fn build(worker: &mut Worker, shared: &Arc<Shared>, outbox: &Outbox, closed: Rc<Cell<u64>>) -> Input {
    let (mut input, peers) = (Input::new(), worker.peers());
    worker.dataflow(|scope| {
        let (mut summer, failures) = (Summer::new(shared), outbox.clone());
        let to_owner = Exchange::new(|parcel: &Parcel| parcel.to as u64);
        let shares = input.to_stream(scope).unary_frontier::<CapacityContainerBuilder<Vec<Share>>, _, _, _>(
            to_owner,
            "Summer",
            |_, _| {
                let mut waiting: BTreeMap<u64, (Capability<u64>, Vec<Parcel>)> = BTreeMap::new();
                move |(parcels, frontier), shares| {
                    parcels.for_each(|time, parcels| {
                        let Some(time) = time.retain_least(shares.output_index()) else { return };
                        closed.set(closed.get().max(*time.time()));
                        waiting.entry(*time.time()).or_insert_with(|| (time, Vec::new())).1.append(parcels);
                    });
                    while let Some(entry) = waiting.first_entry().filter(|entry| !frontier.less_equal(entry.key())) {
                        let (epoch, (time, mut parcels)) = entry.remove_entry();
                        let report = parcels.iter_mut().find_map(|parcel| parcel.report.take());
                        let partials = parcels.into_iter().map(|parcel| parcel.partials).collect();
                        let Some((cells, summed)) = failures.guard(|| summer.sum(epoch, partials)) else { return };
                        shares.session(&time).give(Share { cells, summed, report });
                    }
                }
            },
        );

        let (plan, outbox, mut waiting) = (shared.job.plan.clone(), outbox.clone(), BTreeMap::<u64, Vec<Share>>::new());
        shares.sink(Exchange::new(|_: &Share| 0), "Gather", move |(shares, frontier)| {
            shares.for_each(|time, shares| {
                if let Some(epoch) = time.least() {
                    waiting.entry(*epoch).or_default().append(shares);
                }
            });
            // A summer that has failed gives no share. Its process says why, and nothing later is delivered.
            while let Some(entry) =
                waiting.first_entry().filter(|it| !frontier.less_equal(it.key()) && it.get().len() == peers)
            {
                let (number, shares) = entry.remove_entry();
                let cells = vec![Vec::new(); plan.stores.len()];
                let mut epoch = Epoch { number, cells, report: Report::new(&plan) };
                for Share { cells, summed, report } in shares {
                    epoch
                        .cells
                        .iter_mut()
                        .zip(cells)
                        .filter(|(_, part)| !part.is_empty())
                        .for_each(|(all, part)| all.push(part));
                    epoch.report.add_summed(summed);
                    report.into_iter().for_each(|report| epoch.report.absorb(report));
                }
                outbox.deliver(epoch);
            }
        });
    });
    input
}
