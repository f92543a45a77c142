//! The pool: every worktree is a complete, private copy, whatever kind of repository it comes from.

use crate::support::model_server::{ModelServer, Reply};
use crate::support::project::{Project, adds, checked, latch, task};

const COUNTED_SETUP: &str = "echo run >> $NOTES/setups";

#[test]
fn a_check_sees_the_files_of_nested_submodules_and_cleaning_needs_no_force() {
    let project = Project::new();
    let add = "git -c protocol.file.allow=always submodule -q";
    let made = project.sh(&format!(
        "set -e; cd ..; for r in inner lib; do git init -q $r; echo $r > $r/data; git -C $r add .; done
         git -C inner commit -qm inner; cd lib; {add} add ../inner deep; git commit -qm lib
         cd ../repo; {add} add ../lib vendor/lib; {add} update --init --recursive; git commit -qm submodule"
    ));
    made.ok();
    let check = "grep -q lib vendor/lib/data && grep -q inner vendor/lib/deep/data && echo x >> vendor/lib/junk";
    let check = format!("test ! -e vendor/lib/junk && {check}");
    let second = task("b", "b.txt", "cp vendor/lib/data b.txt") + "after = 'a'\n";
    project.run(&checked(&check, &[adds("a"), second])).ok();
    assert_eq!(
        project.git(&["diff", "--name-only", "HEAD~2"]),
        "a.txt\nb.txt"
    );
    project.fanout(&["clean"]).ok();
    assert_eq!(
        (
            project.pool().len(),
            project.git(&["status", "--porcelain"]).as_str()
        ),
        (0, "")
    );
}

fn with_required_filter() -> Project {
    let project = Project::with(&[(".gitattributes", "*.bin filter=rot\n")]);
    project.script("../bin/rot13", "tr a-z n-za-m");
    for (key, value) in [
        ("clean", "rot13"),
        ("smudge", "rot13"),
        ("required", "true"),
    ] {
        project.git(&["config", &format!("filter.rot.{key}"), value]);
    }
    project.commit(&[("old.bin", "old\n")]);
    project
}

#[test]
fn filters_run_on_the_way_into_and_out_of_a_worktree() {
    let project = with_required_filter();
    project
        .run(&checked(
            "grep -qx old new.bin",
            &[task("a", "new.bin", "cp old.bin new.bin")],
        ))
        .ok();
    assert_eq!(
        (
            project.git(&["show", "HEAD:new.bin"]),
            project.read("new.bin")
        ),
        ("byq".into(), "old\n".into())
    );
}

#[test]
fn a_missing_filter_is_named_and_leaves_no_half_made_worktree() {
    let project = with_required_filter();
    project.git(&["config", "filter.rot.smudge", "absent-filter"]);
    let ran = project.run(&checked("true", &[adds("a")])).exits(1);
    assert!(ran.reason("a").contains("absent-filter"), "{ran}");
    assert!(project.pool().is_empty());
    assert_eq!(project.sh("ls $HOME/fanout-worktrees/*").ok().stdout, "");
}

#[test]
fn a_bare_store_its_worktrees_and_their_subfolders_share_one_plan() {
    let mut project = Project::with(&[("src/lib.txt", "lib\n")]);
    let layout = "git clone -q --bare . ../store.git && cd ../store.git && git worktree add -q ../one main \
                  && git worktree add -q -b other ../two";
    project.sh(layout).ok();
    let plan = project.root.join("plan.toml").display().to_string();
    project.plan(&checked("test -e src/lib.txt", &[adds("a")]));
    project.path = project.root.join("one/src");
    project.fanout(&["run", &plan, "--yes"]).ok();
    for place in ["one", "two/src", "store.git"] {
        project.path = project.root.join(place);
        assert_eq!(project.status().states(), "a landed");
    }
    project.plan(&checked("true", &[adds("b")]));
    project
        .fanout(&["run", &plan, "--yes", "--branch", "main"])
        .ok();
    assert_eq!(project.git(&["-C", "../one", "status", "--porcelain"]), "");
    assert_eq!(
        project.read("../one/a.txt") + &project.read("../one/b.txt"),
        "a\nb\n"
    );
}

