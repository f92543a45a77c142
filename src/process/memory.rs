//! How much memory new work could use.

use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_secs(2);

/// Tells `report` whenever less than `least_mb` comes to be free, or ceases to be.
pub async fn watch(least_mb: u64, mut was_short: bool, report: impl Fn(bool)) {
    while let Some(free) = free_mb() {
        let is_short = free < least_mb;
        if std::mem::replace(&mut was_short, is_short) != is_short {
            report(is_short);
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// The least that the machine and this process's control groups have left. `None` where the system doesn't say.
#[cfg(target_os = "linux")]
pub fn free_mb() -> Option<u64> {
    use std::fs::read_to_string;
    use std::path::Path;

    let field = |text: &str, name: &str| -> Option<u64> {
        let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
        rest.split_whitespace().next()?.parse().ok()
    };
    let machine = field(&read_to_string("/proc/meminfo").ok()?, "MemAvailable:")? << 10;

    // A container or a Slurm job is killed at its own limit. Its cache of files would be given up first.
    let left_in = |group: &Path| {
        let read = |name| read_to_string(group.join(name)).ok();
        let limit = field(&read("memory.max")?, "")?;
        let used = field(&read("memory.current")?, "")?;
        let cached = field(&read("memory.stat")?, "file ")?;
        Some(limit.saturating_sub(used.saturating_sub(cached)))
    };
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/"));
    let own = Path::new("/sys/fs/cgroup").join(own.unwrap_or_default());
    let least = own.ancestors().filter_map(left_in).fold(machine, u64::min);
    Some(least >> 20)
}

#[cfg(not(target_os = "linux"))]
pub fn free_mb() -> Option<u64> {
    None
}
