//! The parts of a pull request's text that fanout keeps up to date. Each stands between two hidden marks, the first
//! with a digest of it, so an update changes nothing that a person wrote or edited.

use std::ops::Range;

use crate::plan::id::digest;

pub struct Parts {
    pub summary: String,
    /// Empty if it names none.
    pub issues: String,
    pub evidence: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Summary,
    Issues,
    Evidence,
}

pub struct Updated {
    /// `None` if nothing changes.
    pub body: Option<String>,
    /// The parts that a person has edited or removed, and that would read otherwise now.
    pub kept: Vec<&'static str>,
}

/// A part in a body.
struct Found {
    /// With its marks.
    range: Range<usize>,
    /// Of what fanout wrote there.
    digest: String,
    is_edited: bool,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Summary, Self::Issues, Self::Evidence];

    fn name(self) -> &'static str {
        match self {
            Self::Summary => "summary",
            Self::Issues => "issues",
            Self::Evidence => "evidence",
        }
    }

    fn find(self, body: &str) -> Option<Found> {
        let opener = format!("<!-- fanout:{} ", self.name());
        let closer = format!("\n<!-- /fanout:{} -->", self.name());
        let mut starts = body.match_indices(&opener).map(|(at, _)| at);
        let start = starts.find(|at| *at == 0 || body[..*at].ends_with('\n'))?;
        let (inner, _) = body[start + opener.len()..].split_once(&closer)?;
        let (digest, words) = inner.split_once(" -->")?;
        Some(Found {
            range: start..start + opener.len() + inner.len() + closer.len(),
            digest: digest.to_owned(),
            is_edited: short_digest(words) != digest,
        })
    }
}

impl Parts {
    pub(super) fn words(&self, part: Part) -> &str {
        match part {
            Part::Summary => self.summary.trim(),
            Part::Issues => self.issues.trim(),
            Part::Evidence => self.evidence.trim(),
        }
    }

    pub(super) fn marked(&self, part: Part) -> String {
        let (name, words) = (part.name(), self.words(part));
        let digest = short_digest(words);
        format!("<!-- fanout:{name} {digest} -->\n{words}\n<!-- /fanout:{name} -->")
    }

    pub fn update(&self, old: &str) -> Updated {
        // A text that was saved in a browser has other line ends.
        let old = old.replace("\r\n", "\n");
        let mut body = old.clone();
        let mut kept = Vec::new();
        for part in Part::ALL {
            let words = self.words(part);
            match (part.find(&body), Part::Summary.find(&body)) {
                (Some(found), _) if found.digest == short_digest(words) => {}
                (Some(found), _) if !found.is_edited => {
                    body.replace_range(found.range, &self.marked(part));
                }
                (None, _) if words.is_empty() => {}
                (None, Some(summary)) if part == Part::Issues && !names_any(&body, words) => {
                    body.insert_str(summary.range.end, &format!("\n\n{}", self.marked(part)));
                }
                _ => kept.push(part.name()),
            }
        }
        Updated {
            body: (body != old).then_some(body),
            kept,
        }
    }
}

/// Whether the body refers to one of the issues with which these lines end.
fn names_any(body: &str, issues: &str) -> bool {
    let words: Vec<_> = body.split([' ', '\n', '.', ',']).collect();
    let mut references = issues.lines().filter_map(|line| line.rsplit(' ').next());
    references.any(|reference| words.contains(&reference))
}

/// A forge may trim lines.
fn short_digest(words: &str) -> String {
    let words: Vec<_> = words.split_whitespace().collect();
    digest(words.join(" "))[..8].to_owned()
}
