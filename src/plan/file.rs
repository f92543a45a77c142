//! TOML plans, and the validation that every batch passes, whoever wrote it.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::packet::{Kind, List, Packet};
use super::scope::Scope;
use super::task::Row;
use super::toml_text;
use crate::error::{Error, Result};
use crate::text;

pub const MAX_TASKS: usize = 10_000;
pub const MAX_BYTES: u64 = 16 * 1024 * 1024;
const MAX_WRITTEN_OUT_BYTES: usize = 32 * 1024 * 1024;
const MAX_ID_BYTES: usize = 100;
/// Below the system's limit on one argument.
const MAX_COMMAND_BYTES: usize = 100_000;
const MAX_SCOPE_ENTRIES: usize = 1_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "fanout plan")]
pub struct PlanFile {
    /// What the tasks are for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub goal: Option<String>,
    /// Checks for every task, after those in the config.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub verify: List,
    #[serde(default, rename = "task")]
    pub tasks: Vec<Packet>,
}

/// What is wrong with one task, for the reader of its file to give a line.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    /// The task's index as written, and the key at fault.
    pub place: Option<(usize, String)>,
    pub error: Error,
}

/// A task after `each` has been expanded.
#[derive(Debug, Clone, PartialEq)]
pub struct Expanded {
    /// The index of the task as written.
    pub index: usize,
    pub packet: Packet,
    pub row: Option<Row>,
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self { place: None, error }
    }
}

impl Problem {
    pub fn new(index: usize, key: &str, error: Error) -> Self {
        Self {
            place: Some((index, key.into())),
            error,
        }
    }

    /// The error with its line in a TOML plan.
    pub fn in_toml(self, file: &str, source: &str) -> Error {
        let Some((index, key)) = self.place else {
            return self.error;
        };
        self.error.at(format!(
            "{file}:{}",
            toml_text::line_of(source, &["task", &index.to_string(), &key])
        ))
    }
}

pub fn too_many_tasks() -> Error {
    Error::refused(format!("the plan has more than {MAX_TASKS} tasks"))
        .hint("Split it into smaller plans.")
}

/// Counts what a batch gains by repetition, before it is repeated: a small plan can stand for a huge one.
#[derive(Default)]
pub struct Growth(usize);

impl Growth {
    pub fn add(&mut self, bytes: usize) -> Result<()> {
        self.0 = self.0.saturating_add(bytes);
        if self.0 > MAX_WRITTEN_OUT_BYTES {
            let error = Error::refused(
                "the plan is larger than 32 MB once it is written out for each task",
            );
            return Err(
                error.hint("Split it, or move what its tasks share into a file that they `read`.")
            );
        }
        Ok(())
    }
}

impl PlanFile {
    pub fn parse(file: &str, source: &str) -> Result<Self> {
        if source
            .lines()
            .filter(|line| line.trim_start().starts_with("[[task]]"))
            .count()
            > MAX_TASKS
        {
            return Err(too_many_tasks().at(file));
        }
        let plan: Self = toml_text::parse(file, source)?;
        if let Some(error) = plan.verify.iter().find_map(|command| bad_command(command)) {
            return Err(error.at(format!(
                "{file}:{}",
                toml_text::line_of(source, &["verify"])
            )));
        }
        if plan.tasks.is_empty() {
            let hint = "Add a [[task]] table with an id, a goal and a write scope.";
            return Err(Error::refused(format!("{file}:1: the plan has no task")).hint(hint));
        }
        Ok(plan)
    }
}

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
    let (mut tasks, mut groups) = (Vec::new(), BTreeMap::<&str, Vec<String>>::new());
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
        let (mut taken, packet) = (
            BTreeSet::new(),
            Packet {
                each: None,
                ..packet.clone()
            },
        );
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
                    &super::id::digest(item)[..6]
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
    // A dependency on an inventory is a dependency on every row.
    for task in &mut tasks {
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
    validate(&tasks, known)?;
    Ok(tasks)
}

fn for_row(packet: &Packet, item: &str, is_file: bool) -> Packet {
    let slug: String = item
        .chars()
        .map(|c| if is_id_char(c) { c } else { '-' })
        .collect();
    let fill = |text: &String, item: &str| text.replace("{item}", item);
    let all = |list: &List, item: &str| list.iter().map(|text| fill(text, item)).collect::<List>();
    let literal = Scope::of_paths([item]);
    let path = literal
        .entries()
        .first()
        .filter(|_| is_file)
        .map_or(item, String::as_str);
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
        verify: packet.verify.iter().map(command).collect(),
        explore: packet.explore.iter().map(command).collect(),
        operator: packet.operator.iter().map(command).collect(),
        run: packet.run.as_ref().map(command),
        ..packet.clone()
    }
}

