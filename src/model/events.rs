//! Cuts a stream of server-sent events into their data. Each byte is looked at once, however the stream is split, and
//! a stream that passes a limit ends there. eventsource-stream and sse-stream are not used, as they don't limit an
//! event's size.

const MAX_EVENT_BYTES: usize = 16 << 20;
const MAX_STREAM_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Events {
    line: Vec<u8>,
    data: String,
    after_return: bool,
    received: usize,
}

impl Events {
    /// Takes bytes from `chunk` up to the end of the next event that has data. The error is why the stream is no use.
    pub fn next(&mut self, chunk: &mut &[u8]) -> Result<Option<String>, &'static str> {
        while !chunk.is_empty() {
            let length = chunk
                .iter()
                .position(|byte| b"\r\n".contains(byte))
                .unwrap_or(chunk.len());
            self.line.extend_from_slice(&chunk[..length]);
            self.received += chunk.len().min(length + 1);
            *chunk = &chunk[length..];
            if self.line.len() + self.data.len() > MAX_EVENT_BYTES {
                return Err("it sent an event larger than 16 MB");
            } else if self.received > MAX_STREAM_BYTES {
                return Err("its reply is larger than 64 MB");
            }
            let Some(&end) = chunk.split_off_first() else {
                break;
            };
            let after_return = std::mem::replace(&mut self.after_return, end == b'\r');
            if !self.line.is_empty() {
                let line = str::from_utf8(&self.line).map_err(|_| "it sent no event stream")?;
                if let Some(data) = line.trim_start_matches('\u{feff}').strip_prefix("data:") {
                    self.data.extend([data, "\n"]);
                }
                self.line.clear();
            } else if !(after_return && end == b'\n') {
                let data = std::mem::take(&mut self.data);
                if !data.trim_ascii().is_empty() {
                    return Ok(Some(data));
                }
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all<'a>(chunks: impl Iterator<Item = &'a [u8]>) -> Result<Vec<String>, &'static str> {
        let mut events = Events::default();
        let mut found = Vec::new();
        for mut chunk in chunks {
            while let Some(data) = events.next(&mut chunk)? {
                found.push(data.trim().to_owned());
            }
        }
        Ok(found)
    }

    #[test]
    fn events_are_the_same_wherever_the_stream_is_split() {
        let stream = "\u{feff}\u{feff}data: 한\r\n\r\n: ping\n\nevent: e\r\ndata:a\r\ndata:b\r\rdata:\n\ndata: torn\n";
        for size in 1..=stream.len() {
            assert_eq!(
                all(stream.as_bytes().chunks(size)).unwrap(),
                ["한", "a\nb"],
                "{size}"
            );
        }
    }

    #[test]
    fn an_endless_event_is_refused_at_the_limit() {
        let piece = [b'x'; 4096];
        assert_eq!(
            all(std::iter::repeat(&piece[..])),
            Err("it sent an event larger than 16 MB")
        );
    }

    #[test]
    fn an_endless_reply_is_refused_at_the_limit() {
        let mut events = Events {
            received: MAX_STREAM_BYTES - 4,
            ..Events::default()
        };
        assert_eq!(events.next(&mut &b":\n\n"[..]), Ok(None));
        assert_eq!(
            events.next(&mut &b":\n\n"[..]),
            Err("its reply is larger than 64 MB")
        );
    }
}
