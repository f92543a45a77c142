//! What a confined command is kept from, beyond writes: hidden files, other processes, and the network.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// Anyone can read what is here, and they have too many entries to allow one by one.
const PUBLIC_STORES: [&str; 2] = ["/nix/store", "/gnu/store"];

/// The default keeps a command from nothing. Its paths have no links in them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Guards {
    hidden: Vec<PathBuf>,
    /// Of the entries of both lists that hold a path, the deepest decides. In a tie it can be read.
    readable: Vec<PathBuf>,
    /// It can't signal a process that it did not start, nor reach such a one's Unix socket outside `sockets`.
    pub is_apart: bool,
    sockets: Vec<PathBuf>,
    pub network: Network,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Network {
    #[default]
    Open,
    /// It has only a loopback of its own. Where that can't be done, it is not started.
    Offline,
    /// It joins the network namespace that this path leads to.
    Namespace(PathBuf),
    /// It has the machine's loopback and nothing else. On Linux, fanout judges each connection there.
    Loopback,
}

impl Guards {
    /// Those that don't exist are passed over.
    pub fn hide(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        let is_public = |path: &PathBuf| PUBLIC_STORES.iter().any(|it| path.starts_with(it));
        self.hidden.extend(real(paths).filter(|it| !is_public(it)));
    }

    pub fn show(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.readable.extend(real(paths));
    }

    /// Lets it reach these sockets, or those in these folders.
    pub fn open_sockets(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.sockets.extend(real(paths));
    }

    pub fn hidden(&self) -> &[PathBuf] {
        &self.hidden
    }

    #[cfg(target_os = "linux")]
    pub(super) fn readable(&self) -> &[PathBuf] {
        &self.readable
    }

    pub(super) fn sockets(&self) -> &[PathBuf] {
        &self.sockets
    }

    /// `path` must have no link in it.
    pub fn hides(&self, path: &Path) -> bool {
        let deepest = |paths: &[PathBuf]| {
            let above = paths.iter().filter(|above| path.starts_with(above));
            above.map(|above| above.as_os_str().len()).max()
        };
        deepest(&self.hidden) > deepest(&self.readable)
    }

    /// The same, ready to be enforced. A store that is kept among dotfiles has links for entries, so their files are
    /// hidden with it.
    pub(super) fn resolved(&self) -> Self {
        let mut resolved = self.clone();
        resolved.hidden.retain(|path| self.hides(path));
        let entries = resolved.hidden.iter().flat_map(std::fs::read_dir).flatten();
        let links = entries
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        let files: Vec<_> = links
            .map(|it| it.path())
            .filter(|it| it.is_file())
            .collect();
        resolved.hide(files);
        resolved.hidden.retain(|it| !self.readable.contains(it));
        resolved
    }

    /// Each path, parents first, with whether it is hidden. One that changes nothing is left out.
    pub(super) fn layers(&self) -> Vec<(&Path, bool)> {
        let hidden = self.hidden.iter().map(|path| (path.as_path(), true));
        let readable = self.readable.iter().map(|path| (path.as_path(), false));
        let mut all: Vec<_> = readable.chain(hidden).collect();
        all.sort();
        all.dedup_by_key(|(path, _)| *path);

        let mut layers: Vec<(&Path, bool)> = Vec::new();
        for (path, is_hidden) in all {
            let above = layers.iter().rfind(|(above, _)| path.starts_with(above));
            if is_hidden != above.is_some_and(|(_, is_hidden)| *is_hidden) {
                layers.push((path, is_hidden));
            }
        }
        layers
    }

    /// The supervisor's options that stand for it.
    pub(super) fn options(&self) -> Vec<OsString> {
        let mut options = Vec::new();
        let mut add = |option: &str, value: &OsStr| options.extend([option.into(), value.into()]);
        for (option, paths) in [
            ("--hide", &self.hidden),
            ("--show", &self.readable),
            ("--socket", &self.sockets),
        ] {
            for path in paths {
                add(option, path.as_ref());
            }
        }
        if self.is_apart {
            add("--processes", "own".as_ref());
        }
        match &self.network {
            Network::Open => {}
            Network::Offline => add("--network", "none".as_ref()),
            Network::Loopback => add("--network", "loopback".as_ref()),
            Network::Namespace(path) => add("--network", path.as_ref()),
        }
        options
    }

    /// Takes in one of those.
    pub(super) fn read_option(&mut self, option: &str, value: PathBuf) {
        match (option, value.to_str()) {
            ("--hide", _) => self.hidden.push(value),
            ("--show", _) => self.readable.push(value),
            ("--socket", _) => self.sockets.push(value),
            ("--processes", _) => self.is_apart = true,
            ("--network", Some("none")) => self.network = Network::Offline,
            ("--network", Some("loopback")) => self.network = Network::Loopback,
            ("--network", _) => self.network = Network::Namespace(value),
            _ => {}
        }
    }
}

fn real(paths: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = PathBuf> {
    paths.into_iter().flat_map(std::fs::canonicalize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_entry_decides_and_a_tie_is_readable() {
        let paths = |paths: &[&str]| paths.iter().map(PathBuf::from).collect();
        let guards = Guards {
            hidden: paths(&["/h/pool", "/h/pool/a/key", "/h/pool/b", "/h/.npmrc"]),
            readable: paths(&["/h", "/h/pool/a", "/h/.npmrc"]),
            ..Guards::default()
        };
        let hides = |path: &str| guards.hides(path.as_ref());
        assert!(hides("/h/pool/b/x") && hides("/h/pool/ab") && hides("/h/pool/a/key"));
        assert!(!hides("/h/pool/a/x") && !hides("/h/.npmrc") && !hides("/h/pools"));

        let layers = [
            ("/h/pool", true),
            ("/h/pool/a", false),
            ("/h/pool/a/key", true),
        ];
        let layers = layers.map(|(path, is_hidden)| (Path::new(path), is_hidden));
        assert_eq!(guards.layers(), layers);
    }
}