/// Two slices, so that one is merged, under a check that needs a file which the checkout may lack.
fn lands_and_deletes_nothing(project: &Project) {
    let tasks = [
        task("a", "in/", "echo a >> in/file"),
        task("b", "out/", "cp out/file out/copy"),
    ];
    let plan = checked("grep -qx out out/file", &tasks);
    project.run(&plan).ok();
    assert_eq!(
        project.git(&["diff", "--name-status", "--no-renames", "HEAD~2", "HEAD"]),
        "M\tin/file\nA\tout/copy"
    );
    assert_eq!(
        (
            project.git(&["status", "--porcelain"]),
            project.read("in/file")
        ),
        (String::new(), "in\na\n".into())
    );
    project.fanout(&["show", "a", "--diff"]).ok().says("+a");
    project.run(&plan).ok();
    assert_eq!(project.slices("HEAD").len(), 2);
}

const TWO_FOLDERS: [(&str, &str); 2] = [("in/file", "in\n"), ("out/file", "out\n")];

#[test]
fn a_sparse_checkout_works_and_stays_sparse() {
    let project = Project::with(&TWO_FOLDERS);
    project.git(&["sparse-checkout", "set", "--cone", "--sparse-index", "in"]);
    lands_and_deletes_nothing(&project);
    assert!(!project.path.join("out").exists());
}

fn sparse_project() -> Project {
    let paths = ["top", "a/above", "a/in/file", "a/out/file", "b/file"];
    let project = Project::with(&paths.map(|path| (path, "old\n")));
    project.git(&["sparse-checkout", "set", "--cone", "a/in"]);
    project
}

/// A command that notes the files in its worktree, without naming any.
fn lists_files(note: &str) -> String {
    format!("find * -type f | sort | xargs >> $NOTES/{note}")
}

#[test]
fn a_worker_gets_only_the_users_cone_and_a_check_gets_every_file() {
    let project = sparse_project();
    let appends = |id: &str, scope: &str| {
        let run = format!("{}; echo {id} >> a/in/file", lists_files("work"));
        task(id, scope, &run)
    };
    let check = lists_files("check");
    let tasks = [appends("one", "a/in/"), appends("two", "a/in/file")];
    project.run(&checked(&check, &tasks)).ok();
    let whole = "a/above a/in/file a/out/file b/file top";
    assert_eq!(project.noted("work"), ["a/above a/in/file top"; 2]);
    assert_eq!(project.noted("check"), [whole; 2]);

    project.git(&["sparse-checkout", "add", "b"]);
    let tasks = [
        appends("wider", "a/in/"),
        appends("writes", "a/"),
        appends("reads", "a/in/") + "read = 'a/out/file'\n",
        task("copies", "a/in/", "cat a/out/file >> a/in/file"),
    ];
    project.run(&checked(&check, &tasks)).ok();
    assert_eq!(
        project.noted("work")[2..],
        ["a/above a/in/file b/file top", whole, whole]
    );
    assert_eq!(
        project.git(&["diff", "--name-status", "HEAD~6", "HEAD"]),
        "M\ta/in/file"
    );
}

#[test]
fn a_model_is_told_what_its_sparse_worktree_lacks() {
    let server = ModelServer::start(|request| match request.step {
        0 => Reply::write("top", "new\n"),
        _ => Reply::text("Done."),
    });
    let project = sparse_project();
    project.user_config(&server.config("openai-chat", &["worker"]));
    let plan = "verify = 'true'\n[[task]]\nid = 'a'\ngoal = 'Do a'\nwrite = 'top'\n";
    project.run(plan).ok();
    let packet = &server.requests()[0].said[0];
    assert!(packet.contains("sparse, and lacks a/out/, b/."), "{packet}");
}

#[test]
fn in_a_large_repository_no_worker_waits_for_good_for_anothers_worktree() {
    let project = Project::new();
    // A worktree's cost is judged by the size of the index.
    for n in 0..1_500 {
        project.write(format!("many/{n:0>200}"), "");
    }
    project.sh("git add . && git commit -qm Many").ok();
    let ids = ["a", "b", "c"];
    let held = ids.map(|id| task(id, id, &format!("touch {id}; {}", latch(id))));
    let running = project.spawn(&["run", project.plan(&checked("true", &held)), "--yes"]);
    ids.iter().for_each(|id| project.wait_at(id));
    ids.iter().for_each(|id| project.release(id));
    running.wait().ok();
    assert_eq!(project.slices("main").len(), 3);
}

