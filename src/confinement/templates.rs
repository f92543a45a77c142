//! Fills in the paths and values that recipes give.

use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::process::Env;
use crate::recipes::Recipes;
use crate::store::entries;

const XDG_FOLDERS: [(&str, &str); 4] = [
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
];
/// Of defaults that name other variables. Two recipes could make a ring.
const MOST_STEPS: usize = 8;

pub struct Templates<'a> {
    pub recipes: &'a Recipes,
    /// The user's.
    pub env: &'a Env,
    /// By name, without the braces.
    pub placeholders: Vec<(&'static str, OsString)>,
}

impl<'a> Templates<'a> {
    /// With no worktree's placeholders.
    pub fn new(recipes: &'a Recipes, env: &'a Env) -> Self {
        Self {
            recipes,
            env,
            placeholders: Vec::new(),
        }
    }

    /// `None` if it has a variable that is not set and has no default.
    pub fn fill(&self, template: &str) -> Option<OsString> {
        self.fill_within(template, MOST_STEPS)
    }

    pub fn path(&self, template: &str) -> Option<PathBuf> {
        self.fill(template).map(PathBuf::from)
    }

    /// With a folder named `*`, one for each that is there.
    pub fn paths(&self, template: &str) -> Vec<PathBuf> {
        let Some((above, below)) = template.split_once("/*/") else {
            return Vec::from_iter(self.path(template));
        };
        let mut folders = self.path(above).map_or(Vec::new(), |it| entries(&it));
        folders.sort();
        folders.iter().map(|folder| folder.join(below)).collect()
    }

    fn fill_within(&self, template: &str, steps: usize) -> Option<OsString> {
        let mut filled = OsString::new();
        let mut rest = template;
        if rest == "~" || rest.starts_with("~/") {
            filled.push(self.env.home());
            rest = &rest[1..];
        }
        while let Some(start) = rest.find(['$', '{']) {
            filled.push(&rest[..start]);
            let (sign, after) = rest[start..].split_at(1);
            let end = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            let (name, after) = after.split_at(end.unwrap_or(after.len()));
            rest = after;
            if sign == "$" {
                filled.push(self.variable(name, steps)?);
            } else if let Some(after) = after.strip_prefix('}')
                && let Some(value) = self.placeholder(name)
            {
                filled.push(value);
                rest = after;
            } else {
                filled.push(format!("{{{name}"));
            }
        }
        filled.push(rest);
        Some(filled)
    }

    fn variable(&self, name: &str, steps: usize) -> Option<OsString> {
        if let Some((_, usual)) = XDG_FOLDERS.iter().find(|(known, _)| *known == name) {
            return Some(self.env.xdg(name, usual).into());
        }
        if let Some(value) = self.env.get(name) {
            return Some(value.into());
        }
        let mut recipes = self.recipes.iter();
        let usual = recipes.find_map(|recipe| recipe.default_folders.get(name))?;
        self.fill_within(usual, steps.checked_sub(1)?)
    }

    fn placeholder(&self, name: &str) -> Option<OsString> {
        match name {
            "account_home" => Some(account_home().unwrap_or_else(|| self.env.home()).into()),
            "port" => Some(free_port()?.to_string().into()),
            _ => {
                let mut known = self.placeholders.iter();
                known
                    .find(|(known, _)| *known == name)
                    .map(|it| it.1.clone())
            }
        }
    }
}

fn free_port() -> Option<u16> {
    let listener = std::net::TcpListener::bind(("127.0.0.1", 0)).ok()?;
    Some(listener.local_addr().ok()?.port())
}

/// The JVM goes by this, whatever HOME says.
fn account_home() -> Option<PathBuf> {
    let mut entry = std::mem::MaybeUninit::<libc::passwd>::uninit();
    let mut texts = vec![0; 16 * 1024];
    let mut found = std::ptr::null_mut();
    // SAFETY: the call is told the buffer's size. If it sets `found`, that is `entry`, whose texts are in the buffer.
    unsafe {
        let (buffer, size) = (texts.as_mut_ptr(), texts.len());
        libc::getpwuid_r(libc::getuid(), entry.as_mut_ptr(), buffer, size, &mut found);
        let folder = CStr::from_ptr(found.as_ref()?.pw_dir);
        Some(Path::new(OsStr::from_bytes(folder.to_bytes())).to_owned())
    }
}
