//! Counts the words in lines of text.

use std::process::ExitCode;

use summerhouse::{Batcher, Topology, text};

pub(crate) fn topology(t: &Topology<'_>) {
    t.spout("lines", text())
        .flat_map(str::split_whitespace)
        .map(|word| (word, 1u64))
        .sum_by_key(t.store("counts", Batcher::hours(1)));
}

fn main() -> ExitCode {
    summerhouse::main("wordcount", topology)
}
