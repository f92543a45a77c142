//! Lays the user's file, the repository's file and the flags over the defaults, key by key.

use std::path::{Path, PathBuf};

use super::file::{File, PresetTable, ProfileTable, ProviderTable};
use super::values::MOST_AT_ONCE;
use super::{
    Api, Config, Flags, Preset, Profile, Provider, Runner, Sandbox, absolute, detect, links,
    recipe_files, repository,
};
use crate::error::{Error, Result};
use crate::plan::gate::CONFIG_FILE;
use crate::plan::packet::Size;
use crate::plan::settings::{CheckRule, Role, Widen};
use crate::process::Env;
use crate::text;

impl Config {
    /// The settings for the repository whose checkout is `root`. Reads two files, the user's recipes, the
    /// environment and PATH.
    pub fn load(root: &Path, env: &Env, flags: &Flags) -> Result<Self> {
        let mut config = Self {
            min_free_mb: 200,
            min_free_memory_mb: super::hosts::USUAL_MIN_FREE_MEMORY_MB,
            keep_days: 30,
            theme: "auto".into(),
            mouse: true,
            providers: detect::providers(env),
            paid_routes: super::billing::paid_routes(root, env),
            folder: env.xdg("XDG_CONFIG_HOME", ".config").join("fanout"),
            ..Self::default()
        };

        let user = File::read(
            &config.user_file(),
            config.user_file().display().to_string(),
        )?;
        let repository = File::read(&root.join(CONFIG_FILE), CONFIG_FILE.into())?;
        let files = [&user, &repository];
        config.detected = !files
            .iter()
            .flat_map(|file| file.settings.profile.values())
            .any(names_a_runner);

        config.recipes = recipe_files::read(&config.folder.join("recipes"))?;
        config.set_personal(&user, env)?;
        config.worktrees = worktrees(&user, root, env)?;
        if config.detected {
            config.profiles = detect::profiles(&config.providers, env)
                .into_iter()
                .map(|(name, profile)| (name, config.billed_as_usual(profile)))
                .collect();
        }
        config.set(&user, env)?;
        let own = config.clone();
        repository::refuse_personal_keys(&repository, &own)?;
        config.set(&repository, env)?;
        repository::hold_to_budgets(&repository, &own, &mut config)?;
        config.repository_commands = repository::commands(&repository);
        config.mcp = super::mcp::servers(&user, &repository)?;

        config.fill_roles();
        links::check(&config, files)?;
        config.set_flags(flags)?;
        config.set_hosts(files, flags)?;
        if !config.hosts.is_empty() {
            config.sandbox_table = super::for_runner::sandbox_table(&user);
        }
        Ok(config)
    }

    /// The keys that only the user's file may hold.
    pub(super) fn set_personal(&mut self, file: &File, env: &Env) -> Result<()> {
        let settings = &file.settings;
        set(&mut self.settings.push, settings.push);
        self.notify = settings.notify.clone().filter(|it| !it.trim().is_empty());
        self.keys.extend(
            settings
                .keys
                .iter()
                .flatten()
                .map(|(action, keys)| (action.clone(), keys.0.clone())),
        );
        if let Some(table) = &settings.approval {
            let approval = &mut self.settings.approval;
            set(&mut approval.countdown_secs, inner!(table.countdown_secs));
            set(&mut approval.timer_max, inner!(table.timer_max_usd));
            set(&mut approval.require_operator, table.require_operator);
            set(&mut approval.widen, table.widen);
            self.operator_token_sha256 = inner!(table.operator_token_sha256);
        }
        if let Some(table) = &settings.sandbox {
            self.sandbox = Sandbox::read(file, table, env)?;
            set(&mut self.settings.sandbox, table.level);
        }
        for (name, table) in settings.provider.iter().flatten() {
            self.set_provider(file, name, table)?;
        }
        Ok(())
    }

    fn set_provider(&mut self, file: &File, name: &str, table: &ProviderTable) -> Result<()> {
        let known = self.providers.get(name);
        let base_url = inner!(table.base_url)
            .or_else(|| known.map(|known| known.base_url.clone()))
            .ok_or_else(|| {
                file.error(
                    &["provider", name],
                    format!("provider {name:?} has no base_url"),
                )
                .hint("Add one such as base_url = \"http://127.0.0.1:8080/v1\".")
            })?;
        let api = table
            .api
            .or(known.map(|known| known.api))
            .unwrap_or(Api::OpenaiChat);
        // A vendor's key and headers go to another address only if the user names them.
        let mut provider = match known {
            Some(known) if known.base_url == base_url => Provider {
                api,
                ..known.clone()
            },
            _ => Provider::new(name, api, &base_url),
        };
        if let Some(variable) = inner!(table.key_env) {
            // The vendor's other credential would win over the one that the user has named.
            provider.headers.remove("authorization");
            provider.key_env = Some(variable);
        }
        for (header, value) in &table.headers {
            provider.headers.insert(header.0.clone(), value.0.clone());
        }
        for (header, variable) in &table.header_env {
            provider
                .header_env
                .insert(header.0.clone(), variable.0.clone());
        }
        provider.query = table.query.clone();
        self.providers.insert(name.to_owned(), provider);
        Ok(())
    }

