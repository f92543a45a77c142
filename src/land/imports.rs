//! Makes commands import the worktree's code. An editable install, or a search path that leads into the user's
//! checkout, would have a check pass on the checkout's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::process::Env;
use crate::store::entries;
use crate::text;

const SEARCH_PATHS: [&str; 4] = ["PYTHONPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB"];

/// Python's editable installs of the checkout, in any environment that a command may use.
#[derive(Default)]
pub struct Imports {
    checkout: PathBuf,
    /// The folders from which they import, from the checkout's root.
    roots: BTreeSet<PathBuf>,
    /// The installed projects' own folders, likewise.
    projects: BTreeSet<PathBuf>,
}

impl Imports {
    pub fn find(checkout: &Path, env: &Env) -> Self {
        let mut imports = Self { checkout: checkout.to_owned(), ..Self::default() };
        for prefix in prefixes(checkout, env) {
            let pythons = entries(&prefix.join("lib")).into_iter().filter(|it| name(it).starts_with("python"));
            let sites = pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|site| python.join(site)));
            sites.flat_map(|site| entries(&site)).for_each(|entry| imports.read(&prefix, &entry));
        }
        imports
    }

    fn read(&mut self, prefix: &Path, entry: &Path) {
        let (name, source) = (name(entry), |path: &Path| std::fs::read_to_string(path).unwrap_or_default());
        // What pip has cloned into an environment is no part of the project, wherever that environment lies.
        let is_own = |path: &&Path| !(path.starts_with(prefix) && prefix.starts_with(&self.checkout));
        let inside = |path: &Path| inside(&self.checkout, Some(path).filter(is_own)?);
        if name.ends_with(".pth") {
            self.roots.extend(source(entry).lines().filter_map(|line| inside(line.trim_end().as_ref())));
        } else if name.starts_with("__editable__") && name.ends_with("_finder.py") {
            // setuptools lists each top-level name with its place, and is asked only after the search path.
            let source = source(entry);
            let mapping = source.lines().find(|line| line.starts_with("MAPPING")).unwrap_or_default();
            let quoted: Vec<_> = mapping.split('\'').skip(1).step_by(2).collect();
            let places = quoted.as_chunks().0.iter().filter(|[module, place]| place.ends_with(&format!("/{module}")));
            self.roots.extend(places.filter_map(|[_, place]| inside(Path::new(place).parent()?)));
        } else if name.ends_with(".dist-info") {
            let origin: serde_json::Value = source(&entry.join("direct_url.json")).parse().unwrap_or_default();
            let url = origin["url"].as_str().filter(|_| origin["dir_info"]["editable"] == true);
            self.projects.extend(url.and_then(|url| inside(&reqwest::Url::parse(url).ok()?.to_file_path().ok()?)));
        }
    }

    /// `env`, with each folder of the checkout that it imports from replaced by the worktree's, if that has it.
    pub fn redirect(&self, mut env: Env, worktree: &Path) -> Env {
        let twin = |folder: &Path| Some(worktree.join(folder)).filter(|twin| twin.exists());
        for variable in SEARCH_PATHS {
            let given = env.get(variable).into_iter().flat_map(std::env::split_paths);
            let given = given.map(|path| inside(&self.checkout, &path).and_then(|it| twin(&it)).unwrap_or(path));
            let installed = self.roots.iter().filter(|_| variable == "PYTHONPATH").filter_map(|root| twin(root));
            let joined = std::env::join_paths(given.chain(installed)).ok().filter(|joined| !joined.is_empty());
            env = joined.into_iter().fold(env, |env, joined| env.with(variable, joined));
        }
        env
    }

    /// Of installs that work in some other way than a folder on the search path.
    pub fn warning(&self) -> Option<String> {
        let lost = self.projects.iter().filter(|project| !self.roots.iter().any(|root| root.starts_with(project)));
        let lost = text::some_of(lost.map(|project| self.checkout.join(project).display().to_string()), 3);
        (!lost.is_empty()).then(|| {
            format!(
                "Python has an editable install of {lost}, so checks may test your checkout and not the slice. \
                 Give each worktree its own environment, with `setup` or `uv run`."
            )
        })
    }
}

/// Where Python may keep packages. No Python is asked, as most repositories have none.
fn prefixes(checkout: &Path, env: &Env) -> BTreeSet<PathBuf> {
    let named = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(|name| env.get(name)).map(PathBuf::from);
    let usual = [checkout.join(".venv"), checkout.join("venv"), env.home().join(".local"), "/usr/local".into()];
    let programs = ["python", "python3", "pytest"].into_iter().filter_map(|program| env.which(program));
    let above = programs.filter_map(|program| Some(program.parent()?.parent()?.to_owned()));
    // pyenv's programs are shims, beside a folder with every version.
    let found = above.flat_map(|prefix| entries(&prefix.join("versions")).into_iter().chain([prefix]));
    named.chain(usual).chain(found).collect()
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// An absolute path in the checkout, from its root.
fn inside(checkout: &Path, path: &Path) -> Option<PathBuf> {
    Some(Some(path).filter(|path| path.is_absolute())?.canonicalize().ok()?.strip_prefix(checkout).ok()?.to_owned())
}
