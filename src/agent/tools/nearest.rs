//! The lines of a file that an `edit` most likely meant, when its `old` is not there or is there twice.

use std::collections::HashMap;

use crate::text;

/// The lines of `old` that are looked for.
const MOST_LINES: usize = 200;
/// A line that occurs more often, such as a closing brace, says nothing of the place.
const MOST_OCCURRENCES: usize = 20;
const COMPARED_BYTES: usize = 200;
const LEAST_LIKENESS: f64 = 0.5;
const MOST_NAMED: usize = 10;

/// What to tell the model, in about `bytes` bytes. `None` if nothing is alike.
pub fn describe(file: &str, old: &str, name: &str, bytes: usize) -> Option<String> {
    let lines: Vec<_> = file.lines().collect();
    let squeezed: Vec<_> = lines.iter().map(|line| squeeze(line)).collect();
    let wanted: Vec<_> = old.trim().lines().map(squeeze).collect();
    let sought = &wanted[..wanted.len().min(MOST_LINES)];
    let start = by_equal_lines(&squeezed, sought).or_else(|| by_likeness(&squeezed, sought))?;
    let end = lines.len().min(start + wanted.len());

    let how = if squeezed[start..end] == wanted {
        ", which differs only in white space"
    } else {
        ""
    };
    let found = text::fenced("", &text::clip(&lines[start..end].join("\n"), bytes));
    Some(format!(
        "The nearest match is {name}:{}-{end}{how}:\n{found}",
        start + 1
    ))
}

/// The numbers of the lines on which the first few matches of `old` begin.
pub fn matching_lines(file: &str, old: &str) -> String {
    let starts = file.match_indices(old).take(MOST_NAMED);
    let line = |(at, _): (usize, &str)| (file[..at].matches('\n').count() + 1).to_string();
    starts.map(line).collect::<Vec<_>>().join(", ")
}

fn squeeze(line: &str) -> String {
    line.split_whitespace().collect()
}

/// The start at which the most text is equal, line for line.
fn by_equal_lines(lines: &[String], wanted: &[String]) -> Option<usize> {
    let mut places: HashMap<&str, Vec<usize>> = HashMap::new();
    for line in wanted
        .iter()
        .filter(|line| line.contains(char::is_alphanumeric))
    {
        places.entry(line).or_default();
    }
    for (at, line) in lines.iter().enumerate() {
        if let Some(found) = places.get_mut(line.as_str()) {
            found.push(at);
        }
    }

    let mut votes: HashMap<usize, usize> = HashMap::new();
    for (offset, line) in wanted.iter().enumerate() {
        let found = places.get(line.as_str());
        for at in found
            .filter(|found| found.len() <= MOST_OCCURRENCES)
            .into_iter()
            .flatten()
        {
            *votes.entry(at.saturating_sub(offset)).or_default() += line.len();
        }
    }
    let best = votes
        .into_iter()
        .max_by_key(|(start, bytes)| (*bytes, std::cmp::Reverse(*start)));
    best.map(|(start, _)| start)
}

/// The start that puts the longest wanted line on the line most like it.
fn by_likeness(lines: &[String], wanted: &[String]) -> Option<usize> {
    let (offset, longest) = wanted
        .iter()
        .enumerate()
        .max_by_key(|(_, line)| line.len())?;
    let longest = text::clip(longest, COMPARED_BYTES);
    let mut best = (LEAST_LIKENESS, None);
    for (at, line) in lines
        .iter()
        .enumerate()
        .filter(|(_, line)| !line.is_empty())
    {
        let likeness = if line.contains(&longest) {
            1.0
        } else {
            strsim::sorensen_dice(&text::clip(line, COMPARED_BYTES), &longest)
        };
        if likeness > best.0 {
            best = (likeness, Some(at.saturating_sub(offset)));
        }
    }
    best.1
}
