//! Task Master's `tasks.json` and Ralph's `prd.json`. A tick changes the bytes of a status and no others.
//!
//! Every tag is read, and a run selects one. What is wrong with a task's id or dependencies stops only a run that takes it.

mod object;
mod task;

use std::collections::{BTreeMap, BTreeSet};

use object::{Source, Value};
use task::{DEPENDENCIES, FLAGS, Task};

use super::document::{Document, Edit};
use super::parsed::too_many;
use super::{Entry, Status, TaskList, group, inline, order};
use crate::error::{Error, Result};
use crate::plan::file::MAX_TASKS;
use crate::text;

/// Task Master's default tag, which a file with no tags has too. Its ids need no prefix.
pub const MASTER: &str = "master";
const LISTS: &str = "userstories stories tasks features";
/// The fields that a tick adds where there is no status.
const TASK_DONE: &str = "\"status\": \"done\"";
const STORY_DONE: &str = "\"passes\": true";
const FORMS: &str = "A JSON list is Task Master's, with \"tasks\" at the top or under each tag, or Ralph's, with \
    \"userStories\".";

struct Tickable {
    entry: Entry,
    tick: Vec<Edit>,
}

struct Reader<'a> {
    file: &'a str,
    document: &'a Document,
    tasks: Vec<Tickable>,
    warnings: Vec<String>,
    links: usize,
}

/// A task that is run: one with no subtasks, or a subtask.
struct Leaf<'a> {
    task: Task<'a>,
    /// The id of the task that it is, or is a subtask of.
    top: String,
    /// Set for a subtask, with its parent's dependencies.
    parents_needs: Option<Vec<String>>,
}

pub fn is_json(file: &str, document: &Document) -> bool {
    let opening = document.text().chars().filter(|c| !c.is_whitespace());
    let opening: String = opening.take(3).collect();
    file.to_lowercase().ends_with(".json") || opening.starts_with("{\"") || opening == "[{\""
}

pub fn read(file: &str, document: &Document) -> Result<TaskList> {
    let reader = Reader::read(file, document)?;
    Ok(TaskList {
        entries: reader.tasks.into_iter().map(|task| task.entry).collect(),
        warnings: reader.warnings,
    })
}

pub fn tick(file: &str, document: &Document, id: &str, hash: &str) -> Option<Vec<u8>> {
    let mut tasks = Reader::read(file, document).ok()?.tasks.into_iter();
    let Tickable { entry, tick } = tasks.find(|task| task.entry.packet.id == id)?;
    (entry.status != Status::Done && entry.packet.hash() == hash).then(|| document.edited(tick))
}

fn too_many_links() -> Error {
    Error::refused("the list has too many dependencies").hint("Split it into smaller lists.")
}

/// Whether it is an object with a list of tasks.
fn has_list(value: Value) -> bool {
    let list = value.object().ok().and_then(|object| object.get(LISTS));
    list.is_some_and(|list| list.raw.starts_with('['))
}

/// Each tag counts its tasks from 1, so their ids begin with it.
pub fn id_in(tag: &str, id: &str) -> String {
    match tag {
        MASTER => as_id(id),
        _ => format!("{}-{}", as_id(tag), as_id(id)),
    }
}

fn as_id(name: &str) -> String {
    if name.chars().all(inline::is_id_char) {
        name.to_owned()
    } else {
        inline::slug(name)
    }
}

impl<'a> Reader<'a> {
    fn read(file: &'a str, document: &'a Document) -> Result<Self> {
        let mut reader = Self {
            file,
            document,
            tasks: Vec::new(),
            warnings: Vec::new(),
            links: 0,
        };
        let source = Source::new(file, document.text());
        let root = source.root()?;
        if root.raw.starts_with('[') {
            reader.add_list(root.items(), None, None)?;
        } else if has_list(root) {
            let object = root.object()?;
            reader.add_list(object.items(LISTS), None, object.text("description")?)?;
        } else if let Ok(object) = root.object() {
            for (tag, value) in object.fields {
                if has_list(value) {
                    reader.add_list(value.object()?.items(LISTS), Some(&tag), None)?;
                }
            }
        }
        if reader.tasks.is_empty() {
            let error = Error::refused("nothing here reads as a task").hint(FORMS);
            return Err(error.at(root.place()));
        }
        reader.set_repeated_ids_apart();
        Ok(reader)
    }

