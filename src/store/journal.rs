//! Every decision and charge, as JSON lines. One line is one step, so a step is recorded whole or not at all.
//!
//! The lines are the record. A snapshot only spares reading the closed segments, and is ignored if it doesn't fit.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::layout::{Layout, make_private};
use crate::error::{Context, Error, Result};
use crate::plan::event::Event;
use crate::plan::state::State;

const FORMAT: u32 = 2;
/// A segment is closed at this size, or at the size of the snapshot if that is larger.
const SEGMENT_BYTES: u64 = 256 * 1024;
/// The largest step is a batch, which is refused well below this.
const MAX_LINE_BYTES: u64 = 256 << 20;
const SNAPSHOT: &str = "snapshot.json";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Line {
    pub v: u32,
    /// Milliseconds since 1970.
    pub at: u64,
    pub events: Vec<Event>,
}

impl Line {
    /// `None` if `at` is out of range.
    pub fn time(&self) -> Option<jiff::Timestamp> {
        jiff::Timestamp::from_millisecond(self.at.try_into().ok()?).ok()
    }
}

/// The state before the first line of `segment`.
#[derive(Serialize, Deserialize)]
struct Snapshot<S> {
    version: String,
    segment: u64,
    state: S,
}

/// A place in the journal, from which `read` goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cursor {
    segment: u64,
    bytes: u64,
    lines: usize,
}

impl Cursor {
    pub const START: Self = Self::at(1);

    const fn at(segment: u64) -> Self {
        Self {
            segment,
            bytes: 0,
            lines: 0,
        }
    }
}

pub struct Journal {
    folder: PathBuf,
    file: File,
    end: Cursor,
    limit: u64,
}

fn segment_path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number:06}.jsonl"))
}

fn damaged(folder: &Path, place: String, why: impl std::fmt::Display) -> Error {
    Error::refused(format!("{place}: the journal is damaged: {why}")).hint(format!(
        "Restore the file, or move {} aside and run `fanout resume` to rebuild the plan from git.",
        folder.display()
    ))
}

/// Gives each whole line after `cursor` to `take`, which returns `None` for one that makes no sense.
pub fn read(
    layout: &Layout,
    cursor: &mut Cursor,
    mut take: impl FnMut(Line) -> Option<()>,
) -> Result<()> {
    let folder = layout.journal();
    let Some(last) = last_segment(&folder) else {
        return Ok(());
    };
    loop {
        let path = segment_path(&folder, cursor.segment);
        let unreadable = |cause| damaged(&folder, path.display().to_string(), cause);
        let mut file = BufReader::new(File::open(&path).map_err(unreadable)?);
        file.seek(SeekFrom::Start(cursor.bytes))
            .map_err(unreadable)?;

        let mut text = Vec::new();
        loop {
            text.clear();
            let mut limited = file.by_ref().take(MAX_LINE_BYTES + 1);
            let length = limited.read_until(b'\n', &mut text).map_err(unreadable)? as u64;
            let place = || format!("{}:{}", path.display(), cursor.lines + 1);
            if length > MAX_LINE_BYTES {
                return Err(damaged(&folder, place(), "the line is longer than 256 MB"));
            }
            // A last line with no end was being written, now or at a kill. Nothing has been done on its word.
            let is_torn = !text.ends_with(b"\n") && cursor.segment >= last;
            if length == 0 || is_torn {
                break;
            }

            let line = match parse(&text) {
                Ok(line) => line,
                Err(Unreadable::NewerFormat) => return Err(newer(place())),
                Err(Unreadable::Damaged(why)) => return Err(damaged(&folder, place(), why)),
            };
            if take(line).is_none() {
                let why = "the line names something that does not exist";
                return Err(damaged(&folder, place(), why));
            }
            cursor.bytes += length;
            cursor.lines += 1;
        }

        if cursor.segment >= last {
            return Ok(());
        }
        *cursor = Cursor::at(cursor.segment + 1);
    }
}

fn last_segment(folder: &Path) -> Option<u64> {
    let number = |path: &PathBuf| {
        let name = path.file_name()?.to_str()?;
        name.strip_suffix(".jsonl")?.parse::<u64>().ok()
    };
    super::entries(folder).iter().filter_map(number).max()
}

/// The place after the last whole line. No line is parsed.
pub fn end(layout: &Layout) -> Result<Cursor> {
    let folder = layout.journal();
    let Some(segment) = last_segment(&folder) else {
        return Ok(Cursor::START);
    };
    let path = segment_path(&folder, segment);
    let unreadable = |cause| damaged(&folder, path.display().to_string(), cause);
    let mut file = BufReader::new(File::open(&path).map_err(unreadable)?);

    let mut end = Cursor::at(segment);
    let mut passed = 0;
    loop {
        let chunk = file.fill_buf().map_err(unreadable)?;
        if chunk.is_empty() {
            return Ok(end);
        }
        if let Some(last) = chunk.iter().rposition(|byte| *byte == b'\n') {
            end.bytes = passed + last as u64 + 1;
            end.lines += chunk.iter().filter(|byte| **byte == b'\n').count();
        }
        let length = chunk.len();
        passed += length as u64;
        file.consume(length);
    }
}

