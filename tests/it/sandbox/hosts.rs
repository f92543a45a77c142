//! The strict level holds on another machine as it does here.

use super::{STRICT, Server, assert_guarded, can_be_strict, fetch, project, reach};
use crate::support::hosts::NOTHING_HERE;
use crate::support::project::{Project, checked, task};

/// Everything runs on the host `big`, which gets the user's proxy.
fn on_big(project: &Project, sandbox: &str) {
    let table = project
        .launched_host("big")
        .replace("'NOTES'", "'http_proxy', 'https_proxy'");
    project.user_config(&format!("{table}{NOTHING_HERE}{sandbox}"));
}

#[test]
fn a_hosts_credentials_services_and_copies_of_other_repositories_are_out_of_reach() {
    let (project, service) = (project(), Server::start());
    on_big(&project, "");
    let home = project.host_home("big");
    let other = ".cache/fanout/clones/other/big-1/checkout/shop/.env";
    for file in [".ssh/id", other, "notes.txt"] {
        project.write(home.join(file), "made-up\n");
    }
    let reads = |file: &str| format!("grep -q made-up ~/{file}");
    let guarded = [
        reads(".ssh/id"),
        reads(other),
        reach("tcp", service.address),
    ];
    let open = [
        reads("notes.txt"),
        "git log -1".into(),
        "test $FANOUT_HOST = big".into(),
    ];
    assert_guarded(&project, &guarded, &open);
}

#[test]
fn a_connection_that_is_refused_on_a_host_is_asked_about_here() {
    if !can_be_strict() {
        return;
    }
    let (mut project, proxy) = (project(), Server::start());
    project.env.extend(proxy.as_proxy());
    on_big(&project, STRICT);
    let fetches = task("a", "a", &format!("{} > a", fetch("wanted.test")));
    let ran = project.run(&checked("true", &[fetches]));
    assert_eq!(ran.json()["requests"][0]["kind"], "host", "{ran}");
    assert!(proxy.requests().is_empty());

    project.fanout(&["approve", "a"]).ok();
    project.fanout(&["wait"]);
    assert_eq!(project.checked_on(), ["a big"]);
    assert_eq!(project.read("a"), "served\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_host_that_lacks_a_guard_is_named_and_gets_no_job() {
    use crate::support::project::adds;

    if !can_be_strict() {
        return;
    }
    let project = project();
    // Landlock stacks 16 rule sets at most, and the launcher uses them all up.
    let launcher = project.root.join("weaken.py");
    project.write(
        &launcher,
        "import ctypes, os, struct, sys\n\
         libc, make_block_device = ctypes.CDLL(None), 1 << 11\n\
         libc.prctl(38, 1, 0, 0, 0)\n\
         rules = libc.syscall(444, struct.pack('Q', make_block_device), ctypes.c_size_t(8), 0)\n\
         while libc.syscall(446, rules, 0) == 0: pass\n\
         os.execv(sys.argv[1], sys.argv[1:])\n",
    );
    let words = format!("launch = ['python3', '{}', ", launcher.display());
    let table = project.launched_host("big").replace("launch = [", &words);
    project.user_config(&format!("{table}{STRICT}"));

    project
        .fanout(&["hosts"])
        .exits(1)
        .says("the sandbox is strict, but it has no guard against hidden files");
    let work = task("b", "b", "echo $FANOUT_HOST > b");
    project.run(&checked("true", &[adds("a"), work])).ok();
    assert_eq!(project.read("b"), "local\n");
}
