//! The `notify` command.

use serde_json::Value;

use crate::support::project::{Project, adds, checked, latch, task, wait_until};

const NOTE: &str = r#"cat > $NOTES/$FANOUT_EVENT.json; echo "$FANOUT_EVENT $FANOUT_MESSAGE$OPENAI_API_KEY" >> $NOTES/told"#;

fn notifying(command: &str) -> Project {
    let mut project = Project::new();
    project
        .env
        .insert("OPENAI_API_KEY".into(), "a-provider-key".into());
    project.user_config(&format!(
        "check_retries = 0\nnotify = {}\n",
        Value::from(command)
    ));
    project
}

#[track_caller]
fn told(project: &Project, count: usize) -> Vec<String> {
    wait_until("the notices", || project.noted("told").len() >= count);
    project.noted("told")
}

#[test]
fn a_card_a_failure_and_the_end_are_told_with_nobody_attached() {
    let project = notifying(NOTE);
    let fails = task(
        "b",
        "b",
        &format!("{}; echo '$(touch x) a-provider-'key; false", latch("b")),
    );
    let plan = project.plan(&checked(
        "true",
        &[adds("a"), fails, adds("c") + "after = 'b'\n"],
    ));
    let card = project.fanout(&["run", plan, "--json"]).request("batch");
    assert_eq!(
        told(&project, 1),
        ["needs_you repo (main): A batch of 3 tasks waits for approval."]
    );

    project.fanout(&["approve", &card]).ok();
    project.wait_for("a", "landed");
    project.release("b");
    let told = told(&project, 3);
    assert!(
        told[1].starts_with("failed repo (main): b failed: ")
            && told[1].contains("$(touch x) [redacted]"),
        "{told:?}"
    );
    assert_eq!(
        told[2..],
        ["settled repo (main): Finished: 1 landed, 1 failed, 1 blocked."]
    );
    project.wait_for_no_engine();
    let given: Value = project
        .read(project.notes.join("settled.json"))
        .parse()
        .unwrap();
    assert_eq!(given["tasks"], project.status().json()["tasks"]);
}

#[test]
fn a_command_that_hangs_holds_up_neither_the_work_nor_the_engines_end() {
    let project = notifying(&format!("{}; {NOTE}", latch("notify")));
    let waits = task("b", "b", &format!("{}; echo b > b", latch("b")));
    let plan = project.plan(&checked("true", &[task("a", "a", "false"), waits]));
    let run = project.spawn(&["run", plan, "--yes"]);
    project.wait_at("notify");
    project.release("b");
    run.wait().exits(1);
    project.wait_for_no_engine();
    assert_eq!(project.slices("main"), ["b"]);
    assert!(project.noted("told").is_empty());

    project.release("notify");
    let told = told(&project, 2);
    assert!(
        told[0].starts_with("failed") && told[1].starts_with("settled"),
        "{told:?}"
    );
}

#[test]
fn a_held_slice_needs_you_and_a_command_that_fails_is_a_warning() {
    let project = notifying(&format!("{NOTE}; echo no display; exit 3"));
    project.commit(&[("fanout.toml", "hold = true\n")]);
    let waits = task("b", "b", &latch("b"));
    let run = project.spawn(&[
        "run",
        project.plan(&checked("true", &[adds("a"), waits])),
        "--yes",
    ]);
    run.wait_to_say("The `notify` command failed: it ended with status 3. no display");
    let told = told(&project, 1);
    assert!(
        told.len() == 1 && told[0].starts_with("needs_you repo (main): a needs you: "),
        "{told:?}"
    );
}

#[test]
fn a_repository_can_not_set_it() {
    let project = Project::with(&[("fanout.toml", "notify = 'touch x'\n")]);
    let ran = project.run(&checked("true", &[adds("a")])).exits(2);
    ran.says("can't set `notify`");
}
