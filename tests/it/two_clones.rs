//! Two clones that push to one remote, and both want the same task.

use serde_json::json;

use crate::support::project::{Project, Ran, adds, checked, latch, task, wait_until};

const PUSH: &str = "push = true\n";
const CLAIMED: &str = "another clone is working on migrate";
const PLAN: &str = "../plan.toml";

/// It fails until it is mended, then waits at its latch and adds a file with a name of its own.
fn migration() -> String {
    let script = format!(
        "test -e $NOTES/mended || exit 1; {}; echo ran >> $NOTES/ran; mkdir -p db; mktemp db/XXXXXX",
        latch("migrate")
    );
    checked("true", &[task("migrate", "db/", &script)])
}

fn mend(project: &Project) {
    project.write(project.notes.join("mended"), "");
}

fn clone_of(first: &Project) -> Project {
    let clone = Project::cloned(&first.root.join("origin"));
    clone.user_config(PUSH);
    clone.plan(&migration());
    mend(&clone);
    clone
}

/// The clone in which the migration failed, and an up-to-date one. It would pass now in both.
fn after_a_failure() -> (Project, Project) {
    let first = Project::new();
    first.add_origin();
    first.user_config(PUSH);
    first.run(&migration()).exits(1);
    mend(&first);
    let second = clone_of(&first);
    (first, second)
}

/// Starts the migration with this command, and waits until the remote has the claim.
fn take_up(project: &Project, command: &[&str]) {
    let origin = project.git(&["remote", "get-url", "origin"]);
    let claims = || {
        let script = format!("git -C {origin} grep -ho '\"claimed\":[0-9]*' fanout/state");
        project.sh(&script).stdout
    };
    let before = claims();
    project
        .fanout(&[command, &["--yes", "--detach"]].concat())
        .ok();
    project.wait_at("migrate");
    wait_until("the claim", || ![&before, ""].contains(&claims().as_str()));
}

fn finish(project: &Project) {
    project.release("migrate");
    project.wait_for("migrate", "landed");
    project.wait_for_no_engine();
}

fn resume(project: &Project) -> Ran {
    project.fanout(&["resume", "--yes", "--json"])
}

#[test]
fn a_task_that_one_clone_has_taken_up_is_started_by_no_command_in_another() {
    let (first, second) = after_a_failure();
    let third = clone_of(&first);
    let card = third.fanout(&["resume", "--json"]).request("batch");
    take_up(&second, &["resume"]);

    let fresh = clone_of(&first);
    assert!(fresh.status().reason("migrate").contains("Another clone"));
    for clone in [&first, &third, &fresh] {
        resume(clone).exits(2).says(CLAIMED).says("--take-over");
        clone.fanout(&["run", PLAN, "--yes"]).exits(2).says(CLAIMED);
    }
    for clone in [&first, &fresh] {
        clone
            .fanout(&["retry", "migrate", "--yes"])
            .exits(2)
            .says(CLAIMED);
    }
    third.fanout(&["approve", &card]).exits(2).says(CLAIMED);

    finish(&second);
    first
        .fanout(&["retry", "migrate"])
        .exits(2)
        .says("git pull");
    third.fanout(&["approve", &card]).exits(2).says("git pull");
    resume(&third).exits(2).says("git pull");
    resume(&fresh).exits(2).says("git pull");
    for clone in [&first, &third, &fresh] {
        clone
            .fanout(&["run", PLAN, "--yes"])
            .exits(2)
            .says("git pull");
        clone.git(&["pull", "-q"]);
        assert_eq!(resume(clone).ok().states(), "migrate landed");
        assert!(clone.noted("ran").is_empty());
    }
}

#[test]
fn a_retry_and_a_first_run_claim_their_tasks_and_a_teammate_sees_that() {
    let (first, second) = after_a_failure();
    take_up(&first, &["retry", "migrate"]);
    resume(&second).exits(2).says(CLAIMED);

    let first = Project::new();
    first.add_origin();
    let [one, mate] = [clone_of(&first), clone_of(&first)];
    mate.git(&["config", "user.email", "mate@example.com"]);
    take_up(&one, &["run", PLAN]);
    let refused = mate.fanout(&["run", PLAN, "--yes"]).exits(2);
    refused.says(CLAIMED).says("test@example.com");
}

#[test]
fn a_claim_ends_with_its_engine_and_is_made_again_on_resuming() {
    let (first, second) = after_a_failure();
    take_up(&second, &["resume"]);
    second.fanout(&["stop"]).ok();
    second.wait_for_no_engine();

    take_up(&first, &["resume"]);
    resume(&second).exits(2).says(CLAIMED);
    first.fanout(&["stop"]).ok();
    first.wait_for_no_engine();

    take_up(&second, &["resume"]);
    resume(&first).exits(2).says(CLAIMED);
    finish(&second);
    assert_eq!(second.slices("origin/main"), ["migrate"]);
}

