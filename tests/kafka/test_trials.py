"""Trials, `explain` and the trail on Kafka. That trials add up after kills is part of `Rig.is_exact`."""

import json

from stream_app import hash_id
from stream_app.audit.trial_files import observations_in
from tests.erasing import ANN, BOB, events_of


def test_a_person_is_explained_and_exported_until_they_are_forgotten(rig):
    rig.create_sources()
    rig.events = {"keep_ids": True}
    worker = rig.start().ready()
    for count, person in enumerate((BOB, ANN), 1):
        rig.send(rig.impressions, [json.dumps(event).encode() for event in events_of(*person)])
        rig.until(lambda: rig.weights("old")["observations"] == count, "the old window to close")  # noqa: B023

    def users():
        assert rig.command("export", "--trials", "--pool", "old", "-o", rig.folder / "t.parquet").returncode == 0
        return sorted(str(trial["user"]) for trial in observations_in(rig.folder / "t.parquet"))

    def explained():
        pools = json.loads(worker.request("/explain", json.dumps({"visitor": ANN[1]}).encode())[1])["pools"]
        return {story["pool"]: [window["trial"]["user"] for window in story["windows"]] for story in pools}

    assert users() == sorted(map(hash_id, (ANN[0], BOB[0])))
    rig.until(lambda: explained() == {"landing": [hash_id(ANN[0])], "old": [hash_id(ANN[0])]}, "a checkpoint")
    assert "old: 1 trial" in rig.command("explain", "--user", ANN[0]).stdout

    assert rig.command("forget", "--user", ANN[0]).returncode == 0
    rig.until(lambda: not any(hash_id(each) in str(rig.records_now("observations")) for each in ANN), "the ids to go")
    assert users() == ["None", hash_id(BOB[0])]
    assert worker.request("/trials?pool=old")[1].count("\n") == 3
    trail = json.loads(worker.request("/trail")[1])["trail"]
    acts = [(act["action"], act["by"]["credential"]) for act in trail[:4]]
    assert acts == [("export", "no key"), ("export", "Kafka"), ("erasure", "Kafka"), ("look-up", "Kafka")]