    fn add_list(
        &mut self,
        items: Vec<Value>,
        tag: Option<&str>,
        purpose: Option<String>,
    ) -> Result<()> {
        self.make_room(items.len())?;
        let has = |names| {
            let mut objects = items.iter().filter_map(|item| item.object().ok());
            objects.any(|object| object.get(names).is_some())
        };
        let are_stories = has(FLAGS) && !has("subtasks");
        // Ralph takes one story at a time, so a story may rest on any before it.
        let in_turn = are_stories && !has(DEPENDENCIES);
        let new_status = if are_stories { STORY_DONE } else { TASK_DONE };

        let read = |item| Task::read(self.document, item, new_status);
        let mut tasks = items.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        if are_stories {
            tasks.sort_by_cached_key(priority);
        }
        let mut leaves = Vec::new();
        for task in tasks {
            leaves.extend(self.leaves_of(task, leaves.len())?);
        }

        let full_id = |id: &str| id_in(tag.unwrap_or(MASTER), id);
        let mut named = BTreeMap::<String, BTreeSet<String>>::new();
        for Leaf { task, top, .. } in &leaves {
            for name in [&task.id, top] {
                let ids = named.entry(name.clone()).or_default();
                ids.insert(full_id(&task.id));
            }
        }

        let purpose = purpose.map(|purpose| group::note("The list's aim", &purpose, self.file));
        for (at, leaf) in leaves.into_iter().enumerate() {
            let (after, unknown) = leaf.needs(&named);
            self.links += after.len();
            if self.links > order::MAX_LINKS {
                return Err(too_many_links().at(self.file));
            }
            let Leaf { task, top, .. } = leaf;
            let mut packet = task.packet;
            packet.id = full_id(&task.id);
            packet.notes.0.extend(purpose.clone());
            let mut fault = None;
            if task.status != Status::Done {
                packet.after = after.into_iter().filter(|id| *id != packet.id).collect();
                fault = unknown.map(|unknown| super::unknown_dependency(&packet.id, &unknown));
            }
            let entry = Entry {
                file: self.file.to_owned(),
                line: task.object.value.line(),
                status: task.status,
                mentions: task.mentions,
                groups: Vec::from_iter((top != task.id).then(|| full_id(&top))),
                tag: (!are_stories || tag.is_some()).then(|| tag.unwrap_or(MASTER).to_owned()),
                turn: order::Turn {
                    phase: in_turn.then(|| at.to_string()),
                    ..order::Turn::default()
                },
                fault,
                packet,
            };
            self.tasks.push(Tickable {
                entry,
                tick: task.tick,
            });
        }
        Ok(())
    }

    fn make_room(&self, more: usize) -> Result<()> {
        if self.tasks.len() + more > MAX_TASKS {
            return Err(too_many().at(self.file));
        }
        Ok(())
    }

