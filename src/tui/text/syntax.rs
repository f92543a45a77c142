//! Highlights code away from the screen's thread. A line is drawn plain until its colours are known.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use two_face::re_exports::syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use super::row::Row;
use crate::tui::theme::StyleRole;

const BLOCK_LINES: usize = 400;
const LONGEST_LINE: usize = 500;
const LINES_KEPT: usize = 20_000;

/// Where each run ends, and its role.
pub type RoleRuns = Vec<(usize, StyleRole)>;

#[derive(Debug)]
pub struct Block {
    language: String,
    /// Each with a hash of all up to it, so a block that grows keeps the colours of its start.
    lines: Vec<(u64, String)>,
}

#[derive(Debug, Clone)]
pub struct CodeLine(Arc<Block>, u64);

/// Marks rows as code. `language` is a name or a file extension.
pub fn mark(rows: &mut [Row], language: &str) {
    if language.is_empty() {
        return;
    }
    for rows in rows.chunks_mut(BLOCK_LINES) {
        let mut hasher = DefaultHasher::new();
        language.hash(&mut hasher);
        let lines = rows.iter().map(|row| {
            row.text().hash(&mut hasher);
            (hasher.finish(), row.text().to_owned())
        });
        let block = Arc::new(Block {
            language: language.into(),
            lines: lines.collect(),
        });
        for (row, (hash, _)) in rows.iter_mut().zip(&block.lines) {
            row.code = Some(CodeLine(block.clone(), *hash));
        }
    }
}

#[derive(Default)]
pub struct Highlights {
    known: HashMap<u64, RoleRuns>,
    /// The first block on screen that has no colours yet.
    pub wanted: Option<Arc<Block>>,
}

impl Highlights {
    pub fn of(&mut self, CodeLine(block, hash): &CodeLine) -> Option<&RoleRuns> {
        let found = self.known.get(hash);
        if found.is_none() && self.wanted.is_none() {
            self.wanted = Some(block.clone());
        }
        found
    }

    pub fn learn(&mut self, lines: Vec<(u64, RoleRuns)>) {
        if self.known.len() > LINES_KEPT {
            self.known.clear();
        }
        self.known.extend(lines);
    }
}

impl Block {
    /// The first call for a language compiles its grammar, which takes up to a second.
    pub fn highlight(&self) -> Vec<(u64, RoleRuns)> {
        static GRAMMARS: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_no_newlines);
        let mut parser = GRAMMARS
            .find_syntax_by_token(&self.language)
            .map(ParseState::new);
        let mut scopes = ScopeStack::new();
        let mut roles = |line: &str| {
            if line.len() > LONGEST_LINE {
                return None;
            }
            let steps = parser.as_mut()?.parse_line(line, &GRAMMARS).ok()?;
            let mut roles = RoleRuns::new();
            for (at, step) in steps {
                roles.push((at, role_of(&scopes)));
                scopes.apply(&step).ok()?;
            }
            roles.push((line.len(), role_of(&scopes)));
            Some(roles)
        };
        self.lines
            .iter()
            .map(|(hash, line)| (*hash, roles(line).unwrap_or_default()))
            .collect()
    }
}

fn role_of(scopes: &ScopeStack) -> StyleRole {
    static ROLES: LazyLock<Vec<(Scope, StyleRole)>> = LazyLock::new(|| {
        let table: [(&[&str], StyleRole); 7] = [
            (&["comment"], StyleRole::Comment),
            (&["string", "markup.raw"], StyleRole::String),
            (&["constant", "variable.language"], StyleRole::Constant),
            (&["keyword.operator"], StyleRole::Text),
            (
                &["keyword", "storage", "markup.heading"],
                StyleRole::Keyword,
            ),
            (
                &[
                    "entity.name.function",
                    "support.function",
                    "support.macro",
                    "variable.function",
                ],
                StyleRole::Function,
            ),
            (&["entity", "support"], StyleRole::Type),
        ];
        let named = table
            .into_iter()
            .flat_map(|(names, role)| names.iter().map(move |name| (name, role)));
        named
            .filter_map(|(name, role)| Some((Scope::new(name).ok()?, role)))
            .collect()
    });

    let known = |scope: &Scope| ROLES.iter().find(|(prefix, _)| prefix.is_prefix_of(*scope));
    scopes
        .as_slice()
        .iter()
        .rev()
        .find_map(known)
        .map_or(StyleRole::Text, |(_, role)| *role)
}
