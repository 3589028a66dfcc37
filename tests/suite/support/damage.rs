//! Seeded damage to bytes, and caps under which a runaway decoder fails soon.

use std::process::Command;

use fastrand::Rng;

use super::process::Outcome;

/// `bytes`, with a few changes of the kinds that upset lengths, counts and tags.
pub(crate) fn mutated(bytes: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut changed = bytes.to_vec();
    while changed == bytes || random.u8(..3) == 0 {
        let at = random.usize(..=changed.len());
        let end = changed.len().min(at + random.usize(1..9));
        let (run, rest) = (changed[at..end].to_vec(), changed.split_off(end));
        changed.truncate(at);
        changed.extend(match random.u8(..8) {
            0 => Vec::new(),
            1 => run.repeat(random.usize(2..300)),
            2 => vec![0xff; run.len()],
            3 => vec![0; run.len()],
            4 => [&[random.u8(..)], &run[..]].concat(),
            _ => run.iter().enumerate().map(|(index, byte)| byte ^ u8::from(index == 0) << random.u8(..8)).collect(),
        });
        changed.extend(rest.into_iter().take(if random.u8(..16) == 0 { 0 } else { usize::MAX }));
    }
    changed
}

/// `command`, which can allocate so many MiB and use a minute of processor time.
pub(crate) fn capped(command: &Command, mebibytes: usize) -> Command {
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!(r#"ulimit -d {} && ulimit -t 60 && exec "$0" "$@""#, mebibytes << 10));
    shell.arg(command.get_program()).args(command.get_args());
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    // The cap is on addresses, and jemalloc would keep those of memory that it has given back.
    shell.env("MALLOC_CONF", "retain:false");
    shell.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
    shell
}

/// Runs the test `name` in a [`capped`] process of its own, and returns whether this is that process.
pub(crate) fn is_capped(name: &str, mebibytes: usize) -> bool {
    const MARK: &str = "SUMMERHOUSE_TEST_CAPPED";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let mut test = Command::new(std::env::current_exe().unwrap());
    let Outcome { code, out, err } = Outcome::of(&mut capped(test.args(["--exact", name]).env(MARK, "1"), mebibytes));
    assert!(code == Some(0) && out.contains(" 1 passed"), "{out}{err}");
    false
}
