//! What the compiler says about the likeliest mistakes in a topology.

use std::process::Command;

use crate::support::assert_says;
use crate::support::process::{Outcome, programs};

/// The compiler's complaints about `lines.STEPS`, where `lines` is a spout of text and `store` a store.
fn complaints(steps: &str) -> String {
    let (folder, build) = (tempfile::tempdir().unwrap(), programs().join("build"));
    let built = |pattern| glob::glob(&format!("{}/{pattern}", glob::Pattern::escape(build.to_str().unwrap()))).unwrap();
    let libraries = built("summerhouse/*/out/libsummerhouse-*.rlib").flatten();
    let library = libraries.max_by_key(|path| path.metadata().unwrap().modified().unwrap()).unwrap();
    let source = format!(
        "use summerhouse::*;
         pub struct Mine;
         pub fn topology(t: &Topology<'_>) {{
             let (lines, store) = (t.spout(\"lines\", text()), t.store(\"s\", Batcher::unit()));
             lines.{steps};
         }}"
    );
    std::fs::write(folder.path().join("user.rs"), source).unwrap();
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "--crate-type=lib", "--emit=metadata"]);
    rustc.args(built("*/*/out").flatten().map(|folder| format!("-Ldependency={}", folder.display())));
    rustc.arg("--extern").arg(format!("summerhouse={}", library.with_extension("rmeta").display()));
    Outcome::of(rustc.arg("--out-dir").arg(folder.path()).arg(folder.path().join("user.rs"))).err
}

#[test]
fn a_missing_trait_is_explained() {
    assert_eq!(complaints("count(store)"), "");
    let mistakes = [
        ("map(|line| (line, Mine)).sum_by_key(store)", ["a store cannot sum `Mine`", "summerhouse::semigroup!"]),
        ("map(|line| (1, line)).sum_by_key(store)", ["a store cannot sum `&str`", "must become a `String`"]),
        ("map(|_| (1, algebra::Distinct::of(0.5f64))).sum_by_key(store)", ["cannot count `f64`", "give it text"]),
        ("count(store).top(3, |key, _| (1, key, Mine), t.view(\"v\"))", ["cannot rank by `Mine`", "is a number"]),
        ("merge(t.spout(\"s\", text().timed_by(|_| 0.5f64))).count(store)", ["`f64` cannot be an event's time", "RFC"]),
    ];
    for (steps, wrong_and_remedy) in mistakes {
        let said = complaints(steps);
        wrong_and_remedy.iter().for_each(|part| assert_says(&said, part));
    }
}
