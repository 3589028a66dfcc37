//! No module uses one from a higher layer. `src/lib.rs` lists them from the top down.

use std::path::Path;

fn name_at(text: &str) -> &str {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap()
}

#[test]
fn a_module_uses_only_those_below_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = std::fs::read_to_string(src.join("lib.rs")).unwrap();
    let declared =
        root.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'));
    let layers: Vec<&str> = declared.chain(["fresh_id"]).collect();
    let (mut uses, mut upward) = (0, Vec::new());
    for file in walkdir::WalkDir::new(&src).into_iter().map(|file| file.unwrap().into_path()) {
        let inside = file.strip_prefix(&src).unwrap();
        let layer = layers.iter().position(|layer| *layer == name_at(inside.to_str().unwrap()));
        let Some(layer) = layer.filter(|_| file.extension().is_some_and(|it| it == "rs")) else { continue };
        // As many `super`s as the file is deep lead to the root too.
        let supers = "super::".repeat(inside.iter().count() - usize::from(inside.ends_with("mod.rs")));
        let text = std::fs::read_to_string(&file).unwrap();
        for line in text.lines().filter(|line| !line.trim().starts_with("//") && !line.contains("$crate")) {
            for path in line.split("crate::").skip(1).chain(line.split(&supers).skip(1)) {
                uses += 1;
                upward.extend((!layers[layer..].contains(&name_at(path))).then(|| format!("{inside:?}: {line}")));
            }
        }
    }
    assert!(uses > 100, "only {uses} uses were found");
    assert!(upward.is_empty(), "{upward:#?}");
}
