"""What to say of each mistake in a set-up. The live service and `check` find the facts in their own ways."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from stream_app.wording.formatting import counted, listed, percent, quoted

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
    "a line that its pool": "Log each line's id, not its text, and add any new line to its pool.",
}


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
        may_slip = len(plain) > 4 and re.sub(r"\d", "", plain) != re.sub(r"\d", "", other)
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


def mistyped_pool(seen: str, declared: str, impressions: int) -> Diagnosis:
    return Diagnosis(
        "mistyped_pool",
        "A pool's name looks mistyped",
        f"{quoted(seen)} is not declared and has {counted(impressions, 'impression')}, while {quoted(declared)} is "
        "declared and gets none.",
        "Mend the `pool` that the page logs. Until then, none of the declared pool's settings apply.",
        f'"pool": "{declared}"',
    )


def no_impressions(wanted: Sequence[str], seen: Mapping[str, int], setting: str = "events.impression") -> Diagnosis:
    """`seen` counts the other events by name. Native events have no `setting`, and are known by their type."""
    advice = f"Set `{setting}` to the name that the page sends." if setting else "Give it the `type` impression."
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
        f"Write the names in `{setting}` exactly as the events have them. Until then, they earn no reward.",
        f'outcomes = ["{meant}"]' if meant else "",
    )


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
    """Of outcomes that have a user and no visitor."""
    linking = f"only {counted(links, 'event')} linked" if links else "no event has linked"
    return Diagnosis(
        "no_links",
        "Links are missing",
        f"{counted(outcomes, 'outcome')} named only a user, and {linking} a visitor to a user.",
        "Such an outcome cannot find the page that its user saw. Send a link, or your vendor's identify call, "
        "whenever someone signs up or logs in.",
        EXAMPLES["link"],
    )


def one_visitor(impressions: int, windows: int) -> Diagnosis:
    return Diagnosis(
        "one_visitor",
        "Every impression may have the same visitor",
        f"{impressions:,} impressions have opened only {counted(windows, 'window')}, and a visitor counts once.",
        "If that is just you reloading the page, nothing is wrong. Otherwise give each browser its own `visitor`, "
        "and see that no cache serves one id to all.",
        level="notice",
    )


def mostly_returning(returning: int, impressions: int) -> Diagnosis:
    return Diagnosis(
        "returning",
        "Nearly everyone is returning",
        f"{percent(returning / impressions)} of {impressions:,} impressions were of people who had had their trial.",
        "A person counts once, until `revisit` has passed. If each visit is a new chance to win them, shorten it.",
        'revisit = "0s"',
        "notice",
    )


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
