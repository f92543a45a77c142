//! A task as people and models write it. One type gives the TOML, the tool and the MCP schema.

use std::fmt;

use schemars::JsonSchema;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::id::digest;
use super::money::is_default;
use crate::text;

/// A lone explore task of up to this many items needs no review and no card.
pub const QUICK_ITEMS: usize = 20;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Packet {
    /// Letters, digits, '.', '_' and '-'.
    pub id: String,
    /// What to do or find out.
    pub goal: String,
    /// The commit subject.
    #[serde(default, skip_serializing_if = "is_default")]
    pub title: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: Kind,
    /// Files, directories or globs that it may change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub write: List,
    /// Files to read first; src/a.rs:10-40 is quoted in the packet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read: List,
    /// What is true when it is done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub done: List,
    /// Shell commands that must pass.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verify: List,
    /// What the worker must keep to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules: List,
    /// Facts that save the worker a search.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: List,
    /// Commands worth using to look around.
    #[serde(default, skip_serializing_if = "is_default")]
    pub explore: List,
    /// Ids that must land first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: List,
    /// The id of an unlanded task, whose work and dependants this takes over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces: Option<String>,
    /// A command that does the work in place of a model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub run: Option<String>,
    /// What an explore task must cover.
    #[serde(default, skip_serializing_if = "is_default")]
    pub items: List,
    /// Rows, or a glob: one task for each, with {item} replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub each: Option<List>,
    /// Checks that only a person can run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub operator: List,
    /// Debt rows to quote in the packet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub debt: List,
    /// Debt rows that it closes, and issue:N.
    #[serde(default, skip_serializing_if = "is_default")]
    pub closes: List,
    /// Tracking documents that it keeps true.
    #[serde(default, skip_serializing_if = "is_default")]
    pub updates: List,
    #[serde(default, skip_serializing_if = "is_default")]
    pub profile: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub preset: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub size: Option<Size>,
    /// Only a machine that the user names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<String>,
    /// Never starts by timer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub irreversible: bool,
}

impl Packet {
    /// Whether it is small and harmless enough to start with no card.
    pub fn is_quick_task(&self) -> bool {
        self.kind == Kind::Explore
            && self.items.len() <= QUICK_ITEMS
            && self.run.is_none()
            && self.replaces.is_none()
            && !self.irreversible
            && self.profile.is_none()
            && self.preset.is_none()
            && self.host.is_none()
            && self.size != Some(Size::Large)
    }

    /// With the id, this is what makes two tasks the same task. It is stored in trailers, so it never changes.
    pub fn hash(&self) -> String {
        let essence = serde_json::json!([self.goal, self.write, self.done, self.run]);
        digest(essence.to_string())[..16].to_owned()
    }

    /// The plan file's schema for a task, without the nullable types that cost bytes and that some APIs refuse.
    pub fn tool_schema() -> Value {
        let schema = schemars::schema_for!(Self).to_value();
        let mut properties = schema["properties"].clone();
        for property in properties
            .as_object_mut()
            .into_iter()
            .flat_map(|all| all.values_mut())
        {
            if let Some(kind) = property["type"].get(0).cloned() {
                property["type"] = kind;
            }
            if let Some(Value::Array(choices)) = property.get_mut("enum") {
                choices.retain(|choice| !choice.is_null());
            }
        }
        json!({"type": "object", "properties": properties, "required": schema["required"]})
    }

    /// The commit subject: the title, else the goal's first line.
    pub fn subject(&self) -> String {
        let first_line = |text: &str| {
            text.lines()
                .map(text::one_line)
                .find(|line| !line.is_empty())
        };
        let subject = self
            .title
            .as_deref()
            .and_then(first_line)
            .or_else(|| first_line(&self.goal));
        text::clip(&subject.unwrap_or_else(|| self.id.clone()), 200)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Kind {
    #[default]
    Edit,
    Explore,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Size {
    Small,
    Medium,
    Large,
}

impl Size {
    pub const ALL: [Self; 3] = [Self::Small, Self::Medium, Self::Large];

    pub fn name(self) -> &'static str {
        match self {
            Self::Small => "small",
            Self::Medium => "medium",
            Self::Large => "large",
        }
    }
}

/// A list of strings, for which a single string may stand.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct List(pub Vec<String>);

impl std::ops::Deref for List {
    type Target = Vec<String>;
    fn deref(&self) -> &Vec<String> {
        &self.0
    }
}

impl<S: Into<String>> FromIterator<S> for List {
    fn from_iter<I: IntoIterator<Item = S>>(items: I) -> Self {
        Self(items.into_iter().map(Into::into).collect())
    }
}

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany;
        impl<'de> Visitor<'de> for OneOrMany {
            type Value = List;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string or a list of strings")
            }

            fn visit_str<E: de::Error>(self, one: &str) -> Result<List, E> {
                Ok(List(vec![one.to_owned()]))
            }

            // Models write null for a list that they mean to leave out.
            fn visit_unit<E: de::Error>(self) -> Result<List, E> {
                Ok(List::default())
            }

            fn visit_seq<A: SeqAccess<'de>>(self, many: A) -> Result<List, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(many)).map(List)
            }
        }
        deserializer.deserialize_any(OneOrMany)
    }
}
