"""Snapshots and the account, for people to read. Users' text is never taken for markup."""

import math
from collections.abc import Iterator
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stream_app.names import printable
from stream_app.stages.fates import FATES
from stream_app.web.formatting import chance, percent

_LINES_SHOWN = 40
_NARROWEST_TEXT = 12


def print_pool(weights: dict[str, Any], every_line: bool = False) -> None:
    """Lines by slot, best first."""
    console, lines = Console(highlight=False), weights["lines"]
    summary = f"{weights['observations']:,} observations"
    if weights["observations"]:
        summary += f", mean reward {weights['mean_reward']:.4g}"
    console.print(Text.assemble((printable(weights["pool"]), "bold"), f"  {summary}"))
    for sentence in filter(None, (_lift_sentence(weights), *_notes(weights))):
        console.print(Text(printable(sentence)))

    slots = list(dict.fromkeys(line.get("slot") for line in lines))
    ranked = sorted(lines, key=lambda line: (slots.index(line.get("slot")), -line["weight"], line["id"]))
    shown = ranked if every_line or len(slots) > 1 else ranked[:_LINES_SHOWN]
    largest = max((abs(line["weight"]) for line in lines), default=0)
    digits = min(12, max(0, 2 - math.floor(math.log10(largest)))) if largest else 0
    cells = [_cells(line, digits) for line in shown]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    headings = [heading for heading in cells[0] if any(row[heading] for row in cells)] if cells else []
    widths = {each: max(cell_len(each), *(cell_len(printable(row[each])) for row in cells)) for each in headings}
    # Ids and figures come first. The text gets what is left, if that is enough to recognise it by.
    if "text" in widths:
        widths["text"] = console.width - sum(width + 3 for each, width in widths.items() if each != "text")
        if widths["text"] < _NARROWEST_TEXT:
            headings.remove("text")
    for heading in headings:
        if heading == "text":
            table.add_column(heading, max_width=widths["text"], no_wrap=True)
        elif heading in ("slot", "line"):
            table.add_column(heading, overflow="fold")
        else:
            table.add_column(heading, justify="right", no_wrap=True)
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
        "best": "" if p_best is None else chance(p_best),
        "share": percent(line["share"]),
        "shown": f"{line['shown']:,}",
        "text": line.get("text") or "",
    }


def _lift_sentence(weights: dict[str, Any]) -> str:
    lift = weights["lift"]
    baseline = "the control page" if lift["baseline"] == "control" else "uniform pages"
    if lift["status"] == "too_early":
        held = lift["holdout_observations"]
        return f"Lift over {baseline}: too early to say, with {held:,} held out" if held else ""
    if lift["relative"] is None:
        middle, low, high = (f"{each:+z,.3g}" for each in (lift["difference"], *lift["interval"]))
    else:
        middle, low, high = (f"{each:+z,.0%}" for each in (lift["relative"], *lift["relative_interval"]))
    return f"Lift over {baseline}: {middle} (90% interval {low} to {high})"


def _notes(weights: dict[str, Any]) -> Iterator[str]:
    if (segments := weights.get("segments")) and segments["chance"] > 0.95:
        yield f"Lines do differently by {' and '.join(segments['variates'])}, and samplers allow for it"
    if outliers := weights.get("outliers"):
        yield f"Rewards far beyond the rest, counted as the largest ordinary one: {outliers:,}"
    if weights["excluded"]:
        yield f"Left out: {', '.join(weights['excluded'])}"
    if weights["too_old_to_exclude"]:
        yield f"Listed in `exclude` too late to be left out: {', '.join(weights['too_old_to_exclude'])}"
