//! Tells progress from going in circles. A model that repeats itself or runs out of steps is warned, then stopped.

use std::collections::HashSet;

use super::transcript::{Answer, Record};
use crate::plan::id::digest;
use crate::plan::settings::Role;

/// Steps in a row that bring nothing new.
const WARN_AFTER: usize = 2;
const STOP_AFTER: usize = 4;
/// The steps that are left when the model is told to finish, and that each tick ensures.
const LAST_STEPS: usize = 3;
const STEPS_PER_ITEM: usize = 8;

#[derive(Debug, PartialEq, Eq)]
pub enum Judgement {
    Proceed,
    Warn(&'static str),
    Stop(String),
}

/// Judges a turn from its records alone, so that a restart or a wait resets nothing.
pub fn judge(turn: &[Record], role: Role, items: usize) -> Judgement {
    let mut allowance = match role {
        Role::Worker => 200,
        Role::Explorer => 30 + STEPS_PER_ITEM * items,
        Role::Coordinator => 40,
        Role::Mastermind | Role::Reviewer => 15,
    };

    let mut seen = HashSet::new();
    let mut previous = Vec::new();
    let mut steps = 0;
    let mut stale = 0;
    for step in turn.chunk_by(|_, next| !matches!(next, Record::Reply(_))) {
        let Some((Record::Reply(reply), rest)) = step.split_first() else {
            continue;
        };
        let answers = rest.iter().filter_map(|record| match record {
            Record::Result(answer) => Some(answer),
            _ => None,
        });
        let calls: Vec<_> = reply
            .calls
            .iter()
            .map(|call| (&call.name, &call.arguments))
            .collect();

        let mut fresh = false;
        steps += 1;
        for (call, Answer { text, tick, .. }) in calls.iter().zip(answers) {
            fresh |=
                seen.insert((*call, digest(text))) && !text.starts_with(super::tools::UNCHANGED);
            if tick.is_some() {
                allowance = allowance.max(steps + STEPS_PER_ITEM + LAST_STEPS);
            }
        }
        // The same calls again are no progress even if their output differs, as it does when it holds a time.
        stale = if fresh && calls != previous {
            0
        } else {
            stale + 1
        };
        previous = calls;
    }

    if stale >= STOP_AFTER {
        Judgement::Stop("it kept repeating itself".into())
    } else if steps >= allowance {
        Judgement::Stop(format!("it used all of its {allowance} steps"))
    } else if stale == WARN_AFTER {
        Judgement::Warn(
            "You are repeating yourself. Do something different, or report what you have, or you will be stopped.",
        )
    } else if steps + LAST_STEPS == allowance {
        Judgement::Warn("You are nearly out of steps. Finish now, and say what is left undone.")
    } else {
        Judgement::Proceed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Call, Reply};

    fn steps(calls: impl IntoIterator<Item = (String, String)>) -> Vec<Record> {
        let step = |(arguments, text)| {
            let calls = vec![Call {
                arguments,
                ..Call::default()
            }];
            [
                Record::Reply(Reply {
                    calls,
                    ..Reply::default()
                }),
                Record::Result(Answer {
                    text,
                    ..Answer::default()
                }),
            ]
        };
        calls.into_iter().flat_map(step).collect()
    }

    #[test]
    fn two_calls_in_turn_are_a_circle_too() {
        let turn = steps((0..6).map(|n| ((n % 2).to_string(), "same".into())));
        assert!(matches!(
            judge(&turn[..8], Role::Worker, 0),
            Judgement::Warn(_)
        ));
        assert_eq!(
            judge(&turn, Role::Worker, 0),
            Judgement::Stop("it kept repeating itself".into())
        );
    }

    #[test]
    fn running_the_same_check_after_each_edit_is_progress() {
        let turn = steps((0..40).map(|n| {
            (
                if n % 2 == 0 {
                    format!("edit {n}")
                } else {
                    "test".into()
                },
                "red".into(),
            )
        }));
        assert_eq!(judge(&turn, Role::Worker, 0), Judgement::Proceed);
    }

    #[test]
    fn an_explorers_allowance_grows_with_its_items() {
        let turn = steps((0..100).map(|n| (n.to_string(), n.to_string())));
        assert_eq!(judge(&turn, Role::Explorer, 15), Judgement::Proceed);
        assert_eq!(
            judge(&turn, Role::Explorer, 1),
            Judgement::Stop("it used all of its 38 steps".into())
        );
    }
}
