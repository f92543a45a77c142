//! A test that can't run on this machine says so. `.ci/run` reads these lines.

use std::io::Write;

/// Says that the running test, or a case of it, was skipped for want of this.
pub fn skipped_without(need: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    // `eprintln!` is captured, and shown only for a test that fails.
    let line = format!("\nSKIPPED for want of {need}: {test}\n");
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}
