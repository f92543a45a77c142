//! `pr --each`: a branch and a pull request for each slice, stacked on those that it depends on.
//!
//! A branch that the remote has only gains commits, so a second run changes nothing and no push is forced.

use std::collections::{BTreeMap, BTreeSet};

use super::publish::{Published, Publisher, Sent, Survey};
use crate::cli::print;
use crate::error::{Error, Result};
use crate::forge::{Pull, PullState};
use crate::git::{Repo, Slice, TaskName};
use crate::plan::id::Oid;
use crate::state_branch::pull_request::{Contents, Extent, PullRequest, template};
use crate::text;

/// One slice, and those that mend it.
struct Layer {
    branch: String,
    slices: Vec<Slice>,
    files: BTreeSet<String>,
    /// The earlier layers that it depends on, directly or not.
    below: BTreeSet<usize>,
}

struct Stack<'a> {
    publisher: &'a Publisher<'a>,
    survey: &'a Survey,
    layers: &'a [Layer],
    base: (&'a str, &'a Oid),
    /// Where the branch parted from its base.
    root: Oid,
    /// The remote, and where it has the layers' branches. `None` if nothing is sent.
    remote: Option<(String, BTreeMap<String, Oid>)>,
    /// By layer. One that could not be sent is missing.
    sent: BTreeMap<usize, Sent>,
}

pub async fn publish(publisher: &Publisher<'_>) -> Result<Published> {
    let (repo, branch) = (publisher.repo, &publisher.branch);
    let mut remote = None;
    if publisher.forge.is_some() {
        let name = repo.remote(branch).await?;
        fetch_base(publisher, &name).await?;
        let tips = repo.remote_tips(&name, &[&format!("{branch}-*")]).await?;
        remote = Some((name, tips));
    }

    let survey = publisher.survey().await?;
    let tip = &survey.report.tip;
    let parted = match (&survey.base, &survey.since) {
        (Some((name, _)), Some(since)) => {
            let root = repo.merge_base(since, tip).await;
            root.map(|root| ((name.as_str(), since), root))
        }
        _ => None,
    };
    let Some((base, root)) = parted else {
        let error = Error::refused(format!("{branch} is ahead of no branch to merge into"));
        return Err(error.hint("Name one with --base."));
    };

    let layers = layers(repo, &survey).await?;
    let mut stack = Stack {
        publisher,
        survey: &survey,
        layers: &layers,
        base,
        root,
        remote,
        sent: BTreeMap::new(),
    };
    stack.warn_of_own_commits().await?;
    let mut is_whole = true;
    for at in 0..layers.len() {
        is_whole &= stack.add(at).await?;
    }
    if !is_whole {
        print::aside(
            "hint: Run this again once what it builds on is merged, or send the whole branch with `fanout pr`.",
        );
    }
    Ok(Published {
        pulls: stack.sent.into_values().collect(),
        plan: survey.report.plan,
        is_whole,
    })
}

/// A layer whose dependency has been merged goes on the base as it is now.
async fn fetch_base(publisher: &Publisher<'_>, own_remote: &str) -> Result<()> {
    let remote = publisher.project_remote().unwrap_or(own_remote);
    let Some((base, _)) = publisher.base().await? else {
        return Ok(());
    };
    let refspec = format!("+refs/heads/{base}:refs/remotes/{remote}/{base}");
    publisher.repo.fetch(remote, &refspec).await
}

