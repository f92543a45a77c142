//! git, its filters and its hooks behave in a worktree as in the checkout.
