//! Writes and pushes `fanout/state`, with no index and no worktree. Every update is a fast-forward.

use super::branch::{FORMAT, FORMAT_FILE, MAX_FILE_BYTES, StateBranch};
use super::export::JournalExport;
use super::history::History;
use super::plan::Plan;
use super::saved_work::{self, Outgoing};
use super::{page, remote};
use crate::error::{Error, ErrorKind, Result};
use crate::git::{Repo, STATE_BRANCH};
use crate::plan::decide::Topic;
use crate::plan::id::Oid;
use crate::process::{clock, own_thread};

const PAGE_FILE: &str = "STATE.md";
const PUSH_TRIES: usize = 3;

/// Where one engine keeps its plans.
pub struct StateWriter<'a> {
    pub repo: &'a Repo,
    /// The target branch whose remote the state branch goes to.
    pub branch: &'a str,
    pub export: JournalExport<'a>,
    /// Saved work becomes part of the branch's history, so that it travels too, and tasks under way are claimed.
    pub pushes: bool,
}

/// One commit of the branch, before it is made.
struct Revision<'a> {
    author: &'a str,
    /// The commit whose files are kept where `files` has no other.
    first_parent: Option<&'a Oid>,
    parents: &'a [Oid],
    files: Vec<(&'a str, Vec<u8>)>,
}

