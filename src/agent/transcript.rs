//! A conversation on disk, one JSON line for each thing that happened, and the part of it that the model sees.
//!
//! Lines are only added, so a kill at any instant costs at most the last one. A stubbed result stays here in full.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Assignment;
use crate::error::{Context, Error, Result};
use crate::model::{Call, Image, Message, Reply};
use crate::plan::money::is_default;
use crate::plan::outcome::Outcome;

/// The second added images and output limits.
const VERSION: u32 = 2;
const FILE: &str = "transcript.jsonl";
/// How the model names a saved output. The real path is not given, as it may lie in the user's checkout.
pub const SAVED: &str = "@output/";
/// A shorter result is not worth a stub.
const STUB_FROM_BYTES: usize = 400;
const IMAGE_BYTES: usize = Image::USUAL_TOKENS as usize * 4;
/// Each stubbing costs one cache miss, so it waits for this many steps and this much old text.
const STUB_AFTER_STEPS: usize = 10;
const STUB_AFTER_BYTES: usize = 32 * 1024;
/// The results of the latest steps stay whole.
const RECENT_STEPS: usize = 5;
/// Every call of the next task would pay for a larger context, however large the window.
const INHERITED_TOKENS: u64 = 60_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Version(u32),
    /// The number and its text are one line, so that the text is delivered exactly once.
    Turn {
        number: u64,
        text: String,
        #[serde(default, skip_serializing_if = "is_default")]
        images: Vec<Image>,
    },
    User(String),
    Reply(Reply),
    Result(Answer),
    /// The long results among the first `before` records are stubs from here on.
    Stub {
        before: usize,
    },
    /// The reasoning of the replies so far is not sent back.
    Forget,
    /// The provider refused an image, so those so far are not sent.
    DropImages,
    /// The output limit for the rest of the turn.
    OutputLimit {
        tokens: u64,
        /// The model has refused a higher one.
        is_most: bool,
    },
    Ended(Outcome),
}

/// A tool call's result.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub call: String,
    /// The call on one line.
    pub label: String,
    pub text: String,
    #[serde(skip_serializing_if = "is_default")]
    pub error: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub excerpt: Option<Excerpt>,
    /// The item that it ticked, and the finding.
    #[serde(skip_serializing_if = "is_default")]
    pub tick: Option<(String, String)>,
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<Image>,
}

impl Answer {
    /// What it takes of the context, as bytes of text.
    pub fn size(&self) -> usize {
        self.text.len() + self.image.as_ref().map_or(0, |_| IMAGE_BYTES)
    }
}

/// The lines of a file that a result holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excerpt {
    pub path: String,
    pub first: usize,
    pub last: usize,
    /// Of the whole file, as it was then.
    pub digest: String,
}

/// A `Record::Stub`, and its place among the records.
#[derive(Default)]
struct Stubbing {
    recorded_at: usize,
    before: usize,
}

pub struct Transcript {
    folder: PathBuf,
    file: File,
    records: Vec<Record>,
}

impl Transcript {
    /// Opens the conversation and begins the turn, unless it had begun already.
    pub fn begin(assignment: &Assignment, window: u64) -> Result<Self> {
        let folder = &assignment.conversation;
        let path = folder.join(FILE);
        let action = format!("write {}", path.display());
        fs::create_dir_all(folder.join("output")).context(&action)?;

        let (mut records, mut sound_bytes) = load(&path)?;
        if !records.iter().any(is_turn) {
            records = first_records(assignment, window);
            let lines: String = records.iter().map(line).collect();
            let draft = path.with_extension("new");
            fs::write(&draft, &lines).context(&action)?;
            fs::rename(&draft, &path).context(&action)?;
            sound_bytes = lines.len();
        }
        let file = File::options().append(true).open(&path).context(&action)?;
        file.set_len(sound_bytes as u64).context(&action)?;
        let mut transcript = Self {
            folder: folder.clone(),
            file,
            records,
        };

        for call in unanswered(&transcript.records) {
            let text = "Interrupted: this call may or may not have taken effect. Check before you repeat it.".into();
            transcript.push(Record::Result(Answer {
                call: call.id,
                label: call.name,
                text,
                error: true,
                ..Answer::default()
            }))?;
        }

        let number = assignment.turn;
        let begun = matches!(transcript.turn().first(), Some(Record::Turn { number: last, .. }) if *last == number);
        if !begun {
            let text = match &assignment.message {
                Some(text) if !text.trim().is_empty() => text.clone(),
                _ => "Go on.".into(),
            };
            let images = assignment.handouts.message_images.clone();
            transcript.push(Record::Turn {
                number,
                text,
                images,
            })?;
        }
        Ok(transcript)
    }

