//! What the strict level adds to a launcher: credentials and fanout's own files are hidden, secrets are withheld, other
//! processes are out of reach, and the network is a gateway.

use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::templates::Templates;
use crate::config::{Config, StrictSettings, absolute};
use crate::context::BatchContext;
use crate::process::network::{Denial, Gateway};
use crate::process::{Env, Launcher, probe};
use crate::secrets::looks_secret;
use crate::store::entries;
use crate::store::home::{Home, is_pool_name, worktrees_folder};
use crate::store::layout::Layout;

/// Through these the C library looks up accounts that are not in /etc/passwd.
const ACCOUNT_SERVICES: [&str; 2] = ["/run/systemd/userdb", "/var/lib/sss/pipes/nss"];

/// What one launcher's commands need of all that is hidden.
pub struct Own {
    pub readable: Vec<PathBuf>,
    /// The folders in which they may make sockets for one another.
    pub sockets: Vec<PathBuf>,
}

pub async fn tighten(
    launcher: &mut Launcher,
    context: &BatchContext,
    home: &Home,
    settings: &StrictSettings,
    own: Own,
    report: impl Fn(&Denial) + Send + Sync + 'static,
) {
    let config = &context.config;
    let users_env = launcher.env.clone();
    launcher.env = without_secrets(&users_env, &settings.pass_env);
    if !launcher.sandbox.is_confined() {
        return;
    }

    let paths = |written: &[String]| -> Vec<PathBuf> {
        let paths = written.iter().filter_map(|it| absolute(it, &context.env));
        paths.collect()
    };
    let readable = paths(&settings.readable);
    let is_socket = |path: &&PathBuf| path.metadata().is_ok_and(|it| it.file_type().is_socket());
    let common = &context.repo.common;
    let is_in_checkout = launcher.cwd == context.repo.checkout;
    launcher.sandbox.change_guards(|guards| {
        guards.hide(credential_stores(config, &context.env));
        guards.hide(fanouts_own(context, home));
        // Agents make worktrees in their own folders, and start fanout there.
        let mut repository = vec![context.repo.checkout.clone(), common.clone()];
        repository.retain(|folder| guards.hides(folder));
        guards.show(repository);
        // A remote's address may hold a token. A worktree has a copy without those, but the checkout's git needs this.
        guards.hide((!is_in_checkout).then(|| common.join("config")));
        guards.hide(paths(&settings.hidden));

        guards.show(own.readable);
        guards.show([
            common.join("objects"),
            config.folder.join("skills"),
            home.attachments(),
        ]);
        guards.show(readable.iter().cloned());

        guards.is_apart = true;
        guards.open_sockets(own.sockets);
        guards.open_sockets(ACCOUNT_SERVICES.map(PathBuf::from));
        guards.open_sockets(readable.iter().filter(is_socket).cloned());
    });

    let support = probe::support(!config.sandbox.shares_tmp).await;
    let gateway = Gateway::new(support.fence, &users_env, report);
    let registries = config.recipes.iter().flat_map(|recipe| &recipe.registries);
    gateway.allow(
        registries
            .chain(&settings.allow_hosts)
            .flat_map(|it| it.parse()),
    );
    launcher.env = gateway.announce(launcher.env.clone());
    launcher.gateway = Some(Arc::new(gateway));
}

fn credential_stores(config: &Config, env: &Env) -> Vec<PathBuf> {
    let templates = Templates::new(&config.recipes, env);
    let named = config.recipes.iter().flat_map(|recipe| &recipe.credentials);
    // A variable such as KUBECONFIG may hold a list.
    let lists = named.filter_map(|template| templates.fill(template));
    let stores = lists.flat_map(|list| std::env::split_paths(&list).collect::<Vec<_>>());
    // One that is switched off with /dev/null must not take that away.
    let is_store = |path: &PathBuf| path.is_absolute() && (path.is_file() || path.is_dir());
    stores.filter(is_store).collect()
}

/// Those of other repositories too.
fn fanouts_own(context: &BatchContext, home: &Home) -> Vec<PathBuf> {
    let env = &context.env;
    let mut paths = vec![
        context.config.folder.clone(),
        Layout::new(&context.repo.common).folder,
        env.xdg("XDG_DATA_HOME", ".local/share").join("fanout"),
        worktrees_folder(env, None),
        home.path.clone(),
    ];
    paths.extend(home.pools());
    paths.extend(context.config.clones.clone());
    // A folder that the user has chosen may hold anything else.
    let chosen = context.config.worktrees.iter().flat_map(|it| entries(it));
    paths.extend(chosen.filter(|path| is_pool_name(path)));
    paths
}

fn without_secrets(env: &Env, passed: &[String]) -> Env {
    let mut kept = env.clone();
    for (name, value) in env.iter() {
        let shown = name.to_string_lossy();
        let value = value.to_string_lossy();
        if passed.iter().any(|it| *it == shown) {
            continue;
        }
        let is_key = shown.starts_with("GIT_CONFIG_KEY_");
        // git refuses to run if one of these is missing.
        if is_key || shown.starts_with("GIT_CONFIG_VALUE_") {
            if looks_secret("", &value) {
                kept = kept.with(name, if is_key { "fanout.withheld" } else { "" });
            }
        } else if looks_secret(&shown, &value) {
            kept = kept.without([name]);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_withheld_for_its_name_or_its_value() {
        let withheld = [
            ("AWS_SECRET_ACCESS_KEY", "x"),
            ("AWS_ACCESS_KEY_ID", "x"),
            ("PGPASSWORD", "x"),
            ("MYSQL_PWD", "x"),
            ("npm_config__authToken", "x"),
            ("SSH_AUTH_SOCK", "/run/agent"),
            ("REDIS_URL", "redis://:hunter2@cache"),
            ("DB", "postgres://me:pw@db/app"),
            ("ANYTHING", "ghp_0123456789abcdefABCDEF0123456789abcd"),
        ];
        let kept = [
            ("PATH", "/opt/sk-0123456789abcdefABCDEF/bin"),
            ("PWD", "/work"),
            ("GIT_AUTHOR_NAME", "A"),
            ("TOKENIZERS_PARALLELISM", "false"),
            ("MAX_THINKING_TOKENS", "9"),
            ("REMOTE", "ssh://git@forge/a"),
            ("GIT_CONFIG_KEY_0", "http.extraheader"),
            ("NPM_TOKEN", "passed"),
        ];
        let header = (
            "GIT_CONFIG_VALUE_0",
            "Authorization: Bearer 0123456789abcdefAB",
        );
        let env: Env = withheld.into_iter().chain(kept).chain([header]).collect();
        let left = without_secrets(&env, &["NPM_TOKEN".into()]);
        let expected: Env = kept.into_iter().chain([(header.0, "")]).collect();
        assert_eq!(Vec::from(left), Vec::from(expected));
    }
}
