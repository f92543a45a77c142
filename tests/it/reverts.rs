//! A slice that was taken back stays so, however the history is rewritten and in whichever clone.

use crate::support::project::{Project, checked, task};

fn both() -> String {
    checked(
        "true",
        &["a", "b"].map(|id| task(id, id, &format!("echo once >> {id}"))),
    )
}

/// With `a` and then `b` landed on the branch `work`, which is checked out.
fn landed() -> Project {
    let project = Project::new();
    project.user_config("workers = 1\ncheck_slots = 1");
    project.git(&["switch", "-qc", "work"]);
    project.run(&both()).ok();
    project
}

/// The ids that running the plan again would work on.
fn open(project: &Project) -> Vec<String> {
    let preview = project
        .fanout(&["preview", project.plan(&both()), "--json"])
        .ok();
    preview
        .tasks()
        .iter()
        .map(|task| task["id"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_revert_counts_after_a_rebase_or_a_squash() {
    let rebase =
        "git switch -q main && git commit -q --allow-empty -m New && git rebase -q main work";
    let squash = "git switch -q main && git merge -q --squash work && git commit -q --no-edit";
    for revert in ["fanout revert a", "git revert --no-edit work~"] {
        for rewrite in [rebase, squash] {
            let project = landed();
            project
                .sh(&format!(
                    "{revert} && {rewrite} && git branch -D fanout/state"
                ))
                .ok();
            assert_eq!(
                open(&Project::cloned(&project.path)),
                ["a"],
                "{revert}; {rewrite}"
            );
        }
    }
}

#[test]
fn a_rebased_revert_can_itself_be_reverted_and_anothers_revert_takes_no_slice() {
    let project = landed();
    project
        .sh("git revert --no-edit work~ && git revert --no-edit work")
        .ok();
    project
        .sh("echo > mine && git add mine && git commit -qm 'Do b' && git revert --no-edit work")
        .ok();
    assert_eq!(open(&project), [""; 0]);
    project.sh("git reset -q --hard work~2 && git switch -q main && git commit -q --allow-empty -m New").ok();
    project.sh("git rebase -q main work").ok();
    assert_eq!(open(&project), [""; 0]);
}

#[test]
fn reverting_a_merge_takes_back_its_slices() {
    let project = landed();
    project.sh("git switch -q main && git merge -q --no-ff --no-edit work && git revert --no-edit -m1 main").ok();
    project.run(&both()).ok();
    assert_eq!(project.read("a") + &project.read("b"), "once\nonce\n");
}

#[test]
fn a_slice_that_was_squashed_with_others_is_not_reverted() {
    let project = landed();
    project
        .sh("git switch -q main && git merge -q --squash work && git commit -q --no-edit")
        .ok();
    Project::cloned(&project.path)
        .fanout(&["revert", "a"])
        .exits(2)
        .says("together with b");
}

#[test]
fn a_task_that_one_clone_reverts_is_cancelled_in_every_clone() {
    for resumes_first in [false, true] {
        let first = landed();
        let second = Project::cloned(&first.path);
        if resumes_first {
            second.fanout(&["resume", "--yes"]).ok();
        }
        second.fanout(&["revert", "a"]).ok();
        first
            .sh(&format!(
                "git remote add origin {} && git fetch -q && git merge -q origin/work",
                second.path.display()
            ))
            .ok();
        assert_eq!(first.status().states(), "a cancelled, b landed");
        for project in [&first, &second] {
            let resumed = project.fanout(&["resume", "--yes", "--json"]);
            assert!(
                !resumed.states().starts_with("a landed") && !project.path.join("a").exists(),
                "{resumed}"
            );
        }
        first.run(&both()).ok();
        assert_eq!(first.read("a"), "once\n");
    }
}

#[test]
fn a_slice_that_was_put_back_before_a_squash_counts() {
    let project = landed();
    project
        .sh("git revert --no-edit work~ && git revert --no-edit work && git switch -q main")
        .ok();
    project
        .sh("git merge -q --squash work && git commit -q --no-edit && git branch -D fanout/state")
        .ok();
    assert_eq!(open(&Project::cloned(&project.path)), [""; 0]);
}

#[test]
fn a_squash_that_keeps_the_messages_is_read_in_their_order() {
    for (steps, open_after) in [(0, &[][..]), (1, &["a"][..])] {
        let project = landed();
        project.sh("git branch start && fanout revert a").ok();
        project.run(&both()).ok();
        for _ in 0..steps {
            project.fanout(&["revert", "a"]).ok();
        }
        let message =
            "(echo Squashed; echo; git log --reverse --format='* %B' start..) > ../message";
        project
            .sh(&format!("{message} && git reset -q --soft start && git commit -q --allow-empty -F ../message"))
            .ok();
        project.git(&["branch", "-D", "fanout/state"]);
        assert_eq!(open(&Project::cloned(&project.path)), open_after);
    }
}

#[test]
fn a_rebased_revert_takes_the_slice_with_its_paths_among_those_of_one_subject() {
    let project = Project::new();
    let plan = both().replace("Do a", "Do it").replace("Do b", "Do it");
    project.user_config("workers = 1\ncheck_slots = 1");
    project.git(&["switch", "-qc", "work"]);
    project.run(&plan).ok();
    project.sh("git revert --no-edit work~ && git switch -q main && git commit -q --allow-empty -m New").ok();
    project
        .sh("git rebase -q main work && git branch -D fanout/state")
        .ok();
    let clone = Project::cloned(&project.path);
    clone.run(&plan).ok();
    assert_eq!(clone.read("a") + &clone.read("b"), "once\nonce\n");
}
