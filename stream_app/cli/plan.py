"""`stream-app plan`."""

import json
import math
from typing import TYPE_CHECKING, Any

import click

from stream_app.errors import InputError
from stream_app.times import DAY, parse_duration

if TYPE_CHECKING:
    from stream_app.simulation.planning import Forecast, Scenario

_MOST_LINES, _LONGEST_WINDOW = 100, 365 * DAY


class _Share(click.ParamType):
    """`3%` or `0.03`."""

    name = "share"

    def __init__(self, least: float, most: float) -> None:
        self._least, self._most = least, most

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        try:
            share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            self.fail(f"{text!r} is not a share; write it like 3% or 0.03", param, ctx)
        if share >= 1 and not text.endswith("%"):
            self.fail(f"{text} is unclear; write {text}% or {share:.0%}", param, ctx)
        if not self._least <= share <= self._most:
            self.fail(f"it must be from {100 * self._least:g}% to {100 * self._most:g}%", param, ctx)
        return share


def _window(ctx: click.Context, param: click.Parameter, text: str) -> int:
    try:
        window_ms = parse_duration(text)
    except InputError as error:
        raise click.BadParameter(str(error)) from None
    if not 0 < window_ms <= _LONGEST_WINDOW:
        raise click.BadParameter("it must be longer than 0s, and at most 365d")
    return window_ms


@click.command("plan")
@click.option("--visitors", type=click.IntRange(1, 10**9), required=True, help="New visitors a day.")
@click.option("--rate", type=_Share(1e-6, 0.95), required=True, help="The share of them who convert now, like 3%.")
@click.option("--lines", type=click.IntRange(2, _MOST_LINES), default=2, show_default=True, help="Lines in the slot.")
@click.option("--effect", type=_Share(0, 10), default="20%", show_default=True, help="How much better the best is.")
@click.option("--window", "window_ms", default="14d", show_default=True, callback=_window, help="As in the settings.")
@click.option("--holdout", type=_Share(0, 1), default="5%", show_default=True, help="As in the settings.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def command(
    visitors: int, rate: float, lines: int, effect: float, window_ms: int, holdout: float, as_json: bool
) -> None:
    """Say how long a pool will take to reach a verdict, and what it gains meanwhile.

    It simulates the pool's own model on one slot, in which one line is better than the others. The effect is
    relative: with --rate 10% and --effect 20%, the best line converts 12%.
    """
    if rate * (1 + effect) > 1:
        raise click.UsageError(f"with that --rate and --effect, the best line would convert {rate * (1 + effect):.0%}")
    from stream_app.simulation.planning import Scenario, forecast

    scenario = Scenario(visitors, rate, lines, effect, window_ms, holdout)
    found = forecast(scenario)
    click.echo(json.dumps(_figures(scenario, found)) if as_json else "\n".join(_sentences(scenario, found)))


def _figures(scenario: "Scenario", found: "Forecast") -> dict[str, Any]:
    days = {"soon": found.soon, "median": found.median, "late": found.late}
    return {
        "days": {name: round(each, 2) if math.isfinite(each) else None for name, each in days.items()},
        "runs": found.runs,
        "verdicts": found.verdicts,
        "best_share": round(found.best_share, 3),
        "rate": scenario.rate * (1 + scenario.effect * round(found.best_share, 3)),
    }


def _sentences(scenario: "Scenario", found: "Forecast") -> list[str]:
    from stream_app.simulation.planning import HORIZON_DAYS

    rate, effect = scenario.rate, scenario.effect
    tastes = f"one converts {_percent(rate * (1 + effect))} and the rest" if effect else "all convert"
    said = [f"{scenario.visitors:,} visitors a day see one of {scenario.lines} lines: {tastes} {_percent(rate)}.", ""]
    if math.isfinite(found.median):
        slow = f"takes over {_days(found.late)}" if math.isfinite(found.late) else "has none within two years"
        said.append(f"Expect a verdict after about {_days(found.median)}.")
        said.append(f"One run in five has it within {_days(found.soon)}, and one in five {slow}.")
    else:
        said.append("Expect no verdict within two years. Try fewer lines that differ more, or a commoner outcome.")
    decided = sum(found.verdicts.values())
    if equal := found.verdicts["equal"]:
        said.append(f"Of {decided} simulated verdicts, {equal} said that the lines are about equal.")
    if wrong := found.verdicts["wrong"] + found.verdicts["right"] * (effect == 0):
        said.append(f"Of {decided} simulated verdicts, {wrong} named a line that is no better.")
    if effect:
        visitors = scenario.visitors * min(found.median, HORIZON_DAYS)
        gained, over_even = (visitors * rate * effect * (found.best_share - less) for less in (0, 1 / scenario.lines))
        said += [
            "",
            f"Meanwhile the best line gets {found.best_share:.0%} of the visitors, "
            f"and the pool converts {_percent(rate * (1 + effect * found.best_share))}.",
            f"That is {_rounded(gained)} more conversion{'s' * (_rounded(gained) != '1')} than at {_percent(rate)}, "
            f"and {_rounded(max(over_even, 0))} more than with an even split.",
        ]
    return said


def _days(days: float) -> str:
    from stream_app.wording.formatting import span

    return span(days * DAY)


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _rounded(count: float) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"
