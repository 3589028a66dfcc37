use summerhouse::{BatchId, Batcher, Time, Tumbling};

use crate::support::{assert_says, at};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

fn time(text: &str) -> Time {
    text.parse().unwrap()
}

#[test]
fn fixed_batches_divide_by_floor() {
    let batches =
        |batcher: Batcher, times: &[i64]| times.iter().map(|time| batcher.batch_of(at(*time)).0).collect::<Vec<_>>();
    assert_eq!(batches(Batcher::hours(1), &[3_599_999, 3_600_000]), [0, 1]);
    assert_eq!(batches(Batcher::millis(2), &[-1, -2, -3]), [-1, -1, -2]);
    assert_eq!(Batcher::millis(2).start_of(BatchId(-2)), at(-4));
    assert_eq!(Batcher::hours(1).span_of(BatchId(-1)), at(-HOUR)..at(0));
}

#[test]
fn a_cutover_keeps_batch_numbers_consecutive() {
    let batcher = Batcher::hours(1).until(at(90 * MINUTE), Batcher::minutes(10));
    assert_eq!([89, 90, 100].map(|minute| batcher.batch_of(at(minute * MINUTE)).0), [1, 2, 3]);
    assert_eq!(batcher.span_of(BatchId(1)), at(HOUR)..at(90 * MINUTE));
}

#[test]
fn the_unit_batcher_has_one_batch() {
    assert_eq!([Time::MIN, at(0), Time::MAX].map(|time| Batcher::unit().batch_of(time)), [BatchId(0); 3]);
    assert_eq!(Batcher::unit().span_of(BatchId(0)), Time::MIN..Time::MAX);
}

#[test]
fn calendar_days_run_from_local_midnight() {
    let days = Batcher::days(1, "Europe/Copenhagen");
    let day = |noon| days.span_of(days.batch_of(time(noon)));
    assert_eq!(day("2018-03-25T12:00:00Z"), time("2018-03-25T00:00:00+01:00")..time("2018-03-26T00:00:00+02:00"));
    assert_eq!(day("2018-10-28T12:00:00Z"), time("2018-10-28T00:00:00+02:00")..time("2018-10-29T00:00:00+01:00"));
    assert_eq!(Batcher::days(2, "UTC").batch_of(at(-1)), BatchId(-1));
}

#[test]
fn every_batcher_obeys_the_laws() {
    let mut random = fastrand::Rng::with_seed(1);
    let zones =
        ["America/Los_Angeles", "America/Sao_Paulo", "America/St_Johns", "Asia/Kathmandu", "Australia/Lord_Howe"];
    let mut batchers =
        vec![Batcher::millis(1), Batcher::minutes(22), Batcher::hours(10), Batcher::days(7, "Europe/Paris")];
    batchers.extend(zones.map(|zone| Batcher::days(1, zone)));
    batchers.push(
        Batcher::days(1, "Asia/Tokyo").until(at(12_345), Batcher::minutes(7).until(at(1 << 38), Batcher::hours(1))),
    );
    // St John's put its clocks back from 00:01 to 23:01.
    let awkward = [time("2006-10-29T02:30:30Z"), time("2006-10-29T02:45:00Z"), at(12_345), at(1 << 38)];
    for batcher in &batchers {
        for time in (0..3000).map(|_| at(random.i64(-(1 << 39)..1 << 41))).chain(awkward) {
            let (batch, span) = (batcher.batch_of(time), batcher.span_of(batcher.batch_of(time)));
            assert!(span.contains(&time), "{batcher}: {time} is outside {span:?}");
            let around = [span.start.millis() - 1, span.start.millis(), span.end.millis() - 1, span.end.millis()];
            assert_eq!(around.map(|time| batcher.batch_of(at(time)).0 - batch.0), [-1, 0, 0, 1], "{batcher} at {time}");
        }
    }
}

#[test]
fn windows_before_1970_round_down() {
    assert_eq!([-1, 0, 9_999].map(|time| Tumbling::seconds(10).start_of(at(time)).millis()), [-10_000, 0, 0]);
}

#[test]
fn times_are_read_in_every_spelling() {
    for json in ["1466985600123", r#""1466985600123""#, "1.466985600123e12", r#""2016-06-27T02:00:00.1239+02:00""#] {
        assert_eq!(serde_json::from_str::<Time>(json).unwrap(), at(1_466_985_600_123), "{json}");
    }
    assert_eq!(time("1969-12-31T23:59:59.9995Z"), at(-1));
    assert_says("2016-06-27T00:00:00".parse::<Time>().unwrap_err(), "with an offset");
    assert_says("1466985600123000".parse::<Time>().unwrap_err(), "epoch milliseconds");
}
