"""`stream-app plan`."""

import json
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from stream_app.errors import InputError
from stream_app.times import DAY, parse_duration

if TYPE_CHECKING:
    from stream_app.simulation.planning import Forecast, Scenario

_MOST_LINES, _LONGEST_WINDOW = 100, 365 * DAY
_HORIZONS = {"month": 30, "quarter": 91, "year": 365}
_REMEDY = "Try fewer lines that differ more, a commoner outcome or a shorter window."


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


def _horizon(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    try:
        days = text and (_HORIZONS.get(text) or parse_duration(text) / DAY)
    except InputError as error:
        raise click.BadParameter(f"{error}; or write {', '.join(_HORIZONS)}") from None
    if text is not None and not (days and 1 <= days <= 2 * _HORIZONS["year"]):
        raise click.BadParameter("it must be from 1d to 730d")
    return days or None


@click.command("plan")
@click.option("--visitors", type=click.IntRange(1, 10**9), required=True, help="New visitors a day.")
@click.option("--rate", type=_Share(1e-6, 0.95), required=True, help="The share of them who convert now, like 3%.")
@click.option("--lines", type=click.IntRange(2, _MOST_LINES), default=2, show_default=True, help="Lines in the slot.")
@click.option("--effect", type=_Share(0, 10), default="20%", show_default=True, help="How much better the best is.")
@click.option("--window", "window_ms", default="14d", show_default=True, callback=_window, help="As in the settings.")
@click.option("--holdout", type=_Share(0, 1), default="5%", show_default=True, help="As in the settings.")
@click.option("--horizon", "horizon_days", callback=_horizon, help="The time that you have, like 60d or quarter.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def command(
    visitors: int,
    rate: float,
    lines: int,
    effect: float,
    window_ms: int,
    holdout: float,
    horizon_days: float | None,
    as_json: bool,
) -> None:
    """Say how long a pool will take to reach a verdict, and what it gains meanwhile, with each aim.

    It simulates the pool's own model on one slot, in which one line is better than the others. The effect is
    relative: with --rate 10% and --effect 20%, the best line converts 12%.
    """
    if rate * (1 + effect) > 1:
        raise click.UsageError(f"with that --rate and --effect, the best line would convert {rate * (1 + effect):.0%}")
    from stream_app.simulation.planning import DECIDED, MOST_DAYS, Scenario, forecast

    scenario = Scenario(visitors, rate, lines, effect, window_ms, holdout)
    earning = forecast(scenario, "earn", horizon_days or 0)
    horizon = horizon_days or min(earning.day_by_which(0.5), MOST_DAYS)
    deciding = forecast(scenario, "decide", horizon)
    earn, decide = (_figures(scenario, each, horizon, DECIDED) for each in (earning, deciding))
    if as_json:
        click.echo(json.dumps(earn | {"horizon_days": round(horizon, 2), "decide": decide}))
    else:
        click.echo("\n".join(_report(scenario, horizon, earn, decide)))


def _figures(scenario: "Scenario", found: "Forecast", horizon: float, most: float) -> dict[str, Any]:
    days = {"soon": found.day_by_which(1 - most), "median": found.day_by_which(0.5), "late": found.day_by_which(most)}
    best_share = round(found.best_share_until(horizon), 3)
    return {
        "days": {name: round(each, 2) if math.isfinite(each) else None for name, each in days.items()},
        "runs": len(found.days),
        "verdicts": found.verdicts,
        "chance_of_verdict": round(found.chance_by(horizon), 2),
        "best_share": best_share,
        "rate": scenario.rate * (1 + scenario.effect * best_share),
    }


def _report(scenario: "Scenario", horizon: float, *aims: dict[str, Any]) -> Iterator[str]:
    def row(label: str, cell: Callable[[dict[str, Any]], str]) -> str:
        return f"{label:<40}" + "".join(f"{cell(aim):>16}" for aim in aims)

    def more_than(share: float) -> Callable[[dict[str, Any]], str]:
        return lambda aim: _rounded(scenario.visitors * horizon * rate * effect * (aim["best_share"] - share))

    def verdicts_that(say: str, kinds: list[str]) -> Iterator[str]:
        def count(aim: dict[str, Any]) -> int:
            return sum(aim["verdicts"][kind] for kind in kinds)

        if any(map(count, aims)):
            yield row(f"Runs that {say}", lambda aim: f"{count(aim)} of {aim['runs']}")

    rate, effect = scenario.rate, scenario.effect
    tastes = f"one converts {_percent(rate * (1 + effect))} and the rest" if effect else "all convert"
    yield f"{scenario.visitors:,} visitors a day see one of {scenario.lines} lines: {tastes} {_percent(rate)}.\n"
    yield row("With the aim", lambda aim: "earn" if aim is aims[0] else "decide")
    yield row("Expect a verdict after about", lambda aim: _days(aim["days"]["median"]))
    yield row("One run in five has it within", lambda aim: _days(aim["days"]["soon"]))
    yield row("One in five takes longer than", lambda aim: _days(aim["days"]["late"]))
    yield from verdicts_that("call the lines equal", ["equal"])
    yield from verdicts_that("name a line that is no better", ["wrong"] if effect else ["wrong", "right"])
    yield f"\nIn the first {_days(horizon)}, if you ship at the verdict:"
    yield row("The chance of a verdict", lambda aim: _chance(aim["chance_of_verdict"]))
    if effect:
        yield row("The best line's share of visitors", lambda aim: f"{aim['best_share']:.0%}")
        yield row(f"More conversions than at {_percent(rate)}", more_than(0))
        yield row("More than with an even split", more_than(1 / scenario.lines))
    if not any(aim["days"]["median"] for aim in aims):
        yield f"\nExpect no verdict within two years. {_REMEDY}"
    elif all(aim["chance_of_verdict"] < 0.5 for aim in aims):
        yield f"\nExpect no verdict within {_days(horizon)}. {_REMEDY}"


def _chance(share: float) -> str:
    """No more exactly than so few runs can tell."""
    return "over 90%" if share > 0.9 else "under 10%" if share < 0.1 else f"{round(20 * share) / 20:.0%}"


def _days(days: float | None) -> str:
    from stream_app.wording.formatting import span

    return "over two years" if days is None else span(days * DAY)


def _percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def _rounded(count: float) -> str:
    return f"{float(f'{count:.2g}'):z,.0f}"
