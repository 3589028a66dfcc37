//! Retrying and discarding dead letters.
//!
//! A retried letter is copied to an internal partition of its spout, and read from there like any
//! record. Its first offset stays passed over for ever, so no later run counts it twice.
//!
//! One register decides each batch of letters. Carrying a batch out can be repeated, and whoever
//! finds one there does so: a run, or a command before it decides another.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DeadLetter, Entry, Ledger, LetterId, entry_at, key_of};
use crate::codec::stored;
use crate::error::{Error, Result};
use crate::register::{self, Certainty, Versioned};
use crate::retry;

const REGISTER: &str = "retries";

/// What becomes of dead letters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Settlement {
    /// They are read once more, by the code that runs now or next.
    Retry,
    /// Their bytes are deleted, and they never count.
    Discard,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Retries {
    /// By spout, the end of its internal partition.
    pub ends: BTreeMap<String, u64>,
    /// The batch that has been decided but may not have been carried out.
    decided: Option<(Settlement, Vec<LetterId>)>,
    /// Tells its decider's swap from another's of the same letters.
    decider: i64,
}

impl Retries {
    /// The source of each spout's internal partition. No topic or absolute path has this name.
    pub(crate) const SOURCE: &str = "retried dead letters";

    pub(crate) async fn read(ledger: &dyn Ledger, certainty: Certainty) -> Result<Versioned<Self>> {
        let found = retry::forever(|| register::read(ledger, REGISTER, certainty)).await?;
        Ok(found.unwrap_or(Versioned { version: 0, value: Self::default() }))
    }

    /// As `read`, once a batch that an interrupted command has left is carried out.
    pub(crate) async fn read_finished(ledger: &dyn Ledger) -> Result<Self> {
        let found = Self::read(ledger, Certainty::Acknowledged).await?.value;
        if found.decided.is_none() {
            return Ok(found);
        }
        Ok(Box::pin(Self::finish(ledger)).await?.value)
    }

    /// Carries out whatever has been decided, by anyone, and returns the register as it is then.
    async fn finish(ledger: &dyn Ledger) -> Result<Versioned<Self>> {
        loop {
            let mut found = Self::read(ledger, Certainty::Settled).await?;
            let Some((settlement, letters)) = found.value.decided.take() else { return Ok(found) };
            found.value.carry_out(ledger, settlement, &letters).await?;
            register::swap_surely(ledger, REGISTER, found.version, &stored::encode(&found.value)?).await?;
        }
    }

    /// The first few records of a spout's internal partition from `offset` on.
    pub(crate) async fn list(ledger: &dyn Ledger, spout: &str, offset: u64) -> Result<Vec<DeadLetter>> {
        let entries = ledger.list(&shelf(spout), &key_of([offset]), 256).await?;
        let in_sequence = entries.iter().zip(offset..).take_while(|(entry, offset)| entry.key == key_of([*offset]));
        in_sequence.map(|(entry, _)| stored::decode(&entry.value)).collect()
    }

    /// Settles those of `letters` that nobody else has, and returns how many they are.
    pub(crate) async fn settle(ledger: &dyn Ledger, settlement: Settlement, letters: &[LetterId]) -> Result<u64> {
        loop {
            let Versioned { version, value: mut next } = Self::finish(ledger).await?;
            let open = async |id: LetterId| Ok((!retry::forever(|| id.is_settled(ledger)).await?).then_some(id));
            let mut open: Vec<LetterId> =
                retry::concurrently(letters.iter().copied().map(open).collect()).await?.into_iter().flatten().collect();
            open.sort_unstable();
            open.dedup();
            let count = open.len() as u64;
            (next.decided, next.decider) = (Some((settlement, open)), crate::fresh_id());
            if register::swap_surely(ledger, REGISTER, version, &stored::encode(&next)?).await? {
                return Self::finish(ledger).await.map(|_| count);
            }
        }
    }

    async fn carry_out(&mut self, ledger: &dyn Ledger, settlement: Settlement, ids: &[LetterId]) -> Result<()> {
        // A letter may be large, so only a few are held at a time.
        for ids in ids.chunks(32) {
            let mut entries: Vec<Entry> = ids.iter().map(|id| id.settlement()).collect();
            for letter in
                futures::future::try_join_all(ids.iter().map(|id| retry::forever(move || id.find(ledger)))).await?
            {
                match (settlement, letter) {
                    (Settlement::Retry, Some(letter)) => {
                        let end = self.ends.entry(letter.spout.clone()).or_default();
                        entries.push(copy(&letter, *end)?);
                        *end += 1;
                    }
                    (Settlement::Retry, None) => return Err(Error::damaged("the ledger has lost a dead letter")),
                    (Settlement::Discard, Some(letter)) => entries.extend(erasures(ledger, letter).await?),
                    (Settlement::Discard, None) => {}
                }
            }
            retry::forever(|| ledger.put(&entries)).await?;
        }
        Ok(())
    }
}

/// The entry that puts `letter` at `offset` of its spout's internal partition.
fn copy(letter: &DeadLetter, offset: u64) -> Result<Entry> {
    Ok(Entry { shelf: shelf(&letter.spout), key: key_of([offset]), value: stored::encode(letter)? })
}

/// The entries that empty `letter`, and every earlier try at its record.
async fn erasures(ledger: &dyn Ledger, letter: DeadLetter) -> Result<Vec<Entry>> {
    let emptied =
        |letter| DeadLetter { reason: String::new(), payload: Vec::new(), envelope: Default::default(), ..letter };
    let mut letter = emptied(letter);
    let mut entries = vec![letter.entry()?];
    // A record that only one store lacks is still needed for the others.
    while letter.source == Retries::SOURCE && letter.store.is_none() {
        let (shelf, key) = (shelf(&letter.spout), key_of([letter.offset]));
        let Some(found) = retry::forever(|| entry_at(ledger, &shelf, &key)).await? else { break };
        let earlier = emptied(stored::decode(&found.value)?);
        entries.extend([copy(&earlier, letter.offset)?, earlier.entry()?]);
        letter = earlier;
    }
    Ok(entries)
}

fn shelf(spout: &str) -> String {
    format!("retried/{spout}")
}
