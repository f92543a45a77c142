//! No setting of the user's makes two trees share what they build or install.

use super::{UNCONFINED, cargo_project};
use crate::support::project::{Project, adds, checked, latch, task};

/// The user builds their checkout between the build of a broken slice's check and its run.
fn a_broken_slice_stays_red(project: &Project) {
    let shared = project.root.join("shared");
    let config = format!("check_retries = 0\n[sandbox]\nwritable = [{shared:?}]\n");
    project.user_config(&config);
    let check = format!(
        "cargo build -q && {{ grep -q good src/word.txt || {{ {}; }}; }} && cargo run -q | grep good",
        latch("built")
    );
    let breaks = task("a", "src", "echo bad > src/word.txt");
    let running = project.spawn(&["run", project.plan(&checked(&check, &[breaks])), "--yes"]);
    project.wait_at("built");
    assert_eq!(project.sh("find ../shared -type f").stdout, "");
    project.sh("touch src/*; cargo build").ok();
    project.release("built");
    running.wait().exits(1);
    assert!(project.slices("main").is_empty());
}

#[test]
fn cargos_folders_are_the_worktrees_own_when_a_config_file_shares_them() {
    for (file, text) in [
        ("config.toml", "[build]\r\ntarget-dir = 'ROOT/shared'\r\n"),
        ("config", "\u{feff}build.build-dir = '../shared'\n"),
        ("config.toml", "include = ['more/build.toml']\n"),
    ] {
        let project = cargo_project();
        let write = |file: &str, text: &str| {
            let text = text.replace("ROOT", project.root.to_str().unwrap());
            project.write(project.home.join(".cargo").join(file), text);
        };
        write(file, text);
        write("more/build.toml", "build = { target-dir = 'ROOT/shared' }");
        a_broken_slice_stays_red(&project);
    }
}

#[test]
fn cargos_folders_are_the_worktrees_own_when_a_variable_shares_them() {
    let mut project = cargo_project();
    project.set("CARGO_BUILD_BUILD_DIR", project.root.join("shared"));
    a_broken_slice_stays_red(&project);
}

#[test]
fn a_folder_inside_the_project_stays_where_the_check_looks_for_it() {
    let project = cargo_project();
    let check = "cargo build && ./target/debug/app";
    project.run(&checked(check, &[adds("a")])).ok();

    project.write(
        project.home.join(".cargo/config.toml"),
        "build.target-dir = '/shared'",
    );
    project.commit(&[(".cargo/config.toml", "build.target-dir = 'target/own'")]);
    let check = "cargo build && ./target/own/debug/app";
    project.run(&checked(check, &[adds("b")])).ok();
}

#[test]
fn what_setup_installs_is_on_path_and_not_in_the_users_home_even_unconfined() {
    let project = cargo_project();
    project.user_config(UNCONFINED);
    project.commit(&[("fanout.toml", "setup = 'cargo install --debug --path .'\n")]);
    project.run(&checked("app | grep good", &[adds("a")])).ok();
    assert!(!project.home.join(".cargo/bin/app").exists());
}

#[test]
fn npm_link_leaves_the_users_prefix_alone_even_unconfined() {
    let manifest = r#"{"name": "app", "version": "1.0.0", "bin": {"app": "app.sh"}}"#;
    let project = Project::with(&[
        ("package.json", manifest),
        ("fanout.toml", "setup = 'npm link --offline'\n"),
    ]);
    let project = project.with_tools(&["node", "npm"]);
    project.script("app.sh", "echo good");
    project
        .sh("git add app.sh && git commit -qm App && mkdir -p ../prefix/lib")
        .ok();
    let prefix = format!("prefix={}/prefix\n", project.root.display());
    project.write(project.home.join(".npmrc"), prefix);
    project.user_config(UNCONFINED);
    project.run(&checked("app | grep good", &[adds("a")])).ok();
    assert_eq!(project.sh("find ../prefix -name app").ok().stdout, "");
}

#[test]
fn no_variable_leads_a_tool_to_the_users_shared_folder() {
    let mut project = Project::with(&[
        ("go.mod", ""),
        ("Gemfile", ""),
        ("pyproject.toml", ""),
        ("fanout.toml", "setup = 'true bundle install'\n"),
    ]);
    for name in [
        "ArtifactsPath",
        "BUNDLE_PATH",
        "COMPOSER_VENDOR_DIR",
        "GEM_HOME",
        "GOBIN",
        "MIX_BUILD_PATH",
        "POETRY_VIRTUALENVS_PATH",
        "PYTHONPYCACHEPREFIX",
        "TEMP",
        "UV_PROJECT_ENVIRONMENT",
    ] {
        project.set(name, project.root.join("shared"));
    }
    let check = "! env | grep -v ^GEM_PATH= | grep /shared";
    project.run(&checked(check, &[adds("a")])).ok();
}

#[test]
fn a_tracked_folder_on_path_is_the_worktrees() {
    let mut project = Project::new();
    project.script("bin/judge", "true");
    project.sh("git add bin && git commit -qm Judge").ok();
    let path = format!("{}/bin:{}", project.path.display(), project.env["PATH"]);
    project.set("PATH", path);
    let breaks = task("a", "bin/judge", "echo false >> bin/judge");
    let ran = project.run(&checked("judge", &[breaks]));
    assert_eq!(ran.states(), "a failed");
}

#[test]
fn mavens_repository_has_the_users_downloads_and_only_this_trees_modules() {
    let root = "<project>\r\n<!-- <groupId>old</groupId> -->\n<groupId>com.us</groupId><artifactId>all</artifactId></project>";
    let module = "<project><parent><groupId>com.us</groupId><artifactId>all</artifactId></parent>
        <artifactId>core</artifactId><dependencies><groupId>com.them</groupId></dependencies></project>";
    let mut project = Project::with(&[("pom.xml", root), ("core/pom.xml", module)]);
    let users = project.root.join("m2");
    for artifact in ["com/us/core", "com/us/other", "com/them/lib"] {
        project.write(users.join(artifact).join("1/a.jar"), "user's");
    }
    project.set(
        "MAVEN_OPTS",
        format!("-Dmaven.repo.local={}", users.display()),
    );

    let installs = "cd ${MAVEN_OPTS##*=} && cat com/them/lib/1/a.jar com/us/other/1/a.jar \
                    && mkdir com/us/core/1 com/us/all/1 com/them/lib/2 && echo own > com/us/core/1/a.jar";
    project.run(&checked(installs, &[adds("a")])).ok();
    assert_eq!(project.read(users.join("com/us/core/1/a.jar")), "user's");
    assert!(users.join("com/them/lib/2").exists() && !users.join("com/us/all").exists());
}
