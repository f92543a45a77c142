//! What goes around a command: a change of folder, a version manager, an environment loader.

use serde::Deserialize;

use super::{Condition, Recipes};
use crate::text;

/// Stands for a program and its arguments.
const COMMAND: &str = "{command}";
/// Stands for one word that holds shell text.
const SCRIPT: &str = "{script}";

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wrapper {
    pub name: String,
    /// Asked of a project's folder, and then of each above it.
    pub when: Vec<Condition>,
    /// The programs whose commands need it. None means all.
    #[serde(default)]
    wraps: Vec<String>,
    /// None for a tool whose shims read its file by themselves.
    command: Option<String>,
}

impl Wrapper {
    pub fn serves(&self, command: &str) -> bool {
        let program = split_variables(command).1.split(' ').next();
        let name = program.and_then(|program| program.rsplit('/').next());
        self.wraps.is_empty() || self.wraps.iter().any(|known| Some(&**known) == name)
    }

    pub fn wrap(&self, command: &str) -> String {
        let Some(template) = &self.command else {
            return command.to_owned();
        };
        // As when the command is one of the tool's own tasks.
        if command.split(' ').next() == Some(&self.name) {
            return command.to_owned();
        }
        if template.contains(SCRIPT) {
            return template.replace(SCRIPT, &text::shell_word(command));
        }
        if command.contains(['&', '|', ';', '<', '>', '$', '`', '(', '\n']) {
            let shell = format!("sh -c {}", text::shell_word(command));
            return template.replace(COMMAND, &shell);
        }
        let (variables, words) = split_variables(command);
        format!("{variables}{}", template.replace(COMMAND, words))
    }

    fn unwrap<'a>(&self, command: &'a str) -> Option<&'a str> {
        let template = self.command.as_deref()?;
        let (before, after) = template
            .split_once(COMMAND)
            .or_else(|| template.split_once(SCRIPT))?;
        let inner = command.strip_prefix(before)?.strip_suffix(after)?;
        let inner = inner.strip_prefix("sh -c ").unwrap_or(inner);
        let unquoted = inner
            .strip_prefix('\'')
            .and_then(|rest| rest.strip_suffix('\''));
        Some(unquoted.unwrap_or(inner))
    }
}

/// The assignments that a command starts with, and the rest.
fn split_variables(command: &str) -> (&str, &str) {
    let is_assignment = |word: &&str| word.contains('=') && !word.contains(['\'', '"']);
    let assignments = command.split_inclusive(' ').take_while(is_assignment);
    command.split_at(assignments.map(str::len).sum())
}

/// `command`, run in `folder`.
pub fn in_folder(folder: &str, command: &str) -> String {
    if folder.is_empty() {
        return command.to_owned();
    }
    let no_option = if folder.starts_with('-') { "./" } else { "" };
    let folder = text::shell_word(&format!("{no_option}{folder}"));
    if command.contains("||") || command.contains(';') {
        return format!("cd {folder} && ({command})");
    }
    format!("cd {folder} && {command}")
}

fn out_of_folder(command: &str) -> Option<&str> {
    let (_, inner) = command.strip_prefix("cd ")?.split_once(" && ")?;
    let grouped = inner
        .strip_prefix('(')
        .and_then(|rest| rest.strip_suffix(')'));
    Some(grouped.unwrap_or(inner))
}

impl Recipes {
    pub fn wrappers(&self) -> impl Iterator<Item = &Wrapper> {
        self.iter().flat_map(|recipe| &recipe.wrappers)
    }

    /// `command` without its wrappers and changes of folder.
    pub(super) fn unwrapped<'a>(&self, command: &'a str) -> &'a str {
        let by_wrappers = self
            .wrappers()
            .filter_map(|wrapper| wrapper.unwrap(command));
        let mut inner = out_of_folder(command).into_iter().chain(by_wrappers);
        match inner.find(|inner| inner.len() < command.len()) {
            Some(inner) => self.unwrapped(inner),
            None => command,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lockfiles_command_is_known_in_any_folder_and_wrapper() {
        let recipes = Recipes::default();
        for wrapper in recipes.wrappers() {
            let command = in_folder("a b", &wrapper.wrap(&in_folder("api", "uv lock")));
            assert!(recipes.is_usual_regenerate(&command), "{command}");
        }
        assert!(!recipes.is_usual_regenerate("cd api && ./generate && uv lock"));
    }
}
