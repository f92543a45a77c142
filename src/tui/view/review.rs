//! A task's or a batch's diff beside its evidence.

use ratatui::layout::Rect;

use super::canvas::{Canvas, height_of, take_bottom, take_right};
use super::{elapsed, inbox, panes, sign_and_role, state_name};
use crate::plan::outcome::Verdict;
use crate::plan::task::Task;
use crate::text;
use crate::tui::app::review::Comment;
use crate::tui::app::{App, Hit, Part, View};
use crate::tui::keys::{Action, Keymap};
use crate::tui::text::markdown;
use crate::tui::text::row::{Row, row, rows};
use crate::tui::theme::StyleRole;

const REMOVED_SHOWN: usize = 200;

/// Newest first.
fn check_runs(task: &Task) -> Vec<Row> {
    let mut checks = Vec::new();
    for run in task.evidence.iter().rev() {
        let (sign, role) = if run.passed {
            ("✓ ", StyleRole::Good)
        } else {
            ("✗ ", StyleRole::Bad)
        };
        let time = if run.millis < 60_000 {
            format!("{:.1}s", run.millis as f64 / 1e3)
        } else {
            elapsed(run.millis)
        };
        let status = run
            .status
            .map_or("out of time".into(), |status| format!("exit {status}"));
        let detail = row(role, status).join_dotted(&row(
            StyleRole::Muted,
            format!("{time} · on {}", run.commit.short()),
        ));
        checks.push(row(StyleRole::Code, text::visible(&run.command)).with_lead(row(role, sign)));
        checks.push(
            detail
                .join_dotted(&row(
                    StyleRole::Warning,
                    if run.flaky { "flaky" } else { "" },
                ))
                .with_lead(row(role, "  ")),
        );
    }
    if checks.is_empty() {
        checks.push(row(StyleRole::Muted, "None has run."));
    }
    checks
}

/// `removed` has the lines that the diff takes from existing tests, each with its file.
pub fn evidence(task: &Task, removed: &[(String, String)], log: &str) -> Vec<Row> {
    let remarks = task.remarks().into_iter();
    let remarks = remarks.map(|remark| row(StyleRole::Text, remark));
    let mut sections = vec![
        (row(StyleRole::Warning, "! Look closely"), remarks.collect()),
        removed_from_tests(removed),
        (row(StyleRole::Accent, "Checks"), check_runs(task)),
    ];
    if let Some(review) = &task.review {
        let verdict = match review.verdict {
            Verdict::Approve => "approves",
            Verdict::RequestChanges => "asks for changes",
            Verdict::Unclear => "is unclear",
        };
        let findings = markdown::render(&review.findings);
        sections.push((
            row(StyleRole::Accent, format!("The reviewer {verdict}")),
            [findings, vec![Row::default()]].concat(),
        ));
    }
    sections.push((
        row(StyleRole::Accent, "The worker's report"),
        markdown::render(task.report.as_deref().unwrap_or_default()),
    ));
    sections.push((row(StyleRole::Accent, "Log"), log_rows(log)));

    joined(sections)
}

/// What to look at closely in all the tasks, then each one's report.
pub fn batch_evidence(tasks: &[&Task], removed: &[(String, String)]) -> Vec<Row> {
    let mut remarks = Vec::new();
    let mut reports = Vec::new();
    for task in tasks {
        let remark = |remark| row(StyleRole::Text, format!("{}: {remark}", task.id()));
        remarks.extend(task.remarks().into_iter().map(remark));
        let mut lines = vec![row(StyleRole::Strong, task.spec.packet.subject())];
        lines.extend(markdown::render(task.report.as_deref().unwrap_or_default()));
        reports.push((row(StyleRole::Accent, task.id()), lines));
    }
    let warnings = vec![
        (row(StyleRole::Warning, "! Look closely"), remarks),
        removed_from_tests(removed),
    ];
    joined([warnings, reports].concat())
}

pub fn comments<'a>(comments: impl Iterator<Item = &'a Comment>, keys: &Keymap) -> Vec<Row> {
    let line = |comment: &Comment| {
        row(StyleRole::Code, format!("{} ", comment.quote.place))
            .and(StyleRole::Text, text::one_line(&comment.words))
            .with_lead(row(StyleRole::Muted, "• "))
    };
    let lines: Vec<_> = comments.map(line).collect();
    if lines.is_empty() {
        return lines;
    }
    let title = format!(
        "{}, not sent; {} sends {}",
        text::count(lines.len(), "comment"),
        keys.name(Action::SendReview),
        if lines.len() == 1 { "it" } else { "them" }
    );
    [
        vec![row(StyleRole::Warning, title)],
        lines,
        vec![Row::default()],
    ]
    .concat()
}

