"""The manual's e-mail test, as it is written."""

import json
import random
import runpy
import shlex
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from tests.commands import run
from tests.manual import blocks


@pytest.mark.parametrize(("rate", "is_proved"), [(0.045, True), (0.03, False)])
def test_a_batch_that_is_sent_at_once_gets_a_verdict(tmp_path, monkeypatch, rate, is_proved):
    monkeypatch.chdir(tmp_path)
    inboxes, rng, now = {}, random.Random(0), datetime.now(UTC)
    monkeypatch.setitem(
        sys.modules, "mailer", SimpleNamespace(send=lambda user, subject: inboxes.update({user: subject}))
    )
    (tmp_path / "stream-app.toml").write_text(*blocks("email.md", "toml"))
    (tmp_path / "job.py").write_text(*blocks("email.md", "python"))
    (tmp_path / "users.txt").write_text("\n".join(f"u{number}" for number in range(20_000)))
    runpy.run_path("job.py")
    assert "visitor" not in json.loads((tmp_path / "sent.jsonl").read_text().splitlines()[0])

    orders = [
        f"outcome,{(now + timedelta(days=rng.uniform(0.1, 6))).isoformat()},{user},Order Completed"
        for user, subject in inboxes.items()
        if rng.random() < (rate if "save" in subject else 0.03)
    ]
    (tmp_path / "orders.csv").write_text("\n".join([blocks("email.md", "csv")[0].splitlines()[0], *orders]))
    command, verdict = blocks("email.md", "console")[0].splitlines()
    output = " ".join(run(*shlex.split(command)[2:-1], str(now.date() + timedelta(days=8))).output.split())
    assert "spring-mail 20,000 " in output
    assert (verdict in output, " is the best subject" in output) == (is_proved, is_proved)
