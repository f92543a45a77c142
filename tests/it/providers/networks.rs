//! Gateways, the vendors' usual variables, SOCKS proxies and private certificate authorities.

use serde_json::json;

use super::writes_two_files;
use crate::support::model_server::{APIS, Reply, Request};
use crate::support::scene::{CHAT, Scene, TASK, shell, steps};

const GATEWAY: &str = "headers = { 'X-Team' = 'core', 'x-auth' = 'Bearer literal-secret' }
header_env = { 'api-key' = 'GATEWAY_PASS' }
query = { 'api-version' = 'a b', sig = 'query-secret' }
[roles]";

fn behind_a_gateway(
    api: &str,
    script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> Scene {
    let scene = Scene::worker(api, script).env("GATEWAY_PASS", "variable-secret\n");
    let config = scene.server.config(api, &["worker"]);
    let config = config.replace("/v1", "/deployments/d/?api-version=old&kept=1");
    scene.user_config(&config.replace("[roles]", GATEWAY));
    scene
}

#[test]
fn headers_and_the_query_go_with_every_call_and_the_query_stays_last() {
    for (api, path) in APIS
        .into_iter()
        .zip(["chat/completions", "responses", "messages"])
    {
        let scene = behind_a_gateway(api, steps([shell("env"), Reply::write("src/a", "ok")]));
        scene.run(TASK).expect(&["landed"]);
        let request = scene.server.requests().pop().unwrap();
        assert_eq!(
            request.path,
            format!("/deployments/d/{path}?kept=1&api-version=a+b&sig=query-secret")
        );
        assert_eq!(
            ["x-team", "api-key", "authorization"].map(|name| request.header(name)),
            [Some("core"), Some("variable-secret"), None]
        );
        assert!(
            request.results[0].contains("FANOUT_TASK")
                && !request.results[0].contains("GATEWAY_PASS")
        );
    }
}

#[test]
fn secrets_among_them_are_redacted_like_keys() {
    let echo = "Seen: literal-secret variable-secret query-secret core";
    let refused = Reply::status(400, json!({"error": {"message": echo}}));
    for reply in [refused, Reply::call("give_up", json!({"reason": echo}))] {
        let scene = behind_a_gateway(CHAT, move |_| reply.clone());
        scene
            .run(TASK)
            .expect(&["failed"])
            .says("Seen: [redacted] [redacted] [redacted] core");
        scene.wait_for_no_engine();
        let stored = scene
            .sh("git log -p fanout/state; cat .git/fanout/journal/*")
            .stdout;
        assert!(
            stored.contains("Seen:") && !stored.contains("-secret"),
            "{stored}"
        );
    }
}

#[test]
fn a_mistake_in_them_is_named_and_a_repository_may_set_none() {
    let scene = behind_a_gateway(CHAT, writes_two_files).env("GATEWAY_PASS", "");
    scene
        .fanout(&["doctor"])
        .exits(1)
        .says("GATEWAY_PASS is not set");
    scene
        .run(TASK)
        .says("GATEWAY_PASS holds no value for the header api-key");

    for (line, says) in [
        ("headers = { 'x team' = 'a' }", "a header's name"),
        ("headers = { a = \"b\\nc\" }", "span lines"),
        ("header_env = { a = 'the-secret' }", "name of a variable"),
    ] {
        scene.user_config(&format!("[provider.openai]\n{line}"));
        let refused = scene
            .fanout(&["models"])
            .exits(2)
            .says("config.toml:2")
            .says(says);
        assert!(!refused.text().contains("the-secret"), "{refused}");
    }

    scene.user_config("");
    scene.write(
        "fanout.toml",
        "[provider.openai]\nheader_env = { a = 'HOME' }",
    );
    scene
        .fanout(&["models"])
        .exits(2)
        .says("can't set `provider`");
    assert!(scene.server.requests().is_empty());
}

/// The first request of a run with no config but these variables.
fn request_with(address: &str, variables: &[(&str, &str)]) -> Request {
    let scene = Scene::new(CHAT, &[], writes_two_files);
    let url = scene.server.url() + "?tenant=t";
    let mut scene = scene.env(address, &url);
    for (name, value) in variables {
        scene = scene.env(name, value);
    }
    scene.run(TASK).expect(&["landed"]);
    scene.server.requests().remove(0)
}

#[test]
fn the_vendors_usual_variables_are_used_as_in_their_own_clients() {
    let request = request_with(
        "ANTHROPIC_BASE_URL",
        &[
            ("ANTHROPIC_AUTH_TOKEN", "token"),
            (
                "ANTHROPIC_CUSTOM_HEADERS",
                "Anthropic-Workspace-Id: w\r\nx-url: a:b\n",
            ),
        ],
    );
    assert_eq!(request.path, "/v1/messages?tenant=t");
    assert_eq!(
        [
            "authorization",
            "x-api-key",
            "anthropic-workspace-id",
            "x-url"
        ]
        .map(|name| request.header(name)),
        [Some("Bearer token"), None, Some("w"), Some("a:b")]
    );

    let both = [
        ("ANTHROPIC_AUTH_TOKEN", "token"),
        ("ANTHROPIC_API_KEY", "key"),
    ];
    let request = request_with("ANTHROPIC_BASE_URL", &both);
    assert_eq!(
        ["authorization", "x-api-key"].map(|name| request.header(name)),
        [Some("Bearer token"), Some("key")]
    );

    let request = request_with(
        "OPENAI_BASE_URL",
        &[
            ("OPENAI_API_KEY", "key"),
            ("OPENAI_ORG_ID", "o"),
            ("OPENAI_PROJECT_ID", "p"),
            ("OPENAI_CUSTOM_HEADERS", "x-team: core"),
        ],
    );
    assert_eq!(
        ["openai-organization", "openai-project", "x-team"].map(|name| request.header(name)),
        ["o", "p", "core"].map(Some)
    );

    let both = [("GOOGLE_API_KEY", "google"), ("GEMINI_API_KEY", "gemini")];
    let request = request_with("GOOGLE_GEMINI_BASE_URL", &both);
    assert_eq!(request.header("authorization"), Some("Bearer google"));
}

#[test]
fn a_vendors_headers_do_not_follow_it_to_another_address() {
    let scene = Scene::worker(CHAT, writes_two_files).env("OPENAI_CUSTOM_HEADERS", "x-key: theirs");
    let config = scene.server.config(CHAT, &["worker"]);
    scene.user_config(&config.replace("local", "openai"));
    scene.run(TASK).expect(&["landed"]);
    assert_eq!(scene.server.requests()[0].header("x-key"), None);
}

#[cfg(target_os = "linux")]
mod private_authority {
    use std::io::{Read, Write, copy};
    use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
    use std::sync::{Arc, mpsc};

    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};

    use super::*;
    use crate::support::model_server::ModelServer;
    use crate::support::project::Project;

    const MAKE_CERTIFICATES: &str = "
        new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \"$@\"; }
        new -subj /CN=authority -keyout ca.key -out ca.pem &&
        new -subj /CN=other -keyout other.key -out other.pem &&
        new -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";

    /// An HTTPS server for the project's worker, signed by `ca.pem` in the project's root.
    fn secure_server(project: &Project) -> ModelServer {
        let made = std::process::Command::new("sh")
            .args(["-c", MAKE_CERTIFICATES])
            .current_dir(&project.root)
            .output()
            .unwrap();
        assert!(made.status.success(), "{made:?}");
        let certificate = CertificateDer::from_pem_file(project.root.join("server.pem")).unwrap();
        let key = PrivateKeyDer::from_pem_file(project.root.join("server.key")).unwrap();
        #[expect(deprecated, reason = "it is the provider that fanout is built with")]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let tls = rustls::ServerConfig::builder_with_provider(ring);
        let tls = tls.with_safe_default_protocol_versions().unwrap();
        let tls = tls.with_no_client_auth();
        let tls = Arc::new(tls.with_single_cert(vec![certificate], key).unwrap());

        let wrap = move |stream| {
            let connection = rustls::ServerConnection::new(tls.clone()).unwrap();
            rustls::StreamOwned::new(connection, stream)
        };
        let server = ModelServer::start_behind(wrap, writes_two_files);
        let config = server.config(CHAT, &["worker"]);
        project.user_config(&config.replace("http://", "https://"));
        server
    }

    fn trust(project: &mut Project, file: &str) {
        let path = project.root.join(file).display().to_string();
        project.env.insert("SSL_CERT_FILE".into(), path);
    }

    #[test]
    fn its_error_names_the_variable_with_which_the_task_goes_on() {
        let mut project = Project::new();
        let server = secure_server(&project);
        trust(&mut project, "other.pem");
        let reason = project.run(TASK).expect(&["failed"]).reason("a");
        assert!(
            reason.contains("SSL_CERT_FILE") && !reason.contains("base_url"),
            "{reason}"
        );
        assert!(server.requests().is_empty());

        trust(&mut project, "ca.pem");
        project
            .fanout(&["resume", "--yes", "--json"])
            .expect(&["landed"]);
    }

    /// Relays one SOCKS 5 connection to a port on loopback, and tells which.
    fn relay(mut client: TcpStream, ports: &mpsc::Sender<u16>) -> std::io::Result<()> {
        let mut greeting = [0; 2];
        client.read_exact(&mut greeting)?;
        client.read_exact(&mut vec![0; greeting[1].into()])?;
        client.write_all(&[5, 0])?;
        let mut request = [0; 10];
        client.read_exact(&mut request)?;
        assert_eq!(request[..8], [5, 1, 0, 1, 127, 0, 0, 1]);
        let port = u16::from_be_bytes([request[8], request[9]]);
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        let _ = ports.send(port);
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;

        let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
        std::thread::spawn(move || copy(&mut from, &mut to));
        copy(&mut server, &mut client)?;
        client.shutdown(Shutdown::Both)
    }

    #[test]
    fn calls_go_through_a_socks_proxy() {
        for scheme in ["socks5", "socks"] {
            let mut project = Project::new();
            let server = secure_server(&project);
            trust(&mut project, "ca.pem");
            let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
            let address = format!("{scheme}://{}", proxy.local_addr().unwrap());
            project.env.insert("ALL_PROXY".into(), address);
            let (sender, ports) = mpsc::channel();
            std::thread::spawn(move || {
                for client in proxy.incoming().flatten().take(3) {
                    let _ = relay(client, &sender);
                }
            });

            project.run(TASK).expect(&["landed"]);
            let ports: Vec<_> = ports.try_iter().collect();
            assert_eq!(ports.len(), 3, "{scheme}");
            assert!(server.url().contains(&format!(":{}/", ports[0])));
        }
    }
}
