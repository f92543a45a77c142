//! What Codex used. A report that lacks a count, or a reply with no report, is charged as unknown and never as free.

use super::messages::{Counts, TokenUsage};
use crate::agent::PaneEvent;
use crate::plan::money::Tokens;
use crate::worker::outside::turn::Turn;

/// The thread's total is repeated on resuming, so only its growth is charged.
pub async fn charge_thread(usage: &TokenUsage, model: &str, turn: &mut Turn<'_>) {
    let last = reported(&usage.last);
    if let Some(window) = usage.model_context_window {
        turn.host.show(PaneEvent::Context(last.total(), window));
    }

    let before = turn.session.get(|memory| memory.tokens);
    let total = if is_whole(&usage.total) {
        reported(&usage.total)
    } else {
        before.zip(last, u64::saturating_add)
    };
    turn.session.update(|memory| memory.tokens = total);

    // A total that has fallen was started again.
    if is_whole(&usage.total) && total.total() >= before.total() {
        let growth = total.zip(before, u64::saturating_sub);
        turn.charge(turn.priced(model, growth)).await;
    } else {
        charge_call(&usage.last, model, turn).await;
    }
}

pub async fn charge_call(counts: &Counts, model: &str, turn: &mut Turn<'_>) {
    let mut usage = turn.priced(model, reported(counts));
    if !is_whole(counts) {
        usage += turn.uncounted();
    }
    turn.charge(usage).await;
}

fn is_whole(counts: &Counts) -> bool {
    counts.input_tokens.is_some() && counts.output_tokens.is_some()
}

fn reported(counts: &Counts) -> Tokens {
    let prompt = counts.input_tokens.unwrap_or(0);
    let cache_read = counts.cached_input_tokens.unwrap_or(0);
    let cache_write = counts.cache_write_input_tokens.unwrap_or(0);
    Tokens {
        input: prompt
            .saturating_sub(cache_read)
            .saturating_sub(cache_write),
        cache_read,
        cache_write,
        output: counts.output_tokens.unwrap_or(0),
    }
}
