//! `doctor --models`: one tiny call, with a tool, to each profile in use. Nothing is retried, so the first cause shows.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::agent::{Assignment, Halt, Host, HostRequest, ToolCall, ToolResult, ToolSource};
use crate::cli::RepoContext;
use crate::config::{Config, Profile, Runner};
use crate::error::{Context, Error, Result};
use crate::link::finding::{Finding, ok, problem, warning};
use crate::model::{Failure, Message, Model, Reply, Request, Stop, ToolSpec};
use crate::plan::budget::Counted;
use crate::plan::id::CallId;
use crate::plan::money::Usage;
use crate::plan::outcome::{Outcome, Payer};
use crate::plan::settings::Role;
use crate::plan::state::State;
use crate::process::{Env, Launcher};
use crate::secrets::Secrets;
use crate::store::trust;
use crate::{link, text, worker};

const ASK: &str = "This is a test of the connection. Call the tool ping once, with the word hello. Then reply: done.";
/// Room for a little reasoning before the call.
const MOST_OUTPUT: u64 = 2048;
const LONGEST_CALL: Duration = Duration::from_secs(120);
const TRY_LATER: &str = "If the address is right, try again later.";

pub async fn findings(context: Option<&RepoContext>, config: &Config, env: &Env) -> Vec<Finding> {
    let state = context.and_then(|context| link::state(&context.layout).ok());
    let probe = Probe {
        config,
        env,
        state: state.unwrap_or_default(),
        is_trusted: context
            .is_none_or(|context| trust::untrusted(&context.layout, config).is_none()),
    };
    let used = in_use(config);
    let examine = async |profile: &Profile| {
        let name = format!("call {}", profile.name);
        let found = match &profile.runner {
            _ if !used.contains(profile.name.as_str()) => Ok(ok(
                &name,
                "not made, as no role, size or preset leads to this profile",
            )),
            Runner::Command(_) => Ok(ok(&name, "not made, as this profile runs a command")),
            Runner::Model { .. } => probe.model(&name, profile).await,
            Runner::Agent { .. } | Runner::Acp(_) => probe.agent(&name, profile).await,
        };
        found.unwrap_or_else(|error| problem(&name, error))
    };

    let secrets = Secrets::new(config, env);
    let mut findings = join_all(config.profiles.values().map(examine)).await;
    for finding in &mut findings {
        finding.text = secrets.redact(&finding.text);
    }
    findings
}

/// The profiles that a role, a size or a preset names, and those that they lead to. With none named, a task must name
/// its own, so any may be in use.
fn in_use(config: &Config) -> BTreeSet<&str> {
    let mut due: Vec<_> = config.roles.values().chain(config.sizes.values()).collect();
    for preset in config.presets.values() {
        let tuning = &preset.tuning;
        let named = [
            &preset.profile,
            &preset.reviewer,
            &tuning.escalate_to,
            &tuning.fallback,
        ];
        due.extend(named.into_iter().flatten());
    }
    if due.is_empty() {
        due.extend(config.profiles.keys());
    }

    let mut used = BTreeSet::new();
    while let Some(name) = due.pop() {
        if let Some(profile) = config.profiles.get(name)
            && used.insert(name.as_str())
        {
            due.extend(profile.escalate_to.iter().chain(&profile.fallback));
        }
    }
    used
}

struct Probe<'a> {
    config: &'a Config,
    env: &'a Env,
    state: State,
    /// The repository's commands may be run.
    is_trusted: bool,
}

