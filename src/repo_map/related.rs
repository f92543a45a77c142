//! The files that a change to some others is likely to need too, from history, names and imports. No model is asked.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;

use super::history::Log;
use super::imports::Modules;
use super::language::Language;
use super::names::Namesakes;
use super::tree::{FileId, Limit, Tree, folders_above, is_vendored};
use crate::config::Config;
use crate::error::Result;
use crate::git::Repo;
use crate::plan::id::Oid;
use crate::plan::scope::Scope;
use crate::recipes::kinds::{self, FileKinds};
use crate::text;

pub const MOST_HINTS: usize = 5;
/// How many are kept for each entry, so that some are left once those in scope are taken out.
const MOST_CANDIDATES: usize = 30;
const COMMITS: usize = 1_000;
const READ_FOR_IMPORTS: Limit = Limit {
    files: 1_000,
    bytes: 4 << 20,
};
/// How many paths are matched against globs, for all entries together.
const MOST_MATCHED: usize = 200_000;

/// After so many commits, one counts half in the order of hints.
const HALF_LIFE: f64 = 100.0;
const HALF_LIFE_OF_ACTIVITY: f64 = 50.0;
/// What names, imports and activity weigh against history, where a recent commit of two files weighs a half.
const WEIGHT_OF_GUESS: f64 = 0.5;

/// Whether a hint is probable is judged on so many of the entry's latest commits.
const LATEST: usize = 20;
const LEAST_TOGETHER: usize = 3;

#[derive(Debug, Clone, Serialize)]
pub struct Hint {
    pub path: String,
    /// A clause, such as "src/a.py changed with tests/test_a.py in 8 of 10 commits".
    pub evidence: String,
    /// The evidence is strong enough for a warning.
    pub probable: bool,
    #[serde(skip)]
    pub score: f64,
}

/// How a file refers to the one that an entry names. The strongest is last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reference {
    Imported,
    OneOfImporters(usize),
    Namesake,
    /// The one source that imports it, or the one test where none is named after it.
    OnlyImporter,
    NamedTest,
}

impl Reference {
    /// That the two change together, before history is heard.
    fn chance(self) -> f64 {
        match self {
            Self::Imported => 0.03,
            Self::OneOfImporters(count) => 0.3 / count as f64,
            Self::Namesake => 0.2,
            Self::OnlyImporter => 0.3,
            Self::NamedTest => 0.6,
        }
    }

    fn words(self, own: &str, other: &str) -> String {
        match self {
            Self::Imported => format!("{own} imports {other}"),
            Self::OneOfImporters(_) | Self::OnlyImporter => format!("{other} imports {own}"),
            Self::Namesake => format!("{other} is named like {own}"),
            Self::NamedTest => format!("{other} is a test named after {own}"),
        }
    }
}

/// What is known of one other file.
#[derive(Default)]
struct Tally {
    weight: f64,
    /// Commits that it shares with the entry: all, and those among the entry's latest.
    together: usize,
    lately: usize,
    reference: Option<Reference>,
}

impl Tally {
    /// `latest` is how many commits of the entry's `lately` is counted in.
    fn is_habit(&self, latest: usize) -> bool {
        self.lately >= LEAST_TOGETHER && self.lately * 5 >= latest * 3
    }

    /// Enough for a test that is the likeliest file of all: a change is seldom whole without one.
    fn is_frequent(&self, latest: usize) -> bool {
        self.lately >= LEAST_TOGETHER && self.lately * 4 >= latest
    }

    /// A close reference counts, unless the two have mostly changed apart.
    fn is_tied_by_reference(&self, latest: usize) -> bool {
        let is_close = self.reference >= Some(Reference::OnlyImporter);
        is_close && (self.lately + 1) * 3 > latest
    }
}