    fn set(&mut self, file: &File, env: &Env) -> Result<()> {
        let settings = &file.settings;
        let batch = &mut self.settings;
        set(&mut batch.workers, inner!(settings.workers));
        set(&mut batch.check_slots, inner!(settings.check_slots));
        if let Some(checks) = &settings.verify {
            batch.verify = checks.commands();
            batch.check_rules = checks.rules();
            let says_more = |rule: &CheckRule| rule.paths.is_some() || rule.lock.is_some();
            batch.check_rules.retain(says_more);
        }
        set(&mut batch.check_retries, inner!(settings.check_retries));
        set(
            &mut batch.check_seconds,
            inner!(settings.check_minutes).map(|limit| limit.as_secs_f64().ceil() as u64),
        );
        set(&mut batch.hold, settings.hold);
        set(&mut batch.setup, inner!(settings.setup));
        set(
            &mut batch.shared,
            inner!(settings.shared).map(|all| all.iter().map(|entry| entry.shared()).collect()),
        );
        set(&mut batch.protect, inner!(settings.protect));
        set(&mut batch.archive, inner!(settings.archive));
        let budget = &settings.budget;
        for (limit, usd, tokens) in [
            (
                &mut batch.budget.task,
                &budget.task_usd,
                &budget.task_tokens,
            ),
            (
                &mut batch.budget.batch,
                &budget.batch_usd,
                &budget.batch_tokens,
            ),
            (&mut batch.budget.day, &budget.day_usd, &budget.day_tokens),
        ] {
            set(&mut limit.usd, inner!(usd));
            set(&mut limit.tokens, inner!(tokens).map(Some));
        }
        set(&mut self.cache, inner!(settings.cache));
        set(&mut self.target, inner!(settings.target).map(Some));
        set(
            &mut self.commit_subject,
            inner!(settings.commit.subject).map(Some),
        );
        set(&mut self.min_free_mb, inner!(settings.min_free_mb));
        set(&mut self.keep_days, inner!(settings.keep_days));
        set(&mut self.theme, inner!(settings.theme));
        set(&mut self.mouse, settings.mouse);
        self.sizes.extend(settings.size.clone());
        self.roles.extend(settings.roles.clone());
        for (name, table) in &settings.preset {
            set_preset(self.presets.entry(name.clone()).or_default(), table);
        }
        for (name, table) in &settings.profile {
            self.set_profile(file, name, table, env)?;
        }
        Ok(())
    }

    /// A table that names a runner replaces the profile of that name. Any other adjusts it.
    fn set_profile(
        &mut self,
        file: &File,
        name: &str,
        table: &ProfileTable,
        env: &Env,
    ) -> Result<()> {
        let error = |key: &str, problem: &str| {
            file.error(
                &["profile", name, key],
                format!("profile `{name}` {problem}"),
            )
        };

        let mut profile = match (self.runner(file, name, table)?, self.profiles.remove(name)) {
            (Some(runner), _) => self.billed_as_usual(Profile::new(name, runner, env)),
            (None, Some(profile)) => profile,
            (None, None) if self.awaits_detection(name) => return Ok(()),
            (None, None) => {
                return Err(error("", "doesn't say what runs it")
                    .hint("Give it provider and model, agent, acp or command."));
            }
        };
        if let Some(new) = inner!(table.model).filter(|new| profile.model() != Some(new)) {
            match &mut profile.runner {
                Runner::Model { model, .. } => *model = new,
                Runner::Agent { model, .. } => *model = Some(new),
                Runner::Acp(_) | Runner::Command(_) => {
                    return Err(error("model", "runs a command, so it takes no model")
                        .hint("Name it in the command."));
                }
            }
            profile.price = None;
            profile.context = None;
            profile.max_output = None;
        }
        set(&mut profile.context, inner!(table.context).map(Some));
        set(&mut profile.max_output, inner!(table.max_output).map(Some));
        set(
            &mut profile.price,
            table.price.as_ref().map(|rates| Some(rates.price())),
        );
        set(&mut profile.billing, table.billing);
        table.tuning().apply(&mut profile);
        self.profiles.insert(name.to_owned(), profile);
        Ok(())
    }

