//! Who descends from whom.

/// The parent of a live process.
#[cfg(target_os = "linux")]
pub fn parent(pid: i32) -> Option<i32> {
    // The name in parentheses may hold anything, so fields are counted from its end.
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat)
        .rsplit_once(") ")?
        .1
        .split(' ')
        .nth(1)?
        .parse()
        .ok()
}

#[cfg(not(target_os = "linux"))]
pub fn parent(pid: i32) -> Option<i32> {
    table()
        .into_iter()
        .find(|(child, _)| *child == pid)
        .map(|(_, parent)| parent)
}

/// Every process with its parent.
#[cfg(target_os = "linux")]
fn table() -> Vec<(i32, i32)> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter_map(|pid| Some((pid, parent(pid)?))).collect()
}

#[cfg(not(target_os = "linux"))]
fn table() -> Vec<(i32, i32)> {
    use std::process::{Command, Stdio};
    let Ok(mut ps) = Command::new("/bin/ps")
        .args(["-axo", "pid=,ppid="])
        .stdout(Stdio::piped())
        .spawn()
    else {
        return Vec::new();
    };
    let listing = ps
        .stdout
        .take()
        .and_then(|output| std::io::read_to_string(output).ok())
        .unwrap_or_default();
    // A supervisor's other thread waits for any child, and may have taken this one.
    let _ = ps.wait();
    let pair = |line: &str| {
        let mut numbers = line.split_whitespace().map_while(|word| word.parse().ok());
        Some((numbers.next()?, numbers.next()?))
    };
    listing.lines().filter_map(pair).collect()
}

/// Parents come before their children.
pub fn descendants(root: i32) -> Vec<i32> {
    let table = table();
    let (mut found, mut next) = (vec![root], 0);
    while let Some(&ancestor) = found.get(next) {
        found.extend(
            table
                .iter()
                .filter(|(pid, parent)| *parent == ancestor && *pid != root)
                .map(|(pid, _)| pid),
        );
        next += 1;
    }
    found.split_off(1)
}

pub fn descends_from(pid: i32, ancestor: i32) -> bool {
    std::iter::successors(parent(pid), |pid| parent(*pid))
        .take(512)
        .any(|pid| pid == ancestor)
}
