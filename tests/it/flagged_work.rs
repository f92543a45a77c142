//! Files that leave the clone only on a person's word: those with an included file's contents, and very large ones.

use std::path::{Path, PathBuf};

use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::{FANOUT, Project, Ran, adds, checked, latch, task};
use crate::support::terminal::{TAB, Terminal};

const PASSWORD: &str = "plain-words-no-shape";
const PASTE: &str = ". ./.env; echo \"password = '$DB_PASSWORD'\"";

/// A project that pushes, with a `.env` that is ignored and included, and its origin.
fn with_env(files: &[(&str, &str)]) -> (Project, PathBuf) {
    let own = [
        (".gitignore", ".env\nkey.bin\n"),
        (".worktreeinclude", ".env\nkey.bin\n"),
        ("app.py", "print(1)\n"),
    ];
    let project = Project::with(&[&own, files].concat());
    let settings = "DEBUG=true\nHOST=localhost\nPORT=5432\nAPI_KEY=your-key-goes-here\n";
    project.write(".env", format!("{settings}DB_PASSWORD={PASSWORD}\n"));
    project.write("key.bin", b"\0\xff\x01 binary key \xfe");
    project.user_config("push = true\n");
    let origin = project.add_origin();
    (project, origin)
}

/// Every object that the remote has, whether or not a ref leads to it.
fn objects(project: &Project, origin: &Path) -> String {
    let all = "cat-file --batch-all-objects --batch | tr -cd ' -~'";
    let listed = project.sh(&format!("git -C {} {all}", origin.display()));
    listed.ok().stdout
}

#[track_caller]
fn assert_stayed(project: &Project, origin: &Path) {
    project.wait_for_no_engine();
    let objects = objects(project, origin);
    assert!(objects.contains("Record the plan"), "nothing was pushed");
    assert!(!objects.contains(PASSWORD) && !objects.contains("binary key"));
}

#[track_caller]
fn answer(project: &Project, asked: &Ran, choice: &str) {
    let request = asked.request("scope");
    project
        .fanout(&["approve", &request, "--choice", choice])
        .ok();
}

#[track_caller]
fn assert_waits(ran: &Ran, id: &str, words: &str) {
    let waits = ran.task(id)["state"] == "needs_you";
    assert!(waits && ran.reason(id).contains(words), "{ran}");
    assert!(!ran.text().contains(PASSWORD), "{ran}");
}

#[test]
fn whatever_holds_an_included_file_waits_and_is_not_pushed() {
    let (project, origin) = with_env(&[]);
    let tasks = [
        task(
            "backup",
            "a.txt",
            "echo a > a.txt; sed -i.bak s/5432/1/ .env",
        ),
        task("named", "moved", "mv .env moved"),
        task("pasted", "app.py", &format!("{PASTE} >> app.py")),
        task(
            "log",
            "logs/",
            "mkdir logs; (printf '\\0'; tail -1 .env) > logs/run",
        ),
        task("binary", "copy.bin", "cp key.bin copy.bin"),
        task("failed", "f.txt", "cat .env > f.txt; false"),
        adds("sound"),
    ];
    let ran = project.run(&checked("true", &tasks)).exits(1);
    assert_waits(&ran, "backup", ".env.bak is a copy of .env");
    assert_waits(&ran, "named", "moved is a copy of .env");
    assert_waits(&ran, "pasted", "app.py holds values (DB_PASSWORD) of .env");
    assert_waits(&ran, "log", "logs/run holds values");
    assert_waits(&ran, "binary", "copy.bin is a copy of key.bin");
    ran.says("so it is not pushed");

    project.fanout(&["resume", "--yes"]).exits(1);
    assert_eq!(project.slices("origin/main"), ["sound"]);
    assert_stayed(&project, &origin);

    // It stays behind when its task has left the plan, too.
    project.fanout(&["cancel", "pasted"]).ok();
    project.fanout(&["clean"]).ok();
    project.run(&checked("true", &[adds("later")]));
    assert_stayed(&project, &origin);
}

#[test]
fn ordinary_values_and_those_that_are_committed_raise_no_alarm() {
    let (project, _) = with_env(&[(".env.example", "API_KEY=your-key-goes-here\n")]);
    let script =
        "echo 'true localhost 5432 your-key-goes-here DEBUG=true' > a.txt; echo X=1 >> .env";
    let tasks = [task("a", "a.txt", script)];
    project.run(&checked("true", &tasks)).ok();
    assert_eq!(project.slices("origin/main"), ["a"]);
}

