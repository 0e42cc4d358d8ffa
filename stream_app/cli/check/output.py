"""What `check` found, for people to read. Users' text is never taken for markup."""

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stream_app.names import printable

_ROWS_SHOWN = 25
_LINES_SHOWN = 12
_REJECTIONS_SHOWN = 5
_IMPRESSIONS = {
    "trials": "opened a window",
    "returning": "came back after their window had ended",
    "parts_of_a_page": "added to a page",
    "other_repeats": "repeated inside a window",
}


def print_report(report: dict[str, Any]) -> None:
    console = Console(highlight=False)

    def line(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style), soft_wrap=True)

    whole = "records" if report["complete"] else "records sampled"
    _table(console, ("read from", "as", whole), [tuple(each.values()) for each in report["read"]])
    # Ours come first, however rare they are among the rest.
    names = sorted(report["names"], key=lambda each: each["taken_as"] == "ignored")
    _table(console, ("event", "taken as", "count"), [tuple(each.values()) for each in names])
    pools = [(each["pool"], each["windows"], each["rewarded"], _some(list(each["lines"]))) for each in report["pools"]]
    _table(console, ("pool", "windows", "rewarded", "lines"), pools)
    if kinds := [f"{count:,} {_IMPRESSIONS[kind]}" for kind, count in report["impressions"].items() if count]:
        line(f"Impressions: {', '.join(kinds)}.")
    reached, usable = report["outcomes"]["reached"], report["outcomes"]["usable"]
    if usable:
        line(f"Outcomes that reach an impression: {reached:,} of {usable:,} ({reached / usable:.0%}).")
    for entry in report["account"]["entries"]:
        if entry["fate"] == "excluded":
            line(f"{entry['count']:,} excluded: {entry['reason']}")
    for each in report["rejections"][:_REJECTIONS_SHOWN]:
        line(f"{each['count']:,} rejected: {each['reason']}", "bold")
        line(f"  such as {each['place']}: {each['detail']}".rstrip(": "))
        if each["record"]:
            line(f"  {each['record']}", "dim")
    if report["read"]:
        console.print()
    for warning in report["warnings"]:
        line(f"Warning: {warning}", "yellow")
    for problem in report["problems"]:
        line(f"Problem: {problem}", "bold red")
    if not report["problems"]:
        line("Outcomes reach impressions, so these settings can learn from these events.", "green")


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _LINES_SHOWN:,} more" if len(names) > _LINES_SHOWN else ""
    return ", ".join(sorted(names[:_LINES_SHOWN])) + more


def _table(console: Console, headings: Sequence[str], rows: Sequence[Sequence[str | int]]) -> None:
    if not rows:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading, cell in zip(headings, rows[0], strict=True):
        table.add_column(heading, justify="left" if isinstance(cell, str) else "right", overflow="fold")
    for row in rows[:_ROWS_SHOWN]:
        table.add_row(*(Text(printable(cell[:2_000]) if isinstance(cell, str) else f"{cell:,}") for cell in row))
    console.print(table)
    if len(rows) > _ROWS_SHOWN:
        console.print(f"and {len(rows) - _ROWS_SHOWN:,} more; --json lists them all")
    console.print()
