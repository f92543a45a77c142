//! `recipes`: lists what is known of each ecosystem, or prints one recipe. It needs no repository.

use serde::Serialize;

use super::args::Output;
use super::{Exit, models, print};
use crate::config::read_text;
use crate::error::{Error, Result};
use crate::recipes::{self, Origin, Recipe};
use crate::text;

#[derive(Serialize)]
struct Listed<'a> {
    name: &'a str,
    origin: Origin,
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
    let config = models::config_anywhere(None)?;
    let names = || config.recipes.iter().map(|recipe| recipe.name.as_str());
    if !names().any(|known| known == name) {
        let nearest = text::nearest(name, names()).unwrap_or_default();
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
    let config = models::config_anywhere(None)?;
    let folder = config.folder.join("recipes").display().to_string();
    let listed: Vec<_> = config.recipes.iter().map(Listed::of).collect();
    if output.json {
        print::json(&serde_json::json!({"recipes": listed, "folder": folder}));
        return Ok(());
    }

    let mut rows = vec![["recipe", "origin", "caches"].map(String::from).to_vec()];
    rows.extend(listed.iter().map(Listed::row));
    print::out(print::table(&rows));
    print::out(format!(
        "\n`fanout recipes NAME` prints one. Your own go in {folder}/NAME.toml."
    ));
    Ok(())
}

impl<'a> Listed<'a> {
    fn of(recipe: &'a Recipe) -> Self {
        Self {
            name: &recipe.name,
            origin: recipe.origin,
            caches: recipe.caches.iter().map(|cache| &*cache.path).collect(),
        }
    }

    fn row(&self) -> Vec<String> {
        vec![
            text::visible(self.name),
            format!("{:?}", self.origin).to_lowercase(),
            text::some_of(&self.caches, 2),
        ]
    }
}
