//! The tables of a recipe from which a project's commands are made.

use serde::{Deserialize, Serialize};

use super::Condition;
use crate::plan::packet::List;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PackageManager {
    /// Its program's.
    pub name: String,
    pub when: Vec<Condition>,
    /// It fits only a project that has this file.
    pub lockfile: Option<Lockfile>,
    /// A command that comes out empty is left out.
    pub install: List,
    /// What `{run}` stands for in a test command.
    pub run: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lockfile {
    pub path: String,
    /// Brings it into line with the manifest, upgrading as little as it can.
    pub regenerate: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Test {
    pub when: Vec<Condition>,
    pub command: Option<String>,
    /// The command runs no tests, so it is passed over once one that does has been found.
    pub builds_only: bool,
    /// The check of the project's workspace runs its tests.
    pub by_workspace: bool,
    /// Why the project's tests can't be a check.
    pub left_out: Option<String>,
    /// The search goes on after this one.
    pub also: bool,
}

/// Where its test command goes among those of the project's other ecosystems.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestsRun {
    First,
    #[default]
    InOrder,
    IfNoOther,
}

/// A piece of a command: `text`, then the words for what `from` finds.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Value {
    pub name: String,
    #[serde(default)]
    pub when: Vec<Condition>,
    pub text: Option<String>,
    #[serde(default)]
    pub from: Vec<Condition>,
    /// The words for each text that is found, with `{}` in its place. They are quoted for the shell.
    pub each: Option<List>,
    /// What goes between those of two texts, if not a space.
    pub join: Option<String>,
    /// Only the first text that is found counts.
    #[serde(default)]
    pub first: bool,
}
