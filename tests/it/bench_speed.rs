//! fanout's own overhead. `just bench` runs these on a release build, one at a time, and they print their figures.

mod hosts;
mod map;
mod strict;
mod warm_start;

use std::fmt::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::{FANOUT, Project, task, wait_until};
use crate::support::terminal::Terminal;

const ROUNDS: usize = 5;

fn fanout(project: &Project, args: &[&str]) -> Command {
    project.command(
        &std::env::var("BENCH_FANOUT").unwrap_or(FANOUT.into()),
        args,
    )
}

/// Seconds to the command's end, which must have this status.
fn time(mut command: Command, status: i32) -> f64 {
    let started = Instant::now();
    let output = command.output().unwrap();
    assert_eq!(
        output.status.code(),
        Some(status),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    started.elapsed().as_secs_f64()
}

fn median(times: impl IntoIterator<Item = f64>) -> f64 {
    let mut times: Vec<_> = times.into_iter().collect();
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// A packed repository of small files, a hundred to a folder.
fn repository(files: usize) -> Project {
    let project = Project::new();
    (0..files).for_each(|n| {
        project.write(
            format!("src/{}/{n}.txt", n / 100),
            format!("line {n}\n").repeat(20),
        )
    });
    // On a slow disk this takes longer than `Project::sh` waits.
    let pack =
        "git add -A && git commit -qm Files && git repack -adq && sleep 1 && git status && sync";
    time(project.command("sh", &["-c", pack]), 0);
    project
}

/// `tasks` tasks that each add a line to a file of their own, after `work`.
fn plan(round: usize, tasks: usize, work: &str, check: impl Fn(usize) -> String) -> String {
    let one = |n: usize| {
        let file = format!("src/{}/{n}.txt", n / 100);
        task(
            &format!("r{round}-{n}"),
            &file,
            &format!("{work}echo {round} >> {file}"),
        ) + &format!("verify = '{}'\n", check(n))
    };
    (0..tasks).map(one).collect()
}

fn run(project: &Project, plan: &str, status: i32) -> f64 {
    // Otherwise a run pays for writing out what the one before it left in the page cache.
    time(project.command("sync", &[]), 0);
    time(
        fanout(project, &["run", project.plan(plan), "--yes"]),
        status,
    )
}

/// Seconds, and the engine's peak resident megabytes.
fn run_watched(project: &Project, plan: &str) -> (f64, f64) {
    let started = Instant::now();
    let mut command = fanout(project, &["run", project.plan(plan), "--yes"]);
    let mut client = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let (mut engine, mut peak) = (None, 0.0f64);
    let status = loop {
        engine = engine.or_else(|| project.engine());
        let status = engine
            .and_then(|pid| std::fs::read_to_string(format!("/proc/{pid}/status")).ok())
            .unwrap_or_default();
        let kilobytes = status.lines().find_map(|line| {
            line.strip_prefix("VmHWM:")?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        });
        peak = peak.max(kilobytes.unwrap_or(0.0) / 1e3);
        match client.try_wait().unwrap() {
            Some(status) => break status,
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    };
    assert!(status.success() && peak > 0.0, "{}", project.status());
    (started.elapsed().as_secs_f64(), peak)
}

#[test]
#[ignore = "a benchmark"]
fn sixteen_tasks_on_a_large_repository() {
    // Both make worktrees and commit four at a time, and check and merge in turn. Neither cleans up.
    let worktrunk = r#"wt switch --create t$1 --no-cd && cd ../repo.t$1 && echo 1 >> src/0/$1.txt && git commit -qam $1 &&
        flock ../lock sh -c 'true && wt merge --no-remove --yes'"#;
    let git = r#"flock ../lock git worktree add -q --no-checkout -b t$1 ../t$1 && cd ../t$1 && git reset -q --hard &&
        echo 1 >> src/0/$1.txt && git commit -qam $1 &&
        flock ../lock sh -c "git rebase -q main && true && git -C ../repo merge -q --ff-only t$1""#;
    let wt = std::env::var("BENCH_WORKTRUNK").ok();
    let script = |body: &str| {
        let project = repository(20_000);
        project.script(project.root.join("bin/one"), body);
        if let Some(program) = &wt {
            let link = format!("exec '{program}' \"$@\"");
            project.script(project.root.join("bin/wt"), &link);
        }
        let seconds = time(
            project.command("sh", &["-c", "seq 0 15 | xargs -P 4 -n 1 one"]),
            0,
        );
        assert_eq!(project.git(&["rev-list", "--count", "main"]), "18");
        seconds
    };
    let round = |_| {
        let project = repository(20_000);
        let [cold, warm] =
            [0, 1].map(|round| run(&project, &plan(round, 16, "", |_| "true".into()), 0));
        drop(project);
        let worktrunk = wt.as_ref().map_or(f64::NAN, |_| script(worktrunk));
        [cold, warm, worktrunk, script(git)]
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let [cold, warm, worktrunk, git] =
        [0, 1, 2, 3].map(|at| median(rounds.iter().map(|round| round[at])));
    println!("worktrunk {worktrunk:.1} s, git script {git:.1} s, all rounds {rounds:.1?}");
    println!(
        "fanout cold {cold:.1} s ({:.1}x worktrunk), warm {warm:.1} s ({:.1}x)",
        worktrunk / cold,
        worktrunk / warm
    );
}

#[test]
#[ignore = "a benchmark"]
fn sixteen_tasks_on_ten_times_the_files() {
    let measure = |files: usize| {
        let project = repository(files);
        let round = |round| run(&project, &plan(round, 16, "", |_| "true".into()), 0);
        round(0);
        median((1..=3).map(round)) * 1e3 / 16.0
    };
    let [few, many] = [20_000, 200_000].map(measure);
    println!(
        "a task with a warm pool: {many:.0} ms on 200,000 files and {few:.0} ms on 20,000, {:.1}x",
        many / few
    );
}

#[test]
#[ignore = "a benchmark"]
fn sixteen_slices_through_the_speculative_queue() {
    let project = repository(1_000);
    project.user_config("workers = 16\ncheck_slots = 16\n");
    let mut round = 0;
    let mut measure = |reds: bool| {
        round += 1;
        // One check serves all, as a test suite does, so every slice that is stacked on a red one is red too.
        let red = format!("; ! grep -qx {round} src/0/1.txt src/0/5.txt src/0/9.txt src/0/13.txt");
        let red = if reds { &red } else { "" };
        let check =
            |_| format!("echo >> $NOTES/began-{round}; sleep 2; echo >> $NOTES/ended-{round}{red}");
        let seconds = run(
            &project,
            &plan(round, 16, "sleep 1; ", check),
            i32::from(reds),
        );
        (
            seconds,
            project.noted(&format!("began-{round}")).len(),
            project.noted(&format!("ended-{round}")).len(),
        )
    };
    measure(false);
    for reds in [false, true] {
        let mut rounds: Vec<_> = (0..ROUNDS).map(|_| measure(reds)).collect();
        rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (seconds, began, ended) = rounds[ROUNDS / 2];
        let reds = if reds { "4 red" } else { "all green" };
        println!(
            "{reds}: {seconds:.2} s ({:.2}x the limit), {began} check runs begun, {ended} run to the end",
            seconds / 3.0
        );
    }
}

#[test]
#[ignore = "a benchmark"]
fn a_thousand_tasks_beside_a_hundred() {
    let measure = |tasks: usize| {
        let (seconds, megabytes) =
            run_watched(&repository(1_000), &plan(0, tasks, "", |_| "true".into()));
        let millis = seconds * 1e3 / tasks as f64;
        println!("{tasks} tasks: {millis:.1} ms a task, engine {megabytes:.0} MB");
        millis
    };
    let rounds: Vec<_> = (0..ROUNDS).map(|_| [100, 1_000].map(measure)).collect();
    let [few, many] = [0, 1].map(|at| median(rounds.iter().map(|round| round[at])));
    println!(
        "time per task: {many:.1} ms beside {few:.1} ms, {:.2}x",
        many / few
    );
}

#[test]
#[ignore = "a benchmark"]
fn status_and_attaching_after_a_long_past() {
    let measure = |project: &Project| {
        run(
            project,
            &(task("newest", "a.txt", "echo a > a.txt") + "verify = 'true'\n"),
            0,
        );
        let attach = |_| {
            project.wait_for_no_engine();
            let started = Instant::now();
            let mut terminal = Terminal::start(&fanout(project, &[]), 120, 40);
            terminal.wait_for("newest");
            let seconds = started.elapsed().as_secs_f64();
            terminal.hang_up();
            seconds
        };
        [
            median((0..21).map(|_| time(fanout(project, &["status"]), 0))),
            median((0..21).map(attach)),
        ]
        .map(|seconds| seconds * 1e3)
    };
    let (events, commits) = (Project::new(), Project::new());
    let count = || -> usize {
        let lines = events.sh("cat .git/fanout/journal/*.jsonl").stdout;
        lines
            .lines()
            .map(|line| {
                serde_json::from_str::<serde_json::Value>(line).unwrap()["events"]
                    .as_array()
                    .unwrap()
                    .len()
            })
            .sum()
    };
    for round in (0..).take_while(|_| count() < 100_000) {
        let look = |n| {
            format!(
                "[[task]]\nid = 'look-{round}-{n}'\nkind = 'explore'\ngoal = 'Look'\nrun = 'echo seen'\n"
            )
        };
        run(&events, &(0..100).map(look).collect::<String>(), 0);
    }
    let mut stream = "reset refs/heads/main\nfrom refs/heads/main^0\n".to_owned();
    for n in 0..100_000 {
        write!(
            stream,
            "commit refs/heads/main\ncommitter A <a@example.com> {} +0000\ndata 2\nA\n\n",
            1_500_000_000 + n
        )
        .unwrap();
    }
    commits.write(commits.root.join("stream"), stream);
    commits.sh("git fast-import --quiet < ../stream").ok();

    let [status, attach] = measure(&Project::new());
    println!("a new repository: status {status:.1} ms, attaching {attach:.1} ms");
    for (name, project) in [("100,000 events", &events), ("100,000 commits", &commits)] {
        let [own, attaching] = measure(project);
        println!(
            "{name}: status {own:.1} ms ({:.1}x), attaching {attaching:.1} ms ({:.1}x)",
            own / status,
            attaching / attach
        );
    }
}

#[test]
#[ignore = "a benchmark"]
fn built_in_workers_streaming() {
    for workers in [32, 100] {
        stream_with(workers);
    }
}

fn stream_with(workers: usize) {
    let hold = crate::support::model_server::Hold::default();
    let all_began = hold.clone();
    let server = ModelServer::start(move |request| {
        let own = request.said[0]
            .split("# Task ")
            .nth(1)
            .and_then(|rest| rest.split([':', ' ', '\n']).next())
            .unwrap();
        match request.step {
            0 => Reply::write(&format!("new/{own}"), "begun").held(&all_began),
            step @ ..20 => Reply::text("Some words of thought. ".repeat(200)).and(
                "read",
                serde_json::json!({"path": format!("src/0/{step}.txt")}),
            ),
            _ => Reply::text("Done"),
        }
    });
    let project = repository(1_000);
    project.user_config(&format!(
        "workers = {workers}\nbudget = {{ batch_usd = 1000.0, day_usd = 1000.0 }}\n{}",
        server.config("openai-chat", &["worker"])
    ));
    let one =
        |n| format!("[[task]]\nid = 'w{n}'\ngoal = 'Write'\nwrite = 'new/w{n}'\nverify = 'true'\n");
    let (_, megabytes) = std::thread::scope(|scope| {
        scope.spawn(|| {
            server.wait_for(workers, |request| request.step == 0);
            hold.release();
        });
        run_watched(&project, &(0..workers).map(one).collect::<String>())
    });
    println!(
        "{workers} workers, {} calls: engine {megabytes:.0} MB at its peak",
        server.requests().len()
    );
}

/// Half of them wait for one file, and half for another.
fn contending_plan(tasks: usize) -> String {
    let one = |n: usize| {
        let file = ["a.txt", "b.txt"][n % 2];
        task(&format!("t{n}"), file, &format!("echo {n} >> {file}"))
    };
    format!(
        "verify = 'true'\n{}",
        (0..tasks).map(one).collect::<String>()
    )
}

#[test]
#[ignore = "a benchmark"]
fn ten_thousand_tasks_beside_a_thousand() {
    const SLICES: usize = 50;
    // Seconds to admit the plan, and milliseconds for each of its first slices.
    let measure = |tasks: usize| {
        let project = Project::new();
        let plan = project.plan(&contending_plan(tasks));
        let admitting = time(fanout(&project, &["run", plan, "--yes", "--detach"]), 0);
        let started = Instant::now();
        let landed = || {
            ["a.txt", "b.txt"]
                .map(|file| std::fs::read_to_string(project.path.join(file)).unwrap_or_default())
                .concat()
        };
        let before = landed().lines().count();
        wait_until("the slices", || landed().lines().count() >= before + SLICES);
        [
            admitting,
            started.elapsed().as_secs_f64() * 1e3 / (landed().lines().count() - before) as f64,
        ]
    };
    let rounds: Vec<_> = (0..ROUNDS).map(|_| [1_000, 10_000].map(measure)).collect();
    for (at, what) in ["admitting, in s", "a slice, in ms"]
        .into_iter()
        .enumerate()
    {
        let [few, many] = [0, 1].map(|size| median(rounds.iter().map(|round| round[size][at])));
        println!(
            "{what}: {many:.2} among 10,000 tasks, {few:.2} among 1,000, {:.2}x",
            many / few
        );
    }
}

#[test]
#[ignore = "a benchmark"]
fn a_long_reply_beside_a_short_one() {
    // Seconds for `ask`, and for the terminal UI.
    let measure = |bytes: usize| {
        let reply = format!(
            "{}\n\nThe end.",
            "Twenty-four bytes here.\n".repeat(bytes / 24)
        );
        let server = ModelServer::start(move |_| Reply::text(&reply).in_pieces_of(24));
        let project = Project::new();
        project.user_config(&server.config("openai-chat", &["coordinator"]));
        let asking = time(fanout(&project, &["ask", "Talk"]), 0);

        let project = Project::new();
        project.user_config(&server.config("openai-chat", &["coordinator"]));
        let terminal = Terminal::start(&fanout(&project, &[]), 120, 40);
        terminal.wait_for(" tokens");
        let started = Instant::now();
        terminal.keys("Talk\r").wait_for("The end.");
        [asking, started.elapsed().as_secs_f64()]
    };
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| [60_000, 600_000, 6_000_000].map(measure))
        .collect();
    for (at, client) in ["ask", "the terminal UI"].into_iter().enumerate() {
        let [short, long, longest] =
            [0, 1, 2].map(|size| median(rounds.iter().map(|round| round[size][at])));
        println!(
            "{client}: 60 kB in {short:.3} s, 600 kB in {long:.3} s ({:.1}x), 6 MB in {longest:.3} s ({:.1}x that)",
            long / short,
            longest / long
        );
    }
}