impl StateWriter<'_> {
    /// Commits whatever has changed. Gives whether the remote lacks any of it, and the tasks whose work must stay here.
    pub async fn write(&self) -> Result<(bool, Vec<String>)> {
        let mut stored = StateBranch::read(self.repo, self.branch).await?;
        // A push that never got through has left its warning, as has work that was withheld.
        let warnings = &self.export.state.general_warnings;
        let has_pushed =
            stored.fetched.is_some() || warnings.contains_key(Topic::StateBranch.name());
        let mut outgoing = Outgoing::default();
        let mut author = String::new();
        for own in self.export.plans() {
            let plan = stored.plan_mut(&own);
            if has_pushed {
                saved_work::withhold_unscreened(plan, self.export.journal);
            }
            self.update(plan, &mut outgoing).await?;
            author = own.owner;
        }
        stored.plans.retain(|_, plan| !plan.tasks.is_empty());

        let mut parents = stored.heads.clone();
        parents.extend(outgoing.commits);
        let mut files = Vec::new();
        for (path, plan) in &stored.plans {
            let bytes = plan.bytes();
            if stored.files.get(path) == Some(&bytes) {
                continue;
            }
            if bytes.len() > MAX_FILE_BYTES {
                return Err(Error::new(format!("{path} would be larger than 256 MB"))
                    .hint("Run fewer tasks at a time."));
            }
            files.push((path.as_str(), bytes));
        }
        if files.is_empty() && parents.len() <= 1 {
            let is_ahead =
                stored.local.is_some() && stored.heads.first() != stored.fetched.as_ref();
            return Ok((is_ahead, outgoing.withheld));
        }

        files.push((FORMAT_FILE, format!("{FORMAT}\n").into_bytes()));
        files.push((PAGE_FILE, page::of(stored.plans()).into_bytes()));
        let revision = Revision {
            author: &author,
            first_parent: stored.heads.first(),
            parents: &parents,
            files,
        };
        if let Err(error) = self.commit(&revision).await {
            self.repo.check_room_for_state_branch().await?;
            return Err(error);
        }
        Ok((true, outgoing.withheld))
    }

    /// Brings one plan up to date with the journal and the trailers.
    async fn update(&self, plan: &mut Plan, outgoing: &mut Outgoing) -> Result<()> {
        let now = clock::now_ms();
        let before = plan.tasks.clone();
        // A claim that is not pushed as it changes would soon be false.
        let claim_time = self.pushes.then_some(now);
        // git reads the history meanwhile.
        let history = own_thread::run(history_of(self.repo.clone(), plan.branch.clone()));
        let secrets = self.export.merge_redacted(plan, claim_time);
        if let Some(history) = history.await?? {
            history.correct(plan);
        }

        for (at, record) in plan.tasks.iter_mut().enumerate() {
            if record.journal == self.export.journal {
                if self.pushes {
                    outgoing.add(self.repo, record, &secrets).await;
                } else {
                    saved_work::screen_once(self.repo, record, &secrets).await;
                }
            }
            if before.get(at) != Some(record) {
                record.written = now.max(record.written.saturating_add(1));
            }
        }
        plan.drop_oldest_cleared();
        Ok(())
    }

    /// `git fast-import` makes the objects and moves the ref in one process, and only ever forwards.
    async fn commit(&self, revision: &Revision<'_>) -> Result<()> {
        let stream = revision.stream();
        let import = || {
            self.repo
                .git(["fast-import", "--quiet", "--done"])
                .without_hooks()
                .set("core.filesRefLockTimeout", "1000")
                // Its pack is unpacked at once, so compressing that too would be in vain.
                .set("fastimport.unpackLimit", "100")
                .set("pack.compression", "0")
                .input(stream.clone())
                .run()
        };
        let imported = import().await;

        // Only the one engine writes this ref, so a lock that outlasts the wait is a dead one's.
        let lock = format!("refs/heads/{STATE_BRANCH}.lock");
        if let Err(error) = &imported
            && error.kind == ErrorKind::GitLocked
            && std::fs::remove_file(self.repo.common.join(lock)).is_ok()
        {
            return import().await;
        }
        imported
    }

    /// Where another clone has pushed first, its copy is fetched and merged. The error's message has the way on.
    pub async fn push(&self) -> Result<()> {
        let repo = self.repo;
        let name = repo.remote(self.branch).await?;
        let mut tries = 0;
        while let Some(tip) = repo.tip(STATE_BRANCH).await? {
            let refspec = format!("{tip}:refs/heads/{STATE_BRANCH}");
            let Err(error) = repo.push_to(&name, &refspec).await else {
                // A clone of a single branch does not track this one by itself.
                remote::track(repo, &name, &tip).await;
                break;
            };

            tries += 1;
            if error.kind != ErrorKind::PushRejected || tries == PUSH_TRIES {
                return Err(error);
            }
            if remote::fetch(repo, &name, STATE_BRANCH).await.is_err() {
                return Err(remote::obstacle(repo, &name).await.unwrap_or(error));
            }
            // Its records name slices, which must not be taken for lost while they only wait to be pulled.
            let _ = remote::fetch(repo, &name, self.branch).await;
            let (is_ahead, _) = self.write().await?;
            if !is_ahead {
                break;
            }
        }
        Ok(())
    }
}

/// `None` if the branch is gone.
async fn history_of(repo: Repo, branch: String) -> Result<Option<History>> {
    match repo.tip(&branch).await? {
        Some(tip) => History::read(&repo, &branch, &tip).await.map(Some),
        None => Ok(None),
    }
}

impl Revision<'_> {
    /// The input of `git fast-import`.
    fn stream(&self) -> Vec<u8> {
        let data =
            |bytes: &[u8]| [format!("data {}\n", bytes.len()).as_bytes(), bytes, b"\n"].concat();
        let author = self.author.replace(['<', '>', '\n'], "");
        let seconds = clock::now_ms() / 1000;

        let mut stream = format!("commit refs/heads/{STATE_BRANCH}\n").into_bytes();
        stream.extend(format!("committer fanout <{author}> {seconds} +0000\n").bytes());
        stream.extend(data(b"Record the plan\n"));
        for parent in self.parents {
            let is_first = Some(parent) == self.first_parent;
            let word = if is_first { "from" } else { "merge" };
            stream.extend(format!("{word} {parent}\n").bytes());
        }
        for (path, bytes) in &self.files {
            stream.extend(format!("M 100644 inline {path}\n").bytes());
            stream.extend(data(bytes));
        }
        stream.extend(b"done\n");
        stream
    }
}
