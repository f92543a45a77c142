//! Files that a scope probably misses: the evidence, the card, and what the coordinator is told.

use serde_json::{Value, json};

use crate::support::mcp::Mcp;
use crate::support::model_server::{Hold, Reply};
use crate::support::project::{FANOUT, Project, checked, task};
use crate::support::scene::{CHAT, Scene, steps};
use crate::support::terminal::{CTRL_Y, ENTER, TAB, Terminal};

const EVIDENCE: &str = "src/a.py changed with docs/api.md in 4 of 5 commits";
const BOTH: &str = "echo new >> src/a.py; echo new >> docs/api.md";

/// Each word is a commit that adds a line to the files that it lists.
fn change(project: &Project, commits: &[&str]) {
    let commit = |files: &&str| {
        format!(
            "for f in {files}; do mkdir -p $(dirname $f); echo '# x' >> $f; done; git add -A; git commit -qm Change"
        )
    };
    project
        .sh(&commits.iter().map(commit).collect::<Vec<_>>().join("\n"))
        .ok();
}

fn give_a_habit(project: &Project) {
    change(project, &["src/a.py docs/api.md"; 4]);
    change(project, &["src/a.py src/b.py"]);
}

fn with_a_habit() -> Project {
    let project = Project::new();
    give_a_habit(&project);
    project
}

/// The evidence for each file that `preview` says these scopes miss, after the task's id.
#[track_caller]
fn missed(project: &Project, scopes: &[&str]) -> Vec<String> {
    let tasks: Vec<_> = (1..)
        .zip(scopes)
        .map(|(n, scope)| task(&format!("t{n}"), scope, "true"))
        .collect();
    let plan = project.plan(&checked("true", &tasks));
    let tasks = project.fanout(&["preview", plan, "--json"]).ok().tasks();
    let files = tasks
        .iter()
        .flat_map(|task| task["missed"].as_array().unwrap());
    let words = |file: &Value| {
        format!(
            "{}: {}",
            file["task"].as_str().unwrap(),
            file["evidence"].as_str().unwrap()
        )
    };
    files.map(words).collect()
}

fn plan_for_both(project: &Project) -> &'static str {
    project.plan(&checked("true", &[task("a", "src/a.py", BOTH)]))
}

#[test]
fn preview_and_run_name_a_file_that_mostly_changes_with_the_scope() {
    let project = with_a_habit();
    let plan = project.plan(&checked(
        "true",
        &[task("a", "src/a.py", "echo >> src/a.py")],
    ));
    let warning = format!("`a` may also need docs/api.md: {EVIDENCE}.");
    project
        .fanout(&["preview", plan])
        .ok()
        .says(&format!("warning: {warning}"));
    let preview = project.fanout(&["preview", plan, "--json"]).ok();
    assert_eq!(preview.json()["warnings"], json!([warning]));
    assert_eq!(
        missed(&project, &["src/"]),
        ["t1: src/ changed with docs/api.md in 4 of 5 commits"]
    );
    assert_eq!(missed(&project, &["src/*.py"]).len(), 1);

    let plan = project.plan(&checked(
        "true",
        &[task("a", "src/a.py", "echo >> src/a.py")],
    ));
    let ran = project
        .fanout(&["run", plan, "--yes", "--json"])
        .ok()
        .says(&warning);
    assert_eq!(ran.task("a")["write"], json!(["src/a.py"]));
}

#[test]
fn weak_evidence_gives_no_warning() {
    let project = Project::new();
    change(&project, &["twice.py twice.txt2 other"; 2]);
    change(&project, &["half.py notes"; 3]);
    change(&project, &["half.py"; 3]);
    change(&project, &["swept.py $(seq 40)"; 4]);
    change(&project, &["apart.py tests/test_apart.py", "apart.py"]);
    change(&project, &["apart.py"; 5]);
    let scopes = ["twice.py", "half.py", "swept.py", "apart.py", "new.py"];
    assert_eq!(missed(&project, &scopes), [""; 0]);
    let related = project.fanout(&["related", "half.py"]).ok();
    related
        .says("perhaps")
        .says("half.py changed with notes in 3 of 6 commits");
}