#[test]
fn a_write_outside_the_cone_is_saved_and_gated_like_any_other() {
    let project = sparse_project();
    let run = "echo new > a/in/file; f=b; mkdir $f; echo new > $f/file; echo new > $f/more";
    let run = run.replace("f=b", "f=$(echo c | tr c b-c)");
    let ran = project.run(&checked("true", &[task("t", "a/in/", &run)]));
    let reason = ran.reason("t");
    assert!(
        reason.contains("b/file") && reason.contains("b/more"),
        "{ran}"
    );
    assert_eq!(project.saved("b/file"), ["new\n"]);
    assert_eq!(project.saved("a/out/file"), ["old\n"]);

    let next = task(
        "u",
        "top",
        &format!("{}; echo new > top", lists_files("work")),
    );
    project.run(&checked("true", &[next]));
    assert_eq!(project.noted("work"), ["a/above a/in/file top"]);
}

#[test]
fn a_sparse_worktree_that_git_has_forgotten_is_saved_with_no_deletions() {
    let project = sparse_project();
    let run = format!("echo new > a/in/file; rm top; {}", latch("work"));
    let tasks = [task("t", "a/in/", &run).replace("'a/in/'", "['a/in/', 'top']")];
    let running = project.spawn(&["run", project.plan(&checked("true", &tasks)), "--yes"]);
    project.wait_at("work");
    project.sh("rm -r .git/worktrees").ok();
    project.release("work");
    running.wait().ok();
    assert_eq!(
        project.git(&["diff", "--name-status", "HEAD~", "HEAD"]),
        "M\ta/in/file\nD\ttop"
    );
}

#[test]
fn a_write_that_no_watcher_of_folders_would_report_is_seen() {
    let project = Project::with(&[("a/file", "old\n"), ("b/file", "old\n")]);
    // Where it has namespaces, the sandbox lets no link out of a worktree.
    project.user_config("[sandbox]\nmode = 'off'\n");
    let through_a_link = |file: &str| {
        format!("ln {file} $TMPDIR/link && echo more >> $TMPDIR/link && rm $TMPDIR/link")
    };
    let tasks = [
        adds("first"),
        task("worker", "a/", &through_a_link("a/file")) + "after = 'first'\n",
        adds("check")
            + &format!(
                "after = 'worker'\nverify = '{}'\n",
                through_a_link("b/file")
            ),
    ];
    let ran = project.run(&checked("true", &tasks)).exits(1);
    assert_eq!(project.read("a/file"), "old\nmore\n");
    let reason = ran.reason("check");
    assert!(reason.contains("changed tracked files: b/file"), "{ran}");
}

#[test]
fn sha256_reftable_and_split_index_repositories_work() {
    for format in ["--object-format=sha256", "--ref-format=reftable", "--quiet"] {
        let project = Project::no_repository();
        // Older gits have no reftable.
        if project
            .sh(&format!(
                "git init {format} && git config core.splitIndex true"
            ))
            .code
            == 0
        {
            project.commit(&TWO_FOLDERS);
            lands_and_deletes_nothing(&project);
        }
    }
}

#[test]
fn shallow_and_partial_clones_work() {
    let origin = Project::new();
    origin.commit(&TWO_FOLDERS);
    origin.git(&["config", "uploadpack.allowFilter", "true"]);
    for how in ["--depth=1", "--filter=blob:none --sparse"] {
        let project = Project::no_repository();
        project
            .sh(&format!(
                "git clone -q {how} file://{} . ",
                origin.path.display()
            ))
            .ok();
        project.sh("git sparse-checkout add in");
        lands_and_deletes_nothing(&project);
    }
}

