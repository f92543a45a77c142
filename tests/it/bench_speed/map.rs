//! The map of a large repository, from nothing, unchanged, and after a commit.

use std::fmt::Write;

use super::{ROUNDS, fanout, median, time};
use crate::support::project::Project;

const FILES: usize = 20_000;
const COMMITS: usize = 300;
const EXTENSIONS: [&str; 5] = ["py", "ts", "rs", "go", "java"];

/// Fifty to a folder, and each folder in one language.
fn place(file: usize) -> (String, &'static str) {
    let folder = file / 50;
    let extension = EXTENSIONS[folder % EXTENSIONS.len()];
    let path = format!(
        "services/area{}/pkg{folder}/unit{file}.{extension}",
        folder / 20
    );
    (path, extension)
}

/// Some 150 lines, which use the first file of their folder and the first of their language.
fn source(file: usize) -> String {
    let used = [file / 50 * 50, file / 50 % EXTENSIONS.len() * 50];
    let extension = place(file).1;
    let mut text = String::new();
    for other in used {
        let (area, folder) = (other / 1000, other / 50);
        text += &match extension {
            "py" => {
                format!("from services.area{area}.pkg{folder}.unit{other} import Store{other}\n")
            }
            "ts" => format!(
                "import {{ Store{other} }} from '../../area{area}/pkg{folder}/unit{other}';\n"
            ),
            "rs" => format!("use crate::area{area}::pkg{folder}::unit{other}::Store{other};\n"),
            "go" => format!("import \"example.com/services/area{area}/pkg{folder}\"\n"),
            _ => format!("import services.area{area}.pkg{folder}.unit{other};\n"),
        };
    }
    text += &match extension {
        "py" => format!("\nclass Store{file}:\n    items = []\n"),
        "ts" => format!("\nexport class Store{file} {{ items: number[] = []; }}\n"),
        "rs" => format!("\npub struct Store{file} {{ items: Vec<u64> }}\n"),
        "go" => format!("\ntype Store{file} struct {{ items []int }}\n"),
        _ => format!("\npublic class Store{file} {{\n"),
    };
    for step in 0..15 {
        let (name, store) = (
            format!("total_{file}_{step}"),
            format!("Store{}", used[step % 2]),
        );
        let note = "Adds up the items above the limit, and weighs each by its step.";
        let _ = match extension {
            "py" => write!(
                text,
                "\ndef {name}(store: {store}, limit: int) -> int:\n    # {note}\n    total = 0\n    for item in store.items:\n        if item > limit:\n            total += weigh(item, {step})\n    return total\n"
            ),
            "ts" => write!(
                text,
                "\n// {note}\nexport function {name}(store: {store}, limit: number): number {{\n  let total = 0;\n  for (const item of store.items) {{\n    if (item > limit) total += weigh(item, {step});\n  }}\n  return total;\n}}\n"
            ),
            "rs" => write!(
                text,
                "\n/// {note}\npub fn {name}(store: &{store}, limit: u64) -> u64 {{\n    let mut total = 0;\n    for item in &store.items {{\n        if *item > limit {{ total += weigh(*item, {step}); }}\n    }}\n    total\n}}\n"
            ),
            "go" => write!(
                text,
                "\n// {note}\nfunc {name}(store *{store}, limit int) int {{\n\ttotal := 0\n\tfor _, item := range store.items {{\n\t\tif item > limit {{ total += weigh(item, {step}) }}\n\t}}\n\treturn total\n}}\n"
            ),
            _ => write!(
                text,
                "\n  // {note}\n  static int {name}({store} store, int limit) {{\n    int total = 0;\n    for (int item : store.items) {{\n      if (item > limit) total += weigh(item, {step});\n    }}\n    return total;\n  }}\n"
            ),
        };
    }
    text + if extension == "java" { "}\n" } else { "" }
}

/// Packed, with a history in which each commit changes three files.
fn large_repository() -> Project {
    let project = Project::new();
    let mut stream = String::new();
    for commit in 0..=COMMITS {
        stream += "commit refs/heads/main\ncommitter A <a@example.com> 1700000000 +0000\ndata 6\nChange\n";
        let files: Vec<_> = match commit {
            0 => (0..FILES).collect(),
            _ => (0..3).map(|at| (commit * 7919 + at) % FILES).collect(),
        };
        if commit == 0 {
            stream += "from refs/heads/main^0\n";
        }
        for file in files {
            let text = source(file) + &"\n".repeat(commit.min(1));
            let _ = writeln!(
                stream,
                "M 100644 inline {}\ndata {}\n{text}",
                place(file).0,
                text.len()
            );
        }
    }
    project.write(project.root.join("stream"), stream);
    project
        .sh("git fast-import --quiet < ../stream && git repack -adq && git reset -q --hard")
        .ok();
    project.sh("sleep 1 && git status && sync").ok();
    project
}

#[test]
#[ignore = "a benchmark"]
fn the_map_of_twenty_thousand_files() {
    let project = large_repository();
    let map = || time(fanout(&project, &["map"]), 0);
    let round = |round: usize| {
        project.sh("rm -rf .git/fanout").ok();
        let (cold, warm) = (map(), median([map(), map(), map()]));
        let status = time(
            project.command(
                "git",
                &["--no-optional-locks", "status", "--porcelain", "-uall"],
            ),
            0,
        );
        project.commit(&[(&place(round).0, &(source(round) + "\n\n"))]);
        [cold, warm, map(), status]
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let [cold, warm, moved, status] =
        [0, 1, 2, 3].map(|at| median(rounds.iter().map(|round| round[at] * 1e3)));

    let text = fanout(&project, &["map"]).output().unwrap().stdout;
    let text = String::from_utf8(text).unwrap();
    // The files that most others import.
    assert!(
        ["Store0:", "Store50:", "Store100:"]
            .iter()
            .all(|it| text.contains(it)),
        "{text}"
    );
    println!(
        "map of {} bytes: cold {cold:.0} ms, warm {warm:.0} ms, after a commit {moved:.0} ms; git status alone {status:.0} ms",
        text.len()
    );
}
