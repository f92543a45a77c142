//! docs/how-to.md, a test for each recipe.

use std::path::Path;

use serde_json::{Value, json};

use super::guide::{Guide, Page};
use super::{approve, landed, new_task, serve_models, unit_test};
use crate::support::forge::Forge;
use crate::support::hosts::has_sshd;
use crate::support::model_server::{ModelServer, Reply, Request};
use crate::support::project::{Project, wait_until};
use crate::support::terminal::CTRL_Y;

const PAGE: &str = "docs/how-to.md";
const USER_CONFIG: &str = "~/.config/fanout/config.toml";

const OVERNIGHT: &str = "A task list overnight";
const MIGRATION: &str = "A migration over 200 files";
const ISSUE: &str = "An issue to a pull request";
const MONOREPO: &str = "A monorepo";
const SUBSCRIPTION: &str = "A subscription and no key";
const BUILD_SERVER: &str = "A build server";
const CI: &str = "In CI";

const PRICES_TASK: &str = "- [ ] T2 Round prices to cents in `shop/prices.py`\n";
const ROUNDED: &str = "def total(prices):\n    return round(sum(prices), 2)\n";

fn recipe(heading: &str) -> Guide {
    Page::read(PAGE).section(heading)
}

/// A Python project as the tutorial leaves one, with its `fanout.toml` committed.
fn shop() -> Project {
    let test = unit_test("shop.prices", "shop.prices.total([1, 2]) == 3");
    Project::with(&[
        (".gitignore", "__pycache__/\n"),
        ("README.md", "# Shop\n"),
        (
            "fanout.toml",
            "verify = ['python3 -m unittest discover -s tests']\n",
        ),
        (
            "shop/prices.py",
            "def total(prices):\n    return sum(prices)\n",
        ),
        ("tests/test_prices.py", &test),
    ])
}