    /// The subtasks of a task stand in its place. The last of them to be ticked ticks it too, as in Task Master.
    fn leaves_of<'t>(&mut self, parent: Task<'t>, earlier: usize) -> Result<Vec<Leaf<'t>>> {
        let items = parent.object.items("subtasks");
        self.make_room(earlier + items.len().max(1))?;
        if items.is_empty() {
            return Ok(vec![Leaf {
                top: parent.id.clone(),
                task: parent,
                parents_needs: None,
            }]);
        }

        let read = |item| Task::read(self.document, item, TASK_DONE);
        let subtasks = items.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        let unfinished = subtasks.iter().filter(|task| task.status != Status::Done);
        let unfinished = unfinished.count();
        if unfinished == 0 && parent.status == Status::Open {
            self.warnings.push(format!(
                "{}: task `{}` is open, but all its subtasks are done, so it is taken as done",
                parent.object.value.place(),
                text::visible(&parent.id)
            ));
        }

        let note = group::note(group::PART_OF, &parent.instructions(), self.file);
        let leaf = |mut task: Task<'t>| {
            if !task.id.starts_with(&format!("{}.", parent.id)) {
                task.id = format!("{}.{}", parent.id, task.id);
            }
            match &parent.status {
                Status::Done => task.status = Status::Done,
                Status::Held(why) if task.status == Status::Open => {
                    task.status = Status::Held(format!("part of a task that is {why}"));
                }
                _ => {}
            }
            if unfinished == 1 {
                task.tick.extend(parent.tick.iter().cloned());
            }
            if let Some(mentions) = &mut task.mentions {
                mentions.inherited = group::few(parent.packet.write.iter());
            }
            task.packet.notes.0.push(note.clone());
            task.packet
                .rules
                .0
                .extend(group::few(parent.packet.rules.iter()));
            task.packet
                .read
                .0
                .extend(group::few(parent.packet.read.iter()));
            Leaf {
                task,
                top: parent.id.clone(),
                parents_needs: Some(parent.needs.clone()),
            }
        };
        if parent.needs.len() * subtasks.len() > order::MAX_LINKS {
            return Err(too_many_links().at(self.file));
        }
        Ok(subtasks.into_iter().map(leaf).collect())
    }

    /// Task Master itself has written subtasks that share a number, so those are left out and not refused.
    fn set_repeated_ids_apart(&mut self) {
        let mut seen = BTreeMap::<String, (usize, String)>::new();
        for Tickable { entry, .. } in &mut self.tasks {
            let id = entry.packet.id.clone();
            let (count, first) = seen.entry(id.clone()).or_insert((0, entry.place()));
            *count += 1;
            if *count == 1 {
                continue;
            }
            entry.packet.id = format!("{id}_{count}");
            if entry.groups.is_empty() {
                entry.fault = Some(super::repeated_id(&id, first));
            } else if entry.status == Status::Open {
                entry.status = Status::Held(format!("a further subtask with the id {id}"));
            }
        }
    }
}

/// Ralph takes the lowest number first.
fn priority(story: &Task) -> i64 {
    let text = story.object.text("priority").ok().flatten();
    let number = text.and_then(|text| text.trim_start_matches(['P', 'p']).parse::<f64>().ok());
    number.map_or(i64::MAX, |number| (number * 1000.0) as i64)
}

impl Leaf<'_> {
    /// The ids of all that it waits for, and a dependency that names no task. A subtask's "2" is first its sibling.
    fn needs(
        &self,
        named: &BTreeMap<String, BTreeSet<String>>,
    ) -> (BTreeSet<String>, Option<String>) {
        let sibling = |need: &String| {
            let parent = self.parents_needs.as_ref().map(|_| &self.top)?;
            let id = format!("{parent}.{need}");
            named
                .get(&id)
                .filter(|_| id != self.task.id || !named.contains_key(need))
        };
        let own = self.task.needs.iter();
        let own = own.map(|need| (need, sibling(need).or(named.get(need))));
        let inherited = self.parents_needs.iter().flatten();

        let mut after = BTreeSet::new();
        let mut unknown = None;
        let mut seen = BTreeSet::new();
        for (need, found) in own.chain(inherited.map(|need| (need, named.get(need)))) {
            match found {
                // Its siblings are no dependency just because it names their parent.
                Some(ids) if *need == self.top && ids.len() > 1 => {}
                Some(ids) if seen.insert(std::ptr::from_ref(ids)) => {
                    after.extend(ids.iter().cloned())
                }
                Some(_) => {}
                None => unknown = Some(need.clone()),
            }
        }
        (after, unknown)
    }
}
