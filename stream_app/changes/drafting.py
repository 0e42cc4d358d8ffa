"""What each kind of change asks for, before it is checked against what the service holds."""

import re
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Self

from stream_app.changes.describing import shown
from stream_app.changes.holdings import Holdings
from stream_app.changes.proposal import File, Next, Patch, Problem, Refused, Remove, Reset
from stream_app.errors import SettingsError, nearest
from stream_app.events.formats import require_outcomes
from stream_app.events.mapping import matcher
from stream_app.names import composed
from stream_app.settings.load import canonical
from stream_app.settings.merging import Conflict, Document, Key, differing_keys, merge, patched, without_copies
from stream_app.settings.pool import PoolSettings
from stream_app.settings.rules import KEYS, Rules
from stream_app.stages.generations import Generation
from stream_app.stages.phases import Timeline

_KEYS_NAMED = 5


@dataclass
class Draft:
    latest: Generation
    holdings: Holdings
    document: Document
    """The rules that are to be in force."""
    applied_file: Document
    start_file: Document
    start_path: str
    salts: dict[str, int]
    """A pool whose salt changes is in another phase."""
    via: str = "edit"
    undoes: int = 0
    removing: set[str] = field(default_factory=set)
    restoring: dict[str, PoolSettings] = field(default_factory=dict)
    """Pools that go back to an earlier phase, or come back from removal, each with the settings that it had."""
    returning: dict[str, Timeline] = field(default_factory=dict)
    """For a pool whose change of phase is undone, its timeline before that."""
    asked_for: set[str] = field(default_factory=set)
    """Pools whose loss is the very point of the change."""
    notices: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, latest: Generation, holdings: Holdings) -> Self:
        files = latest.applied_file, latest.start_file, latest.start_path
        return cls(latest, holdings, latest.in_force.document, *files, dict(latest.salts))

    def patch(self, action: Patch) -> None:
        patch = _rules_only(action.patch)
        self.document = patched(self.document, patch)
        pools = patch.get("pools", {})
        if pools is None:
            self.removing = set(self.latest.in_force.pools)
        elif isinstance(pools, dict):
            self.removing = self.asked_for = {name for name, table in pools.items() if table is None} & self._pools

    def remove(self, action: Remove) -> None:
        """A name with `*` that no pool has is a pattern, which matches only pools that are not declared."""
        name = composed(action.pool)
        discovered = self._pools - self.latest.in_force.pools.keys() if "*" in name and name not in self._pools else ()
        matched = list(filter(matcher([name]), sorted(discovered)))
        self.patch(Patch({"pools": dict.fromkeys(matched or [self._known(name)])}))
        self.via = "removal"

    def reset(self, action: Reset) -> None:
        file = patched({}, _rules_only(action.file or {}))
        pool = self._known(action.pool, *checked(file).pools)
        self._test_again(pool, "reset")
        if file:
            self._take_measure(pool, file)

    def next(self, action: Next) -> None:
        pool, rules = self._known(action.pool), self.latest.in_force
        if not (shipped := rules.pool(pool).ship):
            raise Refused("invalid", [Problem(("pools", pool, "ship"), "no page is shipped yet, so ship one first")])
        losers = [line for line in rules.pool(pool).declared_lines if line not in shipped]
        retiring = {line: {"retired": True, "pinned": None} for line in losers}
        # A pool's own `lines` hide any that it had from `[defaults]`, so those are copied first.
        lines = [{"lines": each} for each in (rules.table(pool).get("lines", {}), retiring) if losers]
        self._test_again(pool, "next")
        for patch in (*lines, {"control": list(shipped)}, canonical(action.patch)):
            self.document = patched(self.document, {"pools": {pool: patch}})

    def start_phase(self, pool: str) -> None:
        self.salts[pool] = self.latest.number + 1

    def file(self, action: File, edited_live: Iterable[Generation]) -> None:
        """`edited_live` are the generations since the last file."""
        file = patched({}, _rules_only(action.document))
        self.via = "start" if action.at_start else "file"
        if action.at_start and not file:
            return
        checked(file)
        # A start may bring the file of the last start, from before an `apply` of another one.
        bases = [self.applied_file, self.start_file] if action.at_start else [self.applied_file]
        staying = self._settle_dropped_pools(file, bases, action.at_start)
        file = patched(file, {"pools": staying}) if staying else file
        # Live edits are copied into a file some time before it is deployed, and may have been changed again by then.
        earlier = [each.declared for each in edited_live] if action.at_start else []
        edits = without_copies(bases, file, earlier, self.document)
        document, conflicts = merge(bases, edits, self.document)
        # A new phase stops shipping, and the file may still name the last phase's page when it is given the next.
        conflicts = [each for each in conflicts if (each.key[-1], each.current) != ("ship", None)]
        if conflicts and not action.overwrite:
            remedy = "Make the file agree, or let it win with `stream-app apply FILE --overwrite`"
            raise Refused("conflict", [_clash(each, "the file has") for each in conflicts], remedy)
        self.document = _without_stand_ins(document, file, self.document)
        if kept := differing_keys(file, edits if action.at_start else self.document):
            more = f" and {len(kept) - _KEYS_NAMED:,} more" if len(kept) > _KEYS_NAMED else ""
            named = ", ".join(".".join(key) for key in kept[:_KEYS_NAMED])
            remedy = ". If you mean the file's, run `stream-app apply FILE`" if action.at_start else ""
            self.notices.append(
                f"Kept as edited in the running service, although the file differs: {named}{more}{remedy}"
            )
        self.applied_file = merge(bases, edits, self.applied_file).document
        if action.at_start or (action.path and action.path == self.start_path):
            self.start_file, self.start_path = file, action.path

    def undo(self, before: Generation, after: Generation) -> None:
        self.via, self.undoes = "undo", after.number
        earlier, later = before.in_force, after.in_force
        was, made, now = (_as_tables(each.in_force.document) for each in (before, after, self.latest))
        # A pool is there or not as a whole, whatever was edited in it since.
        created = (later.pools.keys() - earlier.pools.keys()) & self.latest.in_force.pools.keys()
        made["pools"] = made["pools"] | {name: now["pools"][name] for name in created}
        document, conflicts = merge([made], was, now)
        problems = [_clash(each, "undoing would set") for each in conflicts]
        self.document = {key: table for key, table in document.items() if table or key in earlier.document}
        self.applied_file = merge([after.applied_file], before.applied_file, self.applied_file).document
        for pool in sorted({*before.salts, *after.salts, *before.removed, *after.removed}):
            salt, is_removed = before.salts.get(pool), pool in before.removed
            if (salt, is_removed) == (undone := (after.salts.get(pool), pool in after.removed)):
                continue
            if undone != (self.salts.get(pool), pool in self.latest.removed):
                problems.append(Problem(("pools", pool), "it was removed, brought back or in another phase since"))
            self.salts.pop(pool, None)
            self.salts |= {pool: salt} if salt else {}
            self.returning[pool] = before.timeline(pool)
            self.asked_for.add(pool)
            if is_removed:
                self.removing.add(pool)
            else:
                self.restoring[pool] = earlier.pool(pool)
        self.removing |= {name for name in created - set(after.discovered) if self.is_in_use(name)} - {*self.restoring}
        if problems:
            raise Refused("conflict", problems, "Undo the later change first")
        for pool in later.pools.keys() & self.latest.in_force.pools.keys() - self.removing:
            self._retire_seen_lines(pool)

    def is_in_use(self, pool: str) -> bool:
        """Whether it has visitors, or results of an earlier phase."""
        return bool(self.holdings[pool]) or len(self.latest.timeline(pool).phases) > 1

    @property
    def _pools(self) -> set[str]:
        return {*self.holdings.pools, *self.latest.in_force.pools} - {*self.latest.removed}

    def _test_again(self, pool: str, via: str) -> None:
        """A pool that went on showing its shipped page, or stayed in the archive, would learn nothing."""
        self.via = via
        self.start_phase(pool)
        self.asked_for.add(pool)
        if pool in self.latest.in_force.pools:
            self.document = patched(self.document, {"pools": {pool: {"ship": None, "archived": None}}})

    def _retire_seen_lines(self, pool: str) -> None:
        """Instead of dropping them, so that the words stay with their results."""
        settings, own = self.latest.in_force.pool(pool), self.document.get("pools", {}).get(pool, {})
        table = deepcopy(self.document.get("defaults", {}) | own)
        left = {*table.get("lines", ()), *(line for slot in table.get("slots", {}).values() for line in slot["lines"])}
        for line, slot in settings.slot_of.items():
            if left and line not in left and (text := settings.line(line).text) and self._may_be_seen(pool, line):
                table.setdefault("lines", {})[line] = {"text": text, "retired": True}
                patch = {"lines": table["lines"]}
                if slot in table.get("slots", {}):
                    table["slots"][slot]["lines"].append(line)
                    patch["slots"] = table["slots"]
                self.document = patched(self.document, {"pools": {pool: patch}})

    def _may_be_seen(self, pool: str, line: str) -> bool:
        held = self.holdings[pool]
        return self.holdings.is_partial or line in held.learned_lines | held.open_lines

    def _known(self, pool: str, *others: str) -> str:
        known = {*self._pools, *others} - {*self.latest.removed}
        if (pool := composed(pool)) not in known:
            raise Refused("invalid", [Problem((), f"there is no pool {pool!r}{nearest(pool, known)}")])
        return pool

    def _settle_dropped_pools(self, file: Document, bases: list[Document], at_start: bool) -> Document:
        """Deals with the pools that were deleted from the file. Returns the old tables of those that stay."""
        staying, measured = {}, PoolSettings().measured
        # A pool that stays keeps the defaults that this file takes away. A change of its measure is refused instead.
        outgoing = {
            key: value
            for key, value in self.document.get("defaults", {}).items()
            if key not in measured
            and all(base.get("defaults", {}).get(key) != file.get("defaults", {}).get(key) for base in bases)
        }
        for name, table in self.document.get("pools", {}).items():
            olds = [base.get("pools", {}).get(name) for base in bases]
            if name in file.get("pools", {}) or None in olds:
                continue
            if not (self.is_in_use(name) or self.holdings.is_partial or table not in olds):
                continue
            if at_start:
                staying[name] = {key: each for key, each in outgoing.items() if key not in table} | olds[0]
                self.notices.append(
                    f"The pool {name} is no longer in the file, but is in use, so it stays as it was. "
                    "If that is no slip, remove it with `stream-app apply FILE`"
                )
            else:
                self.removing.add(name)
                self.document = patched(self.document, {"pools": {name: None}})
        return staying

    def _take_measure(self, pool: str, file: Document) -> None:
        """As the pool's own keys, since the rest of the file may have to wait for other pools to be reset."""
        wanted = checked(merge([self.applied_file, self.start_file], file, self.document).document)
        if keys := wanted.pool(pool).unlike(self.latest.in_force.pool(pool)):
            values = {**PoolSettings().measured, **wanted.table(pool)}
            self.document = patched(self.document, {"pools": {pool: {key: values[key] for key in keys}}})
            if checked(self.document).pool(pool).measure != wanted.pool(pool).measure:
                raise Refused("invalid", [Problem(("defaults",), "to take a key out, use `stream-app apply FILE`")])


