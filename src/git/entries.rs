//! Every file of a commit with its mode, and a tree in which some of them are overwritten.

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
