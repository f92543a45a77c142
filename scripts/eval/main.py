"""Replays real commits through fanout and through a single agent. Each commit's own tests, hidden, judge."""

import argparse
import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from history import Refusal, Source, git
from replay import Case, Harness, Setting, Unfit
from report import Report, printable
from scratch import Scratch, read_toml, remove, users_folder

MOST_MINUTES = 1200
NOTE_LENGTH = 400
STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="just eval", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("repository", type=Path, help="a local git repository, which is only read")
    add("--commits", nargs="+", action="extend", metavar="REV", help="commits, or ranges such as v1..v2")
    add("--last", type=int, metavar="N", help="stop at N commits that count (default: 5, or all of --commits)")
    add("--search", type=int, default=200, metavar="N", help="look no further back than N commits (default: 200)")
    add("--list", action="store_true", help="only print the commits that count; call no model")
    add("--test", action="append", default=[], metavar="COMMAND", help="runs the hidden tests; {tests} is their files")
    add("--verify", action="append", default=[], metavar="COMMAND", help="a check for workers (default: --test)")
    add("--setup", action="append", default=[], metavar="COMMAND", help="prepares a worktree")
    add("--test-files", action="append", default=[], metavar="GLOB", help="which paths are tests (default: by name)")
    add("--profile", action="append", default=[], metavar="NAME", help="a profile to measure; repeat it for several")
    add("--coordinator", metavar="NAME", help="the profile that plans (default: the one being measured)")
    add("--only", choices=["fanout", "single"], help="leave out the other")
    add("--budget", type=float, default=2, metavar="USD", help="the most that one run may spend (default: 2)")
    add("--tokens", type=int, default=5_000_000, metavar="N", help="the same in tokens (default: 5000000)")
    add("--minutes", type=float, default=30, metavar="N", help="the time limit of one run (default: 30)")
    add("--config", type=Path, metavar="FILE", help="a config to use in place of yours")
    add("--fanout", default="fanout", metavar="PROGRAM", help="the binary to measure")
    add("--keep", type=Path, metavar="FOLDER", help="keep the clones, and report.json, in this new folder")
    add("--json", action="store_true", help="print JSON in place of the tables")
    args = parser.parse_args()
    for name in ["last", "search", "budget", "tokens", "minutes"]:
        value = getattr(args, name)
        if value is not None and not 0 < value < float("inf"):
            parser.error(f"--{name} must be a number above 0")
    if args.minutes > MOST_MINUTES:
        parser.error(f"--minutes may be up to {MOST_MINUTES}")
    return args


def note(text: str) -> None:
    line = printable(text)
    half = NOTE_LENGTH // 2
    print(line if len(line) <= NOTE_LENGTH else f"{line[:half]} … {line[-half:]}", file=sys.stderr, flush=True)


def scratch_folder(keep: Path | None, source: Path) -> Path:
    place = (keep or Path(tempfile.gettempdir())).resolve()
    if place.is_relative_to(source):
        raise Refusal(f"{place} is inside the repository, which must stay as it is. Give --keep a folder outside it.")
    if keep is None:
        return Path(tempfile.mkdtemp(prefix="eval-")).resolve()
    if place.exists():
        raise Refusal(f"{place} exists already. Give --keep a new folder.")
    place.mkdir(parents=True)
    return place


def make_harness(args: argparse.Namespace) -> Harness:
    fanout = shutil.which(args.fanout)
    if fanout is None:
        raise Refusal(f"there is no program {args.fanout}. Name fanout's binary with --fanout.")
    is_bare = git(args.repository, "rev-parse", "--is-bare-repository").strip() == "true"
    top = git(args.repository, "rev-parse", "--absolute-git-dir" if is_bare else "--show-toplevel")
    source = Source(Path(top.removesuffix("\n")), args.test_files)
    config = args.config or users_folder("XDG_CONFIG_HOME") / "fanout/config.toml"
    return Harness(
        fanout=os.path.abspath(fanout),
        source=source,
        users_config=read_toml(config) if args.config or config.exists() else {},
        test=args.test,
        verify=args.verify,
        setup=args.setup,
        usd=args.budget,
        tokens=args.tokens,
        minutes=args.minutes,
        keep=args.keep is not None,
        root=scratch_folder(args.keep, source.path),
    )