/// When the first line was written, which tells this journal from any other. 0 if there is none.
pub fn began(layout: &Layout) -> u64 {
    let first = File::open(segment_path(&layout.journal(), 1))
        .ok()
        .and_then(|file| BufReader::new(file).lines().next());
    first
        .and_then(|line| parse(line.ok()?.as_bytes()).ok())
        .map_or(0, |line| line.at)
}

enum Unreadable {
    NewerFormat,
    Damaged(serde_json::Error),
}

fn parse(text: &[u8]) -> Result<Line, Unreadable> {
    #[derive(Deserialize)]
    struct Version {
        v: u32,
    }
    let is_newer = || serde_json::from_slice::<Version>(text).is_ok_and(|line| line.v > FORMAT);
    match serde_json::from_slice::<Line>(text) {
        Ok(line) if line.v <= FORMAT => Ok(line),
        Err(why) if !is_newer() => Err(Unreadable::Damaged(why)),
        _ => Err(Unreadable::NewerFormat),
    }
}

fn newer(place: String) -> Error {
    Error::refused(format!("{place}: a newer fanout wrote this journal")).hint("Upgrade fanout.")
}

/// The state that the journal leads to, and the place after its last line.
pub fn load(layout: &Layout) -> Result<(State, Cursor)> {
    let folder = layout.journal();
    let snapshot = std::fs::read(folder.join(SNAPSHOT)).ok();
    let snapshot =
        snapshot.and_then(|bytes| serde_json::from_slice::<Snapshot<State>>(&bytes).ok());
    let fits = |snapshot: &Snapshot<State>| {
        snapshot.version == env!("CARGO_PKG_VERSION")
            && segment_path(&folder, snapshot.segment).exists()
            && snapshot.state.is_sound()
    };
    let (mut state, mut cursor) = snapshot
        .filter(fits)
        .map_or((State::default(), Cursor::START), |snapshot| {
            (snapshot.state, Cursor::at(snapshot.segment))
        });
    read(layout, &mut cursor, |line| {
        line.events
            .iter()
            .try_for_each(|event| state.apply(event, line.at))
    })?;
    if !state.is_sound() {
        return Err(damaged(
            &folder,
            folder.display().to_string(),
            "its lines contradict one another",
        ));
    }
    Ok((state, cursor))
}

impl Journal {
    /// Only the holder of the engine's lock may do this.
    pub fn open(layout: &Layout) -> Result<(Self, State)> {
        let (state, end) = load(layout)?;
        let folder = layout.journal();
        make_private(&folder)?;
        let file = open_segment(&folder, end.segment)?;
        file.set_len(end.bytes)
            .context("cut the journal's torn line")?;
        let limit = folder
            .join(SNAPSHOT)
            .metadata()
            .map_or(0, |snapshot| snapshot.len())
            .max(SEGMENT_BYTES);
        Ok((
            Self {
                folder,
                file,
                end,
                limit,
            },
            state,
        ))
    }

    /// Records one step, which led to `state`. With `durable`, it also outlasts a power cut.
    pub fn append(
        &mut self,
        at: u64,
        events: &[Event],
        state: &State,
        durable: bool,
    ) -> Result<()> {
        let events = serde_json::to_string(events).context("encode an event")?;
        let line = format!("{{\"v\":{FORMAT},\"at\":{at},\"events\":{events}}}\n");
        if line.len() as u64 > MAX_LINE_BYTES {
            let error = Error::new("could not write the journal: one step is larger than 256 MB");
            return Err(error.hint("Run `fanout resume`, with fewer tasks at a time."));
        }
        let written = self.file.write_all(line.as_bytes()).and_then(|()| {
            if durable {
                self.file.sync_data()
            } else {
                Ok(())
            }
        });
        if written.is_err() {
            let _ = self.file.set_len(self.end.bytes);
        }
        written
            .context("write the journal")
            .map_err(|error| error.hint("Free some disk space, then run `fanout resume`."))?;
        self.end.bytes += line.len() as u64;
        if self.end.bytes >= self.limit
            && let Err(error) = self.rotate(state)
        {
            tracing::warn!("{error}");
        }
        Ok(())
    }

    fn rotate(&mut self, state: &State) -> Result<()> {
        let segment = self.end.segment + 1;
        self.file.sync_data().context("write the journal")?;
        self.file = open_segment(&self.folder, segment)?;
        self.end = Cursor::at(segment);

        let snapshot = Snapshot {
            version: env!("CARGO_PKG_VERSION").into(),
            segment,
            state,
        };
        let bytes = serde_json::to_vec(&snapshot).context("encode a snapshot")?;
        self.limit = SEGMENT_BYTES.max(bytes.len() as u64);
        super::replace(&self.folder.join(SNAPSHOT), &bytes)
    }
}

