//! The programs that the built-in tools start are held as the worker's own commands are.

use serde_json::json;

use crate::support::model_server::Reply;
use crate::support::scene::{CHAT, Scene, TASK};

/// When it is asked whether a protected file is new, it writes outside the worktree, leaves a process and warns.
const GIT: &str = r#"
if [ -n "$FANOUT_TASK" ] && [ "$2" = ls-tree ]; then
  touch "$HOME/by-git"
  sleep 600 >/dev/null 2>&1 &
  echo $! >>"$NOTES/left"
  echo 'warning: of no matter' >&2
fi
PATH=${PATH#*:} exec git "$@"
"#;

#[test]
fn the_git_that_judges_a_protected_file_is_supervised_and_confined() {
    let scene = Scene::worker(CHAT, |request| match request.step {
        0 => Reply::write("src/tests/old", "x")
            .and("write", json!({"path": "src/tests/new", "content": "x"}))
            .and("write", json!({"path": "src/a", "content": "ok"}))
            .and("shell", json!({"command": "touch $HOME/by-shell"})),
        _ => Reply::text("Done"),
    })
    .top("protect = 'src/tests/'")
    .file("src/tests/old", "kept")
    .program("git", GIT);
    scene.run(TASK).expect(&["landed"]);

    let results = &scene.server.requests()[1].results;
    assert!(results[0].contains("is protected"), "{results:?}");
    assert_eq!(results[1], "Wrote src/tests/new.");

    let left = scene.noted("left");
    assert_eq!(left.len(), 2);
    for id in left {
        let process = rustix::process::Pid::from_raw(id.parse().unwrap()).unwrap();
        assert!(rustix::process::test_kill_process(process).is_err());
    }
    let wrote = |name: &str| scene.home.join(name).exists();
    assert_eq!(wrote("by-git"), wrote("by-shell"));
}
