"""The records that a pool publishes, each declared once. docs/reference/snapshots.md describes them.

`python -m tests.test_schemas` writes their JSON Schemas to docs/schemas.
A key that a record may lack has a default. `UNSET`, which is falsy, stands for a missing key that can also be null.
"""

from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType, field

from stream_app.errors import InputError

SCHEMA, WEIGHTS_SCHEMA = 1, 2
# This much of each slot is shared evenly, so that every live line keeps some chance.
UNIFORM_SHARE = 0.005

Count = Annotated[int, Meta(ge=0)]
Chance = Annotated[float, Meta(ge=0, le=1)]
Interval = Annotated[list[float], Meta(min_length=2, max_length=2, description="The bounds of a 90% interval.")]
Places = Annotated[list[Count], Meta(description="Places in the record's `lines`, from 0.")]
Period = Annotated[list[str | None], Meta(min_length=2, max_length=2)]
Status = Literal["too_early", "leaning", "better", "best", "equal", "by_context"]
Reason = Literal[
    "no_rival",
    "plain",
    "outliers",
    "context",
    "early",
    "uncompared",
    "lost_impressions",
    "maybe_lost",
    "week",
    "doubted",
    "fading",
    "cached",
    "propensities",
]


def about(description: str) -> Meta:
    return Meta(description=description)


class Envelope(Struct, kw_only=True):
    """What every record of a pool begins with. Readers should ignore keys that they do not know."""

    kind: str
    schema: Annotated[Literal[1, 2], about("The version of this format. Refuse a higher one.")]
    pool: str
    version: Annotated[Count, about("Keep the highest.")]
    time: Annotated[str, about("The service's clock at the pool's last change, in ISO 8601.")]


class Effect(Struct):
    """What a line adds to a metric, against the mean of its slot's live lines."""

    weight: float
    interval: Interval | None


class LineEarly(Struct):
    """What open windows suggest of a line. Effects are relative: 0.12 is 12% above the slot's mean."""

    weight: float
    interval: Interval
    first_sign: Annotated[float, about("Its effect on the first sign of life.")]
    bait: Annotated[bool, about("It wins first signs, and closed windows show that the reward does not follow.")]
    active: Annotated[list[float | None], about("For each span of `early.ages_ms`, the share active in a step of it.")]


class PoolEarly(Struct):
    """How far early signs can be trusted in this pool."""

    open: Annotated[Count, about("The running windows that it rests on.")]
    first_sign: Literal["sign_up", "activity"]
    trust: Literal["unknown", "foretells", "unrelated", "misleads"]
    step_ms: int
    ages_ms: Annotated[list[int], about("The bounds of the spans of a window's age.")]


class Line(Struct, kw_only=True, omit_defaults=True):
    """One line of copy. The plain model gives none of the keys from `interval` on."""

    id: str
    slot: str | None
    weight: Annotated[float, about("What it adds to the reward, against the mean of its slot's live lines.")]
    share: Annotated[float, about("The part of recent pages that had the line.")]
    shown: Annotated[Count, about("Closed windows that had the line: exact, since the start.")]
    text: str | None
    retired: bool
    pinned: bool
    text_digest: Annotated[str | None, about("Stands for a text that the settings no longer give.")] = None
    tried: Annotated[bool, about("False until enough windows count for it to be compared.")] = True
    interval: Annotated[Interval | UnsetType | None, about("Null until rewards have varied.")] = UNSET
    p_best: Annotated[Chance | None, about("That it is the best live line of its slot.")] = None
    p_picked: Annotated[Chance | None, about("That it is among the best `pick`. Only where that is above 1.")] = None
    mean: Annotated[float | None, about("The mean reward of pages that have it, other slots being as usual.")] = None
    mean_interval: Interval | None = None
    score: Annotated[float | None, about("How good the policy takes it to be.")] = None
    spread: Annotated[Annotated[float, Meta(ge=0)] | None, about("How unsure that is.")] = None
    least_share: Annotated[Chance, about("The policy gives it this share whatever its score.")] = 0.0
    early: LineEarly | None = None
    watch: Annotated[dict[str, Effect], about("By metric. One that has not varied is left out.")] = {}


class Slot(Struct):
    """A place on the page. A pool without slots has one, whose name is null."""

    name: str | None
    pick: Annotated[int, Meta(ge=1)]


class Segment(Struct):
    """The scores in one group of contexts."""

    values: Annotated[list[str], about("One for each of `variates`.")]
    score: Annotated[list[float], about("One for each of `lines`.")]
    spread: Annotated[list[float], about("One for each of `lines`.")]


