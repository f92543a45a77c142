//! The last line: the keys that do something now. Errors and the engine's warnings stand above the meter.

use ratatui::layout::Rect;

use super::canvas::{Canvas, height_of, inset, take_bottom, take_left};
use super::sentence;
use crate::plan::task::RUN_PROFILE;
use crate::plan::view::{Status, TaskView};
use crate::tui::app::prompt::Prompt;
use crate::tui::app::{App, Hit, Part};
use crate::tui::keys::Action;
use crate::tui::text::row::{Row, row};
use crate::tui::theme::StyleRole;

pub fn error(canvas: &mut Canvas, body: &mut Rect, app: &App) {
    let warning = |text: &String| {
        row(StyleRole::Warning, sentence(text))
            .with_lead(row(StyleRole::Warning, "! "))
            .fold()
    };
    let mut rows: Vec<_> = app
        .board
        .summary
        .warnings
        .iter()
        .rev()
        .take(2)
        .map(warning)
        .collect();
    if let Some(error) = &app.error {
        let hint = error.hint.as_deref().unwrap_or_default();
        let text = row(
            StyleRole::Bad,
            format!("{}. ", sentence(error.message.trim_end_matches('.'))),
        )
        .and(StyleRole::Text, hint);
        rows.push(text.with_lead(row(StyleRole::Bad, "✗ ")));
    }

    let height = height_of(
        &rows,
        body.width.saturating_sub(2),
        usize::from(body.height) / 3,
    );
    let mut area = inset(take_bottom(body, height), 1);
    for line in rows.iter() {
        canvas.wrapped(&mut area, line, usize::MAX);
    }
}

fn for_task(task: &TaskView) -> Vec<Action> {
    use Action::*;
    let has_model = task.profile != RUN_PROFILE;
    let mut actions = match task.state {
        Status::NeedsYou | Status::PendingOperator => {
            vec![Answer, Review, Amend, OpenEditor, OpenShell, Log]
        }
        Status::Failed | Status::Cancelled => {
            vec![
                Retry,
                Amend,
                Escalate,
                Review,
                Log,
                OpenEditor,
                OpenShell,
                RetryChecks,
                Discard,
            ]
        }
        Status::Landed => vec![Review, ReviewBatch, Log, Revert],
        Status::Answered => vec![Review, Log],
        Status::Proposed => vec![Packet],
        Status::Queued | Status::Blocked => vec![Packet, Amend, Steer, Cancel],
        _ => vec![Review, Steer, Cancel, Escalate, OpenEditor, OpenShell, Log],
    };
    actions.retain(|action| *action != Amend || !task.state.is_success());
    actions.retain(|action| has_model || !matches!(action, Steer | Escalate));
    actions
}

fn possible(app: &App) -> Vec<Action> {
    use Action::*;
    let task = || app.task().map(for_task).unwrap_or_default();
    let when = |holds: bool, actions: &[Action]| if holds { actions.to_vec() } else { Vec::new() };
    let without_answer = |mut actions: Vec<Action>| {
        actions.retain(|action| *action != Answer);
        actions
    };

    match app.part() {
        Part::Composer if app.card_only => vec![Start, Decline, FocusNext],
        Part::Composer => [
            when(app.cards.shown.is_some(), &[Start, Decline]),
            vec![Send],
            when(app.board.summary.thinking, &[Interrupt]),
            when(!app.inbox.needs.is_empty(), &[Inbox]),
            when(app.other_branches().any(|it| it.needs > 0), &[Branches]),
            vec![FocusNext],
            when(app.is_busy() || app.would_resume(), &[Pause]),
            when(app.other_branches().all(|it| it.needs == 0), &[Branches]),
            vec![Newline, EditDraft, Meter, History],
        ]
        .concat(),
        Part::Card => [
            vec![CardStart, CardDecline],
            when(
                app.cards.shown.as_ref().is_some_and(|it| it.misses_files),
                &[AddMissed],
            ),
            vec![LeaveOut, ReadPacket, EditBatch, SendBack, Profile, Budget],
        ]
        .concat(),
        Part::Pane(_) if app.zoomed => [
            vec![Back],
            without_answer(task()),
            vec![Search, Select, Copy],
        ]
        .concat(),
        Part::Plan | Part::Pane(_) => {
            [vec![Open], task(), vec![Search, Zoom, FocusNext, Back]].concat()
        }
        Part::Thread => vec![Search, Select, Copy, Zoom, Bottom, FocusNext, Back],
        Part::Inbox => [
            vec![Back],
            when(
                app.task().is_some(),
                &[Open, Review, Log, OpenEditor, OpenShell],
            ),
        ]
        .concat(),
        Part::Page => vec![Back, Search, Select, Copy],
        Part::Diff | Part::Evidence => {
            let landed = app.task().is_some_and(|task| task.commit.is_some());
            [
                vec![Back, Comment, Select],
                when(
                    app.waiting_comments().next().is_some(),
                    &[SendReview, DropComment],
                ),
                when(
                    app.review().is_some_and(|it| it.read.was_reviewed),
                    &[Since],
                ),
                vec![NextHunk, NextFile, Files],
                when(landed, &[Revert]),
                vec![FocusNext, Search, Copy],
            ]
            .concat()
        }
    }
}

pub fn draw(canvas: &mut Canvas, area: Rect, app: &App) {
    let mut area = inset(area, 1);
    let label = |action: Action| {
        if action == Action::Pause && app.would_resume() {
            "resume"
        } else {
            action.entry().hint
        }
    };

    let hints: Vec<_> = match &app.prompt {
        Some(Prompt::Words { .. }) => vec![(Action::Send, "done"), (Action::Interrupt, "cancel")],
        Some(Prompt::Menu { .. }) => vec![(Action::Send, "choose"), (Action::Interrupt, "cancel")],
        None if app.composer.completion.is_some() => {
            vec![
                (Action::FocusNext, "complete"),
                (Action::Interrupt, "close"),
            ]
        }
        None => possible(app)
            .into_iter()
            .map(|action| (action, label(action)))
            .collect(),
    };

    let hint = |action, label: &str| -> Option<Row> {
        let key = app.settings.keys.keys(action, app.scopes()).next()?;
        Some(row(StyleRole::Accent, key.to_string()).and(StyleRole::Muted, format!(" {label}")))
    };
    if let Some(text) = app.pending_text() {
        let pending = row(StyleRole::Working, text);
        canvas.line(area, &pending);
        take_left(&mut area, pending.width() + 3);
    }
    if let Some((notice, _)) = &app.notice {
        canvas.line(area, notice);
        take_left(&mut area, notice.width() + 3);
    }
    if app.prompt.is_none()
        && let Some(help) = hint(Action::Help, "keys")
        && help.width() <= area.width.into()
    {
        let place = canvas.right(&mut area, &help);
        canvas.hit(place, Hit::Action(Action::Help));
    }

    for (action, text) in hints
        .into_iter()
        .filter_map(|(action, label)| Some((action, hint(action, label)?)))
    {
        if text.width() + 2 > area.width.into() {
            break;
        }
        let place = canvas.line(take_left(&mut area, text.width() + 2), &text);
        canvas.hit(place, Hit::Action(action));
    }
}
