//! The tools that only read. None starts an engine, and each result is of bounded size.

use std::time::Duration;

use serde_json::{Value, json};

use super::supervisor::Supervisor;
use super::tools::View;
use crate::config::{Profile, Runner, price};
use crate::error::{Error, Result};
use crate::plan::settings::{Limit, Role};
use crate::plan::state::State;
use crate::plan::task::Task;
use crate::plan::view::Status;
use crate::query::stats::{Group, Stats};
use crate::query::wait::{Wait, Waited};
use crate::secrets::Secrets;
use crate::{link, query, text};

/// Clients usually give up on a call after 60 s.
const LONGEST_WAIT_SECS: f64 = 55.0;
const PAGE_BYTES: usize = 8000;
const LOG_BYTES: usize = 4 * 1024 * 1024;
/// The most tasks, or rows of anything, in one result.
const ROWS: usize = 50;
/// The most of any one text in the full view.
const FIELD_BYTES: usize = 4000;

impl Supervisor {
    pub async fn wait(
        &self,
        ids: &[String],
        any: bool,
        seconds: Option<f64>,
        secrets: &Secrets,
    ) -> Result<Value> {
        let limit = Some(Duration::from_secs_f64(
            seconds.unwrap_or(LONGEST_WAIT_SECS).min(LONGEST_WAIT_SECS),
        ));
        let patient = |state: &State, task: &Task| self.expects_person(state, task);
        let wait = Wait {
            names: ids,
            any,
            limit,
            published: false,
            patient: &patient,
        };

        let Waited {
            mut state,
            mut keys,
            timed_out,
        } = wait.run(&self.hello).await?;
        let left_out = keys.len().saturating_sub(ROWS);
        if left_out > 0 {
            let needs = |task: &Task| {
                (
                    state.is_moving(task) || self.expects_person(&state, task),
                    task.phase.is_success(),
                )
            };
            keys.sort_by_cached_key(|key| needs(&state.tasks[key]));
            keys.truncate(ROWS);
        }
        secrets.redact_tasks(&mut state, &keys);
        let mut tasks = Vec::new();
        for task in keys.iter().map(|key| &state.tasks[key]) {
            let going =
                state.is_moving(task) && task.wait.is_none() && state.blocker(task).is_none()
                    || self.expects_person(&state, task);
            tasks.push(if going {
                self.line(&state, task)
            } else {
                self.brief(&state, task).await
            });
        }

        let mut reply = json!({"tasks": tasks});
        if timed_out {
            reply["timed_out"] = true.into();
        }
        if left_out > 0 {
            reply["left_out"] = left_out.into();
        }
        Ok(reply)
    }

    async fn brief(&self, state: &State, task: &Task) -> Value {
        let mut brief = json!(crate::plan::brief::Brief {
            next: self.next(state, task),
            ..state.brief(task)
        });
        let removed = self.removed_test_lines(task).await.len();
        if removed > 0 {
            brief["removed_test_lines"] = removed.into();
        }
        brief
    }

    async fn removed_test_lines(&self, task: &Task) -> Vec<(String, String)> {
        query::removed_test_lines(
            &query::diff(&self.repo, task, None)
                .await
                .unwrap_or_default(),
        )
    }

    pub async fn result(
        &self,
        id: &str,
        view: View,
        number: Option<usize>,
        secrets: &Secrets,
    ) -> Result<Value> {
        let mut state = link::state(&self.layout)?;
        let key = state.find(id)?.key;
        secrets.redact_tasks(&mut state, &[key]);
        let task = &state.tasks[&key];
        let (name, whole) = match view {
            View::Brief | View::Full if number.is_some_and(|number| number != 1) => {
                return Err(Error::refused("this view has one page")
                    .hint("Set `view` to report, diff or log."));
            }
            View::Brief => return Ok(self.brief(&state, task).await),
            View::Full => {
                let mut full = json!(state.full(task));
                let removed = self.removed_test_lines(task).await.into_iter();
                full["removed_test_lines"] = removed
                    .map(|(path, line)| format!("{path}: {line}"))
                    .collect();
                full["next"] = self.next(&state, task).into();
                secrets.redact_json(&mut full);
                bound(&mut full);
                return Ok(full);
            }
            View::Report => ("report", task.report.clone().unwrap_or_default()),
            View::Diff => {
                let worktree = query::worktree(&self.hello, task).await?;
                (
                    "diff",
                    query::diff(&self.repo, task, worktree.as_deref()).await?,
                )
            }
            View::Log => ("log", query::log(&self.layout, task, LOG_BYTES)),
        };

        let whole = secrets.redact(&text::plain(&whole));
        let pages = pages(&whole);
        // What went wrong is at a log's end.
        let number = page_number(
            number.unwrap_or(if view == View::Log { pages.len() } else { 1 }),
            pages.len(),
        )?;
        Ok(json!({"id": task.id(), "page": number, "pages": pages.len(), name: pages[number - 1]}))
    }

