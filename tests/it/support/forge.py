"""A forge in a folder, and the `gh` or `glab` that reaches it: forge.py FOLDER PROGRAM ARGUMENTS...

`Forge.answer` is the API. `gh` and `glab` do what those programs do with it, and refuse a flag that they don't know.
If the folder names a real program, that runs in their place, against the same API on loopback.
"""

import argparse
import fcntl
import http.server
import json
import os
import re
import socketserver
import subprocess
import sys
import tempfile
import threading
import urllib.parse
from pathlib import Path
from typing import Any

Json = Any
PROJECT = "acme/tool"
USERS = {"me": 1, "stranger": 2}
# So that few threads make several pages.
PAGE = 2


class Forge:
    def __init__(self, folder: Path, host: str) -> None:
        self.folder, self.host = folder, host
        self.state: Json = json.loads((folder / "state.json").read_text())
        self.pulls: list[Json] = self.state["pulls"]

    def save(self) -> None:
        (self.folder / "state.json").write_text(json.dumps(self.state))

    def git(self, *args: str) -> str:
        command = ["git", "-C", self.state["origin"], *args]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()

    def head(self, pull: Json) -> str:
        if pull["state"] == "open":
            pull["head"] = self.git("rev-parse", "--verify", "-q", f"refs/heads/{pull['branch']}")
        return str(pull["head"])

    def url(self, pull: Json) -> str:
        kind = "pull" if self.host.startswith("github") else "-/merge_requests"
        return f"https://{self.host}/{PROJECT}/{kind}/{pull['number']}"

    def open_pull(self, branch: str) -> Json:
        return next((it for it in self.pulls if it["branch"] == branch and it["state"] == "open"), None)

    def create(self, branch: str, base: str, title: str, body: str, draft: bool) -> Json:
        assert self.git("rev-list", f"refs/heads/{base}..refs/heads/{branch}"), (
            f"no commits between {base} and {branch}"
        )
        pull = {"branch": branch, "base": base, "title": title, "body": body, "draft": draft}
        self.pulls.append(pull | {"number": len(self.pulls) + 1, "state": "open", "threads": [], "reviews": []})
        return self.pulls[-1]

    def job(self, pull: Json) -> Json:
        """CI's one job on the pull request's head, which is run when it is first asked for."""
        head, jobs = self.head(pull), self.state["jobs"]
        if not self.state["ci"]:
            return None
        if self.state["held"]:
            return {"id": 0, "head": head, "state": "pending"}
        if not any(job["head"] == head for job in jobs):
            with tempfile.TemporaryDirectory() as tree:
                script = f'git -C "$0" archive {head} | tar x && exec 2>&1 && {self.state["ci"]}'
                command = ["sh", "-c", script, self.state["origin"]]
                ran = subprocess.run(command, cwd=tree, capture_output=True, text=True, check=False)
            state = "failed" if ran.returncode else "passed"
            jobs.append({"id": len(jobs) + 1, "head": head, "state": state, "log": ran.stdout})
        return next(job for job in jobs if job["head"] == head)

    def answer(self, method: str, address: str, sent: Json) -> tuple[int, Json]:
        path, _, query = address.partition("?")
        if path == "graphql":
            return 200, {"data": self.graphql(sent["query"], sent.get("variables", {}))}
        if found := re.fullmatch(rf"repos/{PROJECT}/pulls/(\d+)", path):
            assert method == "PATCH"
            self.pulls[int(found[1]) - 1]["body"] = sent["body"]
            return 200, {}
        if found := re.fullmatch(rf"repos/{PROJECT}/actions/jobs/(\d+)/logs", path):
            log = self.state["jobs"][int(found[1]) - 1]["log"].splitlines()
            lines = ["##[group]Run \x1b[36mci\x1b[0m", *log, "##[error]Exit code 1.", "Post job cleanup."]
            return 200, "".join(f"2026-01-02T03:04:05.0000000Z {line}\n" for line in lines)
        if found := re.fullmatch(r"projects/(?:7|acme%2Ftool)(.*)", path):
            return self.gitlab(method, found[1], dict(urllib.parse.parse_qsl(query)), sent)
        return 404, {"message": "Not Found"}

    def listed(self, pull: Json) -> Json:
        return {
            "number": pull["number"],
            "url": self.url(pull),
            "state": pull["state"].upper(),
            "body": pull["body"],
            "headRefOid": self.head(pull),
            "headRefName": pull["branch"],
            "baseRefName": pull["base"],
            "isCrossRepository": False,
            "headRepositoryOwner": {"login": "acme"},
        }

    def graphql(self, query: str, variables: Json) -> Json:
        name = re.findall(r"(?:query|mutation) (\w+)", query)[0]
        if name == "Checks":
            return {"repository": {"pullRequest": self.checks(self.pulls[variables["number"] - 1])}}
        if name == "Threads":
            page = self.threads(self.pulls[variables["number"] - 1], int(variables["after"] or 0))
            return {"repository": {"pullRequest": page}}
        # Only the real gh asks what follows.
        if "__type(" in query:
            return {}
        if name == "RepositoryInfo":
            about = {"id": "R", "name": "tool", "owner": {"login": "acme"}, "viewerPermission": "WRITE"}
            return {"repository": about | {"defaultBranchRef": {"name": "main"}}}
        if name == "PullRequestCreate":
            new = variables["input"]
            pull = self.create(new["headRefName"], new["baseRefName"], new["title"], new["body"], new["draft"])
            return {"createPullRequest": {"pullRequest": {"id": "P", "url": self.url(pull)}}}
        assert name in ("PullRequestList", "PullRequestForBranch"), query
        branch = variables.get("headBranch") or variables["headRefName"]
        states = variables.get("state") or variables["states"]
        nodes = [self.listed(it) for it in self.pulls if it["branch"] == branch and it["state"].upper() in states]
        return {"repository": {"pullRequests": {"nodes": nodes, "pageInfo": {"hasNextPage": False}}}}

    def checks(self, pull: Json) -> Json:
        rollup = None
        if job := self.job(pull):
            run = {
                "__typename": "CheckRun",
                "databaseId": job["id"],
                "name": "test",
                "status": "IN_PROGRESS" if job["state"] == "pending" else "COMPLETED",
                "conclusion": {"passed": "SUCCESS", "failed": "FAILURE"}.get(job["state"]),
                "detailsUrl": f"https://{self.host}/{PROJECT}/actions/runs/1/job/{job['id']}",
                "title": None,
                "summary": None,
                "checkSuite": {"workflowRun": {"event": "pull_request", "workflow": {"name": "CI"}}},
            }
            status = {"__typename": "StatusContext", "context": "cla", "state": "SUCCESS"}
            nodes = [run, status | {"targetUrl": None, "description": None}]
            rollup = {"contexts": {"pageInfo": {"hasNextPage": False, "endCursor": None}, "nodes": nodes}}
        return {"commits": {"nodes": [{"commit": {"oid": self.head(pull), "statusCheckRollup": rollup}}]}}

    def threads(self, pull: Json, start: int) -> Json:
        def note(it: Json) -> Json:
            return {
                "id": f"PRRC_{it['id']}",
                "state": it.get("state", "SUBMITTED"),
                "body": it["body"],
                "isMinimized": False,
                "authorAssociation": "NONE" if it["author"] == "stranger" else "MEMBER",
                "author": {"__typename": "User", "login": it["author"]},
            }

        def thread(it: Json) -> Json:
            place = {"path": it["path"], "line": it["line"], "startLine": None, "diffSide": "RIGHT"}
            comments = [note(comment) | {"diffHunk": "@@ -0,0 +1 @@"} for comment in it["comments"]]
            return place | {"isResolved": it["resolved"], "comments": {"nodes": comments}}

        end = start + PAGE
        return {
            "author": {"__typename": "User", "login": "me"},
            "reviews": {"nodes": [note(review) for review in pull["reviews"]]},
            "reviewThreads": {
                "pageInfo": {"hasNextPage": end < len(pull["threads"]), "endCursor": str(end)},
                "nodes": [thread(it) for it in pull["threads"][start:end]],
            },
        }

    def merge_request(self, pull: Json) -> Json:
        return {
            "iid": pull["number"],
            "web_url": self.url(pull),
            "state": "opened" if pull["state"] == "open" else pull["state"],
            "description": pull["body"].strip(),
            "sha": self.head(pull),
            "source_project_id": 7,
            "author": user("me"),
        }

    def gitlab(self, method: str, path: str, query: dict[str, str], sent: Json) -> tuple[int, Json]:
        match method, path.split("/")[1:]:
            case "GET", []:
                return 200, {"id": 7, "default_branch": "main", "path_with_namespace": PROJECT}
            case "GET", ["merge_requests"]:
                return 200, [self.merge_request(it) for it in self.pulls if it["branch"] == query["source_branch"]]
            case "POST", ["merge_requests"]:
                if pull := self.open_pull(sent["source_branch"]):
                    words = f"Another open merge request already exists for this source branch: !{pull['number']}"
                    return 409, {"message": [words]}
                title = sent["title"].removeprefix("Draft: ")
                branches = sent["source_branch"], sent["target_branch"]
                return 201, self.merge_request(
                    self.create(*branches, title, sent["description"], title != sent["title"])
                )
            case "PUT", ["merge_requests", number]:
                self.pulls[int(number) - 1]["body"] = sent["description"]
                return 200, self.merge_request(self.pulls[int(number) - 1])
            case "GET", ["merge_requests", number]:
                pull, pipeline = self.pulls[int(number) - 1], None
                if job := self.job(pull):
                    status = {"passed": "success", "pending": "running"}.get(job["state"], "failed")
                    pipeline = {"id": job["id"], "project_id": 7, "sha": job["head"], "status": status, "web_url": ""}
                return 200, self.merge_request(pull) | {"head_pipeline": pipeline}
            case "GET", ["merge_requests", number, "discussions"]:
                return 200, [discussion(thread) for thread in self.pulls[int(number) - 1]["threads"]]
            case "GET", ["pipelines", number, "jobs"]:
                red = [job for job in self.state["jobs"] if job["id"] == int(number) and job["state"] == "failed"]
                about = {"name": "test", "status": "failed", "web_url": "", "failure_reason": "script_failure"}
                excused = about | {"id": 0, "name": "lint", "allow_failure": True}
                return 200, [excused, *(about | {"id": job["id"], "allow_failure": False} for job in red)]
            case "GET", ["jobs", number, "trace"]:
                log = self.state["jobs"][int(number) - 1]["log"]
                return (
                    200,
                    f"section_start:1:step_script\r\x1b[0K$ ci\n{log}section_end:2:step_script\r\nPost job cleanup.\n",
                )
            case "GET", ["members", "all", number] if int(number) != USERS["stranger"]:
                return 200, {"access_level": 30}
        return 404, {"message": "404 Not found"}


