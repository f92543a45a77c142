//! What a new user meets first: init, doctor, models, the references and the demo.

use serde_json::{Value, json};

use crate::support::project::{Project, adds, checked, latch, task};

fn finding(project: &Project, name: &str) -> Value {
    let doctor = project.fanout(&["doctor", "--json"]);
    let found = doctor.json()["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == name)
        .cloned();
    found.unwrap_or_else(|| panic!("no finding {name}\n{doctor}"))
}

#[test]
fn init_writes_what_it_detects_and_never_overwrites_unasked() {
    let project = Project::with(&[
        ("package.json", r#"{"scripts": {"test": "jest"}}"#),
        ("package-lock.json", "{}"),
    ]);
    project
        .sh("mkdir src && cd src && fanout init")
        .ok()
        .says("ANTHROPIC_API_KEY");
    let written: Value = toml::from_str(&project.read("fanout.toml")).unwrap();
    let shared =
        json!([{"path": "package-lock.json", "regenerate": "npm install --package-lock-only"}]);
    assert_eq!(
        written,
        json!({"verify": ["npm test"], "setup": ["npm ci"], "shared": shared})
    );

    project.write("fanout.toml", "workers = 1\n");
    project.fanout(&["init"]).exits(2).says("--force");
    assert_eq!(project.read("fanout.toml"), "workers = 1\n");
    assert_eq!(
        project.fanout(&["init", "--force", "--json"]).ok().json()["verify"],
        json!(["npm test"])
    );
}

#[test]
fn init_says_when_it_finds_no_test_command_and_names_the_model_it_finds() {
    let mut project = Project::new();
    project
        .env
        .insert("OPENAI_API_KEY".into(), "sk-made-up".into());
    project
        .fanout(&["init"])
        .ok()
        .says("No test command")
        .says("The worker is cheap: gpt-");
    assert_eq!(finding(&project, "checks")["status"], "warning");
}

#[test]
fn doctor_passes_a_sound_repository_and_stores_nothing() {
    let project = Project::with(&[("fanout.toml", "verify = 'true'")]);
    project
        .fanout(&["doctor"])
        .ok()
        .says("test@example.com")
        .says("commits land on main")
        .says("only `run` tasks work");
    assert!(!project.path.join(".git/fanout").exists());
}

#[test]
fn doctor_names_every_problem_with_its_mend() {
    let project = Project::with(&[("fanout.toml", "\nwokers = 2")]);
    project.write(
        project.home.join(".gitconfig"),
        "[user]\nuseConfigOnly = true\n",
    );
    project
        .fanout(&["doctor"])
        .exits(1)
        .says("fanout.toml:2")
        .says("workers")
        .says("user.email");

    let outside = Project::no_repository();
    outside.user_config(
        "[provider.p]\nbase_url = 'http://127.0.0.1:9/v1'\nkey_env = 'P_KEY'\n[profile.a]\nprovider = 'p'\nmodel = 'm'",
    );
    outside
        .fanout(&["doctor"])
        .exits(1)
        .says("git init")
        .says("P_KEY is not set");
}

#[test]
fn doctor_gives_each_agents_version_and_says_when_it_is_too_old() {
    let project = Project::new();
    project.script(
        project.root.join("bin/claude"),
        "echo '2.9.1 (Claude Code)'",
    );
    project.script(project.root.join("bin/codex"), "echo 'codex-cli 0.1.0'");
    project
        .fanout(&["doctor"])
        .ok()
        .says("2.9.1, on its own login")
        .says("0.1.0 is older than");
    project.user_config("[roles]\nworker = 'codex'");
    assert_eq!(finding(&project, "agent codex")["status"], "problem");
}

#[test]
fn models_shows_what_resolves_to_what_and_never_a_key() {
    let mut project = Project::new();
    project.env.insert("P_KEY".into(), "secret-value".into());
    project.user_config(
        "[provider.p]\nbase_url = 'http://127.0.0.1:9/v1'\nkey_env = 'P_KEY'\n\
         [profile.cheap]\nprovider = 'p'\nmodel = 'a'\nprice = { input = 0.25, output = 2 }\nescalate_to = 'strong'\n\
         [profile.strong]\nprovider = 'p'\nmodel = 'unlisted'\n[size]\nlarge = 'strong'\n[preset.docs]\nrules = 'Be brief'",
    );
    let models = project.fanout(&["models", "--json"]).ok().json();
    assert_eq!(
        [
            &models["profiles"][0]["price"]["input"],
            &models["profiles"][1]["price"]
        ],
        [&json!(0.25), &Value::Null]
    );
    assert_eq!(
        models["roles"],
        json!({"coordinator": "strong", "worker": "cheap", "explorer": "cheap", "mastermind": "strong", "reviewer": null})
    );
    assert_eq!(
        [&models["sizes"]["large"], &models["presets"]["docs"]],
        ["strong", "cheap"]
    );
    let text = project
        .fanout(&["models"])
        .ok()
        .says("unknown")
        .says("escalates to strong")
        .text();
    assert!(!(text + &project.fanout(&["doctor"]).text()).contains("secret-value"));
}

#[test]
fn completions_the_man_page_and_the_schemas_need_no_repository() {
    let project = Project::no_repository();
    project
        .fanout(&["completions", "fish"])
        .ok()
        .says("unlanded");
    project
        .sh("fanout completions bash > script && bash -n script && grep -q -- --unlanded script")
        .ok();
    project
        .fanout(&["man"])
        .ok()
        .says(".TH fanout")
        .says(".SS retry")
        .says("escalate");
    let plan = project.fanout(&["schema", "plan"]).ok().json();
    assert_eq!(
        plan["$defs"]["Packet"]["properties"]["write"]["type"],
        json!(["array", "string"])
    );
    assert_eq!(
        project.fanout(&["schema", "config"]).ok().json()["additionalProperties"],
        false
    );
}

#[test]
fn a_reader_that_goes_away_is_no_error() {
    let project = Project::new();
    for args in [
        &["man"][..],
        &["completions", "bash"],
        &["status", "--json"],
        &["--help"],
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = project
            .command("fanout", args)
            .stdout(writer)
            .output()
            .unwrap();
        assert_eq!(
            (
                output.status.code(),
                String::from_utf8_lossy(&output.stderr).as_ref()
            ),
            (Some(0), ""),
            "{args:?}"
        );
    }
}

#[test]
fn without_a_terminal_the_tui_and_the_demo_say_what_to_type() {
    let project = Project::new();
    project.fanout(&[]).exits(2).says("fanout run PLAN --yes");
    project.fanout(&["demo"]).exits(2).says("fanout demo --yes");
}

#[test]
fn doctor_tries_setup_and_the_checks_in_a_worktree_only_on_the_users_word() {
    let config = "setup = 'echo ran >> $NOTES/setup'\nverify = 'cat needed'\n";
    let project = Project::with(&[("fanout.toml", config)]);
    project.write("needed", "");
    project
        .fanout(&["doctor", "--checks"])
        .exits(1)
        .says("not trusted yet")
        .says("--yes");
    assert!(project.noted("setup").is_empty());
    project
        .fanout(&["doctor", "--checks", "--yes"])
        .exits(1)
        .says("`cat needed` failed")
        .says("No such file");
    project.commit(&[("needed", "")]);
    let ran = project
        .fanout(&["doctor", "--checks", "--yes"])
        .ok()
        .says("they pass");
    // Where there is a sandbox, once more under strict.
    let setups = 1 + usize::from(ran.text().contains("under strict"));
    assert_eq!(
        (project.noted("setup").len(), project.status().tasks().len()),
        (setups, 0)
    );
}

#[test]
fn doctor_tries_a_setup_that_has_no_checks_and_nothing_while_work_is_paused() {
    let project = Project::with(&[("fanout.toml", "setup = 'test -e $NOTES/mended'\n")]);
    project
        .fanout(&["doctor", "--checks", "--yes"])
        .exits(1)
        .says("setup `test -e $NOTES/mended` failed");
    project.write(project.notes.join("mended"), "");
    project
        .fanout(&["doctor", "--checks", "--yes"])
        .ok()
        .says("`setup` passes");
    project
        .fanout(&[
            "run",
            project.plan(&task("a", "a", &latch("work"))),
            "--yes",
            "--detach",
        ])
        .ok();
    project.wait_at("work");
    project.fanout(&["pause"]).ok();
    project
        .fanout(&["doctor", "--checks", "--yes"])
        .exits(1)
        .says("paused")
        .says("fanout resume");
}

#[test]
fn interrupting_doctor_ends_its_check_and_its_engine() {
    let project = Project::with(&[("fanout.toml", &format!("verify = '{}'\n", latch("check")))]);
    let doctor = project.spawn(&["doctor", "--checks", "--yes"]);
    project.wait_at("check");
    doctor.signal(libc::SIGINT);
    project.wait_for_no_engine();
}

#[test]
fn a_check_that_fails_every_task_names_the_retry_that_serves_them_all() {
    let project = Project::with(&[("fanout.toml", "verify = 'test -e $NOTES/mended'\n")]);
    let ran = project.run(&(adds("a") + &adds("b"))).exits(1);
    assert_eq!(ran.task("a")["next"], "fanout retry --checks a");
    project.write(project.notes.join("mended"), "");
    project
        .fanout(&["retry", "--checks", "a", "absent", "b"])
        .exits(1)
        .says("no task `absent`");
    assert_eq!(project.status().states(), "a landed, b landed");
}

#[test]
fn pasting_the_command_for_a_stray_path_chooses_nothing() {
    let project = Project::new();
    let ran = project
        .run(&checked("true", &[task("a", "a", "touch a stray")]))
        .exits(1)
        .says("`drop` lands the rest");
    project
        .sh(ran.task("a")["next"].as_str().unwrap())
        .exits(2)
        .says("widen, drop, redo");
    assert_eq!(project.status().states(), "a needs_you");
}

#[test]
fn a_list_that_is_not_committed_is_said_to_get_no_ticks() {
    let project = Project::new();
    project.user_config("[profile.script]\ncommand = 'true'\n");
    project.write("TASKS.md", "- [ ] T1 Write `a.txt`\n");
    project
        .fanout(&["preview", "TASKS.md"])
        .ok()
        .says("so not in TASKS.md");
    project.commit(&[("TASKS.md", &project.read("TASKS.md"))]);
    assert!(
        !project
            .fanout(&["preview", "TASKS.md"])
            .ok()
            .text()
            .contains("warning: Tasks are ticked")
    );
}
