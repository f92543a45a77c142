//! A pull request's title and text.

use serde_json::json;

use super::{as_read, on_topic};
use crate::support::forge::Forge;
use crate::support::model_server::{Reply, Request};
use crate::support::project::{Project, adds, checked, task};
use crate::support::scene::{CHAT, Scene, writes_its_file};

const TEMPLATE: &str = "## Description\r\n<!-- What and why? -->\r\n\r\nFixes #\r\n\r\n## Testing\r\n\r\n## Checklist\r\n- [ ] I read the guide\r\n";

#[test]
fn it_follows_the_template_closes_its_issue_and_keeps_a_persons_edits() {
    for (host, path) in [
        (
            Forge::github as super::Host,
            ".github/PULL_REQUEST_TEMPLATE.md",
        ),
        (Forge::gitlab, ".gitlab/merge_request_templates/Default.md"),
    ] {
        let project = Project::with(&[(path, TEMPLATE)]);
        let forge = on_topic(&project, host);
        let a = adds("a").replace("'Do a'", "\"Add a\\n\\nThe `loader` needs it, says @all.\"");
        let b = adds("b") + "closes = 'issue:7'\n";
        let goal = "goal = 'Load both files. Users asked for it.'\n";
        project
            .run(&(goal.to_owned() + &checked("true", &[a, b + "after = 'a'\n"])))
            .ok();
        project.commit(&[("mine", "")]);
        project.fanout(&["pr", "--draft"]).ok();
        let pull = &forge.pulls()[0];
        assert!(
            pull["title"] == "Load both files" && pull["draft"] == true,
            "{pull}"
        );
        insta::allow_duplicates! {
            insta::assert_snapshot!(as_read(&forge.body(1)).replace('\u{2060}', "~"), @r"
            ## Description
            <!-- What and why? -->

            Load both files. Users asked for it.

            - **Add a**

              The `loader` needs it, says @~all.

              Made by running:

              ```
              echo a > a.txt
              ```

            - **Do b**

              Made by running:

              ```
              echo b > b.txt
              ```

            - Add files

            Closes #7

            ## Testing

            <details>
            <summary>Checks: 2 commits passed, 1 commit not checked by fanout</summary>

            | task | commit | evidence | cost |
            |---|---|---|---|
            | `a` Add a | COMMIT | `true` passed | $0.00 |
            | `b` Do b | COMMIT | `true` passed | $0.00 |

            ### Cost

            These commits called no model.

            </details>

            ## Checklist
            - [ ] I read the guide
            ");
        }

        let edit = |from: &str, to: &str| {
            let body = forge.body(1).replace(from, to).replace('\n', "\r\n");
            forge.edit(1, |pull| pull["body"] = body.replace("\r\r", "\r").into());
        };
        edit("[ ] I read", "[x] I read");
        project.run(&checked("true", &[adds("c")])).ok();
        project.fanout(&["pr"]).ok().says("Updated the text");
        let body = forge.body(1);
        assert!(
            body.contains("[x] I read") && body.contains("**Do c**"),
            "{body}"
        );

        edit("Users asked", "Everyone asked");
        project.run(&checked("true", &[adds("d")])).ok();
        project.fanout(&["pr"]).ok().says("as they were: summary.");
        let body = forge.body(1);
        assert!(
            body.contains("Everyone asked") && body.contains("| `d` Do d |"),
            "{body}"
        );
        assert_eq!(forge.pulls().len(), 1);
    }
}

#[test]
fn the_title_is_one_subject_or_the_goal_or_two_subjects() {
    let project = Project::new();
    project.commit(&[(
        "fanout.toml",
        "[commit]\nsubject = 'feat: {{ title | lower }}'\n",
    )]);
    let title = |branch: &str, plan: String| {
        project.git(&["switch", "-qc", branch, "main"]);
        project.run(&plan).ok();
        project.fanout(&["pr", "--print", "--json"]).ok().json()["title"].take()
    };
    let both =
        |a: &str, b: &str| checked("true", &[adds(a), adds(b) + &format!("after = '{a}'\n")]);
    let goal = "goal = 'Fill the shelf.'\n";
    assert_eq!(
        title("one", goal.to_owned() + &checked("true", &[adds("a")])),
        "feat: do a"
    );
    assert_eq!(title("two", both("b", "c")), "feat: do b and do c");
    assert_eq!(
        title("goal", goal.to_owned() + &both("d", "e")),
        "feat: fill the shelf"
    );
}

#[test]
fn a_slice_and_its_revert_are_in_neither_the_title_nor_the_summary() {
    let project = Project::new();
    project.git(&["switch", "-qc", "topic"]);
    project.run(&checked("true", &[adds("a"), adds("b")])).ok();
    project.fanout(&["revert", "b"]).ok();
    let pull = project.fanout(&["pr", "--print", "--json"]).ok().json();
    assert_eq!(pull["title"], "Do a");
    let (summary, _) = pull["body"]
        .as_str()
        .unwrap()
        .split_once("<details>")
        .unwrap();
    assert!(!summary.contains("Do b"), "{summary}");
}

#[test]
fn an_issue_with_a_task_left_stays_open_and_a_template_can_be_named() {
    let project = Project::with(&[(".github/PULL_REQUEST_TEMPLATE/bug.md", "## The bug\n")]);
    project.git(&["switch", "-qc", "topic"]);
    let tasks = [adds("a"), task("b", "b", "false")].map(|task| task + "closes = 'issue:7'\n");
    project.run(&checked("true", &tasks)).exits(1);
    let body = project.fanout(&["pr", "--print"]).ok().stdout;
    assert!(
        body.contains("Part of #7") && !body.contains("Closes") && !body.contains("The bug"),
        "{body}"
    );
    let with = |name| project.fanout(&["pr", "--print", "--template", name]);
    with("bug").ok().says("## The bug");
    with("feature").exits(2).says("The repository has bug.");
}

/// It proposes one task, named after the branch in the request, and passes the issue on only if it is told to.
fn plans(request: &Request) -> Reply {
    if request.model != "coordinator" {
        return writes_its_file(request).costing(0.01);
    }
    let Some((_, rest)) = request.last().split_once("Write for ") else {
        return Reply::text("Done").costing(0.0);
    };
    let id = &rest[..1];
    let read = Vec::from_iter(rest.contains("pass it on").then_some("@issue:7"));
    let task = json!({"id": id, "goal": "Write", "write": ["src/"], "verify": [format!("grep -q ok src/{id}")], "read": read});
    let cost = if id == "a" { 0.25 } else { 0.5 };
    Reply::call("propose_tasks", json!({"tasks": [task]})).costing(cost)
}

#[test]
fn an_attached_issue_is_closed_unless_it_was_only_mentioned() {
    let scene = Scene::new(CHAT, &["worker", "coordinator"], plans)
        .program("gh", r#"echo '{"title": "Crash"}'"#);
    for (branch, request, closes) in [
        ("a", &["--issue", "7", "Write for a"][..], true),
        ("b", &["Write for b, see @issue:7 and pass it on"], true),
        ("c", &["Write for c, unlike @issue:7"], false),
    ] {
        scene.git(&["switch", "-qc", branch, "main"]);
        scene.fanout(&[&["ask", "--yes"], request].concat()).ok();
        let body = scene.fanout(&["pr", "--print"]).ok().stdout;
        assert_eq!(body.contains("\nCloses #7\n"), closes, "{body}");
    }
}

#[test]
fn each_branch_is_billed_its_own_planning() {
    let scene = Scene::new(CHAT, &["worker", "coordinator"], plans);
    for branch in ["a", "b"] {
        let request = format!("Write for {branch}");
        scene
            .fanout(&["ask", "--yes", "--branch", branch, &request])
            .ok();
    }
    scene.wait_for_no_engine();
    let page = scene.git(&["show", "fanout/state:STATE.md"]);
    for (branch, cost) in [("a", "$0.27"), ("b", "$0.52")] {
        let body = scene.ok(&["pr", "--print", "--branch", branch]);
        let costs = body.lines().find(|line| line.starts_with("These commits"));
        let costs = Vec::from_iter(costs.unwrap().split(' ').filter(|it| it.starts_with('$')));
        assert_eq!(costs, ["$0.02.", &format!("{cost}.")]);
        assert!(page.contains(&format!("tokens, {cost}.")), "{page}");
    }
}

#[test]
fn slices_that_landed_on_the_base_keep_their_records_on_a_branch_made_afterwards() {
    let project = Project::new();
    let forge = Forge::github(&project);
    let plan = checked("true", &[adds("a") + "closes = 'issue:7'\n"]);
    project.run(&plan).ok();
    project.fanout(&["pr"]).exits(2).says("git switch -c");
    project.git(&["switch", "-qc", "topic"]);
    project.fanout(&["pr"]).ok();
    assert!(forge.pulls()[0]["branch"] == "topic" && forge.body(1).contains("Closes #7"));
}
