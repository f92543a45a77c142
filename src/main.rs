//! fanout: a terminal coordinator for parallel coding workers. docs/architecture.md is the map.

// To see that a job's nested futures are `Send`.
#![recursion_limit = "256"]

mod agent;
mod attachments;
mod check;
mod cli;
mod config;
mod confinement;
mod context;
mod coordinator;
mod engine;
mod error;
mod executor;
mod forge;
#[cfg(any(test, feature = "fuzz"))]
mod fuzz;
mod git;
mod hosts;
mod imports;
mod intake;
mod landing;
mod link;
mod mcp;
mod model;
mod plan;
mod process;
mod query;
mod recipes;
mod repo_map;
mod screening;
mod secrets;
mod state_branch;
mod store;
mod sync;
mod tasklist;
mod text;
mod tui;
mod worker;
mod workspace;

fn main() {
    // glibc would give each thread a heap of its own, and keep what is freed in each.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it only sets a limit of the allocator's, and no other thread exists yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }

    let mut args = std::env::args_os().skip(1);
    // The condition leaves the rest out of the fuzzer, which then builds and runs faster, without making it dead code.
    #[cfg(feature = "fuzz")]
    if true {
        fuzz::driver::main(args)
    }
    match args.next().as_ref().and_then(|first| first.to_str()) {
        Some(process::supervisor::ARGUMENT) => process::supervisor::main(args),
        Some(process::probe::ARGUMENT) => process::probe::main(args),
        #[cfg(target_os = "linux")]
        Some(process::network::namespace::ARGUMENT) => process::network::namespace::main(args),
        Some(worker::outside::bridge::ARGUMENT) => worker::outside::bridge::main(args),
        Some(landing::mover::ARGUMENT) => landing::mover::main(args),
        Some(hosts::runner::ARGUMENT) => hosts::runner::main(args),
        Some(link::frame::ENGINE_ARGUMENT) => engine::main(),
        Some(link::notice::ARGUMENT) => cli::notify::main(),
        _ => cli::main(),
    }
}
