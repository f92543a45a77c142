//! Through a real Slurm of two nodes with four CPUs each, which `just test-slurm` starts.

use super::{sorted, start};
use crate::support::hosts::NOTHING_HERE;
use crate::support::project::{Project, Running, adds, checked, latch, wait_until};

fn on_slurm(hosts: &[&str]) -> Project {
    let mut project = Project::new();
    let config = std::env::var("SLURM_CONF").expect("run this with `just test-slurm`");
    project.env.insert("SLURM_CONF".into(), config);
    project.env.insert("PRIVATE".into(), "stays".into());
    let table = |node: &&str| {
        format!(
            "[host.{node}]\nslurm = ['--nodelist={node}', '--cpus-per-task=4']\npass_env = ['NOTES']\n"
        )
    };
    project.hosts_config(&(hosts.iter().map(table).collect::<String>() + NOTHING_HERE));
    project
}

fn wait_for_no_job(project: &Project) {
    wait_until("an empty queue", || {
        project.sh("squeue --noheader").ok().stdout.is_empty()
    });
}

#[test]
#[ignore = "needs Slurm"]
fn a_batch_lands_through_two_nodes_that_get_none_of_the_environment() {
    let project = on_slurm(&["node1", "node2"]);
    project.fanout(&["hosts"]).ok();
    let on = |id: &str, node: &str| format!("{}host = '{node}'\n", adds(id));
    let check = "test $SLURMD_NODENAME = $FANOUT_HOST && test -z \"$PRIVATE\" && test ! -e red.txt";
    let ran = project.run(&checked(
        check,
        &[on("a", "node1"), on("b", "node2"), adds("red")],
    ));
    assert_eq!(ran.states(), "a landed, b landed, red failed");
    assert_eq!(sorted(project.checked_on()), ["a node1", "b node2"]);
    wait_for_no_job(&project);
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_is_waited_for_in_the_queue_and_asked_for_again_when_it_is_cancelled() {
    let project = on_slurm(&["node1"]);
    let hog = [
        "--job-name=hog",
        "--nodelist=node1",
        "--cpus-per-task=4",
        "sh",
        "-c",
        &latch("hog"),
    ];
    let hog = Running::start(project.command("srun", &hog));
    project.wait_at("hog");
    let check = format!("echo $SLURM_JOB_ID >> $NOTES/jobs; {}", latch("check"));
    let running = start(&project, &checked(&check, &[adds("a")]));
    wait_until("its wait", || {
        project.status().text().contains("queued and waiting")
    });

    project.release("hog");
    hog.wait().ok();
    project.wait_at("check");
    project
        .sh(&format!("scancel {}", project.noted("jobs")[0]))
        .ok();
    wait_until("a second job", || {
        project
            .noted("jobs")
            .iter()
            .any(|job| *job != project.noted("jobs")[0])
    });
    project.release("check");
    assert_eq!(running.wait().ok().task("a")["attempts"], 1);
    assert_eq!(project.checked_on(), ["a node1"]);
    wait_for_no_job(&project);
}
