"""What a pool has gained: one figure for the headline, and what the holdout adds to it."""

from typing import NamedTuple

from stream_app.snapshots import Lift, Weights
from stream_app.wording.formatting import relative
from stream_app.wording.units import Unit, goal_unit
from stream_app.wording.verdicts import WON, contests, has_fault

LIFT_LABEL = "Pages shown against the holdout"


class Gain(NamedTuple):
    label: str
    size: str
    note: str
    tone: str

    def __str__(self) -> str:
        return f"{self.label}: {self.size}, {'; '.join(self.note.splitlines())}."


def page_gain(weights: Weights) -> Gain | None:
    """What shipping the leaders would bring."""
    page, unit, verdicts = weights.best_page, goal_unit(weights), contests(weights)
    if not page or has_fault(weights) or any(x.status == "by_context" or x.reason == "no_rival" for x in verdicts):
        return None
    if set(page.lines) == set(weights.holdout.control or ()):
        return Gain("Gain over the control page", "none", "as no other page is ahead of it", "quiet")
    is_proved = any(each.status in WON for each in verdicts) and all(x.status in (*WON, "equal") for x in verdicts)
    which = "winning page" if is_proved else "leading page"
    if weights.ship:
        which = "shipped page" if set(page.lines) == set(weights.ship) else f"{which}, which was not shipped,"
    label = f"The {which} against {'the control' if page.baseline == 'control' else 'a random'} page"
    size, interval = _figures(page.relative, page.relative_interval, page.difference, page.interval, unit)
    note = f"{unit.level(page.mean)} against {unit.level(page.baseline_mean)}{'' if is_proved else ', not proved'}"
    is_good = is_proved and not any(each.harms for each in verdicts)
    return Gain(label, size, f"{note}\n90% interval {interval}", "good" if is_good else "quiet")


def lift_gain(weights: Weights) -> Gain | None:
    """What the test itself has brought, with its cost of trying worse lines."""
    if has_fault(weights) or not (figures := lift_figures(weights.lift, goal_unit(weights))):
        return None
    verdict = weights.lift.verdict
    note = f"{f'a proved {verdict}' if verdict else 'not proved'}\n90% interval {figures[1]}"
    tone = "good" if verdict == "gain" else "bad" if verdict else "quiet"
    return Gain(LIFT_LABEL, figures[0], note, tone)


def lift_figures(lift: Lift, unit: Unit) -> tuple[str, str] | None:
    if lift.difference is None or not lift.interval:
        return None
    return _figures(lift.relative or None, lift.relative_interval or None, lift.difference, lift.interval, unit)


def _figures(
    part: float | None, parts: list[float] | None, difference: float, interval: list[float], unit: Unit
) -> tuple[str, str]:
    """A size and its interval. They are relative where the baseline allows."""
    if part is not None and parts:
        return relative(part), " to ".join(map(relative, parts))
    return f"{unit.change(difference)} {unit.name}", unit.changes(interval)
