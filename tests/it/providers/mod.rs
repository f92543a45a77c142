//! The built-in model clients against providers as they really behave.

mod doctor;
mod endings;
mod money;
mod networks;
mod random_runs;
mod retries;
mod shapes;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::model_server::{ModelServer, Reply, Request};
use crate::support::project::Ran;
use crate::support::scene::Scene;

/// A worker whose task is `src/a` and then `src/b`, while the check looks only at the first.
fn writes_two_files(request: &Request) -> Reply {
    match written(request) {
        0 => Reply::write("src/a", "ok"),
        1 => Reply::write("src/b", "ok"),
        _ => Reply::text("Done"),
    }
}

fn written(request: &Request) -> usize {
    let results = request.results.iter();
    results.filter(|result| result.starts_with("Wrote")).count()
}

/// The same, with these replies between its two writes.
fn interrupted_by(
    replies: impl IntoIterator<Item = Reply>,
) -> impl Fn(&Request) -> Reply + Send + Sync + 'static {
    let replies: Vec<_> = replies.into_iter().collect();
    let given = AtomicUsize::new(0);
    move |request| {
        if written(request) == 1
            && let Some(reply) = replies.get(given.fetch_add(1, SeqCst))
        {
            return reply.clone();
        }
        writes_two_files(request)
    }
}

#[track_caller]
fn assert_landed_whole(scene: &Scene, report: Ran) {
    let report = report.expect(&["landed"]);
    assert_eq!(report.task("a")["attempts"], 1, "{report}");
    assert_eq!(scene.git(&["ls-files", "src"]), "src/a\nsrc/b", "{report}");
}

/// `ModelServer::config` with no prices.
fn unpriced(server: &ModelServer, api: &str, roles: &[&str]) -> String {
    let config = server.config(api, roles);
    let lines = config.lines().filter(|line| !line.starts_with("price"));
    lines.map(|line| format!("{line}\n")).collect()
}
