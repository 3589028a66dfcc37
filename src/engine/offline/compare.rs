//! How an attempt would change a store.

use std::collections::BTreeMap;
use std::future::ready;

use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_128;

use super::attempt::Attempt;
use super::{Change, Changes, fold};
use crate::client::Layers;
use crate::codec::Cells;
use crate::error::{Error, Result};
use crate::retry;
use crate::store::Bookmark;

const EXAMPLES: usize = 10;

/// The totals that `attempt` has written, and no others.
fn made_by(attempt: &Attempt<'_>) -> Layers {
    Layers { online: None, base: Some(attempt.table), overlay: None, horizon: attempt.range.manifest.horizon() }
}

pub(super) async fn changes(attempt: &Attempt<'_>) -> Result<Changes> {
    let (plan, manifest) = (attempt.plan(), &attempt.range.manifest);
    let old = Layers { online: Some((manifest.online, manifest.frontier()..attempt.range.to)), ..Layers::of(manifest) };
    let new = made_by(attempt);
    let json = |text: String| RawValue::from_string(text).map_err(Error::worker);
    let (mut changes, mut next, summation) = (Changes::default(), Some(Bookmark::default()), plan.summation());
    while let Some(after) = next {
        let mut pages = Vec::new();
        for view in [&old, &new] {
            pages.push(retry::forever(|| view.page(attempt.place(), &summation, &after)).await?);
        }
        next = Bookmark::earlier(pages[0].through.clone(), pages[1].through.clone());
        let mut totals = BTreeMap::<_, [Option<String>; 2]>::new();
        for (side, page) in pages.iter().enumerate() {
            for total in page.cells_through(attempt.table, next.as_ref())? {
                totals.entry((total.key, total.window)).or_default()[side] = Some((plan.present)(total.value)?);
            }
        }
        let mut last_key = None;
        for ((key, window), [before, after]) in totals.into_iter().filter(|(_, [before, after])| before != after) {
            changes.keys += u64::from(last_key.replace(key) != Some(key));
            if changes.examples.len() < EXAMPLES {
                let (key, window) = (json(crate::codec::key::to_json(key)?)?, plan.window_at(window));
                changes.examples.push(Change {
                    key,
                    window,
                    before: before.map(json).transpose()?,
                    after: after.map(json).transpose()?,
                });
            }
        }
    }
    Ok(changes)
}

/// Whether a recomputation has made just what the cells that it replaces add up to. It reads only those keys.
pub(super) async fn confirms_cells(attempt: &Attempt<'_>) -> Result<bool> {
    let fingerprint = |totals: &Cells| {
        totals.iter().try_fold(0u128, |sum, total| {
            Ok::<_, Error>(sum.wrapping_add(xxh3_128(Cells::from_iter([total?]).bytes())))
        })
    };
    let mut balance = 0u128;
    fold::each_folded(attempt, |totals| ready(fingerprint(&totals).map(|sum| balance = balance.wrapping_add(sum))))
        .await?;
    let (made, mut next, summation) = (made_by(attempt), Some(Bookmark::default()), attempt.plan().summation());
    while let Some(after) = next {
        let page = retry::forever(|| made.page(attempt.place(), &summation, &after)).await?;
        (balance, next) = (balance.wrapping_sub(fingerprint(&page.cells)?), page.through);
    }
    Ok(balance == 0)
}
