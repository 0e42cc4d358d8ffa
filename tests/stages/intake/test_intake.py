import json
import random
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

from stream_app import limits
from stream_app.runners.embedded import Embedded
from stream_app.settings.load import load_settings
from stream_app.stages.generations import first_generation
from stream_app.stages.intake import gathering
from stream_app.stages.intake.fields import Values, time_column
from stream_app.stages.intake.stage import Batch, Intake
from stream_app.stages.messages import Watermark
from stream_app.stages.shard import encode_delivery
from stream_app.times import DAY

NOW = 1_772_618_400_000
IMPRESSION = {"type": "impression", "time": "2026-03-04T10:00:00Z", "pool": "p", "visitor": "v", "lines": ["a"]}
OUTCOME = {"type": "outcome", "time": "2026-03-04T10:00:00Z", "visitor": "v"}
GENERATION = first_generation(load_settings({"pools": {"fixed": {"lines": {"a": {}}}}}).rules, 0)


def record(base, **changes):
    return json.dumps(base | changes).encode()


def read(records, shards=2, **batch):
    intake = Intake(GENERATION, shards)
    rejections = intake.read(records, "native", Batch("topic:0", np.arange(len(records)), NOW, **batch))
    return rejections, list(intake.flush())


def learned(deliveries):
    stages = Embedded(2)
    stages.configure(GENERATION)
    stages.deliver(deliveries)
    stages.advance(Watermark(NOW + 30 * DAY, 1))
    return stages


BAD = [
    (None, "a tombstone"),
    (b"", "an empty record"),
    (b"{", "not JSON"),
    (b"[]", "a field has the wrong type"),
    (b'{"type":"outcome","visitor":"\xff"}', "invalid UTF-8"),
    (b'{"junk":' + b"[" * 200_000, "nested too deeply"),
    (record(OUTCOME, padding="x" * limits.RECORD_BYTES), "over 1,048,576 bytes"),
    (record(OUTCOME, value=float("nan")), "not JSON"),
    (record(OUTCOME, value=1e16), "a value that is not a number within ±1e+15"),
    (record(OUTCOME, value="three"), "a field has the wrong type"),
    (record(OUTCOME, visitor="null"), "no visitor or user, or only junk ids"),
    (record(OUTCOME, type=None), "no type"),
    (record(OUTCOME, type="link"), "a link needs a visitor and a user that are not junk ids"),
    (record(IMPRESSION, time=None), "no valid time"),
    (record(IMPRESSION, time="04/03/2026"), "no valid time"),
    (record(IMPRESSION, time=-1), "no valid time"),
    (record(IMPRESSION, time=1e300), "no valid time"),
    (record(IMPRESSION, time=NOW + DAY + 1), "dated over a day ahead"),
    (record(IMPRESSION, visitor=None), "no visitor, or a junk id"),
    (record(IMPRESSION, pool=None), "no pool"),
    (record(IMPRESSION, pool="p" * 129), "a name that cannot be used"),
    (record(IMPRESSION, lines=["a", "\x1b[2J"]), "a name that cannot be used"),
    (record(IMPRESSION, lines=[]), "no lines"),
    (record(IMPRESSION, lines=list(range(65))), "over 64 lines on a page"),
    (record(IMPRESSION, pool="fixed", lines=["a", "b"]), "a line that its pool does not declare"),
]


@pytest.mark.parametrize(("bad", "reason"), BAD, ids=[reason for _, reason in BAD])
def test_a_bad_record_is_rejected_and_nothing_else_is_affected(bad, reason):
    rejections, deliveries = read([record(IMPRESSION), bad, record(OUTCOME, value=2)])
    assert [(index, verdict.reason) for index, verdict in rejections] == [(1, reason)]
    stages = learned(deliveries)
    assert (stages.snapshot("p", "weights")["observations"], stages.snapshot("p", "weights")["mean_reward"]) == (1, 2)
    assert {key: stages.account()[key] for key in ("read", "used", "rejected")} == {"read": 3, "used": 2, "rejected": 1}


@pytest.mark.parametrize(("bad", "reason"), BAD, ids=[reason for _, reason in BAD])
def test_a_batch_may_be_all_bad(bad, reason):
    rejections, deliveries = read([bad] * 60)
    assert {verdict.reason for _, verdict in rejections} == {reason}
    assert learned(deliveries).account()["rejected"] == 60


def test_a_source_gives_the_type_and_an_event_may_override_it():
    _, deliveries = read([record(IMPRESSION, type=None), record(OUTCOME, type="Outcome ")], implied_type="impression")
    assert learned(deliveries).snapshot("p", "weights")["mean_reward"] == 1


def test_a_line_counts_once_on_a_page_however_it_is_spelled():
    _, deliveries = read([record(IMPRESSION, lines=["café", 7, "cafe\u0301", "7"])])
    lines = learned(deliveries).snapshot("p", "weights")["lines"]
    assert {line["id"]: line["shown"] for line in lines} == {"7": 1, "café": 1}


def test_half_an_emoji_does_not_cost_the_event():
    _, deliveries = read([record(IMPRESSION, title="cut \ud83d", other="\ude00", lines=["\U0001f600"])])
    assert [line["id"] for line in learned(deliveries).snapshot("p", "weights")["lines"]] == ["\U0001f600"]


