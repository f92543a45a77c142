//! The commands and their flags. Help, completions, the man page and docs/cli.md all come from here.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::config::Flags;
use crate::plan::money::{self, Money};
use crate::plan::settings::SandboxLevel;

/// A terminal coordinator for parallel coding workers.
///
/// With no command, fanout opens its TUI on this repository and takes up whatever is under way.
#[derive(Debug, Parser)]
#[command(
    name = "fanout",
    version,
    max_term_width = 100,
    args_conflicts_with_subcommands = true
)]
#[command(after_help = "New here? `fanout demo` shows the whole flow and needs no key.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub limits: Limits,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Play the whole flow on a sample project, with recorded model replies and no key
    Demo {
        /// Run without the TUI, and approve the batch
        #[arg(long, short)]
        yes: bool,
        /// Print one JSON document on standard output
        #[arg(long, requires = "yes")]
        json: bool,
    },
    /// Write a short fanout.toml from what the repository holds
    Init {
        /// Replace the file if it exists
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Say what is missing, and how to mend it
    Doctor {
        /// Also run `setup` and the checks as for a task, and see that they fail once the sources are broken
        #[arg(long)]
        checks: bool,
        /// Run them even if the repository's commands are not trusted yet
        #[arg(long, short, requires = "checks")]
        yes: bool,
        /// Also make one tiny, paid call with a tool to each profile in use
        #[arg(long)]
        models: bool,
        #[command(flatten)]
        sandbox: SandboxFlag,
        #[command(flatten)]
        output: Output,
    },
    /// List the profiles with their prices, and what each role, size and preset resolves to
    Models(Output),
    /// Reach each host, and say what it has and what it lacks
    Hosts(Output),
    /// List what is known of each ecosystem, or print one recipe to start your own from
    Recipes {
        /// The recipe to print, as it is embedded
        #[arg(conflicts_with = "json")]
        name: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Print the map of the repository that a fresh coordinator thread is given
    Map(Output),
    /// Name the files that a change to these is likely to need too, from history and references
    Related(super::map::RelatedArgs),
    /// Run a TOML plan or a task list
    Run {
        #[command(flatten)]
        plan: Plan,
        #[command(flatten)]
        work: Work,
    },
    /// Show the batch that `run` would propose; start and store nothing
    Preview {
        #[command(flatten)]
        plan: Plan,
        #[command(flatten)]
        limits: Limits,
        #[command(flatten)]
        output: Output,
    },
    /// Ask the coordinator without the TUI, and follow the work that comes of it
    Ask {
        /// The request, in which @path attaches a file; `-` reads it from standard input
        #[arg(required_unless_present = "issue")]
        text: Vec<String>,
        /// Attach this issue and its comments, through gh or glab; with no request, resolve it
        #[arg(long, value_name = "N")]
        issue: Vec<u64>,
        /// Start a fresh thread from the plan first, as `/new` does
        #[arg(long)]
        new: bool,
        #[command(flatten)]
        work: Work,
    },
    /// Carry on the plan after a pause, a stop or a crash, or in a fresh clone
    Resume {
        /// Take up a teammate's plan from fanout/state, by their git email
        #[arg(long, value_name = "EMAIL")]
        from: Option<String>,
        #[command(flatten)]
        work: Work,
    },
    /// Show the plan, what waits for you, and all spend so far
    Status(Output),
    /// Show one task: its brief view, or everything, its diff or its logs
    Show(super::show::Args),
    /// Print the path of a worktree that holds a task's work
    Path {
        /// The task's id
        task: String,
    },
    /// Run a command on a set-up copy of a task's work, and pass on its output and exit status
    Try {
        /// The task's id
        task: String,
        /// The command and its arguments, after `--`
        #[arg(last = true, required = true)]
        command: Vec<std::ffi::OsString>,
    },
    /// Take over a task in its agent's own conversation; what you hand back is checked as usual
    Attach {
        /// The task's id
        task: String,
        #[command(flatten)]
        follow: Follow,
    },
    /// Block until tasks settle or need an answer
    Wait(super::wait::Args),
    /// Show spend and what it bought, by day, profile, role and task
    Stats(super::stats::Args),
    /// Find earlier batches and threads, newest first
    History(super::history::Args),
    /// Show who decided what
    Log(super::log::Args),
    /// Print what a fresh thread or another agent needs to carry on
    Handoff(super::handoff::Args),
    /// Push the branch and open or update its pull request through gh or glab, or print the text
    Pr(super::pr::Args),
    /// Say yes to a pending request
    Approve(Approve),
    /// Say no to a pending request
    Reject {
        /// The request's id, or its task's
        id: String,
        /// Why; a coordinator whose batch it is, or a worker that asked for scope, gets these words
        text: Vec<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Redirect a worker, answer its question, or send its work back with a comment
    Steer {
        /// The task's id
        task: String,
        /// What to tell the worker; `-` reads it from standard input
        #[arg(required = true)]
        text: Vec<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Run failed or cancelled tasks again
    Retry {
        /// The tasks' ids
        #[arg(required = true, value_name = "TASK")]
        tasks: Vec<String>,
        /// Only check the saved work again; call no model
        #[arg(long, conflicts_with = "escalate")]
        checks: bool,
        /// Give the task to the profile that its own escalates to
        #[arg(long)]
        escalate: bool,
        /// Start tasks that another clone has claimed, as after it died
        #[arg(long)]
        take_over: bool,
        #[command(flatten)]
        follow: Follow,
    },
    /// Change a task that has not landed; it goes on from its saved work
    Amend(super::amend::Args),
    /// Land a task whose only red checks are red without it too
    Land {
        /// The task's id
        task: String,
        #[command(flatten)]
        follow: Follow,
    },
    /// Propose a task that mends a red branch; the tasks that wait for it follow
    Mend {
        /// A task that the red branch has stopped
        task: String,
        #[command(flatten)]
        follow: Follow,
    },
    /// Stop a task and keep its work
    Cancel(OnTask),
    /// Stop a task and drop its work
    Discard(OnTask),
    /// Take back a task's commit with a new, checked one
    Revert {
        /// The task's id
        task: String,
        #[command(flatten)]
        follow: Follow,
    },
    /// Freeze all work until `resume`
    Pause(Output),
    /// Save all work and end the engine
    Stop(Output),
    /// Reclaim the disk that idle worktrees use
    Clean {
        /// Also drop the saved work of failed and cancelled tasks
        #[arg(long)]
        unlanded: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Serve a supervising agent over MCP, on standard input and output
    Mcp(super::mcp::Args),
    /// Make the operator token that approving then asks for; only its SHA-256 is stored
    Token,
    /// Print a completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
    /// Print the JSON Schema of a plan or of the config
    Schema {
        /// The kind of file
        of: Schema,
    },
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Schema {
    Plan,
    Config,
}

#[derive(Debug, Clone, Copy, Args)]
pub struct Output {
    /// Print one JSON document on standard output
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, Args)]
pub struct Plan {
    /// A TOML plan, a Markdown task list, a tasks.json or prd.json, or a folder with one Markdown file per task
    pub plan: PathBuf,
    /// Only these tasks, separated by commas
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    pub only: Vec<String>,
    /// Repeat tasks that have landed
    #[arg(long)]
    pub again: bool,
}

#[derive(Debug, Args)]
pub struct Limits {
    /// Tasks at once
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// The most that a batch may spend, in US dollars
    #[arg(long, value_name = "USD", value_parser = dollars, allow_negative_numbers = true)]
    budget: Option<Money>,
    /// Land on this branch, made from HEAD if absent, and not on the current one
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// Start tasks that another clone has claimed, as after it died
    #[arg(long)]
    take_over: bool,
    /// Let a scope take in, unasked, any path that is not protected and that no open task holds
    #[arg(long)]
    widen: bool,
    #[command(flatten)]
    sandbox: SandboxFlag,
}

#[derive(Debug, Args)]
pub struct SandboxFlag {
    /// The sandbox's level: `writes`, or `strict`, which also hides credentials and limits the network
    #[arg(long = "sandbox", value_name = "LEVEL", value_parser = sandbox_level)]
    pub level: Option<SandboxLevel>,
}

#[derive(Debug, Clone, Copy, Args)]
pub struct Follow {
    /// Approve batches and trust the repository's commands, without a card
    #[arg(long, short)]
    pub yes: bool,
    /// Return at once and leave the work running
    #[arg(long)]
    pub detach: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, Args)]
pub struct Work {
    #[command(flatten)]
    pub limits: Limits,
    #[command(flatten)]
    pub follow: Follow,
}

#[derive(Debug, Args)]
pub struct Approve {
    /// The request's id, or its task's
    pub id: String,
    /// An answer, a commit's subject, or the words that go with `--choice redo`
    pub text: Vec<String>,
    /// Which way, where the request offers several
    #[arg(long)]
    pub choice: Option<String>,
    /// The new limit of a budget, in its own unit: dollars, or tokens such as 2M
    #[arg(long, value_name = "N", value_parser = amount, allow_negative_numbers = true)]
    pub amount: Option<f64>,
    /// Of a batch: first add the files that its card says the scopes may miss
    #[arg(long)]
    pub add_missed: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, Args)]
pub struct OnTask {
    /// The task's id
    pub task: String,
    #[command(flatten)]
    pub output: Output,
}

impl Limits {
    pub fn flags(self) -> Flags {
        Flags {
            workers: self.workers,
            budget: self.budget,
            branch: self.branch,
            take_over: self.take_over,
            widen: self.widen,
            sandbox: self.sandbox.level,
        }
    }
}

fn amount(word: &str) -> Result<f64, &'static str> {
    money::amount(word).ok_or("give a number of 0 or more, such as 2.50")
}

fn sandbox_level(word: &str) -> Result<SandboxLevel, &'static str> {
    let mut levels = [SandboxLevel::Writes, SandboxLevel::Strict].into_iter();
    let found = levels.find(|level| level.name() == word);
    found.ok_or("give `writes` or `strict`")
}

pub fn dollars(word: &str) -> Result<Money, &'static str> {
    amount(word).map(|usd| Money::from_usd(usd).unwrap_or_default())
}
