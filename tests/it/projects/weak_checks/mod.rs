//! Checks that can't fail, and slices that would land green on something other than their own merit.

mod broken_sources;
mod hidden_status;
mod ignored_files;
mod judges;
mod links;
