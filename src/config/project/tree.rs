//! A repository's files as recipes see them: those that a worktree would have, with the text that the checkout has.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::ops::Bound;
use std::path::Path;
use std::rc::Rc;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use crate::config::read_text;
use crate::process::Env;

pub struct Tree<'a> {
    root: &'a Path,
    files: BTreeSet<&'a str>,
    pub env: &'a Env,
    compiled: RefCell<HashMap<String, Option<Rc<Regex>>>>,
}

impl<'a> Tree<'a> {
    pub fn new(root: &'a Path, files: &'a [String], env: &'a Env) -> Self {
        Self {
            root,
            files: files.iter().map(String::as_str).collect(),
            env,
            compiled: RefCell::default(),
        }
    }

    /// As a file or a folder.
    pub fn has(&self, path: &str) -> bool {
        self.files.contains(path) || self.below(path).next().is_some()
    }

    /// The paths of all files in `folder`, from there.
    pub fn below(&self, folder: &str) -> impl Iterator<Item = &'a str> {
        let start = join(folder, "");
        self.files
            .range::<str, _>((Bound::Included(start.as_str()), Bound::Unbounded))
            .copied()
            .map_while(move |path| path.strip_prefix(start.as_str()))
    }

    /// Empty where the file is missing, too large or no text.
    pub fn text(&self, path: &str) -> String {
        read_text(&self.root.join(path), path, "a manifest").unwrap_or_default()
    }

    /// `^` and `$` match at each line. `None` if it doesn't compile.
    pub fn regex(&self, expression: &str) -> Option<Rc<Regex>> {
        let compile = || {
            let by_line = syntax::Config::new().multi_line(true);
            let built = Regex::builder().syntax(by_line).build(expression);
            built.ok().map(Rc::new)
        };
        let mut compiled = self.compiled.borrow_mut();
        compiled
            .entry(expression.to_owned())
            .or_insert_with(compile)
            .clone()
    }
}

pub fn join(folder: &str, path: &str) -> String {
    if folder.is_empty() {
        return path.to_owned();
    }
    format!("{folder}/{path}")
}

/// `path` from `folder`, if it lies below that.
pub fn within<'p>(folder: &str, path: &'p str) -> Option<&'p str> {
    if folder.is_empty() {
        return (!path.is_empty()).then_some(path);
    }
    path.strip_prefix(folder)?.strip_prefix('/')
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// `folder`, then each above it, ending with the root.
pub fn upwards(folder: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(folder), |&folder| {
        (!folder.is_empty()).then(|| parent(folder))
    })
}
