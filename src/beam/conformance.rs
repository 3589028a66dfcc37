//! The suite that every beam must pass.

#![allow(clippy::expect_used)]

use std::sync::Arc;

use super::{Beam, Message, Messages, Receipt};
use crate::error::Result;
use crate::retry;

/// Tests a beam that keeps receipts. Each call of `open` makes another instance on one destination,
/// which starts empty, and `read_back` returns the payloads that a consumer sees there, in any order.
/// They are JSON objects of the form `{"n":1}`.
///
/// # Panics
/// If the beam breaks its contract.
pub async fn check(open: impl Fn() -> Result<Box<dyn Beam>>, mut read_back: impl AsyncFnMut() -> Vec<Vec<u8>>) {
    let receipt = |epoch| Receipt { writer: 7, epoch };
    let mut holds = async |count: u32, rule: &str| {
        let (mut found, mut due) = (read_back().await, (0..count).map(payload).collect::<Vec<_>>());
        found.sort();
        due.sort();
        assert!(found == due, "{rule}: {} messages were read back, of {count}", found.len());
    };
    let start = async || {
        let beam = tokio::sync::Mutex::new(open().expect("a beam can be made"));
        let last = retry::forever(|| async { beam.lock().await.open().await }).await.expect("a beam opens");
        (beam.into_inner(), last)
    };

    let (mut first, last) = start().await;
    assert_eq!(last, None, "a new destination has no receipt");
    first.write(batch(0..3), receipt(1)).await.expect("a beam writes");
    first.write(batch(3..20_000), receipt(5)).await.expect("a beam writes a large batch");
    holds(20_000, "what is written can be read").await;

    let (mut second, last) = start().await;
    assert_eq!(last, Some(receipt(5)), "a later instance finds the last receipt");
    second.write(batch(20_000..20_002), receipt(6)).await.expect("a later instance writes");
    assert!(first.write(batch(20_000..20_002), receipt(6)).await.is_err(), "an instance that is behind cannot write");
    holds(20_002, "a failed write leaves nothing").await;

    assert_eq!(first.open().await, Ok(Some(receipt(6))), "opening again catches up");
    first.write(batch(20_002..20_003), receipt(7)).await.expect("an instance writes once it has caught up");
    first.close(true).await.expect("a beam closes");
    drop((first, second));
    assert_eq!(start().await.1, Some(receipt(7)), "closing keeps the receipt");
    holds(20_003, "closing loses nothing").await;
}

fn payload(number: u32) -> Vec<u8> {
    format!(r#"{{"n":{number}}}"#).into_bytes()
}

/// In two parts, as from two workers.
fn batch(numbers: std::ops::Range<u32>) -> Arc<[Messages]> {
    let mut parts = [Messages::default(), Messages::default()];
    numbers.for_each(|number| {
        parts[number as usize % 2].push(&Message { payload: &payload(number), ..Message::default() })
    });
    parts.into()
}