#[test]
fn sixteen_workers_start_at_once_while_their_diffs_are_read() {
    let project = Project::new();
    for round in 0..2 {
        let tasks: Vec<_> = (0..16).map(|n| adds(&format!("t{round}-{n}"))).collect();
        let running = project.spawn(&[
            "run",
            project.plan(&checked("true", &tasks)),
            "--yes",
            "--workers",
            "16",
        ]);
        crate::support::project::wait_until("sixteen slices", || {
            let shown = project.fanout(&[
                "show",
                &format!("t{round}-{}", fastrand::usize(..16)),
                "--diff",
            ]);
            assert!(!shown.stderr.contains("lock"), "{shown}");
            let states = project.status().states();
            states.contains("failed") || project.slices("main").len() == 16 * (round + 1)
        });
        running.wait().ok();
        project.fanout(&["clean"]).ok();
    }
    let branches = project.git(&["branch", "--format=%(refname:short)"]);
    assert!(
        branches
            .lines()
            .all(|branch| ["main", "fanout/state"].contains(&branch)),
        "{branches}"
    );
}

#[test]
fn disk_use_is_bounded_by_the_pool_and_caches_are_kept() {
    let project = Project::with(&[
        (".gitignore", "out/\n"),
        (
            "fanout.toml",
            "workers = 2\ncheck_slots = 1\ncache = ['out/']\n",
        ),
    ]);
    let build = "test -e out/big || echo cold >> $NOTES/builds; mkdir -p out; head -c 1000000 /dev/zero > out/big";
    let tasks: Vec<_> = (0..12)
        .map(|n| {
            task(
                &format!("t{n}"),
                &format!("f{n}"),
                &format!("{build}; touch f{n}"),
            )
        })
        .collect();
    project.run(&checked(build, &tasks)).ok();
    assert!(
        project.pool().len() <= 3 && project.noted("builds").len() <= 3,
        "{:?}",
        project.pool()
    );
    project.fanout(&["clean"]).ok().says("worktrees");
    assert_eq!(project.sh("find $HOME -name big").ok().stdout, "");
}

#[test]
fn low_disk_holds_new_work_and_says_so() {
    let project = Project::new();
    project.user_config("min_free_mb = 1000000000\n");
    let running = project.spawn(&["run", project.plan(&checked("true", &[adds("a")])), "--yes"]);
    running.wait_to_say("min_free_mb");
    assert!(project.pool().is_empty());
    project.fanout(&["stop"]).ok();
    running.wait().exits(1);
    project.user_config("");
    project.fanout(&["resume", "--yes"]).ok();
    assert_eq!(project.slices("main"), ["a"]);
}

#[test]
fn included_files_are_copied_kept_current_and_never_committed() {
    let project = Project::with(&[(".gitignore", ".env\n"), (".worktreeinclude", ".env\n")]);
    project.write("conf/.env", "one\n");
    let unignores = task("a", ".", "grep -q one conf/.env && : > .gitignore");
    project
        .run(&checked("grep -q one conf/.env", &[unignores]))
        .ok();
    project.write("conf/.env", "second\n");
    project
        .run(&checked("grep -q second conf/.env", &[adds("b")]))
        .ok();
    assert_eq!(
        project.git(&["ls-tree", "-r", "--name-only", "HEAD"]),
        ".gitignore\n.worktreeinclude\nb.txt"
    );
}

#[test]
fn setup_runs_again_only_when_its_inputs_change_and_leaves_nothing_in_a_slice() {
    let setup = format!(
        "{COUNTED_SETUP}; mkdir -p deps; cp wanted.txt deps/got; echo rewritten > README.md"
    );
    let config = format!("workers = 1\ncheck_slots = 1\nsetup = '{setup}'\n");
    let project = Project::with(&[
        ("fanout.toml", &config),
        ("wanted.txt", "1\n"),
        ("README.md", ""),
    ]);
    let check = "cmp wanted.txt deps/got";
    project.run(&checked(check, &[adds("a"), adds("b")])).ok();
    assert_eq!(
        project.noted("setups").len(),
        2,
        "once for the work, once for the checks"
    );
    project
        .run(&checked(
            check,
            &[task("c", "wanted.txt", "echo 2 > wanted.txt")],
        ))
        .ok();
    assert_eq!(project.noted("setups").len(), 3);
    assert_eq!(
        project.git(&["diff", "--name-only", "HEAD~3"]),
        "a.txt\nb.txt\nwanted.txt"
    );
}

