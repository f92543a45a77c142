//! What a list's tasks get from its groups and its sentences, and `preview` with no model.

use serde_json::{Value, json};

use crate::lists::config;
use crate::support::project::Project;

fn preview(project: &Project, list: &str) -> Vec<Value> {
    project.write("../TASKS.md", list);
    project
        .fanout(&["preview", "../TASKS.md", "--json"])
        .ok()
        .tasks()
}

#[test]
fn a_groups_instructions_reach_its_tasks_and_a_checkpoint_waits_for_all_before_it() {
    let flat = "- [ ] 1. Storage\n  - Use no database\n  - Files: `1.2.txt`\n- [ ] 1.1 Write `1.1.txt`\n- [ ] 1.2 Load the notes\n\
                - [ ] 2. Final checkpoint\n  - Write `2.txt`\n- [ ] 3. Add checkpoint files in `3.txt`\n";
    let indented = flat
        .replace("- [ ] 1.1", "  - [ ] 1.1")
        .replace("- [ ] 1.2", "  - [ ] 1.2");
    for list in [flat, &indented] {
        let project = Project::with(&[("TASKS.md", list)]);
        project.user_config(&config(""));
        let ran = project.fanout(&["run", "TASKS.md", "--yes", "--json"]).ok();
        let after = |id| ran.task(id)["after"].clone();
        assert_eq!(
            [after("1.2"), after("2"), after("3")],
            [json!([]), json!(["1.1", "1.2"]), json!([])]
        );
        let is_told = |id| {
            project
                .read(format!("{id}.txt"))
                .contains("Use no database")
        };
        assert_eq!(["1.1", "1.2", "2"].map(is_told), [true, true, false]);
    }
}

#[test]
fn a_groups_dependencies_and_a_phases_introduction_hold_for_its_tasks() {
    let list = "## Phase 1\n\nKeep it small.\n\n- [ ] 1. Write `1.txt`\n- [ ] 2. Search (depends on 1)\n- [ ] 2.1 Write `2.1.txt`\n";
    let project = Project::with(&[("TASKS.md", list)]);
    project.user_config(&config(""));
    project
        .fanout(&["run", "TASKS.md", "--only", "2"])
        .exits(2)
        .says("task `2.1` depends on `1`");
    project.fanout(&["run", "TASKS.md", "--yes"]).ok();
    assert!(project.read("2.1.txt").contains("Keep it small."));
}

#[test]
fn the_paths_in_a_sentence_are_those_that_a_person_reads() {
    let files = [
        "src/app.py",
        "src/db.py",
        "src/größe.py",
        "src/ui/Button.tsx",
        "src/工具/a.py",
        "文档/说明.md",
        "client/a.js",
        "prod.env",
        "package.json",
        "Jenkinsfile",
        "data/rates.parquet",
    ];
    let project = Project::with(&files.map(|path| (path, "")));
    let cases = [
        ("Read the port from process.env", ""),
        ("Read it from `process.env` in src/app.py", "src/app.py"),
        (
            "Use `import.meta.env`, settings.env, res.json, payload.json() and mutex.lock",
            "",
        ),
        (
            "Parse payload.json with Node.js, chart.js and React/Next.js",
            "",
        ),
        (
            "Mend the client/server and test/debug split, as on example.com/a.html",
            "",
        ),
        ("Update prod.env and package.json", "prod.env package.json"),
        (
            "Create local.env and put the rest in rates.json",
            "local.env rates.json",
        ),
        (
            "Update `Jenkinsfile`, data/rates.parquet and data/new.parquet",
            "Jenkinsfile data/rates.parquet data/new.parquet",
        ),
        ("Mend Button.tsx", "src/ui/Button.tsx"),
        ("Mend ui/Button.tsx, like src/db.py", "src/ui/Button.tsx"),
        ("Create app.py and lib/new.rs", "app.py lib/new.rs"),
        ("在src/app.py中添加日志", "src/app.py"),
        (
            "修改src/app.py和src/new.py，然后测试",
            "src/app.py src/new.py",
        ),
        ("在src/utils中添加日志", "src/utils"),
        ("在src/工具下添加日志", "src/工具"),
        ("更新文档/说明.md中的例子", "文档/说明.md"),
        ("创建src/数据.py文件", "src/数据.py"),
        ("从process.env读取端口", ""),
        ("「src/db.py」のログとmain.goを直す", "src/db.py main.go"),
        ("src/db.py를 수정", "src/db.py"),
        ("src/ui에서 수정", "src/ui"),
        (
            "Ändere src/größe.py und die src/maße.py-Datei",
            "src/größe.py src/maße.py",
        ),
        (
            "Mend src/app.py's logs—and «src/db.py»…",
            "src/app.py src/db.py",
        ),
        ("Create the page 指南/安装.md", "指南/安装.md"),
    ];
    let line = |(at, (text, _)): (usize, &(&str, &str))| format!("- [ ] T{at} {text}\n");
    let list: String = cases.iter().enumerate().map(line).collect();
    let tasks = preview(&project, &list);
    assert_eq!(tasks.len(), cases.len());
    let wrong = tasks
        .iter()
        .zip(cases)
        .filter_map(|(task, (text, expected))| {
            let mut expected: Vec<_> = expected.split_whitespace().collect();
            let mut found: Vec<String> = serde_json::from_value(task["write"].clone()).unwrap();
            expected.sort();
            found.sort();
            (found != expected).then(|| format!("{text}: {found:?}"))
        });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_task_stays_the_same_task_when_the_files_that_decide_its_scope_change() {
    let project = Project::new();
    project.user_config(&config(""));
    project.write(
        "../TASKS.md",
        "- [ ] T1 Write T1.txt with the values of settings.env\n",
    );
    let run = || {
        project
            .fanout(&["run", "../TASKS.md", "--yes", "--json"])
            .ok()
    };
    assert_eq!(run().task("T1")["write"], json!(["T1.txt"]));
    project.commit(&[("settings.env", "")]);
    assert_eq!(run().states(), "T1 landed");
    assert_eq!(project.noted("ran"), ["T1"]);
}

#[test]
fn preview_needs_no_model_and_marks_the_scopes_that_it_does_not_know() {
    let project = Project::new();
    let list = "- [ ] T1 Write a.txt\n  - Profile: strong\n- [ ] T2 Make it faster\n";
    let tasks = preview(&project, list);
    let scopes = tasks
        .iter()
        .map(|task| json!([task["write"], task["unscoped"]]));
    assert_eq!(
        scopes.collect::<Value>(),
        json!([[["a.txt"], false], [[], true]])
    );
    let json = project.fanout(&["preview", "../TASKS.md", "--json"]).json();
    assert_eq!(json["estimate"]["cost_usd"], Value::Null, "{json}");
    project
        .fanout(&["preview", "../TASKS.md"])
        .ok()
        .says("write    UNKNOWN")
        .says("no model or agent is set");

    project.write("../TASKS.md", "- [ ] T1 Write a.txt\n");
    let run = project.fanout(&["run", "../TASKS.md", "--yes"]);
    run.exits(2).says("no model or agent is set");
}
