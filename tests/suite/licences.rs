//! The README names each dependency whose licence asks for more than a notice.

use std::process::Command;

use crate::support::assert_says;
use crate::support::process::Outcome;

const PERMISSIVE: [&str; 9] =
    ["Apache-2.0", "MIT", "BSD-2-Clause", "BSD-3-Clause", "ISC", "Zlib", "BSL-1.0", "Unicode-3.0", "Unlicense"];

/// Whether each part of an SPDX conjunction offers one of them.
fn is_permissive(licence: &str) -> bool {
    licence.split(" AND ").all(|part| part.split([' ', '/', '(', ')']).any(|choice| PERMISSIVE.contains(&choice)))
}

#[test]
fn the_readme_names_those_that_are_not_permissive() {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--offline", "--format-version=1", "--filter-platform=host-tuple"]);
    let metadata = Outcome::of(cargo.current_dir(env!("CARGO_MANIFEST_DIR"))).ok().json().remove(0);
    let (packages, readme) = (metadata["packages"].as_array().unwrap(), include_str!("../../README.md"));
    assert!(packages.len() > 100, "only {} packages were found", packages.len());
    for package in packages {
        let (name, licence) = (package["name"].as_str().unwrap(), package["license"].as_str().unwrap_or("unknown"));
        if !is_permissive(licence) {
            assert_says(readme.replace('\n', " "), &format!("`{name}` ({licence})"));
        }
    }
}
