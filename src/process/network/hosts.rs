//! Where a command wants to connect, and the entries of `allow_hosts` that may cover it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;

/// What a name without a port stands for.
const WEB_PORTS: [u16; 2] = [80, 443];
const MAX_NAME_BYTES: usize = 253;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Host {
    /// In lower case, and with only what a host's name may hold, so it is safe to show.
    Name(String),
    /// `localhost` and `::1` are 127.0.0.1.
    Address(IpAddr),
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        match address.to_canonical() {
            address if address.is_unspecified() || address == Ipv6Addr::LOCALHOST => {
                Self::Address(Ipv4Addr::LOCALHOST.into())
            }
            address => Self::Address(address),
        }
    }
}

impl Host {
    fn parse(text: &str) -> Option<Self> {
        let bare = text.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
        if let Ok(address) = bare.unwrap_or(text).parse::<IpAddr>() {
            return Some(address.into());
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if name == "localhost" {
            return Some(Self::Address(Ipv4Addr::LOCALHOST.into()));
        }
        let is_label = |label: &str| {
            let fits = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
            !label.is_empty() && label.chars().all(fits)
        };
        (name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label)).then_some(Self::Name(name))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    pub(super) host: Host,
    pub(super) port: u16,
}

impl Target {
    /// Of an `http` or `https` address, or of `HOST:PORT`.
    pub fn of_url(url: &str) -> Option<Self> {
        let uri: http::Uri = url.parse().ok()?;
        let usual = match uri.scheme_str() {
            Some("http") => Some(80),
            Some("https") => Some(443),
            Some(_) => return None,
            None => None,
        };
        Some(Self {
            host: Host::parse(uri.host()?)?,
            port: uri.port_u16().or(usual).filter(|port| *port != 0)?,
        })
    }

    pub(super) fn authority(&self) -> String {
        match &self.host {
            Host::Name(name) => format!("{name}:{}", self.port),
            Host::Address(address) => SocketAddr::new(*address, self.port).to_string(),
        }
    }

