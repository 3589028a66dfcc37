//! The last dead letters, in a few small reads however many there are.

use std::cmp::Reverse;
use std::ops::Range;

use super::{DeadLetter, Head, Ledger, Letters, key_of};
use crate::codec::stored;
use crate::error::Result;

const OF_EACH_PARTITION: usize = 8;
const IN_ALL: usize = 32;
const PARTITIONS_AT_ONCE: usize = 8;
const PAYLOAD_BYTES: usize = 400;
/// A read of this many is too far from the end.
const TOO_MANY: usize = 3 * OF_EACH_PARTITION;

/// Each partition's last letter first, then each one's last but one, and so on.
pub(crate) async fn recent_letters(ledger: &dyn Ledger, head: &Head) -> Result<Vec<DeadLetter>> {
    let has_letters = |spout| head.tallies.get(spout).is_some_and(|tally| tally.dead_letters > 0);
    let mut positions: Vec<usize> =
        (0..head.positions.len()).filter(|it| has_letters(&head.positions[*it].spout)).collect();
    // Of many files, those with the latest events matter.
    positions.sort_by_key(|position| Reverse((head.positions[*position].clock, *position)));
    let mut found = Vec::new();
    for some in positions.chunks(PARTITIONS_AT_ONCE) {
        let reads = some.iter().map(|at| last_letters(ledger, *at, head.positions[*at].partition.offset));
        for letters in futures::future::try_join_all(reads).await? {
            found.extend(letters.into_iter().rev().take(OF_EACH_PARTITION).enumerate());
        }
        if found.len() >= IN_ALL {
            break;
        }
    }
    found.sort_by_key(|(age, _)| *age);
    found.truncate(IN_ALL);
    let settled = futures::future::try_join_all(found.iter().map(|(_, letter)| letter.id.is_settled(ledger))).await?;
    Ok(found.into_iter().zip(settled).filter(|(_, settled)| !settled).map(|((_, letter), _)| letter).collect())
}

/// A shelf can only be read forwards, so this looks for an offset that few enough letters follow:
/// in growing steps back from `end`, and then by halves.
async fn last_letters(ledger: &dyn Ledger, position: usize, end: u64) -> Result<Vec<DeadLetter>> {
    let (mut early, mut late, mut start, mut step) = (0, end, 0, 64u64);
    loop {
        let letters = first_letters(ledger, position, start..end).await?;
        if letters.len() == TOO_MANY {
            early = letters[TOO_MANY - OF_EACH_PARTITION].offset;
        } else if letters.len() >= OF_EACH_PARTITION || start == early {
            return Ok(letters);
        } else {
            (late, step) = (start, step.saturating_mul(8));
        }
        start = late.saturating_sub(step).max(early.midpoint(late)).max(early);
    }
}

async fn first_letters(ledger: &dyn Ledger, position: usize, mut offsets: Range<u64>) -> Result<Vec<DeadLetter>> {
    let (shelf, mut letters) = (Letters::Online(position).shelf(), Vec::new());
    while letters.len() < TOO_MANY {
        let page =
            ledger.list(&shelf, &key_of([position as u64, offsets.start]), (TOO_MANY - letters.len()) as u16).await?;
        if page.is_empty() {
            break;
        }
        for entry in page {
            let mut letter: DeadLetter = stored::decode(&entry.value)?;
            if !offsets.contains(&letter.offset) {
                return Ok(letters);
            }
            offsets.start = letter.offset + 1;
            letter.payload.truncate(PAYLOAD_BYTES);
            letter.payload.shrink_to_fit();
            letters.push(letter);
        }
    }
    Ok(letters)
}
