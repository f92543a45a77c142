//! A scope that misses a file.

use serde_json::json;

use super::{for_worker, with_worker};
use crate::support::model_server::{Reply, Request};
use crate::support::project::{Project, adds, checked, latch, task};
use crate::support::scene::{CHAT, Scene, TASK, shell, steps};

fn request(paths: &[&str]) -> Reply {
    Reply::call(
        "request_scope",
        json!({"paths": paths, "reason": "The index lists it."}),
    )
}

/// Writes in scope, is refused beyond it, asks, and goes on.
fn asker() -> impl Fn(&Request) -> Reply + Send + Sync {
    steps([
        shell("mkdir src; echo ok > src/a; pwd >> $NOTES/worktrees"),
        Reply::write("index.md", "a"),
        request(&["./index.md"]),
        Reply::write("index.md", "a"),
        shell("pwd >> $NOTES/worktrees"),
    ])
}

#[test]
fn a_refused_write_leads_to_a_request_and_one_answer_continues_it_in_its_worktree() {
    let scene = Scene::worker(CHAT, asker()).top("workers = 1");
    let plan = format!("verify = 'true'\n{TASK}{}", adds("other"));
    let ran = scene.run(&plan).exits(1);
    assert_eq!(ran.states(), "a needs_you, other landed");
    assert!(scene.server.requests()[2].last().contains("request_scope"));
    let asked = &ran.json()["requests"][0];
    assert_eq!(
        (&asked["kind"], &asked["choices"]),
        (&json!("scope"), &json!(["widen"]))
    );
    assert!(ran.reason("a").contains("index.md: The index lists it."));

    scene.sh(ran.task("a")["next"].as_str().unwrap()).ok();
    assert_eq!(scene.wait_for("a", "landed")["attempts"], 1);
    assert_eq!(scene.read("index.md"), "a");
    let last = scene.server.requests().pop().unwrap();
    assert!(last.step == 5 && last.mentions("Granted"), "{last:?}");
    let worktrees = scene.noted("worktrees");
    assert_eq!(worktrees[0], worktrees[1]);
}

#[test]
fn a_rejected_request_lets_the_worker_finish_within_its_scope() {
    let scene = Scene::worker(CHAT, asker());
    scene.run(TASK).exits(1);
    scene.ok(&["reject", "a", "Leave the index."]);
    assert_eq!(scene.wait_for("a", "landed")["attempts"], 1);
    assert_eq!(scene.git(&["ls-files"]), "README.md\nsrc/a");
    assert!(scene.server.requests()[3].mentions("Leave the index."));
}

#[test]
fn a_request_that_is_no_path_or_no_news_is_answered_without_a_person() {
    let requests = [
        request(&["../outside"]),
        request(&[".git/config"]),
        request(&["docs/*.md"]),
        request(&[]),
        request(&["src/b"]),
        Reply::write("src/a", "ok"),
    ];
    let scene = Scene::worker(CHAT, steps(requests));
    scene.run(TASK).ok();
    let results = scene.server.requests().pop().unwrap().results;
    let expected = ["outside", ".git", "wildcard", "required", "already"];
    for (result, word) in results.iter().zip(expected) {
        assert!(result.contains(word), "{result}");
    }
}

#[test]
fn with_widen_a_free_path_is_granted_at_the_request_and_the_card_and_the_log_say_so() {
    let scene = Scene::worker(CHAT, asker());
    let plan = scene.plan(TASK);
    assert!(!scene.ok(&["preview", plan]).contains("widen"));
    assert!(
        scene
            .ok(&["preview", plan, "--widen"])
            .contains("Scopes widen unasked")
    );

    let ran = scene
        .fanout(&["run", plan, "--yes", "--widen", "--json"])
        .ok();
    assert_eq!(ran.task("a")["attempts"], 1);
    assert_eq!(ran.task("a")["write"], json!(["src/", "index.md"]));
    let log = scene.ok(&["log"]);
    assert!(
        log.lines()
            .any(|line| line.contains("widen") && line.contains("a: index.md")),
        "{log}"
    );
}

