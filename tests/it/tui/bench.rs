//! The TUI's speed and size, through a pseudo-terminal. `just bench-tui` runs these on a release build (Linux).

use std::time::{Duration, Instant};

use crate::agents::ready_to_open;
use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::{FANOUT, Project, signal, task, wait_until};
use crate::support::terminal::{CTRL_Y, Terminal};

const WORKERS: usize = 32;
/// Prints 10 kB of coloured lines twenty times a second by the clock, and at the end notes its real rate.
const PRINTER: &str = r#"use Time::HiRes qw(time sleep); $| = 1; my ($start, $n) = (time, 0);
until (-e "$ENV{NOTES}/flood.released") {
    print map { sprintf "\e[32m%8d\e[0m %-81s\n", $n++, "compiling unit " . $n * 7919 . " of $ENV{FANOUT_TASK}" } 1 .. 100;
    my $ahead = $start + $n / 2000 - time; sleep $ahead if $ahead > 0;
}
open my $rates, ">>", "$ENV{NOTES}/rates"; print $rates $n / 10 / (time - $start), "\n";"#;

fn fanout() -> String {
    std::env::var("BENCH_FANOUT").unwrap_or(FANOUT.into())
}

fn start(project: &Project, program: &str, cols: u16, rows: u16) -> Terminal {
    Terminal::start_answering(
        project.command(program, &[]).env("COLORTERM", "truecolor"),
        cols,
        rows,
    )
}

fn open(project: &Project, cols: u16, rows: u16) -> Terminal {
    start(project, &fanout(), cols, rows)
}

fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |share: f64| {
        times[((times.len() as f64 * share).ceil() as usize).max(1) - 1].as_secs_f64() * 1e3
    };
    format!(
        "median {:.1} ms, p99 {:.1} ms, most {:.1} ms, of {}",
        at(0.5),
        at(0.99),
        at(1.0),
        times.len()
    )
}

fn number(status: &str, name: &str) -> u64 {
    status
        .lines()
        .find_map(|line| {
            line.strip_prefix(name)?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        })
        .unwrap()
}

fn peak_megabytes(terminal: &Terminal) -> f64 {
    number(
        &std::fs::read_to_string(format!("/proc/{}/status", terminal.pid())).unwrap(),
        "VmHWM:",
    ) as f64
        * 1024.0
        / 1e6
}

/// How often any of its threads has run.
fn wakes(terminal: &Terminal) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", terminal.pid()))
        .unwrap()
        .flatten();
    let statuses =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("status")).ok());
    statuses
        .map(|status| {
            number(&status, "voluntary_ctxt_switches:")
                + number(&status, "nonvoluntary_ctxt_switches:")
        })
        .sum()
}

fn talkative() -> (Project, ModelServer) {
    let reply = "Some **words**, and code:\n\n```rust\nfn main() {\n    println!(\"{}\", 1 + 2); // three\n}\n```\n";
    let server = ModelServer::start(move |request| {
        Reply::text(format!("{}Reply {}.", reply.repeat(10), request.said.len()))
    });
    let project = Project::new();
    project.user_config(&format!(
        "workers = {WORKERS}\n{}",
        server.config("openai-chat", &["coordinator"])
    ));
    (project, server)
}

/// From the program's start to the first whole frame that shows its name. One start before them warms the caches.
fn first_frames(project: &Project, program: &str, name: &str, end: impl Fn(Terminal)) -> String {
    let time = |_| {
        let started = Instant::now();
        let terminal = start(project, program, 80, 24);
        terminal.wait_for(name);
        let time = started.elapsed();
        end(terminal);
        time
    };
    spread((0..=30).map(time).collect::<Vec<_>>().split_off(1))
}

#[test]
#[ignore = "a benchmark; run `just bench-tui`"]
fn first_frame() {
    let project = Project::new();
    let own = first_frames(&project, &fanout(), "fanout", |terminal| {
        terminal.wait_for(" tokens");
        drop(terminal);
        project.wait_for_no_engine();
    });
    println!("first frame of fanout, no engine running: {own}");
    // Codex comes last, as it leaves a daemon, which ends with the namespace that these run in.
    for (agent, name) in [("claude", "Claude Code"), ("codex", "OpenAI Codex")] {
        let (project, _server) = ready_to_open(agent);
        let end_its_group = |terminal: Terminal| signal(-(terminal.pid() as i32), libc::SIGKILL);
        println!(
            "first frame of {name}: {}",
            first_frames(&project, agent, name, end_its_group)
        );
    }
}

#[test]
#[ignore = "a benchmark; run `just bench-tui`"]
fn keys_under_a_flood() {
    let (project, _server) = talkative();
    project.write(project.notes.join("print.pl"), PRINTER);
    let plan: String = (0..WORKERS)
        .map(|n| {
            task(
                &format!("t{n}"),
                &format!("{n}.txt"),
                "perl $NOTES/print.pl",
            )
        })
        .collect();
    let terminal = open(&project, 250, 60);
    terminal.wait_for(" tokens");
    terminal
        .keys(&format!("/run {}\r", project.plan(&plan)))
        .wait_for("Ctrl+Y start ·");
    terminal.keys(CTRL_Y).stop_showing();
    wait_until("every worker", || {
        project.status().states().matches("working").count() == WORKERS
    });
    std::thread::sleep(Duration::from_secs(5));

    let (start, bytes) = (Instant::now(), terminal.bytes());
    let time = |n: u64| {
        if n.is_multiple_of(50) {
            terminal.keys("\x15");
        }
        std::thread::sleep(Duration::from_millis(10 + n * 7 % 31));
        terminal.echo_time(b'^')
    };
    println!("key to screen: {}", spread((0..1000).map(time).collect()));
    let drawn = (terminal.bytes() - bytes) as f64 / start.elapsed().as_secs_f64() / 1e3;
    println!(
        "client's peak memory: {:.1} MB; it wrote {drawn:.0} kB/s",
        peak_megabytes(&terminal)
    );
    terminal.keys("\x15Show me code\r");
    std::thread::sleep(Duration::from_secs(10));
    println!(
        "and once the thread has highlighted Rust: {:.1} MB",
        peak_megabytes(&terminal)
    );
    project.release("flood");
    wait_until("every worker's rate", || {
        project.noted("rates").len() == WORKERS
    });
    let slowest = project
        .noted("rates")
        .iter()
        .map(|rate| rate.parse().unwrap())
        .fold(f64::MAX, f64::min);
    println!("the slowest of {WORKERS} workers printed {slowest:.0} kB/s");
}

#[test]
#[ignore = "a benchmark; run `just bench-tui`"]
fn a_minute_idle() {
    let (project, _server) = talkative();
    let terminal = open(&project, 120, 40);
    terminal.wait_for(" tokens");
    (1..=50).for_each(|n| drop(terminal.keys("More\r").wait_for(&format!("Reply {n}."))));
    // The runtime's spare threads end after ten seconds.
    std::thread::sleep(Duration::from_secs(15));
    let (bytes, woken) = (terminal.bytes(), wakes(&terminal));
    std::thread::sleep(Duration::from_secs(60));
    let (bytes, woken) = (terminal.bytes() - bytes, wakes(&terminal) - woken);
    println!(
        "a minute idle: {bytes} bytes written, {woken} wake-ups, {:.1} MB at its peak",
        peak_megabytes(&terminal)
    );
}
