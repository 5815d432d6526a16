//! Rules about the source and the docs themselves.

use crate::support::*;
use std::path::{Path, PathBuf};

pub fn files(folder: &str, extension: &str) -> Vec<(PathBuf, String)> {
    let entries =
        walkdir::WalkDir::new(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).into_iter();
    let paths = entries
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.extension().is_some_and(|found| found == extension));
    let files: Vec<_> =
        paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect();
    assert!(!files.is_empty());
    files
}

#[test]
fn the_core_has_no_io_clock_or_random_source() {
    let banned = [
        "tokio",
        "reqwest",
        "sled",
        "std::fs",
        "std::net",
        "std::process",
        "std::env",
        "std::thread",
        "::now(",
        ".elapsed(",
        "new_v4",
        "now_v7",
        "fastrand",
        "tracing",
        "crate::engine",
        "crate::journal",
        "crate::model",
        "crate::tool",
        "crate::bus",
    ];
    for (path, source) in
        ["src/run", "src/coordinator"].into_iter().flat_map(|folder| files(folder, "rs"))
    {
        let found: Vec<_> = banned.iter().filter(|word| source.contains(**word)).collect();
        assert!(
            found.is_empty()
                || path.parent().unwrap().ends_with("simulation/random")
                || path.ends_with("tests.rs"),
            "{} uses {found:?}",
            path.display()
        );
    }
}

#[test]
fn the_references_are_what_the_code_gives() {
    let generated = |page| Project::new("").run(&["reference", page]).expect(0).stdout;
    assert!(generated("errors") == include_str!("../../docs/errors.md"), "run scripts/references");
    assert!(generated("yaml") == include_str!("../../docs/yaml.md"), "run scripts/references");
}

pub fn yaml_blocks() -> Vec<String> {
    let pages = files("docs", "md").into_iter().chain(files("README.md", "md"));
    let blocks = |(_, page): (_, String)| -> Vec<String> {
        page.split("```yaml\n")
            .skip(1)
            .map(|rest| rest.split_once("```").unwrap().0.into())
            .collect()
    };
    pages.flat_map(blocks).collect()
}

#[test]
fn every_yaml_block_in_the_docs_compiles() {
    let blocks = yaml_blocks();
    // `workflow_tests` runs the tests.
    for block in blocks.iter().filter(|block| !block.starts_with("tests:")) {
        let is_methods = block.lines().any(|line| line == "methods:");
        let owner = "agents: [{id: chief, role: coordinator, provider: ollama, model: m, htn_methods_file: methods.yaml}]";
        let project = Project::new(if is_methods { owner } else { block });
        project.write("methods.yaml", block);
        project.run(&["check"]).expect(0);
    }
    assert!(blocks.len() > 5);
}