def test_bots_are_excluded():
    _, deliveries = read([record(IMPRESSION, user_agent="Mozilla/5.0 (compatible; Googlebot/2.1)")])
    assert learned(deliveries).account()["excluded"] == 1


def test_no_raw_id_leaves_intake():
    ids = {"visitor": "secret-visitor", "user": "secret-user", "id": "secret-id", "context": {"email": "secret"}}
    _, deliveries = read([record(IMPRESSION, **ids), record(OUTCOME, **ids)])
    assert {delivery.destination for delivery in deliveries} == {"identity", "join", "account"}
    assert not any(b"secret" in encode_delivery(delivery) for delivery in deliveries)


def test_what_intake_sends_fits_a_record():
    pages = [record(IMPRESSION, lines=[f"{n:064}{line:064}" for line in range(64)]) for n in range(400)]
    _, deliveries = read(pages, shards=1)
    assert max(len(encode_delivery(delivery)) for delivery in deliveries) < 1_000_000
    assert sum(len(each.envelope.message.rows) for each in deliveries if each.destination == "join") == 400


@pytest.mark.parametrize(
    "spell",
    [
        lambda moment: moment.isoformat(),
        lambda moment: moment.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        lambda moment: moment.isoformat(timespec="microseconds").replace("+00:00", "999Z"),
        lambda moment: moment.replace(tzinfo=None).isoformat(" "),
        lambda moment: moment.astimezone(timezone(timedelta(hours=-5.5))).isoformat(),
        lambda moment: moment.strftime("%Y-%m-%d %H:%M:%S.%f UTC"),
        lambda moment: moment.timestamp(),
        lambda moment: round(moment.timestamp() * 1e6),
        lambda moment: round(moment.timestamp() * 1e6) // 1000,
    ],
)
def test_every_spelling_of_a_time_is_cut_to_milliseconds_alone_and_in_bulk(spell):
    rng = random.Random(0)
    micros = [rng.randrange(10**15, 2 * 10**15, step) for step in (1, 1000) * 250]
    times = [spell(datetime.fromtimestamp(0, UTC) + timedelta(microseconds=each)) for each in micros]
    expected = [each // 1000 for each in micros]
    assert time_column(Values(times)).tolist() == expected
    assert [time_column(Values([each]))[0] for each in times] == expected
    odd = ["yesterday", None, times[0], "2026-13-04T10:00:00.000Z", "1969-12-31T23:59:59.000Z", NOW]
    assert time_column(Values(odd + times)).tolist() == [-1, -1, expected[0], -1, -1, NOW, *expected]


ODD_FIELDS = {
    "time": [NOW, "2026-03-04 10:00:00", "2026-03-04T11:00:00+01:00", "2026\0", "", None],
    "pool": [7, "", "a\0b", "fixed", None],
    "visitor": [42, "v\0", "null", None],
    "user": ["u", 7, ""],
    "lines": [["b", 7, "b"], [""], ["a\0b"], list(range(65)), list(range(300)), []],
    "propensities": [[0.5], [0.5, 1], "0.25", [1, None], list(range(300)), {"a": 1}],
    "eligible": [["a", "b"], []],
    "context": [{"device": "Mobile "}, {"device": ["x"], "plan": 1}, {"device": "tv", "plan": "free"}],
    "name": ["saved", "", 3],
    "type": ["link", "page", " Outcome", None],
    "holdout": [True],
    "user_agent": ["Googlebot/2.1", "Mozilla/5.0"],
}


@pytest.mark.parametrize("seed", range(4))
def test_an_event_is_read_alike_alone_and_among_thousands(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(gathering, "RUN_EVENTS", rng.choice([7, 100, 512]))
    odd, records = rng.sample(sorted(ODD_FIELDS), 3 * seed + 3), []
    for _ in range(700):
        changes = {name: rng.choice(ODD_FIELDS[name]) for name in odd if rng.random() < 0.03}
        records.append(record(rng.choice([IMPRESSION, IMPRESSION, OUTCOME]), **changes))
    context = {"device": ["mobile"], "plan": ["1", "free"]}
    rules = load_settings({"defaults": {"context": context}, "pools": {"fixed": {"lines": {"a": {}}}}}).rules

    def outcome(size):
        intake, rejections = Intake(first_generation(rules, 0), 1), []
        for start in range(0, len(records), size):
            offsets = np.arange(start, min(start + size, len(records)))
            found = intake.read(records[start : start + size], "native", Batch("topic:0", offsets, NOW))
            rejections += [(start + index, verdict) for index, verdict in found]
        tables = {(each.destination, each.envelope.message.kind): each.envelope.message.rows for each in intake.flush()}
        read = tables.pop(("account", "entries"))
        # An entry with no remarks may be spelled with or without their separators.
        entries = [read.names["entry"][code].rstrip("\t") for code in read["entry"]]
        columns = {place: {name: str(rows[name].tolist()) for name in rows.columns} for place, rows in tables.items()}
        return rejections, entries, columns, {place: rows.names for place, rows in tables.items()}

    assert outcome(len(records)) == outcome(1)


@pytest.mark.parametrize("texts", [["ab", "cd"], ["ab", "c", "def"], ["", "ab"], ["ab", "", "abcd"]])
def test_texts_are_told_apart_whether_or_not_they_have_one_length(texts):
    codes, seen = Values(texts * 300).factorised()
    assert [seen[code] for code in codes] == texts * 300
