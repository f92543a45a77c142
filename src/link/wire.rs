//! JSON lines on a socket, each within a size limit.

use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::codec::{FramedRead, LinesCodec};

use super::frame::MAX_FRAME_BYTES;
use crate::error::{Context, Result};

pub struct Reader<R>(FramedRead<R, LinesCodec>);

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(source: R) -> Self {
        Self(FramedRead::new(source, LinesCodec::new_with_max_length(MAX_FRAME_BYTES)))
    }

    /// `None` once the other end has gone.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let Some(line) = self.0.next().await.transpose().context("read a frame")? else { return Ok(None) };
        serde_json::from_str(&line).context("read a frame")
    }
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value).context("encode a frame")?;
    line.push(b'\n');
    Ok(line)
}

pub async fn send(sink: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) -> Result<()> {
    sink.write_all(&encode(value)?).await.context("send a frame")
}
