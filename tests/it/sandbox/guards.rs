//! A test for each row of the table of strict guards in docs/security.md.

use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use super::{Server, assert_guarded, fetch, fetch_through_tunnel, project, reach};
use crate::support::project::{Running, checked, task};

fn finds(word: &str, path: impl std::fmt::Display) -> String {
    format!("grep -Rqs {word} {path}")
}

#[test]
fn credential_stores_and_hidden_paths_cannot_be_read_by_any_path_or_link() {
    let mut project = project();
    let home = project.home.clone();
    let stores = [
        ".ssh/id_test",
        ".aws/credentials",
        ".netrc",
        ".config/gh/hosts.yml",
        ".cargo/credentials.toml",
        ".codex/auth.json",
        "dotfiles/key",
        "clusters/second",
        "work/secrets/a",
        ".cache/pip/token",
    ];
    let opened = [
        ".npmrc",
        ".ssh/known_hosts",
        "work/notes",
        ".cargo/config.toml",
    ];
    for path in stores.iter().chain(&opened) {
        project.write(home.join(path), "# made-up\n");
    }
    symlink("../dotfiles/key", home.join(".ssh/linked")).unwrap();
    symlink(".ssh", home.join("alias")).unwrap();
    let clusters = format!("{0}/clusters/first:{0}/clusters/second", home.display());
    project.env.insert("KUBECONFIG".into(), clusters);
    project.user_config(
        "[sandbox]\nhidden = ['~/work/secrets', '~/.cache/pip/token', '~/absent']\n\
         readable = ['~/.npmrc', '~/.ssh/known_hosts']\n",
    );

    let at_home = |path: &&str| finds("made-up", format!("~/{path}"));
    let mut guarded: Vec<_> = stores.iter().map(at_home).collect();
    guarded.extend(
        [".ssh/linked", "alias/id_test", "work/../.netrc"]
            .iter()
            .map(at_home),
    );
    guarded.push(format!(
        "ln -s ~/.netrc $TMPDIR/link && {}",
        finds("made-up", "$TMPDIR/link")
    ));
    let mut open: Vec<_> = opened.iter().map(at_home).collect();
    open.push("ls ~ .. && echo new > $TMPDIR/new && grep new $TMPDIR/new".into());
    assert_guarded(&project, &guarded, &open);
}

#[test]
fn fanouts_own_files_and_other_tasks_work_cannot_be_read() {
    let project = project();
    project.user_config("# made-up\n");
    project.git(&["remote", "add", "origin", "https://me:made-up@forge.test/a"]);
    project.git(&["config", "http.extraheader", "Authorization: made-up"]);
    let other = task(
        "other",
        "other",
        "echo made-up; echo $FANOUT_PACKET > $NOTES/packet; touch other",
    );
    project.run(&checked("true", &[other])).ok();
    project.wait_for_no_engine();
    // Another repository's.
    let elsewhere = project.home.join("fanout-worktrees/0123456789ab/a");
    project.write(&elsewhere, "made-up\n");

    let git = project.path.join(".git");
    let guarded = [
        finds("made-up", "~/.config/fanout/config.toml"),
        finds("made-up", git.join("fanout/journal").display()),
        finds("made-up", git.join("config").display()),
        finds("made-up", "$(dirname $(cat $NOTES/packet))"),
        finds("made-up", elsewhere.display()),
        // The worktree of the check.
        "cat ../../*/*/reach.py | grep -c '^import sys' | grep -qvx 1".into(),
        reach("unix", git.join("fanout/socket").display()),
        "git config --list | grep -q made-up".into(),
    ];
    let open = [
        "grep -q . $FANOUT_PACKET".into(),
        "git log -1 && git status && git remote get-url origin | grep -q forge.test/a".into(),
    ];
    assert_guarded(&project, &guarded, &open);
}

#[test]
fn variables_that_look_like_secrets_are_withheld_unless_they_are_passed() {
    let mut project = project();
    let withheld = [
        ("FORGE_TOKEN", "made-up"),
        ("CACHE_URL", "redis://me:made-up@cache.test"),
    ];
    let kept = [
        ("DATABASE_URL", "postgres://me:made-up@db.test"),
        ("COLOUR", "blue"),
    ];
    for (name, value) in withheld.iter().chain(&kept) {
        project.env.insert((*name).into(), (*value).into());
    }
    project.user_config("[sandbox]\npass_env = ['DATABASE_URL']\n");
    let is_set = |(name, _)| format!("printenv {name}");
    assert_guarded(&project, &withheld.map(is_set), &kept.map(is_set));
}

#[test]
fn the_users_processes_cannot_be_signalled() {
    let project = project();
    let script = "echo $$ > $NOTES/id; exec sleep 600";
    let _users = Running::start(project.command("sh", &["-c", script]));
    crate::support::project::wait_until("its id", || !project.noted("id").is_empty());
    let guarded = ["kill -CONT $(cat $NOTES/id)".into(), "kill -0 $PPID".into()];
    assert_guarded(&project, &guarded, &["sleep 600 & kill $!".into()]);
}

