//! The built-in worker on each API: what it sends, what its tools allow, and how it keeps its context small.

use serde_json::{Value, json};

use crate::support::model_server::{APIS, Hold, ModelServer, Reply, Request};
use crate::support::project::latch;
use crate::support::scene::{CHAT, Scene, TASK, read, shell, steps, task, writes_its_file};

/// Bytes of system prompt and tool schemas.
const WORKER_PREFIX: usize = 3000;

/// Runs `TASK` with these replies, then a write and a report, and gives the last request.
fn last_request(scene: impl FnOnce(Scene) -> Scene, replies: Vec<Reply>) -> Request {
    let scene = scene(Scene::worker(
        CHAT,
        steps(replies.into_iter().chain([Reply::write("src/a", "ok")])),
    ));
    scene.run(TASK).expect(&["landed"]);
    scene.server.requests().pop().unwrap()
}

#[test]
fn a_worker_lands_a_slice_on_every_api_with_one_small_prefix() {
    for api in APIS {
        let edit = Reply::call("edit", json!({"path": "src/a", "old": "no", "new": "ok"}));
        let scene = Scene::worker(
            api,
            steps([
                Reply::write("src/a", "no"),
                edit.and("read", json!({"path": "src/a"})),
            ]),
        );
        scene.run(TASK).expect(&["landed"]);
        let requests = scene.server.requests();
        assert_eq!(
            requests[0].tools,
            [
                "read",
                "search",
                "write",
                "edit",
                "shell",
                "ask",
                "give_up",
                "request_scope",
                "background"
            ]
        );
        assert_eq!(
            requests[2].results,
            ["Wrote src/a.", "Edited src/a.", "ok\n"]
        );
        let bytes = requests[0].prefix().len();
        println!("the prefix on {api}: {bytes} bytes");
        assert!(bytes <= WORKER_PREFIX);
        assert!(
            requests
                .iter()
                .all(|request| request.prefix() == requests[0].prefix()
                    && request.body["stream"] == true)
        );
        assert!(
            !requests[2]
                .body
                .to_string()
                .contains(scene.path.to_str().unwrap())
        );
    }
}

#[test]
fn each_api_gets_its_effort_its_caching_and_its_reasoning_back() {
    let second_request = |api| {
        let scene = Scene::worker(api, steps([Reply::write("src/a", "ok").thinking("signed")]))
            .settings("effort = 'high'");
        scene.run(TASK).expect(&["landed"]);
        let requests = scene.server.requests();
        assert_eq!(
            requests[0].body["prompt_cache_key"],
            requests[1].body["prompt_cache_key"]
        );
        requests[1].body.clone()
    };
    let chat = second_request("openai-chat");
    assert_eq!(chat["reasoning_effort"], "high");
    assert_eq!(
        chat["messages"][2]["reasoning_details"][0]["data"],
        "signed"
    );

    let responses = second_request("openai-responses");
    assert_eq!(
        (&responses["reasoning"]["effort"], &responses["store"]),
        (&json!("high"), &json!(false))
    );
    assert_eq!(responses["input"][1]["encrypted_content"], "signed");
    assert!(responses["prompt_cache_key"].is_string());

    let anthropic = second_request("anthropic");
    assert_eq!(anthropic["output_config"]["effort"], "high");
    assert_eq!(
        anthropic["messages"][1]["content"][0],
        json!({"type": "thinking", "thinking": "hm", "signature": "signed"})
    );
    for marked in [
        &anthropic["system"][0],
        &anthropic["messages"][2]["content"][0],
    ] {
        assert_eq!(marked["cache_control"]["type"], "ephemeral");
    }
}

