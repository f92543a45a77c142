//! A submitter's environment. It is held in memory only, and never printed.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// These would point git at another repository or index than the one meant.
const GIT_LOCATION: [&str; 8] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_LITERAL_PATHSPECS",
];

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(OsString, OsString)>", into = "Vec<(OsString, OsString)>")]
pub struct Env(Arc<BTreeMap<OsString, OsString>>);

impl Env {
    pub fn current() -> Self {
        std::env::vars_os().collect::<Self>().without(GIT_LOCATION)
    }

    /// The value, if it is set, not empty and valid UTF-8.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .get(OsStr::new(name))?
            .to_str()
            .filter(|value| !value.is_empty())
    }

    pub fn with(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        Arc::make_mut(&mut self.0).insert(name.into(), value.into());
        self
    }

    pub fn without(mut self, names: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        for name in names {
            Arc::make_mut(&mut self.0).remove(name.as_ref());
        }
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.0.iter()
    }

    pub fn home(&self) -> PathBuf {
        self.get("HOME")
            .map(PathBuf::from)
            .or_else(std::env::home_dir)
            .unwrap_or_else(std::env::temp_dir)
    }

    /// The XDG base directory in `variable`, or its `default` under the home folder.
    pub fn xdg(&self, variable: &str, default: &str) -> PathBuf {
        self.get(variable)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
            .unwrap_or_else(|| self.home().join(default))
    }

    /// Where PATH has this program.
    pub fn which(&self, program: &str) -> Option<PathBuf> {
        let runnable = |path: &PathBuf| {
            path.metadata()
                .is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0)
        };
        std::env::split_paths(self.0.get(OsStr::new("PATH"))?)
            .map(|folder| folder.join(program))
            .find(runnable)
    }
}

impl<K: Into<OsString>, V: Into<OsString>> FromIterator<(K, V)> for Env {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let owned = |(name, value): (K, V)| (name.into(), value.into());
        Self(Arc::new(pairs.into_iter().map(owned).collect()))
    }
}

impl From<Vec<(OsString, OsString)>> for Env {
    fn from(pairs: Vec<(OsString, OsString)>) -> Self {
        pairs.into_iter().collect()
    }
}

impl From<Env> for Vec<(OsString, OsString)> {
    fn from(env: Env) -> Self {
        Arc::unwrap_or_clone(env.0).into_iter().collect()
    }
}

impl std::fmt::Debug for Env {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Env({} variables)", self.0.len())
    }
}
