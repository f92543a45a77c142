//! The user's own recipes.

use serde_json::json;

use crate::support::project::{Project, adds};

fn own_recipe(project: &Project, file: &str, text: &str) {
    project.write(project.home.join(".config/fanout/recipes").join(file), text);
}

fn origin(project: &Project, name: &str) -> String {
    let listed = project.fanout(&["recipes", "--json"]).ok().json();
    let mut recipes = listed["recipes"].as_array().unwrap().iter();
    let found = recipes.find(|recipe| recipe["name"] == name).unwrap();
    found["origin"].as_str().unwrap().into()
}

#[test]
fn a_users_file_extends_replaces_or_adds_a_recipe() {
    let project = Project::with(&[("Cargo.toml", ""), ("go.mod", ""), ("BUILD", "")]);
    let verify = || project.fanout(&["init", "--force", "--json"]).ok().json()["verify"].clone();
    assert_eq!(verify(), json!(["cargo test", "go test ./..."]));

    let nextest = "\u{feff}extends = true\r\n[[test]]\r\nwhen = ['.config/nextest.toml']\r\ncommand = 'cargo nextest run'\r\n";
    own_recipe(&project, "Rust.TOML", nextest);
    assert_eq!(verify(), json!(["cargo test", "go test ./..."]));

    project.commit(&[(".config/nextest.toml", "")]);
    own_recipe(&project, "go.toml", "");
    own_recipe(&project, ".#go.toml", "an editor's lock");
    let pants = "[[test]]\nwhen = ['BUILD']\ncommand = 'pants test //...'\n";
    own_recipe(&project, "pants.toml", pants);
    assert_eq!(verify(), json!(["cargo nextest run", "pants test //..."]));
    assert_eq!(
        ["rust", "go", "pants", "node"].map(|name| origin(&project, name)),
        ["extended", "replaced", "added", "embedded"]
    );
    assert_eq!(project.fanout(&["recipes", "pants"]).ok().stdout, pants);
}

#[test]
fn a_printed_recipe_can_be_saved_as_ones_own() {
    let project = Project::no_repository();
    project
        .sh("mkdir -p ~/.config/fanout/recipes && fanout recipes go > ~/.config/fanout/recipes/go.toml")
        .ok();
    let saved = project.read(project.home.join(".config/fanout/recipes/go.toml"));
    assert_eq!(saved, include_str!("../../../../recipes/go.toml"));
    assert_eq!(origin(&project, "go"), "replaced");
    project
        .fanout(&["recipes", "pyton"])
        .exits(2)
        .says("Did you mean `python`?");
    project
        .fanout(&["recipes", "pnpm"])
        .exits(2)
        .says("`node`?");
    project.fanout(&["recipes"]).ok().says("index.crates.io");
}

#[cfg(target_os = "linux")]
#[test]
fn only_the_submitters_own_recipe_widens_the_sandbox() {
    use crate::support::project::checked;

    const TOOL: &str = "caches = [{ path = '~/.tool' }]\n";
    let mut project = Project::with(&[
        ("recipes/tool.toml", TOOL),
        (".config/fanout/recipes/tool.toml", TOOL),
    ]);
    project.write(project.home.join(".tool/kept"), "");
    // One engine serves every batch below.
    let _client = crate::support::mcp::Mcp::start(&project, &[]);
    let run = |project: &Project, id: &str| {
        let ran = project.run(&checked("echo >> ~/.tool/made", &[adds(id)]));
        ran.task(id)["state"].clone()
    };
    assert_eq!(run(&project, "a"), "failed");

    own_recipe(&project, "tool.toml", TOOL);
    assert_eq!(run(&project, "b"), "landed");

    let elsewhere = project.root.join("config").display().to_string();
    project.env.insert("XDG_CONFIG_HOME".into(), elsewhere);
    assert_eq!(run(&project, "c"), "failed");
}

#[test]
fn a_bad_recipe_is_refused_with_its_line_and_the_next_step() {
    let project = Project::with(&[("fanout.toml", "workers = 1\n")]);
    let cases = [
        ("\ncahces = []", "Did you mean `caches`?"),
        ("\ncaches = [", "Mend line 2"),
        ("\ncaches = [{ path = 'here' }]", "Start it with ~/"),
        ("\nwhen = [{ programme = 'a' }]", "Did you mean `program`?"),
        ("\nwhen = [{ files = '*.py' }]", "no regular expression"),
        ("\nextends = true", "no embedded recipe `mine`"),
        ("\ndefault_folders = { A = '$A/a' }", "never ends"),
    ];
    for (text, said) in cases {
        own_recipe(&project, "mine.toml", text);
        for args in [&["init", "--force"][..], &["recipes"]] {
            let refused = project.fanout(args).exits(2);
            refused.says("recipes/mine.toml:2: ").says(said);
        }
    }
    project.run(&adds("a")).exits(2).says("recipes/mine.toml:2");
    project.fanout(&["doctor"]).exits(1).says("mine.toml:2");
    project.fanout(&["recipes", "go"]).ok().says("go test");
    assert_eq!(project.read("fanout.toml"), "workers = 1\n");
}
