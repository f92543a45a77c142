//! From a plan, a list or given tasks to a validated proposal. Nothing is started or stored here.

pub mod estimate;
mod git_status;
pub mod import;
pub mod list;
pub mod revert;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::Config;
use crate::error::{Error, Result};
use crate::git::{Repo, TaskName};
use crate::imports::Imports;
use crate::link::frame::{Hello, Submission, Tasks};
use crate::plan::batch::{By, Header, Source};
use crate::plan::decide::{self, Entry, GitStatus, Input, Proposal, Reply};
use crate::plan::file::{self, Expanded, PlanFile, Problem};
use crate::plan::gate::CONFIG_FILE;
use crate::plan::id::BatchId;
use crate::plan::money::Money;
use crate::plan::packet::{Kind, Packet};
use crate::plan::state::State;
use crate::plan::task::{Row, Spec};
use crate::process::clock;
use crate::state_branch::History;
use crate::store::layout::Layout;
use crate::store::{journal, trust};
use crate::{link, text};

/// A batch in the making: whose it is, and where it would land.
pub struct Intake {
    pub repo: Repo,
    pub config: Arc<Config>,
    pub header: Header,
    /// The paths with uncommitted edits that the header warns of.
    edits: Vec<String>,
    pub budget: Option<Money>,
    pub read_at: u64,
    /// When this clone's journal began, which tells its records from those of any other.
    journal: u64,
    pub history: History,
    /// The committed files, if a glob in `each` needs them.
    pub files: Vec<String>,
    /// What the journal and the state branch add to the trailers.
    pub git_statuses: BTreeMap<TaskName, GitStatus>,
}

/// Tasks as they were written, and how to say where one of them is.
pub struct Draft {
    pub plan: PlanFile,
    /// One for each task, or none.
    pub marks: Vec<Mark>,
    pub place: Box<dyn Fn(Problem) -> Error + Send + Sync>,
    /// Tasks may have no scope yet.
    pub unscoped: bool,
    pub only: Vec<String>,
    pub again: bool,
    /// Why it has no task, if it has none.
    pub nothing: Option<String>,
}

/// What is settled about a task beside its packet.
#[derive(Clone, Default)]
pub struct Mark {
    /// Its hash as it was first written, which a scope given later does not change.
    pub hash: Option<String>,
    pub row: Option<Row>,
    pub list: Option<String>,
    pub wording: Option<String>,
    pub git_status: Option<GitStatus>,
}

impl Draft {
    pub fn given(plan: PlanFile) -> Self {
        let place = Box::new(|problem: Problem| problem.error);
        Self {
            plan,
            marks: Vec::new(),
            place,
            unscoped: false,
            only: Vec::new(),
            again: false,
            nothing: None,
        }
    }

    /// Keeps some of a list's tasks, which errors still place where they were written.
    pub fn with_only(self, keeps: impl Fn(&Packet) -> bool) -> Self {
        let kept: Vec<_> = (0..self.plan.tasks.len())
            .filter(|at| keeps(&self.plan.tasks[*at]))
            .collect();
        let (tasks, marks) = kept
            .iter()
            .map(|at| (self.plan.tasks[*at].clone(), self.marks[*at].clone()))
            .unzip();
        let place = Box::new(move |problem: Problem| {
            (self.place)(Problem {
                place: problem.place.map(|(at, key)| (kept[at], key)),
                ..problem
            })
        });
        Self {
            plan: PlanFile { tasks, ..self.plan },
            marks,
            place,
            ..self
        }
    }
}

/// Validates as `Submit` would. The state is a copy with the batch in it.
pub async fn preview(hello: &Hello, submission: &Submission) -> Result<(State, BatchId)> {
    let repo = Repo::discover(&hello.checkout, &hello.env).await?;
    let config = Arc::new(Config::load(&hello.checkout, &hello.env, &hello.flags)?);
    let mut intake = Intake::open(&repo, config, None, hello.flags.budget).await?;
    let mut draft = intake.draft(submission)?;
    let mut state = link::state(&Layout::new(&hello.common))?;
    intake.read_history(&mut draft, &state).await?;
    draft.plan.goal = draft.nothing.take().or(draft.plan.goal);
    let proposal = intake.proposal(draft, &state)?;
    intake.refuse_unpulled(&proposal).await?;
    match decide::decide(
        &mut state,
        Input::Propose(By::Cli, Box::new(proposal)),
        &clock::now(),
    )
    .reply?
    {
        Reply::Batch(batch) => Ok((state, batch)),
        _ => Err(Error::new("the rules gave no batch")),
    }
}

