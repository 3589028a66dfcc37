//! Seeded damage to records and files: each is read or refused, and no decoder panics or runs away with memory.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde::Deserialize;
use summerhouse::testing::Harness;
use summerhouse::*;

use crate::formats::{record_of, unhex};
use crate::support::damage::{is_capped, mutated};
use crate::support::*;

#[derive(Deserialize)]
struct Sale<'a> {
    shop: &'a str,
    at: Time,
    units: Option<i64>,
    #[serde(default)]
    till: BTreeMap<String, Vec<f64>>,
}

#[derive(prost::Message)]
struct Click {
    #[prost(string, tag = "1")]
    page: String,
}

/// Each spout is named after its format.
fn all_formats(t: &Topology<'_>) {
    let show = |sale: Sale| format!("{} {:?} {}", sale.shop, sale.units, sale.till.len());
    let shown = [
        t.spout("json", json(|sale: &Sale| sale.at)).map(show),
        t.spout("csv", csv(|sale: &Sale| sale.at).columns("shop,at,units")).map(show),
        t.spout("avro", avro(|sale: &Sale| sale.at)).map(show),
        t.spout("protobuf", protobuf(untimed::<Click>()).message_at([1, 0])).map(|click| click.page),
    ];
    for (stream, name) in shown.into_iter().zip(["json", "csv", "avro", "protobuf"]) {
        stream.counter(name).count(t.store(&format!("{name}-counts"), Batcher::unit()));
    }
}

