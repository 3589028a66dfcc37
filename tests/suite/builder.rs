use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use summerhouse::*;

use crate::support::*;

fn shown(rows: Vec<Row>) -> Vec<String> {
    rows.iter().map(Row::to_string).collect()
}

#[test]
fn problems_name_the_line_that_caused_them() {
    let first = line!() + 2;
    let plan = Plan::new(|t| {
        let lines = t.spout("lines", text()).map(|line| (line, 1u8));
        lines.clone().sum_by_key(t.store("a", Batcher::minutes(0)));
        lines.clone().sum_by_key(t.store("a", Batcher::days(1, "Mars/Olympus")));
        lines.clone().window(Tumbling::seconds(0)).sum_by_key(t.store("b; DROP", Batcher::unit()));
        let _unused = t.store("c", Batcher::unit());
        let _dangling = lines.filter(|_| true);
    });
    let Err(Error::Plan(problems)) = plan else { panic!("the plan passed") };
    let wanted = [
        (1, "a batch must be wider"),
        (2, "no time zone `Mars/Olympus`"),
        (2, "already declared"),
        (3, "a window must be wider"),
        (3, "cannot be a name"),
        (4, "nothing is summed"),
        (5, "goes nowhere"),
    ];
    assert_eq!(problems.len(), wanted.len(), "{problems:#?}");
    for (problem, (line, says)) in problems.iter().zip(wanted) {
        assert_says(problem, &format!("builder.rs:{}:", first + line));
        assert_says(problem, says);
    }
    assert_fails(Plan::new(|_| {}), "no spout");
}

#[test]
fn operators_do_what_they_say() {
    let plan = Plan::new(|t| {
        let numbers = t.spout("lines", text()).flat_map(|line| line.split(',')).try_map(str::parse::<i64>);
        let odd = numbers.clone().filter(|number| number % 2 != 0).map(|number| ("odd", number));
        let all = numbers.map(|number| ("twice", number));
        odd.merge(all.clone().merge(all)).sum_by_key(t.store("sums", Batcher::unit()));
    });
    let totals = expected(&plan.unwrap(), "lines", ["1,2", "3", "4,x,5", "-10"], "sums");
    assert_eq!(shown(totals), [r#"{"key":"odd","value":4}"#, r#"{"key":"twice","value":-8}"#]);
}

#[test]
fn a_late_event_lands_in_its_own_window() {
    let totals = expected(&adstats(), "events", [view("a", 25_000), view("a", 9_999), view("a", 0)], "views");
    let wanted = [
        r#"{"key":"a","window":"1970-01-01T00:00:00Z","value":2}"#,
        r#"{"key":"a","window":"1970-01-01T00:00:20Z","value":1}"#,
    ];
    assert_eq!(shown(totals), wanted);
}

#[test]
fn borrowed_fields_may_have_escapes() {
    let events =
        [r#"{"ad_id":"caf\u00e9 \"x\"","event_type":"vie\u0077","event_time":"1"}"#.into(), view(r#"café \"x\""#, 2)];
    let totals = expected(&adstats(), "events", events, "views");
    assert_eq!((&*totals[0].key, &*totals[0].value, totals.len()), (r#""café \"x\"""#, "2", 1));
}

#[test]
fn composite_values_sum_part_by_part() {
    semigroup! {
        #[derive(Serialize, Deserialize)]
        struct Stats { count: u32, pair: (i128, f64), extra: Option<u8> }
    }
    let plan = Plan::new(|t| {
        let stats = |n: u8| ((), Stats { count: 1, pair: (-i128::from(n) << 64, 0.25), extra: (n > 1).then_some(n) });
        t.spout("lines", text()).try_map(str::parse).map(stats).sum_by_key(t.store("stats", Batcher::unit()));
    });
    let totals = expected(&plan.unwrap(), "lines", ["1", "2", "0", "3"], "stats");
    assert_eq!(totals[0].value, format!(r#"{{"count":4,"pair":[{},1.0],"extra":5}}"#, -6i128 << 64));
    assert_eq!([{ u8::MAX }.plus(1), { i64::MIN }.plus(-1), { f64::MAX }.plus(f64::MAX)], [Err(Overflow); 3]);
}

#[derive(Clone, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
struct Wide(Option<i64>, String, f64, bool, Vec<u16>);

#[test]
fn keys_keep_their_order_and_read_back_whole() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut key = || {
        let number = [i64::MIN, -65_536, -256, -255, -1, 0, 1, 255, 256, i64::MAX][random.usize(..10)];
        let text = (0..random.u8(..3)).map(|_| ['\0', '\u{1}', 'a', 'ÿ', '"'][random.usize(..5)]).collect();
        let list = (0..random.u8(..3)).map(|_| random.u16(254..258)).collect();
        Wide(random.bool().then_some(number), text, f64::from(random.i8(-2..3)) / 2.0, random.bool(), list)
    };
    let mut keys: Vec<Wide> = (0..2000).map(|_| key()).collect();
    let plan = Plan::new(|t| {
        t.spout("keys", json(|_: &Wide| RecordTime)).map(|key| (key, 1u32)).sum_by_key(t.store("all", Batcher::unit()));
    });
    let mut reference = Reference::new(&plan.unwrap());
    keys.iter().for_each(|key| reference.feed("keys", serde_json::to_vec(key).unwrap()).unwrap());
    keys.sort_by(|a, b| a.partial_cmp(b).unwrap());
    keys.dedup();
    let stored: Vec<Wide> =
        reference.totals("all").unwrap().iter().map(|row| serde_json::from_str(&row.key).unwrap()).collect();
    assert_eq!(stored, keys);
}

#[tokio::test]
async fn any_serde_type_is_a_key() {
    #[derive(Clone, Serialize, Deserialize)]
    enum Kind {
        Plain,
        Sized(u8, u8),
        Named { name: String },
    }
    #[derive(Clone, Serialize, Deserialize)]
    struct Key {
        kind: Kind,
        address: std::net::IpAddr,
        tags: HashMap<String, u8>,
        by_number: BTreeMap<u8, bool>,
    }
    let plan = Plan::new(|t| {
        t.spout("keys", json(|_: &Key| RecordTime)).map(|key| (key, 1u32)).sum_by_key(t.store("all", Batcher::unit()));
    });
    let key =
        |kind| format!(r#"{{"address":"::1","by_number":{{"7":true}},"kind":{kind},"tags":{{"a":1,"b":2,"c":3}}}}"#);
    let keys = [r#""Plain""#, r#"{"Named":{"name":"x"}}"#, r#"{"Sized":[1,2]}"#].map(key);
    let site = Site::embedded();
    site.append("keys", lines(&keys).repeat(20));
    let deployment = site.run(&plan.unwrap()).await.unwrap();
    for key in keys {
        assert_eq!(deployment.get("all", &key, ..).await.unwrap(), [Row { key, window: None, value: "20".into() }]);
    }
    assert_fails(deployment.get("all", "Plain", ..).await, "is not a key of store `all`");
}
