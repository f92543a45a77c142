//! Reds that are the fault of another check, or of the machine.

use super::{for_worker, with_worker};
use crate::support::project::{Project, adds};

const IDS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
/// Holds the database for a while, and fails if another has it. A run that is cut short lets go of it.
const USES_DATABASE: &str = r#"exec 9> $NOTES/db
perl -e 'open(DB, ">&=9"); flock(DB, 6) or exit 1' || { echo clash >> $NOTES/clashes; exit 1; }
sleep 0.3"#;

fn eight_slices(verify: &str) -> (Project, crate::support::project::Ran) {
    let config = format!("workers = 8\ncheck_slots = 4\nverify = [{verify}]");
    let project = Project::with(&[("fanout.toml", &config)]);
    project.script(project.root.join("bin/db-test"), USES_DATABASE);
    let ran = project.run(&IDS.map(adds).concat()).ok();
    (project, ran)
}

#[test]
fn checks_with_one_lock_never_meet() {
    let (project, ran) =
        eight_slices("{ run = 'db-test', lock = 'db' }, { run = 'db-test again', lock = 'db' }");
    assert!(project.noted("clashes").is_empty());
    assert_eq!(ran.json()["warnings"], serde_json::json!([]));
}

#[test]
fn a_red_that_passes_alone_lands_and_its_check_runs_alone_from_then_on() {
    let project = Project::with(&[(
        "fanout.toml",
        "workers = 8\ncheck_slots = 4\nverify = 'db-test'",
    )]);
    // The first run waits for a clash, so that there is one however slow the machine is.
    let script = USES_DATABASE.replace(
        "sleep 0.3",
        "until [ -e $NOTES/clashes ]; do sleep 0.05; done; sleep 0.1",
    );
    project.script(project.root.join("bin/db-test"), &script);
    let ran = project.run(&IDS.map(adds).concat()).ok().says("`lock`");
    assert!(ran.tasks().iter().all(|task| task["attempts"] == 1));

    let clashes = project.noted("clashes").len();
    project.run(&["i", "j", "k", "l"].map(adds).concat()).ok();
    assert_eq!(project.noted("clashes").len(), clashes);
}

#[test]
fn the_machines_fault_costs_no_fix_round_and_one_command_carries_on() {
    for (fault, cause) in [
        ("no-such-tool", "The program `no-such-tool` is not on PATH"),
        (
            "echo \"touch: cannot touch '/opt/x': Permission denied\"; exit 1",
            "denied a path",
        ),
        ("kill -9 $$", "as happens when memory runs out"),
        (
            "echo 'write error: No space left on device'; exit 1",
            "A disk is full",
        ),
        (
            "echo 'getaddrinfo ENOTFOUND registry.npmjs.org'; exit 1",
            "registry.npmjs.org could not be reached",
        ),
    ] {
        let project = with_worker("touch $FANOUT_TASK", "verify = 'suite'");
        project.script(project.root.join("bin/suite"), fault);
        let plan = [
            for_worker("a", &["a"], "true"),
            for_worker("b", &["b"], "true"),
            for_worker("c", &["c"], "true") + "after = 'a'",
        ];
        let ran = project.run(&plan.concat()).exits(1);
        assert_eq!(ran.states(), "a failed, b failed, c blocked");
        let reason = ran.reason("b");
        assert!(
            reason.contains("machine's fault") && reason.contains(cause),
            "{reason}"
        );
        project.fanout(&["land", "a"]).exits(2);

        project.script(project.root.join("bin/suite"), "true");
        project.sh(ran.task("a")["next"].as_str().unwrap()).ok();
        assert_eq!(
            (project.slices("main").len(), project.noted("work").len()),
            (3, 3)
        );
    }
}

#[test]
fn a_missing_program_in_a_tasks_own_check_is_the_machines_fault_too() {
    let project = with_worker("touch a", "");
    let ran = project
        .run(&for_worker("a", &["a"], "test -e a && no-such-tool"))
        .exits(1);
    assert!(ran.reason("a").contains("machine's fault"), "{ran}");
    assert_eq!(project.noted("work").len(), 1);
}

#[test]
fn the_same_words_are_the_slices_fault_where_the_branch_does_not_show_them() {
    let script = "if grep -q 'not found' $FANOUT_PACKET; then echo 'echo b' > lib.sh; else echo 'ecoh b' > lib.sh; fi";
    let project = with_worker(script, "verify = 'sh suite.sh'");
    project.commit(&[("suite.sh", ". ./lib.sh\n"), ("lib.sh", "echo a\n")]);
    let ran = project.run(&for_worker("a", &["lib.sh"], "true")).ok();
    assert_eq!(ran.task("a")["attempts"], 2);
}

#[test]
fn one_command_carries_on_all_the_tasks_whose_setup_failed() {
    let project = Project::with(&[(
        "fanout.toml",
        "setup = 'test -e $NOTES/up'\nverify = 'true'",
    )]);
    let ran = project.run(&["a", "b", "c"].map(adds).concat()).exits(1);
    project.write(project.notes.join("up"), "");
    project.sh(ran.task("a")["next"].as_str().unwrap()).ok();
    assert_eq!(project.slices("main").len(), 3);
}
