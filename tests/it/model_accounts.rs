//! Batches in one engine reach their provider each by its own submitter's proxy and key.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use crate::support::model_server::{APIS, ModelServer, Reply};
use crate::support::project::Project;

/// Starts a task for a worker, from a shell that has these variables.
fn submit(project: &mut Project, id: &str, variables: &[(&str, &str)]) {
    let usual = project.env.clone();
    for (name, value) in variables {
        project.env.insert((*name).into(), (*value).into());
    }
    let plan = project.plan(&format!(
        "[[task]]\nid = '{id}'\ngoal = 'Write it'\nwrite = '{id}.txt'\nverify = 'test -e {id}.txt'\n"
    ));
    project.fanout(&["run", plan, "--yes", "--detach"]).ok();
    project.env = usual;
}

/// A proxy's address, and the first line of its first request with the connection, which stays open and unanswered.
fn proxy() -> (String, mpsc::Receiver<(String, TcpStream)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let (sender, asked) = mpsc::channel();
    std::thread::spawn(move || {
        let (stream, _) = listener.accept().unwrap();
        let mut line = String::new();
        BufReader::new(&stream).read_line(&mut line).unwrap();
        let _ = sender.send((line, stream));
    });
    (address, asked)
}

#[test]
fn two_batches_in_one_engine_each_use_their_own_proxy() {
    let server = ModelServer::start(|_| Reply::text("Done"));
    let mut project = Project::new();
    let config = server.config(APIS[0], &["worker"]);
    project.user_config(&config.replace("http://", "https://"));

    let mut engines = Vec::new();
    let mut connections = Vec::new();
    for (id, variable) in [
        ("a", "HTTPS_PROXY"),
        ("b", "HTTPS_PROXY"),
        ("c", "all_proxy"),
    ] {
        let (address, asked) = proxy();
        submit(&mut project, id, &[(variable, &address)]);
        let (line, connection) = asked.recv_timeout(Duration::from_secs(90)).expect(id);
        assert!(line.starts_with("CONNECT 127.0.0.1:"), "{line}");
        connections.push(connection);
        engines.push(project.engine().unwrap());
    }
    assert_eq!(engines, [engines[0]; 3]);
}

#[test]
fn a_rate_limit_holds_back_the_batches_with_that_key_and_no_others() {
    let server = ModelServer::start(|request| {
        if request.header("authorization") == Some("Bearer the-spent-key") {
            Reply::status(429, "slow down").header("retry-after", "3600")
        } else if request.step == 0 {
            Reply::write("b.txt", "b\n")
        } else {
            Reply::text("Done")
        }
    });
    let mut project = Project::new();
    let config = server.config(APIS[0], &["worker"]);
    project.user_config(&config.replace("[roles]", "key_env = 'LOCAL_KEY'\n[roles]"));

    submit(&mut project, "a", &[("LOCAL_KEY", "the-spent-key")]);
    project.wait_for("a", "waiting");
    submit(&mut project, "b", &[("LOCAL_KEY", "the-other-key")]);
    project.wait_for("b", "landed");
    submit(&mut project, "c", &[("LOCAL_KEY", "the-spent-key")]);
    project.wait_for("c", "waiting");
    assert_eq!(server.requests().len(), 3, "one of a's, and two of b's");
}
