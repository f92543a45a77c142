//! The scope of a task that has no scope label: the paths in its sentences, as a person who knows the repository reads
//! them. `process.env` is spelled like a file, and in `在src/app.py中` no space sets the path apart.

use std::collections::{HashMap, HashSet};

use super::inline::{among, is_emoji, unmarked};
use super::paths::{self, EXTENSIONS, POINTERS, USUAL_FOLDERS};
use crate::plan::packet::{List, Packet};
use crate::plan::scope::Scope;
use crate::recipes::kinds::file_name;

/// Extensions that are also usual names of attributes, as in `process.env`, and of methods, as in `reply.json`.
const ATTRIBUTES: &str = "env lock properties conf cfg mod el fs ex less proto";
const METHODS: &str = "json html css xml sql svg";
const RECEIVERS: &str = "process this self cls super req res resp request response ctx os sys import module window \
    document console props express deno bun";
const LIBRARIES: &str =
    "node vue next nuxt react chart three d3 express angular ember alpine pdf moment p5 nest solid";
/// Shortly after one of these words, a name is that of a file.
const MAKERS: &str = "create creates write writes generate new file named called";
const PLACES: &str = "in into to add";
/// A bare name that more files than this have says nothing.
const MOST_NAMESAKES: usize = 3;
const LONGEST_WORD: usize = 1_000;

/// The committed files, which decide what is a path.
#[derive(Default)]
pub struct Files<'a> {
    by_name: HashMap<&'a str, Vec<&'a str>>,
    files: HashSet<&'a str>,
    folders: HashSet<&'a str>,
}

/// What a task says, where its list gives it no scope.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Mentions {
    pub lines: Vec<String>,
    /// The scope of its group, for when it names no path itself.
    pub inherited: Vec<String>,
}

impl Mentions {
    /// Sets the packet's scope, and adds what it is told to look at.
    pub fn apply(&self, packet: &mut Packet, files: &Files) {
        let mut write = Vec::new();
        let mut read = packet.read.to_vec();
        for line in &self.lines {
            files.find_in(line, &mut write, &mut read);
        }
        if write.is_empty() {
            write.clone_from(&self.inherited);
        }
        packet.write = List(paths::unique(write));
        packet.read = List(paths::unique(read));
    }
}

/// Scripts that put no space between words.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{0e00}'..='\u{0eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3005}'..='\u{3007}'
        | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ff66}'..='\u{ff9f}' | '\u{20000}'..='\u{3ffff}')
}

/// Korean has spaces, but joins a particle to the word before it.
fn may_follow_unspaced(c: char) -> bool {
    is_unspaced(c) || matches!(c, '\u{1100}'..='\u{11ff}' | '\u{ac00}'..='\u{d7a3}')
}

/// Quotation marks, dashes and stops beyond ASCII.
fn is_punctuation(c: char) -> bool {
    let in_a_block_of_signs = matches!(c, '\u{a1}'..='\u{bf}' | '\u{60c}' | '\u{61b}' | '\u{964}' | '\u{2010}'..='\u{22ff}'
        | '\u{3000}'..='\u{303f}' | '\u{ff01}'..='\u{ff65}');
    in_a_block_of_signs && !c.is_alphanumeric() || is_emoji(c)
}

/// Where a file's name ends, if more of the sentence is joined to it: `a.py를`, `a.py's`, `a.py:ssä`, `a.py-Datei`.
fn end_of_name(word: &str) -> Option<usize> {
    word.match_indices('.').find_map(|(dot, _)| {
        let after = &word[dot + 1..];
        let rest = after.trim_start_matches(|c: char| c.is_ascii_alphanumeric());
        let extension = &after[..after.len() - rest.len()];
        let is_joined = rest.starts_with(|c| may_follow_unspaced(c) || "':".contains(c))
            || rest.starts_with('-') && !rest.contains(['.', '/']);
        (is_joined && among(EXTENSIONS, extension)).then_some(word.len() - rest.len())
    })
}

impl<'a> Files<'a> {
    pub fn new(paths: &'a [String]) -> Self {
        let mut all = Self::default();
        for path in paths {
            all.files.insert(path);
            all.by_name.entry(file_name(path)).or_default().push(path);
            let folders = path.match_indices('/').map(|(at, _)| &path[..at]);
            all.folders.extend(folders);
        }
        all
    }

    fn has(&self, path: &str) -> bool {
        self.files.contains(path) || self.folders.contains(path.trim_end_matches('/'))
    }

    fn find_in(&self, line: &str, write: &mut Vec<String>, read: &mut Vec<String>) {
        let tokens = paths::tokens(&unmarked(line));
        let unspaced = tokens.iter().filter(|(_, word)| word.contains(is_unspaced));
        // In an English sentence, a Chinese name stands between spaces like any other.
        let is_spaced = tokens.len() > 2 * unspaced.count();

        let mut before = Vec::<String>::new();
        let mut pointed = false;
        for (is_code, token) in &tokens {
            let words = match token {
                _ if token.len() > LONGEST_WORD || token.contains("://") => Vec::new(),
                _ if *is_code || self.has(token) => vec![token.as_str()],
                _ => self.words_in(token, is_spaced),
            };
            let near = &before[before.len().saturating_sub(3)..];
            let mut found: Vec<_> = words
                .into_iter()
                .flat_map(|word| self.meant_by(word, *is_code, near))
                .collect();
            found.retain(|path| Scope::parse([path]).is_ok());

            before.push(token.to_lowercase());
            if found.is_empty() {
                pointed = among(POINTERS, &token.to_lowercase());
            } else if pointed {
                read.extend(found);
            } else {
                write.extend(found);
            }
        }
    }

