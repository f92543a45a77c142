//! Which profile does a job: a task's own, then its preset's, then its size's, then its role's.

use super::profile::Link;
use super::{Config, Preset, Profile, Resolved, Runner, detect, links};
use crate::error::{Error, Result};
use crate::plan::packet::{Kind, Packet};
use crate::plan::settings::{Role, Rung};
use crate::process::Env;
use crate::text;

impl Config {
    /// A role left out falls back: explorer to worker, reviewer to nothing, the others to coordinator.
    pub fn role(&self, role: Role) -> Option<&Profile> {
        match (self.roles.get(&role), role) {
            (Some(name), _) => self.profiles.get(name),
            (None, Role::Explorer) => self.role(Role::Worker),
            (None, Role::Worker | Role::Mastermind) => self.role(Role::Coordinator),
            (None, Role::Coordinator | Role::Reviewer) => None,
        }
    }

    /// The profile, with the preset's settings laid over it.
    pub fn profile(&self, name: &str, preset: Option<&str>) -> Result<Profile> {
        let mut profile = self
            .profiles
            .get(name)
            .cloned()
            .ok_or_else(|| self.no_profile(name))?;
        if let Some(preset) = preset {
            let mut tuning = self.preset(preset)?.tuning.clone();
            // The profiles that the preset leads to keep their own way on, or they would lead back to it.
            for (link, next) in [
                (Link::Escalation, &mut tuning.escalate_to),
                (Link::Fallback, &mut tuning.fallback),
            ] {
                next.take_if(|next| links::chain(self, link, next).any(|later| later.name == name));
            }
            tuning.apply(&mut profile);
        }
        Ok(profile)
    }

    pub fn resolve(&self, packet: &Packet) -> Result<Resolved> {
        if let Some(host) = &packet.host {
            self.check_host(host)?;
        }
        let none = Preset::default();
        let preset = packet
            .preset
            .as_deref()
            .map_or(Ok(&none), |name| self.preset(name))?;
        let mut ladder: Vec<Rung> = Vec::new();
        let mut next = if packet.run.is_some() {
            None
        } else {
            Some(self.first_profile(packet, preset)?.to_owned())
        };

        while let Some(name) = next.filter(|name| ladder.iter().all(|rung| rung.profile != *name)) {
            let profile = self.profile(&name, packet.preset.as_deref())?;
            ladder.push(Rung {
                profile: name,
                fix_rounds: profile.fix_rounds,
            });
            next = profile.escalate_to;
        }

        let edits = packet.kind == Kind::Edit;
        let reviewer = preset.reviewer.as_ref().or(self.roles.get(&Role::Reviewer));
        let reviewer = match reviewer {
            Some(name) if edits && !name.is_empty() => Some(self.profile(name, None)?.name),
            _ => None,
        };
        Ok(Resolved {
            ladder,
            verify: if edits {
                preset.verify.clone()
            } else {
                Vec::new()
            },
            rules: preset.rules.clone(),
            reviewer,
            budget: preset.budget(self.settings.budget.task),
        })
    }

    fn first_profile<'a>(&'a self, packet: &'a Packet, preset: &'a Preset) -> Result<&'a str> {
        let role = if packet.kind == Kind::Explore {
            Role::Explorer
        } else {
            Role::Worker
        };
        let sized = packet.size.and_then(|size| self.sizes.get(&size));
        let usual = self.role(role).map(|profile| &profile.name);
        let name = [
            packet.profile.as_ref(),
            preset.profile.as_ref(),
            sized,
            usual,
        ]
        .into_iter()
        .flatten();
        name.map(String::as_str)
            .find(|name| !name.is_empty())
            .ok_or_else(|| self.no_role(role))
    }

    /// Lets tasks be shown with no model set up. Gives what would keep them from running, if there is none.
    pub fn stand_in_for_a_worker(&mut self, env: &Env) -> Option<Error> {
        const NONE: &str = "(none)";
        if self.role(Role::Worker).is_some() {
            return None;
        }
        let missing = self.no_role(Role::Worker);
        let agents = super::Agent::ALL.map(super::Agent::program);
        for name in [NONE, "cheap", "strong"].into_iter().chain(agents) {
            if name == NONE || self.awaits_detection(name) {
                let profile = Profile::new(name, Runner::Command("false".into()), env);
                self.profiles.entry(name.into()).or_insert(profile);
            }
        }
        self.roles.insert(Role::Worker, NONE.into());
        Some(missing)
    }

    /// Says what to set when `role` has no profile.
    pub fn no_role(&self, role: Role) -> Error {
        let hint = if self
            .profiles
            .values()
            .any(|profile| role != Role::Coordinator || profile.can_converse())
        {
            let names = text::some_of(self.profiles.keys(), 8);
            format!(
                "Set {} under [roles] in {} to one of: {names}.",
                role.name(),
                self.user_file().display()
            )
        } else {
            self.how_to_get_a_model()
        };
        Error::refused(format!(
            "no model or agent is set for the {} role",
            role.name()
        ))
        .hint(hint)
    }

    pub(super) fn no_profile(&self, name: &str) -> Error {
        let error = Error::refused(format!(
            "unknown profile `{}`",
            text::visible(&text::clip(name, 100))
        ));
        match text::nearest(name, self.profiles.keys().map(String::as_str)) {
            Some(nearest) => error.hint(format!(
                "Did you mean `{nearest}`? The profiles are {}.",
                text::some_of(self.profiles.keys(), 8)
            )),
            None => error.hint(self.how_to_get_a_model()),
        }
    }

    fn preset(&self, name: &str) -> Result<&Preset> {
        self.presets.get(name).ok_or_else(|| {
            let name = text::visible(&text::clip(name, 100));
            Error::refused(format!("unknown preset `{name}`")).hint(
                match text::nearest(&name, self.presets.keys().map(String::as_str)) {
                    Some(nearest) => format!("Did you mean `{nearest}`?"),
                    None => format!("Define [preset.{name}] in the config, or leave `preset` out."),
                },
            )
        })
    }

    fn how_to_get_a_model(&self) -> String {
        format!(
            "Set one of {}; or put one of {} on PATH; or define a profile, for a model or a command of yours, in {}.",
            detect::VENDORS.map(|vendor| vendor.key_env).join(", "),
            super::Agent::ALL.map(super::Agent::program).join(", "),
            self.user_file().display()
        )
    }
}
