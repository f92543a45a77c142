//! SIGKILL at random instants, over and over. `SOAK_KILLS` and `SOAK_SEED` set how many and which.
#![cfg(target_os = "linux")]

use std::path::Path;
use std::time::{Duration, Instant};

use crate::support::project::{Project, checked, signal, task, wait_until};

const PAIRS: usize = 4;
const MINE: &str = "git status --porcelain --ignored; git diff --cached; git diff; cat untracked ignored; git stash list";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Victim {
    Engine,
    Client,
    Both,
    /// git, hooks and commands too, as when the machine stops.
    Everything,
}

#[test]
fn random_kills_lose_and_double_nothing() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse::<u64>().unwrap());
    let (wanted, seed) = (setting("SOAK_KILLS", 20), setting("SOAK_SEED", 1));
    let (mut random, mut kills, mut rounds) = (fastrand::Rng::with_seed(seed), Vec::new(), 0);
    // An undisturbed round shows how long one takes on this machine, and the kills are spread over that.
    let span = round(&mut random, None, &mut kills);
    while (kills.len() as u64) < wanted {
        round(&mut random, Some(span), &mut kills);
        rounds += 1;
    }
    let count = |victim| {
        format!(
            "{victim:?} {}",
            kills.iter().filter(|killed| **killed == victim).count()
        )
    };
    let counts = [
        Victim::Engine,
        Victim::Client,
        Victim::Both,
        Victim::Everything,
    ]
    .map(count)
    .join(", ");
    println!(
        "seed {seed}: {} kills ({counts}) in {rounds} rounds, {} slices",
        kills.len(),
        rounds * PAIRS * 2
    );
}

/// Runs one plan to its end in a new repository with a dirty checkout. Gives the time that its last run took.
fn round(random: &mut fastrand::Rng, span: Option<Duration>, kills: &mut Vec<Victim>) -> Duration {
    let project = Project::with(&[
        (".gitignore", "ignored\n"),
        ("staged", "old\n"),
        ("unstaged", "old\n"),
    ]);
    let dirty = "echo kept > staged; git stash -q; for f in staged unstaged untracked ignored; do echo mine > $f; done";
    project.sh(&format!("{dirty}; git add staged")).ok();
    if random.bool() {
        project.script(".git/hooks/pre-commit", "git diff --cached --check");
    }
    let mine = project.sh(MINE).ok().stdout;

    // The two tasks of a pair append to the same files, so a loss or a repeat shows in their content.
    let ids: Vec<_> = (0..PAIRS)
        .flat_map(|pair| [format!("p{pair}a"), format!("p{pair}b")])
        .collect();
    let appends = |id: &String| {
        let folder = &id[..2];
        task(
            id,
            folder,
            &format!("mkdir -p {folder}; for n in $(seq 20); do echo {id} >> {folder}/$n; done"),
        )
    };
    let tasks: Vec<_> = ids
        .iter()
        .map(appends)
        .chain([task("red", "red", "echo red > red")])
        .collect();
    let plan = project.plan(&checked(
        "test ! -e red && git rev-parse HEAD >> $NOTES/passed",
        &tasks,
    ));

    let mut killed = 0;
    let took = loop {
        let states = project.status().states();
        let started = Instant::now();
        let again = if states.is_empty() || states.contains("proposed") {
            vec!["run", plan]
        } else {
            vec!["resume"]
        };
        let running = project.spawn(&[&again[..], &["--yes"]].concat());
        let Some(span) =
            span.filter(|_| killed < 25 && states.matches("landed").count() < ids.len())
        else {
            running.wait();
            break started.elapsed();
        };
        std::thread::sleep(span.mul_f64(random.f64() * 0.4));
        let victim = [
            Victim::Engine,
            Victim::Client,
            Victim::Both,
            Victim::Everything,
        ][random.usize(..4)];
        if kill(&project, &running, victim) {
            kills.push(victim);
        }
        killed += 1;
        running.wait();
    };

    let status = project.status();
    let expected: Vec<_> = ids
        .iter()
        .map(|id| format!("{id} landed"))
        .chain(["red failed".into()])
        .collect();
    assert_eq!(status.states(), expected.join(", "), "{status}");
    let mut slices = project.slices("main");
    slices.sort();
    assert_eq!(slices, ids);
    for pair in ids.chunks(2) {
        let contents = project.sh(&format!("cat {}/*", &pair[0][..2])).stdout;
        assert_eq!(contents, format!("{}\n{}\n", pair[0], pair[1]).repeat(20));
    }
    let (landed, passed) = (
        project.git(&["rev-list", "main", "-8"]),
        project.noted("passed"),
    );
    assert!(
        landed
            .lines()
            .all(|commit| passed.iter().any(|it| it == commit)),
        "a commit landed unchecked"
    );
    assert!(project.saved("red").contains(&"red\n".to_owned()));
    assert_eq!(project.sh(MINE).stdout, mine);
    wait_until("the end of every process", || {
        processes(&project.root).is_empty()
    });
    assert_eq!(
        project
            .sh("find .git -name '*.lock' -not -path '.git/fanout/*' -not -path '.git/worktrees/*'")
            .stdout,
        ""
    );
    project.git(&["fsck", "--no-dangling"]);
    took
}

/// Whether there was anything to kill.
fn kill(project: &Project, client: &crate::support::project::Running, victim: Victim) -> bool {
    let mut found = processes(&project.root);
    let is_engine = |arguments: &str| arguments.contains("__engine");
    let is_client = |arguments: &str| arguments.ends_with("--yes\0");
    // The engine goes first, so that it doesn't live to see its children fail.
    found.sort_by_key(|(_, arguments)| !is_engine(arguments));
    found.retain(|(_, arguments)| match victim {
        Victim::Engine => is_engine(arguments),
        Victim::Client => is_client(arguments),
        Victim::Both => is_engine(arguments) || is_client(arguments),
        Victim::Everything => true,
    });
    found
        .iter()
        .for_each(|(pid, _)| signal(*pid, libc::SIGKILL));
    if found.is_empty() {
        client.signal(libc::SIGKILL);
    }
    !found.is_empty()
}

/// The live processes that work in this round's own temporary folder, with their arguments.
pub fn processes(root: &Path) -> Vec<(i32, String)> {
    let process = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        std::fs::read_link(entry.path().join("cwd"))
            .ok()
            .filter(|cwd| cwd.starts_with(root))?;
        Some((
            pid,
            std::fs::read_to_string(entry.path().join("cmdline")).ok()?,
        ))
    };
    std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(process)
        .collect()
}