/// A slice depends on those that its task comes after, and on those that changed one of its files.
async fn layers(repo: &Repo, survey: &Survey) -> Result<Vec<Layer>> {
    let plan = &survey.report.plan;
    let index = plan.index();
    let mut layers: Vec<Layer> = Vec::new();
    for slice in &survey.slices {
        let packet = index.get(&slice.name).map(|at| &plan.tasks[*at].packet);
        let parent = repo.parent(&slice.commit).await?;
        let changes = repo.changes(&parent, &slice.commit).await?;
        let files: BTreeSet<_> = changes.into_iter().map(|change| change.path).collect();

        let mends = packet.and_then(|packet| packet.feedback_on());
        let is_alike = |other: &Slice| other.name == slice.name || other.commit == slice.commit;
        let takes_it =
            |layer: &&mut Layer| mends == Some(&layer.branch) || layer.slices.iter().any(is_alike);
        if let Some(layer) = layers.iter_mut().find(takes_it) {
            layer.slices.push(slice.clone());
            layer.files.extend(files);
            continue;
        }

        let comes_after =
            |other: &Slice| packet.is_some_and(|it| it.after.contains(&other.name.id));
        let mut below = BTreeSet::new();
        for (at, layer) in layers.iter().enumerate() {
            if layer.slices.iter().any(comes_after) || !layer.files.is_disjoint(&files) {
                below.insert(at);
                below.extend(&layer.below);
            }
        }
        layers.push(Layer {
            branch: branch_name(&plan.branch, &slice.name),
            slices: vec![slice.clone()],
            files,
            below,
        });
    }
    Ok(layers)
}

/// The start of the hash tells it from an earlier task with that id, and from a branch of the user's.
fn branch_name(target: &str, task: &TaskName) -> String {
    let name = format!("{}-{}", task.id, task.hash.get(..4).unwrap_or_default());
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    format!("{target}-{name}")
}

