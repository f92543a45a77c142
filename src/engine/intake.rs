//! From a plan, a list or given tasks to a validated proposal. Nothing is started or stored here.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{estimate, lists};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::git::Repo;
use crate::land::Site;
use crate::link::frame::{Hello, Submission, Tasks};
use crate::plan::batch::{By, Header, Source};
use crate::plan::decide::{self, Entry, Input, Proposal, Reply, Standing};
use crate::plan::file::{self, Expanded, PlanFile, Problem};
use crate::plan::gate::CONFIG_FILE;
use crate::plan::id::{BatchId, Oid};
use crate::plan::money::Money;
use crate::plan::packet::Kind;
use crate::plan::state::State;
use crate::plan::task::Spec;
use crate::process::clock;
use crate::store::layout::Layout;
use crate::store::trust;
use crate::{link, text};

/// A batch in the making: whose it is, and where it would land.
pub struct Intake {
    pub repo: Repo,
    pub config: Arc<Config>,
    pub header: Header,
    /// The paths with uncommitted edits that the header warns of.
    edits: Vec<String>,
    pub budget: Option<Money>,
    read_at: u64,
    /// The standing slice of each task, by id and hash.
    landed: BTreeMap<(String, String), Oid>,
}

/// Tasks as they were written, and how to say where one of them is.
pub struct Draft {
    pub plan: PlanFile,
    /// For each task, the tracked list in which its slice ticks it.
    pub lists: Vec<Option<String>>,
    pub place: Box<dyn Fn(Problem) -> Error + Send + Sync>,
    /// Tasks may have no scope yet.
    pub unscoped: bool,
    pub only: Vec<String>,
    pub again: bool,
}

impl Draft {
    pub fn given(plan: PlanFile) -> Self {
        let place = Box::new(|problem: Problem| problem.error);
        Self { plan, lists: Vec::new(), place, unscoped: false, only: Vec::new(), again: false }
    }
}

/// Validates as `Submit` would. The state is a copy with the batch in it.
pub async fn preview(hello: &Hello, submission: &Submission) -> Result<(State, BatchId)> {
    let repo = Repo::discover(&hello.checkout, &hello.env).await?;
    let config = Arc::new(Config::load(&hello.checkout, &hello.env, &hello.flags)?);
    let mut intake = Intake::open(&repo, config, None, hello.flags.budget).await?;
    let draft = intake.draft(submission)?;
    let files = intake.files_for(&draft).await?;
    let mut state = link::state(&Layout::new(&hello.common))?;
    let proposal = intake.proposal(draft, &files, &state)?;
    match decide::decide(&mut state, Input::Propose(By::Cli, Box::new(proposal)), &clock::now()).reply? {
        Reply::Batch(batch) => Ok((state, batch)),
        _ => Err(Error::new("the rules gave no batch")),
    }
}

fn left_behind(edits: &[String]) -> Option<String> {
    let paths = text::some_of(edits, 3);
    (!edits.is_empty())
        .then(|| format!("Workers start from the last commit, without your uncommitted edits to {paths}."))
}

impl Intake {
    /// Refuses a repository that nothing could land in. `branch` wins over the config's.
    pub async fn open(repo: &Repo, config: Arc<Config>, branch: Option<&str>, budget: Option<Money>) -> Result<Self> {
        let read_at = clock::now_ms();
        let (branch, base) = repo.target(branch.or(config.target.as_deref())).await?;
        let (identity, slices, edits) = tokio::join!(repo.identity(), repo.slices(&base), repo.uncommitted());
        identity?;
        // The config is read from the checkout, so its edits do count.
        let edits = edits.unwrap_or_default().into_iter().filter(|path| path != CONFIG_FILE).collect::<Vec<_>>();
        let warnings = Site::confinement(&config)?.into_iter().chain(left_behind(&edits)).collect();
        let standing = slices?.into_iter().rev().filter(|slice| !slice.reverted);
        let landed = standing.map(|slice| ((slice.id, slice.hash), slice.commit)).collect();
        let header = Header { branch, base, warnings, ..Header::default() };
        Ok(Self { repo: repo.clone(), config, header, edits, budget, read_at, landed })
    }

    pub fn draft(&mut self, submission: &Submission) -> Result<Draft> {
        let (only, again) = (submission.only.clone(), submission.again);
        let text = match &submission.tasks {
            Tasks::Files(text) => text,
            Tasks::Given(plan) => {
                self.header.source = Source::Supervisor;
                return Ok(Draft { only, again, ..Draft::given(plan.clone()) });
            }
        };
        self.header.source = Source::File(text.name.clone());
        // The plan too is read as it stands.
        self.header.warnings.retain(|warning| Some(warning) != left_behind(&self.edits).as_ref());
        self.edits.retain(|path| !self.repo.checkout.join(path).starts_with(&text.path));
        self.header.warnings.extend(left_behind(&self.edits));
        let Some(file) = text.files.first().filter(|_| !text.markdown).cloned() else {
            return lists::draft(self, text, &only, again);
        };
        let plan = PlanFile::parse(&file.name, &file.text)?;
        let place = Box::new(move |problem: Problem| problem.in_toml(&file.name, &file.text));
        Ok(Draft { place, only, again, ..Draft::given(plan) })
    }

