//! git's config as it stands in the user's checkout. It is read once, and again when one of its files has changed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Repo, lossy};
use crate::error::Result;
use crate::plan::id::Oid;
use crate::sync::lock;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    /// As git lists it: in lower case, but for its subsection.
    pub key: String,
    pub value: String,
}

#[derive(Default)]
pub struct GitConfig {
    /// The last of a key wins.
    all: Vec<Setting>,
    /// Those that another repository would lack: this one's own, and those of the user's conditional includes.
    pub local: Vec<Setting>,
    files: Vec<(PathBuf, Option<Stamp>)>,
    /// Asked of git when it is first needed.
    pub(super) lacks_system_attributes: tokio::sync::OnceCell<bool>,
    /// The last unsigned one that git made in the user's name under this config.
    pub(super) last_commit: Mutex<Option<Oid>>,
}

type Stamp = (u64, u64, SystemTime);

#[derive(Default)]
pub(super) struct ConfigCache {
    reading: tokio::sync::Mutex<()>,
    last: Mutex<Arc<GitConfig>>,
}

impl Repo {
    pub async fn config(&self) -> Result<Arc<GitConfig>> {
        let _reading = self.config.reading.lock().await;
        let last = self.last_config();
        let is_as_read = |(file, then): &(PathBuf, _)| stamp(file) == *then;
        if !last.files.is_empty() && last.files.iter().all(is_as_read) {
            return Ok(last);
        }

        let mut config = GitConfig::default();
        let git_dir = self.git_dir();
        for file in [
            self.common.join("config"),
            git_dir.join("config.worktree"),
            // An include may depend on the branch.
            git_dir.join("HEAD"),
            self.env.home().join(".gitconfig"),
            self.env
                .xdg("XDG_CONFIG_HOME", ".config")
                .join("git/config"),
        ] {
            config.watch(file);
        }
        let list = self.git(["config", "--list", "-z", "--show-scope", "--show-origin"]);
        config.read(&lossy(&list.bytes().await?), &self.checkout);

        let config = Arc::new(config);
        *lock(&self.config.last) = config.clone();
        Ok(config)
    }

    /// What `config` gave last. Empty before that.
    pub(super) fn last_config(&self) -> Arc<GitConfig> {
        lock(&self.config.last).clone()
    }

    /// What one file says. Nothing in it is obeyed, and no include is followed.
    pub async fn settings_in(&self, file: &Path) -> Result<Vec<Setting>> {
        let list = self.git(["config", "--list", "-z", "--no-includes", "--file"]);
        let listed = lossy(&list.args([file]).bytes().await?);
        Ok(listed.split_terminator('\0').map(Setting::parse).collect())
    }
}

impl GitConfig {
    pub fn get(&self, key: &str) -> Option<&str> {
        let last = self.all.iter().rfind(|setting| setting.key == key)?;
        Some(&last.value)
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key)
            .is_some_and(|value| git2::Config::parse_bool(value).unwrap_or(false))
    }

    pub fn all(&self) -> &[Setting] {
        &self.all
    }

    fn watch(&mut self, file: PathBuf) {
        if !self.files.iter().any(|(known, _)| *known == file) {
            let now = stamp(&file);
            self.files.push((file, now));
        }
    }

    fn read(&mut self, listed: &str, checkout: &Path) {
        let fields: Vec<_> = listed.split('\0').collect();
        let mut included: Vec<Setting> = Vec::new();
        let mut includer = None;
        for [scope, origin, entry] in fields.as_chunks().0 {
            let setting = Setting::parse(entry);
            if let Some(file) = origin.strip_prefix("file:") {
                self.watch(checkout.join(file));
            }
            if includer == Some(origin) {
                includer = None;
            }

            let is_local = matches!(*scope, "local" | "worktree");
            if !is_local && includer.is_some() && *scope != "command" {
                included.push(setting.clone());
            } else {
                included.retain(|earlier| earlier.key != setting.key);
            }
            if is_local {
                self.local.push(setting.clone());
            } else if setting.key.starts_with("includeif.") {
                includer.get_or_insert(origin);
            }
            self.all.push(setting);
        }
        self.local.splice(..0, included);
    }
}

impl Setting {
    pub fn new(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            value: value.into(),
        }
    }

    /// A key with no value is true.
    fn parse(entry: &str) -> Self {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        Self::new(key, value)
    }

    /// Its section, its subsection if it has one, and its name.
    pub fn parts(&self) -> (&str, Option<&str>, &str) {
        let (section, rest) = self.key.split_once('.').unwrap_or(("", &self.key));
        match rest.rsplit_once('.') {
            Some((subsection, name)) => (section, Some(subsection), name),
            None => (section, None, rest),
        }
    }
}

/// A config file that holds these settings.
pub fn config_text(settings: &[Setting]) -> String {
    let quoted = |text: &str| {
        let escaped = text.replace('\\', "\\\\").replace('"', "\\\"");
        format!("\"{}\"", escaped.replace('\n', "\\n"))
    };
    let mut text = String::new();
    let mut open = None;
    for setting in settings {
        let (section, subsection, name) = setting.parts();
        if open.replace((section, subsection)) != Some((section, subsection)) {
            text += &match subsection {
                Some(subsection) => format!("[{section} {}]\n", quoted(subsection)),
                None => format!("[{section}]\n"),
            };
        }
        // Some tools read the file themselves, and know no quotes around an address.
        let is_plain = |c: char| c.is_alphanumeric() || "+-_.:/@*~".contains(c);
        text += &if setting.value.chars().all(is_plain) {
            format!("\t{name} = {}\n", setting.value)
        } else {
            format!("\t{name} = {}\n", quoted(&setting.value))
        };
    }
    text
}

fn stamp(file: &Path) -> Option<Stamp> {
    let found = file.metadata().ok()?;
    Some((found.ino(), found.len(), found.modified().ok()?))
}

/// Its values may be credentials.
impl std::fmt::Debug for ConfigCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ConfigCache")
    }
}
