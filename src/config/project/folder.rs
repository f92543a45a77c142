//! One folder, held against a recipe: which conditions it meets, and what its commands come to.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::tree::{Tree, join, upwards, within};
use crate::plan::packet::List;
use crate::recipes::{Condition, PackageManager, Recipe, Value};
use crate::text;

pub struct Folder<'a> {
    tree: &'a Tree<'a>,
    pub path: &'a str,
    /// The recipe's projects below it, from here.
    pub nested: Vec<&'a str>,
    pub members: Vec<&'a str>,
    pub workspace: Option<&'a Folder<'a>>,
    pub manager: Option<&'a PackageManager>,
    values: BTreeMap<&'a str, String>,
}

impl<'a> Folder<'a> {
    pub fn new(tree: &'a Tree<'a>, path: &'a str) -> Self {
        Self {
            tree,
            path,
            nested: Vec::new(),
            members: Vec::new(),
            workspace: None,
            manager: None,
            values: BTreeMap::new(),
        }
    }

    pub fn find_manager(&self, recipe: &'a Recipe) -> Option<&'a PackageManager> {
        recipe.managers.iter().find(|manager| {
            let lockfile = manager.lockfile.as_ref();
            lockfile.is_none_or(|lockfile| self.has(&lockfile.path))
                && self.meets_all(&manager.when)
        })
    }

    /// A value sees the package manager, and the values before it.
    pub fn work_out_values(&mut self, recipe: &'a Recipe) {
        let depth = upwards(self.path).count() - 1;
        let root = match depth {
            0 => ".".to_owned(),
            _ => vec![".."; depth].join("/"),
        };
        self.values.insert("root", root);
        let manager = self.manager.map(|manager| manager.name.clone());
        self.values.insert("manager", manager.unwrap_or_default());
        for value in &recipe.values {
            if !self.has_value(&value.name) {
                let text = self.text_of(value);
                self.values.insert(value.name.as_str(), text);
            }
        }
        let run = self.expand(self.manager.map_or("", |manager| &manager.run));
        self.values.insert("run", run);
    }

    fn has_value(&self, name: &str) -> bool {
        self.values.get(name).is_some_and(|text| !text.is_empty())
    }

    fn text_of(&self, value: &Value) -> String {
        if !self.meets_all(&value.when) {
            return String::new();
        }
        let words_for = |found: &str| match &value.each {
            Some(List(words)) => {
                let quoted = |word: &String| text::shell_word(&word.replace("{}", found));
                words.iter().map(quoted).collect::<Vec<_>>().join(" ")
            }
            None => text::shell_word(found),
        };
        let mut pieces = Vec::from_iter(value.text.iter().map(|text| self.expand(text)));
        let most = if value.first { 1 } else { usize::MAX };
        for found in self.find_all(&value.from).into_iter().take(most) {
            let words = words_for(&found);
            if !pieces.contains(&words) {
                pieces.push(words);
            }
        }
        pieces.join(value.join.as_deref().unwrap_or(" "))
    }

    /// Puts in each `{NAME}` that is a value's. What is put in is not looked at again, as it may come from a file.
    pub fn expand(&self, template: &str) -> String {
        let mut pieces = template.split('{');
        let mut command = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let known = piece
                .split_once('}')
                .and_then(|(name, rest)| Some((self.values.get(name)?, rest)));
            match known {
                Some((text, rest)) if text.is_empty() => {
                    command = format!("{}{rest}", command.trim_end());
                }
                Some((text, rest)) => command += &format!("{text}{rest}"),
                None => command += &format!("{{{piece}"),
            }
        }
        command.trim().to_owned()
    }

    pub fn meets_all(&self, conditions: &[Condition]) -> bool {
        conditions.iter().all(|condition| self.meets(condition))
    }

    fn meets(&self, condition: &Condition) -> bool {
        self.meets_tests(condition)
            && (!condition.finds_texts() || self.find(condition).next().is_some())
    }

