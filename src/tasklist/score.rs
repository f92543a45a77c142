//! The lines on which a list keeps its score, and how a tick moves them.

use super::document::{Document, Edit, Kind, Line};
use super::draft::Draft;
use super::fields;
use super::inline::words;

/// The first number in `text`.
pub fn number(text: &str) -> Option<&str> {
    let from = &text[text.find(|c: char| c.is_ascii_digit())?..];
    Some(
        from[..from
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(from.len())]
            .trim_end_matches('.'),
    )
}

fn after<'a>(text: &'a str, part: &str) -> &'a str {
    &text[part.as_ptr().addr() - text.as_ptr().addr() + part.len()..]
}

/// A line such as "Score: 2 / 10" or "Progress: 3 of 8 (38%)".
struct StatedScore<'a> {
    name: String,
    stated: &'a str,
    total: Option<&'a str>,
}

fn stated_score<'a>(line: &Line<'a>) -> Option<StatedScore<'a>> {
    const LABELS: [&str; 6] = [
        "score",
        "points",
        "progress",
        "completed",
        "complete",
        "done",
    ];
    const ADJECTIVES: [&str; 9] = [
        "current", "total", "overall", "tasks", "task", "the", "is", "so", "far",
    ];
    if !matches!(line.kind, Kind::Text | Kind::Heading(_)) {
        return None;
    }

    let stated = number(line.text)?;
    let rest = after(line.text, stated);
    let label = &line.text[..line.text.len() - rest.len() - stated.len()];
    if label.len() > 60 || label.contains(['[', '|']) {
        return None;
    }
    let label = words(label);
    let mut named = label.split(' ').filter(|word| !ADJECTIVES.contains(word));
    let name = named
        .next_back()
        .filter(|name| LABELS.contains(name) && named.count() <= 1)?;

    let total = number(rest).filter(|total| {
        let between = &rest[..rest.len() - after(rest, total).len() - total.len()];
        ["/", "of", "out of"].contains(&between.trim_matches([' ', '*', '`']))
    });
    Some(StatedScore {
        name: name.to_owned(),
        stated,
        total,
    })
}

pub fn is_score(line: &Line) -> bool {
    stated_score(line).is_some()
}

/// Whether the line is the whole list's tally. It moves with each tick, so it is no part of the task above it.
pub fn is_tally(line: &Line) -> bool {
    let total = stated_score(line).and_then(|score| score.total);
    let says_little =
        |rest: &str| words(rest).split(' ').count() <= 2 + usize::from(rest.contains('%'));
    line.indent == 0 && total.is_some_and(|total| says_little(after(line.text, total)))
}

/// The edits that move the score on this line, if it has one, for the tick of `ticked`.
pub fn moved(
    document: &Document,
    line: &Line,
    drafts: &[Draft],
    ticked: &Draft,
) -> Option<Vec<Edit>> {
    let StatedScore {
        name,
        stated,
        total,
    } = stated_score(line)?;
    let name = name.as_str();
    let most: Option<f64> = total.and_then(|total| total.parse().ok());
    let above_tasks = drafts.first().is_some_and(|first| line.number < first.line);
    let is_own_label =
        fields::label(line.text).is_some() && drafts.iter().all(|draft| !draft.is_row);
    let gain = match ticked.points() {
        _ if name != "score" && name != "points" && most == Some(drafts.len() as f64) => 1.0,
        // Below the first task, "Score: 3" is what one task is worth.
        Some(points)
            if ["score", "points"].contains(&name)
                && (above_tasks || total.is_some() || !is_own_label) =>
        {
            points
        }
        Some(points) if most == Some(drafts.iter().filter_map(Draft::points).sum()) => points,
        None if most == Some(drafts.len() as f64)
            && drafts.iter().all(|draft| draft.points().is_none()) =>
        {
            1.0
        }
        _ => return None,
    };

    let new = ((stated.parse::<f64>().ok()? + gain) * 1000.0).round() / 1000.0;
    let mut edits = vec![document.replace(stated, new.to_string())];
    let share = total
        .and_then(|total| number(after(line.text, total)))
        .filter(|share| after(line.text, share).starts_with('%'));
    if let Some((share, most)) = share.zip(most).filter(|(_, most)| *most > 0.0) {
        edits.push(document.replace(share, (new / most * 100.0).round().to_string()));
    }
    Some(edits)
}
