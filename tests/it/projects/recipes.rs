//! Recipes, and what `init` makes of a project with them.

mod overriding;
