//! Real tools work in the sandbox, and leave the user's own environment alone.
