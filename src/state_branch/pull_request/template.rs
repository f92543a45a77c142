//! Finds the repository's template for pull requests, and puts fanout's parts under its headings.
//!
//! Its checkboxes and other questions are a person's to answer, so they stay as they are.

use super::parts::{Part, Parts};
use crate::error::{Error, Result};
use crate::git::Repo;
use crate::plan::id::Oid;
use crate::recipes::kinds::stem;
use crate::text;

const MOST_BYTES: usize = 10_000;
const NAME: &str = "pull_request_template";
/// In GitHub's order. Each may have the file, or a folder of that name with several.
const GITHUB_FOLDERS: [&str; 3] = [".github/", "", "docs/"];
const GITLAB_FOLDER: &str = ".gitlab/merge_request_templates/";

/// The words of the heading under which a part belongs, the best first.
const SUMMARY_WORDS: [&str; 8] = [
    "summary",
    "descri",
    "what",
    "overview",
    "changes",
    "purpose",
    "motivation",
    "why",
];
const ISSUE_WORDS: [&str; 2] = ["issue", "ticket"];
const EVIDENCE_WORDS: [&str; 3] = ["test", "verif", "validat"];
/// Such a heading asks for something else, whatever else it says.
const OTHER_WORDS: [&str; 5] = ["checklist", "type", "kind", "breaking", "release"];
/// How a line begins that only tells the writer what to write.
const PROMPTS: [&str; 6] = [
    "please ",
    "describe ",
    "explain ",
    "provide ",
    "briefly ",
    "summarize ",
];

/// The one with this name, or else the default, as `commit` has it.
pub async fn find(repo: &Repo, commit: &Oid, name: Option<&str>) -> Result<Option<String>> {
    let mut defaults = Vec::new();
    let mut choices = list(repo, commit, GITLAB_FOLDER).await?;
    for folder in GITHUB_FOLDERS {
        for path in list(repo, commit, folder).await? {
            if path[folder.len()..].eq_ignore_ascii_case(NAME) {
                choices.extend(list(repo, commit, &format!("{path}/")).await?);
            } else if stem(&path).eq_ignore_ascii_case(NAME) {
                defaults.push(path);
            }
        }
    }

    let named = |name: &str| {
        let mut all = choices.iter().chain(&defaults);
        all.find(|path| stem(path).eq_ignore_ascii_case(stem(name)))
    };
    let path = match name {
        None => defaults.first().or_else(|| named("default")),
        Some(name) => Some(named(name).ok_or_else(|| {
            let error = Error::refused(format!("there is no template `{}`", text::visible(name)));
            match text::some_of(choices.iter().map(|path| stem(path)), 20) {
                names if names.is_empty() => error.hint("Leave out --template."),
                names => error.hint(format!("The repository has {names}.")),
            }
        })?),
    };
    let Some(path) = path else {
        return Ok(None);
    };
    let bytes = repo.file(commit, path).await?.unwrap_or_default();
    let template = text::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
    Ok(Some(text::clip(&text::plain(&template), MOST_BYTES)))
}

async fn list(repo: &Repo, commit: &Oid, folder: &str) -> Result<Vec<String>> {
    let listed = repo
        .git(["ls-tree", "-z", "--name-only", "--full-tree"])
        .args([commit.as_str()])
        .paths((!folder.is_empty()).then_some(folder))
        .text()
        .await?;
    Ok(listed.split_terminator('\0').map(String::from).collect())
}

#[derive(Clone, Copy, PartialEq)]
enum Line {
    Heading,
    /// In a comment or a block of code.
    Aside,
    Words,
}

/// The text of a new pull request.
pub fn fill(template: &str, parts: &Parts) -> String {
    let mut lines = classified(without_front_matter(template));
    let mut taken = Vec::new();
    let summary = heading(&lines, &SUMMARY_WORDS, &["test"], &mut taken);
    let evidence = heading(&lines, &EVIDENCE_WORDS, &[], &mut taken);
    let issues = heading(&lines, &ISSUE_WORDS, &[], &mut taken);
    let has_issues = !parts.words(Part::Issues).is_empty();

    // Each goes before the line with this number.
    let summary = summary.map_or(0, |at| answer(&mut lines, at));
    let mut places = vec![(summary, Part::Summary)];
    if has_issues {
        let is_blank = |(kind, line): &(Line, &str)| *kind == Line::Words && is_issue_blank(line);
        let place = match (lines.iter().position(is_blank), issues) {
            (Some(at), _) => {
                lines[at].1 = "";
                at
            }
            (None, Some(at)) => answer(&mut lines, at),
            (None, None) => summary,
        };
        places.push((place, Part::Issues));
    }
    let evidence = evidence.map(|at| answer(&mut lines, at));
    places.push((evidence.unwrap_or(lines.len()), Part::Evidence));

    let mut pieces = Vec::new();
    let mut from = 0;
    places.sort_by_key(|(at, _)| *at);
    let own = |range: &[(Line, &str)]| {
        let lines: Vec<_> = range.iter().map(|(_, line)| *line).collect();
        lines.join("\n").trim_matches('\n').to_owned()
    };
    for (at, part) in places {
        pieces.extend([own(&lines[from..at]), parts.marked(part)]);
        from = at;
    }
    pieces.push(own(&lines[from..]));
    pieces.retain(|piece| !piece.trim().is_empty());
    pieces.join("\n\n") + "\n"
}

