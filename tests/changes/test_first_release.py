from base64 import b64decode

import pytest

from stream_app.changes.history import History
from stream_app.changes.holdings import Holdings
from stream_app.changes.proposal import Change, Refused, Undo
from stream_app.settings.load import load_settings
from stream_app.stages.generations import Generation
from stream_app.stages.storage import wire

# As that release wrote them: a start with a window of 7d, then a `reset` without the file.
GENERATIONS = [
    "AYekdHlwZapHZW5lcmF0aW9upm51bWJlcgGkdGltZc0D6Khkb2N1bWVudMQqeJyrVirIz88pVrKqVspJzEvJzEsHMcsz81Lyy5WslMxTlGpraw"
    "H33AzkpnJlc2V0c4CnZ3JhbnRlZICsZm9ybWVyX2xpbmVzgA==",
    "AYekdHlwZapHZW5lcmF0aW9upm51bWJlcgKkdGltZc0H0Khkb2N1bWVudMQqeJyrVirIz88pVrKqVspJzEvJzEsHMcsz81Lyy5WslMxTlGpraw"
    "H33AzkpnJlc2V0c4GnbGFuZGluZwKnZ3JhbnRlZIGnbGFuZGluZ9lCcmV3YXJkPXN1bSB3aW5kb3c9MTRkIGFmdGVyPTBzIGNhcD1Ob25lIG91"
    "dGNvbWVzPU5vbmUgYXVkaWVuY2U9YWxsrGZvcm1lcl9saW5lc4A=",
]


def test_its_generations_open_as_a_history_and_a_file_last_applied():
    history = History(wire.decode(b64decode(each), Generation) for each in GENERATIONS)
    assert [(entry.changes, entry.can_undo) for entry in history.entries()] == [
        (["landing: starts afresh, in phase 1"], False),
        (["Creates the pool landing", "landing: “Time to do it in” is set to 7 days"], False),
    ]
    assert history.at_start(load_settings()) is None
    edited = {"pools": {"landing": {"holdout": 0.1}}}
    generation = history.decide(history.at_start(load_settings(edited)), Holdings(), 3_000).generation
    assert (generation.declared, generation.salts) == (edited, {"landing": 2})
    with pytest.raises(Refused, match="kept nothing aside"):
        history.decide(Change(Undo()), Holdings(), 3_000)
