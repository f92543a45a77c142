//! Kills and freezes of runners, links and the engine, at random instants. `SOAK_FAULTS` and `SOAK_SEED` set how many
//! and which. With `SOAK_NAMESPACES`, each host has a network of its own, 100 ms away, which is also cut off.
#![cfg(target_os = "linux")]

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::soak::processes;
use crate::support::hosts::{NOTHING_HERE, SshHost, has_sshd};
use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::{Project, checked, signal, task, wait_until};

const HOSTS: [&str; 2] = ["one", "two"];
const PAIRS: usize = 3;
const MODEL_STEPS: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(2);
const ONE_WAY: Duration = Duration::from_millis(50);
const MOST_FAULTS_A_ROUND: usize = 25;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillRunner,
    FreezeRunner,
    KillLink,
    FreezeLink,
    KillEngine,
    FreezeEngine,
    Partition,
}

#[test]
fn kills_and_freezes_lose_and_double_nothing() {
    if !has_sshd() {
        return;
    }
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (wanted, seed) = (setting("SOAK_FAULTS", 6), setting("SOAK_SEED", 1));
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let (mut faults, mut rounds) = (Vec::new(), 0);
    while faults.len() < wanted {
        let most = MOST_FAULTS_A_ROUND.min(wanted - faults.len());
        faults.extend(round(&mut random, most));
        rounds += 1;
    }
    let mut counts = BTreeMap::<_, usize>::new();
    for fault in &faults {
        *counts.entry(fault).or_default() += 1;
    }
    let slices = rounds * (PAIRS * 2 + 1);
    println!(
        "seed {seed}: {} faults {counts:?} in {rounds} rounds, {slices} slices",
        faults.len()
    );
}

/// Runs one plan to its end in a new repository.
fn round(random: &mut fastrand::Rng, most_faults: usize) -> Vec<Fault> {
    // It writes each file once, unless it is told that it may not have.
    let server = ModelServer::start(|request| {
        let written = request
            .results
            .iter()
            .filter(|it| !it.contains("Interrupted") && !it.contains("Not run"));
        match written.count() {
            MODEL_STEPS => Reply::text("Done"),
            step => Reply::write(&format!("model/{step}"), "written\n"),
        }
    });
    let project = Project::new();
    let networks = std::env::var_os("SOAK_NAMESPACES").map(|_| Networks::new(&project));
    let hosts = [0, 1].map(|at| match &networks {
        Some(networks) => networks.host(at),
        None => project.ssh_host(HOSTS[at]),
    });
    let mut config = server.config("openai-chat", &["worker"]) + NOTHING_HERE;
    for (name, host) in HOSTS.iter().zip(&hosts) {
        project.script(project.host_home(name).join("bin/uname"), "echo Plan9 mips");
        config += &format!(
            "{}slots = 2\ntimeout_secs = {}\n",
            host.table,
            TIMEOUT.as_secs()
        );
    }
    project.hosts_config(&config);

    // The two tasks of a pair append to the same files, so a loss or a repeat shows in their content.
    let mut ids: Vec<_> = (0..PAIRS)
        .flat_map(|pair| [format!("p{pair}a"), format!("p{pair}b")])
        .collect();
    let appends = |id: &String| {
        let folder = &id[..2];
        task(
            id,
            folder,
            &format!(
                "mkdir -p {folder}; for n in $(seq 20); do echo {id} >> {folder}/$n; sleep 0.02; done"
            ),
        )
    };
    let model = "[[task]]\nid = 'model'\ngoal = 'Write'\nwrite = 'model/'\n".to_owned();
    let others = [model, task("red", "red", "echo red > red")];
    let tasks: Vec<_> = ids.iter().map(appends).chain(others).collect();
    let check =
        "sleep 0.3; test ! -e red && echo $(git rev-parse HEAD) $FANOUT_HOST >> $NOTES/passed";
    project
        .fanout(&[
            "run",
            project.plan(&checked(check, &tasks)),
            "--yes",
            "--detach",
        ])
        .ok();

    let landed = ids.iter().map(|id| format!("{id} landed, "));
    let expected = landed.collect::<String>() + "model landed, red failed";
    let mut faults = Vec::new();
    while faults.len() < most_faults && project.status().states() != expected {
        std::thread::sleep(Duration::from_millis(random.u64(..1_500)));
        faults.extend(strike(&project, networks.as_ref(), random));
    }
    for id in ids.iter().map(String::as_str).chain(["model"]) {
        project.wait_for(id, "landed");
    }
    project.wait_for("red", "failed");
    let status = project.status();
    assert!(
        status.tasks().iter().all(|task| task["attempts"] == 1),
        "{status}"
    );

    for pair in ids.chunks(2) {
        let contents = project.sh(&format!("cat {}/*", &pair[0][..2])).stdout;
        assert_eq!(contents, format!("{}\n{}\n", pair[0], pair[1]).repeat(20));
    }
    assert_eq!(
        project.sh("cat model/*").stdout,
        "written\n".repeat(MODEL_STEPS)
    );
    ids.insert(0, "model".into());
    assert_eq!(super::sorted(project.slices("main")), ids);
    let format = "--format=%H %(trailers:key=Fanout-Host,valueonly,separator=%x20)";
    for landed in project
        .git(&["log", format, &format!("-{}", ids.len()), "main"])
        .lines()
    {
        assert!(
            project.noted("passed").iter().any(|it| it == landed),
            "{landed} landed unchecked"
        );
    }
    assert!(project.saved("red").contains(&"red\n".to_owned()));
    project.git(&["fsck", "--no-dangling"]);
    wait_until("the end of all on the hosts", || {
        processes(&project.root.join("hosts")).is_empty()
    });
    faults
}

