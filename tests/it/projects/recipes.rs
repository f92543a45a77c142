//! `fanout init` covers each ecosystem and every member of a workspace.
