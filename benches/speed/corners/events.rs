//! Files of made-up events, each written when a case first needs it.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use super::trial::Trial;

pub(super) const HOUR: i64 = 3_600_000;
const START: i64 = 470_000 * HOUR;
const USERS: u64 = 100_000;
const WORDS_A_LINE: usize = 5;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Event<'a> {
    pub key: &'a str,
    pub user: &'a str,
    pub page: &'a str,
    pub amount: u64,
    pub time: i64,
}

#[derive(Clone, Copy)]
pub(super) enum Layout {
    Json,
    Gzip,
    Csv,
    /// Lines of keys.
    Text,
}

/// Keys are drawn at random. Times rise evenly, and the last event is alone in its hour, so it completes all others.
#[derive(Clone, Copy)]
pub(super) struct Events {
    pub count: u64,
    pub keys: u64,
    /// How many zeros come before a key's number, and after it.
    pub padding: [usize; 2],
    pub hours: i64,
}

impl Events {
    pub(super) fn few_keys(count: u64) -> Self {
        Self { count, keys: 1000, padding: [0; 2], hours: 10 }
    }

    /// Ten events a key, in one batch.
    pub(super) fn many_keys(count: u64) -> Self {
        Self { keys: count / 10, hours: 1, ..Self::few_keys(count) }
    }

    /// Ten events a key in each of ten hours.
    pub(super) fn many_windows(count: u64) -> Self {
        Self { keys: count / 100, ..Self::few_keys(count) }
    }

    pub(super) fn json(self, trial: &Trial) -> String {
        self.file(trial, Layout::Json)
    }

    /// A file of JSON that the case may [`append`] to.
    pub(super) fn copy(self, trial: &Trial) -> String {
        let file = trial.path("input.jsonl");
        std::fs::copy(self.json(trial), &file).and_then(|_| File::open(&file)?.sync_all()).unwrap();
        file
    }

    pub(super) fn file(self, trial: &Trial, layout: Layout) -> String {
        let Self { count, keys, padding: [before, after], hours } = self;
        let extension = match layout {
            Layout::Json => "jsonl",
            Layout::Gzip => "jsonl.gz",
            Layout::Csv => "csv",
            Layout::Text => "txt",
        };
        let path = format!("{}/{count}-{keys}-{before}-{after}-{hours}.{extension}", trial.inputs);
        make_once(&path, |unfinished| {
            let mut file = File::create(unfinished).unwrap();
            if let Layout::Gzip = layout {
                let mut out = GzEncoder::new(&mut file, Compression::fast());
                std::io::copy(&mut File::open(self.json(trial)).unwrap(), &mut out).unwrap();
                out.finish().unwrap();
            } else {
                self.write(&mut BufWriter::with_capacity(1 << 16, &mut file), layout).unwrap();
            }
            // Or the first case to read it would wait for the disk.
            file.sync_all().unwrap();
        });
        path
    }

    fn write(self, out: &mut impl Write, layout: Layout) -> std::io::Result<()> {
        let mut random = fastrand::Rng::with_seed(self.count);
        let [before, after] = self.padding.map(|zeros| "0".repeat(zeros));
        let keys: Vec<_> = (0..self.keys).map(|key| format!("key-{before}{key:012}{after}")).collect();
        if let Layout::Csv = layout {
            writeln!(out, "key,user,page,amount,time")?;
        }
        for index in 0..self.count as i64 {
            let words = [(); WORDS_A_LINE].map(|()| keys[random.usize(..keys.len())].as_str());
            let (key, user, amount) = (words[0], random.u64(..USERS), random.u64(1..1000));
            let page = format_args!("https://www.example.com/shop/products/{}/reviews", user % 977);
            let time = START + index * self.hours * HOUR / (self.count as i64 - 1);
            match layout {
                Layout::Text => writeln!(out, "{}", words.join(" ")),
                Layout::Csv => writeln!(out, "{key},user-{user},{page},{amount},{time}"),
                Layout::Json | Layout::Gzip => writeln!(
                    out,
                    r#"{{"key":"{key}","user":"user-{user}","page":"{page}","amount":{amount},"time":{time}}}"#
                ),
            }?;
        }
        out.flush()
    }
}

pub(super) fn append(path: &str, key: &str, amount: u64) {
    let mut file = File::options().append(true).open(path).unwrap();
    writeln!(file, r#"{{"key":"{key}","user":"","page":"","amount":{amount},"time":0}}"#).unwrap();
    file.sync_all().unwrap();
}

/// `make` writes under another name, so that a case that fails leaves no half of a file to the next.
pub(super) fn make_once(path: &str, make: impl FnOnce(&str)) {
    if !Path::new(path).exists() {
        let unfinished = format!("{path}.{}", fastrand::u32(..));
        make(&unfinished);
        std::fs::rename(unfinished, path).unwrap();
    }
}
