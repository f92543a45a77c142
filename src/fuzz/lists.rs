//! A file, read as a task list in Markdown or JSON, and as a debt log.

use crate::plan::file;
use crate::tasklist::{Entry, Files, Status, TaskList, debt, tick};

const FILE: &str = "TASKS.md";

fn read(bytes: &[u8]) -> Option<TaskList> {
    TaskList::read(FILE, &[(FILE.into(), bytes.to_vec())])
        .inspect_err(|error| assert!(error.is_refused()))
        .ok()
}

pub fn run(input: &[u8]) -> bool {
    let is_log = close(input, "D1");
    let Some(list) = read(input) else {
        return is_log;
    };
    select(&list, &[]);
    // One task an input keeps a run short; the length chooses it.
    let entry = &list.entries[input.len() % list.entries.len()];
    select(&list, std::slice::from_ref(&entry.packet.id));
    if let Some(mentions) = &entry.mentions {
        let paths = ["src/app.py", "文档/说明.md"].map(String::from);
        mentions.apply(&mut entry.packet.clone(), &Files::new(&paths));
    }
    tick_one(input, &list, entry);
    true
}

fn select(list: &TaskList, only: &[String]) {
    let Ok(selection) = list.select(only, |_| false) else {
        return;
    };
    let unfinished = list
        .entries
        .iter()
        .filter(|entry| entry.status != Status::Done)
        .count();
    assert!(
        !only.is_empty() || selection.entries.len() + selection.left_out.len() == unfinished,
        "a task is lost"
    );
    let packets: Vec<_> = selection
        .entries
        .into_iter()
        .map(|entry| entry.packet)
        .collect();
    assert!(
        packets
            .iter()
            .flat_map(|packet| packet.after.iter())
            .all(|id| packets.iter().any(|packet| packet.id == *id))
    );
    if let Ok(tasks) = file::expand(&packets, &[], |_| false) {
        super::scopes::sound(&tasks.iter().map(|task| &task.packet).collect::<Vec<_>>());
    }
}

/// A tick finishes that task, and leaves every task the same task: a changed id or hash would run it again.
fn tick_one(input: &[u8], list: &TaskList, entry: &Entry) {
    let id = &entry.packet.id;
    let Some(ticked) = tick(FILE, input, id, &entry.packet.hash()) else {
        return;
    };
    let after = read(&ticked).expect("a tick broke the list");
    let tasks = |list: &TaskList, ticked: Option<&String>| -> Vec<_> {
        let done = |entry: &Entry| entry.status == Status::Done || Some(&entry.packet.id) == ticked;
        list.entries
            .iter()
            .map(|entry| (entry.packet.id.clone(), entry.packet.hash(), done(entry)))
            .collect()
    };
    assert_eq!(
        tasks(&after, None),
        tasks(list, Some(id)),
        "after ticking {id}"
    );
}

fn close(log: &[u8], id: &str) -> bool {
    let closed = debt::close(log, id);
    assert_eq!(closed.is_some(), debt::quote(log, id).is_some());
    let Some(closed) = closed else { return false };
    assert!(
        debt::close(&closed, id).is_some_and(|again| again == closed),
        "closing twice differs from once"
    );
    true
}
