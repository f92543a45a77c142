//! Prompts and packet templates. A file of the same name in the user's config folder replaces the embedded one, and
//! a variable that doesn't exist is an error.

use std::io::{ErrorKind, Read};
use std::path::Path;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde_json::{Value, json};

use super::Assignment;
use crate::config::{Profile, Saver};
use crate::error::{Error, Result};
use crate::plan::settings::Role;
use crate::text;

const MAX_TEMPLATE_BYTES: usize = 256 * 1024;

macro_rules! embedded {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../", $name)))),*] };
}

const EMBEDDED: &[(&str, &str)] = embedded![
    "packets/explorer.md",
    "packets/worker.md",
    "prompts/agent.md",
    "prompts/coordinator.md",
    "prompts/division.md",
    "prompts/explorer.md",
    "prompts/mastermind.md",
    "prompts/minimal-code.md",
    "prompts/reviewer.md",
    "prompts/scopes.md",
    "prompts/terse.md",
    "prompts/worker-short.md",
    "prompts/worker.md",
];

/// The role's prompt and the profile's savers. It holds nothing of the task, so all its calls share one cache entry.
pub fn system_prompt(assignment: &Assignment) -> Result<String> {
    let Assignment {
        role,
        profile,
        config,
        ..
    } = assignment;
    let short = *role == Role::Worker && profile.savers.contains(&Saver::ShortPrompt);
    let name = if short { "worker-short" } else { role.name() };
    let prompt = render(&config.folder, &format!("prompts/{name}.md"), &json!({}))?;
    let mut parts = vec![prompt];
    parts.extend(savers(&config.folder, profile)?);
    Ok(parts.join("\n"))
}

/// The prompt fragments that the profile opts into.
pub fn savers(folder: &Path, profile: &Profile) -> Result<Vec<String>> {
    let fragments = [
        (Saver::Terse, "prompts/terse.md"),
        (Saver::MinimalCode, "prompts/minimal-code.md"),
    ];
    let chosen = fragments
        .into_iter()
        .filter(|(saver, _)| profile.savers.contains(saver));
    chosen
        .map(|(_, name)| render(folder, name, &json!({})))
        .collect()
}

/// `name` is a path such as `packets/worker.md`.
pub fn render(folder: &Path, name: &str, variables: &Value) -> Result<String> {
    let path = folder.join(name);
    let wrong = |why: &dyn std::fmt::Display| {
        let known = variables
            .as_object()
            .into_iter()
            .flat_map(|variables| variables.keys());
        let mut known = text::some_of(known, 30);
        if known.is_empty() {
            known = "none".into();
        }
        Error::new(format!("{}: {why}", path.display())).hint(format!(
            "Mend it, or remove it to use the default. Its variables are: {known}."
        ))
    };

    let mut bytes = Vec::new();
    let read = std::fs::File::open(&path).and_then(|file| {
        file.take(MAX_TEMPLATE_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
    });
    let source = match (
        read,
        EMBEDDED.iter().find(|(embedded, _)| *embedded == name),
    ) {
        (Ok(size), _) if size > MAX_TEMPLATE_BYTES => {
            return Err(wrong(&"it is larger than 256 KB"));
        }
        (Ok(_), _) => {
            text::decode(&bytes).map_err(|line| wrong(&format_args!("line {line} is not UTF-8")))?
        }
        (Err(error), Some((_, source))) if error.kind() == ErrorKind::NotFound => {
            (*source).to_owned()
        }
        (Err(error), _) => return Err(wrong(&error)),
    };

    let mut jinja = Environment::new();
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    jinja.set_auto_escape_callback(|_| AutoEscape::None);
    jinja.set_syntax(
        SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .build()
            .map_err(|why| wrong(&why))?,
    );
    let rendered = jinja
        .render_named_str(name, &source, Serde(variables))
        .map_err(|why| wrong(&why))?;
    Ok(rendered.trim().to_owned())
}
