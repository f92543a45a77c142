//! Orders symbols by how much of the code leads to them: PageRank over files, along imports and uses of a name.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::language::Language;
use super::symbols::{Symbol, words};
use super::tree::{FileId, Tree, folder_of};

const ROUNDS: usize = 20;
const DAMPING: f64 = 0.85;
/// A name that more files define, such as `new`, leads to none of them.
const MOST_DEFINERS: usize = 8;
/// The share of its file's rank that a symbol has with no use elsewhere.
const UNUSED_SHARE: f64 = 0.02;
/// How many symbols a source file gets before any gets more, and how many at most.
const SYMBOLS_AT_FIRST: usize = 12;
const SYMBOLS_AT_MOST: usize = 60;
/// A test or an example gets these, from the room that the source files leave.
const SYMBOLS_ON_THE_SIDE: usize = 3;

/// A file whose text was read.
pub struct Source {
    pub file: FileId,
    pub text: String,
    pub imports: BTreeSet<FileId>,
}

pub struct Definition<'a> {
    pub file: FileId,
    pub symbol: &'a Symbol,
}

struct Link {
    from: FileId,
    to: FileId,
    /// The place of the definition that is used. An import has none.
    definition: Option<usize>,
    /// Of all that leaves `from`.
    share: f64,
}

/// A line for each file with the best of its symbols, such as `src/a.rs: Parser:10 parse:42`.
///
/// `weights` says how much each file of the tree counts before any reference to it.
pub fn lines(
    tree: &Tree,
    weights: &[f64],
    sources: &[Source],
    definitions: &[Definition],
    mut bytes: usize,
) -> Vec<String> {
    let links = links(tree, sources, definitions);
    let ranks = page_rank(weights, &links);
    let unused = |definition: &Definition| ranks[definition.file] * UNUSED_SHARE;
    let mut scores: Vec<_> = definitions.iter().map(unused).collect();
    for link in &links {
        if let Some(definition) = link.definition {
            scores[definition] += ranks[link.from] * link.share;
        }
    }
    for (score, definition) in scores.iter_mut().zip(definitions) {
        *score *= prominence(definition.symbol) * weights[definition.file].min(1.0);
    }
    let mut order: Vec<_> = (0..definitions.len()).collect();
    order.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));

    let mut chosen: BTreeMap<FileId, Vec<(usize, String)>> = BTreeMap::new();
    let mut is_chosen = vec![false; definitions.len()];
    for (for_sources, most) in [
        (true, SYMBOLS_AT_FIRST),
        (true, SYMBOLS_AT_MOST),
        (false, SYMBOLS_ON_THE_SIDE),
    ] {
        for at in order.iter().copied() {
            let Definition { file, symbol } = definitions[at];
            if is_chosen[at] || (weights[file] >= 1.0) != for_sources {
                continue;
            }
            let entry = format!(" {}:{}", symbol.name, symbol.line);
            let cost = match chosen.get(&file) {
                Some(entries) if entries.len() >= most => continue,
                Some(_) => entry.len(),
                None => entry.len() + tree.path(file).len() + 2,
            };
            if cost > bytes {
                break;
            }
            bytes -= cost;
            is_chosen[at] = true;
            chosen.entry(file).or_default().push((symbol.line, entry));
        }
    }

    let line = |(file, mut entries): (FileId, Vec<(usize, String)>)| {
        entries.sort();
        let entries: String = entries.into_iter().map(|(_, entry)| entry).collect();
        format!("{}:{entries}", tree.path(file))
    };
    chosen.into_iter().map(line).collect()
}

fn prominence(symbol: &Symbol) -> f64 {
    if symbol.name.starts_with('_') {
        0.1
    } else if symbol.is_nested {
        0.3
    } else if symbol.is_type {
        2.0
    } else {
        1.0
    }
}

/// A name of several words is seldom met by chance, as `path` or `Error` is.
fn is_distinctive(name: &str) -> bool {
    name.len() >= 6 && name.chars().skip(1).any(|c| c == '_' || c.is_uppercase())
}

fn links(tree: &Tree, sources: &[Source], definitions: &[Definition]) -> Vec<Link> {
    let family = |file: FileId| tree.files[file].language.map(Language::family);
    let mut definers: HashMap<_, Vec<usize>> = HashMap::new();
    for (at, Definition { file, symbol }) in definitions.iter().enumerate() {
        let name = symbol.name.trim_end_matches(['?', '!']);
        definers.entry((family(*file), name)).or_default().push(at);
    }
    definers.retain(|_, places| places.len() <= MOST_DEFINERS);

    let mut links = Vec::new();
    for Source {
        file,
        text,
        imports,
    } in sources
    {
        let (from, family) = (*file, family(*file));
        let mut uses: BTreeMap<&[usize], u32> = BTreeMap::new();
        for places in words(text).filter_map(|word| definers.get(&(family, word))) {
            *uses.entry(places).or_default() += 1;
        }
        uses.retain(|places, _| places.iter().all(|at| definitions[*at].file != from));

        let first = links.len();
        let link = |to, definition, share| Link {
            from,
            to,
            definition,
            share,
        };
        links.extend(imports.iter().map(|to| link(*to, None, 1.0)));
        // In these, the files of one folder see each other with no import.
        let sees_its_folder = matches!(family, Some(Language::Go | Language::Java));
        for (places, count) in uses {
            for at in places {
                let Definition { file: to, symbol } = definitions[*at];
                let is_beside = folder_of(tree.path(to)) == folder_of(tree.path(from));
                let certainty = if imports.contains(&to) || sees_its_folder && is_beside {
                    1.0
                } else if is_distinctive(&symbol.name) {
                    0.5
                } else if symbol.is_type {
                    0.2
                } else {
                    0.02
                };
                let weight = certainty * f64::from(count).sqrt() / places.len() as f64;
                links.push(link(to, Some(*at), weight));
            }
        }

        // The 1 keeps a file with only doubtful links from passing all its rank along them.
        let total = 1.0 + links[first..].iter().map(|link| link.share).sum::<f64>();
        for link in &mut links[first..] {
            link.share /= total;
        }
    }
    links
}

fn page_rank(weights: &[f64], links: &[Link]) -> Vec<f64> {
    let mut ranks = weights.to_vec();
    for _ in 0..ROUNDS {
        let mut next = weights.to_vec();
        for link in links {
            next[link.to] += DAMPING * ranks[link.from] * link.share;
        }
        ranks = next;
    }
    ranks
}
