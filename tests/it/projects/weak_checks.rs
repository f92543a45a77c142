//! Checks that can't fail, and slices that would get past them, are named.