#[test]
fn with_widen_in_the_config_the_gate_grants_what_is_free_and_nothing_else() {
    let config = "protect = 'tests/'\nverify = 'sh check.sh'\n";
    let project = Project::with(&[
        ("fanout.toml", config),
        ("check.sh", "true\n"),
        ("tests/old", "old\n"),
    ]);
    project.user_config("[approval]\nwiden = 'free'");
    let strays = |id: &str, path: &str| {
        let run = format!("echo {id} > {id}.txt; echo : >> {path}");
        task(id, &format!("{id}.txt"), &run)
    };
    let plan = [
        strays("free", "free.md"),
        strays("new", "tests/new"),
        strays("protected", "tests/old"),
        strays("config", "fanout.toml"),
        strays("script", "check.sh"),
        strays("held", "holder.txt"),
        adds("holder") + "after = 'protected'\n",
        task(
            "litter",
            "litter.txt",
            "mkdir junk; cd junk; touch $(seq 101)",
        ),
    ];
    let ran = project.run(&plan.concat()).exits(1);
    assert_eq!(
        ran.states(),
        "free landed, new landed, protected needs_you, config needs_you, script needs_you, held needs_you, \
         holder blocked, litter needs_you"
    );
    assert!(ran.reason("held").contains("`holder` holds holder.txt"));
    assert!(ran.reason("script").contains("would judge itself"));
}

#[test]
fn a_repository_cannot_let_scopes_widen() {
    let project = Project::with(&[("fanout.toml", "[approval]\nwiden = 'free'\n")]);
    project
        .run(&adds("a"))
        .exits(2)
        .says("can't set `approval`");
}

#[test]
fn a_held_path_is_granted_unasked_once_its_holder_has_landed() {
    let script = format!(
        "if [ $FANOUT_TASK = holder ]; then {}; echo holder > list
         elif grep -q Granted $FANOUT_PACKET; then echo a >> list
         else echo 'FANOUT_SCOPE: list -- It must be listed.'; fi",
        latch("holder")
    );
    let project = with_worker(&script, "");
    let plan = for_worker("a", &["a.txt"], "true") + &for_worker("holder", &["list"], "true");
    let running = project.spawn(&["run", project.plan(&plan), "--yes", "--widen"]);
    let asking = project.wait_for("a", "needs_you");
    assert!(
        asking["reason"]
            .as_str()
            .unwrap()
            .contains("`holder` holds list")
    );
    project.release("holder");
    running.wait().ok();
    assert_eq!(project.read("list"), "holder\na\n");
}

#[test]
fn two_tasks_that_want_each_others_paths_take_turns() {
    let script = "other=$(echo $FANOUT_TASK | tr ab ba)
        if grep -q Granted $FANOUT_PACKET; then echo $FANOUT_TASK | tee -a a >> b
        else echo \"FANOUT_SCOPE: $other -- Both change.\"; fi";
    let project = with_worker(script, "");
    let plan = for_worker("a", &["a"], "true") + &for_worker("b", &["b"], "true");
    let ran = project.run(&plan).exits(1);
    assert!(ran.reason("a").contains("`b` holds b") && ran.reason("b").contains("`a` holds a"));
    for id in ["b", "a"] {
        project.fanout(&["approve", id, "--choice", "widen"]).ok();
    }
    for id in ["a", "b"] {
        assert_eq!(project.wait_for(id, "landed")["attempts"], 1);
    }
    assert_eq!(project.read("a"), "b\na\n");
}

#[test]
fn resuming_with_widen_answers_what_waits_and_yes_alone_does_not() {
    let project = Project::new();
    let strays = task("a", "a.txt", "touch a.txt b.txt");
    project.run(&checked("true", &[strays])).exits(1);
    project.fanout(&["resume", "--yes"]).exits(1);
    project.fanout(&["resume", "--yes", "--widen"]).ok();
    assert_eq!(project.git(&["ls-files"]), "README.md\na.txt\nb.txt");
}

#[test]
fn the_list_that_is_being_run_is_never_free() {
    let script = "touch a.txt; echo '- [ ] T2 Write `b.txt`' >> TASKS.md";
    let project = with_worker(script, "verify = 'true'");
    project.commit(&[("TASKS.md", "- [ ] T1 Write `a.txt`\n")]);
    let ran = project.fanout(&["run", "TASKS.md", "--yes", "--widen", "--json"]);
    assert_eq!(ran.exits(1).states(), "T1 needs_you");
}
