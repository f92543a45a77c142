//! What only a person may approve, whatever a supervisor tries.

use serde_json::{Value, json};

use crate::support::mcp::{Mcp, for_model, script};
use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::{Project, latch};

const GATE: &str = "[approval] # mine\nrequire_operator = true\n";

fn request(result: &Value) -> String {
    result["request"]
        .as_str()
        .unwrap_or_else(|| panic!("no request in {result}"))
        .to_owned()
}

fn counted(id: &str) -> Value {
    script(id, &format!("echo {id} >> $NOTES/runs"))
}

#[test]
fn without_yes_a_batch_waits_for_a_person_and_so_does_the_wait() {
    let project = Project::new();
    let mut mcp = Mcp::start(&project, &[]);
    let proposed = mcp.delegate(&[counted("a")]);
    let id = request(&proposed);
    assert!(
        proposed["next"]
            .as_str()
            .unwrap()
            .contains(&format!("`fanout approve {id}`"))
    );
    assert_eq!(
        mcp.call("approve_task", json!({"id": "a"}))["approved"],
        false
    );
    assert_eq!(
        mcp.call("wait_task", json!({"seconds": 0.05}))["timed_out"],
        true
    );
    // A supervisor that has not been told hears of it at once.
    assert_eq!(request(&Mcp::start(&project, &[]).wait("a")), id);
    assert!(project.noted("runs").is_empty());

    project.fanout(&["stop"]).ok();
    let waiting = mcp.begin("wait_task", json!({"ids": ["a"]}));
    project.fanout(&["approve", &id]).ok().says("a.txt");
    assert_eq!(mcp.finish(waiting)["tasks"][0]["state"], "landed");
}

#[test]
fn the_gate_outlasts_cancel_close_reject_and_restart() {
    let project = Project::new();
    project.user_config(GATE);
    let mut mcp = Mcp::start(&project, &["--yes"]);
    let meet_gate = |mcp: &mut Mcp| {
        let id = request(&mcp.delegate(&[counted("a")]));
        let asked = mcp.call("approve_task", json!({"id": id}));
        assert_eq!(
            (&asked["approved"], request(&asked)),
            (&json!(false), id.clone())
        );
        assert!(
            asked["next"]
                .as_str()
                .unwrap()
                .contains(&format!("fanout approve {id}"))
        );
        mcp.refusal("continue_task", json!({"id": "a"}));
        mcp.refusal("continue_task", json!({"id": "a", "text": "Go"}));
        id
    };
    meet_gate(&mut mcp);
    mcp.call("cancel_task", json!({"id": "a"}));
    assert!(
        mcp.refusal("continue_task", json!({"id": "a"}))
            .contains("never approved")
    );

    meet_gate(&mut mcp);
    mcp.close();
    let mut mcp = Mcp::start(&project, &["--yes"]);
    project.fanout(&["reject", &meet_gate(&mut mcp)]).ok();
    mcp.refusal("continue_task", json!({"id": "a"}));

    let id = meet_gate(&mut mcp);
    project.fanout(&["stop"]).ok();
    // A config that a supervisor could have rewritten doesn't lift it from a batch that has met it.
    project.user_config("");
    assert_eq!(
        mcp.call("approve_task", json!({"id": id}))["approved"],
        false
    );
    project.user_config(GATE);
    assert!(project.noted("runs").is_empty());

    project
        .fanout(&["approve", &project.status().request("batch")])
        .ok();
    assert_eq!(mcp.wait("a")["state"], "landed");
    assert_eq!(project.noted("runs"), ["a"]);
    let log = project.fanout(&["log", "--json"]).json();
    let of = |action: &'static str| {
        log["entries"]
            .as_array()
            .unwrap()
            .iter()
            .filter(move |it| it["action"] == action)
    };
    assert_eq!(
        of("approve").map(|entry| &entry["by"]).collect::<Vec<_>>(),
        ["cli"]
    );
    assert_eq!(of("ask for approval").count(), 5);
}

#[test]
fn a_request_that_changed_since_it_was_shown_is_refused() {
    let project = Project::new();
    project.user_config(GATE);
    let mut mcp = Mcp::start(&project, &[]);
    let shown = request(&mcp.delegate(&[counted("a"), counted("b")]));
    mcp.call("cancel_task", json!({"id": "b"}));
    project
        .fanout(&["approve", &shown])
        .exits(2)
        .says("changed");

    // The same id and hash, with another check.
    let shown = project.status().request("batch");
    let mut weaker = counted("a");
    weaker["verify"] = json!(["true"]);
    mcp.delegate(&[weaker]);
    project.fanout(&["approve", &shown]).exits(2);
    assert!(project.noted("runs").is_empty());
}