#[test]
fn a_damaged_record_is_an_event_or_a_dead_letter() {
    if !is_capped("fuzzing::a_damaged_record_is_an_event_or_a_dead_letter", 400) {
        return;
    }
    let (mut harness, mut random) = (Harness::new(all_formats).unwrap(), Rng::with_seed(seed()));
    let fields = [
        ("shop", r#""string""#),
        ("at", r#"["null",{"type":"long","logicalType":"timestamp-micros"}]"#),
        ("units", r#"{"type":"bytes","logicalType":"decimal","precision":6}"#),
        ("kind", r#"{"type":"enum","name":"Kind","symbols":["CASH","CARD"]}"#),
        ("till", r#"{"type":"map","values":{"type":"array","items":"float"}}"#),
        ("next", r#"["null","Sale"]"#),
    ];
    harness.register_schema(1, &record_of("Sale", &fields));
    harness.settings().keep_going = true;
    // Another schema's id would only be looked up, so the framing is left whole.
    let samples: [(&str, &[u8], Vec<u8>); 4] = [
        ("json", b"", r#"{"shop":"caf\u00e9","at":"2020-01-02T03:04:05Z","till":{"a":[1.5e3]},"x":[{}]}"#.into()),
        ("csv", b"", "\"a \"\"b\"\",\nc\",2020-01-02T03:04:05+01:00,-3".into()),
        ("avro", b"\0\0\0\0\x01", unhex("0a636166c3a902a09c01020302020261020000c03f000000")),
        ("protobuf", b"\0\0\0\0\x01", b"\x04\x02\x00\x0a\x04home\x10\x07".into()),
    ];
    for (format, framing, sample) in &samples {
        harness.feed(format, [[framing, &sample[..]].concat()]).unwrap();
        assert_eq!(harness.counter(format).unwrap(), 1, "{:?}", harness.dead_letters());
    }
    for (format, framing, sample) in &samples {
        harness.feed(format, (0..rounds(1500)).map(|_| [framing, &mutated(sample, &mut random)[..]].concat())).unwrap();
    }
    let letters = harness.dead_letters().unwrap();
    letters.iter().for_each(|letter| assert!(!letter.reason.contains("panicked"), "{letter:?}"));
    for (format, ..) in samples {
        assert!(harness.counter(format).unwrap() > 1 && letters.iter().any(|letter| letter.spout == format));
    }
}

/// Writes damaged copies of `sample` to several files in arbitrary pieces, with a run after each but the last.
async fn grow_and_rebuild(plan: Plan, start: &str, sample: &str) {
    let (site, mut random) = (Site::embedded(), Rng::with_seed(seed()));
    let deployment = site.deploy_with(&plan, |settings| settings.keep_going = true);
    let mut piece = || {
        let text = if random.bool() { mutated(sample.as_bytes(), &mut random) } else { sample.into() };
        let (first, last) = (random.usize(..=text.len()), random.usize(..=text.len()));
        [&text[first..], &text[..], &text[..last]].concat()
    };
    let files = rounds(40);
    (0..files).for_each(|file| site.append(&file.to_string(), start));
    for round in 0..6 {
        (0..files).for_each(|file| site.append(&file.to_string(), piece()));
        if round < 5 {
            finish(&deployment).await.unwrap();
        }
    }
    let online = counts(&deployment).await;
    assert!(!online.is_empty());
    dead_letters(&deployment).await.iter().for_each(|it| assert!(!it.reason.contains("panicked"), "{it:?}"));
    deployment.offline(&by(Method::Rebuild)).await.unwrap();
    assert_eq!(counts(&deployment).await, online);
}

#[tokio::test]
async fn however_files_grew_a_rebuild_finds_the_records_that_were_counted() {
    let lines = Plan::new(|t| _ = t.spout("lines", text()).count(t.store("counts", Batcher::hours(1))));
    grow_and_rebuild(lines.unwrap(), "start\n", "a\r\n\nb c\nd\r\r").await;

    let rows = Plan::new(|t| {
        let rows = t.spout("rows", csv(untimed::<(&str, &str)>()));
        rows.map(|(name, note)| format!("{name}/{note}")).count(t.store("counts", Batcher::hours(1)));
    });
    grow_and_rebuild(rows.unwrap(), "name,note\n", "a,\"b\r\n\"\"c\"\"\"\r\nd,e\n\"f\rg\",h\r").await;
}

#[tokio::test]
async fn a_damaged_file_of_json_objects_is_read_or_refused() {
    if !is_capped("fuzzing::a_damaged_file_of_json_objects_is_read_or_refused", 400) {
        return;
    }
    let event = serde_json::json!({"ad_id": "a\"]}", "event_type": "view", "event_time": 1, "x": [{"y": "\\"}]});
    let (samples, mut random) =
        ([format!("[{event},\n{event}]"), format!("{event:#}\n{event:#}\n")], Rng::with_seed(seed()));
    for sample in samples.iter().cycle().take(rounds(40)) {
        let (site, bytes) = (Site::embedded(), mutated(sample.as_bytes(), &mut random));
        site.append("in", &bytes);
        let deployment = site.deploy_with(&adstats(), |settings| settings.keep_going = true);
        let said = match finish(&deployment).await {
            Ok(()) => dead_letters(&deployment).await.into_iter().map(|letter| letter.reason).collect::<String>(),
            Err(error) => error.to_string(),
        };
        assert!(!said.contains("panicked"), "{}: {said}", bytes.escape_ascii());
    }
}

#[test]
fn damaged_text_upsets_no_parser() {
    let mut random = Rng::with_seed(seed());
    let samples = [
        "kafka://a:1,[::1]:2/t,u?sasl.password=%C3%A9&b=c",
        r#"{"name":"n","fields":[{"name":"id","type":"int"},{"name":"t","type":"text"}],"indexes":[{"key":"t"}]}"#,
        "2016-06-27T02:00:00.1239+02:00",
        "00112233445566778899aabbccddeeff0011223344556677",
    ];
    for sample in samples.iter().cycle().take(rounds(8000)) {
        let text = String::from_utf8_lossy(&mutated(sample.as_bytes(), &mut random)).into_owned();
        let _ = (text.parse::<Place>(), text.parse::<Time>(), text.parse::<Start>(), text.parse::<LetterId>());
        let _ = (text.parse::<summerhouse::objects::Keyspace>(), text.parse::<summerhouse::objects::Cursor>());
    }
}
