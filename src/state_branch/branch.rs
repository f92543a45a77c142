//! Reads, writes and pushes `fanout/state`, with no index and no worktree. Every update is a fast-forward.

use std::collections::BTreeMap;

use super::export::JournalExport;
use super::history::History;
use super::page;
use super::plan::Plan;
use crate::error::{Error, Result};
use crate::git::{Repo, STATE_BRANCH};
use crate::plan::id::Oid;
use crate::plan::view::Status;
use crate::process::clock;
use crate::text;

const FORMAT: u32 = 1;
const FORMAT_FILE: &str = "FORMAT";
const PAGE_FILE: &str = "STATE.md";
const MAX_FILE_BYTES: usize = 256 << 20;

/// The branch's local and fetched copies, as one.
#[derive(Default)]
pub struct StateBranch {
    /// By path.
    plans: BTreeMap<String, Plan>,
    /// The copies that no other contains, the local one first.
    heads: Vec<Oid>,
    local: Option<Oid>,
    fetched: Option<Oid>,
    /// The plans' files in the first head.
    files: BTreeMap<String, Vec<u8>>,
    /// Files that could not be read, each with why.
    damaged: BTreeMap<String, Error>,
}

impl StateBranch {
    /// Makes no connection. The fetched copy is that of the remote to which `branch` is pushed.
    pub async fn read(repo: &Repo, branch: &str) -> Result<Self> {
        let (own, others) = (
            format!("refs/heads/{STATE_BRANCH}"),
            format!("refs/remotes/*/{STATE_BRANCH}"),
        );
        let listed = repo
            .git([
                "for-each-ref",
                "--format=%(refname) %(objectname)",
                &own,
                &others,
            ])
            .text()
            .await?;
        let mut refs: BTreeMap<_, _> = listed
            .lines()
            .filter_map(|line| line.split_once(' '))
            .collect();
        let mut stored = Self {
            local: refs.remove(own.as_str()).map(|tip| Oid(tip.into())),
            ..Self::default()
        };
        if !refs.is_empty()
            && let Ok(remote) = repo.remote(branch).await
        {
            stored.fetched = refs
                .get(fetched_ref(&remote, STATE_BRANCH).as_str())
                .map(|tip| Oid((*tip).into()));
        }
        stored.heads = stored
            .local
            .iter()
            .chain(&stored.fetched)
            .cloned()
            .collect();
        if let [local, fetched] = &stored.heads.clone()[..] {
            match repo.merge_base(local, fetched).await {
                Some(base) if base == *fetched => drop(stored.heads.pop()),
                Some(base) if base == *local => drop(stored.heads.remove(0)),
                _ => {}
            }
        }
        for head in stored.heads.clone() {
            stored.take_in(repo, &head).await?;
        }
        Ok(stored)
    }

    async fn take_in(&mut self, repo: &Repo, head: &Oid) -> Result<()> {
        let sizes = sizes(repo, head).await?;
        let fits = |path: &str| sizes.get(path).is_some_and(|size| *size <= MAX_FILE_BYTES);
        let format = if fits(FORMAT_FILE) {
            repo.file(head, FORMAT_FILE).await?
        } else {
            None
        };
        let format = format.and_then(|bytes| text::decode(&bytes).ok());
        match format.and_then(|format| format.trim().parse::<u32>().ok()) {
            Some(..=FORMAT) => {}
            Some(newer) => {
                let message = format!(
                    "a newer fanout wrote {STATE_BRANCH}: its format is {newer}, and this one reads {FORMAT}"
                );
                return Err(Error::refused(message).hint("Upgrade fanout. Nothing was changed."));
            }
            None => {
                let message = format!(
                    "{STATE_BRANCH} at {} has no {FORMAT_FILE} file that fanout can read",
                    head.short()
                );
                return Err(Error::refused(message)
                    .hint("fanout keeps its plans there. If the branch is yours, rename it."));
            }
        }
        for path in sizes
            .keys()
            .filter(|it| it.starts_with("plans/") && it.ends_with(".jsonl"))
            .cloned()
        {
            let bytes = if fits(&path) {
                repo.file(head, &path).await?.unwrap_or_default()
            } else {
                Vec::new()
            };
            match if fits(&path) {
                Plan::parse(&bytes)
            } else {
                Err((1, "it is larger than 256 MB".into()))
            } {
                Ok(plan) => self.plan_mut(&plan).merge(plan),
                Err((line, why)) => {
                    let message = text::one_line(&format!(
                        "{STATE_BRANCH}:{path}:{line}: the plan is damaged: {why}"
                    ));
                    let hint = format!(
                        "Revert the commit on {STATE_BRANCH} that damaged it, or run the plan's file again."
                    );
                    self.damaged
                        .insert(path.clone(), Error::refused(message).hint(hint));
                }
            }
            if *head == self.heads[0] {
                self.files.insert(path, bytes);
            }
        }
        Ok(())
    }

