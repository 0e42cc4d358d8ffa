"""Snapshots and the account, for people to read. Users' text is never taken for markup."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stream_app.names import printable
from stream_app.snapshots import Line, Weights, read_weights
from stream_app.stages.fates import FATES
from stream_app.wording import verdicts
from stream_app.wording.advice import advice_on
from stream_app.wording.formatting import chance, counted, percent, relative
from stream_app.wording.gains import lift_gain, page_gain
from stream_app.wording.line_tables import (
    MetricCell,
    chances_by_line,
    context_table,
    metric_columns,
    ranked,
    shortlist,
    tags_by_line,
)
from stream_app.wording.units import Unit, goal_unit, who_counts
from stream_app.wording.verdicts import has_results

_LINES_A_SLOT = 40
_NARROWEST_TEXT = 12
_STYLES = {"good": "green", "bad": "red", "plain": "blue"}


def print_pool(record: Mapping[str, Any], every_line: bool = False) -> None:
    """Its verdicts, and its lines by slot, best first."""
    console, weights = Console(highlight=False), read_weights(record)
    unit, tags = goal_unit(weights), tags_by_line(weights)
    summary = f"{counted(weights.observations + weights.settling, who_counts(weights))} counted"
    summary += f" ({weights.settling:,} settling)" if weights.settling else ""
    summary += f", {unit.heading.lower()} {unit.level(weights.mean_reward)}" if has_results(weights) else ""
    console.print(Text.assemble((printable(weights.pool), "bold"), f"  {summary}"))
    console.print(Text(printable(verdicts.purpose(weights))))
    for said in verdicts.statements(weights):
        console.print(Text(printable(str(said)), _STYLES.get(said.tone, "")))
    console.print(Text(printable(f"What to do: {advice_on(weights).words}"), "bold"))
    for note in _notes(weights):
        console.print(Text(printable(note)))

    most = None if every_line else _LINES_A_SLOT
    slots = {name: shortlist(lines, tags, most) for name, lines in ranked(weights).items()}
    shown, chances, rows = [line for lines in slots.values() for line in lines], chances_by_line(weights), []
    for name, lines in slots.items():
        rows += [{"line": f"{name}:"}] if name else []
        for line in lines:
            figures = _figures(line, unit, chances.get(line.id)) if has_results(weights) else _early_figures(line)
            rows.append({"line": " " * bool(name) + _tagged(line, tags), **figures, "text": line.text or ""})
    _print_table(console, rows)
    if len(shown) < len(weights.lines):
        console.print(f"and {len(weights.lines) - len(shown):,} more lines; --json lists them all")
    _print_contexts(console, weights, shown)
    _print_metrics(console, weights, shown)
    console.print()


def print_account(account: dict[str, Any]) -> None:
    """What became of every record, on standard error."""
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right", no_wrap=True)
    table.add_row(f"{account['read']:,}", "records read", style="bold")
    for fate in FATES:
        if account[fate] or fate == "used":
            reasons: Counter[str] = Counter()
            for entry in account["entries"]:
                if entry["fate"] == fate and entry["reason"]:
                    reasons[entry["reason"]] += entry["count"]
            named = "; ".join(f"{why}: {count:,}" for why, count in reasons.most_common())
            table.add_row(f"{account[fate]:,}", fate, Text(named))
    if account["pending"]:
        table.add_row(f"{account['pending']:,}", "pending", "in windows that are still open")
    Console(stderr=True, highlight=False).print(table)


def _notes(weights: Weights) -> Iterator[str]:
    yield from map(str, filter(None, (page_gain(weights), lift_gain(weights))))
    yield from (str(said) for said in verdicts.early_findings(weights) if said.tone != "early")
    if weights.outliers:
        yield f"Rewards far beyond the rest, counted as the largest ordinary one: {weights.outliers:,}"
    if weights.excluded:
        yield f"Left out: {', '.join(map(str, weights.excluded))}"
    if weights.too_old_to_exclude:
        yield f"Listed in `exclude` too late to be left out: {', '.join(map(str, weights.too_old_to_exclude))}"


def _tagged(line: Line, tags: Mapping[str, list[str]]) -> str:
    # The verdict above the table names the winners.
    states = [tag for tag in tags[line.id] if not tag.startswith(verdicts.WON)]
    return f"{line.id} ({', '.join(states)})" if states else line.id


def _figures(line: Line, unit: Unit, odds: float | None) -> dict[str, str]:
    return {
        "rate" if unit.kind == "rate" else "mean": unit.level(line.mean)
        if line.tried and line.mean is not None
        else "",
        "points" if unit.kind == "rate" else "weight": unit.change(line.weight) if line.tried else "",
        "90% interval": unit.changes(line.interval or ()) if line.tried else "",
        "best": "" if odds is None else chance(odds),
        "share": percent(line.share),
    }


def _early_figures(line: Line) -> dict[str, str]:
    """Against the slot's mean. They stand in until a window has ended."""
    early = None if line.retired else line.early
    return {
        "early signs": relative(early.weight) if early else "",
        "90% interval": " to ".join(map(relative, early.interval)) if early else "",
        "share": percent(line.share) if early else "",
    }


