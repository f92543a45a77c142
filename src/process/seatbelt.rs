//! Starts a confined command on macOS, through `sandbox-exec` and a profile that is written for it.
//!
//! The last rule that fits decides. Paths are parameters, so none can be read as a rule.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::sandbox::Temporary;
use super::{Guards, Network};

/// `/tmp` and `/var` are links. The last holds what `confstr` gives for a temporary folder, whatever `TMPDIR` says.
const TEMPORARY: [&str; 3] = ["/private/tmp", "/private/var/tmp", "/private/var/folders"];
const DEVICES: &str = r#"(allow file-write* (regex #"^/dev/(fd/|ttys|dtracehelper$)"))"#;
/// The last three would have a program outside do the work.
const APART: &str = r#"(deny signal)
(allow signal (target same-sandbox))
(deny process-info*)
(allow process-info* (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(deny appleevent-send)
(deny lsopen)
(deny job-creation)"#;
const KEYCHAIN: &str = r#"(deny mach-lookup (global-name "com.apple.SecurityServer"))"#;

#[cfg(not(target_os = "linux"))]
const PROGRAM: &str = "/usr/bin/sandbox-exec";

#[cfg(not(target_os = "linux"))]
pub(super) fn unavailable() -> Option<&'static str> {
    static WORKS: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        let mut command = std::process::Command::new(PROGRAM);
        command.args(["-p", "(version 1)(allow default)", "/usr/bin/true"]);
        let output = command.env_clear().output();
        output.is_ok_and(|output| output.status.success())
    });
    (!*WORKS).then_some("sandbox-exec is missing, or can't start inside another sandbox")
}

#[cfg(not(target_os = "linux"))]
pub(super) fn wrap(
    writable: &[PathBuf],
    temporary: Option<&Temporary>,
    guards: &Guards,
    command: &std::process::Command,
) -> std::process::Command {
    use std::os::unix::process::CommandExt;
    let writable: Vec<_> = writable.iter().flat_map(std::fs::canonicalize).collect();
    let profile = Profile::new(&writable, temporary, &guards.resolved());
    let mut wrapped = std::process::Command::new(PROGRAM);
    wrapped
        .args(profile.arguments())
        .arg("--")
        .arg(command.get_program())
        .args(command.get_args())
        .process_group(0);
    wrapped
}

struct Profile {
    rules: Vec<String>,
    /// The values of `P0`, `P1` and so on.
    paths: Vec<PathBuf>,
}

impl Profile {
    fn new(writable: &[PathBuf], temporary: Option<&Temporary>, guards: &Guards) -> Self {
        let rules = [
            "(version 1)",
            "(allow default)",
            "(deny file-write*)",
            DEVICES,
        ];
        let mut profile = Self {
            rules: rules.map(String::from).into(),
            paths: Vec::new(),
        };
        profile.limit_writes(writable, temporary, guards);
        profile.limit_reads(guards);
        if guards.is_apart {
            profile.rules.push(APART.into());
        }
        profile.limit_network(guards);
        profile
    }

    fn limit_writes(
        &mut self,
        writable: &[PathBuf],
        temporary: Option<&Temporary>,
        guards: &Guards,
    ) {
        let mut paths = Vec::new();
        if let Some(temporary) = temporary {
            paths.extend(TEMPORARY.map(|path| (Path::new(path), "allow")));
            paths.extend(temporary.kept.iter().map(|path| (path.as_path(), "deny")));
        }
        paths.extend(guards.hidden().iter().map(|path| (path.as_path(), "deny")));
        let writable = writable.iter().filter(|path| !guards.hides(path));
        paths.extend(writable.map(|path| (path.as_path(), "allow")));
        paths.sort_by_key(|(path, _)| *path);
        paths.dedup();
        for (path, verdict) in paths {
            let path = self.parameter(path);
            self.rules
                .push(format!("({verdict} file-write* (subpath {path}))"));
        }
    }

    fn limit_reads(&mut self, guards: &Guards) {
        for (path, is_hidden) in guards.layers() {
            let verdict = if is_hidden { "deny" } else { "allow" };
            let name = self.parameter(path);
            self.rules
                .push(format!("({verdict} file-read-data (subpath {name}))"));
            if is_hidden && path.ends_with("Library/Keychains") {
                self.rules.push(KEYCHAIN.into());
            }
            // Tools list each folder that lies above a project.
            let above = path.ancestors().skip(1);
            for folder in above.take_while(|folder| !is_hidden && guards.hides(folder)) {
                let name = self.parameter(folder);
                self.rules
                    .push(format!("(allow file-read-data (literal {name}))"));
            }
        }
    }

    /// Seatbelt can't tell a test's own server from any other on loopback.
    fn limit_network(&mut self, guards: &Guards) {
        if guards.network == Network::Open {
            return;
        }
        let rules = [
            "(deny network-outbound)",
            r#"(allow network-outbound (remote ip "localhost:*"))"#,
        ];
        self.rules.extend(rules.map(String::from));
        for path in guards.sockets() {
            let path = self.parameter(path);
            self.rules.push(format!(
                "(allow network-outbound (remote unix-socket (subpath {path})))"
            ));
        }
    }

    fn parameter(&mut self, path: &Path) -> String {
        let known = self.paths.iter().position(|known| known == path);
        let number = known.unwrap_or_else(|| {
            self.paths.push(path.to_owned());
            self.paths.len() - 1
        });
        format!("(param \"P{number}\")")
    }

    fn arguments(&self) -> Vec<OsString> {
        let mut arguments = vec!["-p".into(), self.rules.join("\n").into()];
        for (number, path) in self.paths.iter().enumerate() {
            let mut definition = OsString::from(format!("-DP{number}="));
            definition.push(path);
            arguments.push(definition);
        }
        arguments
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKTREE: &str = "/Users/a/pool/1/tree \") (allow default";

    fn arguments(guards: &Guards) -> String {
        let writable = [WORKTREE, "/Users/a/.gradle", "/dev/null"].map(PathBuf::from);
        let temporary = Temporary {
            layers: None,
            kept: vec!["/private/tmp/checkout".into()],
        };
        let arguments = Profile::new(&writable, Some(&temporary), guards).arguments();
        arguments.join("\n".as_ref()).into_string().unwrap()
    }

    #[test]
    fn the_profile_for_writes() {
        insta::assert_snapshot!(arguments(&Guards::default()));
    }

    #[test]
    fn the_strict_profile() {
        let mut guards = Guards::default();
        for (option, value) in [
            ("--hide", "/Users/a/.ssh"),
            ("--hide", "/Users/a/.gradle/gradle.properties"),
            ("--hide", "/Users/a/Library/Keychains"),
            ("--hide", "/Users/a/pool"),
            ("--show", "/Users/a/pool/1"),
            ("--socket", WORKTREE),
            ("--processes", "own"),
            ("--network", "loopback"),
        ] {
            guards.read_option(option, value.into());
        }
        insta::assert_snapshot!(arguments(&guards));
    }
}
