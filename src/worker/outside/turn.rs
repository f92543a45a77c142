//! One turn of an outside agent, apart from its protocol: what it is told, what it is charged, and why it must stop.

use std::time::Duration;

use serde_json::json;

use super::bridge::{Bridge, BridgeCommand};
use super::policy::Policy;
use super::server::Server;
use super::session::Session;
use super::side_tasks::SideTasks;
use super::wire::Wire;
use super::{program, tools};
use crate::agent::{self, Assignment, Halt, Host, PaneEvent};
use crate::config::{Billing, Profile, Runner, price};
use crate::error::Result;
use crate::plan::money::{Money, Price, Tokens, Usage};
use crate::plan::outcome::Outcome;
use crate::plan::settings::Role;
use crate::process::{Command, Launcher, clock};
use crate::text;

const CARRY_ON: &str = "You were interrupted. Carry on from where you were.";
const AFRESH: &str = "An earlier conversation on this could not be continued. What it did is kept: look before you redo it.";

/// Whether the agent has its earlier conversation.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Fresh,
    Resumed,
}

pub struct Turn<'a> {
    pub assignment: &'a Assignment,
    pub profile: &'a Profile,
    pub host: &'a Host,
    /// The agent's name in messages.
    pub name: String,
    pub launcher: Launcher,
    pub session: Session,
    pub policy: Policy,
    pub bridge: Bridge,
    /// Leads to fanout's tools, if the role has any.
    pub tools: Option<BridgeCommand>,
    pub tool_names: Vec<String>,
    pub wire: Wire,
    /// Why the agent must stop before it has finished.
    pub stopping: Option<Halt>,
    /// How the last reply ended, if that was no normal ending and the agent may yet finish.
    pub ended_early: Option<String>,
    /// The profile's, unless the agent turns out to pay by the call.
    pub billing: Billing,
    /// How many of the session's unheard messages are on their way to the agent.
    sent: usize,
}

impl<'a> Turn<'a> {
    pub async fn begin(
        assignment: &'a Assignment,
        host: &'a Host,
        tasks: SideTasks,
    ) -> Result<Self, Halt> {
        let profile = &assignment.profile;
        let name = program::name(profile);
        let session = Session::load(&assignment.conversation, &name);
        // The engine was stopped between the agent's question and the end of its turn.
        if let Some((turn, outcome)) = session.update(|memory| memory.ending.take())
            && turn == assignment.turn
        {
            return Err(Halt::Ended(outcome));
        }

        let bridge = Bridge::new(tasks.clone())?;
        let server = Server::new(tools::of(assignment, host, &session), tasks);
        let tool_names = server.tool_names();
        let tools = if tool_names.is_empty() {
            None
        } else {
            Some(open_tools(&bridge, server)?)
        };
        let mut launcher = program::launcher(assignment);
        bridge.let_in(&mut launcher);
        let mut turn = Self {
            assignment,
            profile,
            host,
            launcher,
            policy: Policy {
                assignment: assignment.clone(),
                host: host.clone(),
                session: session.clone(),
            },
            wire: Wire::new(name.clone(), host.cancel.clone()),
            tools,
            stopping: None,
            ended_early: None,
            billing: profile.billing,
            sent: 0,
            name,
            session,
            bridge,
            tool_names,
        };

        turn.afford_anything().await?;
        if let Some(route) = assignment.config.paid_route(&profile.runner)
            && route.is_certain
        {
            turn.pays_by_the_call(&route.why).await?;
        }

        let follows_a_crash = turn
            .session
            .update(|memory| std::mem::replace(&mut memory.running, true));
        if follows_a_crash {
            let lost = Usage {
                incomplete: true,
                ..Usage::default()
            };
            host.charge(None, turn.billed(lost)).await;
        }
        Ok(turn)
    }

    pub async fn end(mut self, halt: Halt) -> Halt {
        self.wire.close().await;
        self.session.update(|memory| memory.running = false);
        let Halt::Ended(Outcome::Done(report)) = halt else {
            return halt;
        };
        if let Some((_, ending)) = self.session.update(|memory| memory.ending.take()) {
            return Halt::Ended(ending);
        }

        let report = text::clip(report.trim(), tools::REPORT_BYTES);
        // A command that is given no more than a packet can't be expected to tick.
        let ticks = self.assignment.role == Role::Explorer
            && !matches!(self.profile.runner, Runner::Command(_));
        let open = if ticks {
            tools::open_items(&self.assignment.items, &self.session)
        } else {
            Vec::new()
        };
        Halt::Ended(Outcome::Done(agent::items::report(&report, &open)))
    }

