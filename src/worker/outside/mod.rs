//! Programs that bring their own tool loop: Claude Code, Codex, Agent Client Protocol agents and plain commands.
//!
//! Each runs for one turn, under a supervisor, and is gone with all its descendants when the turn ends. Its
//! conversation lives on in its own store, under an id that is kept here. docs/agents.md says what holds for each.

mod access;
mod acp;
pub mod bridge;
mod claude;
mod codex;
mod command;
mod driver;
mod policy;
mod program;
mod refusals;
#[cfg(any(test, feature = "fuzz"))]
pub mod replay;
mod rpc;
mod server;
mod session;
mod side_tasks;
pub mod takeover;
mod tools;
mod turn;
mod wire;

pub use program::{account_variables, confinement, locate, version};

use self::side_tasks::SideTasks;
use self::turn::Turn;
use crate::agent::{Assignment, Halt, Host};
use crate::config::{Agent, Runner};

pub async fn run(assignment: &Assignment, host: &Host) -> Halt {
    let (tasks, runner) = side_tasks::new();
    runner.beside(take_turn(assignment, host, tasks)).await
}

async fn take_turn(assignment: &Assignment, host: &Host, tasks: SideTasks) -> Halt {
    let mut turn = match Turn::begin(assignment, host, tasks).await {
        Ok(turn) => turn,
        Err(halt) => return halt,
    };
    let halt = match &assignment.profile.runner {
        Runner::Command(script) => command::run(script, &mut turn).await,
        Runner::Agent {
            agent: Agent::Claude,
            ..
        } => driver::drive::<claude::Claude>(&mut turn).await,
        Runner::Agent {
            agent: Agent::Codex,
            ..
        } => driver::drive::<codex::Codex>(&mut turn).await,
        _ => driver::drive::<acp::Acp>(&mut turn).await,
    };
    turn.end(halt.unwrap_or_else(|halt| halt)).await
}
