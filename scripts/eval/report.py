"""The results, summed for each setting, as tables and as JSON."""

from dataclasses import asdict, dataclass, field

from history import Commit
from replay import Result
from scratch import Table

TOKEN_KINDS = ["input", "cache_read", "cache_write", "output"]


@dataclass
class Report:
    commits: list[Commit] = field(default_factory=list)
    skipped: list[Table] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    complete: bool = False

    def totals(self) -> list[Table]:
        names = dict.fromkeys(result.setting for result in self.results)
        return [total(name, [result for result in self.results if result.setting == name]) for name in names]

    def json(self) -> Table:
        return {
            "complete": self.complete,
            "settings": self.totals(),
            "runs": [asdict(result) for result in self.results],
            "commits": [asdict(commit) for commit in self.commits],
            "skipped": self.skipped,
        }

    def text(self) -> str:
        if not self.results:
            return "\n".join(printable(f"{commit.id} {commit.message.splitlines()[0]}") for commit in self.commits)
        names = {commit.id: commit.name for commit in self.commits}
        heading = ["hidden tests passed", "tasks landed", "scope misses", "tokens", "cost", "time"]
        runs = [["commit", "setting", *heading]]
        runs += [[names[result.commit], *cells(total(result.setting, [result]))] for result in self.results]
        sums = [["setting", *heading, "cost per landed task", "cost per pass"]]
        for row in self.totals():
            sums.append([*cells(row), dollars(row["cost_per_landed_usd"]), dollars(row["cost_per_pass_usd"])])
        return f"{table(runs)}\n\n{table(sums)}"


def total(setting: str, results: list[Result]) -> Table:
    costs = [result.usage["cost_usd"] for result in results]
    cost = None if None in costs else round(sum(costs), 9)
    passed, landed = sum(result.passed for result in results), sum(result.landed for result in results)
    return {
        "setting": setting,
        "requests": len(results),
        "passed": passed,
        "tasks": sum(result.tasks for result in results),
        "landed": landed,
        "scope_misses": sum(result.scope_misses for result in results),
        "tokens": sum(result.usage[kind] for result in results for kind in TOKEN_KINDS),
        "cost_usd": cost,
        "cost_per_landed_usd": cost / landed if cost is not None and landed else None,
        "cost_per_pass_usd": cost / passed if cost is not None and passed else None,
        "seconds": round(sum(result.seconds for result in results), 1),
    }


def cells(row: Table) -> list[str]:
    return [
        row["setting"],
        f"{row['passed']} of {row['requests']}",
        f"{row['landed']} of {row['tasks']}",
        str(row["scope_misses"]),
        f"{row['tokens']:,}",
        "unknown" if row["cost_usd"] is None else dollars(row["cost_usd"]),
        f"{row['seconds']:.0f} s",
    ]


def dollars(amount: float | None) -> str:
    return "-" if amount is None else f"${amount:.4f}"


def printable(text: str) -> str:
    """On one line, and with nothing that a terminal would obey."""
    return "".join(char if char.isprintable() else "?" for char in " ".join(text.split()))


def table(rows: list[list[str]]) -> str:
    rows = [[printable(cell).replace("|", "\\|") for cell in row] for row in rows]
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    padded = ([cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)
