//! Links that lead out of the repository. A check would follow one to files that no clone has.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::git::{ChangedFile, Repo, lossy};
use crate::plan::flag::{Concern, Flag};
use crate::plan::id::Oid;
use crate::text;

/// As many as Linux follows. A longer chain leads nowhere.
const MOST_HOPS: usize = 40;
const TARGET_BYTES: usize = 300;

/// One for each link among `files` that leads out, by itself or through other links.
pub async fn flags(repo: &Repo, base: &Oid, files: &[ChangedFile]) -> Result<Vec<Flag>> {
    if !files.iter().any(|file| file.is_link) {
        return Ok(Vec::new());
    }
    let targets = targets(repo, base, files).await?;
    let mut flags = Vec::new();
    for file in files.iter().filter(|file| file.is_link) {
        let path = &file.change.path;
        if let Some(target) = targets.get(path)
            && leads_out(path, &targets)
        {
            flags.push(Flag {
                path: path.clone(),
                concern: Concern::Link {
                    target: text::clip(target, TARGET_BYTES),
                },
            });
        }
    }
    Ok(flags)
}

/// Of every link that is there once `files` have changed.
async fn targets(
    repo: &Repo,
    base: &Oid,
    files: &[ChangedFile],
) -> Result<BTreeMap<String, String>> {
    let mut links = BTreeMap::new();
    for entry in repo.tree_entries(base).await? {
        if entry.is_link() {
            links.insert(entry.path, entry.object);
        }
    }
    for file in files {
        match &file.new {
            Some(object) if file.is_link => links.insert(file.change.path.clone(), object.clone()),
            _ => links.remove(&file.change.path),
        };
    }
    let objects: Vec<_> = links.values().collect();
    let contents = repo.blob_contents(&objects).await?;
    let targets = contents.iter().map(|target| lossy(target));
    Ok(links.into_keys().zip(targets).collect())
}

fn leads_out(link: &str, targets: &BTreeMap<String, String>) -> bool {
    let mut reached = Vec::new();
    let mut ahead: Vec<_> = link.rsplit('/').collect();
    let mut hops = 0;
    while let Some(name) = ahead.pop() {
        match name {
            "" | "." => continue,
            ".." if reached.pop().is_none() => return true,
            ".." => continue,
            _ => reached.push(name),
        }
        let Some(target) = targets.get(&reached.join("/")) else {
            continue;
        };
        if target.starts_with('/') {
            return true;
        }
        hops += 1;
        if hops > MOST_HOPS {
            break;
        }
        reached.pop();
        ahead.extend(target.rsplit('/'));
    }
    false
}
