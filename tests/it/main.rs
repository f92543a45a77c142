//! Tests of the real binary.

mod agents;
mod ask;
mod bad_input;
mod bench_context;
mod bench_speed;
mod built_in;
mod cheap_first;
mod containment;
mod coordinator;
mod crashes;
mod examples;
mod first_run;
mod handover;
mod headless;
mod lists;
mod mcp;
mod memory;
mod operator;
mod queue;
mod reports;
mod scopes;
mod soak;
mod support;
mod tui;
mod users_git;
mod worktrees;
