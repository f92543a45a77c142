//! The map of a repository: what `fanout map` prints, and what a fresh thread is given.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::model_server::Reply;
use crate::support::project::{Project, adds};
use crate::support::scene::{CHAT, Scene};

#[track_caller]
fn map(project: &Project) -> String {
    project.fanout(&["map"]).ok().stdout
}

/// The lines of one part.
#[track_caller]
fn part(project: &Project, name: &str) -> Vec<String> {
    serde_json::from_value(project.fanout(&["map", "--json"]).ok().json()[name].take()).unwrap()
}

fn coordinated() -> Scene {
    Scene::new(CHAT, &["coordinator"], |_| Reply::text("Noted."))
}

#[test]
fn the_map_has_the_layout_symbols_checks_commits_and_uncommitted_files() {
    let project = Project::with(&[
        ("fanout.toml", "verify = ['make test']\n"),
        (
            "src/shop/cart.py",
            "class Cart:\n    def total(self):\n        pass\n",
        ),
        ("src/report.lua", "function summarise() end\n"),
    ]);
    project.git(&["commit", "-q", "--allow-empty", "-m", "Round totals once"]);
    project.write("src/report.lua", "");
    project.write("notes.txt", "");

    assert_eq!(
        part(&project, "layout"),
        [
            "./: src/ (2), fanout.toml",
            "src/: shop/ (1), report.lua",
            "src/shop/: cart.py"
        ]
    );
    assert_eq!(
        part(&project, "symbols"),
        ["src/shop/cart.py: Cart:1 total:2"]
    );
    assert_eq!(part(&project, "checks"), ["make test"]);
    assert!(part(&project, "commits")[0].ends_with(" Round totals once"));
    assert_eq!(
        part(&project, "uncommitted"),
        ["src/report.lua", "notes.txt"]
    );
}

#[test]
fn each_known_language_gives_its_symbols() {
    let files = [
        ("a.c", "int in_c(void) { return 0; }", "in_c:1"),
        (
            "a.cpp",
            "class InCpp { void run(); };\nvoid InCpp::stop() {}",
            "InCpp:1 run:1 stop:2",
        ),
        (
            "a.go",
            "package a\n// Doc\nfunc InGo() {}\ntype Shape struct{}",
            "InGo:3 Shape:4",
        ),
        (
            "a.java",
            "class InJava { void run() {} }\nenum Kind {}",
            "InJava:1 run:1 Kind:2",
        ),
        (
            "a.js",
            "// Doc\nfunction inJs() {}\nconst arrow = () => call();",
            "inJs:2 arrow:3",
        ),
        (
            "a.py",
            "\u{feff}LIMIT = 1\r\ndef in_python(): pass\r\n",
            "LIMIT:1 in_python:2",
        ),
        (
            "a.rb",
            "# Doc\nclass InRuby\n  def empty?; end\nend",
            "InRuby:2 empty?:3",
        ),
        (
            "a.rs",
            "mod other;\nstruct InRust;\nfn broken( {",
            "InRust:2",
        ),
        (
            "a.ts",
            "interface InTs {}\ntype Id = string;\nfunction go() {}",
            "InTs:1 Id:2 go:3",
        ),
        ("a.tsx", "export const InTsx = () => <p>Hi</p>;", "InTsx:1"),
    ];
    let project = Project::with(&files.map(|(path, text, _)| (path, text)));
    let expected = files.map(|(path, _, symbols)| format!("{path}: {symbols}"));
    assert_eq!(part(&project, "symbols"), expected);
}

#[test]
fn a_small_window_gets_a_small_map_of_what_is_used_most() {
    let scene = coordinated();
    for n in 0..120 {
        let text = format!("from shop.zone import Ledger\n\ndef lonely_{n}():\n    Ledger()\n");
        scene.write(format!("shop/part{}/leaf{n}.py", n % 30), text);
    }
    scene.write("shop/zone.py", "def unused(): pass\nclass Ledger: pass\n");
    scene.sh("git add -A && git commit -qm Shop").ok();
    let large = map(&scene);
    assert!(
        large.contains("lonely_119:3") && large.len() <= 16_000,
        "{large}"
    );

    let scene = scene.settings("context = 8000");
    let small = map(&scene);
    assert!(small.len() <= 1_000, "{small}");
    assert!(
        small.contains("Ledger:2") && small.contains("./: shop/ (121)"),
        "{small}"
    );
    assert!(small.matches("lonely_").count() < 20, "{small}");
}

#[test]
fn source_files_get_the_room_before_tests_do() {
    let functions = |name: &str| -> String {
        (0..30)
            .map(|n| format!("def {name}_{n}(): pass\n"))
            .collect()
    };
    let (core, tests) = (functions("step"), functions("test"));
    let project = Project::with(&[("core.py", &core), ("tests/test_core.py", &tests)]);
    let counts: Vec<_> = part(&project, "symbols")
        .iter()
        .map(|line| line.split(' ').count() - 1)
        .collect();
    assert_eq!(counts, [30, 3]);
}

#[test]
fn a_thread_keeps_its_map_and_a_fresh_one_gets_the_present_one() {
    let scene = coordinated().file("a.py", "def first(): pass\n");
    let printed = map(&scene);
    scene.ask("One");
    scene.commit(&[("a.py", "def second(): pass\n")]);
    scene.ask("Two");
    // A thread of an earlier version has no map in its folder.
    scene
        .sh("find ~ -name map.txt -print -delete | grep -q .")
        .ok();
    scene.ask("Three");
    scene.ok(&["ask", "--new", "Four"]);

    let requests = scene.server.requests();
    assert!(requests[0].said[0].contains(printed.trim()));
    assert!(!requests[0].prefix().contains("first:1"));
    for later in &requests[1..3] {
        assert!(later.said[0] == requests[0].said[0] && !later.mentions("second:1"));
    }
    assert!(requests[3].mentions("a.py: second:1") && !requests[3].mentions("first:1"));
}