fn left_behind(edits: &[String]) -> Option<String> {
    let paths = text::some_of(edits, 3);
    (!edits.is_empty()).then(|| {
        format!("Workers start from the last commit, without your uncommitted edits to {paths}.")
    })
}

impl Intake {
    /// Refuses a repository that nothing could land in. `branch` wins over the config's.
    pub async fn open(
        repo: &Repo,
        config: Arc<Config>,
        branch: Option<&str>,
        budget: Option<Money>,
    ) -> Result<Self> {
        let read_at = clock::now_ms();
        let (branch, base) = repo.target(branch.or(config.target.as_deref())).await?;
        let (identity, history, edits, imports) = tokio::join!(
            repo.identity(),
            History::read(repo, &branch, &base),
            repo.uncommitted(),
            Imports::find(repo)
        );
        let (owner, history) = (identity?.to_lowercase(), history?);
        // The config is read from the checkout, so its edits do count.
        let edits = edits
            .unwrap_or_default()
            .into_iter()
            .filter(|path| path != CONFIG_FILE)
            .collect::<Vec<_>>();
        let imports = imports.warning();
        let warnings = crate::confinement::check(&config)?
            .into_iter()
            .chain(imports)
            .chain(left_behind(&edits))
            .collect();
        let existed = repo.tip(&branch).await?.is_some();
        let header = Header {
            branch,
            base,
            existed,
            owner,
            warnings,
            ..Header::default()
        };
        let (files, git_statuses) = Default::default();
        Ok(Self {
            repo: repo.clone(),
            config,
            header,
            edits,
            budget,
            read_at,
            journal: journal::began(&Layout::new(&repo.common)),
            history,
            files,
            git_statuses,
        })
    }

    pub fn draft(&mut self, submission: &Submission) -> Result<Draft> {
        let (only, again) = (submission.only.clone(), submission.again);
        let text = match &submission.tasks {
            Tasks::Files(text) => text,
            Tasks::Given(plan) => {
                self.header.source = Source::Supervisor;
                return Ok(Draft {
                    only,
                    again,
                    ..Draft::given(plan.clone())
                });
            }
        };
        self.header.source = Source::File(text.name.clone());
        // The plan too is read as it stands.
        self.header
            .warnings
            .retain(|warning| Some(warning) != left_behind(&self.edits).as_ref());
        self.edits
            .retain(|path| !self.repo.checkout.join(path).starts_with(&text.path));
        self.header.warnings.extend(left_behind(&self.edits));
        let Some(file) = text.files.first().filter(|_| !text.markdown).cloned() else {
            return list::draft(self, text, &only, again);
        };
        let plan = PlanFile::parse(&file.name, &file.text)?;
        let place = Box::new(move |problem: Problem| problem.in_toml(&file.name, &file.text));
        Ok(Draft {
            place,
            only,
            again,
            ..Draft::given(plan)
        })
    }

    pub async fn refuse_unpulled(&self, proposal: &Proposal) -> Result<()> {
        let open = proposal
            .entries
            .iter()
            .filter(|entry| entry.git_status.is_unfinished() && !proposal.again);
        let open: Vec<_> = open.map(|entry| TaskName::of(&entry.spec)).collect();
        self.history.refuse_unpulled(&open).await
    }

