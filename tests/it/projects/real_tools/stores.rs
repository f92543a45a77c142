//! Package managers use the user's store, and no edit in a worktree reaches it.

use super::{SHARED_TMP, UNCONFINED};
use crate::support::project::{Project, adds, checked, task};

const EDITS_A_PACKAGE: &str = "echo 'throw 1' >> node_modules/dep/index.js; touch a.txt";
const LOADS_IT: &str = "node -e 'require(\"dep\")'";

/// It depends on a packed package, which goes through the store.
fn node_project(manager: &str) -> Project {
    let project = Project::with(&[
        (".gitignore", "node_modules\n"),
        (
            "package.json",
            r#"{"name": "app", "dependencies": {"dep": "file:dep.tgz"}}"#,
        ),
        ("fanout.toml", &format!("setup = '{manager} install'\n")),
    ]);
    project.write(
        "../package/package.json",
        r#"{"name": "dep", "version": "1.0.0"}"#,
    );
    project.write("../package/index.js", "exports.good = true\n");
    project
        .sh("tar -czf dep.tgz -C .. package && git add dep.tgz && git commit -qm Pack")
        .ok();
    let mut project = project.with_tools(&["node", manager]);
    project.set("npm_config_update_notifier", "false");
    project
}

fn an_edit_stays_in_its_worktree(manager: &str, config: &str) {
    let project = node_project(manager);
    project.user_config(config);
    project
        .sh(&format!(
            "{manager} install && git add -A && git commit -qm Lock"
        ))
        .ok();
    project
        .run(&checked(LOADS_IT, &[task("a", "a.txt", EDITS_A_PACKAGE)]))
        .ok();
    project.sh(LOADS_IT).ok();
    project
        .sh("grep -r 'throw 1' $HOME/.local/share/pnpm $HOME/.bun 2>/dev/null | grep .")
        .exits(1);
}

#[test]
#[ignore = "needs pnpm"]
fn pnpm_uses_the_users_store_wherever_it_is_and_though_it_is_not_there_yet() {
    for (variable, npmrc, store) in [
        ("", "", "home/.local/share/pnpm/store"),
        ("XDG_DATA_HOME", "", "moved/pnpm/store"),
        ("", "; mine\r\nstore-dir = ~/kept\r\n", "home/kept"),
    ] {
        let mut project = node_project("pnpm");
        if !variable.is_empty() {
            project.set(variable, project.root.join("moved"));
        }
        project.write(project.home.join(".npmrc"), npmrc);
        project.commit(&[(".gitignore", "node_modules\npnpm-lock.yaml\n")]);
        let store = project.root.join(store);
        let check = format!("pnpm store path | grep {store:?} && {LOADS_IT}");
        project.run(&checked(&check, &[adds("a")])).ok();
        project.sh(&format!("grep -r exports.good {store:?}")).ok();
    }
}

#[test]
#[ignore = "needs pnpm"]
fn an_edit_to_a_package_reaches_no_other_tree_through_pnpms_store() {
    an_edit_stays_in_its_worktree("pnpm", UNCONFINED);
}

#[test]
#[ignore = "needs bun"]
fn an_edit_to_a_package_reaches_no_other_tree_through_buns_store() {
    for config in ["", SHARED_TMP] {
        an_edit_stays_in_its_worktree("bun", config);
    }
}

#[test]
fn no_tool_can_link_a_file_of_a_writable_store_into_a_worktree() {
    let project = Project::new();
    if !project.has_private_tmp() {
        return;
    }
    project.write(project.notes.join("stored"), "good\n");
    let links = "ln $NOTES/stored a.txt || cp $NOTES/stored a.txt; echo edited >> a.txt";
    project
        .run(&checked("true", &[task("a", "a.txt", links)]))
        .ok();
    assert_eq!(project.noted("stored"), ["good"]);
}

#[test]
fn a_store_in_the_checkout_is_replaced_and_one_that_a_file_has_moved_is_opened() {
    let mut project = Project::with(&[("package.json", "{}")]).with_tools(&["node", "npm"]);
    project.write(project.home.join(".npmrc"), "cache=${HOME}/moved\n");
    project.user_config("[sandbox]\nreadable = '~/.npmrc'\n");
    let check = "cache=$(npm config get cache) && mkdir -p $cache && touch $cache/$FANOUT_TASK";
    project.run(&checked(check, &[adds("a")])).ok();
    assert!(project.home.join("moved/a").exists());

    project.set("npm_config_cache", project.path.join(".npm"));
    project.run(&checked(check, &[adds("b")])).ok();
    assert!(!project.path.join(".npm").exists());
}
