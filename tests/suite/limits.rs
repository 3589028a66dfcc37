//! What happens at each limit of docs/limits.md that no other module reaches.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use summerhouse::algebra::Max;
use summerhouse::*;

use crate::files::gzip;
use crate::support::damage::{capped, is_capped};
use crate::support::druid::http;
use crate::support::process::Outcome;
use crate::support::*;

on_both_stores!(a_value_that_outgrows_the_limit_is_never_committed, the_archive_takes_a_record_of_any_size);

fn run_capped(site: &Site, program: &str, mebibytes: usize) -> Outcome {
    let command = site.command(program, &["run", "--until-end", "--workers", "1", "--spout", "input"]);
    Outcome::of(&mut capped(&command, mebibytes))
}

#[tokio::test]
async fn a_small_file_that_unpacks_to_a_huge_line_is_never_held_whole() {
    let (site, filler) = (Site::embedded(), zstd::encode_all(&vec![b'x'; 8 << 20][..], 1).unwrap());
    site.append("in.zst", [filler.repeat(64), zstd::encode_all(&b"\na b\n"[..], 1).unwrap()].concat());
    run_capped(&site, "wordcount", 300).ok();
    let deployment = site.deploy(&wordcount());
    assert_eq!(counts(&deployment).await, "a=1 b=1");
    assert_says(&dead_letters(&deployment).await[0].reason, "over the limit of 64 MiB");
}

#[tokio::test]
async fn a_zstd_file_may_have_a_window_of_128_mib() {
    // A frame that declares a window of 2 to the `power` bytes, and has one raw block of two.
    let frame = |power: u8| [0x28, 0xb5, 0x2f, 0xfd, 0, (power - 10) << 3, 2 << 3 | 1, 0, 0, b'a', b'\n'];
    let site = Site::embedded();
    site.append("fits.zst", frame(27));
    assert_eq!(counts(&site.run(&wordcount()).await.unwrap()).await, "a=1");
    site.append("wide.zst", frame(28));
    run_capped(&site, "wordcount", 200).fails("wide.zst: Frame requires too much memory");
}

#[tokio::test]
async fn the_longest_line_is_read_whole_and_a_longer_one_is_not() {
    let site = Site::embedded();
    let plan = Plan::new(|t| _ = t.spout("lines", bytes()).map(<[u8]>::len).count(t.store("sizes", Batcher::unit())));
    // The first line puts the end of the second at the very end of a read.
    for (size, ending) in [((128 << 10) - 1, "\n"), (64 << 20, "\r\n"), ((64 << 20) + 1, "\n")] {
        site.append("in", "x".repeat(size) + ending);
    }
    let deployment = site.run(&plan.unwrap()).await.unwrap();
    let sizes: Vec<String> = dump(&deployment, "sizes").await.into_iter().map(|row| row.key).collect();
    assert_eq!((sizes, dead_letters(&deployment).await.len()), (vec!["131071".into(), "67108864".into()], 1));
}

