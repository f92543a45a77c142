//! Writes out a task with `each` as one task a row. A row stays text, in a scope as in a command.

use std::collections::{BTreeMap, BTreeSet};

use super::validate::{MAX_ID_BYTES, is_id_char, validate};
use super::{Expanded, Growth, MAX_TASKS, Problem, too_many_tasks};
use crate::error::Error;
use crate::plan::id::digest;
use crate::plan::packet::{List, Packet};
use crate::plan::scope::Scope;
use crate::plan::task::Row;
use crate::text;

/// Whether `each` is a glob over the repository's files rather than rows.
pub fn each_glob(packet: &Packet) -> Option<&str> {
    match packet.each.as_ref()?.as_slice() {
        [only] if only.contains(['*', '?', '{']) => Some(only),
        _ => None,
    }
}

/// Expands `each`, then validates. `files` serves globs, and `known` says which ids earlier batches have.
pub fn expand(
    packets: &[Packet],
    files: &[String],
    known: impl Fn(&str) -> bool,
) -> Result<Vec<Expanded>, Problem> {
    let mut tasks = Vec::new();
    let mut groups = BTreeMap::<&str, Vec<String>>::new();
    let mut growth = Growth::default();
    for (index, packet) in packets.iter().enumerate() {
        let Some(each) = &packet.each else {
            tasks.push(Expanded {
                index,
                packet: packet.clone(),
                row: None,
            });
            continue;
        };
        let problem =
            |message: String, hint| Problem::new(index, "each", Error::refused(message).hint(hint));
        let rows: Vec<&String> = match each_glob(packet) {
            Some(glob) => {
                let scope = Scope::parse([glob])
                    .map_err(|why| problem(format!("`each`: {why}"), "Mend the glob."))?;
                files.iter().filter(|file| scope.contains(file)).collect()
            }
            None => each.iter().collect(),
        };
        if rows.is_empty() {
            return Err(problem(
                "`each` has no row".into(),
                "Give it rows, or a glob that matches committed files.",
            ));
        }
        if tasks.len() + rows.len() > MAX_TASKS {
            return Err(Problem::new(index, "each", too_many_tasks()));
        }
        let mut taken = BTreeSet::new();
        let packet = Packet {
            each: None,
            ..packet.clone()
        };
        let template = serde_json::to_string(&packet).unwrap_or_default();
        let places = template.matches("{item}").count() + 1;
        for item in rows {
            let bytes = places
                .saturating_mul(item.len())
                .saturating_add(template.len());
            growth
                .add(bytes)
                .map_err(|error| Problem::new(index, "each", error))?;
            let mut row = for_row(&packet, item, each_glob(&packets[index]).is_some());
            if !taken.insert(row.id.clone()) || row.id.len() > MAX_ID_BYTES {
                row.id = format!(
                    "{}-{}",
                    &row.id[..row.id.floor_char_boundary(90)],
                    &digest(item)[..6]
                );
            }
            groups
                .entry(&packets[index].id)
                .or_default()
                .push(row.id.clone());
            tasks.push(Expanded {
                index,
                packet: row,
                row: Some(Row {
                    group: packet.id.clone(),
                    item: item.clone(),
                }),
            });
        }
    }
    if tasks.len() > MAX_TASKS {
        return Err(too_many_tasks().into());
    }
    depend_on_rows(&mut tasks, &groups, &mut growth)?;
    validate(&tasks, known)?;
    Ok(tasks)
}

/// A dependency on an inventory is a dependency on every row. `groups` has the ids of each inventory's rows.
fn depend_on_rows(
    tasks: &mut [Expanded],
    groups: &BTreeMap<&str, Vec<String>>,
    growth: &mut Growth,
) -> Result<(), Problem> {
    for task in tasks {
        for rows in task
            .packet
            .after
            .iter()
            .filter_map(|id| groups.get(id.as_str()))
        {
            let bytes = rows.iter().map(|id| id.len() + 3).sum();
            growth
                .add(bytes)
                .map_err(|error| Problem::new(task.index, "after", error))?;
        }
        let rows = |id: &String| {
            groups
                .get(id.as_str())
                .cloned()
                .unwrap_or_else(|| vec![id.clone()])
        };
        task.packet.after = task.packet.after.iter().flat_map(rows).collect();
    }
    Ok(())
}

fn for_row(packet: &Packet, item: &str, is_file: bool) -> Packet {
    let slug: String = item
        .chars()
        .map(|c| if is_id_char(c) { c } else { '-' })
        .collect();
    let fill = |text: &String, item: &str| text.replace("{item}", item);
    let all = |list: &List, item: &str| list.iter().map(|text| fill(text, item)).collect::<List>();
    let literal = Scope::of_paths([item]);
    let path = match literal.entries().first() {
        Some(escaped) if is_file => escaped,
        _ => item,
    };
    let command = |text: &String| fill_command(text, item);
    Packet {
        id: format!("{}-{slug}", packet.id),
        goal: fill(&packet.goal, item),
        title: packet.title.as_ref().map(|title| fill(title, item)),
        write: all(&packet.write, path),
        updates: all(&packet.updates, path),
        read: all(&packet.read, item),
        done: all(&packet.done, item),
        rules: all(&packet.rules, item),
        notes: all(&packet.notes, item),
        items: all(&packet.items, item),
        debt: all(&packet.debt, item),
        closes: all(&packet.closes, item),
        after: all(&packet.after, &slug),
        replaces: packet.replaces.as_ref().map(|id| fill(id, &slug)),
        verify: packet.verify.iter().map(command).collect(),
        explore: packet.explore.iter().map(command).collect(),
        operator: packet.operator.iter().map(command).collect(),
        run: packet.run.as_ref().map(command),
        ..packet.clone()
    }
}

/// Puts `item` into a shell command as text, quoted to suit the place where `{item}` stands.
pub(super) fn fill_command(command: &str, item: &str) -> String {
    let mut filled = String::new();
    let mut quote = None;
    let mut escaped = false;
    for (n, piece) in command.split("{item}").enumerate() {
        if n > 0 {
            let word = text::shell_word(item);
            filled += &match quote {
                Some(quote) if word != item => format!("{quote}{word}{quote}"),
                _ => word,
            };
        }
        for c in piece.chars() {
            match (c, quote) {
                _ if std::mem::take(&mut escaped) => {}
                ('\\', None | Some('"')) => escaped = true,
                ('\'' | '"', None) => quote = Some(c),
                _ if quote == Some(c) => quote = None,
                _ => {}
            }
        }
        filled += piece;
    }
    filled
}
