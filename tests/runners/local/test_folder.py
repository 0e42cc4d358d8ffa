"""The log and the checkpoints, with no server and on a clock that the test moves."""

import json
import os
import random
import sqlite3
from contextlib import closing

import pytest

from stream_app import Pipeline, limits
from stream_app.changes.proposal import Change, Patch, Undo
from stream_app.changes.trail import whole_trail
from stream_app.errors import InputError, StateError
from stream_app.runners.local import folder as folder_module
from stream_app.runners.local.backup import back_up
from stream_app.runners.local.clock import Clock
from stream_app.runners.local.database import DATABASE, DiskError, require_sound
from stream_app.runners.local.folder import Folder, FolderInUse, rejected_records
from stream_app.runners.local.journal import Journal, Posted, propose_now
from stream_app.runners.local.state import State
from stream_app.settings.load import load_settings
from stream_app.stages.generations import first_generation
from stream_app.times import DAY, now_ms
from tests.runners.local.stories import assert_alike, history


class Run:
    """What the service does, a step at a time."""

    def __init__(self, path, time=None, shards=3, uses_cache=False):
        self.time = time or now_ms()
        self.folder = Folder(path, create=True)
        self.state = State(self.folder, shards, uses_cache)
        self.journal = Journal(self.folder, self.state)
        if not self.journal.history.version:
            self.journal.announce(first_generation(load_settings().rules, self.time))
        self.clock = Clock(0, 0, lambda: self.time, lambda: self.time)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.folder.__exit__()

    def post(self, events):
        return self.journal.accept([Posted([json.dumps(event).encode() for event in events], "native")], self.clock)

    def tick(self, after=0):
        self.time += after
        self.journal.advance(self.clock)
        self.state.apply(self.journal.take())

    def checkpoint(self):
        self.state.apply(self.journal.take())
        self.folder.checkpoint(*self.state.checkpoint())
        self.state.saved()
        self.folder.tidy(self.time)

    def limit_pages(self, pages):
        """SQLite then fails as it does on a full disk. It takes no limit below the present size."""
        self.folder.database.execute(f"PRAGMA max_page_count = {pages}")


def size_of(path):
    return sum(file.stat().st_size for file in path.iterdir())


@pytest.mark.parametrize("seed", range(4))
def test_crashes_and_a_full_disk_change_no_result(tmp_path, seed):
    rng, events = random.Random(seed), history(seed, 1_500)
    waiting, refusals, run = list(events), 0, Run(tmp_path)
    while waiting:
        step = rng.choices(["post", "tick", "checkpoint", "fill", "free", "crash"], [6, 2, 3, 2, 2, 1])[0]
        try:
            if step == "post":
                run.post(waiting[: (count := rng.choice([1, 30, 200]))])
                del waiting[:count]
            elif step in ("fill", "free"):
                run.limit_pages(1 if step == "fill" else 1 << 30)
            elif step == "crash":
                run.__exit__()
                run = Run(tmp_path, run.time, shards=rng.randint(1, 9))
            else:
                getattr(run, step)()
        except DiskError:
            refusals += 1
    with run:
        run.limit_pages(1 << 30)
        run.checkpoint()
    with Run(tmp_path, run.time) as run:
        run.tick(4 * DAY)
    expected = Pipeline()
    expected.feed(events)
    expected.advance(run.time)
    assert refusals and run.state.mark.shards == 3
    assert run.state.stages.account()["entries"] == expected.account()["entries"]
    assert_alike(run.state.stages.snapshots(), expected.stages.snapshots())


def test_the_size_follows_the_open_and_remembered_windows_and_not_the_history(tmp_path):
    page = {"type": "impression", "time": "2025-01-01", "pool": "landing", "lines": ["h1"]}
    sizes = []
    with Run(tmp_path) as run:
        for year in range(3):
            run.post(page | {"visitor": f"{year}-{number}"} for number in range(40_000))
            run.checkpoint()
            sizes.append(size_of(tmp_path))
            for days in (4, 361):
                run.tick(days * DAY)
                run.checkpoint()
            assert size_of(tmp_path) < sizes[0] / 3
        assert run.state.stages.snapshot("landing", "weights")["observations"] == 120_000
    assert max(sizes) < 1.2 * sizes[0]


def test_ids_are_stored_only_in_rejected_records_which_are_bounded_and_expire(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_module, "REJECTED_KEPT", 5)
    link = {"type": "link", "time": "2025-01-01", "visitor": "good-visitor", "user": "good-user"}
    with Run(tmp_path) as run:
        run.post([link, *({"visitor": f"bad-visitor-{number}", "padding": "x" * 9_000} for number in range(8))])
        stored = b"".join(file.read_bytes() for file in tmp_path.glob(f"{DATABASE}*"))
        assert b"good-" not in stored and b"bad-visitor-7" in stored
        kept = rejected_records(tmp_path, 0, 100)
        assert [(each.reason, len(each.record)) for each in kept] == [("no type", 2_048)] * 5
        run.tick(7 * DAY + 1)
        run.checkpoint()
    assert b"bad-visitor" not in (tmp_path / DATABASE).read_bytes()


