//! `status`, for people.

use indicatif::HumanCount;

use super::output::counted;
use crate::client::Status;

pub(super) fn describe(status: &Status) -> Vec<String> {
    let or_none = |value: Option<String>| value.unwrap_or_else(|| "none".into());
    let owner = status.owner.as_ref().map(|owner| match owner.alive {
        true => format!("process {}, since {}", owner.pid, owner.since),
        false => format!("process {}, silent since {}", owner.pid, owner.last_seen),
    });
    let mut lines = vec![
        format!("deployment  {}, epoch {}", status.deployment, status.epoch),
        format!("owner       {}", or_none(owner)),
        format!("watermark   {}", or_none(status.watermark.map(|time| time.to_string()))),
    ];
    for (name, spout) in &status.spouts {
        lines.push(format!(
            "spout {name}: {}, {}",
            counted(spout.records, "record"),
            counted(spout.dead_letters, "dead letter")
        ));
        lines.extend(spout.partitions.iter().map(|at| {
            let lag = at.lag.map_or("unknown".into(), |lag| HumanCount(lag).to_string());
            let clock = or_none(at.clock.map(|time| time.to_string()));
            format!("  {} #{}: offset {}, lag {lag}, clock {clock}", at.source, at.partition, HumanCount(at.offset))
        }));
    }
    lines.extend(status.gaps.iter().map(|gap| {
        format!(
            "gap in {} #{}: offsets {} to {}, accepted {}",
            gap.source,
            gap.partition,
            gap.from,
            gap.to.map_or("the end".into(), |to| to.saturating_sub(1).to_string()),
            gap.accepted
        )
    }));
    for (name, store) in &status.stores {
        let frontier =
            or_none(store.frontier.zip(store.frontier_time).map(|(at, time)| format!("batch {} ({time})", at.0.0)));
        let (online, complete) = (store.online_batches, store.complete_batches);
        let incomplete = if store.incomplete { "; incomplete until it is rebuilt" } else { "" };
        lines.push(format!(
            "store {name}: frontier {frontier}; online batches {online}, complete {complete}{incomplete}"
        ));
    }
    lines.extend(status.counters.iter().map(|(name, count)| format!("counter {name}: {}", HumanCount(*count))));
    for (name, fields) in &status.beams {
        let fields =
            fields.iter().filter(|(_, value)| !value.is_null()).map(|(field, value)| format!("{field} {value}"));
        lines.push(format!("beam {name}: {}", fields.collect::<Vec<_>>().join(", ")));
    }
    lines
}
