//! Tests of the real binary.

mod ask;
mod bad_input;
mod bench_context;
mod bench_speed;
mod built_in;
mod cheap_first;
mod coordinator;
mod examples;
mod first_run;
mod headless;
mod support;
