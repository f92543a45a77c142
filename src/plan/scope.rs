//! Sets of repository paths, written as files, directories and globs.
//!
//! Overlap is decided on the patterns, so it covers files that don't exist yet. It ignores case, because two such
//! names are one file on some systems. If any path matches two scopes, they overlap.
//! globset is not used, as it can't tell whether two patterns overlap.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

const MAX_ENTRY_BYTES: usize = 1024;
const MAX_ALTERNATIVES: usize = 256;
/// Of all alternatives together. Comparing two entries takes the product of their sizes.
const MAX_SPELLED_OUT: usize = 16_384;
const SPECIAL: &str = "*?{},\\";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Token {
    Char(char),
    One,
    Many,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Segment {
    Name(Vec<Token>),
    /// Any number of directories, none included.
    Deep,
}

/// One brace-free alternative of an entry.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Pattern {
    segments: Vec<Segment>,
    /// The leading directories and name that hold no wildcard, in one case, each ending in a slash.
    stem: String,
    /// The path, if the pattern has no wildcard and no closing slash.
    exact: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Scope {
    entries: Vec<String>,
    patterns: Vec<Pattern>,
}

impl Scope {
    /// The error names the entry and what is wrong with it.
    pub fn parse(entries: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, String> {
        let mut scope = Self::default();
        for entry in entries {
            let entry = entry.as_ref();
            let patterns = parse_entry(entry)
                .map_err(|why| format!("{:?} {why}", crate::text::clip(entry, 200)))?;
            scope.patterns.extend(patterns);
            scope.entries.push(entry.to_owned());
        }
        Ok(scope)
    }

    /// Exactly these paths, whatever characters they hold. A path that no scope may name is left out.
    pub fn of_paths(paths: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut scope = Self::default();
        for path in paths {
            let mut escaped = String::new();
            for c in path.as_ref().chars() {
                if SPECIAL.contains(c) && c != ',' {
                    escaped.push('\\');
                }
                escaped.push(c);
            }
            if let Ok(one) = Self::parse([escaped]) {
                scope = scope.with(&one);
            }
        }
        scope
    }

    pub fn with(mut self, other: &Self) -> Self {
        self.entries.extend_from_slice(&other.entries);
        self.patterns.extend_from_slice(&other.patterns);
        self
    }

    pub fn entries(&self) -> &[String] {
        &self.entries
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether the repository-relative `path` is in scope. Case counts here.
    pub fn contains(&self, path: &str) -> bool {
        let path: Vec<_> = path
            .split('/')
            .map(|name| Segment::Name(name.chars().map(Token::Char).collect()))
            .collect();
        self.patterns
            .iter()
            .any(|pattern| segments_meet(&pattern.segments, &path, |c| c))
    }

    /// Whether an entry names this very file, with no wildcard.
    pub fn names(&self, path: &str) -> bool {
        self.patterns
            .iter()
            .any(|pattern| pattern.exact.as_deref() == Some(path))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let meet = |a: &Pattern, b: &Pattern| {
            (a.stem.starts_with(&b.stem) || b.stem.starts_with(&a.stem))
                && segments_meet(&a.segments, &b.segments, fold)
        };
        self.patterns
            .iter()
            .any(|a| other.patterns.iter().any(|b| meet(a, b)))
    }

    /// The files and folders, as written, outside which it has nothing. The repository's root is empty.
    pub fn roots(&self) -> BTreeSet<String> {
        let name = |segment: &Segment| match segment {
            Segment::Name(tokens) => literal(tokens),
            Segment::Deep => None,
        };
        let root = |pattern: &Pattern| {
            let names: Vec<_> = pattern.segments.iter().map_while(name).collect();
            names.join("/")
        };
        self.patterns.iter().map(root).collect()
    }

    /// Two scopes can overlap only if a stem of one begins with a stem of the other.
    pub fn stems(&self) -> impl Iterator<Item = &str> {
        self.patterns.iter().map(|pattern| pattern.stem.as_str())
    }
}

impl TryFrom<Vec<String>> for Scope {
    type Error = String;
    fn try_from(entries: Vec<String>) -> Result<Self, String> {
        Self::parse(entries)
    }
}

impl From<Scope> for Vec<String> {
    fn from(scope: Scope) -> Self {
        scope.entries
    }
}

fn fold(c: char) -> char {
    // Through the capital, so that letters with two small forms (σ and ς) meet.
    let mut capitals = c.to_uppercase();
    let capital = if capitals.len() == 1 {
        capitals.next().unwrap_or(c)
    } else {
        c
    };
    capital.to_lowercase().next().unwrap_or(c)
}

fn segments_meet(a: &[Segment], b: &[Segment], case: fn(char) -> char) -> bool {
    let tokens_meet = |x: &Token, y: &Token| match (x, y) {
        (Token::Char(x), Token::Char(y)) => x == y || case(*x) == case(*y),
        _ => true,
    };
    let names_meet = |x: &Segment, y: &Segment| match (x, y) {
        (Segment::Name(x), Segment::Name(y)) => meet(x, y, &Token::Many, tokens_meet),
        _ => true,
    };
    meet(a, b, &Segment::Deep, names_meet)
}

/// Whether some sequence fits both patterns, in which `star` stands for any run of units.
fn meet<T: PartialEq>(a: &[T], b: &[T], star: &T, units_meet: impl Fn(&T, &T) -> bool) -> bool {
    let width = b.len() + 1;
    let mut reached = vec![false; (a.len() + 1) * width];
    reached[0] = true;
    for i in 0..=a.len() {
        for j in 0..=b.len() {
            if !reached[i * width + j] {
                continue;
            }
            let x = a.get(i);
            let y = b.get(j);
            if x == Some(star) || y == Some(star) {
                if x.is_some() {
                    reached[(i + 1) * width + j] = true;
                }
                if y.is_some() {
                    reached[i * width + j + 1] = true;
                }
            } else if x.zip(y).is_some_and(|(x, y)| units_meet(x, y)) {
                reached[(i + 1) * width + j + 1] = true;
            }
        }
    }
    reached[reached.len() - 1]
}

fn parse_entry(entry: &str) -> Result<Vec<Pattern>, String> {
    if entry.trim().is_empty() {
        return Err("is empty; write \".\" for the whole repository".into());
    }
    if entry.len() > MAX_ENTRY_BYTES {
        return Err(format!("is longer than {MAX_ENTRY_BYTES} bytes"));
    }
    if entry.contains('\0') {
        return Err("holds a NUL character".into());
    }
    let spellings = alternatives(&mut entry.chars(), false)?;
    if spellings.iter().map(Vec::len).sum::<usize>() > MAX_SPELLED_OUT {
        return Err(format!(
            "is longer than {MAX_SPELLED_OUT} characters with its alternatives spelled out"
        ));
    }
    spellings
        .iter()
        .map(|tokens| parse_pattern(tokens))
        .collect()
}

/// Reads to the end of the entry, or of the brace set being read, and gives every spelling.
fn alternatives(chars: &mut std::str::Chars, in_braces: bool) -> Result<Vec<Vec<Token>>, String> {
    let mut finished = Vec::new();
    let mut open = vec![Vec::new()];
    loop {
        let token = match chars.next() {
            None if in_braces => return Err("has a '{' with no '}'".into()),
            Some('}') if !in_braces => return Err("has a '}' with no '{'".into()),
            None | Some('}') => break,
            Some(',') if in_braces => {
                finished.append(&mut open);
                open.push(Vec::new());
                *chars = chars.as_str().trim_start_matches(' ').chars();
                continue;
            }
            Some('{') => {
                let inner = alternatives(chars, true)?;
                if finished.len() + open.len() * inner.len() > MAX_ALTERNATIVES {
                    return Err(format!("has more than {MAX_ALTERNATIVES} alternatives"));
                }
                open = open
                    .iter()
                    .flat_map(|head| inner.iter().map(move |tail| [&head[..], tail].concat()))
                    .collect();
                continue;
            }
            Some('\\') => match chars.next() {
                Some(c) if SPECIAL.contains(c) => Token::Char(c),
                _ => return Err("holds a backslash; separate directories with '/'".into()),
            },
            Some('*') => Token::Many,
            Some('?') => Token::One,
            Some(c) => Token::Char(c),
        };
        for tokens in &mut open {
            tokens.push(token);
        }
    }
    finished.append(&mut open);
    Ok(finished)
}

fn literal(tokens: &[Token]) -> Option<String> {
    tokens
        .iter()
        .map(|token| {
            if let Token::Char(c) = token {
                Some(*c)
            } else {
                None
            }
        })
        .collect()
}

fn parse_pattern(tokens: &[Token]) -> Result<Pattern, String> {
    const SLASH: Token = Token::Char('/');
    match tokens {
        [] => return Err("has an empty alternative".into()),
        [SLASH, ..]
        | [Token::Char('~'), SLASH, ..]
        | [Token::Char(_), Token::Char(':'), SLASH, ..] => {
            return Err("is an absolute path; write it from the repository's root".into());
        }
        _ => {}
    }
    let mut segments = Vec::new();
    let mut names = Vec::new();
    for name in tokens.split(|token| *token == SLASH) {
        let text = literal(name);
        match text.as_deref() {
            Some("" | ".") => continue,
            Some("..") => {
                return Err(
                    "leaves the repository through '..'; write it from the repository's root"
                        .into(),
                );
            }
            Some(text) if text.eq_ignore_ascii_case(".git") => {
                return Err("is inside .git, which no task may use".into());
            }
            _ => {}
        }
        segments.push(if name == [Token::Many; 2] {
            Segment::Deep
        } else {
            Segment::Name(name.to_vec())
        });
        names.push(text);
    }
    let directory = tokens.last() == Some(&SLASH);
    // A plain last name may be a directory, so it covers what lies below it.
    if directory || names.last().is_none_or(Option::is_some) {
        segments.push(Segment::Deep);
    }
    let stem = names
        .iter()
        .map_while(Option::as_ref)
        .flat_map(|name| name.chars().map(fold).chain(['/']))
        .collect();
    let exact = match names.into_iter().collect::<Option<Vec<_>>>() {
        Some(names) if !directory => Some(names.join("/")),
        _ => None,
    };
    Ok(Pattern {
        segments,
        stem,
        exact,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn scope(entry: &str) -> Scope {
        Scope::parse([entry]).unwrap()
    }

    #[test]
    fn entries_match_as_documented() {
        for (entry, path, expected) in [
            ("src", "src/a/b.rs", true),
            ("./src/", "src/a.rs", true),
            ("src", "src2/a.rs", false),
            ("src", "SRC/a.rs", false),
            (".", "any/thing", true),
            ("src/*.rs", "src/a/b.rs", false),
            ("src/**/*.rs", "src/b.rs", true),
            ("crates/*/src", "crates/a/src/lib.rs", true),
            ("{a,b/{c, d}}.rs", "b/d.rs", true),
            ("app/[id]/page.tsx", "app/[id]/page.tsx", true),
            ("app/[id]/page.tsx", "app/i/page.tsx", false),
            ("?.md", "한.md", true),
        ] {
            assert_eq!(scope(entry).contains(path), expected, "{entry} on {path}");
        }
    }

    #[test]
    fn overlap_is_decided_on_the_patterns() {
        for (a, b, expected) in [
            ("src/a*.rs", "src/*b.rs", true),
            ("README.md", "readme.MD", true),
            ("Σ.txt", "ς.txt", true),
            ("src/", "**/*.rs", true),
            ("src/*.rs", "src/*.md", false),
            ("**/*.rs", "**/*.md", false),
            ("src/a", "src/ab", false),
            ("*.md", "docs/", false),
        ] {
            assert_eq!(scope(a).overlaps(&scope(b)), expected, "{a} and {b}");
        }
    }

    #[test]
    fn entries_that_escape_are_refused() {
        for entry in [
            "/etc",
            "~/x",
            "C:/x",
            "a/../..",
            "{a,..}/x",
            "{a,/b}",
            ".git/hooks",
            "a/.GIT",
            "a\\b",
            "{a",
            "",
        ] {
            assert!(Scope::parse([entry]).is_err(), "{entry}");
        }
        assert!(
            Scope::parse(["{a,b}".repeat(30)])
                .unwrap_err()
                .contains("alternatives")
        );
        assert!(
            Scope::parse(["*a".repeat(400) + &"{a,b}".repeat(8)])
                .unwrap_err()
                .contains("spelled out")
        );
    }

    #[test]
    fn a_widened_path_stays_literal() {
        let scope = Scope::of_paths(["a*{b}.txt"]);
        assert!(scope.names("a*{b}.txt") && !scope.contains("axb.txt"));
    }

    const ENTRY: &str = r"((\*\*|[abA]{1,2}|[ab]?\*[ab]?|\?[ab]?|\{a,bb\})/){0,2}([abA]{1,2}|[ab]?\*[ab]?|\?|\{a,b\})/?";

    fn short_paths() -> Vec<String> {
        let names = ["a", "b", "A", "ab", "ba", "bb", "aab"];
        let deeper = |paths: &[String]| -> Vec<String> {
            paths
                .iter()
                .flat_map(|path| names.map(|name| format!("{path}/{name}")))
                .collect()
        };
        let one = names.map(String::from).to_vec();
        let two = deeper(&one);
        [deeper(&two), two, one].concat()
    }

    proptest! {
        #![proptest_config(crate::plan::seeded(200))]

        #[test]
        fn scopes_that_share_a_path_overlap(a in ENTRY, b in ENTRY) {
            let (a, b) = (scope(&a), scope(&b));
            let shared = short_paths().iter().any(|path| {
                a.contains(path) && (b.contains(path) || b.contains(&path.to_lowercase()))
            });
            prop_assert!(!shared || a.overlaps(&b));
            prop_assert_eq!(a.overlaps(&b), b.overlaps(&a));
        }

        #[test]
        fn matching_agrees_with_globset(entry in ENTRY) {
            let last = entry.trim_end_matches('/').rsplit('/').next().unwrap();
            let mut globs = vec![entry.trim_end_matches('/').to_owned()];
            if entry.ends_with('/') || !last.contains(['*', '?']) {
                globs.push(format!("{}/**", globs[0]));
            }
            let build = |glob: &String| globset::GlobBuilder::new(glob).literal_separator(true).build().unwrap();
            let (ours, theirs) = (scope(&entry), globset::GlobSet::new(globs.iter().map(build)).unwrap());
            for path in short_paths() {
                prop_assert_eq!(ours.contains(&path), theirs.is_match(&path), "{}", path);
            }
        }
    }
}
