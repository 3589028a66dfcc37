//! Lines of made-up words.

use std::num::NonZero;
use std::ops::RangeInclusive;

use super::lines::Lines;
use super::zipf::zipf;
use crate::cli::output::say;
use crate::error::Result;

const WORDS_PER_LINE: RangeInclusive<u32> = 5..=15;
const CONSONANTS: &[u8; 20] = b"bcdfghjklmnprstvwxyz";
const VOWELS: &[u8; 5] = b"aeiou";

#[derive(clap::Args)]
// A line has no time in it.
#[command(mut_arg("from", |flag| flag.hide(true)), mut_arg("per_second", |flag| flag.hide(true)))]
pub(in crate::cli) struct Words {
    #[command(flatten)]
    lines: Lines,
    /// How many different words
    #[arg(long, value_name = "N", default_value = "100000")]
    vocabulary: NonZero<u64>,
}

impl Words {
    pub(in crate::cli) async fn generate(&self) -> Result<()> {
        let written = self.lines.write("line", |_, random, line| {
            for _ in 0..random.u32(WORDS_PER_LINE) {
                spell(zipf(random, self.vocabulary), line);
                line.push(b' ');
            }
            line.pop();
        });
        let report = written.await?;
        say(format_args!("{report}"));
        Ok(())
    }
}

/// Each syllable is a digit of `rank`, so common words are short.
fn spell(mut rank: u64, line: &mut Vec<u8>) {
    let syllables = (CONSONANTS.len() * VOWELS.len()) as u64;
    loop {
        let syllable = (rank % syllables) as usize;
        line.extend([CONSONANTS[syllable / VOWELS.len()], VOWELS[syllable % VOWELS.len()]]);
        rank /= syllables;
        if rank == 0 {
            return;
        }
    }
}
