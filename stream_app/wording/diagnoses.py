"""What to say of each mistake in a set-up. The live service and `check` find the facts in their own ways."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from stream_app import limits
from stream_app.wording.formatting import counted, listed, percent, quoted, span

EXAMPLES = {
    "impression": '{"type":"impression","time":"2026-03-04T10:00:00Z","pool":"landing","visitor":"v1","lines":["h2"]}',
    "link": '{"type":"link","time":"2026-03-04T10:05:00Z","visitor":"v1","user":"u9"}',
    "outcome": '{"type":"outcome","time":"2026-03-11T08:30:00Z","user":"u9","name":"report_saved"}',
}
# By the start of a rejection's reason.
_REMEDIES = {
    "no pool": "Give each impression a `pool`. In a vendor's events, `events.pool` names the property that holds it.",
    "no lines": "Give each impression its `lines`. In a vendor's events, `events.lines` names the property.",
    "no visitor,": "Give each impression a `visitor`: the id of the browser, and never a word such as undefined.",
    "no visitor or user": "Give each outcome a `visitor` or a `user`, and never a word such as undefined.",
    "a link needs": "Give each link both a `visitor` and a `user`.",
    "no valid time": "Give each event a `time`, in ISO 8601 or as epoch seconds or milliseconds.",
    "dated over a day ahead": "Check the sender's clock, and the unit of its `time`.",
    "no type": "Give each event a `type`. If these are a vendor's events, name their `format`.",
    "a pool that is not": "Have the page log the name of a declared pool, or declare this one.",
    "a line such as": "The page logs a line's id before it has one. Log the impression once the page is drawn.",
    "a line that its pool": "Have the page log each line's id as it is declared, or add the line to its pool.",
}

_BOTH_CURES = "Mend the name that is sent, or write it in `{}` exactly as it is sent. Until then, it does not count."


class Diagnosis(NamedTuple):
    name: str
    """The same for every case of one kind."""
    title: str
    detail: str
    """The cause. It may quote names from events."""
    advice: str
    """Our own words only, in which backticks mark code."""
    example: str = ""
    """An event or a setting as it should be."""
    level: Literal["warning", "notice", "past"] = "warning"
    """A notice may have an innocent cause, or is not sure yet. Neither it nor what is past calls anyone."""
    pool: str = ""
    """Empty if it concerns the whole service."""

    @property
    def heading(self) -> str:
        return f"{self.pool}: {self.title}" if self.pool else self.title

    def __str__(self) -> str:
        return f"{self.detail} {self.advice}" + (f" For example: {self.example}" if self.example else "")


def misspelling_of(wanted: str, seen: Iterable[str]) -> str | None:
    """The first name that differs from `wanted` only in case, punctuation or one slip of the keyboard."""
    plain = _letters(wanted)
    for name in seen:
        other = _letters(name)
        if name == wanted or not other or abs(len(other) - len(plain)) > 1:
            continue
        shared = sum(block.size for block in SequenceMatcher(None, plain, other).get_matching_blocks())
        # Short or numbered names, such as "tab1" and "tab2", differ by one letter on purpose.
        may_slip = (len(plain) > 4 or sorted(plain) == sorted(other)) and re.sub(r"\d", "", plain) != re.sub(
            r"\d", "", other
        )
        if other == plain or (may_slip and shared >= max(len(plain), len(other)) - 1):
            return name
    return None


def rejected_records(reason: str, count: int, kind: str = "impression") -> Diagnosis:
    remedy = next((remedy for start, remedy in _REMEDIES.items() if reason.startswith(start)), "")
    return Diagnosis(
        "rejections",
        "Records are being rejected",
        f"{counted(count, 'record')} could not be used. The commonest reason: {reason}.",
        f"{remedy} `stream-app check` shows which records they are.".strip(),
        EXAMPLES.get(kind, EXAMPLES["impression"]) if remedy else "",
    )


def junk_propensities(impressions: int) -> Diagnosis:
    return Diagnosis(
        "rejections",
        "Propensities cannot be used",
        f"{counted(impressions, 'impression')} had propensities that are not one number up to 1 for each line.",
        "Log `propensities` just as the sampler gives them, in the order of `lines`.",
    )


def mistyped_pool(seen: str, declared: str, impressions: int) -> Diagnosis:
    return Diagnosis(
        "no_impressions",
        "A pool's name looks mistyped",
        f"{quoted(seen)} is not declared and has {counted(impressions, 'impression')}, while {quoted(declared)} is "
        "declared and gets hardly any.",
        "Mend the `pool` that the page logs, or declare the pool under that name. Until then, no setting applies.",
        f'"pool": "{declared}"',
    )


def no_impressions(wanted: Sequence[str], seen: Mapping[str, int], setting: str = "events.impression") -> Diagnosis:
    """`seen` counts the other events by name. Native events have no `setting`, and are known by their type."""
    advice = (
        f"Mend its name, or set `{setting}` to the name that the page sends."
        if setting
        else "Give it the `type` impression."
    )
    return Diagnosis(
        "no_impressions",
        "No event is an impression",
        _not_among(wanted, seen, "is named" if setting else "has the type"),
        f"The page must log an event when it shows the copy. {advice}",
        "" if setting else EXAMPLES["impression"],
    )


def wrong_format(seen_type: str) -> Diagnosis:
    return Diagnosis(
        "no_impressions",
        "No event is an impression",
        f"Events of the type {quoted(seen_type)} look like Segment's or RudderStack's, but are read as native ones.",
        "Name their `format`, in the address that they are posted to or in their `[[sources]]` table.",
        "/events?format=segment",
    )


def wrong_outcome_names(setting: str, wanted: Sequence[str], seen: Mapping[str, int]) -> Diagnosis:
    """`setting` is "events.outcomes", or "outcomes" for a pool's. `seen` counts the events that came, by name."""
    meant = next(filter(None, (misspelling_of(name, seen) for name in wanted)), None)
    return Diagnosis(
        "outcome_names",
        "No event has the outcome's name",
        _not_among(wanted, seen, "is named") if wanted else f"No event is set as an outcome.{_commonest(seen)}",
        _BOTH_CURES.format(setting),
        f'outcomes = ["{meant}"]' if meant else "",
    )


