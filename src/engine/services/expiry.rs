//! Deletes the transcripts, logs and attachments that nothing has touched for `keep_days`, but none of open or unlanded work.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::agent::{ATTACHMENT, split_range};
use crate::engine::{EngineHandle, lock};
use crate::plan::task::Task;
use crate::store;

pub async fn expire(engine: EngineHandle, days: u64) {
    let age = Duration::from_secs(days.saturating_mul(24 * 60 * 60));
    let Some(cutoff) = SystemTime::now().checked_sub(age) else {
        return;
    };
    let is_old = |folder: &Path| {
        folder
            .metadata()
            .and_then(|found| found.modified())
            .is_ok_and(|at| at <= cutoff)
    };

    let mut folders = store::entries(&engine.home.tasks());
    folders.extend(store::entries(&engine.home.threads()));
    folders.extend(store::entries(&engine.home.attachments()));
    folders.retain(|folder| is_old(folder));
    if folders.is_empty() {
        return;
    }

    let home = engine.home.clone();
    let kept: BTreeSet<_> = engine
        .look(move |owner| {
            let tasks = owner
                .state()
                .tasks
                .values()
                .filter(|task| is_unfinished(task));
            let mut kept = BTreeSet::from_iter(owner.coordinator().folders().cloned());
            for task in tasks {
                kept.insert(home.task(task));
                let entries = task.spec.packet.read.iter();
                let attached =
                    entries.filter_map(|entry| split_range(entry).0.strip_prefix(ATTACHMENT));
                kept.extend(attached.map(|name| home.attachments().join(name)));
            }
            kept
        })
        .await;
    for folder in folders.iter().filter(|folder| !kept.contains(*folder)) {
        // A task may be retried meanwhile. Its job renews the folder's time under the same lock.
        let _not_in_use = lock(&engine.task_folders);
        if is_old(folder) {
            store::remove(folder);
        }
    }
}

fn is_unfinished(task: &Task) -> bool {
    !task.phase.is_settled() || task.work.is_some() && !task.phase.is_success()
}