#[test]
fn a_vendors_key_alone_gives_a_working_worker_whose_commands_never_see_it() {
    for (key, address, path, header) in [
        (
            "ANTHROPIC_API_KEY",
            "ANTHROPIC_BASE_URL",
            "/messages",
            "x-api-key",
        ),
        (
            "OPENAI_API_KEY",
            "OPENAI_BASE_URL",
            "/responses",
            "authorization",
        ),
        (
            "OPENROUTER_API_KEY",
            "",
            "/chat/completions",
            "authorization",
        ),
        (
            "GEMINI_API_KEY",
            "GOOGLE_GEMINI_BASE_URL",
            "/chat/completions",
            "authorization",
        ),
    ] {
        let scene = Scene::new(
            CHAT,
            &[],
            steps([shell("env"), Reply::write("src/a", "ok")]),
        );
        let url = scene.server.url();
        let scene = match address {
            "" => scene.settings(&format!(
                "[provider.openrouter]\nbase_url = '{url}'\nkey_env = '{key}'"
            )),
            _ => scene.env(address, &url),
        };
        let scene = scene.env(key, "made-up-key");
        let report = scene.run(TASK).expect(&["landed"]);
        let request = scene.server.requests().pop().unwrap();
        assert!(
            request.path.ends_with(path)
                && request.header(header).unwrap().ends_with("made-up-key")
        );
        assert!(
            request.results[0].contains("FANOUT_TASK=a")
                && !request.results[0].contains("made-up-key")
        );
        assert!(
            report.json()["usage"]["cost_usd"].as_f64().unwrap() > 0.0,
            "{key}: its model has a price"
        );
    }
}

#[test]
fn malformed_unknown_and_cut_off_calls_go_back_as_errors_and_do_not_run() {
    for api in APIS {
        let broken = Reply::call("write", json!("{\"path\": \"src/"))
            .and("fly", json!({}))
            .and("write", json!({"path": "src/b"}));
        let scene = Scene::worker(
            api,
            steps([
                broken,
                Reply::write("src/cut", "half").at_limit(),
                Reply::write("src/a", "ok"),
            ]),
        );
        scene.run(TASK).expect(&["landed"]);
        let results = scene.server.requests().pop().unwrap().results;
        for (result, says) in results.iter().zip([
            "not a valid JSON",
            "no tool \"fly\"",
            "`content` is required",
            "cut off",
        ]) {
            assert!(
                result.starts_with("Error") && result.contains(says),
                "{api}: {result}"
            );
        }
        assert_eq!(scene.git(&["ls-files", "src"]), "src/a");
    }
}