fn with_key(
    project: &mut Project,
    tasks: Value,
    worker: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> ModelServer {
    let key = "a-made-up-key".into();
    project.env.insert("ANTHROPIC_API_KEY".into(), key);
    serve_models(project, tasks, worker)
}

/// Does the tasks of the overnight list, but T1 only once its question is answered.
fn list_worker(request: &Request) -> Reply {
    match new_task(request) {
        Some("T1") => Reply::call("ask", json!({"question": "Commas or semicolons?"})),
        Some("T2") => Reply::write("shop/prices.py", ROUNDED),
        Some(_) => Reply::write("README.md", "# Shop\n\nIt exports CSV.\n"),
        None if request.last().contains("with semicolons") => {
            Reply::write("shop/export.py", "SEPARATOR = ';'\n")
        }
        None => Reply::text("It is written."),
    }
}

#[test]
fn every_recipe_has_a_test_and_no_command_outside_its_blocks() {
    let page = Page::read(PAGE);
    let tested = [
        OVERNIGHT,
        MIGRATION,
        ISSUE,
        MONOREPO,
        SUBSCRIPTION,
        BUILD_SERVER,
        CI,
    ];
    assert_eq!(page.headings_with_steps(), tested);
    assert_eq!(page.commands_in_prose(), [""; 0]);
}

#[test]
fn a_task_list_runs_unwatched_and_an_answer_in_the_morning_finishes_it() {
    let mut project = shop();
    let _server = with_key(&mut project, json!([]), list_worker);
    let mut guide = recipe(OVERNIGHT);
    guide.save(&project, "TASKS.md");
    guide.save(&project, USER_CONFIG);
    for command in ["git switch", "git add", "git commit", "fanout doctor"] {
        guide.run(&project, command).ok();
    }
    let preview = guide.run(&project, "fanout preview").ok();
    preview.says("3 tasks for overnight").says("strict");
    guide.run(&project, "fanout run").ok();
    project.wait_for("T2", "landed");
    project.wait_for_no_engine();

    let status = guide.run(&project, "fanout status").ok();
    guide.shows(&status);
    guide.run(&project, "fanout steer").ok();
    guide.run(&project, "fanout wait").ok();
    assert_eq!(landed(&project), ["T1", "T2", "T3"]);
    assert_eq!(project.read("TASKS.md").matches("- [x]").count(), 3);
}

#[test]
fn a_migration_is_tried_on_one_file_and_then_lands_a_commit_for_each_of_200() {
    let mut project = Project::new();
    project.write("fanout.toml", "verify = ['test -s README.md']\n");
    project.write("handlers/orders.py", "print('handled')\n");
    for number in 1..200 {
        project.write(format!("handlers/h{number}.py"), "print('handled')\n");
    }
    project.sh("git add . && git commit -m 'Add handlers'").ok();
    let _server = with_key(&mut project, json!([]), |request| match new_task(request) {
        Some(id) => Reply::write(
            &id.replace("log-handlers-", "handlers/"),
            "import logging\n\nlogging.info('handled')\n",
        ),
        None => Reply::text("It logs now."),
    });
    let mut guide = recipe(MIGRATION);
    guide.save(&project, "migrate.toml");
    guide.run(&project, "git switch").ok();
    approve(
        guide.run_in_terminal(&project, "fanout run"),
        "Start 1 task?",
    );
    guide.run(&project, "git show").ok().says("+logging.info");

    let mut terminal = guide.run_in_terminal(&project, "fanout run");
    terminal.wait_for("Start 199 tasks?");
    terminal.keys(CTRL_Y);
    // In stages, so that a slow machine is not taken for a hang.
    for count in (20..=200).step_by(20) {
        wait_until(&format!("{count} commits"), || {
            project.slices("HEAD").len() >= count
        });
    }
    assert_eq!(terminal.exit(), 0);
    guide.run(&project, "fanout stats").ok().says("cheap");
    assert_eq!(landed(&project).len(), 200);
    project.sh("grep -r print handlers").exits(1);
}

#[test]
fn an_issue_becomes_a_pull_request_that_closes_it_and_its_red_ci_is_fixed() {
    let mut project = shop();
    let forge = Forge::github(&project);
    forge.ci("grep -q cents shop/prices.py || { echo 'total() has no docstring'; false; }");
    let issue = json!({
        "title": "Totals have too many digits", "state": "OPEN", "url": "https://github.test/acme/tool/issues/12",
        "author": {"login": "reporter"}, "body": "0.1 and 0.2 make 0.30000000000000004.", "comments": [],
    });
    // The forge knows no issues.
    project.sh("mv ../bin/gh ../bin/forge").ok();
    project.script(
        "../bin/gh",
        &format!("case $* in 'issue view 12 '*) echo '{issue}' ;; *) exec forge \"$@\" ;; esac"),
    );
    let tasks = json!([{"id": "round", "goal": "Round totals", "write": ["shop/prices.py", "tests/test_prices.py"]}]);
    let server = with_key(&mut project, tasks, |request| match new_task(request) {
        Some("round") => Reply::write("shop/prices.py", ROUNDED),
        Some(_) => Reply::write("shop/prices.py", &format!("'In cents.'\n{ROUNDED}")),
        None => Reply::text("It is written."),
    });
    let mut guide = recipe(ISSUE);
    guide.save(&project, USER_CONFIG);
    guide.run(&project, "git switch").ok();

    let terminal = guide.run_in_terminal(&project, "fanout ask");
    terminal.wait_for("the countdown is turned off");
    approve(terminal, "Start 1 task?");
    assert!(server.requests()[0].mentions("0.30000000000000004"));
    approve(
        guide.run_in_terminal(&project, "fanout pr"),
        "Fix the failing CI",
    );
    assert!(forge.body(1).contains("Closes #12"), "{}", forge.body(1));
    let pushed = project.git(&["-C", "../origin", "show", "fix-12:shop/prices.py"]);
    assert!(pushed.contains("In cents") && pushed.contains("round("));
}

#[test]
fn in_a_monorepo_each_task_runs_only_the_checks_of_its_project() {
    let orders = unit_test("orders", "orders.FIELDS[0] == 'id'");
    let invoices = unit_test("invoices", "invoices.FIELDS[0] == 'id'");
    let mut project = Project::with(&[
        (".gitignore", "__pycache__/\n"),
        ("schema/order.json", "{}\n"),
        ("api/pyproject.toml", "[project]\nname = 'api'\n"),
        ("api/orders.py", "FIELDS = ['id']\n"),
        ("api/tests/test_orders.py", &orders),
        ("billing/pyproject.toml", "[project]\nname = 'billing'\n"),
        ("billing/invoices.py", "FIELDS = ['id']\n"),
        ("billing/tests/test_invoices.py", &invoices),
    ]);
    let tasks = json!([
        {"id": "api", "goal": "Give orders a currency", "write": ["api/"]},
        {"id": "billing", "goal": "Give invoices a currency", "write": ["billing/"]},
    ]);
    let _server = with_key(&mut project, tasks, |request| match new_task(request) {
        Some("api") => Reply::write("api/orders.py", "FIELDS = ['id', 'currency']\n"),
        Some(_) => Reply::write("billing/invoices.py", "FIELDS = ['id', 'currency']\n"),
        None => Reply::text("It is written."),
    });
    let check = |folder: &str| format!("cd {folder} && python3 -m unittest discover -s tests");
    let mut guide = recipe(MONOREPO);
    let init = guide.run(&project, "fanout init").ok();
    init.says(&check("api")).says(&check("billing"));
    guide.save(&project, "fanout.toml");
    let doctor = guide.run(&project, "fanout doctor").ok();
    doctor
        .says("sources of api/ broken")
        .says("sources of billing/ broken");
    guide.run(&project, "git add").ok();
    guide.run(&project, "git commit").ok();
    approve(
        guide.run_in_terminal(&project, "fanout ask"),
        "Start 2 tasks?",
    );

    assert_eq!(landed(&project), ["api", "billing"]);
    for folder in ["api", "billing"] {
        let format = "--format=%(trailers:key=Fanout-Check,valueonly)";
        assert_eq!(project.git(&["log", "-1", format, folder]), check(folder));
    }
}

/// Puts a `claude` on PATH that logs in, gives its version, and then plays a recorded turn on the prices.
fn add_recorded_claude(project: &mut Project) {
    let agents = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/agents");
    let turn = project
        .read(agents.join("streams/claude-first.txt"))
        .replace("ANTHROPIC_API_KEY", "none")
        .replace("$ echo a >", "$ echo '# In cents.' >>")
        .replace("a.txt", "shop/prices.py");
    let streams = ["< Logged in\n", "< 2.1.358 (Claude Code)\n", &turn];
    // The player keeps its place in its own folder, and the sandbox lets it write to this one.
    let tape = project.notes.join("tape");
    for (index, stream) in streams.iter().enumerate() {
        project.write(tape.join(format!("claude.{}", index + 1)), stream);
    }
    std::os::unix::fs::symlink(agents.join("replay.sh"), tape.join("claude")).unwrap();
    let path = format!("{}:{}", tape.display(), project.env["PATH"]);
    project.env.insert("PATH".into(), path);
}

#[test]
fn an_agent_on_a_subscription_lands_a_task_and_no_dollar_is_billed() {
    let mut project = shop();
    project.commit(&[("TASKS.md", PRICES_TASK)]);
    add_recorded_claude(&mut project);
    let mut guide = recipe(SUBSCRIPTION);
    guide.run(&project, "claude").ok();
    guide.save(&project, USER_CONFIG);
    let doctor = guide.run(&project, "fanout doctor").ok();
    guide.shows(&doctor);
    approve(
        guide.run_in_terminal(&project, "fanout run"),
        "Start 1 task?",
    );

    assert_eq!(landed(&project), ["T2"]);
    let usage = project.status().json()["usage"].take();
    assert!(usage["output"].as_u64() > Some(0), "{usage}");
    assert_eq!(usage["list_price_usd"], usage["cost_usd"]);
}

#[test]
fn a_build_server_checks_what_a_local_worker_wrote() {
    if !has_sshd() {
        return;
    }
    let mut project = shop();
    project.commit(&[("TASKS.md", PRICES_TASK)]);
    let _server = with_key(&mut project, json!([]), list_worker);
    let _host = project.ssh_host("build1");
    let mut guide = recipe(BUILD_SERVER);
    guide.run(&project, "ssh").ok().says("git version");
    guide.save(&project, USER_CONFIG);
    guide.run(&project, "fanout hosts").ok().says("big");
    approve(
        guide.run_in_terminal(&project, "fanout run"),
        "Start 1 task?",
    );
    let log = guide.run(&project, "git log").ok();
    guide.shows(&log);
    assert_eq!(project.read("shop/prices.py"), ROUNDED);
    wait_until("the runner's end", || project.runners("build1").is_empty());
}

#[test]
fn a_ci_job_in_a_shallow_clone_sends_what_landed_though_a_task_did_not() {
    let mut project = shop();
    let list = format!("- [ ] T1 Add a CSV export in `shop/export.py`\n{PRICES_TASK}");
    project.commit(&[("TASKS.md", &list)]);
    let forge = Forge::github(&project);
    let _server = with_key(&mut project, json!([]), list_worker);
    let checkout = "git clone --depth 1 --no-local ../origin ../job \
                    && git -C ../job remote add forge $(git remote get-url forge) \
                    && git config --global --remove-section user";
    project.sh(checkout).ok();
    project.path = project.root.join("job");

    let mut guide = recipe(CI);
    for command in ["git fetch", "git config", "git config", "git switch"] {
        guide.run(&project, command).ok();
    }
    guide.run(&project, "fanout run").exits(1);
    let result = project.sh("cat result.json");
    assert_eq!(result.states(), "T1 needs_you, T2 landed");
    guide.run(&project, "fanout pr").ok();

    let pull = &forge.pulls()[0];
    assert_eq!(pull["draft"], true);
    let list = format!("{}:TASKS.md", pull["branch"].as_str().unwrap());
    let pushed = project.git(&["-C", "../origin", "show", &list]);
    assert!(pushed.contains("[ ] T1") && pushed.contains("[x] T2"));
}
