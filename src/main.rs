//! fanout: a terminal coordinator for parallel coding workers. docs/architecture.md is the map.

mod agent;
mod config;
mod coordinator;
mod error;
mod model;
mod plan;
mod process;
mod tasklist;
mod text;
mod worker;

fn main() {
    let mut args = std::env::args_os().skip(1);
    if args.next().is_some_and(|first| first == process::supervisor::ARGUMENT) {
        process::supervisor::main(args);
    }
}
