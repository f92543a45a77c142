//! Takes in what a host hands back. Its work is judged here, from the objects alone, as if it had been saved here.

use std::io::{Read, Seek};

use sha2::{Digest, Sha256};

use super::files;
use super::job::RemoteJob;
use super::protocol::Parcel;
use super::wire::FileId;
use crate::check::{Check, Checked, unused_log};
use crate::error::{Context, Error, Result};
use crate::git::{Origin, Repo, lfs_path};
use crate::plan::flag::Flag;
use crate::plan::id::Oid;
use crate::plan::slice::Fault;
use crate::plan::task::Work;
use crate::workspace::{Workspace, keep_work, submodule_stores, work_refs};

/// Whether each run is of this commit, and of the next of these checks, and only a fault has kept one from passing.
/// A red command may be run again, so it too must be one that was asked for.
pub fn is_verdict_on(checked: &Checked, commit: &Oid, checks: &[Check], setup: &[String]) -> bool {
    let runs = &checked.runs;
    let is_as_asked = runs.len() <= checks.len()
        && std::iter::zip(runs, checks)
            .all(|(run, check)| run.commit == *commit && run.command == check.command);
    let is_green = runs.len() == checks.len() && runs.iter().all(|run| run.passed);
    let is_known = |fault: &Fault| match fault {
        Fault::Red { command, .. } => {
            setup.contains(command) || checks.iter().any(|check| check.command == *command)
        }
        other => matches!(other, Fault::Broken(_)),
    };
    let mut faults = checked.fault.iter().chain(&checked.red_setup);
    is_as_asked && faults.all(is_known) && (is_green || checked.fault.is_some())
}

/// Keeps its logs under names of this machine's choosing.
pub fn verdict(
    job: &RemoteJob,
    mut checked: Checked,
    logs: Vec<Option<FileId>>,
) -> Result<Checked> {
    let host = &job.host.offer.name;
    let folder = job.workspace.open_folder()?;
    let mut logs = logs.into_iter();
    for run in &mut checked.runs {
        run.host = host.clone();
        run.log = unused_log(&folder, &run.commit);
        if let Some(log) = logs.next().flatten() {
            files::put(job.link.wire.take_file(log)?, &folder.join(&run.log), None)?;
        }
    }
    if let Some(Fault::Broken(why)) = &mut checked.fault {
        *why = format!("On {host}: {why}");
    }
    Ok(checked)
}

/// The parcel's tree as work on `base`. `None` if nothing differs.
pub async fn work(
    job: &RemoteJob<'_>,
    base: &Oid,
    parcel: Parcel,
    in_submodules: Vec<Flag>,
) -> Result<Option<Work>> {
    let (context, wire) = (&job.workspace.context, &job.link.wire);
    let repo = &context.repo;
    let mut stores = Vec::new();
    if !in_submodules.is_empty() {
        stores = submodule_stores(repo, base).await?;
    }
    let git_dir = |name: &str| match stores.iter().find(|store| store.path == name) {
        Some(store) => &store.git_dir,
        None => &repo.common,
    };
    for (store, pack) in parcel.packs {
        let pack = wire.take_file(pack)?;
        repo.take_pack(git_dir(&store), pack, Origin::Host).await?;
    }
    for object in parcel.lfs_objects {
        keep_lfs_object(repo, wire.take_file(object)?).await?;
    }
    for flag in &in_submodules {
        if let Some(edit) = flag.submodule_edit() {
            let store = git_dir(if edit.in_superproject { "" } else { &flag.path });
            let name = format!("refs/{}", edit.ref_name());
            let keep = ["update-ref", &name, object_id(&edit.commit)?.as_str()];
            repo.git_in(store, keep).run().await?;
        }
    }

    let tree = repo.tree(object_id(&parcel.commit)?).await?;
    let files = repo.changed_files(base, &tree).await?;
    if files.is_empty() && in_submodules.is_empty() {
        return Ok(None);
    }
    let included = context.read_included(base).await?;
    let work = keep_work(job.workspace, &included, base, &tree, files, in_submodules);
    work.await.map(Some)
}

/// For work that later work has taken the place of.
pub async fn drop_work(workspace: &Workspace, work: &Work) {
    let repo = &workspace.context.repo;
    let name = format!("{}{}", work_refs(&workspace.owner.slug), work.commit);
    let deletion = repo.git(["update-ref", "-d", &name]).without_hooks();
    if let Err(error) = deletion.run().await {
        tracing::warn!("{error}");
    }
}

/// Anything else would be an option, or the name of something that the host should not choose.
fn object_id(id: &Oid) -> Result<&Oid> {
    let is_hex = id.0.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hex && matches!(id.0.len(), 40 | 64) {
        Ok(id)
    } else {
        Err(Error::new(
            "it named a commit by something else than its id",
        ))
    }
}

/// Its name is its digest, so it can take the place of no other.
async fn keep_lfs_object(repo: &Repo, mut object: std::fs::File) -> Result<()> {
    let mut digest = Sha256::new();
    let mut piece = vec![0; 64 << 10];
    while let read @ 1.. = object.read(&mut piece).context("read an LFS object")? {
        digest.update(&piece[..read]);
    }
    object.rewind().context("read an LFS object")?;
    let id = hex::encode(digest.finalize());
    let path = repo.lfs_folder().await?.join(lfs_path(&id).unwrap_or(id));
    files::put(object, &path, None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::settings::BatchSettings;
    use crate::plan::slice::CheckRun;

    #[test]
    fn a_verdict_counts_only_for_the_commit_and_the_checks_that_were_asked_about() {
        let checks = ["lint", "test"].map(|command| Check::new(command, &BatchSettings::default()));
        let counts = |runs: &[(&str, &str, bool)], fault: Option<Fault>| {
            let run = |(commit, command, passed): &(&str, &str, bool)| CheckRun {
                command: command.to_string(),
                commit: Oid(commit.to_string()),
                status: Some(i32::from(!passed)),
                passed: *passed,
                millis: 0,
                flaky: false,
                log: String::new(),
                host: Default::default(),
            };
            let checked = Checked {
                runs: runs.iter().map(run).collect(),
                fault,
                ..Checked::default()
            };
            is_verdict_on(&checked, &Oid("a".into()), &checks, &[])
        };
        let fault = || Some(Fault::Broken(String::new()));
        assert!(counts(&[("a", "lint", true), ("a", "test", true)], None));
        assert!(counts(&[("a", "lint", false)], fault()));
        assert!(!counts(&[("a", "lint", true), ("b", "test", true)], None));
        assert!(!counts(&[("a", "lint", true), ("a", "true", true)], None));
        assert!(!counts(&[("a", "lint", true), ("a", "test", false)], None));
        assert!(!counts(&[("a", "lint", true)], None));
        assert!(!counts(&[("b", "lint", false)], fault()));
        for (command, is_known) in [("lint", true), ("another", false)] {
            let red = Fault::Red {
                command: command.into(),
                how: String::new(),
                lines: String::new(),
                already: false,
            };
            assert_eq!(counts(&[("a", "lint", false)], Some(red)), is_known);
        }
    }
}
