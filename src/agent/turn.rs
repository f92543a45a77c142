//! The loop: take steering, reserve, call the model, charge, run its tools, and again until it reports.
//!
//! Everything is in the transcript before it is acted on, so a turn can be dropped anywhere and run again.

use super::progress::{self, Judgement};
use super::tools::Tools;
use super::transcript::{Record, Transcript};
use super::written_calls::{self, Accept};
use super::{Assignment, Halt, Host, PaneEvent, output_limit, prompt};
use crate::error::{Error, Result};
use crate::model::{Failure, Model, Reply, Request, Stop};
use crate::plan::outcome::Outcome;
use crate::plan::settings::Role;
use crate::process::own_thread::step;
use crate::text;

/// Replies in a row that are of no use, before the model is told so and before it is given up.
const UNFINISHED_BEFORE_WARNING: u32 = 2;
const MOST_UNFINISHED: u32 = 5;

/// Runs one turn of a profile that names a provider and a model.
pub async fn run(assignment: &Assignment, host: &Host) -> Halt {
    take_turn(assignment, host).await.unwrap_or_else(Halt::from)
}

async fn take_turn(assignment: &Assignment, host: &Host) -> Result<Halt> {
    let mut model = match Model::new(&assignment.profile, &assignment.keys) {
        Ok(model) => model,
        Err(error) => return Ok(Halt::Ended(Outcome::ProviderStopped(error.full()))),
    };
    let usual_output = model.max_output;
    let output_is_open = assignment.profile.max_output.is_none();
    let system = prompt::system_prompt(assignment)?;
    let tools = Tools::new(assignment, host, model.window)?;
    let mut transcript = Transcript::begin(assignment, model.window)?;
    tools.show_items(&transcript);
    let mut unfinished = 0;

    loop {
        if host.cancel.is_cancelled() {
            return Ok(Halt::Ended(Outcome::Stopped));
        }
        // Words that came during the last reply keep the turn open, even if that reply was the report.
        for words in host.steering().await {
            transcript.push(Record::User(format!("From the user: {words}")))?;
        }
        match next_step(assignment, &tools, &transcript) {
            Next::End(halt) => return Ok(halt),
            Next::Warn(warning) => {
                host.show(PaneEvent::Notice(&warning));
                transcript.push(Record::User(warning))?;
            }
            Next::Call => {}
        }

        if output_is_open && let Some(tokens) = output_limit::current(transcript.turn()) {
            model.max_output = tokens;
        }
        transcript.tidy()?;
        let request = Request {
            system: &system,
            tools: &tools.specs,
            messages: transcript.messages(),
        };
        let call = model.prepare(&request);
        let context = call.context();
        // Some servers drop the start of a long prompt in silence, so room is made before the window is full.
        let crowded =
            context.saturating_add(model.max_output.min(model.window / 4)) > model.window / 10 * 9;
        if crowded && transcript.can_shrink(model.window as usize / 4) {
            transcript.shrink()?;
            continue;
        }
        host.show(PaneEvent::Context(context, model.window));

        let Some(reservation) = host.reserve(call.worst()).await else {
            return Ok(Halt::Ended(if host.cancel.is_cancelled() {
                Outcome::Stopped
            } else {
                Outcome::OverBudget
            }));
        };
        let (reply, usage) = call
            .send(&host.cancel, |piece| host.show(PaneEvent::Text(piece)))
            .await;
        if reply.as_ref().is_ok_and(|reply| reply.stop == Stop::Cut)
            && let Some(limit) = output_limit::raised(transcript.turn(), &model, context)
        {
            let saved = transcript.push(limit);
            host.charge(Some(reservation), usage).await;
            saved?;
            host.show(PaneEvent::Notice(
                "The reply was cut off, so it is asked for again with more room.",
            ));
            continue;
        }

        // The reply is saved first, so that a kill never loses one that was paid for.
        let saved = reply.map(|mut reply| {
            take_written_calls(&mut reply, &tools, assignment.role);
            transcript
                .push(Record::Reply(reply.clone()))
                .map(|()| reply)
        });
        host.charge(Some(reservation), usage).await;

        let lowered = |turn: &[Record], words: &str| {
            if !output_is_open {
                return None;
            }
            output_limit::lowered(turn, model.max_output, usual_output, words)
        };
        match saved {
            Ok(reply) => {
                let reply = reply?;
                unfinished = 0;
                host.show(PaneEvent::Context(
                    reply.context.unwrap_or(context),
                    model.window,
                ));
                if let Some(outcome) = step(|| tools.answer(&reply, &mut transcript)).await? {
                    transcript.push(Record::Ended(outcome))?;
                }
            }
            Err(failure) => {
                let halt = after_failure(failure, &mut transcript, host, &mut unfinished, lowered)?;
                if let Some(halt) = halt {
                    return Ok(halt);
                }
            }
        }
    }
}

/// A reply that would be the report may hold calls as text, or an attempt at one.
fn take_written_calls(reply: &mut Reply, tools: &Tools, role: Role) {
    if !reply.calls.is_empty() || reply.stop != Stop::Finished {
        return;
    }
    let accept = match role {
        Role::Worker => Accept::AmongProse,
        _ => Accept::Alone,
    };
    written_calls::recover(reply, &tools.specs, accept);
    if reply.calls.is_empty() && written_calls::is_failed_call(&reply.text) {
        reply.stop = Stop::Garbled;
        reply.raw = None;
    }
}

