//! Brings a branch's pull request into line with the branch: pushes it, and opens the request or updates its text.

use super::{Args, each};
use crate::cli::{RepoContext, print};
use crate::error::{Error, Result};
use crate::forge::{Forge, NewPull, Opened, Pull, PullState, Tool};
use crate::git::{Fork, Repo, Slice};
use crate::plan::id::Oid;
use crate::secrets::Secrets;
use crate::state_branch::pull_request::{Contents, Extent, PullRequest, template};
use crate::state_branch::{Plan, PlanReport};
use crate::{link, query};

pub struct Publisher<'a> {
    pub context: &'a RepoContext,
    pub repo: &'a Repo,
    pub args: &'a Args,
    pub secrets: &'a Secrets,
    pub branch: String,
    pub fork: Option<Fork>,
    /// `None` if the text is only printed.
    pub forge: Option<Forge<'a>>,
}

/// The branch as it stands.
pub struct Survey {
    pub report: PlanReport,
    /// Its name and tip, if it is known here.
    pub base: Option<(String, Oid)>,
    /// The base's tip, unless the base is the branch itself.
    pub since: Option<Oid>,
    pub slices: Vec<Slice>,
    pub template: String,
}

pub struct Published {
    pub plan: Plan,
    pub pulls: Vec<Sent>,
    /// No slice was left without its pull request.
    pub is_whole: bool,
}

/// One pull request, as it was sent or would be.
pub struct Sent {
    pub branch: String,
    pub base: Option<String>,
    pub title: String,
    pub body: String,
    pub url: Option<String>,
    pub slices: Vec<Slice>,
    pub head: Oid,
    /// As the forge had it. It is looked up only for `--each` and `--follow`.
    pub pull: Option<Pull>,
    /// The forge has only just been given its head, so CI may be yet to start.
    pub is_fresh: bool,
}

/// The named branch, else the current one, or the one that slices last went to if this has none.
pub async fn branch(
    context: &RepoContext,
    named: Option<&str>,
    secrets: &Secrets,
) -> Result<String> {
    if named.is_some() {
        return Ok(context.repo.target(named).await?.0);
    }
    let state = link::state(&context.layout)?;
    let is_empty = |plan: &Plan| plan.tasks.is_empty();
    let report = query::branch::latest(&context.repo, &state, secrets, is_empty).await?;
    let (repo, landed_on) = (&context.repo, report.plan.branch);
    // Slices that landed on the base have been given a branch since.
    let base = query::branch::base(repo, &landed_on, None, None).await?;
    if base.is_some_and(|(name, _)| name == landed_on)
        && let Ok((current, tip)) = repo.target(None).await
        && repo.is_ancestor(&report.tip, &tip).await
    {
        return Ok(current);
    }
    Ok(landed_on)
}

impl<'a> Publisher<'a> {
    pub async fn new(
        context: &'a RepoContext,
        args: &'a Args,
        secrets: &'a Secrets,
        branch: String,
        tool: Option<Tool<'a>>,
    ) -> Self {
        let fork = context.repo.fork(&branch).await;
        Self {
            context,
            repo: &context.repo,
            args,
            secrets,
            branch,
            forge: tool.map(|tool| Forge {
                tool,
                fork: fork.clone(),
            }),
            fork,
        }
    }

    pub async fn publish(&self) -> Result<Published> {
        if self.args.each {
            return each::publish(self).await;
        }
        let survey = self.survey().await?;
        let sent = self.whole_branch(&survey).await?;
        Ok(Published {
            plan: survey.report.plan,
            pulls: vec![sent],
            is_whole: true,
        })
    }

    pub fn project_remote(&self) -> Option<&str> {
        self.fork.as_ref()?.project_remote.as_deref()
    }

    pub async fn base(&self) -> Result<Option<(String, Oid)>> {
        let named = self.args.base.as_deref();
        query::branch::base(self.repo, &self.branch, self.project_remote(), named).await
    }

    pub async fn survey(&self) -> Result<Survey> {
        let (repo, branch) = (self.repo, &self.branch);
        let state = link::state(&self.context.layout)?;
        let mut report = PlanReport::take(repo, &state, self.secrets, Some(branch), None).await?;
        let base = self.base().await?;
        // A fork's branch may have the name of the project's, and `--each` makes branches of its own.
        let may_be_base = self.fork.is_some() || self.args.each;
        let since = base
            .clone()
            .filter(|(name, tip)| name != branch || (may_be_base && *tip != report.tip))
            .map(|(_, tip)| tip);
        let slices = query::branch::slices(repo, &report, since.as_ref()).await?;
        if slices.is_empty() {
            let error = Error::refused(format!("{branch} has no slice to put in a pull request"));
            return Err(error.hint(
                "Run a plan first, or name the branch that has the slices with --branch NAME.",
            ));
        }
        query::branch::borrow_records(repo, &state, self.secrets, &mut report.plan, &slices).await;

        // A forge takes its templates from the branch that is merged into.
        let with_templates = since.as_ref().unwrap_or(&report.tip);
        let template = template::find(repo, with_templates, self.args.template.as_deref()).await?;
        Ok(Survey {
            report,
            base,
            since,
            slices,
            template: template.unwrap_or_default(),
        })
    }

