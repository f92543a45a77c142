//! Build daemons serve one task, and the user's own is left alone.

use super::cargo_project;
use crate::support::project::Project;

/// Runs a command in the project when the test ends, however it does.
struct AtTheEnd<'a>(&'a Project, &'a str);

impl Drop for AtTheEnd<'_> {
    fn drop(&mut self) {
        self.0.sh(self.1);
    }
}

/// Those that a command of one of its tasks started.
fn leftover_processes(project: &Project) -> String {
    let home = project.home.display();
    let ours = format!("grep -laF {home} /proc/[0-9]*/environ 2>/dev/null");
    let marked = "xargs -r grep -la FANOUT_ATTEMPT= 2>/dev/null";
    project.sh(&format!("{ours} | {marked}")).stdout
}

#[test]
#[ignore = "needs sccache"]
fn tasks_build_side_by_side_with_sccache_and_without_the_users_server() {
    let mut project = cargo_project().with_tools(&["sccache"]);
    project.commit(&[("src/lib.rs", "pub fn cached() {}\n")]);
    project.set("RUSTC_WRAPPER", "sccache");
    project.set("CARGO_INCREMENTAL", "0");
    project.set("SCCACHE_SERVER_UDS", project.root.join("users-server"));
    project.sh("sccache --start-server").ok();
    let _stop = AtTheEnd(&project, "sccache --stop-server");

    project.lands_side_by_side("touch src/lib.rs; cargo build -q");
    project
        .sh("sccache --show-stats | grep -E '^Compile requests +0$'")
        .ok();
    assert!(project.root.join("users-server").exists());
    assert_eq!(leftover_processes(&project), "");
}

#[test]
#[ignore = "needs gradle"]
fn slow_tasks_build_side_by_side_with_gradle_and_without_the_users_daemon() {
    let project = Project::with(&[
        (".gitignore", "build\n.gradle\n"),
        ("settings.gradle", "rootProject.name = 'app'\n"),
        ("build.gradle", "plugins { id 'java' }\n"),
        ("src/main/java/A.java", "class A {}\n"),
    ]);
    let mut project = project.with_tools(&["gradle"]);
    project.set("GRADLE_USER_HOME", project.home.join("gradle"));
    project.sh("gradle --offline classes").ok();
    let _stop = AtTheEnd(&project, "gradle --stop");

    project.lands_side_by_side("gradle --offline --daemon classes");
    assert_eq!(leftover_processes(&project), "");
    let daemons = project.sh("gradle --status").ok();
    assert_eq!(daemons.stdout.matches("IDLE").count(), 1, "{daemons}");
    project
        .sh("grep -r fanout-pool $GRADLE_USER_HOME/daemon/*/registry.bin")
        .exits(1);
}

#[test]
#[ignore = "needs dotnet"]
fn slow_tasks_build_side_by_side_with_dotnet_on_a_new_machine() {
    let manifest = "<Project Sdk=\"Microsoft.NET.Sdk\"><PropertyGroup>\
        <TargetFramework>net$(BundledNETCoreAppTargetFrameworkVersion)</TargetFramework>\
        </PropertyGroup></Project>";
    let project = Project::with(&[
        (".gitignore", "bin\nobj\n"),
        ("app.csproj", manifest),
        (
            "nuget.config",
            "<configuration><packageSources><clear /></packageSources></configuration>",
        ),
        ("A.cs", "class A {}\n"),
    ]);
    let mut project = project.with_tools(&["dotnet"]);
    project.set("DOTNET_CLI_TELEMETRY_OPTOUT", "1");
    project.set("DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE", "1");
    project.set("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1");
    project.set("ArtifactsPath", project.root.join("shared"));

    project.lands_side_by_side("dotnet build");
    assert_eq!(leftover_processes(&project), "");
    assert!(!project.root.join("shared").exists());
}