    /// The words of a token that may be paths, without the text that is joined to them.
    fn words_in<'t>(&self, token: &'t str, is_spaced: bool) -> Vec<&'t str> {
        let mut words = Vec::new();
        for mut rest in token.split(is_punctuation) {
            while !rest.is_empty() {
                let ends = [end_of_name(rest), self.start_of_next_path(rest)];
                let end = ends.into_iter().flatten().min().unwrap_or(rest.len());
                words.extend(self.without_joined_text(&rest[..end], is_spaced));
                rest = &rest[end..];
            }
        }
        words
    }

    /// Where a top folder's name follows unspaced text, as the second `src` does in `src/目录中的src/a.py`.
    fn start_of_next_path(&self, word: &str) -> Option<usize> {
        word.match_indices('/').find_map(|(slash, _)| {
            let is_in_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
            let head = word[..slash].trim_end_matches(is_in_name);
            let folder = &word[head.len()..slash];
            let is_top = self.folders.contains(folder) || among(USUAL_FOLDERS, folder);
            (is_top && head.ends_with(is_unspaced)).then_some(head.len())
        })
    }

    fn without_joined_text<'t>(&self, word: &'t str, is_spaced: bool) -> Option<&'t str> {
        let first = word.split('/').next().unwrap_or(word);
        let joined = || first.char_indices().filter(|(_, c)| is_unspaced(*c));
        let mut starts = joined().map(|(at, _)| at);
        let after_text = joined().next_back().map_or(0, |(at, c)| at + c.len_utf8());
        let start = match starts.find(|at| self.has(&first[*at..])) {
            Some(existing) => existing,
            None if after_text == 0 || is_spaced => 0,
            // With no file to go by, nothing says where in `更新说明.md` the name begins.
            None if after_text == first.len() || first[after_text..].starts_with('.') => {
                let name = &first[after_text..];
                return Some(name).filter(|name| self.has(name));
            }
            None => after_text,
        };
        let word = paths::unwrapped(&word[start..]);
        let word = word.strip_prefix("./").unwrap_or(word);
        if is_spaced && word.ends_with(|c: char| !may_follow_unspaced(c)) || paths::is_typed(word) {
            return Some(word);
        }

        // A folder ends where the text goes on: the longest that exists, or else at the first such place.
        let ends = word.char_indices().filter(|(_, c)| may_follow_unspaced(*c));
        let heads: Vec<_> = ends.map(|(at, _)| &word[..at]).chain([word]).collect();
        let existing = heads.iter().rfind(|head| self.has(head));
        existing.or(heads.first()).copied()
    }

    /// The paths that a word stands for. `near` has the words just before it, in small letters.
    fn meant_by(&self, word: &str, is_code: bool, near: &[String]) -> Vec<String> {
        let is_plain_word = !word.contains(['/', '.']);
        let exists = match is_plain_word {
            true => is_code && self.files.contains(word),
            false => self.has(word),
        };
        if exists {
            return vec![word.to_owned()];
        }

        let is_made = near.iter().any(|word| among(MAKERS, word));
        let top = word.split_once('/').map(|(top, _)| top);
        let is_rooted = top.is_some_and(|top| self.folders.contains(top));
        if !is_made && !is_rooted && !is_plain_word {
            let ending = format!("/{word}");
            let namesakes = self.by_name.get(file_name(word)).into_iter().flatten();
            let namesakes = namesakes.filter(|path| path.ends_with(&ending));
            let namesakes: Vec<_> = namesakes.take(MOST_NAMESAKES + 1).collect();
            match namesakes.len() {
                0 => {}
                1..=MOST_NAMESAKES => {
                    return namesakes.iter().map(|path| path.to_string()).collect();
                }
                _ => return Vec::new(),
            }
        }

        let is_new_path = match top {
            Some(_) if is_rooted => is_new_in_known_folder(word, is_code),
            Some(top) => is_new_in_new_folder(word, top, is_code || is_made),
            None => paths::is_path(word) && !is_dotted_code(word, is_made, near.last()),
        };
        Vec::from_iter(is_new_path.then(|| word.to_owned()))
    }
}

/// With a folder `client`, "client/server" is still a phrase.
fn is_new_in_known_folder(word: &str, is_code: bool) -> bool {
    let is_marked = is_code || file_name(word).contains('.') || word.matches('/').count() > 1;
    paths::is_path(word) || is_marked && paths::may_be_path(word)
}

/// Not `example.com/a.html`, "React/Next.js" or "test/debug".
fn is_new_in_new_folder(word: &str, top: &str, is_meant: bool) -> bool {
    let is_host = top.contains('.') && !top.starts_with('.');
    let is_marked = is_meant || word.contains(['.', '*']) || word.ends_with('/');
    let is_deep = word.matches('/').count() > 1;
    paths::is_path(word)
        && !is_host
        && !is_library(file_name(word))
        && (is_marked || is_deep || top == "src")
}

fn is_library(name: &str) -> bool {
    let stem = name.strip_suffix(".js");
    stem.is_some_and(|stem| among(LIBRARIES, &stem.to_lowercase()))
}

/// For a name that no file has yet.
fn is_dotted_code(name: &str, is_made: bool, previous: Option<&String>) -> bool {
    let (Some((first, _)), Some((_, extension))) = (name.split_once('.'), name.rsplit_once('.'))
    else {
        return false;
    };
    if first.is_empty() {
        return false;
    }
    let is_placed = previous.is_some_and(|word| among(PLACES, word));
    let has_receiver = among(RECEIVERS, &first.to_lowercase()) || name.contains(['(', '[']);
    match extension {
        _ if among(ATTRIBUTES, extension) => has_receiver || !is_made,
        _ if among(METHODS, extension) => has_receiver || !is_made && !is_placed,
        _ => is_library(name) && !is_made || ["this", "self"].contains(&first),
    }
}
