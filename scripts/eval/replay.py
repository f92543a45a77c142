"""Decides whether a commit can be replayed, replays it, and judges the result."""

import shlex
import time
from dataclasses import dataclass
from pathlib import Path

from history import Commit, Source, changed_files, git
from scratch import Scratch, Table, scratch_clone

MARKER = "fanout-eval.txt"
# Nobody is there to approve, and nothing that happens in a scratch clone may reach anyone.
UNATTENDED: Table = {"hold": False, "push": False, "approval": {"widen": "free"}}
LEFT_OUT = ["target", "notify", "commit"]


class Unfit(Exception):
    """Why a commit can't judge anything."""


@dataclass(frozen=True)
class Setting:
    """One way to meet a request. With no coordinator, it is a single agent."""

    coordinator: str | None
    worker: str
    # Whether the config's other roles and sizes are left as they are.
    as_configured: bool = False

    @property
    def name(self) -> str:
        if self.coordinator is None:
            return f"single agent: {self.worker}"
        return "fanout: " + " + ".join(dict.fromkeys([self.coordinator, self.worker]))

    def applied_to(self, config: Table) -> Table:
        if self.coordinator is None:
            return config | {"roles": {"worker": self.worker}}
        if self.as_configured:
            return config
        roles = dict.fromkeys(["worker", "explorer"], self.worker)
        roles |= dict.fromkeys(["coordinator", "mastermind"], self.coordinator)
        sizes = dict.fromkeys(["small", "medium", "large"], self.worker)
        return config | {"roles": config.get("roles", {}) | roles, "size": sizes}


@dataclass(frozen=True)
class Case:
    commit: Commit
    # The keys of the config that describe the project at the commit's parent.
    project: Table
    hidden_tests: list[str]


@dataclass(frozen=True)
class Result:
    commit: str
    setting: str
    passed: bool
    tasks: int
    landed: int
    scope_misses: int
    usage: Table
    seconds: float
    timed_out: bool
    # Why work did not land, or why the hidden tests failed.
    reasons: list[str]
    changed: list[str]
    # Files other than tests that the real commit changed, and this run did not.
    untouched: list[str]
    folder: str | None