    pub fn list(&self, wanted: Option<Status>, number: Option<usize>) -> Result<Value> {
        let state = link::state(&self.layout)?;
        let mut tasks = state.plan();
        tasks.retain(|task| wanted.is_none_or(|wanted| state.status(task).0 == wanted));
        let pages = tasks.len().div_ceil(ROWS).max(1);
        let number = page_number(number.unwrap_or(1), pages)?;
        let line = |task: &&Task| {
            let title = text::clip(&task.spec.packet.subject(), 80);
            json!({"id": task.id(), "state": state.status(task).0, "title": title})
        };
        let page = tasks.iter().skip((number - 1) * ROWS).take(ROWS);
        let mut reply = json!({"tasks": page.map(line).collect::<Value>()});
        if !state.requests.is_empty() {
            let requests = state.requests.iter().take(ROWS).map(|request| {
                let view = state.request_view(request);
                json!({"id": view.id, "kind": view.kind, "task": view.task})
            });
            reply["requests"] = requests.collect();
        }
        if state.paused {
            reply["paused"] = true.into();
        }
        if pages > 1 {
            reply["page"] = number.into();
            reply["pages"] = pages.into();
        }
        Ok(reply)
    }

    pub fn models(&self) -> Result<Value> {
        let config = self.hello.config()?;
        let profile = |profile: &Profile| {
            let runner = match &profile.runner {
                Runner::Model { provider, .. } => &provider.name,
                Runner::Agent { agent, .. } => agent.program(),
                Runner::Acp(_) => "acp",
                Runner::Command(_) => "command",
            };
            let price = price::price(profile)
                .map(|price| json!({"input": price.input.usd(), "output": price.output.usd()}));
            let mut row = json!({
                "name": profile.name, "runs_on": runner, "model": profile.model(), "billing": profile.billing,
                "escalate_to": profile.escalate_to,
            });
            bound(&mut row);
            row["usd_per_million"] = price.into();
            row
        };

        let role = |role: Role| Some((role.name(), config.role(role)?.name.as_str()));
        let profiles: Value = config.profiles.values().map(profile).collect();
        let roles: Value = [Role::Worker, Role::Explorer, Role::Reviewer]
            .into_iter()
            .filter_map(role)
            .collect();
        let presets: Value = config
            .presets
            .iter()
            .map(|(name, preset)| (name, preset.profile.as_deref()))
            .collect();
        let mut reply = json!({"profiles": profiles, "roles": roles, "presets": presets, "sizes": config.sizes});
        if config.profiles.is_empty() {
            reply["next"] = config.no_role(Role::Worker).full().into();
        }
        Ok(reply)
    }

    pub fn usage(&self, by: Option<Group>) -> Result<Value> {
        let mut reply = Stats::read(&self.layout, None)?.json(by.as_slice(), ROWS);
        let state = link::state(&self.layout)?;
        let budget = self.hello.config()?.settings.budget;
        let today = jiff::ZonedDateTime::now().date();
        let day = if state.ledger.is_over_on(&today.to_string()) {
            budget.day
        } else {
            state.ledger.day_limit(budget.day)
        };
        reply["today_usd"] = Stats::read(&self.layout, Some(today))?
            .total
            .usage
            .value()
            .map(|amount| amount.usd())
            .into();
        let limits: [(&str, Limit); 3] =
            [("task", budget.task), ("batch", budget.batch), ("day", day)];
        for (level, limit) in limits {
            reply["budget"][format!("{level}_usd")] = limit.usd.usd().into();
            if let Some(tokens) = limit.tokens {
                reply["budget"][format!("{level}_tokens")] = tokens.into();
            }
        }
        Ok(reply)
    }
}

/// Drops empty fields, and cuts long texts and lists.
fn bound(value: &mut Value) {
    match value {
        Value::String(words) => *words = text::clip(&text::plain(words), FIELD_BYTES),
        Value::Array(items) => {
            let more = items.len().saturating_sub(ROWS);
            items.truncate(ROWS);
            for item in items.iter_mut() {
                bound(item);
            }
            if more > 0 {
                items.push(format!("+{more}").into());
            }
        }
        Value::Object(fields) => {
            // An unknown cost is null, and must not read as none.
            fields.retain(|name, field| {
                name == "cost_usd" || !field.is_null() && *field != json!([])
            });
            for field in fields.values_mut() {
                bound(field);
            }
        }
        _ => {}
    }
}

/// At least one, each ending with a line where it can. Together they are the whole text.
fn pages(mut text: &str) -> Vec<&str> {
    let mut pages = Vec::new();
    while text.len() > PAGE_BYTES {
        let most = text.floor_char_boundary(PAGE_BYTES);
        let (page, rest) = text.split_at(
            text[..most]
                .rfind('\n')
                .filter(|end| *end > most / 2)
                .map_or(most, |end| end + 1),
        );
        pages.push(page);
        text = rest;
    }
    pages.push(text);
    pages
}

fn page_number(number: usize, pages: usize) -> Result<usize> {
    if (1..=pages).contains(&number) {
        Ok(number)
    } else {
        Err(Error::refused(format!("there is no page {number}"))
            .hint(format!("Give 1 to {pages}.")))
    }
}
