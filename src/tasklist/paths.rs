//! Tells paths from the symbols, routes and phrases such as "and/or" that stand among them.

use super::inline::{among, pieces, unmarked, words};

pub const EXTENSIONS: &str = "adoc astro bash bat bzl c cc cfg cjs clj cmake conf cpp cs csproj css csv cxx dart el elm env erl \
    ex exs fs gd go gradle graphql h hcl hpp hs htm html ini ipynb java jl js json jsonc jsx kt kts less lock lua md mdx \
    mjs mk ml mod nix php pl png prisma properties proto ps1 py pyi rb rs rst sass scala scss sh sol sql svelte svg swift \
    tex tf toml ts tsx txt vue xml yaml yml zig zsh";
const BARE_FILES: &str = "Makefile Dockerfile Justfile justfile Gemfile Rakefile Procfile LICENSE README .gitignore .env \
    .gitattributes .editorconfig .dockerignore .env.example";
pub const USUAL_FOLDERS: &str =
    "src lib app apps tests test docs pkg cmd internal crates packages scripts .github";
/// After these words a path is something to look at.
pub const POINTERS: &str = "per see like following follow";

fn extension(path: &str) -> Option<&str> {
    let name = path.rsplit('/').next()?;
    name.rsplit_once('.').map(|(_, extension)| {
        extension
            .trim_matches(['{', '}'])
            .rsplit(',')
            .next()
            .unwrap_or(extension)
    })
}

/// Whether it ends in a known extension.
pub fn is_typed(word: &str) -> bool {
    extension(word).is_some_and(|extension| among(EXTENSIONS, extension.trim()))
}

/// Whether nothing in a word rules out a path within the repository.
pub fn may_be_path(word: &str) -> bool {
    let foreign =
        word.contains("://") || word.starts_with(['/', '~', '@', '-', '$']) || word.contains("..");
    let spaced = word.replace(", ", ",").contains(char::is_whitespace);
    let in_git = word.split('/').any(|name| name == ".git");
    !foreign && !spaced && !in_git && !word.contains(['<', '>', '=', ':', '\\', '"'])
}

/// Whether a word is spelled like a path.
pub fn is_path(word: &str) -> bool {
    let name = word.rsplit('/').next().unwrap_or(word);
    let typed = is_typed(word);
    let rest = match word.split_once('/') {
        Some((first, _)) => {
            typed || name.is_empty() || name.contains('*') || among(USUAL_FOLDERS, first)
        }
        // Not Node.js, and not the extension alone.
        None => {
            typed
                && !word.starts_with('.')
                && !(word.ends_with(".js") && word.starts_with(char::is_uppercase))
        }
    };
    may_be_path(word) && (rest || among(BARE_FILES, name))
}

/// Whether a word under a label such as "Touch" is meant as a path. Bad ones pass, to be refused by name later.
fn is_entry(word: &str, is_code: bool, alone: bool) -> bool {
    let typed = extension(word).is_some_and(|extension| among(EXTENSIONS, extension));
    let spaced = word.replace(", ", ",").contains(char::is_whitespace);
    let lower = !word.starts_with(char::is_uppercase);
    match word {
        _ if is_path(word) => true,
        _ if word.contains("://")
            || word.contains("::")
            || word.ends_with("()")
            || word.contains(['<', '=']) =>
        {
            false
        }
        _ if spaced || word.starts_with(['/', '~']) => typed,
        _ if word.contains(['/', '*', '\\']) => (is_code || alone) && words(word) != "n a",
        _ if word.starts_with('.') => is_code || alone,
        _ => match extension(word) {
            Some(extension) => (is_code || alone) && lower && (1..=4).contains(&extension.len()),
            None => alone && lower && (is_code || among(USUAL_FOLDERS, word)),
        },
    }
}

