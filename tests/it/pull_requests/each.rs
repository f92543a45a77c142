//! `pr --each`.

use super::{Host, on_topic};
use crate::support::forge::Forge;
use crate::support::project::{Project, adds, checked, task};

/// Each pull request as `id into base: its branch's files`, in order.
fn stack(project: &Project, forge: &Forge) -> Vec<String> {
    let id = |branch: &str| branch.split('-').nth(1).unwrap_or(branch).to_owned();
    let line = |pull: &serde_json::Value| {
        let branch = pull["branch"].as_str().unwrap();
        let files = project.git(&["-C", "../origin", "ls-tree", "--name-only", branch]);
        let files = files.replace("README.md", "").replace(".txt", "");
        let base = id(pull["base"].as_str().unwrap());
        format!(
            "{} into {base}: {}",
            id(branch),
            files.trim().replace('\n', " ")
        )
    };
    forge.pulls().iter().map(line).collect()
}

fn land(project: &Project, task: String) {
    project.run(&checked("true", &[task])).ok();
}

#[test]
fn slices_are_stacked_only_where_they_depend_on_each_other() {
    for (host, sign) in [(Forge::github as Host, '#'), (Forge::gitlab, '!')] {
        let project = Project::new();
        let forge = on_topic(&project, host);
        land(&project, adds("a") + "closes = 'issue:7'\n");
        land(&project, adds("b"));
        land(&project, task("c", "a.txt", "echo c >> a.txt"));
        land(
            &project,
            adds("d") + "after = ['b', 'c']\ncloses = 'issue:7'\n",
        );
        let printed = project.fanout(&["pr", "--each", "--print"]).ok();
        printed.says("# Do d\n\nFrom topic-d-");
        assert!(forge.pulls().is_empty());

        let opened = project.fanout(&["pr", "--each", "--json"]).ok().json();
        assert_eq!(opened["pull_requests"][3]["slices"][0], "d");
        assert_eq!(
            stack(&project, &forge),
            [
                "a into main: a",
                "b into main: b",
                "c into a: a",
                "d into c: a b d"
            ]
        );
        let (first, last) = (forge.body(1), forge.body(4));
        assert!(
            first.contains("Part of #7") && !first.contains("this copy"),
            "{first}"
        );
        let needs = format!("Merge {sign}2 and {sign}3 first.");
        assert!(
            last.contains(&needs)
                && last.contains("Closes #7")
                && last.contains("not run on this copy"),
            "{last}"
        );

        // Only the commit that was checked says so.
        let says = |at: usize| {
            let branch = forge.pulls()[at]["branch"].as_str().unwrap().to_owned();
            project.git(&["log", "-1", "--format=%an%n%B", &format!("origin/{branch}")])
        };
        assert!(says(0).contains("Fanout-Check: true"));
        let copy = says(1);
        assert!(
            copy.starts_with("Test User\nDo b")
                && copy.contains("Fanout-Task: b")
                && !copy.contains("Fanout-Check"),
            "{copy}"
        );

        let before = (project.git(&["ls-remote", "origin"]), forge.pulls());
        project.fanout(&["pr", "--each"]).ok();
        assert_eq!(project.git(&["ls-remote", "origin"]), before.0);
        assert_eq!(forge.pulls().len(), before.1.len());
        assert_eq!(project.git(&["branch", "--list", "topic-*"]), "");
    }
}

#[test]
fn a_slice_goes_on_the_base_once_what_it_needs_is_merged() {
    let project = Project::new();
    let forge = Forge::github(&project);
    land(&project, adds("a"));
    project.fanout(&["pr", "--each"]).ok();
    let squash = "cd ../origin && git update-ref refs/heads/main $(git commit-tree -p main -m 'Squashed' $(git branch --list 'main-a-*')^{tree})";
    project.sh(squash).ok();
    forge.edit(1, |pull| {
        pull["state"] = "merged".into();
        pull["head"] = project.git(&["rev-parse", "main"]).into();
    });

    land(&project, task("b", "a.txt", "echo b >> a.txt"));
    project.fanout(&["pr", "--each"]).ok();
    assert_eq!(
        stack(&project, &forge),
        ["a into main: a", "b into main: a"]
    );
    let branch = format!("origin/{}", forge.pulls()[1]["branch"].as_str().unwrap());
    assert_eq!(
        project.git(&["log", "-2", "--format=%s", &branch]),
        "Do b\nSquashed"
    );
}

#[test]
fn a_slice_that_needs_the_users_own_commit_is_named_and_the_others_go() {
    let project = Project::new();
    let forge = on_topic(&project, Forge::github);
    project.commit(&[("mine", "1\n")]);
    land(&project, task("a", "mine", "echo 2 > mine"));
    land(&project, adds("b"));
    land(&project, adds("c") + "after = 'a'\n");
    let ran = project
        .fanout(&["pr", "--each"])
        .exits(1)
        .says("these commits are no slices")
        .says("`a` is in no pull request: it conflicts in mine")
        .says("`c` is in no pull request: it depends on `a`");
    assert_eq!(ran.text().matches("hint: Run this again").count(), 1);
    assert_eq!(stack(&project, &forge), ["b into main: b"]);
}