class Segments(Struct):
    """Scores by context, for the policy."""

    chance: Annotated[Chance, about("That the lines do differ so.")]
    variates: list[str]
    lines: Places
    groups: list[Segment]


class ContextPolicy(Struct):
    """What takes the place of the policy's own lists in one group of contexts."""

    values: Annotated[list[str], about("One for each of `variates`.")]
    shares: Annotated[list[Chance], about("For visitors of this group.")]
    preferences: Annotated[list[float], about("For visitors of this group.")]


class Policy(Struct):
    """How often each line is to be drawn outside the holdout. Each list of numbers has one for each of `lines`."""

    shares: Annotated[list[Chance], about("The line's chance of being on a page, in whole millionths.")]
    preferences: Annotated[list[float], about("With `floors`, these give the shares where some are not eligible.")]
    floors: Annotated[list[Chance], about("What the line gets whatever its score, wherever it is eligible.")]
    variates: list[str] = []
    contexts: Annotated[list[ContextPolicy], about("The groups of contexts that have shares of their own.")] = []


class ContextFigures(Struct):
    """The lines in one group of contexts. Each list has an entry for each of `lines`."""

    context: dict[str, str]
    windows: Count
    mean_reward: float
    weight: list[float]
    interval: list[Interval]
    mean: list[float]


class ByContext(Struct):
    """Weights by context, for people. The contexts are divided in the way that the evidence favours most."""

    chance: Annotated[Chance, about("That the lines differ by context. Where it is low, the weights differ little.")]
    variates: list[str]
    lines: Places
    groups: list[ContextFigures]


class Holdout(Struct):
    """The visitors who are kept out of the sampling, to measure it against."""

    share: Annotated[Chance, about("As set.")]
    control: Annotated[list[str] | None, about("Null means uniform pages.")]
    observed: Annotated[float | None, about("The share of recent observations that were held out.")]
    observed_of: Annotated[Count, about("How many those recent observations are.")]


class PageLine(Struct):
    """A line as it was when its page was chosen."""

    id: str
    slot: str | None
    text: str | None


class Overall(Struct):
    """The visitors whom every pool holds out."""

    share: Chance
    page: Annotated[list[PageLine] | None, about("What they see in this pool. Null means uniform pages.")]
    at_random: Annotated[bool, about("They see uniform pages of those lines, and not all of them.")] = False


class Lift(Struct, kw_only=True, omit_defaults=True):
    """How much better the sampled pages did than the holdout's. The figures come once it is `measured`."""

    baseline: Literal["control", "uniform"]
    status: Literal["too_early", "measured"]
    observations: Annotated[Count, about("Outside the holdout.")]
    holdout_observations: Count
    verdict: Annotated[Literal["gain", "loss"] | UnsetType | None, about("Holds however often one looks.")] = UNSET
    baseline_reward: Annotated[float | None, about("The holdout's mean reward.")] = None
    difference: Annotated[float | None, about("How much more the others earned, per observation.")] = None
    interval: Interval | None = None
    relative: Annotated[float | UnsetType | None, about("Null unless the baseline is surely above zero.")] = UNSET
    relative_interval: Interval | UnsetType | None = UNSET


class Winners(Struct):
    """The best lines in one group of contexts."""

    context: dict[str, str]
    lines: list[str]


class Loss(Struct):
    """A line that was logged less often than it was drawn."""

    line: str
    share: Annotated[Chance, about("About how much of its impressions is missing, against the slot's other lines.")]
    since: Annotated[date, about("The first day of the run in which it shows most clearly.")]
    until: date


class Guardrail(Struct):
    """How the worst of a verdict's served or leading lines does on one guardrail."""

    metric: str
    status: Literal["harmed", "unsettled", "safe"]
    line: str
    against: Annotated[str, about("The line that it is compared with.")]
    mean: float | None
    against_mean: float | None


class Proof(Struct):
    """The comparison that decides a verdict's status."""

    line: str
    against: str
    difference: Annotated[float, about("How much more `line` has earned, per window.")]
    standard_error: float
    prior_sd: Annotated[float, about("The size of difference that the test expects.")]
    ratio: Annotated[float, about("How much likelier the evidence is if `line` is better than if it is not.")]
    needed: Annotated[float, about("The `ratio` that counts as proof.")]


