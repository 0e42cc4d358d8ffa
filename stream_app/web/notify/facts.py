"""What is worth telling as things stand, in the dashboard's words."""

from collections.abc import Iterable, Iterator, Mapping

import orjson
from xxhash import xxh3_64_hexdigest

from stream_app.names import printable
from stream_app.snapshots import Verdict, read_weights
from stream_app.times import MINUTE
from stream_app.web.notify.bulletin import Fact
from stream_app.web.overview import Overview
from stream_app.web.warnings import warnings_of
from stream_app.wording.advice import advice_on
from stream_app.wording.gains import lift_gain
from stream_app.wording.verdicts import DECIDED, WON, harms_of, statement_on

_WARNING, _POOL = "warning\t", "pool\t"
# A process that has just started lacks some of what a warning rests on, such as the surveys.
_GATHERING_MS = MINUTE
_SENTENCE_CHARACTERS = 600


class Facts:
    def __init__(self, began: int, inherited: Iterable[str]) -> None:
        """`inherited` are the subjects that an earlier process told of."""
        self._began, self._inherited = began, set(inherited)
        self._of_pools: dict[str, tuple[bytes, dict[str, Fact]]] = {}

    def of(self, overview: Overview, told: Mapping[str, str], steady: int) -> dict[str, Fact]:
        """By subject. One that is left out stays as it was told."""
        facts = {}
        for warning in warnings_of(overview):
            sentence = f"Warning: {warning.heading}. {warning.detail} {warning.advice}"
            facts[f"{_WARNING}{warning.name}\t{warning.pool}".rstrip()] = Fact(warning.heading, _fit(sentence))
        records = {pool: record for pool in overview.board.pools() if (record := overview.board.snapshot(pool))}
        self._of_pools = {pool: self._of_pool(pool, record) for pool, record in records.items()}
        for _, of_pool in self._of_pools.values():
            facts |= of_pool
        self._inherited -= facts.keys()
        for subject in told.keys() - facts.keys() - (self._inherited if self._is_gathering(steady) else set()):
            # Or else its pool or slot was removed, or its phase has ended, which whoever did it knows.
            facts[subject] = Fact("", _fit(f"Resolved: {told[subject]}.") if subject.startswith(_WARNING) else "")
        return facts

    def _is_gathering(self, steady: int) -> bool:
        return steady < self._began + _GATHERING_MS

    def _of_pool(self, pool: str, record: bytes) -> tuple[bytes, dict[str, Fact]]:
        known = self._of_pools.get(pool)
        return known if known and known[0] == record else (record, dict(_verdicts(pool, record)))


def _verdicts(pool: str, record: bytes) -> Iterator[tuple[str, Fact]]:
    weights = read_weights(record)
    advice = advice_on(weights).words
    # A new phase has subjects of its own, since it takes back nothing that the last one found.
    subject = f"{_POOL}{pool}" + (f"\tphase {weights.phase}" if weights.phase > 1 else "")
    for verdict in weights.verdicts:
        said = statement_on(weights, verdict)
        # The note comes last, where a cut does least harm.
        sentence = f"{said.sentence} What to do: {advice} {said.note}".strip()
        harms = sorted({each.metric for each in harms_of(weights, verdict)})
        if verdict.status in DECIDED or harms:
            fact = Fact(_state_of(verdict, harms), _fit(f"Verdict on {pool}: {sentence}"))
        else:
            slot = f" ({verdict.slot})" if verdict.slot else ""
            fact = Fact("", _fit(f"The verdict on {pool}{slot} no longer holds. {sentence}"))
        yield f"{subject}\tslot\t{verdict.slot or ''}" + "".join(f"\t{line}" for line in verdict.among[:1]), fact
    if weights.lift.verdict and (gain := lift_gain(weights)):
        fact = Fact(weights.lift.verdict, _fit(f"Verdict on {pool}: {gain}"))
    else:
        fact = Fact("", _fit(f"The verdict on {pool}'s lift over its holdout no longer holds."))
    yield f"{subject}\tlift", fact


def _state_of(verdict: Verdict, harms: list[str]) -> str:
    """Which of several equal lines leads, or which line leads overall when groups differ, is no news."""
    winners = sorted(verdict.lines) if verdict.status in WON else []
    groups = [(group.context, sorted(group.lines)) for group in verdict.groups]
    state = f"{verdict.status} {xxh3_64_hexdigest(orjson.dumps([winners, groups]))}"
    # A guardrail that is harmed, or that settles, changes what to do.
    doubts = [f"harms {name}" for name in harms] + ["unsettled"] * bool(verdict.unsettled)
    return ", ".join([state if verdict.status in DECIDED else "undecided", *doubts])


def _fit(sentence: str) -> str:
    sentence = printable(sentence)
    return sentence if len(sentence) <= _SENTENCE_CHARACTERS else f"{sentence[: _SENTENCE_CHARACTERS - 1]}…"
