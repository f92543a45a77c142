//! Whatever the user does with git during a landing, only the approved branch moves and every checkout stays clean.

use crate::support::project::{Project, adds, checked, latch, task};

/// A git that runs `$NOTES/action` before its Nth call, counted from the end of the check to the end of the landing.
const COUNTING_GIT: &str = r#"
case "$*" in *--format=delete*) rm -f $NOTES/armed;; esac
if [ -e $NOTES/armed ]; then
    until mkdir $NOTES/turn 2> /dev/null; do sleep 0.01; done
    echo call >> $NOTES/calls
    if [ $(wc -l < $NOTES/calls) -eq $NTH ]; then
        (unset GIT_INDEX_FILE; PATH=${PATH#*:}; cd $CHECKOUT; sh $NOTES/action) < /dev/null > $NOTES/acted 2>&1
    fi
    rmdir $NOTES/turn
fi
PATH=${PATH#*:} exec git "$@"
"#;

/// Lands one slice on `main` once for each instant, with `action` at that instant. `feature` starts where `main` does.
fn at_every_instant(before: &str, action: &str, look: impl Fn(&Project, usize)) {
    // With a second worktree git is asked which one has the branch, so there are more instants.
    let with_another = format!("git worktree add -q --detach ../idle; {before}");
    let calls = before_each_call(&with_another, action, &look);
    assert!(calls >= 4, "a landing has more calls than {calls}");
    assert!(before_each_call(before, action, &look) > 0);
}

/// Gives the number of calls.
fn before_each_call(before: &str, action: &str, look: &impl Fn(&Project, usize)) -> usize {
    let mut nth = 0;
    loop {
        nth += 1;
        let mut project = Project::new();
        let setup = format!("git commit -q --allow-empty -m Second; git branch feature; {before}");
        project.sh(&setup).ok();
        project.script("../bin/git", COUNTING_GIT);
        project.write(project.notes.join("action"), action);
        let checkout = project.path.display().to_string();
        project.env.insert("CHECKOUT".into(), checkout);
        project.env.insert("NTH".into(), nth.to_string());

        let work = task("a", ".", "echo a > a.txt; echo more >> README.md");
        let plan = project.plan(&checked("touch $NOTES/armed", &[work]));
        let ran = project
            .fanout(&["run", plan, "--yes", "--branch", "main"])
            .ok();
        assert!(!ran.text().contains("warning: a"), "call {nth}: {ran}");

        let left = project.sh("git status --porcelain; [ ! -d ../peer ] || git -C ../peer status --porcelain
             for branch in feature new; do git reflog show $branch -- 2> /dev/null | grep fanout; done
             find .git -name '*.lock' -not -path '.git/fanout/*'");
        assert_eq!(left.stdout, "", "call {nth}");
        look(&project, nth);
        if !project.notes.join("acted").exists() {
            return nth - 1;
        }
    }
}

fn has_the_slice(project: &Project, nth: usize) {
    assert_eq!(project.status().states(), "a landed", "call {nth}");
    assert_eq!(project.slices("main"), ["a"], "call {nth}");
    assert!(project.slices("feature").is_empty(), "call {nth}");
}

#[test]
fn a_switch_to_another_branch() {
    at_every_instant("", "git switch feature", has_the_slice);
}

#[test]
fn a_switch_to_a_new_branch() {
    at_every_instant("", "git switch -c new", has_the_slice);
}

#[test]
fn a_switch_to_no_branch() {
    at_every_instant("", "git switch --detach", has_the_slice);
}

#[test]
fn a_switch_to_the_target() {
    at_every_instant("git switch -q feature", "git switch main", has_the_slice);
}

#[test]
fn a_new_worktree_on_the_target() {
    let add = "git worktree add ../peer main";
    at_every_instant("git switch -q feature", add, has_the_slice);
}

#[test]
fn a_commit() {
    let commit = "git commit --allow-empty -m Mine && touch $NOTES/committed";
    at_every_instant("", commit, |project, nth| {
        has_the_slice(project, nth);
        let is_kept = project.git(&["log", "--format=%s"]).contains("Mine");
        assert_eq!(is_kept, project.notes.join("committed").exists());
        assert_eq!(project.read("a.txt"), "a\n", "call {nth}");
    });
}

#[test]
fn a_reset() {
    let reset = "git reset --hard feature~ && touch $NOTES/reset";
    at_every_instant("", reset, |project, nth| {
        let is_kept = project.git(&["log", "--format=%s"]).contains("Second");
        assert_ne!(is_kept, project.notes.join("reset").exists(), "call {nth}");
    });
}

#[test]
fn a_switch_to_the_target_that_is_under_way_as_it_moves_is_brought_along() {
    let project = Project::with(&[(".gitattributes", "*.slow filter=slow\n")]);
    project.git(&["branch", "feature"]);
    project.commit(&[("z.slow", "")]);
    project.git(&["switch", "-q", "feature"]);
    let stalls = format!("if [ -d .git ]; then {}; fi; cat", latch("switch"));
    project.script("../bin/slow", &stalls);
    project.git(&["config", "filter.slow.smudge", "slow"]);
    project.script(
        ".git/hooks/reference-transaction",
        "[ $1 = committed ] && grep -q ' refs/heads/main' && touch $NOTES/switch.released; true",
    );

    let plan = project.plan(&checked(&latch("check"), &[adds("a")]));
    let running = project.spawn(&["run", plan, "--yes", "--branch", "main"]);
    project.wait_at("check");
    std::thread::scope(|scope| {
        scope.spawn(|| project.git(&["switch", "-q", "main"]));
        project.wait_at("switch");
        project.release("check");
    });
    running.wait().ok();
    assert_eq!(project.git(&["status", "--porcelain"]), "");
    assert_eq!(project.read("a.txt"), "a\n");
}

#[test]
fn a_landing_is_under_way_until_git_has_freed_its_last_lock() {
    let project = Project::new();
    // It moves the branch, and is then slow to free `HEAD`.
    let slow_git = format!(
        r#"PATH=${{PATH#*:}}
case "$*" in *'update-ref -m fanout: land'*) ;; *) exec git "$@";; esac
read start; read update name to from; read orig_head; read prepare
touch .git/HEAD.lock; echo 'prepare: ok'; read commit
echo $to > .git/$name; {}; rm .git/HEAD.lock"#,
        latch("head")
    );
    project.script("../bin/git", &slow_git);
    let plan = project.plan(&checked("true", &[adds("a")]));
    let running = project.spawn(&["run", plan, "--yes"]);
    project.wait_at("head");
    // Each of these takes longer than the mover does to see that the branch has moved.
    for _ in 0..10 {
        assert_ne!(project.status().states(), "a landed");
        assert!(project.path.join(".git/fanout/underway.json").exists());
    }
    project.release("head");
    running.wait().ok();
    assert_eq!(project.slices("main"), ["a"]);
}

#[test]
fn a_landing_leaves_what_a_fast_forward_would() {
    let project = Project::new();
    let before = project.git(&["rev-parse", "HEAD"]);
    project.script(
        ".git/hooks/post-merge",
        "echo $1 $(git diff --name-only ORIG_HEAD HEAD) $(git status --porcelain) >> $NOTES/merged",
    );
    // git's record of the file is now stale, though it has no edit.
    project.sh("touch -t 200101010000 README.md").ok();
    let work = task("a", "README.md", "echo more >> README.md");
    project.run(&checked("true", &[work])).ok();

    assert_eq!(project.noted("merged"), ["0 README.md"]);
    assert_eq!(project.git(&["rev-parse", "ORIG_HEAD"]), before);
    for name in ["HEAD", "main"] {
        let entry = project.git(&["reflog", "show", "-1", "--format=%gs", name]);
        assert_eq!(entry, "fanout: land a: Fast-forward");
    }
}

#[test]
fn an_ignored_file_in_a_folder_that_becomes_a_file_stays() {
    let project = Project::with(&[(".gitignore", "*.log\n"), ("out/tracked", "")]);
    project.write("out/mine.log", "mine\n");
    let work = task("a", ".", "rm -r out; echo file > out");
    let ran = project.run(&checked("true", &[work])).exits(1);
    assert!(ran.reason("a").contains("out"), "{ran}");
    assert_eq!(project.read("out/mine.log"), "mine\n");
}

#[test]
fn a_branch_is_not_made_under_a_checkout_that_has_no_commit() {
    let project = Project::new();
    project
        .sh("git worktree add -q --detach ../peer && git -C ../peer switch -q --orphan new")
        .ok();
    let plan = project.plan(&checked("true", &[adds("a")]));
    let ran = project.fanout(&["run", plan, "--yes", "--branch", "new"]);
    ran.exits(1).says("no commit yet");
    assert_eq!(project.git(&["-C", "../peer", "status", "--porcelain"]), "");
}
