//! Avro.

use std::time::{Duration, Instant};

use serde::Deserialize;
use summerhouse::*;

use super::{assert_read, framed, long, read, record_of, registry_of_words, showing, unhex, words};
use crate::support::registry::Registry;

#[tokio::test]
async fn avro_from_confluents_client_is_read_across_versions_of_its_schema() {
    let registry = Registry::start();
    let old = [
        ("shop", r#""string""#),
        ("at", r#"{"type":"long","logicalType":"timestamp-millis"}"#),
        ("units", r#""int""#),
        ("price", r#""float""#),
        ("kind", r#"{"type":"enum","name":"Kind","symbols":["CASH","CARD"]}"#),
        ("till", r#"{"type":"map","values":"int"}"#),
    ];
    let new = [
        ("note", r#"["null","string"]"#),
        ("kind", r#"["null",{"type":"enum","name":"Kind","symbols":["GIFT","CARD","CASH"]}]"#),
        ("price", r#"{"type":"bytes","logicalType":"decimal","precision":6,"scale":2}"#),
        ("units", r#""long""#),
        ("tags", r#"{"type":"array","items":"string"}"#),
        ("at", r#"["null",{"type":"long","logicalType":"timestamp-micros"}]"#),
        ("store", r#""bytes""#),
    ];
    registry.add("sales-value", &record_of("Sale", &old), &[]);
    registry.add("sales-value", &record_of("Sale", &new), &[]);
    // Made by the AvroSerializer of confluent-kafka 2.16.2 for Python, all at 2027-01-02T03:04:05.678901Z.
    let records = [
        "00000000010a636166c3a9dcecd5c5da68060000c03f020202610200",
        "000000000202086c61746502040404c980c8afa02504027802790002eabcd9a6b083b2060a6b696f736b",
        "000000000200020002ce010002eabcd9a6b083b20606776562",
    ]
    .map(unhex);

    #[derive(Debug, Deserialize)]
    #[serde(rename_all = "UPPERCASE")]
    enum Kind {
        Cash,
        Card,
        #[serde(other)]
        Other,
    }
    #[derive(Deserialize)]
    struct Shop<'a>(&'a str);
    #[derive(Deserialize)]
    struct Sale<'a> {
        #[serde(borrow, alias = "store")]
        shop: Shop<'a>,
        at: Time,
        units: i64,
        price: f64,
        kind: Kind,
        note: Option<&'a str>,
        #[serde(default)]
        tags: Vec<&'a str>,
    }
    let plan = showing!(avro(|sale: &Sale| sale.at), |Sale { shop, at, units, price, kind, note, tags }| {
        format!("{} {at} {units} {price} {kind:?} {note:?} {}", shop.0, tags.concat())
    });
    let wanted = "café 2027-01-02T03:04:05.678Z 3 1.5 Card None =1 \
                  kiosk 2027-01-02T03:04:05.678Z 5000000000 12.25 Cash Some(\"late\") xy=1 \
                  web 2027-01-02T03:04:05.678Z -1 -0.5 Other None =1";
    assert_read(read(&plan, Some(&registry.url()), &records).await.unwrap(), wanted, &[]);

    #[derive(Deserialize)]
    struct Raw<'a> {
        kind: &'a str,
        at: i64,
    }
    let plan = showing!(avro(|_: &Raw| RecordTime), |raw| format!("{} {}", raw.kind, raw.at));
    let wanted = "CARD 1798859045678=1 CASH 1798859045678901=1 GIFT 1798859045678901=1";
    assert_read(read(&plan, Some(&registry.url()), &records).await.unwrap(), wanted, &[]);
}

#[tokio::test]
async fn avro_schemas_refer_to_others_and_a_union_of_records_is_an_enum() {
    let registry = Registry::start();
    registry.add("geo/Spot", &record_of("geo.Spot", &[("xy", r#"{"type":"array","items":"int"}"#)]), &[]);
    let when = r#"{"type":"long","logicalType":"timestamp-nanos"}"#;
    registry.add("Left", &record_of("a.Left", &[("spot", r#""geo.Spot""#), ("at", when)]), &["geo/Spot"]);
    let (when, fee) =
        (r#"{"type":"int","logicalType":"date"}"#, r#"{"type":"bytes","logicalType":"decimal","precision":4}"#);
    registry.add("Came", &record_of("a.Came", &[("spot", r#""geo.Spot""#), ("at", when), ("fee", fee)]), &["geo/Spot"]);
    let id = registry.add("moves-value", r#"["a.Left","a.Came"]"#, &["Left", "Came"]);

    #[derive(Deserialize)]
    struct Spot {
        xy: [i32; 2],
    }
    #[derive(Deserialize)]
    enum Move {
        Left { spot: Spot, at: Time },
        Came { at: Time, fee: u32 },
    }
    let plan = showing!(avro(untimed()), |event| match event {
        Move::Left { spot, at } => format!("left {:?} {at}", spot.xy),
        Move::Came { at, fee } => format!("came {at} {fee}"),
    });
    let records = [&[0, 2, 7, 8, 0, 1_999_999_999][..], &[1, 0, 2, 1, 3], &[0, 3, 7, 8, 9, 0, 0]]
        .map(|numbers| framed(id, &numbers.iter().copied().flat_map(long).collect::<Vec<_>>()));
    let wanted = "came 1970-01-03T00:00:00Z 6=1 left [7, 8] 1970-01-01T00:00:01.999Z=1";
    assert_read(read(&plan, Some(&registry.url()), &records).await.unwrap(), wanted, &["more items"]);
}

#[tokio::test]
async fn hostile_avro_is_a_quick_dead_letter() {
    let (registry, [good]) = registry_of_words();
    let with = |kind| registry.add("s", &record_of("R", &[("junk", kind), ("word", r#""string""#)]), &[]);
    let (nested, chain) =
        (with(r#"{"type":"array","items":{"type":"array","items":"null"}}"#), with(r#"["null","R"]"#));
    let many_arrays = [long(100_000), [long(400_000), long(0)].concat().repeat(100_000)].concat();
    let cases = [
        (br#"{"word":"hi"}"#.to_vec(), "Confluent's framing"),
        (Vec::new(), "Confluent's framing"),
        (framed(u32::MAX, b""), "Confluent's framing"),
        (framed(1, &long(i64::MAX)), "Unexpected end"),
        (framed(1, &long(-5)), "length"),
        (framed(1, b"\x04\xff\xfe"), "utf-8"),
        (framed(1, b"\x04hi!"), "left over"),
        (framed(nested, &[long(1), long(999_999_999)].concat()), "far more values"),
        (framed(nested, &many_arrays), "far more values"),
        (framed(chain, &[2; 100_000]), "recursivity limit"),
        (framed(registry.add("s", "syntax = \"proto3\";", &[]), b""), "cannot be read as Avro"),
        (framed(registry.add("s", &record_of("R", &[]), &[]), b""), "missing field `word`"),
        (framed(77, b"\x04hi"), "has no schema 77"),
    ];
    let (mut records, reasons): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    records.push(good);
    let began = Instant::now();
    assert_read(read(&words(), Some(&registry.url()), &records).await.unwrap(), "hi=1", &reasons);
    assert!(began.elapsed() < Duration::from_secs(20));
}

#[tokio::test]
async fn a_reference_within_another_context_stays_in_that_context() {
    let registry = Registry::start();
    let word = |kind| record_of("Word", &[("text", kind)]);
    registry.add("word", &word(r#""long""#), &[]);
    registry.add(":.shared:word", &word(r#""string""#), &[]);
    registry.add(":.shared:line", &record_of("Line", &[("word", r#""Word""#)]), &["word"]);
    let id = registry.add("pages-value", &record_of("Page", &[("line", r#""Line""#)]), &[":.shared:line"]);
    let plan = showing!(avro(untimed::<serde_json::Value>()), |page| page["line"]["word"]["text"]
        .as_str()
        .unwrap()
        .to_owned());
    let records = [framed(id, &[&long(1)[..], b"a"].concat())];
    assert_read(read(&plan, Some(&registry.url()), &records).await.unwrap(), "a=1", &[]);
}
