//! Bad input ends with status 2, names its place, and starts nothing. Saved forms of good input read the same.

use crate::support::project::{Project, task};

#[track_caller]
fn refused(project: &Project, args: &[&str], said: &[&str]) {
    let ran = said
        .iter()
        .fold(project.fanout(args).exits(2), |ran, said| ran.says(said));
    assert!(
        ran.stdout.is_empty() && !project.path.join(".git/fanout/journal").exists(),
        "{ran}"
    );
}

#[test]
fn a_bad_plan_is_refused_with_its_file_and_line() {
    let (project, good) = (Project::new(), task("a", "a", "true"));
    let cases = [
        (good.clone() + "verfy = 'true'", ["plan.toml:6", "`verify`"]),
        (good.repeat(2), ["plan.toml:7", "repeated"]),
        (good.clone() + "after = 'b'", ["plan.toml:6", "no task"]),
        (
            good.clone() + "after = 'b'\n" + &task("b", "b", "true") + "after = 'a'",
            ["plan.toml:6", "a -> b -> a"],
        ),
        (task("a", "../a", "true"), ["plan.toml:4", "../a"]),
        (task("a", "/etc/a", "true"), ["plan.toml:4", "/etc/a"]),
        (task("a", ".git/hooks", "true"), ["plan.toml:4", ".git"]),
        (task("a b", "a", "true"), ["plan.toml:2", "bad id"]),
        (good.clone() + "after = [", ["plan.toml:6", "hint"]),
        (
            "[[task]]\nid = 'a'\ngoal = 'x'\nwrite = 'a'\nprofile = 'nobody'".into(),
            ["plan.toml:5", "nobody"],
        ),
        (
            good.replace("id = ", "id =\u{a0}"),
            ["plan.toml:2", "U+00A0"],
        ),
        (
            format!("```toml\n{good}```"),
            ["plan.toml:1", "Markdown fence"],
        ),
        (String::new(), ["plan.toml:1", "no task"]),
    ];
    for (source, said) in cases {
        refused(
            &project,
            &["run", project.plan(&source), "--yes", "--json"],
            &said,
        );
        refused(&project, &["preview", "../plan.toml"], &said);
    }
    let for_a_model = project.plan("[[task]]\nid = 'a'\ngoal = 'x'\nwrite = 'a'");
    refused(
        &project,
        &["run", for_a_model, "--yes", "--json"],
        &["plan.toml:", "ANTHROPIC_API_KEY"],
    );
    let preview = project.fanout(&["preview", for_a_model]).ok();
    preview.says("can't run yet").says("ANTHROPIC_API_KEY");
    refused(
        &project,
        &["run", "absent.toml", "--yes"],
        &["absent.toml", "No such file"],
    );
}

#[test]
fn a_plan_past_its_limits_is_refused() {
    let project = Project::new();
    let many: String = (0..10_001)
        .map(|n| task(&format!("t{n}"), "a", "true"))
        .collect();
    refused(
        &project,
        &["run", project.plan(&many), "--yes"],
        &["more than 10000 tasks"],
    );
    refused(
        &project,
        &["run", project.plan(&"#".repeat((16 << 20) + 1)), "--yes"],
        &["16 MB"],
    );
}

#[test]
fn a_bad_config_or_flag_is_refused() {
    let project = Project::new();
    let plan = project.plan(&task("a", "a", "true"));
    refused(
        &project,
        &["run", plan, "--yes", "--workers", "0"],
        &["--workers"],
    );
    refused(
        &project,
        &["run", plan, "--yes", "--budget", "-1"],
        &["--budget"],
    );
    refused(
        &project,
        &["run", plan, "--yes", "--branch", "a..b"],
        &["a..b"],
    );
    refused(
        &project,
        &["ask", "hello", "--yes"],
        &["coordinator", "ANTHROPIC_API_KEY"],
    );
    refused(&project, &["ask", " "], &["empty"]);
    refused(&project, &["stauts"], &["status"]);
    project.write("fanout.toml", "workers = 2\ncheck_slot = 1");
    for args in [
        &["run", plan, "--yes"][..],
        &["ask", "hello"],
        &["resume", "--yes"],
        &["models"],
    ] {
        refused(&project, args, &["fanout.toml:2", "check_slots"]);
    }
}

#[test]
fn outside_a_repository_each_command_says_so() {
    let project = Project::no_repository();
    let plan = project.plan(&task("a", "a", "true"));
    for args in [
        &["run", plan, "--yes"][..],
        &["preview", plan],
        &["status"],
        &["init"],
        &["stop"],
        &[],
    ] {
        refused(&project, args, &["not in a git repository", "git init"]);
    }
}

#[test]
fn a_plan_and_config_saved_on_windows_read_the_same() {
    let project = Project::new();
    let (config, plan) = (
        "verify = '''\ntest -s a\ntest ! -e b\n'''\n",
        "[[task]]\nid = 'a'\nwrite = 'a'\ngoal = '''\nOne\nTwo'''\nrun = '''\necho 1 > a\necho 2 >> a\n'''\n",
    );
    let preview = |save: fn(&str) -> String| {
        project.write("fanout.toml", save(config));
        project
            .fanout(&["preview", project.plan(&save(plan)), "--json"])
            .ok()
            .json()
    };
    assert_eq!(
        preview(str::to_owned),
        preview(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")))
    );
    project.fanout(&["run", "../plan.toml", "--yes"]).ok();
    assert_eq!(project.read("a"), "1\n2\n");
    project.run(plan).ok().says("Already done");
}
