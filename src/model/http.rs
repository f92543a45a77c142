//! HTTP clients, made from a batch's own environment. Nothing here reads the engine's, so each batch has its own proxy
//! and certificates. Batches whose settings are equal share a client, and so its connections.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, NoProxy, Proxy, Response, redirect};

use crate::error::{Error, Result};
use crate::process::Env;
use crate::sync::lock;

/// More settings than this in one engine's life start the sharing afresh.
const MAX_CLIENTS: usize = 32;

static CLIENTS: Mutex<BTreeMap<HttpSettings, Client>> = Mutex::new(BTreeMap::new());

/// All that a client depends on. It has no `Debug`, as a proxy's address can hold a password.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum HttpSettings {
    /// Plain HTTP needs no certificates and uses no proxy, as such a server is nearby.
    Plain,
    Secure {
        /// The first that is usable is used.
        proxies: Vec<String>,
        no_proxy: Option<String>,
        certificate_file: Option<String>,
        certificate_folders: Option<String>,
    },
}

impl HttpSettings {
    pub fn new(url: &str, env: &Env) -> Self {
        if url.starts_with("http://") {
            return Self::Plain;
        }
        let either_case = |name: &str| {
            let value = env.get(name).or_else(|| env.get(&name.to_lowercase()));
            value.map(String::from)
        };
        Self::Secure {
            proxies: ["HTTPS_PROXY", "ALL_PROXY"]
                .into_iter()
                .filter_map(either_case)
                // GNOME writes this scheme, and the client would pass such a proxy by in silence.
                .map(|proxy| proxy.replacen("socks://", "socks5h://", 1))
                .collect(),
            no_proxy: either_case("NO_PROXY"),
            certificate_file: env.get("SSL_CERT_FILE").map(String::from),
            certificate_folders: env.get("SSL_CERT_DIR").map(String::from),
        }
    }

    pub(super) fn has_proxy(&self) -> bool {
        matches!(self, Self::Secure { proxies, .. } if !proxies.is_empty())
    }

    pub fn client(&self) -> Result<Client> {
        let mut clients = lock(&CLIENTS);
        if let Some(client) = clients.get(self) {
            return Ok(client.clone());
        }

        let client = self.build()?;
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        clients.insert(self.clone(), client.clone());
        Ok(client)
    }

    fn build(&self) -> Result<Client> {
        let mut builder = common_builder();
        match self {
            Self::Plain => builder = builder.tls_certs_only([]),
            Self::Secure {
                proxies,
                no_proxy,
                certificate_file,
                certificate_folders,
            } => {
                let exceptions = no_proxy.as_deref().and_then(NoProxy::from_string);
                for proxy in proxies.iter().flat_map(Proxy::https) {
                    builder = builder.proxy(proxy.no_proxy(exceptions.clone()));
                }
                if certificate_file.is_some() || certificate_folders.is_some() {
                    let file = certificate_file.as_deref();
                    builder = trust_only(builder, file, certificate_folders.as_deref())?;
                }
            }
        }
        builder
            .build()
            .map_err(|error| unusable(&root_cause(&error)))
    }
}

fn common_builder() -> ClientBuilder {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();

    let same_server = redirect::Policy::custom(|attempt| match attempt.previous() {
        [first, ..] if first.origin() != attempt.url().origin() => {
            attempt.error("it redirects to another server")
        }
        hops if hops.len() > 3 => attempt.error("it redirects too often"),
        _ => attempt.follow(),
    });
    // Keepalive probes end a connection that died while the machine slept, and spare one that is only slow.
    let probe = Duration::from_secs(15);
    Client::builder()
        .no_proxy()
        .user_agent(concat!("fanout/", env!("CARGO_PKG_VERSION")))
        .redirect(same_server)
        .connect_timeout(Duration::from_secs(20))
        .tcp_keepalive(probe)
        .tcp_keepalive_interval(probe)
        .tcp_keepalive_retries(3)
}

/// Trusts these certificates in place of the system's. `folders` is a list like PATH.
#[cfg(target_os = "linux")]
fn trust_only(
    builder: ClientBuilder,
    file: Option<&str>,
    folders: Option<&str>,
) -> Result<ClientBuilder> {
    use rustls_native_certs::load_certs_from_paths;

    let mut found = load_certs_from_paths(file.map(std::path::Path::new), None).certs;
    for folder in std::env::split_paths(folders.unwrap_or_default()) {
        found.extend(load_certs_from_paths(None, Some(&folder)).certs);
    }
    // Bundles hold ancient certificates, any one of which would make the client refuse them all.
    found.retain(|certificate| {
        let mut store = rustls::RootCertStore::empty();
        store.add(certificate.clone()).is_ok()
    });
    if found.is_empty() {
        return Err(unusable(
            "SSL_CERT_FILE and SSL_CERT_DIR lead to no CA certificate",
        ));
    }
    let certificates = found
        .iter()
        .flat_map(|certificate| reqwest::Certificate::from_der(certificate));
    Ok(builder.tls_certs_only(certificates))
}

/// macOS has its keychain, and these variables mean nothing to it.
#[cfg(not(target_os = "linux"))]
fn trust_only(builder: ClientBuilder, _: Option<&str>, _: Option<&str>) -> Result<ClientBuilder> {
    Ok(builder)
}

fn unusable(why: &str) -> Error {
    Error::new(format!("could not set up HTTP: {why}"))
        .hint("Install the system's CA certificates, or set SSL_CERT_FILE, then try again.")
}

/// Whether the server has sent the request elsewhere, or has said over HTTP/2 that it did nothing with it.
pub(super) fn must_be_sent_again(answer: &reqwest::Result<Response>) -> bool {
    let error: &dyn std::error::Error = match answer {
        Ok(response) => return response.status().is_redirection(),
        Err(error) => error,
    };
    std::iter::successors(Some(error), |error| error.source())
        .filter_map(|cause| cause.downcast_ref::<h2::Error>())
        .any(|cause| match cause.reason() {
            Some(h2::Reason::NO_ERROR) => cause.is_remote() && cause.is_go_away(),
            Some(h2::Reason::REFUSED_STREAM) => cause.is_remote() && cause.is_reset(),
            _ => false,
        })
}

pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}

#[cfg(test)]
mod tests {
    use h2::Reason;

    use super::*;

    #[tokio::test]
    async fn only_a_stream_that_the_server_has_refused_is_sent_again() {
        for (reason, expected) in [
            (Reason::REFUSED_STREAM, true),
            (Reason::INTERNAL_ERROR, false),
        ] {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}/", listener.local_addr().unwrap());
            let serve = async {
                let (socket, _) = listener.accept().await.unwrap();
                let mut connection = h2::server::handshake(socket).await.unwrap();
                while let Some(Ok((_, mut response))) = connection.accept().await {
                    response.send_reset(reason);
                }
                std::future::pending().await
            };
            let client = common_builder().tls_certs_only([]).http2_prior_knowledge();
            let post = client.build().unwrap().post(url);
            let body = reqwest::Body::wrap(reqwest::Body::from("{}"));
            let answer = tokio::select! {
                answer = post.body(body).send() => answer,
                never = serve => never,
            };
            assert_eq!(must_be_sent_again(&answer), expected, "{answer:?}");
        }
    }
}
