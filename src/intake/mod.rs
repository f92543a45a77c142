//! From a plan, a list or given tasks to a validated proposal. Nothing is started or stored here.

mod draft;
pub mod estimate;
mod git_status;
pub mod import;
pub mod list;
pub mod missed;
pub mod other_clones;
mod replaced;
pub mod revert;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use draft::{Draft, Mark};

use crate::config::Config;
use crate::error::{Error, Result};
use crate::git::{Repo, TaskName};
use crate::imports::Imports;
use crate::link::frame::{Submission, Tasks};
use crate::plan::batch::{By, Header, Source};
use crate::plan::decide::{self, Entry, GitStatus, Input, Proposal, Reply};
use crate::plan::file::{self, Expanded, PlanFile, Problem};
use crate::plan::gate::CONFIG_FILE;
use crate::plan::id::BatchId;
use crate::plan::money::Money;
use crate::plan::packet::{Kind, Packet};
use crate::plan::state::State;
use crate::plan::task::Spec;
use crate::process::clock;
use crate::state_branch::{Claims, History};
use crate::store::layout::Layout;
use crate::store::{journal, trust};
use crate::{link, text};

const MOST_EDITS_SENT: usize = 1_000;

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
    /// The user pushes, and this is no preview.
    may_connect: bool,
    claims: Claims,
    /// The committed files, if a glob in `each` needs them.
    pub files: Vec<String>,
    /// What the journal and the state branch add to the trailers.
    pub git_statuses: BTreeMap<TaskName, GitStatus>,
}

pub struct Preview {
    /// A copy, with the batch in it.
    pub state: State,
    pub batch: BatchId,
    /// For the files that its scopes miss. That can take seconds, so it is left to the caller.
    pub missed: missed::Search,
}

/// Validates as `Submit` would, and notes the uncommitted paths in `submission`.
pub async fn preview(
    repo: &Repo,
    config: Arc<Config>,
    budget: Option<Money>,
    submission: &mut Submission,
) -> Result<Preview> {
    let mut intake = Intake::open(repo, config, None, budget).await?;
    intake.may_connect = false;
    submission.uncommitted = Some(intake.edits.clone()).filter(|it| it.len() <= MOST_EDITS_SENT);
    let mut draft = intake.draft(submission)?;
    let mut state = link::state(&Layout::new(&repo.common))?;
    intake.read_history(&mut draft, &state).await?;
    draft.plan.goal = draft.nothing.take().or(draft.plan.goal);
    let proposal = intake.proposal(draft, &state)?;
    intake.refuse_unpulled(&proposal).await?;
    let missed = missed::Search::new(&proposal, &state);
    let propose = Input::Propose(By::Cli, Box::new(proposal));
    match decide::decide(&mut state, propose, &clock::now()).reply? {
        Reply::Batch(batch) => Ok(Preview {
            state,
            batch,
            missed,
        }),
        _ => Err(Error::new("the rules gave no batch")),
    }
}

/// The tasks that approving these would set going.
fn unfinished(entries: &[Entry]) -> Vec<TaskName> {
    let unfinished = entries
        .iter()
        .filter(|entry| entry.git_status.is_unfinished());
    unfinished.map(|entry| TaskName::of(&entry.spec)).collect()
}

fn lacks_scope(packet: &Packet) -> bool {
    packet.kind == Kind::Edit && packet.write.is_empty() && packet.updates.is_empty()
}

fn left_behind(edits: &[String]) -> Option<String> {
    if edits.is_empty() {
        return None;
    }
    let paths = text::some_of(edits, 3);
    Some(format!(
        "Workers start from the last commit, without your uncommitted edits to {paths}."
    ))
}

impl Intake {
    /// Refuses a repository that nothing could land in. `branch` wins over the config's.
    pub async fn open(
        repo: &Repo,
        config: Arc<Config>,
        branch: Option<&str>,
        budget: Option<Money>,
    ) -> Result<Self> {
        Self::open_knowing(repo, config, branch, budget, None).await
    }

