//! Which partition holds what. All of this is part of the stored format.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::field::FieldType;
use super::id::{numbered, split_number};
use crate::time::Time;

/// The first byte of a partition's name.
const ROWS: u8 = 1;
const DIRECTORY: u8 = 2;
pub(super) const CATALOG: &[u8] = &[0];

const MILLIS_AT_2000: i64 = 946_684_800_000;
const HOUR: i64 = 3_600_000;

/// How an index is split by its objects' times.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sharding {
    /// One shard for all time.
    #[serde(rename = "ShardingStrategyNone")]
    None,
    /// A shard an hour.
    #[serde(rename = "ShardingStrategyHourly")]
    Hourly,
    /// A shard a day, in UTC.
    #[serde(rename = "ShardingStrategyDaily")]
    Daily,
    /// A shard a week, from Saturday.
    #[serde(rename = "ShardingStrategyWeekly")]
    Weekly,
    /// A shard a calendar month, in UTC.
    #[serde(rename = "ShardingStrategyMonthly")]
    Monthly,
}

impl Sharding {
    /// The shard of `time`: Rhombus's number from 2000 on, and as wide as any other before that.
    pub fn shard(self, time: Time) -> i64 {
        let elapsed = |hours: i64| (time.millis() - MILLIS_AT_2000).div_euclid(hours * HOUR);
        match self {
            Self::None => 1,
            Self::Hourly => elapsed(1),
            Self::Daily => elapsed(24),
            Self::Weekly => elapsed(7 * 24),
            Self::Monthly => {
                let date = jiff::tz::Offset::UTC.to_datetime(time.timestamp());
                (i64::from(date.year()) - 2000) * 12 + i64::from(date.month())
            }
        }
    }
}

/// One partition of a series.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Slot {
    pub shard: i64,
    pub bucket: u16,
}

impl Slot {
    /// Its key in a directory.
    pub(super) fn key(self) -> Vec<u8> {
        numbered(self.shard, &self.bucket.to_be_bytes())
    }

    pub(super) fn from_key(key: &[u8]) -> Option<Self> {
        let (shard, bucket) = split_number(key)?;
        Some(Self { shard, bucket: u16::from_be_bytes(bucket.try_into().ok()?) })
    }
}

/// Rows in the order of their ids: all the objects of a type, or an index's for some values.
pub(super) struct Series {
    /// The number of the type or index, then a hash of the values.
    name: Vec<u8>,
    id_type: FieldType,
    sharding: Sharding,
    pub buckets: u16,
}

impl Series {
    pub(super) fn of_type(number: u32, id_type: FieldType, sharding: Sharding, buckets: u16) -> Self {
        let sharding = if id_type.has_time() { sharding } else { Sharding::None };
        Self { name: number.to_be_bytes().into(), id_type, sharding, buckets }
    }

    /// The hash bounds the name's length, and nobody can choose values that share one.
    pub(super) fn of_index(number: u32, id_type: FieldType, sharding: Sharding, values: &[impl AsRef<str>]) -> Self {
        let mut hash = openssl::sha::Sha256::new();
        for value in values.iter().map(AsRef::as_ref) {
            hash.update(&(value.len() as u64).to_be_bytes());
            hash.update(value.as_bytes());
        }
        let mut series = Self::of_type(number, id_type, sharding, 1);
        series.name.extend(&hash.finish()[..20]);
        series
    }

    /// `None` if `key` is a bound beyond all times.
    pub(super) fn shard_of(&self, key: &[u8]) -> Option<i64> {
        match self.sharding {
            Sharding::None => Some(1),
            sharding => self.id_type.time_of(key).map(|time| sharding.shard(time)),
        }
    }

    pub(super) fn slot_of(&self, key: &[u8]) -> Slot {
        Slot { shard: self.shard_of(key).unwrap_or(1), bucket: (xxh3_64(key) % u64::from(self.buckets)) as u16 }
    }

    pub(super) fn partition(&self, slot: Slot) -> Vec<u8> {
        [&[ROWS], &self.name[..], &slot.shard.to_be_bytes(), &slot.bucket.to_be_bytes()].concat()
    }

    pub(super) fn partition_of(&self, key: &[u8]) -> Vec<u8> {
        self.partition(self.slot_of(key))
    }

    /// The partition that lists the slots in use. A series of one slot needs none.
    pub(super) fn directory(&self) -> Option<Vec<u8>> {
        (self.sharding != Sharding::None || self.buckets > 1).then(|| [&[DIRECTORY], &self.name[..]].concat())
    }
}

/// The number of the type or index that a partition belongs to.
pub(super) fn owner_of(partition: &[u8]) -> Option<u32> {
    partition.get(1..)?.first_chunk().copied().map(u32::from_be_bytes)
}

pub(super) fn is_directory(partition: &[u8]) -> bool {
    partition.first() == Some(&DIRECTORY)
}
