//! A journal's segment, after a snapshot on a line of its own if the input starts with one. Whatever loads is shown
//! in every view, and then goes on under the rules.

use crate::plan::batch::By;
use crate::plan::decide::{self, Answer, ContextOffer, Input, Now, Retry, TaskCommand};
use crate::plan::settings::Limit;
use crate::plan::state::State;
use crate::query::audit::Audit;
use crate::query::stats::{Group, Stats};
use crate::store::journal;
use crate::store::layout::Layout;

pub fn run(input: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let layout = Layout::new(folder.path());
    let snapshot = super::headed(input).filter(|(first, _)| first.starts_with("{\"tasks\""));
    std::fs::create_dir_all(layout.journal()).unwrap();
    std::fs::write(
        layout.journal().join("000001.jsonl"),
        snapshot.map_or(input, |(_, rest)| rest),
    )
    .unwrap();
    if let Some((state, _)) = snapshot {
        let snapshot = format!(
            r#"{{"version":"{}","segment":1,"state":{state}}}"#,
            env!("CARGO_PKG_VERSION")
        );
        std::fs::write(layout.journal().join("snapshot.json"), snapshot).unwrap();
    }
    // These two read the lines for themselves. Taking turns keeps a run short.
    match input.len() % 4 {
        0 => {
            _ = Stats::read(&layout, None)
                .map(|stats| stats.json(&[Group::Day, Group::Profile, Group::Task], 10))
        }
        1 => _ = Audit::new(Default::default()).read(&layout),
        _ => {}
    }
    let loaded = journal::load(&layout)
        .inspect_err(|error| assert!(error.is_refused() && error.hint.is_some()));
    let Ok((state, _)) = loaded else { return false };
    show(&state);
    go_on(state, input.len());
    true
}

fn show(state: &State) {
    for task in state.tasks.values() {
        let shown = [
            state.brief(task).summary,
            state.full(task).report,
            Some(state.landing_note(task)),
        ];
        assert!(!shown.iter().flatten().any(|text| text.contains('\x1b')));
        _ = (state.gate(task), task.slug());
    }
    state
        .batches
        .values()
        .for_each(|batch| drop(state.card(batch)));
    state
        .requests
        .iter()
        .for_each(|request| drop(state.request_view(request)));
    _ = (
        state.opening("main"),
        state.warnings(),
        state.meter(Limit::default(), "main"),
        state.wanted(),
    );
    _ = (state.is_idle(), state.wakes());
}

/// Restarts, resumes, answers and gives orders, as `choice` says. What that records must lead to the same state.
fn go_on(mut state: State, choice: usize) {
    let (mut replayed, now) = (
        state.clone(),
        Now {
            ms: 1,
            date: "2030-01-01".into(),
        },
    );
    let mut give = |state: &mut State, input| {
        let events = decide::decide(state, input, &now).events;
        events
            .iter()
            .for_each(|event| replayed.apply(event, now.ms).unwrap());
        assert!(
            state.is_sound(),
            "the rules wrote a journal that would not load"
        );
        state.wanted();
    };
    give(&mut state, Input::Restart);
    let offer = ContextOffer::of(
        state
            .batches
            .values()
            .next()
            .map(|batch| batch.settings.clone())
            .unwrap_or_default(),
    );
    let by = if choice.is_multiple_of(5) {
        By::Cli
    } else {
        By::Yes
    };
    give(
        &mut state,
        Input::Resume {
            by,
            budget: None,
            offer: offer.clone(),
        },
    );
    for request in state.requests.clone() {
        let chosen = request
            .ask
            .choices()
            .get(choice % (request.ask.choices().len() + 1));
        let answer = Answer {
            request: request.id,
            choice: chosen.map(|choice| choice.to_string()),
            ..Answer::default()
        };
        let input = if chosen.is_some() {
            Input::Approve(By::Cli, answer, offer.clone())
        } else {
            Input::Reject(By::Cli, answer.request, None)
        };
        give(&mut state, input);
    }
    let retries = [Retry::Again, Retry::Checks, Retry::Escalate].map(TaskCommand::Retry);
    let orders = retries.into_iter().chain([
        TaskCommand::Steer("Otherwise".into()),
        TaskCommand::Cancel,
        TaskCommand::Discard,
    ]);
    for (task, order) in state
        .tasks
        .keys()
        .copied()
        .collect::<Vec<_>>()
        .into_iter()
        .zip(orders.cycle().skip(choice % 6))
    {
        give(
            &mut state,
            Input::Command(By::Cli, task, order, offer.clone()),
        );
    }
    assert_eq!(replayed, state);
}