def user(name: str) -> Json:
    return {"id": USERS.get(name, 3), "username": name}


def discussion(thread: Json) -> Json:
    position = {"new_path": thread["path"], "new_line": thread["line"], "line_range": None}
    about = {"type": "DiffNote", "system": False, "resolvable": True, "resolved": thread["resolved"]}
    notes = [{"id": it["id"], "body": it["body"], "author": user(it["author"])} for it in thread["comments"]]
    return {"notes": [note | about | {"position": position} for note in notes]}


def parse(args: list[str], values: list[str], switches: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("words", nargs="+")
    for flag in values:
        parser.add_argument(f"--{flag}")
    for flag in switches:
        parser.add_argument(f"--{flag}", action="store_true")
    return parser.parse_intermixed_args(args)


def api(forge: Forge, program: str, flags: argparse.Namespace) -> Json:
    sent = json.load(sys.stdin) if flags.input == "-" else None
    address = flags.words[1].replace(":fullpath", "acme%2Ftool")
    status, body = forge.answer(flags.method or ("POST" if sent else "GET"), address, sent)
    if status >= 400:
        print(json.dumps(body), end="")
        sys.exit(f"{program}: {body['message']} (HTTP {status})")
    return body


def gh(forge: Forge, args: list[str]) -> str:
    if args[:2] == ["pr", "create"]:
        flags = parse(args, ["head", "base", "title", "body-file"], ["draft"])
        base = flags.base or "main"
        if pull := forge.open_pull(flags.head):
            sys.exit(
                f'a pull request for branch "{flags.head}" into branch "{base}" already exists:\n{forge.url(pull)}'
            )
        return forge.url(forge.create(flags.head, base, flags.title, sys.stdin.read(), flags.draft)) + "\n"
    if args[:2] == ["pr", "list"]:
        flags = parse(args, ["head", "state", "limit", "json"], [])
        pulls = [it for it in forge.pulls if it["branch"] == flags.head and flags.state in ("all", it["state"])]
        return json.dumps([{field: forge.listed(it)[field] for field in flags.json.split(",")} for it in pulls])
    assert args[0] == "api", args
    flags = parse(args, ["hostname", "method", "input"], ["allow-escape-sequences"])
    assert flags.hostname == forge.host
    body = api(forge, "gh", flags)
    if isinstance(body, str) and "\x1b" in body and not flags.allow_escape_sequences:
        sys.exit("the response contains terminal escape sequences; pass --allow-escape-sequences to output it anyway")
    return body if isinstance(body, str) else json.dumps(body)


def glab(forge: Forge, args: list[str]) -> str:
    assert args[0] == "api", args
    flags = parse(args, ["method", "input", "header"], ["paginate"])
    assert not flags.input or flags.header == "Content-Type: application/json"
    body = api(forge, "glab", flags)
    if isinstance(body, list):
        pages = [body[at : at + PAGE] for at in range(0, len(body) or 1, PAGE)]
        return "".join(json.dumps(page) for page in pages[: None if flags.paginate else 1])
    return body if isinstance(body, str) else json.dumps(body)


def real(forge: Forge, program: Path, args: list[str]) -> int:
    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self) -> None:
            sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
            while self.headers["Transfer-Encoding"] == "chunked":
                size = int(self.rfile.readline(), 16)
                sent += self.rfile.read(size + 2)[:size]
                if not size:
                    break
            assert not sent or "json" in self.headers["Content-Type"], self.headers
            address = re.sub(r"^/api/(v\d/)?", "", self.path)
            status, body = forge.answer(self.command, address, json.loads(sent or "null"))
            self.send_response(status)
            if isinstance(body, list):
                page = int((re.findall(r"&page=(\d+)", address) or [1])[-1])
                if page * PAGE < len(body):
                    self.send_header("Link", f'<http://{self.headers["Host"]}{self.path}&page={page + 1}>; rel="next"')
                body = body[(page - 1) * PAGE : page * PAGE]
            self.send_header("Content-Type", "text/plain" if isinstance(body, str) else "application/json")
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        do_GET = do_POST = do_PUT = do_PATCH = answer

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with tempfile.TemporaryDirectory() as home:
        server: socketserver.TCPServer
        if program.name == "gh":
            server = socketserver.UnixStreamServer(f"{home}/socket", Handler)
            config = f"version: 1\nhttp_unix_socket: {home}/socket\n"
        else:
            server = socketserver.TCPServer(("127.0.0.1", 0), Handler)
            place = f"127.0.0.1:{server.server_address[1]}"
            config = f"hosts:\n  {forge.host}:\n    api_host: {place}\n    api_protocol: http\n    token: none\n"
            config += "check_update: false\ntelemetry: false\n"
        Path(home, "config.yml").touch(0o600)
        Path(home, "config.yml").write_text(config)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            "GH_CONFIG_DIR": home,
            "GH_HOST": forge.host,
            "GH_ENTERPRISE_TOKEN": "none",
            "GLAB_CONFIG_DIR": home,
        }
        quiet = {"DO_NOT_TRACK": "1", "GH_NO_UPDATE_NOTIFIER": "1", "GLAB_SEND_TELEMETRY": "false"}
        return subprocess.run([program, *args], env=os.environ | settings | quiet, check=False).returncode


def main() -> None:
    folder, program, args = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        forge = Forge(folder, "github.test" if program == "gh" else "gitlab.test")
        try:
            if forge.state["programs"]:
                sys.exit(real(forge, Path(forge.state["programs"], program), args))
            print((gh if program == "gh" else glab)(forge, args), end="")
        finally:
            forge.save()


main()