#[test]
fn approving_takes_the_operator_token_which_is_stored_nowhere() {
    let project = Project::new();
    project.user_config(GATE);
    let token = project.fanout(&["token"]).ok().stdout;
    project.fanout(&["token"]).exits(2).says("already");
    let digest = project
        .sh(&format!(
            "printf %s {} | sha256sum | cut -c-64",
            token.trim()
        ))
        .ok()
        .stdout;
    assert_eq!(
        project.read(project.home.join(".config/fanout/config.toml")),
        format!(
            "[approval] # mine\noperator_token_sha256 = \"{}\"\nrequire_operator = true\n",
            digest.trim()
        )
    );

    let mut mcp = Mcp::start(&project, &["--yes"]);
    let id = request(&mcp.delegate(&[counted("a")]));
    project
        .fanout(&["approve", &id])
        .exits(2)
        .says("operator token");
    project
        .fanout_with_input(&["approve", &id], &digest)
        .exits(1)
        .says("operator token");
    // Nor does a config without the token serve.
    let elsewhere = project.sh(&format!("XDG_CONFIG_HOME=/nowhere fanout approve {id}"));
    assert!(
        elsewhere.code != 0 && project.noted("runs").is_empty(),
        "{elsewhere}"
    );
    project.fanout_with_input(&["approve", &id], &token).ok();
    assert_eq!(mcp.wait("a")["state"], "landed");
    project
        .sh(&format!("grep -r {} .git/fanout $HOME", token.trim()))
        .exits(1);
    project.fanout(&["log"]).says("wrong token");
}

#[test]
fn a_gated_task_that_was_cancelled_does_not_run_again_unasked() {
    let project = Project::new();
    project.user_config(GATE);
    let mut mcp = Mcp::start(&project, &["--yes"]);
    let task = script("a", &latch("a"));
    project
        .fanout(&[
            "approve",
            &request(&mcp.delegate(std::slice::from_ref(&task))),
        ])
        .ok();
    project.wait_at("a");
    assert_eq!(
        mcp.call("cancel_task", json!({"id": "a"}))["next"],
        "delegate_tasks proposes it anew."
    );
    assert!(
        mcp.refusal("continue_task", json!({"id": "a"}))
            .contains("only by a person")
    );
    assert_eq!(mcp.delegate(&[task])["tasks"][0]["state"], "proposed");
}

#[test]
fn yes_widens_no_scope_raises_no_budget_and_lands_nothing_held_or_unchecked() {
    let server = ModelServer::start(|_| Reply::text("Done."));
    let project = Project::new();
    project.user_config(&format!(
        "hold = true\n[budget]\ntask_usd = 0\n{}",
        server.config("openai-chat", &["worker"])
    ));
    let mut mcp = Mcp::start(&project, &["--yes"]);
    let mut unchecked = script("unchecked", "true");
    unchecked["verify"] = json!([]);
    mcp.delegate(&[
        script("hold", "true"),
        script("scope", "echo x > stray.txt"),
        for_model("budget"),
        unchecked,
    ]);
    for (id, choice) in [
        ("scope", "widen"),
        ("budget", "raise"),
        ("unchecked", "land"),
        ("hold", "land"),
    ] {
        assert!(
            mcp.wait(id)["next"]
                .as_str()
                .unwrap()
                .starts_with("A person must answer")
        );
        let asked = mcp.call("approve_task", json!({"id": id, "choice": choice}));
        assert_eq!(
            (&asked["approved"], &asked["kind"]),
            (&json!(false), &json!(id))
        );
    }
    assert!(project.slices("main").is_empty() && server.requests().is_empty());
    project.fanout(&["approve", "hold"]).ok();
    assert_eq!(mcp.wait("hold")["state"], "landed");
}

#[test]
fn a_batch_that_a_person_approves_later_runs_in_the_supervisors_environment() {
    let mut project = Project::new();
    project.env.insert("WHOSE".into(), "supervisor".into());
    let mut mcp = Mcp::start(&project, &[]);
    project.env.remove("WHOSE");
    let id = request(&mcp.delegate(&[script("a", "echo $WHOSE > $NOTES/whose")]));
    project.fanout(&["approve", &id]).ok();
    assert_eq!(mcp.wait("a")["state"], "landed");
    assert_eq!(project.noted("whose"), ["supervisor"]);
}

#[test]
fn a_batch_that_a_person_declined_to_resume_needs_a_card_again() {
    let project = Project::new();
    let mut mcp = Mcp::start(&project, &[]);
    let id = request(&mcp.delegate(&[script("a", &latch("a"))]));
    project.fanout(&["approve", &id]).ok();
    project.wait_at("a");
    project.fanout(&["stop"]).ok();
    project.user_config(GATE);
    // Commands that are not trusted yet put it on a card.
    project.commit(&[("fanout.toml", "verify = ['true']")]);
    let card = request(&mcp.call("continue_task", json!({"id": "a"})));
    project.fanout(&["reject", &card]).ok();
    project.commit(&[("fanout.toml", "")]);
    assert_ne!(
        request(&mcp.call("continue_task", json!({"id": "a"}))),
        card
    );
}

