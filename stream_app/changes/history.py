"""A service's generations of settings, and the decision on a change to the latest."""

from collections import deque
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

import msgspec

from stream_app import limits, migration
from stream_app.changes.describing import Description, describe
from stream_app.changes.drafting import Draft, checked
from stream_app.changes.harms import Loss, find_losses
from stream_app.changes.holdings import Holdings
from stream_app.changes.proposal import (
    Author,
    Change,
    Entry,
    File,
    Next,
    Outcome,
    Patch,
    Problem,
    Refused,
    Remove,
    Reset,
    Undo,
)
from stream_app.changes.timelines import with_phases
from stream_app.names import pool_name_fault
from stream_app.settings.load import Settings
from stream_app.settings.merging import patch_between, patched
from stream_app.settings.rules import Rules
from stream_app.stages.generations import UNDO_WITHIN, Generation, packed, unpacked
from stream_app.times import now_ms

_NOTHING = Generation(0, 0, packed({}))
_LAPSED_KEPT = 10_000


class Decision(NamedTuple):
    generation: Generation | None
    """What to store, if anything. Two writers may make the same number: the first stored counts."""
    rules: Rules
    outcome: Outcome


class History:
    def __init__(self, generations: Iterable[Generation] = ()) -> None:
        self.generations: list[Generation] = []
        self.raw_up_to = 0
        """The last generation that was stored with the raw ids of `ignore_users`."""
        self.lapsed: deque[Entry] = deque(maxlen=_LAPSED_KEPT)
        """Changes that are no longer among `generations`, until whoever stores those has dropped them too."""
        self._descriptions: dict[int, Description] = {}
        for generation in generations:
            self.add(generation)

    @property
    def latest(self) -> Generation:
        return self.generations[-1] if self.generations else _NOTHING

    @property
    def version(self) -> int:
        return self.latest.number

    def add(self, generation: Generation | None) -> None:
        if not generation:
            return
        if hashed := migration.without_raw_ids(generation):
            generation, self.raw_up_to = hashed, generation.number
        # A new list, since other threads may be reading this one.
        kept = [*self.generations, generation]
        while len(kept) > limits.SETTINGS_VERSIONS or sum(len(each.document) for each in kept) > limits.HISTORY_BYTES:
            if (entry := self._entry(_NOTHING, oldest := kept.pop(0))).changes:
                self.lapsed.append(entry)
            self._descriptions.pop(oldest.number, None)
        self.generations = kept

    def restated(self, now: int) -> Generation | None:
        """The same rules again, if they are stored with raw ids, so that the stored ones can be deleted."""
        if not self.version or self.raw_up_to < self.version:
            return None
        return msgspec.structs.replace(self.latest, number=self.version + 1, time=now, via="start")

    def at_start(self, settings: Settings) -> Change | None:
        """What a start with these settings asks for, unless it is plain that it asks for nothing."""
        file, latest = settings.rules.document, self.latest
        if self.generations and (not file or (file, settings.path) == (latest.start_file, latest.start_path)):
            return None
        return Change(File(file, settings.path, at_start=True))

    def entries(self, now: int | None = None) -> list[Entry]:
        """Newest first. A generation that only noted a new file is no entry."""
        entries: list[Entry] = []
        undone: set[int] = set()
        for before, after in reversed(self._steps()):
            entry = self._entry(before, after)
            if is_undone := after.number in undone:
                can_undo = False
            else:
                undone.add(after.undoes)
                can_undo = not _why_final(before, after, now or now_ms())
            if entry.changes or before is _NOTHING:
                changes = entry.changes or ["No settings"]
                entries.append(msgspec.structs.replace(entry, changes=changes, undone=is_undone, can_undo=can_undo))
        return entries

    def decide(self, change: Change, holdings: Holdings, now: int) -> Decision:
        """Changes nothing. Raises `Refused`."""
        latest = self.latest
        if change.if_version not in (None, latest.number):
            raise Refused("stale", [Problem((), "someone else has changed the settings meanwhile; look again")])
        draft = self._draft(change, holdings, now)
        rules = checked(draft.document)
        # Not among the rules' own checks, since a pool that an earlier release let in must still open.
        for pool in rules.pools.keys() - latest.in_force.pools.keys() - holdings.pools:
            if fault := pool_name_fault(pool):
                raise Refused("invalid", [Problem(("pools",), f"the name {pool!r} {fault}")])
        losses = find_losses(draft, rules, now)
        unasked = [loss.problem for loss in losses if loss.pool not in draft.asked_for]
        if unasked and not (change.confirmed or change.dry_run):
            raise Refused("unconfirmed", unasked, _remedy(losses) if draft.via == "start" else "")
        generation = _next_generation(draft, rules, change, now)
        description = describe(latest, generation)
        generation, changes = msgspec.structs.replace(generation, summary=packed(description)), description.changes
        if len(msgspec.msgpack.encode(generation)) > limits.OUTPUT_BYTES:
            cause = f"the settings are over {limits.OUTPUT_BYTES:,} bytes once compressed"
            raise Refused("invalid", [Problem((), cause)])
        is_new = latest is _NOTHING or bool(changes) or _files(generation) != _files(latest)
        is_stored = is_new and not change.dry_run
        version = generation.number if is_stored else latest.number
        lost, by = [str(loss.problem) for loss in losses], Author(change.author, change.credential)
        outcome = Outcome(version, changes, lost, draft.notices, is_stored, by)
        return Decision(generation if is_stored else None, rules, outcome)

    def _entry(self, before: Generation, after: Generation) -> Entry:
        if not (description := self._descriptions.get(after.number)):
            stored = after.summary and Description(*unpacked(after.summary))
            description = self._descriptions[after.number] = stored or describe(before, after)
        head = after.number, after.time, after.via or "start", after.note, after.author
        return Entry(*head, *description, False, False, after.credential)

    def _steps(self) -> list[tuple[Generation, Generation]]:
        generations = list(self.generations)
        return list(zip([_NOTHING, *generations], generations, strict=False))

    def _draft(self, change: Change, holdings: Holdings, now: int) -> Draft:
        draft = Draft.of(self.latest, holdings)
        match change.action:
            case Patch() as action:
                draft.patch(action)
            case File() as action:
                draft.file(action, takewhile(_is_live_edit, reversed(self.generations)))
            case Reset() as action:
                draft.reset(action)
            case Next() as action:
                draft.next(action)
            case Remove() as action:
                draft.remove(action)
            case Undo(version):
                draft.undo(*self._to_undo(version, now))
        return draft

    def _to_undo(self, version: int | None, now: int) -> tuple[Generation, Generation]:
        if version is None:
            entry = next((each for each in self.entries(now) if not each.undone and each.via != "undo"), None)
        else:
            entry = next((each for each in self.entries(now) if each.version == version), None)
        if not entry:
            raise Refused("invalid", [Problem((), f"there is no change {version or 'to undo'}")])
        before, after = next(step for step in self._steps() if step[1].number == entry.version)
        if cause := "it is already undone" if entry.undone else _why_final(before, after, now):
            raise Refused("invalid", [Problem((), f"change {entry.version} cannot be undone: {cause}")])
        return before, after