/// For each entry of a scope, the other files that it may need, likeliest first. `None` if it covers no file.
pub async fn find(
    repo: &Repo,
    config: &Config,
    commit: &Oid,
    entries: &[&str],
) -> Result<Vec<Option<Vec<Hint>>>> {
    let repo = &super::without_fetching(repo);
    let (tree, log) = tokio::join!(
        Tree::read(repo, commit, &config.settings.archive),
        Log::read(repo, commit, COMMITS)
    );
    let tree = tree?;
    let mut matched = 0;
    let covered = entries
        .iter()
        .map(|entry| covered(&tree, entry, &mut matched));
    let covered: Vec<_> = covered.collect();

    let kinds = FileKinds::of(&config.recipes);
    let mut lone_sources: Vec<_> = covered.iter().filter_map(|files| lone(files)).collect();
    lone_sources.retain(|file| kinds.is_code(tree.path(*file)));
    let commits = log.commits(&tree);
    let evidence = Evidence {
        tree: &tree,
        kinds,
        namesakes: Namesakes::of(&tree, kinds, &lone_sources),
        imports: imports_around(repo, &tree, &lone_sources).await,
        activity: activity(&commits),
        commits,
    };
    let hints = entries.iter().zip(&covered).map(|(entry, files)| {
        let is_known = !files.is_empty();
        is_known.then(|| evidence.hints(entry, files))
    });
    Ok(hints.collect())
}

fn lone(files: &[FileId]) -> Option<FileId> {
    match files {
        [file] => Some(*file),
        _ => None,
    }
}

/// In order.
fn covered(tree: &Tree, entry: &str, matched: &mut usize) -> Vec<FileId> {
    let scope = Scope::parse([entry]).unwrap_or_default();
    let has_wildcard = entry.contains(['*', '?']);
    let mut files = Vec::new();
    for root in scope.roots() {
        let below = tree.at_or_below(&root);
        if !has_wildcard {
            files.extend(below);
        } else if *matched + below.len() <= MOST_MATCHED {
            *matched += below.len();
            files.extend(below.filter(|file| scope.contains(tree.path(*file))));
        }
    }
    files.sort_unstable();
    files.dedup();
    files
}

/// Each importer with a file that it imports, of the sources that lie nearest to `files`.
async fn imports_around(repo: &Repo, tree: &Tree, files: &[FileId]) -> Vec<(FileId, FileId)> {
    let family = |file: &FileId| tree.files[*file].language.map(Language::family);
    let families: Vec<_> = files.iter().filter_map(family).collect();
    if families.is_empty() {
        return Vec::new();
    }
    let files: BTreeSet<_> = files.iter().copied().collect();
    let homes = files
        .iter()
        .flat_map(|file| folders_above(tree.path(*file)));
    let homes: BTreeSet<_> = homes.collect();
    let mut sources: Vec<_> = (0..tree.files.len())
        .filter(|file| family(file).is_some_and(|family| families.contains(&family)))
        .collect();
    sources.sort_by_cached_key(|file| {
        let home = folders_above(tree.path(*file)).find(|folder| homes.contains(folder));
        (!files.contains(file), usize::MAX - home.map_or(0, str::len))
    });

    let modules = Modules::of(tree);
    let mut imports = Vec::new();
    for (importer, text) in tree.sources(repo, &sources, READ_FOR_IMPORTS).await {
        let imported = modules.imported_by(importer, &text).into_iter();
        let wanted = imported.filter(|file| files.contains(file) || files.contains(&importer));
        imports.extend(wanted.map(|file| (importer, file)));
    }
    imports
}

fn faded(age: usize, half_life: f64) -> f64 {
    0.5f64.powf(age as f64 / half_life)
}

/// For each file, the share of recent commits that change it.
fn activity(commits: &[Vec<FileId>]) -> HashMap<FileId, f64> {
    let weight = |age| faded(age, HALF_LIFE_OF_ACTIVITY);
    let total: f64 = (0..commits.len()).map(weight).sum();
    let mut shares = HashMap::new();
    for (age, files) in commits.iter().enumerate() {
        for file in files {
            *shares.entry(*file).or_default() += weight(age) / total;
        }
    }
    shares
}

struct Evidence<'a> {
    tree: &'a Tree,
    kinds: FileKinds<'a>,
    /// Newest first.
    commits: Vec<Vec<FileId>>,
    activity: HashMap<FileId, f64>,
    namesakes: Namesakes<'a>,
    imports: Vec<(FileId, FileId)>,
}