    fn plan_mut(&mut self, like: &Plan) -> &mut Plan {
        self.plans
            .entry(like.path())
            .or_insert_with(|| Plan::new(&like.branch, &like.owner))
    }

    pub fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.plans.values()
    }

    /// It is empty if the branch has none.
    pub fn plan(&self, branch: &str, owner: &str) -> Result<Plan> {
        let empty = Plan::new(branch, owner);
        match (
            self.plans.get(&empty.path()),
            self.damaged.get(&empty.path()),
        ) {
            (None, Some(damage)) => Err(damage.clone()),
            (plan, _) => Ok(plan.cloned().unwrap_or(empty)),
        }
    }

    /// A sentence for each other plan that has unfinished tasks, with the command that takes it up.
    pub fn others(&self, own: &Plan) -> Vec<String> {
        let sentence = |plan: &Plan| {
            let left = plan
                .current()
                .filter(|it| !it.state.is_success() && it.state != Status::Cancelled)
                .count();
            let switch = (plan.branch != own.branch)
                .then(|| format!("git switch {} && ", text::shell_word(&plan.branch)));
            let from = (plan.owner != own.owner)
                .then(|| format!(" --from {}", text::shell_word(&plan.owner)));
            let (switch, from, count) = (
                switch.unwrap_or_default(),
                from.unwrap_or_default(),
                text::count(left, "task"),
            );
            let sentence = format!(
                "{} has {count} left on {}: `{switch}fanout resume{from}`.",
                plan.owner, plan.branch
            );
            (left > 0).then(|| text::visible(&sentence))
        };
        self.plans()
            .filter(|plan| plan.path() != own.path())
            .filter_map(sentence)
            .take(10)
            .collect()
    }
}

/// Where one engine keeps its plans.
pub struct StateWriter<'a> {
    pub repo: &'a Repo,
    /// The target branch whose remote the state branch goes to.
    pub branch: &'a str,
    pub export: JournalExport<'a>,
    /// Saved work becomes part of the branch's history, so that it travels too.
    pub pushes: bool,
}

