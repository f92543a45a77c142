//! The demo, and the plans that the manual shows.

use std::path::Path;

use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::{FANOUT, Project};
use crate::support::terminal::{CTRL_C, CTRL_Y, Terminal};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(Path::new(ROOT).join(page)).unwrap();
    let opened = text.split(&format!("```{language}\n")).skip(1).map(String::from).collect::<Vec<_>>();
    opened.iter().map(|rest| rest.split("\n```").next().unwrap().to_owned()).collect()
}

#[test]
fn the_demo_lands_four_checked_slices_and_uses_nothing_of_the_users() {
    let (mut project, server) = (Project::no_repository(), ModelServer::start(|_| Reply::text("no")));
    project.user_config("this is not TOML");
    project.write(project.home.join(".gitconfig"), "[commit]\ngpgsign = true\n");
    project.env.extend([("OPENAI_API_KEY".into(), "made-up".into()), ("OPENAI_BASE_URL".into(), server.url())]);
    let demo = project.fanout(&["demo", "--yes", "--json"]).ok().says("recorded");
    assert_eq!(demo.states(), "units landed, hours landed, refuse landed, readme landed");
    assert!(demo.json()["answer"].as_str().unwrap().contains("All four slices"), "{demo}");
    demo.says("refuse waited for units")
        .says("units tried to change timer")
        .says("hours landed only once it was fixed");

    let timer =
        project.sh("cd ../tmp/fanout-demo-*/timer && sh test.sh > /dev/null && sh timer 1h30m && ! sh timer soon");
    assert_eq!(timer.ok().stdout, "1:30:00\n");
    assert!(server.requests().is_empty() && !project.home.join(".local").exists());
}

#[test]
fn leaving_the_demos_tui_halfway_leaves_no_engine() {
    let mut project = Project::no_repository();
    let mut terminal = Terminal::start(&project.command(FANOUT, &["demo"]), 130, 40);
    assert!(terminal.wait_for("Start 4 tasks?").contains("recorded replies"));
    terminal.keys(CTRL_Y).wait_for("I'll read the helper");
    terminal.keys(CTRL_C).keys(CTRL_C).keys(CTRL_C).wait_for("Start the timer");
    assert_eq!(terminal.exit(), 0);
    project.path = project.sh("ls -d $TMPDIR/fanout-demo-*/timer").ok().stdout.trim().into();
    assert_eq!(project.engine(), None);
}

#[test]
fn every_example_plan_previews() {
    let project = Project::new();
    project.user_config("[profile.only]\ncommand = 'true'");
    let files = std::fs::read_dir(Path::new(ROOT).join("packets/examples")).unwrap().map(|entry| entry.unwrap().path());
    let mut plans: Vec<_> = files.collect();
    for (language, extension) in [("toml", "toml"), ("markdown", "md")] {
        for block in blocks("docs/plans.md", language) {
            plans.push(project.root.join(format!("example-{}.{extension}", plans.len())));
            project.write(plans.last().unwrap(), block);
        }
    }
    assert!(plans.len() >= 10);
    for plan in plans {
        let preview = project.fanout(&["preview", plan.to_str().unwrap(), "--json"]).ok();
        assert!(!preview.tasks().is_empty(), "{}\n{preview}", plan.display());
    }
}

#[test]
fn the_plans_that_need_no_model_land_in_any_repository() {
    let project = Project::new();
    project.run(&blocks("docs/getting-started.md", "toml")[0]).ok();
    project.fanout(&["run", &format!("{ROOT}/packets/examples/commands.toml"), "--yes"]).ok();
    assert_eq!(project.slices("main"), ["notes", "notes", "first-note"]);
}
