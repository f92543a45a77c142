//! `read`, `write` and `edit`. A write is judged by the same gate as the final commit.

use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::worktree::Place;
use super::{Arguments, Tools, UNCHANGED};
use crate::agent::ToolResult;
use crate::agent::transcript::{Answer, Excerpt, SAVED, Transcript};
use crate::config::Saver;
use crate::plan::gate::{Gate, Stray};
use crate::plan::id::digest;
use crate::plan::settings::Role;
use crate::process::Launcher;
use crate::text;

const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_LINE_BYTES: usize = 2000;
/// Kept free in a result for the line that says how to read on.
const FOOTER_BYTES: usize = 200;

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
    numbered: bool,
    bytes: usize,
) -> Result<(String, Excerpt), String> {
    let content = contents(file, name)?;
    if content.iter().take(8000).any(|byte| *byte == 0) {
        return Err(format!("{name} is a binary file."));
    }
    let whole = String::from_utf8_lossy(&content);
    let total = whole.lines().count();
    let (first, end) = (*lines.start(), total.min(*lines.end()));
    if first > end && total > 0 {
        return Err(format!("{name} has lines 1-{total}."));
    }
    let (mut shown, mut last) = (String::new(), first - 1);
    for line in whole.lines().take(end).skip(first - 1) {
        let number = if numbered {
            format!("{} ", last + 1)
        } else {
            String::new()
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
    Ok((
        shown,
        Excerpt {
            path: name.into(),
            first,
            last,
            digest: digest(&content),
        },
    ))
}

fn contents(file: &Path, name: &str) -> Result<Vec<u8>, String> {
    match fs::metadata(file) {
        Err(_) => {
            let beside = file
                .parent()
                .and_then(|folder| names_in(folder).ok())
                .unwrap_or_default();
            let wanted = file.file_name().unwrap_or_default().to_string_lossy();
            // A name that is only somewhat alike sends a small model to the wrong file.
            let nearest = text::nearest(&wanted, beside.iter().map(String::as_str));
            let nearest = nearest.filter(|name| strsim::levenshtein(&wanted, name) <= 2);
            Err(format!(
                "{name} does not exist.{}",
                nearest
                    .map(|name| format!(" Its folder has {name}."))
                    .unwrap_or_default()
            ))
        }
        Ok(about) if !about.is_file() => Err(format!("{name} is not a regular file.")),
        Ok(about) if about.len() > MAX_FILE_BYTES => {
            Err(format!("{name} is larger than 32 MB. Search it instead."))
        }
        Ok(_) => fs::read(file).map_err(|why| format!("Could not read {name}: {why}.")),
    }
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

/// The file behind a name such as `@output/12`.
pub(super) fn saved_output(name: &str, transcript: &Transcript) -> Option<PathBuf> {
    Some(transcript.output(name.trim().strip_prefix(SAVED)?.parse().ok()?))
}

impl Tools<'_> {
    pub(super) fn read(
        &self,
        arguments: &Arguments,
        transcript: &Transcript,
        answer: &mut Answer,
    ) -> ToolResult {
        let written = arguments.text("path")?;
        let exists = self
            .worktree
            .find(written)
            .is_ok_and(|place| place.full.exists());
        let (name, lines) = if exists {
            (written, None)
        } else {
            split_range(written)
        };
        let place = match saved_output(name, transcript) {
            Some(full) => Place {
                full,
                path: name.into(),
            },
            None => self.worktree.find(name)?,
        };
        if place.full.is_dir() {
            let mut names =
                names_in(&place.full).map_err(|why| format!("Could not list {name}: {why}."))?;
            let prefix = if place.path.is_empty() {
                String::new()
            } else {
                format!("{}/", place.path)
            };
            names.retain(|name| {
                !self
                    .worktree
                    .archived(&format!("{prefix}{}", name.trim_end_matches('/')))
            });
            return Ok(if names.is_empty() {
                "[The folder is empty.]".into()
            } else {
                names.join("\n")
            });
        }
        // Models bring these arguments from other tools.
        let number = |names: &[&str]| {
            names
                .iter()
                .find_map(|name| usize::try_from(arguments.number(name)?).ok())
        };
        let first = number(&["start", "start_line", "offset"])
            .unwrap_or(1)
            .max(1);
        let last = number(&["end", "end_line"])
            .or(number(&["limit"]).map(|count| count.saturating_add(first - 1)));
        // A worker copies lines into `edit`, where numbers get in the way. The other roles cite them.
        let numbered = self.assignment.role != Role::Worker;
        let lines = lines.unwrap_or(first..=last.unwrap_or(usize::MAX));
        let (text, excerpt) = read_lines(&place.full, &place.path, lines, numbered, self.room)?;
        if transcript.shows(&excerpt, &text) {
            return Ok(format!(
                "{UNCHANGED} {}:{}-{}",
                excerpt.path, excerpt.first, excerpt.last
            ));
        }
        answer.excerpt = Some(excerpt);
        Ok(text)
    }

    pub(super) async fn write(&self, arguments: &Arguments) -> ToolResult {
        let place = self.writable(arguments.text("path")?).await?;
        save(&place, arguments.text("content")?)?;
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

    pub(super) async fn edit(&self, arguments: &Arguments) -> ToolResult {
        let place = self.writable(arguments.text("path")?).await?;
        let (name, old, new) = (&place.path, arguments.text("old")?, arguments.text("new")?);
        if old.is_empty() {
            return Err(
                "`old` is empty. Give the text to replace, or use write for a whole file.".into(),
            );
        }
        let before = String::from_utf8(contents(&place.full, name)?)
            .map_err(|_| format!("{name} is not UTF-8. Use shell."))?;
        // `read` shows every line end as \n.
        let crlf = before.contains("\r\n")
            && before.matches('\n').count() == before.matches("\r\n").count();
        let with_crlf = |text: &str| text.replace("\r\n", "\n").replace('\n', "\r\n");
        let (old, new) = if crlf || !before.contains(old) {
            (with_crlf(old), with_crlf(new))
        } else {
            (old.into(), new.into())
        };
        match before.matches(&old).count() {
            0 => Err(format!(
                "`old` is not in {name}. Read the file, and copy the text exactly, with its white space."
            )),
            1 => save(&place, &before.replacen(&old, &new, 1)).map(|()| format!("Edited {name}.")),
            many => Err(format!(
                "`old` matches {many} places in {name}. Add the lines around the one you mean."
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
        place.may_change(gate, launcher).await.map(|()| place)
    }
}

impl Place {
    /// Refuses, with the reason, a write that the gate would refuse.
    pub async fn may_change(&self, gate: &Gate, launcher: &Launcher) -> Result<(), String> {
        let path = &self.path;
        let mut stray = gate.stray(path, true);
        if stray == Some(Stray::Protected) {
            // A file that this task made is its own, even in a protected folder.
            let listing = launcher
                .program("git")
                .args(["--literal-pathspecs", "ls-tree", "HEAD", "--", path])
                .output()
                .await;
            stray = gate.stray(
                path,
                !listing.is_ok_and(|listing| listing.status.success() && listing.stdout.is_empty()),
            );
        }
        match stray {
            None => Ok(()),
            Some(Stray::Outside) => Err(format!(
                "{path} is outside your write scope ({}). Stay inside it, or give_up and say which paths you need.",
                text::some_of(gate.write.entries(), 10)
            )),
            Some(Stray::Protected) => Err(format!(
                "{path} is protected. Leave it as it is, or give_up and say why it must change."
            )),
        }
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
