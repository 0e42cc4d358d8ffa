"""`stream-app agent decide`."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import click

from stream_app.agent import Forecasts, choose, decide, decide_many, files
from stream_app.agent.variates import hint, outcome_name, spelled_as
from stream_app.cli.agent.output import format_options, print_answer
from stream_app.cli.agent.question import cases_option, forecast_cases, question_options, seed_option
from stream_app.cli.agent.source import FILE, Source, source_options, split_pair
from stream_app.cli.messages import say
from stream_app.errors import InputError


@click.command("decide")
@source_options
@question_options
@cases_option
@click.option("--utilities", "table", type=FILE, help="A table with a row per decision and a column per outcome.")
@click.option(
    "--utility", multiple=True, metavar="DECISION=U,U", help="One such row, in the outcomes' order. Repeat it."
)
@click.option("--choose", "chosen", metavar="VARIATE", help="The decision is a value of this variate, such as line.")
@click.option("--gain", multiple=True, metavar="OUTCOME=N", help="With --choose: what an outcome is worth, else 0.")
@click.option("--cost", multiple=True, metavar="VALUE=N", help="With --choose: what a value costs, else 0.")
@seed_option
@format_options
def command(
    source: Source,
    predict: tuple[str, ...],
    given: tuple[str, ...],
    cases: Path | None,
    table: Path | None,
    utility: tuple[str, ...],
    chosen: str | None,
    gain: tuple[str, ...],
    cost: tuple[str, ...],
    seed: int | None,
    form: str | None,
) -> None:
    """Find the decision with the highest expected utility.

    Without utilities, the decision is the best guess of the outcome. Ties are broken at random.

    \b
      stream-app agent decide --pool landing --choose line --gain some=40 --cost h2=0.5
      stream-app agent decide visits.csv --utility call=-2,10 --utility wait=0,0 --cases leads.csv
    """
    if sum(map(bool, (table, utility, gain or cost))) > 1:
        raise click.UsageError("Give the utilities one way: --utilities, --utility, or --gain and --cost.")
    if chosen is None and (gain or cost):
        raise click.UsageError("--gain and --cost need --choose.")
    if chosen is not None and (cases or not (table or utility or gain)):
        raise click.UsageError("--choose needs --gain, --utility or --utilities, and takes no --cases.")
    predictands, predictors = source.predictands(predict), source.predictors(given)
    if chosen is not None:
        compared = source.agent.compare(spelled_as(chosen, source.agent.variates), predictands, predictors)
        (values,) = compared.cases.values()
        offered = _net_gains(compared, gain, cost) if gain else _utilities(table, utility, compared.outcomes)
        utilities = {spelled_as(value, values): row for value, row in offered.items()}
        _print_choice_of_values(source, compared, utilities, seed, form)
    elif cases is not None:
        columns, forecasts = forecast_cases(source, predictands, predictors, cases)
        choices = decide_many(forecasts, _utilities(table, utility, forecasts.outcomes), seed)
        expected = {f"U({outcome_name(decision)})": values for decision, values in choices.expected.items()}
        figures = {"best": list(map(outcome_name, choices.best)), **expected, "rows": forecasts.rows}
        print_answer(columns, figures, form or "csv")
    else:
        forecast = source.agent.infer(predictands, predictors)
        choice = decide(forecast, _utilities(table, utility, forecast.outcomes), seed)
        ranked = sorted(choice.expected, key=lambda decision: (decision != choice.best, -choice.expected[decision]))
        figures = {
            "expected": [choice.expected[each] for each in ranked],
            "best": [each == choice.best for each in ranked],
        }
        print_answer({"decision": list(map(outcome_name, ranked))}, figures, form)


def _utilities(table: Path | None, rows: Sequence[str], outcomes: Sequence[tuple[str, ...]]) -> Any:
    if table is not None:
        return files.read_utilities(table, list(map(outcome_name, outcomes)))
    utilities = {}
    for row in rows:
        decision, numbers = split_pair(row, [row.rpartition("=")[0]])
        if decision in utilities:
            raise InputError(f"--utility names {decision!r} twice")
        utilities[decision] = [files.parse_utility(number, repr(decision)) for number in numbers.split(",")]
    return utilities or None


def _net_gains(compared: Forecasts, gains: Sequence[str], costs: Sequence[str]) -> dict[str, list[float]]:
    (values,) = compared.cases.values()
    worth = _amounts(gains, list(map(outcome_name, compared.outcomes)), "--gain")
    return {
        value: [gain - cost for gain in worth.values()] for value, cost in _amounts(costs, values, "--cost").items()
    }


def _amounts(pairs: Sequence[str], known: Collection[str], option: str) -> dict[str, float]:
    amounts: dict[str, float] = {}
    for pair in pairs:
        name, number = split_pair(pair, known)
        if name not in known:
            raise InputError(f"{option} names the unknown value {name!r}{hint(name, known)}")
        if name in amounts:
            raise InputError(f"{option} names {name!r} twice")
        amounts[name] = files.parse_utility(number, repr(name))
    return dict.fromkeys(known, 0.0) | amounts


def _print_choice_of_values(
    source: Source, compared: Forecasts, utilities: dict[str, Any], seed: int | None, form: str | None
) -> None:
    """A pool's lines compete within their slot, and a retired line is not on offer."""
    ((name, values),) = compared.cases.items()
    rows = dict(zip(values, compared.rows.tolist(), strict=True))
    slots: dict[str | None, dict[str, Any]] = {}
    for value, row in utilities.items():
        line = source.lines.get(value, {"retired": value in rows}) if name == "line" and source.lines else {}
        if not line.get("retired"):
            slots.setdefault(line.get("slot"), {})[value] = row
    if not slots:
        raise InputError(f"there is no {name} to choose from" + (": all are retired" if utilities else ""))
    ranked = []
    for slot, offered in slots.items():
        choice = choose(compared, offered, seed)
        for value in sorted(choice.expected, key=lambda value: (value != choice.best, -choice.expected[value])):
            ranked.append((slot, value, choice.expected[value], rows[value], value == choice.best))
        if unseen := [value for value in offered if value not in choice.expected]:
            say(f"Passed over, for want of any row: {', '.join(unseen[:12])}{', ...' * (len(unseen) > 12)}")
    of_slot, of_value, expected, seen, best = zip(*ranked, strict=True)
    labels = {"slot": of_slot, name: of_value} if len(slots) > 1 else {name: of_value}
    print_answer(labels, {"expected": expected, "rows": seen, "best": best}, form)
