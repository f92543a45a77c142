//! Tests of the real binary.

mod support;
