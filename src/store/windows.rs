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
    if window.is_none_or(|window| window.overlap().is_none() && window.gap().is_none()) {
        return Ok(panes);
    }
    let mut windows = Cells::default();
    for panes in Cells::unpack([&panes])?.chunk_by(|a, b| a.key == b.key) {
        assemble_key(window, summation, panes, &starts, &mut windows)?;
    }
    Ok(windows)
}

/// Does the same for the `panes` of one key, and appends to `windows`.
pub(crate) fn assemble_key(
    window: Option<&Window>,
    summation: &Summation<'_>,
    panes: &[Cell<'_>],
    starts: &RangeInclusive<i64>,
    windows: &mut Cells,
) -> Result<()> {
    let mut add = |window, parts: &[Cell<'_>]| match starts.contains(&window) {
        true => summation.push_sum(Cell { window, ..parts[0] }, parts, windows),
        false => Ok(()),
    };
    match (window.and_then(Window::overlap), window.and_then(Window::gap)) {
        (Some(overlap), _) => hopping(summation, panes, overlap, starts, &mut add),
        (_, Some(gap)) => sessions(panes, gap, &mut add),
        _ => {
            windows.extend(panes.iter().copied());
            Ok(())
        }
    }
}

/// Takes a window's start and its panes.
type Add<'f> = &'f mut dyn FnMut(i64, &[Cell<'_>]) -> Result<()>;

/// Running sums cost about this many additions for each pane.
const RUNNING_COST: usize = 6;

fn hopping(
    summation: &Summation<'_>,
    panes: &[Cell<'_>],
    (width, hop): (i64, i64),
    starts: &RangeInclusive<i64>,
    add: Add<'_>,
) -> Result<()> {
    let before = |time: i64| panes.partition_point(|pane| pane.window < time);
    let (mut windows, mut start) = (Vec::new(), i64::MIN);
    while let Some(first) = panes.get(before(start)) {
        start = start.max((first.window - width).div_euclid(hop) * hop + hop);
        windows.extend(starts.contains(&start).then(|| (start, before(start)..before(start + width))));
        start += hop;
    }
    if windows.iter().map(|(_, range)| range.len()).sum::<usize>() <= RUNNING_COST * panes.len() {
        return windows.into_iter().try_for_each(|(start, range)| add(start, &panes[range]));
    }
    // Cut time into blocks of one width. Each window is then a tail of one and a head of the next.
    let mut heads: Vec<Vec<u8>> = panes.iter().map(|pane| pane.value.to_vec()).collect();
    let mut tails = heads.clone();
    let sum = |a: &[u8], b: &[u8]| summation.add(panes[0].key, a, b);
    let block = |pane: usize| panes[pane].window.div_euclid(width);
    let later = (1..panes.len()).filter(|pane| block(pane - 1) == block(*pane));
    for pane in later.clone() {
        heads[pane] = sum(&heads[pane - 1], &heads[pane])?;
    }
    for pane in later.rev() {
        tails[pane - 1] = sum(&tails[pane - 1], &tails[pane])?;
    }
    windows.into_iter().try_for_each(|(start, range)| {
        let cut = before((start + width - 1).div_euclid(width) * width);
        let parts =
            [(range.start < cut).then(|| &tails[range.start]), (cut < range.end).then(|| &heads[range.end - 1])];
        add(start, &parts.into_iter().flatten().map(|value| Cell { value, ..panes[0] }).collect::<Vec<_>>())
    })
}

fn sessions(panes: &[Cell<'_>], gap: i64, add: Add<'_>) -> Result<()> {
    let bounds = panes.iter().map(|pane| bounds(pane.value)).collect::<Result<Vec<_>>>()?;
    let mut rest = panes;
    for session in bounds.chunk_by(|a, b| b.first.millis() - a.last.millis() < gap) {
        add(session[0].first.millis(), rest.split_off(..session.len()).unwrap_or_default())?;
    }
    Ok(())
}