def _is_live_edit(generation: Generation) -> bool:
    return generation.via not in ("", "start", "file")


def _remedy(losses: list[Loss]) -> str:
    pools = [loss.pool for loss in losses if loss.pool]
    reset = f", or `stream-app reset {pools[0]} --config FILE`" if len(pools) == len(losses) == 1 else ""
    return f"Change it back. If you mean it, run `stream-app apply FILE`{reset}"


def _why_final(before: Generation, after: Generation, now: int) -> str:
    if before is _NOTHING:
        return "there are no earlier settings to go back to"
    if (before.salts, before.removed.keys()) == (after.salts, after.removed.keys()):
        return ""
    if not after.via:
        return "the release that made it kept nothing aside"
    return "a new phase or a removal is final after 30 days" if now > after.time + UNDO_WITHIN else ""


def _files(generation: Generation) -> object:
    return generation.applied_file, generation.start_file, generation.start_path


def _next_generation(draft: Draft, rules: Rules, change: Change, time: int) -> Generation:
    latest, number, before = draft.latest, draft.latest.number + 1, draft.latest.in_force
    created = rules.pools.keys() - before.pools.keys()
    # A new pool of an old name may mean something else by its lines.
    salts = draft.salts | dict.fromkeys(sorted(created & latest.removed.keys() - draft.restoring.keys()), number)
    removed = {pool: at for pool, at in latest.removed.items() if pool not in {*created, *draft.restoring}}
    removed |= dict.fromkeys(sorted(draft.removing), time)
    running_out = {pool: latest.rules.table(pool) for pool, at in removed.items() if time <= at + UNDO_WITHIN}
    generation = Generation(
        number,
        time,
        packed(patched(rules.document, {"pools": running_out}) if running_out else rules.document),
        salts=salts,
        former_lines=_former_lines(draft, rules),
        removed=removed,
        gap=latest.gap,
        overall_from=_overall_from(latest, rules, time),
        discovered=sorted(created & draft.holdings.pools),
        start_path=draft.start_path,
        via=draft.via,
        note=change.note,
        author=change.author,
        credential=change.credential,
        idempotency_key=change.idempotency_key,
        undoes=draft.undoes,
    )
    files = [patch_between(generation.declared, file) for file in (draft.applied_file, draft.start_file)]
    return with_phases(msgspec.structs.replace(generation, files=packed(files)), draft)


def _overall_from(latest: Generation, rules: Rules, time: int) -> int | None:
    if latest.overall_from is not None or latest.rules.overall:
        return latest.overall_from or 0
    return time if rules.overall and latest is not _NOTHING else None


def _former_lines(draft: Draft, rules: Rules) -> dict[str, list[str]]:
    latest, former = draft.latest, {}
    for pool in sorted({*draft.holdings.pools, *latest.in_force.pools, *latest.removed, *latest.former_lines}):
        had, declared = latest.rules.pool(pool).declared_lines, rules.pool(pool).declared_lines
        lines = {*had, *latest.former_lines.get(pool, ())}
        if declared and not had:
            lines |= draft.holdings[pool].lines
        if (declared or pool in latest.removed or pool in draft.removing) and (gone := lines.difference(declared)):
            former[pool] = sorted(gone)
    return former