impl Evidence<'_> {
    fn hints(&self, entry: &str, own: &[FileId]) -> Vec<Hint> {
        let is_own = |file: &FileId| own.binary_search(file).is_ok();
        let mut tallies: BTreeMap<FileId, Tally> = BTreeMap::new();
        let (mut commits, mut total_weight) = (0, 0.0);
        for (age, files) in self.commits.iter().enumerate() {
            if !files.iter().any(is_own) {
                continue;
            }
            // A small commit says more of each pair in it than a large one.
            let weight = faded(age, HALF_LIFE) / files.len() as f64;
            commits += 1;
            total_weight += weight;
            for file in files {
                let tally = tallies.entry(*file).or_default();
                tally.weight += weight;
                tally.together += 1;
                tally.lately += usize::from(commits <= LATEST);
            }
        }
        for (file, reference) in lone(own).map(|it| self.references(it)).unwrap_or_default() {
            let strongest = &mut tallies.entry(file).or_default().reference;
            *strongest = Some(reference).max(*strongest);
        }
        for file in self.activity.keys() {
            tallies.entry(*file).or_default();
        }

        let score = |file: FileId, tally: &Tally| {
            let guess = self.activity.get(&file).unwrap_or(&0.0)
                + tally.reference.map_or(0.0, Reference::chance);
            (tally.weight + WEIGHT_OF_GUESS * guess) / (total_weight + WEIGHT_OF_GUESS)
        };
        let mut ranked: Vec<_> = tallies
            .into_iter()
            .filter(|(file, _)| !is_own(file) && self.tree.files[*file].is_plain)
            .map(|(file, tally)| (score(file, &tally), file, tally))
            .collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));

        let name = text::visible(lone(own).map_or(entry, |file| self.tree.path(file)));
        let latest = commits.min(LATEST);
        let mut hints = Vec::new();
        for (score, file, tally) in ranked.into_iter().take(MOST_CANDIDATES) {
            let path = self.tree.path(file);
            let is_main_test =
                hints.is_empty() && self.kinds.is_test(path) && tally.is_frequent(latest);
            hints.push(Hint {
                path: path.to_owned(),
                evidence: self.words(&name, commits, file, &tally),
                probable: tally.is_habit(latest)
                    || (is_main_test || tally.is_tied_by_reference(latest)) && !is_vendored(path),
                score,
            });
        }
        hints
    }

    fn references(&self, own: FileId) -> Vec<(FileId, Reference)> {
        let tests = self.namesakes.tests_of(own);
        let mut references: Vec<_> = tests.iter().map(|it| (*it, Reference::NamedTest)).collect();
        let namesakes = self.namesakes.all(own);
        if namesakes.len() <= MOST_HINTS {
            references.extend(namesakes.iter().map(|file| (*file, Reference::Namesake)));
        }

        let mut importers = Vec::new();
        for (importer, imported) in self.imports.iter().copied() {
            if importer == own {
                references.push((imported, Reference::Imported));
            } else if imported == own {
                importers.push(importer);
            }
        }
        let is_test = |file: &FileId| self.kinds.is_test(self.tree.path(*file));
        let (importing_tests, sources): (Vec<_>, Vec<_>) = importers.into_iter().partition(is_test);
        for (group, is_telling) in [(sources, true), (importing_tests, tests.is_empty())] {
            let reference = match group[..] {
                [only] if is_telling && !kinds::is_on_the_side(self.tree.path(only)) => {
                    Reference::OnlyImporter
                }
                _ => Reference::OneOfImporters(group.len()),
            };
            references.extend(group.into_iter().map(|file| (file, reference)));
        }
        references
    }

    /// `commits` is how many have changed the entry, whose name is `own`.
    fn words(&self, own: &str, commits: usize, file: FileId, tally: &Tally) -> String {
        let other = text::visible(self.tree.path(file));
        let changed = format!("{own} changed with {other} in");
        match tally.reference {
            Some(reference) if tally.lately < LEAST_TOGETHER => reference.words(own, &other),
            _ if commits > LATEST && tally.lately > 0 => {
                format!("{changed} {} of its last {LATEST} commits", tally.lately)
            }
            _ if tally.together > 0 => {
                let commits = text::count(commits, "commit");
                format!("{changed} {} of {commits}", tally.together)
            }
            _ => format!("{other} has changed lately"),
        }
    }
}
