//! The layout and the main symbols of a tree. They are kept until the tree changes, and each file's symbols until
//! that file does.
//!
//! A large repository is not parsed whole. A sample is read for its imports, and the files that it leads to are parsed.

use std::collections::HashMap;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::history::Log;
use super::imports::Modules;
use super::layout;
use super::rank::{self, Definition, Source};
use super::symbols::{self, Symbol};
use super::tree::{File, FileId, Limit, Tree};
use crate::error::Result;
use crate::git::Repo;
use crate::plan::id::{Oid, digest};
use crate::plan::scope::Scope;
use crate::recipes::kinds;
use crate::store;
use crate::store::layout::{Layout, make_private};

const OUTLINE_FILE: &str = "map.json";
const SYMBOLS_FILE: &str = "symbols.json";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMMITS: usize = 200;
const SAMPLED: Limit = Limit {
    files: 2_000,
    bytes: 8 << 20,
};
const PARSED: Limit = Limit {
    files: 600,
    bytes: 2 << 20,
};
const ENTRY_STEMS: [&str; 7] = ["main", "lib", "mod", "index", "__init__", "app", "cli"];

#[derive(Default, Serialize, Deserialize)]
pub struct Outline {
    pub layout: Vec<String>,
    pub symbols: Vec<String>,
}

/// By `key_of` a file.
type Parsed = HashMap<String, Vec<Symbol>>;

/// The two parts together take at most `bytes`.
pub async fn read(repo: &Repo, commit: &Oid, archive: &Scope, bytes: usize) -> Result<Outline> {
    let folder = Layout::new(&repo.common).folder;
    let tree = repo.tree(commit).await?;
    let key = digest(serde_json::json!([VERSION, tree, archive, bytes]).to_string());
    if let Some(outline) = load(&folder.join(OUTLINE_FILE), &key) {
        return Ok(outline);
    }

    let (tree, log) = tokio::join!(
        Tree::read(repo, commit, archive),
        Log::read(repo, commit, COMMITS)
    );
    let tree = tree?;
    let mut churn = vec![0; tree.files.len()];
    for file in log.commits(&tree).into_iter().flatten() {
        churn[file] += 1;
    }

    let known = load(&folder.join(SYMBOLS_FILE), VERSION).unwrap_or_default();
    let (symbols, parsed) = main_symbols(repo, &tree, &churn, known, bytes / 5 * 3).await;
    let taken: usize = symbols.iter().map(|line| line.len() + 1).sum();
    let outline = Outline {
        layout: layout::lines(&tree, &churn, bytes - taken),
        symbols,
    };
    if make_private(&folder).is_ok() {
        save(&folder.join(SYMBOLS_FILE), VERSION, &parsed);
        save(&folder.join(OUTLINE_FILE), &key, &outline);
    }
    Ok(outline)
}

fn load<T: DeserializeOwned>(path: &Path, key: &str) -> Option<T> {
    let (stored_key, value): (String, T) =
        serde_json::from_slice(&std::fs::read(path).ok()?).ok()?;
    (stored_key == key).then_some(value)
}

/// A repository that can't be written to has a map all the same.
fn save(path: &Path, key: &str, value: &impl Serialize) {
    if let Ok(bytes) = serde_json::to_vec(&(key, value)) {
        let _ = store::replace(path, &bytes);
    }
}

fn key_of(file: &File) -> String {
    let extension = file.path.rsplit('.').next().unwrap_or_default();
    format!("{}.{extension}", file.blob)
}

/// How much a file counts by its place and its changes. An ordinary source file has 1.
fn weight(file: &File, churn: u32) -> f64 {
    let place = if file.language.is_none() {
        0.0
    } else if kinds::is_named_as_test(&file.path) || kinds::is_on_the_side(&file.path) {
        0.05
    } else if ENTRY_STEMS.contains(&kinds::stem(&file.path)) {
        1.5
    } else {
        1.0
    };
    place * (1.0 + f64::from(churn).ln_1p())
}

/// The source files, weightiest first. Among equals their objects' ids spread the choice over the tree.
fn by_weight(tree: &Tree, weights: &[f64]) -> Vec<FileId> {
    let mut files: Vec<_> = (0..weights.len()).filter(|it| weights[*it] > 0.0).collect();
    let blob = |file: &FileId| tree.files[*file].blob.as_str();
    files.sort_by(|a, b| {
        weights[*b]
            .total_cmp(&weights[*a])
            .then_with(|| blob(a).cmp(blob(b)))
    });
    files
}

/// Also gives the symbols of all the files that it chose from.
async fn main_symbols(
    repo: &Repo,
    tree: &Tree,
    churn: &[u32],
    mut known: Parsed,
    bytes: usize,
) -> (Vec<String>, Parsed) {
    let weights = tree.files.iter().zip(churn);
    let weights: Vec<_> = weights.map(|(file, churn)| weight(file, *churn)).collect();
    let modules = Modules::of(tree);
    let sample = tree
        .sources(repo, &by_weight(tree, &weights), SAMPLED)
        .await;
    let source = |(file, text): (FileId, String)| Source {
        imports: modules.imported_by(file, &text),
        file,
        text,
    };
    let sample: Vec<_> = sample.into_iter().map(source).collect();

    let mut promise = weights.clone();
    for file in sample.iter().flat_map(|source| &source.imports) {
        promise[*file] += weights[*file] / 2.0;
    }
    let mut chosen = Vec::new();
    let mut parsed = Parsed::new();
    let mut unknown = Vec::new();
    for (file, text) in tree.sources(repo, &by_weight(tree, &promise), PARSED).await {
        let key = key_of(&tree.files[file]);
        chosen.push((file, key.clone()));
        if let Some(symbols) = known.remove(&key) {
            parsed.insert(key, symbols);
        } else if let Some(language) = tree.files[file].language
            && !parsed.contains_key(&key)
        {
            unknown.push((key, language, text));
        }
    }
    parsed.extend(symbols::parse(unknown).await);

    let mut definitions = Vec::new();
    for (file, key) in chosen {
        let symbols = parsed.get(&key).into_iter().flatten();
        definitions.extend(symbols.map(|symbol| Definition { file, symbol }));
    }
    let lines = rank::lines(tree, &weights, &sample, &definitions, bytes);
    (lines, parsed)
}