def test_a_backup_is_a_folder_and_overwrites_none(tmp_path):
    with Run(tmp_path / "live") as run:
        run.post(events := history(0, 100))
        back_up(tmp_path / "live", tmp_path / "copy")
        run.post(events)
        for taken in ("live", "copy"):
            with pytest.raises(InputError, match="already holds"):
                back_up(tmp_path / "live", tmp_path / taken)
    with Run(tmp_path / "copy") as restored:
        assert restored.state.stages.account()["read"] == len(events)
        assert restored.folder.database.execute("PRAGMA auto_vacuum").fetchone() == (2,)


def test_a_folder_has_one_holder_and_is_private(tmp_path):
    with Folder(tmp_path / "data", create=True), pytest.raises(FolderInUse):
        Folder(tmp_path / "data")
    with Folder(tmp_path / "data"):
        assert (tmp_path / "data").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        ("PRAGMA user_version = 4", "newer release"),
        ("PRAGMA application_id = 1", "not written by stream-app"),
        ("DELETE FROM log WHERE position = (SELECT min(position) FROM log)", "lacks entry"),
        ("DELETE FROM checkpoints WHERE shard = 'join-1'", "join-1 is missing"),
        ("UPDATE checkpoints SET value = zeroblob(9) WHERE key LIKE '%impressions%'", "damaged"),
        ("UPDATE log SET entry = substr(entry, 2)", "does not match its checksum"),
        ("DELETE FROM facts", "restore a backup"),
        (None, "damaged"),
    ],
)
def test_a_folder_that_would_give_wrong_results_is_refused(tmp_path, harm, message):
    with Run(tmp_path) as run:
        run.post(history(0, 50))
        run.checkpoint()
        run.tick()
        run.tick()
    if harm:
        with closing(sqlite3.connect(tmp_path / DATABASE, isolation_level=None)) as database:
            database.execute(harm)
    else:
        (tmp_path / DATABASE).write_bytes(b"something else" * 1_000)
    with pytest.raises(StateError, match=message), Folder(tmp_path, create=True) as folder:
        State(folder, 3)


def test_a_database_that_was_cut_to_nothing_does_not_start_afresh(tmp_path):
    with Run(tmp_path):
        pass
    (tmp_path / DATABASE).write_bytes(b"")
    with pytest.raises(StateError, match="is empty; restore a backup"):
        Folder(tmp_path, create=True)


@pytest.mark.parametrize("seed", range(3))
def test_a_flipped_bit_is_noticed_or_harmless_and_memory_mends_it(tmp_path, seed):
    def rows(path):
        with closing(sqlite3.connect(path / DATABASE)) as database:
            return [database.execute(f"SELECT * FROM {table}").fetchall() for table in ("facts", "log", "checkpoints")]

    rng, noticed = random.Random(seed), 0
    with Run(live := tmp_path / "live", shards=1) as run:
        run.post(events := history(seed, 400))
        for number in range(12):
            run.checkpoint()
            before = rows(live)
            with (live / DATABASE).open("rb+") as file:
                at = rng.randrange(100, file.seek(0, 2))
                os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, at)[0] ^ 1 << rng.randrange(8)]), at)
            try:
                require_sound(live)
            except StateError:
                noticed += 1
                with pytest.raises(StateError, match="damaged"):
                    back_up(live, tmp_path / f"copy-{number}")
                checkpoint = run.state.checkpoint(whole=True)
                run.post(events[:1])
                run.journal.rewrite(*checkpoint)
                run.state.saved()
                require_sound(live)
            else:
                assert rows(live) == before
    with Run(live) as run:
        assert noticed and run.state.stages.account()["read"] == len(events) + noticed


def test_a_folder_of_format_1_is_backed_up_and_opened_whole(tmp_path):
    with Run(old := tmp_path / "old") as run:
        run.post(events := history(0, 50))
        run.checkpoint()
        run.post(events)
    with closing(sqlite3.connect(old / DATABASE, isolation_level=None)) as database:
        for table in ("facts", "log", "checkpoints"):
            database.execute(f"ALTER TABLE {table} DROP COLUMN checksum")
        database.executescript(
            "CREATE TABLE resets (number INTEGER PRIMARY KEY AUTOINCREMENT); PRAGMA user_version = 1;"
            "DELETE FROM facts WHERE name != 'checkpoint'"
        )
    back_up(old, tmp_path / "copy")
    with Run(tmp_path / "copy") as run:
        run.checkpoint()
        assert (run.state.stages.account()["read"], run.journal.history.version) == (2 * len(events), 1)
        require_sound(tmp_path / "copy")


@pytest.mark.parametrize(("limit", "value"), [("SETTINGS_VERSIONS", 5), ("HISTORY_BYTES", 250)])
def test_the_history_of_the_settings_is_bounded_and_the_trail_keeps_who_made_each(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with Run(tmp_path) as run:
        for number in range(1, 21):
            change = Change(Patch({"defaults": {"holdout": number / 100}}), author=f"editor {number}")
            propose_now(run.journal, run.state, change, run.time + number)
        run.journal.drop_old_generations()
    with Run(tmp_path) as run:
        history = run.journal.history
        assert 2 < len(history.generations) == len(run.folder.facts("generation.")) < 8
        trail = whole_trail(history.entries(), run.folder.acts())
        assert [act.by.name for act in trail] == [f"editor {number}" for number in range(20, 0, -1)]
        propose_now(run.journal, run.state, Change(Undo()), run.time)
        assert history.latest.rules.defaults.holdout == 0.19
