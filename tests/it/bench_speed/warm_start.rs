//! What the first check costs in a second worktree of a real cargo project, beside a cold build.
//!
//! The project is a published crate, which cargo fetches.

use std::time::Instant;

use super::{fanout, median};
use crate::support::project::{Project, adds, checked, latch, task};

const CRATE: &str = "hexyl";
const VERSION: &str = "0.16.0";
const ROUNDS: usize = 3;

/// A repository of the crate's sources, with all that it needs fetched.
fn published_crate() -> Project {
    let mut project = Project::new().with_tools(&["cargo", "rustc"]);
    let home = std::env::home_dir().unwrap();
    for (name, usual) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        let folder = std::env::var(name).unwrap_or(home.join(usual).display().to_string());
        project.env.insert(name.into(), folder);
    }
    // With the developer's own environment, which may have what reaches the registry.
    let fetch = format!(
        "cargo info {CRATE}@{VERSION} && cp -r \"$(ls -d $1/registry/src/*/{CRATE}-{VERSION} | head -1)\"/. . && cargo fetch"
    );
    let fetched = std::process::Command::new("sh")
        .args(["-c", &fetch, "sh", &project.env["CARGO_HOME"]])
        .current_dir(&project.path)
        .output()
        .unwrap();
    assert!(fetched.status.success(), "{fetched:?}");
    project
        .sh("echo /target > .gitignore && git add -A && git commit -qm Sources")
        .ok();
    project
}

#[test]
#[ignore = "a benchmark"]
fn the_first_check_in_a_second_worktree_beside_a_cold_build() {
    let round = |_| {
        let project = published_crate();
        // `held` keeps the first worktree busy. Each time runs from the end of a task's work to the end of its check.
        let check = format!(
            "if [ $FANOUT_TASK = held ]; then {}; else cargo test --offline --no-run && touch $NOTES/$FANOUT_TASK; fi",
            latch("check")
        );
        let start = |tasks: &[String]| {
            let plan = project.plan(&checked(&check, tasks));
            let mut command = fanout(&project, &["run", plan, "--yes"]);
            command.stdout(std::process::Stdio::null());
            command.stderr(std::process::Stdio::null()).spawn().unwrap()
        };
        let waits = |id: &str| task(id, id, &format!("touch {id}; {}", latch(id)));
        let seconds = |id: &str| {
            project.wait_at(id);
            project.sh("sync").ok();
            let started = Instant::now();
            project.release(id);
            while !project.notes.join(id).exists() {
                assert!(started.elapsed().as_secs() < 900, "{}", project.status());
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
            started.elapsed().as_secs_f64()
        };

        let mut first = start(&[waits("cold")]);
        let cold = seconds("cold");
        let ended = Instant::now();
        assert!(first.wait().unwrap().success());
        let keeping = ended.elapsed().as_secs_f64();

        let mut second = start(&[adds("held"), waits("warm")]);
        project.wait_at("check");
        let warm = seconds("warm");
        project.release("check");
        assert!(second.wait().unwrap().success());
        assert_eq!(project.pool().len(), 4, "two for work, and two for checks");
        println!("cold {cold:.1} s, second worktree {warm:.1} s, keeping {keeping:.1} s");
        [cold, warm, keeping]
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let [cold, warm, keeping] = [0, 1, 2].map(|at| median(rounds.iter().map(|round| round[at])));
    println!(
        "{CRATE} {VERSION}: cold {cold:.1} s, second worktree {warm:.1} s ({:.2}x), keeping the copy and landing {keeping:.1} s",
        warm / cold
    );
}
