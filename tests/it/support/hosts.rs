//! Other machines for a project. Each has a home and an environment of its own.
//!
//! A launched host is a command on this machine. An ssh host is a real sshd on loopback, whose sessions can't see the
//! project's checkout or its git config.

use std::net::TcpListener;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::project::{Project, Running, signal};
use super::skip::skipped_without;

const SSHD: &str = "/usr/sbin/sshd";
pub const NOTHING_HERE: &str = "[host.local]\nslots = 0\n";

impl Project {
    pub fn host_home(&self, name: &str) -> PathBuf {
        self.root.join("hosts").join(name)
    }

    /// Writes the user's config, under which commands on any host may write to `$NOTES`.
    pub fn hosts_config(&self, text: &str) {
        let notes = Value::from(self.notes.to_str());
        self.user_config(&format!("{text}\n[sandbox]\nwritable = [{notes}]\n"));
    }

    /// Gives its table, to which more keys may be added. It claims another platform and has this fanout on its PATH,
    /// which spares the test a copy.
    pub fn launched_host(&self, name: &str) -> String {
        self.script(self.host_home(name).join("bin/uname"), "echo Plan9 mips");
        self.bare_launched_host(name)
    }

    /// The same, of this machine's own platform.
    pub fn bare_launched_host(&self, name: &str) -> String {
        let enter = self.make_host(name);
        let table = format!(
            "[host.{name}]\nlaunch = [{}]\n",
            Value::from(enter.to_str())
        );
        table + "pass_env = ['NOTES']\n"
    }

    /// Gives the program that runs its arguments there. That notes its process id, which a runner then has.
    fn make_host(&self, name: &str) -> PathBuf {
        let home = self.host_home(name);
        let enter = home.join("enter");
        let (home, path) = (home.display(), &self.env["PATH"]);
        self.script(
            &enter,
            &format!(
                "cd {home} || exit
                 if [ -e down ]; then echo 'No route to {name}' >&2; exit 255; fi
                 echo $$ >> pids; mkdir -p tmp
                 exec env -i HOME={home} TMPDIR={home}/tmp PATH={home}/bin:{path} GIT_CONFIG_NOSYSTEM=1 \"$@\""
            ),
        );
        enter
    }

    /// While it is down, no runner can be started there.
    pub fn set_down(&self, name: &str, is_down: bool) {
        let file = self.host_home(name).join("down");
        if is_down {
            self.write(file, "");
        } else {
            std::fs::remove_file(file).unwrap();
        }
    }

    /// The process ids of the host's runners that are alive, the newest last.
    pub fn runners(&self, name: &str) -> Vec<i32> {
        let pids = std::fs::read_to_string(self.host_home(name).join("pids")).unwrap_or_default();
        let folder = self.host_home(name).display().to_string();
        let is_runner = |pid: &&str| {
            let listed = self
                .command("ps", &["-ww", "-o", "args=", "-p", pid])
                .output();
            let arguments = String::from_utf8_lossy(&listed.unwrap().stdout).into_owned();
            arguments.contains("__runner") && arguments.contains(&folder)
        };
        let alive = pids.lines().filter(is_runner);
        alive.map(|pid| pid.parse().unwrap()).collect()
    }

    /// Gives the runner that got the signal.
    #[track_caller]
    pub fn signal_runner(&self, name: &str, number: i32) -> i32 {
        let runner = *self.runners(name).last().expect("no runner is running");
        signal(runner, number);
        runner
    }

    /// Each slice's `Fanout-Host`, oldest first, as `id host`.
    pub fn checked_on(&self) -> Vec<String> {
        let format =
            "--format=%(trailers:key=Fanout-Task,key=Fanout-Host,valueonly,separator=%x20)";
        let log = self.git(&["log", "--reverse", format, "main", "--"]);
        let slices = log.lines().filter(|line| !line.is_empty());
        slices.map(String::from).collect()
    }

    /// A real sshd on loopback, which the project's `ssh` reaches under this name.
    pub fn ssh_host(&self, name: &str) -> SshHost {
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        self.ssh_host_at(name, &format!("127.0.0.1:{port}"), port, &[])
    }

    /// The sshd listens at `address`, where `wrapper` puts it. `ssh` connects to `port` on loopback.
    pub fn ssh_host_at(&self, name: &str, address: &str, port: u16, wrapper: &[&str]) -> SshHost {
        let enter = self.make_host(name);
        let folder = self.root.join("ssh");
        let (keys, home) = (folder.display(), self.host_home(name));
        if !folder.exists() {
            self.write(folder.join("hosts"), "");
            let make = "ssh-keygen -q -t ed25519 -N '' -f";
            self.sh(&format!("{make} {keys}/client && {make} {keys}/server"))
                .ok();
            let known = format!("test {}", self.read(folder.join("server.pub")));
            self.write(folder.join("known"), known);
            let ssh = format!("exec /usr/bin/ssh -F {keys}/config \"$@\"");
            self.script(self.root.join("bin/ssh"), &ssh);
            // Any other name fails without a connection.
            let config = format!(
                "Include {keys}/hosts\nHost *\nProxyCommand false\nIdentityFile {keys}/client\nIdentitiesOnly yes\n\
                 IdentityAgent none\nHostKeyAlias test\nUserKnownHostsFile {keys}/known\nGlobalKnownHostsFile /dev/null\n"
            );
            self.write(folder.join("config"), config);
        }
        let entry = format!("Host {name}\nHostName 127.0.0.1\nPort {port}\nProxyCommand none\n");
        self.write(
            folder.join("hosts"),
            self.read(folder.join("hosts")) + &entry,
        );

        self.script(
            home.join("session"),
            &format!(
                "echo 'Welcome to {name}'; printf 'No mail'
                 exec unshare --map-root-user --mount sh -ec \
                   'mount -t tmpfs none {}; mount --bind /dev/null {}/.gitconfig; exec {} $SSH_ORIGINAL_COMMAND'",
                self.path.display(),
                self.home.display(),
                enter.display()
            ),
        );
        let shown = home.display();
        let config = format!(
            "ListenAddress {address}\nHostKey {keys}/server\nAuthorizedKeysFile {keys}/client.pub\n\
             AuthenticationMethods publickey\nStrictModes no\nPidFile none\nPermitUserRC no\nSetEnv HOME={shown}\n\
             ForceCommand exec {shown}/session\n"
        );
        let file = home.join("sshd_config");
        self.write(&file, config);
        // An sshd that root starts insists on it.
        let _ = std::fs::create_dir_all("/run/sshd");
        let words = [wrapper, &[SSHD, "-D", "-e", "-f", file.to_str().unwrap()]].concat();
        let sshd = Running::start(self.command(words[0], &words[1..]));
        sshd.wait_to_say("Server listening");
        SshHost {
            table: format!("[host.{name}]\nssh = '{name}'\npass_env = ['NOTES']\n"),
            _sshd: sshd,
        }
    }
}

pub struct SshHost {
    /// More keys may be added to it.
    pub table: String,
    _sshd: Running,
}

/// Says so if the test must be skipped.
pub fn has_sshd() -> bool {
    let mut hide = std::process::Command::new("unshare");
    let can_hide = hide.args(["--map-root-user", "--mount", "true"]).output();
    let has = Path::new(SSHD).exists() && can_hide.is_ok_and(|it| it.status.success());
    if !has {
        skipped_without("sshd, or user namespaces");
    }
    has
}

pub fn is_alive(project: &Project, pid: &str) -> bool {
    let state = project.sh(&format!("ps -o stat= -p {pid}")).stdout;
    !state.trim().is_empty() && !state.trim().starts_with('Z')
}
