//! A task list as a draft, whose tasks may have no scope yet.

use std::collections::BTreeMap;

use super::{Draft, Intake, Mark};
use crate::error::Result;
use crate::git::{Presence, TaskName};
use crate::plan::batch::Listing;
use crate::plan::file::{PlanFile, Problem};
use crate::plan::id::digest;
use crate::plan::packet::Packet;
use crate::store::plan_text::PlanText;
use crate::tasklist::{Entry, Files, Status, TaskList};
use crate::text;

pub fn read(text: &PlanText) -> Result<TaskList> {
    let files: Vec<_> = text
        .files
        .iter()
        .map(|file| (file.name.clone(), file.text.clone().into_bytes()))
        .collect();
    TaskList::read(&text.name, &files)
}

/// Stays the same whichever other tasks are ticked.
pub fn wording(entry: &Entry) -> String {
    digest(serde_json::json!(entry.packet).to_string())[..16].to_owned()
}

pub fn draft(intake: &mut Intake, text: &PlanText, asked: &[String], again: bool) -> Result<Draft> {
    let list = read(text)?;
    let only = list
        .within_tag(asked, text.current_tag.as_deref())
        .map_err(|error| error.at(&text.name))?;
    let selection = list.select(&only, |_| again)?;
    let whole_tag = only.first().filter(|_| asked.is_empty());
    // The other tags are other lists.
    let (_, listed) = list.covered_by(whole_tag.map_or(&[], std::slice::from_ref))?;
    let inside = |path: &std::path::Path| {
        Some(
            path.strip_prefix(&intake.repo.checkout)
                .ok()?
                .to_str()?
                .to_owned(),
        )
    };
    let path = inside(&text.path).map(|path| if path.is_empty() { ".".into() } else { path });
    let listing = Listing {
        path: path.unwrap_or_else(|| text.path.display().to_string()),
        only: only.clone(),
    };

    let files: BTreeMap<_, _> = text
        .files
        .iter()
        .map(|file| (&file.name, inside(&file.path)))
        .collect();
    let wordings: BTreeMap<_, _> = list
        .entries
        .iter()
        .map(|entry| (&entry.packet.id, wording(entry)))
        .collect();
    let mark = |entry: &Entry| Mark {
        hash: Some(entry.packet.hash()),
        list: files.get(&entry.file).cloned().flatten(),
        wording: wordings.get(&entry.packet.id).cloned(),
        mentions: entry.mentions.clone(),
        ..Mark::default()
    };
    let marks = selection.entries.iter().map(mark).collect();

    let ticked: Vec<_> = listed
        .iter()
        .map(|at| &list.entries[*at])
        .filter(|entry| entry.status == Status::Done)
        .collect();
    let warnings = &mut intake.header.warnings;
    for entry in &ticked {
        let id = &entry.packet.id;
        let name = TaskName::new(id, entry.packet.hash());
        if !again && let Presence::Reverted(slice, _) = intake.history.slices.find(&name) {
            warnings.push(format!(
                "{}: task `{id}` is ticked, but its slice {} was reverted. Untick it to have it redone.",
                entry.place(),
                slice.short()
            ));
        }
    }
    warnings.extend(list.warnings.iter().cloned());
    warnings.extend(selection.left_out.iter().cloned());
    warnings.extend(whole_tag.and_then(|tag| list.other_tags(tag)));
    intake.header.listing = Some(listing);

    let mut nothing = None;
    if selection.entries.is_empty() {
        let among = if asked.is_empty() {
            ""
        } else {
            " among those named"
        };
        let all = text::count(listed.len(), "task");
        let held = match selection.left_out.len() {
            0 => String::new(),
            held => format!(", and {held} left out as blocked or deferred"),
        };
        nothing = Some(format!(
            "{} has no open task{among}: {} of {all} done{held}.",
            text.name,
            ticked.len()
        ));
    }

    let places: Vec<_> = selection
        .entries
        .iter()
        .map(|entry| entry.place())
        .collect();
    let place = Box::new(move |problem: Problem| match problem.place {
        Some((index, _)) => problem.error.at(&places[index]),
        None => problem.error,
    });
    let plan = PlanFile {
        tasks: selection
            .entries
            .into_iter()
            .map(|entry| entry.packet)
            .collect(),
        ..PlanFile::default()
    };
    Ok(Draft {
        marks,
        place,
        unscoped: true,
        again,
        nothing,
        ..Draft::given(plan)
    })
}

/// Gives each task with no scope label the paths that it mentions. Its hash stays that of its wording.
pub async fn scope_by_mentions(intake: &Intake, draft: &mut Draft) -> Result<()> {
    if draft.marks.iter().all(|mark| mark.mentions.is_none()) {
        return Ok(());
    }
    let paths = intake.unarchived_files().await?;
    let files = Files::new(&paths);
    for (packet, mark) in draft.plan.tasks.iter_mut().zip(&mut draft.marks) {
        if let Some(mentions) = mark.mentions.take() {
            mentions.apply(packet, &files);
        }
    }
    Ok(())
}

/// Fills in the scope, and the checks and reading that the list does not give.
pub fn complete(packet: &mut Packet, offered: &Packet) {
    packet.write.clone_from(&offered.write);
    for (own, offered) in [
        (&mut packet.verify, &offered.verify),
        (&mut packet.read, &offered.read),
    ] {
        if own.is_empty() {
            own.clone_from(offered);
        }
    }
}
