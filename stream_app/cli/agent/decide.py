"""`stream-app agent decide`."""

from collections.abc import Collection, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import click

from stream_app.agent import Choice, Forecasts, choose, decide, decide_many, files
from stream_app.agent.variates import hint, outcome_name, spelled_as
from stream_app.agent.weighed import chances_of_reward
from stream_app.cli.agent.output import format_options, print_answer
from stream_app.cli.agent.question import by_option, cases_option, forecast_cases, question_options, seed_option
from stream_app.cli.agent.source import FILE, Source, source_options, split_pair
from stream_app.cli.messages import say
from stream_app.errors import InputError
from stream_app.snapshots import read_weights

_Answer = tuple[dict[str, Any], dict[str, Any]]
"""The labels and the figures of one row."""


@click.command("decide")
@source_options
@question_options
@by_option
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
    by: tuple[str, ...],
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
    A pool's lines are chosen by its weights, which allow for when and to whom each was shown.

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
    if by and cases:
        raise click.UsageError("Use --by or --cases, not both.")
    predictands, predictors = source.predictands(predict), source.predictors(given)
    if cases is not None:
        columns, forecasts = forecast_cases(source, predictands, predictors, cases)
        choices = decide_many(forecasts, _utilities(table, utility, forecasts.outcomes), seed)
        expected = {f"U({outcome_name(decision)})": values for decision, values in choices.expected.items()}
        figures = {"best": list(map(outcome_name, choices.best)), **expected, "rows": forecasts.rows}
        print_answer(columns, figures, form or "csv")
        return
    # This also checks the names of the whole question.
    each = source.agent.compare(source.names(by), predictands, predictors).cases if by else {}
    answers: list[_Answer] = []
    offered = None
    for values in product(*each.values()):
        case = dict(zip(each, values, strict=True))
        known = predictors | {name: [value] for name, value in case.items()}
        if chosen is None:
            forecast = source.agent.infer(predictands, known)
            offered = offered or _utilities(table, utility, forecast.outcomes)
            found = _decisions(decide(forecast, offered, seed))
        else:
            compared = source.agent.compare(spelled_as(chosen, source.agent.variates), predictands, known)
            if by and not compared.rows.any():
                continue
            offered = offered or (
                _net_gains(compared, gain, cost) if gain else _utilities(table, utility, compared.outcomes)
            )
            found = _choices(source, compared, known, offered, seed)
        answers += [(case | labels, figures) for labels, figures in found]
    if not answers:
        raise InputError("no row fits the question, so there is nothing to choose by")
    of_labels, of_figures = zip(*answers, strict=True)
    print_answer(_columns(of_labels), _columns(of_figures), form)


def _columns(rows: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    return {name: [row[name] for row in rows] for name in rows[0]}


def _ranked(choice: Choice) -> list[Any]:
    return sorted(choice.expected, key=lambda decision: (decision != choice.best, -choice.expected[decision]))


def _decisions(choice: Choice) -> Iterator[_Answer]:
    for each in _ranked(choice):
        yield {"decision": outcome_name(each)}, {"expected": choice.expected[each], "best": each == choice.best}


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


def _choices(
    source: Source, compared: Forecasts, known: dict[str, list[str]], offered: dict[str, Any], seed: int | None
) -> Iterator[_Answer]:
    """A pool's lines compete within their slot, and a retired line is not on offer."""
    ((name, values),) = compared.cases.items()
    rows = dict(zip(values, compared.rows.tolist(), strict=True))
    utilities = {spelled_as(value, values): row for value, row in offered.items()}
    weights = read_weights(source.weights) if source.weights and name == "line" else None
    lines = {line.id: line for line in weights.lines} if weights else {}
    picks = {slot.name: slot.pick for slot in weights.slots} if weights else {}
    chances = None
    if weights and list(compared.variates) == ["outcome"]:
        overall = source.agent.infer("outcome")
        chances = chances_of_reward(weights, known, overall.counts[-1] / max(overall.rows, 1))
    slots: dict[str | None, dict[str, Any]] = {}
    for value, row in utilities.items():
        line = lines.get(value)
        if not (line.retired if line else weights and value in rows):
            slots.setdefault(line.slot if line else None, {})[value] = row
    if not slots:
        raise InputError(f"there is no {name} to choose from" + (": all are retired" if utilities else ""))
    for slot, rivals in slots.items():
        choice = choose(compared, rivals, seed)
        if chances and (tried := rivals.keys() & chances.keys()):
            choice = _choose_by(chances, {line: row for line, row in rivals.items() if line in tried}, seed)
        for place, value in enumerate(_ranked(choice)):
            figures = {"expected": choice.expected[value], "rows": rows[value], "best": place < picks.get(slot, 1)}
            yield ({"slot": slot} if len(slots) > 1 else {}) | {name: value}, figures
        if unseen := [value for value in rivals if value not in choice.expected]:
            listed = ", ".join(unseen[:12]) + ", ..." * (len(unseen) > 12)
            say(f"Passed over, for want of {'enough rows' if chances else 'any row'}: {listed}")


def _choose_by(chances: dict[str, float], utilities: dict[str, Any], seed: int | None) -> Choice:
    expected = {}
    for line, row in utilities.items():
        none, some = (row["none"], row["some"]) if isinstance(row, dict) else row
        expected[line] = [none + chances[line] * (some - none)]
    return decide([1.0], expected, seed)