fn removed_from_tests(removed: &[(String, String)]) -> (Row, Vec<Row>) {
    let mut lines = Vec::new();
    for file in removed[..removed.len().min(REMOVED_SHOWN)].chunk_by(|one, next| one.0 == next.0) {
        lines.push(row(StyleRole::Text, &file[0].0));
        lines.extend(file.iter().map(|(_, line)| {
            row(StyleRole::Bad, line.trim()).with_lead(row(StyleRole::Bad, "- "))
        }));
    }
    let count = text::count(removed.len(), "line");
    let title = format!("! {count} removed from existing tests");
    (row(StyleRole::Warning, title), lines)
}

/// Those that have lines, each under its title.
fn joined(sections: Vec<(Row, Vec<Row>)>) -> Vec<Row> {
    let mut all = Vec::new();
    for (title, lines) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        if all.last().is_some_and(|last: &Row| !last.text().is_empty()) {
            all.push(Row::default());
        }
        all.extend([title].into_iter().chain(lines));
    }
    all
}

pub fn log_rows(log: &str) -> Vec<Row> {
    let is_heading = |line: &Row| {
        line.text().starts_with("== attempt ") || line.text().starts_with("== check on ")
    };
    rows(StyleRole::Text, log)
        .map(|line| {
            if is_heading(&line) {
                row(StyleRole::Working, line.text())
            } else {
                line
            }
        })
        .collect()
}

pub fn draw(canvas: &mut Canvas, mut area: Rect, app: &mut App) {
    inbox::strip(canvas, &mut area, app);
    let Some(View::Review(review)) = app.views.last_mut() else {
        return;
    };
    let Some(task) = app.board.task(review.of.task) else {
        return;
    };

    let width = usize::from(area.width);
    let height = usize::from(area.height);
    let side = if area.width >= 110 {
        take_right(&mut area, (width / 3).max(44))
    } else {
        let most = if review.on_evidence {
            height * 2 / 3
        } else {
            height / 4
        };
        let rows = height_of(&review.side, area.width.saturating_sub(4), most);
        take_bottom(&mut area, rows.max(1) + 2)
    };

    let on_diff = !review.on_evidence && app.prompt.is_none();
    let on_evidence = review.on_evidence && app.prompt.is_none();

    let diff = &review.read.diff;
    let size = row(StyleRole::Good, format!("+{}", diff.added))
        .and(StyleRole::Bad, format!(" -{}", diff.removed));
    let (title, mut aside) = if review.of.is_of_batch {
        let tasks = text::count(review.read.tasks.len(), "task");
        (
            row(StyleRole::Strong, format!("The batch, {tasks}")),
            Row::default(),
        )
    } else {
        (
            panes::title(task).and(StyleRole::Text, format!("  {}", task.title)),
            row(sign_and_role(task.state).1, state_name(task.state)),
        )
    };
    if review.of.is_since {
        aside = row(StyleRole::Warning, "since your review");
    }
    let aside = aside.join_dotted(&row(
        StyleRole::Muted,
        text::count(diff.files.len(), "file"),
    ));
    let inner = canvas.frame(area, &title, &aside.join_dotted(&size), on_diff);
    canvas.hit(area, Hit::Part(Part::Diff));
    canvas.text(
        inner,
        &mut review.diff_pager,
        &diff.rows,
        !review.on_evidence,
    );
    if diff.rows.is_empty() {
        let why = if review.read.tasks.is_empty() {
            "Reading…"
        } else if review.of.is_since {
            "Nothing has changed since your review."
        } else {
            "It has changed nothing."
        };
        canvas.line(inner, &row(StyleRole::Muted, why));
    }

    let current = review.row_in_sight();
    if let Some(at) = diff.hunks.iter().position(|hunk| current < hunk.rows.end) {
        let place = row(
            StyleRole::Muted,
            format!("hunk {} of {}", at + 1, diff.hunks.len()),
        );
        canvas.footer(area, &row(StyleRole::Muted, &diff.hunks[at].path), &place);
    }

    let inner = canvas.frame(
        side,
        &row(StyleRole::Strong, "Evidence"),
        &Row::default(),
        on_evidence,
    );
    canvas.hit(side, Hit::Part(Part::Evidence));
    canvas.text(inner, &mut review.evidence_pager, &review.side, on_evidence);
}
