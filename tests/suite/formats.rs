//! Formats, and the Schema Registry.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use rdkafka::Message;
use serde::Deserialize;
use summerhouse::spout::{Pace, Partition, Reader, Record, Spout};
use summerhouse::*;

use crate::files::gzip;
use crate::support::kafka::Topic;
use crate::support::process::{Outcome, program};
use crate::support::registry::Registry;
use crate::support::*;

/// A plan that counts each event of a format under the text that `show` makes of it.
macro_rules! showing {
    ($format:expr, $show:expr) => {
        Plan::new(|t| {
            let shown = t.spout("events", $format).map($show);
            shown.map(|text: String| (text, 1u64)).sum_by_key(t.store("counts", Batcher::hours(1)));
        })
        .unwrap()
    };
}

/// Binary records in one partition.
#[derive(Clone)]
struct Messages(Arc<Vec<Vec<u8>>>, Partition);

impl Spout for Messages {
    fn survey(&self, known: &[Partition], _: Start) -> Result<Vec<Partition>> {
        Ok(vec![known.first().unwrap_or(&self.1).clone()])
    }

    fn reader(&self, _: Waker) -> Result<Box<dyn Reader>> {
        Ok(Box::new(self.clone()))
    }
}

impl Reader for Messages {
    fn assign(&mut self, partition: Partition, _: Option<u64>) -> Result<()> {
        self.1 = partition;
        Ok(())
    }

    fn poll(&mut self, each: &mut dyn FnMut(Record<'_>)) -> Result<bool> {
        let from = std::mem::replace(&mut self.1.offset, self.0.len() as u64);
        (from..self.1.offset).for_each(|offset| each(Record::plain(0, offset, &self.0[offset as usize])));
        Ok(from < self.1.offset)
    }

    fn position(&self, _: usize) -> (&Partition, Pace) {
        (&self.1, if self.1.lag() == Some(0) { Pace::Finished } else { Pace::Behind })
    }
}

/// The counts, and the reasons of the dead letters.
type Read = (String, Vec<String>);

async fn outcome(deployment: &Deployment) -> Result<Read> {
    finish(deployment).await?;
    let reasons = dead_letters(deployment).await.into_iter().map(|letter| letter.reason).collect();
    Ok((counts(deployment).await, reasons))
}

async fn read(plan: &Plan, registry: Option<&str>, records: &[Vec<u8>]) -> Result<Read> {
    let (site, end) = (Site::embedded(), Some(records.len() as u64));
    let partition = Partition { source: "messages".into(), number: 0, offset: 0, end, identity: Vec::new() };
    let deployment = site.deploy_with(plan, |settings| {
        settings.spouts.default = Some(Place::spout(Messages(records.to_vec().into(), partition)));
        settings.schema_registry = registry.map(|url| url.parse().unwrap());
        (settings.keep_going, settings.connect_timeout) = (true, Duration::from_millis(400));
    });
    outcome(&deployment).await
}

#[track_caller]
fn assert_read((counts, reasons): Read, wanted: &str, parts: &[&str]) {
    assert_eq!((&*counts, reasons.len()), (wanted, parts.len()), "{reasons:#?}");
    reasons.iter().zip(parts).for_each(|(reason, part)| assert_says(reason, part));
}

pub(crate) fn unhex(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

fn framed(id: u32, datum: &[u8]) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), datum].concat()
}

fn long(number: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encode_length_delimiter(((number << 1) ^ (number >> 63)) as usize, &mut bytes).unwrap();
    bytes
}