#[test]
fn a_test_needs_less_history_if_it_is_the_likeliest_file() {
    let project = Project::new();
    change(&project, &["impl.py tests/test_screen.py"; 3]);
    change(&project, &["impl.py"; 6]);
    assert_eq!(
        missed(&project, &["impl.py"]),
        ["t1: impl.py changed with tests/test_screen.py in 3 of 9 commits"]
    );
}

#[test]
fn history_follows_a_file_that_moved_and_names_none_that_is_gone() {
    let project = Project::new();
    change(&project, &["a.py notes gone"; 3]);
    project.sh("mkdir src && git mv a.py src && git mv notes NOTES && git rm -q gone && git commit -qm Move").ok();
    assert_eq!(
        missed(&project, &["src/a.py"]),
        ["t1: src/a.py changed with NOTES in 3 of 3 commits"]
    );
}

#[test]
fn tests_are_found_by_name_and_importers_by_their_imports() {
    let project = Project::with(&[
        ("shop/util.py", ""),
        ("bank/util.py", ""),
        ("tests/shop/test_util.py", ""),
        ("src/main/java/app/Cart.java", ""),
        ("src/test/java/app/CartTest.java", ""),
        ("net/dial.go", ""),
        ("net/dial_test.go", ""),
        ("shop/__init__.py", ""),
        ("shop/json.py", ""),
        ("shop/tax.py", ""),
        ("shop/till.py", "import json\nfrom . import tax\n"),
        ("web/api/index.ts", ""),
        ("web/ui/page.tsx", "import {\n  get,\n} from '../api';\n"),
        ("src/error.rs", ""),
        ("src/wire/frame.rs", ""),
        (
            "src/lib.rs",
            "use std::error::Error;\nuse crate::wire::{frame, other};\n",
        ),
        ("c/list.h", ""),
        ("c/main.c", "#include \"list.h\"\n"),
        ("popular.py", ""),
        ("one.py", "import popular\n"),
        ("two.py", "from popular import x\n"),
    ]);
    let scopes = [
        "shop/util.py",
        "src/main/java/app/Cart.java",
        "net/dial.go",
        "shop/tax.py",
        "web/api/index.ts",
        "src/wire/frame.rs",
        "c/list.h",
    ];
    assert_eq!(
        missed(&project, &scopes),
        [
            "t1: tests/shop/test_util.py is a test named after shop/util.py",
            "t2: src/test/java/app/CartTest.java is a test named after src/main/java/app/Cart.java",
            "t3: net/dial_test.go is a test named after net/dial.go",
            "t4: shop/till.py imports shop/tax.py",
            "t5: web/ui/page.tsx imports web/api/index.ts",
            "t6: src/lib.rs imports src/wire/frame.rs",
            "t7: c/main.c imports c/list.h",
        ]
    );
    let quiet = [
        "bank/util.py",
        "shop/json.py",
        "src/error.rs",
        "popular.py",
        "net/dial_test.go",
    ];
    assert_eq!(missed(&project, &quiet), [""; 0]);
}

#[test]
fn a_file_that_is_protected_shared_archived_or_held_is_not_named() {
    let project = with_a_habit();
    for config in [
        "protect = ['docs/']",
        "shared = ['docs/api.md']",
        "archive = ['docs/']",
    ] {
        project.write("fanout.toml", config);
        assert_eq!(missed(&project, &["src/a.py"]), [""; 0], "{config}");
    }
    project.write("fanout.toml", "");
    assert_eq!(missed(&project, &["src/a.py"]).len(), 1);
    assert_eq!(missed(&project, &["src/a.py", "docs/"]), [""; 0]);

    let other = project.plan(&checked("true", &[task("other", "docs/", "true")]));
    project.fanout(&["run", other]).exits(1);
    assert_eq!(missed(&project, &["src/a.py"]), [""; 0]);
}

