//! Puts windows together from the panes that a store holds.

use std::ops::RangeInclusive;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::algebra::{Overflow, Semigroup};
use crate::codec::value::{self, Summation};
use crate::codec::{Cell, Cells};
use crate::error::Result;
use crate::time::{Time, Window};

pub(crate) const ALL: RangeInclusive<i64> = i64::MIN..=i64::MAX;

/// The total of a run of events with no long gap between them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session<V> {
    /// The time of its first event, which is also its window's start.
    pub first: Time,
    /// The time of its last event.
    pub last: Time,
    /// The sum of its values.
    pub value: V,
}

impl<V: Semigroup> Semigroup for Session<V> {
    const COMMUTATIVE: bool = V::COMMUTATIVE;

    fn heap_bytes(&self) -> usize {
        self.value.heap_bytes()
    }

    #[inline]
    fn plus(&mut self, other: Self) -> Result<(), Overflow> {
        (self.first, self.last) = (self.first.min(other.first), self.last.max(other.last));
        self.value.plus(other.value)
    }
}

fn bounds(session: &[u8]) -> Result<Session<IgnoredAny>> {
    value::decode(session)
}

/// The end of the window whose total is `total`.
pub(crate) fn end_of(window: &Window, total: Cell<'_>) -> Result<Time> {
    match window.gap() {
        Some(gap) => Ok(Time::saturating(bounds(total.value)?.last.millis() + gap)),
        None => Ok(window.end_of(total.window)),
    }
}

/// Turns totals by pane into totals by window. Both are sorted by key and time. Of the windows
/// that take several panes, only those that begin within `starts` are made.
pub(crate) fn assemble(
    window: Option<&Window>,
    summation: &Summation<'_>,
    panes: Cells,
    starts: RangeInclusive<i64>,
) -> Result<Cells> {
    let (overlap, gap) = (window.and_then(Window::overlap), window.and_then(Window::gap));
    if overlap.is_none() && gap.is_none() {
        return Ok(panes);
    }
    let mut windows = Cells::default();
    for panes in Cells::unpack([&panes])?.chunk_by(|a, b| a.key == b.key) {
        let mut add = |window, parts: &[Cell<'_>]| match starts.contains(&window) {
            true => summation.push_sum(Cell { window, ..parts[0] }, parts, &mut windows),
            false => Ok(()),
        };
        match (overlap, gap) {
            (Some((width, hop)), _) => hopping(panes, width, hop, &mut add)?,
            (_, gap) => sessions(panes, gap.unwrap_or_default(), &mut add)?,
        }
    }
    Ok(windows)
}

/// Takes a window's start and its panes.
type Add<'f> = &'f mut dyn FnMut(i64, &[Cell<'_>]) -> Result<()>;

fn hopping(mut panes: &[Cell<'_>], width: i64, hop: i64, add: Add<'_>) -> Result<()> {
    let mut start = i64::MIN;
    while let Some(first) = panes.first() {
        start = start.max((first.window - width).div_euclid(hop) * hop + hop);
        add(start, &panes[..panes.partition_point(|pane| pane.window < start + width)])?;
        start += hop;
        panes = &panes[panes.partition_point(|pane| pane.window < start)..];
    }
    Ok(())
}

fn sessions(panes: &[Cell<'_>], gap: i64, add: Add<'_>) -> Result<()> {
    let bounds = panes.iter().map(|pane| bounds(pane.value)).collect::<Result<Vec<_>>>()?;
    let mut rest = panes;
    for session in bounds.chunk_by(|a, b| b.first.millis() - a.last.millis() < gap) {
        add(session[0].first.millis(), rest.split_off(..session.len()).unwrap_or_default())?;
    }
    Ok(())
}
