//! `show`, `wait`, `log` and `stats`.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::mcp::{Mcp, script};
use crate::support::model_server::{Bill, Hold, ModelServer, Reply};
use crate::support::project::{Project, latch, task};

fn checked(id: &str, run: &str) -> String {
    task(
        id,
        &format!("{id}.txt"),
        &format!("{run}; echo {id} > {id}.txt"),
    ) + "verify = 'true'\n"
}

fn for_model(id: &str) -> String {
    format!(
        "[[task]]\nid = '{id}'\ngoal = 'Write {id}.txt'\nwrite = '{id}.txt'\nverify = 'grep good {id}.txt'\n"
    )
}

#[test]
fn show_gives_the_brief_the_evidence_the_patch_and_what_tests_lost() {
    let project = Project::with(&[("tests/sum.sh", "test 1 = 1\r\ntest 2 = 2\r\n")]);
    let run = r"printf 'test 1 = 1\r\n' > tests/sum.sh; printf 'at \033[2Jwork\n'";
    project
        .run(&(task("a", "tests/", run) + "verify = 'echo all is well'\n"))
        .ok();
    let commit = project.git(&["rev-parse", "--short=8", "main"]);
    let brief = project
        .fanout(&["show", "a"])
        .ok()
        .says(&format!("landed as {commit} on main"))
        .says("1 passed");
    brief
        .says("1 line removed from existing tests")
        .says("tests/sum.sh: test 2 = 2");
    project
        .fanout(&["show", "a", "--full"])
        .ok()
        .says(&format!("passed on {commit} in"));
    let full = project.fanout(&["show", "a", "--full", "--json"]).json();
    assert_eq!(
        full["removed_test_lines"],
        json!([{"path": "tests/sum.sh", "line": "test 2 = 2"}])
    );
    assert_eq!(
        (&full["evidence"][0]["status"], &full["handoff"]["resume"]),
        (&json!(0), &Value::Null)
    );
    project
        .fanout(&["show", "a", "--log"])
        .ok()
        .says("at work")
        .says("\nall is well");
    project
        .sh("fanout show a --diff | git apply -R && git diff --quiet HEAD~")
        .ok();
    project
        .fanout(&["show", "b"])
        .exits(2)
        .says("Did you mean `a`?");
}

#[test]
fn show_gives_each_steering_message_its_receipt() {
    let holds = [Hold::default(), Hold::default()];
    let held = holds.clone();
    let server = ModelServer::start(move |request| {
        Reply::write("a.txt", "good").held(&held[request.step.min(1)])
    });
    let project = Project::new();
    project.user_config(&server.config("openai-chat", &["worker"]));
    project
        .fanout(&["run", project.plan(&for_model("a")), "--yes", "--detach"])
        .ok();
    server.wait_for(1, |_| true);
    project.fanout(&["steer", "a", "Be brief"]).ok();
    project.fanout(&["show", "a"]).says("queued: Be brief");
    holds[0].release();
    server.wait_for(1, |request| request.mentions("Be brief"));
    project.fanout(&["steer", "a", "Too late"]).ok();
    project.fanout(&["cancel", "a"]).ok();
    project
        .fanout(&["show", "a"])
        .says("delivered: Be brief")
        .says("undeliverable: Too late");
}

#[test]
fn wait_ends_with_the_status_of_its_tasks() {
    let project = Project::new();
    project.fanout(&["wait"]).ok().says("nothing to wait for");
    let plan =
        checked("slow", &latch("slow")) + &checked("quick", "true") + &checked("bad", "exit 1");
    project
        .fanout(&["run", project.plan(&plan), "--yes", "--detach"])
        .ok();
    let all = project.spawn(&["wait", "--json"]);
    let any = project
        .fanout(&["wait", "slow", "quick", "--any", "--json"])
        .ok();
    assert_eq!(any.states(), "slow working, quick landed");
    assert_eq!(
        project
            .fanout(&["wait", "slow", "--timeout", "50ms", "--json"])
            .exits(1)
            .json()["timed_out"],
        true
    );
    project
        .fanout(&["wait", "slow", "--timeout", "-1"])
        .exits(2);
    project
        .fanout(&["wait", "slo"])
        .exits(2)
        .says("Did you mean `slow`?");
    project.release("slow");
    assert_eq!(
        all.wait().exits(1).states(),
        "slow landed, quick landed, bad failed"
    );
    project
        .fanout(&["wait", "slow", "quick", "--timeout", "1e18"])
        .ok();
}

#[test]
fn wait_returns_when_the_engine_is_stopped() {
    let project = Project::new();
    project
        .fanout(&[
            "run",
            project.plan(&checked("a", &latch("a"))),
            "--yes",
            "--detach",
        ])
        .ok();
    let waiting = project.spawn(&["wait", "a"]);
    project.wait_at("a");
    project.fanout(&["stop"]).ok();
    waiting.wait().exits(1).says("fanout resume");
}

