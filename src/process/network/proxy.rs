//! An HTTP proxy that connects only to what its rules allow. It does not look inside a tunnel.
//!
//! A plain request gets a connection of its own, so no second one can follow it to another host.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::io::{
    AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy, copy_bidirectional,
};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::upstream::{Failure, UsersProxy};
use super::{Denial, Rules, Target};

const MAX_HEAD_BYTES: u64 = 64 * 1024;
const MAX_HEADERS: usize = 200;
/// For a request's head, and for a connection.
const PATIENCE: Duration = Duration::from_secs(60);
/// After this, the next address of a name is tried beside the earlier ones.
const HEAD_START: Duration = Duration::from_millis(250);
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(250);
const NOT_PASSED_ON: [&str; 5] = [
    "host",
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
];

/// All gateways together use at most a third of the open files. Further connections wait.
static ROOM: LazyLock<Semaphore> = LazyLock::new(|| {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Semaphore::new((files / 6).clamp(16, 10_000) as usize)
});

/// With `service`, each connection is passed to that, whatever it says.
pub(super) async fn serve(listener: TcpListener, service: Option<Target>, rules: Arc<Rules>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_AGAIN_AFTER).await;
            continue;
        };
        let room = ROOM.acquire().await;
        while connections.try_join_next().is_some() {}
        let (service, rules) = (service.clone(), rules.clone());
        connections.spawn(async move {
            let _room = room;
            let _ = client.set_nodelay(true);
            let _ = match service {
                Some(service) => forward(client, &service, &rules).await,
                None => answer(BufReader::new(client), &rules).await,
            };
        });
    }
}

async fn forward(mut client: TcpStream, service: &Target, rules: &Rules) -> std::io::Result<()> {
    if let Ok(mut server) = connect_directly(service, rules).await {
        copy_bidirectional(&mut client, &mut server).await?;
    }
    Ok(())
}

pub struct Request {
    pub target: Target,
    /// `None` for a tunnel.
    plain: Option<Plain>,
}

struct Plain {
    method: String,
    uri: http::Uri,
    minor_version: u8,
    /// Whole lines.
    headers: Vec<u8>,
    /// `None` if the body comes in chunks.
    length: Option<u64>,
}

/// A connection to the server.
enum Opened {
    Tunnel(TcpStream),
    /// It has been sent the request's head, which up to `length` bytes may follow.
    Plain {
        server: TcpStream,
        length: u64,
    },
}

enum Refusal {
    Unreadable(&'static str),
    Denied(Denial),
    Failed(Failure),
}

async fn answer(mut client: BufReader<TcpStream>, rules: &Rules) -> std::io::Result<()> {
    let opened = timeout(PATIENCE, open(&mut client, rules)).await;
    let refusal = match opened {
        Ok(Ok(Opened::Tunnel(mut server))) => {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            return copy_bidirectional(&mut client, &mut server).await.map(drop);
        }
        Ok(Ok(Opened::Plain { server, length })) => return exchange(client, server, length).await,
        Ok(Err(refusal)) => refusal,
        Err(_) => Refusal::Failed("it took too long".into()),
    };

    let (status, words) = match refusal {
        Refusal::Unreadable(why) => ("400 Bad Request", format!("fanout's proxy {why}.")),
        Refusal::Denied(denial) => ("403 Forbidden", denial.to_string()),
        Refusal::Failed(why) => (
            "502 Bad Gateway",
            format!("fanout's proxy could not connect: {why}"),
        ),
    };
    let length = words.len() + 1;
    let reply = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{words}\n"
    );
    client.write_all(reply.as_bytes()).await?;
    client.shutdown().await?;
    // To close with a body unread would reset the connection, and the reply with it.
    let _ = timeout(PATIENCE, copy(&mut client, &mut tokio::io::sink())).await;
    Ok(())
}

async fn open(client: &mut BufReader<TcpStream>, rules: &Rules) -> Result<Opened, Refusal> {
    let Request { target, plain } = read_request(client).await?;
    rules.admit(&target).map_err(Refusal::Denied)?;
    let proxy = rules.upstream.proxy_for(&target, plain.is_none());
    let relay = proxy
        .as_ref()
        .filter(|it| plain.is_some() && it.speaks_http());
    if relay.is_some() && plain.as_ref().is_some_and(|it| it.length.is_none()) {
        return Err(Refusal::Unreadable(
            "needs a Content-Length to pass a body to another proxy",
        ));
    }

    let mut server = match (relay, &proxy) {
        (Some(proxy), _) => proxy.connect().await.map_err(Refusal::Failed)?,
        (None, Some(proxy)) => proxy.tunnel_to(&target).await.map_err(Refusal::Failed)?,
        (None, None) => connect_directly(&target, rules).await?,
    };
    let Some(plain) = plain else {
        return Ok(Opened::Tunnel(server));
    };
    let sent = server.write_all(&plain.head(relay)).await;
    sent.map_err(|error| Refusal::Failed(error.into()))?;
    let length = plain.length.unwrap_or(u64::MAX);
    Ok(Opened::Plain { server, length })
}

