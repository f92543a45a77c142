//! Commands that a worker leaves running, such as a server. They end with its turn, before its work is saved.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use serde::Deserialize;
use serde_with::apply;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::arguments::{Number, Switch};
use super::{ToolResult, Tools};
use crate::agent::PaneEvent;
use crate::model::lenient::or_default;
use crate::process::{Command, End};
use crate::sync::lock;
use crate::text;

const MOST_AT_ONCE: usize = 8;
/// Of the output that has not been read, at least this much of the end is kept.
const KEPT_BYTES: usize = 32 * 1024;
/// How long a call waits for news of a command that it has started, and of one that it reads.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const LATER_WAIT: Duration = Duration::from_secs(10);
/// Output comes in bursts, and a command that fails ends just after its last word.
const BURST: Duration = Duration::from_millis(200);

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub(super) struct Look {
    id: Option<Number>,
    stop: Switch,
}

/// A command's id is its place here, from 1.
#[derive(Default)]
pub struct Background(Mutex<Vec<Started>>);

#[derive(Clone)]
struct Started {
    news: watch::Sender<News>,
    stop: CancellationToken,
}

#[derive(Default)]
struct News {
    unread: String,
    has_gap: bool,
    /// How it ended, once it has.
    end: Option<String>,
}

impl Background {
    /// Returns once all of them, and all their descendants, are gone.
    pub async fn end(&self) {
        let all = std::mem::take(&mut *self.all());
        futures_util::future::join_all(all.iter().map(Started::end)).await;
    }

    fn all(&self) -> MutexGuard<'_, Vec<Started>> {
        lock(&self.0)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        for started in self.all().iter() {
            started.stop.cancel();
        }
    }
}

impl Started {
    fn new(command: Command, stop: CancellationToken) -> Self {
        let started = Self {
            news: watch::Sender::default(),
            stop,
        };
        let Self { news, stop } = started.clone();
        tokio::spawn(async move {
            let keep = |piece: &str| news.send_modify(|news| news.add(piece));
            let end = match command.run(&stop, keep).await.map(|finished| finished.end) {
                Ok(End::Exited(status)) => format!("exit {status}"),
                Ok(End::Cancelled | End::TimedOut) => "Stopped.".into(),
                Err(error) => error.full(),
            };
            news.send_modify(|news| news.end = Some(end));
        });
        started
    }

    async fn until(&self, holds: impl FnMut(&News) -> bool) {
        let _ = self.news.subscribe().wait_for(holds).await;
    }

    async fn end(&self) {
        self.stop.cancel();
        self.until(|news| news.end.is_some()).await;
    }

    fn is_running(&self) -> bool {
        self.news.borrow().end.is_none()
    }
}

impl News {
    fn add(&mut self, piece: &str) {
        self.unread += piece;
        if self.unread.len() > 2 * KEPT_BYTES {
            self.unread = text::tail(&self.unread, KEPT_BYTES).to_owned();
            self.has_gap = true;
        }
    }
}

impl Tools<'_> {
    pub(super) async fn start_in_background(&self, script: &str) -> ToolResult {
        let (id, started) = {
            let mut all = self.assignment.background.all();
            if all.iter().filter(|started| started.is_running()).count() >= MOST_AT_ONCE {
                return Err(format!(
                    "{MOST_AT_ONCE} background commands are running. Stop one first."
                ));
            }
            // It outlives a wait for the provider, which cancels only the driver.
            let command = self.assignment.launcher.shell(script);
            let started = Started::new(command, CancellationToken::new());
            all.push(started.clone());
            (all.len(), started)
        };
        Ok(self.report_on(id, &started, FIRST_WAIT).await)
    }

    pub(super) async fn look_at_background(&self, look: Look) -> ToolResult {
        let Some(Number(id)) = look.id else {
            return Err("`id` is required, as the number that shell gave.".into());
        };
        let started = self
            .assignment
            .background
            .all()
            .get(id.wrapping_sub(1))
            .cloned();
        let started = started.ok_or_else(|| {
            format!(
                "There is no background command {id}. All end with your turn, so start it again."
            )
        })?;
        if look.stop.0 {
            started.end().await;
        }
        Ok(self.report_on(id, &started, LATER_WAIT).await)
    }

    async fn report_on(&self, id: usize, started: &Started, wait: Duration) -> String {
        let news = async {
            let any = started.until(|news| !news.unread.is_empty() || news.end.is_some());
            let _ = tokio::time::timeout(wait, any).await;
            let _ = tokio::time::timeout(BURST, started.until(|news| news.end.is_some())).await;
        };
        self.host.cancel.run_until_cancelled(news).await;

        let mut read = News::default();
        started.news.send_modify(|news| {
            read = std::mem::take(news);
            news.end.clone_from(&read.end);
        });
        self.host.show(PaneEvent::Output(&read.unread));

        let whole = text::plain(&read.unread);
        let output = text::tail(&whole, self.room / 3);
        let mut lines = Vec::new();
        if read.has_gap || output.len() < whole.len() {
            lines.push("[… earlier output is left out …]".to_owned());
        }
        if !output.trim().is_empty() {
            lines.push(output.trim_end().to_owned());
        }
        lines.push(match read.end {
            Some(end) => format!("[{end}]"),
            None => format!("[Background command {id} is running.]"),
        });
        lines.join("\n")
    }
}
