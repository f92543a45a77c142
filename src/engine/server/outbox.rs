//! Whatever is for one client waits here, where updates merge, so a slow client slows nobody else.

use std::sync::Mutex;
use std::time::Duration;

use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::Notify;

use crate::engine::lock;
use crate::error::Result;
use crate::link::frame::{Frame, Update};
use crate::link::wire;
use crate::plan::settings::Limit;

/// Output that comes faster than this is sent in larger frames. A reply does not wait for it.
const OUTPUT_PACE: Duration = Duration::from_millis(8);

#[derive(Default)]
pub struct Outbox {
    mail: Mutex<Mail>,
    filled: Notify,
    got_frame: Notify,
    /// Nothing is sent while this is held.
    sending: tokio::sync::Mutex<()>,
    /// What this client's meter shows: the day's limit in its own config.
    pub day_limit: Mutex<Limit>,
    /// Whose thread it watches, once it watches.
    branch: Mutex<Option<String>>,
}

#[derive(Default)]
struct Mail {
    update: Update,
    frames: Vec<Frame>,
}

impl Outbox {
    pub fn branch(&self) -> Option<String> {
        lock(&self.branch).clone()
    }

    pub fn is_on(&self, branch: &str) -> bool {
        lock(&self.branch).as_deref() == Some(branch)
    }

    pub(super) fn set_branch(&self, branch: &str) {
        *lock(&self.branch) = Some(branch.into());
    }

    pub fn update(&self, change: impl FnOnce(&mut Update)) {
        change(&mut lock(&self.mail).update);
        self.filled.notify_one();
    }

    pub fn send(&self, frame: Frame) {
        lock(&self.mail).frames.push(frame);
        self.got_frame.notify_waiters();
        self.filled.notify_one();
    }

    /// All that is put in meanwhile goes as one update.
    pub async fn hold(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.sending.lock().await
    }

    pub(super) async fn filled(&self) {
        self.filled.notified().await;
    }

    /// Updates go first, so that a reply never overtakes what its command caused.
    pub(super) async fn flush(&self, writer: &mut OwnedWriteHalf) -> Result<()> {
        let got_frame = self.got_frame.notified();
        let Mail { update, frames } = {
            let _sending = self.hold().await;
            std::mem::take(&mut *lock(&self.mail))
        };
        let had_output = !update.output.is_empty() || !update.streaming.is_empty();
        if !update.is_empty() {
            wire::send(writer, &Frame::Update(Box::new(update))).await?;
        }
        for frame in frames {
            wire::send(writer, &frame).await?;
        }
        if had_output {
            let _ = tokio::time::timeout(OUTPUT_PACE, got_frame).await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::net::UnixStream;

    use super::*;
    use crate::link::frame::{Receipt, ReplyDelta};

    #[tokio::test]
    async fn a_reply_ends_the_pause_that_follows_output() {
        let (near, _far) = UnixStream::pair().unwrap();
        let (_, mut writer) = near.into_split();
        writer.writable().await.unwrap();
        let outbox = Outbox::default();
        outbox.update(|update| update.streaming = ReplyDelta::start_over("Words"));

        // No timer can fire, as the runtime's one thread is here throughout.
        let mut flush = std::pin::pin!(outbox.flush(&mut writer));
        assert!((&mut flush).now_or_never().is_none());
        let result = Ok(Receipt::default());
        outbox.send(Frame::Reply { id: 1, result });
        assert_eq!(flush.now_or_never(), Some(Ok(())));
    }
}
