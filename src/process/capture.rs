//! A command's output on its way to the log and into memory. Neither grows without bound.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use crate::error::{Context, Result};

/// How much of the start and of the end of a command's output is kept in memory.
const KEPT_BYTES: usize = 32 * 1024;
/// A log file stops growing here, so that a command that prints for ever can't fill the disk.
pub const LOG_BYTES: u64 = 256 * 1024 * 1024;

#[derive(Default)]
pub(super) struct Capture {
    log: Option<File>,
    total: u64,
    head: String,
    tail: String,
    skipped: bool,
    /// The first bytes of a character whose rest has not come yet.
    partial: Vec<u8>,
}

impl Capture {
    pub fn new(log: Option<&Path>) -> Result<Self> {
        let mut capture = Self::default();
        if let Some(path) = log {
            let opened = File::options().create(true).append(true).open(path);
            capture.log = Some(opened.context(format_args!("open {}", path.display()))?);
        }
        Ok(capture)
    }

    /// Gives the text that these bytes complete.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.total += bytes.len() as u64;
        if let Some(log) = &mut self.log
            && (self.total > LOG_BYTES || log.write_all(bytes).is_err())
        {
            let _ = log.write_all(b"\n[fanout: the log was cut here]\n");
            self.log = None;
        }

        self.partial.extend_from_slice(bytes);
        let last_chunk = self.partial.utf8_chunks().last();
        let unfinished = last_chunk.map_or(0, |chunk| chunk.invalid().len());
        let rest = self.partial.split_off(self.partial.len() - unfinished);
        let text = String::from_utf8_lossy(&self.partial).into_owned();
        self.partial = rest;

        if self.head.len() < KEPT_BYTES {
            self.head.push_str(&text);
        } else {
            self.tail.push_str(&text);
        }
        if self.tail.len() > 2 * KEPT_BYTES {
            let start = self.tail.ceil_char_boundary(self.tail.len() - KEPT_BYTES);
            self.tail.drain(..start);
            self.skipped = true;
        }
        text
    }

    pub fn text(&self) -> String {
        let gap = if self.skipped { "\n[…]\n" } else { "" };
        format!("{}{gap}{}", self.head, self.tail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_output_fills_neither_the_log_nor_memory() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut capture = Capture {
            total: LOG_BYTES - 6,
            ..Capture::new(Some(log.path())).unwrap()
        };
        capture.push(b"first\n");
        for _ in 0..1000 {
            capture.push(&[b'x'; 1000]);
        }
        assert_eq!(capture.push(b"last\n"), "last\n");
        assert_eq!(
            std::fs::read_to_string(log.path()).unwrap(),
            "first\n\n[fanout: the log was cut here]\n"
        );
        let kept = capture.text();
        assert!(kept.starts_with("first\n") && kept.ends_with("last\n") && kept.contains("[…]"));
        assert!(
            (2 * KEPT_BYTES..4 * KEPT_BYTES).contains(&kept.len()),
            "{}",
            kept.len()
        );
    }
}
