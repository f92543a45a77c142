//! Which tasks come before which: by the dependencies that a list states, and by its phases.

use std::collections::{BTreeMap, BTreeSet};

use super::draft::Draft;
use super::inline::{self, id_key, id_prefix, words};

pub const MAX_LINKS: usize = 1_000_000;

/// Finds tasks by the ways in which people refer to them.
pub struct Index<'a> {
    drafts: &'a [Draft],
    by_key: BTreeMap<String, usize>,
    by_title: BTreeMap<String, usize>,
    prefixes: BTreeSet<String>,
}

/// What one statement of dependencies refers to.
#[derive(Default)]
pub struct References {
    pub tasks: BTreeSet<usize>,
    /// Words with the shape of this list's ids that name no task in it.
    pub unknown: Vec<String>,
    /// It names something, but nothing in this list.
    pub is_prose: bool,
}

fn letters(key: &str) -> &str {
    &key[..key.find(|c: char| c.is_ascii_digit()).unwrap_or(key.len())]
}

impl<'a> Index<'a> {
    /// `ids` are the drafts' ids, in their order.
    pub fn new(drafts: &'a [Draft], ids: &[String]) -> Self {
        let by_key: BTreeMap<_, _> = ids
            .iter()
            .enumerate()
            .map(|(at, id)| (id_key(id), at))
            .collect();
        let prefixes = ids
            .iter()
            .filter(|id| id_prefix(id).is_some())
            .map(|id| letters(&id_key(id)).to_owned())
            .collect();
        let by_title = drafts
            .iter()
            .enumerate()
            .map(|(at, draft)| (words(&draft.title), at))
            .collect();
        Self {
            drafts,
            by_key,
            by_title,
            prefixes,
        }
    }

    /// The tasks that one word names: a task, or the group "2" of "2.1" and "2.2". A bare number takes `prefix`.
    fn named(&self, word: &str, prefix: &str) -> Vec<usize> {
        let key = id_key(word);
        let sole = match self.prefixes.first() {
            Some(prefix) if self.prefixes.len() == 1 => prefix.as_str(),
            _ => "",
        };
        let bare = letters(&key).is_empty();
        let spellings = [
            format!("{}{key}", if bare { prefix } else { "" }),
            key.clone(),
            format!("{}{key}", if bare { sole } else { "" }),
        ];
        if let Some(at) = spellings.iter().find_map(|key| self.by_key.get(key)) {
            return vec![*at];
        }
        self.by_key
            .range(format!("{key}.")..format!("{key}/"))
            .map(|(_, at)| *at)
            .collect()
    }

    /// The tasks of a word that may be a range, with its ends joined by '~' or '-'.
    fn spanned(&self, word: &str, prefix: &str) -> Vec<usize> {
        let whole = self.named(word, prefix);
        let range = |(at, _): (usize, &str)| {
            let first = *self.named(&word[..at], prefix).iter().min()?;
            let last = *self
                .named(&word[at + 1..], letters(&id_key(&word[..at])))
                .iter()
                .max()?;
            Some((first.min(last)..=first.max(last)).collect())
        };
        if whole.is_empty() {
            word.match_indices(['~', '-'])
                .take(8)
                .find_map(range)
                .unwrap_or_default()
        } else {
            whole
        }
    }

    /// Reads a statement such as "Tasks 1–3 and T7 (once the reader is stable)" made by the task at `own`.
    pub fn references(&self, statement: &str, own: usize) -> References {
        let plain = words(statement);
        let mut found = References::default();
        if ["none", "nothing", "no", "n a", "na", ""]
            .iter()
            .any(|none| format!("{plain} ").starts_with(&format!("{none} ")))
        {
            return found;
        }
        if ["all", "everything"].contains(&plain.split(' ').next().unwrap_or_default())
            && !plain.contains(char::is_numeric)
        {
            found.tasks.extend(0..own);
            return found;
        }
        found.tasks.extend(
            statement
                .split([',', ';'])
                .filter_map(|part| self.by_title.get(&words(part))),
        );
        let mut text = without_asides(statement)
            .replace("...", "~")
            .replace("..", "~");
        for joiner in ["–", "…", "→", " to ", " through ", " thru "] {
            text = text.replace(joiner, "~");
        }
        text = text
            .replace(" ~", "~")
            .replace("~ ", "~")
            .replace("~Task ", "~")
            .replace("~task ", "~");
        let mut prefix = String::new();
        let mut before = String::new();
        for word in text
            .split(|c| !inline::is_id_char(c) && c != '~')
            .map(|word| word.trim_matches(['.', '-', '_', '~']))
        {
            let numbered = word.contains(|c: char| c.is_ascii_digit());
            let counted = [
                "", "task", "tasks", "and", "or", "on", "after", "step", "steps",
            ]
            .contains(&before.as_str());
            if word.is_empty() {
                continue;
            } else if numbered && before.starts_with("phase") {
                found
                    .tasks
                    .extend(self.in_phases(word).filter(|at| *at < own));
            } else if numbered && (counted || !letters(word).is_empty()) {
                let tasks = self.spanned(word, &prefix);
                let first = word.split('~').next().unwrap_or(word);
                // "T1 – the reader" is no range.
                let tasks = if tasks.is_empty() && !word[first.len()..].contains(char::is_numeric) {
                    self.named(first, &prefix)
                } else {
                    tasks
                };
                prefix = letters(&id_key(word)).to_owned();
                if tasks.is_empty()
                    && (self.prefixes.contains(&prefix) || word.to_lowercase().starts_with("task"))
                {
                    found.unknown.push(word.replace('~', "–"));
                }
                found.tasks.extend(tasks);
            } else {
                if before.starts_with("task") || word.len() > 1 {
                    found.tasks.extend(self.by_key.get(&id_key(word)));
                }
                if word != "and" || !before.starts_with("phase") {
                    before = word.to_lowercase();
                }
            }
        }
        found.tasks.remove(&own);
        found.is_prose = found.tasks.is_empty() && found.unknown.is_empty();
        found
    }

