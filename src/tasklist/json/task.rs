//! One task, subtask or story of a JSON list.

use super::object::{Object, Value};
use crate::error::{Error, Result};
use crate::plan::packet::{List, Packet};
use crate::tasklist::document::{Document, Edit};
use crate::tasklist::fields::Item;
use crate::tasklist::mentions::Mentions;
use crate::tasklist::status::{self, Status};
use crate::tasklist::{commands, inline, paths};
use crate::text;

/// Ralph's name for a status, and those of lists like it.
pub const FLAGS: &str = "passes done completed";
pub const DEPENDENCIES: &str = "dependencies dependson";

pub struct Task<'a> {
    pub object: Object<'a>,
    /// As the list's own dependencies name it: "3", "3.1" or "US-002".
    pub id: String,
    /// With no id and no `after` yet.
    pub packet: Packet,
    pub mentions: Option<Mentions>,
    pub needs: Vec<String>,
    pub status: Status,
    pub tick: Vec<Edit>,
}

impl<'a> Task<'a> {
    /// `new_status` is the field that a tick adds to a task that has none.
    pub fn read(document: &Document, value: Value<'a>, new_status: &str) -> Result<Self> {
        let object = value.object()?;
        let description = object.texts("description goal")?.join("\n");
        let title = object.text("title name")?;
        let title = title.as_deref().or(description.lines().next());
        let Some(title) = title.map(text::one_line).filter(|title| !title.is_empty()) else {
            return Err(Error::refused("this task has no title or description")
                .hint("Give it a \"title\".")
                .at(value.place()));
        };

        let mut said = vec![title.clone()];
        said.extend(Some(description).filter(|more| !more.is_empty() && *more != title));
        said.extend(object.texts("details implementationapproach")?);
        let mut packet = Packet {
            goal: said.join("\n\n"),
            title: Some(title.clone()),
            done: List(object.texts("acceptancecriteria steps")?),
            verify: List(object.texts("verify")?),
            rules: List(object.texts("rules technicalconstraints")?),
            notes: List(object.texts("notes codebasepatterns")?),
            profile: object.text("profile")?,
            preset: object.text("preset")?,
            ..Packet::default()
        };
        for strategy in object.texts("teststrategy")? {
            // It is mostly prose, which may well begin with a program's name.
            match commands::in_item(&Item::Text(strategy.clone())) {
                (checks, None) if strategy.contains('`') => packet.verify.0.extend(checks),
                _ => packet.done.0.push(strategy),
            }
        }
        add_files(&object, &mut packet)?;
        let mentions = packet.write.is_empty().then(|| Mentions {
            lines: outside_code_blocks(&packet.goal),
            inherited: Vec::new(),
        });

        let (status, tick) = status_of(document, &object, new_status)?;
        Ok(Self {
            id: object.text("id")?.unwrap_or_else(|| inline::slug(&title)),
            needs: object.texts(DEPENDENCIES)?,
            object,
            packet,
            mentions,
            status,
            tick,
        })
    }

    /// All that it says, for its subtasks.
    pub fn instructions(&self) -> String {
        let packet = &self.packet;
        let lists = [&packet.notes, &packet.done, &packet.verify];
        let more = lists.into_iter().flat_map(|list| list.iter());
        more.fold(packet.goal.clone(), |all, part| all + "\n" + part)
    }
}

/// An entry is a path, or as in Task Master's `relevantFiles` an object with a path and an action.
fn add_files(object: &Object, packet: &mut Packet) -> Result<()> {
    let mut write = Vec::new();
    for entry in object.items("files write relevantfiles") {
        let Ok(file) = entry.object() else {
            write.push(entry.text()?);
            continue;
        };
        match file.text("action")?.as_deref() {
            Some("reference") => packet.read.0.extend(file.text("path")?),
            _ => write.extend(file.text("path")?),
        }
    }
    write.retain(|path| !path.is_empty());
    packet.write = List(paths::unique(write));
    Ok(())
}

fn outside_code_blocks(text: &str) -> Vec<String> {
    let prose = text.split("```").step_by(2).flat_map(str::lines);
    prose.map(String::from).collect()
}

/// Where a task says it twice, done wins, then held.
fn status_of(
    document: &Document,
    object: &Object,
    new_status: &str,
) -> Result<(Status, Vec<Edit>)> {
    let words = object
        .all("status")
        .into_iter()
        .map(|value| (value, "\"done\""));
    let is_flag = |value: &Value| !value.raw.starts_with(['[', '{']);
    let flags = object.all(FLAGS).into_iter().filter(is_flag);

    let mut status = Status::Open;
    let mut tick = Vec::new();
    for (value, done) in words.chain(flags.map(|value| (value, "true"))) {
        let said = match value.raw {
            "null" | "0" => Status::Open,
            _ => status::named(&value.text()?),
        };
        if said == Status::Done || status == Status::Open {
            status = said;
        }
        tick.push(document.replace(value.raw, done));
    }
    if tick.is_empty()
        && let Some((_, first)) = object.fields.first()
    {
        tick.push(document.append(first.raw, &format!(", {new_status}")));
    }
    Ok((status, tick))
}