    /// A copy for tools whose conversation is on another machine. Only long outputs are written to `folder`.
    pub fn mirror(folder: &Path) -> Result<Self> {
        let action = format!("write to {}", folder.display());
        fs::create_dir_all(folder.join("output")).context(&action)?;
        Ok(Self {
            folder: folder.to_owned(),
            file: File::create("/dev/null").context(&action)?,
            records: Vec::new(),
        })
    }

    pub fn records(&self) -> &[Record] {
        &self.records
    }

    /// Gives a mirror the records of its conversation, from the one numbered `first` on.
    pub fn catch_up(&mut self, first: usize, records: Vec<Record>) -> Result<()> {
        self.records.truncate(first);
        for record in records {
            if let Record::Stub { before } = record {
                self.save_stubbed(before)?;
            }
            self.records.push(record);
        }
        Ok(())
    }

    pub fn push(&mut self, record: Record) -> Result<()> {
        self.file
            .write_all(line(&record).as_bytes())
            .context(format_args!("write to {}", self.folder.display()))?;
        self.records.push(record);
        if matches!(self.records.last(), Some(Record::Forget)) {
            forget(&mut self.records);
        }
        Ok(())
    }

    /// The records of the current turn.
    pub fn turn(&self) -> &[Record] {
        &self.records[self.records.iter().rposition(is_turn).unwrap_or(0)..]
    }

    pub fn answers(&self) -> impl Iterator<Item = &Answer> {
        answers(&self.records).map(|(_, answer)| answer)
    }

