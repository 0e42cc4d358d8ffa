"""Events of any format become checked columns here, and every one that cannot gets its verdict."""

import re
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from stream_app import limits
from stream_app.arrays import distinct
from stream_app.errors import InputError, nearest
from stream_app.events.bots import is_bot
from stream_app.events.mapping import only_watched
from stream_app.events.native import Time, Verdict
from stream_app.names import name_fault
from stream_app.stages.derived import renamed
from stream_app.stages.fates import entry
from stream_app.stages.generations import Generation
from stream_app.stages.ids import own_visitors, staff_of
from stream_app.stages.intake.fields import NO_TIME, eligible_column, name_column, time_column
from stream_app.stages.intake.gathering import Fields, Gathering, Impressions, Links, Others, Outcomes
from stream_app.stages.storage.runs import among
from stream_app.stages.storage.table import ABSENT, Column, Names, Table
from stream_app.times import DAY, format_time, parse_time

# What a program writes for a value that it lacks, or a template that was not filled in. "none" may be an empty slot.
_is_placeholder = re.compile(r"undefined|null|NaN|None|nil|\[object Object]|[$#]?\{.*}|<%.*%>").fullmatch
_name_fault = lru_cache(maxsize=1 << 15)(name_fault)
_ELIGIBLE_BYTES = limits.LINES_PER_POOL * (limits.NAME_BYTES + 3)