#[tokio::test]
async fn a_record_that_fans_out_without_end_is_a_dead_letter() {
    if !is_capped("limits::a_record_that_fans_out_without_end_is_a_dead_letter", 800) {
        return;
    }
    let plan = Plan::new(|t| {
        let orders = t.spout("lines", json(untimed::<(char, usize)>()));
        let copies = orders.flat_map(|(letter, copies)| std::iter::repeat_n(letter, copies));
        let (beamed, summed) = (copies.clone().filter(|letter| *letter == 'b'), copies.filter(|letter| *letter != 'b'));
        beamed.write(t.beam("out").payload(|_| vec![b'b'; 100_000]));
        summed.map(|letter| (letter, Wide::one())).sum_by_key(t.store("sums", Batcher::unit()));
    });
    let (site, endless) = (Site::embedded(), usize::MAX);
    // Each of the last ten is just within the limit, and one poll has them all.
    let orders = [('a', 2), ('a', endless), ('b', endless), ('b', 1)].into_iter().chain([('c', 30_000); 10]);
    site.append("in", lines(orders.map(|order| serde_json::to_string(&order).unwrap())));
    let deployment =
        site.deploy_with(&plan.unwrap(), |settings| settings.beams.default = Some(Place::Path(site.path("out"))));
    finish(&deployment).await.unwrap();
    let sums: Vec<String> = dump(&deployment, "sums").await.iter().map(Row::to_string).collect();
    assert_eq!(sums, [r#"{"key":"a","value":{"count":2}}"#, r#"{"key":"c","value":{"count":300000}}"#]);
    let reasons: Vec<String> = dead_letters(&deployment).await.into_iter().map(|letter| letter.reason).collect();
    let reason = |end| format!("{end}: the record fans out to over the limit of 256 MiB; split it up");
    assert_eq!(reasons, ["store `sums`", "beam `out`"].map(reason));
}

#[tokio::test]
async fn what_values_hold_on_the_heap_counts_as_fan_out() {
    if !is_capped("limits::what_values_hold_on_the_heap_counts_as_fan_out", 800) {
        return;
    }
    let plan = Plan::new(|t| {
        let copies = t.spout("lines", json(untimed::<usize>())).flat_map(|copies| 0..copies);
        copies.map(|_| ("k", String::with_capacity(1 << 20) + "x")).sum_by_key(t.store("counts", Batcher::unit()));
    });
    let site = Site::embedded();
    // One poll has them all, and a record's failure must not make room for those before it.
    site.append("in", "3\n255\n256\n".repeat(5) + &format!("{}\n", usize::MAX));
    let deployment = site.run(&plan.unwrap()).await.unwrap();
    assert_eq!(counts(&deployment).await, format!(r#"k="{}""#, "x".repeat(5 * 258)));
    let letters = dead_letters(&deployment).await;
    assert_eq!(letters.len(), 6);
    letters.iter().for_each(|letter| assert_says(&letter.reason, "fans out to over the limit of 256 MiB"));
}

/// A count that takes 8 KiB, so that few pairs reach the limit.
#[derive(serde::Serialize, serde::Deserialize)]
struct Wide {
    count: u64,
    #[serde(skip, default = "Wide::padding")]
    _padding: [u8; 8192],
}

impl Wide {
    fn padding() -> [u8; 8192] {
        [0; 8192]
    }

    fn one() -> Self {
        Self { count: 1, _padding: Self::padding() }
    }
}

impl Semigroup for Wide {
    fn plus(&mut self, other: Self) -> Result<(), Overflow> {
        self.count.plus(other.count)
    }
}

#[tokio::test]
async fn a_line_of_a_million_words_is_counted() {
    let site = Site::embedded();
    site.append("in.gz", gzip(&"a b ".repeat(500_000)));
    run_capped(&site, "wordcount", 300).ok();
    assert_eq!(counts(&site.deploy(&wordcount())).await, "a=500000 b=500000");
}

async fn a_value_that_outgrows_the_limit_is_never_committed(site: Site) {
    let plan = |most: usize| {
        Plan::new(|t| {
            let sizes = t.spout("lines", json(untimed::<usize>()));
            let values = sizes.map(move |size| ("k", Max("x".repeat(size.min(most)))));
            values.sum_by_key(t.store("longest", Batcher::unit()));
        })
        .unwrap()
    };
    // MessagePack adds five bytes.
    let largest = (15 << 20) - 5;
    site.append("in", format!("{}\n", largest + 1));
    let refusal = Error::TooLarge { store: "longest".into(), key: r#""k""#.into(), bytes: (15 << 20) + 1 };
    assert_eq!(site.run(&plan(usize::MAX)).await.err(), Some(refusal));
    let deployment = site.run(&plan(largest)).await.unwrap();
    assert_eq!(deployment.get("longest", "k", ..).await.unwrap()[0].value.len(), largest + 2);
}

async fn the_archive_takes_a_record_of_any_size(site: Site) {
    let plan = Plan::new(|t| {
        let sums = t.spout("lines", bytes()).map(|line| xxhash_rust::xxh3::xxh3_64(line).to_string());
        sums.count(t.store("counts", Batcher::hours(1)));
    });
    // It cannot be compressed to what Cassandra takes in one write.
    let mut line = vec![0; 17 << 20];
    fastrand::Rng::with_seed(seed()).fill(&mut line);
    memchr::memchr2_iter(b'\n', b'\r', &line.clone()).for_each(|at| line[at] = 0);
    site.append("in", [&line[..], b"\n"].concat());
    let deployment =
        site.deploy_with(&plan.unwrap(), |settings| settings.archive = Some(Place::Path(site.path("archive"))));
    finish(&deployment).await.unwrap();
    std::fs::remove_file(site.input("in")).unwrap();
    assert_eq!(deployment.offline(&by(Method::Rebuild)).await.unwrap()[0].records, Some(1));
    assert_eq!(counts(&deployment).await, format!("{}=1", xxhash_rust::xxh3::xxh3_64(&line)));
}

#[tokio::test]
async fn json_may_nest_as_deep_as_the_limit() {
    let plan = Plan::new(|t| {
        let values = t.spout("lines", json(untimed::<serde_json::Value>()));
        values.map(|value| value.to_string().len().to_string()).count(t.store("counts", Batcher::unit()));
    });
    let site = Site::embedded();
    site.append("in", lines([254, 256, 100_000].map(|depth| "[".repeat(depth) + &"]".repeat(depth))));
    let deployment = site.run(&plan.unwrap()).await.unwrap();
    let letters = dead_letters(&deployment).await;
    assert_eq!((counts(&deployment).await, letters.len()), ("508=1".into(), 2));
    letters.iter().for_each(|letter| assert_says(&letter.reason, "nest"));
}

#[test]
fn protobuf_may_nest_as_deep_as_the_limit() {
    #[derive(prost::Message)]
    struct Doll {
        #[prost(message, optional, boxed, tag = "1")]
        inner: Option<Box<Doll>>,
    }
    let mut harness = testing::Harness::new(|t| {
        let dolls = t.spout("dolls", protobuf(untimed::<Doll>()).unframed());
        dolls.counter("read").map(|_| "all").count(t.store("counts", Batcher::unit()));
    })
    .unwrap();
    let nested = |depth| (0..depth).fold(Doll::default(), |inner, _| Doll { inner: Some(inner.into()) });
    harness.feed("dolls", [100, 101].map(|depth| prost::Message::encode_to_vec(&nested(depth)))).unwrap();
    let letters = harness.dead_letters().unwrap();
    assert_eq!((harness.counter("read").unwrap(), letters.len()), (1, 1));
    assert_says(&letters[0].reason, "recursion limit");
}

#[tokio::test]
async fn a_large_bad_record_is_not_parsed_into_memory() {
    let site = Site::embedded();
    site.append("in", lines([view("a", 1), format!(r#"{{"junk":[{}0]}}"#, "0,".repeat(8 << 20))]));
    run_capped(&site, "adstats", 200).ok();
    assert_says(&dead_letters(&site.deploy(&adstats())).await[0].reason, "missing field `ad_id`");
}

#[test]
fn a_file_of_settings_that_has_no_end_is_refused() {
    let site = Site::embedded();
    for args in [["run", "--config", "/dev/zero"], ["serve", "--token-file", "/dev/zero"]] {
        Outcome::of(&mut capped(&site.command("wordcount", &args), 200)).fails("over the limit of 16 MiB");
    }
}

#[tokio::test]
async fn requests_that_are_too_large_or_never_come_do_not_hurt_a_run() {
    let site = Site::embedded();
    site.append("in", "a\n");
    let run = site.spawn("wordcount", &["run", "--spout", "input", "--listen", "127.0.0.1:0"]);
    let (url, deployment) = (run.url().await, site.deploy(&wordcount()));
    await_counts(&deployment, "a=1").await;
    // This one's body never ends. All that follows happens while it waits.
    let connect = || TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    let (asked, mut slow) = (Instant::now(), connect());
    slow.write_all(b"POST /stores/counts HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{").unwrap();

    let post = async |size: usize| {
        let body = r#"{"keys":["a"]}"#.to_owned();
        let request = http().post(format!("{url}/stores/counts")).body(" ".repeat(size - body.len()) + &body);
        request.header("connection", "close").send().await.unwrap().status().as_u16()
    };
    assert_eq!([post(2 << 20).await, post((2 << 20) + 1).await], [200, 413]);

    let (mut wordy, mut answer) = (connect(), [0; 12]);
    wordy.write_all(&[b"GET /healthz HTTP/1.1\r\nPadding: ", &[b'a'; 64 << 10][..]].concat()[..64 << 10]).unwrap();
    wordy.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 431");

    // Silent connections take places until they are closed, and the 256th is the last.
    let (began, silent) = (Instant::now(), [(); 254].map(|()| connect()));
    let mut status = |mut stream: &TcpStream| {
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.read_exact(&mut answer).unwrap();
        String::from_utf8_lossy(&answer[9..]).into_owned()
    };
    let [last, waiting] = [(); 2].map(|()| {
        let mut stream = connect();
        stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        stream
    });
    assert!(status(&last) == "200" && began.elapsed() < Duration::from_secs(9), "{:?}", began.elapsed());
    site.append("in", "b\n");
    await_counts(&deployment, "a=1 b=1").await;
    assert!(status(&waiting) == "200" && began.elapsed() >= Duration::from_secs(9), "{:?}", began.elapsed());
    assert_eq!((&silent[0]).read(&mut [0]).unwrap(), 0);
    assert!(status(&slow) == "408" && asked.elapsed() >= Duration::from_secs(30), "{:?}", asked.elapsed());
}
