//! What follows when a hook refuses a commit. A worker is blamed only for what its files could have caused.

use std::path::Path;

use super::Message;
use super::hooks::{Hooks, Refusal};
use crate::error::Result;
use crate::plan::id::Oid;
use crate::plan::slice::Fault;
use crate::process::End;
use crate::text;
use crate::workspace::{Lease, Workspace};

/// A name that hooks which guard a branch let pass.
const OTHER_BRANCH: &str = "feature/fanout-probe";
const COMMAND_NOT_FOUND: End = End::Exited(127);
const SHOWN_BYTES: usize = 1_000;

/// Finds out why `pre-commit` refuses `tree`, by running it under other circumstances.
pub(super) struct Inquiry<'a> {
    pub workspace: &'a Workspace,
    pub folder: &'a Path,
    pub parent: &'a Oid,
    pub tree: &'a Oid,
}

impl Inquiry<'_> {
    pub async fn fault(&self, lease: &mut Lease, refusal: Refusal) -> Result<Fault> {
        if refusal.was_denied {
            return Ok(denied(self.workspace, &refusal));
        }
        if refusal.has_hung() {
            return Ok(Fault::Hook(refusal.said));
        }

        let workspace = self.workspace;
        let mut elsewhere = workspace.clone();
        elsewhere.owner.branch = Some(OTHER_BRANCH.to_owned());
        workspace.print("Does the hook take this commit on another branch?\n");
        // The second run on the branch itself tells a guard from a flaky hook.
        if self.run(&elsewhere, lease, self.tree).await?.is_none()
            && self.run(workspace, lease, self.tree).await?.is_some()
        {
            return Ok(Fault::Branch(refusal.said));
        }

        let speaks_of_branch = refusal.said.to_lowercase().contains("branch");
        if !speaks_of_branch && refusal.end != COMMAND_NOT_FOUND {
            return Ok(Fault::Hook(refusal.said));
        }
        workspace.print("Does the hook take a commit that changes nothing?\n");
        let with_no_change = self.run(workspace, lease, self.parent).await?;
        Ok(match with_no_change {
            Some(same) if same.said == refusal.said && refusal.end == COMMAND_NOT_FOUND => {
                let mend = "Give worktrees what it lacks with `setup` or .worktreeinclude";
                for_the_user(workspace, "A git hook lacks a program.", mend, &refusal)
            }
            Some(same) if same.said == refusal.said => Fault::Branch(refusal.said),
            _ => Fault::Hook(refusal.said),
        })
    }

    async fn run(
        &self,
        workspace: &Workspace,
        lease: &mut Lease,
        tree: &Oid,
    ) -> Result<Option<Refusal>> {
        let hooks = Hooks::stage(workspace, lease, self.folder, self.parent, tree).await?;
        hooks.run("pre-commit", &[]).await
    }
}

/// The first form of the message that the hooks take, as they leave it.
pub(super) async fn accepted_message(
    workspace: &Workspace,
    hooks: &Hooks<'_>,
    message: &Message,
    parent: &Oid,
    tree: &Oid,
) -> Result<String, Fault> {
    let first = message.first_form(workspace).await?;
    let mut refusal = match hooks.judge(&first.whole).await? {
        Ok(edited) => return Ok(message.as_edited(&edited)?),
        Err(refusal) if refusal.was_denied => return Err(denied(workspace, &refusal)),
        Err(refusal) => refusal,
    };

    if !refusal.has_hung() && first.short != first.whole {
        workspace.print("Trying the message without its body\n");
        match hooks.judge(&first.short).await? {
            Ok(edited) => return Ok(message.as_edited(&edited)?),
            // This one is about the subject alone.
            Err(again) => refusal = again,
        }
    }
    if !refusal.has_hung() {
        for form in message.other_forms(workspace, parent, tree).await? {
            workspace.print(&format!("Trying the subject: {}\n", subject(&form.short)));
            let mut edited = match hooks.judge(&form.short).await? {
                Ok(edited) => edited,
                Err(refusal) if refusal.has_hung() => break,
                Err(_) => continue,
            };
            if form.whole != form.short {
                edited = hooks.judge(&form.whole).await?.unwrap_or(edited);
            }
            return Ok(message.as_edited(&edited)?);
        }
    }
    Err(Fault::Message(format!(
        "For `{}`, {}",
        subject(&first.short),
        text::clip(&refusal.said, SHOWN_BYTES)
    )))
}

fn subject(message: &str) -> &str {
    message.lines().next().unwrap_or_default()
}

fn denied(workspace: &Workspace, refusal: &Refusal) -> Fault {
    let mend = format!(
        "Add the folder that it needs to `sandbox.writable` in {}",
        workspace.context.config.user_file().display()
    );
    for_the_user(workspace, "The sandbox stopped a git hook.", &mend, refusal)
}

fn for_the_user(workspace: &Workspace, what: &str, mend: &str, refusal: &Refusal) -> Fault {
    let then = match &workspace.owner.operand {
        Some(task) => format!(", then run `fanout retry --checks {task}`"),
        None => String::new(),
    };
    let said = text::clip(&refusal.said, SHOWN_BYTES);
    Fault::Broken(format!("{what} {mend}{then}.\n{said}"))
}
