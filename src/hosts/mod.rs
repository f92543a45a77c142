//! Runs jobs on other machines. A launcher starts one runner on each, which speaks on standard input and output and
//! has an executor and a pool of its own.
//!
//! No file system, port or forge is shared. Nothing that a host sends is taken on its word: a verdict must be of the
//! commit that was asked about, and work is screened and committed anew here.

mod examine;
mod files;
mod job;
mod launch;
mod link;
mod outbound;
pub mod protocol;
pub mod runner;
mod taking;
pub mod wire;

pub use examine::{Examined, examine};
pub use job::RemoteJob;
pub use link::{Link, Links};

use crate::sync::lock;
