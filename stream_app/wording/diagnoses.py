"""What to say of each mistake in a set-up. The live service and `check` find the facts in their own ways."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from stream_app import limits
from stream_app.wording.advice import REPAIRS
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
    "a line such as": "The page logs a placeholder for a line's id. Log the impression once the page is drawn.",
    "a line that its pool": "Have the page log each line's id as it is declared, or add the line to its pool.",
}

_BOTH_CURES = "Mend the name that is sent, or write it in `{}` exactly as it is sent. Until then, it does not count."
BACKDATED = "Its impressions are dated over a window ago: if they are not history, check their sender's clock."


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


def rejected_records(reason: str, count: int, kind: str = "impression", unseen: Sequence[str] = ()) -> Diagnosis:
    """`unseen` are the declared lines that have no visitors, which is what a misspelt one leaves."""
    remedy = next((remedy for start, remedy in _REMEDIES.items() if reason.startswith(start)), "")
    detail = f"{counted(count, 'record')} could not be used. The commonest reason: {reason}."
    if unseen and reason.startswith("a line that its pool"):
        detail += f" No visitor has been counted for {_any_of(unseen[:5])}."
    advice = f"{remedy} `stream-app rejected`, or on Kafka the topic `rejected`, has the records.".strip()
    example = EXAMPLES.get(kind, EXAMPLES["impression"]) if remedy.startswith("Give") else ""
    return Diagnosis("rejections", "Records are being rejected", detail, advice, example)


def junk_propensities(impressions: int) -> Diagnosis:
    return Diagnosis(
        "rejections",
        "Propensities cannot be used",
        f"{counted(impressions, 'impression')} had propensities that are not one number up to 1 for each line.",
        REPAIRS["propensities"],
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


def idle_pool(silence_ms: int | None, left_out: Mapping[str, int], is_for_new: bool) -> Diagnosis:
    """`left_out` counts the whole service's excluded impressions by reason."""
    detail = f"It has had no new visitor for {span(silence_ms)}" if silence_ms else "It has no visitors"
    detail += ", while other events come."
    for reason, whose in (("bot", "a bot's"), ("staff", "staff's")):
        if count := left_out.get(reason):
            detail += f" The service has lately left out {counted(count, 'impression')} as {whose}."
    advice = "Check that its page logs an impression with this `pool`. If the test is over, archive it."
    advice += " Its `audience` is new visitors, and one whose page names a `user` is not new." * is_for_new
    return Diagnosis("impressions_stopped", "No impressions are coming", detail, advice, level="notice")


def holdout_share(held_out: int, windows: int, share: float) -> Diagnosis:
    detail = f"{percent(held_out / windows)} of {windows:,} open windows are held out, and the settings say "
    advice = "Lift may mislead. Check that every page logs `holdout`, or set it to 0 if pages are not drawn here."
    return Diagnosis("holdout_share", "The holdout's share is off", f"{detail}{percent(share)}.", advice)


def goal_stopped(wanted: Sequence[str], silence_ms: int) -> Diagnosis:
    detail = f"No {_any_of(wanted)} has come for {span(silence_ms)}, while other outcomes have."
    advice = "Check what sends it. If it has been renamed, mend the sender or the pool's `outcomes`."
    return Diagnosis("outcomes_stopped", "Outcomes may have stopped", detail, advice, level="notice")


def matching_stopped(silence_ms: int, have_links_stopped: bool) -> Diagnosis:
    detail = f"For {span(silence_ms)}, none of its visitors has had a first outcome."
    advice = "Check what sends its outcomes, and that their ids are still those of its impressions and links."
    if have_links_stopped:
        detail += " Nor are its new visitors linked to users any more."
        advice = "Check what sends a link at sign-up, and that it has the `visitor` of this pool's impressions."
    return Diagnosis("outcomes_unmatched", "No outcome reaches its visitors", detail, advice, level="notice")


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
    advice += (
        " It must not be dated before the page, and a `time` with no zone is UTC. `stream-app explain` traces one."
    )
    return Diagnosis("outcomes_unmatched", "No outcome reaches its visitors", detail, advice)


def outcomes_of_another_pool(visitors: int) -> Diagnosis:
    detail = f"{visitors:,} of its visitors have had outcomes, but those name another pool."
    advice = "Mend the `pool` of the outcomes, or leave it out so that they count in every pool."
    return Diagnosis("outcomes_unmatched", "Its outcomes name another pool", detail, advice)


def outcomes_not_counted(visitors: int, wanted: Sequence[str] | None, after_ms: int) -> Diagnosis:
    named = [f"is named {_any_of(wanted)}"] if wanted else []
    tests = " and ".join([*named, *[f"comes {span(after_ms)} or more after the page"] * bool(after_ms)])
    detail = f"{visitors:,} of its visitors have had outcomes, but hardly one {tests or 'is part of the goal'}."
    advice = "Check that the goal's event has the visitor's or user's id. Or mend the pool's `outcomes` or `after`."
    return Diagnosis("outcome_names", "Its visitors' outcomes do not count", detail, advice)


def worthless_outcomes(visitors: int) -> Diagnosis:
    detail = f"{visitors:,} of its visitors have had outcomes, but their values come to 0."
    advice = "Mend the `value` that is sent, or set `reward` to `any` or `count`, which need none."
    return Diagnosis("outcome_names", "Its visitors' outcomes do not count", detail, advice)


def nameless_outcomes(outcomes: int, wanted: Sequence[str]) -> Diagnosis:
    detail = f"{counted(outcomes, 'outcome')} came with no name, and only those named {_any_of(wanted)} count."
    advice = "Give each outcome its `name`, or take `outcomes` out of the settings so that all of them count."
    return Diagnosis("outcome_names", "No event has the outcome's name", detail, advice, EXAMPLES["outcome"])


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


def shared_id(theirs: int, impressions: int, counts_accounts: bool) -> Diagnosis:
    who, ids = ("account", "`user` and `account`") if counts_accounts else ("person", "`user`")
    return Diagnosis(
        "repeats",
        "One id may stand for a crowd",
        f"{theirs:,} of {impressions:,} impressions are of one {who}, who counts once.",
        "If that is just you reloading the page, nothing is wrong. Otherwise give each browser its own `visitor`, "
        f"see that no cache serves one to all, and leave {ids} out for those who have none.",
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
        "One id stands for a crowd",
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


def _any_of(names: Sequence[str]) -> str:
    return listed(list(map(quoted, names)), joint="or")


def _only(count: int, noun: str) -> str:
    return f"only {counted(count, noun)}" if count else f"not one {noun}"


def _in_place_of(wanted: str, typo: str, count: int) -> str:
    return f"{quoted(wanted)} is expected, but {quoted(typo)} has come {counted(count, 'time')}."


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _not_among(wanted: Sequence[str], seen: Mapping[str, int], verb: str) -> str:
    start = f"No event {verb} {_any_of(wanted)}"
    if meant := next(filter(None, (misspelling_of(name, seen) for name in wanted)), None):
        return f"{start}, but {quoted(meant)} has come {counted(seen[meant], 'time')}."
    return f"{start}.{_commonest(seen)}"


def _commonest(seen: Mapping[str, int]) -> str:
    names = sorted(seen, key=lambda name: -seen[name])[:5]
    return f" The commonest are {listed(list(map(quoted, names)))}." if names else ""