class Verdict(Struct, kw_only=True, omit_defaults=True):
    """What can be said of one set of rivals. `better`, `best` and `by_context` hold however often one looks."""

    slot: str | None
    status: Status
    lines: Annotated[list[str], about("The `pick` winners, or else the leaders so far among the tried lines.")]
    chance: Annotated[Chance | None, about("That `lines` are the best of the tried lines.")] = None
    groups: Annotated[list[Winners], about("With `by_context`: each group whose winners are known.")] = []
    reason: Annotated[Reason | None, about("What keeps it from `best`, if not just too few windows.")] = None
    days_left: Annotated[Count | None, about("About how long until a verdict, if the lead is as it seems.")] = None
    untried: Annotated[list[str], about("Live lines that are not yet tried, and so left out.")] = []
    challengers: Annotated[list[str], about("Lines that joined after the verdict, and are not yet beaten.")] = []
    kept_off: Annotated[list[str], about("Winners that pinned lines keep off the page.")] = []
    harms: Annotated[list[str], about("Guardrails on which `lines` are surely worse.")] = []
    unsettled: Annotated[list[str], about("Guardrails on which they are neither so nor within `tolerance`.")] = []
    guardrails: list[Guardrail] = []
    among: Annotated[list[str], about("The rivals, where some of the slot's lines never compete.")] = []
    proof: Proof | None = None
    losses: Annotated[list[Loss], about("With the reason `lost_impressions`: the lines, the worst first.")] = []


class BestPage(Struct):
    """Each slot's leaders together, against the baseline: the control page, or else a uniform page."""

    lines: list[str]
    baseline: Literal["control", "uniform"]
    mean: float
    mean_interval: Interval
    baseline_mean: float
    difference: float
    interval: Interval
    relative: Annotated[float | None, about("Null unless the baseline is surely above zero.")]
    relative_interval: Interval | None


class Measure(Struct, kw_only=True):
    """What a number per window stands for."""

    reward: Literal["sum", "max", "count", "any", "active_days"]
    outcomes: Annotated[list[str] | None, about("The names that count. Null means all.")]
    after_ms: Count
    cap: float | None
    unit: Annotated[Literal["rate", "value", "outcomes", "active_days"], about("Per window. A rate is from 0 to 1.")]
    description: Annotated[str, about("The same in words.")]
    currency: Annotated[str | None, about("What a `value` is counted in, if it is money.")] = None


class Metric(Struct, kw_only=True):
    """A metric that is watched beside the goal."""

    measure: Measure
    better: Annotated[Literal["higher", "lower"] | None, about("If set, the metric is a guardrail.")]
    tolerance: Annotated[float | None, about("Of a guardrail: how much worse a safe line may be, as a share.")] = None
    since: Annotated[date | None, about("The first day whose windows count in it.")]
    windows: Count
    mean: float
    lift: Lift


class Traffic(Struct):
    """Up to 50 stretches of impression time, oldest first."""

    dates: Annotated[list[date], about("The first day of each.")]
    observations: list[Count]
    mean_reward: list[float]
    shares: Annotated[list[list[float]], about("A list for each of `lines`.")]


class RunningTraffic(Struct):
    """The windows that have not run their length, in up to 30 stretches of impression time, oldest first."""

    dates: Annotated[list[date], about("The first day of each.")]
    windows: list[Count]
    shares: Annotated[list[list[float]], about("A list for each of `lines`.")]


