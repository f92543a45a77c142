//! What a recipe can ask of a folder. `config/project/folder.rs` gives the answers.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::plan::packet::List;
use crate::text;

/// It holds if every key that is given holds. A plain string is short for `{ file = "…" }`.
///
/// `file`, `files` and `nested` also find texts, which `at` and `matches` narrow, and hold if any is left.
#[derive(Debug, Default, Deserialize)]
#[serde(remote = "Self", default, deny_unknown_fields)]
pub struct Condition {
    /// Paths from the folder.
    pub file: Option<List>,
    /// A regular expression for paths from the folder. Files of the recipe's projects below it don't count.
    pub files: Option<String>,
    /// The folders of the recipe's projects below this one.
    pub nested: bool,
    /// Pointers into JSON or TOML. Of a list they find the items, and of a table the keys.
    pub at: Option<List>,
    /// Regular expressions, each for what the one before it found. One with a group finds what its first group holds.
    pub matches: Option<List>,
    /// A regular expression for the folder's own path, which is empty at the root.
    pub folder: Option<String>,
    /// It is on PATH.
    pub program: Option<String>,
    /// It is set.
    pub variable: Option<String>,
    /// The name of the project's package manager.
    pub manager: Option<String>,
    /// The value of this name is not empty.
    pub value: Option<String>,
    pub not: Option<Box<Condition>>,
    pub any: Option<Vec<Condition>>,
    pub all: Vec<Condition>,
    pub at_root: Option<Box<Condition>>,
    /// In some folder above this one.
    pub above: Option<Box<Condition>>,
    /// In the workspace of which this project is a member.
    pub in_workspace: Option<Box<Condition>>,
    /// In some member of this workspace.
    pub in_member: Option<Box<Condition>>,
}

impl Condition {
    pub fn finds_texts(&self) -> bool {
        self.file.is_some() || self.files.is_some() || self.nested
    }

    /// Only the syntax of expressions is checked, since compiling them all would slow every start.
    fn check(&self) -> Result<(), String> {
        let looks_inside = self.at.is_some() || self.matches.is_some();
        if looks_inside && self.file.is_none() && self.files.is_none() {
            return Err("`at` and `matches` need `file` or `files` beside them".into());
        }
        let matches = self.matches.iter().flat_map(|list| &list.0);
        for expression in matches.chain(&self.files).chain(&self.folder) {
            if let Err(error) = regex_syntax::ast::parse::Parser::new().parse(expression) {
                let expression = text::visible(expression);
                return Err(format!(
                    "`{expression}` is no regular expression: {}",
                    error.kind()
                ));
            }
        }
        Ok(())
    }
}

// Not derived: an untagged enum would hide which key is wrong.
impl<'de> Deserialize<'de> for Condition {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct PathOrTable;
        impl<'de> Visitor<'de> for PathOrTable {
            type Value = Condition;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a path, or a table such as { program = \"make\" }")
            }

            fn visit_str<E: de::Error>(self, path: &str) -> Result<Condition, E> {
                Ok(Condition {
                    file: Some(List(vec![path.to_owned()])),
                    ..Condition::default()
                })
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Condition, A::Error> {
                let condition = Condition::deserialize(MapAccessDeserializer::new(table))?;
                condition.check().map_err(de::Error::custom)?;
                Ok(condition)
            }
        }
        deserializer.deserialize_any(PathOrTable)
    }
}
