//! Through a real sshd, from which the repository is hidden.

use super::{sorted, start};
use crate::support::hosts::{NOTHING_HERE, has_sshd, is_alive};
use crate::support::project::{Project, adds, checked, latch, signal, wait_until};

#[test]
fn a_batch_lands_through_ssh_with_nothing_installed_and_nothing_shared() {
    if !has_sshd() {
        return;
    }
    let project = Project::new();
    let host = project.ssh_host("build1");
    project.script(project.host_home("build1").join("bin/fanout"), "exit 9");
    project.hosts_config(&format!("{}{NOTHING_HERE}", host.table));
    project.fanout(&["hosts"]).ok().says("build1");

    let check = format!(
        "test ! -e {}/README.md && test ! -e red.txt",
        project.path.display()
    );
    let ran = project
        .run(&checked(&check, &["a", "red", "b"].map(adds)))
        .exits(1);
    assert_eq!(ran.states(), "a landed, red failed, b landed");
    assert_eq!(sorted(project.checked_on()), ["a build1", "b build1"]);
    wait_until("the runner's end", || project.runners("build1").is_empty());

    std::fs::remove_file(project.root.join("ssh/known")).unwrap();
    project
        .fanout(&["hosts"])
        .exits(1)
        .says("Host key verification failed");
}

#[test]
fn a_green_that_a_frozen_host_finds_too_late_lands_nothing() {
    if !has_sshd() {
        return;
    }
    let project = Project::new();
    let host = project.ssh_host("far");
    project.script(
        project.host_home("far").join("bin/uname"),
        "echo Plan9 mips",
    );
    project.hosts_config(&format!("{}timeout_secs = 3\n{NOTHING_HERE}", host.table));
    // The first run passes, and any later one is red.
    let check = format!(
        "test ! -e a.txt || {{ mkdir $NOTES/once || {{ {}; exit 1; }}; echo $$ > $NOTES/pid; {}; }}",
        latch("second"),
        latch("first")
    );
    let running = start(&project, &checked(&check, &[adds("a")]));
    project.wait_at("first");
    let frozen = project.signal_runner("far", libc::SIGSTOP);
    project.release("first");
    wait_until("the first run's end", || {
        !is_alive(&project, &project.noted("pid")[0])
    });

    project.wait_at("second");
    signal(frozen, libc::SIGCONT);
    wait_until("the old runner's end", || {
        !project.runners("far").contains(&frozen)
    });
    project.release("second");
    assert_eq!(running.wait().states(), "a failed");
    assert_eq!(project.slices("main"), [""; 0]);
}
