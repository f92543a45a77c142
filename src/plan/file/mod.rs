//! TOML plans, and what is wrong with one, by its line.

mod each;
mod order;
mod validate;

pub use each::{each_glob, expand};
pub use order::start_order;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use validate::bad_command;

use super::packet::{List, Packet};
use super::task::Row;
use super::toml_text;
use crate::error::{Error, Result};

pub const MAX_TASKS: usize = 10_000;
pub const MAX_BYTES: u64 = 16 * 1024 * 1024;
const MAX_WRITTEN_OUT_BYTES: usize = 32 * 1024 * 1024;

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

#[cfg(test)]
mod tests {
    use super::each::fill_command;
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