    pub fn has_landed(&self, id: &str, hash: &str) -> Option<&Oid> {
        self.landed.get(&(id.to_owned(), hash.to_owned()))
    }

    /// The committed files, if a glob in `each` needs them.
    pub async fn files_for(&self, draft: &Draft) -> Result<Vec<String>> {
        if draft.plan.tasks.iter().all(|packet| file::each_glob(packet).is_none()) {
            return Ok(Vec::new());
        }
        let mut files = self.repo.files(&self.header.base).await?;
        files.retain(|file| !self.config.terms.archive.contains(file));
        Ok(files)
    }

    pub fn proposal(&self, draft: Draft, files: &[String], state: &State) -> Result<Proposal> {
        if draft.plan.tasks.len() > file::MAX_TASKS {
            return Err(file::too_many_tasks());
        }
        let known = |id: &str| state.find(id).is_ok() || self.landed.keys().any(|(landed, _)| landed == id);
        let tasks = file::expand(&draft.plan.tasks, files, known).map_err(&draft.place)?;
        let (mut entries, mut growth) = (Vec::new(), file::Growth::default());
        for task in self.select(tasks, &draft.only, state)? {
            let list = draft.lists.get(task.index).cloned().flatten();
            let spec = Spec { list, ..self.spec(task, &draft, state).map_err(&draft.place)? };
            growth.add(spec.checks.iter().chain(&spec.rules).map(|shared| shared.len() + 3).sum())?;
            let landed = self.has_landed(&spec.packet.id, &spec.hash);
            entries.push(Entry { standing: landed.cloned().map_or(Standing::Open, Standing::Landed), spec });
        }
        let header = Header { goal: draft.plan.goal, verify: draft.plan.verify.0, ..self.header.clone() };
        Ok(Proposal { again: draft.again, ..self.of_entries(header, entries) })
    }

    pub fn of_entries(&self, header: Header, entries: Vec<Entry>) -> Proposal {
        Proposal {
            header,
            terms: self.config.terms.clone(),
            untrusted: trust::untrusted(&Layout::new(&self.repo.common), &self.config),
            entries,
            budget: self.budget,
            read_at: self.read_at,
            ..Proposal::default()
        }
    }

    fn spec(&self, Expanded { index, packet, row }: Expanded, draft: &Draft, state: &State) -> Result<Spec, Problem> {
        if packet.kind == Kind::Edit && packet.write.is_empty() && packet.updates.is_empty() && !draft.unscoped {
            let error = Error::refused(format!("task `{}` has no write scope", packet.id));
            return Err(Problem::new(
                index,
                "write",
                error.hint("Name what it may change in `write`, or set `kind = \"explore\"`."),
            ));
        }
        let resolved = self.config.resolve(&packet).map_err(|error| {
            let named = [("preset", &packet.preset), ("profile", &packet.profile)];
            let at_fault =
                named.iter().find(|(_, name)| name.as_ref().is_some_and(|name| error.message.contains(name)));
            Problem::new(index, at_fault.map_or("id", |(key, _)| key), error)
        })?;
        let mut spec = Spec {
            hash: packet.hash(),
            packet,
            checks: [draft.plan.verify.0.clone(), resolved.verify].concat(),
            rules: resolved.rules,
            ladder: resolved.ladder,
            reviewer: resolved.reviewer,
            budget: resolved.budget,
            row,
            ..Spec::default()
        };
        spec.estimate = estimate::of(&spec, &self.config, state);
        Ok(spec)
    }

    /// The tasks that `--only` names. A row is also named by its inventory.
    fn select(&self, tasks: Vec<Expanded>, only: &[String], state: &State) -> Result<Vec<Expanded>> {
        let is = |task: &Expanded, id: &String| {
            task.packet.id == *id || task.row.as_ref().is_some_and(|row| row.group == *id)
        };
        if let Some(unknown) = only.iter().find(|id| !tasks.iter().any(|task| is(task, id))) {
            let ids = text::some_of(tasks.iter().map(|task| &task.packet.id), 20);
            return Err(Error::refused(format!("the plan has no task `{}`", text::visible(unknown)))
                .hint(format!("Its ids are {ids}.")));
        }
        let (taken, left): (Vec<_>, Vec<_>) =
            tasks.into_iter().partition(|task| only.is_empty() || only.iter().any(|id| is(task, id)));
        for need in left.iter().map(|task| &task.packet) {
            let under_way = || {
                state
                    .find(&need.id)
                    .is_ok_and(|task| state.is_moving(task) || task.is_explore() && task.phase.is_success())
            };
            if let Some(task) = taken.iter().find(|task| task.packet.after.contains(&need.id))
                && self.has_landed(&need.id, &need.hash()).is_none()
                && !under_way()
            {
                let error =
                    Error::refused(format!("task `{}` depends on `{}`, which has not landed", task.packet.id, need.id));
                return Err(error.hint(format!("Add {} to --only.", need.id)));
            }
        }
        Ok(taken)
    }
}
