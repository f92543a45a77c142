//! Tests of the real binary.

mod first_run;
mod support;
