//! `fanout handoff` and `fanout pr`.

use serde_json::json;

use crate::support::project::{Project, task};

/// Ten tasks: one fails its check, one is blocked by it, and one waits for an operator.
fn worked(branch: &str) -> Project {
    let project = Project::with(&[("AGENTS.md", "Rules\n"), ("README.md", "# Sample\n")]);
    project.commit(&[(
        "fanout.toml",
        "archive = 'docs/old/'\nprotect = 'tests/'\ncheck_retries = 0\n",
    )]);
    let more = [
        "verify = 'test -e missing'\n",
        "after = 't0'\n",
        "operator = './flash'\n",
        "title = 'Ask @all | <b>'\n",
    ];
    let one = |n: usize| {
        task(
            &format!("t{n}"),
            &format!("{n}.txt"),
            &format!("echo {n} > {n}.txt"),
        ) + more.get(n).unwrap_or(&"")
    };
    let plan = format!(
        "goal = 'Fill the shelf'\nverify = 'test -s README.md'\n{}",
        (0..10).map(one).collect::<String>()
    );
    project
        .fanout(&["run", project.plan(&plan), "--yes", "--branch", branch])
        .exits(1);
    project
}

#[test]
fn a_handoff_is_short_and_says_the_same_in_a_clone() {
    let project = worked("main");
    for (place, command) in [
        (&project, "fanout retry t0"),
        (&Project::cloned(&project.path), "fanout resume"),
    ] {
        let text = place.fanout(&["handoff"]).ok().stdout;
        let commit = &project.status().task("t9")["commit"].as_str().unwrap()[..8].to_owned();
        let parts = [
            "Goal: Fill the shelf\n8 of 10 tasks done.",
            "1. AGENTS.md\n2. README.md\n3. `git show",
            &format!("- t9 {commit}: Do t9 (1 check passed)"),
            "- t0 failed: Do t0. Check failed: test -e missing.",
            "Run: ./flash",
            "archived, so don't read: docs/old/",
        ];
        assert!(
            text.len() < 2_000 && parts.iter().all(|part| text.contains(part)),
            "{text}"
        );
        let failed = place.fanout(&["handoff", "--json"]).ok().task("t0");
        assert_eq!(
            (&failed["failed_checks"], &failed["resume"]),
            (&json!(["test -e missing"]), &json!(command))
        );
        assert!(failed["owner"] == "person" && failed["next_action"].is_string());
    }
    Project::new()
        .fanout(&["handoff"])
        .ok()
        .says("There is no plan for main");
}

#[test]
fn pr_pushes_and_gives_gh_the_slices_their_evidence_and_what_is_not_done() {
    let project = worked("shelf");
    project.add_origin();
    let printed = project.fanout(&["pr", "--print"]).ok().stdout;
    assert_eq!(
        printed.matches("`test -s README.md` passed").count(),
        8,
        "{printed}"
    );
    for part in [
        "## Not done\n\n- `t0` Do t0: failed",
        "./flash",
        "## Cost",
        "Ask @\u{2060}all \\| \\<b>",
    ] {
        assert!(printed.contains(part), "{printed}");
    }
    assert_eq!(project.git(&["ls-remote", "origin", "shelf"]), "");

    let gh = project.root.join("bin/gh");
    project.script(&gh, "printf '%s\\n' \"$@\" > $NOTES/arguments; cat > $NOTES/body; echo https://example.com/pull/1");
    assert_eq!(
        project.fanout(&["pr", "--draft"]).ok().stdout,
        "https://example.com/pull/1\n"
    );
    assert_eq!(
        project.noted("arguments"),
        [
            "pr",
            "create",
            "--head=shelf",
            "--title=Fill the shelf",
            "--body-file=-",
            "--draft"
        ]
    );
    assert_eq!(project.read(project.notes.join("body")), printed);
    assert!(
        project
            .git(&["ls-remote", "origin", "shelf"])
            .starts_with(&project.git(&["rev-parse", "shelf"]))
    );

    project.script(
        &gh,
        "echo 'a pull request already exists: https://example.com/pull/1' >&2; exit 1",
    );
    assert_eq!(
        project.fanout(&["pr", "--json"]).ok().json()["url"],
        "https://example.com/pull/1"
    );
    project.script(&gh, "echo 'not logged in' >&2; exit 4");
    project.fanout(&["pr"]).exits(1).says("not logged in");
    project
        .fanout(&["pr", "--base", "shelf"])
        .exits(2)
        .says("the branch to merge into");
    project
        .fanout(&["pr", "--branch", "main"])
        .exits(2)
        .says("main has no slice");
}

#[test]
fn without_gh_pr_prints_the_body_and_pushes_nothing() {
    let project = Project::new();
    project.add_origin();
    project
        .run(&(task("a", "a.txt", "echo a > a.txt") + "verify = 'true'\n"))
        .ok();
    project
        .fanout(&["pr"])
        .ok()
        .says("gh is not installed")
        .says("| `a` Do a |");
    assert_eq!(
        project.git(&["rev-list", "--count", "origin/main..main"]),
        "1"
    );
}
