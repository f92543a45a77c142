"""A scratch clone with a config and data folder of its own, and fanout run in it.

Whatever ends a run, its engine is stopped, and every command ends with the engine.
"""

import json
import os
import shutil
import subprocess
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from history import Refusal, clone, environment, git

Table = dict[str, Any]

REPOSITORY_CONFIG = "fanout.toml"
# All that is taken from a replayed fanout.toml. Its models and budgets would win over those being measured.
PROJECT_KEYS = ["verify", "setup", "shared", "protect", "archive", "cache", "check_minutes"]
XDG_FOLDERS = {"XDG_CONFIG_HOME": ".config", "XDG_DATA_HOME": ".local/share"}
# How long a client that was told to end may take to save its work.
GRACE_SECONDS = 30


def users_folder(variable: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / XDG_FOLDERS[variable])


def read_toml(path: Path) -> Table:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as cause:
        raise Refusal(f"{path} can't be read: {cause}") from cause


def toml_value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml_value(key)} = {toml_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(toml_value(item) for item in value) + "]"
    # JSON writes strings, numbers and booleans as TOML does, but for this one character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def write_toml(path: Path, table: Table) -> None:
    text = "".join(f"{toml_value(key)} = {toml_value(value)}\n" for key, value in table.items())
    path.write_text(text, encoding="utf-8", errors="surrogateescape")


def link_all_but(name: str, real: Path, copy: Path) -> None:
    copy.mkdir()
    for entry in real.glob("*"):
        if entry.name != name:
            (copy / entry.name).symlink_to(entry)


@dataclass(frozen=True)
class Ran:
    document: Table | None
    errors: str
    timed_out: bool
    seconds: float


class Scratch:
    def __init__(self, fanout: str, root: Path) -> None:
        self.fanout = fanout
        self.root = root
        self.repository = root / "repo"
        self.env = environment()
        root.mkdir(parents=True, mode=0o700)
        # Outside agents keep their logins and settings in these folders, so only fanout's own part is replaced.
        for variable, name in [("XDG_CONFIG_HOME", "config"), ("XDG_DATA_HOME", "data")]:
            link_all_but("fanout", users_folder(variable), root / name)
            self.env[variable] = str(root / name)
        link_all_but("config.toml", users_folder("XDG_CONFIG_HOME") / "fanout", root / "config/fanout")

    def configure(self, config: Table) -> None:
        write_toml(self.root / "config/fanout/config.toml", config | {"worktrees": str(self.root / "trees")})

    def take_project_config(self) -> Table:
        """Reads the clone's fanout.toml, and hides it from fanout with no change that git would see."""
        path = self.repository / REPOSITORY_CONFIG
        if not path.is_file():
            return {}
        table = read_toml(path)
        git(self.repository, "update-index", "--skip-worktree", REPOSITORY_CONFIG)
        path.unlink()
        return {key: table[key] for key in PROJECT_KEYS if key in table}

    def plan(self, task: Table) -> str:
        path = self.root / "plan.toml"
        write_toml(path, {"task": [task]})
        return str(path)

    def run(self, *args: str, request: str = "", seconds: float | None = None) -> Ran:
        started = time.monotonic()
        request_file, output, log = (self.root / name for name in ["input", "output", "fanout.log"])
        request_file.write_text(request, encoding="utf-8")
        with request_file.open() as stdin, output.open("w") as stdout, log.open("ab") as stderr:
            offset = stderr.tell()
            client = subprocess.Popen(
                [self.fanout, *args, "--json"],
                cwd=self.repository if self.repository.exists() else self.root,
                env=self.env,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        timed_out = False
        try:
            client.wait(seconds)
        except subprocess.TimeoutExpired:
            timed_out = True
        finally:
            elapsed = time.monotonic() - started
            end(client)
        try:
            document = json.loads(output.read_bytes())
        except ValueError:
            document = None
        return Ran(document, log.read_bytes()[offset:].decode(errors="replace").strip(), timed_out, elapsed)

    def query(self, *args: str) -> Table:
        ran = self.run(*args)
        if ran.document is None:
            raise Refusal(f"`fanout {args[0]}` failed: {ran.errors}")
        return ran.document


def end(client: subprocess.Popen[bytes]) -> None:
    client.terminate()
    try:
        client.wait(GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        client.kill()
        client.wait()


def remove(folder: Path) -> None:
    # Some tools make their caches read-only.
    subprocess.run(["chmod", "-R", "u+rwX", str(folder)], check=False, stderr=subprocess.DEVNULL)
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def scratch_clone(fanout: str, root: Path, origin: Path, commit_id: str, keep: bool = False) -> Iterator[Scratch]:
    scratch = Scratch(fanout, root)
    try:
        clone(origin, commit_id, scratch.repository)
        yield scratch
    finally:
        scratch.run("stop")
        if not keep:
            remove(root)