async fn exchange(
    client: BufReader<TcpStream>,
    mut server: TcpStream,
    length: u64,
) -> std::io::Result<()> {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_server, mut to_server) = server.split();
    let send_body = async {
        let _ = copy(&mut (&mut from_client).take(length), &mut to_server).await;
        // A client that has left no longer holds the server's connection.
        let _ = copy(&mut from_client, &mut tokio::io::sink()).await;
        tokio::time::sleep(PATIENCE).await;
    };
    tokio::select! {
        copied = copy(&mut from_server, &mut to_client) => copied.map(drop),
        () = send_body => Ok(()),
    }
}

async fn read_request(client: &mut BufReader<TcpStream>) -> Result<Request, Refusal> {
    const NO_REQUEST: &str = "takes only CONNECT, and requests for http:// addresses";
    let mut head = Vec::new();
    let mut limited = client.take(MAX_HEAD_BYTES);
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if !matches!(limited.read_until(b'\n', &mut head).await, Ok(1..)) {
            return Err(Refusal::Unreadable(NO_REQUEST));
        }
    }
    parse(&head).ok_or(Refusal::Unreadable(NO_REQUEST))
}

pub fn parse(head: &[u8]) -> Option<Request> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(head).ok()?;
    let (method, address) = (request.method?, request.path?);
    let target = Target::of_url(address)?;
    if method == "CONNECT" {
        return Some(Request {
            target,
            plain: None,
        });
    }

    let mut plain = Plain {
        method: method.into(),
        uri: address
            .parse()
            .ok()
            .filter(|uri: &http::Uri| uri.scheme_str() == Some("http"))?,
        minor_version: request.version?,
        headers: Vec::new(),
        length: Some(0),
    };
    let mut lengths = 0;
    for header in request.headers.iter() {
        let name = header.name.to_ascii_lowercase();
        if name == "content-length" {
            plain.length = Some(str::from_utf8(header.value).ok()?.parse().ok()?);
            lengths += 1;
        } else if name == "transfer-encoding" {
            plain.length = None;
            lengths += 1;
        }
        if !NOT_PASSED_ON.contains(&name.as_str()) {
            plain
                .headers
                .extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
    }
    // The next server might go by the other one.
    (lengths <= 1).then_some(Request {
        target,
        plain: Some(plain),
    })
}

impl Plain {
    /// For the server, or for the proxy that relays it.
    fn head(&self, relay: Option<&UsersProxy>) -> Vec<u8> {
        let mut host = self.uri.host().unwrap_or_default().to_owned();
        host.extend(self.uri.port().map(|port| format!(":{port}")));
        let mut path = self.uri.path().to_owned();
        path.extend(self.uri.query().map(|query| format!("?{query}")));
        if relay.is_some() {
            path = format!("http://{host}{path}");
        }
        let (method, minor) = (&self.method, self.minor_version);
        let mut head =
            format!("{method} {path} HTTP/1.{minor}\r\nHost: {host}\r\nConnection: close\r\n")
                .into_bytes();
        if let Some(authorization) = relay.and_then(UsersProxy::authorization) {
            head.extend([b"Proxy-Authorization: ", authorization, b"\r\n"].concat());
        }
        [&head, &self.headers, b"\r\n".as_slice()].concat()
    }
}

/// It connects to the very addresses that were judged, so a name can't change its answer in between.
async fn connect_directly(target: &Target, rules: &Rules) -> Result<TcpStream, Refusal> {
    let failed = |error: std::io::Error| Refusal::Failed(error.into());
    let mut found = target.local_addresses();
    if found.is_empty() {
        found.extend(lookup_host(target.authority()).await.map_err(failed)?);
    }
    let mut addresses = rules
        .usable(target, found)
        .map_err(Refusal::Denied)?
        .into_iter();

    let mut tries = JoinSet::new();
    let mut last_error = std::io::ErrorKind::AddrNotAvailable.into();
    loop {
        if let Some(address) = addresses.next() {
            tries.spawn(TcpStream::connect(address));
        }
        match timeout(HEAD_START, tries.join_next()).await {
            Ok(Some(Ok(Ok(server)))) => {
                let _ = server.set_nodelay(true);
                return Ok(server);
            }
            Ok(Some(Ok(Err(error)))) => last_error = error,
            Ok(None) => return Err(failed(last_error)),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed_on(head: &str) -> Option<String> {
        let plain = parse(head.as_bytes())?.plain?;
        String::from_utf8(plain.head(None)).ok()
    }

    #[test]
    fn a_plain_request_names_only_the_host_that_was_judged() {
        let head = "GET http://me@a.test:81?q HTTP/1.1\r\nHOST: b.test\r\nProxy-Connection: x\r\nAccept: */*\r\n\r\n";
        assert_eq!(
            passed_on(head).unwrap(),
            "GET /?q HTTP/1.1\r\nHost: a.test:81\r\nConnection: close\r\nAccept: */*\r\n\r\n"
        );
    }

    #[test]
    fn what_is_no_proxy_request_is_refused() {
        for head in [
            "\r\n\r\n",
            "GET / HTTP/1.1\r\n\r\n",
            "GET https://a.test/ HTTP/1.1\r\n\r\n",
            "CONNECT a.test HTTP/1.1\r\n\r\n",
            "CONNECT a$b:443 HTTP/1.1\r\n\r\n",
            "PUT http://a.test/ HTTP/1.1\r\nContent-Length: x\r\n\r\n",
            "PUT http://a.test/ HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
        ] {
            assert!(parse(head.as_bytes()).is_none(), "{head}");
        }
    }
}
