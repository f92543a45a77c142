//! Tests of the real binary.

mod ask;
mod bad_input;
mod bench_speed;
mod examples;
mod first_run;
mod headless;
mod support;
