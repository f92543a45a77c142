//! Packets, scopes, money, events, state and its rules. Nothing here does I/O, reads a clock or is async.

pub mod amendment;
mod apply;
pub mod attempt;
pub mod batch;
pub mod brief;
pub mod budget;
pub mod card;
pub mod checks;
pub mod closes;
pub mod decide;
pub mod event;
pub mod file;
pub mod flag;
pub mod gate;
pub mod hosts;
pub mod id;
pub mod list_edits;
pub mod missed;
pub mod money;
pub mod notes;
pub mod operator;
pub mod outcome;
pub mod packet;
pub mod probes;
pub mod queue;
pub mod refusals;
pub mod remark;
pub mod scope;
mod scope_index;
pub mod script;
mod session;
pub mod settings;
pub mod slice;
mod sound;
pub mod state;
pub mod task;
pub mod toml_text;
pub mod view;
mod waiting;
mod ways_on;

/// Settings for a property test that runs the same cases every time.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
