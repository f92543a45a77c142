//! One turn of an outside agent, apart from its protocol: what it is told, what it is charged, and why it must stop.

use std::time::Duration;

use serde_json::json;

use super::bridge::{Bridge, BridgeCommand};
use super::policy::Policy;
use super::session::Session;
use super::wire::Wire;
use super::{program, server, tools};
use crate::agent::{self, Assignment, Halt, Host, PaneEvent};
use crate::config::{Billing, Profile, Runner, price};
use crate::error::Result;
use crate::plan::money::{Money, Tokens, Usage};
use crate::plan::outcome::Outcome;
use crate::plan::settings::Role;
use crate::process::{Command, Launcher, clock};
use crate::text;

const CARRY_ON: &str = "You were interrupted. Carry on from where you were.";
const AFRESH: &str = "An earlier conversation on this could not be continued. What it did is kept: look before you redo it.";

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
    /// How many of the session's unheard messages are on their way to the agent.
    sent: usize,
}

impl<'a> Turn<'a> {
    pub async fn begin(assignment: &'a Assignment, host: &'a Host) -> Result<Self, Halt> {
        let (profile, name) = (&assignment.profile, program::name(&assignment.profile));
        let session = Session::load(&assignment.conversation, &name);
        // The engine was stopped between the agent's question and the end of its turn.
        if let Some((turn, outcome)) = session.update(|memory| memory.ending.take())
            && turn == assignment.turn
        {
            return Err(Halt::Ended(outcome));
        }
        let (mut bridge, toolbox) = (Bridge::new()?, tools::of(assignment, host, &session));
        let tool_names = toolbox
            .iter()
            .flat_map(|toolbox| &toolbox.specs)
            .map(|spec| spec.name.clone())
            .collect();
        let tools = toolbox.map(|toolbox| {
            bridge.open("tools", move |stream| {
                let serving = server::serve(toolbox.clone(), stream);
                async {
                    serving
                        .await
                        .unwrap_or_else(|error| tracing::debug!("{error}"))
                }
            })
        });
        let turn = Self {
            assignment,
            profile,
            host,
            launcher: program::launcher(assignment),
            policy: Policy {
                assignment: assignment.clone(),
                host: host.clone(),
                session: session.clone(),
            },
            wire: Wire::new(name.clone(), host.cancel.clone()),
            tools: tools.transpose()?,
            stopping: None,
            sent: 0,
            name,
            session,
            bridge,
            tool_names,
        };
        let least = Usage::new(
            Tokens {
                input: 1,
                ..Tokens::default()
            },
            Some(Money(1)),
        );
        turn.afford(least).await?;
        if turn
            .session
            .update(|memory| std::mem::replace(&mut memory.running, true))
        {
            host.charge(
                None,
                turn.billed(Usage {
                    incomplete: true,
                    ..Usage::default()
                }),
            )
            .await;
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

    /// The first thing to say, given whether the agent has its earlier conversation.
    pub fn first_prompt(&mut self, resumed: bool) -> String {
        let Assignment {
            opening,
            message,
            turn,
            launcher,
            ..
        } = self.assignment;
        let (heard, cwd) = self
            .session
            .get(|memory| (memory.heard, memory.cwd.clone()));
        let mut parts = Vec::new();
        if !resumed {
            parts.push(opening.clone());
            if heard.is_some() {
                self.host.show(PaneEvent::Notice(&format!(
                    "{} starts a fresh conversation",
                    self.name
                )));
                parts.push(AFRESH.into());
            }
            self.session
                .update(|memory| (memory.id, memory.tokens, memory.cost) = Default::default());
        } else if cwd != launcher.cwd {
            parts.push(format!(
                "Your work has moved to {}. Use no path from before.",
                launcher.cwd.display()
            ));
        }
        let news = message.clone().filter(|_| !resumed || heard != Some(*turn));
        let rest: Vec<_> = news.into_iter().chain(self.unsent()).collect();
        parts.extend(if resumed && rest.is_empty() {
            vec![CARRY_ON.into()]
        } else {
            rest
        });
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
        let any = !steering.is_empty();
        self.session.update(|memory| {
            memory.unheard.extend(steering);
            memory.ending.take_if(|_| any);
        });
        any
    }

    /// What has yet to be sent, which now counts as on its way.
    pub fn unsent(&mut self) -> Option<String> {
        let unsent = self
            .session
            .get(|memory| memory.unheard.get(self.sent..).unwrap_or_default().to_vec());
        self.sent += unsent.len();
        (!unsent.is_empty()).then(|| not_a_command(unsent.join("\n\n")))
    }

    /// What was on its way did not arrive.
    pub fn resend(&mut self) {
        self.sent = 0;
    }

    /// The agent has stored all that was sent, in its conversation `id`.
    pub fn heard(&mut self, id: &str) {
        let sent = std::mem::take(&mut self.sent);
        self.session.update(|memory| {
            memory.unheard.drain(..sent.min(memory.unheard.len()));
            (memory.id, memory.heard) = (
                Some(id.to_owned()).filter(|id| !id.is_empty()),
                Some(self.assignment.turn),
            );
            memory.cwd.clone_from(&self.launcher.cwd);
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
                program::brief(said).trim_end_matches('.')
            ),
            retry_after,
        }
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
        let none = tokens == Tokens::default();
        Usage::new(
            tokens,
            if none {
                Some(Money::ZERO)
            } else {
                price::cost(model, self.profile, tokens)
            },
        )
    }

    fn billed(&self, usage: Usage) -> Usage {
        if self.profile.billing == Billing::Subscription {
            usage.under_subscription()
        } else {
            usage
        }
    }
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
