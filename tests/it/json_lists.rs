//! Task Master's and Ralph's lists, read, run and ticked in place.

use serde_json::{Value, json};

use crate::lists::config;
use crate::support::project::{Project, Ran};

const TASK_MASTER: &str = include_str!("../tasklists/tasks.json");
const RALPH: &str = include_str!("../tasklists/prd.json");
const LIST: &str = ".taskmaster/tasks/tasks.json";
const STATE: &str = ".taskmaster/state.json";

fn with_list(path: &str, list: &str, held: &str) -> Project {
    let project = Project::with(&[(path, list)]);
    project.user_config(&config(held));
    project
}

fn run(project: &Project, list: &str) -> Ran {
    project.fanout(&["run", list, "--yes", "--json"])
}

/// "ID after IDS" for each task.
fn outline(preview: &Ran) -> Vec<String> {
    let line = |task: Value| {
        let after = task["after"].as_array().unwrap().iter();
        let after: Vec<_> = after.map(|id| id.as_str().unwrap()).collect();
        format!(
            "{} after [{}]",
            task["id"].as_str().unwrap(),
            after.join(" ")
        )
    };
    preview.tasks().into_iter().map(line).collect()
}

/// The list with the first open status after each of these texts done.
fn ticked(list: &str, titles: &[&str]) -> String {
    titles.iter().fold(list.to_owned(), |list, title| {
        let start = list.find(title).unwrap();
        let open = ["\": \"pending\"", "\" : \"pending\"", "\": \"in-progress\""];
        let found = open
            .iter()
            .filter_map(|it| Some((list[start..].find(it)?, it)));
        let (_, status) = found.min().unwrap();
        let done = status
            .replace("pending", "done")
            .replace("in-progress", "done");
        list[..start].to_owned() + &list[start..].replacen(status, &done, 1)
    })
}

#[test]
fn task_masters_subtasks_run_in_order_and_only_statuses_change() {
    let list = format!("\u{feff}{TASK_MASTER}").replace('\n', "\r\n");
    let project = with_list(LIST, &list, "");
    let preview = project
        .fanout(&["preview", LIST, "--json"])
        .ok()
        .says("tasks.json:36: task `4.1` is part of a task that is deferred")
        .says("task `5` depends on `4.1`, which is left out")
        .says("--only picks another: web");
    assert_eq!(
        outline(&preview),
        ["2.1 after []", "2.2 after [2.1]", "3 after [2.1 2.2]"]
    );
    assert_eq!(preview.task("3")["write"], json!(["3.txt"]));
    assert_eq!(
        preview.task("3")["checks"],
        json!(["true", "test -s 3.txt"])
    );

    run(&project, LIST).ok();
    assert_eq!(project.slices("main"), ["2.1", "2.2", "3"]);
    let packet = project.read("2.2.txt");
    assert!(packet.contains("Use no database.") && packet.contains("then restart"));
    let all = ["Store the", "Save them", "Load them", "Search"];
    assert_eq!(project.read(LIST), ticked(&list, &all));
    assert_eq!(
        project.sh(&format!("git show main~2:{LIST}")).stdout,
        ticked(&list, &["Save them"]),
        "a task is ticked with its last subtask, and not before"
    );
    run(&project, LIST)
        .ok()
        .says("has no open task: 4 of 6 tasks done");

    project.fanout(&["revert", "2.1"]).ok();
    assert_eq!(project.read(LIST), ticked(&list, &["Load them", "Search"]));
    assert_eq!(run(&project, LIST).ok().states(), "2.1 landed");
    assert_eq!(project.read(LIST), ticked(&list, &all));
}