#[test]
fn setup_runs_again_after_a_worker_deleted_what_it_installed() {
    let config = "workers = 1\nsetup = 'mkdir -p deps && touch deps/tool'\n";
    let project = Project::with(&[("fanout.toml", config), (".gitignore", "deps\n")]);
    let tasks = [
        task("a", "a.txt", "rm -r deps; touch a.txt"),
        task("b", "b.txt", "cp deps/tool b.txt"),
    ];
    project.run(&checked("true", &tasks)).ok();
}

#[test]
fn a_failed_setup_is_shown_and_calls_no_model() {
    let server = ModelServer::start(|_| Reply::text("Done."));
    let project = Project::with(&[("fanout.toml", "setup = 'echo registry is down; exit 3'\n")]);
    project.user_config(&server.config("openai-chat", &["worker"]));
    let ran = project
        .run("verify = 'true'\n[[task]]\nid = 'a'\ngoal = 'Do a'\nwrite = 'a.txt'\n")
        .exits(1);
    assert!(
        ran.reason("a").contains("setup") && ran.reason("a").contains("registry is down"),
        "{ran}"
    );
    assert_eq!(
        (server.requests().len(), ran.task("a")["attempts"].as_u64()),
        (0, Some(1))
    );
}

#[test]
fn a_recycled_worktree_keeps_nothing_of_the_task_before() {
    let project = Project::with(&[("fanout.toml", "workers = 1\n"), ("kept.txt", "kept\n")]);
    let wrecks =
        "rm kept.txt .git; mkdir -p empty locked; touch locked/junk; chmod 500 locked; exit 1";
    let inspects = "test -e kept.txt -a ! -e empty -a ! -e locked && git status --porcelain > $TMPDIR/s && cp $TMPDIR/s b.txt";
    let ran = project
        .run(&checked(
            "true",
            &[task("a", ".", wrecks), task("b", "b.txt", inspects)],
        ))
        .exits(1);
    assert_eq!(
        (ran.states(), project.read("b.txt")),
        ("a failed, b landed".into(), String::new())
    );
}

#[test]
fn a_file_that_changes_at_one_size_never_keeps_its_second() {
    let project = Project::with(&[("fanout.toml", "check_slots = 1\n"), ("n", "0\n")]);
    let stamp = "date -r n +%s >> $NOTES/seconds";
    project
        .run(&checked(
            stamp,
            &[1, 2, 3].map(|n| task(&format!("t{n}"), "n", &format!("echo {n} > n"))),
        ))
        .ok();
    assert!(
        project
            .noted("seconds")
            .is_sorted_by(|earlier, later| earlier < later),
        "{:?}",
        project.noted("seconds")
    );
}

#[test]
fn attributes_that_a_task_leaves_behind_do_not_shape_the_next_ones_files() {
    let project = Project::with(&[("fanout.toml", "workers = 1\n"), ("text", "one\n")]);
    let leaves = task(
        "a",
        ".",
        "echo 'text eol=crlf' > .gitattributes; echo two >> text; exit 1",
    );
    project
        .run(&checked(
            "true",
            &[leaves, task("b", "copy", "cp text copy")],
        ))
        .exits(1);
    assert_eq!(project.read("copy"), "one\n");
}

#[test]
fn a_cherry_pick_that_a_task_leaves_unfinished_is_forgotten() {
    for format in ["--ref-format=reftable", "--quiet"] {
        let project = Project::no_repository();
        if project.sh(&format!("git init {format}")).code != 0 {
            assert_eq!(format, "--ref-format=reftable");
            crate::support::skip::skipped_without("a git with reftables, so in part");
        } else {
            project.commit(&[("text", "one\n")]);
            project.user_config("workers = 1\n[sandbox]\nmode = 'off'");
            let picking = "git rev-parse -q --verify CHERRY_PICK_HEAD";
            let picks = task("a", ".", &format!("git cherry-pick HEAD; {picking} > a"));
            project
                .run(&checked(
                    "true",
                    &[picks, task("b", "b", &format!("! {picking} > b"))],
                ))
                .ok();
        }
    }
}

