"""One pool as the editor shows it, with a copy of its settings to change."""

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from stream_app.changes.history import History
from stream_app.settings.merging import patch_between
from stream_app.snapshots import Verdict, read_weights
from stream_app.stages.generations import Generation
from stream_app.stages.status import SCHEMA, AccountRecord
from stream_app.web.board import Board
from stream_app.web.overview import Surveyed, read_record
from stream_app.wording.formatting import isolated
from stream_app.wording.marking import plain
from stream_app.wording.verdicts import WON


@dataclass(frozen=True)
class Line:
    id: str
    slot: str
    text: str | None
    retired: bool
    pinned: bool
    has_results_for_its_text: bool
    chance_best: float | None

    def __str__(self) -> str:
        return plain(self.text) if self.text else self.id


@dataclass(frozen=True)
class Slot:
    name: str
    """Empty in a pool without slots."""
    pick: int | None
    """None where pages may have any number of lines."""
    lines: list[Line]
    verdicts: list[Verdict]
    """Several where some of its lines never compete."""

    @property
    def live(self) -> list[Line]:
        return [line for line in self.lines if not line.retired]

    @property
    def winners(self) -> list[str]:
        return [line for verdict in self.verdicts if verdict.status in WON for line in verdict.lines]

    @property
    def field(self) -> str:
        """The name of the form's field that chooses among its lines."""
        return f"slot:{self.name}"


class Draft:
    def __init__(self, name: str, generation: Generation, history: History, board: Board) -> None:
        rules, self._history, self._board = generation.in_force, history, board
        self.cautions: list[str] = []
        """What the person should agree to before the changes to `table` are made."""
        self.name, self.settings = name, rules.pool(name)
        self.weights = read_weights(record) if (record := board.snapshot(name)) else None
        self.exists = name in rules.pools or self.weights is not None
        self._own = rules.document.get("pools", {}).get(name, {})
        self._inherited = rules.document.get("defaults", {})
        # A pool's key replaces the default whole, so a change to part of a default starts from a copy of it.
        self.table: dict[str, Any] = deepcopy({**self._inherited, **self._own})
        self._sites_before = list(rules.events.sites)
        self.sites = list(rules.events.sites)
        """Those that are allowed, which all pools share."""

        in_open_windows = Surveyed(board.survey_pages()).lines(name)
        known = {line.id: line for line in self.weights.lines} if self.weights else {}
        self.every_id = [*dict.fromkeys([*self.settings.slot_of, *known, *in_open_windows])]
        picks: dict[str, int | None] = {slot: each.pick for slot, each in self.settings.slots.items()}
        picks = picks or {"": self.settings.pick}
        verdicts = self.weights.verdicts if self.weights else []
        self.slots = {
            slot: Slot(slot, pick, [], [each for each in verdicts if (each.slot or "") == slot])
            for slot, pick in picks.items()
        }
        self.lines: dict[str, Line] = {}
        slot_of, declared = self.settings.slot_of, set(self.settings.declared_lines)
        for each in self.every_id:
            stated, learned = self.settings.line(each), known.get(each)
            slot = (slot_of.get(each) or (learned and learned.slot) or "") if self.settings.slots else ""
            is_seen = each in in_open_windows or bool(learned and learned.shown)
            has_text = bool(stated.text or (learned and learned.text_digest))
            is_retired = stated.retired or bool(declared and each not in declared)
            chance = (learned.p_picked or learned.p_best) if learned and learned.tried and learned.interval else None
            if slot in self.slots:
                text = stated.text if each in slot_of or not is_retired else self._former_texts.get(each)
                self.lines[each] = Line(each, slot, text, is_retired, stated.pinned, is_seen and has_text, chance)
                self.slots[slot].lines.append(self.lines[each])

    @property
    def discovers_lines(self) -> bool:
        return self.exists and not self.settings.declared_lines

    @cached_property
    def _former_texts(self) -> dict[str, str]:
        """The last words of every line that the pool has had, since one that was dropped may be brought back."""
        tables = (each.declared.get("pools", {}).get(self.name, {}) for each in self._history.generations)
        return {name: line["text"] for each in tables for name, line in each.get("lines", {}).items() if "text" in line}

    @cached_property
    def events_seen(self) -> list[str]:
        """The names that have lately come, and could count. The commonest are first."""
        if not (record := self._board.status(AccountRecord.KEY)):
            return []
        arrivals = read_record(record, AccountRecord, "account", SCHEMA).arrivals
        return [name for name, _ in Counter(arrivals.named("outcome") | arrivals.named("other")).most_common()]

    @property
    def leaders(self) -> list[str]:
        """The page to offer for shipping. Where nothing is known, the choice is left to the person."""
        page = []
        for slot in self.slots.values():
            if len(slot.live) == slot.pick:
                page += [line.id for line in slot.live]
            elif len(slot.verdicts) == 1 and slot.verdicts[0].status != "too_early":
                page += slot.verdicts[0].lines
        return page

    def words_of(self, page: tuple[str, ...]) -> str:
        return " · ".join(isolated(str(self.lines.get(line, line))) for line in page)

    def line_table(self, line: str) -> dict[str, Any]:
        tables: dict[str, dict[str, Any]] = self.table.setdefault("lines", {})
        if self.discovers_lines and not tables:
            # A pool that declares one line accepts no others, so those that it has found are declared with it.
            tables.update({each: {} for each in self.lines})
        return tables.setdefault(line, {})

    def patch(self) -> dict[str, Any]:
        """What was done to `table` and `sites`, as a merge patch of the settings."""
        own = {key: each for key, each in self.table.items() if key in self._own or each != self._inherited.get(key)}
        own = {key: each for key, each in own.items() if each is not None and (each != [] or key in self._inherited)}
        pools = {"pools": {self.name: patch_between(self._own, own)}}
        return pools if self.sites == self._sites_before else pools | {"events": {"sites": self.sites or None}}

    @property
    def stuck_defaults(self) -> list[str]:
        """The keys that were cleared in vain: TOML has no null with which a pool could cancel a default."""
        return [key for key in self._inherited if self.table[key] is None]
