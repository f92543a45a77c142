//! Every batch that ran and every thread, from the journal and the threads' files. It covers what the plan has forgotten.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::plan::batch::Source;
use crate::plan::event::Event;
use crate::plan::id::{BatchId, Oid, TaskKey};
use crate::plan::money::Usage;
use crate::plan::task::Phase;
use crate::plan::view::Status;
use crate::secrets::Secrets;
use crate::store::journal::{self, Cursor};
use crate::store::layout::Layout;
use crate::store::thread::{self, Entry, Voice};
use crate::text;

const GOAL_BYTES: usize = 200;

/// Newest first. Its texts are redacted, and free of terminal codes.
#[derive(Default)]
pub struct History {
    pub batches: Vec<PastBatch>,
    pub threads: Vec<PastThread>,
}

#[derive(Default)]
pub struct PastBatch {
    /// When it was first approved, in milliseconds since 1970.
    pub at: u64,
    pub branch: String,
    /// Its own, else its file's name, else its first task's title.
    pub goal: String,
    pub tasks: Vec<PastTask>,
    /// What its tasks spent while they were in it.
    pub usage: Usage,
}

#[derive(Clone, Default)]
pub struct PastTask {
    pub id: String,
    pub title: String,
    /// As it is now.
    pub state: Status,
    pub commit: Option<Oid>,
}

pub struct PastThread {
    /// From 1 for the oldest.
    pub number: usize,
    pub branch: String,
    /// Never empty.
    pub entries: Vec<Entry>,
}

impl PastThread {
    pub fn at(&self) -> u64 {
        self.entries[0].at
    }

    /// What the user said.
    pub fn messages(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|it| it.voice == Voice::User)
    }

    pub fn title(&self) -> String {
        let first = self.messages().next().unwrap_or(&self.entries[0]);
        text::clip(&text::one_line(&first.text), GOAL_BYTES)
    }
}

impl History {
    /// `current` is the branch that gets a thread of 0.2.0, which no engine has moved yet.
    pub fn read(layout: &Layout, secrets: &Secrets, current: &str) -> Result<Self> {
        Ok(Self {
            batches: batches(layout, secrets)?,
            threads: threads(layout, secrets, current),
        })
    }

    /// Keeps what holds each of the words, in any case.
    pub fn keep_matching(&mut self, words: &[String]) {
        let words = words.join(" ").to_lowercase();
        let holds_all = |texts: Vec<&str>| {
            let text = texts.join("\n").to_lowercase();
            words.split_whitespace().all(|word| text.contains(word))
        };
        self.batches.retain(|batch| {
            let mut texts = vec![batch.branch.as_str(), &batch.goal];
            for task in &batch.tasks {
                texts.extend([task.id.as_str(), &task.title]);
                texts.extend(task.commit.as_ref().map(Oid::as_str));
            }
            holds_all(texts)
        });
        self.threads.retain(|thread| {
            let said = thread.entries.iter().map(|entry| entry.text.as_str());
            holds_all(said.chain([thread.branch.as_str()]).collect())
        });
    }
}

/// The local day and minute.
pub fn when(at: u64) -> String {
    let zoned = timestamp(at).to_zoned_datetime(jiff::tz::TimeZone::system());
    zoned.strftime("%Y-%m-%d %H:%M").to_string()
}

pub fn timestamp(at: u64) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(at.try_into().unwrap_or_default()).unwrap_or_default()
}