#[test]
fn the_task_of_a_clone_that_died_is_taken_over_and_that_clone_then_yields() {
    for command in [&["resume"][..], &["run", PLAN], &["retry", "migrate"]] {
        let (first, second) = after_a_failure();
        take_up(&second, &["resume"]);
        second.kill_engine();

        first
            .fanout(&[command, &["--yes"]].concat())
            .exits(2)
            .says("--take-over");
        take_up(&first, &[command, &["--take-over"]].concat());
        for _ in 0..2 {
            resume(&second).exits(2).says(CLAIMED);
            second.wait_for_no_engine();
        }
        finish(&first);
        assert_eq!(first.slices("origin/main"), ["migrate"], "{command:?}");
    }
}

#[test]
fn a_clone_that_died_carries_on_its_own_task() {
    let (_first, second) = after_a_failure();
    take_up(&second, &["resume"]);
    second.kill_engine();
    second.release("migrate");
    assert_eq!(resume(&second).ok().states(), "migrate landed");
}

#[test]
fn a_claim_holds_up_no_other_work() {
    let (first, second) = after_a_failure();
    let other = task(
        "other",
        "other",
        &format!("{}; touch other", latch("other")),
    );
    let plan = first.plan(&checked("true", &[other]));
    take_up(&second, &["resume"]);

    first.fanout(&["run", plan, "--yes", "--detach"]).ok();
    first.wait_at("other");
    first.fanout(&["stop"]).ok();
    first.release("other");
    assert_eq!(resume(&first).task("other")["state"], "landed");
    assert!(!first.notes.join("migrate.reached").exists());
}

#[test]
fn a_remote_that_cannot_be_reached_is_named_and_stops_nothing() {
    let (first, second) = after_a_failure();
    first.sh("mv ../origin ../gone").ok();
    second.release("migrate");
    let card = second.fanout(&["resume"]).exits(1);
    card.says("Another clone may be working")
        .says("could not reach origin");
    resume(&second).ok().says("main is not pushed");
    assert_eq!(second.slices("main"), ["migrate"]);
}

#[test]
fn without_push_nothing_connects_and_the_card_says_what_was_last_fetched() {
    let (first, second) = after_a_failure();
    take_up(&second, &["resume"]);
    let quiet = clone_of(&first);
    quiet.script(
        "../bin/git-remote-noting",
        "echo asked >> $NOTES/remote; exit 1",
    );
    quiet.git(&["remote", "set-url", "origin", "noting::origin"]);
    quiet.fanout(&["preview", PLAN]).ok();

    quiet.user_config("");
    quiet.release("migrate");
    let card = quiet.fanout(&["resume"]).exits(1);
    card.says("last fetched, another clone was working on migrate");
    resume(&quiet).ok();
    quiet.fanout(&["run", PLAN, "--yes"]).ok();
    assert!(quiet.noted("remote").is_empty());

    quiet.user_config(PUSH);
    resume(&quiet);
    assert!(!quiet.noted("remote").is_empty());
}

#[test]
fn status_names_a_task_that_landed_twice_until_one_slice_is_reverted() {
    for pull in ["--rebase", "--no-rebase"] {
        let (first, second) = after_a_failure();
        first.user_config("");
        second.user_config("");
        first.release("migrate");
        second.release("migrate");
        first.fanout(&["retry", "migrate"]).ok();
        resume(&second).ok();
        first.git(&["push", "-q", "origin", "main", "fanout/state"]);
        second.git(&["pull", "-q", "--no-edit", pull]);
        second.git(&["push", "-q", "origin", "main"]);
        first.git(&["pull", "-q"]);

        for clone in [&first, &second, &clone_of(&first)] {
            let status = clone.fanout(&["status"]).ok();
            status.says("`migrate` has landed twice on main");
        }
        let warning = second.status().json()["warnings"][0].to_string();
        second
            .sh(&format!("{} --no-edit", warning.split('`').nth(3).unwrap()))
            .ok();
        let status = second.status();
        assert_eq!(status.json()["warnings"], json!([]));
        assert_eq!(status.states(), "migrate landed");
    }
}

#[test]
fn a_task_that_was_repeated_on_purpose_is_no_double() {
    let project = Project::new();
    let append = task("a", "a.txt", "echo a >> a.txt");
    let flash = task("b", "b.txt", "echo b >> b.txt") + "operator = './flash'\n";
    project
        .run(&checked("true", &[append.clone(), flash, adds("c")]))
        .ok();
    project.fanout(&["approve", "b", "--choice", "failed"]).ok();
    project.fanout(&["retry", "b"]).ok();
    let plan = project.plan(&checked("true", &[append]));
    project.fanout(&["run", plan, "--yes", "--again"]).ok();
    project.wait_for_no_engine();
    assert_eq!(project.slices("main").len(), 5);

    let clone = Project::cloned(&project.path);
    assert_eq!(project.status().json()["warnings"], json!([]));
    assert_eq!(clone.status().json()["warnings"], json!([]));
    resume(&clone).ok();
    assert_eq!(clone.status().json()["warnings"], json!([]));

    project.sh("git switch -qc new main~5 && git commit -q --amend -m New && git rebase -q --onto new main~5 main").ok();
    assert_eq!(project.status().json()["warnings"], json!([]));
}
