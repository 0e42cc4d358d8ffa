"""A weights record in words. The page, the terminal and notifications all say what is written here.

The model decides every verdict. Nothing here judges a chance or an interval for itself.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from stream_app.settings.pool import OTHER
from stream_app.snapshots import Guardrail, Verdict, Weights
from stream_app.wording.formatting import chance, counted, isolated, listed, quoted, relative, sentence, span
from stream_app.wording.marking import plain
from stream_app.wording.units import metric_unit, who_counts

Tone = Literal["bad", "good", "plain", "early"]
WON = ("better", "best")
DECIDED = (*WON, "by_context", "equal")
FAULTS = ("lost_impressions", "cached", "propensities")
_BY_URGENCY: tuple[Tone, ...] = ("bad", "good", "plain", "early")
# Beyond these, the chance in the table seems to deny the verdict above it, which therefore explains it.
_NARROWED, _ALL_BUT_SURE = 0.8, 0.95
_REASONS = {
    "outliers": "It leads only because some very large rewards were cut down.",
    "context": "Some visitors seem to prefer another line.",
    "maybe_lost": "It was logged less often than it was drawn, which could explain its lead. That may be chance.",
    "lost_impressions": "A line seems better than it is when those who leave at once are not logged.",
    "uncompared": "They ran at different times or in different company, which could explain any difference.",
    "week": "The visitors who are counted did not come on every day of the week, and weekends often differ.",
    "doubted": "Its lead was proved, but the present figures favour it less, as when a promising line has joined.",
    "fading": "The lead was larger at first than lately, as when a novelty wears off.",
}
NO_VERDICT = {
    "uncompared": "the lines have not been tried against each other",
    "cached": "many visitors seem to get one cached page",
    "propensities": "most impressions give impossible odds for their lines",
    "no_rival": "there are no more live lines than the page shows",
}
_TRUST: dict[str, tuple[Tone, str]] = {
    "foretells": ("good", "{signs} {have} foretold lasting use here"),
    "unrelated": ("plain", "lines that win {signs} keep little of that gain, so early signs count for little here"),
    "misleads": ("bad", "lines that win {signs} have done worse in the end"),
    "unknown": ("early", "it is not known yet whether {signs} will foretell lasting use here"),
}


class Statement(NamedTuple):
    tone: Tone
    sentence: str
    note: str = ""
    """What else a careful reader should know. Backticks mark settings, and it quotes no copy."""

    def __str__(self) -> str:
        return f"{self.sentence} {self.note}".strip()


def statements(weights: Weights) -> list[Statement]:
    """One for each set of rivals, after the shipped page if there is one."""
    shipped = [Statement("good", f"Shipped: everyone gets {named(weights, weights.ship)}.")] if weights.ship else []
    told = [each for each in contests(weights) if weights.sd_reward or each.reason in ("early", *FAULTS)]
    if told:
        return [*shipped, *(statement_on(weights, verdict) for verdict in told)]
    who, count = who_counts(weights), weights.observations + weights.settling
    why = f"no {who} " + ("was counted" if is_over(weights) else f"has had the full {span(weights.window_ms)} to act")
    if count:
        why = f"{'results have not varied' if weights.mean_reward else 'nobody has converted'} in {counted(count, who)}"
    return [*shipped, Statement("early", f"{'No verdict' if is_over(weights) else 'Too early'}: {why}.")]


def verdict_on(weights: Weights) -> Statement:
    """What matters most, for a list of pools."""
    found = statements(weights)
    worst = min(found, key=lambda each: _BY_URGENCY.index(each.tone))
    return worst._replace(sentence=f"Shipped. {worst.sentence}") if weights.ship and worst is not found[0] else worst


def statement_on(weights: Weights, verdict: Verdict) -> Statement:
    tone, claim = _claim(weights, verdict)
    if objections := list(_objections(weights, verdict)):
        tone = "bad" if harms_of(weights, verdict) or verdict.kept_off else "plain"
        claim += f"{', but ' if verdict.status in DECIDED else ', and '}{', and '.join(objections)}"
    return Statement(tone, f"{claim}.", " ".join(_notes(verdict, is_over(weights))))


def contests(weights: Weights) -> list[Verdict]:
    return [verdict for verdict in weights.verdicts if verdict.reason != "no_rival"] or weights.verdicts[:1]


def has_results(weights: Weights) -> bool:
    return weights.observations + weights.settling > 0


def is_over(weights: Weights) -> bool:
    return bool(weights.ship or weights.archived)


def has_fault(weights: Weights) -> bool:
    """In drawing or logging, which biases any gain."""
    return any(verdict.reason in FAULTS for verdict in weights.verdicts)


def harms_of(weights: Weights, verdict: Verdict) -> list[Guardrail]:
    """Those by lines that are served. Shipping ends the harm of any line that has not won."""
    found = [each for each in verdict.guardrails if each.status == "harmed"]
    # A record of schema 1 names only the metric.
    found = found or [Guardrail(x, "harmed", line, "", None, None) for x in verdict.harms for line in verdict.lines]
    is_ending = verdict.status in WON or weights.ship
    return [each for each in found if not is_ending or each.line in (*verdict.lines, *(weights.ship or ()))]


def purpose(weights: Weights) -> str:
    """What the pool tests, and by what measure."""
    live = Counter(line.slot for line in weights.lines if not line.retired)
    slots = [counted(count, "line") + (f" for {isolated(slot)}" if slot else "") for slot, count in live.items()]
    said = [f"{'Tested' if is_over(weights) else 'Tests'} {listed(slots, 4)}."] if slots else []
    said += [f"Measures {weights.measure.description}."] if weights.measure else []
    said += [f"Only new {who_counts(weights)}s count."] if weights.audience == "new" else []
    return " ".join(said)


def early_findings(weights: Weights) -> list[Statement]:
    """Each line that is bait, and then how far early signs can be trusted."""
    if weights.early is None:
        return []
    is_sign_up = weights.early.first_sign == "sign_up"
    signs, have = ("sign-ups", "have") if is_sign_up else ("early activity", "has")
    ending = "they do not stay" if is_sign_up else "it does not last"
    if weights.measure and weights.measure.unit == "value":
        # People who spend little may well stay.
        ending = "they bring little value" if is_sign_up else "it brings little value"
    bait = [(line.id, line.early) for line in weights.lines if line.early and line.early.bait and not line.retired]
    found = [
        Statement("bad", f"{named(weights, [name])} wins {signs} ({relative(early.first_sign)}), but {ending}.")
        for name, early in sorted(bait, key=lambda each: -each[1].first_sign)[:3]
    ]
    tone, words = _TRUST[weights.early.trust]
    trust = sentence("otherwise, " * bool(found and tone == "good") + words.format(signs=signs, have=have))
    return found if tone == "early" and (found or is_over(weights)) else [*found, Statement(tone, trust)]


def context_name(context: Mapping[str, str]) -> str:
    """A value that says little by itself, such as "true" or "3", is given with its variate."""
    return " / ".join(
        f"any other {variate}" if value == OTHER else value if _speaks_for_itself(value) else f"{variate} {value}"
        for variate, value in context.items()
    )


def named(weights: Weights, lines: Iterable[str], most: int = 6) -> str:
    """By their text, with the id where two would otherwise read alike."""
    words = {line.id: quoted(plain(line.text)) for line in weights.lines if line.text}
    uses = Counter(words.values())
    return listed([quoted(x) if x not in words else words[x] + f" ({x})" * (uses[words[x]] > 1) for x in lines], most)


def _speaks_for_itself(value: str) -> bool:
    return len(value) > 3 and value[0].isalpha() and value.lower() not in ("true", "false", "none")


def _claim(weights: Weights, verdict: Verdict) -> tuple[Tone, str]:
    slot, count, leaders = verdict.slot, len(verdict.lines), named(weights, verdict.lines)
    is_named = verdict.status in ("best", "leaning")
    rivals = named(weights, [line for line in verdict.among if not (is_named and line in verdict.lines)], 3)
    among = f" {'against' if is_named else 'among'} {rivals}" if rivals and verdict.status != "better" else ""
    place, yet = (f" for {slot}" if slot else "") + among, "" if is_over(weights) else " yet"
    title = f"best {count} lines{place}" if count > 1 else f"best {slot or 'line'}{among}"
    are, lead = ("are", "lead") if count > 1 else ("is", "leads")
    if verdict.status == "best":
        return "good", f"{leaders} {are} the {title}"
    if verdict.status == "better":
        return "good", f"{leaders} {are} better than the control{place}"
    if verdict.status == "by_context":
        return "good", f"The {title} {'depend' if count > 1 else 'depends'} on {_by_context(weights, verdict)}"
    if verdict.status == "equal":
        return "plain", f"The lines{place} do about equally well"
    if verdict.losses:
        missing = named(weights, (loss.line for loss in verdict.losses))
        return "bad", f"No verdict{place}: some impressions of {missing} are missing"
    if verdict.reason in NO_VERDICT:
        return "bad" if verdict.reason in FAULTS else "plain", f"No verdict{place}: {NO_VERDICT[verdict.reason]}"
    if not count and has_results(weights) and not any(x.share or x.shown for x in weights.lines if x.slot == slot):
        return "plain", f"No verdict{place}: no impression with its lines has been counted"
    if verdict.reason == "plain" and count:
        return "plain", f"{leaders} {lead}{place}, but the plain model cannot say how sure that is"
    if verdict.reason == "early":
        return "early", f"Early signs favour {leaders}{place}, but that is not a result{yet}"
    if verdict.status == "leaning":
        return "plain", f"{leaders} {lead}{place}, but that is not proved{yet}"
    return "early", f"Too early to name the {title}" if yet else f"The test ended without finding the {title}"


def _by_context(weights: Weights, verdict: Verdict) -> str:
    contexts: dict[tuple[str, ...], list[str]] = {}
    for group in verdict.groups:
        contexts.setdefault(tuple(sorted(group.lines)), []).append(context_name(group.context))
    winners = [f"{named(weights, lines)} for {listed(names, 4)}" for lines, names in contexts.items()]
    variates = listed(list(dict.fromkeys(name for group in verdict.groups for name in group.context)))
    more = [f"and others for {counted(len(winners) - 4, 'more group')}"] if len(winners) > 4 else []
    return f"{variates}: {'; '.join(winners[:4] + more)}"


def _objections(weights: Weights, verdict: Verdict) -> Iterator[str]:
    sole = verdict.lines if verdict.status in (*WON, "leaning") and len(verdict.lines) == 1 else None
    unsettled = [each for each in verdict.guardrails if each.status == "unsettled" and verdict.status in DECIDED]
    for guard in harms_of(weights, verdict) + unsettled:
        who = "it" if [guard.line] == sole else named(weights, [guard.line])
        said = f"{who} is {'surely worse' if guard.status == 'harmed' else 'not shown to be safe'} on {guard.metric}"
        if guard.mean is not None and guard.against_mean is not None and guard.metric in weights.watch:
            level, other = metric_unit(weights, guard.metric).level, named(weights, [guard.against])
            said += f": {level(guard.mean)} against {level(guard.against_mean)} for {other}"
        yield said
    if verdict.kept_off and not is_over(weights):
        pins = [line.id for line in weights.lines if line.pinned and line.slot == verdict.slot]
        pins = [line for line in pins if line not in verdict.lines] or pins
        kept_off = "it" if sole else named(weights, verdict.kept_off)
        yield f"the pin on {named(weights, pins)} keeps {kept_off} off the page"


def _notes(verdict: Verdict, is_over: bool) -> Iterator[str]:
    odds, leader = verdict.chance, "the leading lines are" if len(verdict.lines) > 1 else "the leader is"
    if verdict.reason in _REASONS:
        yield _REASONS[verdict.reason]
    if verdict.status == "better":
        yield "Another line may be as good, or better still."
    elif verdict.status == "best" and odds is not None and odds < _NARROWED:
        yield f"The lead has narrowed since it was proved: its chance is now {chance(odds)}."
    elif verdict.status == "equal" and odds and odds > _ALL_BUT_SURE:
        yield f"Most likely {leader} ahead, but by too little to matter."
    elif verdict.status not in DECIDED and odds and verdict.reason in (None, "fading"):
        yield f"The chance that {leader} the best{' of those tried' * bool(verdict.untried)} is {chance(odds)}."
        if odds > _ALL_BUT_SURE:
            yield "That is not proof, since a chance that is looked at every day can get that high by luck."
        if odds > _ALL_BUT_SURE and (proof := verdict.proof) and proof.ratio < proof.needed:
            yield f"The evidence is {proof.ratio:,.1f} to 1, and proof takes {proof.needed:,.0f} to 1."
    if not is_over and (count := len(verdict.challengers)):
        yield f"{counted(count, 'line')} joined since, and may still do better."
    if not is_over and odds is not None and (count := len(verdict.untried)):
        yield f"{counted(count, 'line')} {'is' if count == 1 else 'are'} not yet tried."
