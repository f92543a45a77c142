//! git, its filters and its hooks behave in a worktree as in the checkout.

mod filters;
mod hooks;
mod messages;
mod worktree_git;

use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::Project;

const UNCONFINED: &str = "[sandbox]\nmode = 'off'\n";

fn with_config(config: &str, files: &[(&str, &str)]) -> Project {
    Project::with(&[&[("fanout.toml", config)], files].concat())
}

/// The user's config, hooks, tags, stash and other branches.
fn users_repository(project: &Project) -> String {
    let refs = "git for-each-ref | grep -v 'refs/heads/main$\\|fanout'";
    let look = format!("cat .git/config; ls .git/hooks; cat .git/hooks/*; {refs}");
    project.sh(&look).stdout
}

fn subject(project: &Project) -> String {
    project.git(&["log", "-1", "--format=%s"])
}

fn last_changed(project: &Project) -> String {
    project.git(&["diff", "--name-only", "HEAD~", "HEAD"])
}

/// A model that writes one file in two calls, and the plan of its task `a`.
fn model_writing(
    project: &Project,
    path: &'static str,
    content: &'static str,
) -> (ModelServer, String) {
    let server = ModelServer::start(move |request| match request.step {
        0 => Reply::write(path, content),
        _ => Reply::text("Done."),
    });
    project.user_config(&server.config("openai-chat", &["worker"]));
    let plan = format!("verify = 'true'\n[[task]]\nid = 'a'\ngoal = 'Do a'\nwrite = '{path}'\n");
    (server, plan)
}