def checked(document: Document) -> Rules:
    try:
        rules = Rules(document)
        require_outcomes([source.format for source in rules.sources], rules)
    except SettingsError as error:
        raise Refused("invalid", [_located(str(error), document)]) from None
    return rules


def _rules_only(document: Document) -> Document:
    for key in document.keys() - {*KEYS}:
        is_private = key in ("http", "kafka", "notify")
        cause = "only the file or the environment sets this, at a start" if is_private else "unknown key"
        raise Refused("invalid", [Problem((key,), cause + ("" if is_private else nearest(key, KEYS)))])
    result: Document = canonical(document)
    return result


def _as_tables(document: Document) -> Document:
    """So that the first pool to be added, say, is an entry of a table like the later ones."""
    return {"events": {}, "defaults": {}, "pools": {}} | document


def _without_stand_ins(document: Document, file: Document, before: Document) -> Document:
    """Drops the keys that a `reset` gave a pool ahead of the file, once the file's `[defaults]` say the same."""
    defaults = document.get("defaults", {})
    arrived = [key for key in PoolSettings().measured if defaults.get(key) != before.get("defaults", {}).get(key)]
    for name, table in document.get("pools", {}).items():
        for key in arrived:
            if key in table and table[key] == defaults.get(key) and key not in file.get("pools", {}).get(name, {}):
                document = patched(document, {"pools": {name: {key: None}}})
    return document