fn batches(layout: &Layout, secrets: &Secrets) -> Result<Vec<PastBatch>> {
    let safe = |words: &str| text::clip(&text::one_line(&secrets.redact(words)), GOAL_BYTES);
    let mut batches: BTreeMap<BatchId, (PastBatch, Vec<TaskKey>)> = BTreeMap::new();
    let mut tasks: BTreeMap<TaskKey, (PastTask, BatchId)> = BTreeMap::new();
    let mut cursor = Cursor::START;
    journal::read(layout, &mut cursor, |line| {
        for event in line.events {
            match event {
                Event::Proposed {
                    batch,
                    header,
                    tasks,
                }
                | Event::Amended {
                    batch,
                    header,
                    tasks,
                } => {
                    let (past, keys) = batches.entry(batch).or_default();
                    past.branch = text::visible(&header.branch);
                    past.goal = match (header.goal, header.source) {
                        (Some(goal), _) | (None, Source::File(goal)) => safe(&goal),
                        _ => String::new(),
                    };
                    *keys = tasks;
                }
                Event::Approved { batch, .. } => {
                    let (past, _) = batches.get_mut(&batch)?;
                    if past.at == 0 {
                        past.at = line.at;
                    }
                }
                Event::Added {
                    task, batch, spec, ..
                }
                | Event::Adopted {
                    task, batch, spec, ..
                } => {
                    let (past, own) = tasks.entry(task).or_default();
                    past.id.clone_from(&spec.packet.id);
                    past.title = safe(&spec.packet.subject());
                    *own = batch;
                }
                Event::Moved { task, phase } => {
                    let (past, _) = tasks.get_mut(&task)?;
                    past.state = status_of(&phase);
                    past.commit = phase.commit().cloned();
                }
                Event::Charged { payer, usage, .. } => {
                    if let Some((_, batch)) = payer.task.and_then(|task| tasks.get(&task)) {
                        batches.get_mut(batch)?.0.usage += usage;
                    }
                }
                _ => {}
            }
        }
        Some(())
    })?;

    let mut found = Vec::new();
    for (mut batch, keys) in batches.into_values().rev().filter(|(it, _)| it.at > 0) {
        let known = keys.iter().filter_map(|key| tasks.get(key));
        batch.tasks = known.map(|(task, _)| task.clone()).collect();
        if let ("", Some(first)) = (batch.goal.as_str(), batch.tasks.first()) {
            batch.goal.clone_from(&first.title);
        }
        found.push(batch);
    }
    found.sort_by_key(|batch| std::cmp::Reverse(batch.at));
    Ok(found)
}

fn status_of(phase: &Phase) -> Status {
    match phase {
        Phase::Proposed => Status::Proposed,
        Phase::Queued(_) => Status::Queued,
        Phase::Working => Status::Working,
        Phase::Checking | Phase::Landing => Status::Checking,
        Phase::Obstructed { .. } => Status::Waiting,
        Phase::NeedsYou => Status::NeedsYou,
        Phase::Blocked { .. } => Status::Blocked,
        Phase::Landed { .. } => Status::Landed,
        Phase::PendingOperator { .. } => Status::PendingOperator,
        Phase::Answered => Status::Answered,
        Phase::Failed { .. } => Status::Failed,
        Phase::Cancelled { .. } => Status::Cancelled,
    }
}

fn threads(layout: &Layout, secrets: &Secrets, current: &str) -> Vec<PastThread> {
    let mut files = vec![(layout.lone_thread(), current.to_owned())];
    for branch in thread::branches(layout) {
        files.push((thread::file(layout, &branch), branch));
    }

    let mut threads = Vec::new();
    for (file, branch) in files {
        let mut entries = thread::read_all(&file);
        for entry in &mut entries {
            entry.text = text::plain(&secrets.redact(&entry.text));
        }
        let parts =
            entries.split(|it| it.voice == Voice::Notice && it.text == thread::BEGUN_AFRESH);
        threads.extend(
            parts
                .filter(|part| !part.is_empty())
                .map(|part| PastThread {
                    number: 0,
                    branch: text::visible(&branch),
                    entries: part.to_vec(),
                }),
        );
    }
    threads.sort_by_key(PastThread::at);
    for (thread, number) in threads.iter_mut().zip(1..) {
        thread.number = number;
    }
    threads.reverse();
    threads
}
