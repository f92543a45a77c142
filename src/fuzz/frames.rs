//! One side of a connection to the engine: each line is read as a client's and as the engine's.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::link::Board;
use crate::link::frame::{
    Call, Command, Frame, Greeting, Hello, PANE_BYTES, Submission, Tasks, Update,
};
use crate::link::wire::{self, Reader};
use crate::plan::file;

pub fn run(input: &[u8]) -> bool {
    super::block_on(async {
        let (calls, frames) = (
            side::<Hello, Call>(input).await,
            side::<Greeting, Frame>(input).await,
        );
        calls.iter().for_each(|call| validate(&call.command));
        let accepted =
            calls.len() + frames.len() + 1 == input.iter().filter(|byte| **byte == b'\n').count();
        merge(frames);
        accepted
    })
}

/// The frames after the first, up to one that is refused. Each must be one line that reads back when it is sent on.
async fn side<First: DeserializeOwned, T: DeserializeOwned + Serialize>(input: &[u8]) -> Vec<T> {
    let (mut reader, mut all) = (Reader::new(input), Vec::new());
    if !matches!(reader.next::<First>().await, Ok(Some(_))) {
        return all;
    }
    while let Ok(Some(frame)) = reader.next::<T>().await {
        let line = wire::encode(&frame).unwrap();
        assert_eq!(
            line.iter().position(|byte| *byte == b'\n'),
            Some(line.len() - 1)
        );
        assert!(
            matches!(Reader::new(&line[..]).next::<T>().await, Ok(Some(_))),
            "it can't be read back"
        );
        all.push(frame);
    }
    all
}

fn validate(command: &Command) {
    if let Command::Submit(Submission {
        tasks: Tasks::Given(plan),
        ..
    })
    | Command::Amend {
        plan: Some(plan), ..
    } = command
        && let Ok(tasks) = file::expand(&plan.tasks, &["a".into()], |_| false)
    {
        super::scopes::sound(&tasks.iter().map(|task| &task.packet).collect::<Vec<_>>());
    }
}

/// A slow client, whose updates are merged, must end with the same board as a quick one.
fn merge(frames: Vec<Frame>) {
    let (mut quick, mut slow, mut merged) = (Board::default(), Board::default(), Update::default());
    for frame in frames {
        if let Frame::Update(mut update) = frame {
            merged.merge(update.as_ref().clone());
            quick.absorb(&mut update);
        }
    }
    assert!(
        merged
            .output
            .values()
            .all(|pane| pane.len() <= 2 * PANE_BYTES)
    );
    slow.absorb(&mut merged);
    assert!(quick.summary == slow.summary && quick.plan().eq(slow.plan()));
}