    /// All of a condition but the keys that find texts.
    fn meets_tests(&self, condition: &Condition) -> bool {
        fn given<T>(key: &Option<T>, holds: impl FnOnce(&T) -> bool) -> bool {
            key.as_ref().is_none_or(holds)
        }
        let env = self.tree.env;
        let meets_in = |path: &str, inner: &Condition| Folder::new(self.tree, path).meets(inner);

        given(&condition.folder, |expression| {
            let regex = self.tree.regex(expression);
            regex.is_some_and(|regex| regex.is_match(self.path))
        }) && given(&condition.program, |name| env.which(name).is_some())
            && given(&condition.variable, |name| env.get(name).is_some())
            && given(&condition.manager, |name| {
                self.manager.is_some_and(|manager| manager.name == *name)
            })
            && given(&condition.value, |name| self.has_value(name))
            && given(&condition.not, |inner| !self.meets(inner))
            && given(&condition.any, |some| {
                some.iter().any(|inner| self.meets(inner))
            })
            && self.meets_all(&condition.all)
            && given(&condition.at_root, |inner| meets_in("", inner))
            && given(&condition.above, |inner| {
                upwards(self.path).skip(1).any(|path| meets_in(path, inner))
            })
            && given(&condition.in_workspace, |inner| {
                self.workspace.is_some_and(|root| root.meets(inner))
            })
            && given(&condition.in_member, |inner| {
                self.members.iter().any(|path| meets_in(path, inner))
            })
    }

    /// The texts that those of the conditions find which hold.
    pub fn find_all(&self, conditions: &[Condition]) -> Vec<String> {
        let holding = conditions.iter().filter(|it| self.meets_tests(it));
        holding.flat_map(|it| self.find(it)).collect()
    }

    /// Files are read one by one, as far as the caller goes.
    fn find(&self, condition: &Condition) -> impl Iterator<Item = String> {
        let paths = self.paths(condition).into_iter();
        paths.flat_map(move |path| self.find_in(path, condition))
    }

    fn paths(&self, condition: &Condition) -> Vec<String> {
        let named = condition.file.iter().flat_map(|list| &list.0);
        let mut paths: Vec<_> = named.filter(|path| self.has(path)).cloned().collect();
        if let Some(expression) = &condition.files
            && let Some(regex) = self.tree.regex(expression)
        {
            let is_own = |path: &str| self.nested.iter().all(|it| within(it, path).is_none());
            let files = self.tree.below(self.path);
            paths.extend(
                files
                    .filter(|path| regex.is_match(path) && is_own(path))
                    .map(String::from),
            );
        }
        if condition.nested {
            paths.extend(self.nested.iter().map(|path| path.to_string()));
        }
        paths
    }

    fn find_in(&self, path: String, condition: &Condition) -> Vec<String> {
        if condition.at.is_none() && condition.matches.is_none() {
            return vec![path];
        }
        let text = self.tree.text(&join(self.path, &path));
        let mut found = match &condition.at {
            Some(List(pointers)) => texts_at(&text, pointers),
            None => vec![text],
        };
        for expression in condition.matches.iter().flat_map(|list| &list.0) {
            let Some(regex) = self.tree.regex(expression) else {
                return Vec::new();
            };
            let group = usize::from(regex.captures_len() > 1);
            let mut narrowed = Vec::new();
            for text in &found {
                let matches = regex.captures_iter(text.as_str());
                let spans = matches.filter_map(|captures| captures.get_group(group));
                narrowed.extend(spans.map(|span| text[span.range()].to_owned()));
            }
            found = narrowed;
        }
        found
    }

    fn has(&self, path: &str) -> bool {
        self.tree.has(&join(self.path, path))
    }
}

fn texts_at(source: &str, pointers: &[String]) -> Vec<String> {
    let document: Json = serde_json::from_str(source)
        .or_else(|_| toml::from_str(source))
        .unwrap_or_default();
    let mut texts = Vec::new();
    for found in pointers.iter().filter_map(|at| document.pointer(at)) {
        match found {
            Json::Object(table) => texts.extend(table.keys().cloned()),
            Json::Array(items) => {
                texts.extend(items.iter().filter_map(Json::as_str).map(String::from));
            }
            Json::String(text) => texts.push(text.clone()),
            other => texts.push(other.to_string()),
        }
    }
    texts
}
