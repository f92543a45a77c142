//! The draft, its history, and the completion of paths and commands.

use super::slash;
use crate::tui::text::editor::Editor;
use crate::tui::text::pager::Direction;

const CHOICES: usize = 50;

#[derive(Default)]
pub struct Composer {
    pub editor: Editor,
    /// Oldest first.
    pub history: Vec<String>,
    /// The place in the history, and the draft that it took the place of.
    browsing: Option<(usize, String)>,
    pub files: Vec<String>,
    /// Each with a slash at its end.
    folders: Vec<String>,
    pub completion: Option<Completion>,
}

pub struct Completion {
    /// Where the word that it replaces starts.
    start: usize,
    /// Each with a few words about it.
    pub choices: Vec<(String, String)>,
    pub at: usize,
}

impl Composer {
    pub fn set_files(&mut self, files: Vec<String>) {
        let mut folders = std::collections::BTreeSet::new();
        for file in &files {
            folders.extend(file.match_indices('/').map(|(at, _)| &file[..=at]));
        }
        self.folders = folders.into_iter().map(String::from).collect();
        self.files = files;
    }

    pub fn remember(&mut self, text: &str) {
        self.history.retain(|earlier| earlier != text);
        self.history.push(text.into());
    }

    pub fn clear(&mut self) {
        self.editor.set("");
        self.browsing = None;
        self.completion = None;
    }

    /// Moves among the completions, the draft's lines or the history, whichever comes first.
    pub fn step(&mut self, direction: Direction) {
        let down = direction == Direction::Down;
        if let Some(Completion { choices, at, .. }) = &mut self.completion {
            *at = (*at + if down { 1 } else { choices.len() - 1 }) % choices.len();
        } else if !self.editor.step(direction) {
            let (at, draft) = self
                .browsing
                .take()
                .unwrap_or_else(|| (self.history.len(), self.editor.text().into()));
            let next = if down {
                (at + 1).min(self.history.len())
            } else {
                at.saturating_sub(1)
            };
            if next != at {
                self.editor.set(self.history.get(next).unwrap_or(&draft));
            }
            self.browsing = (next < self.history.len()).then_some((next, draft));
        }
    }

    /// Offers completions for the word before the caret. True if that word starts a path.
    pub fn complete(&mut self, themes: &[String]) -> bool {
        let before = self.editor.before_caret();
        let word = before
            .rsplit(char::is_whitespace)
            .next()
            .unwrap_or_default();
        let start = before.len() - word.len();
        let is_plan = |path: &&String| path.ends_with(".md") || path.ends_with(".toml");
        let choices = match (&before[..start], word.strip_prefix('@')) {
            (_, Some(query)) => attachable(self.files.iter().chain(&self.folders), query),
            ("/run ", _) => ranked(self.files.iter().filter(is_plan), word),
            ("/theme ", _) => ranked(themes.iter(), word),
            ("", _) if word.starts_with('/') => {
                let fitting = slash::COMMANDS
                    .iter()
                    .filter(|(name, ..)| name.starts_with(word));
                fitting
                    .map(|(name, _, help)| (name.to_string(), help.to_string()))
                    .collect()
            }
            _ => Vec::new(),
        };
        self.completion = if choices.is_empty() {
            None
        } else {
            Some(Completion {
                start,
                choices,
                at: 0,
            })
        };
        word == "@" || before == "/run "
    }

    /// Takes the chosen completion. False if there is none, or the word is complete as typed.
    pub fn accept(&mut self) -> bool {
        let Some(Completion { start, choices, at }) = self.completion.take() else {
            return false;
        };
        let caret = self.editor.before_caret().len();
        let choice = &choices[at].0;
        let changes = self
            .editor
            .before_caret()
            .get(start..)
            .is_some_and(|word| word != choice);
        if changes {
            self.editor.replace(start..caret, &format!("{choice} "));
        }
        changes
    }
}

/// A name with a space in it needs quotes.
fn attachable<'a>(names: impl Iterator<Item = &'a String>, query: &str) -> Vec<(String, String)> {
    let mut choices = ranked(names, query.trim_start_matches('"'));
    for (name, _) in &mut choices {
        *name = if name.contains(char::is_whitespace) {
            format!("@\"{name}\"")
        } else {
            format!("@{name}")
        };
    }
    choices
}

/// The least is the best match.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank<'a> {
    differs: bool,
    starts_otherwise: bool,
    scattered: bool,
    length: usize,
    name: &'a str,
}

/// Names that hold the query's letters in order: first those whose last part starts with it, then those that hold it.
fn ranked<'a>(names: impl Iterator<Item = &'a String>, query: &str) -> Vec<(String, String)> {
    let query = query.to_lowercase();
    let rank = |name: &'a String| {
        let small = name.to_lowercase();
        let mut letters = small.chars();
        if !query
            .chars()
            .all(|wanted| letters.any(|letter| letter == wanted))
        {
            return None;
        }
        let last = small.rsplit('/').next().unwrap_or_default();
        Some(Rank {
            differs: small != query,
            starts_otherwise: !last.starts_with(&query),
            scattered: !small.contains(&query),
            length: name.len(),
            name,
        })
    };

    let mut found: Vec<_> = names.filter_map(rank).collect();
    if found.len() > CHOICES {
        found.select_nth_unstable(CHOICES);
        found.truncate(CHOICES);
    }
    found.sort_unstable();
    found
        .into_iter()
        .map(|rank| (rank.name.to_owned(), String::new()))
        .collect()
}