    /// Empty unless it is on this machine.
    pub(super) fn local_addresses(&self) -> Vec<SocketAddr> {
        let addresses = match self.host {
            Host::Address(address) if address == Ipv4Addr::LOCALHOST => {
                vec![address, Ipv6Addr::LOCALHOST.into()]
            }
            Host::Address(address) if address.is_loopback() => vec![address],
            _ => Vec::new(),
        };
        let at_port = |address| SocketAddr::new(address, self.port);
        addresses.into_iter().map(at_port).collect()
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self {
            host: address.ip().into(),
            port: address.port(),
        }
    }
}

/// As the entry of `allow_hosts` that would allow it.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Name(name) if WEB_PORTS.contains(&self.port) => f.write_str(name),
            _ => f.write_str(&self.authority()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HostPattern {
    Exact(Target),
    /// A name on the web's ports.
    Name(String),
    /// `*.example.com`, by its ending with the dot.
    Below(String, Option<u16>),
    /// On any port.
    Addresses(IpNet),
}

impl HostPattern {
    pub(super) fn covers(&self, target: &Target) -> bool {
        let is_web = WEB_PORTS.contains(&target.port);
        match (self, &target.host) {
            (Self::Exact(own), _) => own == target,
            (Self::Name(own), Host::Name(name)) => own == name && is_web,
            (Self::Below(ending, port), Host::Name(name)) => {
                name.ends_with(ending) && port.map_or(is_web, |port| port == target.port)
            }
            (Self::Addresses(range), Host::Address(address)) => {
                range.contains(address) && !address.is_loopback()
            }
            _ => false,
        }
    }
}

impl FromStr for HostPattern {
    /// What is wrong with it, and how to write one.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const UNREADABLE: &str = "is not a host; write one as example.com, *.example.com, db.example.com:5432 or 10.0.0.0/8";
        const NO_PORT: &str = "is this machine; give the service's port, as in 127.0.0.1:5432";
        if let Ok(range) = text.parse::<IpNet>() {
            let is_local = range.addr().is_loopback();
            return if is_local {
                Err(NO_PORT)
            } else {
                Ok(Self::Addresses(range))
            };
        }

        let below = text.strip_prefix("*.");
        let rest = below.unwrap_or(text);
        let (host, port) = match (Host::parse(rest), rest.rsplit_once(':')) {
            (Some(host), _) => (host, None),
            (None, Some((host, port))) => {
                let port = port.parse().ok().filter(|port| *port != 0);
                (
                    Host::parse(host).ok_or(UNREADABLE)?,
                    Some(port.ok_or(UNREADABLE)?),
                )
            }
            (None, None) => return Err(UNREADABLE),
        };
        match (host, port) {
            (Host::Name(name), _) if below.is_some() => Ok(Self::Below(format!(".{name}"), port)),
            _ if below.is_some() => Err(UNREADABLE),
            (host, Some(port)) => Ok(Self::Exact(Target { host, port })),
            (Host::Name(name), None) => Ok(Self::Name(name)),
            (Host::Address(address), None) if address.is_loopback() => Err(NO_PORT),
            (Host::Address(address), None) => Ok(Self::Addresses(address.into())),
        }
    }
}

/// Whether it is this machine, or in a network that the internet does not route to.
pub(super) fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let [first, second, ..] = address.octets();
            let is_carriers = first == 100 && second & 0xc0 == 64;
            address.is_private()
                || address.is_loopback()
                || address.is_link_local()
                || is_carriers
                || first == 0
                || first >= 224
        }
        IpAddr::V6(address) => match address.segments() {
            // NAT64 leads to the address in its last bytes.
            [0x64, 0xff9b, ..] => is_private(Ipv4Addr::from_bits(address.to_bits() as u32).into()),
            [first, ..] => first & 0xe000 != 0x2000,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(pattern: &str, url: &str) -> bool {
        let pattern: HostPattern = pattern.parse().unwrap();
        pattern.covers(&Target::of_url(url).unwrap())
    }

    #[test]
    fn an_entry_covers_its_host_in_any_spelling_and_no_other() {
        for (pattern, url, is_covered) in [
            ("a.test", "https://A.Test./x", true),
            ("a.test", "http://a.test", true),
            ("a.test", "a.test:22", false),
            ("a.test", "https://b.a.test", false),
            ("a.test", "https://a.test@b.test", false),
            ("*.a.test", "https://c.b.a.test", true),
            ("*.a.test", "https://a.test", false),
            ("*.a.test", "https://ba.test", false),
            ("*.a.test:22", "b.a.test:22", true),
            ("a.test:22", "https://a.test", false),
            ("localhost:5432", "[::1]:5432", true),
            ("127.0.0.1:5432", "[::ffff:127.0.0.1]:5432", true),
            ("127.0.0.1:5432", "127.0.0.1:5433", false),
            ("10.0.0.0/8", "10.1.2.3:5432", true),
            ("0.0.0.0/0", "0.0.0.0:5432", false),
            ("fd00::1", "[fd00::1]:22", true),
        ] {
            assert_eq!(covers(pattern, url), is_covered, "{pattern} and {url}");
        }
    }

    #[test]
    fn a_target_is_shown_as_an_entry_that_covers_it() {
        for url in [
            "https://a.test",
            "a.test:22",
            "http://localhost",
            "[fd00::1]:443",
        ] {
            assert!(
                covers(&Target::of_url(url).unwrap().to_string(), url),
                "{url}"
            );
        }
    }

    #[test]
    fn what_is_no_host_is_refused() {
        for text in [
            "",
            "*",
            "https://a.test",
            "a.test/x",
            "a b",
            "a.test:0",
            "a.test:x",
            "localhost",
            "127.0.0.0/8",
        ] {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }

    #[test]
    fn private_addresses_are_known_in_both_families() {
        for address in [
            "10.0.0.1",
            "127.0.0.2",
            "169.254.1.1",
            "100.64.0.1",
            "::1",
            "fd00::1",
            "::ffff:192.168.0.1",
            "64:ff9b::a00:1",
        ] {
            assert!(is_private(address.parse().unwrap()), "{address}");
        }
        for address in ["192.0.2.1", "100.128.0.1", "2001:db8::1"] {
            assert!(!is_private(address.parse().unwrap()), "{address}");
        }
    }
}