#[test]
fn a_call_that_the_server_cannot_parse_goes_back_to_the_model_and_is_no_outage() {
    let garbled = Reply::status(
        500,
        json!({"error": {"message": "Failed to parse input at pos 2: {\"name\": \"add\"}"}}),
    );
    let request = last_request(|scene| scene, vec![garbled.clone()]);
    assert_eq!(request.body["messages"][2]["content"], r#"{"name": "add"}"#);
    assert!(
        request.said[1].contains("not a valid tool call")
            && request.said[1].contains("write(path, content)")
    );

    let scene = Scene::worker(CHAT, move |_| garbled.clone());
    assert!(
        scene
            .run(TASK)
            .expect(&["failed"])
            .reason("a")
            .contains("kept repeating itself")
    );
    assert_eq!(scene.server.requests().len(), 4);
}

#[test]
fn a_small_models_written_call_and_invented_path_are_understood() {
    let call =
        json!({"name": "write", "arguments": {"path": "/path/to/project/src/a", "content": "ok"}});
    let scene = Scene::worker(
        CHAT,
        steps([Reply::text(format!("Sure:\n```json\n{call}\n```"))]),
    );
    scene
        .run(&TASK.replace("'src/'", "'src/a'"))
        .expect(&["landed"]);
    assert_eq!(scene.server.requests()[1].results, ["Wrote src/a."]);
}

#[test]
fn tools_refuse_what_is_out_of_scope_outside_protected_or_archived() {
    let setup = |scene: Scene| {
        scene
            .top("archive = 'old/'\nprotect = 'src/tests/'")
            .file("old/x", "needle")
            .file("src/tests/t", "needle")
    };
    let replies = vec![
        Reply::write("README.md", "x"),
        read("../x"),
        read(".git"),
        read("old/x"),
        Reply::write("src/tests/t", "x"),
        shell("ln -s ../README.md src/link"),
        Reply::write("src/link", "x"),
        shell("rm src/link"),
        Reply::write("src/tests/new", "one").and(
            "write",
            json!({"path": "src/tests/new", "content": "needle"}),
        ),
        Reply::call("search", json!({"pattern": r"ne\w+le"})),
    ];
    insta::assert_snapshot!(last_request(setup, replies).results.join("\n"), @r"
    Error: README.md is outside your write scope (src/). If the task needs it, call request_scope with every path that you lack.
    Error: ../x is outside the worktree. Use a path relative to its root, with no `..`.
    Error: .git is in .git, which is not yours to read or change.
    Error: old/x is archived: it is out of date, so work without it.
    Error: src/tests/t is protected. Leave it as it is, or call request_scope and say why it must change.
    [exit 0]
    Error: README.md is outside your write scope (src/). If the task needs it, call request_scope with every path that you lack.
    [exit 0]
    Wrote src/tests/new.
    Wrote src/tests/new.
    src/tests/new:1: needle
    src/tests/t:1: needle

    Wrote src/a.
    ");
}

#[test]
fn a_reread_is_a_pointer_until_the_file_changes() {
    let edit = Reply::call(
        "edit",
        json!({"path": "src/b", "old": "one\ntwo", "new": "1\n2"}),
    );
    let replies = vec![
        read("src/b"),
        read("src/b:2-3"),
        edit,
        read("src/b"),
        shell("grep -c \"$(printf '\\r')\" src/b"),
    ];
    let results = last_request(
        |scene| scene.file("src/b", "one\r\ntwo\r\nthree\r\n"),
        replies,
    )
    .results;
    assert_eq!(results[1], "Unchanged since you read it above: src/b:2-3");
    assert_eq!(results[3..5], ["1\n2\nthree\n", "3\n[exit 0]"]);
}

#[test]
fn long_output_is_cut_to_its_head_and_tail_and_the_rest_can_be_read() {
    let scene = Scene::worker(CHAT, |request| match request.step {
        0 => shell("seq 100000"),
        1 => {
            let saved = request
                .last()
                .split(' ')
                .find(|word| word.starts_with("@output/"))
                .unwrap();
            read(&format!("{saved}:50000"))
                .and("search", json!({"pattern": "^4242$", "path": saved}))
        }
        2 => Reply::write("src/a", "ok"),
        _ => Reply::text("Done"),
    });
    scene.run(TASK).expect(&["landed"]);
    let results = scene.server.requests().pop().unwrap().results;
    assert!(
        results[0].len() < 9000
            && results[0].starts_with("1\n2\n")
            && results[0].ends_with("100000\n[exit 0]")
    );
    assert!(
        results[1] == "50000\n" && results[2].ends_with(":4242: 4242\n"),
        "{:?}",
        &results[1..]
    );
}

#[test]
fn old_results_become_stubs_in_rare_steps_that_drop_bound_reasoning() {
    let scene = Scene::worker("anthropic", |request| match request.step {
        step @ 0..25 => shell(&format!("seq {step} 1000")).thinking(&format!("signed-{step}.")),
        25 => read(
            request.results[0]
                .rsplit(' ')
                .next()
                .unwrap()
                .trim_end_matches(']'),
        ),
        26 => Reply::write("src/a", "ok"),
        _ => Reply::text("Done"),
    });
    scene.run(TASK).expect(&["landed"]);
    let requests = scene.server.requests();
    let misses: Vec<_> = requests
        .windows(2)
        .filter(|pair| !pair[1].inputs.starts_with(&pair[0].inputs))
        .collect();
    assert_eq!(misses.len(), 2);
    let after = &requests[misses[0][1].step + 1];
    assert_eq!(
        after.results[0],
        "[shell seq 0 1000: 1002 lines, now at @output/3]"
    );
    let signed = |step: usize| after.body.to_string().contains(&format!("signed-{step}."));
    assert!(signed(0) && !signed(1) && !signed(after.step - 2) && signed(after.step - 1));
    assert!(requests[26].last().starts_with("0\n1\n") && requests[26].last().ends_with("1000\n"));
}

#[test]
fn an_overflow_is_met_by_stubbing_and_the_same_step_again() {
    let scene = Scene::worker(CHAT, |request| match request.step {
        0 => shell("seq 1000"),
        1 if request.last().len() > 200 => {
            Reply::status(400, json!({"error": {"code": "context_length_exceeded"}}))
        }
        1 => Reply::write("src/a", "ok"),
        _ => Reply::text("Done"),
    });
    assert_eq!(scene.run(TASK).expect(&["landed"]).task("a")["attempts"], 1);
}

#[test]
fn a_question_needs_you_and_its_answer_continues_the_conversation() {
    let scene = Scene::worker(
        CHAT,
        steps([
            Reply::call("ask", json!({"question": "Which word?"})),
            Reply::write("src/a", "ok"),
        ]),
    );
    let report = scene.run(TASK).expect(&["needs_you"]);
    assert!(
        report.json()["requests"][0]["text"]
            .as_str()
            .unwrap()
            .contains("Which word?")
    );
    scene.ok(&["steer", "a", "The word is ok"]);
    scene.resume().expect(&["landed"]);
    let second = &scene.server.requests()[1];
    assert!(second.step == 1 && second.last().contains("The word is ok"));
}

#[test]
fn giving_up_lands_nothing_even_on_green_checks() {
    let scene = Scene::worker(
        CHAT,
        steps([Reply::write("src/a", "ok").and("give_up", json!({"reason": "Split it in two"}))]),
    );
    let report = scene.run(TASK);
    assert!(report.code == 1 && report.reason("a").contains("Split it in two"));
    assert_eq!(
        (
            scene.git(&["ls-files", "src"]).as_str(),
            scene.server.requests().len()
        ),
        ("", 1)
    );
}

#[test]
fn steering_is_delivered_once_to_a_busy_worker_and_not_to_one_that_has_ended() {
    let hold = Hold::default();
    let scene = Scene::worker(
        CHAT,
        steps([
            Reply::text("Done already").held(&hold),
            Reply::write("src/a", "ok"),
        ]),
    );
    let run = scene.start(TASK);
    scene.server.wait_for(1, |_| true);
    assert!(
        scene
            .ok(&["steer", "a", "Write the file"])
            .to_lowercase()
            .contains("queued")
    );
    hold.release();
    run.wait().expect(&["landed"]);
    assert_eq!(
        scene
            .server
            .requests()
            .pop()
            .unwrap()
            .body
            .to_string()
            .matches("Write the file")
            .count(),
        1
    );
    assert!(scene.ok(&["show", "a"]).contains("delivered"));

    let late = scene.fanout(&["steer", "a", "Too late"]);
    assert!(
        late.code != 0 && late.text().to_lowercase().contains("undeliverable"),
        "{late}"
    );
    assert_eq!(scene.server.requests().len(), 3);
}

#[test]
fn a_follow_on_task_continues_its_predecessors_context_only_if_there_is_room() {
    for (settings, continues) in [("", true), ("context = 1200", false)] {
        let scene = Scene::worker(CHAT, writes_its_file)
            .settings(settings)
            .top("workers = 1");
        scene
            .run(&[task("a", "src"), task("b", "src"), task("c", "docs")].concat())
            .expect(&["landed"; 3]);
        let first_of = |id: &str| {
            scene.server.wait_for(1, |request| {
                request.last().contains(&format!("# Task {id}"))
            })
        };
        assert_eq!(
            (first_of("b").mentions("# Task a"), first_of("c").step),
            (continues, 0)
        );
    }
}

#[test]
fn a_killed_worker_goes_on_from_its_transcript_and_repeats_no_command() {
    let scene = Scene::worker(
        CHAT,
        steps([
            shell(&format!("echo ran >> src/log; {}", latch("ran"))),
            Reply::write("src/a", "ok"),
        ]),
    );
    let scene = scene.file("src/log", "");
    let run = scene.start(TASK);
    scene.wait_at("ran");
    scene.kill_engine();
    run.wait();
    scene.resume().expect(&["landed"]);
    assert!(scene.server.requests()[1].last().starts_with("Interrupted"));
    assert_eq!(scene.git(&["show", "HEAD:src/log"]), "ran");
}

#[test]
fn savers_change_the_prompt_and_a_users_prompt_replaces_the_default() {
    let system = |scene: fn(Scene) -> Scene| last_request(scene, Vec::new()).system;
    let (usual, saving) = (
        system(|scene| scene),
        system(|scene| scene.settings("savers = ['terse', 'minimal_code']")),
    );
    assert!(
        saving.starts_with(&usual)
            && saving.contains("no narration")
            && saving.contains("least code")
    );
    let short = last_request(
        |scene| scene.settings("savers = ['short_prompt']"),
        Vec::new(),
    );
    assert!(
        short.system.len() < usual.len()
            && short.mentions(r#"{"name": "write", "arguments": {"path": "the path""#)
    );
    assert_eq!(
        system(|scene| scene.user_file("prompts/worker.md", "Be good.\n")),
        "Be good."
    );
}

#[test]
fn the_short_prompt_names_a_one_file_scope_and_says_when_it_is_written() {
    let scene = Scene::worker(CHAT, steps([Reply::write("a.py", "ok")]))
        .settings("savers = ['short_prompt']");
    scene
        .run(&TASK.replace("'src/'", "'a.py'").replace("src/a", "a.py"))
        .expect(&["landed"]);
    let last = scene.server.requests().pop().unwrap();
    assert!(
        last.mentions(r#""path": "a.py""#) && last.last().ends_with("Reply with the word: done")
    );
}

#[test]
fn rtk_rewrites_a_workers_commands_with_a_bare_environment_and_falls_back() {
    let rtk = "echo \"$2\" >> ~/.cache/pip/asked; case $2 in *slow*) sleep 60;; *unknown*) exit 1;; esac; echo \"echo rewritten $FANOUT_TASK\"; echo noise >&2";
    let replies = || {
        vec![
            shell("echo plain"),
            shell("echo slow"),
            shell("echo unknown"),
        ]
    };
    let firsts = |request: Request| -> Value {
        request.results[..3]
            .iter()
            .map(|result| result.lines().next())
            .collect()
    };
    let scene = Scene::worker(
        CHAT,
        steps(replies().into_iter().chain([Reply::write("src/a", "ok")])),
    );
    let scene = scene.program("rtk", rtk).settings("savers = ['rtk']");
    scene.run(TASK).expect(&["landed"]);
    assert_eq!(
        firsts(scene.server.requests().pop().unwrap()),
        json!(["rewritten", "slow", "unknown"])
    );
    assert_eq!(
        scene.noted("asked"),
        ["echo plain", "echo slow", "echo unknown"],
        "a check is never rewritten"
    );
    assert_eq!(
        firsts(last_request(|scene| scene.program("rtk", rtk), replies())),
        json!(["plain", "slow", "unknown"])
    );
}

#[test]
fn a_dependant_continues_its_predecessors_context_only_on_the_same_profile() {
    let scene = Scene::worker(CHAT, writes_its_file).settings(&ModelServer::profile("other"));
    let (same, other) = (
        task("b", "docs") + "after = 'a'\n",
        task("c", "docs") + "after = 'b'\nprofile = 'other'\n",
    );
    scene
        .run(&[task("a", "src"), same, other].concat())
        .expect(&["landed"; 3]);
    let requests = scene.server.requests();
    assert!(
        requests[2].inputs.starts_with(&requests[1].inputs)
            && requests[2].last().contains("# Task b")
    );
    assert!(
        requests[4].model == "other" && requests[4].step == 0 && !requests[4].mentions("# Task b")
    );
}

#[test]
fn cancelling_ends_a_stream_on_every_api_and_runs_none_of_its_calls() {
    for api in APIS {
        let unfinished =
            Reply::text("Thinking aloud").and("write", json!({"path": "src/b", "content": "x"}));
        let scene = Scene::worker(
            api,
            steps([
                Reply::write("src/a", "ok"),
                unfinished.held(&Hold::default()),
            ]),
        );
        let run = scene.start(TASK);
        scene.server.wait_for(2, |_| true);
        scene.ok(&["cancel", "a"]);
        assert!(
            run.wait().expect(&["cancelled"]).bill().input > scene.server.billed().input,
            "{api}"
        );
        let diff = scene.ok(&["show", "a", "--diff"]);
        assert!(
            diff.contains("src/a") && !diff.contains("src/b") && scene.server.requests().len() == 2
        );
    }
}
