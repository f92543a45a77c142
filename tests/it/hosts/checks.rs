//! Where checks run, and what their verdicts count for.

use super::{on_big, sorted, start};
use crate::support::project::{Project, adds, checked, latch, task, wait_until};

const CHECKS_ONLY: &str = "runs = ['checks']\n";
const WORKERS_HERE: &str = "[host.local]\nruns = ['workers']\n";

/// Workers run here, and checks on these hosts.
fn checked_on(project: &Project, names: &[&str], keys: &str) {
    let tables = names
        .iter()
        .map(|name| project.launched_host(name) + CHECKS_ONLY + keys);
    project.hosts_config(&(tables.collect::<String>() + WORKERS_HERE));
}

#[test]
fn each_commit_is_checked_on_the_host_that_it_names_with_hooks_and_the_environment_left_here() {
    let mut project = Project::new();
    project.env.insert("PRIVATE".into(), "stays".into());
    checked_on(&project, &["big"], "");
    project.script(".git/hooks/pre-commit", "echo $FANOUT_HOST >> $NOTES/hooks");
    let check =
        "echo \"$(git rev-parse HEAD) $FANOUT_HOST ${PRIVATE-unset}\" | tee -a $NOTES/checked";
    project.run(&checked(check, &["a", "b"].map(adds))).ok();

    assert_eq!(sorted(project.checked_on()), ["a big", "b big"]);
    for commit in project.git(&["rev-list", "-2", "main"]).lines() {
        assert!(
            project
                .noted("checked")
                .contains(&format!("{commit} big unset"))
        );
    }
    assert_eq!(project.noted("hooks"), ["local", "local"]);
    project
        .fanout(&["show", "a", "--full"])
        .ok()
        .says("passed (on big)");
    project
        .fanout(&["show", "a", "--log"])
        .ok()
        .says("big unset");
    wait_until("the runner's end", || project.runners("big").is_empty());
}

#[test]
fn a_red_slice_stays_off_the_branch_and_its_output_comes_back() {
    let project = Project::new();
    checked_on(&project, &["one", "two"], "");
    let check = "if [ -e b.txt ]; then echo error: b is here; exit 1; fi";
    let ran = project
        .run(&checked(check, &["a", "b", "c"].map(adds)))
        .exits(1);
    assert_eq!(ran.states(), "a landed, b failed, c landed");
    assert!(ran.reason("b").contains("error: b is here"), "{ran}");
    assert!(!ran.text().contains("green on"), "{ran}");
}

#[test]
fn a_check_that_is_red_on_one_host_and_green_on_another_is_reported_and_lands_from_the_second() {
    let project = Project::new();
    checked_on(&project, &["odd", "sound"], "slots = 1\n");
    project.set_down("sound", true);
    let check = format!(
        "test $FANOUT_HOST = sound || {{ {}; exit 1; }}",
        latch("odd")
    );
    let running = start(&project, &checked(&check, &[adds("a")]));
    project.wait_at("odd");
    project.set_down("sound", false);
    wait_until("the second host", || {
        !project.status().text().contains("is not in use")
    });
    project.release("odd");

    let ran = running
        .wait()
        .ok()
        .says("was red on odd and green on sound");
    assert_eq!(ran.task("a")["attempts"], 1);
    assert_eq!(project.checked_on(), ["a sound"]);
}

#[test]
fn a_task_runs_on_the_host_that_it_names_and_waits_for_it_without_holding_up_others() {
    let project = Project::new();
    project.hosts_config(&(project.launched_host("gpu") + CHECKS_ONLY));
    project.set_down("gpu", true);
    let later = task("b", "b.txt", &format!("{}; echo b > b.txt", latch("b")));
    let running = start(
        &project,
        &checked("true", &[adds("a") + "host = 'gpu'\n", later]),
    );
    wait_until("its wait", || {
        project
            .status()
            .text()
            .contains("It waits for a host: gpu is down.")
    });
    project
        .status()
        .says("The host gpu is not in use: it could not be reached (No route to gpu)");
    project.release("b");
    project.wait_for("b", "landed");

    project.set_down("gpu", false);
    running.wait().ok();
    assert_eq!(project.checked_on(), ["b", "a gpu"]);
}