#[test]
fn a_worktree_that_is_used_again_at_once_is_as_exact_as_a_new_one() {
    let exact = "test -z \"$(git status --porcelain; git branch --list side; git branch --show-current | grep -vx main; find kept -perm 444)\" && test ! -e empty \
                 && test ! -e $(git rev-parse --git-path MERGE_HEAD) && cmp kept/text kept/copy";
    // None of this changes what git would commit.
    let unseen = "mkdir empty; touch -t 200001010000 kept/copy; chmod 444 kept/copy; printf \"1\\r\\n\" > kept/text";
    let works = [
        "echo 1 > new",
        "echo 2 >> new",
        "rm new; mkdir new; echo 3 > new/file",
        "rm -r new; ln -s kept new",
        "rm new; echo 4 > other",
        "echo 5 >> other; git switch -qc side; git commit -qam Side; git merge --no-ff --no-commit elsewhere; true",
        "echo 6 >> other",
    ];
    for sandbox in ["auto", "off"] {
        let config = (
            "fanout.toml",
            "workers = 1\ncheck_slots = 1\ncheck_retries = 0\n",
        );
        let project = Project::with(&[
            config,
            (".gitattributes", "* text\n"),
            ("kept/text", "1\n"),
            ("kept/copy", "1\n"),
        ]);
        project
            .sh("git branch elsewhere $(git commit-tree -p HEAD -m Empty HEAD^{tree})")
            .ok();
        project.user_config(&format!("[sandbox]\nmode = '{sandbox}'\n"));
        let one = |(n, work)| {
            task(
                &format!("t{n}"),
                ".",
                &format!("{exact} || exit 1; {work}; {unseen}"),
            )
        };
        let tasks: Vec<_> = works.iter().enumerate().map(one).collect();
        project
            .run(&checked(&format!("{exact} || exit 1; {unseen}"), &tasks))
            .ok();
        assert_eq!(
            project.git(&["diff", "--name-only", "HEAD~7"]) + &project.read("other"),
            "other4\n5\n6\n"
        );
    }
}

#[test]
fn odd_names_type_changes_and_nested_repositories_are_saved_as_they_are() {
    let project = Project::with(&[
        ("was-file", "1\n"),
        ("was-folder/x", "2\n"),
        ("linked/x", "3\n"),
        ("tool", "4\n"),
    ]);
    let work =
        "rm was-file; mkdir was-file; echo a > was-file/x; rm -r was-folder; echo b > was-folder
                rm -r linked; ln -s was-file linked; chmod +x tool; echo c > ':(top) a*\"ü'
                git init -q made; echo d > made/file";
    project
        .run(&checked(
            "test -x tool && grep -q a linked/x",
            &[task("a", ".", work)],
        ))
        .ok();
    let files = project
        .git(&["ls-tree", "-rz", "--name-only", "HEAD"])
        .replace('\0', "|");
    assert_eq!(
        files,
        ":(top) a*\"ü|linked|made/file|tool|was-file/x|was-folder|"
    );
    assert_eq!(project.git(&["status", "--porcelain"]), "");
}

#[test]
fn attempts_that_run_together_get_ports_and_build_folders_of_their_own() {
    let mut project = Project::new();
    project.env.insert(
        "CARGO_TARGET_DIR".into(),
        project.root.join("target").display().to_string(),
    );
    let notes = |id: &str| {
        let note = "mkdir -p $CARGO_TARGET_DIR && echo $FANOUT_PORT $CARGO_TARGET_DIR $FANOUT_TASK $FANOUT_ATTEMPT";
        task(id, id, &format!("{note} > {id}; {}", latch(id)))
    };
    let running = project.spawn(&[
        "run",
        project.plan(&checked("true", &[notes("a"), notes("b")])),
        "--yes",
    ]);
    ["a", "b"].into_iter().for_each(|id| project.wait_at(id));
    ["a", "b"].into_iter().for_each(|id| project.release(id));
    running.wait().ok();
    let [a, b] = ["a", "b"].map(|id| {
        project
            .read(id)
            .split_whitespace()
            .map(String::from)
            .collect::<Vec<_>>()
    });
    assert!(
        a[0] != b[0] && a[1] != b[1] && a[0].parse::<u16>().unwrap() > 1024,
        "{a:?} {b:?}"
    );
    assert_eq!(a[2..], ["a", "1"]);
}

