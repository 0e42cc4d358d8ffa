"""Events of any format become checked columns here, and every one that cannot gets its verdict."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from itertools import compress

import numpy as np

from stream_app import limits
from stream_app.errors import InputError, nearest
from stream_app.events.bots import is_bot
from stream_app.events.mapping import only_watched
from stream_app.events.native import Event, Verdict
from stream_app.names import name_fault
from stream_app.stages.fates import entry
from stream_app.stages.fields import (
    NO_TIME,
    context_column,
    eligible_column,
    factorise,
    lines_column,
    name_column,
    time_column,
    twin_column,
)
from stream_app.stages.generations import Generation
from stream_app.stages.ids import hash_ids, staff_of
from stream_app.stages.runs import among, distinct
from stream_app.stages.table import ABSENT, Column, Names, Table
from stream_app.times import DAY, format_time, parse_time

_name_fault = lru_cache(maxsize=1 << 15)(name_fault)
_ELIGIBLE_BYTES = limits.LINES_PER_POOL * (limits.NAME_BYTES + 3)


class Checked:
    """Events of one kind, with the verdicts on them so far. The first verdict on an event stands."""

    def __init__(self, kind: str, events: Sequence[Event]) -> None:
        self.kind, self.events = kind, events
        self.entries = [entry(kind, {"link": "used", "other": "ignored"}.get(kind, "read"))]
        self.entry = np.zeros(len(events), np.int8)
        self.rejections: list[tuple[int, Verdict]] = []
        self.rows = Table({})
        self.linking, self.joining = np.zeros((2, len(events)), bool)
        """Which link a visitor to a user, and which make a user a member."""
        self.either_way, self.user_visits = np.zeros((2, len(events)), bool)
        """Which also link the user's id, as a visitor's: to the other id, or to the user."""

    @property
    def passed(self) -> Column:
        mask: Column = self.entry == 0
        return mask

    def reject(self, mask: Column, reason: str, detail: Callable[[int], str] | None = None) -> None:
        for row in self._judge(mask, "rejected", reason):
            self.rejections.append((row, Verdict("rejected", reason, detail(row) if detail else "")))

    def exclude(self, mask: Column, reason: str) -> None:
        self._judge(mask, "excluded", reason)

    def _judge(self, mask: Column, fate: str, reason: str) -> list[int]:
        if not mask.any():
            return []
        rows, name = (mask & self.passed).nonzero()[0], entry(self.kind, fate, reason)
        if name not in self.entries:
            self.entries.append(name)
        self.entry[rows] = self.entries.index(name)
        return list(rows.tolist())


class Validator:
    def __init__(self, generation: Generation) -> None:
        self._rules, self._former_lines = generation.rules, generation.former_lines
        self._closed_pools = generation.closed_pools
        self._declares_lines = any(pool.declared_lines for pool in self._rules.every_pool)
        self._lines_of = lru_cache(maxsize=limits.POOLS)(self._accepted_lines)
        self._only_watched = only_watched(self._rules)
        self._contexts: dict[str, set[str]] = {}
        for pool in self._rules.every_pool:
            for variate, values in pool.context.items():
                self._contexts.setdefault(variate, set()).update(values)

    def check(self, kind: str, events: Sequence[Event], now: int | None) -> Checked:
        """`kind` is impression, outcome, link, or other for events that are not ours but may still link."""
        checked = Checked(kind, events)
        if kind == "other":
            self._check_other(checked, now)
            return checked
        self._check_common(checked, now)
        has_visitor, has_user, has_account = (checked.rows[name] != 0 for name in ("visitor", "user", "account"))
        if kind == "impression":
            checked.reject(~has_visitor, "no visitor, or a junk id")
            self._check_impressions(checked)
        elif kind == "outcome":
            checked.reject(~(has_visitor | has_user | has_account), "no visitor or user, or only junk ids")
            self._check_outcomes(checked)
        else:
            is_link = has_user & (has_visitor | has_account)
            checked.reject(~is_link, "a link needs a visitor and a user that are not junk ids")
        # Staff still link, so that the join knows their anonymous visits too.
        checked.linking = checked.passed & has_visitor & has_user
        if checked.linking.any():
            checked.linking &= np.array([event.links for event in events])
            if kind == "link":
                checked.either_way = checked.linking & np.array([event.either_way for event in events])
                checked.user_visits = (
                    checked.linking & ~checked.either_way & np.array([event.user_visits for event in events])
                )
        checked.exclude(among(checked.rows["user"], staff_of(self._rules)), "staff")
        checked.joining = checked.passed & has_user & has_account
        if kind == "impression" and self._closed_pools:
            for code, pool in enumerate(checked.rows.names["pool"]):
                if pool in self._closed_pools:
                    checked.exclude(checked.rows["pool"] == code, self._closed_pools[pool])
        return checked

    def _check_other(self, checked: Checked, now: int | None) -> None:
        telling = [
            event.user is not None and (event.account is not None or (event.visitor is not None and event.links))
            for event in checked.events
        ]
        if any(telling):
            links, rows = self.check("link", list(compress(checked.events, telling)), now), np.array(telling)
            checked.linking[rows], checked.either_way[rows] = links.linking, links.either_way
            checked.joining[rows] = links.joining
            checked.rows = links.rows.take(np.maximum(rows.cumsum() - 1, 0))

    def _check_common(self, checked: Checked, now: int | None) -> None:
        events = checked.events
        if any(agents := [event.user_agent for event in events]):
            (codes, seen), is_page = factorise(agents), checked.kind == "impression"
            checked.exclude(np.array([bool(agent and is_bot(agent, is_page)) for agent in seen])[codes], "bot")
        time = time_column([event.time for event in events])
        checked.reject(time == NO_TIME, "no valid time", lambda row: _time_fault(events[row]))
        if now is not None:
            checked.reject(time > now + DAY, "dated over a day ahead", lambda row: format_time(int(time[row])))
        visitor, user = hash_ids([event.visitor for event in events]), hash_ids([event.user for event in events])
        account = hash_ids([event.account for event in events])
        checked.rows = Table({"visitor": visitor, "user": user, "account": account, "time": time})

    def _check_impressions(self, checked: Checked) -> None:
        events, size = checked.events, len(checked.events)
        pool = _add_names(checked, "pool", name_column([event.pool for event in events]))
        checked.reject(pool == ABSENT, "no pool")
        pages = [event.lines or () for event in events]
        sizes = np.fromiter(map(len, pages), np.intp, size)
        checked.reject(sizes == 0, "no lines")
        too_long = sizes > limits.LINES_PER_PAGE
        checked.reject(too_long, f"over {limits.LINES_PER_PAGE} lines on a page")
        for row in too_long.nonzero()[0]:
            pages[row], sizes[row] = (), 0
        _add_names(checked, "lines", lines_column(pages, sizes))
        if self._declares_lines:
            self._check_declared(checked)
        if self._contexts:
            context = context_column([event.context for event in events], self._contexts)
        else:
            context = np.zeros(size, np.int8), ("{}",)
        holdout = np.frombuffer(bytes([event.holdout is True for event in events]), bool)
        eligible, labels = eligible_column([event.eligible for event in events])
        if labels:
            too_long = np.array([*(len(label.encode()) > _ELIGIBLE_BYTES for label in labels), False])
            checked.reject(too_long[eligible], "more `eligible` lines than a pool can have")
        checked.rows = checked.rows.naming("context", *context).naming("eligible", eligible, labels)
        checked.rows = checked.rows.having(holdout=holdout).naming("twin", *twin_column([each.twin for each in events]))

    def _check_declared(self, checked: Checked) -> None:
        rows = checked.rows
        pools, lines = rows.names["pool"], rows.names["lines"]
        pairs = rows["pool"][:, None].astype(np.int64) * len(lines) + rows["lines"]
        pairs[(rows["lines"] == ABSENT) | ~checked.passed[:, None]] = ABSENT
        refused = []
        for pair in distinct(pairs[pairs != ABSENT]).tolist():
            accepted = self._lines_of(pools[pair // len(lines)])
            if accepted and lines[pair % len(lines)] not in accepted:
                refused.append(pair)
        undeclared = among(pairs.ravel(), np.array(refused, np.int64)).reshape(pairs.shape)

        @cache
        def explain(pair: int) -> str:
            pool, line = pools[pair // len(lines)], lines[pair % len(lines)]
            hint = nearest(line, self._lines_of(pool)) if len(refused) < 20 else ""
            return f"{pool!r} has no line {line!r}{hint}"

        if refused:
            first = pairs[np.arange(len(pairs)), undeclared.argmax(axis=1)].tolist()
            checked.reject(
                np.asarray(undeclared.any(axis=1)),
                "a line that its pool does not declare",
                lambda row: explain(first[row]),
            )

    def _accepted_lines(self, pool: str) -> frozenset[str]:
        declared = self._rules.pool(pool).declared_lines
        return frozenset((*declared, *self._former_lines.get(pool, ())) if declared else ())

    def _check_outcomes(self, checked: Checked) -> None:
        events = checked.events
        # A blank `pool` or `name`, as a form or a spreadsheet gives, is none.
        _add_names(checked, "pool", name_column(_unless_blank(event.pool for event in events)))
        _add_names(checked, "name", name_column(_unless_blank(event.name for event in events)))
        value = np.array([1.0 if event.value is None else event.value for event in events], float)
        reason = f"a value that is not a number within ±{limits.VALUE:g}"
        checked.reject(~(np.abs(value) <= limits.VALUE), reason, lambda row: str(value[row]))
        ids = hash_ids([event.id for event in events])
        checked.rows = checked.rows.having(value=value, id=ids, only_watched=self._are_only_watched(checked))

    def _are_only_watched(self, checked: Checked) -> Column:
        """A native outcome is part of the goal whether it is watched or not, unless `[events]` lists the goal's."""
        if not self._only_watched:
            return np.zeros(len(checked.events), bool)
        if not self._rules.events.outcomes:
            return np.array([event.only_watched for event in checked.events], bool)
        by_name = np.array([*(name in self._only_watched for name in checked.rows.names["name"]), False])
        return by_name.take(checked.rows["name"])


def _add_names(checked: Checked, column: str, coded: tuple[Column, Names]) -> Column:
    codes, names = coded
    checked.rows = checked.rows.naming(column, codes, names)
    # Long names are told apart first, so that the cache of verdicts stays small.
    faults = [_name_fault(name[: limits.NAME_BYTES + 1]) for name in names]
    if any(faults):
        by_place = codes.reshape(len(codes), -1)
        bad = np.array([*map(bool, faults), False])[by_place]

        def explain(row: int) -> str:
            code = by_place[row, bad[row].argmax()]
            return f"{names[code][:40]!a} in `{column}` {faults[code]}"

        checked.reject(np.asarray(bad.any(axis=1)), "a name that cannot be used", explain)
    return codes


def _unless_blank(names: Iterable[object]) -> list[object]:
    return [None if name == "" else name for name in names]


def _time_fault(event: Event) -> str:
    try:
        return "`time` is missing" if event.time is None else str(parse_time(event.time))
    except InputError as error:
        return str(error)
