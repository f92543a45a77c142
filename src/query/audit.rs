//! Who decided what, and what came of it, from the journal. It covers batches that the plan has long forgotten.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::error::Result;
use crate::plan::batch::{Ask, By};
use crate::plan::event::Event;
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::task::Phase;
use crate::secrets::Secrets;
use crate::store::journal::{self, Cursor, Line};
use crate::store::layout::Layout;
use crate::text;

const SUBJECT_BYTES: usize = 400;

#[derive(Debug, Clone, Serialize)]
pub struct Entry {
    #[serde(serialize_with = "as_text")]
    pub at: jiff::Timestamp,
    /// `Rule` for what fanout did by itself.
    pub by: By,
    pub action: String,
    /// On one line, with secrets redacted.
    pub subject: String,
    /// The ids of the tasks that it concerns.
    pub tasks: Vec<String>,
}

fn as_text<S: serde::Serializer>(at: &jiff::Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{at:.3}"))
}

pub struct Audit {
    secrets: Secrets,
    cursor: Cursor,
    ids: BTreeMap<TaskKey, String>,
    batches: BTreeMap<BatchId, Vec<TaskKey>>,
    /// The tasks of each pending request.
    requests: BTreeMap<String, Vec<TaskKey>>,
}

impl Audit {
    pub fn new(secrets: Secrets) -> Self {
        Self { secrets, cursor: Cursor::START, ids: [].into(), batches: [].into(), requests: [].into() }
    }

    /// The entries since the last call, oldest first.
    pub fn read(&mut self, layout: &Layout) -> Result<Vec<Entry>> {
        let (mut entries, mut cursor) = (Vec::new(), self.cursor);
        journal::read(layout, &mut cursor, |line| {
            line.events.iter().for_each(|event| self.learn(event));
            entries.extend(line.events.iter().filter_map(|event| self.entry(event, &line)));
            Some(())
        })?;
        self.cursor = cursor;
        Ok(entries)
    }

    fn learn(&mut self, event: &Event) {
        match event {
            Event::Added { task, spec, .. } => drop(self.ids.insert(*task, spec.packet.id.clone())),
            Event::Proposed { batch, tasks, .. } => drop(self.batches.insert(*batch, tasks.clone())),
            Event::Asked { request } => drop(self.requests.insert(request.id.clone(), self.tasks_of(event))),
            _ => {}
        }
    }

    fn tasks_of(&self, event: &Event) -> Vec<TaskKey> {
        let of_batch = |batch| self.batches.get(batch).cloned().unwrap_or_default();
        match event {
            Event::Proposed { batch, .. } | Event::Approved { batch, .. } | Event::Declined { batch } => {
                of_batch(batch)
            }
            Event::Asked { request } if let Ask::Batch(batch) = &request.ask => of_batch(batch),
            Event::Closed { request } => self.requests.get(request).cloned().unwrap_or_default(),
            _ => event.task().into_iter().collect(),
        }
    }

    fn entry(&self, event: &Event, line: &Line) -> Option<Entry> {
        let keys = match event {
            Event::Decided { subject, .. } => self.decided_on(subject, line),
            Event::Asked { .. } | Event::Moved { .. } => self.tasks_of(event),
            _ => return None,
        };
        let tasks: Vec<_> = keys.iter().filter_map(|key| self.ids.get(key).cloned()).collect();
        let names = text::some_of(&tasks, 10);
        let (by, action, subject) = match event {
            Event::Decided { by, action, subject } => (*by, action.as_str(), subject.clone()),
            Event::Asked { request } => (
                By::Rule,
                "asked",
                format!("{} request {} on {names}: {}", request.ask.kind(), request.id, request.text),
            ),
            Event::Moved { phase: Phase::Landed { commit } | Phase::PendingOperator { commit }, .. } => {
                (By::Rule, "landed", format!("{names} as {}", commit.short()))
            }
            Event::Moved { phase: Phase::Answered, .. } => (By::Rule, "answered", names),
            Event::Moved { phase: Phase::Failed { reason, .. }, .. } => {
                (By::Rule, "failed", format!("{names}: {reason}"))
            }
            _ => return None,
        };
        let shown = |words: &str| text::clip(&text::one_line(&self.secrets.redact(&text::plain(words))), SUBJECT_BYTES);
        let at = jiff::Timestamp::from_millisecond(line.at.try_into().ok()?).ok()?;
        Some(Entry { at, by, action: shown(action), subject: shown(&subject), tasks })
    }

    /// The tasks that the same step changed; or, where it changed none, those of the request that it names.
    fn decided_on(&self, subject: &str, line: &Line) -> Vec<TaskKey> {
        let mut keys: Vec<_> = line.events.iter().flat_map(|event| self.tasks_of(event)).collect();
        if keys.is_empty() {
            let words = subject.split(|c: char| !c.is_ascii_alphanumeric());
            keys.extend(words.filter_map(|word| self.requests.get(word)).flatten());
        }
        keys.sort();
        keys.dedup();
        keys
    }
}