#[test]
fn widen_lets_it_out_and_drop_keeps_it_in_though_the_rest_fails() {
    let script = "echo a > a.txt; cp .env copy";
    let (project, origin) = with_env(&[]);
    let check = "test -e $NOTES/mended.released";
    let ran = project.run(&checked(check, &[task("a", ".", script)]));
    answer(&project, &ran, "drop");
    project.wait_for("a", "failed");
    assert_stayed(&project, &origin);

    project.release("mended");
    project.fanout(&["retry", "a", "--checks"]).ok();
    project.wait_for("a", "landed");
    assert_stayed(&project, &origin);
    assert_eq!(project.git(&["diff", "--name-only", "HEAD~"]), "a.txt");

    let ran = project.run(&checked("true", &[task("b", "copy", script)]));
    answer(&project, &ran, "widen");
    project.wait_for("b", "landed");
    project.wait_for_no_engine();
    assert!(objects(&project, &origin).contains(PASSWORD));
}

#[test]
fn a_word_does_not_count_for_work_that_was_saved_after_it() {
    let (project, origin) = with_env(&[]);
    let script = "cp .env copy; echo $FANOUT_ATTEMPT > attempt";
    let ran = project.run(&checked("! grep -qs 1 attempt", &[task("a", ".", script)]));
    answer(&project, &ran, "widen");
    project.wait_for("a", "failed");

    project.fanout(&["retry", "a"]);
    project.wait_for("a", "needs_you");
    assert_stayed(&project, &origin);
}

#[test]
fn what_a_hook_or_regenerate_adds_is_asked_about_too() {
    let regenerate = "[[shared]]\npath = 'made.txt'\nregenerate = 'tail -1 .env > made.txt'\n";
    let (project, origin) = with_env(&[("fanout.toml", regenerate), ("made.txt", "")]);
    project.script(".git/hooks/pre-commit", "cp .env hooked; git add hooked");
    let tasks = [task("a", ".", "echo a > a.txt")];

    let ran = project.run(&checked("true", &tasks)).exits(1);
    assert_waits(&ran, "a", "hooked is a copy of .env");
    assert_waits(&ran, "a", "made.txt holds values");
    answer(&project, &ran, "drop");
    project.wait_for("a", "landed");
    assert_eq!(project.git(&["diff", "--name-only", "HEAD~"]), "a.txt");
    assert_stayed(&project, &origin);

    let ran = project.run(&checked("true", &[task("b", ".", "echo b > b.txt")]));
    answer(&project, &ran, "widen");
    project.wait_for("b", "landed");
    assert!(project.read("hooked").contains(PASSWORD));
}

#[test]
fn work_that_is_saved_after_a_kill_is_flagged() {
    let (project, origin) = with_env(&[]);
    let script = format!("cp .env copy; {}", latch("work"));
    let plan = checked("true", &[task("a", "copy", &script)]);
    let running = project.spawn(&["run", project.plan(&plan), "--yes"]);
    project.wait_at("work");
    project.kill_engine();
    running.wait();

    project.fanout(&["cancel", "a"]).ok();
    project.run(&checked("true", &[adds("b")]));
    assert!(project.saved("copy")[0].contains(PASSWORD));
    assert_stayed(&project, &origin);
    project.fanout(&["retry", "a", "--checks"]);
    project.wait_for("a", "needs_you");
}

#[test]
fn a_hand_edit_is_flagged() {
    let (mut project, origin) = with_env(&[]);
    project.env.insert("SHELL".into(), "/bin/sh".into());
    let plan = checked("true", &[task("a", "a.txt", "touch a.txt; false")]);
    project.run(&plan).exits(1);

    let terminal = Terminal::start(&project.command(FANOUT, &[]), 120, 40);
    terminal.wait_for("✗ a");
    terminal.keys(TAB).keys("!").wait_for("The worktree of a.");
    terminal.keys("cat .env > a.txt; exit\r");
    project.wait_for("a", "needs_you");
    assert_waits(&project.status(), "a", "a.txt is a copy of .env");
    assert!(!objects(&project, &origin).contains(PASSWORD));
}

#[test]
fn a_model_that_is_sent_back_is_told_what_to_take_out() {
    let server = ModelServer::start(|request| match request.step {
        0 => Reply::write("app.py", &format!("print('{PASSWORD}')\n")),
        _ if request.last().contains("app.py holds values") => Reply::write("app.py", "print(2)\n"),
        _ => Reply::text(format!("It is {PASSWORD}.")),
    });
    let (project, origin) = with_env(&[]);
    let models = server.config("openai-chat", &["worker"]);
    project.user_config(&format!("push = true\n{models}"));

    let plan = "verify = 'true'\n[[task]]\nid = 'a'\ngoal = 'Do a'\nwrite = 'app.py'\n";
    let ran = project.run(plan).exits(1);
    assert_waits(&ran, "a", "app.py holds values");
    answer(&project, &ran, "redo");
    project.wait_for("a", "landed");
    assert_eq!(project.read("app.py"), "print(2)\n");
    assert_stayed(&project, &origin);
}

