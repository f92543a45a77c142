//! Symbolic links that lead out of the repository.

use crate::support::project::{Project, checked, task};

#[test]
fn a_link_that_leads_out_waits_and_is_named() {
    let project = Project::with(&[("data/real", "1\n")]);
    project
        .sh("ln -s .. data/top && ln -s /etc/hosts old && git add . && git commit -qm Links")
        .ok();
    let checkout = project.path.display();
    let tasks = [
        task("own", "own", "ln -s \"$PWD/data/real\" own"),
        task("user", "user", &format!("ln -s {checkout}/data user")),
        task("climbs", "a/", "mkdir a; ln -s ../../x a/up"),
        task("chained", "b/", "mkdir b; ln -s ../data/top/.. b/up"),
        task(
            "inside",
            "c/",
            "mkdir c; ln -s ../data/top/data/real c/real; ln -s loop c/loop",
        ),
    ];
    let ran = project.run(&checked("true", &tasks)).exits(1);
    assert_eq!(project.slices("main"), ["inside"]);
    for (id, words) in [
        ("own", "own is a link to /"),
        ("user", "which is an absolute path"),
        (
            "climbs",
            "a/up is a link to ../../x, which is outside the repository",
        ),
        ("chained", "b/up is a link"),
    ] {
        let waits = ran.task(id)["state"] == "needs_you";
        assert!(waits && ran.reason(id).contains(words), "{ran}");
    }

    project
        .fanout(&["approve", "user", "--choice", "widen"])
        .ok();
    project.wait_for("user", "landed");
}
