//! Text on its way to the screen: styled, wrapped, scrolled and edited by whole characters.

pub mod activity;
pub mod diff;
pub mod editor;
pub mod markdown;
pub mod output;
pub mod pager;
pub mod row;
pub mod stream;
pub mod syntax;