impl Stack<'_> {
    async fn warn_of_own_commits(&self) -> Result<()> {
        let range = format!("{}..{}", self.base.1, self.survey.report.tip);
        let listed = self
            .publisher
            .repo
            .git(["rev-list", "--no-merges", &range, "--"]);
        let listed = listed.text().await?;
        let slices = self.survey.slices.iter();
        let slices: BTreeSet<_> = slices.map(|slice| slice.commit.as_str()).collect();
        let others = listed.lines().filter(|commit| !slices.contains(commit));
        let others = text::some_of(others.map(|commit| &commit[..7]), 5);
        if !others.is_empty() {
            print::aside(format!(
                "warning: these commits are no slices, or were reverted, so no pull request has them: {others}"
            ));
        }
        Ok(())
    }

    fn state(&self, at: usize) -> Option<PullState> {
        let pull = self.sent.get(&at)?.pull.as_ref();
        Some(pull.map_or(PullState::Open, |pull| pull.state))
    }

    /// The open layers that it stands on directly, the latest first.
    fn needs(&self, layer: &Layer) -> Vec<&Sent> {
        let is_open = |at: &&usize| self.state(**at) == Some(PullState::Open);
        let open: Vec<_> = layer.below.iter().filter(is_open).collect();
        let is_covered = |at: &usize| open.iter().any(|it| self.layers[**it].below.contains(at));
        let direct = open.iter().rev().filter(|at| !is_covered(at));
        direct.map(|at| &self.sent[at]).collect()
    }

    /// False if one of its slices is left without a pull request.
    async fn add(&mut self, at: usize) -> Result<bool> {
        let layer = &self.layers[at];
        let mut pull = None;
        if let Some(forge) = &self.publisher.forge {
            pull = forge.find(&layer.branch).await?;
        }
        let ended = pull.as_ref().filter(|pull| pull.state != PullState::Open);
        let (head, is_whole) = match ended {
            Some(pull) => (pull.head.clone(), true),
            None => match self.build(layer).await {
                Ok(built) => built,
                Err(error) => {
                    left_out(&layer.slices[0], &error);
                    return Ok(false);
                }
            },
        };
        let sent = self.send(layer, head, pull).await?;
        self.sent.insert(at, sent);
        Ok(is_whole)
    }

    /// The commit for its branch, and whether that has all of its slices.
    async fn build(&self, layer: &Layer) -> Result<(Oid, bool)> {
        let repo = self.publisher.repo;
        let mut head = match self.pushed(layer) {
            Some((remote, tip)) => {
                let branch = &layer.branch;
                if repo.tree(tip).await.is_err() {
                    repo.fetch(remote, &format!("refs/heads/{branch}")).await?;
                }
                tip.clone()
            }
            None => {
                let start = self.start(layer).await?;
                repo.copy_onto(&layer.slices[0].commit, &start).await?
            }
        };
        for slice in &layer.slices[1..] {
            let own = repo.likenesses(&format!("{}^!", slice.commit)).await?;
            let there = repo.likenesses(&format!("{}..{head}", self.root)).await?;
            if own.iter().all(|likeness| there.contains(likeness)) {
                continue;
            }
            match repo.copy_onto(&slice.commit, &head).await {
                Ok(copy) => head = copy,
                Err(error) => {
                    left_out(slice, &error);
                    return Ok((head, false));
                }
            }
        }
        Ok((head, true))
    }

    fn pushed(&self, layer: &Layer) -> Option<(&str, &Oid)> {
        let (remote, tips) = self.remote.as_ref()?;
        Some((remote, tips.get(&layer.branch)?))
    }

    /// A commit with all that it depends on. A pull request has one base, so any further one is merged in.
    async fn start(&self, layer: &Layer) -> Result<Oid> {
        let is_lost = |at: &&usize| matches!(self.state(**at), None | Some(PullState::Closed));
        if let Some(lost) = layer.below.iter().find(is_lost) {
            let id = text::visible(&self.layers[*lost].slices[0].name.id);
            return Err(Error::new(format!(
                "it depends on `{id}`, which has no open pull request"
            )));
        }

        let needs = self.needs(layer).into_iter();
        let mut heads: Vec<_> = needs.map(|it| (it.branch.as_str(), &it.head)).collect();
        let is_merged = |at: &usize| self.state(*at) == Some(PullState::Merged);
        if layer.below.iter().any(is_merged) {
            heads.push(self.base);
        }
        let mut start = heads.first().map_or(&self.root, |(_, head)| head).clone();
        for (name, head) in heads.iter().skip(1) {
            let message = format!("Merge branch '{name}' into {}", layer.branch);
            let repo = self.publisher.repo;
            start = repo.merge_commit(&start, head, &message).await?;
        }
        Ok(start)
    }

    async fn send(&self, layer: &Layer, head: Oid, pull: Option<Pull>) -> Result<Sent> {
        let publisher = self.publisher;
        let needs = self.needs(layer);
        let name = |sent: &&Sent| match (&publisher.forge, &sent.pull) {
            (Some(forge), Some(pull)) => forge.reference(pull),
            _ => format!("`{}`", sent.branch),
        };
        let below = layer.below.iter().flat_map(|at| &self.layers[*at].slices);
        let contents = Contents {
            plan: &self.survey.report.plan,
            slices: &layer.slices,
            extent: Extent::Layer {
                needs: &Vec::from_iter(needs.iter().rev().map(name)),
                below: &Vec::from_iter(below.map(|slice| slice.name.clone())),
                is_copy: layer.slices.iter().all(|slice| slice.commit != head),
            },
        };
        let request = PullRequest::write(publisher.repo, &contents, publisher.secrets).await?;

        // The base of a pull request must be a branch of the project itself.
        let stacked_on = needs.first().filter(|_| publisher.fork.is_none());
        let base = stacked_on.map_or(self.base.0, |sent| &sent.branch);
        let mut sent = Sent {
            branch: layer.branch.clone(),
            base: Some(base.into()),
            title: request.title.clone(),
            body: template::fill(&self.survey.template, &request.parts),
            url: None,
            slices: layer.slices.clone(),
            head,
            pull,
            is_fresh: true,
        };
        if let (Some(forge), Some((remote, tips))) = (&publisher.forge, &self.remote) {
            if sent.is_open() && tips.get(&layer.branch) != Some(&sent.head) {
                let refspec = format!("{}:refs/heads/{}", sent.head, layer.branch);
                publisher.repo.push_to(remote, &refspec).await?;
            }
            publisher
                .send(forge, &mut sent, &request, Some(base))
                .await?;
        }
        Ok(sent)
    }
}

fn left_out(slice: &Slice, error: &Error) {
    let id = text::visible(&slice.name.id);
    let error = Error::new(format!("`{id}` is in no pull request: {}", error.message));
    print::error(&error);
}