#[test]
fn a_task_that_its_budget_stopped_gets_no_fresh_one_from_a_supervisor() {
    for budget in ["task_usd", "batch_usd"] {
        let server = ModelServer::start(|_| {
            Reply::call("shell", json!({"command": "date +%N"})).costing(0.6)
        });
        let project = Project::new();
        project.user_config(&format!(
            "[budget]\n{budget} = 1\n{}",
            server.config("openai-chat", &["worker"])
        ));
        let mut mcp = Mcp::start(&project, &["--yes"]);
        mcp.delegate(&[for_model("a")]);
        assert_eq!(mcp.wait("a")["state"], "needs_you");
        assert_eq!(
            mcp.delegate(&[for_model("a")])["tasks"][0]["state"],
            "needs_you",
            "{budget}"
        );
        mcp.call("cancel_task", json!({"id": "a"}));
        let card = request(&mcp.delegate(&[for_model("a")]));
        assert_eq!(
            mcp.call("approve_task", json!({"id": card}))["approved"],
            false
        );
        assert_eq!(server.requests().len(), 2);
        project.fanout(&["approve", &card]).ok();
        server.wait_for(3, |_| true);
    }
}

#[test]
fn an_irreversible_command_that_has_not_ended_runs_again_only_on_a_persons_word() {
    let project = Project::new();
    project.user_config("hold = true");
    let mut mcp = Mcp::start(&project, &["--yes"]);
    // A command that changes nothing is asked about, and an answer runs it again.
    let mut tasks = [
        counted("held"),
        script("asks", "echo asks >> $NOTES/runs; exit 0"),
    ];
    tasks
        .iter_mut()
        .for_each(|task| task["irreversible"] = true.into());
    mcp.delegate(&tasks);
    for id in ["held", "asks"] {
        assert_eq!(mcp.wait(id)["state"], "needs_you");
    }
    let refusal = mcp.refusal("continue_task", json!({"id": "asks", "text": "This"}));
    assert!(refusal.contains("only by a person"), "{refusal}");
    assert_eq!(
        mcp.call("approve_task", json!({"id": "asks", "text": "This"}))["approved"],
        false
    );
    mcp.refusal("continue_task", json!({"id": "held"}));
    mcp.refusal("continue_task", json!({"id": "held", "how": "escalate"}));
    assert_eq!(
        (project.status().states(), project.noted("runs").len()),
        ("held needs_you, asks needs_you".into(), 2)
    );
}

#[test]
fn raising_a_budget_and_running_a_gated_task_again_take_the_token_too() {
    let project = Project::new();
    project.user_config(GATE);
    let token = project.fanout(&["token"]).ok().stdout;
    let mut mcp = Mcp::start(&project, &[]);
    let card = request(&mcp.delegate(&[script("a", &latch("a"))]));
    project.fanout_with_input(&["approve", &card], &token).ok();
    project.wait_at("a");
    project
        .fanout(&["resume", "--yes", "--detach", "--budget", "99"])
        .exits(2)
        .says("operator token");
    project
        .fanout(&["resume", "--detach", "--budget", "9"])
        .ok();
    project
        .fanout_with_input(&["resume", "--detach", "--budget", "99"], &token)
        .ok();

    project.fanout(&["cancel", "a"]).ok();
    project.release("a");
    project
        .fanout(&["retry", "a"])
        .exits(2)
        .says("operator token");
    project
        .fanout_with_input(&["retry", "a"], "guess")
        .exits(1)
        .says("not the operator token");
    assert_eq!(project.status().states(), "a cancelled");
    project.fanout_with_input(&["retry", "a"], &token).ok();
}

#[test]
fn a_supervisors_batch_ends_no_pause() {
    let project = Project::new();
    let mut mcp = Mcp::start(&project, &["--yes"]);
    // A pause ends with its engine, and an idle one stays only for a client, as here for an open question.
    mcp.delegate(&[script("a", "echo a >> $NOTES/runs; exit 0")]);
    assert_eq!(mcp.wait("a")["state"], "needs_you");
    project.fanout(&["pause"]).ok().says("All work is paused");
    assert_eq!(mcp.delegate(&[counted("b")])["tasks"][0]["state"], "queued");
    project.fanout(&["resume", "--yes", "--detach"]).ok();
    project.wait_for("b", "landed");
    assert_eq!(project.noted("runs"), ["a", "b"]);
}
