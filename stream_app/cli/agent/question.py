"""The options that put a question to the agent."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from stream_app.agent import Forecast, Forecasts, files
from stream_app.cli.agent.source import FILE, Source
from stream_app.cli.messages import say

by_option = click.option(
    "--by", multiple=True, metavar="VARIATE", help="Answer under each value of this, such as line."
)
cases_option = click.option("--cases", type=FILE, help="Answer for each row of this table, as CSV.")
seed_option = click.option("--seed", type=click.IntRange(min=0), help="Makes what is random repeatable.")


def question_options(function: Callable[..., None]) -> Callable[..., None]:
    predict = click.option(
        "--predict", multiple=True, metavar="A,B", help="The variates to forecast.  [default: outcome]"
    )
    given = click.option(
        "--given", multiple=True, metavar="NAME=VALUE", help="What is known. NAME=A,B means one of these. Repeat it."
    )
    return predict(given(function))


def forecast(
    source: Source, predict: tuple[str, ...], given: tuple[str, ...], by: tuple[str, ...]
) -> Forecast | Forecasts:
    predictands, predictors = source.predictands(predict), source.predictors(given)
    if by:
        return source.agent.compare(source.names(by), predictands, predictors)
    return source.agent.infer(predictands, predictors)


def forecast_cases(
    source: Source, predictands: list[str], predictors: dict[str, list[str]], path: Path
) -> tuple[dict[str, Any], Forecasts]:
    """The cases' own columns, to print beside the answers, and their forecasts."""
    if predictors:
        raise click.UsageError("With --cases the predictors are the table's columns, so leave out --given.")
    variates = source.agent.variates
    source.agent.infer_many(predictands, ())  # A fault in the question is not the file's.
    table = files.read_rows(path, variates)
    with files.about(path):
        forecasts = source.agent.infer_many(predictands, table)
    unseen = (forecasts.rows == 0).sum()
    used = [name for name in table.column_names if name in variates and name not in predictands]
    say(f"Predictors: {', '.join(used) or 'none'}. {unseen:,} of {len(table):,} cases match no row.")
    return table.to_pydict(), forecasts
