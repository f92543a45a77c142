//! A branch whose checks are red before any slice.

use super::{for_worker, trailers, with_worker};
use crate::support::project::{Project, adds, task};

/// Red while the file `broken` is there. Each run notes its commit.
const SUITE: &str = "git rev-parse HEAD >> $NOTES/suite; ls *.txt; ! cat broken";

/// Its worker mends the branch.
fn red_project() -> Project {
    let config = format!("verify = [{SUITE:?}, 'test ! -e bad.txt']");
    let project = with_worker("cp $FANOUT_PACKET $NOTES/packet; rm broken", &config);
    project.commit(&[("broken", "test_old FAILED\n")]);
    project
}

#[test]
fn the_base_is_checked_once_and_the_next_card_says_that_it_is_red() {
    let project = red_project();
    let base = project.git(&["rev-parse", "main"]);
    let ran = project
        .run(&["a", "b", "c", "d"].map(adds).concat())
        .exits(1);
    assert_eq!(ran.states(), "a failed, b failed, c failed, d failed");
    let runs = project.noted("suite");
    assert_eq!(runs.iter().filter(|commit| **commit == base).count(), 1);

    let reason = ran.reason("a");
    let (with, without) = reason.split_once("Without it:").unwrap();
    assert!(
        with.contains("a.txt\ntest_old FAILED")
            && !without.contains("a.txt")
            && without.contains("FAILED"),
        "{reason}"
    );
    assert!(project.noted("work").is_empty());

    let preview = || project.fanout(&["preview", project.plan(&adds("e"))]).ok();
    preview().says("main is already red");
    project.commit(&[("other", "")]);
    assert!(!preview().text().contains("already red"));
}

#[test]
fn what_doctor_finds_red_is_on_the_first_card() {
    let project = red_project();
    project.fanout(&["doctor", "--checks", "--yes"]).exits(1);
    let preview = project.fanout(&["preview", project.plan(&adds("a"))]);
    preview.ok().says("main is already red");
}

#[test]
fn a_person_lands_a_slice_whose_other_checks_pass_and_its_trailers_say_so() {
    let project = red_project();
    let plan = [adds("a"), adds("bad"), adds("c") + "after = 'a'\n"].concat();
    let ran = project.run(&plan).exits(1);
    assert!(
        ran.reason("bad").contains("`test ! -e bad.txt` failed"),
        "{ran}"
    );
    project
        .fanout(&["land", "bad"])
        .exits(2)
        .says("has not stopped only at");
    project.fanout(&["resume", "--yes"]).exits(1);
    assert!(project.slices("main").is_empty());

    project.fanout(&["land", "a"]);
    assert_eq!(project.slices("main"), ["a"]);
    assert_eq!(trailers(&project, "Fanout-Red"), SUITE);
    assert_eq!(trailers(&project, "Fanout-Check"), "test ! -e bad.txt");
    assert!(
        project
            .noted("suite")
            .contains(&project.git(&["rev-parse", "main"]))
    );
    project.fanout(&["land", "c"]).ok();
    project.fanout(&["land", "c"]).exits(2).says("has landed");
}

#[test]
fn land_looks_again_at_a_branch_that_was_mended_meanwhile() {
    let project = red_project();
    let breaks = task("breaks", "{broken,x}", "echo worse >> broken; touch x");
    let adds_own = task("own", "sub/", "mkdir sub; touch sub/broken");
    let config = "verify = '! find . -name broken | grep .'";
    project.user_config(config);
    project
        .run(&[adds("a"), adds_own, breaks].concat())
        .exits(1);
    project.git(&["rm", "-q", "broken"]);
    project.git(&["commit", "-qm", "Mend it"]);

    project.fanout(&["land", "own"]).exits(1);
    assert!(project.slices("main").is_empty());
    project.fanout(&["land", "a"]);
    assert_eq!(project.slices("main"), ["a"]);
    assert_eq!(trailers(&project, "Fanout-Red"), "");
    assert_eq!(
        trailers(&project, "Fanout-Check"),
        "! find . -name broken | grep ."
    );
}

#[test]
fn one_command_asks_for_a_mend_and_the_others_follow_it() {
    for flags in [&["--yes"][..], &[]] {
        let project = red_project();
        let plan = [adds("a"), adds("b"), adds("c") + "after = 'a'\n"].concat();
        project.run(&plan).exits(1);
        let ran = project.fanout(&[&["mend", "a", "--json"], flags].concat());
        if flags.is_empty() {
            project.wait_for_no_engine();
            project.fanout(&["approve", &ran.request("batch")]).ok();
        } else {
            assert_eq!(ran.ok().tasks().len(), 4);
        }

        for id in ["a", "b", "c"] {
            assert_eq!(project.wait_for(id, "landed")["attempts"], 1);
        }
        assert!(project.slices("main")[0].starts_with("mend-"));
        assert!(project.noted("packet").contains(&"test_old FAILED".into()));
        assert_eq!(trailers(&project, "Fanout-Red"), "");
    }
}

#[test]
fn a_mend_that_is_in_the_plan_is_followed_too() {
    let project = red_project();
    let mends = task(
        "mend",
        "broken",
        "until [ -e $NOTES/go ]; do sleep 0.05; done; rm broken",
    );
    let running = project.spawn(&["run", project.plan(&(adds("a") + &mends)), "--yes"]);
    project.wait_for("a", "failed");
    project.write(project.notes.join("go"), "");
    running.wait().ok();
    assert_eq!(project.slices("main"), ["mend", "a"]);
}

#[test]
fn a_task_that_names_the_shared_check_gets_its_fix_round_and_can_then_be_landed() {
    let project = with_worker("echo more >> a.txt", "verify = 'test ! -e broken'");
    project.commit(&[("broken", "")]);
    let ran = project.run(&for_worker("a", &["a.txt"], "test ! -e broken"));
    assert_eq!(ran.exits(1).task("a")["attempts"], 2);
    project.fanout(&["land", "a"]);
    assert_eq!(project.slices("main"), ["a"]);
}

#[test]
fn a_task_that_is_on_a_card_anew_does_not_also_follow_the_mend() {
    let project = red_project();
    project.run(&adds("a")).exits(1);
    let again = project.fanout(&["run", "../plan.toml", "--json"]).exits(1);
    project.write("../mend.toml", task("mend", "broken", "rm broken"));
    project.fanout(&["run", "../mend.toml", "--yes"]).ok();
    project.fanout(&["approve", &again.request("batch")]).ok();
    project.wait_for("a", "landed");
    project.wait_for_no_engine();
    assert_eq!(project.slices("main"), ["mend", "a"]);
}