def misspelt_outcome(setting: str, wanted: str, typo: str, count: int) -> Diagnosis:
    title, example = "An outcome's name looks misspelt", f'outcomes = ["{typo}"]'
    return Diagnosis("outcome_names", title, _in_place_of(wanted, typo, count), _BOTH_CURES.format(setting), example)


def misspelt_impression(setting: str, wanted: str, typo: str, count: int) -> Diagnosis:
    advice = _BOTH_CURES.format(setting) if setting else "Mend the `type` that the page sends."
    return Diagnosis(
        "no_impressions", "The impressions' name looks misspelt", _in_place_of(wanted, typo, count), advice
    )


def idle_pool(silence_ms: int | None) -> Diagnosis:
    detail = f"It has had no new visitor for {span(silence_ms)}" if silence_ms else "It has no visitors"
    advice = "Check that its page logs an impression with this `pool`. If the test is over, archive it."
    return Diagnosis(
        "impressions_stopped",
        "No impressions are coming",
        f"{detail}, while other events come.",
        advice,
        level="notice",
    )


def goal_stopped(wanted: Sequence[str], silence_ms: int) -> Diagnosis:
    names = listed(list(map(quoted, wanted)), joint="or")
    detail = f"No {names} has come for {span(silence_ms)}, while other outcomes have."
    advice = "Check what sends it. If it has been renamed, mend the sender or the pool's `outcomes`."
    return Diagnosis("outcomes_stopped", "Its outcome may have stopped", detail, advice, level="notice")


def no_outcomes(windows: int, outcomes: int) -> Diagnosis:
    detail = f"{windows:,} visitors have come, and {_only(outcomes, 'outcome')}."
    advice = "Send an event whenever someone uses the product."
    return Diagnosis("outcomes_stopped", "Outcomes are not coming", detail, advice, EXAMPLES["outcome"])


def outcomes_unmatched(windows: int, matched: int, are_linked: bool) -> Diagnosis:
    if are_linked:
        advice = "They do sign in, so compare the `user` of a link with that of an outcome."
    else:
        advice = "An outcome needs the impression's `visitor`, or a `user` that a link ties to that `visitor`."
    few = f"only {matched}" if matched else "none"
    detail = f"Outcomes are coming, but of its last {windows:,} visitors, {few} had one."
    advice += " Check too that its own outcome is sent at all. `stream-app check` shows the ids."
    return Diagnosis("outcomes_unmatched", "No outcome reaches its visitors", detail, advice)


def outcomes_of_another_pool(visitors: int) -> Diagnosis:
    detail = f"{visitors:,} of its visitors have had outcomes, but those name another pool."
    advice = "Mend the `pool` of the outcomes, or leave it out so that they count in every pool."
    return Diagnosis("outcomes_unmatched", "Its outcomes name another pool", detail, advice)


