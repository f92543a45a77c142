//! The engine with too many clients, too much news, and keys that have gone stale.

use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::support::model_server::Reply;
use crate::support::project::{FANOUT, Project, latch, task, wait_until};
use crate::support::scene::{CHAT, Scene};
use crate::support::terminal::{TAB, Terminal};

/// Its engine may open 64 files, and its task `held` waits at the latch of that name.
fn project_with_few_files() -> Project {
    let project = Project::new();
    let plan =
        task("held", "a", &format!("echo begun > a; {}", latch("held"))) + "verify = 'true'\n";
    project
        .sh(&format!(
            "ulimit -n 64; fanout run {} --yes --detach",
            project.plan(&plan)
        ))
        .ok();
    project.wait_at("held");
    project
}

fn crowd(project: &Project) -> Vec<UnixStream> {
    let socket = project.path.join(".git/fanout/socket");
    (0..80)
        .map(|_| UnixStream::connect(&socket).unwrap())
        .collect()
}

#[test]
fn more_clients_than_the_engine_has_files_leave_it_answering() {
    let project = project_with_few_files();
    drop(crowd(&project));

    project.fanout(&["cancel", "held"]).ok();
    assert_eq!(project.saved("a"), ["begun\n"]);
    project.fanout(&["stop"]).ok();
    project.wait_for_no_engine();
}

#[test]
fn a_crowd_of_clients_takes_no_files_from_the_work() {
    let project = project_with_few_files();
    let _crowd = crowd(&project);

    project.release("held");
    wait_until("the slice", || project.slices("main") == ["held"]);
}

#[cfg(target_os = "linux")]
#[test]
fn the_engine_accepts_again_once_it_has_files() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let project = project_with_few_files();
    let engine = Pid::from_raw(project.engine().unwrap());
    let limit = |files| Rlimit {
        current: Some(files),
        maximum: Some(64),
    };
    prlimit(engine, Resource::Nofile, limit(1)).unwrap();
    let _clients = crowd(&project).split_off(78);
    let has_failed = || {
        project
            .sh("cat .git/fanout/logs/*")
            .stdout
            .contains("could not accept")
    };
    wait_until("a failed accept", has_failed);
    prlimit(engine, Resource::Nofile, limit(64)).unwrap();

    project.fanout(&["cancel", "held"]).ok();
    assert_eq!(project.status().states(), "held cancelled");
}

#[test]
fn a_command_that_is_stuck_on_a_file_holds_up_no_other() {
    let project = project_with_few_files();
    // Reading this waits for a writer, and the engine reads it for each plan that it is given.
    project
        .sh("mkfifo .git/fanout/slices.fifo && mv .git/fanout/slices.fifo .git/fanout/slices.json")
        .ok();
    let plan = project.plan(&task("stuck", "b", "true"));
    let stuck: Vec<_> = (0..3)
        .map(|_| project.spawn(&["run", plan, "--yes", "--detach"]))
        .collect();
    // Opening it returns once the engine has it open too, and nothing is written.
    let fifo = project.path.join(".git/fanout/slices.json");
    let writer = std::fs::File::options().write(true).open(&fifo).unwrap();

    project.fanout(&["cancel", "held"]).ok();
    assert_eq!(project.saved("a"), ["begun\n"]);
    std::fs::remove_file(fifo).unwrap();
    drop(writer);
    for run in stuck {
        run.wait().ok();
    }
}

#[test]
fn the_coordinator_gets_every_answer_whole_however_long_they_are_together() {
    let explore = |n: usize| json!({"id": format!("look-{n}"), "kind": "explore", "goal": format!("Topic {n}")});
    let answer = |n: &str| format!("{} end of answer {n}", "word ".repeat(1_500));
    let scene = Scene::new(
        CHAT,
        &["coordinator", "explorer", "mastermind"],
        move |request| match request.model.as_str() {
            "mastermind" => Reply::text("admit"),
            "explorer" => {
                let (_, rest) = request.said[0].split_once("Topic ").unwrap();
                Reply::text(answer(rest.split_whitespace().next().unwrap()))
            }
            _ if request.last().contains("Look around") => Reply::call(
                "propose_tasks",
                json!({"tasks": (0..10).map(explore).collect::<Vec<Value>>()}),
            ),
            _ => Reply::text("Noted."),
        },
    );
    scene.ask("Look around").ok().expect(&["answered"; 10]);

    let told = scene
        .server
        .requests_to("coordinator")
        .pop()
        .unwrap()
        .said
        .concat();
    for n in 0..10 {
        assert_eq!(
            told.matches(&format!("look-{n} answered\n{}", answer(&n.to_string())))
                .count(),
            1,
            "{n}"
        );
    }
}

#[test]
fn a_hand_edit_of_a_task_that_has_left_the_plan_is_kept_under_a_ref() {
    let mut project = Project::new();
    project.script(
        project.root.join("bin/edit"),
        &format!("{}; echo mine > $1/a.txt", latch("editor")),
    );
    project.env.insert("EDITOR".into(), "edit".into());
    project.run(&task("old", "a.txt", "false")).exits(1);
    let terminal = Terminal::start(&project.command(FANOUT, &[]), 160, 36);
    terminal.wait_for("✗ old");
    terminal.keys(TAB).keys("o");
    project.wait_at("editor");

    // The plan keeps 200 cleared tasks. These are cleared by the next batch without ever running.
    let many: String = (0..250)
        .map(|n| task(&format!("t{n}"), "b.txt", "true"))
        .collect();
    let card = project
        .fanout(&["run", project.plan(&many), "--json"])
        .request("batch");
    project.fanout(&["reject", &card]).ok();
    project
        .run("[[task]]\nid = 'new'\nkind = 'explore'\ngoal = 'Look'\nrun = 'echo seen'")
        .ok();
    project.fanout(&["show", "old"]).says("there is no task");
    let engine = project.engine();

    project.release("editor");
    let screen = terminal.wait_for("` applies");
    assert_eq!(project.engine(), engine);
    project.sh("git gc -q --prune=now").ok();
    project
        .sh(screen
            .split('`')
            .find(|part| part.starts_with("git cherry-pick"))
            .unwrap())
        .ok();
    assert_eq!(project.read("a.txt"), "mine\n");
}
