//! Tells of the files that a plan's scopes probably miss, where no card does. The work does not wait for the search.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::print;
use crate::config::Config;
use crate::git::Repo;
use crate::intake::missed::Search;
use crate::plan::missed;
use crate::plan::task::Task;
use crate::process::own_thread;

/// For so long, work that has just begun has the cores to itself.
const HEAD_START: Duration = Duration::from_millis(500);

/// Prints them shortly, for those of the `open` tasks that are new. Awaiting the result has it done at once.
pub fn print_soon(
    repo: &Repo,
    config: Arc<Config>,
    search: Search,
    open: &[&Task],
) -> impl Future<Output = ()> + use<> {
    let new = open.iter().filter(|task| !task.approved);
    let ids: BTreeSet<_> = new.map(|task| task.id().to_owned()).collect();
    let hurry = CancellationToken::new();
    let (repo, hurried) = (repo.clone(), hurry.clone());
    let printing = own_thread::run(async move {
        let _ = tokio::time::timeout(HEAD_START, hurried.cancelled()).await;
        let mut files = search.run(&repo, &config).await;
        files.retain(|file| ids.contains(&file.task));
        print::warnings(missed::warnings(&files));
    });

    async move {
        hurry.cancel();
        let _ = printing.await;
    }
}
