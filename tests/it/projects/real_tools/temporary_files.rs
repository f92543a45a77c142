//! Temporary files, wherever a runtime puts them. These projects lie below /tmp themselves, which is the hard case.

use std::io::Write;
use std::os::unix::net::UnixListener;
use std::path::Path;

use super::SHARED_TMP;
use crate::support::project::{Project, adds, checked, latch, task};

const TMPFILE: &str = "#include <stdio.h>\nint main(void) { FILE *f = tmpfile(); return !f || fputs(\"x\", f) < 0; }\n";
const USES_TMPFILE: &str = "cc -o $TMPDIR/t t.c && $TMPDIR/t";
const TEMP_DIR: &str = "class T { public static void main(String[] a) throws Exception {
    java.nio.file.Files.createTempDirectory(\"x\"); } }\n";

fn folder_in(parent: &str) -> tempfile::TempDir {
    tempfile::tempdir_in(parent).unwrap()
}

#[test]
fn tmpfile_and_literal_paths_work_and_leave_nothing_behind() {
    let project = Project::with(&[("t.c", TMPFILE)]);
    if !project.has_private_tmp() {
        return;
    }
    let name = format!("{}-new", project.root.file_name().unwrap().display());
    let check = format!("{USES_TMPFILE} && mkdir /tmp/{name} && echo x > /var/tmp/{name}");
    project.run(&checked(&check, &[adds("a"), adds("b")])).ok();
    for parent in ["/tmp", "/var/tmp"] {
        assert!(!Path::new(parent).join(&name).exists());
    }
}

#[test]
fn each_task_has_its_own_of_a_file_that_the_user_left_in_tmp() {
    let project = Project::new();
    if !project.has_private_tmp() {
        return;
    }
    let users = folder_in("/tmp");
    let file = users.path().join("log");
    project.write(&file, "user\n");
    let appends = |id: &str| {
        let file = file.display();
        task(
            id,
            id,
            &format!("echo {id} >> {file}; {}; cp {file} {id}", latch(id)),
        )
    };
    let plan = project.plan(&checked("true", &[appends("a"), appends("b")]));
    let running = project.spawn(&["run", plan, "--yes"]);
    ["a", "b"].into_iter().for_each(|id| project.wait_at(id));
    ["a", "b"].into_iter().for_each(|id| project.release(id));
    running.wait().ok();
    assert_eq!(
        [project.read("a"), project.read("b"), project.read(&file)],
        ["user\na\n", "user\nb\n", "user\n"]
    );
}

#[test]
fn the_checkout_the_home_and_other_worktrees_stay_read_only_below_tmp() {
    for config in ["", SHARED_TMP] {
        let project = Project::new();
        project.user_config(config);
        project.run(&checked("true", &[adds("a")])).ok();
        let mut others = project.pool();
        others.extend([project.path.clone(), project.home.clone()]);
        let others: Vec<_> = others.iter().map(|it| it.display().to_string()).collect();
        let tries = format!(
            "for folder in {}; do [ $folder = $PWD ] || ! touch $folder/x || exit 1; done; touch b.txt",
            others.join(" ")
        );
        project
            .run(&checked("true", &[task("b", "b.txt", &tries)]))
            .ok();
    }
}

#[test]
fn a_services_socket_in_tmp_is_reached_and_a_dead_one_can_be_replaced() {
    let project = Project::new();
    if !project.has_private_tmp() {
        return;
    }
    let folder = folder_in("/tmp");
    let [live, dead] = ["live", "dead"].map(|name| folder.path().join(name));
    drop(UnixListener::bind(&dead).unwrap());
    let service = UnixListener::bind(&live).unwrap();
    std::thread::spawn(move || service.accept().unwrap().0.write_all(b"served"));

    let script = format!(
        "import os, socket
os.remove({dead:?}); socket.socket(socket.AF_UNIX).bind({dead:?})
client = socket.socket(socket.AF_UNIX); client.connect({live:?}); print(client.recv(9).decode())"
    );
    project.commit(&[("ask.py", &script)]);
    project.user_config(&format!("[sandbox]\nreadable = {live:?}\n"));
    let asks = task("a", "a.txt", "python3 ask.py > a.txt");
    project.run(&checked("true", &[asks])).ok();
    assert_eq!(project.read("a.txt"), "served\n");
}

#[cfg(target_os = "linux")]
#[test]
fn with_landlock_alone_tmp_is_the_machines_and_the_checkout_stays_read_only() {
    use crate::support::kernel::without_namespaces;

    let mut project = Project::with(&[("t.c", TMPFILE)]);
    if !project.has_private_tmp() {
        return;
    }
    let elsewhere = folder_in("/var/tmp");
    project
        .sh(&format!("cd .. && mv repo home {:?}", elsewhere.path()))
        .ok();
    project.path = elsewhere.path().join("repo");
    project.set("HOME", elsewhere.path().join("home"));

    let doctor = without_namespaces(&project, &["doctor"]);
    doctor.wait().says("/tmp is shared");
    let seen = project.root.join("seen");
    let check = format!(
        "{USES_TMPFILE} && touch {seen:?} && ! touch {:?}/x",
        project.path
    );
    project.write("../plan.toml", checked(&check, &[adds("a")]));
    let run = without_namespaces(&project, &["run", "../plan.toml", "--yes"]);
    run.wait().ok();
    assert!(seen.exists());
    project.wait_for_no_engine();
}

#[test]
#[ignore = "needs java"]
fn the_jvm_makes_temporary_folders_with_or_without_a_private_tmp() {
    for config in ["", SHARED_TMP] {
        let project = Project::with(&[("T.java", TEMP_DIR)]);
        project.user_config(config);
        project.run(&checked("java T.java", &[adds("a")])).ok();
    }
}

#[test]
fn tmpdir_is_short_private_empty_and_removed_however_long_the_users_folders_are() {
    let mut project = Project::new();
    let long = project.home.join("long-".repeat(30));
    std::fs::create_dir(&long).unwrap();
    project.set("XDG_DATA_HOME", &long);
    project.set("TMPDIR", &long);
    let binds = "import os, socket, sys
folder = os.path.realpath(os.environ['TMPDIR'])
assert not os.listdir(folder) and os.stat(folder).st_mode & 0o77 == 0
socket.socket(socket.AF_UNIX).bind(folder + '/' + 's' * 80)
print(folder)";
    project.commit(&[("binds.py", binds), ("fanout.toml", "check_slots = 1\n")]);
    let check = "python3 binds.py >> $NOTES/folders";
    project.run(&checked(check, &[adds("a"), adds("b")])).ok();
    project.wait_for_no_engine();
    let folders = project.noted("folders");
    let is_gone = |folder: &String| !Path::new(folder).parent().unwrap().exists();
    assert!(
        folders.len() >= 2 && folders.iter().all(is_gone),
        "{folders:?}"
    );
}

#[test]
fn the_tmpdir_that_a_kill_leaves_is_removed_by_the_next_engine() {
    let project = Project::new();
    let script = format!("echo $TMPDIR > $NOTES/folder; touch a.txt; {}", latch("a"));
    let plan = project.plan(&checked("true", &[task("a", "a.txt", &script)]));
    let running = project.spawn(&["run", plan, "--yes"]);
    project.wait_at("a");
    project.kill_engine();
    running.wait();
    let folder = project.noted("folder").remove(0);
    assert!(Path::new(&folder).exists());
    project.fanout(&["clean"]).ok();
    assert!(!Path::new(&folder).exists());
}