#[test]
fn cleaning_keeps_unlanded_work_unless_asked() {
    let project = Project::new();
    project.run(&checked("false", &[adds("a")])).exits(1);
    project.fanout(&["clean"]).ok();
    project.git(&["gc", "-q", "--prune=now"]);
    assert_eq!(
        (project.pool().len(), project.saved("a.txt")),
        (0, vec!["a\n".into()])
    );
    project.fanout(&["clean", "--unlanded"]).ok();
    project.wait_for_no_engine();
    assert!(project.saved("a.txt").is_empty());
}

/// Like setuptools' finder, it is asked after the search path, for a package and for the modules in it.
const FINDER: &str = "import os, sys
from importlib.machinery import PathFinder
MAPPING: dict = {'app': 'CHECKOUT/src/app'}
class Finder:
    def find_spec(name, path, target):
        top = name.split('.')[0]
        if top in MAPPING:
            return PathFinder.find_spec(name, [os.path.dirname(MAPPING[top]) if name == top else MAPPING[top]])
sys.meta_path.append(Finder)
";

#[test]
fn an_editable_install_or_a_search_path_never_has_a_check_import_the_checkout() {
    let finder = [
        ("__editable___app_finder.py", FINDER),
        ("app.pth", "import __editable___app_finder\n"),
    ];
    for install in [&[("app.pth", "CHECKOUT/src\n")][..], &finder, &[]] {
        let package = [
            ("src/app/__init__.py", ""),
            ("src/app/core.py", "good = True\n"),
        ];
        let mut project = Project::with(&[
            package[0],
            package[1],
            (".gitignore", ".venv\n__pycache__\n"),
        ]);
        let checkout = project.path.display().to_string();
        let site = project
            .sh("python3 -m venv --without-pip .venv && echo .venv/lib/*/site-packages")
            .ok()
            .stdout;
        for (file, content) in install {
            project.write(
                format!("{}/{file}", site.trim()),
                content.replace("CHECKOUT", &checkout),
            );
        }
        // The user's own hook still runs, and an install still comes after the standard library.
        project.write(
            project.root.join("own/sitecustomize.py"),
            "import sys; sys.customized = True",
        );
        let searched = if install.is_empty() {
            format!(":{checkout}/src")
        } else {
            String::new()
        };
        project.env.insert(
            "PYTHONPATH".into(),
            format!("{}/own{searched}", project.root.display()),
        );
        let shadows = if install.is_empty() {
            "src/unused.py"
        } else {
            "src/shlex.py"
        };
        let holds = "import sys, app.core; from shlex import quote; assert app.core.good and sys.customized";
        let works = [
            ("changes", "echo good = False > src/app/core.py"),
            ("renames", "mv src/app/core.py src/app/main.py"),
            ("moves", "mv src lib"),
            ("adds", &format!("echo > {shadows}")),
        ];
        let check = format!("{checkout}/.venv/bin/python -B -c '{holds}'");
        let ran = project.run(&checked(
            &check,
            &works.map(|(id, work)| task(id, ".", work)),
        ));
        assert_eq!(
            ran.states(),
            "changes failed, renames failed, moves failed, adds landed",
            "{ran}"
        );
    }
}

#[test]
fn an_untracked_folder_on_a_search_path_is_the_worktrees_own_if_it_makes_one() {
    let mut project = Project::with(&[(".gitignore", "built\n")]);
    project.write("built/lent.py", "");
    project.write("built/made.py", "raise SystemExit(1)");
    project.env.insert(
        "PYTHONPATH".into(),
        format!("{}/built", project.path.display()),
    );
    project
        .run(&checked(
            "mkdir built; touch built/made.py; python3 -B -c 'import made, lent'",
            &[adds("a")],
        ))
        .ok();
}

#[test]
fn an_editable_install_that_cannot_be_led_to_the_worktree_is_warned_of() {
    let project = Project::with(&[(".gitignore", ".venv\n")]);
    let origin = format!(
        r#"{{"url": "file://{}", "dir_info": {{"editable": true}}}}"#,
        project.path.display()
    );
    project.write(
        ".venv/lib/python3.12/site-packages/app-1.dist-info/direct_url.json",
        origin,
    );
    project
        .fanout(&["preview", project.plan(&checked("true", &[adds("a")]))])
        .ok()
        .says("editable install");
    project.fanout(&["doctor"]).ok().says("editable install");
}

