//! The mover as a process. Neither a signal nor the engine's death ends it halfway: they only cut hooks short.

use std::ffi::OsString;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Order;
use super::steps::Steps;
use crate::error::{Context, Result};
use crate::git::Repo;
use crate::process::{self, Env, Patience};

const LOOK_FOR_ENGINE: Duration = Duration::from_millis(500);

pub fn main(mut args: impl Iterator<Item = OsString>) -> ! {
    let path = PathBuf::from(args.next().unwrap_or_default());
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let ran = runtime.context("start a runtime");
    if let Err(error) = ran.and_then(|runtime| runtime.block_on(run(&path))) {
        report(&super::Report::Failed(error));
        std::process::exit(1);
    }
    std::process::exit(0)
}

async fn run(path: &Path) -> Result<()> {
    let order = std::fs::read(path).context("read the landing's order")?;
    let order: Order = serde_json::from_slice(&order).context("read the landing's order")?;
    if let Ok(lock) = std::io::stdin().as_fd().try_clone_to_owned() {
        process::share_lock(lock.into());
    }

    let patience = Patience {
        limit: order.limit,
        hurry: hurry_without(order.engine)?,
    };
    let steps = Steps {
        repo: Repo::known(order.checkout, order.common, Env::current(), patience),
        step: order.step,
        folder: path.parent().unwrap_or(path).to_owned(),
    };
    let warnings = steps.run(|outcome| report(&outcome)).await;
    report(&warnings);
    Ok(())
}

/// Cancelled on SIGTERM, or when this engine has died.
fn hurry_without(engine: u32) -> Result<CancellationToken> {
    let mut signals = signal(SignalKind::terminate()).context("listen for signals")?;
    let hurry = CancellationToken::new();
    let cancel = hurry.clone();
    tokio::spawn(async move {
        let orphaned = async {
            while std::os::unix::process::parent_id() == engine {
                tokio::time::sleep(LOOK_FOR_ENGINE).await;
            }
        };
        tokio::select! {
            _ = signals.recv() => {}
            () = orphaned => {}
        }
        cancel.cancel();
    });
    Ok(hurry)
}

/// The engine may be gone, and then nobody reads it.
fn report(what: &impl Serialize) {
    if let Ok(line) = serde_json::to_string(what) {
        let _ = writeln!(std::io::stdout(), "{line}");
    }
}
