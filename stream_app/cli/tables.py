"""Snapshots and the account, for people to read. Users' text is never taken for markup."""

import math
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stream_app.names import printable
from stream_app.stages.fates import FATES

_LINES_SHOWN = 40


def print_pool(weights: dict[str, Any], every_line: bool = False) -> None:
    """Lines by slot, best first."""
    console, lines = Console(highlight=False), weights["lines"]
    summary = f"{weights['observations']:,} observations"
    if weights["observations"]:
        summary += f", mean reward {weights['mean_reward']:.4g}"
    console.print(Text.assemble((printable(weights["pool"]), "bold"), f"  {summary}"))
    if lift := _lift_sentence(weights.get("lift")):
        console.print(Text(lift))

    slots = list(dict.fromkeys(line.get("slot") for line in lines))
    ranked = sorted(lines, key=lambda line: (slots.index(line.get("slot")), -line["weight"], line["id"]))
    shown = ranked if every_line or len(slots) > 1 else ranked[:_LINES_SHOWN]
    largest = max((abs(line["weight"]) for line in lines), default=0)
    digits = min(12, max(0, 2 - math.floor(math.log10(largest)))) if largest else 0
    cells = [_cells(line, digits) for line in shown]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    headings = [heading for heading in cells[0] if any(row[heading] for row in cells)] if cells else []
    for heading in headings:
        is_text = heading in ("slot", "line", "text")
        table.add_column(heading, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text)
    for row in cells:
        table.add_row(*(Text(printable(row[heading])) for heading in headings))
    console.print(table)
    if len(shown) < len(ranked):
        console.print(f"and {len(ranked) - len(shown):,} more lines; --json lists them all")
    console.print()


def print_account(account: dict[str, Any]) -> None:
    """What became of every record, on standard error."""
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right", no_wrap=True)
    table.add_row(f"{account['read']:,}", "records read", style="bold")
    for fate in FATES:
        if account[fate] or fate == "used":
            reasons: dict[str, int] = {}
            for entry in account["entries"]:
                if entry["fate"] == fate and entry["reason"]:
                    reasons[entry["reason"]] = reasons.get(entry["reason"], 0) + entry["count"]
            commonest = sorted(reasons.items(), key=lambda each: -each[1])
            table.add_row(f"{account[fate]:,}", fate, Text("; ".join(f"{why}: {count:,}" for why, count in commonest)))
    if account["pending"]:
        table.add_row(f"{account['pending']:,}", "pending", "in windows that are still open")
    Console(stderr=True, highlight=False).print(table)


def _cells(line: dict[str, Any], digits: int) -> dict[str, str]:
    interval, p_best = line.get("interval"), line.get("p_best")
    state = " (retired)" if line.get("retired") else " (pinned)" if line.get("pinned") else ""
    return {
        "slot": line.get("slot") or "",
        "line": line["id"] + state,
        "weight": f"{line['weight']:+,.{digits}f}",
        "90% interval": f"{interval[0]:+,.{digits}f} to {interval[1]:+,.{digits}f}" if interval else "",
        "best": "" if p_best is None else f"{p_best:.0%}",
        "share": f"{line['share']:.0%}",
        "shown": f"{line['shown']:,}",
        "text": line.get("text") or "",
    }


def _lift_sentence(lift: dict[str, Any] | None) -> str:
    return ""
