//! Tests of the real binary.

mod ask;
mod bad_input;
mod examples;
mod first_run;
mod headless;
mod support;
