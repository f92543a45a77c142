//! The demo, and every example in the manual. `manual/` runs the tutorial and the how-to recipes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use serde_json::{Value, json};

use crate::support::mcp::{Mcp, script};
use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::{FANOUT, Project, task};
use crate::support::terminal::{CTRL_C, CTRL_Y, ENTER, Terminal};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// What a piece of a page is. Every block of code is of some kind, and each kind but `Diagram` has a test.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Plan,
    List,
    Config,
    Theme,
    Recipe,
    CodexConfig,
    Json,
    Shell,
    Composer,
    Diagram,
    /// Code within a line.
    Span,
    Link,
    Heading,
}

fn kind_of(language: &str, code: &str) -> Kind {
    match language {
        "toml" if code.contains("[[task]]") => Kind::Plan,
        "toml" if code.contains("[styles]") => Kind::Theme,
        "toml" if code.starts_with("# ~/.config/fanout/recipes/") => Kind::Recipe,
        "toml" if code.contains("[mcp_servers") => Kind::CodexConfig,
        "toml" => Kind::Config,
        "markdown" => Kind::List,
        "json" => Kind::Json,
        "" if code.starts_with("/run") => Kind::Composer,
        "" | "sh" | "console" => Kind::Shell,
        "text" => Kind::Diagram,
        _ => panic!("no test reads a block of {language}"),
    }
}

fn on_page(page: &Path, wanted: Kind) -> Vec<String> {
    let source = std::fs::read_to_string(Path::new(ROOT).join(page)).unwrap();
    let (mut pieces, mut text, mut language) = (Vec::new(), String::new(), String::new());
    for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(name))) => {
                (text, language) = ("".into(), name.into_string())
            }
            Event::Start(Tag::CodeBlock(_) | Tag::Heading { .. }) => {
                (text, language) = Default::default()
            }
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                pieces.push((Kind::Link, dest_url.into_string()));
            }
            Event::Text(more) => text += &more,
            Event::Code(span) => {
                text += &span;
                pieces.push((Kind::Span, span.into_string()));
            }
            Event::End(TagEnd::CodeBlock) => pieces.push((kind_of(&language, &text), text.clone())),
            Event::End(TagEnd::Heading(_)) => pieces.push((Kind::Heading, text.clone())),
            _ => {}
        }
    }
    pieces
        .into_iter()
        .filter(|(kind, _)| *kind == wanted)
        .map(|(_, text)| text)
        .collect()
}