#[test]
fn the_log_says_who_decided_what_and_can_be_followed_from_before_the_first_run() {
    let project = Project::new();
    let following = project.spawn(&["log", "--follow", "--json"]);
    project.run(&checked("a", "true")).ok();
    following.wait_to_say("\"land\"");
    let mut mcp = Mcp::start(&project, &[]);
    mcp.delegate(&[script("b", "true"), script("c", "true")]);
    mcp.call("cancel_task", json!({"id": "b"}));
    project
        .fanout(&["reject", &project.status().request("batch")])
        .ok();
    following.wait_to_say("\"reject\"");

    let told = |args: &[&str]| {
        let log = project
            .fanout(&[&["log", "--json"], args].concat())
            .ok()
            .json();
        let line = |it: &Value| {
            format!(
                "{} {}",
                it["by"].as_str().unwrap(),
                it["action"].as_str().unwrap()
            )
        };
        log["entries"]
            .as_array()
            .unwrap()
            .iter()
            .map(line)
            .collect::<Vec<_>>()
            .join(", ")
    };
    assert_eq!(told(&["a"]), "cli propose, yes approve, rule land");
    assert_eq!(
        told(&["c"]),
        "supervisor propose, rule ask, rule ask, cli reject"
    );
    assert_eq!(told(&["-n", "2"]), "supervisor cancel, cli reject");
    project
        .fanout(&["log"])
        .says("by --yes")
        .says("approve batch 1: a");
    project.fanout(&["log", "z"]).exits(2);
}

#[test]
fn secrets_reach_no_log_and_no_view() {
    const KEY: &str = "correct horse battery";
    const TOKEN: &str = "ghp_a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6";
    // The summary's cut falls inside the key.
    let report = format!("{} {KEY} {TOKEN}", "x".repeat(200));
    let server = ModelServer::start(move |request| match request.step % 2 {
        0 => Reply::write("a.txt", &format!("{KEY} {}\n", request.step)),
        _ => Reply::text(&report),
    });
    let mut project = Project::new();
    project.env.insert("LOCAL_LLM".into(), KEY.into());
    project.user_config(
        &server
            .config("openai-chat", &["worker"])
            .replace("[roles]", "key_env = 'LOCAL_LLM'\n[roles]"),
    );
    let run = project
        .run(&for_model("a").replace("grep good", &format!("echo error {TOKEN}; ! cat")))
        .exits(1);
    let mut mcp = Mcp::start(&project, &[]);
    mcp.call(
        "continue_task",
        json!({"id": "a", "text": format!("Use {KEY} or {TOKEN}")}),
    );
    let mut shown = vec![run.stdout, run.stderr, mcp.wait("a").to_string()];
    for view in ["full", "report", "diff", "log"] {
        shown.push(
            mcp.call("task_result", json!({"id": "a", "view": view}))
                .to_string(),
        );
    }
    for line in [
        "log",
        "log --json",
        "wait",
        "status",
        "status --json",
        "retry a --checks",
        "resume --yes --json",
        "show a",
        "show a --full",
        "show a --full --json",
        "show a --log",
        "show a --diff",
        "discard a --json",
    ] {
        shown.push(project.sh(&format!("fanout {line}")).text());
    }
    for text in shown {
        assert!(
            text.contains("[redacted]") && !text.contains("correct h") && !text.contains("ghp_a"),
            "{text}"
        );
    }
}

#[test]
fn an_answer_is_redacted_and_a_card_is_not() {
    const TOKEN: &str = "ghp_a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6";
    let (project, server) = (
        Project::new(),
        ModelServer::start(|_| Reply::text(format!("It is {TOKEN}."))),
    );
    project.user_config(&server.config("openai-chat", &["coordinator"]));
    let asked = project.fanout(&["ask", "Which token?", "--json"]).ok();
    assert!(
        asked.json()["answer"] == "It is [redacted]." && !asked.text().contains(TOKEN),
        "{asked}"
    );

    let hiding = "echo x://a:$(date)@b";
    project
        .fanout(&["run", project.plan(&checked("a", hiding))])
        .exits(1)
        .says(hiding);
}

