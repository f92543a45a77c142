//! What one engine kept off the state branch is not put there by a later one that lacks the variable.

use serde_json::json;

use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::{Project, adds, checked, task};

const KEY: &str = "plain words of no shape";
const PUSH: &str = "push = true\n";

fn with_key() -> Project {
    let mut project = Project::new();
    project.add_origin();
    project.user_config(PUSH);
    project.env.insert("DEPLOY_TOKEN".into(), KEY.into());
    project
}

/// Has a fresh engine, started without the variable, write and push the state branch.
fn write_without_key(project: &mut Project) {
    project.wait_for_no_engine();
    project.env.remove("DEPLOY_TOKEN");
    project.run(&checked("true", &[adds("later")])).ok();
    project.wait_for_no_engine();
}

/// Every commit that the remote has, with its diff.
#[track_caller]
fn pushed(project: &Project) -> String {
    let pushed = project.git(&["-C", "../origin", "log", "-p", "-m", "--all"]);
    assert!(pushed.contains("`later` Do later | landed"), "{pushed}");
    assert!(!pushed.contains("plain words"), "{pushed}");
    pushed
}

/// Makes the journal as version 0.2.0 wrote it, which redacted nothing there and noted no secret.
fn unredact_journal(project: &Project) {
    project.wait_for_no_engine();
    let path = ".git/fanout/journal/000001.jsonl";
    let plain = project.read(path).replace("[redacted]", KEY);
    let plain = plain.replace(&format!(r#","secret_values":["{KEY}"]"#), "");
    assert!(plain.contains(KEY) && !plain.contains("secret_values"));
    project.write(path, plain);
}

#[test]
fn a_failure_an_answer_and_a_command_stay_redacted_though_the_journal_has_them_plain() {
    let mut project = with_key();
    let answer = "[[task]]\nid = 'look'\nkind = 'explore'\ngoal = 'Look'\nrun = 'echo it is $DEPLOY_TOKEN.'\n";
    let tasks = [
        task(
            "prints",
            "a",
            "echo $DEPLOY_TOKEN and $DEPLOY_TOKEN; exit 1",
        ),
        task(
            "long",
            "b",
            "for n in $(seq 20); do echo $DEPLOY_TOKEN $(seq 30) $DEPLOY_TOKEN; done; exit 1",
        ),
        task("holds", "c", &format!("false {KEY}")),
        answer.to_owned(),
    ];
    project
        .run(&checked(&format!("true {KEY}"), &tasks))
        .exits(1);
    unredact_journal(&project);

    write_without_key(&mut project);
    project.fanout(&["retry", "holds"]).exits(1);
    project.fanout(&["discard", "prints"]).ok();
    project.wait_for_no_engine();
    let pushed = pushed(&project);
    for text in [
        "[redacted] and [redacted]",
        "false [redacted]",
        "it is [redacted].",
    ] {
        assert!(pushed.contains(text), "{text}: {pushed}");
    }
    assert!(
        !project
            .fanout(&["handoff", "--json"])
            .ok()
            .text()
            .contains(KEY)
    );
}

#[test]
fn a_standing_instruction_stays_redacted_and_single() {
    let server = ModelServer::start(|request| match request.step {
        0 => Reply::call("remember", json!({"text": format!("Log in with {KEY}")})),
        _ => Reply::text("Noted."),
    });
    let mut project = with_key();
    project.user_config(&(PUSH.to_owned() + &server.config("openai-chat", &["coordinator"])));
    project.fanout(&["ask", "Remember", "--yes"]).ok();
    project.run(&checked("true", &[adds("a")])).ok();
    unredact_journal(&project);

    write_without_key(&mut project);
    project.fanout(&["resume", "--yes"]).ok();
    pushed(&project);
    let page = project.git(&["show", "fanout/state:STATE.md"]);
    assert_eq!(page.matches("Log in with").count(), 1, "{page}");
    let journal = project.read(".git/fanout/journal/000001.jsonl");
    assert_eq!(journal.matches("\"remembered\"").count(), 1);
}

/// Its saved work holds whatever `$NOTES/text` does, and its check is red.
fn save_a_key(project: &Project) {
    project.write(project.notes.join("text"), KEY);
    let script = "cat $NOTES/text > a.txt; mktemp -u >> a.txt";
    project
        .run(&checked("false", &[task("a", "a.txt", script)]))
        .exits(1);
    project.wait_for_no_engine();
    assert!(project.saved("a.txt")[0].contains(KEY));
}

#[test]
fn withheld_work_stays_behind_and_so_does_work_that_goes_on_from_it() {
    let mut project = with_key();
    save_a_key(&project);
    write_without_key(&mut project);
    project.status().says("The saved work of a holds a key");
    project.fanout(&["retry", "a"]).exits(1);
    project.wait_for_no_engine();
    pushed(&project);

    project.env.insert("DEPLOY_TOKEN".into(), KEY.into());
    project.write(project.notes.join("text"), "harmless");
    project.fanout(&["retry", "a"]).exits(1);
    project.wait_for_no_engine();
    assert!(pushed(&project).contains("+harmless"));
}

#[test]
fn work_that_was_saved_before_push_was_set_is_withheld_too() {
    let mut project = with_key();
    project.user_config("");
    save_a_key(&project);
    let harmless = task("b", "b.txt", "echo harmless > b.txt");
    project.run(&checked("false", &[harmless])).exits(1);
    project.user_config(PUSH);
    write_without_key(&mut project);
    assert!(pushed(&project).contains("+harmless"));
}

#[test]
fn work_that_the_last_release_withheld_stays_behind() {
    let mut project = with_key();
    save_a_key(&project);
    // That release marked nothing in the record.
    let script = "git worktree add -q ../state fanout/state && cd ../state && plan=$(ls plans/*) && \
                  sed -E 's/,\"screened\":true,\"withheld\":\"[0-9a-f]+\"//' $plan > ../plain && \
                  cp ../plain $plan && git commit -qam Unmark && cd ../repo && git worktree remove ../state";
    project.sh(script).ok();
    write_without_key(&mut project);
    pushed(&project);
}
