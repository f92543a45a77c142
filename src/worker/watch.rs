//! Runs a driver within its profile's time and stall limits.
//!
//! Only working time counts: not a pause, a sleeping machine, or a wait for a budget, a person or a tool source. To
//! know which is which, this stands between the driver and the engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};

use super::backoff::Backoff;
use crate::agent::{
    Assignment, Halt, Host, HostRequest, PaneEvent, ToolCall, ToolResult, ToolSource, ToolSpec,
};
use crate::config::Profile;
use crate::model::Patience;
use crate::plan::money::Usage;
use crate::plan::outcome::{Outcome, Payer};
use crate::process::Pause;

const TICK: Duration = Duration::from_millis(250);
/// A model call that goes silent is made again. Each try may be paid for, so there are few.
const SILENT_CALLS: Patience = Patience::Waits(3);

pub enum Watched {
    /// `progressed` says whether it got as far as a tool call.
    Halted { halt: Halt, progressed: bool },
    /// It gave up its next call, because another worker on its account has been told to wait or to stop.
    Yielded,
}

#[derive(Default)]
struct Signs {
    active: AtomicBool,
    progressed: AtomicBool,
    /// The driver has said that it is waiting.
    waiting: AtomicBool,
    /// The built-in loop has reserved a call, and not yet charged it.
    calling: AtomicBool,
    /// Questions that the engine or a tool source has yet to answer.
    questions: AtomicUsize,
}

impl Signs {
    async fn off_the_clock<T>(self: Arc<Self>, answer: impl Future<Output = T>) -> T {
        struct Open(Arc<Signs>);
        impl Drop for Open {
            fn drop(&mut self) {
                self.0.questions.fetch_sub(1, Relaxed);
                self.0.active.store(true, Relaxed);
            }
        }
        self.questions.fetch_add(1, Relaxed);
        let _open = Open(self);
        answer.await
    }
}

/// A source whose calls stop the clock.
struct OffTheClock {
    source: Arc<dyn ToolSource>,
    signs: Arc<Signs>,
}

impl ToolSource for OffTheClock {
    fn specs(&self) -> Vec<ToolSpec> {
        self.source.specs()
    }

    fn call(&self, calls: Vec<ToolCall>) -> BoxFuture<'_, Vec<ToolResult>> {
        Box::pin(self.signs.clone().off_the_clock(self.source.call(calls)))
    }
}

/// `worked` is the attempt's working time so far. The assignment's sources are wrapped in place and then put back, as
/// a copy of it would double the packet, the house rules and two environments.
pub async fn run(
    assignment: &mut Assignment,
    host: &Host,
    backoff: &Backoff,
    worked: &mut Duration,
) -> Watched {
    let signs = Arc::new(Signs::default());
    let sources = assignment.tools.clone();
    for source in &mut assignment.tools {
        *source = Arc::new(OffTheClock {
            source: source.clone(),
            signs: signs.clone(),
        });
    }
    let watched = watch(assignment, host, backoff, worked, signs).await;
    assignment.tools = sources;
    watched
}

async fn watch(
    assignment: &Assignment,
    host: &Host,
    backoff: &Backoff,
    worked: &mut Duration,
    signs: Arc<Signs>,
) -> Watched {
    let (engine, mut requests) = mpsc::unbounded_channel();
    let inner = Host {
        cancel: host.cancel.child_token(),
        screen: screen(host, &signs),
        engine,
        ..host.clone()
    };
    let built_in = assignment.profile.is_built_in();

    let mut driver = std::pin::pin!(super::drive(assignment, &inner));
    let mut limit = std::pin::pin!(limits(
        &assignment.profile,
        &assignment.launcher.pause,
        &signs,
        worked
    ));
    let mut interruption = None;
    let halt = loop {
        tokio::select! {
            halt = &mut driver => break halt,
            Some(asked) = requests.recv() => match *asked {
                (_, HostRequest::Reserve(..)) if built_in && backoff.holds_back() => {
                    interruption.get_or_insert(Watched::Yielded);
                    inner.cancel.cancel();
                }
                (payer, request) => {
                    let reserves = matches!(request, HostRequest::Reserve(..));
                    signs.calling.store(built_in && reserves, Relaxed);
                    forward(host, payer, request, &signs);
                }
            },
            halt = &mut limit, if interruption.is_none() => {
                interruption = Some(Watched::Halted { halt, progressed: signs.progressed.load(Relaxed) });
                inner.cancel.cancel();
            }
        }
    };

    while let Ok(asked) = requests.try_recv() {
        let (payer, request) = *asked;
        forward(host, payer, request, &signs);
    }
    match interruption {
        Some(interruption)
            if halt == Halt::Ended(Outcome::Stopped) && !host.cancel.is_cancelled() =>
        {
            interruption
        }
        _ => Watched::Halted {
            halt,
            progressed: signs.progressed.load(Relaxed),
        },
    }
}