#[test]
fn a_task_says_so_while_its_worktree_is_being_set_up() {
    let project = Project::with(&[("fanout.toml", &format!("setup = '{}'\n", latch("setup")))]);
    let running = project.spawn(&[
        "run",
        project.plan(&checked("true", &[task("a", "a", &latch("work"))])),
        "--yes",
    ]);
    project.wait_at("setup");
    assert!(
        project
            .status()
            .reason("a")
            .starts_with("Its worktree is being set up")
    );
    project.release("setup");
    project.wait_at("work");
    assert!(project.status().task("a")["reason"].is_null());
    project.release("work");
    running.wait();
}

#[test]
fn recycling_follows_no_link_that_has_replaced_a_folder() {
    let project = Project::with(&[
        ("vendor/file", "old"),
        ("fanout.toml", "workers = 1\ncheck_slots = 1\n"),
    ]);
    let outside = project.root.join("outside");
    project.write(outside.join("file"), "mine");
    let links = task(
        "links",
        ".",
        &format!("rm -r vendor && ln -s {} vendor", outside.display()),
    );
    let later = ["b", "c"].map(|id| task(id, id, &format!("touch {id}")) + "after = ['links']\n");
    let plan = checked("true", &[links, later.concat()]);
    project.run(&plan).exits(1);
    project
        .fanout(&["approve", "links", "--choice", "widen"])
        .ok();
    for id in ["b", "c"] {
        project.wait_for(id, "landed");
    }
    assert_eq!(project.read("vendor/file"), "mine");
}

#[test]
fn a_folder_in_a_files_place_is_saved_and_what_an_old_rule_ignored_is_removed() {
    let config = ("fanout.toml", "workers = 1\ncheck_slots = 1\n");
    let project = Project::with(&[config, (".gitignore", "junk\n"), ("file", "")]);
    let works = [
        ("litters", "touch junk; echo 1 > file"),
        ("unignores", "echo > .gitignore; rm -f junk"),
        (
            "hides",
            "test ! -e junk && echo junk > .gitignore && touch junk && false",
        ),
        ("swaps", "rm file; mkdir file; touch file/inner"),
    ];
    let ran = project.run(&checked(
        "true",
        &works.map(|(id, work)| task(id, ".", work)),
    ));
    assert_eq!(
        ran.states(),
        "litters landed, unignores landed, hides failed, swaps landed"
    );
    assert_eq!(
        project.git(&["ls-files"]),
        ".gitignore\nfanout.toml\nfile/inner"
    );
}

#[test]
fn a_change_to_an_idle_check_worktree_is_undone_when_it_was_scanned_during_the_work() {
    let project = Project::with(&[("kept", "right\n"), ("gone", "right\n")]);
    let check = "grep -qx right kept && grep -qx right gone";
    project.run(&checked(check, &[adds("a")])).ok();
    project.wait_for_no_engine();
    for worktree in project.pool() {
        std::fs::write(worktree.join("kept"), "wrong\n").unwrap();
        std::fs::remove_file(worktree.join("gone")).unwrap();
    }

    let slow = task("b", "b.txt", "sleep 1; touch b.txt");
    let counted = format!("echo >> $NOTES/checks; {check}");
    project.run(&checked(&counted, &[slow])).ok();
    assert_eq!(project.noted("checks").len(), 1);
    assert_eq!(project.pool().len(), 2);
}

#[test]
fn the_refs_of_landed_work_go_whether_or_not_git_has_packed_them() {
    for hook in ["true", "git pack-refs --all"] {
        let project = Project::new();
        let note = "git for-each-ref refs/fanout/work >> $NOTES/refs";
        project.script(".git/hooks/post-commit", &format!("{note}; {hook}"));
        let failing = task("b", "b.txt", "echo b > b.txt") + "verify = 'false'\n";
        project
            .run(&checked("true", &[adds("a"), failing]))
            .exits(1);

        let listed = project.noted("refs").join("\n");
        assert!(listed.contains("refs/fanout/work/a-"), "{listed}");
        let left = project.git(&["for-each-ref", "refs/fanout/work"]);
        assert!(!left.contains("refs/fanout/work/a-"), "{hook}: {left}");
        assert_eq!(project.saved("b.txt").len(), 1, "{hook}");
    }
}
