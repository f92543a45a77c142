//! An activated Python environment is never written to, and still serves where nothing replaces it.

use std::path::Path;

use super::UNCONFINED;
use crate::support::project::{Project, adds, checked, latch, task};

/// Writes `NAME-1-py3-none-any.whl`, with a module and a program of that name. The program imports its arguments.
const MAKE_WHEEL: &str = r#"import sys, zipfile
name = sys.argv[1]
with zipfile.ZipFile(f"{name}-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr(f"{name}.py", "import sys\ndef main():\n    [__import__(it) for it in sys.argv[1:]]\n")
    about = f"{name}-1.dist-info/"
    wheel.writestr(about + "METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    wheel.writestr(about + "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr(about + "entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
    wheel.writestr(about + "RECORD", "")
"#;
const POETRY_PROJECT: &str =
    "[tool.poetry]\nname = 'app'\nversion = '1'\npackages = [{ include = 'app', from = 'src' }]\n";
const IMPORTS_APP: &str = "python -c 'import app; assert app.GOOD'";

impl Project {
    fn activate(&mut self, environment: &Path) {
        let path = format!("{}/bin:{}", environment.display(), self.env["PATH"]);
        self.set("PATH", path);
        self.set("VIRTUAL_ENV", environment);
    }
}

/// The user's environment has `mine`, and lies in a cache that commands may write to. `new` can be installed.
fn with_active_environment(setup: &str) -> Project {
    let mut project = Project::with(&[
        ("requirements.txt", "./new-1-py3-none-any.whl\n"),
        (
            "Makefile",
            "deps:\n\tpip install --no-index -r requirements.txt\n",
        ),
        ("fanout.toml", setup),
    ]);
    project.write("../wheel.py", MAKE_WHEEL);
    let environment = project.home.join(".cache/pypoetry/virtualenvs/app");
    project.sh(&format!("python3 -m venv {environment:?}")).ok();
    project.activate(&environment);
    let wheels = "python ../wheel.py new && git add *.whl && git commit -qm Wheel \
                  && cd .. && python wheel.py mine && pip install --no-index mine-*.whl";
    project.sh(wheels).ok();
    project
}

#[test]
fn setup_installs_on_top_of_the_active_environment_even_unconfined() {
    let project = with_active_environment("setup = 'make deps'\n");
    project.user_config(UNCONFINED);
    let before = project.contents_of("$VIRTUAL_ENV");
    let check = "mine new && new mine && python -c 'import mine, new'";
    project.run(&checked(check, &[adds("a")])).ok();
    assert_eq!(project.contents_of("$VIRTUAL_ENV"), before);
}

#[test]
fn with_no_setup_the_active_environment_serves_and_is_read_only() {
    let project = with_active_environment("");
    let check = "mine && ! touch $VIRTUAL_ENV/x";
    project.run(&checked(check, &[adds("a")])).ok();
}

fn poetry_project() -> Project {
    let project = Project::with(&[
        (".gitignore", ".venv\n__pycache__\n"),
        ("pyproject.toml", POETRY_PROJECT),
        ("src/app/__init__.py", "GOOD = True\n"),
        (
            "fanout.toml",
            "setup = 'poetry install'\ncheck_retries = 0\n",
        ),
    ]);
    let mut project = project.with_tools(&["poetry"]);
    project.set("POETRY_KEYRING_ENABLED", "false");
    project
        .sh("poetry lock && git add poetry.lock && git commit -qm Lock")
        .ok();
    project
}

#[test]
#[ignore = "needs poetry"]
fn slow_poetrys_active_environment_is_untouched_and_a_broken_slice_stays_red() {
    let mut project = poetry_project();
    let made = project
        .sh("poetry install -q && poetry env info --path")
        .ok();
    project.activate(made.stdout.trim().as_ref());
    let before = project.contents_of("$VIRTUAL_ENV");

    // Another task is set up while the broken slice's check waits.
    let check = format!(
        "grep -q True src/app/*.py || {{ {}; }}; poetry run {IMPORTS_APP}",
        latch("check")
    );
    let breaks = task("a", "src", "echo GOOD = False > src/app/__init__.py");
    let running = project.spawn(&["run", project.plan(&checked(&check, &[breaks])), "--yes"]);
    project.wait_at("check");
    let works = task(
        "b",
        "b.txt",
        &format!("{IMPORTS_APP} && touch $NOTES/check.released b.txt"),
    );
    project.run(&checked(IMPORTS_APP, &[works])).ok();
    running.wait().exits(1);

    assert_eq!(project.slices("main"), ["b"]);
    assert_eq!(project.contents_of("$VIRTUAL_ENV"), before);
}

#[test]
#[ignore = "needs poetry"]
fn slow_poetry_makes_the_worktree_an_environment_whatever_the_user_has() {
    let check =
        "poetry run python -c 'import app, os; assert app.__file__.startswith(os.getcwd())'";
    let project = poetry_project();
    project.sh("poetry config virtualenvs.create false").ok();
    project.run(&checked(check, &[adds("a")])).ok();

    let mut project = poetry_project();
    project.user_config(UNCONFINED);
    project.sh("python3 -m venv .venv && poetry install").ok();
    project.activate(&project.path.join(".venv"));
    let before = project.contents_of(".venv");
    let check = format!("{check} && .venv/bin/{IMPORTS_APP}");
    project.run(&checked(&check, &[adds("a")])).ok();
    assert_eq!(project.contents_of(".venv"), before);
}

#[test]
#[ignore = "needs uv"]
fn uv_syncs_the_worktrees_own_environment_and_links_no_file_of_its_cache() {
    let manifest = "[project]\nname = 'app'\nversion = '1'\ndependencies = ['new']\n\
                    [tool.uv.sources]\nnew = { path = '../wheels/new-1-py3-none-any.whl' }\n";
    let setup = "setup = 'uv sync --frozen'\n";
    let project = Project::with(&[("pyproject.toml", manifest), ("fanout.toml", setup)]);
    let mut project = project.with_tools(&["uv"]);
    project.user_config(UNCONFINED);
    project.set("UV_OFFLINE", "1");
    project.set("UV_PROJECT_ENVIRONMENT", project.root.join("shared"));
    project.write("../wheels/wheel.py", MAKE_WHEEL);
    let prepares = "(cd ../wheels && python3 wheel.py new) && uv sync && git add uv.lock && git commit -qm Lock";
    project.sh(prepares).ok();
    let before = project.contents_of("../shared");

    let edits = "echo broken >> $(uv run python -c 'import new; print(new.__file__)'); touch a.txt";
    project
        .run(&checked("uv run new", &[task("a", "a.txt", edits)]))
        .ok();
    assert_eq!(project.contents_of("../shared"), before);
}