fn open_segment(folder: &Path, number: u64) -> Result<File> {
    let path = segment_path(folder, number);
    File::options()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(&path)
        .context(format_args!("open {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn journal_of(instructions: usize) -> (tempfile::TempDir, Layout, State) {
        let folder = tempfile::tempdir().unwrap();
        let layout = Layout::new(folder.path());
        let (mut journal, mut state) = Journal::open(&layout).unwrap();
        for n in 0..instructions {
            let event = Event::Remembered {
                instruction: format!("{n:01000}"),
            };
            state.apply(&event, 1);
            journal.append(1, &[event], &state, false).unwrap();
        }
        (folder, layout, state)
    }

    #[test]
    fn rotation_loses_nothing_with_or_without_the_snapshot() {
        let (_folder, layout, state) = journal_of(900);
        assert!(segment_path(&layout.journal(), 3).exists());
        assert_eq!(load(&layout).unwrap().0, state);
        std::fs::write(layout.journal().join(SNAPSHOT), "{").unwrap();
        assert_eq!(load(&layout).unwrap().0, state);
    }

    #[test]
    fn the_end_is_where_reading_stops() {
        for instructions in [0, 1, 20, 300] {
            let (_folder, layout, _) = journal_of(instructions);
            let whole = load(&layout).unwrap().1;
            assert_eq!(end(&layout).unwrap(), whole);

            let mut last = open_segment(&layout.journal(), whole.segment).unwrap();
            last.write_all(&[b' '; 20_000]).unwrap();
            assert_eq!(end(&layout).unwrap(), whole);
        }
    }

    #[test]
    fn a_torn_last_line_is_cut_and_the_journal_goes_on() {
        let (_folder, layout, state) = journal_of(2);
        open_segment(&layout.journal(), 1)
            .unwrap()
            .write_all(br#"{"v":1,"at":1,"eve"#)
            .unwrap();
        let (mut journal, found) = Journal::open(&layout).unwrap();
        assert_eq!(found, state);
        journal
            .append(2, &[Event::Paused { paused: true }], &found, true)
            .unwrap();
        assert!(load(&layout).unwrap().0.paused);
    }

    #[test]
    fn damage_in_the_middle_and_a_newer_format_are_reported_with_their_line() {
        let (_folder, layout, _) = journal_of(1);
        let path = segment_path(&layout.journal(), 1);
        let good = std::fs::read_to_string(&path).unwrap();
        for (line, said) in [
            ("{\"v\":1,\"at\n", ":2: the journal is damaged"),
            ("{\"v\":3}\n", ":2: a newer fanout"),
        ] {
            std::fs::write(&path, format!("{good}{line}{good}")).unwrap();
            assert!(load(&layout).unwrap_err().message.contains(said));
        }
    }

    #[test]
    fn a_line_with_no_end_is_refused_at_the_limit() {
        let (_folder, layout, _) = journal_of(1);
        open_segment(&layout.journal(), 1)
            .unwrap()
            .set_len(2 * MAX_LINE_BYTES)
            .unwrap();
        assert!(
            load(&layout)
                .unwrap_err()
                .message
                .ends_with(":2: the journal is damaged: the line is longer than 256 MB")
        );
    }

    #[test]
    fn a_step_past_the_limit_is_not_written_and_the_journal_goes_on() {
        let (_folder, layout, state) = journal_of(1);
        let mut journal = Journal::open(&layout).unwrap().0;
        let vast = Event::Remembered {
            instruction: "x".repeat(MAX_LINE_BYTES as usize),
        };
        assert!(
            journal
                .append(2, &[vast], &state, false)
                .unwrap_err()
                .message
                .contains("larger than 256 MB")
        );
        journal
            .append(2, &[Event::Paused { paused: true }], &state, false)
            .unwrap();
        assert_eq!(
            load(&layout).unwrap().0,
            State {
                paused: true,
                ..state
            }
        );
    }

    #[test]
    fn lines_that_leave_a_request_without_its_batch_are_damage() {
        let (_folder, layout, _) = journal_of(0);
        let events = r#"[{"proposed":{"batch":1,"header":{},"tasks":[]}},
            {"asked":{"request":{"id":"a","ask":{"batch":1},"text":""}}}, {"forgotten":{"batch":1}}]"#;
        let events: Vec<Event> = serde_json::from_str(events).unwrap();
        Journal::open(&layout)
            .unwrap()
            .0
            .append(1, &events, &State::default(), false)
            .unwrap();
        assert!(
            load(&layout)
                .unwrap_err()
                .message
                .contains("the journal is damaged: its lines contradict")
        );
    }

    #[test]
    fn a_snapshot_that_names_a_missing_task_is_ignored() {
        let (_folder, layout, state) = journal_of(300);
        let path = layout.journal().join(SNAPSHOT);
        let snapshot = std::fs::read_to_string(&path).unwrap();
        assert!(snapshot.contains(r#""open":[]"#));
        std::fs::write(&path, snapshot.replace(r#""open":[]"#, r#""open":[7]"#)).unwrap();
        assert_eq!(load(&layout).unwrap().0, state);
    }
}
