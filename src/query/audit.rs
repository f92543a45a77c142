//! Who decided what, and what came of it, from the journal. It covers batches that the plan has long forgotten.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::error::Result;
use crate::plan::batch::{Ask, By, Request, Source};
use crate::plan::event::Event;
use crate::plan::id::{BatchId, TaskKey};
use crate::plan::task::{Next, Phase};
use crate::secrets::Secrets;
use crate::store::journal::{self, Cursor};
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
    /// The ids of each request's tasks.
    requests: BTreeMap<String, Vec<String>>,
    /// Tasks whose success needs no entry: it has one, or git showed it when they were proposed.
    concluded: BTreeSet<TaskKey>,
}

impl Audit {
    pub fn new(secrets: Secrets) -> Self {
        Self {
            secrets,
            cursor: Cursor::START,
            ids: [].into(),
            batches: [].into(),
            requests: [].into(),
            concluded: [].into(),
        }
    }

    /// The entries since the last call, oldest first.
    pub fn read(&mut self, layout: &Layout) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut cursor = self.cursor;
        journal::read(layout, &mut cursor, |line| {
            let at = line.time()?;
            self.learn(&line.events);
            for event in &line.events {
                let Some(mut entry) = self.entry_for(at, event, &line.events) else {
                    continue;
                };
                let subject = text::one_line(&self.secrets.redact(&text::plain(&entry.subject)));
                entry.subject = text::clip(&subject, SUBJECT_BYTES);
                entries.push(entry);
            }
            Some(())
        })?;
        self.cursor = cursor;
        Ok(entries)
    }

    fn learn(&mut self, step: &[Event]) {
        let mut added = BTreeSet::new();
        for event in step {
            match event {
                Event::Added { task, spec, .. } => {
                    self.ids.insert(*task, spec.packet.id.clone());
                    added.insert(*task);
                }
                Event::Proposed { batch, tasks, .. } | Event::Amended { batch, tasks, .. } => {
                    self.batches.insert(*batch, tasks.clone());
                }
                Event::Moved { task, phase } if phase.is_success() && added.contains(task) => {
                    self.concluded.insert(*task);
                }
                _ => {}
            }
        }
    }

    fn names(&self, keys: &[TaskKey]) -> Vec<String> {
        keys.iter()
            .filter_map(|key| self.ids.get(key).cloned())
            .collect()
    }

    fn of_batch(&self, batch: BatchId) -> Vec<String> {
        self.names(self.batches.get(&batch).map_or(&[], Vec::as_slice))
    }

    /// For an event that belongs in the log. Its subject is not yet redacted or cut.
    fn entry_for(&mut self, at: jiff::Timestamp, event: &Event, step: &[Event]) -> Option<Entry> {
        let entry = |by, action: &str, subject, tasks| Entry {
            at,
            by,
            action: text::one_line(action),
            subject,
            tasks,
        };

        let own = self.names(event.task().as_slice());
        let id = own.concat();
        Some(match event {
            Event::Decided {
                by,
                action,
                subject,
            } => {
                // A subject starts with "batch N", "… request ID" or a task's id, unless it is all work.
                let head = subject.split(':').next().unwrap_or_default();
                let tasks = match head.rsplit_once(' ') {
                    Some(("batch", number)) => {
                        self.of_batch(BatchId(number.parse().unwrap_or_default()))
                    }
                    Some((_, request)) => self.requests.get(request).cloned().unwrap_or_default(),
                    None => vec![head.to_owned()],
                };
                // These say all in their subjects.
                let details = match action.as_str() {
                    "widen" | "amend" | "replace" => String::new(),
                    _ => step.iter().find_map(particulars).unwrap_or_default(),
                };
                entry(*by, action, format!("{subject}{details}"), tasks)
            }
            Event::Proposed { batch, header, .. } => {
                let (by, from) = match &header.source {
                    Source::Supervisor => (By::Supervisor, String::new()),
                    Source::Coordinator => (By::Coordinator, String::new()),
                    Source::File(path) => (By::Cli, format!(" from {path}")),
                    Source::Command => (By::Cli, String::new()),
                };
                let tasks = self.of_batch(*batch);
                let subject = format!("batch {batch}: {}{from}", text::some_of(&tasks, 10));
                entry(by, "propose", subject, tasks)
            }
            Event::Asked { request } => {
                let Request {
                    id: request,
                    ask,
                    text,
                    ..
                } = request;
                let (subject, tasks) = match ask {
                    Ask::Batch(batch) => (
                        format!("batch {batch}: request {request}"),
                        self.of_batch(*batch),
                    ),
                    _ => (
                        format!("{id}: {} request {request}: {text}", ask.kind()),
                        own,
                    ),
                };
                self.requests.insert(request.clone(), tasks.clone());
                entry(By::Rule, "ask", subject, tasks)
            }
            Event::Moved { task, phase } if phase.is_success() && self.concluded.insert(*task) => {
                match phase.commit() {
                    Some(commit) => {
                        entry(By::Rule, "land", format!("{id}: {}", commit.short()), own)
                    }
                    None => entry(By::Rule, "answer", id, own),
                }
            }
            Event::Moved {
                phase: Phase::Failed { reason, .. },
                ..
            } => entry(By::Rule, "fail", format!("{id}: {reason}"), own),
            _ => return None,
        })
    }
}

/// What an event adds to the decision that caused it.
fn particulars(event: &Event) -> Option<String> {
    Some(match event {
        Event::Steered { text, .. } => format!(": {text}"),
        Event::Moved {
            phase:
                Phase::Queued(Next::Continue {
                    message: Some(answer),
                }),
            ..
        } => format!(": {answer}"),
        Event::Raised {
            level, unit, limit, ..
        } => format!("; the {} budget is {}", level.name(), unit.text(*limit)),
        Event::Widened {
            paths,
            freely: false,
            ..
        }
        | Event::Dropped { paths, .. } => {
            format!(": {}", text::some_of(paths, 10))
        }
        _ => return None,
    })
}
