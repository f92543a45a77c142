//! What a tool keeps for the checkout's path holds in its worktrees, and no more than that.

use super::UNCONFINED;
use crate::support::project::{Project, adds, checked, task};

#[test]
#[ignore = "needs mise"]
fn mise_trusts_in_a_worktree_what_the_user_trusts_in_the_checkout() {
    for config in ["", UNCONFINED] {
        let project = Project::with(&[
            ("mise.toml", "[env]\nWORD = 'good'\n"),
            ("other/.config/mise.toml", "[env]\nWORD = 'other'\n"),
        ]);
        let mut project = project.with_tools(&["mise"]);
        project.user_config(config);
        project.set("MISE_OFFLINE", "1");
        let check = "mise env | grep WORD=good";
        project.run(&checked(check, &[adds("a")])).exits(1);

        project.sh("mise trust").ok();
        let records = || {
            project
                .sh("find $HOME/.local/state/mise | sort")
                .ok()
                .stdout
        };
        let before = records();
        let check = format!("{check} && ! mise -C other env");
        project.run(&checked(&check, &[adds("b")])).ok();
        assert_eq!(records(), before);

        project.sh("cd other && mise trust").ok();
        let check = "mise -C other env | grep WORD=other";
        project.run(&checked(check, &[adds("c")])).ok();
    }
}

#[test]
#[ignore = "needs direnv"]
fn direnv_allows_in_a_worktree_the_text_that_the_user_has_allowed() {
    let project = Project::with(&[(".envrc", "use_mine\n")]).with_tools(&["direnv"]);
    let settings = project.home.join(".config/direnv");
    project.write(
        settings.join("direnvrc"),
        "use_mine() { export WORD=good; }\n",
    );
    project.write(
        settings.join("direnv.toml"),
        "[whitelist]\nprefix = ['/none']\n[global]\nhide_env_diff = true\n",
    );
    let check = "direnv exec . sh -c 'test $WORD = good'";
    project.run(&checked(check, &[adds("a")])).exits(1);

    project.sh("direnv allow").ok();
    let users = "$HOME/.local/share/direnv $HOME/.config/direnv";
    let before = project.contents_of(users);
    project.run(&checked(check, &[adds("b")])).ok();
    assert_eq!(project.contents_of(users), before);

    let changes = task("c", ".envrc", "echo 'export MORE=1' >> .envrc");
    project
        .run(&checked(check, &[changes]))
        .exits(1)
        .says("is blocked");
}

#[test]
fn a_toolchain_that_rustup_has_for_the_checkout_is_the_worktrees() {
    let project = Project::with(&[("Cargo.toml", "")]);
    let checkout = project.path.display();
    let settings =
        format!("[overrides]\n\"{checkout}-2\" = \"other\"\n\"{checkout}\" = \"chosen\"\n");
    project.write(project.home.join(".rustup/settings.toml"), settings);
    project
        .run(&checked("test $RUSTUP_TOOLCHAIN = chosen", &[adds("a")]))
        .ok();
}

#[test]
fn a_users_recipe_isolates_a_tool_that_fanout_does_not_know() {
    let recipe = r#"
[[isolate]]
when = [{ files = ["*.tool"] }, { shared = { files = ["~/.toolrc"], keys = ["output"] } }]
set = { TOOL_OUTPUT = "{cache}/tool" }
append = { TOOL_OPTIONS = "--socket={tmp}/tool" }
unset = ["TOOL_SERVER"]
lead = ["TOOL_ROOT"]
stores = [{ usual = ["$TOOL_HOME/store", "~/store"] }]
prepare = 'echo "$@" "$USERS_TOOL_OUTPUT" > "$TOOL_OUTPUT"'
"#;
    let mut project = Project::with(&[("sub/a.tool", "")]);
    project.write(
        project.home.join(".config/fanout/recipes/tool.toml"),
        recipe,
    );
    project.write(project.home.join(".toolrc"), "output: /shared\n");
    project.set("TOOL_OUTPUT", "mine");
    project.set("TOOL_OPTIONS", "-v");
    project.set("TOOL_SERVER", "mine");
    project.set("TOOL_ROOT", project.path.join("sub"));
    let check = "set -ex; grep -x 'sub/a.tool mine' $TOOL_OUTPUT; touch $HOME/store/x; test -z \"$TOOL_SERVER\"
                 test $TOOL_ROOT = $PWD/sub; case $TOOL_OPTIONS in '-v --socket=/'*) ;; *) false;; esac";
    project.run(&checked(check, &[adds("a")])).ok();
}
