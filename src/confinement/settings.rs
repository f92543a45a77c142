//! Finds one setting of a tool in the user's variables and config files, whether they are TOML, YAML, JSON, XML or INI.

use std::path::{Component, Path, PathBuf};

use super::templates::Templates;
use crate::config::read_text;
use crate::recipes::Setting;

const MOST_INCLUDED_FILES: usize = 32;

pub struct Finder<'a> {
    pub templates: &'a Templates<'a>,
    pub worktree: &'a Path,
    /// Of the project, from the worktree.
    pub files: &'a [&'a str],
}

struct Found {
    value: String,
    file: Option<PathBuf>,
}

impl Finder<'_> {
    /// As it is written.
    pub fn value(&self, setting: &Setting) -> Option<String> {
        Some(self.find(setting)?.value)
    }

    /// Whether it names a folder that another tree could be using too.
    pub fn is_shared(&self, setting: &Setting) -> bool {
        let is_shared = |found: Found| {
            let is_from_outside = found.file.is_some_and(|it| !it.starts_with(self.worktree));
            let climbs = |part| part == Component::ParentDir;
            found.value.starts_with(['/', '~', '$', '{'])
                || Path::new(&found.value).components().any(climbs)
                || (setting.relative_to_file && is_from_outside)
        };

        // A member's file counts only for commands that are run in it, so it settles nothing for the others.
        let names = setting.files.iter();
        let names: Vec<_> = names.filter_map(|it| it.strip_prefix("{below}/")).collect();
        let is_named = |file: &&&str| names.iter().any(|name| Path::new(file).ends_with(name));
        let members = self.files.iter().filter(is_named);
        let members = members.filter_map(|file| self.in_file(&self.worktree.join(file), setting));
        self.find(setting).into_iter().chain(members).any(is_shared)
    }

    fn find(&self, setting: &Setting) -> Option<Found> {
        let env = self.templates.env;
        let mut variables = setting.variables.iter();
        let given = variables.find_map(|name| env.get(name)).map(String::from);
        let mut options = setting.options.iter().filter_map(|name| env.get(name));
        if let Some(value) = given.or_else(|| options.find_map(|it| self.in_text(it, setting))) {
            return Some(Found { value, file: None });
        }
        let mut files = setting.files.iter().flat_map(|file| self.places(file));
        files.find_map(|file| self.in_file(&file, setting))
    }

    fn places(&self, template: &str) -> Vec<PathBuf> {
        if let Some(name) = template.strip_prefix("{above}/") {
            let above = self.worktree.ancestors().skip(1);
            above.map(|folder| folder.join(name)).collect()
        } else if let Some(name) = template.strip_prefix("{below}/") {
            vec![self.worktree.join(name)]
        } else {
            self.templates.paths(template)
        }
    }

    fn in_file(&self, file: &Path, setting: &Setting) -> Option<Found> {
        let mut waiting = vec![file.to_owned()];
        for _ in 0..MOST_INCLUDED_FILES {
            let next = waiting.pop()?;
            if !next.is_file() {
                continue;
            }
            let text = read_text(&next, "", "").unwrap_or_default();
            if let Some(value) = self.in_text(&text, setting) {
                let file = Some(next.canonicalize().unwrap_or(next));
                return Some(Found { value, file });
            }
            if let Some(ending) = &setting.includes {
                let lines = text.lines().filter(|line| !is_comment(line));
                let words = lines.flat_map(|line| line.split(['"', '\'']));
                let named = words.filter(|word| word.ends_with(ending.as_str()));
                waiting.extend(named.map(|name| next.with_file_name("").join(name)));
            }
        }
        None
    }

    fn in_text(&self, text: &str, setting: &Setting) -> Option<String> {
        let keys = setting.keys.iter();
        let mut keys = keys.filter_map(|key| self.templates.fill(key)?.into_string().ok());
        keys.find_map(|key| value_of(text, &key))
    }
}

fn is_comment(line: &str) -> bool {
    let line = line.trim_start();
    line.starts_with(['#', ';']) || line.starts_with("//")
}

fn value_of(text: &str, key: &str) -> Option<String> {
    let mut parts = text.split("<!--");
    let mut text = parts.next()?.to_owned();
    text.extend(parts.filter_map(|part| Some(part.split_once("-->")?.1)));

    for line in text.lines().filter(|line| !is_comment(line)) {
        for (start, _) in line.match_indices(key) {
            let (before, after) = (&line[..start], &line[start + key.len()..]);
            let is_within_word =
                before.ends_with(|c: char| c.is_alphanumeric() || "-_/".contains(c));
            if (!is_within_word || before.ends_with("-D"))
                && let Some(value) = value_after(after)
            {
                return Some(value.to_owned());
            }
        }
    }
    None
}

fn value_after(after_key: &str) -> Option<&str> {
    let rest = after_key.trim_start_matches(['"', '\'']).trim_start();
    // Yarn has only a space between a key and its value.
    let is_bare = after_key.starts_with(' ') && rest.starts_with('"');
    let value = match rest.strip_prefix(['=', ':', '>']) {
        Some(value) => value.trim_start(),
        None if is_bare => rest,
        None => return None,
    };
    let value = match value.chars().next()? {
        quote @ ('"' | '\'') => value[1..].split(quote).next()?,
        _ => {
            let ends = [" #", " ;", " -", "<"]
                .iter()
                .filter_map(|end| value.find(end));
            value[..ends.min().unwrap_or(value.len())].trim_end()
        }
    };
    (!value.is_empty()).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_read_in_any_syntax_but_not_in_a_comment() {
        for text in [
            "[build]\r\nthe-dir = \"/a b\" # why\r\n",
            "build.the-dir='/a b'",
            "build = { jobs = 2, the-dir = \"/a b\" }",
            "; the-dir=/old\nnot-the-dir=/other\nthe-dir=/a b\n",
            "{\"config\": {\"the-dir\": \"/a b\"}}",
            "the-dir: /a b # why",
            "the-dir \"/a b\"",
            "<!--\n<the-dir>/sample</the-dir>\n--><the-dir>/a b</the-dir>",
            "-Xmx1g -Dthe-dir=/a b -Dother=1",
        ] {
            assert_eq!(value_of(text, "the-dir").as_deref(), Some("/a b"), "{text}");
        }
        assert_eq!(value_of("# the-dir = 1\nthe-dir-2 = 1", "the-dir"), None);
    }
}
