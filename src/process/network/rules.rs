//! Which connections a gateway lets through, and the record of those that it has refused.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Mutex;

use super::hosts::{Host, is_private};
use super::upstream::Upstream;
use super::{HostPattern, Target, lock};
use crate::process::Env;
use crate::process::sandbox::NOTE;

/// Different ones, for each gateway. Any further are refused in silence.
const MOST_DENIALS: usize = 50;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Denial {
    Host(Target),
    /// The first is allowed, but leads to the second.
    Private(Target, Target),
    /// A connection that went around the proxy, in words.
    #[cfg(target_os = "linux")]
    Direct(String),
}

impl Denial {
    /// The entry of `allow_hosts` that would end it.
    pub fn entry(&self) -> Option<String> {
        match self {
            Self::Host(target) | Self::Private(_, target) => Some(target.to_string()),
            #[cfg(target_os = "linux")]
            Self::Direct(_) => None,
        }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const WAY_ON: &str = "Only a person can allow it, with `sandbox.allow_hosts`.";
        match self {
            Self::Host(target) => write!(f, "{NOTE}refused a connection to {target}. {WAY_ON}"),
            Self::Private(name, address) => write!(
                f,
                "{NOTE}refused a connection to {name}, which leads to the private address {address}. {WAY_ON}"
            ),
            #[cfg(target_os = "linux")]
            Self::Direct(what) => write!(f, "{NOTE}refused a connection to {what}."),
        }
    }
}

type Report = Box<dyn Fn(&Denial) + Send + Sync>;

pub(super) struct Rules {
    pub allowed: Mutex<Vec<HostPattern>>,
    pub overlooked: Mutex<Vec<HostPattern>>,
    pub upstream: Upstream,
    /// Each with the count of all denials when it was last made.
    denials: Mutex<Vec<(Denial, u64)>>,
    report: Report,
}

impl Rules {
    pub fn new(users_env: &Env, report: Report) -> Self {
        Self {
            allowed: Mutex::default(),
            overlooked: Mutex::default(),
            upstream: Upstream::of(users_env),
            denials: Mutex::default(),
            report,
        }
    }

    pub fn allows(&self, target: &Target) -> bool {
        lock(&self.allowed).iter().any(|it| it.covers(target))
    }

    /// It comes before the name is looked up, since a lookup carries text out too.
    pub fn admit(&self, target: &Target) -> Result<(), Denial> {
        if self.allows(target) {
            return Ok(());
        }
        let denial = Denial::Host(target.clone());
        if !lock(&self.overlooked).iter().any(|it| it.covers(target)) {
            self.note(&denial);
        }
        Err(denial)
    }

    /// Those of an allowed target's addresses that may be connected to.
    pub fn usable(
        &self,
        target: &Target,
        found: Vec<SocketAddr>,
    ) -> Result<Vec<SocketAddr>, Denial> {
        if matches!(target.host, Host::Address(_)) {
            return Ok(found);
        }
        let is_usable = |it: &SocketAddr| !is_private(it.ip()) || self.allows(&(*it).into());
        match found.into_iter().partition::<Vec<_>, _>(is_usable) {
            (usable, private) if usable.is_empty() && !private.is_empty() => {
                let denial = Denial::Private(target.clone(), private[0].into());
                self.note(&denial);
                Err(denial)
            }
            (usable, _) => Ok(usable),
        }
    }

    /// The allowed addresses on this machine.
    #[cfg(target_os = "linux")]
    pub fn local_services(&self) -> Vec<SocketAddr> {
        let mut addresses = Vec::new();
        for pattern in lock(&self.allowed).iter() {
            if let HostPattern::Exact(target) = pattern {
                addresses.extend(target.local_addresses());
            }
        }
        addresses.sort();
        addresses.dedup();
        addresses
    }

    pub fn note(&self, denial: &Denial) {
        let mut denials = lock(&self.denials);
        let count = last_count(&denials) + 1;
        if let Some((_, last)) = denials.iter_mut().find(|(known, _)| known == denial) {
            *last = count;
        } else if denials.len() < MOST_DENIALS {
            denials.push((denial.clone(), count));
            drop(denials);
            (self.report)(denial);
        }
    }

    pub fn denial_count(&self) -> u64 {
        last_count(&lock(&self.denials))
    }

    pub fn denials_since(&self, count: u64) -> Vec<Denial> {
        let denials = lock(&self.denials);
        let later = denials.iter().filter(|(_, last)| *last > count);
        later.map(|(denial, _)| denial.clone()).collect()
    }
}

fn last_count(denials: &[(Denial, u64)]) -> u64 {
    denials.iter().map(|(_, last)| *last).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allowed_name_leads_to_a_private_address_only_if_that_is_allowed_too() {
        let rules = Rules::new(&Env::default(), Box::new(|_| {}));
        let name = Target::of_url("https://a.test").unwrap();
        let [public, private] = ["192.0.2.1:443", "10.0.0.1:443"].map(|it| it.parse().unwrap());
        assert_eq!(rules.usable(&name, vec![private, public]), Ok(vec![public]));

        let denial = rules.usable(&name, vec![private]).unwrap_err();
        assert_eq!(rules.denials_since(0), std::slice::from_ref(&denial));
        lock(&rules.allowed).push(denial.entry().unwrap().parse().unwrap());
        assert_eq!(rules.usable(&name, vec![private]), Ok(vec![private]));
    }
}
