//! Tells a failed download from a fault of the project's.

use std::collections::BTreeSet;

use super::{Recipe, Recipes};
use crate::text;

/// What resolvers and HTTP clients say, in lower case.
const NETWORK_FAILURES: [&str; 17] = [
    "could not resolve host",
    "couldn't resolve host",
    "name or service not known",
    "failure in name resolution",
    "no such host",
    "unknownhostexception",
    "getaddrinfo",
    "dns error",
    "eai_again",
    "enotfound",
    "econnrefused",
    "etimedout",
    "connection refused",
    "connection timed out",
    "failed to establish a new connection",
    "network is unreachable",
    "certificate verify failed",
];

const DOWNLOADS: [&str; 5] = [
    "failed to download",
    "could not transfer artifact",
    "unable to update registry",
    "could not fetch url",
    "no matching distribution",
];

pub fn names_a_network_failure(output: &str) -> bool {
    let output = output.to_lowercase();
    NETWORK_FAILURES.iter().any(|words| output.contains(words))
}

impl Recipes {
    /// Whether the output speaks of a download, so that a network failure in it is not just a test's own.
    pub fn names_a_download(&self, output: &str) -> bool {
        let output = output.to_lowercase();
        let mut hosts = self.each(|recipe| &recipe.registries);
        hosts.any(|host| output.contains(host))
            || DOWNLOADS.iter().any(|words| output.contains(words))
    }

    /// A sentence for a person, if the output of a failed `command` shows that a registry was out of reach.
    pub fn unreachable_registry(&self, command: &str, output: &str) -> Option<String> {
        if !names_a_network_failure(output) {
            return None;
        }
        let output = output.to_lowercase();

        let known = self.each(|recipe| &recipe.registries);
        let named: BTreeSet<_> = known.filter(|host| output.contains(host)).collect();
        let what = if named.is_empty() {
            let recipe = self.iter().find(|recipe| installs_with(recipe, command))?;
            let usual = text::some_of(&recipe.registries, 3);
            format!("A package registry ({usual}, or one that you have set)")
        } else {
            format!("The registry {}", text::some_of(named, 3))
        };
        Some(format!(
            "{what} could not be reached, it seems. Check your network, proxy and certificates."
        ))
    }
}

fn installs_with(recipe: &Recipe, command: &str) -> bool {
    let mut words = command.split([' ', '/', '\'', '(']);
    !recipe.registries.is_empty()
        && words.any(|word| {
            !word.is_empty() && recipe.managers.iter().any(|manager| manager.name == word)
        })
}