def choose_settings(args: argparse.Namespace, harness: Harness) -> list[Setting]:
    """fanout itself judges each config, before any time or money is spent."""
    scratch = Scratch(harness.fanout, harness.root / "models")
    try:
        config = harness.config({})
        scratch.configure(config)
        roles = scratch.query("models")["roles"]
        if args.list:
            return []
        settings = []
        for profile in dict.fromkeys(args.profile or [roles["worker"]]):
            coordinator = args.coordinator or (profile if args.profile else roles["coordinator"])
            if profile is None or (coordinator is None and args.only != "single"):
                raise Refusal("no model is set up to plan and work. `fanout doctor` says what is missing.")
            if args.only != "single":
                settings.append(Setting(coordinator, profile, as_configured=not args.profile and not args.coordinator))
            if args.only != "fanout":
                settings.append(Setting(None, profile))
        for setting in settings:
            scratch.configure(setting.applied_to(config))
            known = [profile["name"] for profile in scratch.query("models")["profiles"]]
            if setting.worker not in known:
                raise Refusal(f"there is no profile {setting.worker}. `fanout models` lists them.")
        return settings
    finally:
        remove(scratch.root)


def choose_cases(args: argparse.Namespace, harness: Harness, report: Report) -> list[Case]:
    source = harness.source
    ids = source.resolve(args.commits, args.search) if args.commits else source.recent(args.search)
    wanted = args.last or (len(ids) if args.commits else 5)
    cases: list[Case] = []
    for commit_id in ids:
        if len(cases) == wanted:
            break
        commit = source.commit(commit_id)
        try:
            if commit is None:
                raise Unfit("it has no parent here")
            cases.append(harness.vet(commit))
            note(f"{commit.name}: counts")
        except (Unfit, Refusal) as reason:
            report.skipped.append({"id": commit_id, "reason": str(reason)})
            if args.commits or (commit and commit.tests):
                note(f"{commit.name if commit else commit_id[:8]}: skipped, as {reason}")
    if not cases:
        raise Refusal(f"none of the {len(ids)} commits counts. Try --test, --setup, --test-files or --commits.")
    # Oldest first, so that no clone that --keep leaves holds the answer to a later request.
    return sorted(cases, key=lambda case: source.depth(case.commit))


def measure(args: argparse.Namespace, harness: Harness, report: Report) -> None:
    settings = choose_settings(args, harness)
    cases = choose_cases(args, harness, report)
    report.commits = [case.commit for case in cases]
    runs = [(case, setting) for case in cases for setting in settings]
    if runs:
        note(f"{len(runs)} runs, which may spend up to ${len(runs) * harness.usd:.2f} in all")
    for number, (case, setting) in enumerate(runs, start=1):
        note(f"[{number}/{len(runs)}] {case.commit.name}, {setting.name}")
        result = harness.replay(case, setting, number)
        report.results.append(result)
        for line in ["passed" if result.passed else "failed", *result.reasons]:
            note(f"- {line}")
    report.complete = True


def interrupt(_signal: int, _frame: object) -> None:
    # A second signal must not cut short the stopping of the engine.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda _signal, _frame: None)
    raise KeyboardInterrupt


def main() -> int:
    args, report, harness = arguments(), Report(), None
    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)
    status = 0
    try:
        harness = make_harness(args)
        measure(args, harness, report)
    except (Refusal, OSError) as cause:
        print("error: " + "\n".join(printable(line) for line in str(cause).splitlines()), file=sys.stderr)
        status = 1 if report.commits else 2
    except KeyboardInterrupt:
        note("Stopped. The report has only the runs that had ended.")
        status = 1
    finally:
        if harness and not harness.keep:
            remove(harness.root)

    document = json.dumps(report.json(), indent=2)
    if harness and harness.keep:
        (harness.root / "report.json").write_text(document + "\n")
    if report.complete or report.results:
        print(document if args.json else report.text())
    return status


if __name__ == "__main__":
    sys.exit(main())
