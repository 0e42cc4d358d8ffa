"""docs/reference/guarantees.md and docs/guides/kafka.md against the product."""

import json
import re
import tomllib

from stream_app import limits
from stream_app.settings.load import load_settings
from tests.manual import blocks, page_text


def rows(page, heading):
    """The cells of the first table under a heading."""
    table = re.search(r"(^\|.*\n)+", page_text(page).partition(f"\n## {heading}\n")[2], re.MULTILINE)[0]
    return [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]


def quoted_in_first_column(page, heading):
    return {name for row in rows(page, heading) for name in re.findall(r"`(.+?)`", row[0])}


def test_the_limits_are_the_products():
    assert [float(row[1].replace(",", "")) for row in rows("guarantees.md", "Limits")] == [
        limits.RECORD_BYTES,
        limits.NAME_BYTES,
        limits.LINES_PER_PAGE,
        limits.VALUE,
        limits.LINES_PER_POOL,
        limits.POOLS,
        limits.WINDOWS_ON_PROBATION,
        limits.COMBINATIONS_PER_POOL,
        limits.LINES_TIMES_COMBINATIONS,
        limits.TEXT_BYTES_PER_POOL,
        limits.SETTINGS_VERSIONS,
        limits.DEVICES_PER_PERSON,
        limits.ACCOUNTS_PER_USER,
        limits.OUTCOME_PAIRS,
        limits.WAITING_OUTCOMES_PER_SHARD,
    ]


def test_the_example_implies_tls(monkeypatch):
    monkeypatch.setenv("STREAM_APP_KAFKA_PASSWORD", "from-the-environment")
    kafka = load_settings(tomllib.loads(blocks("kafka.md", "toml")[0])).kafka
    assert (kafka.protocol, len(kafka.servers)) == ("SASL_SSL", 2)


def test_the_topics_and_their_records_are_as_shown(rig):
    rig.create_sources()
    rig.feed()
    rig.send(rig.outcomes, [b"{"])
    rig.start()
    examples = map(json.loads, blocks("kafka.md", "json"))
    for topic, example in zip(("observations", "rejected"), examples, strict=True):
        records = rig.until(lambda: [each for *_, each in rig.records(topic) if b"base64" not in each], topic)  # noqa: B023
        assert json.loads(records[0]).keys() == example.keys()
    topics = {name for name in rig.broker.admin.list_topics(timeout=60).topics if name.startswith(rig.topic(""))}
    assert topics == set(map(rig.topic, quoted_in_first_column("kafka.md", "Topics")))