def _print_contexts(console: Console, weights: Weights, shown: Sequence[Line]) -> None:
    table = context_table(weights, shown)
    if not table or not table.differs:
        return
    left_out = f", without {counted(table.contexts_left_out, 'smaller group')}" if table.contexts_left_out else ""
    console.print(Text(f"\nBy {printable(table.variates)}{left_out}; * marks a proved winner", "bold"))
    rows = [
        [Text(printable(line.id)), *(Text("*" * cell.is_best + cell.mean, "green" * cell.is_best) for cell in cells)]
        for lines in table.slots.values()
        for line, cells in lines
    ]
    _print_grid(console, ["line", *(name for name, _ in table.columns)], rows)


def _print_metrics(console: Console, weights: Weights, shown: Sequence[Line]) -> None:
    def text(cell: MetricCell) -> Text:
        return Text("*" * bool(cell.tone) + cell.value, _STYLES.get(cell.tone, ""))

    if not (columns := metric_columns(weights, shown)):
        return
    console.print(Text("\nWhat each line adds to each metric; * where its 90% interval excludes zero", "bold"))
    rows = [
        [Text(printable(line.id)), *(text(each.cells.get(line.id, MetricCell())) for each in columns)]
        for line in shown
        if line.tried
    ]
    rows.append([Text("(overall)"), *(Text(each.mean) for each in columns)])
    if any(each.lift.value for each in columns):
        rows.append([Text("(lift)"), *(text(each.lift) for each in columns)])
    _print_grid(console, ["line", *(f"{each.name}, {each.unit.name}" for each in columns)], rows)
    for each in columns:
        if each.role:
            console.print(Text(printable(f"{each.name}: {each.role}")))


def _print_grid(console: Console, headings: Sequence[str], rows: Sequence[Sequence[Text]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for at, heading in enumerate(headings):
        table.add_column(Text(printable(heading)), justify="right" if at else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console.print(table)


def _print_table(console: Console, cells: Sequence[Mapping[str, str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    cells = [dict.fromkeys(cells[-1], "") | dict(row) for row in cells]
    headings = [heading for heading in cells[-1] if any(row[heading] for row in cells)] if cells else []
    widths = {each: max(cell_len(each), *(cell_len(printable(row[each])) for row in cells)) for each in headings}
    # Ids and figures come first. The text gets what is left, if that is enough to recognise it by.
    if "text" in widths:
        widths["text"] = console.width - sum(width + 2 for each, width in widths.items() if each != "text")
        if widths["text"] < _NARROWEST_TEXT:
            headings.remove("text")
    for heading in headings:
        if heading == "text":
            table.add_column(heading, max_width=widths["text"], no_wrap=True)
        elif heading == "line":
            table.add_column(heading, overflow="fold")
        else:
            table.add_column(heading, justify="right", no_wrap=True)
    for row in cells:
        table.add_row(*(Text(printable(row[heading])) for heading in headings))
    console.print(table)