def _clash(conflict: Conflict, whose: str) -> Problem:
    edited, current = (shown(conflict.key, value) for value in (conflict.edited, conflict.current))
    return Problem(conflict.key, f"{whose} {edited}, but it was changed to {current} in the running service")


def _located(message: str, document: Document) -> Problem:
    """The settings' errors begin with a table's dotted key, and quote the key within it that is at fault."""
    key, table, rest = _descend(document, message)
    if not (cause := re.match(r"(?:\.([^:]+)|(\[\d+\][^:]*))?: (.*)", rest, re.DOTALL)):
        return Problem((), message)
    if cause[1] or cause[2]:
        return Problem((*key, *cause[1].split(".")), cause[3]) if cause[1] else Problem(key, f"{cause[2]}: {cause[3]}")
    quoted = re.match(r"`(.*?)`", cause[3])
    return Problem(key + (_descend(table, quoted[1])[0] if quoted else ()), cause[3])


def _descend(table: Any, text: str) -> tuple[Key, Any, str]:
    """Follows the dotted key that `text` begins with. Names may hold dots themselves, so the longest is taken."""
    key: Key = ()
    text = f".{text}"
    while isinstance(table, dict):
        names = [name for name in table if text.startswith(f".{name}") and text[len(name) + 1 :][:1] in ".:["]
        if not names:
            break
        name = max(names, key=len)
        key, table, text = (*key, name), table[name], text[len(name) + 1 :]
    return key, table, text
