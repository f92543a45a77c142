//! One side of the link to a runner. Each line is the message of one frame, and the whole is also read as raw frames.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::hosts::protocol::{Order, Report};
use crate::hosts::wire::{MESSAGE, Wire};

pub fn run(input: &[u8]) -> bool {
    let lines: Vec<_> = input.split_inclusive(|byte| *byte == b'\n').collect();
    let mut frames = Vec::new();
    for line in &lines {
        frames.push(MESSAGE);
        frames.extend((line.len() as u32).to_be_bytes());
        frames.extend_from_slice(line);
    }
    super::block_on(async {
        messages::<Report>(input).await;
        messages::<Order>(&frames).await == lines.len()
            || messages::<Report>(&frames).await == lines.len()
    })
}

/// How many are read before the link ends. Each must read back when it is sent on.
async fn messages<T: DeserializeOwned + Serialize>(frames: &[u8]) -> usize {
    let (_, pump) = Wire::new(std::env::temp_dir());
    let mut count = 0;
    let take = |message: T| {
        let json = serde_json::to_vec(&message).unwrap();
        assert!(serde_json::from_slice::<T>(&json).is_ok());
        count += 1;
    };
    let timeout = Duration::from_secs(60);
    pump.run(frames, tokio::io::sink(), timeout, take).await;
    count
}
