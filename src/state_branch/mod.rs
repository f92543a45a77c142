//! What travels with a clone: every plan, on the branch `fanout/state`, and the texts that hand one over.
//!
//! The branch only ever gains commits, and its copies are merged task by task. Whatever it says of a slice yields to
//! the trailers on the target branch. Its content may have been written by anyone who can push.

mod branch;
mod claims;
mod export;
pub mod handoff;
mod history;
mod page;
mod plan;
pub mod pull_request;
mod record;
mod redactions;
pub mod remote;
mod report;
mod saved_work;
mod verdict;
mod writer;

pub use branch::{StateBranch, check_usable};
pub use claims::{Claims, claimed_batch};
pub use export::{JournalExport, began};
pub use history::History;
pub use plan::Plan;
pub use record::{Origin, Record};
pub use report::{PlanReport, as_in_git};
pub use verdict::{Undone, Verdict};
pub use writer::StateWriter;
