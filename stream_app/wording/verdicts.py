"""A weights record in words. The page, the terminal and notifications all say what is written here.

The model decides every verdict. Nothing here judges a chance or an interval for itself.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from stream_app.settings.pool import OTHER
from stream_app.snapshots import Lift, Verdict, Weights
from stream_app.times import DAY
from stream_app.wording.formatting import chance, counted, listed, percent, quoted, sentence, span
from stream_app.wording.marking import plain
from stream_app.wording.units import Unit, goal_unit, who_counts

Tone = Literal["bad", "good", "plain", "early"]
_BY_URGENCY: tuple[Tone, ...] = ("bad", "good", "plain", "early")
# A verdict outlasts a dip in its chance, which the table beside it would otherwise seem to deny.
_NARROWED = 0.8
_HELD_BACK = {
    "outliers": "It leads only because some very large rewards were cut down. Set `cap` to say how much of one counts, "
    "or `exclude` their days if they were mistakes.",
    "context": "Some visitors seem to prefer another line.",
    "maybe_lost": "It was logged less often than it was drawn, which could explain its lead. That may be chance.",
    "uncompared": "They ran at different times, for different `eligible` sets, or always beside the same other lines, "
    "and that could explain any difference. Waiting will not help until they are drawn at random.",
    "lost_impressions": "A line seems better than it is when those who leave at once are not logged. Mend the logging, "
    "and then `exclude` those days or reset the pool.",
}
_TRUST = {
    "foretells": "{signs} {have} foretold lasting use here.",
    "unrelated": "Lines that win {signs} keep little of that gain in the end, so early signs count for little here.",
    "misleads": "Lines that win {signs} have done worse in the end.",
    "unknown": "It is not known yet whether {signs} will foretell lasting use here.",
}


class Statement(NamedTuple):
    tone: Tone
    sentence: str
    note: str = ""
    """What else a careful reader should know. Backticks mark settings, and it quotes no copy."""

    def __str__(self) -> str:
        return f"{self.sentence} {self.note}".strip()


def statements(weights: Weights, first_results: str = "") -> list[Statement]:
    """One for each slot, after the shipped page if there is one. `first_results` says when those are due."""
    copy = _Copy(weights)
    shipped = [Statement("good", f"Shipped: everyone gets {copy.of(weights.ship)}.")] if weights.ship else []
    has_results = weights.observations or weights.settling
    if not weights.sd_reward and (losing := [verdict for verdict in weights.verdicts if verdict.losses]):
        return [*shipped, *(_on_slot(weights, verdict, copy) for verdict in losing)]
    if not has_results and not any(verdict.lines for verdict in weights.verdicts):
        return shipped or [Statement("early", f"Too early: {first_results or 'no window has run its length yet'}.")]
    if has_results and not weights.sd_reward:
        windows = counted(weights.observations + weights.settling, "window")
        return [*shipped, Statement("early", f"Too early: rewards have not varied in {windows}.")]
    contests = [verdict for verdict in weights.verdicts if verdict.reason != "no_rival"] or weights.verdicts[:1]
    found = [_on_slot(weights, verdict, copy) for verdict in contests]
    if found and first_results and not has_results:
        found[-1] = found[-1]._replace(note=sentence(first_results))
    return [*shipped, *found] or [Statement("early", "The verdict comes when this pool is next published.")]


def verdict_on(weights: Weights, first_results: str = "") -> Statement:
    """The one statement that matters most, for a list of pools."""
    found = statements(weights, first_results)
    return found[0] if weights.ship else min(found, key=lambda each: _BY_URGENCY.index(each.tone))


def slot_sentence(weights: Weights, verdict: Verdict) -> str:
    return str(_on_slot(weights, verdict, _Copy(weights)))


def lift_sentence(weights: Weights) -> str:
    """Nothing until the lift has a verdict."""
    lift = weights.lift
    if not lift.verdict:
        return ""
    unit, way = goal_unit(weights), "better" if lift.verdict == "gain" else "worse"
    size = f"{unit.change(abs(lift.difference or 0))[1:]} {unit.name}"
    size = f"{percent(abs(lift.relative))} {way} ({size})" if lift.relative else f"{size} {way}"
    return f"The pages shown have done about {size} than the holdout's."


def lift_figures(lift: Lift, unit: Unit) -> tuple[str, str] | None:
    """Its size, and its interval. They are relative where the baseline allows."""
    if isinstance(lift.relative, float) and lift.relative_interval:
        return relative(lift.relative), " to ".join(map(relative, lift.relative_interval))
    if lift.difference is not None and lift.interval:
        return f"{unit.change(lift.difference)} {unit.name}", unit.changes(lift.interval)
    return None


def relative(part: float) -> str:
    return f"{part:+z,.0%}"


def gain_sentence(weights: Weights) -> str:
    """What shipping the leaders would bring."""
    page, unit = weights.best_page, goal_unit(weights)
    if page is None or any(verdict.status == "by_context" for verdict in weights.verdicts):
        return ""
    if weights.verdicts and all(verdict.reason == "no_rival" for verdict in weights.verdicts):
        return ""
    leaders = "The best page" if has_winners(weights) else "The page that leads so far"
    if set(page.lines) == set(weights.holdout.control or ()):
        return f"{leaders} is the control page."
    return (
        f"{leaders} gives {unit.level(page.mean)}, against {unit.level(page.baseline_mean)} for "
        f"{baseline_name(page.baseline)}: {unit.change(page.difference)} {unit.name} "
        f"(90% interval {unit.changes(page.interval)})."
    )


def has_winners(weights: Weights) -> bool:
    """Whether some slot has its best lines, and no other could still do better with other lines."""
    statuses = {verdict.status for verdict in weights.verdicts if verdict.reason != "no_rival"}
    return "best" in statuses and statuses <= {"best", "equal"}


def may_ship(weights: Weights) -> bool:
    """Once any slot has a winner, unless one page for everyone would lose what contexts gain."""
    statuses = {verdict.status for verdict in weights.verdicts}
    return "best" in statuses and "by_context" not in statuses and not weights.ship


def baseline_name(baseline: str) -> str:
    return "the control page" if baseline == "control" else "a random page"


def measure_sentence(weights: Weights) -> str:
    if weights.measure is None:
        return ""
    who = f" Only new {who_counts(weights)}s count." if weights.audience == "new" else ""
    return f"Measures {weights.measure.description}.{who}"


def early_findings(weights: Weights) -> list[Statement]:
    """Each line that is bait, and then how far early signs can be trusted."""
    if weights.early is None:
        return []
    copy, is_sign_up = _Copy(weights), weights.early.first_sign == "sign_up"
    signs, have = ("sign-ups", "have") if is_sign_up else ("early activity", "has")
    ending = "they do not stay" if is_sign_up else "it does not last"
    if weights.measure and weights.measure.unit == "value":
        # People who spend little may well stay.
        ending = "they bring little value" if is_sign_up else "it brings little value"
    bait = [(line.id, line.early) for line in weights.lines if line.early and line.early.bait and not line.retired]
    found = [
        Statement("bad", f"{copy.of([name])} wins {signs} ({relative(early.first_sign)}), but {ending}.")
        for name, early in sorted(bait, key=lambda each: -each[1].first_sign)[:3]
    ]
    trust = weights.early.trust
    tones: dict[str, Tone] = {"foretells": "good", "unrelated": "plain", "misleads": "bad", "unknown": "early"}
    words = _TRUST[trust].format(signs=signs, have=have)
    if found and trust in ("foretells", "unknown"):
        return found if trust == "unknown" else [*found, Statement("good", f"Otherwise, {words}")]
    return [*found, Statement(tones[trust], sentence(words))]


def context_name(context: Mapping[str, str]) -> str:
    """A value that says little by itself, such as "true" or "3", is given with its variate."""
    return " / ".join(
        f"any other {variate}" if value == OTHER else value if _speaks_for_itself(value) else f"{variate} {value}"
        for variate, value in context.items()
    )


def metric_name(name: str) -> str:
    return "sign-ups" if name == "sign_up" else name


def _speaks_for_itself(value: str) -> bool:
    return len(value) > 3 and value[0].isalpha() and value.lower() not in ("true", "false", "none")


class _Copy:
    """Names lines by their text, with the id where two would otherwise read alike."""

    def __init__(self, weights: Weights) -> None:
        self._texts = {line.id: plain(line.text) for line in weights.lines if line.text}
        self._uses = Counter(" ".join(text.split())[:60] for text in self._texts.values())

    def of(self, lines: Iterable[str]) -> str:
        return listed([self._one(line) for line in lines])

    def _one(self, line: str) -> str:
        text = self._texts.get(line, line)
        return f"{quoted(text)} ({line})" if self._uses[" ".join(text.split())[:60]] > 1 else quoted(text)


def _on_slot(weights: Weights, verdict: Verdict, copy: _Copy) -> Statement:
    tone, claim = _claim(verdict, copy)
    if verdict.status in ("best", "by_context") and (objections := list(_objections(weights, verdict, copy))):
        tone, claim = "bad", f"{claim}, but {' and '.join(objections)}"
    return Statement(tone, f"{claim}.", " ".join(_notes(verdict)))


def _claim(verdict: Verdict, copy: _Copy) -> tuple[Tone, str]:
    slot, count, leaders = verdict.slot, len(verdict.lines), copy.of(verdict.lines)
    place = f" for {slot}" if slot else ""
    title = f"best {count} lines{place}" if count > 1 else f"best {slot or 'line'}"
    are, lead = ("are", "lead") if count > 1 else ("is", "leads")
    if verdict.status == "best":
        return "good", f"{leaders} {are} the {title}"
    if verdict.status == "by_context":
        return "good", f"The {title} {'depend' if count > 1 else 'depends'} on {_by_context(verdict, copy)}"
    if verdict.status == "equal":
        return "plain", f"The lines{place} do about equally well, so choose the one you like"
    if verdict.losses:
        missing = copy.of(loss.line for loss in verdict.losses)
        return "bad", f"No verdict{place}: some impressions of {missing} are missing"
    if verdict.reason == "uncompared":
        return "plain", f"No verdict{place}: the lines have not been tried against each other"
    if verdict.reason == "no_rival":
        return "plain", "There is nothing to compare: no slot has more live lines than it shows"
    if verdict.reason == "plain" and count:
        return "plain", f"{leaders} {lead}{place}, but the plain model cannot say how sure that is"
    if verdict.reason == "early":
        return "early", f"Early signs favour {leaders}{place}, but that is not a result yet"
    if verdict.status == "leaning":
        return "plain", f"{leaders} {lead}{place}, but that is not proved yet"
    return "early", f"Too early to name the {title}"


def _by_context(verdict: Verdict, copy: _Copy) -> str:
    contexts: dict[tuple[str, ...], list[str]] = {}
    for group in verdict.groups:
        contexts.setdefault(tuple(sorted(group.lines)), []).append(context_name(group.context))
    winners = [f"{copy.of(lines)} for {listed(names, 4)}" for lines, names in contexts.items()]
    variates = listed(list(dict.fromkeys(name for group in verdict.groups for name in group.context)))
    more = [f"and others for {counted(len(winners) - 4, 'more group')}"] if len(winners) > 4 else []
    return f"{variates}: {'; '.join(winners[:4] + more)}"


def _objections(weights: Weights, verdict: Verdict, copy: _Copy) -> Iterator[str]:
    is_one = verdict.status == "best" and len(verdict.lines) == 1
    if verdict.harms:
        others = "the control page" if weights.holdout.control else "the other lines"
        metrics = listed(list(map(metric_name, verdict.harms)))
        yield f"{'it is' if is_one else 'they are'} surely worse on {metrics} than {others}"
    if verdict.kept_off and not weights.ship:
        pins = [line.id for line in weights.lines if line.pinned and line.slot == verdict.slot]
        pins = [line for line in pins if line not in verdict.lines] or pins
        yield f"the pin on {copy.of(pins)} keeps {'it' if is_one else copy.of(verdict.kept_off)} off the page"


def _notes(verdict: Verdict) -> Iterator[str]:
    is_open = verdict.status in ("leaning", "too_early")
    if verdict.status == "by_context":
        yield "The sampler gives each its own, so shipping one line to everyone would lose."
    elif verdict.reason in _HELD_BACK:
        yield _HELD_BACK[verdict.reason]
    elif is_open and verdict.chance and not verdict.reason:
        leader = "the leading lines are" if len(verdict.lines) > 1 else "the leader is"
        among = " of those tried" if verdict.untried else ""
        yield f"The chance that {leader} the best{among} is {chance(verdict.chance)}."
    elif verdict.status == "best" and verdict.chance is not None and verdict.chance < _NARROWED:
        yield f"The lead has narrowed since it was proved: its chance is now {chance(verdict.chance)}."
    if is_open and verdict.days_left is not None:
        yield f"If the lead is as it seems, a verdict takes about {_wait(verdict.days_left)} more."
    if count := len(verdict.challengers):
        yield f"{counted(count, 'line')} joined since, and may still do better."
    if verdict.chance is not None and (count := len(verdict.untried)):
        yield f"{counted(count, 'line')} {'is' if count == 1 else 'are'} not yet tried."


def _wait(days: int) -> str:
    """No more exactly than it is known."""
    if days < 14:
        return span(max(days, 1) * DAY)
    return counted(round(days / 7), "week") if days < 70 else counted(round(days / 30), "month")
