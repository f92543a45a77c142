//! Finds the files of a commit that have certain names, and its links. A folder that an earlier commit had too is not
//! read again.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::trees::LINK_MODE;
use super::{Repo, fields, lossy};
use crate::error::Result;
use crate::plan::id::Oid;
use crate::sync::lock;

const MOST_REMEMBERED_FOLDERS: usize = 100_000;

#[derive(Debug, Clone)]
pub struct NamedFile {
    pub path: String,
    pub blob: Oid,
    pub is_link: bool,
}

pub struct NameSearch {
    fits: Box<dyn Fn(&str) -> bool + Send + Sync>,
    /// By tree, with paths from there.
    found: Mutex<HashMap<git2::Oid, Vec<NamedFile>>>,
}

impl NameSearch {
    pub fn new(fits: impl Fn(&str) -> bool + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            fits: Box::new(fits),
            found: Mutex::default(),
        })
    }

    fn search(&self, repo: &git2::Repository, commit: &Oid) -> Result<Vec<NamedFile>, git2::Error> {
        let root = repo.find_object(commit.0.parse()?, None)?.peel_to_tree()?;
        let mut found = lock(&self.found);
        if found.len() > MOST_REMEMBERED_FOLDERS {
            found.clear();
        }

        // A folder is taken twice: to queue those in it, and once they are done.
        let mut waiting = vec![root.id()];
        while let Some(&id) = waiting.last() {
            if !found.contains_key(&id) {
                let tree = repo.find_tree(id)?;
                let folders = tree.iter().filter(is_folder).map(|folder| folder.id());
                waiting.extend(folders.filter(|folder| !found.contains_key(folder)));
                if waiting.last() != Some(&id) {
                    continue;
                }
                let files = self.files_of(&tree, &found);
                found.insert(id, files);
            }
            waiting.pop();
        }
        Ok(found[&root.id()].clone())
    }

    fn files_of(
        &self,
        tree: &git2::Tree,
        found: &HashMap<git2::Oid, Vec<NamedFile>>,
    ) -> Vec<NamedFile> {
        let mut files = Vec::new();
        for entry in tree {
            let name = String::from_utf8_lossy(entry.name_bytes());
            let is_link = entry.filemode() == LINK_MODE;
            if is_folder(&entry) {
                files.extend(found[&entry.id()].iter().map(|file| NamedFile {
                    path: format!("{name}/{}", file.path),
                    ..file.clone()
                }));
            } else if entry.kind() == Some(git2::ObjectType::Blob)
                && (is_link || (self.fits)(&name))
            {
                files.push(NamedFile {
                    path: name.into_owned(),
                    blob: Oid(entry.id().to_string()),
                    is_link,
                });
            }
        }
        files
    }
}

fn is_folder(entry: &git2::TreeEntry) -> bool {
    entry.kind() == Some(git2::ObjectType::Tree)
}

impl Repo {
    pub async fn named_files(
        &self,
        commit: &Oid,
        search: &Arc<NameSearch>,
    ) -> Result<Vec<NamedFile>> {
        let (own, wanted) = (commit.clone(), search.clone());
        if let Some(files) = self.in_process(move |repo| wanted.search(repo, &own)).await {
            return Ok(files);
        }

        let listing = self.git(["ls-tree", "-r", "-z", "--full-tree", commit.as_str()]);
        let mut files = Vec::new();
        for entry in fields(&listing.bytes().await?).map(lossy) {
            if let Some((about, path)) = entry.split_once('\t')
                && let Some((mode, blob)) = about.split_once(" blob ")
                && let is_link = mode == "120000"
                && (is_link || (search.fits)(path.rsplit('/').next().unwrap_or(path)))
            {
                files.push(NamedFile {
                    path: path.to_owned(),
                    blob: Oid(blob.to_owned()),
                    is_link,
                });
            }
        }
        Ok(files)
    }

    /// What `read` makes of each blob's content.
    pub async fn map_blobs<T: Send + 'static>(
        &self,
        blobs: &[Oid],
        read: fn(&[u8]) -> T,
    ) -> Result<Vec<T>> {
        let wanted = blobs.to_vec();
        let all = self.in_process(move |repo| {
            let one = |blob: &Oid| Ok(read(repo.find_blob(blob.0.parse()?)?.content()));
            wanted.iter().map(one).collect()
        });
        if let Some(all) = all.await {
            return Ok(all);
        }
        let mut all = Vec::new();
        for blob in blobs {
            let content = self.git(["cat-file", "blob", blob.as_str()]).bytes();
            all.push(read(&content.await?));
        }
        Ok(all)
    }
}
