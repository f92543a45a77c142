//! Commit messages: the template, the width of lines, and hooks that refuse them.

use super::{model_writing, subject, with_config};
use crate::support::project::{Project, adds, checked, task};

fn wanting(project: &Project, pattern: &str) {
    let hook = format!("head -1 $1 | grep -qE '{pattern}' || {{ echo 'Wrong subject'; exit 1; }}");
    project.script(".git/hooks/commit-msg", &hook);
}

fn long_check() -> String {
    format!("true {} {}", "word ".repeat(30), "x".repeat(150))
}

#[test]
fn the_template_words_slices_and_reverts() {
    let template =
        "[commit]\nsubject = \"{{ branch }}/{{ id }}: {{ title | lower }}\\nSigned-off-by: Me\"\n";
    let project = with_config(template, &[]);
    project.user_config("[commit]\nsubject = 'mine: {{ title }}'\n");
    project.run(&checked("true", &[adds("a")])).ok();
    assert_eq!(subject(&project), "main/a: do a");
    let signed = ["log", "-1", "--format=%(trailers:key=Signed-off-by)"];
    assert_eq!(project.git(&signed), "Signed-off-by: Me");

    project.commit(&[("fanout.toml", "")]);
    project.fanout(&["revert", "a", "--yes"]).ok();
    assert_eq!(subject(&project), "mine: Revert \"main/a: do a\"");
}

#[test]
fn a_template_that_cannot_work_is_refused_with_its_line() {
    for template in [
        "{{ titel }}",
        "{{ title",
        " ",
        "{% for x in title %}x{% endfor %}",
    ] {
        let project = with_config(&format!("[commit]\nsubject = '{template}'\n"), &[]);
        let ran = project.run(&checked("true", &[adds("a")])).exits(2);
        ran.says("fanout.toml:2").says("commit.subject");
    }
}

#[test]
fn long_titles_ids_and_checks_fit_100_columns_and_are_read_back_whole() {
    let project = Project::new();
    let id = "i".repeat(100);
    let title = format!("title = '{}'\n", "long ".repeat(35));
    let plan = checked(&long_check(), &[task(&id, "a", "echo a >> a") + &title]);
    project.run(&plan).ok();
    let message = project.git(&["log", "-1", "--format=%B"]);
    assert!(
        message.lines().all(|line| line.chars().count() <= 100),
        "{message}"
    );

    project.wait_for_no_engine();
    project.git(&["branch", "-D", "fanout/state"]);
    let clone = Project::cloned(&project.path);
    assert_eq!(clone.run(&plan).ok().states(), format!("{id} landed"));
    assert_eq!(clone.read("a"), "a\n");
    clone.fanout(&["revert", &id, "--yes"]).ok();
    assert!(!clone.path.join("a").exists());
}

#[test]
fn a_refused_subject_is_mended_with_no_model_call() {
    for (recent, branch, pattern, mended) in [
        ("Plain", "x", "^(feat|fix): [a-z]", "feat: do a"),
        ("[core] Earlier", "x", "^\\[[a-z]+\\] ", "[core] Do a"),
        (
            "OLD-1 Earlier",
            "ABC-12-x",
            "^[A-Z]+-[0-9]+ ",
            "ABC-12 Do a",
        ),
    ] {
        let project = Project::new();
        project.git(&["switch", "-qc", branch]);
        project.git(&["commit", "-q", "--allow-empty", "-m", recent]);
        wanting(&project, pattern);
        let (server, plan) = model_writing(&project, "a.txt", "a\n");
        project.run(&plan).ok();
        assert_eq!(subject(&project), mended);
        assert_eq!(server.requests().len(), 2);
    }
}

#[test]
fn a_subject_that_cannot_be_mended_is_put_to_the_user() {
    let project = Project::new();
    wanting(&project, "#[0-9]+");
    let (server, plan) = model_writing(&project, "a.txt", "a\n");
    let ran = project.run(&plan).exits(1);
    assert_eq!(ran.states(), "a needs_you");
    let reason = ran.reason("a");
    assert!(
        reason.contains("Wrong subject") && reason.contains("fanout approve a"),
        "{ran}"
    );

    project.fanout(&["approve", &ran.request("subject"), "No number"]);
    crate::support::project::wait_until("the second request", || {
        project.status().reason("a").contains("`No number`")
    });
    project.fanout(&["approve", "a", "Do a, for #7"]).ok();
    project.wait_for("a", "landed");
    assert_eq!(subject(&project), "Do a, for #7");
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_hook_takes_a_ticket_from_the_branchs_name() {
    let project = Project::new();
    project.git(&["switch", "-qc", "feature/ABC-12"]);
    let hook = "ticket=$(git rev-parse --abbrev-ref HEAD | grep -oE '[A-Z]+-[0-9]+') || exit 1
                message=$(cat $1); echo \"$ticket $message\" > $1";
    project.script(".git/hooks/prepare-commit-msg", hook);
    project.run(&checked("true", &[adds("a")])).ok();
    assert_eq!(subject(&project), "ABC-12 Do a");
}

#[test]
fn a_commit_of_late_ticks_follows_the_template() {
    let config = "verify = 'true'\n[commit]\nsubject = 'chore: {{ title }}'\n";
    let list = "- [ ] T1 Write `a.txt`\n";
    let project = with_config(config, &[("tasks.md", list)]);
    let (_server, _) = model_writing(&project, "a.txt", "a\n");
    wanting(&project, "^chore: [a-z]");
    project.write("tasks.md", format!("# Mine\n\n{list}"));
    project.fanout(&["run", "tasks.md", "--yes"]).ok();
    project.git(&["commit", "-qam", "chore: mine"]);
    project.fanout(&["resume", "--yes"]).ok();
    crate::support::project::wait_until("the tick", || {
        subject(&project).starts_with("chore: tick")
    });
}

#[test]
#[ignore = "needs commitlint"]
fn slow_a_listed_task_a_long_check_and_a_revert_pass_commitlint() {
    let config = format!("verify = '{}'\n", long_check());
    let list = format!("- [ ] T1 Write `a.txt`, {}and end.\n", "go on, ".repeat(20));
    let project = with_config(&config, &[("tasks.md", &list)]).with_tools(&["commitlint", "node"]);
    let program = project.root.join("bin/commitlint").canonicalize().unwrap();
    let rules = program.ancestors().nth(2).unwrap();
    let rules = rules.join("config-conventional/lib/index.js");
    let settings = serde_json::json!({"extends": [rules], "defaultIgnores": false});
    project.commit(&[(".commitlintrc.json", &settings.to_string())]);
    project.script(".git/hooks/commit-msg", "commitlint --edit $1");
    project.sh("git commit --allow-empty -m 'Do it'").exits(1);

    let (server, _) = model_writing(&project, "a.txt", "a\n");
    let ran = project.fanout(&["run", "tasks.md", "--yes", "--json"]).ok();
    let id = ran.tasks()[0]["id"].as_str().unwrap().to_owned();
    project.fanout(&["revert", &id, "--yes"]).ok();
    project.sh("commitlint --from HEAD~2").ok();
    assert_eq!(project.slices("main").len(), 2);
    assert_eq!(server.requests().len(), 2);
}
