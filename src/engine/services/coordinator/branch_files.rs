//! Where a coordinator reads: the user's checkout, or a worktree if that does not hold its thread's branch.

use std::path::Path;

use crate::confinement;
use crate::error::Result;
use crate::plan::settings::Role;
use crate::process::Launcher;
use crate::store::home::Home;
use crate::workspace::{Access, Lease, Purpose, Workspace, reset};

pub struct BranchFiles {
    pub launcher: Launcher,
    /// What the coordinator must be told of them.
    pub remark: Option<String>,
    _lease: Option<Lease>,
}

impl BranchFiles {
    pub async fn open(
        workspace: &Workspace,
        branch: &str,
        home: &Home,
        conversation: &Path,
    ) -> Result<Self> {
        let context = &workspace.context;
        let repo = &context.repo;
        let report = workspace.denial_reporter();
        let checkout = Self {
            launcher: confinement::reader(context, home, conversation, report).await?,
            remark: None,
            _lease: None,
        };
        if repo.head().await.as_deref() == Some(branch) {
            return Ok(checkout);
        }
        // A branch that has yet to be made starts from the checkout's commit.
        let Ok(Some(tip)) = repo.tip(branch).await else {
            return Ok(checkout);
        };

        // An outside agent finds its conversation by its folder, so that must stay the same.
        let profile = context.config.role(Role::Coordinator);
        if !profile.is_some_and(|profile| profile.is_built_in()) {
            let remark = format!(
                "This thread's branch is {branch}, at {}. The files here are another branch's, so read those that may differ with shell.",
                tip.short()
            );
            return Ok(Self {
                remark: Some(remark),
                ..checkout
            });
        }

        context.read_included(&tip).await?;
        let mut lease = workspace.lease(Purpose::Work);
        reset(workspace, &mut lease, &tip).await?;
        let mut launcher = workspace.launcher(&lease, Access::Read).await;
        launcher
            .sandbox
            .change_guards(|guards| guards.show([conversation.to_owned()]));
        Ok(Self {
            launcher,
            remark: None,
            _lease: Some(lease),
        })
    }
}
