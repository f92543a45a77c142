//! Identifiers, each a type of its own.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

macro_rules! serial {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

serial! {
    /// A task's place in this journal. Ids can be reused and keys can't; a dependency has a lower key.
    TaskKey
}
serial! {
    /// A batch's place in this journal.
    BatchId
}
serial! {
    /// A model call, from its reservation to its charge.
    CallId
}

/// A full git object id.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Oid(pub String);

impl Oid {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn short(&self) -> &str {
        self.0.get(..8).unwrap_or(&self.0)
    }
}

impl fmt::Display for Oid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// SHA-256 in hexadecimal.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The id, the start of the hash and the branch in `ID@HASH:BRANCH`. Those that are left out are empty.
pub fn split_name(name: &str) -> (&str, &str, &str) {
    let (id, which) = name.split_once('@').unwrap_or((name, ""));
    let (hash, branch) = which.split_once(':').unwrap_or((which, ""));
    (id, hash, branch)
}
