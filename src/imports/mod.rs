//! Makes commands import the worktree's code. An editable install, or a search path that leads into the user's
//! checkout, would have a check pass on the checkout's.
//!
//! The worktree's place must replace the checkout's and not only precede it, or a module that a slice deletes is
//! still found.

pub mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::git::Repo;
use crate::process::Env;
use crate::recipes::Recipes;
use crate::store::layout::make_private;
use crate::store::{self, entries};
use crate::text;

const HOOK: &str = include_str!("sitecustomize.py");

/// The ways by which commands may import from the checkout. Its places are given from its root.
#[derive(Default)]
pub struct Imports {
    checkout: PathBuf,
    recipes: Recipes,
    /// What Python's editable installs import from, by the path that they give for it.
    installed: BTreeMap<PathBuf, PathBuf>,
    /// The installed projects' own folders.
    projects: BTreeSet<PathBuf>,
    /// Those of these places, and of the search paths' folders, that have tracked files.
    tracked: BTreeSet<PathBuf>,
}

impl Imports {
    pub async fn find(repo: &Repo, recipes: &Recipes) -> Self {
        let checkout = &repo.checkout;
        let env = repo.env();
        let mut imports = Self {
            checkout: checkout.clone(),
            recipes: recipes.clone(),
            ..Self::default()
        };
        for prefix in prefixes(checkout, env) {
            let pythons = entries(&prefix.join("lib"))
                .into_iter()
                .filter(|folder| name(folder).starts_with("python"));
            let sites = pythons.flat_map(|python| {
                ["site-packages", "dist-packages"].map(|site| python.join(site))
            });
            for entry in sites.flat_map(|site| entries(&site)) {
                imports.read(&entry);
            }
        }
        let searched = recipes
            .search_path_variables()
            .filter_map(|name| env.get(name))
            .flat_map(std::env::split_paths);
        let places = searched.filter_map(|path| inside(checkout, &path));
        for place in places.chain(imports.installed.values().chain(&imports.projects).cloned()) {
            // An install names a single module without its extension.
            let names = [
                Path::new(".").join(&place),
                Path::new(".").join(place.with_added_extension("py")),
            ];
            if repo
                .git(["ls-files"])
                .paths(names)
                .bytes()
                .await
                .is_ok_and(|files| !files.is_empty())
            {
                imports.tracked.insert(place);
            }
        }
        // The rest is no part of the project, such as what pip has cloned into `.venv`.
        imports
            .installed
            .retain(|_, place| imports.tracked.contains(place));
        imports
            .projects
            .retain(|project| imports.tracked.contains(project));
        imports
    }

    fn read(&mut self, entry: &Path) {
        let name = name(entry);
        let source = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
        let place =
            |path: &str| Some((PathBuf::from(path), inside(&self.checkout, path.as_ref())?));
        if name.ends_with(".pth") {
            self.installed.extend(
                source(entry)
                    .lines()
                    .filter_map(|line| place(line.trim_end())),
            );
        } else if name.starts_with("__editable__") && name.ends_with("_finder.py") {
            // setuptools lists each name with its place.
            let source = source(entry);
            let tables = source
                .lines()
                .filter(|line| line.starts_with("MAPPING") || line.starts_with("NAMESPACES"));
            self.installed.extend(
                tables
                    .flat_map(|table| table.split('\'').skip(1).step_by(2))
                    .filter_map(place),
            );
        } else if name.ends_with(".dist-info") {
            let origin: serde_json::Value = source(&entry.join("direct_url.json"))
                .parse()
                .unwrap_or_default();
            if origin["dir_info"]["editable"] != true {
                return;
            }
            let url = origin["url"].as_str();
            let folder = url.and_then(|url| reqwest::Url::parse(url).ok()?.to_file_path().ok());
            self.projects
                .extend(folder.and_then(|folder| inside(&self.checkout, &folder)));
        }
    }

    /// Writes into `slot` the hook with which Python leads the installs to `worktree`.
    pub fn write_hook(&self, slot: &Path, worktree: &Path) -> Result<()> {
        let Some(folder) = self.hook(slot) else {
            return Ok(());
        };
        let paths = self
            .installed
            .iter()
            .flat_map(|(path, place)| [path.clone(), worktree.join(place)]);
        let moves: Vec<_> = paths
            .flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat())
            .collect();
        make_private(&folder)?;
        store::replace(&folder.join("moves"), &moves)?;
        store::replace(&folder.join("sitecustomize.py"), HOOK.as_bytes())
    }

    fn hook(&self, slot: &Path) -> Option<PathBuf> {
        if self.installed.is_empty() {
            return None;
        }
        Some(slot.join("python"))
    }

    /// `env`, with its search paths led to `worktree`.
    pub fn redirect(&self, mut env: Env, slot: &Path, worktree: &Path) -> Env {
        let lead = |path: PathBuf| match inside(&self.checkout, &path) {
            Some(place) if self.tracked.contains(&place) => vec![worktree.join(place)],
            // A worktree may or may not make a folder such as `node_modules` or `build/lib` for itself.
            Some(place) => vec![worktree.join(place), path],
            None => vec![path],
        };
        for variable in self.recipes.search_path_variables() {
            let mut paths = Vec::new();
            if variable == "PYTHONPATH" {
                paths.extend(self.hook(slot));
            }
            if let Some(given) = env.get(variable) {
                paths.extend(std::env::split_paths(given).flat_map(lead));
            }
            if let Ok(joined) = std::env::join_paths(paths)
                && !joined.is_empty()
            {
                env = env.with(variable, joined);
            }
        }
        env
    }

    /// Of installs that work in some other way than by naming tracked places.
    pub fn warning(&self) -> Option<String> {
        let lost = self.projects.iter().filter(|project| {
            !self
                .installed
                .values()
                .any(|path| path.starts_with(project))
        });
        let lost = text::some_of(
            lost.map(|project| self.checkout.join(project).display().to_string()),
            3,
        );
        if lost.is_empty() {
            return None;
        }
        Some(format!(
            "Python has an editable install of {lost}, so checks may test your checkout and not the slice. \
                 Give each worktree its own environment, with `setup` or `uv run`."
        ))
    }
}

/// Where Python may keep packages. No Python is asked, as most repositories have none.
fn prefixes(checkout: &Path, env: &Env) -> BTreeSet<PathBuf> {
    let named = ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(|name| env.get(name))
        .map(PathBuf::from);
    let usual = [
        checkout.join(".venv"),
        checkout.join("venv"),
        env.home().join(".local"),
        "/usr/local".into(),
    ];
    let programs = ["python", "python3", "pytest"]
        .into_iter()
        .filter_map(|program| env.which(program));
    let above = programs.filter_map(|program| Some(program.parent()?.parent()?.to_owned()));
    // pyenv's programs are shims, beside a folder with every version.
    let found = above.flat_map(|prefix| {
        entries(&prefix.join("versions"))
            .into_iter()
            .chain([prefix])
    });
    named.chain(usual).chain(found).collect()
}

fn name(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}

/// An absolute path in the checkout, from its root. It need not exist.
pub fn inside(checkout: &Path, path: &Path) -> Option<PathBuf> {
    if !path.is_absolute() {
        return None;
    }
    let real = path.ancestors().find_map(|folder| {
        Some(
            folder
                .canonicalize()
                .ok()?
                .join(path.strip_prefix(folder).ok()?),
        )
    })?;
    Some(real.strip_prefix(checkout).ok()?.to_owned())
}
