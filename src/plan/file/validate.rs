//! The validation that every batch passes, whoever wrote it.

use std::collections::BTreeSet;

use super::{Expanded, Problem, start_order};
use crate::error::Error;
use crate::plan::packet::{Kind, Packet};
use crate::plan::scope::Scope;
use crate::text;

pub(super) const MAX_ID_BYTES: usize = 100;

/// Below the system's limit on one argument.
const MAX_COMMAND_BYTES: usize = 100_000;

const MAX_SCOPE_ENTRIES: usize = 1_000;

pub(super) fn is_id_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

pub fn bad_command(command: &str) -> Option<Error> {
    let why = match command {
        _ if command.trim().is_empty() => "is empty",
        _ if command.contains('\0') => "holds a NUL character",
        _ if command.len() > MAX_COMMAND_BYTES => "is longer than 100 kB",
        _ => return None,
    };
    Some(
        Error::refused(format!("a command {why}"))
            .hint("Write one shell command, or call a script."),
    )
}

pub(super) fn validate(tasks: &[Expanded], known: impl Fn(&str) -> bool) -> Result<(), Problem> {
    let mut ids = BTreeSet::new();
    for Expanded { index, packet, .. } in tasks {
        validate_one(packet).map_err(|(key, error)| Problem::new(*index, key, error))?;
        if !ids.insert(packet.id.as_str()) {
            let error = Error::refused(format!("the id `{}` is repeated", packet.id))
                .hint("Give each task its own id.");
            return Err(Problem::new(*index, "id", error));
        }
    }
    for Expanded { index, packet, .. } in tasks {
        if let Some(missing) = packet
            .after
            .iter()
            .find(|id| !ids.contains(id.as_str()) && !known(id))
        {
            let message = format!(
                "task `{}` is after `{}`, which is no task",
                packet.id,
                text::visible(missing)
            );
            let hint =
                match text::nearest(missing, ids.iter().copied().filter(|id| *id != packet.id)) {
                    Some(nearest) => format!("Did you mean `{nearest}`?"),
                    None => "Add that task, or take it out of `after`.".into(),
                };
            return Err(Problem::new(
                *index,
                "after",
                Error::refused(message).hint(hint),
            ));
        }
    }
    let packets: Vec<_> = tasks.iter().map(|task| &task.packet).collect();
    start_order(&packets).map(drop).map_err(|cycle| {
        let names: Vec<_> = cycle
            .iter()
            .chain(&cycle[..1])
            .map(|at| packets[*at].id.as_str())
            .collect();
        let error = Error::refused(format!(
            "the dependencies form a cycle: {}",
            text::clip(&names.join(" -> "), 500)
        ));
        Problem::new(
            tasks[cycle[0]].index,
            "after",
            error.hint("Take one of them out of `after`."),
        )
    })
}

fn validate_one(packet: &Packet) -> Result<(), (&'static str, Error)> {
    let id = text::visible(&text::clip(&packet.id, MAX_ID_BYTES));
    let refuse = |key, what: &str, hint: &str| {
        Err((
            key,
            Error::refused(format!("task `{id}` {what}")).hint(hint),
        ))
    };
    if packet.id.is_empty() || packet.id.len() > MAX_ID_BYTES || !packet.id.chars().all(is_id_char)
    {
        return refuse(
            "id",
            "has a bad id",
            "Use 1 to 100 letters, digits, '.', '_' or '-'.",
        );
    }
    if packet.goal.trim().is_empty() {
        return refuse("goal", "has an empty goal", "Say what the task must do.");
    }
    let read_paths = packet
        .read
        .iter()
        .map(|entry| entry.replace(['{', '}'], ""))
        .collect();
    for (key, entries) in [
        ("write", &packet.write),
        ("updates", &packet.updates),
        ("read", &read_paths),
    ] {
        if entries.len() > MAX_SCOPE_ENTRIES {
            return refuse(
                key,
                &format!("has over {MAX_SCOPE_ENTRIES} `{key}` entries"),
                "Name directories or globs.",
            );
        }
        if let Err(why) = Scope::parse(entries.iter()) {
            return refuse(
                key,
                &format!("has a bad `{key}` entry: {why}"),
                "Name a file, directory or glob.",
            );
        }
    }
    let run = packet.run.iter().map(|command| ("run", command));
    for (key, command) in run.chain(packet.verify.iter().map(|command| ("verify", command))) {
        if let Some(error) = bad_command(command) {
            return Err((key, error));
        }
    }
    if let Some(replaced) = &packet.replaces {
        if *replaced == packet.id {
            return refuse(
                "replaces",
                "replaces itself",
                "Give it a new id, or change the task with `fanout amend`.",
            );
        } else if packet.after.contains(replaced) {
            return refuse(
                "after",
                "is after the task that it replaces",
                "Take that one out of `after`.",
            );
        }
    }
    if packet.kind == Kind::Explore && !packet.write.is_empty() {
        return refuse(
            "write",
            "explores, so it can't write",
            "Remove `write`, or `kind = \"explore\"`.",
        );
    }
    Ok(())
}