#[test]
fn a_task_list_is_never_named() {
    let project = Project::new();
    change(&project, &["a.py TASKS.md"; 3]);
    project.commit(&[("TASKS.md", "- [ ] T1 Tidy a.py\n")]);
    let scene = project.fanout(&["related", "a.py"]).ok();
    scene.says("probably  TASKS.md");
    project.user_config("[profile.own]\ncommand = 'true'\n[roles]\nworker = 'own'\n");
    let preview = project.fanout(&["preview", "TASKS.md", "--json"]).ok();
    assert_eq!(preview.tasks()[0]["write"], json!(["a.py"]));
    assert_eq!(preview.tasks()[0]["missed"], json!([]));
}

#[test]
fn a_file_that_two_tasks_may_need_goes_to_one_so_that_they_stay_disjoint() {
    let project = Project::new();
    change(&project, &["a.py NEWS", "b.py NEWS"].repeat(3));
    change(&project, &["a.py"]);
    assert_eq!(
        missed(&project, &["a.py", "b.py"]),
        [
            "t2: b.py changed with NEWS in 3 of 3 commits; `t1` may need it too, which `shared` would allow"
        ]
    );
}

#[test]
fn approving_can_add_the_files_and_the_plan_is_not_redone_for_it() {
    let project = with_a_habit();
    let plan = plan_for_both(&project);
    let card = project.fanout(&["run", plan, "--json"]).exits(1);
    let id = card.says(EVIDENCE).says("--add-missed").request("batch");
    project
        .fanout(&["approve", &id, "--add-missed"])
        .ok()
        .says("src/a.py, docs/api.md");
    project.wait_for("a", "landed");
    assert!(project.read("docs/api.md").ends_with("new\n"));
    project.fanout(&["run", plan, "--yes"]).ok();
    assert_eq!(project.slices("main"), ["a"]);
}

#[test]
fn added_files_stay_when_the_plan_is_run_again_after_a_failure() {
    let project = with_a_habit();
    let run = format!("{BOTH}; test -e $NOTES/go.released");
    let plan = project.plan(&checked("true", &[task("a", "src/a.py", &run)]));
    let id = project.fanout(&["run", plan, "--json"]).request("batch");
    project.fanout(&["approve", &id, "--add-missed"]).ok();
    project.wait_for("a", "failed");
    project.release("go");
    project
        .fanout(&["run", plan, "--yes", "--json"])
        .expect(&["landed"]);
}

#[test]
fn one_key_on_the_card_adds_the_files() {
    let project = with_a_habit();
    // Adding the first must not lead on to this.
    change(&project, &["docs/api.md docs/index.md"; 7]);
    project.user_config("[approval]\ncountdown_secs = 600\n");
    let terminal = Terminal::start(&project.command(FANOUT, &[]), 120, 36);
    terminal.wait_for(" tokens");
    terminal.keys(&format!("/run {}{ENTER}", plan_for_both(&project)));
    assert!(terminal.wait_for("a add files").contains(EVIDENCE));

    let card = terminal
        .keys(TAB)
        .keys("a")
        .wait_for("write  src/a.py, docs/api.md");
    assert!(!card.contains("may also need"), "{card}");
    assert_eq!(project.status().task("a")["state"], "proposed");
    terminal.keys(CTRL_Y).wait_for("1 landed");
}

#[test]
fn a_supervisor_is_warned() {
    let project = with_a_habit();
    let mut mcp = Mcp::start(&project, &["--yes"]);
    let task = json!({"id": "a", "goal": "Do a", "write": ["src/a.py"], "run": "echo >> src/a.py", "verify": ["true"]});
    assert!(
        mcp.delegate(&[task])["warnings"]
            .to_string()
            .contains(EVIDENCE)
    );
}

fn propose(id: &str, write: &[&str]) -> Reply {
    let task =
        json!({"id": id, "goal": "Change a", "write": write, "run": BOTH, "verify": ["true"]});
    Reply::call("propose_tasks", json!({"tasks": [task]}))
}

