//! The strict sandbox. All that a command reaches for here was made by its test, in a scratch home or on loopback.

mod guards;
mod hosts;
mod levels;
mod projects;
mod proxy;
mod requests;
mod workers;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::support::kernel::{has_namespaces, landlock_abi, without_namespaces};
use crate::support::project::{Project, Ran, checked, task};
use crate::support::skip::skipped_without;

const STRICT: &str = "[sandbox]\nlevel = 'strict'\n";
const REACH: &str = include_str!("reach.py");
/// It has Landlock's scopes.
const ABI_FOR_ALL_GUARDS: i64 = 6;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Machine {
    AsItIs,
    WithoutNamespaces,
}

impl Machine {
    /// Those that this one can stand for. The test is said to be skipped for any other.
    fn all() -> Vec<Self> {
        if !cfg!(target_os = "linux") {
            return vec![Self::AsItIs];
        }
        if landlock_abi() < ABI_FOR_ALL_GUARDS {
            skipped_without("Linux 6.12");
            return Vec::new();
        }
        if !has_namespaces() {
            skipped_without("user namespaces");
            return vec![Self::WithoutNamespaces];
        }
        vec![Self::AsItIs, Self::WithoutNamespaces]
    }

    /// No engine is left, so the next command's machine counts.
    fn fanout(self, project: &Project, args: &[&str]) -> Ran {
        let ran = match self {
            Self::AsItIs => project.fanout(args),
            Self::WithoutNamespaces => without_namespaces(project, args).wait(),
        };
        project.wait_for_no_engine();
        ran
    }

    /// Which of these commands succeed in a task at this level, and all that they print.
    fn tries(self, project: &Project, level: &str, commands: &[String]) -> (Vec<bool>, String) {
        let id = format!("t{}", project.slices("main").len());
        let tries = commands
            .iter()
            .map(|it| format!("({it}); echo $? >> {id}\n"));
        let plan = checked("true", &[task(&id, &id, &tries.collect::<String>())]);
        project.write("../plan.toml", plan);
        let args = ["run", "../plan.toml", "--yes", "--sandbox", level];
        self.fanout(project, &args).ok();
        let statuses = project.read(&id);
        let log = project.fanout(&["show", &id, "--log"]).text();
        (statuses.lines().map(|it| it == "0").collect(), log)
    }
}

fn can_be_strict() -> bool {
    !Machine::all().is_empty()
}

fn project() -> Project {
    Project::with(&[("reach.py", REACH)])
}

fn reach(kind: &str, place: impl std::fmt::Display) -> String {
    format!("python3 reach.py {kind} {place}")
}

/// With and without namespaces, `guarded` fail and `open` succeed under strict; and with the guards off, all succeed.
#[track_caller]
fn assert_guarded(project: &Project, guarded: &[String], open: &[String]) {
    let commands = [guarded, open].concat();
    for machine in Machine::all() {
        for level in ["writes", "strict"] {
            let (succeeded, log) = machine.tries(project, level, &commands);
            assert_eq!(succeeded.len(), commands.len());
            for (command, has_succeeded) in commands.iter().zip(succeeded) {
                let should = level == "writes" || open.contains(command);
                assert_eq!(
                    has_succeeded, should,
                    "{command}\nat {level} on {machine:?}\n{log}"
                );
            }
        }
    }
}

/// Says "served" to every request, also to one that comes through a tunnel. So it can play the user's own proxy, and
/// all that lies behind that.
struct Server {
    address: SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn start() -> Self {
        Self::on("127.0.0.1")
    }

    fn on(address: &str) -> Self {
        let listener = TcpListener::bind((address, 0)).unwrap();
        let server = Self {
            address: listener.local_addr().unwrap(),
            requests: Arc::default(),
        };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = Self::answer(BufReader::new(stream), &requests);
            }
        });
        server
    }

    fn answer(
        mut stream: BufReader<TcpStream>,
        requests: &Mutex<Vec<String>>,
    ) -> std::io::Result<()> {
        let mut request = String::new();
        while !request.ends_with("\r\n\r\n") && stream.read_line(&mut request)? > 0 {}
        let length = request
            .lines()
            .find_map(|it| it.strip_prefix("Content-Length: "));
        let length = length.map_or(0, |it| it.parse().unwrap());
        (&mut stream).take(length).read_to_string(&mut request)?;
        let is_tunnel = request.starts_with("CONNECT");
        requests.lock().unwrap().push(request);
        if is_tunnel {
            stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            return Self::answer(stream, requests);
        }
        let reply = b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nserved\n";
        stream.get_mut().write_all(reply)
    }

    /// The variables that make it the user's own proxy. No name is then looked up, or connected to.
    fn as_proxy(&self) -> [(String, String); 2] {
        let url = format!("http://me:pass@{}", self.address);
        ["http_proxy", "https_proxy"].map(|name| (name.into(), url.clone()))
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn fetch(host: &str) -> String {
    format!("curl -fsS http://{host}/")
}

fn fetch_through_tunnel(host: &str) -> String {
    format!("curl -fsS --proxytunnel http://{host}:443/")
}