#[test]
fn a_named_lock_holds_across_hosts() {
    let check = "mkdir $NOTES/db || echo clash >> $NOTES/clashes; echo $FANOUT_HOST >> $NOTES/hosts; sleep 0.2; rmdir $NOTES/db";
    let config = format!("verify = [{{ run = '{check}', lock = 'db' }}]\n");
    let project = Project::with(&[("fanout.toml", &config)]);
    project.hosts_config(
        &["one", "two"]
            .map(|name| project.launched_host(name))
            .concat(),
    );
    let hosts = ["one", "two", "local"].into_iter().cycle();
    let tasks = (0..6)
        .zip(hosts)
        .map(|(n, host)| format!("{}host = '{host}'\n", adds(&format!("t{n}"))));
    project.run(&tasks.collect::<String>()).ok();

    let mut hosts = sorted(project.noted("hosts"));
    hosts.dedup();
    assert_eq!(hosts, ["local", "one", "two"]);
    assert_eq!(project.noted("clashes"), [""; 0]);
}

#[test]
fn the_hosts_say_how_many_checks_run_at_once() {
    let project = Project::new();
    checked_on(&project, &["one", "two"], "slots = 2\n");
    let check = format!("echo $FANOUT_HOST >> $NOTES/began; {}", latch("checks"));
    let running = start(
        &project,
        &checked(&check, &["a", "b", "c", "d", "e"].map(adds)),
    );
    wait_until("four checks", || project.noted("began").len() >= 4);
    assert_eq!(sorted(project.noted("began")), ["one", "one", "two", "two"]);
    project.release("checks");
    running.wait().ok();
}

#[test]
#[cfg(target_os = "linux")]
fn a_host_that_is_short_of_memory_takes_one_job_at_a_time() {
    let short = "slots = 4\nmin_free_memory_mb = 999_999_999\n";
    let work =
        |id: &str| task(id, id, &format!("{}; echo > {id}", latch("work"))) + "after = ['first']\n";
    for host in ["local", "big"] {
        let project = Project::new();
        project.hosts_config(&match host {
            "local" => format!("[host.local]\n{short}"),
            _ => project.launched_host(host) + short + crate::support::hosts::NOTHING_HERE,
        });
        let running = start(
            &project,
            &checked("true", &[adds("first"), work("a"), work("b")]),
        );
        let waiting = project.wait_for("b", "waiting");
        assert_eq!(
            waiting["reason"],
            format!("It waits for a host: {host} is short of memory.")
        );
        project.release("work");
        running.wait().ok();
    }
}

#[test]
fn spare_slots_check_slices_alone_on_the_tip_and_only_a_slices_own_check_lands_it() {
    let project = Project::new();
    checked_on(&project, &["big"], "slots = 8\n");
    // Alone on the tip, `needy` is red. Behind `base` it is green.
    let check = format!(
        "echo $(ls *.txt) >> $NOTES/trees; {}; test ! -e red.txt && {{ test ! -e needy.txt || test -e base.txt; }}",
        latch("checks")
    );
    let ids = ["base", "red", "needy"];
    let tasks = ids.map(|id| {
        task(
            id,
            &format!("{id}.txt"),
            &format!("{}; echo > {id}.txt", latch(id)),
        )
    });
    let running = start(&project, &checked(&check, &tasks));
    for id in ids {
        project.release(id);
        wait_until("its check", || {
            project.noted("trees").iter().any(|tree| tree.contains(id))
        });
    }
    let has_run_alone = |name: &str| project.noted("trees").iter().any(|tree| tree == name);
    wait_until("the probes", || {
        has_run_alone("red.txt") && has_run_alone("needy.txt")
    });
    project.release("checks");

    assert_eq!(
        running.wait().states(),
        "base landed, red failed, needy landed"
    );
    assert!(has_run_alone("base.txt needy.txt"));
}

