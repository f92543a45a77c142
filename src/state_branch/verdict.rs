//! Whether a task has landed, given what the trailers show and what its record claims. Nothing here reads git.

use super::record::Record;
use crate::git::{Presence, RevertedBy};
use crate::plan::id::Oid;
use crate::plan::task::Phase;

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    /// Nothing says that it ever landed.
    Never,
    Stands(Oid),
    /// Its trailers are gone, and a person has said that it landed as this commit.
    Vouched(Oid),
    /// It landed as this commit, and the branch may have its change under no trailer.
    Unsure(Oid),
    Undone(Undone),
}

/// It landed, and is not in the branch now.
#[derive(Debug, Clone, PartialEq)]
pub struct Undone {
    /// A sentence.
    pub why: String,
    /// `fanout revert` took it back, so it is no longer wanted.
    pub withdrawn: bool,
}

/// What the branch shows, trailers apart, of the commit that a record says it landed as.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Trace {
    /// The branch still has the commit at which a person vouched for it.
    Vouched,
    MayRemain,
    /// None of its files has changed since the branch and that commit parted.
    Gone,
}

impl Verdict {
    pub(super) fn of(presence: Presence, record: &Record, trace: Trace, branch: &str) -> Self {
        let reverted = match presence {
            Presence::Present(slice) => return Self::Stands(slice),
            Presence::Reverted(slice, by) => Some((slice, by)),
            Presence::Absent => None,
        };
        let Some(commit) = record.commit.clone() else {
            return Self::Never;
        };

        match (trace, reverted) {
            (Trace::Vouched, _) => Self::Vouched(commit),
            // The revert of some other slice of the task says nothing of this one.
            (_, Some((slice, by))) if slice == commit || trace == Trace::Gone => {
                Self::Undone(Undone {
                    why: format!("Its slice {} was reverted.", slice.short()),
                    withdrawn: by == RevertedBy::Fanout,
                })
            }
            (Trace::MayRemain, _) => Self::Unsure(commit),
            (Trace::Gone, _) => Self::Undone(Undone {
                why: format!(
                    "It landed as {}, which {branch} no longer has.",
                    commit.short()
                ),
                withdrawn: false,
            }),
        }
    }
}

impl Undone {
    /// The phase that this leaves its task in.
    pub fn phase(self) -> Phase {
        if self.withdrawn {
            Phase::Cancelled { reason: self.why }
        } else {
            Phase::Failed {
                reason: self.why,
                replan: false,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn oid(name: &str) -> Oid {
        Oid(name.into())
    }

    fn verdict(presence: Presence, landed_as: Option<&str>, trace: Trace) -> Verdict {
        let record = Record {
            commit: landed_as.map(oid),
            ..Record::default()
        };
        Verdict::of(presence, &record, trace, "main")
    }

    #[test]
    fn a_slice_that_stands_wins_over_whatever_the_record_says() {
        for landed_as in [None, Some("other")] {
            let found = verdict(Presence::Present(oid("a")), landed_as, Trace::Gone);
            assert_eq!(found, Verdict::Stands(oid("a")));
        }
    }

    #[test]
    fn a_revert_undoes_the_slice_that_it_names_and_leaves_another_in_doubt() {
        let reverted = || Presence::Reverted(oid("a"), RevertedBy::Fanout);
        let undone = Verdict::Undone(Undone {
            why: "Its slice a was reverted.".into(),
            withdrawn: true,
        });
        assert_eq!(verdict(reverted(), Some("a"), Trace::MayRemain), undone);
        assert_eq!(verdict(reverted(), Some("b"), Trace::Gone), undone);
        assert_eq!(
            verdict(reverted(), Some("b"), Trace::MayRemain),
            Verdict::Unsure(oid("b"))
        );
        assert_eq!(verdict(reverted(), None, Trace::Gone), Verdict::Never);
    }

    #[test]
    fn without_trailers_the_rest_of_the_branch_decides() {
        let absent = |trace| verdict(Presence::Absent, Some("a"), trace);
        assert_eq!(absent(Trace::Vouched), Verdict::Vouched(oid("a")));
        assert_eq!(absent(Trace::MayRemain), Verdict::Unsure(oid("a")));
        assert!(matches!(absent(Trace::Gone), Verdict::Undone(undone) if !undone.withdrawn));
    }
}