    pub fn writes(&self) -> bool {
        self.assignment.role == Role::Worker
    }

    /// The agent's program, whose descendants may use the bridge.
    pub fn command(&self, program: &str) -> Result<Command> {
        Ok(self
            .launcher
            .program(program::locate(program, &self.launcher.env)?)
            .announce(self.bridge.family.clone()))
    }

    /// What the role asks of the agent, beyond its own system prompt.
    pub fn instructions(&self) -> Result<String> {
        let Assignment {
            role,
            config,
            archive,
            ..
        } = self.assignment;
        let command = matches!(self.profile.runner, Runner::Command(_));
        let variables = json!({"role": role.name(), "tools": self.tool_names, "archive": archive.entries(), "command": command});
        let own = agent::render(&config.folder, "prompts/agent.md", &variables)?;
        Ok(match role {
            // Their prompts are about the built-in tools.
            Role::Worker | Role::Explorer => own,
            _ => format!("{}\n\n{own}", agent::system_prompt(self.assignment)?),
        })
    }

    /// The first thing to say.
    pub fn first_prompt(&mut self, start: Start) -> String {
        let assignment = self.assignment;
        let cwd = &assignment.launcher.cwd;
        let heard = self.session.get(|memory| memory.heard);
        let mut parts = Vec::new();
        if start == Start::Fresh {
            parts.push(assignment.handouts.preface.clone());
            parts.push(assignment.opening.clone());
            if heard.is_some() {
                let notice = format!("{} starts a fresh conversation", self.name);
                self.host.show(PaneEvent::Notice(&notice));
                parts.push(AFRESH.into());
            }
            self.session.update(|memory| {
                memory.id = None;
                memory.tokens = Tokens::default();
                memory.cost = Money::ZERO;
            });
        } else if self.session.get(|memory| memory.cwd != *cwd) {
            parts.push(format!(
                "Your work has moved to {}. Use no path from before.",
                cwd.display()
            ));
        }

        let mut news = Vec::new();
        if start == Start::Fresh || heard != Some(assignment.turn) {
            news.extend(assignment.message.clone());
        }
        news.extend(self.unsent());
        if start == Start::Resumed && news.is_empty() {
            news.push(CARRY_ON.into());
        }

        parts.extend(news);
        parts.retain(|part| !part.trim().is_empty());
        not_a_command(parts.join("\n\n"))
    }

    /// Keeps words for the agent until it has taken them in.
    pub fn tell(&self, words: String) {
        self.session.update(|memory| memory.unheard.push(words));
    }

    /// Takes what people have said. It overrules a question or a surrender that came before it.
    pub async fn take_steering(&self) -> bool {
        let steering = self.host.steering().await;
        if steering.is_empty() {
            return false;
        }
        self.session.update(|memory| {
            memory.unheard.extend(steering);
            memory.ending = None;
        });
        true
    }

    /// What has yet to be sent, which now counts as on its way.
    pub fn unsent(&mut self) -> Option<String> {
        let unsent = self
            .session
            .get(|memory| memory.unheard.get(self.sent..).unwrap_or_default().to_vec());
        if unsent.is_empty() {
            return None;
        }
        self.sent += unsent.len();
        Some(not_a_command(unsent.join("\n\n")))
    }

    /// What was on its way did not arrive.
    pub fn resend(&mut self) {
        self.sent = 0;
    }

    /// The agent has stored all that was sent, in its conversation `id`.
    pub fn heard(&mut self, id: &str) {
        let sent = std::mem::take(&mut self.sent);
        let id = if id.is_empty() { None } else { Some(id) };
        let turn = Some(self.assignment.turn);
        let cwd = &self.launcher.cwd;
        // An ACP agent's every piece of text comes here, and an update copies all of the session.
        let known = self
            .session
            .get(|memory| memory.id.as_deref() == id && memory.heard == turn && memory.cwd == *cwd);
        if known && sent == 0 {
            return;
        }

        self.session.update(|memory| {
            memory.unheard.drain(..sent.min(memory.unheard.len()));
            memory.id = id.map(String::from);
            memory.heard = turn;
            memory.cwd.clone_from(cwd);
        });
    }

