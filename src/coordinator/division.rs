//! Division review: which batches get one, and how the mastermind's answer is read.

use serde::Deserialize;
use serde_json::{Deserializer, Value, json};
use serde_with::apply;

use crate::model::lenient::{self, or_default};
use crate::plan::packet::{Kind, Packet, QUICK_ITEMS};
use crate::text;

const UNREADABLE: &str = "its answer was unreadable";

#[derive(Debug, PartialEq, Eq)]
pub enum Ruling {
    Admit,
    /// `verdict` is "amended" or "merged", with the reason.
    Change {
        verdict: String,
        tasks: Vec<Packet>,
    },
    Refuse(String),
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
struct Answer {
    verdict: Option<String>,
    reason: String,
    /// Each holds only the fields of a packet that change.
    tasks: Vec<Value>,
}

impl Answer {
    fn of(text: &str) -> Self {
        for (start, _) in text.match_indices('{').take(50) {
            let mut values = Deserializer::from_str(&text[start..]).into_iter::<Value>();
            if let Some(Ok(object)) = values.next() {
                let answer: Self = lenient::read(&object);
                if answer.verdict.is_some() {
                    return answer;
                }
            }
        }

        // A bare "admit", or "refuse: why", is clear enough too.
        let split = text.trim().split_once([':', '.', '\n']);
        let (verdict, reason) = split.unwrap_or((text, ""));
        Self {
            verdict: Some(verdict.into()),
            reason: reason.into(),
            tasks: Vec::new(),
        }
    }
}

pub fn needed(packets: &[Packet]) -> bool {
    let quick = packets
        .iter()
        .filter(|packet| packet.kind == Kind::Explore)
        .count();
    quick >= 2
        || packets.len() - quick >= 2
        || packets
            .iter()
            .any(|packet| packet.items.len() > QUICK_ITEMS || packet.each.is_some())
}

pub fn ruling(answer: &str, proposed: &[Packet]) -> Result<Ruling, String> {
    let answer = Answer::of(answer);
    let reason = text::clip(answer.reason.trim(), 2000);
    let verdict = answer.verdict.unwrap_or_default().to_lowercase();
    let verdict = match verdict.trim() {
        "admit" => return Ok(Ruling::Admit),
        "refuse" => return Ok(Ruling::Refuse(reason)),
        "amend" => "amended",
        "merge" => "merged",
        _ => return Err(UNREADABLE.into()),
    };
    if answer.tasks.is_empty() {
        return Err(UNREADABLE.into());
    }

    let tasks = answer
        .tasks
        .iter()
        .map(|task| amended(task, proposed))
        .collect::<Option<_>>()
        .ok_or(UNREADABLE)?;
    Ok(Ruling::Change {
        verdict: if reason.is_empty() {
            verdict.into()
        } else {
            format!("{verdict}: {reason}")
        },
        tasks,
    })
}

fn amended(changes: &Value, proposed: &[Packet]) -> Option<Packet> {
    let mut task = match proposed.iter().find(|packet| changes["id"] == packet.id) {
        Some(packet) => json!(packet),
        None if proposed.iter().all(|packet| packet.kind == Kind::Explore) => {
            json!({"kind": Kind::Explore})
        }
        None => json!({}),
    };
    task.as_object_mut()?.extend(changes.as_object()?.clone());
    let mut packet: Packet = serde_json::from_value(task).ok()?;
    // A merge must not let the timer start what had to wait for a key.
    packet.irreversible |= proposed.iter().any(|packet| packet.irreversible);
    Some(packet)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amended_task_keeps_the_fields_that_were_left_out() {
        let task = Packet {
            id: "a".into(),
            goal: "Old".into(),
            write: ["src/"].into_iter().collect(),
            ..Packet::default()
        };
        let answer = "```json\n{\"verdict\": \"Amend\", \"reason\": \"vague\", \"tasks\": [{\"id\": \"a\", \"goal\": \"New\"}]}\n```";
        let tasks = vec![Packet {
            goal: "New".into(),
            ..task.clone()
        }];
        assert_eq!(
            ruling(answer, &[task]),
            Ok(Ruling::Change {
                verdict: "amended: vague".into(),
                tasks
            })
        );
    }

    #[test]
    fn an_answer_with_no_clear_verdict_is_unreadable() {
        for answer in [
            "",
            "I would not admit this",
            r#"{"verdict": "merge"}"#,
            r#"{"verdict": "amend", "tasks": [3]}"#,
        ] {
            assert_eq!(ruling(answer, &[]), Err(UNREADABLE.into()), "{answer}");
        }
    }
}
