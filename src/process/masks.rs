//! Covers what is hidden with mounts: a folder with an empty one, and a file or a socket with an empty file.
//!
//! So names are hidden too, and a tool that would stop at a config file which it may not read finds nothing in it.

use std::fs;
use std::io::Result;
use std::path::{Path, PathBuf};

use super::Guards;
use super::mounts::{BLANK, Held, make_read_only, mount};

/// For a process in a mount namespace of its own. Gives the empty file, if anything is covered.
pub(super) fn cover(guards: &Guards, sockets: &[PathBuf], layers: &Path) -> Result<Option<Held>> {
    if guards.hidden().is_empty() && sockets.is_empty() {
        return Ok(None);
    }
    let cwd = std::env::current_dir()?;
    let blank = Held::new(layers.join(BLANK))?;
    for socket in sockets {
        // It may have gone meanwhile, or be another user's.
        let _ = cover_file(socket, &blank);
    }

    // All are held before any is covered.
    let mut steps = Vec::new();
    for (path, is_hidden) in guards.layers() {
        steps.extend(Held::new(path.to_owned()).map(|held| (held, path.is_dir(), is_hidden)));
    }
    let mut covers = Vec::new();
    for (held, is_folder, is_hidden) in &steps {
        let path = &held.path;
        match (is_hidden, is_folder) {
            (true, true) => {
                mount("fanout", path, "tmpfs", 0, "mode=700,size=64k")?;
                covers.push(path);
            }
            (true, false) => cover_file(path, &blank)?,
            (false, true) => {
                fs::create_dir_all(path)?;
                held.bind()?;
            }
            (false, false) => {
                fs::create_dir_all(path.parent().unwrap_or(path))?;
                fs::write(path, "")?;
                held.bind()?;
            }
        }
    }
    for path in covers {
        mount("", path, "", libc::MS_REMOUNT | libc::MS_RDONLY, "")?;
    }
    std::env::set_current_dir(cwd)?;
    Ok(Some(blank))
}

fn cover_file(path: &Path, blank: &Held) -> Result<()> {
    mount(&blank.name(), path, "", libc::MS_BIND, "")?;
    make_read_only(path)
}
