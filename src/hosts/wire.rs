//! Messages, files and heartbeats on one pair of byte streams. Both ends use it.
//!
//! A frame is a kind, a length and that many bytes. A file goes in small pieces, one at a time, so that no message or
//! heartbeat waits behind it. A frozen machine or a cut cable closes nothing, so silence is what counts as the end.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};

use super::lock;
use crate::error::{Context, Error, Result};

pub const MESSAGE: u8 = b'M';
const PIECE: u8 = b'F';
const HEARTBEAT: u8 = b'H';
const MAX_FRAME_BYTES: usize = 128 << 20;
const PIECE_BYTES: u64 = 64 << 10;
const HEARTBEATS_A_TIMEOUT: u32 = 6;
/// With more than this unsent, the link can't keep up.
const CONGESTED_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId(u64);

/// A frame, and whom to tell once it is written.
type Outgoing = (Vec<u8>, Option<oneshot::Sender<()>>);

pub struct Wire {
    outgoing: mpsc::UnboundedSender<Outgoing>,
    unsent_bytes: AtomicUsize,
    last_file: AtomicU64,
    /// They have no names, so a kill leaves none behind.
    received: Mutex<HashMap<FileId, File>>,
    folder: PathBuf,
}

/// Moves a wire's frames. It writes files, so it needs a thread of its own.
pub struct Pump {
    wire: Arc<Wire>,
    outgoing: mpsc::UnboundedReceiver<Outgoing>,
}

impl Wire {
    /// The files that come are kept in `folder`.
    pub fn new(folder: PathBuf) -> (Arc<Self>, Pump) {
        let (sender, outgoing) = mpsc::unbounded_channel();
        let wire = Arc::new(Self {
            outgoing: sender,
            unsent_bytes: AtomicUsize::new(0),
            last_file: AtomicU64::new(0),
            received: Mutex::default(),
            folder,
        });
        (wire.clone(), Pump { wire, outgoing })
    }

    /// Messages arrive in order, or the wire ends.
    pub fn send(&self, message: &impl Serialize) {
        let json = serde_json::to_vec(message).expect("a message is JSON");
        self.queue(MESSAGE, &json, None);
    }

    /// A message that is sent afterwards finds the whole file there.
    pub async fn send_file(&self, file: File) -> Result<FileId> {
        let id = self.last_file.fetch_add(1, Relaxed);
        loop {
            let mut piece = id.to_be_bytes().to_vec();
            let read = (&file).take(PIECE_BYTES).read_to_end(&mut piece);
            let read = read.context("read a file for a host")?;
            let (written, is_written) = oneshot::channel();
            self.queue(PIECE, &piece, Some(written));
            is_written.await.map_err(|_| closed())?;
            if (read as u64) < PIECE_BYTES {
                return Ok(FileId(id));
            }
        }
    }

    pub fn take_file(&self, id: FileId) -> Result<File> {
        let file = lock(&self.received).remove(&id);
        let mut file = file.ok_or_else(|| Error::new("a file that was announced never came"))?;
        file.rewind().context("read a file that was sent")?;
        Ok(file)
    }

    pub fn has_ended(&self) -> bool {
        self.outgoing.is_closed()
    }

    pub fn is_congested(&self) -> bool {
        self.unsent_bytes.load(Relaxed) > CONGESTED_BYTES
    }

    fn queue(&self, kind: u8, content: &[u8], written: Option<oneshot::Sender<()>>) {
        let length = u32::try_from(content.len()).unwrap_or(u32::MAX);
        let frame = [&[kind][..], &length.to_be_bytes(), content].concat();
        self.unsent_bytes.fetch_add(frame.len(), Relaxed);
        let _ = self.outgoing.send((frame, written));
    }

    fn keep_piece(&self, frame: &[u8]) -> Result<()> {
        let (id, bytes) = frame.split_first_chunk().ok_or_else(garbled)?;
        let keep = || match lock(&self.received).entry(FileId(u64::from_be_bytes(*id))) {
            Entry::Occupied(mut file) => file.get_mut().write_all(bytes),
            Entry::Vacant(place) => place
                .insert(tempfile::tempfile_in(&self.folder)?)
                .write_all(bytes),
        };
        keep().context(format_args!("write to {}", self.folder.display()))
    }
}