/// The words of `text`, each with whether it is a code span. Brace sets and link texts stay whole.
pub fn tokens(text: &str) -> Vec<(bool, String)> {
    let mut tokens = Vec::new();
    for (is_code, piece) in pieces(text) {
        let mut depth = 0usize;
        let mut splits = |c: char| {
            depth = if c == '{' {
                depth + 1
            } else {
                depth.saturating_sub(usize::from(c == '}'))
            };
            depth == 0 && (c.is_whitespace() || ",;，、（）：。".contains(c))
        };
        let parts: Vec<&str> = if is_code {
            vec![piece]
        } else {
            piece.split(&mut splits).collect()
        };
        for part in parts {
            let part = if is_code { part } else { unwrapped(part) };
            let without_lines = part
                .rsplit_once(':')
                .filter(|(_, at)| at.starts_with(|c: char| c.is_ascii_digit()));
            let part = without_lines.map_or(part, |(path, _)| path);
            if !part.is_empty() {
                tokens.push((
                    is_code,
                    part.strip_prefix("./")
                        .filter(|rest| !rest.is_empty())
                        .unwrap_or(part)
                        .to_owned(),
                ));
            }
        }
    }
    tokens
}

/// A word without the punctuation of its sentence. The brackets of `app/(shop)/[id]` stay.
pub fn unwrapped(word: &str) -> &str {
    let mut word = word.split_once("](").map_or(word, |(_, target)| target);
    for _ in 0..3 {
        word = word
            .trim_end_matches(['.', ':', '!', '?'])
            .trim_matches(['"', '\'', '“', '”']);
        for (open, close) in [('(', ')'), ('[', ']')] {
            word = match word.matches(open).count().cmp(&word.matches(close).count()) {
                std::cmp::Ordering::Greater => word.strip_prefix(open),
                std::cmp::Ordering::Less => word.strip_suffix(close),
                std::cmp::Ordering::Equal => word
                    .strip_prefix(open)
                    .and_then(|word| word.strip_suffix(close)),
            }
            .unwrap_or(word);
        }
    }
    word
}

/// The words of a sentence that are spelled like paths to change.
///
/// They are part of a task's hash, which is stored in trailers, so this rule never changes. Its scope is from `mentions`.
pub fn spelled_in(text: &str) -> Vec<String> {
    let mut write = Vec::new();
    let mut pointed = false;
    for (is_code, word) in tokens(&unmarked(text)) {
        if (is_code || word.is_ascii())
            && is_path(&word)
            && crate::plan::scope::Scope::parse([&word]).is_ok()
        {
            if !pointed {
                write.push(word);
            }
        } else {
            pointed = among(POINTERS, &word.to_lowercase());
        }
    }
    write
}

pub fn unique(items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    items
        .into_iter()
        .filter(|item| seen.insert(item.clone()))
        .collect()
}

/// The paths in one item of a scope, and whether they are all that it says.
pub fn in_field(text: &str) -> (Vec<String>, bool) {
    let text = unmarked(text);
    let (entries, remark) = without_remarks(&text);
    let tokens = tokens(&entries);
    let alone = tokens.len() == 1
        || tokens
            .iter()
            .all(|(is_code, word)| *is_code || is_path(word));
    let paths = tokens
        .iter()
        .filter(|(is_code, word)| is_entry(word, *is_code, alone));
    let paths: Vec<_> = paths.map(|(_, word)| word.replace('\\', "/")).collect();
    let complete = !remark && paths.len() == tokens.len();
    (paths, complete)
}

/// Leaves out what is said about an entry: in brackets, or after a dash.
fn without_remarks(text: &str) -> (String, bool) {
    let mut kept = String::new();
    let mut depth = 0usize;
    for (is_code, piece) in pieces(text) {
        if is_code {
            if depth == 0 {
                kept += &format!("`{piece}`");
            }
            continue;
        }
        for (at, c) in piece.char_indices() {
            let dashed = [" — ", " – ", " - ", " # "]
                .iter()
                .any(|dash| piece[at..].starts_with(dash));
            match c {
                _ if dashed && depth == 0 && kept.contains(['.', '/', '`']) => return (kept, true),
                '(' if depth > 0 || kept.ends_with(' ') => depth += 1,
                ')' if depth > 0 => depth -= 1,
                _ if depth == 0 => kept.push(c),
                _ => {}
            }
        }
    }
    let cut = kept.len() < text.len();
    (kept, cut)
}
