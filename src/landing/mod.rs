//! Builds slices and moves the user's branch, always on this machine: the gate, hooks, signing and the fast-forward.
//!
//! Any step may be cut short by a kill and run again. A slice that is on the branch already is never landed twice.

mod body;
mod build;
mod checkout;
mod commit;
mod forward;
mod hooks;
mod merge;
mod message;
pub mod mover;
mod recovery;
mod refusals;
mod state;
mod subjects;
mod tracking;
mod undo;

pub use build::{SliceSource, build};
pub use checkout::CheckoutSnapshot;
pub use commit::{Draft, commit};
pub use forward::{Branch, Landing, SliceName};
pub use merge::{revert_onto, work_onto};
pub use message::Message;
pub use recovery::recover;
pub use state::LandingState;
pub use tracking::{Tracked, debt_rows};
