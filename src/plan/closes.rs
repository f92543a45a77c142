//! What an entry of a packet's `closes` names. The entries are text so that older versions read the packet.

use std::fmt;

use super::packet::Packet;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Closes<'a> {
    /// A row of a debt log.
    Debt(&'a str),
    Issue(u64),
    /// A reviewer's comment, by the forge's id for it.
    Comment(&'a str),
    /// What was asked of the pull request from this branch.
    Feedback(&'a str),
}

impl<'a> Closes<'a> {
    pub fn parse(entry: &'a str) -> Self {
        let issue = |number: &str| number.trim_start_matches('#').parse().map(Self::Issue);
        match entry.trim().trim_start_matches('@').split_once(':') {
            Some(("issue", number)) => issue(number).unwrap_or(Self::Debt(entry)),
            Some(("comment", id)) => Self::Comment(id),
            Some(("feedback", branch)) => Self::Feedback(branch),
            _ => Self::Debt(entry),
        }
    }
}

impl fmt::Display for Closes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Debt(id) => f.write_str(id),
            Self::Issue(number) => write!(f, "issue:{number}"),
            Self::Comment(id) => write!(f, "comment:{id}"),
            Self::Feedback(branch) => write!(f, "feedback:{branch}"),
        }
    }
}

impl Packet {
    pub fn closed(&self) -> impl Iterator<Item = Closes<'_>> {
        self.closes.iter().map(|entry| Closes::parse(entry))
    }

    pub fn closed_debt(&self) -> impl Iterator<Item = &str> {
        self.closed().filter_map(|closed| match closed {
            Closes::Debt(id) => Some(id),
            _ => None,
        })
    }

    pub fn issues(&self) -> impl Iterator<Item = u64> {
        self.closed().filter_map(|closed| match closed {
            Closes::Issue(number) => Some(number),
            _ => None,
        })
    }

    /// The branch of the pull request that it mends.
    pub fn feedback_on(&self) -> Option<&str> {
        self.closed().find_map(|closed| match closed {
            Closes::Feedback(branch) => Some(branch),
            _ => None,
        })
    }
}