impl Pump {
    /// Gives each message to `take`, until the wire ends. Says why it did.
    pub async fn run<T: DeserializeOwned>(
        mut self,
        source: impl AsyncRead + Unpin,
        mut sink: impl AsyncWrite + Unpin,
        timeout: Duration,
        take: impl FnMut(T),
    ) -> Error {
        let wire = &*self.wire;
        let has_heard = AtomicBool::new(false);
        let write = async {
            while let Some((frame, written)) = self.outgoing.recv().await {
                if sink.write_all(&frame).await.is_err() || sink.flush().await.is_err() {
                    break;
                }
                wire.unsent_bytes.fetch_sub(frame.len(), Relaxed);
                if let Some(written) = written {
                    let _ = written.send(());
                }
            }
            closed()
        };
        // Beats are counted and not timed, so a machine that has slept blames nobody for that.
        let watch = async {
            let mut missed = 0;
            while missed < HEARTBEATS_A_TIMEOUT {
                wire.queue(HEARTBEAT, &[], None);
                tokio::time::sleep(timeout / HEARTBEATS_A_TIMEOUT).await;
                missed += 1;
                if has_heard.swap(false, Relaxed) {
                    missed = 0;
                }
            }
            Error::new(format!("it was silent for {} s", timeout.as_secs()))
        };
        tokio::select! {
            Err(why) = read(wire, source, &has_heard, take) => why,
            why = write => why,
            why = watch => why,
        }
    }
}

async fn read<T: DeserializeOwned>(
    wire: &Wire,
    mut source: impl AsyncRead + Unpin,
    has_heard: &AtomicBool,
    mut take: impl FnMut(T),
) -> Result<()> {
    loop {
        let kind = source.read_u8().await.map_err(|_| closed())?;
        if ![MESSAGE, PIECE, HEARTBEAT].contains(&kind) {
            return Err(garbled());
        }
        let length = source.read_u32().await.map_err(|_| closed())? as usize;
        if length > MAX_FRAME_BYTES {
            return Err(garbled());
        }
        has_heard.store(true, Relaxed);

        let mut frame = vec![0; length];
        for part in frame.chunks_mut(4096) {
            source.read_exact(part).await.map_err(|_| closed())?;
            has_heard.store(true, Relaxed);
        }
        match kind {
            MESSAGE => take(serde_json::from_slice(&frame).map_err(|_| garbled())?),
            PIECE => wire.keep_piece(&frame)?,
            _ => {}
        }
    }
}

pub fn closed() -> Error {
    Error::new("the connection closed")
}

fn garbled() -> Error {
    Error::new("it sent what this fanout can't read").hint(
        "The launcher must pass bytes on unchanged, with no terminal, to the same build of fanout.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(60);

    #[tokio::test]
    async fn a_message_overtakes_a_file_and_the_file_arrives_whole() {
        let (near, far) = tokio::io::duplex(1024);
        let ((near_source, near_sink), (far_source, far_sink)) =
            (tokio::io::split(near), tokio::io::split(far));
        let (sender, senders_pump) = Wire::new(std::env::temp_dir());
        let (receiver, receivers_pump) = Wire::new(std::env::temp_dir());
        let (heard, mut messages) = mpsc::unbounded_channel();
        tokio::spawn(senders_pump.run(near_source, near_sink, TIMEOUT, |_: ()| {}));
        let take = move |message: Option<FileId>| heard.send(message).unwrap();
        tokio::spawn(receivers_pump.run(far_source, far_sink, TIMEOUT, take));

        let content: Vec<u8> = (0..PIECE_BYTES * 8).map(|n| (n % 251) as u8).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&content)
            .and_then(|()| file.rewind())
            .unwrap();
        let mut sending = Box::pin(sender.send_file(file));
        assert!(futures_util::FutureExt::now_or_never(&mut sending).is_none());
        sender.send(&None::<FileId>);
        assert_eq!(messages.recv().await, Some(None));

        sender.send(&Some(sending.await.unwrap()));
        let id = messages.recv().await.flatten().unwrap();
        let mut arrived = Vec::new();
        receiver
            .take_file(id)
            .unwrap()
            .read_to_end(&mut arrived)
            .unwrap();
        assert!(arrived == content);
    }

    #[tokio::test]
    async fn noise_a_huge_frame_an_end_and_silence_each_end_the_wire() {
        let end = async |source: Box<dyn AsyncRead + Unpin>, timeout| {
            let (_wire, pump) = Wire::new(std::env::temp_dir());
            pump.run(source, tokio::io::sink(), timeout, |_: u8| {})
                .await
        };
        for noise in [
            &b"Welcome!\r\n"[..],
            b"M\xff\xff\xff\xff",
            b"M\0\0\0\x01x",
            b"F\0\0\0\0",
        ] {
            assert_eq!(end(Box::new(noise), TIMEOUT).await, garbled());
        }
        assert_eq!(
            end(Box::new(&b"M\0\0\0\x017M\0\0"[..]), TIMEOUT).await,
            closed()
        );
        let (_silent, source) = tokio::io::duplex(1);
        let why = end(Box::new(source), Duration::from_millis(30)).await;
        assert!(why.message.contains("silent"), "{why}");
    }
}
