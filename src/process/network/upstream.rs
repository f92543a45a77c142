//! The user's own proxy, through which a gateway reaches what it allows.

use std::error::Error;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tower_service::Service;

use super::Target;
use crate::process::Env;

pub(super) type Failure = Box<dyn Error + Send + Sync>;

pub(super) struct Upstream(Matcher);

/// It looks names up itself.
pub(super) struct UsersProxy(Intercept);

impl Upstream {
    pub fn of(env: &Env) -> Self {
        let either_case = |name: &str| {
            let value = env.get(name).or_else(|| env.get(&name.to_lowercase()));
            // GNOME writes this scheme.
            value
                .unwrap_or_default()
                .replacen("socks://", "socks5h://", 1)
        };
        let builder = Matcher::builder()
            .all(either_case("ALL_PROXY"))
            .http(either_case("HTTP_PROXY"))
            .https(either_case("HTTPS_PROXY"))
            .no(either_case("NO_PROXY"));
        Self(builder.build())
    }

    /// `None` if the target is reached directly.
    pub fn proxy_for(&self, target: &Target, is_tunnel: bool) -> Option<UsersProxy> {
        if !target.local_addresses().is_empty() {
            return None;
        }
        let scheme = if is_tunnel { "https" } else { "http" };
        self.0.intercept(&uri(scheme, target).ok()?).map(UsersProxy)
    }
}

impl UsersProxy {
    /// Whether it takes a plain request as it is. Many refuse a tunnel to port 80.
    pub fn speaks_http(&self) -> bool {
        self.0.uri().scheme_str() == Some("http")
    }

    pub fn authorization(&self) -> Option<&[u8]> {
        Some(self.0.basic_auth()?.as_bytes())
    }

    pub async fn connect(&self) -> Result<TcpStream, Failure> {
        Ok(connector().call(self.0.uri().clone()).await?.into_inner())
    }

    pub async fn tunnel_to(&self, target: &Target) -> Result<TcpStream, Failure> {
        let (proxy, target) = (self.0.uri().clone(), uri("https", target)?);
        let stream: TokioIo<TcpStream> = match proxy.scheme_str() {
            Some("http") => {
                let mut tunnel = Tunnel::new(proxy, connector());
                if let Some(authorization) = self.0.basic_auth() {
                    tunnel = tunnel.with_auth(authorization.clone());
                }
                tunnel.call(target).await?
            }
            Some("socks5" | "socks5h") => {
                let mut socks = SocksV5::new(proxy, connector());
                if let Some((user, password)) = self.0.raw_auth() {
                    socks = socks.with_auth(user.into(), password.into());
                }
                socks.call(target).await?
            }
            _ => return Err("the user's proxy must be an http:// or a socks5:// one".into()),
        };
        Ok(stream.into_inner())
    }
}

fn connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector
}

fn uri(scheme: &str, target: &Target) -> Result<Uri, http::uri::InvalidUri> {
    format!("{scheme}://{}", target.authority()).parse()
}
