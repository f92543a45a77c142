//! What no input to the real binary should be able to cause: a panic.

use std::sync::Arc;

use super::jobs::{self, JobInput};
use super::{EngineHandle, lifecycle, own_thread};
use crate::context::BatchContext;
use crate::git::Repo;
use crate::plan::batch::{By, Header};
use crate::plan::decide::{Entry, Input, Proposal};
use crate::plan::packet::Packet;
use crate::plan::state::State;
use crate::plan::task::{Phase, Spec};
use crate::process::Env;
use crate::store::layout::Layout;
use crate::workspace::{Workspace, Worktree};

/// An engine whose tasks `a` and `b` are working. Their batch has no context, so the loop starts no job itself.
async fn engine_at_work(folder: &tempfile::TempDir) -> (EngineHandle, BatchContext) {
    let env = Env::default()
        .with("PATH", std::env::var_os("PATH").unwrap())
        .with("HOME", folder.path())
        .with("GIT_CONFIG_NOSYSTEM", "1");
    let script = "git init -q -b main repo && git -C repo -c user.name=A -c user.email=a@b commit -q --allow-empty -m A";
    let mut shell = std::process::Command::new("/bin/sh");
    shell
        .args(["-c", script])
        .current_dir(folder)
        .env_clear()
        .envs(env.iter());
    assert!(shell.status().unwrap().success());

    let repo = Repo::discover(&folder.path().join("repo"), &env)
        .await
        .unwrap();
    let context = BatchContext::new(&repo, Arc::default(), env);
    let engine = lifecycle::open(Layout::new(&repo.common), &context)
        .await
        .unwrap();
    let entry = |id: &str| {
        let packet = Packet {
            id: id.into(),
            write: [id].into_iter().collect(),
            ..Packet::default()
        };
        Entry {
            spec: Spec {
                hash: packet.hash(),
                packet,
                ..Spec::default()
            },
            ..Entry::default()
        }
    };
    let (branch, base) = repo.target(None).await.unwrap();
    let proposal = Proposal {
        header: Header {
            branch,
            base,
            ..Header::default()
        },
        entries: vec![entry("a"), entry("b")],
        ..Proposal::default()
    };
    engine
        .decide(Input::Propose(By::Yes, Box::new(proposal)))
        .await
        .unwrap();
    (engine, context)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_in_a_job_fails_its_task_alone_and_keeps_its_work() {
    let folder = tempfile::tempdir().unwrap();
    let (engine, context) = engine_at_work(&folder).await;
    let input = engine
        .read(|state| JobInput::new(state, state.find("a").unwrap()))
        .await;
    let workspace = Workspace::new(&context, &engine.pool, jobs::owner(&input.task));
    let job = async move {
        let tip = workspace.context.repo.tip("main").await.unwrap().unwrap();
        let worktree = Worktree::for_writing(&workspace, &tip, None, None)
            .await
            .unwrap();
        std::fs::write(worktree.path().join("a"), "begun").unwrap();
        panic!("out of range");
    };
    jobs::supervise(
        engine.clone(),
        context.clone(),
        Arc::new(input),
        Box::pin(job),
    )
    .await;

    let state = engine.read(State::clone).await;
    let failed = state.find("a").unwrap();
    assert!(
        matches!(&failed.phase, Phase::Failed { reason, .. } if reason.contains("bug of its own: out of range")),
        "{:?}",
        failed.phase
    );
    let saved = context
        .repo
        .file(&failed.work.as_ref().unwrap().commit, "a")
        .await;
    assert_eq!(saved, Ok(Some(b"begun".to_vec())));
    assert_eq!(state.find("b").unwrap().phase, Phase::Working);
    engine.until_true(|owner| !owner.is_publishing()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_in_a_look_at_the_plan_fails_only_whoever_looked() {
    let folder = tempfile::tempdir().unwrap();
    let (engine, _) = engine_at_work(&folder).await;
    let looker = engine.clone();
    let looked =
        own_thread::run(async move { looker.read(|state| state.find("c").unwrap().key).await });

    assert!(
        looked
            .await
            .unwrap_err()
            .message
            .contains("a bug of its own")
    );
    assert_eq!(engine.read(|state| state.open.len()).await, 2);
    engine.until_true(|owner| !owner.is_publishing()).await;
}
