//! A task's output on its way to watching clients and to the attempt's log. It is never held in memory.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::LiveFeed;
use crate::engine::lock;
use crate::link::frame::{STEP_MARK, WORDS_MARK};
use crate::plan::id::TaskKey;
use crate::process::LOG_BYTES;
use crate::text;

/// One task's pane, for the length of a job.
pub struct Pane {
    feed: Arc<LiveFeed>,
    task: TaskKey,
    printed: Mutex<Printed>,
}

#[derive(Default)]
struct Printed {
    log: Option<File>,
    bytes: u64,
    is_mid_line: bool,
    /// What it printed last was the worker's own words.
    is_speaking: bool,
}

impl Pane {
    pub fn new(feed: &Arc<LiveFeed>, task: TaskKey, log: Option<&Path>) -> Arc<Self> {
        let log = log.and_then(|path| File::options().create(true).append(true).open(path).ok());
        Arc::new(Self {
            feed: feed.clone(),
            task,
            printed: Mutex::new(Printed {
                log,
                ..Printed::default()
            }),
        })
    }

    /// The worker's own words, as against what its commands print.
    pub fn speak(&self, words: &str) {
        if lock(&self.printed).is_speaking {
            self.print(words);
        } else {
            self.end_line();
            self.print(&format!("{WORDS_MARK}{words}"));
        }
        lock(&self.printed).is_speaking = true;
    }

    pub fn print(&self, text: &str) {
        if text.is_empty() {
            return;
        }
        let _storing = self.feed.begin_storing();
        let printed = &mut *lock(&self.printed);
        printed.bytes += text.len() as u64;
        printed.is_speaking = false;
        printed.is_mid_line = !text.ends_with('\n');
        if let Some(log) = &mut printed.log
            && (printed.bytes > LOG_BYTES || log.write_all(text.as_bytes()).is_err())
        {
            printed.log = None;
        }
        self.feed.show_output(self.task, text);
    }

    /// Keeps what comes next, from this job or another, off an unfinished line.
    pub fn end_line(&self) {
        let is_mid_line = lock(&self.printed).is_mid_line;
        if is_mid_line {
            self.print("\n");
        }
    }

    /// A dim line of its own, for a tool call or a word from fanout.
    pub fn line(&self, mark: &str, text: &str) {
        self.end_line();
        self.print(&format!(
            "{STEP_MARK}{mark} {}\x1b[0m\n",
            text::one_line(text)
        ));
    }
}
