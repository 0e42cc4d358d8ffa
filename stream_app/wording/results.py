"""The record of results in words, for the page and the terminal alike."""

from collections.abc import Iterator, Sequence
from datetime import date
from typing import NamedTuple

from msgspec.structs import replace

from stream_app.results import Goal, OverallResult, PhaseResult, Results
from stream_app.snapshots import Lift, Verdict
from stream_app.wording.formatting import counted, day_name, listed, percent, quoted, relative, sentence
from stream_app.wording.marking import plain
from stream_app.wording.units import Unit

_AMOUNTS = {"rate": "conversions", "value": "in value", "outcomes": "outcomes", "active_days": "active days"}
_PROOFS = {"gain": "The gain is proved.", "loss": "The loss is proved."}
_AN_ESTIMATE = (
    "This is an estimate. It adds up the phases, takes each gain to last, and counts a visitor in every pool that they "
    "saw. An overall holdout would measure it."
)


class Headline(NamedTuple):
    title: str
    figure: str
    notes: list[str]


class PhaseReport(NamedTuple):
    pool: str
    title: str
    dates: str
    rows: list[tuple[str, str]]


def headlines(results: Results) -> list[Headline]:
    """What it all brought."""
    if results.overall:
        return [_overall(results.overall)]
    found: list[Headline] = []
    for each in results.estimates:
        title = "Estimated gain of " + ("all phases" if len(results.estimates) == 1 else "the phases with this goal")
        notes = [sentence(f"90% interval {_range(each.total_interval, each.goal)}"), _measures(each.goal)]
        found.append(Headline(title, _amount(each.total, each.goal), notes if found else [*notes, _AN_ESTIMATE]))
    return found


def phase_report(phase: PhaseResult) -> PhaseReport:
    state = " (undone)" if phase.is_undone else "" if phase.until else " (in force)"
    began, until = (text and day_name(date.fromisoformat(text[:10])) for text in (phase.began, phase.until))
    dates = f"{began or 'the start'} to {until}" if until else began and f"since {began}"
    extent = ", ".join(filter(None, [dates, f"{_people(phase.windows, phase.goal)} counted"]))
    return PhaseReport(phase.pool, f"Phase {phase.phase}{state}", extent, [*_rows(phase)])


def _overall(overall: OverallResult) -> Headline:
    title, held = "Gain of the whole programme", _people(overall.holdout_observations, overall.goal)
    basis = f"The overall holdout, {percent(overall.holdout)} of all, sees every pool's first control page."
    counts = f"It has {held}, against {overall.observations:,} outside it."
    if overall.total is None or overall.total_interval is None:
        return Headline(title, "Too early", [f"{basis} {counts}", _measures(overall.goal)])
    found = f"90% interval {_range(overall.total_interval, overall.goal)}. That is {_against(overall, overall.goal)}."
    notes = [f"{found} {_proof(overall)}", f"{basis} {counts}", _measures(overall.goal)]
    return Headline(title, _amount(overall.total, overall.goal), notes)


def _rows(phase: PhaseResult) -> Iterator[tuple[str, str]]:
    texts = {line.id: line.text for line in phase.lines}

    def copy(lines: Sequence[str]) -> str:
        return listed([quoted(plain(texts.get(line) or line)) for line in lines])

    baseline = "the control page" if phase.control else "a random page"
    yield "Goal", _measures(phase.goal)
    yield "Tried", copy([line for line in texts if line not in (phase.control or ())]) or "Nothing but the control page"
    yield "Control", copy(phase.control) if phase.control else "None, so gains are against a random page"
    contests = [verdict for verdict in phase.verdicts if verdict.reason != "no_rival"]
    said = [_verdict(each, copy(each.lines), is_over=bool(phase.until)) for each in contests]
    yield "Verdict", " ".join(said) or "There was nothing to compare."
    yield "Shipped", copy(phase.shipped) if phase.shipped else "Nothing"
    if phase.gain and set(phase.shipped or ()) != set(phase.control or ()):
        gain = phase.gain
        size = _change(gain.difference, gain.interval, gain.relative, gain.relative_interval, phase.goal)
        yield "Its gain", f"{size} over {baseline}"
        for name, each in phase.watch.items():
            size = _change(each.difference, each.interval, None, None, replace(phase.goal, measure=each.measure))
            yield name, f"{size} in {each.measure.description}, from {_people(each.windows, phase.goal)}"
    elif phase.shipped and not phase.gain:
        yield "Its gain", "Not measured in this phase."
    if earned := phase.earned:
        amount = f"{_amount(earned.total, phase.goal)} (90% interval {_range(earned.total_interval, phase.goal)})"
        yield "Earned so far", amount + ", without those who came while it was archived" * phase.is_archived
    if phase.lift.verdict:
        yield "Holdout", f"{sentence(_against(phase.lift, phase.goal))} {_proof(phase.lift)}"
    elif held := phase.lift.holdout_observations:
        # So small a group's own figure would mislead more than it tells.
        yield "Holdout", f"Its {_people(held, phase.goal)} prove no difference by themselves."


def _verdict(verdict: Verdict, leaders: str, is_over: bool) -> str:
    said = {
        "best": f"{leaders} won",
        "better": f"{leaders} beat the control page",
        "equal": "the lines did about equally well",
        "by_context": "the winner depends on the context",
    }.get(verdict.status, "no winner was proved" if is_over else "no winner yet")
    harms = f", but is surely worse on {listed(verdict.harms)}" if verdict.harms else ""
    return sentence(f"for {verdict.slot}, {said}{harms}" if verdict.slot else said + harms)


def _against(lift: Lift, goal: Goal) -> str:
    size = _change(
        lift.difference or 0, lift.interval or [], lift.relative or None, lift.relative_interval or None, goal
    )
    return f"{size} against the holdout"


def _proof(lift: Lift) -> str:
    return _PROOFS.get(lift.verdict or "", "No difference is proved.")


def _change(
    difference: float, interval: Sequence[float], part: float | None, parts: Sequence[float] | None, goal: Goal
) -> str:
    """As a percentage where the baseline allows one, and always in the goal's own unit."""
    absolute = f"{_amount(1_000 * difference, goal)} per 1,000 {_who(goal)}s"
    if part is None or not parts:
        return f"{absolute} (90% interval {_range([1_000 * bound for bound in interval], goal)})"
    return f"{relative(part)} (90% interval {' to '.join(map(relative, parts))}), or {absolute}"


def _amount(total: float, goal: Goal) -> str:
    unit = _unit(goal, [total])
    return unit.change(total) if unit.currency else f"{unit.change(total)} {_AMOUNTS[_kind(goal)]}"


def _range(interval: Sequence[float], goal: Goal) -> str:
    return _unit(goal, interval).changes(interval)


def _unit(goal: Goal, totals: Sequence[float]) -> Unit:
    """A total is a count or a sum of money, and never a rate."""
    currency = goal.measure and _kind(goal) == "value" and goal.measure.currency
    digits = 0 if max(map(abs, totals)) >= 10 else 2 if currency else 1
    return Unit("value", _who(goal), digits, currency or "")


def _kind(goal: Goal) -> str:
    return goal.measure.unit if goal.measure else "value"


def _measures(goal: Goal) -> str:
    return sentence(f"measures {goal.measure.description}") if goal.measure else ""


def _people(count: int, goal: Goal) -> str:
    return counted(count, _who(goal))


def _who(goal: Goal) -> str:
    return "account" if goal.unit == "account" else "visitor"