    /// Shows a tool call, with a path in the worktree as from its root.
    pub fn show_tool(&self, tool: &str, subject: &str) {
        let subject = self
            .policy
            .inside(subject)
            .unwrap_or_else(|| subject.to_owned());
        self.host.show(PaneEvent::Tool(&text::clip(
            &text::one_line(&format!("{tool} {subject}")),
            120,
        )));
    }

    /// The first reason stands.
    pub fn stop(&mut self, halt: Halt) {
        self.stopping.get_or_insert(halt);
    }

    pub fn limited(&self, said: &str, retry_after: Option<Duration>) -> Halt {
        Halt::Limited {
            why: format!(
                "{}: {}",
                self.name,
                program::shorten(said).trim_end_matches('.')
            ),
            retry_after,
            patience: crate::model::Patience::Outage,
        }
    }

    /// Holds it to the dollar budgets from here on, whatever its profile says.
    pub async fn pays_by_the_call(&mut self, why: &str) -> Result<(), Halt> {
        if std::mem::replace(&mut self.billing, Billing::Api) == Billing::Api {
            return Ok(());
        }
        let notice = format!(
            "{} is paid by the call ({why}), so its dollars count",
            self.name
        );
        self.host
            .show(PaneEvent::Notice(&program::shorten(&notice)));
        self.afford_anything().await
    }

    async fn afford_anything(&self) -> Result<(), Halt> {
        let one_token = Tokens {
            input: 1,
            ..Tokens::default()
        };
        self.afford(Usage::new(one_token, Some(Money(1)))).await
    }

    /// Fails unless the budgets have room for this much more.
    pub async fn afford(&self, usage: Usage) -> Result<(), Halt> {
        match self.host.reserve(self.billed(usage)).await {
            None if self.host.cancel.is_cancelled() => Err(Halt::Ended(Outcome::Stopped)),
            None => Err(Halt::Ended(Outcome::OverBudget)),
            call => {
                self.host.charge(call, Usage::default()).await;
                Ok(())
            }
        }
    }

    /// Records a report, and stops the agent if that passes a budget.
    pub async fn charge(&mut self, usage: Usage) {
        if usage != Usage::default() && !self.host.charge(None, self.billed(usage)).await {
            self.stop(Halt::Ended(Outcome::OverBudget));
        }
    }

    /// By the profile's price, or else the table's.
    pub fn priced(&self, model: &str, tokens: Tokens) -> Usage {
        if tokens == Tokens::default() {
            return Usage::default();
        }
        let cost = price::cost(model, self.profile, tokens);
        price::usage(self.profile, tokens, cost)
    }

    /// The charge for calls whose tokens the agent did not count. Only a price of nothing says what they cost.
    pub fn uncounted(&self) -> Usage {
        Usage {
            incomplete: true,
            unpriced: self.profile.price != Some(Price::default()),
            ..Usage::default()
        }
    }

    fn billed(&self, usage: Usage) -> Usage {
        if self.billing == Billing::Subscription {
            usage.under_subscription()
        } else {
            usage
        }
    }
}

fn open_tools(bridge: &Bridge, server: Server) -> Result<BridgeCommand> {
    bridge.open("tools", move |stream| {
        let server = server.clone();
        async move {
            if let Err(error) = server.run(stream).await {
                tracing::debug!("{error}");
            }
        }
    })
}

/// How long it is until a limit's reset, given in seconds since 1970. `None` if that has passed.
pub fn until(reset: u64) -> Option<Duration> {
    reset
        .saturating_mul(1000)
        .checked_sub(clock::now_ms())
        .map(Duration::from_millis)
}

/// Agents run a prompt that begins with a slash or a dollar sign as a command of their own, such as /clear.
fn not_a_command(words: String) -> String {
    if words.trim_start().starts_with(['/', '$']) {
        format!("Message: {words}")
    } else {
        words
    }
}