fn without_front_matter(template: &str) -> &str {
    let matter = template.strip_prefix("---\n");
    match matter.and_then(|rest| rest.split_once("\n---\n")) {
        Some((keys, rest)) if keys.contains("name:") => rest,
        _ => template,
    }
}

fn classified(template: &str) -> Vec<(Line, &str)> {
    let mut lines = Vec::new();
    // What ends the comment or the block that is open.
    let mut closer = None;
    for line in template.lines() {
        let words = line.trim();
        let is_bold = words.starts_with("**") && words.trim_end_matches(':').ends_with("**");
        let kind = if closer.is_some() || words.starts_with("<!--") || words.starts_with("```") {
            Line::Aside
        } else if is_bold
            || words.starts_with('#') && words.trim_start_matches('#').starts_with(' ')
        {
            Line::Heading
        } else {
            Line::Words
        };
        closer = match closer {
            Some(end) if words.contains(end) => None,
            None if words.starts_with("```") => Some("```"),
            None if words.rfind("<!--") > words.rfind("-->") => Some("-->"),
            same => same,
        };
        // A comment that opens after other words must not be split either.
        lines.push((if closer.is_some() { Line::Aside } else { kind }, line));
    }

    // Such as "Changes in this pull request:", above a list that is to be filled in.
    for at in 0..lines.len() {
        let (kind, line) = lines[at];
        if kind == Line::Words && line.trim_end().ends_with(':') {
            let mut below = lines[at + 1..].iter().map(|(_, line)| line.trim());
            if below
                .find(|line| !line.is_empty())
                .is_some_and(is_empty_bullet)
            {
                lines[at].0 = Line::Heading;
            }
        }
    }
    lines
}

fn is_empty_bullet(line: &str) -> bool {
    matches!(line.trim(), "*" | "-")
}

fn heading(
    lines: &[(Line, &str)],
    wanted: &[&str],
    unwanted: &[&str],
    taken: &mut Vec<usize>,
) -> Option<usize> {
    let suits = |at: &usize, word: &str| {
        let (kind, line) = lines[*at];
        let line = line.to_lowercase();
        let mut others = OTHER_WORDS.iter().chain(unwanted);
        let is_other = others.any(|other| line.contains(other));
        kind == Line::Heading && line.contains(word) && !is_other && !taken.contains(at)
    };
    let mut words = wanted.iter();
    let found = words.find_map(|word| (0..lines.len()).find(|at| suits(at, word)));
    taken.extend(found);
    found
}

/// Where the answer to a heading goes: below its comments, and in place of a line that asks for it.
fn answer(lines: &mut [(Line, &str)], heading: usize) -> usize {
    let mut at = heading + 1;
    while let Some((kind, line)) = lines.get_mut(at) {
        let words = line.trim_start_matches(['_', '*', '>', ' ']).to_lowercase();
        match kind {
            Line::Words if PROMPTS.iter().any(|prompt| words.starts_with(prompt)) => *line = "",
            Line::Words if is_empty_bullet(line) => *line = "",
            Line::Words if words.is_empty() => {}
            Line::Aside if !words.starts_with("```") => {}
            _ => break,
        }
        at += 1;
    }
    at
}

/// Such as `Fixes # (issue)`.
fn is_issue_blank(line: &str) -> bool {
    let line = line.trim_start_matches(['-', '*', ' ']).to_lowercase();
    let Some((verb, rest)) = line.split_once('#') else {
        return false;
    };
    let verb = verb.trim_end_matches([':', ' ']);
    ["closes", "fixes", "resolves"].contains(&verb) && !rest.starts_with(char::is_numeric)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(template: &str, issues: &str) -> String {
        let parts = Parts {
            summary: "S".into(),
            issues: issues.into(),
            evidence: "E".into(),
        };
        let body = fill(template, &parts);
        assert!(parts.update(&body).body.is_none() && parts.update(&body).kept.is_empty());
        let lines = body.lines().filter(|line| !line.contains("fanout:"));
        Vec::from_iter(lines.filter(|line| !line.is_empty())).join("|")
    }

    #[test]
    fn each_part_goes_under_the_heading_that_asks_for_it() {
        for (template, issues, expected) in [
            ("", "I", "S|I|E"),
            ("- [ ] I ran it\n", "", "S|- [ ] I ran it|E"),
            (
                "Fixes #\n\nChanges made:\n\n* \n-\n\nI have tested:\n- [ ] A\n",
                "I",
                "I|Changes made:|S|I have tested:|- [ ] A|E",
            ),
            (
                "# Description\n\nPlease include a summary.\n\nFixes # (issue)\n\n## Type of change\n- [ ] Bug\n\
                 # How Has This Been Tested?\n- [ ] Test A\n",
                "I",
                "# Description|S|I|## Type of change|- [ ] Bug|# How Has This Been Tested?|E|- [ ] Test A",
            ),
            (
                "<!--\n# Summary of the rules\n-->\n#### What type of PR is this?\n**What it does:**\n<!-- Say\nit -->\n\
                 #### Related issues\n```release-note\n# Tests\n```\n",
                "I",
                "<!--|# Summary of the rules|-->|#### What type of PR is this?|**What it does:**|<!-- Say|it -->|S|\
                 #### Related issues|I|```release-note|# Tests|```|E",
            ),
            (
                "---\nname: x\n---\n## Why\nCloses #\n",
                "",
                "## Why|S|Closes #|E",
            ),
        ] {
            assert_eq!(filled(template, issues), expected);
        }
    }
}