impl StateWriter<'_> {
    /// Commits whatever has changed. Gives whether the remote lacks any of it, and the tasks whose work must stay here.
    pub async fn write(&self) -> Result<(bool, Vec<String>)> {
        let mut stored = StateBranch::read(self.repo, self.branch).await?;
        let (mut parents, mut withheld, mut author) =
            (stored.heads.clone(), Vec::new(), String::new());
        for own in self.export.plans() {
            let plan = stored.plan_mut(&own);
            let before = plan.tasks.clone();
            self.export.merge_into(plan);
            if let Some(tip) = self.repo.tip(&plan.branch).await? {
                History::read(self.repo, &plan.branch, &tip)
                    .await?
                    .correct(plan);
            }
            if self.pushes {
                self.carry(plan, &mut parents, &mut withheld).await;
            }
            let now = clock::now_ms();
            for (_, record) in plan
                .tasks
                .iter_mut()
                .enumerate()
                .filter(|(at, it)| before.get(*at) != Some(it))
            {
                record.written = now.max(record.written.saturating_add(1));
            }
            plan.drop_oldest_cleared();
            author = own.owner;
        }
        stored.plans.retain(|_, plan| !plan.tasks.is_empty());
        let files = stored
            .plans
            .iter()
            .map(|(path, plan)| (path.as_str(), plan.bytes()));
        let mut files: Vec<_> = files
            .filter(|(path, bytes)| stored.files.get(*path) != Some(bytes))
            .collect();
        if files.is_empty() && parents.len() <= 1 {
            return Ok((
                stored.local.is_some() && stored.heads.first() != stored.fetched.as_ref(),
                withheld,
            ));
        }
        if let Some((path, _)) = files.iter().find(|(_, bytes)| bytes.len() > MAX_FILE_BYTES) {
            return Err(Error::new(format!("{path} would be larger than 256 MB"))
                .hint("Run fewer tasks at a time."));
        }
        files.push((FORMAT_FILE, format!("{FORMAT}\n").into_bytes()));
        files.push((PAGE_FILE, page::of(stored.plans()).into_bytes()));
        self.commit(&author, stored.heads.first(), &parents, &files)
            .await?;
        Ok((true, withheld))
    }

    /// Adds the saved work that is at rest to `parents`, unless it holds one of the user's keys.
    async fn carry(&self, plan: &mut Plan, parents: &mut Vec<Oid>, withheld: &mut Vec<String>) {
        for record in plan
            .tasks
            .iter_mut()
            .filter(|record| record.journal == self.export.journal)
        {
            let at_rest = !matches!(
                record.state,
                Status::Working | Status::Checking | Status::Reviewing
            );
            let Some(work) = record.work.as_mut().filter(|work| at_rest && !work.carried) else {
                continue;
            };
            let Ok(base) = self.repo.parent(&work.commit).await else {
                continue;
            };
            let Ok(diff) = self.repo.diff(&base, &work.commit).await else {
                continue;
            };
            work.carried = self.export.secrets.redact_values(&diff) == diff;
            match work.carried {
                true if parents.contains(&work.commit) => {}
                true => parents.push(work.commit.clone()),
                false => withheld.push(record.packet.id.clone()),
            }
        }
    }

    /// `git fast-import` makes the objects and moves the ref in one process, and only ever forwards.
    async fn commit(
        &self,
        author: &str,
        first: Option<&Oid>,
        parents: &[Oid],
        files: &[(&str, Vec<u8>)],
    ) -> Result<()> {
        let data =
            |bytes: &[u8]| [format!("data {}\n", bytes.len()).as_bytes(), bytes, b"\n"].concat();
        let (author, seconds) = (author.replace(['<', '>', '\n'], ""), clock::now_ms() / 1000);
        let mut stream = format!(
            "commit refs/heads/{STATE_BRANCH}\ncommitter fanout <{author}> {seconds} +0000\n"
        )
        .into_bytes();
        stream.extend(data(b"Record the plan\n"));
        for parent in parents {
            stream.extend(
                format!(
                    "{} {parent}\n",
                    if Some(parent) == first {
                        "from"
                    } else {
                        "merge"
                    }
                )
                .bytes(),
            );
        }
        for (path, bytes) in files {
            stream.extend(
                format!("M 100644 inline {path}\n")
                    .bytes()
                    .chain(data(bytes)),
            );
        }
        stream.extend(b"done\n");
        let import = || {
            let git = self
                .repo
                .git(["fast-import", "--quiet", "--done"])
                .without_hooks();
            git.set("core.filesRefLockTimeout", "1000")
                .input(stream.clone())
                .run()
        };
        match import().await {
            // Only the one engine writes this ref, so a lock that outlasts the wait is a dead one's.
            Err(_)
                if std::fs::remove_file(
                    self.repo
                        .common
                        .join(format!("refs/heads/{STATE_BRANCH}.lock")),
                )
                .is_ok() =>
            {
                import().await
            }
            imported => imported,
        }
    }

    /// Where another clone has pushed first, its copy is fetched and merged.
    pub async fn push(&self) -> Result<()> {
        let (repo, remote) = (self.repo, self.repo.remote(self.branch).await?);
        let mut tries = 0;
        loop {
            let Some(tip) = repo.tip(STATE_BRANCH).await? else {
                return Ok(());
            };
            let Err(error) = repo
                .push_to(&remote, &format!("{tip}:refs/heads/{STATE_BRANCH}"))
                .await
            else {
                // A clone of a single branch does not track this one by itself.
                let _ = repo
                    .git([
                        "update-ref",
                        &fetched_ref(&remote, STATE_BRANCH),
                        tip.as_str(),
                    ])
                    .without_hooks()
                    .run()
                    .await;
                return Ok(());
            };
            let fetch = |branch| {
                repo.fetch(
                    &remote,
                    format!("+refs/heads/{branch}:{}", fetched_ref(&remote, branch)),
                )
            };
            tries += 1;
            let was_overtaken = error.hint.is_some() || error.message.contains("cannot lock ref");
            if tries == 3 || !was_overtaken || fetch(STATE_BRANCH).await.is_err() {
                return Err(error);
            }
            // Its records name slices, which must not be taken for lost while they only wait to be pulled.
            let _ = fetch(self.branch).await;
            if !self.write().await?.0 {
                return Ok(());
            }
        }
    }
}

fn fetched_ref(remote: &str, branch: &str) -> String {
    format!("refs/remotes/{remote}/{branch}")
}

/// The bytes in each file that is read, by its path.
async fn sizes(repo: &Repo, head: &Oid) -> Result<BTreeMap<String, usize>> {
    let listing = repo.git([
        "ls-tree",
        "-r",
        "-z",
        "--long",
        "--full-tree",
        head.as_str(),
    ]);
    let listed = listing.paths([FORMAT_FILE, "plans"]).text().await?;
    let sized = |entry: &str| {
        let (about, path) = entry.split_once('\t')?;
        Some((path.to_owned(), about.rsplit(' ').next()?.parse().ok()?))
    };
    Ok(listed.split('\0').filter_map(sized).collect())
}