    pub fn messages(&self) -> Vec<Message<'_>> {
        let before = self.last_stub().before;
        let is_drop = |record: &Record| matches!(record, Record::DropImages);
        let images_from = self.records.iter().rposition(is_drop).unwrap_or(0);
        let mut messages = Vec::new();
        // No API takes an image between two results.
        let mut from_results = Vec::new();
        for (index, record) in self.records.iter().enumerate() {
            if !matches!(record, Record::Result(_)) {
                messages.append(&mut from_results);
            }
            match record {
                Record::Turn { text, images, .. } => {
                    if index >= images_from {
                        messages.extend(images.iter().map(Message::Image));
                    }
                    messages.push(Message::User(text));
                }
                Record::User(text) => messages.push(Message::User(text)),
                Record::DropImages => messages.push(Message::User(
                    "The images are left out, as you can't take them. Say so if the work needs one.",
                )),
                Record::Reply(reply) => messages.push(Message::Reply(reply)),
                Record::Result(answer) => {
                    let label = &answer.label;
                    let text = if index >= before || answer.size() < STUB_FROM_BYTES {
                        if index >= images_from {
                            from_results.extend(answer.image.as_ref().map(Message::Image));
                        }
                        Cow::Borrowed(answer.text.as_str())
                    } else if answer.image.is_some() {
                        Cow::Owned(format!("[{label}: an image, no longer shown]"))
                    } else {
                        let lines = answer.text.lines().count();
                        Cow::Owned(format!("[{label}: {lines} lines, now at {SAVED}{index}]"))
                    };
                    messages.push(Message::Result {
                        call: &answer.call,
                        text,
                        error: answer.error,
                    });
                }
                _ => {}
            }
        }
        messages.append(&mut from_results);
        messages
    }

    pub fn shows_images(&self) -> bool {
        let is_image = |message: &Message| matches!(message, Message::Image(_));
        self.messages().iter().any(is_image)
    }

    /// Whether the model still sees these lines as they are now.
    pub fn shows(&self, wanted: &Excerpt, text: &str) -> bool {
        let before = self.last_stub().before;
        let seen = answers(&self.records).filter(|(index, _)| *index >= before);
        seen.filter_map(|(_, answer)| Some((answer.excerpt.as_ref()?, &answer.text)))
            .any(|(had, had_text)| {
                let covers = had.digest == wanted.digest
                    && had.first <= wanted.first
                    && wanted.last <= had.last;
                had.path == wanted.path && (covers || had_text == text)
            })
    }

    /// The number under which the next result's full text is saved.
    pub fn next_output(&self) -> usize {
        self.records.len()
    }

    pub fn output(&self, number: usize) -> PathBuf {
        self.folder.join("output").join(number.to_string())
    }

    /// Stubs old results if enough of them have gathered.
    pub fn tidy(&mut self) -> Result<()> {
        let at = self.last_stub().recorded_at;
        let steps = self.records[at..]
            .iter()
            .filter(|record| matches!(record, Record::Reply(_)))
            .count();
        if steps >= STUB_AFTER_STEPS && self.old_bytes(RECENT_STEPS) >= STUB_AFTER_BYTES {
            self.stub(RECENT_STEPS)?;
        }
        Ok(())
    }

    /// Whether `shrink` would free more than `bytes` and leave the last step's results whole.
    pub fn can_shrink(&self, bytes: usize) -> bool {
        self.old_bytes(1) > bytes
    }

    /// Stubs all but the last step's results, or else those too. False if there is nothing left to stub.
    pub fn shrink(&mut self) -> Result<bool> {
        let Some(kept_steps) = [1, 0].into_iter().find(|kept| self.old_bytes(*kept) > 0) else {
            return Ok(false);
        };
        self.stub(kept_steps)?;
        Ok(true)
    }

    fn stub(&mut self, kept_steps: usize) -> Result<()> {
        let before = self.start_of_last(kept_steps);
        self.save_stubbed(before)?;
        self.push(Record::Stub { before })
    }

    fn save_stubbed(&self, before: usize) -> Result<()> {
        for (index, answer) in self.old(before) {
            // A command's whole output is there already.
            let path = self.output(index);
            if !path.exists() {
                fs::write(&path, &answer.text).context(format_args!("write {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// The long results that are still whole, among the first `before` records.
    fn old(&self, before: usize) -> impl Iterator<Item = (usize, &Answer)> {
        let range = self.last_stub().before..before;
        answers(&self.records)
            .filter(move |(at, answer)| range.contains(at) && answer.size() >= STUB_FROM_BYTES)
    }

    fn old_bytes(&self, kept_steps: usize) -> usize {
        let old = self.old(self.start_of_last(kept_steps));
        old.map(|(_, answer)| answer.size()).sum()
    }

    fn start_of_last(&self, steps: usize) -> usize {
        let replies = self
            .records
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, record)| matches!(record, Record::Reply(_)));
        std::iter::once(self.records.len())
            .chain(replies.map(|(index, _)| index))
            .nth(steps)
            .unwrap_or(0)
    }

    fn last_stub(&self) -> Stubbing {
        for (index, record) in self.records.iter().enumerate().rev() {
            if let Record::Stub { before } = record {
                return Stubbing {
                    recorded_at: index,
                    before: *before,
                };
            }
        }
        Stubbing::default()
    }
}

/// How a fresh conversation begins.
fn first_records(assignment: &Assignment, window: u64) -> Vec<Record> {
    let handouts = &assignment.handouts;
    let mut text = String::new();
    let mut records = vec![Record::Version(VERSION)];
    if let Some(earlier) = inherit(assignment, window) {
        records = earlier;
        text +=
            "That task has landed, and files may have changed since. Only this one counts now:\n\n";
    } else if !handouts.preface.is_empty() {
        records.push(Record::User(handouts.preface.clone()));
    }

    text += &assignment.opening;
    if let Some(message) = &assignment.message {
        text.extend(["\n\n", message]);
    }
    records.push(Record::Turn {
        number: assignment.turn,
        text,
        images: [&handouts.opening_images[..], &handouts.message_images].concat(),
    });
    records
}

fn is_turn(record: &Record) -> bool {
    matches!(record, Record::Turn { .. })
}

fn answers(records: &[Record]) -> impl Iterator<Item = (usize, &Answer)> {
    records
        .iter()
        .enumerate()
        .filter_map(|(index, record)| match record {
            Record::Result(answer) => Some((index, answer)),
            _ => None,
        })
}

fn last_reply(records: &[Record]) -> Option<(usize, &Reply)> {
    records
        .iter()
        .enumerate()
        .rev()
        .find_map(|(index, record)| match record {
            Record::Reply(reply) => Some((index, reply)),
            _ => None,
        })
}

/// Results are recorded in the order of their calls.
fn unanswered(records: &[Record]) -> Vec<Call> {
    let Some((index, reply)) = last_reply(records) else {
        return Vec::new();
    };
    reply
        .calls
        .iter()
        .skip(answers(&records[index..]).count())
        .cloned()
        .collect()
}

fn forget(records: &mut [Record]) {
    for record in records {
        if let Record::Reply(reply) = record {
            reply.raw = None;
        }
    }
}

fn line(record: &Record) -> String {
    serde_json::to_string(record).unwrap_or_default() + "\n"
}

/// The records up to the first line that is torn or unreadable, and their length in bytes.
fn load(path: &Path) -> Result<(Vec<Record>, usize)> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        read => read.context(format_args!("read {}", path.display()))?,
    };

    let mut records = Vec::new();
    let mut length = 0;
    for line in bytes
        .split_inclusive(|byte| *byte == b'\n')
        .take_while(|line| line.ends_with(b"\n"))
    {
        match serde_json::from_slice(line) {
            Ok(Record::Version(version)) if version > VERSION => {
                return Err(
                    Error::new(format!("a newer fanout wrote {}", path.display()))
                        .hint("Upgrade fanout."),
                );
            }
            Ok(Record::Forget) => {
                forget(&mut records);
                records.push(Record::Forget);
            }
            Ok(record) => records.push(record),
            Err(_) => {
                fs::write(path.with_extension("damaged"), &bytes)
                    .context(format_args!("copy {}", path.display()))?;
                break;
            }
        }
        length += line.len();
    }
    Ok((records, length))
}

/// The predecessor's records, if there is room for them. Its saved outputs are linked into this conversation.
fn inherit(assignment: &Assignment, window: u64) -> Option<Vec<Record>> {
    let earlier = assignment.predecessor.as_ref()?;
    let (records, bytes) = load(&earlier.join(FILE)).ok()?;
    let tokens = last_reply(&records)?.1.context.unwrap_or(bytes as u64 / 4);
    let needed = tokens.saturating_add(assignment.opening.len() as u64 / 4);
    if needed > INHERITED_TOKENS.min(window / 2) || !unanswered(&records).is_empty() {
        return None;
    }
    for saved in fs::read_dir(earlier.join("output")).ok()?.flatten() {
        let _ = fs::hard_link(
            saved.path(),
            assignment
                .conversation
                .join("output")
                .join(saved.file_name()),
        );
    }
    Some(records)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_records_that_format_2_adds_are_read_whole() {
        let stored = include_str!("../../tests/formats/transcript-2.jsonl");
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, stored).unwrap();
        let (records, _) = load(file.path()).unwrap();
        assert_eq!(records.iter().map(line).collect::<String>(), stored);
    }
}