/// Puts `item` into a shell command as text, quoted to suit the place where `{item}` stands.
fn fill_command(command: &str, item: &str) -> String {
    let (mut filled, mut quote, mut escaped) = (String::new(), None, false);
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

fn is_id_char(c: char) -> bool {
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

fn validate(tasks: &[Expanded], known: impl Fn(&str) -> bool) -> Result<(), Problem> {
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
        bad_command(command).map_or(Ok(()), |error| Err((key, error)))?;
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

/// Plan order, with each dependency moved ahead of its first dependant. A task that is moved takes along those
/// before it that it overlaps, so that they still go first. The error is a cycle.
pub fn start_order(packets: &[&Packet]) -> Result<Vec<usize>, Vec<usize>> {
    /// How many waiting tasks a moved one is compared with, so that a large plan is not compared pair by pair.
    const NEAREST: usize = 100;
    let index: BTreeMap<_, _> = packets
        .iter()
        .enumerate()
        .map(|(at, packet)| (packet.id.as_str(), at))
        .collect();
    let needs = |at: usize| {
        packets[at]
            .after
            .iter()
            .filter_map(|id| index.get(id.as_str()).copied())
    };
    let scopes = vec![OnceCell::new(); packets.len()];
    let scope = |at: usize| {
        scopes[at].get_or_init(|| Scope::parse(packets[at].write.iter()).unwrap_or_default())
    };
    let (mut order, mut placed) = (Vec::new(), vec![false; packets.len()]);
    let mut waiting: BTreeSet<_> = (0..packets.len()).collect();
    while let Some(root) = waiting.pop_first() {
        let mut path = vec![(root, needs(root))];
        while let Some((at, rest)) = path.last_mut() {
            let at = *at;
            let goes_first = |earlier: &usize| {
                needs(*earlier).all(|need| placed[need]) && scope(*earlier).overlaps(scope(at))
            };
            let overlapped = || {
                waiting
                    .range(..at)
                    .rev()
                    .take(NEAREST)
                    .copied()
                    .find(goes_first)
            };
            match rest.find(|need| !placed[*need]).or_else(overlapped) {
                Some(need) if waiting.remove(&need) => path.push((need, needs(need))),
                Some(need) => {
                    return Err(path
                        .iter()
                        .map(|(at, _)| *at)
                        .skip_while(|at| *at != need)
                        .collect());
                }
                None => {
                    placed[at] = true;
                    order.push(at);
                    path.pop();
                }
            }
        }
    }
    Ok(order)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(source: &str) -> Vec<Packet> {
        let plan = PlanFile::parse("plan.toml", source).unwrap();
        let files = ["src/a b.rs", "src/c.rs", "README.md"].map(String::from);
        expand(&plan.tasks, &files, |_| false)
            .unwrap()
            .into_iter()
            .map(|task| task.packet)
            .collect()
    }

    #[test]
    fn a_glob_makes_one_task_a_file_and_a_dependant_waits_for_all() {
        let tasks = expanded(
            "[[task]]\nid = 'doc'\ngoal = 'Document {item}'\neach = 'src/*.rs'\nwrite = '{item}'\n\
             [[task]]\nid = 'index'\ngoal = 'Index'\nwrite = 'README.md'\nafter = 'doc'",
        );
        assert_eq!(tasks[0].write.0, ["src/a b.rs"]);
        assert_eq!(tasks[2].after.0, ["doc-src-a-b.rs", "doc-src-c.rs"]);
    }

    #[test]
    fn a_row_stays_text_in_a_command_however_it_is_quoted() {
        let item = "it's $(echo x) \"y\"";
        let command = fill_command(r#"printf '%s|' {item} '<{item}>' "<{item}>""#, item);
        let output = std::process::Command::new("/bin/sh")
            .env_clear()
            .args(["-c", &command])
            .output()
            .unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stdout),
            format!("{item}|<{item}>|<{item}>|")
        );
    }

    #[test]
    fn a_dependency_starts_before_its_dependant_and_the_rest_keep_their_order() {
        let packet = |id: &str, after: &[&str]| Packet {
            id: id.into(),
            after: after.iter().copied().collect(),
            ..Packet::default()
        };
        assert_eq!(
            start_order(&[&packet("a", &["c"]), &packet("b", &[]), &packet("c", &[])]),
            Ok(vec![2, 0, 1])
        );
        assert_eq!(
            start_order(&[
                &packet("a", &["b"]),
                &packet("b", &["c"]),
                &packet("c", &["b"])
            ]),
            Err(vec![1, 2])
        );
    }

    #[test]
    fn the_hash_covers_the_work_and_not_the_way_it_is_run() {
        let task = &expanded("[[task]]\nid = 'a'\ngoal = 'Do it'\nwrite = 'a.txt'")[0];
        assert_eq!(
            task.hash(),
            Packet {
                profile: Some("strong".into()),
                ..task.clone()
            }
            .hash()
        );
        assert_ne!(
            task.hash(),
            Packet {
                run: Some("true".into()),
                ..task.clone()
            }
            .hash()
        );
    }

    #[test]
    fn a_small_plan_that_stands_for_a_huge_one_is_refused_before_it_is_written_out() {
        let rows = |id: &str, goal: String, each: List| Packet {
            id: id.into(),
            goal,
            each: Some(each),
            ..Packet::default()
        };
        let numbers = || (0..1000).map(|n| format!("{n:080}")).collect::<List>();
        let long = rows(
            "a",
            "{item}".repeat(100_000),
            List(vec!["x".repeat(100_000)]),
        );
        let dependants = Packet {
            after: ["a"].into_iter().collect(),
            ..rows("b", "g".into(), numbers())
        };
        for (packets, key) in [
            (vec![long], "each"),
            (vec![rows("a", "g".into(), numbers()), dependants], "after"),
        ] {
            let problem = expand(&packets, &[], |_| false).unwrap_err();
            assert!(
                problem.error.message.contains("larger than 32 MB")
                    && problem.place.unwrap().1 == key
            );
        }
    }
}
