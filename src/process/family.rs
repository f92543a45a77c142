//! Who descends from whom.

/// Far more generations than any real family has. Ids that are reused meanwhile could make a ring.
const MOST_ANCESTORS: usize = 512;

struct Process {
    id: i32,
    parent: i32,
}

/// The parent of a live process.
#[cfg(target_os = "linux")]
pub fn parent(pid: i32) -> Option<i32> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The name in parentheses may hold anything, so fields are counted from its end.
    let (_, after_name) = stat.rsplit_once(") ")?;
    after_name.split(' ').nth(1)?.parse().ok()
}

#[cfg(not(target_os = "linux"))]
pub fn parent(pid: i32) -> Option<i32> {
    let process = table().into_iter().find(|process| process.id == pid)?;
    Some(process.parent)
}

/// Empty if the process has gone.
#[cfg(target_os = "linux")]
pub(super) fn command_line(pid: i32) -> String {
    let arguments = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let line = String::from_utf8_lossy(&arguments).replace('\0', " ");
    line.trim().to_owned()
}

#[cfg(not(target_os = "linux"))]
pub(super) fn command_line(pid: i32) -> String {
    let line = ps(&["-o", "command=", "-p", &pid.to_string()]);
    line.unwrap_or_default().trim().to_owned()
}

#[cfg(target_os = "linux")]
fn table() -> Vec<Process> {
    let mut table = Vec::new();
    let Ok(entries) = std::fs::read_dir("/proc") else {
        return table;
    };
    for entry in entries.flatten() {
        if let Ok(id) = entry.file_name().to_string_lossy().parse()
            && let Some(parent) = parent(id)
        {
            table.push(Process { id, parent });
        }
    }
    table
}

#[cfg(not(target_os = "linux"))]
fn table() -> Vec<Process> {
    let process = |line: &str| {
        let mut numbers = line.split_whitespace();
        Some(Process {
            id: numbers.next()?.parse().ok()?,
            parent: numbers.next()?.parse().ok()?,
        })
    };
    let listing = ps(&["-axo", "pid=,ppid="]).unwrap_or_default();
    listing.lines().filter_map(process).collect()
}

#[cfg(not(target_os = "linux"))]
fn ps(args: &[&str]) -> Option<String> {
    let mut ps = std::process::Command::new("/bin/ps")
        .args(args)
        .stdout(std::process::Stdio::piped())
        .spawn()
        .ok()?;
    let listing = ps.stdout.take().map(std::io::read_to_string);
    // A supervisor's other thread waits for any child, and may have taken this one.
    let _ = ps.wait();
    listing?.ok()
}

pub(super) fn children(parent: i32) -> Vec<i32> {
    let mut table = table();
    table.retain(|process| process.parent == parent);
    table.iter().map(|process| process.id).collect()
}

/// Parents come before their children.
pub fn descendants(root: i32) -> Vec<i32> {
    let table = table();
    let mut found = vec![root];
    let mut next = 0;
    while let Some(&ancestor) = found.get(next) {
        for process in &table {
            if process.parent == ancestor && process.id != root {
                found.push(process.id);
            }
        }
        next += 1;
    }
    found.split_off(1)
}

pub fn descends_from(pid: i32, ancestor: i32) -> bool {
    std::iter::successors(parent(pid), |pid| parent(*pid))
        .take(MOST_ANCESTORS)
        .any(|pid| pid == ancestor)
}
