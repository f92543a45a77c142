//! Gathers what a turn opens with from its worktree: the packet, its images, and the house rules.

use std::path::Path;

use super::Briefing;
use crate::agent::{Handouts, NamedFolders, Worktree, house_rules};
use crate::config::Profile;
use crate::error::Result;
use crate::git;
use crate::worker::packet::{self, Brief};
use crate::workspace::Workspace;

pub struct Opening {
    pub packet: String,
    pub handouts: Handouts,
}

/// `profile` is `None` for a `run` command, which gets no house rules.
pub async fn gather(
    workspace: &Workspace,
    briefing: &Briefing,
    root: &Path,
    profile: Option<&Profile>,
) -> Result<Opening> {
    let config = &workspace.context.config;
    let mut handouts = Handouts {
        folders: NamedFolders::new(config, workspace.pool.attachments()),
        ..Handouts::default()
    };
    let mut nested_rules = Vec::new();
    if let Some(profile) = profile {
        let files = rules_files(workspace, root).await?;
        let worktree = Worktree::new(root, &briefing.archive)?;
        handouts.preface = house_rules::preface(&worktree, &handouts.folders, profile);
        nested_rules = house_rules::nested(&worktree, &files, &briefing.scope, profile);
    }

    let rendered = packet::render(&Brief {
        packet: &briefing.packet,
        write: briefing.scope.entries(),
        shared: briefing.gate.shared.entries(),
        protect: briefing.gate.protect.entries(),
        checks: &briefing.checks,
        rules: &briefing.rules,
        nested_rules: &nested_rules,
        earlier: &briefing.earlier,
        plan_goal: briefing.plan_goal.as_deref(),
        debt_rows: &briefing.debt_rows,
        worktree: root,
        left_out: &workspace.context.repo.pool_tree(root).left_out(),
        archive: &briefing.archive,
        named: &handouts.folders,
        profile,
        folder: &config.folder,
    })?;
    handouts.opening_images = rendered.images;
    Ok(Opening {
        packet: rendered.text,
        handouts,
    })
}

async fn rules_files(workspace: &Workspace, root: &Path) -> Result<Vec<String>> {
    let tree = workspace.context.repo.pool_tree(root);
    let patterns = house_rules::FILES.map(|name| format!(":(glob)**/{name}"));
    let listed = tree
        .git(["ls-files", "-z", "--"])
        .args(patterns)
        .bytes()
        .await?;
    Ok(git::fields(&listed).map(git::lossy).collect())
}
