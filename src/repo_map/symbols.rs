//! The names that source files define, by tree-sitter's tags. No other text of a file is kept.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tree_sitter_tags::{TagsConfiguration, TagsContext};

use super::language::Language;

const THREADS: usize = 2;
/// Some broken input takes a parser a very long time.
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_NAME: usize = 80;
const MOST_A_FILE: usize = 500;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Symbol {
    pub name: String,
    pub line: usize,
    pub is_type: bool,
    /// It is a method, or lies inside something else.
    pub is_nested: bool,
}

/// Stops the parsers when it is dropped.
#[derive(Default)]
struct Stop(Arc<AtomicUsize>);

impl Drop for Stop {
    fn drop(&mut self) {
        self.0.store(1, Ordering::SeqCst);
    }
}

/// The symbols of each source, by its key. One for which there was no time is left out.
pub async fn parse(mut sources: Vec<(String, Language, String)>) -> Vec<(String, Vec<Symbol>)> {
    // The threads work from one end each, so that they seldom compile the same language's query.
    sources.sort_by_key(|(_, language, _)| *language as u8);
    let sources = Arc::new(sources);
    let taken = Arc::new(AtomicUsize::new(0));
    let stop = Stop::default();
    let threads = (0..THREADS).map(|thread| {
        let (sources, taken, stop) = (sources.clone(), taken.clone(), stop.0.clone());
        tokio::task::spawn_blocking(move || {
            let mut parser = Parser::default();
            let mut parsed = Vec::new();
            let mut own = sources.iter();
            while taken.fetch_add(1, Ordering::SeqCst) < sources.len()
                && stop.load(Ordering::SeqCst) == 0
                && let Some((key, language, text)) = if thread == 0 {
                    own.next()
                } else {
                    own.next_back()
                }
            {
                parsed.push((key.clone(), parser.symbols(*language, text, &stop)));
            }
            parsed
        })
    });

    let all = futures_util::future::join_all(threads);
    tokio::pin!(all);
    let parsed = match tokio::time::timeout(PATIENCE, &mut all).await {
        Ok(parsed) => parsed,
        Err(_) => {
            drop(stop);
            all.await
        }
    };
    parsed.into_iter().flatten().flatten().collect()
}

#[derive(Default)]
struct Parser {
    context: TagsContext,
    queries: HashMap<Language, Option<TagsConfiguration>>,
}

impl Parser {
    /// Each name comes once, at its first line.
    fn symbols(&mut self, language: Language, text: &str, stop: &AtomicUsize) -> Vec<Symbol> {
        let query = self.queries.entry(language);
        let Some(query) = query.or_insert_with(|| language.tags().ok()) else {
            return Vec::new();
        };
        let Ok((tags, _)) = self
            .context
            .generate_tags(query, text.as_bytes(), Some(stop))
        else {
            return Vec::new();
        };

        let mut seen = HashSet::new();
        let mut symbols = Vec::new();
        for tag in tags.map_while(Result::ok).filter(|tag| tag.is_definition) {
            let kind = query.syntax_type_name(tag.syntax_type_id);
            let name = text.get(tag.name_range.clone()).unwrap_or_default();
            // In Rust that is mostly the name of a file.
            let is_rust_module = language == Language::Rust && kind == "module";
            if !is_name(name) || is_rust_module || !seen.insert(name) {
                continue;
            }
            let line_start = tag.name_range.start.saturating_sub(tag.span.start.column);
            let is_indented = matches!(text.as_bytes().get(line_start), Some(b' ' | b'\t'));
            let is_type = matches!(kind, "class" | "interface" | "type" | "module");
            symbols.push(Symbol {
                name: name.to_owned(),
                line: tag.span.start.row + 1,
                is_type,
                is_nested: kind == "method" || is_indented && !is_type,
            });
            if symbols.len() == MOST_A_FILE {
                break;
            }
        }
        symbols
    }
}

fn is_name(name: &str) -> bool {
    (2..=LONGEST_NAME).contains(&name.len())
        && !name.starts_with("__")
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "_$?!".contains(c))
}

/// The identifiers in a text, with the words of its comments and strings.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
}