    pub fn proposal(&self, draft: Draft, state: &State) -> Result<Proposal> {
        if draft.plan.tasks.len() > file::MAX_TASKS {
            return Err(file::too_many_tasks());
        }
        let known = |id: &str| state.find(id).is_ok() || self.history.slices.has_id(id);
        let tasks = file::expand(&draft.plan.tasks, &self.files, known).map_err(&draft.place)?;
        let (mut entries, mut growth) = (Vec::new(), file::Growth::default());
        for task in self.select(tasks, &draft.only, state)? {
            let mark = draft.marks.get(task.index).cloned().unwrap_or_default();
            let hash = mark.hash.unwrap_or_else(|| task.packet.hash());
            let git_status = mark
                .git_status
                .unwrap_or_else(|| self.git_status(&task.packet, hash.clone()));
            let (row, bare) = (
                mark.row.or(task.row.clone()),
                Spec {
                    packet: task.packet.clone(),
                    ..Spec::default()
                },
            );
            let spec = match self.spec(task, &draft, state) {
                // What will not be worked on needs no profile in this clone.
                Err(_)
                    if !draft.again
                        && (git_status.is_done() || matches!(git_status, GitStatus::Ended(_))) =>
                {
                    bare
                }
                spec => spec.map_err(&draft.place)?,
            };
            growth.add(
                spec.checks
                    .iter()
                    .chain(&spec.rules)
                    .map(|shared| shared.len() + 3)
                    .sum(),
            )?;
            entries.push(Entry {
                spec: Spec {
                    hash,
                    row,
                    list: mark.list,
                    wording: mark.wording,
                    ..spec
                },
                git_status,
            });
        }
        let brought = entries
            .iter()
            .filter(|it| matches!(it.git_status, GitStatus::Begun(_) | GitStatus::Finished(_)));
        let brought = text::some_of(brought.map(|entry| &entry.spec.packet.id), 10);
        let mut header = Header {
            goal: draft.plan.goal,
            verify: draft.plan.verify.0,
            again: draft.again,
            ..self.header.clone()
        };
        if !brought.is_empty() {
            header.warnings.push(format!(
                "These go on from work that was saved earlier: {brought}."
            ));
            header.recalled = true;
        }
        Ok(Proposal {
            again: draft.again,
            ..self.of_entries(header, entries)
        })
    }

    pub fn of_entries(&self, header: Header, entries: Vec<Entry>) -> Proposal {
        Proposal {
            header,
            settings: self.config.settings.clone(),
            untrusted: trust::untrusted(&Layout::new(&self.repo.common), &self.config),
            entries,
            budget: self.budget,
            read_at: self.read_at,
            ..Proposal::default()
        }
    }

    fn spec(
        &self,
        Expanded { index, packet, .. }: Expanded,
        draft: &Draft,
        state: &State,
    ) -> Result<Spec, Problem> {
        if packet.kind == Kind::Edit
            && packet.write.is_empty()
            && packet.updates.is_empty()
            && !draft.unscoped
        {
            let error = Error::refused(format!("task `{}` has no write scope", packet.id));
            return Err(Problem::new(
                index,
                "write",
                error.hint("Name what it may change in `write`, or set `kind = \"explore\"`."),
            ));
        }
        let resolved = self.config.resolve(&packet).map_err(|error| {
            let named = [("preset", &packet.preset), ("profile", &packet.profile)];
            let at_fault = named.iter().find(|(_, name)| {
                name.as_ref()
                    .is_some_and(|name| error.message.contains(name))
            });
            Problem::new(index, at_fault.map_or("id", |(key, _)| key), error)
        })?;
        let mut spec = Spec {
            packet,
            checks: [draft.plan.verify.0.clone(), resolved.verify].concat(),
            rules: resolved.rules,
            ladder: resolved.ladder,
            reviewer: resolved.reviewer,
            budget: resolved.budget,
            ..Spec::default()
        };
        spec.estimate = estimate::of(&spec, &self.config, state);
        Ok(spec)
    }

    /// The tasks that `--only` names. A row is also named by its inventory.
    fn select(
        &self,
        tasks: Vec<Expanded>,
        only: &[String],
        state: &State,
    ) -> Result<Vec<Expanded>> {
        let is = |task: &Expanded, id: &String| {
            task.packet.id == *id || task.row.as_ref().is_some_and(|row| row.group == *id)
        };
        if let Some(unknown) = only
            .iter()
            .find(|id| !tasks.iter().any(|task| is(task, id)))
        {
            let ids = text::some_of(tasks.iter().map(|task| &task.packet.id), 20);
            return Err(Error::refused(format!(
                "the plan has no task `{}`",
                text::visible(unknown)
            ))
            .hint(format!("Its ids are {ids}.")));
        }
        let (taken, left): (Vec<_>, Vec<_>) = tasks
            .into_iter()
            .partition(|task| only.is_empty() || only.iter().any(|id| is(task, id)));
        for need in left.iter().map(|task| &task.packet) {
            let under_way = || {
                state.find(&need.id).is_ok_and(|task| {
                    state.is_moving(task) || task.is_explore() && task.phase.is_success()
                })
            };
            if let Some(task) = taken
                .iter()
                .find(|task| task.packet.after.contains(&need.id))
                && !self.git_status(need, need.hash()).is_done()
                && !under_way()
            {
                let error = Error::refused(format!(
                    "task `{}` depends on `{}`, which has not landed",
                    task.packet.id, need.id
                ));
                return Err(error.hint(format!("Add {} to --only.", need.id)));
            }
        }
        Ok(taken)
    }
}