    /// The same, with no look at every file of the checkout if its `uncommitted` paths are known.
    pub async fn open_knowing(
        repo: &Repo,
        config: Arc<Config>,
        branch: Option<&str>,
        budget: Option<Money>,
        uncommitted: Option<Vec<String>>,
    ) -> Result<Self> {
        let edits = async {
            match uncommitted {
                Some(known) => Ok(known),
                None => repo.uncommitted().await,
            }
        };
        let read_at = clock::now_ms();
        let (branch, base) = repo.target(branch.or(config.target.as_deref())).await?;
        let (identity, history, edits, imports) = tokio::join!(
            repo.identity(),
            History::read(repo, &branch, &base),
            edits,
            Imports::find(repo, &config.recipes)
        );
        let owner = identity?.to_lowercase();
        let history = history?;

        // The config is read from the checkout, so its edits do count.
        let edits = edits
            .unwrap_or_default()
            .into_iter()
            .filter(|path| path != CONFIG_FILE)
            .collect::<Vec<_>>();
        let imports = imports.warning();
        let warnings = crate::confinement::check(&config)
            .await?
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
            unconfined: !crate::confinement::is_in_force(config.sandbox.mode),
            ..Header::default()
        };
        Ok(Self {
            repo: repo.clone(),
            may_connect: config.settings.push,
            config,
            header,
            edits,
            budget,
            read_at,
            journal: journal::began(&Layout::new(&repo.common)),
            history,
            claims: Claims::default(),
            files: Vec::new(),
            git_statuses: BTreeMap::new(),
        })
    }

    pub fn draft(&mut self, submission: &Submission) -> Result<Draft> {
        let only = submission.only.clone();
        let again = submission.again;
        let text = match &submission.tasks {
            Tasks::Files(text) => text,
            Tasks::Given(plan) | Tasks::FromForge(plan) => {
                self.header.from_forge = matches!(submission.tasks, Tasks::FromForge(_));
                if !self.header.from_forge {
                    self.header.source = Source::Supervisor;
                }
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

        let file = match text.files.first() {
            Some(file) if !text.markdown => file.clone(),
            _ => return list::draft(self, text, &only, again),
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

    /// The files of the base commit, but for those that `archive` names.
    async fn unarchived_files(&self) -> Result<Vec<String>> {
        let mut files = self.repo.files(&self.header.base).await?;
        files.retain(|file| !self.config.settings.archive.contains(file));
        Ok(files)
    }

    pub async fn refuse_unpulled(&self, proposal: &Proposal) -> Result<()> {
        if proposal.again {
            return Ok(());
        }
        self.history
            .refuse_unpulled(&unfinished(&proposal.entries))
            .await
    }

    pub fn proposal(&self, draft: Draft, state: &State) -> Result<Proposal> {
        if draft.plan.tasks.len() > file::MAX_TASKS {
            return Err(file::too_many_tasks());
        }
        let known = |id: &str| state.find(id).is_ok() || self.history.slices.has_id(id);
        let tasks = file::expand(&draft.plan.tasks, &self.files, known).map_err(&draft.place)?;
        let (tasks, not_run) = self
            .without_replaced(tasks, &draft, state)
            .map_err(&draft.place)?;

        let mut entries = Vec::new();
        let mut growth = file::Growth::default();
        for task in self.select(tasks, &draft.only, state)? {
            let entry = self.entry(task, &draft, state)?;
            let shared = entry.spec.checks.iter().chain(&entry.spec.rules);
            growth.add(shared.map(|text| text.len() + 3).sum())?;
            entries.push(entry);
        }

        let mut header = Header {
            goal: draft.plan.goal,
            verify: draft.plan.verify.0,
            again: draft.again,
            ..self.header.clone()
        };
        header.warnings.extend(not_run);
        if !draft.again {
            header
                .warnings
                .extend(self.heed_claims(&unfinished(&entries))?);
        }
        let brought = entries.iter().filter(|entry| entry.git_status.has_work());
        let brought = text::some_of(brought.map(|entry| &entry.spec.packet.id), 10);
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

    fn entry(&self, task: Expanded, draft: &Draft, state: &State) -> Result<Entry> {
        let mark = draft.marks.get(task.index).cloned().unwrap_or_default();
        let hash = draft.hash(task.index, &task.packet);
        let git_status = mark
            .git_status
            .unwrap_or_else(|| self.git_status(&task.packet, hash.clone()));

        let is_over = git_status.is_done() || matches!(git_status, GitStatus::Ended(_));
        let spec = match self.spec(&task, draft, state) {
            Ok(spec) => spec,
            // What will not be worked on needs no profile in this clone.
            Err(_) if is_over && !draft.again => Spec {
                packet: task.packet,
                ..Spec::default()
            },
            Err(problem) => return Err((draft.place)(problem)),
        };
        let spec = Spec {
            hash,
            row: mark.row.or(task.row),
            list: mark.list,
            wording: mark.wording,
            ..spec
        };
        Ok(Entry { spec, git_status })
    }

    fn spec(&self, task: &Expanded, draft: &Draft, state: &State) -> Result<Spec, Problem> {
        let packet = &task.packet;
        if lacks_scope(packet) && !draft.unscoped {
            let error = Error::refused(format!("task `{}` has no write scope", packet.id))
                .hint("Name what it may change in `write`, or set `kind = \"explore\"`.");
            return Err(Problem::new(task.index, "write", error));
        }
        let resolved = self
            .config
            .resolve(packet)
            .map_err(|error| Problem::new(task.index, self.key_at_fault(packet), error))?;

        let mut spec = Spec {
            packet: packet.clone(),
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

    /// For a packet that the config can't resolve: the key whose line the error should name.
    fn key_at_fault(&self, packet: &Packet) -> &'static str {
        let preset = packet.preset.as_ref();
        let profile = packet.profile.as_ref();
        if preset.is_some_and(|name| !self.config.presets.contains_key(name)) {
            "preset"
        } else if profile.is_some_and(|name| self.config.profile(name, None).is_err()) {
            "profile"
        } else {
            "id"
        }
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