pub(crate) fn record_of(name: &str, fields: &[(&str, &str)]) -> String {
    let fields: Vec<_> = fields.iter().map(|(name, kind)| format!(r#"{{"name":"{name}","type":{kind}}}"#)).collect();
    format!(r#"{{"type":"record","name":"{name}","fields":[{}]}}"#, fields.join(","))
}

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

#[derive(Deserialize)]
struct Word<'a> {
    word: &'a str,
}

fn words() -> Plan {
    showing!(avro(|_: &Word| RecordTime), |event| event.word.to_owned())
}

/// A registry, and a record of its only schema.
fn registry_of_words() -> (Registry, [Vec<u8>; 1]) {
    let registry = Registry::start();
    let id = registry.add("words-value", &record_of("Word", &[("word", r#""string""#)]), &[]);
    (registry, [framed(id, b"\x04hi")])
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
async fn unknown_ids_do_not_hammer_the_registry() {
    let (registry, [good]) = registry_of_words();
    let repeated: Vec<_> = (0..2000).flat_map(|_| [framed(9, b""), good.clone()]).collect();
    let (counts, reasons) = read(&words(), Some(&registry.url()), &repeated).await.unwrap();
    assert_eq!((&*counts, reasons.len()), ("hi=2000", 2000));
    assert!(registry.contents().requests < 10);

    let (all_different, began): (Vec<_>, _) = ((2..212).map(|id| framed(id, b"")).collect(), Instant::now());
    assert_eq!(read(&words(), Some(&registry.url()), &all_different).await.unwrap().1.len(), 210);
    assert!(began.elapsed() >= Duration::from_secs(2), "over 100 requests a second");
}

/// An address on which nothing listens, for as long as the socket is kept.
fn closed_port() -> (tokio::net::TcpSocket, std::net::SocketAddr) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

#[tokio::test]
async fn a_registry_in_trouble_is_waited_for_or_passed_over() {
    let ((registry, records), lagging, (_socket, closed)) = (registry_of_words(), Registry::start(), closed_port());
    // These outlast the connect timeout.
    registry.contents().failures = vec![500, 429, 503, 502, 503, 500];
    assert_read(read(&words(), Some(&registry.url()), &records).await.unwrap(), "hi=1", &[]);
    let hosts = format!("http://{closed},{},{}", lagging.address, registry.address);
    let records = [records[0].clone(), framed(5, b"")];
    assert_read(read(&words(), Some(&hosts), &records).await.unwrap(), "hi=1", &["no schema 5"]);
}

#[tokio::test]
async fn a_registry_that_is_wrongly_given_stops_the_run() {
    let ((registry, records), (_socket, closed)) = (registry_of_words(), closed_port());
    let url = registry.url();
    assert_fails(read(&words(), None, &records).await, "pass --schema-registry");
    assert_fails(read(&words(), Some(&format!("{url}/api")), &records).await, "is not a registry's");
    assert_fails(read(&words(), Some(&format!("http://{closed}")), &records).await, "never answered");
    assert_fails(read(&words(), Some(&format!("{url}?user=me")), &records).await, "no option `user`");
    assert_fails(read(&words(), Some(&format!("{url},{url}")), &records).await, "share one scheme");

    *registry.contents() = Default::default();
    registry.add("words-value", &record_of("Word", &[("word", r#""string""#)]), &[]);
    registry.contents().login = Some("me:sesame".into());
    let many: Vec<_> = (1..50).map(|id| framed(id, b"")).collect();
    let refusal = read(&words(), Some(&format!("{url}?username=me&password=barley")), &many).await.unwrap_err();
    assert_says(&refusal, "check `username` and `password`");
    assert!(!format!("{refusal} {refusal:?}").contains("barley"));
    assert_eq!(registry.contents().requests, 1);
    assert_read(
        read(&words(), Some(&format!("{url}?username=me&password=sesame")), &records).await.unwrap(),
        "hi=1",
        &[],
    );
}

/// Answers each request over TLS with the schema of words. Returns its port and its certificate.
fn registry_with_tls() -> (u16, Vec<u8>) {
    use openssl::{asn1, ec, hash, nid, pkey, ssl, x509};
    use std::io::{BufRead, BufReader};

    let curve = ec::EcGroup::from_curve_name(nid::Nid::X9_62_PRIME256V1).unwrap();
    let key = pkey::PKey::from_ec_key(ec::EcKey::generate(&curve).unwrap()).unwrap();
    let mut certificate = x509::X509::builder().unwrap();
    let mut name = x509::X509Name::builder().unwrap();
    name.append_entry_by_text("CN", "registry").unwrap();
    let name = name.build();
    let address =
        x509::extension::SubjectAlternativeName::new().ip("127.0.0.1").build(&certificate.x509v3_context(None, None));
    certificate.set_version(2).and(certificate.append_extension(address.unwrap())).unwrap();
    certificate.set_subject_name(&name).and(certificate.set_issuer_name(&name)).unwrap();
    certificate.set_not_before(&asn1::Asn1Time::from_unix(0).unwrap()).unwrap();
    certificate.set_not_after(&asn1::Asn1Time::days_from_now(1).unwrap()).unwrap();
    certificate.set_pubkey(&key).and(certificate.sign(&key, hash::MessageDigest::sha256())).unwrap();
    let (certificate, mut tls) =
        (certificate.build(), ssl::SslAcceptor::mozilla_intermediate_v5(ssl::SslMethod::tls()).unwrap());
    tls.set_certificate(&certificate).and(tls.set_private_key(&key)).unwrap();

    let (tls, listener) = (tls.build(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    let body = serde_json::json!({"schema": record_of("Word", &[("word", r#""string""#)])}).to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().filter_map(|stream| tls.accept(stream.ok()?).ok()) {
            BufReader::new(&mut stream).lines().map_while(|line| line.ok()).find(String::is_empty);
            write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        }
    });
    (port, certificate.to_pem().unwrap())
}

#[tokio::test]
async fn a_registrys_certificate_is_verified() {
    let ((port, certificate), site, records) = (registry_with_tls(), Site::embedded(), [framed(1, b"\x04hi")]);
    site.append("ca.pem", certificate);
    let url = format!("https://127.0.0.1:{port}");
    assert_fails(read(&words(), Some(&url), &records).await, "not trusted");
    let url = format!("{url}?tls.ca={}", site.input("ca.pem").display());
    assert_read(read(&words(), Some(&url), &records).await.unwrap(), "hi=1", &[]);
}

#[tokio::test]
async fn binary_formats_refuse_files() {
    let site = Site::embedded();
    site.append("events.avro", "Obj\x01");
    assert_fails(site.run(&words()).await, "use kafka://");
}

#[tokio::test]
async fn protobuf_from_confluents_client_is_read_with_its_indexes() {
    #[derive(prost::Message)]
    struct Click {
        #[prost(string, tag = "1")]
        page: String,
        #[prost(int64, tag = "2")]
        millis: i64,
    }
    // Made by the ProtobufSerializer of confluent-kafka 2.16.2 for Python, from the messages at [0], [1] and [1, 1].
    let records = [
        "0000000003000a0566697273741080d8c1a28c34",
        "000000000302020a067365636f6e641080d8c1a28c34",
        "00000000030402020a066e65737465641080d8c1a28c34",
    ]
    .map(unhex);
    let show = |click: Click| format!("{}@{}", click.page, click.millis / 1_000_000_000);
    let clicks = || protobuf(|click: &Click| click.millis);
    let any = showing!(clicks(), show);
    assert_read(read(&any, None, &records).await.unwrap(), "first@1790=1 nested@1790=1 second@1790=1", &[]);
    for (indexes, wanted) in [(&[0][..], "first@1790=1"), (&[1], "second@1790=1"), (&[1, 1], "nested@1790=1")] {
        let only = showing!(clicks().message_at(indexes), show);
        assert_read(read(&only, None, &records).await.unwrap(), wanted, &["another type"; 2]);
    }

    let bare = records[0][6..].to_vec();
    let unframed = showing!(clicks().unframed(), show);
    let mixed = [bare.clone(), records[0].clone()];
    assert_read(read(&unframed, None, &mixed).await.unwrap(), "first@1790=1", &["drop `.unframed()`"]);
    let endless_groups = [&[0][..], &[0x1b; 100_000]].concat();
    let bad =
        [bare, framed(3, &long(i64::MAX)), framed(3, &long(-1)), framed(3, b"\0\x0a\x7f"), framed(3, &endless_groups)];
    let reasons = ["need `.unframed()`", "indexes", "indexes", "underflow", "recursion"];
    assert_read(read(&any, None, &bad).await.unwrap(), "", &reasons);
}

#[tokio::test]
async fn bytes_and_decoders_give_events_with_their_times() {
    let windows = |plan: &Plan, record: &[u8]| expected(plan, "events", [record, b""], "counts")[0].to_string();
    let raw = Plan::new(|t| {
        let events = t.spout("events", bytes().timed_by(|record| i64::from(record[0]) * 1000));
        let counted = events.map(|record| (record.len(), 1u64)).window(Tumbling::seconds(1));
        counted.sum_by_key(t.store("counts", Batcher::hours(1)));
    });
    assert_says(windows(&raw.unwrap(), b"\x07\xff"), r#""key":2,"window":"1970-01-01T00:00:07Z""#);
    let decoded = Plan::new(|t| {
        let format = decoder(|record| record.split_first().ok_or("empty"), |(seconds, _)| i64::from(**seconds) * 1000);
        let counted = t.spout("events", format).map(|(_, rest)| (rest[0], 1u64)).window(Tumbling::seconds(1));
        counted.sum_by_key(t.store("counts", Batcher::hours(1)));
    });
    assert_says(windows(&decoded.unwrap(), b"\x08\xff"), r#""key":255,"window":"1970-01-01T00:00:08Z""#);
}

#[tokio::test]
#[ignore = "needs the servers: run scripts/test"]
async fn generated_campaigns_are_seeded_and_fit_together() {
    #[derive(Deserialize)]
    struct Event<'a> {
        ad_id: &'a str,
        user_id: &'a str,
        time: Time,
    }
    let plan = showing!(avro(|event: &Event| event.time), |event| {
        format!("{},{},{}", event.ad_id, event.user_id, event.time.millis())
    });
    let (registry, site) = (Registry::start(), Site::embedded());
    let generate = async |seed: &str, ads_to: &str| {
        let topics = [Topic::new(2).await, Topic::new(2).await];
        let mut command = program("summerhouse");
        command.args(["generate", "campaigns", "--events=4000", "--ads=30", "--campaigns=7", "--per-second=100"]);
        command.args([
            "--from=1970-01-01T00:00:05Z",
            "--seed",
            seed,
            "--ads-to",
            ads_to,
            "--schema-registry",
            &registry.url(),
        ]);
        Outcome::of(command.args(["--impressions", &topics[0].url(), "--clicks", &topics[1].url()])).ok();
        let mut both = Vec::new();
        for topic in topics {
            let site = Site::embedded();
            let deployment = site.deploy_with(&plan, |settings| {
                settings.spouts.bind(&topic.url()).unwrap();
                settings.schema_registry = Some(registry.url().parse().unwrap());
            });
            let (counts, reasons) = outcome(&deployment).await.unwrap();
            assert_eq!(reasons, [""; 0]);
            let event = |count: &str| {
                let (who, time) = count.strip_suffix("=1").unwrap().rsplit_once(',').unwrap();
                (who.to_owned(), time.parse().unwrap())
            };
            both.push(counts.split(' ').map(event).collect::<BTreeMap<String, i64>>());
        }
        both
    };
    let table = Topic { name: fresh_name(), partitions: 4, broker: format!("{}:9092", host()) };
    let events = generate("3", &table.url()).await;
    assert_eq!(events, generate("3", site.input("ads").to_str().unwrap()).await);
    assert_ne!(events, generate("4", "-").await);

    let (impressions, clicks) = (&events[0], &events[1]);
    assert_eq!(impressions.values().copied().collect::<BTreeSet<_>>(), (5000..45_000).step_by(10).collect());
    assert!((150..250).contains(&clicks.len()), "{} clicks", clicks.len());
    assert!(clicks.iter().all(|(who, time)| (100..=5000).contains(&(time - impressions[who]))));

    let (mut campaigns, file) = (BTreeMap::new(), std::fs::read_to_string(site.input("ads")).unwrap());
    for record in table.read_all() {
        let row: BTreeMap<&str, String> = serde_json::from_slice(record.payload().unwrap()).unwrap();
        assert_eq!(record.key(), Some(row["ad_id"].as_bytes()));
        assert!(file.lines().any(|line| Some(line.as_bytes()) == record.payload()));
        campaigns.insert(row["ad_id"].clone(), row["campaign"].clone());
    }
    assert_eq!((campaigns.len(), campaigns.values().collect::<BTreeSet<_>>().len()), (30, 7));
    assert!(impressions.keys().all(|who| campaigns.contains_key(who.split(',').next().unwrap())));

    let admin: rdkafka::admin::AdminClient<_> = table.config().create().unwrap();
    let (wanted, options) =
        (rdkafka::admin::ResourceSpecifier::Topic(&table.name), rdkafka::admin::AdminOptions::new());
    let config = admin.describe_configs([&wanted], &options).await.unwrap().remove(0).unwrap();
    assert_eq!(config.get("cleanup.policy").unwrap().value.as_deref(), Some("compact"));
}

#[derive(Deserialize)]
struct Sale<'a> {
    shop: &'a str,
    units: u32,
    sold_at: Time,
    note: Option<&'a str>,
}

fn show_sale(Sale { shop, units, sold_at, note }: Sale) -> String {
    format!("{shop}/{units}/{}/{}", sold_at.millis(), note.unwrap_or("-"))
}

fn sales() -> Plan {
    showing!(csv(|sale: &Sale| sale.sold_at), show_sale)
}

async fn read_file(plan: &Plan, bytes: impl AsRef<[u8]>) -> Result<Read> {
    let site = Site::embedded();
    site.append("sales.csv", bytes);
    outcome(&site.deploy(plan)).await
}

#[tokio::test]
async fn csv_as_people_save_it_reads_like_a_clean_file() {
    let clean = "shop,units,sold_at,note\ncafé,2,1000,\n007,3,1970-01-01T00:00:02Z,paid\n";
    let utf16 = format!("\u{feff}{}", clean.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (head, last) = clean.split_at(clean.find("007").unwrap());
    let texts = [
        clean.into(),
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        "sep=,\rnote,\"a\rb\",sold_at,units,shop\r,\"x\ry\",1000,2,café\rpaid,\"x\ny\",2000,3,007\r".into(),
        format!("\n,,,\n{}", clean.replace('\n', "\n\n \n,,,\n")),
        clean.trim_end().into(),
        clean.replace(',', ";"),
        clean.replace(',', "|"),
        format!("\u{feff}sep=^\r\n{}", clean.replace(',', "^")),
        clean.replace(',', " , "),
        clean.replace('\n', ",\n"),
        clean.replace("shop,units,sold_at,note", "Shop,UNITS,Sold At,Note"),
        format!("\u{feff}{}", lines(clean.lines().map(|line| format!("\"{}\"", line.replace(',', "\",\""))))),
        format!("{head}\u{feff}shop,units,sold_at,note\n{last}"),
        "note,\"a;b;c;d;e\nf\",sold_at,units,shop\n,x,1000,2,café\npaid,y,2000,3,007\n".into(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16, gzip(clean)]) {
        let read = read_file(&sales(), &bytes).await;
        assert_eq!(read, Ok(("007/3/2000/paid=1 café/2/1000/-=1".into(), Vec::new())), "{}", bytes.escape_ascii());
    }
}

#[tokio::test]
async fn booleans_in_csv_may_have_any_case_and_text_keeps_its_own() {
    #[derive(Deserialize)]
    struct Answer {
        word: String,
        paid: bool,
        sent: Option<bool>,
    }
    let plan = showing!(csv(untimed()), |Answer { word, paid, sent }| format!("{word}/{paid}/{sent:?}"));
    let read = read_file(&plan, "word,paid,sent\nTRUE,TRUE,False\nFalse,false,\nx,maybe,\n").await.unwrap();
    assert_read(read, "False/false/None=1 TRUE/true/Some(false)=1", &["column `paid`"]);
}

#[tokio::test]
async fn a_csv_header_that_does_not_fit_stops_the_run() {
    for (text, cause) in [
        ("Sales in May\nshop,units,sold_at\na,1,1\n", "no title above it"),
        ("Sales in May,,\nshop,units,sold_at\na,1,1\n", "no title above it"),
        ("a,1,1\n", "names none of the columns shop, units, sold_at, note"),
        ("shop,sold_at\na,1\n", "missing field `units`"),
        ("shop,units,units,sold_at\na,1,2,1\n", "duplicate field `units`"),
        ("shop,\"units,sold_at\na,1,1\n", "a quote is not closed"),
        ("shop,units,sold_at\na,1,2\nshop,sold_at,units\nb,2,1\n", "in another order"),
    ] {
        let refusal = read_file(&sales(), text).await.unwrap_err();
        ["sales.csv: the CSV header", cause].iter().for_each(|part| assert_says(&refusal, part));
    }
    assert_fails(read_file(&sales(), "x".repeat((1 << 20) + 1)).await, "over the limit of 1 MiB");
    let wide = format!("shop,units,sold_at\na,1,1{}\nb,1,1{0},\n", ",".repeat(99_997));
    assert_read(read_file(&sales(), wide).await.unwrap(), "a/1/1/-=1", &["over the limit of 100000 fields"]);
}

#[tokio::test]
async fn a_tables_bad_header_is_named_too() {
    let plan = Plan::new(|t| {
        let units = t.table("units", csv(untimed()), |sale: Sale| (sale.shop, sale.units));
        t.spout("shops", text()).lookup(units).map(|(shop, _)| shop).count(t.store("counts", Batcher::unit()));
    });
    let site = Site::embedded();
    std::fs::write(site.path("units.csv"), "Units in May\n").unwrap();
    let deployment = site
        .deploy_with(&plan.unwrap(), |settings| settings.tables.default = Some(Place::Path(site.path("units.csv"))));
    assert_fails(finish(&deployment).await, "units.csv: the CSV header \"Units in May\"");
}

#[tokio::test]
async fn a_bad_row_of_csv_takes_no_other_with_it() {
    let rows: [&[u8]; 10] = [
        b"shop,units,sold_at,note",
        b"a,1,1,\"never closed",
        b"b,1,1,5\" nails",
        b"c,1,1,\"two \"\"lines\"\",\nhere\"",
        b"d,1.5,1,",
        b"e,1",
        b"f,1,1,x,y",
        b"\xe9,1,1,",
        b"\"g,1,1,",
        b"h,1,1,",
    ];
    let reasons = [
        "not properly closed",
        "column `units` has `1.5`",
        "has 2 fields",
        "has 5 fields",
        "UTF-8",
        "not properly closed",
    ];
    let wanted = "b/1/1/5\" nails=1 c/1/1/two \"lines\",\nhere=1 h/1/1/-=1";
    for ending in [&b""[..], b"\n"] {
        assert_read(read_file(&sales(), [&rows.join(&b'\n'), ending].concat()).await.unwrap(), wanted, &reasons);
    }

    // A followed file has no end at which to give up on the quote.
    let (site, row) = (Site::embedded(), format!("{},i,1,1\n", "x".repeat(1000)));
    site.append("long.csv", format!("filler,shop,units,sold_at\n\"{}", row.repeat(2001)));
    let deployment = site.deploy_with(&sales(), |settings| settings.until_end = false);
    during(&deployment, await_counts(&deployment, "i/1/1/-=2000")).await;
    assert_eq!(dead_letters(&deployment).await.len(), 1);
}

/// A file of sales with awkward shops, in an order of columns and with a separator of its own. Adds
/// their units to `totals`.
fn awkward_sales(random: &mut fastrand::Rng, rows: i64, totals: &mut BTreeMap<&str, u32>) -> Vec<u8> {
    const SHOPS: [&str; 6] = ["plain", "a,b;c", "two\nlines", "\"quoted\"", "\",\n\n\",", "shop,units,sold_at\r\n"];
    let (mut order, separator) = ([0, 1, 2], [b',', b';', b'\t'][random.usize(..3)]);
    random.shuffle(&mut order);
    let mut file = ::csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
    file.write_record(order.map(|column| ["shop", "units", "sold_at"][column])).unwrap();
    for row in 0..rows {
        let (shop, units) = (SHOPS[random.usize(..SHOPS.len())], random.u32(..100));
        *totals.entry(shop).or_default() += units;
        let fields = [shop.to_owned(), units.to_string(), (row * 10).to_string()];
        file.write_record(order.map(|column| &fields[column])).unwrap();
    }
    file.into_inner().unwrap()
}

fn units_by_shop(factor: u32) -> Plan {
    Plan::new(|t| {
        let sales = t.spout("events", csv(|sale: &Sale| sale.sold_at));
        sales.map(move |sale| (sale.shop, sale.units * factor)).sum_by_key(t.store("counts", Batcher::seconds(10)));
    })
    .unwrap()
}

fn shown(totals: &BTreeMap<&str, u32>, factor: u32) -> String {
    totals.iter().map(|(shop, units)| format!("{shop}={}", units * factor)).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn csv_is_right_across_restarts_files_offline_runs_and_the_archive() {
    let (site, mut random, mut totals) = (Site::embedded(), fastrand::Rng::with_seed(seed()), BTreeMap::new());
    let deploy = |factor, archived: bool| {
        site.deploy_with(&units_by_shop(factor), |settings| {
            settings.archive = archived.then(|| Place::Path(site.path("archive")));
        })
    };
    let files: Vec<_> = (0..3).map(|_| awkward_sales(&mut random, 9000, &mut totals)).collect();
    site.append("0.csv.gz", gzip(str::from_utf8(&files[0]).unwrap()));
    // The files stay open for writing, so that a run may end anywhere: in the header, or within quotes.
    let mut growing =
        [1, 2].map(|index| (File::create(site.input(&format!("{index}.csv"))).unwrap(), &files[index][..]));
    for step in [7, 13, 1, 20, 11, 9, 50_000, 17, usize::MAX] {
        for (file, rest) in &mut growing {
            file.write_all(rest.split_off(..step.min(rest.len())).unwrap()).unwrap();
        }
        finish(&deploy(1, true)).await.unwrap();
    }
    assert_read(outcome(&deploy(1, true)).await.unwrap(), &shown(&totals, 1), &[]);

    deploy(1, false).offline(&by(Method::Recompute)).await.unwrap();
    assert_eq!(counts(&deploy(1, false)).await, shown(&totals, 1));
    deploy(2, false).offline(&by(Method::Rebuild)).await.unwrap();
    assert_eq!(counts(&deploy(2, false)).await, shown(&totals, 2));
    ["0.csv.gz", "1.csv", "2.csv"].iter().for_each(|name| std::fs::remove_file(site.input(name)).unwrap());
    deploy(3, true).offline(&by(Method::Rebuild)).await.unwrap();
    assert_eq!(counts(&deploy(3, true)).await, shown(&totals, 3));
}

#[tokio::test]
async fn an_offline_run_of_csv_can_begin_in_the_middle_of_a_file() {
    let site = Site::embedded();
    let file = format!("sep=^\nunits^sold_at^shop\n{}", lines((0..60).map(|second| format!("1^{second}000^\"a\nb\""))));
    let (first, second) = file.split_at(file.find("1^35000").unwrap());
    site.append("sales.csv", first);
    site.run(&units_by_shop(1)).await.unwrap().offline(&by(Method::Recompute)).await.unwrap();
    site.append("sales.csv", second);
    site.run(&units_by_shop(1)).await.unwrap();
    // The new code counts the rows from 30 s up to 50 s twice.
    site.deploy(&units_by_shop(2)).offline(&by(Method::Recompute)).await.unwrap();
    assert_eq!(counts(&site.deploy(&units_by_shop(2))).await, "a\nb=80");
}

#[tokio::test]
async fn each_pipe_of_csv_brings_its_own_header() {
    let (site, mut random, mut totals) = (Site::embedded(), fastrand::Rng::with_seed(seed()), BTreeMap::new());
    let pipe = site.path("pipe");
    Outcome::of(std::process::Command::new("mkfifo").arg(&pipe)).ok();
    let deployment =
        site.deploy_with(&units_by_shop(1), |settings| settings.spouts.default = Some(Place::Path(pipe.clone())));
    for _ in 0..3 {
        let (pipe, file) = (pipe.clone(), awkward_sales(&mut random, 9000, &mut totals));
        std::thread::spawn(move || std::fs::write(pipe, file).unwrap());
        assert_read(outcome(&deployment).await.unwrap(), &shown(&totals, 1), &[]);
    }
}

#[tokio::test]
async fn csv_without_a_header_takes_its_columns_from_the_topology() {
    let plan = showing!(csv(|sale: &Sale| sale.sold_at).columns("sold_at;units;shop"), show_sale);
    let records = ["1;2;a,b\r\n", "3;4;\"c\nd\"", "5;6;\"e", "1;1;f\n1;1;g"].map(Vec::from);
    let wanted = "a,b/2/1/-=1 c\nd/4/3/-=1";
    assert_read(read(&plan, None, &records).await.unwrap(), wanted, &["not closed", "line break outside quotes"]);
    assert_read(read_file(&plan, records[..2].concat()).await.unwrap(), wanted, &[]);
    assert_fails(read(&sales(), None, &records).await, ".columns(");
}