    fn runner(&self, file: &File, name: &str, table: &ProfileTable) -> Result<Option<Runner>> {
        let error = |key: &str, problem: String| file.error(&["profile", name, key], problem);
        let given = (
            &table.provider,
            table.agent,
            inner!(table.acp),
            inner!(table.command),
        );
        let runner = match given {
            (None, None, None, None) => return Ok(None),
            (Some(provider), None, None, None) => {
                let Some(provider) = self.providers.get(provider).cloned() else {
                    let problem = format!("unknown provider `{}`", text::visible(provider));
                    return Err(error("provider", problem).hint(format!(
                        "Use one of {}, or define it in {}.",
                        text::some_of(self.providers.keys(), 12),
                        self.user_file().display()
                    )));
                };
                let Some(model) = inner!(table.model) else {
                    let problem = format!("profile `{name}` has no model");
                    return Err(error("", problem).hint("Add model = \"NAME\"."));
                };
                Runner::Model { provider, model }
            }
            (None, Some(agent), None, None) => Runner::Agent {
                agent,
                model: inner!(table.model),
            },
            (None, None, Some(argv), None) => Runner::Acp(argv),
            (None, None, None, Some(command)) => Runner::Command(command),
            _ => {
                let problem = format!(
                    "profile `{name}` has more than one of provider, agent, acp and command"
                );
                return Err(error("", problem)
                    .hint("Keep one, and make a profile of its own for the other."));
            }
        };
        Ok(Some(runner))
    }

    fn fill_roles(&mut self) {
        let chosen = |role| self.roles.contains_key(&role);
        if !self.detected && (chosen(Role::Coordinator) || chosen(Role::Worker)) {
            return;
        }
        let only = if self.profiles.len() == 1 {
            self.profiles.values().next()
        } else {
            None
        };

        let cheap = self.profiles.get("cheap").or(only);
        let strong = self.profiles.get("strong").or(only);
        let coordinator = strong.or(cheap).filter(|profile| profile.can_converse());
        for (role, profile) in [
            (Role::Worker, cheap.or(strong)),
            (Role::Coordinator, coordinator),
        ] {
            if let Some(profile) = profile {
                self.roles
                    .entry(role)
                    .or_insert_with(|| profile.name.clone());
            }
        }
        if self.detected
            && let Some(strong) = strong
        {
            self.sizes
                .entry(Size::Large)
                .or_insert_with(|| strong.name.clone());
        }
    }

    fn set_flags(&mut self, flags: &Flags) -> Result<()> {
        if let Some(workers) = flags.workers
            && !(1..=MOST_AT_ONCE).contains(&workers)
        {
            let hint = format!("Give a number from 1 to {MOST_AT_ONCE}.");
            return Err(Error::refused(format!("--workers can't be {workers}")).hint(hint));
        }
        self.take_over = flags.take_over;
        if flags.widen {
            self.settings.approval.widen = Widen::Free;
        }
        set(&mut self.settings.sandbox, flags.sandbox);
        self.sandbox.is_level_given = flags.sandbox.is_some();
        set(&mut self.settings.workers, flags.workers);
        set(&mut self.settings.budget.batch.usd, flags.budget);
        set(&mut self.target, flags.branch.clone().map(Some));
        Ok(())
    }
}

fn names_a_runner(table: &ProfileTable) -> bool {
    table.provider.is_some()
        || table.agent.is_some()
        || table.acp.is_some()
        || table.command.is_some()
}

fn set_preset(preset: &mut Preset, table: &PresetTable) {
    set(&mut preset.profile, table.profile.clone().map(Some));
    set(&mut preset.verify, inner!(table.verify));
    set(&mut preset.rules, inner!(table.rules));
    set(&mut preset.reviewer, table.reviewer.clone().map(Some));
    set(&mut preset.task_usd, inner!(table.task_usd).map(Some));
    set(&mut preset.task_tokens, inner!(table.task_tokens).map(Some));
    preset.tuning = table.tuning().or(std::mem::take(&mut preset.tuning));
}

fn set<T>(setting: &mut T, given: Option<T>) {
    if let Some(given) = given {
        *setting = given;
    }
}

fn worktrees(file: &File, root: &Path, env: &Env) -> Result<Option<PathBuf>> {
    let Some(given) = &file.settings.worktrees else {
        return Ok(None);
    };
    let error = |problem| file.error(&["worktrees"], format!("{given:?} {problem}"));
    let Some(folder) = absolute(given, env) else {
        return Err(error("is not an absolute path").hint("Start it with / or ~/."));
    };
    let real = folder
        .ancestors()
        .find_map(|above| above.canonicalize().ok());
    if root.join(".git").exists() && real.is_some_and(|real| real.starts_with(root)) {
        return Err(error("is inside the repository").hint(
            "Tools would find your checkout's files above a worktree. Name a folder outside.",
        ));
    }
    Ok(Some(folder))
}
