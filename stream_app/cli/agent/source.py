"""Where the `agent` commands get their agent: tables, saved agents or a live pool."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce, wraps
from pathlib import Path
from typing import Any

import click

from stream_app.agent import Agent, build_agent, files, guess_metadata
from stream_app.agent.rows import looks_nominal
from stream_app.agent.saved import agent_record, holds_records, latest, read_records
from stream_app.agent.variates import hint, spelled_as
from stream_app.cli.live import live_options, read_snapshots
from stream_app.cli.messages import say
from stream_app.errors import InputError
from stream_app.names import loosely
from stream_app.settings.events import several

FILE = click.Path(dir_okay=False, allow_dash=True, path_type=Path)
variates_option = click.option(
    "--variates", multiple=True, metavar="A,B", help="Use only these variates. Fewer variates give sharper answers."
)

_NOTABLE_PULL, _SLIGHT_PULL = 0.05, 0.002


@dataclass(frozen=True)
class Source:
    agent: Agent
    files: tuple[Path, ...]
    #: The pool's weights record, where it came with the agent.
    weights: dict[str, Any] | None = None
    #: The tables, where nothing but the question has chosen the variates.
    tables: dict[Path, Any] | None = None

    def agent_of(self, names: Sequence[str]) -> Agent:
        """For a question on these variates alone."""
        if self.tables is None:
            return self.agent
        variates = self.agent.adjusted(names).variates
        return _with_tables(build_agent(variates, (), self.agent.kmin, self.agent.kmax), self.tables)

    def names(self, words: Iterable[str]) -> list[str]:
        return split_words(words, self.agent.variates)

    def predictands(self, words: Sequence[str], option: str = "--predict") -> list[str]:
        if not words and "outcome" not in self.agent.variates:
            raise InputError(f"name a variate with {option}{hint('', self.agent.variates)}")
        return self.names(words or ["outcome"])

    def predictors(self, pairs: Iterable[str]) -> dict[str, list[str]]:
        variates, predictors = self.agent.variates, dict[str, list[str]]()
        for pair in pairs:
            name, values = split_pair(pair, variates)
            predictors.setdefault(name, []).extend(split_words([values], variates.get(name, ())))
        return predictors


@dataclass(frozen=True)
class _Question:
    words: list[str]
    """What names its variates: `a`, `a,b` or `a=x`. A command that asks no question has none."""
    cases: Path | None
    of_each_column: bool

    @classmethod
    def of(cls, options: dict[str, Any]) -> "_Question":
        subject = options.get("predict", options.get("about"))
        others = [word for name in ("chosen", "by", "given", "sets") for word in several(options.get(name) or ())]
        for pair in options.get("given", ()):
            split_pair(pair, ())
        words = [] if subject is None else [*others, *(subject or ["outcome"])]
        return cls(words, options.get("cases"), of_each_column=options.get("sets") == ())

    def names(self, known: Collection[str]) -> list[str]:
        pairs = [word for word in self.words if "=" in word and spelled_as(word, known) not in known]
        named = split_words((word for word in self.words if word not in pairs), known)
        return list(dict.fromkeys([*named, *(split_pair(word, known)[0] for word in pairs)]))


def source_options(function: Callable[..., None]) -> Callable[..., None]:
    """Adds the arguments that name an agent, and passes the command a `Source` in their place."""

    @click.argument("sources", nargs=-1, type=FILE)
    @click.option("--pool", help="The pool: a live one, or one of those in a file of snapshots.")
    @live_options
    @click.option("--metadata", type=FILE, help="The variates and their values. Without it, they are guessed.")
    @variates_option
    @click.option("--kmin", type=int, help="The weakest prior is worth 2^kmin rows.  [default: 0]")
    @click.option("--kmax", type=int, help="The strongest prior is worth 2^kmax rows.  [default: 20]")
    @wraps(function)
    def with_source(**options: Any) -> None:
        own = ("sources", "pool", "config", "url", "metadata", "variates", "kmin", "kmax")
        question = _Question.of(options)
        source = _load(question, **{name: options.pop(name) for name in own})
        _report(source, question)
        function(source, **options)

    return with_source


def split_words(words: Iterable[str], known: Collection[str]) -> list[str]:
    """Splits at commas, except in a word that is known as it stands."""
    parts = []
    for word in words:
        composed = spelled_as(word, known)
        parts += [composed] if composed in known else [part.strip() for part in composed.split(",")]
    return parts


def split_pair(pair: str, known: Collection[str]) -> tuple[str, str]:
    """Splits NAME=VALUE, where either side may itself hold an equals sign."""
    cuts = [place for place, character in enumerate(pair) if character == "="]
    if not cuts:
        raise InputError(f"{pair!r} must have the form NAME=VALUE")
    cut = next((place for place in reversed(cuts) if spelled_as(pair[:place], known) in known), cuts[0])
    return spelled_as(pair[:cut], known), pair[cut + 1 :]


def guess_from_tables(tables: dict[Path, Any], words: Sequence[str]) -> dict[str, list[str]]:
    seen: dict[str, set[str]] = {}
    for path, table in tables.items():
        with files.about(path):
            for name, values in guess_metadata(table, split_words(words, table.column_names)).items():
                seen.setdefault(name, set()).update(values)
    guess = {name: sorted(values) for name, values in seen.items()}
    for name, in_order in guess.items():
        _report_lookalikes(name, in_order)
    return guess


def _report_lookalikes(name: str, values: Iterable[str]) -> None:
    spellings: dict[str, str] = {}
    for value in values:
        first = spellings.setdefault(loosely(value), value)
        if first != value:
            say(f"{name!r} has both {first!r} and {value!r}, which count as two values.")
            return


def _load(
    question: _Question,
    sources: tuple[Path, ...],
    pool: str | None,
    config: Path | None,
    url: str | None,
    metadata: Path | None,
    variates: tuple[str, ...],
    kmin: int | None,
    kmax: int | None,
) -> Source:
    if not sources and pool is None and config is None and url is None:
        raise click.UsageError("Name a table or a saved agent, or a live pool with --pool.")
    saved_paths = [path for path in sources if holds_records(path)]
    table_paths = [path for path in sources if path not in saved_paths]
    if table_paths and not saved_paths and pool is not None:
        raise click.UsageError("--pool picks a live or a saved pool, and a table has none.")
    saved = [] if sources else [_from_records(read_snapshots(config, url, pool), pool)]
    for path in saved_paths:
        records = read_records(path)
        with files.about(path):
            saved.append(_from_records(records, pool))
    agents = [agent.adjusted(split_words(variates, agent.variates) or None, kmin, kmax) for agent, _ in saved]
    ks = (agents[0].kmin, agents[0].kmax) if agents else (0 if kmin is None else kmin, 20 if kmax is None else kmax)
    if metadata is not None:
        declared = files.read_metadata(metadata)
        with files.about(metadata):
            agents.insert(0, build_agent(declared, (), *ks).adjusted(split_words(variates, declared) or None))
    expect = agents[0].variates if agents else split_words(variates, ()) or question.names(())
    tables = {path: files.read_rows(path, expect) for path in table_paths}
    is_guessed = not (agents or variates)
    if not agents:
        agents = [build_agent(guess_from_tables(tables, variates) if variates else _asked(tables, question), (), *ks)]
    agent = reduce(Agent.merge, agents)
    # Each column gets an agent of its own, so one of them all would be built for nothing.
    agent = agent if is_guessed and question.of_each_column else _with_tables(agent, tables)
    weights = saved[0][1] if len(saved) == 1 and not tables else None
    return Source(agent, (*table_paths, *filter(None, [metadata])), weights, tables if is_guessed else None)


def _with_tables(agent: Agent, tables: dict[Path, Any]) -> Agent:
    for path, table in tables.items():
        with files.about(path):
            agent = agent.with_rows(table)
    return agent


def _asked(tables: dict[Path, Any], question: _Question) -> dict[str, list[str]]:
    """The variates that the question names. Any other would only strengthen the prior, and so flatten the answer."""
    columns = next(iter(tables.values())).column_names
    named = question.names(columns)
    if "outcome" in named and "outcome" not in columns:
        option = "--about" if question.of_each_column else "--predict"
        raise InputError(f"name a variate with {option}{hint('', columns)}")
    if question.cases:
        offered = [name for name in files.read_rows(question.cases, columns).column_names if name in columns]
    else:
        offered = columns if question.of_each_column or not named else []
    first = next(iter(tables.values()))
    offered = [name for name in offered if first[name].null_count < len(first)]
    wanted = [name for name in columns if name in (*named, *offered)] + [name for name in named if name not in columns]
    guess, rows = guess_from_tables(tables, wanted), sum(map(len, tables.values()))
    kept = {name: values for name, values in guess.items() if name in named or looks_nominal(values, rows)}
    if kept and (others := [name for name in guess if name not in kept]):
        say(f"Left out as ids, times or amounts: {', '.join(others)}. To choose the variates, use --variates.")
    return kept or guess


def _from_records(records: list[Any], pool: str | None) -> tuple[Agent, dict[str, Any] | None]:
    record = agent_record(records, pool)
    weights = latest(records, "weights").get(str(record.get("pool")))
    return Agent.from_snapshot(record), weights


def _report(source: Source, question: _Question) -> None:
    agent = source.agent
    if source.tables and question.of_each_column:
        return
    if agent.dropped:
        say(f"Dropped {agent.dropped:,} of {agent.rows + agent.dropped:,} rows for lacking a value.")
    pull = agent.prior_rows / (agent.prior_rows + agent.rows)
    named = [name for name in question.names(agent.variates) if name in agent.variates]
    is_narrow = named and not (question.cases or question.of_each_column)
    if not agent.rows:
        say("The agent has no rows yet, so every answer is uniform.")
    elif agent.cells > agent.rows and pull > _NOTABLE_PULL:
        sizes = {name: len(values) for name, values in agent.variates.items()}
        widest = max(sizes, key=sizes.__getitem__)
        say(
            f"There are more joint values than rows, so the prior pulls answers {pull:.0%} of the way to uniform. "
            f"Use fewer with --variates: {widest!r} alone has {sizes[widest]:,} values."
        )
    elif is_narrow and pull > _SLIGHT_PULL and agent.prior_rows > 10 * agent.adjusted(named).prior_rows:
        say(
            f"The agent's other variates pull this answer {pull:.1%} of the way to uniform, which overstates what is "
            f"rare. To leave them out, add --variates {','.join(named)}"
        )
