//! Taking a slice back. The revert is a task like any other: checked on the tip, and landed as one commit.

use std::sync::Arc;

use super::Engine;
use crate::context::BatchContext;
use crate::error::Result;
use crate::intake::revert::RevertTarget;
use crate::link::frame::Receipt;
use crate::plan::batch::By;

impl Engine {
    pub(super) async fn revert(
        self: &Arc<Self>,
        site: &BatchContext,
        by: By,
        name: &str,
    ) -> Result<Receipt> {
        let target = self.read(|core| RevertTarget::look(&core.state, name));
        let revert = target.propose(&site.repo, site.config.clone()).await?;
        let mut receipt = self.change(|core| core.propose(site, by, revert.proposal))?;
        receipt.text = revert.sentence;
        Ok(receipt)
    }
}
