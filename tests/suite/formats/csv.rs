//! CSV.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;

use serde::Deserialize;
use summerhouse::*;

use super::{Read, assert_read, outcome, read, showing};
use crate::files::gzip;
use crate::support::process::Outcome;
use crate::support::*;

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
    let (mut order, separator) = ([0, 1, 2], b",;\t"[random.usize(..3)]);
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
