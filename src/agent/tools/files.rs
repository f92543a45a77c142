//! `read`, `write` and `edit`. A write is judged by the same gate as the final commit.

use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_with::apply;

use super::arguments::{Number, required};
use super::worktree::Place;
use super::{ToolResult, Tools, UNCHANGED, nearest};
use crate::agent::transcript::{Answer, Excerpt, SAVED, Transcript};
use crate::config::Saver;
use crate::model::Image;
use crate::model::lenient::or_default;
use crate::plan::id::digest;
use crate::plan::settings::Role;
use crate::text;

const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_LINE_BYTES: usize = 2000;
/// Kept free in a result for the line that says how to read on.
const FOOTER_BYTES: usize = 200;

/// Only `path` is offered. Models bring the others from other tools.
#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub(super) struct Read {
    path: Option<String>,
    start: Option<Number>,
    start_line: Option<Number>,
    offset: Option<Number>,
    end: Option<Number>,
    end_line: Option<Number>,
    limit: Option<Number>,
}

impl Read {
    fn lines(&self) -> RangeInclusive<usize> {
        let first = match self.start.or(self.start_line).or(self.offset) {
            Some(Number(first)) => first.max(1),
            None => 1,
        };
        let last = match (self.end.or(self.end_line), self.limit) {
            (Some(Number(last)), _) => last,
            (None, Some(Number(count))) => count.saturating_add(first - 1),
            (None, None) => usize::MAX,
        };
        first..=last
    }
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub(super) struct Write {
    path: Option<String>,
    content: Option<String>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub(super) struct Edit {
    path: Option<String>,
    old: Option<String>,
    new: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Numbering {
    /// For a reader that cites lines.
    Numbered,
    /// For one that copies them.
    Bare,
}

/// Splits `src/a.rs:10-40`, `src/a.rs:10-` or `src/a.rs:10` into the path and its lines.
pub fn split_range(entry: &str) -> (&str, Option<RangeInclusive<usize>>) {
    let range = entry.rsplit_once(':').and_then(|(path, lines)| {
        let (first, last) = lines.split_once('-').unwrap_or((lines, lines));
        let last = if last.is_empty() {
            usize::MAX
        } else {
            last.parse().ok()?
        };
        Some((path, Some(first.parse::<usize>().ok()?.max(1)..=last)))
    });
    range.unwrap_or((entry, None))
}

/// Lines of a text file, in about `bytes` bytes. Where they don't all fit, the text ends with how to read on.
pub fn read_lines(
    file: &Path,
    name: &str,
    lines: RangeInclusive<usize>,
    numbering: Numbering,
    bytes: usize,
) -> Result<(String, Excerpt), String> {
    lines_of(&file_contents(file, name)?, name, lines, numbering, bytes)
}

/// The same, of a file that has been read.
pub fn lines_of(
    content: &[u8],
    name: &str,
    lines: RangeInclusive<usize>,
    numbering: Numbering,
    bytes: usize,
) -> Result<(String, Excerpt), String> {
    let (whole, ..) = encoding_rs::UTF_8.decode(content);
    if whole.bytes().take(8000).any(|byte| byte == 0) {
        return Err(format!("{name} is a binary file."));
    }

    let total = whole.lines().count();
    let first = *lines.start();
    let end = total.min(*lines.end());
    if first > end && total > 0 {
        return Err(format!("{name} has lines 1-{total}."));
    }

    let mut shown = String::new();
    let mut last = first - 1;
    for line in whole.lines().take(end).skip(first - 1) {
        let number = match numbering {
            Numbering::Numbered => format!("{} ", last + 1),
            Numbering::Bare => String::new(),
        };
        let line = format!(
            "{number}{}\n",
            text::clip(line, MAX_LINE_BYTES.min(bytes / 2))
        );
        if last >= first && shown.len() + line.len() + name.len() + FOOTER_BYTES > bytes {
            shown += &format!(
                "[Lines {first}-{last} of {total}. The rest: {name}:{}-{end}]",
                last + 1
            );
            break;
        }
        shown += &line;
        last += 1;
    }
    if total == 0 {
        shown += "[The file is empty.]";
    }

    let excerpt = Excerpt {
        path: name.into(),
        first,
        last,
        digest: digest(content),
    };
    Ok((shown, excerpt))
}

pub fn file_contents(file: &Path, name: &str) -> Result<Vec<u8>, String> {
    match fs::metadata(file) {
        Err(_) => match alike_name(file) {
            Some(other) => Err(format!("{name} does not exist. Its folder has {other}.")),
            None => Err(format!("{name} does not exist.")),
        },
        Ok(about) if !about.is_file() => Err(format!("{name} is not a regular file.")),
        Ok(about) if about.len() > MAX_FILE_BYTES => {
            Err(format!("{name} is larger than 32 MB. Search it instead."))
        }
        Ok(_) => fs::read(file).map_err(|why| format!("Could not read {name}: {why}.")),
    }
}

/// A name beside a missing file. One that is only somewhat alike would send a small model to the wrong file.
fn alike_name(file: &Path) -> Option<String> {
    let beside = names_in(file.parent()?).ok()?;
    let wanted = file.file_name().unwrap_or_default().to_string_lossy();
    let nearest = text::nearest(&wanted, beside.iter().map(String::as_str))?;
    (strsim::levenshtein(&wanted, nearest) <= 2).then(|| nearest.to_owned())
}

/// Sorted, with a slash after each folder.
fn names_in(folder: &Path) -> std::io::Result<Vec<String>> {
    let entries = fs::read_dir(folder)?
        .flatten()
        .filter(|entry| entry.file_name() != ".git");
    let slash = |entry: &fs::DirEntry| if entry.path().is_dir() { "/" } else { "" };
    let mut names: Vec<_> = entries
        .map(|entry| format!("{}{}", entry.file_name().display(), slash(&entry)))
        .collect();
    names.sort();
    Ok(names)
}

impl Tools<'_> {
    /// The file behind a name such as `@output/12`, which is not in the worktree.
    pub(super) fn named_file(&self, name: &str, transcript: &Transcript) -> Option<PathBuf> {
        match name.trim().strip_prefix(SAVED) {
            Some(number) => Some(transcript.output(number.parse().ok()?)),
            None => self.assignment.handouts.folders.find(name),
        }
    }

    pub(super) fn read(
        &self,
        arguments: Read,
        transcript: &Transcript,
        answer: &mut Answer,
    ) -> ToolResult {
        let other_lines = arguments.lines();
        let written = required(arguments.path, "path")?;
        let (name, lines) = match self.worktree.find(&written) {
            Ok(place) if place.full.exists() => (written.as_str(), None),
            _ => split_range(&written),
        };
        let place = match self.named_file(name, transcript) {
            Some(full) => Place {
                full,
                path: name.into(),
            },
            None => self.worktree.find(name)?,
        };
        if place.full.is_dir() {
            return self
                .list(&place)
                .map_err(|why| format!("Could not list {name}: {why}."));
        }

        let content = file_contents(&place.full, &place.path)?;
        if let Some(image) = Image::of(&content, &place.path) {
            answer.image = Some(image?);
            return Ok(format!("{} is an image, which follows.", place.path));
        }

        // A worker copies lines into `edit`, where numbers get in the way. The other roles cite them.
        let numbering = match self.assignment.role {
            Role::Worker => Numbering::Bare,
            _ => Numbering::Numbered,
        };
        let lines = lines.unwrap_or(other_lines);
        let (text, excerpt) = lines_of(&content, &place.path, lines, numbering, self.room)?;
        if transcript.shows(&excerpt, &text) {
            return Ok(format!(
                "{UNCHANGED} {}:{}-{}",
                excerpt.path, excerpt.first, excerpt.last
            ));
        }
        answer.excerpt = Some(excerpt);
        Ok(text)
    }

    fn list(&self, folder: &Place) -> std::io::Result<String> {
        let mut names = names_in(&folder.full)?;
        names.retain(|name| {
            let path = Path::new(&folder.path).join(name.trim_end_matches('/'));
            !self.worktree.archived(&path.to_string_lossy())
        });
        if names.is_empty() {
            return Ok("[The folder is empty.]".into());
        }
        Ok(names.join("\n"))
    }

    pub(super) async fn write(&self, arguments: Write) -> ToolResult {
        let place = self.writable(&required(arguments.path, "path")?).await?;
        save(&place, &required(arguments.content, "content")?)?;

        // With no cue, a small model makes the same call again and again.
        let short = self.assignment.profile.savers.contains(&Saver::ShortPrompt);
        let only = self
            .assignment
            .gate
            .as_ref()
            .is_some_and(|gate| gate.write.entries() == [place.path.clone()]);
        let cue = if short && only {
            " The task is complete. Reply with the word: done"
        } else {
            ""
        };
        Ok(format!("Wrote {}.{cue}", place.path))
    }

    pub(super) async fn edit(&self, arguments: Edit) -> ToolResult {
        let place = self.writable(&required(arguments.path, "path")?).await?;
        let name = &place.path;
        let mut old = required(arguments.old, "old")?;
        let mut new = required(arguments.new, "new")?;
        if old.is_empty() {
            return Err(
                "`old` is empty. Give the text to replace, or use write for a whole file.".into(),
            );
        }

        let before = String::from_utf8(file_contents(&place.full, name)?)
            .map_err(|_| format!("{name} is not UTF-8. Use shell."))?;
        // `read` shows every line end as \n.
        let crlf = before.contains("\r\n")
            && before.matches('\n').count() == before.matches("\r\n").count();
        let with_crlf = |text: &str| text.replace("\r\n", "\n").replace('\n', "\r\n");
        if crlf || !before.contains(&old) {
            old = with_crlf(&old);
            new = with_crlf(&new);
        }

        match before.matches(&old).count() {
            0 => Err(
                match nearest::describe(&before, &old, name, self.room / 3) {
                    Some(nearest) => format!("`old` is not in {name}. {nearest}"),
                    None => format!(
                        "`old` is not in {name}, and nothing like it is. Read the file, and copy the text exactly."
                    ),
                },
            ),
            1 => save(&place, &before.replacen(&old, &new, 1)).map(|()| format!("Edited {name}.")),
            many => Err(format!(
                "`old` matches {many} places in {name}, at lines {}. Add the lines around the one you mean.",
                nearest::matching_lines(&before, &old)
            )),
        }
    }

    async fn writable(&self, written: &str) -> Result<Place, String> {
        let gate = self
            .assignment
            .gate
            .as_ref()
            .ok_or("You may change nothing.")?;
        let launcher = &self.assignment.launcher;
        let has_folder = |path: &str| {
            path.rsplit_once('/')
                .is_some_and(|(folder, _)| launcher.cwd.join(folder).is_dir())
        };
        let place = self.worktree.place(written, |path| {
            gate.write.names(path) || gate.write.contains(path) && has_folder(path)
        })?;
        place.may_change(gate, launcher, &self.host.cancel).await?;
        Ok(place)
    }
}

fn save(Place { full, path }: &Place, content: &str) -> Result<(), String> {
    if full.exists() && !full.is_file() {
        return Err(format!("{path} is not a regular file."));
    }
    let folder = full.parent().map_or(Ok(()), fs::create_dir_all);
    folder
        .and_then(|()| fs::write(full, content))
        .map_err(|why| format!("Could not write {path}: {why}."))
}
