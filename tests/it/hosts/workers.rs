//! Workers of each kind on a host.

use serde_json::json;

use super::{on_big, start};
use crate::support::hosts::{NOTHING_HERE, is_alive};
use crate::support::model_server::{Hold, ModelServer, Reply};
use crate::support::project::{Project, checked, latch, task, wait_until};

pub const PLAN: &str = "[[task]]\nid = 'a'\ngoal = 'Write it'\nwrite = 'out/'\n";
const KEY: &str = "a-key-that-stays-here";

pub fn shell(command: &str) -> Reply {
    Reply::call("shell", json!({"command": command}))
}

fn with_model(mut project: Project, server: &ModelServer, role: &str) -> Project {
    project.env.insert("MODEL_KEY".into(), KEY.into());
    let config = server.config("openai-chat", &[role]);
    let config = config.replacen("base_url", "key_env = 'MODEL_KEY'\nbase_url", 1);
    project.hosts_config(&(config + "\n" + &project.launched_host("big") + NOTHING_HERE));
    project
}

#[test]
fn a_built_in_workers_tools_run_there_and_its_loop_and_key_stay_here() {
    let server = ModelServer::start(|request| match request.step {
        0 => shell("echo on $FANOUT_HOST with ${MODEL_KEY-no key}; seq 20000")
            .and("read", json!({"path": "README.md"})),
        1 => {
            let saved = request.results[0].split("is at ").nth(1).unwrap();
            let saved = saved.split(' ').next().unwrap();
            Reply::call("read", json!({"path": format!("{saved}:10001-10001")}))
                .and("read", json!({"path": "README.md"}))
                .and("write", json!({"path": "elsewhere", "content": "x"}))
                .and("write", json!({"path": "out/a", "content": "wrong\n"}))
        }
        3 => Reply::write("out/a", "right\n"),
        _ => Reply::text("Done"),
    });
    let files = [
        ("README.md", "# Sample\n"),
        ("AGENTS.md", "Mind the house rule.\n"),
    ];
    let project = with_model(Project::with(&files), &server, "worker");
    let ran = project
        .run(&format!("{PLAN}verify = 'grep right out/a'\n"))
        .ok();
    assert_eq!(ran.task("a")["attempts"], 2);
    assert_eq!(project.checked_on(), ["a big"]);

    let requests = server.requests();
    assert!(requests[0].mentions("Mind the house rule."));
    assert_eq!(
        requests[0].header("authorization"),
        Some(&*format!("Bearer {KEY}"))
    );
    let results = &requests[2].results;
    for (result, part) in results.iter().zip([
        "on big with no key",
        "# Sample",
        "10000",
        "Unchanged",
        "Error",
    ]) {
        assert!(result.contains(part), "{part} in {result}");
    }
    assert_eq!(results.len(), 6);
    let billed = server.billed();
    assert_eq!(ran.json()["usage"]["output"], billed.output);
    project
        .fanout(&["show", "a", "--log"])
        .ok()
        .says("on big with no key");
    project
        .sh(&format!(
            "grep -rlF -e {KEY} -e {} -e 'wrong\\n' ../hosts",
            server.url()
        ))
        .exits(1);
}

#[test]
fn it_shows_its_host_and_its_diff_and_can_be_steered_and_cancelled() {
    let hold = Hold::default();
    let steered = hold.clone();
    let server = ModelServer::start(move |request| match request.step {
        0 => Reply::write("out/a", "begun\n"),
        1 => shell("true").held(&steered),
        _ => shell("echo late > out/b; echo $$ > $NOTES/pid; sleep 600"),
    });
    let project = with_model(Project::new(), &server, "worker");
    let running = start(&project, &format!("{PLAN}verify = 'true'\n"));
    server.wait_for(1, |request| request.step == 1);
    assert_eq!(project.status().task("a")["host"], "big");
    project.fanout(&["show", "a", "--diff"]).ok().says("+begun");

    project.fanout(&["steer", "a", "Use tabs"]).ok();
    hold.release();
    assert!(
        server
            .wait_for(1, |request| request.step == 2)
            .mentions("Use tabs")
    );
    wait_until("its command", || !project.noted("pid").is_empty());
    project.fanout(&["cancel", "a"]).ok();
    running.wait().exits(1).says("a working on big");
    assert!(!is_alive(&project, &project.noted("pid")[0]));
    assert!(project.saved("out/b").contains(&"late\n".to_owned()));
}

#[test]
fn a_pause_stops_the_commands_on_a_host() {
    let project = on_big(Project::new());
    let work = format!("echo $$ > $NOTES/pid; {}; echo a > a.txt", latch("a"));
    let running = start(&project, &checked("true", &[task("a", "a.txt", &work)]));
    project.wait_at("a");
    project.fanout(&["pause"]).ok();
    let state = format!("ps -o stat= -p {}", project.noted("pid")[0]);
    wait_until("its stop", || {
        project.sh(&state).stdout.trim().starts_with('T')
    });
    project.release("a");
    project.fanout(&["resume", "--yes"]).ok();
    running.wait().ok();
}

#[test]
fn an_outside_worker_runs_there_on_that_hosts_own_files_and_the_gate_stays_here() {
    let project = Project::new();
    project.write(project.host_home("big").join("login"), "the host's own\n");
    let agent =
        "mkdir -p out; grep -q 'Write it' $FANOUT_PACKET && cp ~/login out/a && cp ~/login stray";
    let profile = format!("[profile.agent]\ncommand = '''{agent}'''\n");
    project.hosts_config(&(profile + &project.launched_host("big") + NOTHING_HERE));
    let ran = project.run(&format!("{PLAN}verify = 'true'\n")).exits(1);
    assert_eq!(ran.states(), "a needs_you");
    assert!(ran.reason("a").contains("stray"), "{ran}");
    assert!(
        project
            .saved("out/a")
            .contains(&"the host's own\n".to_owned())
    );
    assert_eq!(project.slices("main"), [""; 0]);
}

#[test]
fn an_explorer_reads_and_ticks_there() {
    let server = ModelServer::start(|request| match request.step {
        0 => Reply::call("search", json!({"pattern": "Sam"})).and("tick", json!({"item": "title"})),
        _ => Reply::text("It is Sample"),
    });
    let project = with_model(Project::new(), &server, "explorer");
    let plan = "[[task]]\nid = 'look'\nkind = 'explore'\ngoal = 'Look'\nitems = ['title']\n";
    let ran = project.run(plan).ok();
    assert_eq!(ran.task("look")["summary"], "It is Sample");
    assert!(server.requests()[1].results[0].contains("README.md"));
    project
        .fanout(&["show", "look", "--log"])
        .ok()
        .says("on big");
}
