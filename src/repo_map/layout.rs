//! The tree as a line for each folder. Where there is no room for all, lines get shorter and deep folders stay closed.

use std::collections::BTreeMap;

use super::tree::{Tree, folder_of, folders_above, is_vendored};
use crate::recipes::kinds;

/// How many files a line names, from the most generous.
const FILES_A_LINE: [usize; 4] = [usize::MAX, 24, 10, 4];
const FOLDERS_A_LINE: usize = 40;
const FILES_AT_THE_TOP: usize = 40;

#[derive(Default)]
struct Folder<'a> {
    files: Vec<&'a str>,
    /// By their paths.
    folders: Vec<&'a str>,
    /// With all that lie deeper.
    count: usize,
}

type Folders<'a> = BTreeMap<&'a str, Folder<'a>>;

/// `churn` has a count of recent changes for each file. Those that change most are named first.
pub fn lines(tree: &Tree, churn: &[u32], bytes: usize) -> Vec<String> {
    let folders = folders(tree, churn);
    let mut opened: Vec<_> = folders
        .iter()
        .filter(|(_, folder)| !folder.files.is_empty() || folder.folders.len() > 1)
        .map(|(path, _)| *path)
        .filter(|path| !is_vendored(&format!("{path}/")))
        .collect();
    opened.sort_by_cached_key(|path| {
        let inside = format!("{path}/x");
        let is_aside = kinds::is_on_the_side(&inside) || kinds::is_named_as_test(&inside);
        let depth = folders_above(&inside).count() - usize::from(path.is_empty());
        (
            depth + 2 * usize::from(is_aside),
            usize::MAX - folders[path].count,
        )
    });

    let mut lines = BTreeMap::new();
    for most_files in FILES_A_LINE {
        lines.clear();
        let mut room = bytes;
        for path in &opened {
            let most_files = match *path {
                "" => most_files.max(FILES_AT_THE_TOP),
                _ => most_files,
            };
            let line = line(&folders, path, most_files, bytes / 2);
            if line.len() >= room {
                break;
            }
            room -= line.len() + 1;
            lines.insert(*path, line);
        }
        if lines.len() == opened.len() {
            break;
        }
    }
    lines.into_values().collect()
}

fn folders<'a>(tree: &'a Tree, churn: &[u32]) -> Folders<'a> {
    let mut files: Vec<_> = (0..tree.files.len()).collect();
    files.sort_by_key(|file| u32::MAX - churn[*file]);

    let mut folders = Folders::new();
    for path in files.into_iter().map(|file| tree.path(file)) {
        for above in folders_above(path) {
            folders.entry(above).or_default().count += 1;
        }
        let own = folders.entry(folder_of(path)).or_default();
        own.files.push(kinds::file_name(path));
    }
    let paths: Vec<_> = folders
        .keys()
        .copied()
        .filter(|it| !it.is_empty())
        .collect();
    for path in paths {
        folders
            .entry(folder_of(path))
            .or_default()
            .folders
            .push(path);
    }
    folders
}

/// Such as `src/: net/ (12), lib.rs, main.rs and 3 more`.
fn line(folders: &Folders, path: &str, most_files: usize, bytes: usize) -> String {
    let own = &folders[path];
    let mut below = own.folders.clone();
    below.sort_by_key(|path| usize::MAX - folders[path].count);
    let below = below.iter().take(FOLDERS_A_LINE).map(|below| {
        // A chain such as `main/java/com/example` is named at once.
        let mut last = *below;
        while let ([], [only]) = (&folders[last].files[..], &folders[last].folders[..]) {
            last = only;
        }
        let name = last[path.len()..].trim_start_matches('/');
        (false, format!("{name}/ ({})", folders[last].count))
    });
    let files = own.files.iter().take(most_files);

    let mut used = path.len();
    let mut names: Vec<_> = below
        .chain(files.map(|name| (true, (*name).to_owned())))
        .take_while(|(_, name)| {
            used += name.len() + 2;
            used <= bytes
        })
        .collect();
    names.sort();
    let more = match own.folders.len() + own.files.len() - names.len() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    let names: Vec<_> = names.into_iter().map(|(_, name)| name).collect();
    let path = if path.is_empty() { "." } else { path };
    format!("{path}/: {}{more}", names.join(", "))
}