class Weights(Envelope, kw_only=True):
    """What one pool has learned. Readers should ignore keys that they do not know."""

    kind: Literal["weights"]
    model: Literal["adaptive", "plain"]
    observations: Annotated[Count, about("Closed windows: exact, since the start, excluded days included.")]
    settling: Annotated[Count, about("Windows that have run their length and wait out `grace`. They count too.")] = 0
    effective_observations: Annotated[float, about("What is left of both after fading or bleeding.")]
    rank: Annotated[Count, about("How many steps the latent solve may take.")]
    mean_reward: float
    sd_reward: Annotated[float, Meta(ge=0)]
    outliers: Annotated[Count | UnsetType, about("Adaptive only: rewards counted as the largest ordinary one.")] = UNSET
    uncompared: Annotated[Count, about("Windows left out of the weights, for too many `eligible` sets.")] = 0
    measure: Measure | None = None
    window_ms: Count = 0
    unit: Literal["person", "account"] = "person"
    audience: Literal["all", "new"] = "all"
    aim: Literal["earn", "decide"] = "earn"
    archived: bool = False
    phase: Annotated[Count, about("Counted from 1. All the figures are of this phase alone.")] = 1
    periods: Annotated[list[Period], about("From and until when it was in force. Null is an open end.")] = field(
        default_factory=lambda: [[None, None]]
    )
    salt: Annotated[Count, about("Samplers mix it into their hashes unless it is 0. Each phase has its own.")] = 0
    ship: Annotated[list[str] | None, about("The page that everyone gets, if one was shipped.")] = None
    uniform_share: Annotated[Chance, about("No line gets less than this times an even share.")] = UNIFORM_SHARE
    lines: list[Line]
    slots: Annotated[list[Slot], Meta(min_length=1)]
    policy: Annotated[Policy | UnsetType, about("Schema 1 has none.")] = UNSET
    verdicts: Annotated[list[Verdict], about("One for each of `slots`, or several with `among`.")] = []
    best_page: BestPage | None = None
    context: Annotated[dict[str, list[str]], about("Each variate's values. The last is always `other`.")]
    segments: Annotated[Segments | UnsetType | None, about("Null if the evidence is against a difference.")] = UNSET
    by_context: ByContext | None = None
    holdout: Holdout
    overall: Annotated[Overall | UnsetType | None, about("The holdout that all pools share, if any.")] = UNSET
    lift: Lift
    watch: Annotated[dict[str, Metric], about("By name. `sign_up` comes first.")] = {}
    early: PoolEarly | None = None
    excluded: Annotated[list[date], about("Days whose observations are left out.")]
    too_old_to_exclude: Annotated[list[date], about("Days that were listed too late, and still count.")]
    history: Traffic
    running: Annotated[RunningTraffic | None, about("Null without `learn_early`, or if there are none.")] = None

    def __post_init__(self) -> None:
        if (segments := self.segments) and not (
            all(line < len(self.lines) for line in segments.lines)
            and all(len(group.score) == len(group.spread) == len(segments.lines) for group in segments.groups)
            and all(variate in self.context for variate in segments.variates)
        ):
            raise ValueError("its `segments` do not fit its `lines` and `context`")
        if (policy := self.policy) and not (
            len(policy.shares) == len(policy.preferences) == len(policy.floors) == len(self.lines)
            and all(len(each.shares) == len(each.preferences) == len(self.lines) for each in policy.contexts)
            and all(variate in self.context for variate in policy.variates)
        ):
            raise ValueError("its `policy` does not fit its `lines` and `context`")


class LineHistory(Struct, kw_only=True):
    """One line, with an entry for each of `dates` in every list."""

    id: str
    slot: str | None
    windows: list[Count]
    reward: Annotated[list[float], about("The sum over those windows. Outliers count in full.")]
    watch: Annotated[dict[str, list[float | None]], about("Each metric's sum. Null before it was watched.")]
    weight: Annotated[list[float | None], about("As the windows up to the end of that stretch give it.")]
    interval: list[Interval | None]


class History(Envelope, kw_only=True):
    """One pool's results by day of impression and by line, oldest first. Old days are merged into longer stretches."""

    kind: Literal["history"]
    dates: Annotated[list[date], about("The first day of each stretch.")]
    days: Annotated[list[Count], about("How many days it spans.")]
    lines: list[LineHistory]


_Record = TypeVar("_Record", bound=Envelope)


class _Head(Struct):
    kind: object = None
    schema: object = None


def read_weights(record: Mapping[str, Any] | bytes) -> Weights:
    return read_published(record, Weights, "weights")


def read_history(record: Mapping[str, Any] | bytes) -> History:
    return read_published(record, History, "history")


def read_published(record: Mapping[str, Any] | bytes, struct: type[_Record], kind: str) -> _Record:
    """From a parsed record, or from its JSON."""
    parse: Any = msgspec.json.decode if isinstance(record, bytes) else msgspec.convert
    try:
        found: _Record = parse(record, type=struct)
        return found
    except msgspec.DecodeError as error:
        fault = error
    try:
        head = parse(record, type=_Head)
    except msgspec.DecodeError:
        head = _Head()
    if head.kind != kind:
        raise InputError(f'this is not a pool\'s {kind} record, which has "kind": "{kind}"')
    if head.schema not in (SCHEMA, WEIGHTS_SCHEMA):
        raise InputError(
            f"the {kind} record has schema {head.schema!r}, and this release reads {WEIGHTS_SCHEMA}; upgrade stream-app"
        )
    raise InputError(f"the {kind} record is damaged: {fault}")