#[test]
fn the_current_tag_is_taken_and_only_picks_tags_groups_and_tasks() {
    let project = with_list(LIST, TASK_MASTER, "");
    let only = |ids: &str| project.fanout(&["preview", LIST, "--json", "--only", ids]);
    let web = ["web-1 after []", "web-2 after [web-1]"];
    assert_eq!(outline(&only("web").ok()), web);
    assert_eq!(
        outline(&only("2").ok()),
        ["2.1 after []", "2.2 after [2.1]"]
    );
    assert_eq!(outline(&only("4.1").ok()), ["4.1 after []"]);
    only("3").exits(2).says("which is not done");
    only("api").exits(2).says("Its tags are master, web");

    project.write(STATE, r#"{"currentTag": "web"}"#);
    assert_eq!(
        outline(&project.fanout(&["preview", LIST, "--json"]).ok()),
        web
    );
    assert_eq!(
        outline(&only("1,master-2.1").ok()),
        ["2.1 after []", "web-1 after []"]
    );
    project.write(STATE, r#"{"currentTag": "new"}"#);
    run(&project, LIST)
        .exits(2)
        .says("no task under the tag `new`");
}

#[test]
fn edits_during_a_run_are_followed_within_the_tag_that_it_began_with() {
    let task = |id: u8, status: &str| json!({"id": id, "title": format!("Write b-{id}.txt"), "status": status});
    // One tag is a copy of the other.
    let list = |tasks: Value| {
        let first = json!([task(1, "pending"), task(2, "pending")]);
        json!({"master": {"tasks": first}, "b": {"tasks": tasks}}).to_string()
    };
    let project = with_list(
        LIST,
        &list(json!([task(1, "pending"), task(2, "pending")])),
        "b-1",
    );
    project.write(STATE, r#"{"currentTag": "b"}"#);
    let running = project.spawn(&["run", LIST, "--yes", "--json"]);
    project.wait_at("held");
    project.write(STATE, r#"{"currentTag": "master"}"#);
    let edited = |status| {
        list(json!([
            task(1, status),
            task(2, "cancelled"),
            task(3, status)
        ]))
    };
    project.commit(&[(LIST, &edited("pending"))]);
    project.release("held");
    assert_eq!(running.wait().ok().states(), "b-1 landed, b-3 landed");
    assert_eq!(project.read(LIST), edited("done"));
}

#[test]
fn ralphs_stories_run_by_priority_and_a_stopped_run_is_resumed() {
    let project = with_list("prd.json", RALPH, "US-002");
    assert_eq!(
        outline(&project.fanout(&["preview", "prd.json", "--json"]).ok()),
        ["US-001 after []", "US-002 after [US-001]"]
    );
    project
        .fanout(&["run", "prd.json", "--yes", "--detach"])
        .ok();
    project.wait_at("held");
    project.fanout(&["stop"]).ok();
    project.release("held");
    project.fanout(&["resume", "--yes"]).ok();
    assert_eq!(project.slices("main"), ["US-001", "US-002"]);
    assert_eq!(project.read("prd.json"), RALPH.replace("false", "true"));
    let packet = project.read("US-002.txt");
    for said in ["The book is free again", "Fines come later.", "Lend books"] {
        assert!(packet.contains(said), "{said}\n{packet}");
    }
}

#[test]
fn a_plain_list_outside_the_repository_is_run_once_and_a_missing_status_is_added_inside() {
    let list = r#"{"tasks": [{"id": "a", "title": "Write a.txt"}, {"id": 1.10, "title": "Write 1.10.txt", "status": null}]}"#;
    let project = with_list("tasks.json", list, "");
    run(&project, "tasks.json").ok();
    let done = list.replace("\"a\",", "\"a\", \"status\": \"done\",");
    assert_eq!(project.read("tasks.json"), done.replace("null", "\"done\""));

    let outside =
        r#"[{"description": "Write write-it-txt.txt", "title": "Write it txt", "passes": false}]"#;
    project.write("../list", outside);
    for _ in 0..2 {
        assert_eq!(
            run(&project, "../list").ok().states(),
            "write-it-txt landed"
        );
    }
    assert_eq!(
        (project.noted("ran").len(), project.read("../list").as_str()),
        (3, outside)
    );
}

#[test]
fn what_is_wrong_with_a_json_list_is_named_with_its_line() {
    let project = with_list("README.md", "", "");
    let tasks = |tasks: &str| format!("{{\"tasks\": [\n{tasks}\n]}}");
    let many = vec![r#"{"title": "a"}"#; 10_001].join(",");
    for (list, said) in [
        (String::new(), "tasks.json:1: this is not valid JSON"),
        (
            tasks(r#"{"id": 1, "title": "a"},"#),
            "tasks.json:3: this is not valid JSON",
        ),
        ("[".repeat(100_000), "not valid JSON"),
        (
            r#"{"name": "a package"}"#.into(),
            "tasks.json:1: nothing here reads as a task",
        ),
        (
            tasks(r#"{"label": "build"}"#),
            "tasks.json:2: this task has no title",
        ),
        (
            tasks("7"),
            "tasks.json:2: an object belongs here, and not 7",
        ),
        (
            tasks(r#"{"id": {}, "title": "a"}"#),
            "tasks.json:2: text or a number belongs here",
        ),
        (
            tasks(r#"{"id": 1, "title": "a", "dependencies": [9]}"#),
            "tasks.json:2: task `1` depends on `9`, which is not in the list",
        ),
        (
            tasks("{\"id\": 1, \"title\": \"a\"},\n{\"id\": \"1\", \"title\": \"b\"}"),
            "tasks.json:3: the id `1` is also at tasks.json:2",
        ),
        (
            tasks(
                r#"{"id": 1, "title": "a", "dependencies": [2]}, {"id": 2, "title": "b", "dependencies": [1]}"#,
            ),
            "form a cycle",
        ),
        (
            tasks(r#"{"id": 1, "title": "a", "files": ["../out"]}"#),
            "tasks.json:2: task `1` has a bad `write` entry",
        ),
        (tasks(&many), "more than 10000 tasks"),
    ] {
        project.write("tasks.json", list);
        project
            .fanout(&["preview", "tasks.json"])
            .exits(2)
            .says(said);
    }
}
