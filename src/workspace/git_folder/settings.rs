//! The config of a slot's git folder: the repository's, less what would lead a command back to the user's files.

use crate::git::{GitConfig, PoolTree, Setting};
use crate::secrets::looks_secret;
use crate::workspace::Workspace;

/// The folder is a whole, plain checkout, and no git lingers in it.
const FIXED: [(&str, &str); 6] = [
    ("core.bare", "false"),
    ("core.fsmonitor", "false"),
    ("core.splitindex", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("push.default", "nothing"),
];
/// git shows it as the address that it could not reach.
const NO_PUSH: &str = "fanout-workers-do-not-push";

pub(super) fn for_commands(
    workspace: &Workspace,
    config: &GitConfig,
    tree: &PoolTree,
) -> Vec<Setting> {
    let mut settings = config.local.clone();
    settings.retain(carries_over);
    if workspace.rules.strict.is_some() {
        settings.retain_mut(remove_credentials);
    }

    let mut own = Vec::from(FIXED.map(|(key, value)| Setting::new(key, value)));
    if moves_hooks(config) {
        own.push(Setting::new("core.hookspath", ".git/hooks"));
    }
    if config.get("lfs.storage").is_some() {
        own.push(Setting::new("lfs.storage", "lfs"));
    }
    for setting in &settings {
        match setting.parts() {
            // With `HEAD` on the target branch, a push would publish work that nothing has checked.
            ("remote", Some(name), "url") if !workspace.owner.may_push => {
                own.push(Setting::new(format!("remote.{name}.pushurl"), NO_PUSH));
            }
            // fanout has filled it, and a clone would find its files in the way.
            ("submodule", Some(name), "url") => {
                own.push(Setting::new(format!("submodule.{name}.update"), "none"));
            }
            _ => {}
        }
    }
    for filter in config.filters() {
        let is_absent = |path: &str| !path.contains(".git/") && !tree.path.join(path).exists();
        let repo = &workspace.context.repo;
        let command = repo.with_paths_in_checkout(filter, is_absent);
        if command != filter.value {
            own.push(Setting::new(&filter.key, command));
        }
    }
    replace(&mut settings, own);
    settings
}

fn carries_over(setting: &Setting) -> bool {
    match setting.parts() {
        // What they include is among the settings already.
        ("" | "include" | "includeif", ..) => false,
        ("extensions", _, name) => matches!(name, "objectformat" | "partialclone"),
        ("core", _, "worktree" | "sharedrepository" | "sparsecheckout" | "sparsecheckoutcone") => {
            false
        }
        ("index", _, "sparse") => false,
        _ => true,
    }
}

/// False if nothing would be left of it.
fn remove_credentials(setting: &mut Setting) -> bool {
    if let Some(bare) = without_login(&setting.value) {
        setting.value = bare;
    }
    let (section, address, name) = setting.parts();
    let is_header = section == "http" && name == "extraheader";
    // Such as `user.signingkey`, which only names one.
    let name = if name.ends_with("key") { "" } else { name };
    !is_header
        && section != "credential"
        && address.and_then(without_login).is_none()
        && (section == "filter" || !looks_secret(name, &setting.value))
}

/// `None` unless it is a web address with a name or a token before its host.
fn without_login(address: &str) -> Option<String> {
    let (scheme, rest) = address.split_once("://")?;
    let host = rest[..rest.find('/').unwrap_or(rest.len())].rfind('@')? + 1;
    matches!(scheme, "http" | "https").then(|| format!("{scheme}://{}", &rest[host..]))
}

/// Whether the user's hooks are in a folder outside the worktree, where an installer would overwrite them.
pub(super) fn moves_hooks(config: &GitConfig) -> bool {
    config.get("core.hookspath").is_some_and(|folder| {
        folder != "/dev/null" && (folder.starts_with(['/', '~', '%']) || folder.contains(".."))
    })
}

/// Each key of `new` loses its earlier values.
pub(super) fn replace(settings: &mut Vec<Setting>, new: Vec<Setting>) {
    settings.retain(|old| !new.iter().any(|setting| setting.key == old.key));
    settings.extend(new);
}

/// All values of each key that has gained one.
pub(super) fn changed(before: &[Setting], after: &[Setting]) -> Vec<Setting> {
    let gained: Vec<_> = after.iter().filter(|new| !before.contains(new)).collect();
    let has_gained = |setting: &&Setting| gained.iter().any(|new| new.key == setting.key);
    after.iter().filter(has_gained).cloned().collect()
}