def outcomes_not_counted(visitors: int, wanted: Sequence[str] | None, after_ms: int) -> Diagnosis:
    named = [f"is named {listed(list(map(quoted, wanted)), joint='or')}"] if wanted else []
    tests = " and ".join([*named, *[f"comes {span(after_ms)} or more after the page"] * bool(after_ms)])
    detail = f"{visitors:,} of its visitors have had outcomes, but hardly one {tests or 'is part of the goal'}."
    advice = "Check that the goal's event has the visitor's or user's id. Or mend the pool's `outcomes` or `after`."
    return Diagnosis("outcome_names", "Its visitors' outcomes do not count", detail, advice)


def nameless_outcomes(outcomes: int, wanted: Sequence[str]) -> Diagnosis:
    return Diagnosis(
        "outcome_names",
        "No event has the outcome's name",
        f"{counted(outcomes, 'outcome')} came with no name, and only those named "
        f"{listed(list(map(quoted, wanted)), joint='or')} count.",
        "Give each outcome its `name`, or take `outcomes` out of the settings so that all of them count.",
        EXAMPLES["outcome"],
    )


def no_links(outcomes: int, links: int) -> Diagnosis:
    """Of outcomes that have a user and no visitor, and of the visitors who were linked to one."""
    return Diagnosis(
        "outcomes_unmatched",
        "Links are missing",
        f"{counted(outcomes, 'outcome')} named only a user, and {_only(links, 'visitor')} was linked to a user.",
        "Such an outcome cannot find the page that its user saw. Whenever someone signs up or logs in, send a link, "
        "or your vendor's identify call, with the impression's `visitor`.",
        EXAMPLES["link"],
    )


def one_visitor(impressions: int, windows: int) -> Diagnosis:
    return Diagnosis(
        "repeats",
        "Every impression may have the same visitor",
        f"{impressions:,} impressions have opened only {counted(windows, 'window')}, and a visitor counts once.",
        "If that is just you reloading the page, nothing is wrong. Otherwise give each browser its own `visitor`, "
        "and see that no cache serves one id to all.",
        level="notice",
    )


def on_probation(windows: int, pools: int, lines: int, examples: Sequence[str]) -> Diagnosis:
    what = f"{pools:,} pools, such as" if pools > len(examples) else f"{counted(lines, 'line')} of"
    return Diagnosis(
        "probation",
        "Many names that are not declared are coming",
        f"{what} {listed(list(map(quoted, examples)))}{',' * (pools > len(examples))} have too few visitors each "
        f"({windows:,} in all), so they are neither learned from nor served.",
        "See what the page logs as `pool` and `lines`. To refuse such names, declare yours and turn discovery off.",
        "events.discover = false",
        "notice",
    )


def shared_user() -> Diagnosis:
    return Diagnosis(
        "repeats",
        "One user id is shared by a crowd",
        f"Events name a user who has signed in on over {limits.DEVICES_PER_PERSON} devices within a month.",
        "That id is ignored, and each visitor counts alone. Leave `user` out for those who are signed out.",
        level="notice",
    )


def mostly_returning(returning: int, impressions: int) -> Diagnosis:
    return Diagnosis(
        "repeats",
        "Nearly everyone is returning",
        f"{percent(returning / impressions)} of {impressions:,} impressions were of people who had had their trial.",
        "A person counts once, until `revisit` has passed. If each visit is a new chance to win them, shorten it.",
        'revisit = "0s"',
        "notice",
    )


def _only(count: int, noun: str) -> str:
    return f"only {counted(count, noun)}" if count else f"not one {noun}"


def _in_place_of(wanted: str, typo: str, count: int) -> str:
    return f"{quoted(wanted)} is expected, but {quoted(typo)} has come {counted(count, 'time')}."


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _not_among(wanted: Sequence[str], seen: Mapping[str, int], verb: str) -> str:
    start = f"No event {verb} {listed(list(map(quoted, wanted)), joint='or')}"
    if meant := next(filter(None, (misspelling_of(name, seen) for name in wanted)), None):
        return f"{start}, but {quoted(meant)} has come {counted(seen[meant], 'time')}."
    return f"{start}.{_commonest(seen)}"


def _commonest(seen: Mapping[str, int]) -> str:
    names = sorted(seen, key=lambda name: -seen[name])[:5]
    return f" The commonest are {listed(list(map(quoted, names)))}." if names else ""
