//! What the gateway passes on, and to whom.

use super::{Machine, Server, can_be_strict, fetch, fetch_through_tunnel, project};

#[test]
fn the_users_proxy_gets_its_password_and_what_is_allowed_and_commands_get_neither() {
    if !can_be_strict() {
        return;
    }
    let mut project = project();
    let proxy = Server::start();
    project.env.extend(proxy.as_proxy());
    project.user_config("[sandbox]\nallow_hosts = 'allowed.test'\n");
    let commands = [
        "curl -fsS -H 'Host: other.test' -d body 'http://allowed.test/a?b'".into(),
        fetch_through_tunnel("allowed.test"),
        fetch("other.test"),
        "env | grep -q me:pass".into(),
    ];
    let (succeeded, log) = Machine::AsItIs.tries(&project, "strict", &commands);
    assert_eq!(succeeded, [true, true, false, false], "{log}");
    assert!(
        log.contains("The sandbox refused a connection to other.test."),
        "{log}"
    );

    let requests = proxy.requests();
    let [plain, tunnel, _inside] = &requests[..] else {
        panic!("{requests:?}");
    };
    assert!(plain.starts_with("POST http://allowed.test/a?b HTTP/1.1\r\nHost: allowed.test\r\n"));
    assert!(
        plain.ends_with("\r\n\r\nbody") && !plain.contains("other.test"),
        "{plain}"
    );
    assert!(tunnel.starts_with("CONNECT allowed.test:443 "), "{tunnel}");
    for request in [plain, tunnel] {
        assert!(
            request.contains("Proxy-Authorization: Basic bWU6cGFzcw=="),
            "{request}"
        );
    }
}

#[test]
fn with_no_proxy_of_the_users_it_connects_by_itself_and_says_why_it_cannot() {
    if !can_be_strict() {
        return;
    }
    let project = project();
    let server = Server::start();
    let address = server.address;
    project.user_config(&format!("[sandbox]\nallow_hosts = '{address}'\n"));
    let commands = [
        format!("curl -fsS --noproxy '' -d body http://{address}/a"),
        format!("curl -fsS --noproxy '' --proxytunnel http://{address}/b"),
        "curl -sS $HTTP_PROXY/ | grep 'takes only CONNECT'".into(),
    ];
    let (succeeded, log) = Machine::AsItIs.tries(&project, "strict", &commands);
    assert_eq!(succeeded, [true; 3], "{log}");
    let requests = server.requests();
    assert!(requests[0].starts_with("POST /a ") && requests[0].ends_with("body"));
    assert!(requests[1].starts_with("GET /b "), "{requests:?}");
}
