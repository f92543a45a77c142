//! JSON lines on a socket, each within a size limit.

use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};

use super::frame::MAX_FRAME_BYTES;
use crate::error::{Context, Error, Result};

pub struct Reader<R>(FramedRead<R, LinesCodec>);

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(source: R) -> Self {
        Self(FramedRead::new(
            source,
            LinesCodec::new_with_max_length(MAX_FRAME_BYTES),
        ))
    }

    /// `None` once the other end has gone.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        match self.0.next().await {
            Some(Err(LinesCodecError::MaxLineLengthExceeded)) => Err(too_large()),
            Some(line) => {
                serde_json::from_str(&line.context("read a frame")?).context("read a frame")
            }
            None => Ok(None),
        }
    }
}

fn too_large() -> Error {
    Error::refused("a frame between fanout and its engine is larger than 128 MB")
        .hint("Run fewer tasks at a time.")
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value).context("encode a frame")?;
    line.push(b'\n');
    Ok(line)
}

pub async fn send(sink: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) -> Result<()> {
    sink.write_all(&encode(value)?)
        .await
        .context("send a frame")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_endless_frame_is_refused_at_the_limit() {
        let mut reader = Reader(FramedRead::new(
            tokio::io::repeat(b' '),
            LinesCodec::new_with_max_length(1000),
        ));
        assert_eq!(reader.next::<u8>().await, Err(too_large()));
    }
}
