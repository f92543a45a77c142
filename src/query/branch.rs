//! A branch's plan and slices, for a handoff or a pull request.

use std::collections::BTreeSet;

use crate::error::{Error, Result};
use crate::git::{Repo, Slice, SliceIndex, TaskName};
use crate::plan::id::Oid;
use crate::plan::state::State;
use crate::plan::task::Task;
use crate::secrets::Secrets;
use crate::state_branch::{Plan, PlanReport};
use crate::text;

/// The user's plan for the current branch. If that `is_empty`, the one for the branch that slices last went to, which
/// need not be checked out.
pub async fn latest(
    repo: &Repo,
    state: &State,
    secrets: &Secrets,
    is_empty: fn(&Plan) -> bool,
) -> Result<PlanReport> {
    let report = PlanReport::take(repo, state, secrets, None, None).await?;
    match state.plan().last() {
        Some(task) if is_empty(&report.plan) => {
            let branch = state.branch_of(task);
            PlanReport::take(repo, state, secrets, Some(branch), None).await
        }
        _ => Ok(report),
    }
}

/// The slices that stand, oldest first: those since `base`, or without one those of the plan.
pub async fn slices(repo: &Repo, report: &PlanReport, base: Option<&Oid>) -> Result<Vec<Slice>> {
    let index = match base {
        Some(base) => SliceIndex::read_since(repo, base, &report.tip).await?,
        None => SliceIndex::read(repo, &report.tip).await?,
    };
    let mut slices = index.standing().to_vec();
    let planned = report.plan.index();
    if base.is_none() && !planned.is_empty() {
        slices.retain(|slice| planned.contains_key(&slice.name));
    }
    slices.reverse();
    Ok(slices)
}

/// Adds to the plan, as cleared, the records of those slices that first landed on another branch.
pub async fn borrow_records(
    repo: &Repo,
    state: &State,
    secrets: &Secrets,
    plan: &mut Plan,
    slices: &[Slice],
) {
    let known = plan.index();
    let mut missing: BTreeSet<_> = slices.iter().map(|slice| slice.name.clone()).collect();
    missing.retain(|name| !known.contains_key(name));
    let is_missing = |task: &&Task| missing.contains(&TaskName::of(&task.spec));
    let tasks = state.tasks.values().filter(is_missing);
    let branches: BTreeSet<_> = tasks.map(|task| state.branch_of(task)).collect();
    for branch in branches {
        let other = PlanReport::take(repo, state, secrets, Some(branch), None).await;
        for mut record in other.into_iter().flat_map(|other| other.plan.tasks) {
            if record.state.is_success() && missing.remove(&record.name()) {
                record.cleared = true;
                plan.tasks.push(record);
            }
        }
    }
}

/// The named branch, else the remote's default, else `main` or `master`; and its tip, the remote's if that is known.
/// For a fork, the project's remote comes before the branch's own.
pub async fn base(
    repo: &Repo,
    branch: &str,
    project_remote: Option<&str>,
    named: Option<&str>,
) -> Result<Option<(String, Oid)>> {
    let own = repo.remote(branch).await.unwrap_or("origin".into());
    let mut places = Vec::new();
    let mut defaults = Vec::new();
    for remote in project_remote.into_iter().chain([own.as_str()]) {
        let fetched = format!("refs/remotes/{remote}/");
        let head = repo.git(["symbolic-ref", "-q", &format!("{fetched}HEAD")]);
        let head = head.text().await.unwrap_or_default();
        defaults.extend(head.strip_prefix(&fetched).map(String::from));
        places.push(fetched);
    }
    places.push("refs/heads/".into());
    let names = match named {
        Some(name) => vec![name],
        None => defaults
            .iter()
            .map(String::as_str)
            .chain(["main", "master"])
            .collect(),
    };

    for (name, place) in names
        .into_iter()
        .flat_map(|name| places.iter().map(move |place| (name, place)))
    {
        if let Ok(tip) = repo
            .git(["show-ref", "--verify", "--hash", &format!("{place}{name}")])
            .oid()
            .await
        {
            return Ok(Some((name.to_owned(), tip)));
        }
    }

    match named {
        Some(name) => Err(
            Error::refused(format!("there is no branch `{}`", text::visible(name)))
                .hint("Fetch it, or name another with --base."),
        ),
        None => Ok(None),
    }
}
