//! Every file of a commit with its mode, and a tree in which some of them are overwritten.

use std::collections::BTreeMap;

use super::read::tree_of;
use super::{Repo, fields, lossy};
use crate::error::Result;
use crate::plan::id::Oid;

pub struct TreeEntry {
    pub path: String,
    pub object: Oid,
    /// 0 for a submodule.
    pub bytes: u64,
    mode: String,
    raw_path: Vec<u8>,
}

impl TreeEntry {
    pub fn is_file(&self) -> bool {
        self.mode.starts_with("100")
    }

    pub fn is_executable(&self) -> bool {
        self.mode == "100755"
    }

    pub fn is_link(&self) -> bool {
        self.mode == "120000"
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let tab = line.iter().position(|byte| *byte == b'\t')?;
        let facts = lossy(&line[..tab]);
        let [mode, _, object, bytes] = facts.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            path: lossy(&line[tab + 1..]),
            object: Oid(object.to_owned()),
            bytes: bytes.parse().unwrap_or(0),
            mode: mode.to_owned(),
            raw_path: line[tab + 1..].to_vec(),
        })
    }
}

impl Repo {
    pub async fn tree_entries(&self, commit: &Oid) -> Result<Vec<TreeEntry>> {
        let git = self.git(["ls-tree", "-r", "-z", "-l", "--full-tree", commit.as_str()]);
        let listed = git.bytes().await?;
        Ok(fields(&listed).filter_map(TreeEntry::parse).collect())
    }

    /// The bytes in each file at or below these `names` at the top of the commit, by its path.
    pub async fn file_sizes(
        &self,
        commit: &Oid,
        names: &'static [&'static str],
    ) -> Result<BTreeMap<String, usize>> {
        let own = commit.clone();
        let read = move |repo: &git2::Repository| {
            let (top, objects) = (tree_of(repo, &own)?, repo.odb()?);
            let named = names
                .iter()
                .filter_map(|name| Some((name.to_string(), top.get_name(name)?.id())));
            let mut waiting: Vec<_> = named.collect();
            let mut sizes = BTreeMap::new();
            while let Some((path, object)) = waiting.pop() {
                match objects.read_header(object)? {
                    (_, git2::ObjectType::Tree) => {
                        for entry in &repo.find_tree(object)? {
                            waiting.push((
                                format!("{path}/{}", lossy(entry.name_bytes())),
                                entry.id(),
                            ));
                        }
                    }
                    (bytes, git2::ObjectType::Blob) => _ = sizes.insert(path, bytes),
                    _ => {}
                }
            }
            Ok(sizes)
        };
        if let Some(sizes) = self.in_process(read).await {
            return Ok(sizes);
        }

        let git = self.git(["ls-tree", "-r", "-z", "-l", "--full-tree", commit.as_str()]);
        let listed = git.paths(names).bytes().await?;
        let entries = fields(&listed).filter_map(TreeEntry::parse);
        let files = entries.filter(|entry| entry.is_file() || entry.is_link());
        Ok(files.map(|file| (file.path, file.bytes as usize)).collect())
    }

    /// `tree`, with the same content in each of these files.
    pub async fn overwritten(
        &self,
        tree: &Oid,
        files: &[&TreeEntry],
        content: &str,
    ) -> Result<Oid> {
        let store = self.git(["hash-object", "-w", "--stdin"]);
        let blob = store.input(content).oid().await?;
        let mut lines = Vec::new();
        for file in files {
            lines.extend(format!("{} {blob}\t", file.mode).as_bytes());
            lines.extend(&file.raw_path);
            lines.push(0);
        }
        self.with_entries(tree, lines).await
    }
}