@dataclass(frozen=True)
class Harness:
    fanout: str
    source: Source
    root: Path
    keep: bool
    users_config: Table
    test: list[str]
    verify: list[str]
    setup: list[str]
    usd: float
    tokens: int
    minutes: float

    def config(self, project: Table) -> Table:
        kept = {key: value for key, value in self.users_config.items() if key not in LEFT_OUT}
        # The day's budget is the one that counts the coordinator too, and each request has a clone of its own.
        budget: Table = {f"{level}_usd": self.usd for level in ["task", "batch", "day"]}
        budget |= {f"{level}_tokens": self.tokens for level in ["task", "batch", "day"]}
        return kept | project | UNATTENDED | {"budget": budget}

    def vet(self, commit: Commit) -> Case:
        if not commit.tests:
            raise Unfit("it changes no test")
        if not commit.others:
            raise Unfit("it changes only tests")
        if not commit.message:
            raise Unfit("it has no message")
        project = self.project(commit)
        checks = [check if isinstance(check, str) else check["run"] for check in as_list(project["verify"])]
        if not checks:
            raise Unfit("no test command was found; give one with --test")
        files = shlex.join(f"./{path}" for path in self.source.runnable_tests(commit))
        case = Case(commit, project, [command.replace("{tests}", files) for command in self.test] or checks)

        if failure := self.judge(case, self.source.path, commit.id):
            raise Unfit(f"its tests fail on the commit itself: {failure}")
        if not self.judge(case, self.source.path, commit.parent):
            raise Unfit("its tests pass on its parent too")
        with scratch_clone(self.fanout, self.root / "check", self.source.path, commit.parent) as scratch:
            if failure := self.failure_of(checks, scratch, project):
                raise Unfit(f"the checks fail on its parent, so nothing could land: {failure}")
        return case

    def project(self, commit: Commit) -> Table:
        with scratch_clone(self.fanout, self.root / "detect", self.source.path, commit.parent) as scratch:
            project = scratch.take_project_config()
            if not project.get("verify") and not self.test and not self.verify:
                scratch.configure({})
                found = scratch.query("init")
                project = {"setup": found["setup"]} | project | {"verify": found["verify"]}
        if self.verify or self.test:
            project["verify"] = self.verify or [command.replace("{tests}", "").strip() for command in self.test]
        return project | ({"setup": self.setup} if self.setup else {})

    def judge(self, case: Case, origin: Path, commit_id: str) -> str | None:
        """Why the hidden tests fail on that commit, if they do. No worker runs while their clone exists."""
        with scratch_clone(self.fanout, self.root / "judge", origin, commit_id) as scratch:
            self.source.put_tests(case.commit, scratch.repository)
            return self.failure_of(case.hidden_tests, scratch, case.project)

    def failure_of(self, checks: list[str], scratch: Scratch, project: Table) -> str | None:
        """Runs them as the checks of a trivial task, so that a model's code is confined and sees no key."""
        (scratch.repository / MARKER).write_text("")
        git(scratch.repository, "add", "-f", MARKER)
        git(scratch.repository, "commit", "-q", "-m", "Prepare the tests")
        scratch.take_project_config()
        scratch.configure(self.config(project) | {"verify": [], "shared": [], "protect": [], "check_retries": 0})
        task = {"id": "tests", "goal": "Run the tests", "write": MARKER, "run": f"echo > {MARKER}", "verify": checks}
        ran = scratch.run("run", scratch.plan(task), "--yes", seconds=self.minutes * 60)
        if ran.timed_out:
            return "they ran past the time limit"
        if ran.document is None:
            return ran.errors
        (ended,) = ran.document["tasks"]
        return None if ended["state"] == "landed" else str(ended["reason"] or ended["state"])

    def replay(self, case: Case, setting: Setting, number: int) -> Result:
        commit, root = case.commit, self.root / f"run-{number}"
        with scratch_clone(self.fanout, root, self.source.path, commit.parent, self.keep) as scratch:
            scratch.take_project_config()
            scratch.configure(setting.applied_to(self.config(case.project)))
            scratch.env |= zone_without_midnight(self.minutes * 60)
            command = ["ask", "-"]
            if setting.coordinator is None:
                task = {"id": "request", "goal": commit.message, "write": ".", "profile": setting.worker}
                command = ["run", scratch.plan(task)]
            ran = scratch.run(*command, "--yes", request=commit.message, seconds=self.minutes * 60)
            scratch.query("stop")
            status, log = scratch.query("status"), scratch.query("log")

            tasks = [task for task in status["tasks"] if task["kind"] == "edit" and not task["replaced_by"]]
            unlanded = [task for task in tasks if not task["commit"]]
            reasons = [f"{task['id']}: {task['reason'] or task['state']}" for task in unlanded]
            if ran.timed_out:
                reasons.insert(0, "the time limit was reached")
            elif not tasks:
                reasons.append(f"no task came of it: {(ran.document or {}).get('answer') or ran.errors}")

            tip = git(scratch.repository, "rev-parse", "main").strip()
            failure = self.judge(case, scratch.repository, tip) if tip != commit.parent else None
            if failure:
                reasons.append(f"the hidden tests fail: {failure}")
            changed = changed_files(scratch.repository, commit.parent, tip)
        return Result(
            commit=commit.id,
            setting=setting.name,
            passed=tip != commit.parent and failure is None,
            tasks=len(tasks),
            landed=len(tasks) - len(unlanded),
            scope_misses=sum(is_scope_miss(entry) for entry in log["entries"]),
            usage=status["usage"],
            seconds=round(ran.seconds, 1),
            timed_out=ran.timed_out,
            reasons=reasons,
            changed=changed,
            untouched=[path for path in commit.others if path not in changed],
            folder=str(scratch.repository) if self.keep else None,
        )


def as_list(value: str | list[str | Table]) -> list[str | Table]:
    return [value] if isinstance(value, str) else value


def is_scope_miss(entry: Table) -> bool:
    """A path was granted unasked, or a person would have been asked for one."""
    asks_for_scope = entry["action"] == "ask" and entry["subject"].split()[1:3] == ["scope", "request"]
    return bool(entry["action"] == "widen" or asks_for_scope)


def zone_without_midnight(seconds: float) -> dict[str, str]:
    """Midnight would renew the day's budget, so a run that might cross it gets a zone where the day has just begun."""
    now = time.time()
    if time.localtime(now).tm_yday == time.localtime(now + seconds + 600).tm_yday:
        return {}
    return {"TZ": f"EVAL{time.gmtime(now).tm_hour}"}