impl Probe<'_> {
    fn afford(&self, worst: Usage) -> Result<()> {
        let day = self.config.settings.budget.day;
        match self.state.overrun(None, worst, day, Counted::Spent) {
            Some(_) => Err(over_budget()),
            None => Ok(()),
        }
    }

    async fn model(&self, name: &str, profile: &Profile) -> Result<Finding> {
        let mut model = Model::new(profile, self.env)?;
        model.max_output = model.max_output.min(MOST_OUTPUT);
        let request = Request {
            system: "Do as you are asked.",
            tools: &Ping::default().specs(),
            messages: vec![Message::User(ASK)],
        };
        let call = model.prepare(&request);
        self.afford(call.worst())?;

        let cancel = CancellationToken::new();
        let (reply, usage) = within_time(profile, &cancel, call.send(&cancel, |_| {})).await;
        match reply {
            Ok(reply) => judge(name, &reply, usage),
            Err(failure) => Err(explain(failure, profile)),
        }
    }

    /// It works in an empty folder, in a role that may only read.
    async fn agent(&self, name: &str, profile: &Profile) -> Result<Finding> {
        if matches!(profile.runner, Runner::Acp(_)) && !self.is_trusted {
            let text = "not made, as the repository's commands are not trusted yet";
            return Ok(warning(name, text, "Approve a batch here first."));
        }
        let folder = tempfile::tempdir().context("make a temporary folder")?;
        let [cwd, conversation] = ["empty", "conversation"].map(|name| folder.path().join(name));
        for path in [&cwd, &conversation] {
            std::fs::create_dir(path).context("make a temporary folder")?;
        }

        let ping = Arc::new(Ping::default());
        let assignment = Assignment {
            role: Role::Mastermind,
            profile: profile.clone(),
            preset: None,
            config: Arc::new(self.config.clone()),
            keys: self.env.clone(),
            launcher: Launcher::new(cwd, self.env.clone().without(self.config.key_names())),
            gate: None,
            archive: Default::default(),
            opening: ASK.into(),
            message: None,
            turn: 1,
            conversation,
            predecessor: None,
            items: Vec::new(),
            tools: vec![ping.clone()],
            handouts: Default::default(),
            remote_tools: None,
            background: Arc::default(),
        };
        match self.run(&assignment).await {
            (Halt::Ended(Outcome::Done(_)), usage) if ping.was_called.load(Relaxed) => {
                Ok(ok(name, format!("it called the tool ({usage})")))
            }
            (Halt::Ended(Outcome::Done(said)), _) => Err(made_no_call(&said)),
            (Halt::Ended(Outcome::Stopped), _) => Err(too_slow(profile)),
            (Halt::Ended(Outcome::OverBudget), _) => Err(over_budget()),
            (Halt::Limited { why, .. }, _) => Err(Error::new(why).hint(TRY_LATER)),
            (
                Halt::Ended(
                    Outcome::Failed(why)
                    | Outcome::ProviderStopped(why)
                    | Outcome::NotSetUp(why)
                    | Outcome::Stuck(why)
                    | Outcome::GaveUp(why)
                    | Outcome::Asked(why)
                    | Outcome::WantsScope { reason: why, .. },
                ),
                _,
            ) => Err(Error::new(why)),
        }
    }

    /// Stands in for the engine.
    async fn run(&self, assignment: &Assignment) -> (Halt, Usage) {
        let (engine, mut requests) = mpsc::unbounded_channel();
        let host = Host {
            payer: Payer {
                role: assignment.role,
                profile: assignment.profile.name.clone(),
                task: None,
                branch: None,
            },
            cancel: CancellationToken::new(),
            steered: Arc::default(),
            screen: Arc::new(|_| {}),
            engine,
        };
        let turn = worker::drive(assignment, &host);
        let mut turn = Box::pin(within_time(&assignment.profile, &host.cancel, turn));

        let mut used = Usage::default();
        loop {
            let request = tokio::select! {
                halt = &mut turn => return (halt, used),
                Some(asked) = requests.recv() => asked.1,
            };
            match request {
                HostRequest::Reserve(worst, reply) => {
                    let _ = reply.send(self.afford(used + worst).ok().map(|()| CallId(0)));
                }
                HostRequest::Charge(_, usage, reply) => {
                    used += usage;
                    let _ = reply.send(self.afford(used).is_ok());
                }
                _ => {}
            }
        }
    }
}