    async fn whole_branch(&self, survey: &Survey) -> Result<Sent> {
        let (branch, tip) = (&self.branch, &survey.report.tip);
        let contents = Contents {
            plan: &survey.report.plan,
            slices: &survey.slices,
            extent: Extent::Branch(survey.since.as_ref().map(|it| format!("{it}..{tip}"))),
        };
        let request = PullRequest::write(self.repo, &contents, self.secrets).await?;
        let mut sent = Sent {
            branch: branch.clone(),
            base: survey.base.clone().map(|(name, _)| name),
            title: request.title.clone(),
            body: template::fill(&survey.template, &request.parts),
            url: None,
            slices: survey.slices.clone(),
            head: tip.clone(),
            pull: None,
            is_fresh: true,
        };
        let Some(forge) = &self.forge else {
            return Ok(sent);
        };
        if self.fork.is_none() && sent.base.as_ref() == Some(branch) {
            return Err(Error::refused(format!("the slices are on {branch}, which is the branch to merge into")).hint(
                "Give them a branch with `git switch -c NAME`, or name another base with --base. --print shows the body.",
            ));
        }

        if self.args.follow {
            let found = forge.find(branch).await?;
            // Work that came after a merge needs a new pull request.
            sent.pull = found.filter(|pull| pull.state == PullState::Open || pull.head == *tip);
        }
        if sent.is_open() {
            self.repo.push(branch).await?;
        }
        let base = self.args.base.as_deref();
        self.send(forge, &mut sent, &request, base).await?;
        Ok(sent)
    }

    /// Opens it, or updates its text. Its branch has been pushed.
    pub async fn send(
        &self,
        forge: &Forge<'_>,
        sent: &mut Sent,
        request: &PullRequest,
        base: Option<&str>,
    ) -> Result<()> {
        if let Some(pull) = sent.pull.clone() {
            sent.is_fresh = pull.head != sent.head;
            sent.url = Some(pull.url.clone());
            if sent.is_open() {
                sent.body = update(forge, &pull, request).await?;
            }
            return Ok(());
        }

        let new = NewPull {
            branch: &sent.branch,
            base,
            title: &sent.title,
            body: &sent.body,
            draft: self.args.draft,
        };
        let opened = forge.open(&new).await.map_err(|error| Error {
            message: format!("{} is pushed, but {}", sent.branch, error.message),
            ..error
        })?;
        match opened {
            Opened::New(url) => {
                if self.args.each || self.args.follow {
                    sent.pull = Some(Pull::just_opened(&url, &sent.body, &sent.head)?);
                }
                sent.url = Some(url);
            }
            Opened::Existing(url) => {
                sent.url = Some(url);
                // The push has brought its commits up to date, which is what matters most.
                if let Err(error) = update_existing(forge, sent, request).await {
                    print::aside(format!("warning: its text is as it was: {}", error.full()));
                }
            }
        }
        Ok(())
    }
}

impl Sent {
    /// Or yet to be opened.
    pub fn is_open(&self) -> bool {
        let pull = self.pull.as_ref();
        pull.is_none_or(|pull| pull.state == PullState::Open)
    }
}

async fn update_existing(forge: &Forge<'_>, sent: &mut Sent, request: &PullRequest) -> Result<()> {
    sent.pull = forge.find(&sent.branch).await?;
    if let Some(pull) = &sent.pull {
        sent.body = update(forge, pull, request).await?;
    }
    Ok(())
}

/// Gives its text as it then is.
async fn update(forge: &Forge<'_>, pull: &Pull, request: &PullRequest) -> Result<String> {
    let name = forge.reference(pull);
    let updated = request.parts.update(&pull.body);
    if let Some(body) = &updated.body {
        forge.set_body(pull, body).await?;
        print::aside(format!("Updated the text of {name}."));
    }
    if !updated.kept.is_empty() {
        print::aside(format!(
            "A person has written or edited these parts of {name}, so they are as they were: {}. \
             `fanout pr --print` shows how they would read.",
            updated.kept.join(", ")
        ));
    }
    Ok(updated.body.unwrap_or_else(|| pull.body.clone()))
}