fn files_in(folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(Path::new(ROOT).join(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path())
}

fn pages() -> impl Iterator<Item = PathBuf> {
    let manual =
        files_in("docs").filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    manual.chain([Path::new(ROOT).join("README.md")])
}

fn examples(kind: Kind) -> Vec<String> {
    let found: Vec<_> = pages().flat_map(|page| on_page(&page, kind)).collect();
    assert!(!found.is_empty(), "the manual has no {kind:?}");
    found
}

#[test]
fn the_demo_lands_four_checked_slices_and_uses_nothing_of_the_users() {
    let (mut project, server) = (
        Project::no_repository(),
        ModelServer::start(|_| Reply::text("no")),
    );
    project.user_config("this is not TOML");
    project.write(
        project.home.join(".gitconfig"),
        "[commit]\ngpgsign = true\n",
    );
    project.env.extend([
        ("OPENAI_API_KEY".into(), "made-up".into()),
        ("OPENAI_BASE_URL".into(), server.url()),
    ]);
    let demo = project
        .fanout(&["demo", "--yes", "--json"])
        .ok()
        .says("recorded");
    assert_eq!(
        demo.states(),
        "units landed, hours landed, refuse landed, readme landed"
    );
    assert!(
        demo.json()["answer"]
            .as_str()
            .unwrap()
            .contains("All four slices"),
        "{demo}"
    );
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
    assert!(
        terminal
            .wait_for("Start 4 tasks?")
            .contains("recorded replies")
    );
    terminal.keys(CTRL_Y).wait_for("I'll read the helper");
    terminal
        .keys(CTRL_C)
        .keys(CTRL_C)
        .keys(CTRL_C)
        .wait_for("Start the timer");
    assert_eq!(terminal.exit(), 0);
    project.path = project
        .sh("ls -d $TMPDIR/fanout-demo-*/timer")
        .ok()
        .stdout
        .trim()
        .into();
    assert_eq!(project.engine(), None);
}

#[test]
fn every_example_plan_previews() {
    // A glob under `each` must match a file.
    let project = Project::with(&[("README.md", "# Sample\n"), ("handlers/orders.py", "")]);
    project.user_config("[profile.only]\ncommand = 'true'");
    let mut plans: Vec<_> = files_in("packets/examples").collect();
    for (kind, extension) in [(Kind::Plan, "toml"), (Kind::List, "md")] {
        for block in examples(kind) {
            plans.push(
                project
                    .root
                    .join(format!("example-{}.{extension}", plans.len())),
            );
            project.write(plans.last().unwrap(), block);
        }
    }
    assert!(plans.len() >= 10);
    for plan in plans {
        let preview = project
            .fanout(&["preview", plan.to_str().unwrap(), "--json"])
            .ok();
        assert!(!preview.tasks().is_empty(), "{}\n{preview}", plan.display());
    }
}

#[test]
fn the_example_plan_that_needs_no_model_lands_in_any_repository() {
    let project = Project::new();
    project
        .fanout(&[
            "run",
            &format!("{ROOT}/packets/examples/commands.toml"),
            "--yes",
        ])
        .ok();
    assert_eq!(project.slices("main"), ["notes", "first-note"]);
}

#[test]
fn the_manual_names_every_key_of_a_task() {
    let schema = Project::no_repository()
        .fanout(&["schema", "plan"])
        .ok()
        .json();
    let spans = on_page("docs/plans.md".as_ref(), Kind::Span);
    for key in schema["$defs"]["Packet"]["properties"]
        .as_object()
        .unwrap()
        .keys()
    {
        assert!(spans.contains(key), "{key}");
    }
}

#[test]
fn every_example_config_binding_and_theme_loads() {
    let project = Project::no_repository();
    // `doctor` tries each host, and the manual's are nobody's to reach.
    for launcher in ["ssh", "srun", "docker", "devcontainer", "kubectl"] {
        project.script(project.root.join("bin").join(launcher), "exit 1");
    }
    let mistakes = |config: &str| {
        project.user_config(config);
        let findings = project.fanout(&["doctor", "--json"]).json()["findings"]
            .as_array()
            .unwrap()
            .clone();
        let is_mistake =
            |it: &Value| it["name"] == "terminal" || it["name"] == "config" && it["status"] != "ok";
        findings
            .into_iter()
            .filter(is_mistake)
            .map(|it| it["text"].to_string())
            .collect::<String>()
    };
    // Such as `hold = true`. Those that are no whole setting, or are a task's, are left out.
    let of_tasks =
        project.fanout(&["schema", "plan"]).json()["$defs"]["Packet"]["properties"].clone();
    let of_profiles =
        project.fanout(&["schema", "config"]).json()["$defs"]["ProfileTable"]["properties"].clone();
    let settings = examples(Kind::Span)
        .into_iter()
        .collect::<BTreeSet<_>>()
        .into_iter()
        .filter(|span| {
            let key = span
                .parse::<toml::Table>()
                .ok()
                .and_then(|table| table.keys().next().cloned());
            span.contains(" = ")
                && key.is_some_and(|key| of_tasks.get(&key).or(of_profiles.get(&key)).is_none())
        });
    for config in examples(Kind::Config).into_iter().chain(settings) {
        assert_eq!(mistakes(&config), "", "{config}");
    }
    for theme in examples(Kind::Theme) {
        project.write(project.home.join(".config/fanout/themes/mine.toml"), &theme);
        assert_eq!(mistakes("theme = 'mine'"), "", "{theme}");
    }
    for recipe in examples(Kind::Recipe) {
        let path = recipe.lines().next().unwrap().trim_start_matches("# ~/");
        project.write(project.home.join(path), &recipe);
        assert_eq!(mistakes(""), "", "{recipe}");
    }
    assert!(mistakes("theme = 'yours'").contains("there is no theme `yours`"));
    assert!(mistakes("keys.stear = 's'").contains("has no action `stear`"));
}

#[test]
fn every_command_line_is_one_that_fanout_or_just_knows() {
    let project = Project::no_repository();
    let mut lines = examples(Kind::Span);
    for block in examples(Kind::Shell) {
        // Where there are prompts, the other lines are what the commands printed.
        let prompt = if block.starts_with("$ ") { "$ " } else { "" };
        let typed: Vec<_> = block
            .lines()
            .filter_map(|line| line.strip_prefix(prompt))
            .collect();
        assert!(
            project
                .command("sh", &["-n", "-c", &typed.join("\n")])
                .status()
                .unwrap()
                .success(),
            "{block}"
        );
        lines.extend(
            typed
                .into_iter()
                .map(|line| line.replace("cargo run --", "fanout")),
        );
    }
    for config in examples(Kind::CodexConfig) {
        let server = json!(config.parse::<toml::Table>().unwrap())["mcp_servers"]["fanout"].clone();
        let words = [&server["command"]]
            .into_iter()
            .chain(server["args"].as_array().unwrap());
        lines.push(
            words
                .map(|word| word.as_str().unwrap())
                .collect::<Vec<_>>()
                .join(" "),
        );
    }
    // A client's set-up line has the server's after a double dash.
    let commands = lines
        .iter()
        .flat_map(|line| line.split(" && "))
        .flat_map(|line| line.split(" -- "));
    let commands = commands
        .filter_map(|line| line.split(['#', '|', '>', '<', '[']).next())
        .map(str::trim);
    let (recipes, mut parsed) = (
        std::fs::read_to_string(Path::new(ROOT).join("justfile")).unwrap(),
        0,
    );
    for command in commands.collect::<BTreeSet<_>>() {
        if let Some(recipe) = command
            .strip_prefix("just ")
            .and_then(|rest| rest.split(' ').next())
        {
            assert!(
                recipes
                    .lines()
                    .any(|line| line.split([' ', ':']).next() == Some(recipe)),
                "{command}"
            );
        } else if command.starts_with("fanout ") {
            let values = [
                (" N", " 1"),
                (" USD", " 1"),
                (" GROUP", " day"),
                (" SHELL", " bash"),
            ];
            let filled = values
                .iter()
                .fold(command.to_owned(), |line, (name, value)| {
                    line.replace(name, value)
                });
            // Every word before --help is parsed, and nothing is done.
            let help = project.sh(&format!("{filled} --help"));
            assert!(
                help.code == 0 && help.stdout.contains("Usage: fanout"),
                "{command}\n{help}"
            );
            parsed += 1;
        }
    }
    assert!(parsed > 50, "{parsed}");
}

#[test]
fn the_example_for_the_composer_shows_a_card() {
    let list = "- [ ] T2 Change a.txt\n- [ ] T3 Change b.txt\n- [ ] T4 Change c.txt\n";
    let project = Project::with(&[("TASKS.md", list)]);
    project.user_config("[profile.only]\ncommand = 'true'");
    let terminal = Terminal::start(&project.command(FANOUT, &[]), 120, 36);
    terminal.wait_for(" tokens");
    terminal
        .paste(&examples(Kind::Composer).concat())
        .keys(ENTER)
        .wait_for("Start 2 tasks?");
}

fn names_in(value: &Value) -> BTreeSet<String> {
    match value {
        Value::Object(fields) => fields
            .keys()
            .cloned()
            .chain(fields.values().flat_map(names_in))
            .collect(),
        Value::Array(items) => items.iter().flat_map(names_in).collect(),
        _ => BTreeSet::new(),
    }
}

#[test]
fn every_example_of_json_has_the_keys_of_a_real_document() {
    // The first attempt fails its check, so that there is a trail.
    let server = ModelServer::start(|request| match request.step % 2 {
        0 => Reply::write(
            "a.txt",
            if request.mentions("needs-good") {
                "good"
            } else {
                "bad"
            },
        ),
        _ => Reply::text("Wrote it."),
    });
    let project = Project::new();
    project.user_config(&server.config("openai-chat", &["worker"]));
    let fixed = "[[task]]\nid = 'a'\ngoal = 'Write a.txt'\nwrite = 'a.txt'\n\
                 verify = 'grep good a.txt || { echo needs good | tr -s [:blank:] -; false; }'\n";
    let rows = task("row", "{item}.txt", "echo > stray.txt") + "each = ['b']\nverify = 'true'\n";
    project.commit(&[("often-changed.txt", "A hint for `related`.\n")]);
    project.git(&["branch", "start"]);
    let run = project.run(&format!("{fixed}{rows}"));
    assert_eq!(run.states(), "a landed, row-b needs_you");
    let commands = [
        "show a",
        "log",
        "stats",
        "handoff",
        "pr --print",
        "pr --each --print --base start",
        "doctor",
        "models",
        "hosts",
        "init",
        "recipes",
        "related a.txt",
        "history",
    ];
    let mut real: Vec<_> = commands
        .iter()
        .map(|it| project.sh(&format!("fanout {it} --json")).json())
        .collect();
    let mut mcp = Mcp::start(&project, &[]);
    mcp.delegate(&[script("c", "true")]);
    real.extend([run.json(), mcp.call("approve_task", json!({"id": "c"}))]);
    let real: Vec<_> = real.iter().map(names_in).collect();

    let whole = examples(Kind::Json)
        .into_iter()
        .map(|block| names_in(&serde_json::from_str(&block).unwrap()));
    // In a table, a document is given by its keys alone.
    let outlines = examples(Kind::Span)
        .into_iter()
        .filter(|span| span.starts_with("{\""));
    let outlines = outlines.map(|span| {
        span.split('"')
            .skip(1)
            .step_by(2)
            .map(String::from)
            .collect()
    });
    for names in whole.chain(outlines) {
        assert!(
            real.iter().any(|document| document.is_superset(&names)),
            "{names:?}\n{real:?}"
        );
    }
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let anchor = |heading: &String| {
        heading
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for page in pages() {
        for link in on_page(&page, Kind::Link)
            .iter()
            .filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.parent().unwrap().join(file)
            };
            let has_heading = || {
                on_page(&target, Kind::Heading)
                    .iter()
                    .any(|it| anchor(it) == heading)
            };
            assert!(
                target.exists() && (heading.is_empty() || has_heading()),
                "{}: {link}",
                page.display()
            );
        }
    }
}
