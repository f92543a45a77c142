//! A client's checkout, environment and config as they stand now, and what the rules are told of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::Config;
use crate::confinement;
use crate::context::BatchContext;
use crate::engine::server::Client;
use crate::engine::{EngineHandle, lock, redact};
use crate::error::Result;
use crate::git::Repo;
use crate::intake::estimate;
use crate::plan::decide::{AttachContext, ContextOffer, Input, Reply};
use crate::plan::id::TaskKey;
use crate::plan::money::Usage;
use crate::plan::state::State;
use crate::store::trust;

pub async fn read(client: &Client) -> Result<BatchContext> {
    let config = client.config()?;
    *lock(&client.outbox.day_limit) = config.settings.budget.day;
    Ok(BatchContext::new(
        &repo(client).await?,
        Arc::new(config),
        client.hello.env.clone(),
    ))
}

pub async fn repo(client: &Client) -> Result<Repo> {
    let repo = Repo::discover(&client.hello.checkout, &client.hello.env).await?;
    Ok(repo.hurried_by(&client.engine.stopping))
}

/// Sends an input that offers this context. The rules say whether a batch takes it, and so whether its error counts.
pub async fn decide_offering(
    engine: &EngineHandle,
    context: &Result<BatchContext>,
    input: impl FnOnce(ContextOffer) -> Input + Send + 'static,
) -> Result<Reply> {
    let context = match context {
        Ok(context) => context,
        Err(error) => {
            return engine
                .decide(input(ContextOffer::Unreadable(error.clone())))
                .await;
        }
    };
    if let Err(error) = confinement::check(&context.config).await {
        return engine
            .decide_in(Some(context), input(ContextOffer::Forbidden(error)))
            .await;
    }

    let config = context.config.clone();
    let untrusted = trust::untrusted(&engine.layout, &config);
    let secret_values = redact::spelled_out(&config.settings, &context.secrets);
    let with_estimates = move |state: &State| {
        let offer = AttachContext {
            settings: config.settings.clone(),
            untrusted,
            secret_values,
            is_level_given: config.sandbox.is_level_given,
            dearer: dearer(state, &config),
        };
        Ok(input(ContextOffer::Ready(Box::new(offer))))
    };
    engine
        .decide_with(Some(context), with_estimates, |_, reply| reply)
        .await
}

fn dearer(state: &State, config: &Config) -> BTreeMap<TaskKey, Usage> {
    // A large plan has few kinds of task, and a price takes a while to look up.
    let mut by_kind = BTreeMap::new();
    let mut dearer = BTreeMap::new();
    for task in state.open_tasks() {
        let spec = &task.spec;
        let profile = spec.ladder.first().map(|rung| &rung.profile);
        let kind = (profile, &spec.reviewer, spec.packet.size, task.is_explore());
        let now = *by_kind
            .entry(kind)
            .or_insert_with(|| estimate::of(spec, config, state));
        if estimate::is_dearer(&now, &spec.estimate) {
            dearer.insert(task.key, now);
        }
    }
    dearer
}
