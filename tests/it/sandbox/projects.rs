//! Real tools that download through the gateway. `just test-projects` runs those that are ignored.

use super::{STRICT, Server, can_be_strict};
use crate::support::project::{Project, adds, checked};

const FETCHES: &str = "class Fetch { public static void main(String[] a) throws Exception {
    java.net.URI.create(\"http://allowed.test/\").toURL().openStream().read(); } }\n";

/// What the user's own proxy is asked when `check` runs under strict. It serves no package, so the tools fail.
fn asked_by(check: &str, mut project: Project) -> Option<String> {
    if !can_be_strict() {
        return None;
    }
    let proxy = Server::start();
    project.env.extend(proxy.as_proxy());
    project.user_config(&format!("{STRICT}allow_hosts = 'allowed.test'\n"));
    project
        .run(&checked(&format!("{check} || true"), &[adds("a")]))
        .ok();
    Some(proxy.requests().concat())
}

#[track_caller]
fn assert_passed_on(check: &str, project: Project) {
    if let Some(asked) = asked_by(check, project) {
        assert!(
            asked.contains(" http://allowed.test/") || asked.contains("CONNECT allowed.test:80"),
            "{check}: {asked}"
        );
    }
}

#[test]
#[ignore = "needs java"]
fn the_jvm_is_led_to_the_proxy() {
    assert_passed_on("java Fetch.java", Project::with(&[("Fetch.java", FETCHES)]));
}

#[test]
#[ignore = "needs npm, pnpm, yarn, uv and go"]
fn package_managers_are_led_to_the_proxy() {
    let npmrc = "registry=http://allowed.test/\nupdate-notifier=false\nfetch-retries=0\n";
    for (tools, check) in [
        (&["node", "npm"][..], "npm view left"),
        (&["node", "npm", "pnpm"], "pnpm store add left"),
        (
            &["node", "yarn"],
            "yarn --registry http://allowed.test/ info left",
        ),
        (
            &["uv"],
            "echo left | uv pip compile --default-index http://allowed.test/ -",
        ),
        (
            &["go"],
            "GOPROXY=http://allowed.test GOSUMDB=off go list -m allowed.test/left@latest",
        ),
    ] {
        let project = Project::with(&[("package.json", "{}"), (".npmrc", npmrc)]);
        assert_passed_on(check, project.with_tools(tools));
    }
}
