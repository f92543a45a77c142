//! `doctor --checks`: the config's `setup` and checks, run once on the branch's tip, as they would be for a slice.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::Engine;
use super::commands::said;
use super::jobs::check_unplanned;
use crate::error::{Error, Result};
use crate::link::frame::{Hello, Receipt};
use crate::plan::batch::By;
use crate::plan::slice::Fault;
use crate::store::trust;
use crate::text;
use crate::workspace::{Owner, Workspace};

impl Engine {
    pub(super) async fn try_checks(
        self: &Arc<Self>,
        hello: &Hello,
        by: By,
        cancel: CancellationToken,
    ) -> Result<Receipt> {
        if self.read(|core| core.state.paused) {
            return Err(Error::refused("all work is paused").hint("Run `fanout resume` first."));
        }
        let site = self.site(hello).await?;
        crate::confinement::check(&site.config)?;
        let needs_operator = site.config.settings.approval.require_operator;
        if let Some(own) =
            trust::untrusted(&self.layout, &site.config).filter(|_| by != By::Yes || needs_operator)
        {
            let error = Error::refused(format!(
                "these commands are not trusted yet: {}",
                text::some_of(own.commands, 20)
            ));
            let hint = if needs_operator {
                "Approving a batch trusts them."
            } else {
                "Add --yes to run them this once."
            };
            return Err(error.hint(hint));
        }
        let (_, tip) = site.repo.target(site.config.target.as_deref()).await?;
        let workspace = Workspace {
            cancel,
            ..Workspace::new(&site, &self.pool, Owner::named("doctor"))
        };
        let folder = workspace.open_folder()?;
        let checked = check_unplanned(&workspace, &tip).await;
        if site.config.settings.verify.is_empty() {
            return match checked.fault {
                Some(Fault::Broken(why)) => Err(Error::new(why)),
                _ => Ok(said(format!(
                    "`setup` passes on {} in a worktree",
                    tip.short()
                ))),
            };
        }

        let seconds = checked.runs.iter().map(|run| run.millis).sum::<u64>() as f64 / 1e3;
        let why = match checked.fault {
            None => {
                return Ok(said(format!(
                    "they pass on {} in a worktree, in {seconds:.1} s",
                    tip.short()
                )));
            }
            Some(Fault::Red {
                command,
                how,
                lines,
                ..
            }) => format!("`{}` {how}\n{lines}", text::visible(&command)),
            Some(Fault::Broken(why)) => why,
            Some(other) => format!("{other:?}"),
        };
        Err(Error::new(why)
            .hint(format!("A worktree has only committed files, what `setup` makes and what .worktreeinclude lists. The logs are in {}.", folder.display())))
    }
}
