//! The folders of build output that a recipe knows to be sound, and their parts.

use std::path::{Path, PathBuf};

use super::slot::{OUTSIDE, Slot};
use super::sweep::Swept;
use super::tracked::Tracked;
use crate::error::Result;
use crate::recipes::{BuildCache, Recipes, name_fits};
use crate::store::{entries, remove};

/// What a recipe knows of this untracked path.
pub fn at<'a>(recipes: &'a Recipes, slot: &Slot, path: &Path) -> Option<&'a BuildCache> {
    for_place(recipes, slot, path).filter(|_| is_folder(&slot.locate(path)))
}

/// What a recipe would know of a folder at this path.
pub fn for_place<'a>(recipes: &'a Recipes, slot: &Slot, path: &Path) -> Option<&'a BuildCache> {
    recipes.build_caches().find(|cache| {
        let has_manifest = || slot.locate(&path.with_file_name(&cache.beside)).is_file();
        let is_moved = |name: &String| path == moved(name);
        path.ends_with(&cache.name) && has_manifest() || cache.moved_to.iter().any(is_moved)
    })
}

/// Those that the slot has outside its worktree.
pub fn outside(recipes: &Recipes, slot: &Slot) -> Vec<PathBuf> {
    let names = recipes.build_caches().flat_map(|cache| &cache.moved_to);
    let paths = names.map(|name| moved(name));
    paths.filter(|path| slot.locate(path).exists()).collect()
}

fn moved(name: &str) -> PathBuf {
    Path::new(OUTSIDE).join("cache").join(name)
}

/// Whether the worktree is of a project that has such a folder once it is built. Only two levels are looked at.
pub fn is_expected(recipes: &Recipes, worktree: &Path) -> bool {
    let mut folders = entries(worktree);
    folders.push(worktree.to_owned());
    recipes.build_caches().any(|cache| {
        let has_manifest = |folder: &PathBuf| folder.join(&cache.beside).is_file();
        folders.iter().any(has_manifest)
    })
}

/// What fits these patterns in `folder`, as paths from there. No link is followed.
pub fn parts(folder: &Path, patterns: &[String]) -> Vec<PathBuf> {
    let mut all = Vec::new();
    for pattern in patterns {
        let mut found = vec![PathBuf::new()];
        for step in pattern.split_inclusive('/') {
            let fitting = |above: &PathBuf| fitting(folder, above, step);
            found = found.iter().flat_map(fitting).collect();
        }
        all.extend(found.into_iter().filter(|path| path != Path::new("")));
    }
    all
}

fn fitting(folder: &Path, above: &Path, step: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in entries(&folder.join(above)) {
        let name = entry.file_name().unwrap_or_default();
        if name_fits(step.trim_end_matches('/'), &name.to_string_lossy())
            && is_folder(&entry) == step.ends_with('/')
        {
            found.push(above.join(name));
        }
    }
    found
}

/// What the project's own build scripts have written in `folder`, as paths from there.
pub fn generated(cache: &BuildCache, folder: &Path, tracked: &Tracked) -> Vec<PathBuf> {
    let Some(generated) = &cache.generated else {
        return Vec::new();
    };
    let mut patterns = Vec::new();
    for manifest in &tracked.files {
        if manifest.ends_with(&cache.beside)
            && let Some(package) = value_in(&tracked.root.join(manifest), &generated.package)
        {
            let for_package = |path: &String| path.replace("{package}", &package);
            patterns.extend(generated.paths.iter().map(for_package));
        }
    }
    parts(folder, &patterns)
}

/// Removes what the project's build scripts have written, if they may no longer write all of it.
pub fn drop_generated(
    recipes: &Recipes,
    slot: &Slot,
    swept: &Swept,
    changed: &[String],
) -> Result<()> {
    for path in &swept.known {
        let Some(cache) = at(recipes, slot, path) else {
            continue;
        };
        let is_script = |file: &Path| cache.generated.iter().any(|own| file.ends_with(&own.by));
        let matters = |file: &Path| is_script(file) || !slot.locate(file).exists();
        if changed.iter().map(Path::new).any(matters) {
            let folder = slot.locate(path);
            for part in generated(cache, &folder, &Tracked::list(slot, swept)?) {
                remove(&folder.join(part));
            }
        }
    }
    Ok(())
}

fn value_in(manifest: &Path, dotted_key: &str) -> Option<String> {
    let text = std::fs::read_to_string(manifest).ok()?;
    let table = toml::Value::Table(text.trim_start_matches('\u{feff}').parse().ok()?);
    let value = dotted_key
        .split('.')
        .try_fold(&table, |value, key| value.get(key))?;
    value.as_str().map(String::from)
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}
