//! STATE.md: each plan for people to read. Text from tasks can't add a row, a link, a mention or HTML to it.

use super::plan::Plan;
use super::record::Record;
use crate::plan::money::is_default;
use crate::plan::view::Status;
use crate::text;

/// How many cleared tasks the table still shows.
const CLEARED_SHOWN: usize = 100;

pub fn of<'a>(plans: impl Iterator<Item = &'a Plan>) -> String {
    let opening = "# State\n\nfanout writes this branch, and `fanout resume` carries a plan on from it in any clone.\n";
    std::iter::once(opening.to_owned())
        .chain(plans.map(section))
        .collect::<Vec<_>>()
        .join("\n")
}

fn section(plan: &Plan) -> String {
    let heading = format!("## {}, by {}\n", code(&plan.branch), code(&plan.owner));
    let mut parts = vec![heading];
    if let Some(goal) = plan.goal() {
        parts.push(format!("Goal: {}\n", prose(goal, 1_000)));
    }
    parts.push(format!("{}\n", progress(plan)));
    parts.push(table(plan));

    let waiting = plan.current().filter(|record| {
        matches!(
            record.state,
            Status::NeedsYou | Status::Failed | Status::Blocked | Status::Waiting
        )
    });
    add_titled(&mut parts, "### Needs a person", waiting.map(need));
    let commands = plan.tasks.iter().filter_map(operator);
    add_titled(&mut parts, "### Operator commands", commands);
    let instructions = plan.instructions.iter();
    let instructions = instructions.map(|words| format!("- {}\n", prose(words, 1_000)));
    add_titled(&mut parts, "### Standing instructions", instructions);
    parts.join("\n")
}

fn table(plan: &Plan) -> String {
    let cleared: Vec<_> = plan.tasks.iter().filter(|record| record.cleared).collect();
    let recent = &cleared[cleared.len().saturating_sub(CLEARED_SHOWN)..];

    let mut table = "| task | state | commit | evidence |\n|---|---|---|---|\n".to_owned();
    for record in recent.iter().copied().chain(plan.current()) {
        let title = prose(&record.packet.subject(), 80);
        table += &table_row(&[
            format!("{} {title}", code(record.id())),
            record.state.name().into(),
            record
                .commit
                .as_ref()
                .map_or("", |commit| commit.short())
                .into(),
            evidence(record),
        ]);
    }
    table
}

/// "3 of 10 tasks done. Spent $0.42."
pub(super) fn progress(plan: &Plan) -> String {
    let done = plan
        .counted()
        .filter(|record| record.state.is_success())
        .count();
    let all = text::count(plan.counted().count(), "task");
    let usage = plan.usage();
    if is_default(&usage) {
        format!("{done} of {all} done.")
    } else {
        format!("{done} of {all} done. Spent {usage}.")
    }
}

/// Adds a section to a page's parts, unless it would be empty.
pub(super) fn add_titled(
    parts: &mut Vec<String>,
    title: &str,
    items: impl IntoIterator<Item = String>,
) {
    let items: String = items.into_iter().collect();
    if !items.is_empty() {
        parts.push(format!("{title}\n\n{items}"));
    }
}

pub(super) fn evidence(record: &Record) -> String {
    if record.evidence.is_empty() || record.vouched.is_some() {
        return record
            .answer
            .as_deref()
            .map_or_else(|| record.tally(), |answer| prose(answer, 200));
    }
    let runs = record.evidence.iter().map(|run| {
        format!(
            "{} {}",
            code(&text::clip(&run.command, 200)),
            prose(&run.outcome, 60)
        )
    });
    runs.collect::<Vec<_>>().join("; ")
}

fn need(record: &Record) -> String {
    let mut lines = format!("- {} is {}.", code(record.id()), code(record.state.name()));
    if let Some(reason) = &record.reason {
        lines += &format!(" {}", prose(reason, 500));
    }
    if let Some(step) = &record.next {
        lines += &format!(
            "\n  - Next, for {}: {} {}",
            prose(&step.owner, 100),
            prose(&step.action, 500),
            code(&step.command)
        );
    }
    if let Some(notes) = &record.handoff.notes {
        lines += &format!("\n  - Notes: {}", prose(notes, 1_000));
    }
    if let Some(work) = &record.work {
        let place = if work.carried {
            "in this branch's history"
        } else {
            "only in the clone that made it"
        };
        lines += &format!(
            "\n  - Its saved work is commit {}, {place}.",
            work.commit.short()
        );
    }
    lines + "\n"
}

/// The commands exactly as they are, in a fence that none of them can close.
pub(super) fn operator(record: &Record) -> Option<String> {
    if record.state != Status::PendingOperator {
        return None;
    }
    let commands = text::plain(&record.packet.operator.join("\n"));
    let [passed, failed] = ["passed", "failed"]
        .map(|how| code(&record.command("approve", &format!("--choice {how}"))));
    Some(format!(
        "For {}, run this, then {passed} or {failed}:\n\n{}\n\n",
        code(record.id()),
        text::fenced("sh", &commands)
    ))
}

/// A bar ends a cell even inside a code span.
pub(super) fn table_row(cells: &[String]) -> String {
    format!(
        "| {} |\n",
        cells
            .iter()
            .map(|cell| cell.replace('|', "\\|"))
            .collect::<Vec<_>>()
            .join(" | ")
    )
}

pub(super) fn code(words: &str) -> String {
    let words = text::visible(words);
    let fence = text::backticks(&words, 1);
    let gap = if words.contains('`') { " " } else { "" };
    format!("{fence}{gap}{words}{gap}{fence}")
}

pub(super) fn prose(words: &str, bytes: usize) -> String {
    escaped(&text::clip(
        &text::prose::inert(&text::one_line(words)),
        bytes,
    ))
}

pub(super) fn escaped(words: &str) -> String {
    let escaped = |c: char| match c {
        '\\' | '`' | '*' | '[' | '<' | '&' => format!("\\{c}"),
        // A word joiner keeps a host from notifying a user or closing an issue.
        '@' | '#' => format!("{c}\u{2060}"),
        _ => c.to_string(),
    };
    words.chars().map(escaped).collect()
}

#[cfg(test)]
mod tests {
    use pulldown_cmark::{Event, Options, Parser, Tag};

    use super::*;

    #[test]
    fn text_from_a_task_adds_no_row_cell_link_or_html() {
        let wild = "a | b\\| `c``\n| x | y |\n```\n<img src=x> [link](http://x) # h";
        let mut record = Record {
            state: Status::PendingOperator,
            answer: Some(wild.into()),
            ..Record::default()
        };
        record.packet.id = wild.into();
        record.packet.title = Some(wild.into());
        record.packet.operator = [wild].into_iter().collect();
        let plan = Plan {
            tasks: vec![record],
            instructions: vec![wild.into()],
            ..Plan::new("main", wild)
        };
        let page = of([&plan].into_iter());
        let events: Vec<_> = Parser::new_ext(&page, Options::ENABLE_TABLES).collect();
        let count = |test: fn(&Event) -> bool| events.iter().filter(|event| test(event)).count();
        assert_eq!(
            count(|event| matches!(event, Event::Start(Tag::TableRow))),
            1,
            "{page}"
        );
        assert_eq!(
            count(|event| matches!(
                event,
                Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Link { .. })
            )),
            0
        );
        assert!(
            events.contains(&Event::Text("pending_operator".into())),
            "{page}"
        );
        assert!(
            events.contains(&Event::Text(format!("{wild}\n").into())),
            "{page}"
        );
    }
}
