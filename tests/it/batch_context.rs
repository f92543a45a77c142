//! A batch runs, is published and is redacted with its own submitter's environment and config, whoever comes later.

use serde_json::json;

use crate::support::model_server::Reply;
use crate::support::project::{
    FANOUT, Project, Ran, Running, adds, checked, latch, task, wait_until,
};
use crate::support::scene::{CHAT, Scene, TASK, shell, steps};

/// Plain words, which no shape gives away.
const SECRET: &str = "correct horse battery";

fn with_secret(project: &Project, args: &[&str]) -> Ran {
    let mut command = project.command(FANOUT, args);
    command.env("DEPLOY_TOKEN", SECRET);
    Running::start(command).wait()
}

fn pushing_project() -> Project {
    let project = Project::new();
    project.add_origin();
    project.user_config("push = true");
    project
}

/// Runs a task from a shell that lacks the secret, and gives all that the remote has of the state branch by then.
fn published_later(project: &Project) -> String {
    project.run(&checked("true", &[adds("later")])).ok();
    let history = project
        .sh("git -C ../origin log -p fanout/state")
        .ok()
        .stdout;
    assert!(history.contains("later"), "{history}");
    history
}

fn journal(project: &Project) -> String {
    project.sh("cat .git/fanout/journal/*.jsonl").ok().stdout
}

#[test]
fn a_secret_that_a_job_prints_is_never_stored_by_this_engine_or_a_later_one() {
    let project = pushing_project();
    project.script(
        ".git/hooks/pre-commit",
        "test ! -e hooked.txt || { echo \"hook: $DEPLOY_TOKEN\"; false; }",
    );
    let explore = "[[task]]\nid = 'answer'\nkind = 'explore'\ngoal = 'Look'\nrun = 'echo \"found $DEPLOY_TOKEN\"'\n";
    // The last of these would be cut in the middle of the secret.
    let plan = [
        task("script", "a", "echo \"using $DEPLOY_TOKEN\"; false"),
        adds("check") + "verify = 'echo \"error: $DEPLOY_TOKEN\"; false'\n",
        adds("hooked") + "verify = 'true'\n",
        explore.to_owned(),
        adds("cut") + "verify = 'printf \"error: %0216d$DEPLOY_TOKEN\" 0; false'\n",
    ];
    let ran = with_secret(
        &project,
        &["run", project.plan(&plan.concat()), "--yes", "--json"],
    );
    assert_eq!(
        ran.states(),
        "script failed, check failed, hooked failed, answer answered, cut failed"
    );
    project.wait_for_no_engine();

    let history = published_later(&project);
    for said in ["using", "error:", "hook:", "found"] {
        assert!(
            history.contains(&format!("{said} [redacted]")),
            "{said}\n{history}"
        );
    }
    assert!(!history.contains("correct h"), "{history}");
    assert!(!journal(&project).contains("correct h"));
}

#[test]
fn a_secret_that_a_worker_reports_is_never_stored() {
    let report = Reply::text(format!("Wrote it with {SECRET}."));
    let scene = Scene::worker(CHAT, steps([shell("mkdir src; echo ok > src/a"), report]));
    with_secret(&scene, &["run", scene.plan(TASK), "--yes"]).ok();

    let journal = journal(&scene);
    assert!(
        journal.contains("Wrote it with [redacted].") && !journal.contains(SECRET),
        "{journal}"
    );
}

#[test]
fn a_secret_that_a_plan_spells_out_stays_off_the_state_branch_when_another_shell_writes_it_first() {
    let project = pushing_project();
    // The branch can't be written while this one is in its way.
    project.git(&["branch", "fanout"]);
    let plan = task(
        "deploy",
        "a",
        &format!("echo '{SECRET}' >> $NOTES/given; false"),
    );
    with_secret(&project, &["run", project.plan(&plan), "--yes"]).exits(1);
    assert_eq!(project.noted("given"), [SECRET]);
    project.wait_for_no_engine();
    project.git(&["branch", "-D", "fanout"]);

    let history = published_later(&project);
    assert!(
        history.contains("echo '[redacted]'") && !history.contains(SECRET),
        "{history}"
    );
}

