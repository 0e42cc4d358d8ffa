from stream_app.client import Sampler


def test_samplers_follow_a_worker_by_its_topic_and_its_address(rig):
    rig.create_sources()
    rig.pools["followed"] = {"lines": {"a": {}}}
    first = rig.start().ready()
    with (
        Sampler.follow("followed", rig.config(), timeout=120) as by_topic,
        Sampler.follow("followed", first.url, timeout=120, every=0.2) as by_address,
    ):
        first.stop()
        assert by_topic.draw("v1").lines == by_address.draw("v1").lines == ["a"]
        rig.pools["followed"] = {"lines": {"b": {}}}
        rig.start().ready()
        rig.until(lambda: by_topic.draw("v1").lines == ["b"], "the sampler to get the new lines")
        assert by_address.error
        assert by_address.draw("v1").lines == ["a"]
