"""`stream-app agent`: ask a pool or a table a question, and decide from the answer."""

import math
from decimal import Decimal
from itertools import takewhile
from pathlib import Path
from typing import Any

import click
import numpy as np
import orjson

from stream_app.agent import Agent, Forecasts, files
from stream_app.agent.text import text_table
from stream_app.agent.variates import outcome_name
from stream_app.cli.agent import decide
from stream_app.cli.agent.output import format_options, label_columns, print_answer, print_csv
from stream_app.cli.agent.question import (
    by_option,
    cases_option,
    forecast,
    forecast_cases,
    question_options,
    seed_option,
)
from stream_app.cli.agent.source import FILE, Source, guess_from_tables, source_options, variates_option
from stream_app.cli.messages import say
from stream_app.errors import InputError
from stream_app.files.outputs import refuse_overwriting, write_csv
from stream_app.wording.formatting import counted, listed

OUTPUT = click.Path(dir_okay=False, path_type=Path)
draws_option = click.option("--draws", type=click.IntRange(min=1), default=100, show_default=True, help="How many.")


@click.group("agent")
def command() -> None:
    """Ask a pool or a table a question, and decide from the answer.

    Each command takes SOURCES: tables (CSV, TSV, Parquet), saved agents, or the output of `replay --json`, where
    - is standard input. Several are merged. With none, --pool names a live pool.

    \b
    On mobile, how likely is lasting use under each line, and how sure are we?
      stream-app agent infer --pool landing --by line --given device=mobile
    Which context tells most about the outcome?
      stream-app agent mutual-info --pool landing
    Given these costs and gains, which line do I show?
      stream-app agent decide --pool landing --choose line --gain some=40 --cost h2=0.5
    """


command.add_command(decide.command)


