//! The keys that take a stopped task further.

use super::run;
use crate::support::project::{Project, adds, checked, task};
use crate::support::terminal::{CTRL_Y, TAB};

const INBOX: &str = "\x0f";

fn with_worker(script: &str, config: &str) -> Project {
    let project = Project::with(&[("broken", "")]);
    project.user_config(&format!(
        "{config}\n[profile.script]\ncommand = {script:?}\n[roles]\nworker = 'script'\n"
    ));
    project
}

#[test]
fn one_key_grants_a_request_for_scope() {
    let script =
        "grep -q Granted $FANOUT_PACKET && touch b || echo 'FANOUT_SCOPE: b -- It is needed.'";
    let project = with_worker(script, "verify = 'true'");
    let terminal = run(&project, "[[task]]\nid = 'a'\ngoal = 'Do a'\nwrite = 'a'");
    terminal.wait_for("Plan · main");
    terminal
        .keys(INBOX)
        .wait_for("It asks to write b: It is needed.");
    terminal.keys("1").wait_for("✓ 1 landed");
}

#[test]
fn one_key_accepts_a_task_with_no_change() {
    let project = Project::new();
    let plan = [task("a", "a", "true"), adds("b") + "after = 'a'\n"];
    let terminal = run(&project, &checked("true", &plan));
    terminal.keys(INBOX).wait_for("3 accept as done");
    terminal.keys("3");
    project.wait_for("b", "landed");
}

#[test]
fn a_key_amends_a_task_in_the_editor() {
    let mut project = Project::new();
    project.script(project.root.join("bin/edit"), "sed -i s/false/true/ $1");
    project.env.insert("EDITOR".into(), "edit".into());
    let terminal = run(&project, &(adds("a") + "verify = 'false'"));
    terminal.wait_for("✗ a");
    terminal.keys(TAB).wait_for("A amend");
    terminal.keys("A").wait_for("✓ 1 landed");
}

#[test]
fn on_a_red_branch_one_key_lands_a_slice_and_another_asks_for_a_mend() {
    let project = with_worker("rm broken", "verify = 'echo FAILED; test ! -e broken'");
    let terminal = run(&project, &(adds("a") + &adds("b")));
    for id in ["a", "b"] {
        project.wait_for(id, "failed");
    }
    let inbox = terminal
        .keys(INBOX)
        .wait_for("1 mend the branch · 2 land it all the same");
    assert!(
        inbox.contains("With this task:") && inbox.contains("Without it:"),
        "{inbox}"
    );
    terminal.keys("2").wait_for("✓ 1 landed");
    terminal.keys("1").wait_for("Start 1 task?");
    terminal.keys(CTRL_Y).wait_for("✓ 3 landed");
}
