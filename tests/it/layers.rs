//! The code's layout, as docs/architecture.md gives it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The modules in the first column of the manual's table of folders, from the top.
fn layers() -> Vec<String> {
    let manual = fs::read_to_string(format!("{ROOT}/docs/architecture.md")).unwrap();
    let table = manual
        .lines()
        .skip_while(|line| !line.starts_with("| in `src/`"))
        .skip(2);
    let mut layers = Vec::new();
    for row in table.take_while(|line| line.starts_with('|')) {
        let names = row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2);
        layers.extend(names.map(|name| {
            name.trim_end_matches('/')
                .trim_end_matches(".rs")
                .to_owned()
        }));
    }
    layers
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| files(&entry.unwrap().path()))
            .collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// Each file of the module, with its code less comments and tests.
fn sources(module: &str) -> Vec<(String, String)> {
    let mut sources = Vec::new();
    for file in files(&Path::new(ROOT).join("src").join(module)) {
        let name = file.strip_prefix(ROOT).unwrap().display().to_string();
        let Ok(source) = fs::read_to_string(&file) else {
            continue;
        };
        if !name.contains("/tests") && !name.contains("/simulation/") {
            let code = source
                .split("#[cfg(test)]\nmod tests {")
                .next()
                .unwrap()
                .lines();
            sources.push((
                name,
                code.filter(|line| !line.trim_start().starts_with("//"))
                    .collect(),
            ));
        }
    }
    assert!(!sources.is_empty(), "there is no src/{module}");
    sources
}

/// The top-level modules that follow `crate::`, alone or in braces.
fn used_modules(code: &str) -> BTreeSet<&str> {
    let mut used = BTreeSet::new();
    for rest in code.split("crate::").skip(1) {
        let paths = match rest.strip_prefix('{') {
            Some(list) => list.split('}').next().unwrap().split(',').collect(),
            None => vec![rest],
        };
        for path in paths {
            used.extend(
                path.trim()
                    .split(|c: char| !c.is_alphanumeric() && c != '_')
                    .next()
                    .filter(|name| !name.is_empty()),
            );
        }
    }
    used
}

#[track_caller]
fn assert_never(modules: &[&str], forbidden: &[&str]) {
    for (file, code) in modules.iter().flat_map(|module| sources(module)) {
        let used = used_modules(&code);
        for name in forbidden {
            let is_used = if name.contains("::") {
                code.contains(name)
            } else {
                used.contains(name)
            };
            assert!(!is_used, "{file} uses {name}");
        }
    }
}

#[test]
fn every_module_is_in_the_manual_and_uses_only_those_below_it() {
    let layers = layers();
    for entry in fs::read_dir(format!("{ROOT}/src")).unwrap() {
        let name = entry
            .unwrap()
            .path()
            .file_stem()
            .unwrap()
            .display()
            .to_string();
        assert!(
            layers.contains(&name) || name == "main" || name == "fuzz",
            "the manual lacks {name}"
        );
    }
    for (at, layer) in layers.iter().enumerate() {
        let above: Vec<_> = layers[..at].iter().map(String::as_str).collect();
        assert_never(&[layer], &above);
    }
}

#[test]
fn front_ends_reach_neither_the_engine_nor_a_worktree() {
    let readers = [
        "cli",
        "tui",
        "mcp",
        "query",
        "intake",
        "link",
        "state_branch",
    ];
    assert_never(
        &readers,
        &["engine", "landing", "executor", "check", "workspace"],
    );
}

#[test]
fn a_job_sees_neither_the_plan_nor_the_journal() {
    let executing = [
        "executor",
        "check",
        "workspace",
        "coordinator",
        "worker",
        "agent",
        "model",
    ];
    assert_never(
        &executing,
        &[
            "plan::state",
            "plan::decide",
            "plan::event",
            "store::journal",
        ],
    );
}

#[test]
fn the_rules_have_no_files_clock_or_runtime() {
    assert_never(
        &["plan"],
        &[
            "std::fs",
            "std::io",
            "std::env",
            "std::process",
            "std::time",
            "std::thread",
            "tokio::",
            "Timestamp::now",
        ],
    );
}

#[test]
fn only_process_starts_a_program() {
    let layers = layers();
    let others: Vec<_> = layers
        .iter()
        .map(String::as_str)
        .filter(|layer| *layer != "process")
        .collect();
    assert_never(
        &others,
        &["std::process::Command", "tokio::process::Command"],
    );
}
