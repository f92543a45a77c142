//! What a person is told of the level, and of the guards that a machine lacks.

use super::{Machine, STRICT, Server, can_be_strict, fetch, project};
use crate::support::project::{FANOUT, adds, checked, task};
use crate::support::terminal::{CTRL_Y, Terminal};

const CTRL_O: &str = "\x0f";

#[test]
fn the_card_shows_the_level_and_init_recommends_strict() {
    if !can_be_strict() {
        return;
    }
    let project = project();
    let plan = project.plan(&checked("true", &[adds("a")]));
    project.fanout(&["preview", plan]).says("Sandbox: writes.");
    project.fanout(&["init"]).says("sandbox.level = \"strict\"");
    project.user_config(STRICT);
    project.fanout(&["preview", plan]).says("Sandbox: strict.");
    project
        .fanout(&["preview", plan, "--sandbox", "writes"])
        .says("Sandbox: writes.");
    project.user_config(&format!("{STRICT}mode = 'off'\n"));
    let card = project.fanout(&["preview", plan]).says("Sandbox: off.");
    card.says("commands can read, write and connect wherever you can");
}

#[test]
fn the_terminal_shows_the_level_on_the_card_and_a_refused_host_in_the_inbox() {
    if !can_be_strict() {
        return;
    }
    let mut project = project();
    project.env.extend(Server::start().as_proxy());
    project.user_config(STRICT);
    let fetches = task("a", "a", &format!("{} > a", fetch("wanted.test")));
    project.fanout(&[
        "run",
        project.plan(&checked("true", &[fetches])),
        "--detach",
    ]);

    let terminal = Terminal::start(&project.command(FANOUT, &[]), 120, 36);
    terminal.wait_for("sandbox strict");
    terminal.keys(CTRL_Y);
    project.wait_for("a", "needs_you");
    terminal.wait_for("wanted.test");
    terminal.keys(CTRL_O);
    let screen = terminal.wait_for("allow always");
    assert!(screen.contains("allow once"), "{screen}");
    terminal.keys("1");
    project.wait_for("a", "landed");
}

#[cfg(target_os = "linux")]
#[test]
fn doctor_finds_every_guard_with_and_without_namespaces() {
    let project = project();
    project.user_config(&format!("{STRICT}mode = 'required'\n"));
    for machine in Machine::all() {
        let fence = match machine {
            Machine::AsItIs => "a network namespace fences",
            Machine::WithoutNamespaces => "a seccomp filter fences",
        };
        let doctor = machine.fanout(&project, &["doctor"]).says(fence);
        assert_eq!(doctor.text().matches(": guarded").count(), 6, "{doctor}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_guard_that_is_missing_is_named_and_refused_where_the_sandbox_is_required() {
    use crate::support::kernel::{lacking_namespaces, refusing};
    use crate::support::project::Running;

    if !can_be_strict() {
        return;
    }
    let project = project();
    let fanout = |args: &[&str]| {
        let command = lacking_namespaces(project.command(FANOUT, args));
        let ran = Running::start(refusing(libc::SYS_seccomp, command)).wait();
        project.wait_for_no_engine();
        ran
    };
    let plan = project.plan(&checked("true", &[adds("a")]));
    let lack = "hosts that are not allowed, local services";

    project.user_config(&format!("{STRICT}mode = 'required'\n"));
    let refused = fanout(&["run", plan, "--yes"]).exits(2);
    refused
        .says("the strict sandbox is required, but")
        .says(lack);
    let doctor = fanout(&["doctor"]).exits(1).says("hidden files: guarded");
    doctor.says("local services: no guard, which needs user namespaces");

    project.user_config(STRICT);
    fanout(&["run", plan, "--yes"]).ok().says(lack);
}

#[test]
fn doctor_says_whether_the_checks_pass_under_strict() {
    if !can_be_strict() {
        return;
    }
    let mut project = project();
    let proxy = Server::start();
    project.env.extend(proxy.as_proxy());
    let setup = format!("setup = '{}'\n", fetch("mirror.test"));
    let verdict = |config: &str, flags: &[&str]| {
        project.user_config(&format!("{setup}{config}"));
        let report = Machine::AsItIs.fanout(
            &project,
            &[&["doctor", "--checks", "--json"], flags].concat(),
        );
        let findings = report.json()["findings"].as_array().cloned().unwrap();
        let found = findings.into_iter().find(|it| it["name"] == "under strict");
        found.unwrap_or_else(|| panic!("{report}")).to_string()
    };
    let failing = verdict("", &[]);
    assert!(
        failing.contains("warning") && failing.contains("refused a connection to mirror.test"),
        "{failing}"
    );
    let allowed = "[sandbox]\nallow_hosts = 'mirror.test'\n";
    assert!(verdict(allowed, &[]).contains("they pass too"));
    assert!(verdict(allowed, &["--sandbox", "strict"]).contains("the level at which they passed"));
}

#[test]
fn a_wrong_setting_is_refused_at_its_line_and_a_repository_has_no_say() {
    let project = project();
    let plan = project.plan(&checked("true", &[adds("a")]));
    for (line, cause) in [
        ("level = 'tight'", "strict"),
        ("hidden = ['secrets']", "Start it with / or ~/"),
        ("readable = './a'", "is not an absolute path"),
        (
            "allow_hosts = ['https://a.test/']",
            "write one as example.com",
        ),
        ("allow_hosts = 'localhost'", "give the service's port"),
        ("pass_env = ['A=b']", "is not a variable's name"),
    ] {
        project.user_config(&format!("[sandbox]\n{line}\n"));
        project
            .fanout(&["preview", plan])
            .exits(2)
            .says("config.toml:2")
            .says(cause);
    }
    project.user_config(STRICT);
    let wrong_flag = project.fanout(&["preview", plan, "--sandbox", "off"]);
    wrong_flag.exits(2).says("give `writes` or `strict`");
    project.write("fanout.toml", "[sandbox]\nlevel = 'writes'\n");
    project
        .fanout(&["preview", plan])
        .exits(2)
        .says("set `sandbox`");
}