@command.command()
@source_options
@question_options
@by_option
@cases_option
@click.option(
    "--level",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.9,
    show_default=True,
    help="The probability that the population's frequency lies from low to high.",
)
@format_options
def infer(
    source: Source,
    predict: tuple[str, ...],
    given: tuple[str, ...],
    by: tuple[str, ...],
    cases: Path | None,
    level: float,
    form: str | None,
) -> None:
    """Forecast some variates, given others."""
    if cases is not None:
        if by:
            raise click.UsageError("Use --by or --cases, not both.")
        columns, forecasts = forecast_cases(source, source.predictands(predict), source.predictors(given), cases)
        names = [f"P({outcome_name(outcome)})" for outcome in forecasts.outcomes]
        chances = dict(zip(names, forecasts.probabilities.reshape(-1, len(names)).T, strict=True))
        print_answer(columns, {**chances, "rows": forecasts.rows}, form or "csv")
        return
    answer = forecast(source, predict, given, by)
    if source.weights and "line" in source.names(by):
        say("These are raw counts, which favour a line that ran on good days. To pick one, use `decide --choose line`.")
    labels = label_columns((answer.cases if isinstance(answer, Forecasts) else {}) | answer.variates)
    low, high = answer.interval(level)
    figures: dict[str, Any] = {"probability": answer.probabilities, "low": low, "high": high, "count": answer.counts}
    figures["rows"] = np.repeat(answer.rows, low.size // np.size(answer.rows))
    print_answer(labels, {name: values.ravel() for name, values in figures.items()}, form)


@command.command("mutual-info")
@source_options
@click.option("--about", multiple=True, metavar="A,B", help="The variates to learn about.  [default: outcome]")
@click.option(
    "--from", "sets", multiple=True, metavar="A,B", help="A set of variates. Repeat it.  [default: each other]"
)
@format_options
def mutual_info(source: Source, about: tuple[str, ...], sets: tuple[str, ...], form: str | None) -> None:
    """Rank variates by how much they tell about another."""
    agent, subject = source.agent, source.predictands(about, "--about")
    others = [source.names([words]) for words in sets] or [[name] for name in agent.variates if name not in subject]
    if not others:
        raise InputError("there is no other variate to learn from")
    shannons, by_chance = {}, {}
    for names in others:
        narrowed, label = source.agent_of([*dict.fromkeys(subject + names)]), ", ".join(names)
        shannons[label] = narrowed.mutual_info(subject, names)
        by_chance[label] = _shannons_by_chance(narrowed, subject, names)
    ranked = sorted(shannons, key=shannons.__getitem__, reverse=True)
    print_answer({"variates": ranked}, {"shannons": [shannons[names] for names in ranked]}, form)
    if flattered := list(takewhile(lambda names: shannons[names] <= by_chance[names], ranked)):
        say(f"Chance alone could give as much as {listed(flattered, 8)}: the more values, the more it gives.")


def _shannons_by_chance(agent: Agent, first: list[str], second: list[str]) -> float:
    """Between unrelated variates, twice the rows times the information in nats is about chi-squared.

    This is two standard deviations above its mean. The prior only lowers the information.
    """
    sizes = (math.prod(float(len(agent.variates[name])) for name in names) for names in (first, second))
    freedom = math.prod(size - 1 for size in sizes)
    return (freedom + 2 * math.sqrt(2 * freedom)) / (2 * max(agent.rows, 1) * math.log(2))


@command.command()
@source_options
@question_options
@by_option
@draws_option
@seed_option
@format_options
def draw(
    source: Source,
    predict: tuple[str, ...],
    given: tuple[str, ...],
    by: tuple[str, ...],
    draws: int,
    seed: int | None,
    form: str | None,
) -> None:
    """Draw frequencies that the whole population may have."""
    answer = forecast(source, predict, given, by)
    names = [f"F({outcome_name(outcome)})" for outcome in answer.outcomes]
    drawn = answer.draws(draws, seed).reshape(-1, len(names))
    cases = label_columns(answer.cases) if isinstance(answer, Forecasts) else {}
    labels = {name: np.tile(column, draws) for name, column in cases.items()}
    numbers = np.repeat(np.arange(draws) + 1, len(drawn) // draws)
    print_answer(labels, {"draw": numbers, **dict(zip(names, drawn.T, strict=True))}, form)


@command.command()
@source_options
@question_options
@by_option
@click.option("--of", metavar="OUTCOME", help="With --by: the outcome whose frequency to plot.  [default: the last]")
@draws_option
@seed_option
@click.option("-o", "--output", type=OUTPUT, required=True, help="A file ending in .png, .svg or .pdf.")
def plot(
    source: Source,
    predict: tuple[str, ...],
    given: tuple[str, ...],
    by: tuple[str, ...],
    of: str | None,
    draws: int,
    seed: int | None,
    output: Path,
) -> None:
    """Plot draws, with the forecast on top."""
    if of is not None and not by:
        raise click.UsageError("--of needs --by.")
    answer = forecast(source, predict, given, by)
    title = ", ".join(f"{name} = {' or '.join(values)}" for name, values in source.predictors(given).items())
    if isinstance(answer, Forecasts):
        answer.plot(output, draws, seed, title, outcome=of)
    else:
        answer.plot(output, draws, seed, title)
    say(f"Wrote {output}.")


@command.command()
@source_options
@click.option("-o", "--output", type=OUTPUT, help="Where to save it.  [default: standard output]")
def build(source: Source, output: Path | None) -> None:
    """Save an agent, add rows to one, or merge several."""
    if output is None:
        click.echo(orjson.dumps(source.agent.to_snapshot()))
        return
    refuse_overwriting([output], source.files)
    source.agent.save(output)
    say(f"Saved an agent of {counted(source.agent.rows, 'row')} to {output}.")


@command.command()
@source_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def describe(source: Source, as_json: bool) -> None:
    """List an agent's variates, rows and prior."""
    agent = source.agent
    if as_json:
        facts = {name: getattr(agent, name) for name in ("variates", "rows", "dropped", "kmin", "kmax", "prior_rows")}
        click.echo(orjson.dumps(facts | {"k_posterior": agent.k_posterior.tolist()}))
        return
    cells = f"{agent.cells:,}" if agent.cells < 10**15 else f"{Decimal(agent.cells):.1e}"
    peak = agent.kmin + agent.k_posterior.argmax()
    click.echo(
        f"{agent.rows:,} rows over {cells} cells. k peaks at {peak}; the prior is worth {agent.prior_rows:,.1f} rows."
    )
    rows = [
        (name, ", ".join(values[:6]) + (f", ... ({len(values):,} in all)" if len(values) > 6 else ""))
        for name, values in agent.variates.items()
    ]
    click.echo(text_table(("variate", "values"), rows, labels=2))


@command.command()
@click.argument("tables", nargs=-1, type=FILE, required=True)
@variates_option
@click.option("-o", "--output", type=OUTPUT, help="A new file to write it to.  [default: standard output]")
def metadata(tables: tuple[Path, ...], variates: tuple[str, ...], output: Path | None) -> None:
    """Draft the variates and their values from tables.

    Add the values that are possible but were never seen, delete the variates that do not matter, and pass the file
    to the other commands with --metadata.
    """
    rows = files.metadata_rows(guess_from_tables({path: files.read_rows(path) for path in tables}, variates))
    if output is None:
        print_csv(rows)
        return
    # A file that is already there may hold the user's edits.
    with files.about(output), output.open("x", encoding="utf-8-sig", newline="") as file:
        write_csv(file, rows)
    say(f"Wrote a draft to {output}. Edit it, then pass it with --metadata.")