#[test]
fn a_secret_in_the_config_of_a_retry_stays_off_the_state_branch() {
    let project = pushing_project();
    project.user_config("push = true\nverify = 'false'");
    project.run(&adds("a")).exits(1);
    project.user_config(&format!("push = true\nverify = 'true {SECRET}'"));
    with_secret(&project, &["retry", "a"]).ok();
    project.wait_for_no_engine();
    project.user_config("push = true");

    let history = published_later(&project);
    assert!(
        history.contains("true [redacted]") && !history.contains(SECRET),
        "{history}"
    );
}

#[test]
fn work_that_holds_a_secret_is_not_pushed_from_a_shell_that_lacks_it() {
    let project = pushing_project();
    project.user_config("push = false");
    let plan = task("leak", "a", "echo \"$DEPLOY_TOKEN\" > a; false");
    with_secret(&project, &["run", project.plan(&plan), "--yes"]).exits(1);
    project.wait_for_no_engine();
    project.user_config("push = true");

    published_later(&project);
    let objects = project
        .sh("git -C ../origin cat-file --batch-all-objects --batch")
        .ok();
    assert!(!objects.stdout.contains(SECRET));
    assert_eq!(project.saved("a"), [format!("{SECRET}\n")]);
}

#[test]
fn a_push_that_an_earlier_engine_owes_goes_with_the_next_batch_on_its_branch() {
    let project = pushing_project();
    let plan = checked("true", &[adds("a")]);
    project.sh("mv ../origin ../away").ok();
    project.run(&plan).says("main is not pushed");
    project.wait_for_no_engine();
    project.sh("mv ../away ../origin").ok();

    project.run(&plan).ok();
    for branch in ["main", "fanout/state"] {
        assert_eq!(
            project.git(&["-C", "../origin", "rev-parse", branch]),
            project.git(&["rev-parse", branch])
        );
    }
    assert!(!project.status().text().contains("not pushed"));
}

#[test]
fn a_running_batch_is_pushed_with_its_own_config_and_environment() {
    let project = pushing_project();
    project.script(".git/hooks/pre-push", "echo \"$WHO\" >> $NOTES/pushers");
    let plan = checked(
        "true",
        &[task("first", "a", &format!("{}; touch a", latch("first")))],
    );
    let mut command = project.command(FANOUT, &["run", project.plan(&plan), "--yes"]);
    command.env("WHO", "submitter");
    let running = Running::start(command);
    project.wait_at("first");

    project.user_config("push = false");
    project.git(&["branch", "other"]);
    let other = project.plan(&checked("true", &[adds("second")]));
    project
        .fanout(&["run", other, "--yes", "--detach", "--branch", "other"])
        .ok();
    project.wait_for("second", "landed");
    project.release("first");
    running.wait().ok();
    project.wait_for_no_engine();

    let remote = |script: &str| project.sh(&format!("cd ../origin && {script}")).ok().stdout;
    assert_eq!(
        remote("git for-each-ref --format='%(refname:short)'"),
        "fanout/state\nmain\n"
    );
    assert_eq!(
        remote("git rev-parse main").trim(),
        project.git(&["rev-parse", "main"])
    );
    assert!(remote("git show fanout/state:STATE.md").contains("`first` Do first | landed"));
    assert!(
        project
            .noted("pushers")
            .iter()
            .all(|who| who == "submitter"),
        "{:?}",
        project.noted("pushers")
    );
}

#[test]
fn the_coordinator_is_held_to_the_day_limit_of_whoever_asked_it() {
    let hold = crate::support::model_server::Hold::default();
    let first = Reply::call("plan", json!({})).held(&hold);
    let scene = Scene::new(
        CHAT,
        &["coordinator"],
        steps([first, Reply::text("Nothing is planned.")]),
    );
    let asking = scene.start_asking("What is planned?");
    scene.server.wait_for(1, |_| true);

    let scene = scene.settings("[budget]\nday_usd = 0");
    scene
        .fanout(&[
            "run",
            scene.plan(&checked("true", &[adds("a")])),
            "--yes",
            "--detach",
        ])
        .ok();
    wait_until("the other client's slice", || scene.slices("main") == ["a"]);
    hold.release();
    asking.wait().says("Nothing is planned.");
}