#[test]
fn a_check_that_has_often_passed_beside_itself_is_not_rerun_alone() {
    let project = Project::new();
    project.user_config("workers = 6\ncheck_slots = 6\n");
    let check = format!(
        "if [ $FANOUT_TASK = red ]; then echo >> $NOTES/red; {}; exit 1; fi; echo >> $NOTES/began; {}",
        latch("red$(grep -c ^ $NOTES/red)"),
        latch("$FANOUT_TASK")
    );
    let gated = |id: &str| {
        task(
            id,
            id,
            &format!("{}; echo > {id}", latch(&format!("work-{id}"))),
        )
    };
    let tasks = [
        adds("a"),
        adds("b"),
        adds("c"),
        adds("d"),
        gated("red"),
        gated("slow"),
    ];
    let running = start(&project, &checked(&check, &tasks));
    wait_until("four checks", || project.noted("began").len() == 4);
    for id in ["a", "b", "c", "d"] {
        project.release(id);
    }
    for id in ["a", "b", "c", "d"] {
        project.wait_for(id, "landed");
    }
    project.release("work-red");
    project.wait_at("red1");
    project.release("work-slow");
    project.wait_at("slow");
    project.release("red1");
    // `slow` is built anew without the red slice, and its check runs while the rerun does.
    project.wait_at("red2");
    wait_until("its second check", || project.noted("began").len() >= 6);
    project.release("red2");

    project.wait_for("red", "failed");
    assert_eq!(project.noted("red").len(), 2);
    project.release("slow");
    assert_eq!(running.wait().task("slow")["state"], "landed");
}

#[test]
fn a_red_check_with_many_slices_behind_it_is_rerun_beside_them_and_their_passes_spare_the_run_alone()
 {
    let project = Project::new();
    project.user_config("workers = 5\ncheck_slots = 5\n");
    let check = format!(
        "if [ $FANOUT_TASK = red ] && [ -e red.txt ]; then echo >> $NOTES/red; {}; exit 1; fi; echo >> $NOTES/began; {}",
        latch("red$(grep -c ^ $NOTES/red)"),
        latch("others")
    );
    let later = |id: &str| task(id, id, &format!("{}; echo > {id}", latch("work")));
    let mut tasks = vec![adds("red")];
    tasks.extend(["a", "b", "c", "d"].map(later));
    let running = start(&project, &checked(&check, &tasks));
    project.wait_at("red1");
    project.release("work");
    wait_until("four checks", || project.noted("began").len() == 4);
    project.release("red1");

    project.wait_at("red2");
    wait_until("four beside it", || project.noted("began").len() == 8);
    project.release("others");
    wait_until("their passes", || {
        let journal = project.sh("cat .git/fanout/journal/*.jsonl").stdout;
        journal.matches(r#""passed":true"#).count() == 4
    });
    project.release("red2");
    assert_eq!(
        running.wait().states(),
        "red failed, a landed, b landed, c landed, d landed"
    );
    assert_eq!(project.noted("red").len(), 2);
}

#[test]
fn a_check_that_changes_the_tree_or_runs_out_of_time_on_a_host_is_red() {
    let project = on_big(Project::with(&[(
        "fanout.toml",
        "check_minutes = 0.05\ncheck_retries = 0\n",
    )]));
    let tasks = [
        adds("a") + "verify = 'echo more >> a.txt'\n",
        adds("b") + "verify = 'sleep 600'\n",
    ];
    let ran = project.run(&tasks.concat()).exits(1);
    assert!(
        ran.reason("a").contains("changed tracked files: a.txt"),
        "{ran}"
    );
    assert!(ran.reason("b").contains("ran out of time"), "{ran}");
}