/// The coordinator proposes too narrow a scope, and then gives these replies.
fn told(then: impl IntoIterator<Item = Reply>) -> Scene {
    let replies = [propose("a", &["src/a.py"])].into_iter().chain(then);
    let scene = Scene::new(CHAT, &["coordinator"], steps(replies));
    give_a_habit(&scene);
    scene
}

#[test]
fn the_coordinator_is_told_before_the_card_and_may_leave_its_batch_as_it_is() {
    let hold = Hold::default();
    let scene = told([Reply::text("It needs no docs.").held(&hold)]);
    let asking = scene.spawn(&["ask", "Change a", "--json"]);
    let request = scene.server.wait_for(1, |request| request.step == 1);
    assert!(request.last().contains(EVIDENCE), "{}", request.last());
    assert!(scene.status().tasks().is_empty());

    hold.release();
    let ran = asking.wait().expect(&["proposed"]).says(EVIDENCE);
    assert_eq!(ran.task("a")["write"], json!(["src/a.py"]));
    assert_eq!(scene.server.requests().len(), 2);
}

#[test]
fn the_coordinator_mends_its_batch_by_amending_or_by_proposing_again() {
    let both = ["src/a.py", "docs/api.md"];
    for mend in [
        Reply::call("amend", json!({"task": "a", "write": both})),
        propose("a", &both),
        propose("renamed", &both),
    ] {
        let scene = told([mend]);
        let ran = scene.ask("Change a").expect(&["landed"]);
        assert_eq!(ran.tasks()[0]["write"], json!(both));
        assert_eq!(scene.status().tasks().len(), 1);
        let woken = scene.server.requests().pop().unwrap();
        assert!(woken.last().contains("Landing notes"), "{}", woken.last());
    }
}

#[test]
fn the_coordinator_is_told_once_and_a_failed_turn_loses_no_batch() {
    let scene = told([propose("a", &["src/a.py"])]);
    scene
        .fanout(&["ask", "Change a", "--json"])
        .expect(&["proposed"])
        .says(EVIDENCE);
    assert!(
        scene.server.requests()[2]
            .last()
            .starts_with("On the user's card")
    );

    let scene = told([Reply::status(400, "No")]);
    scene.fanout(&["ask", "Change a"]).exits(1);
    scene.status().expect(&["proposed"]);
}

#[test]
fn a_held_batch_is_in_the_plan_for_any_other_tool() {
    let scene = told([Reply::call("plan", json!({}))]);
    scene
        .fanout(&["ask", "Change a", "--json"])
        .expect(&["proposed"]);
    assert!(scene.server.requests()[2].last().contains("proposed"));
}

#[test]
fn related_sees_only_the_history_up_to_its_commit_and_refuses_what_it_cannot_find() {
    let project = with_a_habit();
    let first = |at: &str| {
        let related = project.fanout(&["related", "src/a.py", "--at", at, "--json"]);
        related.ok().json()["related"][0]["hints"][0].take()
    };
    assert_eq!(
        first("HEAD"),
        json!({"path": "docs/api.md", "evidence": EVIDENCE, "probable": true})
    );
    assert_eq!(
        first("HEAD~3")["evidence"],
        "src/a.py changed with docs/api.md in 2 of 2 commits"
    );
    assert_eq!(first("HEAD~3")["probable"], false);

    project
        .fanout(&["related", "src/c.py"])
        .exits(2)
        .says("no file at `src/c.py`");
    project
        .fanout(&["related", "../a.py"])
        .exits(2)
        .says("leaves the repository");
    project
        .fanout(&["related", "src/a.py", "--at", "nope"])
        .exits(2)
        .says("no commit `nope`");
}

#[test]
fn the_measurement_counts_what_earlier_history_foretold() {
    let project = with_a_habit();
    change(&project, &["src/a.py docs/api.md", "src/a.py README.md"]);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/measure-hints");
    let ran = project.sh(&format!("'{script}' '{FANOUT}' . 2"));
    ran.ok()
        .says("2 commits")
        .says("on the card: 50.0% of a commit's other files");
}
