"""The source repository, which is only ever read, and the clones made from it."""

import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

TEST_FOLDER = re.compile(r"(^|/)(tests?|specs?|testing|testdata|__tests__|__snapshots__)/", re.IGNORECASE)
TEST_NAME = re.compile(r"(^|/)(test_[^/]*|tests?|[^/]*([._-](tests?|spec)|Tests?))\.[^/.]+$")
# A clone needs an identity, and must not run the user's hooks, ask for a signature or leave a daemon.
CLONE_CONFIG = {
    "user.name": "fanout eval",
    "user.email": "eval@example.com",
    "commit.gpgSign": "false",
    "core.hooksPath": ".git/no-hooks",
    "core.fsmonitor": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
# Set in a hook or by direnv, these would lead a clone's commands to another repository.
REPOSITORY_VARIABLES = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"]


class Refusal(Exception):
    """Bad input, or a step that failed. The message is for the user."""


def environment() -> dict[str, str]:
    dropped = [*REPOSITORY_VARIABLES, "GIT_ALTERNATE_OBJECT_DIRECTORIES", "PWD", "OLDPWD"]
    return {name: value for name, value in os.environ.items() if name not in dropped}


def git(folder: Path, *args: str, stdin: str = "") -> str:
    # A partial clone would otherwise download what it lacks, and so be written to.
    env = environment() | {"GIT_NO_LAZY_FETCH": "1", "GIT_LITERAL_PATHSPECS": "1"}
    command = ["git", "-C", str(folder), *args]
    ran = subprocess.run(command, input=os.fsencode(stdin), capture_output=True, env=env, check=False)
    if ran.returncode != 0:
        raise Refusal(f"git failed in {folder}: {ran.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(ran.stdout)


def fields(output: str) -> list[str]:
    return output.split("\0")[:-1]


def changed_files(repository: Path, old: str, new: str) -> list[str]:
    return fields(git(repository, "diff-tree", "-r", "-z", "--name-only", "--no-renames", old, new))


@dataclass(frozen=True)
class Commit:
    id: str
    parent: str
    message: str
    # What it changes: its tests with their data, and all else.
    tests: list[str]
    others: list[str]

    @property
    def name(self) -> str:
        subject = self.message.partition("\n")[0]
        return f"{self.id[:8]} {subject[:60]}"


@dataclass(frozen=True)
class Source:
    path: Path
    test_globs: list[str]

    def is_test(self, path: str) -> bool:
        if self.test_globs:
            return any(fnmatchcase(path, glob) for glob in self.test_globs)
        return bool(TEST_FOLDER.search(path) or TEST_NAME.search(path)) or path.endswith("conftest.py")

    def resolve(self, revisions: Iterable[str], most: int) -> list[str]:
        """Each is one commit or a range such as v1..v2, of which the newest `most` count."""
        ids = []
        for revision in revisions:
            walk = ["--no-merges", f"--max-count={most}"] if ".." in revision else ["--no-walk"]
            ids += git(self.path, "rev-list", *walk, "--end-of-options", revision, "--").split()
        return list(dict.fromkeys(ids))

    def recent(self, most: int) -> list[str]:
        return git(self.path, "rev-list", "--no-merges", f"--max-count={most}", "HEAD", "--").split()

    def commit(self, commit_id: str) -> Commit | None:
        """None if it has no parent here. A merge is taken as all that it brings to its first parent."""
        shown = git(self.path, "log", "-1", "--no-show-signature", "--encoding=UTF-8", "--format=%P%n%B", commit_id)
        parents, _, message = os.fsencode(shown).decode(errors="replace").partition("\n")
        if not parents:
            return None
        parent = parents.split()[0]
        files = changed_files(self.path, parent, commit_id)
        tests = [path for path in files if self.is_test(path)]
        return Commit(commit_id, parent, message.strip(), tests, [path for path in files if path not in tests])

    def depth(self, commit: Commit) -> int:
        return int(git(self.path, "rev-list", "--count", commit.id))

    def files(self, commit_id: str) -> list[str]:
        return fields(git(self.path, "ls-tree", "-r", "-z", "--full-tree", "--name-only", commit_id))

    def runnable_tests(self, commit: Commit) -> list[str]:
        """The changed files that a test runner can be given: no data, and none that the commit deletes."""
        existing = set(self.files(commit.id))
        return [path for path in commit.tests if path in existing and TEST_NAME.search(path)]

    def put_tests(self, commit: Commit, repository: Path) -> None:
        """Stages the commit's tests in place of all others, so that none that a worker wrote or weakened counts."""
        fetch(repository, self.path, f"{commit.id}:refs/eval/tests")
        listed = ["--pathspec-from-file=-", "--pathspec-file-nul"]
        theirs = [path for path in fields(git(repository, "ls-files", "-z")) if self.is_test(path)]
        if theirs:
            git(repository, "rm", "-q", "-f", *listed, stdin="\0".join(theirs))
        hidden = [path for path in self.files(commit.id) if self.is_test(path)]
        if hidden:
            git(repository, "checkout", "-q", commit.id, *listed, stdin="\0".join(hidden))


def fetch(repository: Path, origin: Path, refspec: str) -> None:
    """Brings only what the commit reaches, and records nothing of where it came from."""
    options = ["-q", "--update-head-ok", "--update-shallow", "--no-write-fetch-head", "--no-recurse-submodules"]
    quietly = ["-c", "core.logAllRefUpdates=false", "-c", "protocol.version=2"]
    git(repository, *quietly, "fetch", *options, str(origin), refspec)


def clone(origin: Path, commit_id: str, repository: Path) -> None:
    """A repository whose `main` is this commit. It has no remote, and no object of any later commit."""
    repository.mkdir(parents=True)
    object_format = git(origin, "rev-parse", "--show-object-format").strip()
    git(repository, "init", "-q", "--template=", "--initial-branch=main", f"--object-format={object_format}")
    for key, value in CLONE_CONFIG.items():
        git(repository, "config", key, value)
    fetch(repository, origin, f"{commit_id}:refs/heads/main")
    git(repository, "reset", "-q", "--hard")