#[test]
fn a_plan_with_no_coordinator_makes_no_map() {
    let project = Project::new();
    project.run(&format!("verify = 'true'\n{}", adds("a"))).ok();
    assert!(!project.path.join(".git/fanout/map.json").exists());
    map(&project);
    assert!(project.path.join(".git/fanout/map.json").exists());
}

#[test]
fn only_changed_files_are_parsed_again_and_a_damaged_cache_is_made_anew() {
    let project = Project::with(&[
        ("a.py", "def alpha(): pass\n"),
        ("b.py", "def beta(): pass\n"),
    ]);
    map(&project);
    let cache = ".git/fanout/symbols.json";
    project.write(cache, project.read(cache).replace("alpha", "cached"));
    assert_eq!(part(&project, "symbols"), ["a.py: alpha:1", "b.py: beta:1"]);
    project.commit(&[("b.py", "def gamma(): pass\n")]);
    assert_eq!(
        part(&project, "symbols"),
        ["a.py: cached:1", "b.py: gamma:1"]
    );

    project.write(cache, "[\"");
    project.write(".git/fanout/map.json", "");
    assert_eq!(
        part(&project, "symbols"),
        ["a.py: alpha:1", "b.py: gamma:1"]
    );
}

#[test]
fn a_repository_with_no_commit_or_no_file_has_a_map() {
    let project = Project::no_repository();
    project
        .fanout(&["map"])
        .exits(2)
        .says("not in a git repository");
    project.git(&["init", "-q"]);
    project.write("draft.py", "");
    let text = map(&project);
    assert!(
        text.contains("no commit yet") && text.contains("draft.py"),
        "{text}"
    );

    project.git(&["commit", "-q", "--allow-empty", "-m", "Begin"]);
    assert!(part(&project, "layout").is_empty() && map(&project).contains(" Begin"));
}

#[test]
fn files_that_no_person_here_wrote_give_no_symbols_and_odd_names_stay_text() {
    let project = Project::with(&[
        ("fanout.toml", "archive = ['old/']\n"),
        ("own.py", "def own(): pass\n"),
        ("old/gone.py", "def archived(): pass\n"),
        ("vendor/lib/theirs.py", "def vendored(): pass\n"),
        ("bundle.js", &"function packed(){};".repeat(500)),
        ("huge.py", &"def huge(): pass\n".repeat(40_000)),
        ("binary.py", "def binary(): pass\n\0"),
        (
            "made.go",
            "// Code generated by a tool. DO NOT EDIT.\npackage a\nfunc Made() {}\n",
        ),
        ("two\nlines\x1b[2J.txt", ""),
    ]);
    if cfg!(target_os = "linux") {
        project.write(OsStr::from_bytes(b"caf\xe9.txt"), "");
    }
    project
        .sh("ln -s own.py link.py && git add -A && git commit -qm \"$(printf 'Odd\\033[2J')\"")
        .ok();
    project.write("old/new.py", "");

    assert_eq!(part(&project, "symbols"), ["own.py: own:1"]);
    let text = map(&project);
    assert!(
        text.contains("vendor/lib/ (1)") && text.contains(r"two\nlines\u{1b}[2J.txt"),
        "{text}"
    );
    assert!(
        !text.contains("theirs") && !text.contains("old/") && !text.contains('\x1b'),
        "{text}"
    );
}

#[test]
fn shallow_partial_bare_and_detached_clones_have_a_map() {
    let project = Project::with(&[("a.py", "def alpha(): pass\n")]);
    project.commit(&[("deep/b.py", "def beta(): pass\n")]);
    project.git(&["config", "uploadpack.allowFilter", "true"]);
    for (flags, then) in [
        ("--depth 1", "true"),
        ("--bare", "true"),
        ("", "git checkout -q --detach"),
        (
            "--filter=blob:none --sparse",
            "git remote set-url origin ../nowhere",
        ),
    ] {
        let clone = format!("rm -rf ../clone && git clone -q {flags} file://$PWD ../clone");
        let ran = project.sh(&format!("{clone} && cd ../clone && {then} && fanout map"));
        ran.ok().says("a.py: alpha:1").says("deep/: b.py");
    }
}

#[test]
fn no_secret_reaches_the_map() {
    let token = format!("ghp_{}", "a1B2".repeat(9));
    let scene = coordinated()
        .env("DEPLOY_TOKEN", "from-the-environment")
        .file(
            "db.py",
            "PASSWORD = 'in-a-constant'\ndef connect(key='in-a-default'): pass\n",
        )
        .file(".gitignore", ".env\n")
        .file(".worktreeinclude", ".env\n");
    scene.write(".env", "API_KEY=x9from7an3included5file\n");
    for value in ["from-the-environment", "x9from7an3included5file", &token] {
        let subject = format!("{} {value}", "Rotate".repeat(14));
        scene.git(&["commit", "-q", "--allow-empty", "-m", &subject]);
    }
    scene.ask("Hello");

    for text in [map(&scene), scene.server.requests()[0].said[0].clone()] {
        assert_eq!(text.matches("[redacted]").count(), 3, "{text}");
        assert!(text.contains("PASSWORD:1 connect:2"), "{text}");
        assert!(
            !["in-a-", "from-the", "x9from", "ghp_"]
                .iter()
                .any(|it| text.contains(it)),
            "{text}"
        );
    }
}
