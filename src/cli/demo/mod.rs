//! `demo`: the whole flow on a sample project. Only the model is played back: the engine, coordinator, workers,
//! worktrees and checks are the real ones. Nothing of the user's is read: no config, no key, no git identity.

mod playback;

use std::path::{Path, PathBuf};

use self::playback::{Playback, Recording};
use super::args::{Follow, Output};
use super::{Exit, RepoContext, has_terminal, print, run};
use crate::error::{Context, Error, Result};
use crate::git::Repo;
use crate::link;
use crate::link::frame::{Command, Hello};
use crate::plan::attempt::Cause;
use crate::process::{self, Env};
use crate::{query, text};

/// All that the demo takes from the user's environment.
const KEPT_VARIABLES: [&str; 11] = [
    "PATH",
    "TMPDIR",
    "TERM",
    "COLORTERM",
    "COLORFGBG",
    "NO_COLOR",
    "LANG",
    "LC_ALL",
    "SHELL",
    "EDITOR",
    "VISUAL",
];
const GIT_CONFIG: &str =
    "[user]\nname = fanout demo\nemail = demo@example.com\n[init]\ndefaultBranch = main\n";

pub async fn run(yes: bool, output: Output) -> Result<Exit> {
    if !yes && !has_terminal() {
        return Err(Error::refused("the demo's TUI needs a terminal")
            .hint("`fanout demo --yes` runs without one."));
    }
    let recording = Recording::embedded()?;
    let request = recording.request.clone();
    let folder = new_folder()?;
    let context = make_project(&folder, &recording).await?;
    let playback = Playback::start(recording, !yes).await?;
    write(
        &folder.join("home/.config/fanout/config.toml"),
        &config(&playback.url),
    )?;

    let exit = if yes {
        let intro = "The model's replies are recorded, and their prices made up: nothing is spent. The rest is real.";
        print::tell(output.json, format!("{intro}\n\n> {request}\n\n"));
        run::ask_in(
            &context,
            request,
            run::Thread::Current,
            Follow {
                yes,
                detach: false,
                output,
            },
        )
        .await
    } else {
        let hello = Hello {
            hosts: true,
            ..context.hello.clone()
        };
        crate::tui::run(
            context.repo.clone(),
            hello,
            Some(Command::Say { text: request }),
        )
        .await
        .map(|()| Exit::Done)
    };

    // The playback ends with this process, so no work may outlive it.
    link::stop_engine(&context.hello).await?;
    let log = context.repo.git(["log", "--format=  %h %s"]).text().await?;
    print::tell(
        output.json,
        format!("\n{}git log:\n{}\n", lessons(&context)?, log.trim_end()),
    );
    let place = context.repo.checkout.display();
    print::tell(
        output.json,
        format!(
            "\nThe project stays in {place}.\nIn a repository of your own: `fanout init`, then `fanout`."
        ),
    );
    exit
}

fn new_folder() -> Result<PathBuf> {
    let folder = tempfile::Builder::new()
        .prefix("fanout-demo-")
        .tempdir()
        .and_then(|folder| folder.keep().canonicalize());
    folder
        .context("make a temporary folder")
        .map_err(|error| error.hint("Set TMPDIR to a folder that you can write."))
}

async fn make_project(folder: &Path, recording: &Recording) -> Result<RepoContext> {
    let home = folder.join("home");
    let checkout = folder.join("timer");
    let theirs = Env::current();
    let env: Env = KEPT_VARIABLES
        .iter()
        .filter_map(|name| Some((name, theirs.get(name)?)))
        .collect();
    let env = env.with("HOME", &home).with("GIT_CONFIG_NOSYSTEM", "1");
    write(&home.join(".gitconfig"), GIT_CONFIG)?;
    for (path, content) in &recording.files {
        write(&checkout.join(path), content)?;
    }

    let init = process::Program::new("git", &checkout, env.clone())
        .args(["init", "--quiet"])
        .output()
        .await;
    init.map_err(|error| error.hint("The demo needs git on PATH."))?;
    let repo = Repo::discover(&checkout, &env).await?;
    repo.git(["add", "--all"]).text().await?;
    repo.git(["commit", "--quiet", "--message", "Start the timer"])
        .text()
        .await?;
    Ok(RepoContext::new(repo, env))
}

fn write(path: &Path, content: &str) -> Result<()> {
    let written = path
        .parent()
        .map_or(Ok(()), std::fs::create_dir_all)
        .and_then(|()| std::fs::write(path, content));
    written.context(format_args!("write {}", path.display()))
}

fn config(url: &str) -> String {
    format!(
        "verify = 'sh test.sh'\n\
         approval.countdown_secs = 30\n\
         provider.recording.base_url = '{url}'\n\
         profile.recorded-planner = {{ provider = 'recording', model = 'recorded', price = {{ input = 3, output = 15 }} }}\n\
         profile.recorded = {{ provider = 'recording', model = 'recorded', price = {{ input = 1, output = 5 }} }}\n\
         roles = {{ coordinator = 'recorded-planner', worker = 'recorded' }}\n"
    )
}

/// What there was to see, told from the journal and the logs, so that it is only said if it happened.
fn lessons(context: &RepoContext) -> Result<String> {
    let state = link::state(&context.layout)?;
    let landed: Vec<_> = state
        .tasks
        .values()
        .filter(|task| task.phase.commit().is_some())
        .collect();
    let mut lessons = Vec::new();
    for (index, task) in landed.iter().enumerate() {
        let id = task.id();
        if let Some(earlier) = landed[..index]
            .iter()
            .find(|earlier| earlier.scope.overlaps(&task.scope))
        {
            let earlier = earlier.id();
            lessons
                .push(format!("An overlap was put in order: {id} waited for {earlier}, and started from its commit."));
        }
        let log = text::plain(&query::log(&context.layout, task, 1 << 20));
        if let Some((before, _)) = log.split_once(" is outside your write scope") {
            let path = before
                .rsplit(char::is_whitespace)
                .next()
                .unwrap_or_default();
            lessons.push(format!(
                "A stray write was refused: {id} tried to change {path}, outside its scope."
            ));
        }
        if task
            .attempts
            .iter()
            .any(|attempt| attempt.cause == Cause::Fix)
        {
            lessons.push(format!(
                "A red check went back to its worker: {id} landed only once it was fixed."
            ));
        }
    }
    if lessons.is_empty() {
        return Ok(String::new());
    }
    Ok(lessons.join("\n") + "\n\n")
}