class Checked:
    """Events of one kind, with the verdicts on them so far. The first verdict on an event stands."""

    def __init__(self, fields: Fields | Others) -> None:
        self.fields, self.kind = fields, fields.kind
        self.entries = [entry(self.kind, {"link": "used", "other": "ignored"}.get(self.kind, "read"))]
        self.entry = np.zeros(len(fields), np.int8)
        self.rejections: list[tuple[int, Verdict]] = []
        self.rows = Table({})
        self.linking, self.joining = np.zeros((2, len(fields)), bool)
        """Which link a visitor to a user, and which make a user a member."""
        self.either_way, self.user_visits = np.zeros((2, len(fields)), bool)
        """Which also link the user's id, as a visitor's: to the other id, or to the user."""
        self.only_overall: Column | None = None
        """The impressions that are left out of their pool, and still count for the overall result."""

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
        self._closed_pools, self._overall_from = generation.closed_pools, generation.overall_from or 0
        self._declares_lines = any(pool.declared_lines for pool in self._rules.every_pool)
        self._lines_of = lru_cache(maxsize=limits.POOLS)(self._accepted_lines)
        self._only_watched = only_watched(self._rules)
        self._contexts: dict[str, set[str]] = {}
        for pool in self._rules.every_pool:
            for variate, values in pool.context.items():
                self._contexts.setdefault(variate, set()).update(values)

    def gathering(self, implied_type: str | None) -> Gathering:
        return Gathering(self._contexts, implied_type, self._rules.overall.holdout if self._rules.overall else 0)

    def check(self, fields: Fields | Others, now: int | None) -> Checked:
        checked = Checked(fields)
        if isinstance(fields, Others):
            self._check_other(checked, fields, now)
            return checked
        self._check_common(checked, fields, now)
        has_visitor, has_user, has_account = (checked.rows[name] != 0 for name in ("visitor", "user", "account"))
        if isinstance(fields, Impressions):
            checked.reject(~(has_visitor | has_user), "no visitor, or a junk id")
            self._check_impressions(checked, fields)
        elif isinstance(fields, Outcomes):
            checked.reject(~(has_visitor | has_user | has_account), "no visitor or user, or only junk ids")
            self._check_outcomes(checked, fields)
        else:
            is_link = has_user & (has_visitor | has_account)
            checked.reject(~is_link, "a link needs a visitor and a user that are not junk ids")
        # Staff still link, so that the join knows their anonymous visits too.
        checked.linking = checked.passed & has_visitor & has_user & fields.links.column
        if isinstance(fields, Impressions) and (by_user := checked.passed & ~has_visitor).any():
            visitor = np.where(by_user, own_visitors(checked.rows["user"]), checked.rows["visitor"])
            checked.rows, checked.linking = checked.rows.having(visitor=visitor), checked.linking | by_user
        if isinstance(fields, Links):
            checked.either_way = checked.linking & fields.either_way.column
            checked.user_visits = checked.linking & ~checked.either_way & fields.user_visits.column
        checked.exclude(among(checked.rows["user"], staff_of(self._rules)), "staff")
        checked.joining = checked.passed & has_user & has_account
        if isinstance(fields, Impressions):
            self._leave_out_of_pools(checked, fields, now)
        return checked

    def _leave_out_of_pools(self, checked: Checked, fields: Impressions, now: int | None) -> None:
        """Whoever is in the overall holdout sees another control than the phase's, and so is no trial of the pool."""
        usable, rows = checked.passed, checked.rows
        for code, pool in enumerate(rows.names["pool"]) if self._closed_pools else ():
            if pool in self._closed_pools:
                checked.exclude(rows["pool"] == code, self._closed_pools[pool])
        if overall := self._rules.overall_name:
            # A history may be from before there was such a holdout.
            is_held = fields.overall.column & (now is not None or rows["time"] >= self._overall_from)
            checked.exclude(is_held, "in the overall holdout")
            only, pools = usable & ~checked.passed, [*rows.names["pool"], overall]
            rows = rows.having(holdout=np.where(only, is_held, rows["holdout"]))
            # Those without a pool have been rejected.
            codes = np.where(only, len(pools) - 1, rows["pool"].astype(np.intp))
            checked.rows, checked.only_overall = renamed(rows, codes, pools), only

    def _check_other(self, checked: Checked, fields: Others, now: int | None) -> None:
        if len(fields.telling):
            links, rows = self.check(fields.telling, now), fields.is_telling.column
            checked.linking[rows], checked.either_way[rows] = links.linking, links.either_way
            checked.joining[rows] = links.joining
            checked.rows = links.rows.take(np.maximum(rows.cumsum() - 1, 0))

    def _check_common(self, checked: Checked, fields: Fields, now: int | None) -> None:
        if not fields.user_agent.is_empty:
            (codes, seen), is_page = fields.user_agent.factorised(), isinstance(fields, Impressions)
            checked.exclude(np.array([bool(agent and is_bot(agent, is_page)) for agent in seen])[codes], "bot")
        time, as_written = time_column(fields.time), cache(fields.time.as_list)
        checked.reject(time == NO_TIME, "no valid time", lambda row: _time_fault(as_written()[row]))
        if now is not None:
            checked.reject(time > now + DAY, "dated over a day ahead", lambda row: format_time(int(time[row])))
        ids = {"visitor": fields.visitor, "user": fields.user, "account": fields.account}
        checked.rows = Table({name: each.column() for name, each in ids.items()} | {"time": time})

    def _check_impressions(self, checked: Checked, fields: Impressions) -> None:
        pool = _add_names(checked, "pool", name_column(fields.pool))
        checked.reject(pool == ABSENT, "no pool")
        sizes = fields.lines.sizes
        checked.reject(sizes == 0, "no lines")
        checked.reject(sizes > limits.LINES_PER_PAGE, f"over {limits.LINES_PER_PAGE} lines on a page")
        lines, names, propensities = fields.lines.columns()
        _add_names(checked, "lines", (lines, names))
        self._check_discovered(checked)
        if self._declares_lines:
            self._check_declared(checked)
        eligible, labels = eligible_column(fields.eligible)
        if labels:
            too_long = np.array([*(len(label.encode()) > _ELIGIBLE_BYTES for label in labels), False])
            checked.reject(too_long[eligible], "more `eligible` lines than a pool can have")
        context = fields.context.column(len(fields), self._contexts)
        checked.rows = checked.rows.naming("context", *context).naming("eligible", eligible, labels)
        checked.rows = checked.rows.having(holdout=fields.holdout.column, propensities=propensities)

    def _check_discovered(self, checked: Checked) -> None:
        rows, rules = checked.rows, self._rules
        pools, lines = rows.names["pool"], rows.names["lines"]
        unwanted = set(filter(_is_placeholder, pools)) if rules.events.discover else set(pools)
        if unwanted := unwanted.difference(rules.pools, self._closed_pools):
            is_unwanted = np.array([*(name in unwanted for name in pools), False])[rows["pool"]]
            checked.reject(is_unwanted, "a pool that is not declared", lambda row: repr(pools[rows["pool"][row]]))
        if junk := set(filter(_is_placeholder, lines)):
            has_junk = np.array([*(name in junk for name in lines), False])[rows["lines"]].any(axis=1)
            discovers = np.array([*(not rules.pool(name).declared_lines for name in pools), False])[rows["pool"]]
            checked.reject(has_junk & discovers, "a line such as undefined")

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

    def _check_outcomes(self, checked: Checked, fields: Outcomes) -> None:
        # A blank `pool` or `name`, as a form or a spreadsheet gives, is none.
        _add_names(checked, "pool", name_column(fields.pool, blank_is_absent=True))
        _add_names(checked, "name", name_column(fields.name, blank_is_absent=True))
        value = np.array(fields.value, float)
        reason = f"a value that is not a number within ±{limits.VALUE:g}"
        checked.reject(~(np.abs(value) <= limits.VALUE), reason, lambda row: str(value[row]))
        only_watched = self._are_only_watched(checked, fields)
        checked.rows = checked.rows.having(value=value, id=fields.id.column(), only_watched=only_watched)

    def _are_only_watched(self, checked: Checked, fields: Outcomes) -> Column:
        """A native outcome is part of the goal whether it is watched or not, unless `[events]` lists the goal's."""
        if not self._only_watched:
            return np.zeros(len(fields), bool)
        if not self._rules.events.outcomes:
            return fields.only_watched.column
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


def _time_fault(time: Time | None) -> str:
    try:
        return "`time` is missing" if time is None else str(parse_time(time))
    except InputError as error:
        return str(error)
