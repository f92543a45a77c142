//! Applies the recipes' `[[isolate]]` tables to the commands of one worktree.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::settings::Finder;
use super::templates::Templates;
use crate::context::BatchContext;
use crate::imports::inside;
use crate::process::{Env, Launcher};
use crate::recipes::{Isolation, SandboxFeature, Sign, Store};

/// One use of one worktree.
pub struct Situation<'a> {
    pub context: &'a BatchContext,
    pub worktree: &'a Path,
    /// No other worktree has it.
    pub name: &'a str,
    /// It lasts as long as the worktree.
    pub cache: PathBuf,
    /// It lasts until `setup` runs again.
    pub environment: PathBuf,
    /// It lasts for this use, and its path is short.
    pub tmp: PathBuf,
    /// The tracked and the included files that the recipes ask about.
    pub files: Vec<&'a str>,
    pub setup: &'a [String],
    /// The job's others, as far as they are known.
    pub commands: &'a [String],
}

/// A recipe's `prepare` command.
pub struct Preparation {
    pub recipe: String,
    pub command: String,
    pub files: BTreeSet<String>,
    /// The user's own value of each variable that its table sets or prepends to, as `USERS_NAME`.
    pub variables: Vec<(String, String)>,
}

impl Situation<'_> {
    pub async fn isolate(&self, mut launcher: Launcher) -> (Launcher, Vec<Preparation>) {
        let context = self.context;
        let proxy_port = launcher.gateway.as_ref().map(|gateway| gateway.port());
        let mut templates = Templates {
            recipes: &context.config.recipes,
            env: &context.env,
            placeholders: vec![
                ("worktree", self.worktree.into()),
                ("checkout", context.repo.checkout.clone().into()),
                ("name", self.name.into()),
                ("cache", self.cache.clone().into()),
                ("environment", self.environment.clone().into()),
                ("tmp", self.tmp.clone().into()),
            ],
        };
        let proxy = proxy_port.map(|port| ("proxy_port", port.to_string().into()));
        templates.placeholders.extend(proxy);
        let finder = Finder {
            templates: &templates,
            worktree: self.worktree,
            files: &self.files,
        };

        let mut preparations = Vec::new();
        for recipe in context.config.recipes.iter() {
            for rule in &recipe.isolations {
                if !rule.when.iter().all(|sign| self.shows(sign, &finder)) {
                    continue;
                }
                let is_needless = match rule.unless {
                    Some(SandboxFeature::WritableTmp) => launcher.sandbox.may_write_tmp().await,
                    Some(SandboxFeature::NoHardLinks) => launcher.sandbox.has_mounts().await,
                    Some(SandboxFeature::OpenNetwork) => proxy_port.is_none(),
                    None => false,
                };
                if is_needless {
                    continue;
                }
                for store in &rule.stores {
                    launcher = self.open_store(store, &finder, launcher);
                }
                launcher.env = self.change_variables(rule, &finder, launcher.env);
                preparations.extend(self.preparation(&recipe.name, rule));
            }
        }
        // Version managers are listed after the languages, and provide their programs.
        preparations.reverse();
        (launcher, preparations)
    }

    fn shows(&self, sign: &Sign, finder: &Finder) -> bool {
        let env = &self.context.env;
        let in_setup = |phrase: &String| self.setup.iter().any(|it| says(it, phrase));
        let in_commands = |phrase: &String| self.commands.iter().any(|it| says(it, phrase));
        let is_on_path = |file: &String| {
            let mut folders = std::env::split_paths(env.get("PATH").unwrap_or_default());
            folders.any(|folder| folder.join(file).exists())
        };
        let exists = |path: &String| finder.templates.path(path).is_some_and(|it| it.exists());
        let has_own_name = self.worktree.ends_with(self.name);

        (!sign.files.is_empty() && self.files.iter().any(|file| sign.fits_file(file)))
            || sign.runs.iter().any(|it| in_setup(it) || in_commands(it))
            || sign.setup.iter().any(in_setup)
            || (sign.has_setup && !self.setup.is_empty())
            || sign.set.iter().any(|name| env.get(name).is_some())
            || sign.on_path.iter().any(is_on_path)
            || sign.exists.iter().any(exists)
            || sign.shared.as_ref().is_some_and(|it| finder.is_shared(it))
            || (sign.named_as_checkout && !has_own_name)
    }

    fn open_store(&self, store: &Store, finder: &Finder, mut launcher: Launcher) -> Launcher {
        let templates = finder.templates;
        let users = match finder.value(&store.moved_by) {
            Some(value) => templates.path(&without_braces(&value)),
            None if store.usual.is_empty() => return launcher,
            None => store.usual.iter().find_map(|path| templates.path(path)),
        };
        let users = users.map(|path| self.worktree.join(path));
        if users
            .as_ref()
            .is_some_and(|it| inside(self.worktree, it).is_some())
        {
            return launcher;
        }

        // A tool that is denied its store may quietly take another, so one that it can't have is replaced here.
        let is_usable = |path: &PathBuf| {
            !launcher.guarded.iter().any(|it| inside(it, path).is_some())
                && std::fs::create_dir_all(path).is_ok()
                && rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
        };
        let users = users.filter(is_usable);
        let variables = &store.moved_by.variables;
        if (store.pin || users.is_none())
            && let Some(first) = variables.first()
        {
            let own = || self.cache.join("stores").join(first);
            let path = users.clone().unwrap_or_else(own);
            for name in variables {
                launcher.env = launcher.env.with(name, &path);
            }
        }
        launcher.allow(users)
    }

    fn change_variables(&self, rule: &Isolation, finder: &Finder, mut env: Env) -> Env {
        let templates = finder.templates;
        env = env.without(&rule.unset);
        for setting in &rule.carry {
            if let Some(value) = finder.value(setting) {
                for name in &setting.variables {
                    env = env.with(name, &value);
                }
            }
        }
        for name in &rule.lead {
            let checkout = &self.context.repo.checkout;
            if let Some(place) = env.get(name).and_then(|it| inside(checkout, it.as_ref())) {
                env = env.with(name, self.worktree.join(place));
            }
        }
        for (name, template) in &rule.set {
            if let Some(value) = templates.fill(template) {
                env = env.with(name, value);
            }
        }
        for (name, template) in &rule.append {
            if let Some(more) = templates.fill(template) {
                let given = env.get(name).map(|given| format!("{given} "));
                let mut options = OsString::from(given.unwrap_or_default());
                options.push(more);
                env = env.with(name, options);
            }
        }
        for (name, first) in &rule.prepend {
            let first = first.iter().flat_map(|template| templates.paths(template));
            let mut paths: Vec<_> = first.map(PathBuf::into_os_string).collect();
            paths.extend(env.get(name).map(OsString::from));
            env = env.with(name, paths.join(std::ffi::OsStr::new(":")));
        }
        env
    }

    fn preparation(&self, recipe: &str, rule: &Isolation) -> Option<Preparation> {
        let command = rule.prepare.clone()?;
        let is_found = |file: &&&str| {
            rule.when.iter().any(|sign| sign.fits_file(file)) && self.worktree.join(file).is_file()
        };
        let users = |name: &String| {
            let value = self.context.env.get(name)?;
            Some((format!("USERS_{name}"), value.to_owned()))
        };
        Some(Preparation {
            recipe: recipe.to_owned(),
            command,
            files: self
                .files
                .iter()
                .filter(is_found)
                .map(|it| it.to_string())
                .collect(),
            variables: rule
                .set
                .keys()
                .chain(rule.prepend.keys())
                .filter_map(users)
                .collect(),
        })
    }
}

/// Whether the words of `phrase` come in this order in `command`.
fn says(command: &str, phrase: &str) -> bool {
    let mut words = command.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c));
    phrase
        .split(' ')
        .all(|wanted| words.any(|word| word == wanted))
}

/// A config file's `${NAME}`, as a recipe would write it.
fn without_braces(value: &str) -> String {
    let value = value.replace("${user.home}", "{account_home}");
    match value
        .strip_prefix("${")
        .and_then(|rest| rest.split_once('}'))
    {
        Some((name, rest)) => format!("${}{rest}", name.trim_start_matches("env.")),
        None => value,
    }
}
