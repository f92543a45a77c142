//! A worktree's index, as git writes it.

use crate::git::{IndexFile, index_of};

pub fn run(input: &[u8]) -> bool {
    let Some(index) = parse(input.to_vec()) else {
        return false;
    };
    for entry in index.entries() {
        let _ = (entry.object(), entry.status(), index.find(entry.path()));
    }

    let object = git2::Oid::from_bytes(&[7; 20]).unwrap();
    let files = [&b"a"[..], b"b/c", b"z"].map(|path| (path, 0o100644, object));
    let newer = parse(index_of(files.to_vec()).unwrap()).unwrap();
    let updated = parse(index.updated_from(&newer)).unwrap();
    for entry in newer.entries() {
        assert!(updated.entries().any(|it| it.path() == entry.path()));
    }
    assert!((index.len()..=index.len() + newer.len()).contains(&updated.len()));
    true
}

fn parse(bytes: Vec<u8>) -> Option<IndexFile> {
    IndexFile::parse(bytes.into(), (0, 0))
}
