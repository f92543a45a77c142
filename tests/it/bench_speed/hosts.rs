//! Batches on four hosts of 16 slots, through real sshds on loopback. Checks sleep, so that two cores suffice.

use super::{ROUNDS, median, plan, repository, run};
use crate::support::hosts::SshHost;
use crate::support::project::{Project, task};

/// Workers run here, and checks there.
fn on_hosts(project: &Project, count: usize, workers: usize) -> Vec<SshHost> {
    let hosts: Vec<_> = (0..count)
        .map(|n| project.ssh_host(&format!("host{n}")))
        .collect();
    let tables = hosts
        .iter()
        .map(|host| format!("{}slots = 16\nruns = ['checks']\n", host.table));
    let local = format!("[host.local]\nslots = {workers}\nruns = ['workers']\n");
    project.hosts_config(&(tables.collect::<String>() + &local));
    hosts
}

#[test]
#[ignore = "a benchmark"]
fn sixty_four_slices_on_four_hosts() {
    let project = repository(1_000);
    let _hosts = on_hosts(&project, 4, 16);
    let measure = |round| run(&project, &plan(round, 64, "", |_| "sleep 5".into()), 0);
    let cold = measure(0);
    let warm = median((1..=ROUNDS).map(measure));
    println!(
        "64 slices: {warm:.1} s ({:.2}x one check), and {cold:.1} s from cold",
        warm / 5.0
    );
}

#[test]
#[ignore = "a benchmark"]
fn sixteen_slices_with_four_red_on_four_hosts() {
    let project = repository(1_000);
    let _hosts = on_hosts(&project, 4, 16);
    let mut round = 0;
    let mut measure = |reds: bool| {
        round += 1;
        let red = format!("; ! grep -qx {round} src/0/1.txt src/0/5.txt src/0/9.txt src/0/13.txt");
        let check = format!("sleep 2{}", if reds { &red } else { "" });
        run(
            &project,
            &plan(round, 16, "sleep 1; ", |_| check.clone()),
            i32::from(reds),
        )
    };
    measure(false);
    measure(true);
    let [green, red] = [false, true].map(|reds| median((0..ROUNDS).map(|_| measure(reds))));
    println!(
        "all green {green:.1} s, 4 red {red:.1} s ({:.2}x)",
        red / green
    );
}

/// The time from the end of a task's work to its landing, for tasks that run one at a time.
#[test]
#[ignore = "a benchmark"]
fn a_warm_remote_check_beside_a_local_one() {
    const SLICES: usize = 23;
    let measure = |project: &Project| {
        project.script(".git/hooks/post-commit", "date +%s%N >> $NOTES/landed");
        let work = "echo >> a.txt; date +%s%N >> $NOTES/worked";
        let one = |n| task(&format!("t{n}"), "a.txt", work) + "verify = 'true'\n";
        run(project, &(0..SLICES).map(one).collect::<String>(), 0);
        let millis = |name| {
            let lines = project.noted(name).into_iter();
            lines.map(|line| line.parse::<f64>().unwrap() / 1e6)
        };
        let spans = std::iter::zip(millis("worked"), millis("landed"));
        median(spans.skip(2).map(|(worked, landed)| landed - worked))
    };
    let local = measure(&repository(1_000));
    let project = repository(1_000);
    let _hosts = on_hosts(&project, 1, 4);
    let remote = measure(&project);
    println!(
        "a slice takes {local:.0} ms here and {remote:.0} ms with its check on a host: {:.0} ms more",
        remote - local
    );
}
