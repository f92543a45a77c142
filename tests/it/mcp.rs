//! A supervisor over MCP: delegating, waiting, reading and steering.

use serde_json::{Value, json};

use crate::support::mcp::{Mcp, for_model, script};
use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::{Project, latch, task};

fn states(result: &Value) -> String {
    let state = |task: &Value| {
        format!(
            "{} {}",
            task["id"].as_str().unwrap(),
            task["state"].as_str().unwrap()
        )
    };
    result["tasks"]
        .as_array()
        .unwrap()
        .iter()
        .map(state)
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn the_tool_list_is_at_most_6000_bytes_and_starts_no_engine() {
    let project = Project::new();
    let mut mcp = Mcp::start(&project, &[]);
    let list = mcp.request("tools/list", json!({}));
    let bytes = list.to_string().len();
    println!("the tool list: {bytes} bytes");
    assert!(bytes <= 6000);
    let names: Vec<_> = list["result"]["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["name"].as_str().unwrap())
        .collect();
    assert_eq!(
        names.join(" "),
        "delegate_tasks wait_task task_result list_tasks continue_task amend_task cancel_task approve_task \
         update_handoff list_models usage_report"
    );
    for tool in ["list_tasks", "wait_task", "list_models", "usage_report"] {
        mcp.call(tool, json!({}));
    }
    assert_eq!(mcp.close(), Some(0));
    assert!(!project.path.join(".git/fanout").exists());
}

#[test]
fn a_task_that_needs_a_fix_round_lands_in_two_calls() {
    let server = ModelServer::start(|request| match request.step {
        0 => Reply::write("a.txt", "bad\n"),
        2 => Reply::write("a.txt", "good\n"),
        _ => Reply::text("Wrote it.\n\n".to_owned() + &"And more. ".repeat(1200)),
    });
    let project = Project::new();
    project.user_config(&server.config("anthropic", &["worker"]));
    let mut mcp = Mcp::start(&project, &["--yes"]);
    mcp.delegate(&[for_model("a")]);
    let brief = mcp.wait("a");
    assert_eq!(
        (&brief["state"], &brief["files"]),
        (&json!("landed"), &json!(["a.txt"]))
    );
    assert_eq!(
        (&brief["checks"], &brief["trail"]),
        (&json!("1 passed"), &json!("worker > fix"))
    );
    assert!(
        project
            .git(&["rev-parse", "main"])
            .starts_with(brief["commit"].as_str().unwrap())
    );
    assert!(
        brief["summary"]
            .as_str()
            .unwrap()
            .starts_with("Wrote it. And more.")
    );
    assert!(
        brief["cost"].as_str().unwrap().starts_with("$0.") && brief.to_string().len() < 400,
        "{brief}"
    );
    assert_eq!(mcp.call("task_result", json!({"id": "a"})), brief);

    let report = mcp.call(
        "task_result",
        json!({"id": "a", "view": "report", "page": 2}),
    );
    assert!(report["pages"] == 2 && report["report"].as_str().unwrap().trim().ends_with("more."));
    let usage = mcp.call("usage_report", json!({"by": "profile"}));
    assert_eq!(usage["usage"]["output"], server.billed().output);
    assert_eq!(
        (
            &usage["by_profile"][0]["calls"],
            &usage["budget"]["day_usd"]
        ),
        (&json!(4), &json!(100.0))
    );
    let models = mcp.call("list_models", json!({}));
    assert_eq!(
        models["profiles"][0]["usd_per_million"],
        json!({"input": 1.0, "output": 5.0})
    );

    // The same work again is not redone.
    assert_eq!(states(&mcp.delegate(&[for_model("a")])), "a landed");
    assert_eq!(project.slices("main"), ["a"]);
}

#[test]
fn a_wait_is_for_any_or_all_and_other_calls_go_on_meanwhile() {
    let project = Project::new();
    let mut mcp = Mcp::start(&project, &["--yes"]);
    mcp.delegate(&[
        script("slow", &latch("slow")),
        script("quick", "true"),
        script("bad", "exit 3"),
    ]);
    let all = mcp.begin("wait_task", json!({"ids": ["slow", "quick", "bad"]}));
    let any = mcp.call("wait_task", json!({"ids": ["slow", "quick"], "any": true}));
    assert_eq!(
        (states(&any).as_str(), &any["timed_out"]),
        ("slow working, quick landed", &Value::Null)
    );
    let late = mcp.call("wait_task", json!({"ids": "slow", "seconds": 0.05}));
    assert_eq!(
        late,
        json!({"tasks": [{"id": "slow", "state": "working"}], "timed_out": true})
    );
    assert_eq!(
        states(&mcp.call("list_tasks", json!({"state": "landed"}))),
        "quick landed"
    );
    project.release("slow");
    assert_eq!(
        states(&mcp.finish(all)),
        "slow landed, quick landed, bad failed"
    );
}

#[test]
fn a_question_ends_the_wait_and_continue_answers_it() {
    let server = ModelServer::start(|request| match request.last() {
        _ if request.step == 0 => Reply::call("ask", json!({"question": "Which word?"})),
        last if last.contains("Say good") => Reply::write("a.txt", "good\n"),
        _ => Reply::text("Done."),
    });
    let project = Project::new();
    project.user_config(&server.config("openai-chat", &["worker"]));
    let mut mcp = Mcp::start(&project, &["--yes"]);
    mcp.delegate(&[for_model("a"), script("slow", &latch("slow"))]);
    let asked = mcp.call("wait_task", json!({}))["tasks"][0].take();
    assert_eq!(
        (&asked["state"], &asked["next"]),
        (&json!("needs_you"), &json!("Answer with continue_task."))
    );
    assert!(asked["reason"].as_str().unwrap().contains("Which word?"));
    assert!(
        mcp.refusal("continue_task", json!({"id": "a"}))
            .contains("has no `text`")
    );
    mcp.call("continue_task", json!({"id": "a", "text": "Say good"}));
    assert_eq!(mcp.wait("a")["state"], "landed");
    assert!(
        mcp.refusal("continue_task", json!({"id": "a", "text": "More"}))
            .contains("new task")
    );
    project
        .fanout(&["log", "a"])
        .says("by a supervisor")
        .says("steer a: Say good");
}

#[test]
fn work_outlasts_the_client_and_an_idle_engine_leaves_a_connected_one() {
    let project = Project::new();
    let mut first = Mcp::start(&project, &["--yes"]);
    first.delegate(&[script("a", &latch("a"))]);
    project.wait_at("a");
    // Some clients end all that descends from the server.
    #[cfg(target_os = "linux")]
    assert!(
        !project
            .read(format!("/proc/{}/status", project.engine().unwrap()))
            .contains(&format!("PPid:\t{}\n", first.pid()))
    );
    assert_eq!(first.close(), Some(0));
    project.release("a");
    let mut second = Mcp::start(&project, &["--yes"]);
    assert_eq!(second.wait("a")["state"], "landed");
    project.wait_for_no_engine();
    second.delegate(&[script("b", "true")]);
    assert_eq!(second.wait("b")["state"], "landed");
}

#[test]
fn a_crash_ends_the_wait_and_continue_carries_the_approved_batch_on() {
    let project = Project::new();
    let mut mcp = Mcp::start(&project, &[]);
    let request = mcp.delegate(&[script("a", &latch("a"))])["request"].take();
    let waiting = mcp.begin("wait_task", json!({"ids": ["a"]}));
    project.fanout(&["approve", request.as_str().unwrap()]).ok();
    project.wait_at("a");
    project.kill_engine();
    let stopped = mcp.finish(waiting)["tasks"][0].take();
    assert_eq!(
        (&stopped["state"], &stopped["next"]),
        (&json!("queued"), &json!("continue_task carries it on."))
    );
    project.release("a");
    mcp.call("continue_task", json!({"id": "a"}));
    assert_eq!(mcp.wait("a")["state"], "landed");
    assert_eq!(project.slices("main"), ["a"]);
}

#[test]
fn a_supervisor_ends_no_pause_and_resumes_no_batch_but_the_one_it_names() {
    let project = Project::new();
    let mut mcp = Mcp::start(&project, &["--yes"]);
    mcp.delegate(&[script("a", &latch("a"))]);
    let plan = project.plan(&task("mine", "mine.txt", &latch("mine")));
    project.fanout(&["run", plan, "--yes", "--detach"]).ok();
    project.wait_at("a");
    project.fanout(&["pause"]).ok();
    assert!(
        mcp.call("continue_task", json!({"id": "a"}))["next"]
            .as_str()
            .unwrap()
            .contains("`fanout resume`")
    );
    assert_eq!(project.status().json()["paused"], true);

    project.fanout(&["stop"]).ok();
    project.release("a");
    mcp.call("continue_task", json!({"id": "a"}));
    assert_eq!(mcp.wait("a")["state"], "landed");
    assert_eq!(project.status().task("mine")["state"], "queued");
}

#[test]
fn a_cancelled_task_keeps_its_work_and_continue_runs_it_again() {
    let project = Project::new();
    let mut mcp = Mcp::start(&project, &["--yes"]);
    mcp.delegate(&[script("a", &format!("echo draft > a.txt; {}", latch("a")))]);
    project.wait_at("a");
    let diff = |mcp: &mut Mcp| {
        mcp.call("task_result", json!({"id": "a", "view": "diff"}))["diff"].to_string()
    };
    assert!(diff(&mut mcp).contains("+draft"), "the live diff");
    assert_eq!(
        mcp.call("cancel_task", json!({"id": "a"}))["state"],
        "cancelled"
    );
    project.wait_for_no_engine();
    assert!(diff(&mut mcp).contains("+draft"), "the saved diff");
    project.release("a");
    mcp.call("continue_task", json!({"id": "a"}));
    assert_eq!(mcp.wait("a")["state"], "landed");
}

#[test]
fn the_full_view_holds_the_handoff_and_a_supervisor_can_add_to_it() {
    let project = Project::new();
    let mut mcp = Mcp::start(&project, &["--yes"]);
    let (mut red, mut next) = (script("a", "true"), script("b", "true"));
    (red["verify"], next["after"]) = (json!(["echo error: too red; exit 4"]), json!(["a"]));
    mcp.delegate(&[red, next]);
    assert_eq!(
        states(&mcp.call("wait_task", json!({}))),
        "a failed, b blocked"
    );
    let full = |mcp: &mut Mcp| mcp.call("task_result", json!({"id": "a", "view": "full"}));
    let record = full(&mut mcp)["handoff"].take();
    assert_eq!(
        (&record["state"], &record["owner"]),
        (&json!("failed"), &json!("supervisor"))
    );
    assert_eq!(
        (&record["resume"], &record["failed_checks"][0]["how"]),
        (&json!("fanout retry a"), &json!("failed with status 4"))
    );

    mcp.call(
        "update_handoff",
        json!({"id": "a", "owner": "Kim", "notes": "The check is wrong."}),
    );
    mcp.call(
        "update_handoff",
        json!({"id": "a", "next_action": "Mend the check."}),
    );
    let record = full(&mut mcp)["handoff"].take();
    let given = ["owner", "notes", "next_action"].map(|field| record[field].as_str().unwrap());
    assert_eq!(given, ["Kim", "The check is wrong.", "Mend the check."]);
    project
        .fanout(&["show", "a"])
        .ok()
        .says("Kim")
        .says("Mend the check.");
    assert_eq!(
        mcp.call("update_handoff", json!({"id": "a", "owner": ""}))["owner"],
        "supervisor"
    );
    assert!(
        mcp.call("task_result", json!({"id": "a", "view": "log"}))["log"]
            .to_string()
            .contains("too red")
    );
}

#[test]
fn the_pages_of_a_diff_make_up_the_whole_of_it() {
    let project = Project::with(&[("tests/old.sh", "assert 1\nassert 2\n")]);
    let mut mcp = Mcp::start(&project, &["--yes"]);
    let run = "seq 5000 > long.txt; echo assert 1 > tests/old.sh";
    mcp.delegate(&[json!({"id": "a", "goal": "Do", "write": ["long.txt", "tests/"], "run": run, "verify": "true"})]);
    assert_eq!(mcp.wait("a")["removed_test_lines"], 1);
    let mut page = |number: u64| {
        mcp.call(
            "task_result",
            json!({"id": "a", "view": "diff", "page": number}),
        )
    };
    let pages: Vec<_> = (1..=4).map(&mut page).collect();
    assert_eq!(pages[0]["pages"], 4);
    let whole: String = pages
        .iter()
        .map(|page| page["diff"].as_str().unwrap())
        .collect();
    assert_eq!(whole, project.fanout(&["show", "a", "--diff"]).ok().stdout);
    assert!(
        mcp.refusal("task_result", json!({"id": "a", "view": "diff", "page": 5}))
            .contains("Give 1 to 4")
    );
}

#[test]
fn a_wrong_call_is_told_how_to_be_right_and_the_server_goes_on() {
    let project = Project::new();
    let mut mcp = Mcp::start(&project, &["--yes"]);
    let with = |key: &str, value: Value| {
        let mut task = script("a", "true");
        task[key] = value;
        json!({"tasks": [task]})
    };
    let eleven: Vec<_> = (0..11).map(|n| script(&format!("t{n}"), "true")).collect();
    for (tool, arguments, said) in [
        ("delegate", json!({}), "Use one of: delegate_tasks, "),
        (
            "delegate_tasks",
            json!({}),
            "`tasks` is missing. The call is delegate_tasks{tasks, goal?, verify?}.",
        ),
        ("delegate_tasks", json!({"tasks": []}), "1 to 10 tasks"),
        (
            "delegate_tasks",
            json!({"tasks": eleven}),
            "this one has 11",
        ),
        (
            "delegate_tasks",
            with("each", (0..11).map(|n| n.to_string()).collect()),
            "this one has 11",
        ),
        (
            "delegate_tasks",
            json!({"tasks": [script("a", "true")], "budget": 99}),
            "`budget` is no argument",
        ),
        (
            "delegate_tasks",
            with("wrote", json!("a")),
            "`tasks[0].wrote` is no argument; the nearest is `write`",
        ),
        (
            "delegate_tasks",
            with("write", json!([1])),
            "`tasks[0].write[0]` must be a string",
        ),
        (
            "delegate_tasks",
            with("write", json!("../out")),
            "bad `write` entry",
        ),
        (
            "delegate_tasks",
            with("after", json!("nobody")),
            "which is no task",
        ),
        (
            "delegate_tasks",
            with("goal", json!("x".repeat(2 << 20))),
            "larger than 1 MB",
        ),
        (
            "delegate_tasks",
            json!({"tasks": [script("a", "true")], "verify": [" "]}),
            "a command is empty",
        ),
        (
            "wait_task",
            json!({"ids": ["nobody"]}),
            "there is no task `nobody`. The plan is empty; delegate_tasks",
        ),
        ("wait_task", json!({"seconds": -1}), "a number of 0 or more"),
        ("wait_task", json!("a"), "`arguments` must be a JSON object"),
        (
            "task_result",
            json!({"id": "a", "view": "all"}),
            "one of brief, full, report, diff, log",
        ),
        ("list_tasks", json!({"state": "done"}), "`landed`"),
        (
            "cancel_task",
            json!({"id": "\u{1b}[2J"}),
            "there is no task",
        ),
        (
            "approve_task",
            json!({"id": "7f3a"}),
            "no request `7f3a` is pending",
        ),
        (
            "approve_task",
            json!({"id": "7f3a", "token": "x"}),
            "`token` is no argument",
        ),
    ] {
        let why = mcp.refusal(tool, arguments);
        assert!(
            why.contains(said) && !why.contains('\u{1b}'),
            "{tool}: {why}"
        );
    }
    mcp.write(b"not json \xff");
    let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
    mcp.write(format!(
        r#"{{"jsonrpc":"2.0","id":900,"method":"tools/call","params":{{"arguments":{{"ids":{deep}}}}}}}"#
    ));
    assert!(mcp.text(900, true).contains("nested too deeply"));
    assert_eq!(project.status().states(), "");

    // What models often send, and can mean only one thing.
    let mut task = script("a", "true");
    (task["title"], task["write"]) = (Value::Null, json!("a.txt"));
    mcp.call(
        "delegate_tasks",
        json!({"tasks": json!([task]).to_string()}),
    );
    assert_eq!(mcp.wait("a")["state"], "landed");
}

#[test]
fn outside_a_repository_each_tool_says_so() {
    let project = Project::no_repository();
    let mut mcp = Mcp::start(&project, &[]);
    assert!(
        mcp.refusal("list_tasks", json!({}))
            .contains("git repository")
    );
    assert_eq!(mcp.close(), Some(2));
}

#[test]
fn a_worker_cannot_delegate() {
    let project = Project::new();
    let mut mcp = Mcp::start(&project, &["--yes"]);
    mcp.delegate(&[script("a", "fanout mcp --yes 2> $NOTES/said")]);
    mcp.wait("a");
    assert!(project.noted("said")[0].contains("can't start, approve or change work"));
}