fn time_limit(profile: &Profile) -> Duration {
    profile.stall_limit.min(LONGEST_CALL)
}

/// Cancels the call once its time is up, and lets it end.
async fn within_time<T>(
    profile: &Profile,
    cancel: &CancellationToken,
    call: impl Future<Output = T>,
) -> T {
    let mut call = Box::pin(call);
    if let Ok(ended) = tokio::time::timeout(time_limit(profile), &mut call).await {
        return ended;
    }
    cancel.cancel();
    call.await
}

fn over_budget() -> Error {
    Error::new("the day's budget has no room for the call")
        .hint("Raise `day_usd` or `day_tokens` under [budget].")
}

fn too_slow(profile: &Profile) -> Error {
    let seconds = time_limit(profile).as_secs_f64();
    Error::new(format!("no whole reply came in {seconds:.0} s"))
        .hint("Check the server, and any proxy on the way to it.")
}

fn made_no_call(said: &str) -> Error {
    let said = text::clip(&text::one_line(said), 200);
    Error::new(format!("it answered, but did not call the tool: {said}"))
        .hint("Use a model that supports tools, and turn them on in its server.")
}

fn judge(name: &str, reply: &Reply, usage: Usage) -> Result<Finding> {
    let another = "Use another model.";
    let Some(call) = reply.calls.first().filter(|_| reply.stop == Stop::Finished) else {
        return match reply.stop {
            Stop::Cut => Ok(warning(
                name,
                format!("it answered, but was cut off before it called the tool ({usage})"),
                "A lower `effort` would show whether it can.",
            )),
            Stop::Refused => {
                let said = text::clip(&text::one_line(&reply.text), 200);
                Err(Error::new(format!("the model refused: {said}")).hint(another))
            }
            _ if reply.text.contains("\"ping\"") => Ok(warning(
                name,
                format!("it wrote the call as text, which fanout reads where it can ({usage})"),
                "Turn tool calls on in its server.",
            )),
            _ => Err(made_no_call(&reply.text)),
        };
    };

    if call.name != "ping" || call.parse().is_err() {
        let written = text::clip(
            &text::one_line(&format!("{}({})", call.name, call.arguments)),
            200,
        );
        Err(Error::new(format!("its tool call is malformed: {written}")).hint(another))
    } else if usage.estimated {
        Ok(warning(
            name,
            "it called the tool, but did not report its tokens, so budgets count a guess",
            "Have the server or gateway report usage in streams.",
        ))
    } else {
        Ok(ok(name, format!("it called the tool ({usage})")))
    }
}

fn explain(failure: Failure, profile: &Profile) -> Error {
    let check = "Check the profile's model, and its provider's `api`.";
    match failure {
        Failure::Fatal(error) | Failure::Closed(error) | Failure::OutputLimit(error) => error,
        Failure::Limited { why, .. } => Error::new(why).hint(TRY_LATER),
        Failure::Unfinished(why) => Error::new(why).hint(check),
        Failure::Garbled(written) => Error::new(format!(
            "its server could not parse its tool call: {written}"
        ))
        .hint(check),
        Failure::Overflow => Error::new("its window is too small even for this call")
            .hint("Start the server with a larger context."),
        Failure::StaleReasoning => Error::new("it refused the call for its reasoning").hint(check),
        Failure::Cancelled => too_slow(profile),
    }
}

#[derive(Default)]
struct Ping {
    was_called: AtomicBool,
}

impl ToolSource for Ping {
    fn specs(&self) -> Vec<ToolSpec> {
        vec![ToolSpec::simple("ping", "Test the connection", &["word"])]
    }

    fn call(&self, calls: Vec<ToolCall>) -> BoxFuture<'_, Vec<ToolResult>> {
        self.was_called.store(true, Relaxed);
        Box::pin(async move { vec![Ok("pong".into()); calls.len()] })
    }
}
