"""The policy record: all that a sampler needs of a snapshot, and no weight. docs/reference/policy.md describes it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from msgspec import UNSET, Meta, Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest, xxh32_hexdigest

from stream_app.policy.hashing import OVERALL_SEED
from stream_app.policy.shares import WHOLE, millionths
from stream_app.policy.steering import even_shares, policy_of, shares_of_page
from stream_app.snapshots import (
    Chance,
    ContextPolicy,
    Count,
    Envelope,
    Line,
    Overall,
    Policy,
    Slot,
    Weights,
    about,
    read_published,
    read_weights,
)
from stream_app.times import DAY

_WINDOW_IF_UNSTATED = 14 * DAY
# No pool has this salt, so a token of the one policy means nothing to the other.
_OVERALL_SALT = 2**64 - 1
_Value = TypeVar("_Value")


class PolicyLine(Struct):
    """A line that a page may have."""

    id: str
    slot: str | None
    text: str | None
    code: Annotated[str, Meta(pattern="^[0-9a-f]{8}$"), about("Stands for the line in hashes and in tokens.")]
    fixed: Annotated[bool, about("It is pinned or shipped, so it takes the place of a kept line.")]


class Variate(Struct):
    """Something about a visitor by which the shares differ."""

    name: str
    values: Annotated[list[str], about("The last is `other`.")]


class PolicyRecord(Envelope, kw_only=True):
    """How often to draw each of a pool's lines. Readers should ignore keys that they do not know."""

    kind: Literal["policy"]
    seed: Annotated[int, Meta(ge=0, lt=2**32), about("Differs between pools, and after a reset.")]
    window_ms: Annotated[Count, about("How long a page is kept.")]
    ship: Annotated[bool, about("A page was shipped, so a token holds nobody out.")]
    slots: Annotated[list[str], about("Empty if the pool has no slots.")]
    lines: list[PolicyLine]
    shares: Annotated[list[Chance], about("The chance of each of `lines` to be on a page, in whole millionths.")]
    floors: Annotated[list[Chance], about("Where some lines are not eligible: the least share of each other one.")]
    preferences: Annotated[list[float], about("What the floors leave then goes by the exponential of these.")]
    holdout: Annotated[Chance, about("The share of visitors who are held out.")]
    holdout_shares: Annotated[list[Chance], about("`shares` for them.")]
    variates: list[Variate]
    contexts: Annotated[list[ContextPolicy], about("Those that have shares and preferences of their own.")]
    overall: Annotated["PolicyRecord | None", about("Whoever this one holds out is drawn for by it instead.")] = None

    def __post_init__(self) -> None:
        columns = [self.shares, self.floors, self.preferences, self.holdout_shares]
        columns += [column for each in self.contexts for column in (each.shares, each.preferences)]
        if any(len(column) != len(self.lines) for column in columns):
            raise ValueError("its shares do not fit its `lines`")
        for shares in (self.shares, self.holdout_shares, *(each.shares for each in self.contexts)):
            if sum(millionths(shares)) % WHOLE:
                raise ValueError("its shares do not add up to whole places")


def read_policy(record: Mapping[str, Any]) -> PolicyRecord:
    """From a policy record, or from a weights record of any schema."""
    if isinstance(record, Mapping) and record.get("kind") == "policy":
        return read_published(record, PolicyRecord, "policy")
    weights = read_weights(record)
    policy = _own_policy(weights)
    policy.overall = _overall_policy(weights, weights.overall) if weights.overall else None
    return policy


def _overall_policy(weights: Weights, overall: Overall) -> PolicyRecord:
    """That of the same pool with this page as its control, whatever has since been retired, pinned or shipped."""
    page = {line.id: line for line in overall.page or ()}
    blank = Line(id="", slot=None, weight=0, share=0, shown=0, text=None, retired=False, pinned=False)
    lines = [replace(blank, id=line.id, slot=line.slot, text=line.text) for line in page.values()]
    lines += [replace(line, pinned=False) for line in weights.lines if line.id not in page]
    slots = {line.slot: Slot(line.slot, 1) for line in page.values()} | {slot.name: slot for slot in weights.slots}
    holdout, nothing = replace(weights.holdout, share=overall.share, control=[*page] or None), [0.0] * len(lines)
    first = replace(
        weights,
        lines=lines,
        slots=[*slots.values()],
        holdout=holdout,
        policy=Policy(nothing, nothing, nothing),
        ship=None,
        segments=None,
        salt=_OVERALL_SALT,
    )
    policy = _own_policy(first)
    if page and overall.at_random:
        even = (even_shares(replace(first, lines=lines[: len(page)], policy=UNSET))[0] / WHOLE).tolist()
        policy.holdout_shares = even + [0.0] * (len(policy.lines) - len(page))
    # As with a shipped page, no token decides who is held out.
    return replace(policy, seed=OVERALL_SEED, ship=True, shares=policy.holdout_shares)


def _own_policy(weights: Weights) -> PolicyRecord:
    # Schema 1 left the policy to the sampler.
    policy = weights.policy or policy_of(weights)
    seed, control = xxh3_64_intdigest(weights.pool.encode(), weights.salt), weights.holdout.control
    slots, known = {slot.name for slot in weights.slots}, {line.id for line in weights.lines}
    live = [at for at, line in enumerate(weights.lines) if not line.retired and line.slot in slots]
    # A pool that discovers its lines may not have seen those that its settings name.
    unseen = [line for line in dict.fromkeys([*(control or ()), *(weights.ship or ())]) if line not in known]

    def of_live(column: list[_Value]) -> list[_Value]:
        return [column[at] for at in live]

    def listed(column: list[float], page: list[str] | None = None) -> list[float]:
        return of_live(column) + [float(line in (page or ())) for line in unseen]

    fixed = set(weights.ship or (line.id for line in weights.lines if line.pinned))
    lines = [(line.id, line.slot, line.text) for line in of_live(weights.lines)]
    lines += [(line, None, None) for line in unseen]
    held_out = shares_of_page(weights.lines, control) if control else (even_shares(weights)[0] / WHOLE).tolist()
    return PolicyRecord(
        kind="policy",
        schema=2,
        pool=weights.pool,
        version=weights.version,
        time=weights.time,
        seed=seed >> 32,
        window_ms=weights.window_ms or _WINDOW_IF_UNSTATED,
        ship=bool(weights.ship),
        slots=[slot.name for slot in weights.slots if slot.name is not None],
        lines=[
            PolicyLine(line, slot, text, xxh32_hexdigest(f"{seed} {line}".encode()), line in fixed)
            for line, slot, text in lines
        ],
        shares=listed(policy.shares, weights.ship),
        floors=listed(policy.floors),
        preferences=listed(policy.preferences),
        holdout=0 if weights.ship else weights.holdout.share,
        holdout_shares=listed(held_out, control),
        variates=[Variate(name, weights.context[name]) for name in policy.variates],
        contexts=[
            ContextPolicy(each.values, listed(each.shares), listed(each.preferences)) for each in policy.contexts
        ],
    )
