//! The totals that an epoch has changed.

use std::cmp::Ordering;

use crate::codec::{Cell, Cells};
use crate::error::Result;

/// The totals that an epoch's deltas have a part in, before and after it. Both are sorted by key and window.
#[derive(Default)]
pub(super) struct Changes {
    pub before: Cells,
    pub after: Cells,
}

/// A window's total before and after an epoch. A session that has merged into another has no `after`.
pub(super) struct Change<'c> {
    pub key: &'c [u8],
    pub window: i64,
    before: Option<&'c [u8]>,
    after: Option<&'c [u8]>,
}

impl<'c> Change<'c> {
    pub(super) fn before(&self) -> Option<Cell<'c>> {
        self.before.map(|value| super::total(self.key, self.window, value))
    }

    pub(super) fn after(&self) -> Option<Cell<'c>> {
        self.after.map(|value| super::total(self.key, self.window, value))
    }
}

impl Changes {
    /// Hands `each` the totals that differ, one key's at a time.
    pub(super) fn by_key(&self, mut each: impl FnMut(&[Change<'_>]) -> Result<()>) -> Result<()> {
        let (mut befores, mut afters, mut of_key) = (self.before.iter(), self.after.iter(), Vec::<Change>::new());
        let (mut before, mut after) = (befores.next().transpose()?, afters.next().transpose()?);
        loop {
            let (Cell { key, window, .. }, order) = match (before, after) {
                (Some(before), Some(after)) if before.cmp_address(&after).is_lt() => (before, Ordering::Less),
                (Some(before), None) => (before, Ordering::Less),
                (_, Some(after)) => (after, before.map_or(Ordering::Greater, |it| it.cmp_address(&after))),
                (None, None) => return each(&of_key),
            };
            if of_key.last().is_some_and(|last| last.key != key) {
                each(&of_key)?;
                of_key.clear();
            }
            let mut change = Change { key, window, before: None, after: None };
            if order.is_le() {
                change.before = std::mem::replace(&mut before, befores.next().transpose()?).map(|it| it.value);
            }
            if order.is_ge() {
                change.after = std::mem::replace(&mut after, afters.next().transpose()?).map(|it| it.value);
            }
            of_key.extend((change.before != change.after).then_some(change));
        }
    }

    /// Hands `each` the totals that differ.
    pub(super) fn each(&self, mut each: impl FnMut(&Change<'_>) -> Result<()>) -> Result<()> {
        self.by_key(|changes| changes.iter().try_for_each(&mut each))
    }
}
