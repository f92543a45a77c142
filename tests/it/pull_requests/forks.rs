//! `fanout pr` from a fork, with a stand-in for gh. The forge's addresses lead to bare repositories on disk.

use serde_json::Value;

use crate::support::project::{Project, adds, checked};

const FORK: &str = "https://forge.test/me/tool.git";
const PROJECT: &str = "https://forge.test/acme/tool.git";
const GH: &str = r#"echo "$*" >>$NOTES/gh; echo https://forge.test/acme/tool/pull/1"#;

/// The slice `old` is in the project and not yet in the fork's `main`. The slice `new` is on `topic`.
fn cloned_fork() -> Project {
    let project = Project::new();
    project.add_origin();
    project.run(&checked("true", &[adds("old")])).ok();
    let upstream = "git clone -q --bare . ../upstream && git remote add upstream ../upstream && git fetch -q upstream";
    project.sh(upstream).ok();
    project.git(&["switch", "-qc", "topic"]);
    project.run(&checked("true", &[adds("new")])).ok();
    project.script("../bin/gh", GH);
    project
}

fn host(project: &Project, fork: &str, upstream: &str) {
    for (remote, address) in [("origin", fork), ("upstream", upstream)] {
        project.git(&["remote", "set-url", remote, address]);
        let key = format!("url.{}.insteadOf", project.root.join(remote).display());
        project.git(&["config", &key, address]);
    }
}

#[track_caller]
fn head(project: &Project) -> String {
    project.fanout(&["pr"]).ok();
    let call = project.noted("gh").pop().unwrap();
    let head = call.split(' ').find_map(|it| it.strip_prefix("--head="));
    head.unwrap().into()
}

#[test]
fn the_head_names_the_forks_owner_however_the_remotes_are_written() {
    let project = cloned_fork();
    for (fork, upstream, expected) in [
        (FORK, PROJECT, "me:topic"),
        (
            "git@forge.test:me/tool.git",
            "https://forge.test/acme/tool/",
            "me:topic",
        ),
        (
            "ssh://git@git.corp.test:2222/me/renamed",
            "https://u:p@git.corp.test/acme/tool",
            "me:topic",
        ),
        ("work:me/tool", PROJECT, "me:topic"),
        ("git@forge.test-work:me/tool", PROJECT, "me:topic"),
        // The same repository, and one that is on another forge.
        ("git@forge.test:Acme/Tool.git", PROJECT, "topic"),
        (FORK, "https://other.test/acme/tool", "topic"),
    ] {
        host(&project, fork, upstream);
        assert_eq!(head(&project), expected, "{fork} of {upstream}");
    }
    assert_ne!(project.git(&["ls-remote", "../origin", "topic"]), "");
    assert_eq!(project.git(&["ls-remote", "../upstream", "topic"]), "");
}

#[test]
fn the_project_is_the_one_that_gh_would_choose() {
    let mut project = cloned_fork();
    host(&project, FORK, PROJECT);
    project.git(&["config", "remote.origin.gh-resolved", "base"]);
    assert_eq!(head(&project), "topic");
    project.git(&["config", "remote.origin.gh-resolved", "acme/tool"]);
    assert_eq!(head(&project), "me:topic");
    project
        .env
        .insert("GH_REPO".into(), "forge.test/me/tool".into());
    assert_eq!(head(&project), "topic");
    project.env.remove("GH_REPO");
    project.git(&["config", "--unset", "remote.origin.gh-resolved"]);

    project.git(&["remote", "rename", "origin", "mine"]);
    project.git(&["remote", "rename", "upstream", "origin"]);
    project.git(&["config", "remote.pushDefault", "mine"]);
    assert_eq!(head(&project), "me:topic");

    project.git(&["remote", "remove", "mine"]);
    project.git(&["config", "remote.origin.pushurl", FORK]);
    assert_eq!(head(&project), "me:topic");
    assert_eq!(project.git(&["ls-remote", "../upstream", "topic"]), "");
}

#[test]
fn the_base_is_the_projects_branch_even_for_the_forks_own_main() {
    let project = cloned_fork();
    host(&project, FORK, PROJECT);
    for branch in ["topic", "main"] {
        project.git(&["switch", "-qC", branch, "topic"]);
        let opened = project.fanout(&["pr", "--json"]).ok().json();
        let body = opened["body"].as_str().unwrap();
        assert!(body.contains("`new`") && !body.contains("`old`"), "{body}");
        assert_eq!(opened["base"], "main");
        assert_eq!(head(&project), format!("me:{branch}"));
    }
}

#[test]
fn an_organizations_fork_goes_through_the_api() {
    let project = cloned_fork();
    let gh = r#"echo "$*" >>$NOTES/gh
case "$*" in
  "pr create"*) echo "GraphQL: Head sha can't be blank" >&2; exit 1 ;;
  "repo view"*) echo https://git.corp.test/acme/tool trunk ;;
  *--method=GET*) echo https://git.corp.test/acme/tool/pull/7 ;;
  *) [ ! -e $NOTES/sent ] || { echo 'A pull request already exists' >&2; exit 1; }
     cat >$NOTES/sent; echo https://git.corp.test/acme/tool/pull/7 ;;
esac"#;
    project.script("../bin/gh", gh);
    for (fork, tries_create) in [("acme/tool-fork", false), ("guild/tool", true)] {
        host(&project, &format!("corp:{fork}"), "corp:acme/tool");
        // The second time, it has a pull request.
        for _ in 0..2 {
            let opened = project.fanout(&["pr", "--draft"]).ok();
            assert_eq!(opened.stdout, "https://git.corp.test/acme/tool/pull/7\n");
        }
        let calls = project.noted("gh").join("\n");
        assert_eq!(calls.contains("pr create"), tries_create);
        assert!(
            calls.contains("api --hostname=git.corp.test repos/acme/tool/pulls"),
            "{calls}"
        );
        let sent: Value = project.read(project.notes.join("sent")).parse().unwrap();
        assert!(
            sent["head_repo"] == fork && sent["base"] == "trunk" && sent["draft"] == true,
            "{sent}"
        );
        project.sh("rm $NOTES/sent $NOTES/gh").ok();
    }
}
