//! `recipes`: lists what is known of each ecosystem, or prints one recipe. It needs no repository.

use serde::Serialize;

use super::args::Output;
use super::repo_context::config_anywhere;
use super::{Exit, print};
use crate::config::read_text;
use crate::error::{Error, Result};
use crate::recipes::{self, Origin, Recipe};
use crate::text;

#[derive(Serialize)]
struct Listed<'a> {
    name: &'a str,
    origin: Origin,
    /// Its package managers and wrappers.
    tools: Vec<&'a str>,
    registries: &'a [String],
    caches: Vec<&'a str>,
}

pub fn run(name: Option<String>, output: Output) -> Result<Exit> {
    match name {
        Some(name) => {
            let name = name.to_lowercase();
            print::out(source(name.trim_end_matches(".toml"))?);
        }
        None => list(output)?,
    }
    Ok(Exit::Done)
}

/// The embedded text comes first and needs no config, as the user's file may be broken, or be where the output goes.
fn source(name: &str) -> Result<String> {
    if let Some(source) = recipes::embedded_source(name) {
        return Ok(source.to_owned());
    }
    let config = config_anywhere(None)?;
    let names = || config.recipes.iter().map(|recipe| recipe.name.as_str());
    if !names().any(|known| known == name) {
        let mut listed = config.recipes.iter().map(Listed::of);
        let nearest = match listed.find(|recipe| recipe.tools.contains(&name)) {
            Some(recipe) => recipe.name,
            None => text::nearest(name, names()).unwrap_or_default(),
        };
        return Err(
            Error::refused(format!("there is no recipe `{}`", text::visible(name))).hint(format!(
                "Did you mean `{nearest}`? `fanout recipes` lists them."
            )),
        );
    }
    let path = config.folder.join(format!("recipes/{name}.toml"));
    read_text(&path, &path.display().to_string(), "a recipe")
}

fn list(output: Output) -> Result<()> {
    let config = config_anywhere(None)?;
    let folder = config.folder.join("recipes").display().to_string();
    let listed: Vec<_> = config.recipes.iter().map(Listed::of).collect();
    if output.json {
        print::json(&serde_json::json!({"recipes": listed, "folder": folder}));
        return Ok(());
    }

    let mut rows = vec![
        ["recipe", "origin", "tools", "registries"]
            .map(String::from)
            .to_vec(),
    ];
    rows.extend(listed.iter().map(Listed::row));
    print::out(print::table(&rows));
    print::out(format!(
        "\n`fanout recipes NAME` prints one. Your own go in {folder}/NAME.toml."
    ));
    Ok(())
}

impl<'a> Listed<'a> {
    fn of(recipe: &'a Recipe) -> Self {
        let managers = recipe.managers.iter().map(|manager| manager.name.as_str());
        let wrappers = recipe.wrappers.iter().map(|wrapper| wrapper.name.as_str());
        let mut tools = Vec::new();
        for name in managers.chain(wrappers) {
            if !name.is_empty() && !tools.contains(&name) {
                tools.push(name);
            }
        }
        Self {
            name: &recipe.name,
            origin: recipe.origin,
            tools,
            registries: &recipe.registries,
            caches: recipe.caches.iter().map(|cache| &*cache.path).collect(),
        }
    }

    fn row(&self) -> Vec<String> {
        vec![
            text::visible(self.name),
            format!("{:?}", self.origin).to_lowercase(),
            text::some_of(&self.tools, 8),
            text::some_of(self.registries, 1),
        ]
    }
}