    fn in_phases(&self, word: &str) -> impl Iterator<Item = usize> {
        let (first, last) = word.split_once(['~', '-']).unwrap_or((word, word));
        let is = |at: &usize, phase: &str| self.drafts[*at].phase == Some(id_key(phase));
        let all = || 0..self.drafts.len();
        let span = all()
            .find(|at| is(at, first))
            .zip(all().rfind(|at| is(at, last)));
        span.into_iter().flat_map(|(first, last)| first..=last)
    }
}

/// Leaves out remarks in brackets, unless they hold all that is said.
fn without_asides(statement: &str) -> String {
    let mut depth = 0usize;
    let mut kept = String::new();
    for c in statement.chars() {
        match c {
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth == 0 {
            kept.push(c);
        }
    }
    if kept.contains(char::is_numeric) {
        kept
    } else {
        statement.to_owned()
    }
}

/// For each of `tasks`, the earlier ones that it waits for although it doesn't say so, as positions in `tasks`.
///
/// A phase waits for the phase before. Where a list marks tasks with `[P]`, the unmarked ones of a phase run in turn.
/// A checkpoint waits for all before it.
/// `stated` gives each task's own dependencies. The result is `None` if it would be unreasonably large.
pub fn implied(tasks: &[Turn], stated: &[Vec<usize>], in_turn: bool) -> Option<Vec<Vec<usize>>> {
    let mut all = Vec::new();
    let mut links = 0;
    let mut last_phase = Vec::new();
    let mut this_phase = Vec::new();
    let mut last_alone = None;
    let mut since: Vec<usize> = Vec::new();
    // A task that waits for a later one is left out of the implied order, which would close a cycle.
    let mut looks_ahead = Vec::<bool>::new();
    for (at, task) in tasks.iter().enumerate() {
        if at > 0 && task.phase != tasks[at - 1].phase {
            if tasks[at - 1].phase.is_some() && !this_phase.is_empty() {
                last_phase = std::mem::take(&mut this_phase);
            }
            this_phase = Vec::new();
            last_alone = None;
            since = Vec::new();
        }
        let mut after = if task.phase.is_some() {
            last_phase.clone()
        } else {
            Vec::new()
        };
        if in_turn {
            after.extend(last_alone);
            if !task.parallel {
                after.extend(&since);
            }
        }
        if task.is_checkpoint {
            after.extend((0..at).filter(|earlier| !looks_ahead[*earlier]));
        }
        links += after.len();
        if links > MAX_LINKS {
            return None;
        }
        all.push(after);
        looks_ahead.push(
            stated[at]
                .iter()
                .any(|need| looks_ahead.get(*need).is_none_or(|ahead| *ahead)),
        );
        if !looks_ahead[at] {
            this_phase.push(at);
            if task.parallel {
                since.push(at)
            } else {
                last_alone = Some(at);
                since = Vec::new();
            }
        }
    }
    Some(all)
}

/// A task's place in the order that its list implies.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Turn {
    pub phase: Option<String>,
    pub parallel: bool,
    pub is_checkpoint: bool,
}

/// "Checkpoint - Ensure all tests pass", "Backend checkpoint" or "Final review", but not "Add checkpoint files".
pub fn is_checkpoint(title: &str) -> bool {
    let head = title.split(['-', '–', '—', ':', '(', ',']).next();
    let head = words(head.unwrap_or_default());
    let named = head.split(' ').filter(|word| word.parse::<u32>().is_err());
    matches!(
        named.take(3).collect::<Vec<_>>()[..],
        ["checkpoint" | "final", ..] | [_, "checkpoint"]
    )
}