/// `None` if there was nothing to strike.
fn strike(
    project: &Project,
    networks: Option<&Networks>,
    random: &mut fastrand::Rng,
) -> Option<Fault> {
    use Fault::*;
    let all = [
        KillRunner,
        FreezeRunner,
        KillLink,
        FreezeLink,
        KillEngine,
        FreezeEngine,
        Partition,
    ];
    let fault = all[random.usize(..all.len() - usize::from(networks.is_none()))];
    let at = random.usize(..HOSTS.len());
    // Half of them last for longer than the other end waits.
    let length = TIMEOUT.mul_f64(random.f64() * 2.0);

    let victim = match fault {
        Partition => {
            project.runners(HOSTS[at]).last()?;
            networks?.cut_off(at, length);
            return Some(fault);
        }
        KillRunner | FreezeRunner => *project.runners(HOSTS[at]).last()?,
        KillEngine | FreezeEngine => project.engine()?,
        KillLink | FreezeLink => {
            let is_link = |words: &str| {
                words.starts_with("/usr/bin/ssh\0") && words.contains(&format!("\0{}\0", HOSTS[at]))
            };
            processes(&project.root)
                .into_iter()
                .find(|(_, words)| is_link(words))?
                .0
        }
    };
    if matches!(fault, KillRunner | KillLink | KillEngine) {
        signal(victim, libc::SIGKILL);
    } else {
        signal(victim, libc::SIGSTOP);
        std::thread::sleep(length);
        signal(victim, libc::SIGCONT);
    }
    if fault == KillEngine {
        project.wait_for_no_engine();
        project.fanout(&["resume", "--yes", "--detach"]);
    }
    Some(fault)
}

/// A network namespace for each host, joined to this one by a veth pair.
struct Networks<'a>(&'a Project);

impl<'a> Networks<'a> {
    fn new(project: &'a Project) -> Self {
        for at in 0..HOSTS.len() {
            let script = format!(
                "set -e; PATH=$PATH:/usr/sbin; ip netns add soak{at}
                 ip link add name near{at} type veth peer name far netns soak{at}
                 ip address add 10.77.{at}.1/24 dev near{at}; ip link set near{at} up
                 ip -n soak{at} address add 10.77.{at}.2/24 dev far; ip -n soak{at} link set far up
                 ip -n soak{at} link set lo up"
            );
            project.sh(&script).ok();
        }
        Self(project)
    }

    /// The delay is a relay's, since not every kernel has netem.
    fn host(&self, at: usize) -> SshHost {
        let (address, space) = (format!("10.77.{at}.2"), format!("soak{at}"));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = listener.local_addr().unwrap().port();
        let wrapper = ["ip", "netns", "exec", &space];
        let host = self
            .0
            .ssh_host_at(HOSTS[at], &format!("{address}:22"), relay, &wrapper);
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let target = format!("{address}:22").parse().unwrap();
                if let Ok(far) = TcpStream::connect_timeout(&target, TIMEOUT) {
                    delay(near.try_clone().unwrap(), far.try_clone().unwrap());
                    delay(far, near);
                }
            }
        });
        host
    }

    fn cut_off(&self, at: usize, length: Duration) {
        let set = |state| {
            self.0
                .sh(&format!("ip -n soak{at} link set far {state}"))
                .ok()
        };
        set("down");
        std::thread::sleep(length);
        set("up");
    }
}

impl Drop for Networks<'_> {
    fn drop(&mut self) {
        for at in 0..HOSTS.len() {
            self.0.sh(&format!(
                "ip link delete near{at}; ip netns delete soak{at}"
            ));
        }
    }
}

fn delay(mut from: TcpStream, mut to: TcpStream) {
    let (sender, pieces) = mpsc::channel::<(Instant, Vec<u8>)>();
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let mut piece = [0; 16 << 10];
        while let Ok(read @ 1..) = from.read(&mut piece) {
            let _ = sender.send((Instant::now() + ONE_WAY, piece[..read].to_vec()));
        }
    });
    std::thread::spawn(move || {
        for (due, piece) in pieces {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&piece).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