/// Records what the next call must do differently, or gives the end of the turn.
///
/// `unfinished` counts the useless replies in a row. `lowered` gives a lower output limit, if one may be tried.
fn after_failure(
    failure: Failure,
    transcript: &mut Transcript,
    host: &Host,
    unfinished: &mut u32,
    lowered: impl Fn(&[Record], &str) -> Option<Record>,
) -> Result<Option<Halt>> {
    match failure {
        _ if failure.is_about_images() && transcript.shows_images() => {
            host.show(PaneEvent::Notice(
                "The provider refuses the images, so they are left out.",
            ));
            transcript.push(Record::DropImages)?;
        }
        Failure::Unfinished(why) => {
            *unfinished += 1;
            if *unfinished == MOST_UNFINISHED {
                let why = format!("{unfinished} replies in a row were of no use: {why}");
                return Ok(Some(stuck(&why, transcript)));
            }
            host.show(PaneEvent::Notice(&format!("Calling again, as {why}.")));
            if *unfinished == UNFINISHED_BEFORE_WARNING {
                transcript.push(Record::User(format!(
                    "Nothing came of your last step: {why}. Go on with a valid tool call, or report if all is done."
                )))?;
            }
        }
        Failure::OutputLimit(error) => match lowered(transcript.turn(), &error.message) {
            Some(limit) => transcript.push(limit)?,
            None => return Err(error),
        },
        Failure::Overflow if transcript.shrink()? => {}
        // Some servers count the output limit against the window.
        Failure::Overflow => match lowered(transcript.turn(), "") {
            Some(limit) => transcript.push(limit)?,
            None => return Ok(Some(stuck("its context is full", transcript))),
        },
        Failure::StaleReasoning if !matches!(transcript.turn().last(), Some(Record::Forget)) => {
            transcript.push(Record::Forget)?;
        }
        Failure::StaleReasoning => {
            let error = Error::new("the provider refuses this conversation's reasoning");
            return Err(error.hint("Use another profile."));
        }
        Failure::Limited {
            why,
            retry_after,
            patience,
        } => {
            return Ok(Some(Halt::Limited {
                why,
                retry_after,
                patience,
            }));
        }
        // The fault is the model's, so the same request would fail again.
        Failure::Garbled(text) => {
            transcript.push(Record::Reply(Reply {
                text,
                stop: Stop::Garbled,
                ..Reply::default()
            }))?;
        }
        // A server may refuse a raised limit in words of its own.
        Failure::Fatal(error) => match transcript.turn().last() {
            Some(Record::OutputLimit { is_most: false, .. })
                if let Some(limit) = lowered(transcript.turn(), "") =>
            {
                transcript.push(limit)?;
            }
            _ => return Err(error),
        },
        Failure::Closed(error) => {
            return Ok(Some(Halt::Ended(Outcome::ProviderStopped(error.full()))));
        }
        Failure::Cancelled => return Ok(Some(Halt::Ended(Outcome::Stopped))),
    }
    Ok(None)
}

/// What the last record of the turn leads to.
enum Next {
    Call,
    /// The next call is made with this warning.
    Warn(String),
    End(Halt),
}

fn next_step(assignment: &Assignment, tools: &Tools, transcript: &Transcript) -> Next {
    let stop = match transcript.turn().last() {
        Some(Record::Ended(outcome)) => return Next::End(Halt::Ended(outcome.clone())),
        Some(Record::Reply(reply)) if reply.stop == Stop::Finished => {
            let report = tools.report(&reply.text, transcript);
            return Next::End(Halt::Ended(Outcome::Done(report)));
        }
        Some(Record::Reply(reply)) if reply.stop == Stop::Refused => {
            let said = text::clip(&reply.text, 500);
            let why = format!("the model refused to go on. {said}");
            return Next::End(stuck(&why, transcript));
        }
        Some(Record::Reply(reply)) => Some(reply.stop),
        Some(Record::Result(_)) => None,
        _ => return Next::Call,
    };

    match progress::judge(transcript.turn(), assignment.role, assignment.items.len()) {
        Judgement::Stop(_) if stop == Some(Stop::Cut) => Next::End(stuck(
            "its replies keep being cut off. See `max_output` and `context` in its profile",
            transcript,
        )),
        Judgement::Stop(why) => Next::End(stuck(&why, transcript)),
        _ if stop == Some(Stop::Garbled) => Next::Warn(format!(
            "That is not a valid tool call. You have only: {}.",
            tools.signatures()
        )),
        Judgement::Warn(warning) => Next::Warn(warning.into()),
        Judgement::Proceed if stop == Some(Stop::Cut) => {
            Next::Warn("Your reply was cut off at the output limit. Give it again, shorter.".into())
        }
        Judgement::Proceed => Next::Call,
    }
}

/// Ends the turn with what the model had found by then.
fn stuck(why: &str, transcript: &Transcript) -> Halt {
    let ticks = transcript
        .answers()
        .filter_map(|answer| answer.tick.as_ref());
    let mut findings: Vec<_> = ticks
        .map(|(item, finding)| format!("- {item}: {finding}"))
        .collect();
    let said: Vec<_> = transcript
        .turn()
        .iter()
        .filter_map(|record| match record {
            Record::Reply(reply)
                if reply.stop != Stop::Refused && !reply.text.trim().is_empty() =>
            {
                Some(reply.text.trim())
            }
            _ => None,
        })
        .collect();
    for words in &said[said.len().saturating_sub(10)..] {
        let words = text::clip(words, 1000);
        if !findings.contains(&words) {
            findings.push(words);
        }
    }

    let partial = if findings.is_empty() {
        String::new()
    } else {
        format!("\nPartial findings:\n{}", findings.join("\n"))
    };
    Halt::Ended(Outcome::Stuck(format!(
        "Stopped because {}.{partial}",
        why.trim_end_matches(['.', ' '])
    )))
}