fn screen(host: &Host, signs: &Arc<Signs>) -> Arc<dyn Fn(PaneEvent) + Send + Sync> {
    let screen = host.screen.clone();
    let signs = signs.clone();
    Arc::new(move |shown| {
        signs.active.store(true, Relaxed);
        if matches!(shown, PaneEvent::Tool(_)) {
            signs.progressed.store(true, Relaxed);
        }
        // Empty text is only a sign of life, as while a model reasons.
        if !matches!(shown, PaneEvent::Text("")) {
            screen(shown);
        }
    })
}

/// Returns once a limit is passed.
async fn limits(profile: &Profile, pause: &Pause, signs: &Signs, worked: &mut Duration) -> Halt {
    let minutes = |limit: Duration| (limit.as_secs_f64() / 60.0 * 1000.0).round() / 1000.0;
    let mut silent = Duration::ZERO;
    let advice = |key: &str| format!("Retry it, or raise `{key}` in [profile.{}].", profile.name);
    loop {
        pause.awake(TICK).await;
        if signs.questions.load(Relaxed) == 0 && !signs.waiting.load(Relaxed) {
            *worked += TICK;
            silent += TICK;
            if signs.active.swap(false, Relaxed) {
                silent = Duration::ZERO;
            }
        }

        if *worked >= profile.time_limit {
            return Halt::Ended(Outcome::Failed(format!(
                "It reached its time limit of {} min. {}",
                minutes(profile.time_limit),
                advice("minutes")
            )));
        }
        if silent < profile.stall_limit {
            continue;
        }
        let stalled = format!(
            "stalled: no sign of life for {} min",
            minutes(profile.stall_limit)
        );
        if signs.calling.load(Relaxed) {
            return Halt::Limited {
                why: format!("the model's reply {stalled} (`stall_minutes`)"),
                retry_after: Some(Duration::ZERO),
                patience: SILENT_CALLS,
            };
        }
        let why = format!("It {stalled}. {}", advice("stall_minutes"));
        return Halt::Ended(Outcome::Failed(why));
    }
}

fn forward(host: &Host, payer: Payer, request: HostRequest, signs: &Arc<Signs>) {
    let request = match request {
        HostRequest::Reserve(worst, reply) => {
            let engine = host.engine.clone();
            let payer = payer.clone();
            // The driver may be cancelled just as its reservation is granted.
            let free = move |call: Option<_>| {
                if call.is_some() {
                    let free = HostRequest::Charge(call, Usage::default(), oneshot::channel().0);
                    let _ = engine.send(Box::new((payer, free)));
                }
            };
            HostRequest::Reserve(worst, relay(reply, signs, free))
        }
        HostRequest::Permit(what, reply) => HostRequest::Permit(what, relay(reply, signs, drop)),
        HostRequest::Wait(wait) => {
            signs.waiting.store(wait.is_some(), Relaxed);
            HostRequest::Wait(wait)
        }
        other => other,
    };
    let _ = host.engine.send(Box::new((payer, request)));
}

/// Stops the clock until the answer comes. `unwanted` gets an answer that the driver no longer waits for.
fn relay<T: Send + 'static>(
    mut reply: oneshot::Sender<T>,
    signs: &Arc<Signs>,
    unwanted: impl FnOnce(T) + Send + 'static,
) -> oneshot::Sender<T> {
    let (sender, mut answer) = oneshot::channel();
    tokio::spawn(signs.clone().off_the_clock(async move {
        let answer = tokio::select! {
            answer = &mut answer => answer.ok(),
            () = reply.closed() => {
                answer.close();
                answer.try_recv().ok()
            }
        };
        if let Some(answer) = answer
            && let Err(answer) = reply.send(answer)
        {
            unwanted(answer);
        }
    }));
    sender
}
