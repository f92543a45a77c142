//! What travels to a host beside the commit, and what comes back.

use super::on_big;
use crate::support::hosts::NOTHING_HERE;
use crate::support::project::{Project, adds, checked, task};
use crate::support::skip::skipped_without;

const SUBMODULE: &str = "git -c protocol.file.allow=always submodule -q";

fn with_submodules() -> Project {
    let project = on_big(Project::new());
    let script = format!(
        "set -e; cd ..
         for r in inner lib; do git init -q $r; echo $r > $r/data; git -C $r add .; done
         git -C inner commit -qm inner; cd lib; {SUBMODULE} add ../inner deep; git commit -qm lib
         cd ../repo; {SUBMODULE} add ../lib lib; {SUBMODULE} update --init --recursive; git commit -qm submodule"
    );
    project.sh(&script).ok();
    project
}

#[test]
fn history_tags_and_submodules_arrive_and_later_commits_follow() {
    let project = with_submodules();
    project.add_origin();
    project.git(&["tag", "-a", "v1", "-m", "One"]);
    let check = "git describe | grep ^v1- && git diff --stat origin/main && cat lib/data lib/deep/data >> $NOTES/data";
    project.run(&checked(check, &[adds("a")])).ok();

    project
        .sh("echo newer > lib/data && git -C lib commit -qam Newer && git commit -qam Bump")
        .ok();
    project.run(&checked(check, &[adds("b")])).ok();
    assert_eq!(project.noted("data"), ["lib", "inner", "newer", "inner"]);
    // The second batch found the first one's copy.
    assert_eq!(
        project.sh("ls ../hosts/big/.cache/fanout/clones/*").stdout,
        "big-1\n"
    );
}

#[test]
fn an_edit_inside_a_submodule_comes_back_and_waits_for_a_person() {
    let project = with_submodules();
    let edit = task(
        "a",
        "{a.txt,lib}",
        "echo a > a.txt; echo more >> lib/deep/data",
    );
    let ran = project.run(&checked("true", &[edit])).exits(1);
    assert_eq!(ran.states(), "a needs_you");
    for command in ran
        .reason("a")
        .split('`')
        .filter(|it| it.starts_with("git "))
    {
        project.sh(command).ok();
    }
    assert_eq!(project.read("lib/deep/data"), "inner\nmore\n");
}

#[test]
fn included_files_follow_the_checkout_and_their_values_neither_land_nor_show() {
    let files = [
        (".gitignore", ".env\nlocal/\n"),
        (".worktreeinclude", ".env\nlocal/\n"),
    ];
    let project = on_big(Project::with(&files));
    project.write(".env", "TOKEN=first-value-of-it\n");
    project.script("local/tool", "echo tool");
    let check = "cat .env >> $NOTES/seen; local/tool >> $NOTES/seen || echo gone >> $NOTES/seen";
    project.run(&checked(check, &[adds("a")])).ok();

    project.write(".env", "TOKEN=second-value-of-it\n");
    project.sh("rm -r local").ok();
    project.run(&checked(check, &[adds("b")])).ok();
    let seen = [
        "TOKEN=first-value-of-it",
        "tool",
        "TOKEN=second-value-of-it",
        "gone",
    ];
    assert_eq!(project.noted("seen"), seen);

    let leak = task("leak", "copy", "cp .env copy") + "verify = 'true'\n";
    let ran = project
        .run(&(leak + &adds("c") + "verify = 'cat .env; false'\n"))
        .exits(1);
    assert_eq!(ran.states(), "leak needs_you, c failed");
    assert!(!ran.text().contains("second-value"), "{ran}");
}

#[test]
fn lfs_objects_travel_both_ways() {
    let project = on_big(Project::new());
    if project.sh("git lfs install").code != 0 {
        return skipped_without("git-lfs");
    }
    project.commit(&[
        (".gitattributes", "*.bin filter=lfs -text\n"),
        ("old.bin", "old\n"),
    ]);
    let work = task("a", "new.bin", "cat old.bin old.bin > new.bin");
    project
        .run(&checked("cat old.bin new.bin > $NOTES/seen", &[work]))
        .ok();
    assert_eq!(project.noted("seen"), ["old"; 3]);
    assert_eq!(project.read("new.bin"), "old\nold\n");
    assert!(
        project
            .git(&["show", "main:new.bin"])
            .contains("oid sha256:")
    );
}

#[test]
fn a_shallow_clone_and_a_large_file_arrive() {
    let origin = Project::new();
    origin
        .sh("head -c 3000000 /dev/urandom > large; git add large; git commit -qm Large")
        .ok();
    let project = Project::no_repository();
    let url = format!("file://{}", origin.path.display());
    project.git(&["clone", "-q", "--depth=1", "--template=", &url, "."]);
    let project = on_big(project);
    let work = task("a", "twice", "cat large large > twice");
    project
        .run(&checked(
            "git log --oneline && cat large large | cmp - twice",
            &[work],
        ))
        .ok();
    project.sh("cat large large | cmp - twice && git fsck").ok();
}

#[test]
fn setup_and_the_sandbox_run_there_as_here() {
    let files = [
        (".gitignore", "made\n"),
        ("fanout.toml", "setup = 'echo $FANOUT_HOST > made'\n"),
    ];
    let project = Project::with(&files);
    project.hosts_config(&(project.launched_host("big") + NOTHING_HERE));
    let work = task("a", "a.txt", "cp made a.txt; touch ~/stray; true");
    project.run(&checked("cmp made a.txt", &[work])).ok();
    assert_eq!(project.read("a.txt"), "big\n");
    if project
        .fanout(&["doctor"])
        .text()
        .contains("Landlock confines")
    {
        assert!(!project.host_home("big").join("stray").exists());
    } else {
        skipped_without("Landlock");
    }
}
