//! Which saved work may become part of the state branch's history. Work that holds one of the user's keys stays
//! behind. The record remembers that, since a later writer may not have the key to look for.

use super::plan::Plan;
use super::record::{Record, Unlanded};
use crate::git::Repo;
use crate::plan::id::Oid;
use crate::screening;
use crate::secrets::Secrets;

/// The saved work that one write deals with.
#[derive(Default)]
pub(super) struct Outgoing {
    /// To be further parents of the commit.
    pub commits: Vec<Oid>,
    /// The ids of the tasks whose work stays here.
    pub withheld: Vec<String>,
}

impl Outgoing {
    /// Takes the task's work if it is at rest, is not flagged and holds no key.
    pub async fn add(&mut self, repo: &Repo, record: &mut Record, secrets: &Secrets) {
        if record.is_under_way() {
            return screen_once(repo, record, secrets).await;
        }
        let Some(work) = record.work.as_mut().filter(|work| !work.carried) else {
            return;
        };

        if let Ok(base) = repo.parent(&work.commit).await
            && !screening::may_travel(repo, &base, &work.commit).await
        {
            self.withheld.push(record.packet.id.clone());
            return screen_once(repo, record, secrets).await;
        }

        // This writer may know of a key that an earlier one did not.
        work.screened = false;
        screen(repo, work, secrets).await;
        if work.withheld.is_some() {
            self.withheld.push(record.packet.id.clone());
        } else if work.screened {
            work.carried = true;
            if !self.commits.contains(&work.commit) {
                self.commits.push(work.commit.clone());
            }
        }
    }
}

/// Looks at work that is not sent now, while the keys of the batch that made it are at hand.
pub(super) async fn screen_once(repo: &Repo, record: &mut Record, secrets: &Secrets) {
    if let Some(work) = &mut record.work
        && !work.screened
        && !work.carried
    {
        screen(repo, work, secrets).await;
    }
}

/// For a journal that has pushed. Version 0.2.0 marked nothing: work at rest that it had not sent, it had withheld.
pub(super) fn withhold_unscreened(plan: &mut Plan, journal: u64) {
    for record in &mut plan.tasks {
        if record.journal == journal
            && !record.is_under_way()
            && let Some(work) = &mut record.work
            && !work.carried
            && !work.screened
        {
            work.withheld.get_or_insert_with(|| work.commit.clone());
        }
    }
}

async fn screen(repo: &Repo, work: &mut Unlanded, secrets: &Secrets) {
    if let Some(earlier) = &work.withheld {
        // Work that went on from withheld work can be cleared only by a writer that knows the key.
        let can_judge =
            *earlier != work.commit && holds_key(repo, earlier, secrets).await == Some(true);
        if !can_judge {
            work.screened = true;
            return;
        }
    }
    if let Some(holds_key) = holds_key(repo, &work.commit, secrets).await {
        work.screened = true;
        work.withheld = holds_key.then(|| work.commit.clone());
    }
}

/// `None` if the commit can't be read.
async fn holds_key(repo: &Repo, commit: &Oid, secrets: &Secrets) -> Option<bool> {
    let base = repo.parent(commit).await.ok()?;
    let diff = repo.diff(&base, commit).await.ok()?;
    Some(secrets.redact_values(&diff) != diff)
}