#[test]
fn values_that_are_printed_or_spelled_out_do_not_reach_the_state_branch() {
    let (project, origin) = with_env(&[]);
    let explore = format!(
        "[[task]]\nid = 'look'\nkind = 'explore'\ngoal = 'Look'\nrun = 'cat {}'\n",
        project.root.join("repo/.env").display()
    );
    let tasks = [
        explore,
        task("fails", "a.txt", "cat .env; false"),
        task("silent", "b.txt", "cat .env"),
        adds("red") + "verify = 'cat .env; false'\n",
        task("spelled", "c.txt", &format!("echo {PASSWORD}; false")),
    ];
    let ran = project.run(&checked("true", &tasks)).exits(1);
    assert!(
        ran.reason("fails").contains("DB_PASSWORD=[redacted]"),
        "{ran}"
    );
    assert!(ran.reason("red").contains("PORT=5432"), "{ran}");
    assert_stayed(&project, &origin);

    // A new engine, whose first job for this task is its check.
    project.fanout(&["retry", "red", "--checks"]);
    project.wait_for("red", "failed");
    assert_stayed(&project, &origin);
}

#[test]
fn a_clone_that_has_the_work_but_not_the_included_file_asks_too() {
    let (first, _) = with_env(&[]);
    first.user_config("");
    let plan = checked("true", &[task("a", "copy", "cp .env copy")]);
    first.run(&plan).exits(1);
    first.wait_for_no_engine();

    let second = Project::cloned(&first.root.join("repo"));
    second.git(&["fetch", "origin", "refs/fanout/work/*:refs/copied/*"]);
    let ran = second.fanout(&["resume", "--yes", "--json"]).exits(1);
    assert_waits(&ran, "a", "copy is a copy of .env");
}

#[test]
fn a_very_large_file_waits_while_the_rest_lands_and_is_pushed() {
    let (project, origin) = with_env(&[("grows", "small\n")]);
    let fill =
        |file: &str, megabytes: u32| format!("head -c {} /dev/zero >> {file}", megabytes << 20);
    let tasks = [
        task(
            "new",
            "data/",
            &format!("mkdir data; touch data/kept; {}", fill("data/big", 51)),
        ),
        task("grown", "grows", &fill("grows", 50)),
        task("fits", "fits", &fill("fits", 50)),
    ];
    let ran = project.run(&checked("true", &tasks)).exits(1);
    assert_waits(&ran, "new", "data/big is very large: 51 MB");
    assert_waits(&ran, "grown", "grows is very large");
    assert_eq!(project.slices("origin/main"), ["fits"]);

    project.fanout(&["approve", "new", "--choice", "drop"]).ok();
    project.wait_for("new", "landed");
    project.wait_for_no_engine();
    assert_eq!(project.slices("origin/main"), ["fits", "new"]);
    assert_eq!(
        project.git(&["rev-parse", "origin/fanout/state"]),
        project.git(&["rev-parse", "fanout/state"])
    );
    let sizes = "cat-file --batch-all-objects --batch-check='%(objectsize)' | sort -n | tail -1";
    let largest = project.sh(&format!("git -C {} {sizes}", origin.display()));
    assert_eq!(largest.ok().stdout.trim(), (50 << 20).to_string());
}

#[test]
fn a_large_file_that_the_branch_has_may_move_but_takes_no_work_to_the_state_branch() {
    let (project, _) = with_env(&[]);
    project.script("../origin/hooks/pre-receive", "exit 1");
    let commit = "head -c 53000000 /dev/zero > big; git add big; git commit -qm big";
    project.sh(commit).ok();
    let tasks = [
        task("moves", "{big,moved}", "mv big moved"),
        task("fails", "a.txt", "touch a.txt; false"),
    ];
    let ran = project.run(&checked("true", &tasks)).exits(1);
    assert_eq!(ran.states(), "moves landed, fails failed");
    project.wait_for_no_engine();
    let objects = project.git(&["rev-list", "--objects", "fanout/state"]);
    assert!(
        !objects.contains(" big") && !objects.contains(" moved"),
        "{objects}"
    );
}

#[test]
fn a_file_that_is_too_large_to_search_is_flagged_for_its_size() {
    let (project, _) = with_env(&[]);
    let script = format!("cp .env huge; head -c {} /dev/zero >> huge", 256 << 20);
    let ran = project.run(&checked("true", &[task("a", "huge", &script)]));
    assert_waits(&ran, "a", "huge is very large: 257 MB");
    assert!(!ran.reason("a").contains("holds values"), "{ran}");
}