#[test]
fn stats_divide_the_bill_by_day_profile_role_and_task() {
    // Each call costs $0.0021. `first` lands at once, `up` after it escalates, and `lost` never.
    let server = ModelServer::start(|request| {
        let id = ["first", "up", "lost"]
            .into_iter()
            .find(|id| request.mentions(&format!("Write {id}.txt")))
            .unwrap();
        let good = id == "first" || id == "up" && request.model == "strong";
        let write = Reply::write(
            &format!("{id}.txt"),
            if good { "good" } else { &request.model },
        );
        let reply = if request.step == 0 {
            write
        } else {
            Reply::text("Done.")
        };
        reply.billing(Bill {
            input: 1000,
            cache_read: 1000,
            cache_write: 0,
            output: 200,
        })
    });
    let project = Project::new();
    let profiles = format!(
        "fix_rounds = 0\nescalate_to = 'strong'\n{}fix_rounds = 0\n",
        ModelServer::profile("strong")
    );
    project.user_config(&(server.config("anthropic", &["worker"]) + &profiles));
    project.fanout(&["stats"]).ok().says("Nothing was spent");
    project
        .run(&["first", "up", "lost"].map(for_model).concat())
        .exits(1);

    let stats = project
        .fanout(&["stats", "--json", "--days", "2"])
        .ok()
        .json();
    assert_eq!(stats["usage"], project.status().json()["usage"]);
    let figures = |row: &Value| {
        let names = [
            "calls",
            "landed",
            "cost_per_landed_usd",
            "first_try_rate",
            "cache_hit_rate",
            "never_landed_usd",
        ];
        names.map(|name| row[name].to_string()).join(" ")
    };
    assert_eq!(figures(&stats), "10 2 0.0105 0.3333 0.5 0.0084");
    assert_eq!(figures(&stats["by_role"][0]), figures(&stats));
    let of = |group: &str, name: &str| {
        figures(
            stats[format!("by_{group}")]
                .as_array()
                .unwrap()
                .iter()
                .find(|row| row[group] == name)
                .unwrap(),
        )
    };
    assert_eq!(of("profile", "worker"), "6 1 0.0126 0.3333 0.5 0.0042");
    assert_eq!(of("profile", "strong"), "4 1 0.0084 null 0.5 0.0042");
    assert_eq!(of("task", "lost"), "4 0 null 0.0 0.5 0.0084");
    assert_eq!(
        stats["by_day"]
            .as_array()
            .unwrap()
            .iter()
            .map(|day| day["calls"].as_u64().unwrap())
            .sum::<u64>(),
        10
    );
    // Only the two calls that finished each of the two slices count.
    assert_eq!(stats["coordinator_tokens_avoided"]["tokens"], 800);
    project
        .fanout(&["stats"])
        .ok()
        .says("████████████")
        .says("ESTIMATE")
        .says("33% (1 of 3)");
    assert!(
        !project
            .fanout(&["stats", "--by", "role"])
            .ok()
            .stdout
            .contains("strong")
    );
}

#[test]
fn rotation_and_expiry_lose_no_total_no_decision_and_no_open_work() {
    let server = ModelServer::start(|request| match request.step {
        0 if request.mentions("Write open.txt") => {
            Reply::call("ask", json!({"question": "Which word?"}))
        }
        0 => Reply::write("done.txt", "good"),
        1 if request.last().contains("Say good") => Reply::write("open.txt", "good"),
        _ => Reply::text("Done."),
    });
    let project = Project::new();
    project.user_config(&server.config("openai-chat", &["worker"]));
    project
        .run(&(for_model("done") + &for_model("open")))
        .exits(1);
    let before = project.fanout(&["stats", "--json"]).json()["usage"].take();

    let long =
        |n| checked(&format!("long{n}"), "true") + &format!("notes = '{}'\n", "x".repeat(150_000));
    project.run(&(0..2).map(long).collect::<String>()).ok();
    project.wait_for_no_engine();
    assert!(
        project
            .path
            .join(".git/fanout/journal/000002.jsonl")
            .exists()
    );

    // Everything so far happened 40 days ago.
    const AGE: Duration = Duration::from_secs(40 * 24 * 3600);
    for segment in project
        .path
        .join(".git/fanout/journal")
        .read_dir()
        .unwrap()
        .map(|it| it.unwrap().path())
    {
        let aged = |line: &str| {
            let mut line: Value = serde_json::from_str(line).unwrap();
            line["at"] = (line["at"].as_u64().unwrap() - AGE.as_millis() as u64).into();
            format!("{line}\n")
        };
        match segment.extension().is_some_and(|it| it == "jsonl") {
            true => project.write(
                &segment,
                project.read(&segment).lines().map(aged).collect::<String>(),
            ),
            false => std::fs::remove_file(segment).unwrap(),
        }
    }
    for path in project
        .sh("find $HOME/.local/share/fanout/*/tasks")
        .ok()
        .stdout
        .lines()
    {
        std::fs::File::open(path)
            .unwrap()
            .set_modified(SystemTime::now() - AGE)
            .unwrap();
    }
    assert_eq!(
        project.fanout(&["stats", "--json", "--days", "30"]).json()["calls"],
        0
    );

    project.run(&checked("new", "true")).ok();
    project.wait_for_no_engine();
    project.fanout(&["show", "done", "--log"]).says("keep_days");
    project.fanout(&["show", "open", "--log"]).says("attempt 1");
    assert_eq!(project.fanout(&["stats", "--json"]).json()["usage"], before);
    assert_eq!(project.status().json()["usage"], before);
    project
        .fanout(&["log", "done"])
        .says("approve batch 1")
        .says("land done");
    project.fanout(&["steer", "open", "Say good"]).ok();
    project.fanout(&["wait", "open"]).ok();
}
