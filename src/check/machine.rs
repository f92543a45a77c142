//! Reads a failed command's output for signs that the machine failed it, and not the code.
//!
//! A sign that a slice could cause as well is not certain. The rules then look for it on the slice's parent.

use std::sync::LazyLock;

use regex_automata::meta::Regex;

use crate::plan::slice::MachineFault;
use crate::recipes::Recipes;
use crate::recipes::registries::names_a_network_failure;
use crate::text;

const KILLED: i32 = 128 + libc::SIGKILL;

/// As shells, `env` and make say it. A relative path is a file of the project's.
static MISSING_PROGRAM: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"([\w+][\w.+-]*|/[\w./+-]+)";
    let wordings = [
        format!(r"(?:sh|sh: \d+|: line \d+|^[./][^\s:]*: \d+): {name}: not found\s*$"),
        format!(r"(?:: |^){name}: command not found\s*$"),
        format!(r"command not found: {name}\s*$"),
        format!(r"^(?:(?:/usr/bin/)?env|g?make(?:\[\d+\])?): [‘']?{name}[’']?: No such file"),
    ];
    Regex::new(&format!("(?m){}", wordings.join("|"))).expect("it is valid")
});
static DENIAL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?i)permission denied|eacces|operation not permitted|read-only file system")
        .expect("it is valid")
});
static ABSOLUTE_PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?:^|[\s'"‘`(])(/[^\s'"’`:,)]+)"#).expect("it is valid"));

pub struct Failed<'a> {
    pub command: &'a str,
    pub status: Option<i32>,
    /// Paths in the worktree are from its root.
    pub lines: &'a str,
    /// What is said of the worktrees' disk, if that is nearly full.
    pub low_disk: Option<String>,
}

fn fault(cause: impl Into<String>, is_certain: bool) -> Option<MachineFault> {
    Some(MachineFault {
        cause: cause.into(),
        is_certain,
    })
}

pub fn find(failed: Failed, recipes: &Recipes) -> Option<MachineFault> {
    let Failed { command, lines, .. } = failed;
    let lower = lines.to_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));

    if says(&["no space left on device", "enospc", "disk quota exceeded"]) {
        return match failed.low_disk {
            Some(low_disk) => fault(low_disk, true),
            None => fault("A disk is full.", false),
        };
    }
    if failed.status == Some(KILLED) || says(&["signal: 9, sigkill", "killed signal terminated"]) {
        let cause =
            "It was killed, as happens when memory runs out. A lower `check_slots` needs less.";
        // `timeout` kills too, and then the slice may be what hangs.
        return fault(cause, !command.contains("timeout"));
    }
    if says(&["cannot allocate memory", "out of memory"]) {
        return fault("Memory ran out. A lower `check_slots` needs less.", false);
    }
    if names_a_network_failure(lines) && recipes.names_a_download(lines) {
        let cause = recipes.unreachable_registry(command, lines);
        return fault(
            cause.unwrap_or("A package registry could not be reached.".into()),
            true,
        );
    }
    missing_program(command, lines).or_else(|| denied_write(command, lines))
}

fn missing_program(command: &str, lines: &str) -> Option<MachineFault> {
    let found = MISSING_PROGRAM.captures_iter(lines).next()?;
    let program = &lines[found.iter().skip(1).flatten().next()?.range()];
    let mut words = command.split(|c: char| c.is_whitespace() || ";&|()".contains(c));
    fault(
        format!("The program `{}` is not on PATH.", text::clip(program, 100)),
        words.any(|word| word == program),
    )
}

fn denied_write(command: &str, lines: &str) -> Option<MachineFault> {
    let mut denials = lines.lines().filter(|line| DENIAL.is_match(*line));
    // A shell begins the line with its own path.
    let path = denials.find_map(|line| {
        let paths = ABSOLUTE_PATH.captures_iter(line);
        let paths = paths.filter_map(|found| found.get_group(1));
        Some(&line[paths.filter(|path| path.start > 0).last()?.range()])
    })?;
    fault(
        "It was denied a path outside the worktree.",
        command.contains(path),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(command: &str, status: i32, lines: &str) -> String {
        let failed = Failed {
            command,
            status: Some(status),
            lines,
            low_disk: None,
        };
        match find(failed, &Recipes::default()) {
            Some(fault) if fault.is_certain => format!("certain: {}", fault.cause),
            Some(fault) => format!("likely: {}", fault.cause),
            None => "none".into(),
        }
    }

    #[test]
    fn the_machines_faults_are_told_by_how_tools_word_them() {
        for (command, status, lines, start) in [
            (
                "jq . a",
                127,
                "/bin/sh: 1: jq: not found",
                "certain: The program `jq`",
            ),
            (
                "./ci",
                127,
                "./ci: line 3: g++: command not found",
                "likely: The program `g++`",
            ),
            (
                "make",
                2,
                "make: protoc: No such file or directory",
                "likely: The program `protoc`",
            ),
            (
                "./t",
                127,
                "/usr/bin/env: ‘node’: No such file or directory",
                "likely: The program `node`",
            ),
            (
                "touch /opt/x",
                1,
                "touch: cannot touch '/opt/x': Permission denied",
                "certain: It was denied",
            ),
            (
                "pytest",
                1,
                "PermissionError: [Errno 13] Permission denied: '/var/db'",
                "likely: It was denied",
            ),
            ("make", 137, "", "certain: It was killed"),
            ("timeout -s KILL 9 make", 137, "", "likely: It was killed"),
            (
                "/opt/jq .",
                127,
                "sh: 1: /opt/jq: not found",
                "certain: The program",
            ),
            (
                "cargo test",
                101,
                "rustc (signal: 9, SIGKILL: kill)",
                "certain: It was killed",
            ),
            (
                "make",
                2,
                "write error: No space left on device",
                "likely: A disk is full",
            ),
            (
                "cargo test",
                101,
                "failed to download x\nCould not resolve host: mirror",
                "certain: A",
            ),
        ] {
            let found = found(command, status, lines);
            assert!(found.starts_with(start), "{lines}: {found}");
        }
    }

    #[test]
    fn a_fault_of_the_code_is_not_the_machines_for_its_words() {
        for (status, lines) in [
            (127, "/bin/sh: 1: ./new.sh: not found"),
            (126, "/bin/sh: 1: ./new.sh: Permission denied"),
            (1, "grep: a.txt: No such file or directory"),
            (1, "FAIL: expected permission denied, got ok"),
            (1, "Error: connect ECONNREFUSED 127.0.0.1:3000"),
            (1, "error: user 7 was not found"),
            (1, "Error: test: not found"),
            (1, "app.js:12: test: not found"),
        ] {
            assert_eq!(found("npm test", status, lines), "none", "{lines}");
        }
    }
}