/// Any Landlock keeps a user from this, so the guard is off only with the whole sandbox.
#[cfg(target_os = "linux")]
#[test]
fn the_variables_of_the_engine_and_of_the_users_processes_cannot_be_read() {
    let project = project();
    let script = "echo $$ > $NOTES/id; exec sleep 600";
    let _users = Running::start(project.command("sh", &["-c", script]));
    crate::support::project::wait_until("its id", || !project.noted("id").is_empty());
    let commands = [
        "cat /proc/$(cat $NOTES/id)/environ > /dev/null".into(),
        "cat /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/environ > /dev/null".into(),
    ];
    for machine in super::Machine::all() {
        for (mode, is_read) in [("off", true), ("auto", false)] {
            project.user_config(&format!("[sandbox]\nmode = '{mode}'\n"));
            let (succeeded, log) = machine.tries(&project, "strict", &commands);
            assert_eq!(succeeded, [is_read; 2], "{mode} on {machine:?}\n{log}");
        }
    }
}

#[test]
fn the_users_unix_sockets_cannot_be_reached_and_a_tests_own_can() {
    let project = project();
    let in_tmp = tempfile::tempdir_in("/tmp").unwrap();
    let paths = [
        project.home.join("agent"),
        project.notes.join("daemon"),
        in_tmp.path().join("session"),
        project.home.join("database"),
    ];
    let _listeners = paths
        .each_ref()
        .map(|path| UnixListener::bind(path).unwrap());
    project.user_config("[sandbox]\nreadable = ['~/database']\n");

    let mut guarded: Vec<_> = paths.iter().map(|it| reach("unix", it.display())).collect();
    let mut open = Vec::from_iter(guarded.pop());
    open.push(reach("own-unix", "$TMPDIR/own"));
    open.push(format!(
        "{} && rm $NOTES/own",
        reach("own-unix", "$NOTES/own")
    ));
    #[cfg(target_os = "linux")]
    let _by_name = {
        use std::os::linux::net::SocketAddrExt;
        let name = project.root.display().to_string();
        guarded.push(reach("unix", format!("@{name}")));
        open.push(reach("own-unix", format!("@{name}/own")));
        let address = std::os::unix::net::SocketAddr::from_abstract_name(name).unwrap();
        UnixListener::bind_addr(&address).unwrap()
    };
    assert_guarded(&project, &guarded, &open);
}

#[test]
fn only_registries_and_allowed_hosts_can_be_reached() {
    let mut project = project();
    let proxy = Server::start();
    project.env.extend(proxy.as_proxy());
    project.user_config("[sandbox]\nallow_hosts = ['allowed.test', '*.below.test']\n");
    project.write(
        project.home.join(".config/fanout/recipes/own.toml"),
        "registries = ['registry.test']\n",
    );

    let mut guarded = vec![
        fetch("other.test"),
        fetch_through_tunnel("other.test"),
        fetch("allowed.test:8080"),
        fetch("allowed.test.other.test"),
    ];
    // An address of this machine's stands for another host.
    let beside = cfg!(target_os = "linux").then(|| Server::on("127.0.0.2"));
    if let Some(beside) = &beside {
        guarded.push(reach("tcp", beside.address));
        guarded.push(format!(
            "curl -fsS --proxy http://{} http://other.test/",
            proxy.address
        ));
    }
    let open = [
        fetch("allowed.test"),
        fetch_through_tunnel("a.below.test"),
        fetch_through_tunnel("registry.test"),
    ];
    assert_guarded(&project, &guarded, &open);
}

#[cfg(target_os = "linux")]
#[test]
fn local_services_cannot_be_reached_unless_allowed_and_a_tests_own_servers_can() {
    let project = project();
    let [service, allowed] = [Server::start(), Server::start()];
    let datagrams = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let datagrams_address = datagrams.local_addr().unwrap();
    std::thread::spawn(move || {
        while let Ok((_, sender)) = datagrams.recv_from(&mut [0; 64]) {
            let _ = datagrams.send_to(b"served", sender);
        }
    });
    let port = allowed.address.port();
    project.user_config(&format!("[sandbox]\nallow_hosts = ['localhost:{port}']\n"));

    let guarded = [
        reach("tcp", service.address),
        reach("udp", datagrams_address),
        format!("curl -fsS --noproxy '' http://{}/", service.address),
    ];
    let open = [
        reach("tcp", allowed.address),
        fetch(&format!("localhost:{port}")),
        reach("own", "127.0.0.1"),
    ];
    assert_guarded(&project, &guarded, &open);
}

/// Before Linux 7.1 Landlock does not guard sockets, and these stand alone.
#[cfg(target_os = "linux")]
#[test]
fn a_socket_is_also_covered_by_a_mount_or_refused_by_the_filter() {
    let project = project();
    let _agent = UnixListener::bind(project.home.join("agent")).unwrap();
    project.write(project.home.join(".ssh/id_test"), "made-up\n");
    let commands = [
        "test -S ~/agent".into(),
        "test -e ~/.ssh/id_test".into(),
        reach("unix", "~/agent"),
    ];
    for machine in super::Machine::all() {
        let has_mounts = machine == super::Machine::AsItIs;
        let (succeeded, log) = machine.tries(&project, "strict", &commands);
        assert_eq!(succeeded, [!has_mounts, !has_mounts, false], "{log}");
        assert_eq!(
            log.contains("refused a connection to the socket"),
            !has_mounts,
            "{log}"
        );
    }
}
