//! A check gives the verdict that a fresh clone would, whatever ran in its worktree before.
