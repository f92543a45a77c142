//! A strict command's one way to the network: a proxy in fanout's own process, and a fence that leaves no other.
//!
//! The commands of one gateway share a loopback, so one can reach the server that another has started.

#[cfg(target_os = "linux")]
pub(super) mod filter;
mod hosts;
#[cfg(target_os = "linux")]
pub mod namespace;
pub mod proxy;
mod rules;
mod upstream;
#[cfg(target_os = "linux")]
mod watcher;

use std::io::Result;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

pub use hosts::{HostPattern, Target};
pub use rules::Denial;
use rules::Rules;
use tokio::task::JoinSet;

use super::{Env, Guards, Network};

use crate::sync::lock;

/// The proxy's in a namespace. It is below those that the kernel hands out, and no well-known server's.
const PORT_IN_NAMESPACE: u16 = 23_128;
const OWN_SERVERS: &str = "localhost,127.0.0.1,::1,0.0.0.0";

/// What keeps a command from going around the proxy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fence {
    #[cfg(target_os = "linux")]
    Namespace,
    /// A seccomp filter on Linux, and Seatbelt on macOS.
    Loopback,
    None,
}

impl Fence {
    pub(super) const BEST_FIRST: &[Self] = &[
        #[cfg(target_os = "linux")]
        Self::Namespace,
        Self::Loopback,
        Self::None,
    ];

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_os = "linux")]
            Self::Namespace => "a network namespace",
            Self::Loopback if cfg!(target_os = "linux") => "a seccomp filter",
            Self::Loopback => "Seatbelt",
            Self::None => "nothing",
        }
    }
}

/// Dropping it closes every connection.
pub struct Gateway {
    fence: Fence,
    port: u16,
    /// Why it can't listen. No command starts then.
    failure: Option<String>,
    rules: Arc<Rules>,
    /// The user's, whose proxy and certificates count for what fanout itself connects to.
    users_env: Env,
    servers: Mutex<JoinSet<()>>,
    /// The last is the one for new commands.
    #[cfg(target_os = "linux")]
    namespaces: Mutex<Vec<namespace::Namespace>>,
    #[cfg(target_os = "linux")]
    own_sockets: Arc<Mutex<watcher::OwnSockets>>,
}

impl Gateway {
    /// It allows no host yet. `report` is told of each denial the first time.
    pub fn new(
        fence: Fence,
        users_env: &Env,
        report: impl Fn(&Denial) + Send + Sync + 'static,
    ) -> Self {
        let mut gateway = Self {
            fence,
            port: PORT_IN_NAMESPACE,
            failure: None,
            rules: Arc::new(Rules::new(users_env, Box::new(report))),
            users_env: users_env.clone(),
            servers: Mutex::default(),
            #[cfg(target_os = "linux")]
            namespaces: Mutex::default(),
            #[cfg(target_os = "linux")]
            own_sockets: Arc::default(),
        };
        if matches!(fence, Fence::Loopback | Fence::None) {
            gateway.failure = gateway.listen().err().map(|error| error.to_string());
        }
        gateway
    }

    fn listen(&mut self) -> Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        self.port = listener.local_addr()?.port();
        self.serve(listener)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn users_env(&self) -> &Env {
        &self.users_env
    }

    /// `env`, with the variables that lead tools to the proxy.
    pub fn announce(&self, mut env: Env) -> Env {
        let proxy = format!("http://127.0.0.1:{}", self.port);
        for (name, value) in [
            ("HTTP_PROXY", proxy.as_str()),
            ("HTTPS_PROXY", &proxy),
            ("ALL_PROXY", &proxy),
            ("NO_PROXY", OWN_SERVERS),
        ] {
            env = env.with(name, value).with(name.to_lowercase(), value);
        }
        env
    }

    pub fn allow(&self, hosts: impl IntoIterator<Item = HostPattern>) {
        lock(&self.rules.allowed).extend(hosts);
    }

    /// These stay refused, but nobody is told.
    pub fn overlook(&self, hosts: impl IntoIterator<Item = HostPattern>) {
        lock(&self.rules.overlooked).extend(hosts);
    }

    /// For a connection that fanout makes on a command's behalf.
    pub fn admit(&self, target: &Target) -> std::result::Result<(), Denial> {
        self.rules.admit(target)
    }

    pub(super) fn denial_count(&self) -> u64 {
        self.rules.denial_count()
    }

    pub(super) fn denials_since(&self, count: u64) -> Vec<Denial> {
        self.rules.denials_since(count)
    }

    /// The network for a command that is about to start.
    pub(super) fn open(&self) -> Result<Network> {
        if let Some(failure) = &self.failure {
            return Err(std::io::Error::other(failure.clone()));
        }
        match self.fence {
            #[cfg(target_os = "linux")]
            Fence::Namespace => self.open_namespace(),
            Fence::Loopback => Ok(Network::Loopback),
            Fence::None => Ok(Network::Open),
        }
    }

    #[cfg(target_os = "linux")]
    fn open_namespace(&self) -> Result<Network> {
        let mut addresses = vec![(Ipv4Addr::LOCALHOST, self.port).into()];
        addresses.extend(self.rules.local_services());
        let mut namespaces = lock(&self.namespaces);
        if let Some(last) = namespaces.last().filter(|it| it.addresses == addresses) {
            return Ok(Network::Namespace(last.path()));
        }
        let (namespace, listeners) = namespace::Namespace::make(addresses)?;
        for listener in listeners {
            self.serve(listener)?;
        }
        let path = namespace.path();
        namespaces.push(namespace);
        Ok(Network::Namespace(path))
    }

    /// Answers for the filter of a command that has just started, if it has one.
    #[cfg(target_os = "linux")]
    pub(super) fn watch(&self, lifeline: &UnixStream, guards: &Guards) -> Result<()> {
        if self.fence != Fence::Loopback {
            return Ok(());
        }
        let watcher = watcher::Watcher {
            rules: self.rules.clone(),
            proxy_port: self.port,
            open_sockets: guards.sockets().to_vec(),
            own: self.own_sockets.clone(),
        };
        watcher.start(lifeline.try_clone()?)
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn watch(&self, _: &UnixStream, _: &Guards) -> Result<()> {
        Ok(())
    }

    /// As the proxy, or as a stand-in for the local service that has its address.
    fn serve(&self, listener: TcpListener) -> Result<()> {
        let address = listener.local_addr()?;
        let service = (address.port() != self.port).then(|| Target::from(address));
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        lock(&self.servers).spawn(proxy::serve(listener, service, self.rules.clone()));
        Ok(())
    }
}

impl std::fmt::Debug for Gateway {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Gateway({:?}, port {})", self.fence, self.port)
    }
}
