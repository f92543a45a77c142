//! The config of hosts, starting a runner, and what `hosts` and `doctor` say.

use serde_json::json;

use super::on_big;
use crate::support::hosts::NOTHING_HERE;
use crate::support::project::{Project, adds, checked};

#[test]
fn a_host_of_this_platform_gets_one_copy_of_fanout() {
    let project = Project::new();
    let table = project.bare_launched_host("big") + "dir = \"~/it's here\"\nslots = 3\n";
    project.hosts_config(&(table + NOTHING_HERE));
    project.script(project.host_home("big").join("bin/fanout"), "exit 9");

    let hosts = project.fanout(&["hosts", "--json"]).ok().json()["hosts"].clone();
    let brief = |at: usize| ["name", "ok", "slots", "reason"].map(|key| hosts[at][key].clone());
    assert_eq!(
        brief(0),
        [json!("local"), json!(true), json!(0), json!(null)]
    );
    assert_eq!(brief(1), [json!("big"), json!(true), json!(3), json!(null)]);
    let listing = || project.sh("ls -i ../hosts/big/it*/bin").ok().stdout;
    let copies = listing();
    assert_eq!(copies.lines().count(), 1, "{copies}");
    assert!(!project.host_home("big").join("it's here/clones").exists());
    assert_eq!(project.runners("big"), [0; 0]);

    project.run(&checked("true", &[adds("a")])).ok();
    assert_eq!(project.checked_on(), ["a big"]);
    assert_eq!(listing(), copies);
}

#[test]
fn a_host_that_can_take_no_copy_needs_the_same_version() {
    let project = on_big(Project::new());
    let own = project.host_home("big").join("bin/fanout");
    project.script(&own, "echo fanout 0.1.0");
    let version = env!("CARGO_PKG_VERSION");
    project
        .fanout(&["hosts"])
        .exits(1)
        .says("it is Plan9 mips and this is")
        .says(&format!(
            "it has fanout 0.1.0, where this is {version}. Install fanout {version} there."
        ));
    project.script(&own, "exit 127");
    project
        .fanout(&["hosts"])
        .exits(1)
        .says("no fanout on its PATH");
}

#[test]
fn hosts_and_doctor_say_what_each_host_lacks() {
    let project = Project::with(&[("fanout.toml", "verify = ['only-here --all']\n")]);
    let tables = ["fine", "gone", "old"].map(|name| project.launched_host(name));
    let missing = "[host.typo]\nlaunch = ['no-such-launcher']\n";
    project.hosts_config(&(tables.concat() + missing));
    project.set_down("gone", true);
    project.script(
        project.host_home("old").join("bin/git"),
        "echo git version 2.30.1",
    );

    for command in ["hosts", "doctor"] {
        project
            .fanout(&[command])
            .exits(1)
            .says("not on its PATH: only-here")
            .says("it could not be reached (No route to gone)")
            .says("git version 2.30.1 is too old")
            .says("no-such-launcher is not on PATH");
    }
    let hosts = project.fanout(&["hosts", "--json"]).json()["hosts"].clone();
    let are_ok: Vec<_> = (0..5)
        .map(|at| hosts[at]["ok"].as_bool().unwrap())
        .collect();
    assert_eq!(are_ok, [true, true, false, false, false]);
}

#[test]
fn a_repository_whose_files_pass_through_a_filter_is_checked_here() {
    let project = Project::with(&[(".gitattributes", "*.sec filter=vault\n")]);
    project.git(&["config", "filter.vault.smudge", "cat"]);
    project.hosts_config(&project.launched_host("big"));
    project
        .fanout(&["hosts"])
        .exits(1)
        .says("the git filter `vault`");
    project
        .run(&checked("true", &["a", "b", "c"].map(adds)))
        .ok();
    assert_eq!(super::sorted(project.checked_on()), ["a", "b", "c"]);
}

#[test]
fn a_partial_clone_uses_no_host() {
    let project = on_big(Project::new());
    project.git(&["config", "remote.origin.promisor", "true"]);
    project.fanout(&["hosts"]).exits(1).says("a partial clone");
}

#[test]
fn a_task_whose_host_has_left_the_config_runs_nowhere_else() {
    let project = on_big(Project::new());
    project.set_down("big", true);
    let plan = project.plan(&checked("true", &[adds("a") + "host = 'big'\n"]));
    project.fanout(&["run", plan, "--yes", "--detach"]).ok();
    project.wait_for("a", "waiting");
    project.kill_engine();
    project.user_config("");
    project
        .fanout(&["resume", "--yes"])
        .says("unknown host `big`");
    assert_eq!(project.slices("main"), [""; 0]);
}

#[test]
fn a_mistake_in_a_host_is_refused_with_its_line() {
    let project = Project::new();
    for (config, said) in [
        (
            "[host.a]\nslots = 2",
            "config.toml:1: host `a` needs one of `ssh`, `slurm` and `launch`",
        ),
        ("[host.a]\nssh = 'x'\nslurm = []", "needs one of"),
        ("[host.a]\nssh = '-oProxyCommand=x'", "starts with '-'"),
        (
            "[host.a]\nssh = 'x'\ndir = 'here'",
            "config.toml:3: host `a` has a `dir` that is not",
        ),
        ("[host.a]\nssh = 'x'\nruns = ['reviews']", "reviews"),
        ("[host.a]\nssh = 'x'\nruns = []", "runs nothing"),
        (
            "[host.a]\nssh = 'x'\npass_env = ['A=b']",
            "the names of variables",
        ),
        ("[host.a]\nssh = 'x'\ntimeout_secs = 0", "no time to answer"),
        ("[host.'a b']\nssh = 'x'", "can't be the name of a host"),
        (
            "[host.local]\nssh = 'x'",
            "is this machine, so it takes no `ssh`",
        ),
        ("[host.local]\nslots = 0", "no host runs workers"),
        ("[host.local]\nruns = ['workers']", "no host runs checks"),
    ] {
        project.user_config(config);
        project.fanout(&["hosts"]).exits(2).says(said);
    }

    project.user_config("[host.big]\nlaunch = ['false']\nslots = 0");
    let on = |host: &str| format!("{}host = '{host}'\n", adds("a"));
    project
        .run(&on("bigg"))
        .exits(2)
        .says("unknown host `bigg`")
        .says("Did you mean `big`?");
    project
        .run(&on("big"))
        .exits(2)
        .says("the host `big` has no slots");
    project.write("fanout.toml", "[host.theirs]\nlaunch = ['false']\n");
    project
        .fanout(&["hosts"])
        .exits(2)
        .says("a repository's file can't set `host`");
}
